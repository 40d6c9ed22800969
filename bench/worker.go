package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/ggml/ggml"
)

// An engine is what a worker computes with.
type engine string

const (
	accelerated engine = "accelerated" // this library, as it comes
	plain       engine = "plain"       // ggml's own kernels
	gonum       engine = "gonum"
	llamaTool   engine = "llama-bench"
)

// A workload is a case that is ready to be timed.
type workload struct {
	run func() error
	// measure stands in for run where another program keeps the time. It returns the seconds of one run.
	measure func(runs int) (float64, error)
	// check sums up the first run's result in a number on which all contenders must agree. It is optional.
	check func() (float64, error)
	// note says what else was measured. It is optional.
	note func() string
	// close removes what would outlast the worker. It is optional.
	close func() error
}

// time returns the seconds that a run takes, on average over so many.
func (w workload) time(runs int) (float64, error) {
	if w.measure != nil {
		return w.measure(runs)
	}
	start := time.Now()
	for range runs {
		if err := w.run(); err != nil {
			return 0, err
		}
	}
	return time.Since(start).Seconds() / float64(runs), nil
}

// A rig is what a case is set up with.
type rig struct {
	inputs
	backend *ggml.Backend
}

// A reply is a line of a worker's output. The first reports on a single run.
// Each later one answers a line of input, which is a number of runs to time.
type reply struct {
	Seconds float64 `json:"seconds"` // for one run
	Check   float64 `json:"check"`
	Note    string  `json:"note"`
	Own     bool    `json:"own"` // in the sweep: the case ran on the library's own kernels
}

// serve sets up one case and times it on request until the input ends.
func serve(e engine, name string, in inputs, requests io.Reader, out io.Writer) (err error) {
	runtime.GOMAXPROCS(in.threads)
	if e == asRank {
		return serveRank(name, in, out)
	}
	if name == sweepName {
		return serveSweep(e, in, requests, out)
	}
	w, err := setUp(e, name, in)
	if err != nil {
		return err
	}
	if w.close != nil {
		defer func() { err = errors.Join(err, w.close()) }()
	}
	for runs, first := 1, true; ; first = false {
		var r reply
		if r.Seconds, err = w.time(runs); err != nil {
			return err
		}
		if first && w.check != nil {
			if r.Check, err = w.check(); err != nil {
				return err
			}
		}
		if first && w.note != nil {
			r.Note = w.note()
		}
		if err := json.NewEncoder(out).Encode(r); err != nil {
			return err
		}
		if _, err := fmt.Fscan(requests, &runs); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func setUp(e engine, name string, in inputs) (workload, error) {
	all := cases()
	i := slices.IndexFunc(all, func(c benchCase) bool { return c.name == name })
	if i < 0 {
		return workload{}, fmt.Errorf("there is no case %q", name)
	}
	kernels := ggml.AccelOff
	if e == accelerated {
		kernels = ggml.AccelAuto
	}
	backend, err := ggml.BackendCPUInit(ggml.Threads(in.threads), ggml.Accelerator(kernels))
	if err != nil {
		return workload{}, err
	}
	return all[i].setupFor(e)(rig{in, backend})
}
