package lower

import (
	"cmp"
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// mostUnrolled bounds the steps of a sequence that takes some dozen ops for each.
const mostUnrolled = 2048

// unrolled is wholeSequence from ordinary ops, for what its layer lacks: RNN, lengths, peepholes, clipping and other activations.
func (b *Builder) unrolled(p *pass) (out [3]*Value) {
	lengths := p.in.at(lengthsOperand)
	if p.Steps > mostUnrolled || lengths != nil && lengths.indices() == nil ||
		slices.ContainsFunc(p.Activations, func(u plain.Unary) bool { return b.function(u) == nil }) {
		return out
	}
	zeros := b.dense(scalar(0).expand(p.Batch, p.Hidden))
	c := cell{b, p, b.gateBias(p), cmp.Or(p.hidden, zeros), cmp.Or(p.cell, zeros)}
	width := p.Gates * p.Hidden
	inputs := b.add(b.product(p.x, p.weights(1).flipped().expand(1, p.Input, width)), c.bias.slice(0, 0, width, 1))
	var going *Value
	if lengths != nil {
		mask := func(a *array.Array) (*array.Array, error) { return withinLengths(a, p.Steps) }
		going = result(b.feed(lengths.indices(), ggml.TypeF32, p.Steps*p.Batch, mask), array.Bool, []int{p.Steps, p.Batch, 1})
	}

	sequence := make([]*Value, p.Steps)
	for t := range p.Steps {
		if p.backwards() {
			t = p.Steps - 1 - t
		}
		hidden, memory := c.step(inputs.pick(0, t))
		if sequence[t] = hidden; going != nil {
			now := going.pick(0, t)
			ended := b.affine(now, -1, 1, now)
			sequence[t] = b.mul(hidden, now)
			hidden, memory = b.add(sequence[t], b.mul(c.hidden, ended)), b.add(b.mul(memory, now), b.mul(c.memory, ended))
		}
		c.hidden, c.memory = hidden, memory
	}
	if going != nil { // an empty sequence ends in zeros, not in its first state
		c.hidden, c.memory = b.mul(c.hidden, going.pick(0, 0)), b.mul(c.memory, going.pick(0, 0))
	}
	return [3]*Value{b.reshape(b.concat(0, sequence...), p.Steps, p.Batch, p.Hidden), c.hidden, c.memory}
}

// withinLengths returns, for each step and item, 1 if the item is that long and otherwise 0.
func withinLengths(a *array.Array, steps int) (*array.Array, error) {
	lengths, err := array.As[int64](a)
	if err != nil {
		return nil, err
	}
	mask, err := array.New(array.Float32, steps, len(lengths))
	if err != nil {
		return nil, err
	}
	for i, n := range lengths {
		if n < 0 || n > int64(steps) {
			return nil, fault.New(fault.ErrIndex, "sequence_lens has %d, and there are %d steps", n, steps)
		}
		for t := range int(n) {
			array.Data[float32](mask)[t*len(lengths)+i] = 1
		}
	}
	return mask, nil
}

// cell is the state between two steps.
type cell struct {
	b *Builder
	*pass
	bias           *Value
	hidden, memory *Value
}

// gates returns n gates' columns, from gate first on.
func (c *cell) gates(v *Value, first, n int) *Value {
	return v.slice(v.rank()-1, first*c.Hidden, n*c.Hidden, 1)
}

// activate applies this direction's activation i.
func (c *cell) activate(i int, x *Value) *Value {
	return c.b.mapped(x, c.b.function(c.Activations[c.direction*len(c.Activations)/c.Directions+i]))
}

func (c *cell) clipped(x *Value) *Value {
	if math.IsInf(c.Clip, 1) {
		return x
	}
	return c.b.mapped(x, func(t *ggml.Tensor) *ggml.Tensor { return c.b.c.Clamp(t, float32(-c.Clip), float32(c.Clip)) })
}

// step returns the next state, given what the input adds to each gate.
func (c *cell) step(input *Value) (hidden, memory *Value) {
	b, feedback := c.b, c.weights(2).flipped()
	complement := func(v *Value) *Value { return b.affine(v, -1, 1, v) }
	if c.Op == "GRU" {
		both := c.activate(0, c.clipped(b.add(c.gates(input, 0, 2), b.product(c.hidden, c.gates(feedback, 0, 2)))))
		update, reset := c.gates(both, 0, 1), c.gates(both, 1, 1)
		var recalled *Value
		if c.LinearBeforeReset {
			recalled = b.mul(reset, b.add(b.product(c.hidden, c.gates(feedback, 2, 1)), c.gates(c.bias, 3, 1)))
		} else {
			recalled = b.product(b.mul(reset, c.hidden), c.gates(feedback, 2, 1))
		}
		candidate := c.activate(1, c.clipped(b.add(c.gates(input, 2, 1), recalled)))
		return b.add(b.mul(complement(update), candidate), b.mul(update, c.hidden)), c.memory
	}

	sums := b.add(input, b.product(c.hidden, feedback))
	if c.Op == "RNN" {
		return c.activate(0, c.clipped(sums)), c.memory
	}
	gate := func(i int, memory *Value) *Value {
		x := c.gates(sums, i, 1)
		if peepholes := c.weights(peepholeOperand); peepholes != nil {
			x = b.add(x, b.mul(memory, c.gates(peepholes, i, 1)))
		}
		return c.activate(0, c.clipped(x))
	}
	const inputGate, outputGate, forgetGate, candidate = 0, 1, 2, 3
	admit, keep := gate(inputGate, c.memory), gate(forgetGate, c.memory)
	if c.InputForget {
		keep = complement(admit)
	}
	memory = b.add(b.mul(keep, c.memory), b.mul(admit, c.activate(1, c.clipped(c.gates(sums, candidate, 1)))))
	return b.mul(gate(outputGate, memory), c.activate(2, memory)), memory
}
