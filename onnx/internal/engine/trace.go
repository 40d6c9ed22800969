package engine

import (
	"context"
	"errors"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/lower"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// small is the number of elements up to which a value is taken for a setting, such as a shape, and not for data.
const small = 64

// state is what a trace knows of a value.
type state uint8

const (
	missing  state = iota // a later stage makes it
	constant              // of the model
	resident              // a constant in the store
	folded                // the same in every run of this plan
	given                 // on the host before the graph runs
	computed              // by the graph
)

type slot struct {
	state state
	array *array.Array // its elements if it is constant or folded, and otherwise a placeholder
	value *lower.Value // made when a lowered node first reads it
}

// tracer plans one stage, while it runs that stage's nodes in Go.
type tracer struct {
	*frame
	plan     *plan
	builder  *lower.Builder
	slots    []slot
	later    []int
	operands []*array.Array
}

// trace returns the plan from boundary b on, of which only the graph is still to run.
func (f *frame) trace(ctx context.Context, b *boundary) (_ *plan, err error) {
	t := &tracer{frame: f, plan: &plan{}, slots: make([]slot, len(f.values))}
	if t.plan.c, err = ggml.Init(unbounded, ggml.NoAlloc()); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			t.plan.free()
		}
	}()
	t.builder = lower.NewBuilder(t.plan.c, f.worker.backend)
	for id, v := range f.program.graph.Values {
		if v.Constant != nil && v.Constant.Known() {
			t.slots[id] = slot{state: constant, array: v.Constant}
		} else if v.Constant != nil {
			t.slots[id] = slot{state: resident, array: v.Constant}
		}
	}
	for _, id := range b.given {
		t.plan.guards = append(t.plan.guards, t.give(id))
	}
	for _, id := range b.folded {
		t.slots[id] = slot{state: folded, array: f.values[id]}
		t.plan.guards = append(t.plan.guards, t.plan.exactly(id, f.values[id]))
	}
	for _, i := range b.nodes {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		done, err := t.visit(ctx, f.program.nodes[i])
		if err != nil {
			return nil, err
		}
		if !done {
			t.later = append(t.later, i)
		}
	}
	return t.plan, t.finish()
}

// give notes a value that the run has on the host, and returns the assumption that others have one like it.
func (t *tracer) give(id ir.ID) guard {
	like := t.values[id].Like()
	t.slots[id] = slot{state: given, array: like}
	return guard{id, like}
}

// visit plans a node, and reports false if it must wait for the graph.
func (t *tracer) visit(ctx context.Context, n *node) (bool, error) {
	var has [computed + 1]bool
	elements := 0
	t.operands = t.operands[:0]
	for i, id := range n.Inputs {
		if id == ir.Absent {
			t.operands = append(t.operands, nil)
			continue
		}
		s := &t.slots[id]
		if s.state == missing {
			return false, nil
		}
		if n.Op == "CastLike" && i == 1 { // only its type matters
			none, err := array.New(s.array.Type(), 0)
			if err == nil {
				t.operands = append(t.operands, none)
				continue
			}
		}
		has[s.state], elements = true, elements+s.array.Len()
		t.operands = append(t.operands, s.array)
	}
	onDevice := has[computed] || has[resident]
	if !onDevice && !has[given] {
		return true, t.fold(ctx, n)
	}

	m, pinned, err := t.resolve(n)
	if known, ok := m.(plain.Known); ok {
		t.setFolded(n, []*array.Array{known.Value})
		return true, nil
	}
	if err != nil && !errors.Is(err, plain.ErrUnknown) && has[computed] {
		return false, err
	}
	worthwhile := onDevice || t.worker.engine.settings.LowerAll || elements > small && lower.Pays(m, t.operands[0])
	switch {
	case err == nil && worthwhile && t.lower(ctx, n, m, pinned):
		return true, nil
	case has[computed]:
		return false, nil
	}
	return true, t.runInGo(ctx, n)
}

func (t *tracer) fold(ctx context.Context, n *node) error {
	results, err := n.op.Run(ctx, t.operands)
	if err == nil {
		t.setFolded(n, results)
	}
	return err
}

func (t *tracer) setFolded(n *node, results []*array.Array) {
	n.setPlace(Folded)
	for i, id := range n.Outputs {
		if id != ir.Absent {
			t.slots[id] = slot{state: folded, array: results[i]}
		}
	}
}

// resolve finds what n means. If that depends on small operands that the run has on the
// host, such as a shape that data decided, it uses them as they are now, and lists them.
func (t *tracer) resolve(n *node) (m plain.Meaning, pinned []ir.ID, err error) {
	if m, err = n.op.Resolve(t.operands); !errors.Is(err, plain.ErrUnknown) {
		return m, nil, err
	}
	for i, id := range n.Inputs {
		if i > 0 && id != ir.Absent && t.slots[id].state == given && t.operands[i].Len() <= small {
			t.operands[i], pinned = t.values[id], append(pinned, id)
		}
	}
	m, err = n.op.Resolve(t.operands)
	return m, pinned, err
}

func (t *tracer) lower(ctx context.Context, n *node, m plain.Meaning, pinned []ir.ID) bool {
	in := make([]*lower.Value, len(n.Inputs))
	for i, id := range n.Inputs {
		if id != ir.Absent {
			in[i] = t.valueOf(id)
		}
	}
	results := t.builder.Lower(ctx, n.op, m, in, n.use)
	if results == nil {
		return false
	}
	for _, id := range pinned {
		t.plan.assume(t.plan.exactly(id, t.values[id]))
	}
	for i, id := range n.Outputs {
		if id == ir.Absent {
			continue
		}
		like, err := array.Placeholder(results[i].Type, results[i].Shape...)
		if err != nil {
			return false
		}
		t.slots[id] = slot{computed, like, results[i]}
		t.plan.lowered = append(t.plan.lowered, loweredNode{n, results[i].Tensor()})
	}
	n.setPlace(OnDevice)
	return true
}

func (t *tracer) valueOf(id ir.ID) *lower.Value {
	s := &t.slots[id]
	switch {
	case s.value != nil:
	case s.state == given:
		s.value = lower.Input(id, s.array)
	case s.state == resident:
		w := t.worker.engine.weights.weights[s.array]
		s.value = lower.Weight(w.tensor, w.layout, s.array)
	default:
		s.value = lower.Constant(s.array)
	}
	return s.value
}

// runInGo runs a node whose operands are on the host, and makes that a step of the plan.
func (t *tracer) runInGo(ctx context.Context, n *node) (err error) {
	s := step{node: n, fixed: make([]*array.Array, len(n.Inputs))}
	for i, id := range n.Inputs {
		if id == ir.Absent || t.slots[id].state == given {
			continue
		}
		if s.fixed[i], err = t.worker.engine.weights.known(t.operands[i]); err != nil {
			return err
		}
		if t.slots[id].state != constant {
			t.plan.keep(s.fixed[i])
		}
	}
	if err := t.runStep(ctx, &s); err != nil {
		return err
	}
	for _, id := range n.Outputs {
		if id != ir.Absent {
			s.guards = append(s.guards, t.give(id))
		}
	}
	t.plan.steps = append(t.plan.steps, s)
	n.setPlace(InGo)
	return nil
}

// finish builds the graph for what later stages need, and finds the boundary at which they start.
func (t *tracer) finish() (err error) {
	p, next := t.plan, boundary{nodes: t.later}
	var outputs []*ggml.Tensor
	for i, needed := range t.program.needed(t.later) {
		switch id, s := ir.ID(i), &t.slots[i]; {
		case !needed && (s.state == given || s.state == folded):
			p.drops = append(p.drops, id)
		case !needed:
		case s.state == folded:
			next.folded = append(next.folded, id)
			p.results = append(p.results, result{id: id, array: p.keep(s.array)})
		case s.state == given:
			next.given = append(next.given, id)
		case s.state == computed:
			next.given = append(next.given, id)
			outputs = append(outputs, t.builder.Fetch(s.value))
			p.results = append(p.results, result{id, s.array, outputs[len(outputs)-1]})
		}
	}
	if len(t.later) > 0 {
		p.next = t.worker.stageAt(t.program, &next)
	}
	if len(outputs) == 0 {
		return nil
	}
	p.feeds = t.builder.Feeds()
	for _, feed := range p.feeds {
		outputs = append(outputs, feed.Tensor) // so that it has memory even if a pattern made it needless
		if feed.Constant != nil {
			p.keep(feed.Constant)
		}
	}
	if p.graph, err = p.c.BuildForwardExpand(outputs...); err != nil {
		return err
	}
	p.size += p.c.TensorNum() * bytesPerTensor
	return nil
}
