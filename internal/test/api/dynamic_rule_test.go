package api

import "slices"

// lineage is where a value of a dynamic context came from, as far as the rule of staleness cares.
type lineage struct {
	operands    []*lineage
	born        int  // the count of updates before it was made
	parameter   bool // it is one version of a parameter
	tracked     bool // a gradient passes from it to a parameter
	yours       bool // it has been read or evaluated
	held        bool // it is the present value of an assigned tensor
	overwritten bool
	pass        int // the last Backward that passed through it
}

func resultOf(a, b *lineage) *lineage {
	return &lineage{operands: []*lineage{a, b}, tracked: a.tracked || b.tracked}
}

// between returns a loss and the results between it and the parameters.
func (l *lineage) between() []*lineage {
	results := []*lineage{l}
	for i := 0; i < len(results); i++ {
		for _, in := range results[i].operands {
			if in.tracked && !in.parameter && !slices.Contains(results, in) {
				results = append(results, in)
			}
		}
	}
	return results
}

// staleness is the rule of docs/concepts.md.
type staleness struct{ updates, passes int }

func (s *staleness) overwrite(l *lineage) {
	l.overwritten, l.held = true, false
	s.updates++
}

func (s *staleness) beginPass(loss *lineage) {
	s.passes++
	for _, l := range loss.between() {
		l.pass = s.passes
	}
}

// outdated reports whether l was computed, by however many steps, from an overwritten value.
func (l *lineage) outdated(seen map[*lineage]bool) bool {
	if seen[l] {
		return false
	}
	seen[l] = true
	return l.overwritten || slices.ContainsFunc(l.operands, func(in *lineage) bool { return in.outdated(seen) })
}

// promises reports whether the value must be readable: it is kept, or can be computed from values that
// are. The outdated results of a pass that has ended are not computed again.
func (s *staleness) promises(value *lineage) bool {
	seen := map[*lineage]bool{}
	var atRisk func(*lineage) bool
	atRisk = func(l *lineage) bool {
		if seen[l] || l.yours || l.held || l.pass > 0 && l.pass == s.passes {
			return false
		}
		seen[l] = true
		return l.overwritten || l.pass > 0 && l.outdated(map[*lineage]bool{}) || slices.ContainsFunc(l.operands, atRisk)
	}
	return !atRisk(value)
}

// promisesGradient reports whether Backward must succeed: the forward pass was made since the last update, from readable values.
func (s *staleness) promisesGradient(loss *lineage) bool {
	return !slices.ContainsFunc(loss.between(), func(l *lineage) bool {
		return l.born < s.updates || slices.ContainsFunc(l.operands, func(in *lineage) bool { return !s.promises(in) })
	})
}
