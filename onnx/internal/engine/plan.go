package engine

import (
	"bytes"
	"context"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/lower"
)

// bytesPerTensor is about what the binding and ggml keep for a tensor of a graph.
const bytesPerTensor = 2 << 10

// plan is one way through a stage: some nodes in Go, and then a graph.
type plan struct {
	guards []guard // on what the stage is given
	steps  []step

	c       *ggml.Context
	graph   *ggml.Graph // nil if there is nothing to compute
	feeds   []lower.Feed
	lowered []loweredNode

	results []result
	drops   []ir.ID // what no later stage needs
	next    *stage  // nil after the last
	size    int     // roughly, in bytes
}

// guard is an assumption about a value: it has the type and shape of an array and, unless that is a placeholder, its elements.
type guard struct {
	id ir.ID
	as *array.Array
}

// step is a node that runs in Go.
type step struct {
	node   *node
	fixed  []*array.Array // the operands that are the same in every run
	guards []guard        // that can be checked after it
}

type loweredNode struct {
	node   *node
	tensor *ggml.Tensor // that holds a result, if an op computes one
}

// result is a value for later stages: an array, or if there is a tensor, what that holds in the array's type and shape.
type result struct {
	id     ir.ID
	array  *array.Array
	tensor *ggml.Tensor
}

// keep counts an array that the plan holds on to.
func (p *plan) keep(a *array.Array) *array.Array {
	p.size += len(a.Bytes())
	return a
}

func (p *plan) exactly(id ir.ID, a *array.Array) guard { return guard{id, p.keep(a)} }

// assume adds a guard on a value that the steps so far have made.
func (p *plan) assume(g guard) {
	guards := &p.guards
	if len(p.steps) > 0 {
		guards = &p.steps[len(p.steps)-1].guards
	}
	*guards = append(*guards, g)
}

func (p *plan) free() { p.c.Free() }

// frame is one run of a program.
type frame struct {
	worker  *worker
	program *program
	values  []*array.Array // by ID, those that are on the host and no constants
}

func (f *frame) holds(guards []guard) bool {
	for _, g := range guards {
		a := f.values[g.id]
		if a != g.as && (a.Type() != g.as.Type() || !slices.Equal(a.Shape(), g.as.Shape()) || !g.as.IsPlaceholder() && !sameElements(a, g.as)) {
			return false
		}
	}
	return true
}

func sameElements(a, b *array.Array) bool {
	return a.Type() != array.Sequence && bytes.Equal(a.Bytes(), b.Bytes())
}

// follow runs the steps of p for as long as its assumptions hold, and reports whether they all do.
func (f *frame) follow(ctx context.Context, p *plan) (bool, error) {
	if !f.holds(p.guards) {
		return false, nil
	}
	for i := range p.steps {
		if err := f.runStep(ctx, &p.steps[i]); err != nil || !f.holds(p.steps[i].guards) {
			return false, err
		}
	}
	return true, nil
}

// runStep does nothing if the node has run on the way through a plan that then did not fit.
func (f *frame) runStep(ctx context.Context, s *step) error {
	n := s.node
	if !slices.ContainsFunc(n.Outputs, func(id ir.ID) bool { return id != ir.Absent && f.values[id] == nil }) {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	operands := slices.Clone(s.fixed)
	for i, id := range n.Inputs {
		if operands[i] == nil && id != ir.Absent {
			operands[i] = f.values[id]
		}
	}
	watch := f.worker.profile.start()
	results, err := n.op.Run(ctx, operands)
	if err != nil {
		return err
	}
	watch.stop(n.Op, InGo)
	for i, id := range n.Outputs {
		if id != ir.Absent {
			f.values[id] = results[i]
		}
	}
	return nil
}

// complete runs the graph of p, after its steps, and leaves only what later stages need.
func (f *frame) complete(ctx context.Context, s *stage, p *plan) error {
	watch := f.worker.profile.start()
	if p.graph != nil {
		if err := f.compute(ctx, s, p); err != nil {
			return err
		}
	}
	for _, id := range p.drops {
		f.values[id] = nil
	}
	for _, r := range p.results {
		a := r.array
		if r.tensor != nil {
			var err error
			if a, err = lower.Read(r.tensor, a.Type(), a.Shape()); err != nil {
				return err
			}
		}
		f.values[r.id] = a
	}
	watch.stop(copying, InGo)
	return nil
}

func (f *frame) compute(ctx context.Context, s *stage, p *plan) error {
	if s.allocated != p {
		if err := f.worker.allocate(s, p); err != nil {
			return err
		}
	}
	for i := range p.feeds {
		if feed := &p.feeds[i]; feed.Constant == nil {
			if err := feed.Write(f.values[feed.Input]); err != nil {
				return err
			}
		}
	}
	if f.worker.profile != nil {
		return f.worker.profile.compute(ctx, s.arena, p)
	}
	return s.arena.compute(ctx, p.graph)
}
