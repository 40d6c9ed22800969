package program

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// indexCheck guards the index operand of a node.
type indexCheck struct {
	capi.Check
	user, root int32 // that node, and the one that owns the memory of the indices
}

// atStart is the After of a check that is made before any step runs.
const atStart = -1

// planChecks finds when each index operand can be checked: at the start if its
// value is given, never if the op that made it bounds it, and otherwise just before it is used.
func (p *Plan) planChecks(g *Graph) {
	changed := g.changedRoots()
	for i := range g.Nodes {
		n := &g.Nodes[i]
		if n.Given || n.Effect.IndexOf < 0 {
			continue
		}
		index, limit := n.In[n.Effect.IndexOf], n.Effect.IndexLimit
		root := g.Nodes[index].Root
		after := p.computedBefore(p.stepOf[i])
		switch bound := g.Nodes[root].Effect.Bound; {
		case changed[root]:
		case g.Nodes[root].Given:
			after = atStart
		case bound > 0 && bound <= limit:
			continue
		}
		p.checks = append(p.checks, indexCheck{capi.Check{After: after, Index: p.stepOf[index], Limit: limit}, int32(i), root})
	}
	slices.SortStableFunc(p.checks, func(a, b indexCheck) int { return cmp.Compare(a.After, b.After) })
}

// changedRoots reports for each root whether an in-place node writes to it.
func (g *Graph) changedRoots() []bool {
	changed := make([]bool, len(g.Nodes))
	for i := range g.Nodes {
		n := &g.Nodes[i]
		for operand, in := range n.In {
			if !n.Given && n.Effect.Writes&(1<<operand) != 0 {
				changed[g.Nodes[in].Root] = true
			}
		}
	}
	return changed
}

// computedBefore returns the last step before the given one that is no leaf, or atStart.
func (p *Plan) computedBefore(step int32) int32 {
	for step--; step > atStart && p.steps[step].Op == capi.OpNone; step-- {
	}
	return step
}

// DueChecks appends the checks that a run needs. Below returns a bound on the entries of a given root, or 0.
func (p *Plan) DueChecks(due []capi.Check, below func(root int) int) []capi.Check {
	for _, c := range p.checks {
		if bound := below(int(c.root)); c.After != atStart || bound == 0 || bound > c.Limit {
			due = append(due, c.Check)
		}
	}
	return due
}

// Explain names the node of g whose index check failed, if that is what err is about.
func (p *Plan) Explain(g *Graph, err error) error {
	if bad, ok := errors.AsType[*capi.IndexError](err); ok {
		for _, c := range p.checks {
			if n := &g.Nodes[c.user]; c.Check == bad.Check {
				return fault.New(fault.ErrIndex, "%v of %v was given the index %d, which is not in [0, %d)",
					n.Fn, g.Nodes[n.In[0]].Desc, bad.Value, c.Limit)
			}
		}
	}
	return err
}
