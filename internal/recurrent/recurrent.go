// Package recurrent builds the LSTM and GRU layers of packages nn and onnx: as one
// node for the whole sequence where the backend has a kernel for that, and otherwise from ordinary ops.
package recurrent

import (
	"cmp"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/layerops"
	"github.com/ggml/ggml/internal/ops"
)

// Layer is a recurrent layer with its weights, which are F32. Each gate is a block of units along their first dimension.
type Layer struct {
	ops.Recurrence

	Input    *ggml.Tensor // (gates*units, inputs)
	Feedback *ggml.Tensor // (gates*units, units)
	Bias     *ggml.Tensor // (Cell.BiasBlocks()*units)

	// Sequence asks for the hidden state of every step.
	Sequence bool

	// Training says that a gradient will be wanted. It is a hint, without which the gradient repeats the forward pass.
	Training bool
}

// State is what one step hands to the next, as (units, batch). A GRU has no Cell.
type State struct{ Hidden, Cell *ggml.Tensor }

// Run applies the layer to x (inputs, batch, steps), from a first state whose nil parts are zeros. The
// sequence is (units, batch, steps), in the order of x, or nil if it is not asked for. The results carry
// any error. The backend is the one that will compute them, and may be nil in a dynamic context.
func (l *Layer) Run(c *ggml.Context, backend *ggml.Backend, x *ggml.Tensor, first State) (sequence *ggml.Tensor, last State) {
	if err := l.check(x, first); err != nil {
		failed := c.Fail(err)
		return failed, State{failed, failed}
	}
	args, ok := l.Args()
	if !ok || !layerops.Accelerated(c, backend) {
		return l.unroll(c, x, first)
	}
	var states *ggml.Tensor
	if first != (State{}) {
		first = l.filled(c, x, first)
		states = c.Concat(first.Hidden, first.Cell, 2)
	}
	args.Ints[ops.RecurrentMore] = ops.Bool(l.Training)
	node := layerops.Apply(c, ops.FnRecurrent, args, x, l.Input, l.Feedback, l.Bias, states)

	// The node's gradient rule expects one view, of no more than is used.
	steps := x.Shape()[2]
	head := slabs(c, node, 0, ops.LastStateSlabs)
	if l.Sequence {
		head = slabs(c, node, 0, ops.RecurrentHead(steps))
		sequence = slabs(c, head, ops.FirstStepSlab, steps)
	}
	last.Hidden = slabs(c, head, 0, 1)
	if l.Cell == ops.LSTM {
		last.Cell = slabs(c, head, 1, 1)
	}
	return sequence, last
}

func (l *Layer) check(x *ggml.Tensor, first State) error {
	if err := cmp.Or(x.Err(), l.Input.Err(), l.Feedback.Err(), l.Bias.Err(), l.Check()); err != nil {
		return err
	}
	in, units := x.Shape(), l.units()
	rows := l.Cell.Gates() * units
	if x.Nelements() == 0 || units == 0 || in[3] != 1 {
		return fault.New(ggml.ErrShape, "a recurrent layer of %d units cannot take %v", units, x)
	}
	for _, part := range []struct {
		tensor     *ggml.Tensor
		rows, cols int
	}{
		{l.Input, rows, in[0]}, {l.Feedback, rows, units}, {l.Bias, l.Cell.BiasBlocks() * units, 1},
		{first.Hidden, units, in[1]}, {first.Cell, units, in[1]},
	} {
		if t := part.tensor; t != nil && t.Shape() != [4]int{part.rows, part.cols, 1, 1} {
			return cmp.Or(t.Err(), fault.New(ggml.ErrShape, "a recurrent layer of %d units on %v needs (%d,%d) where it has %v",
				units, x, part.rows, part.cols, t))
		}
	}
	return nil
}

func (l *Layer) units() int { return l.Feedback.Shape()[1] }

// filled returns s with zeros for its nil parts.
func (l *Layer) filled(c *ggml.Context, x *ggml.Tensor, s State) State {
	zeros := c.Repeat4D(c.Arange(0, 1, 1), l.units(), x.Shape()[1], 1, 1)
	return State{cmp.Or(s.Hidden, zeros), cmp.Or(s.Cell, zeros)}
}

// slabs views count matrices of t, from number first.
func slabs(c *ggml.Context, t *ggml.Tensor, first, count int) *ggml.Tensor {
	ne, nb := t.Shape(), t.Nb()
	return c.View3D(t, ne[0], ne[1], count, nb[1], nb[2], first*nb[2])
}
