package conformance

import (
	"path"
	"slices"
)

// Difference is a way in which this library departs from ggmlR on purpose. A
// call that disagrees with its trace and fits one skips the trace. The porting
// guide lists them all.
type Difference struct {
	Functions []string // ggmlR names, as patterns of [path.Match]
	Condition string   // when it shows, in Markdown
	Reason    string   // what happens here and why, in Markdown

	// applies tests the condition; nil means always.
	applies func(c *call, o outcome) bool
}

// outcome is what a call gave, beside what ggmlR gave.
type outcome struct {
	got, want any
	err       error
	wantError bool
}

var differences []Difference

// declare adds deliberate differences.
func declare(list ...Difference) { differences = append(differences, list...) }

// Differences returns the declared differences.
func Differences() []Difference { return slices.Clone(differences) }

// Covers reports whether a trace may call the ggmlR function: it has a handler,
// or an unconditional difference says why not.
func Covers(function string) bool {
	return handlerFor(function) != nil || slices.ContainsFunc(differences, func(d Difference) bool {
		return d.applies == nil && d.concerns(function)
	})
}

func (d *Difference) concerns(function string) bool {
	return slices.ContainsFunc(d.Functions, func(pattern string) bool { return fits(pattern, function) })
}

func fits(pattern, function string) bool {
	ok, err := path.Match(pattern, function)
	return ok && err == nil
}

// excuse turns a disagreement into a skip if a declared difference explains it.
func (c *call) excuse(o outcome, problem error) error {
	for _, d := range differences {
		if d.concerns(c.fn) && (d.applies == nil || d.applies(c, o)) {
			return skipped(d.Condition + ": " + d.Reason)
		}
	}
	return problem
}
