package conformance

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
)

// defaultTolerance applies to a trace that states none.
const defaultTolerance = 1e-4

type trace struct {
	ID    string
	Tol   float64
	Calls []record
}

type record struct {
	Fn           string
	Args, Ret    ordered
	Error, Loose bool
}

func init() { registerSuite("traces", checkTraces) }

// checkTraces replays every line of every .jsonl file in dir.
func checkTraces(run *runner, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".jsonl" {
			continue
		}
		text, err := readText(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		for i, line := range bytes.Split(text, []byte("\n")) {
			if len(bytes.TrimSpace(line)) == 0 {
				continue
			}
			var t trace
			err := json.Unmarshal(line, &t)
			if err == nil && len(t.Calls) == 0 {
				err = errors.New("the trace has no calls")
			}
			run.check(cmp.Or(t.ID, fmt.Sprintf("%s:%d", entry.Name(), i+1)), func() error {
				if err != nil {
					return err
				}
				return t.replay(run.Config)
			})
		}
	}
	return nil
}

// replay is the state of one trace.
type replay struct {
	Config
	tolerance float64
	handles   map[int]any
	earlier   []*call // the calls made so far
	states    map[reflect.Type]any
	cleanups  *[]func()
}

// state returns the trace's one T, which starts as the zero value.
func state[T any](r *replay) *T {
	key := reflect.TypeFor[T]()
	if r.states[key] == nil {
		r.states[key] = new(T)
	}
	return r.states[key].(*T)
}

// atEnd has fn called when the trace ends, last come first served.
func (r *replay) atEnd(fn func()) { *r.cleanups = append(*r.cleanups, fn) }

// bind gives a handle its number. Traces may leak, so it is freed at the end.
func (r *replay) bind(id int, handle any) {
	r.handles[id] = handle
	if h, ok := handle.(interface{ Free() }); ok {
		r.atEnd(h.Free)
	}
}

func (t *trace) replay(cfg Config) error {
	r := &replay{
		Config: cfg, tolerance: cmp.Or(t.Tol, defaultTolerance),
		handles: map[int]any{}, states: map[reflect.Type]any{}, cleanups: new([]func()),
	}
	defer func() {
		for _, fn := range slices.Backward(*r.cleanups) {
			fn()
		}
	}()
	if err := r.play(t.Calls); err != nil {
		return err
	}
	return r.verdict(t.ID)
}

func (r *replay) play(calls []record) error {
	for i := range calls {
		if err := catching(func() error { return r.step(&calls[i]) }); err != nil {
			return fmt.Errorf("call %d, %s: %w", i+1, calls[i].Fn, err)
		}
	}
	return nil
}

func (r *replay) step(rec *record) error {
	args, _ := rec.Args.value.(object)
	c := &call{replay: r, recorded: rec, fn: rec.Fn, args: args, err: errNoHandler}
	if h := handlerFor(c.fn); h != nil {
		c.result, c.err = h.run(c)
	}
	var problem error
	switch {
	case rec.Error && c.err == nil:
		problem = errors.New("succeeded, but ggmlR gives an error")
	case rec.Error && !errors.Is(c.err, errNoHandler):
	case c.err != nil:
		problem = c.err
	case rec.Loose:
		r.bindNew(c.result, rec.Ret.value)
	default:
		problem = r.match(c.result, rec.Ret.value)
	}
	if problem != nil {
		problem = c.reconcile(problem)
	}
	r.earlier = append(r.earlier, c)
	return problem
}
