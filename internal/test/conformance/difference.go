package conformance

import (
	_ "embed"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Difference is a way in which this library departs from ggmlR on purpose. The
// porting guide lists them all.
type Difference struct {
	Name      string   // by which a pin refers to it
	Functions []string // ggmlR names, as patterns of [path.Match]
	Condition string   // when it shows, in Markdown
	Reason    string   // what happens here and why, in Markdown

	// expect works out what the call must give here, from the trace alone: it
	// never sees our result. That is a value as a trace writes it, a refusal or a
	// property. It is not ok if the condition does not hold, if the recorded
	// result is not what ggmlR gives under it, or if the value cannot be known.
	expect func(c *call) (want any, ok bool)
}

// A refusal is the expectation that a call fails with this kind of error.
type refusal struct{ kind error }

// A property is the expectation that a call succeeds with a result that passes this test.
type property func(got any) error

// refusedIf is the rule for a call that only this library refuses, and only under the condition.
func refusedIf(kind error, condition func(c *call) bool) func(*call) (any, bool) {
	return func(c *call) (any, bool) { return refusal{kind}, !c.recorded.Error && condition(c) }
}

var differences []Difference

// declare adds deliberate differences.
func declare(list ...Difference) { differences = append(differences, list...) }

// Differences returns the declared differences.
func Differences() []Difference { return slices.Clone(differences) }

// Covers reports whether a trace may call the ggmlR function: it has a handler,
// or a difference says why not.
func Covers(function string) bool {
	return handlerFor(function) != nil || slices.Contains(absentFunctions, function)
}

func (d *Difference) concerns(function string) bool {
	return slices.ContainsFunc(d.Functions, func(pattern string) bool { return fits(pattern, function) })
}

func fits(pattern, function string) bool {
	ok, err := path.Match(pattern, function)
	return ok && err == nil
}

// reconcile returns nil if a declared difference explains a disagreement with
// the trace, and the call gave just what that difference says.
func (c *call) reconcile(disagreement error) error {
	for _, d := range differences {
		if !d.concerns(c.fn) {
			continue
		}
		if want, ok := d.expect(c); ok {
			c.difference = d.Name
			return labelled("under the difference "+d.Name, c.meets(want))
		}
	}
	return disagreement
}

func (c *call) meets(want any) error {
	if r, ok := want.(refusal); ok {
		if !errors.Is(c.err, r.kind) {
			return fmt.Errorf("got the error %q, want %q", fmt.Sprint(c.err), r.kind.Error())
		}
		return nil
	}
	if c.err != nil {
		return c.err
	}
	if test, ok := want.(property); ok {
		return test(c.result)
	}
	return c.match(c.result, want)
}

// pinned has a line for each difference that a trace is known to meet: the
// trace's id and the difference's name.
//
//go:embed pinned.txt
var pinned string

func isPinned(id, difference string) bool {
	for line := range strings.Lines(pinned) {
		if slices.Equal(strings.Fields(line), []string{id, difference}) {
			return true
		}
	}
	return false
}

// verdict judges a trace whose every call has given what it should. It is
// skipped if it met differences, all of them pinned to its id.
func (r *replay) verdict(id string) error {
	var met []string
	for i, c := range r.earlier {
		if c.difference == "" {
			continue
		}
		place := fmt.Sprintf("call %d, %s: the difference %s", i+1, c.fn, c.difference)
		if !isPinned(id, c.difference) {
			return fmt.Errorf("%s is not listed for this trace in pinned.txt", place)
		}
		met = append(met, place)
	}
	if met == nil {
		return nil
	}
	return skipped(strings.Join(met, "; "))
}
