package recurrent

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/layerops"
	"github.com/ggml/ggml/internal/ops"
)

// unrolled builds a layer step by step, from ordinary ops.
type unrolled struct {
	*ggml.Context
	layer *Layer
}

// A step gets the input's share of all the gates, with their bias.
type step func(x *ggml.Tensor, previous State) State

func (l *Layer) unroll(c *ggml.Context, x *ggml.Tensor, first State) (sequence *ggml.Tensor, last State) {
	u, in := unrolled{c, l}, x.Shape()
	next := u.gru
	if l.Cell == ops.LSTM {
		next = u.lstm
	}
	projected := c.Add(u.product(l.Input, c.Cont2D(x, in[0], in[1]*in[2])), u.blocks(l.Bias, 0, l.Cell.Gates()))
	inputs := u.split(c.Reshape3D(projected, projected.Shape()[0], in[1], in[2]))

	outputs := make([]*ggml.Tensor, len(inputs))
	order := slices.All(inputs)
	if l.Reverse {
		order = slices.Backward(inputs)
	}
	advance := next()
	last = l.filled(c, x, first)
	for t, input := range order {
		last = advance(input, last)
		outputs[t] = last.Hidden
	}
	if l.Sequence {
		sequence = u.join(outputs)
	}
	return sequence, last
}

func (u unrolled) lstm() step {
	return func(x *ggml.Tensor, previous State) State {
		sums := u.Add(x, u.product(u.layer.Feedback, previous.Hidden))
		input, forget, output := u.activate(0, u.gate(sums, 0)), u.activate(0, u.gate(sums, 1)), u.activate(0, u.gate(sums, 3))
		cell := u.Add(u.Mul(forget, previous.Cell), u.Mul(input, u.activate(1, u.gate(sums, 2))))
		return State{Hidden: u.Mul(output, u.activate(2, cell)), Cell: cell}
	}
}

func (u unrolled) gru() step {
	l := u.layer
	var feedback [3]*ggml.Tensor
	for gate := range feedback {
		feedback[gate] = u.gate(l.Feedback, gate)
	}
	recall := func(reset, hidden *ggml.Tensor) *ggml.Tensor { return u.product(feedback[2], u.Mul(reset, hidden)) }
	if l.Cell == ops.LinearGRU {
		bias := u.blocks(l.Bias, 3, 1)
		recall = func(reset, hidden *ggml.Tensor) *ggml.Tensor {
			return u.Mul(reset, u.Add(u.product(feedback[2], hidden), bias))
		}
	}
	return func(x *ggml.Tensor, previous State) State {
		h := previous.Hidden
		update := u.activate(0, u.Add(u.gate(x, 0), u.product(feedback[0], h)))
		reset := u.activate(0, u.Add(u.gate(x, 1), u.product(feedback[1], h)))
		candidate := u.activate(1, u.Add(u.gate(x, 2), recall(reset, h)))
		return State{Hidden: u.Add(candidate, u.Mul(update, u.Sub(h, candidate)))}
	}
}

// product multiplies each column of x (k, n) by the weights (m, k).
func (u unrolled) product(weights, x *ggml.Tensor) *ggml.Tensor {
	return u.OutProd(weights, u.Transpose(x))
}

// activate applies one of the layer's activations.
func (u unrolled) activate(which int, x *ggml.Tensor) *ggml.Tensor {
	if fn := u.layer.Activations[which]; fn != ops.FnNone {
		return layerops.Apply(u.Context, fn, ops.Args{}, x)
	}
	return x
}

// gate copies the block of one gate out of a matrix.
func (u unrolled) gate(x *ggml.Tensor, gate int) *ggml.Tensor {
	return u.blocks(x, u.layer.Order[gate], 1)
}

// blocks copies count blocks of units out of a matrix, from block first.
func (u unrolled) blocks(x *ggml.Tensor, first, count int) *ggml.Tensor {
	if !x.IsContiguous() {
		x = u.Cont(x)
	}
	units, nb := u.layer.units(), x.Nb()
	return u.Cont(u.View2D(x, count*units, x.Shape()[1], nb[1], first*units*nb[0]))
}

// split cuts x into its matrices. It cuts by halves, because the gradient of a cut is as large as what it was cut from.
func (u unrolled) split(x *ggml.Tensor) []*ggml.Tensor {
	n := x.Shape()[2]
	if n <= 1 {
		return []*ggml.Tensor{x}
	}
	return append(u.split(u.Cont(slabs(u.Context, x, 0, n/2))), u.split(u.Cont(slabs(u.Context, x, n/2, n-n/2)))...)
}

// join undoes split, so that each value is copied log(n) times rather than n.
func (u unrolled) join(parts []*ggml.Tensor) *ggml.Tensor {
	if len(parts) == 1 {
		return parts[0]
	}
	return u.Concat(u.join(parts[:len(parts)/2]), u.join(parts[len(parts)/2:]), 2)
}
