package program

import (
	"slices"

	"github.com/ggml/ggml/internal/capi"
)

// Target is what the passes know of the device. The zero value runs ggml's own ops and nothing else.
type Target struct {
	// Chains says that it runs steps with capi.FlagChain or capi.FlagEpilogue, as the CPU accelerator does.
	Chains bool

	// Accelerated says that it runs the ops that need the accelerator.
	Accelerated bool
}

// A pass rewrites the steps of a plan into others that give every kept node the same value.
// What it does must not depend on the parameters that ops.Retune lets change.
type pass struct {
	suits func(Target) bool
	run   func(*Plan)
}

var passes = []pass{
	{runsChains, fuseChains},
	{runsChains, fuseEpilogues},
}

func runsChains(t Target) bool { return t.Chains }

// Plan is the steps that compute a graph on a device.
type Plan struct {
	// Heavy says that the work is worth more than one thread.
	Heavy bool

	target Target
	needs  Target
	steps  []capi.Step
	links  []capi.Link // of all the chains, one after another
	checks []indexCheck

	// stepOf gives the step that has each node's value or, if a pass removed that, does its work.
	stepOf []int32
}

// NewPlan plans the lowered graph g, to which it keeps no reference.
func NewPlan(g *Graph, target Target) *Plan {
	p := &Plan{target: target, steps: slices.Clone(g.steps), stepOf: make([]int32, len(g.steps))}
	for i := range p.stepOf {
		p.stepOf[i] = int32(i)
	}
	for _, pass := range passes {
		if pass.suits(target) {
			pass.run(p)
		}
	}
	p.needs = Target{
		Chains:      len(p.links) > 0,
		Accelerated: slices.ContainsFunc(g.Nodes, func(n Node) bool { return !n.Given && n.Fn.NeedsAccelerator() }),
	}
	p.planChecks(g)
	p.weigh(g)
	return p
}

// Len returns the number of steps.
func (p *Plan) Len() int { return len(p.steps) }

// RunsOn reports whether a device, which need not be the one planned for, runs the steps that ggml does not know.
func (p *Plan) RunsOn(t Target) bool {
	return (t.Chains || !p.needs.Chains) && (t.Accelerated || !p.needs.Accelerated)
}

// ownerOf returns the step that owns the memory of step i.
func (p *Plan) ownerOf(i int32) int32 {
	if owner := p.steps[i].ViewOf; owner >= 0 {
		return owner
	}
	return i
}

// A rewrite replaces the steps of a plan with those that a pass emits, in order.
type rewrite struct {
	plan  *Plan
	steps []capi.Step
	moved []int32 // the new number of each old step
}

func (p *Plan) rewrite() *rewrite {
	return &rewrite{plan: p, steps: make([]capi.Step, 0, len(p.steps)), moved: make([]int32, len(p.steps))}
}

// emit appends a step, whose numbers are still those of the old steps, as the new form of step old.
func (r *rewrite) emit(old int32, step capi.Step) {
	r.moved[old] = int32(len(r.steps))
	for slot, src := range step.Src {
		if src >= 0 {
			step.Src[slot] = r.moved[src]
		}
	}
	if step.ViewOf >= 0 {
		if step.ViewOf = r.moved[step.ViewOf]; r.steps[step.ViewOf].ViewOf >= 0 { // the owner has itself become a view
			step.ViewOf = r.steps[step.ViewOf].ViewOf
		}
	}
	r.steps = append(r.steps, step)
}

// commit ends the rewrite. An old step that was not emitted has its work done by the old step that into names.
func (r *rewrite) commit(into []int32) {
	for node, old := range r.plan.stepOf {
		r.plan.stepOf[node] = r.moved[into[old]]
	}
	r.plan.steps = r.steps
}
