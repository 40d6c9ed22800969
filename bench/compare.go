package main

import (
	_ "embed"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"
)

// The contenders.
const (
	ours        = "ours"
	packaged    = "packaged"    // the installed ggml's own kernels
	native      = "native"      // a natively compiled ggml's own kernels
	oursNative  = "ours-native" // this library on the natively compiled ggml
	llamaCPP    = "llama.cpp"   // on the natively compiled ggml
	torch       = "torch"
	onnxRuntime = "onnxruntime"
	pureGo      = "gonum"
)

// patience is how long a slow contender is sampled for in one case, once it has given minRounds samples.
const (
	patience  = 4 * time.Second
	minRounds = 3
)

//go:embed peer_torch.py
var torchProgram string

// A contender is a way to start workers.
type contender struct {
	name    string
	command []string
	env     []string
}

func indexOf(all []contender, name string) int {
	return slices.IndexFunc(all, func(c contender) bool { return c.name == name })
}

func contenders(s settings, l level) ([]contender, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	worker := func(e engine) []string { return []string{self, "--serve", string(e)} }
	all := []contender{
		{ours, worker(accelerated), l.env},
		{packaged, worker(plain), l.env},
		{torch, []string{s.python, "-c", torchProgram}, l.env},
		{onnxRuntime, []string{s.python, "-c", onnxRuntimeProgram}, l.env},
		{pureGo, worker(gonum), l.env},
	}
	if l.nativeEnv != nil {
		all = append(all, contender{native, worker(plain), l.nativeEnv}, contender{oursNative, worker(accelerated), l.nativeEnv})
		if tool := llamaBench(); tool != "" {
			all = append(all, contender{llamaCPP, worker(llamaTool), append(slices.Clone(l.nativeEnv), llamaBenchVariable+"="+tool)})
		}
	}
	return slices.DeleteFunc(all, func(c contender) bool {
		return c.name != ours && (c.command[0] == "" || !s.peers.MatchString(c.name))
	}), nil
}

// A result holds each contender's measurements of one case.
type result struct {
	benchCase
	by map[string]*series
}

// A series is one contender's measurements of one case.
type series struct {
	first     reply
	seconds   []float64 // for one run, in each round
	peakBytes int64
}

// A table is the chosen cases at one level.
type table struct {
	level      level
	contenders []contender
	results    []result
}

// compare measures the chosen cases at each level, and prints the results as they are known.
func compare(s settings) error {
	levels, err := parseLevels(s.levels)
	if err != nil {
		return err
	}
	var (
		tables   []table
		sweeps   []sweepResult
		failures error
	)
	for _, l := range levels {
		all, err := contenders(s, l)
		if err != nil {
			return err
		}
		t, err := runTable(s, l, all)
		if failures = errors.Join(failures, err); len(t.results) > 0 {
			tables = append(tables, t)
		}
		r, err := runSweep(s, l, all)
		if failures = errors.Join(failures, err); len(r.cases) > 0 {
			sweeps = append(sweeps, r)
			fmt.Printf("%s\n%s\n", r.listing(), sweepSummary([]sweepResult{r}))
		}
	}
	if failures == nil && len(tables)+len(sweeps) == 0 {
		return errors.New("no case ran; --list names them")
	}
	if failures != nil || s.page == "" {
		return failures
	}
	return updatePage(s, tables, sweeps)
}

func runTable(s settings, l level, all []contender) (t table, failures error) {
	t = table{level: l, contenders: all}
	for _, c := range cases() {
		if !s.cases.MatchString(c.name) {
			continue
		}
		if c.data != nil {
			if _, err := os.Stat(c.data(s.inputs)); err != nil {
				fmt.Fprintf(os.Stderr, "skipping %s: %v\n", c.name, err)
				continue
			}
		}
		r, err := measure(c, all, s)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", c.name, err))
			continue
		}
		if len(t.results) == 0 {
			fmt.Printf("With %s:\n\n%s", l.title, tableHead(all))
			defer fmt.Println()
		}
		fmt.Print(r.row(all))
		t.results = append(t.results, r)
	}
	return t, failures
}

// A runner is a contender at work on a case.
type runner struct {
	*process
	*series
	name  string
	runs  int // in a sample
	spent time.Duration
}

// measure gives each contender a turn in every round, starting with a different one each time.
func measure(c benchCase, all []contender, s settings) (r result, err error) {
	r = result{c, map[string]*series{}}
	if c.oneThread {
		s.threads = 1
	}
	var runners []*runner
	defer func() {
		for _, w := range runners {
			var exit error
			w.peakBytes, exit = w.finish()
			err = errors.Join(err, exit)
		}
	}()
	for _, who := range all {
		if !c.suits(who.name) {
			continue
		}
		p, first, err := start(who, s.inputs, c.name)
		if err != nil {
			return r, fmt.Errorf("%s: %w", who.name, err)
		}
		r.by[who.name] = &series{first: first}
		runners = append(runners, &runner{process: p, series: r.by[who.name], name: who.name})
		// llama-bench shows no logits.
		if want := r.by[ours].first.Check; who.name != llamaCPP && math.Abs(first.Check-want) > c.tolerance*math.Abs(want) {
			return r, fmt.Errorf("%s computed %g where we computed %g", who.name, first.Check, want)
		}
	}
	for round := range s.rounds {
		for i := range runners {
			w := runners[(i+round)%len(runners)]
			if round >= minRounds && w.spent > patience {
				continue
			}
			if err := w.sample(s.sample); err != nil {
				return r, fmt.Errorf("%s: %w", w.name, err)
			}
		}
	}
	return r, nil
}

// sample times enough runs to fill the given length.
func (w *runner) sample(length time.Duration) error {
	began := time.Now()
	if w.runs == 0 {
		if err := w.calibrate(length); err != nil {
			return err
		}
	}
	// Wake the threads and refill the caches, which the other contenders have used meanwhile.
	if w.runs > 1 {
		if _, err := w.time(max(1, w.runs/4)); err != nil {
			return err
		}
	}
	seconds, err := w.time(w.runs)
	w.seconds = append(w.seconds, seconds)
	w.spent += time.Since(began)
	return err
}

// calibrate finds how many runs fill a sample. The first run, being cold, is only a bound.
func (w *runner) calibrate(length time.Duration) (err error) {
	each := w.first.Seconds
	for range 3 {
		w.runs = int(math.Ceil(length.Seconds() / each))
		if each > 10*length.Seconds() {
			break
		}
		if each, err = w.time(max(1, w.runs/4)); err != nil {
			return err
		}
	}
	return nil
}
