package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/ggml/ggml/bench/internal/bare"
	"github.com/ggml/ggml/bench/internal/sweep"
)

// sweepName is what a worker is asked for, and with a slash the start of each case's name.
const sweepName = "sweep"

const (
	sweepRounds    = 2
	sweepRetrials  = 4 // further passes over the cases that are below their goal
	sweepSample    = 500 * time.Microsecond
	sweepSlowRun   = 5e-3 // seconds; a case that takes longer gets one round in a pass
	sweepTolerance = 0.03 // ggml keeps some sums in F16
)

// A swept is a case of the sweep with its least times so far.
type swept struct {
	*sweep.Case
	index            int
	ours, peer       float64
	check, peerCheck float64
	own              bool
}

func (c swept) ratio() float64 { return c.peer / c.ours }

// below reports whether the ratio, as it is printed, misses its goal.
func (c swept) below() bool { return c.ratio() < c.Kind.Goal()-0.005 }

// A sweepResult is the sweep at one level, worst first.
type sweepResult struct {
	level level
	peer  string
	cases []swept
}

// runSweep times the chosen cases against the native ggml, or failing that the packaged one.
func runSweep(s settings, l level, all []contender) (r sweepResult, err error) {
	cases := sweep.Cases()
	for i := range cases {
		if s.cases.MatchString(sweepName + "/" + cases[i].Name) {
			r.cases = append(r.cases, swept{Case: &cases[i], index: i, ours: math.Inf(1), peer: math.Inf(1)})
		}
	}
	peer := max(indexOf(all, native), indexOf(all, packaged))
	if len(r.cases) == 0 || peer < 0 {
		return sweepResult{}, nil
	}
	r.level, r.peer = l, all[peer].name

	var pair []*process
	defer func() {
		for _, p := range pair {
			_, exit := p.finish()
			err = errors.Join(err, exit)
		}
	}()
	for _, who := range []contender{all[indexOf(all, ours)], all[peer]} {
		p, _, err := start(who, s.inputs, sweepName)
		if err != nil {
			return sweepResult{}, fmt.Errorf("%s: %w", who.name, err)
		}
		pair = append(pair, p)
	}
	// A disturbance outlasts a case, so a second look comes only after all the others.
	for pass := range 1 + sweepRetrials {
		for i := range r.cases {
			if c := &r.cases[i]; pass == 0 || c.below() {
				if err := c.measure(pair[0], pair[1]); err != nil {
					return sweepResult{}, fmt.Errorf("%s/%s: %w", sweepName, c.Name, err)
				}
			}
		}
	}
	for _, c := range r.cases {
		if !(math.Abs(c.check-c.peerCheck) <= sweepTolerance*c.peerCheck) {
			err = errors.Join(err, fmt.Errorf("%s/%s: ggml computed %g where we computed %g", sweepName, c.Name, c.peerCheck, c.check))
		}
	}
	slices.SortStableFunc(r.cases, func(a, b swept) int { return cmp.Compare(a.ratio(), b.ratio()) })
	return r, err
}

func (c *swept) measure(us, peer *process) error {
	for range sweepRounds {
		mine, err := us.ask(c.index)
		if err != nil {
			return err
		}
		theirs, err := peer.ask(c.index)
		if err != nil {
			return err
		}
		c.check, c.peerCheck = mine.Check, theirs.Check
		c.ours, c.peer, c.own = min(c.ours, mine.Seconds), min(c.peer, theirs.Seconds), mine.Own
		if max(c.ours, c.peer) > sweepSlowRun {
			break
		}
	}
	return nil
}

// serveSweep replies once when it is ready, and then with a sample of each case whose index it reads.
func serveSweep(e engine, in inputs, requests io.Reader, out io.Writer) error {
	runtime.LockOSThread() // OpenMP keeps a team for each thread that has led one
	backend, err := bare.NewBackend(e == accelerated)
	if err != nil {
		return err
	}
	place, err := newPlacer()
	if err != nil {
		return err
	}
	cases, prepared, trial := sweep.Cases(), -1, &sweep.Trial{}
	for r, index, turn := (reply{}), 0, 0; ; turn++ {
		if err := json.NewEncoder(out).Encode(r); err != nil {
			return err
		}
		if _, err := fmt.Fscan(requests, &index); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || index < 0 || index >= len(cases) {
			return cmp.Or(err, fmt.Errorf("the sweep has no case %d", index))
		}
		// Processors differ in what else runs on their cores, so for a small case both contenders take the same one.
		c := &cases[index]
		if err := place(turn, !c.Large); err != nil {
			return err
		}
		if index != prepared {
			trial.Free()
			threads := 1
			if c.Large {
				threads = in.threads
			}
			backend.SetThreads(threads)
			if trial, err = c.Prepare(backend, e == accelerated); err != nil {
				return err
			}
			prepared = index
		}
		r = reply{Check: trial.Check, Own: trial.Own}
		if r.Seconds, err = trial.Time(sweepSample); err != nil {
			return err
		}
	}
}
