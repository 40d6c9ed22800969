// Package conformance checks the public API against results recorded from
// other implementations: ggmlR's call traces, and a suite for each further
// folder of reference data.
//
// Each file adds its part when the package is initialised: [register] for the
// functions that traces call, [declare] for deliberate differences from ggmlR,
// and [registerSuite] for a folder.
package conformance

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
)

// Config says how to run the checks.
type Config struct {
	NoAccelerator bool   // compute on ggml's own CPU kernels only
	Only          string // run just the checks whose id contains this
	Verbose       bool   // also print the checks that pass
}

// Tally counts the checks by outcome.
type Tally struct{ Passed, Failed, Skipped int }

// String returns the closing line of a run.
func (t Tally) String() string {
	return fmt.Sprintf("%d passed, %d failed, %d skipped", t.Passed, t.Failed, t.Skipped)
}

// A suite calls run.check once for each trace or file in dir. Its error, which
// counts as one failure, says that the folder itself could not be read.
type suite func(run *runner, dir string) error

var suites = map[string]suite{}

// registerSuite names the suite for a folder of the data directory.
func registerSuite(folder string, s suite) { suites[folder] = s }

// Run checks each known folder that dir holds, and prints to out every check
// that fails or is skipped.
func Run(dir string, cfg Config, out io.Writer) (Tally, error) {
	run := &runner{Config: cfg, out: out}
	folders, found := slices.Sorted(maps.Keys(suites)), false
	for _, folder := range folders {
		path := filepath.Join(dir, folder)
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
			continue
		}
		found = true
		if err := suites[folder](run, path); err != nil {
			run.record(folder, err)
		}
	}
	if !found {
		return Tally{}, fmt.Errorf("%s holds none of the folders %s", dir, strings.Join(folders, ", "))
	}
	return run.tally, nil
}

type runner struct {
	Config
	out   io.Writer
	tally Tally
}

// skipped is the error of a trace that holds but for the differences pinned to it.
type skipped string

func (s skipped) Error() string { return string(s) }

// check runs and counts one check. A panic in it is a failure.
func (run *runner) check(id string, fn func() error) {
	if strings.Contains(id, run.Only) {
		run.record(id, catching(fn))
	}
}

func catching(fn func() error) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case argumentError:
			err = p
		default:
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return fn()
}

func (run *runner) record(id string, err error) {
	var line string
	switch {
	case err == nil:
		run.tally.Passed++
		if run.Verbose {
			line = fmt.Sprintf("ok   %s\n", id)
		}
	case errors.As(err, new(skipped)):
		run.tally.Skipped++
		line = fmt.Sprintf("skip %s: %v\n", id, err)
	default:
		run.tally.Failed++
		line = fmt.Sprintf("FAIL %s: %v\n", id, err)
	}
	_, _ = io.WriteString(run.out, line) // the tally stands even if nobody is listening
}
