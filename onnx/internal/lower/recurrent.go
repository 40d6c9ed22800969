package lower

import (
	"cmp"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/recurrent"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// The operands of LSTM and GRU after X, W and R.
const (
	biasOperand = 3 + iota
	lengthsOperand
	hiddenOperand
	cellOperand
	peepholeOperand
)

// pass is one direction of a recurrent operator. Time is the first axis of x, and an absent state is nil.
type pass struct {
	plain.Recurrent
	direction    int
	in           operands
	x            *Value // [steps, batch, input]
	hidden, cell *Value // [batch, hidden]
}

// weights returns this direction's part of an operand, or nil.
func (p *pass) weights(operand int) *Value {
	if p.in.at(operand) == nil {
		return nil
	}
	return p.in[operand].pick(0, p.direction)
}

func (p *pass) backwards() bool { return p.Reverse || p.direction == 1 }

func (b *Builder) recurrent(m plain.Recurrent, in operands) []*Value {
	if !in[:3].real() {
		return nil
	}
	run := b.unrolled
	if m.Op != "RNN" && m.Usual && in.at(peepholeOperand) == nil && allEqual(in.at(lengthsOperand), m.Steps) {
		run = b.wholeSequence
	}
	timeFirst := func(v *Value) *Value {
		if v != nil && m.BatchFirst {
			return v.moveAxis(1, 0)
		}
		return v
	}
	x, first := b.dense(timeFirst(in[0])), operands{timeFirst(in.at(hiddenOperand)), timeFirst(in.at(cellOperand))}
	var parts [3][]*Value // of Y, Y_h and Y_c
	for d := range m.Directions {
		p := &pass{Recurrent: m, direction: d, in: first, x: x}
		p.hidden, p.cell, p.in = p.weights(0), p.weights(1), in
		for i, y := range run(p) {
			if y != nil {
				parts[i] = append(parts[i], y.reshaped(slices.Insert(slices.Clone(y.Shape), y.rank()-2, 1)...))
			}
		}
	}
	out := []*Value{b.concat(1, parts[0]...), b.concat(0, parts[1]...), b.concat(0, parts[2]...)}
	for i, y := range out {
		if y != nil && m.BatchFirst {
			y = y.moveAxis(y.rank()-2, 0)
		}
		out[i] = y.as(x.Type)
	}
	return out
}

// wholeSequence returns the hidden states of all steps, the last one and the last cell, from the layer that package nn uses too.
func (b *Builder) wholeSequence(p *pass) [3]*Value {
	tensor := func(v *Value) *ggml.Tensor {
		if v == nil {
			return nil
		}
		return b.packed(v, dims(v.Shape...))
	}
	value := func(t *ggml.Tensor, shape ...int) *Value {
		if t == nil {
			return nil
		}
		return result(b.c.Cont(t), p.x.Type, shape)
	}
	layer := recurrent.Layer{
		Recurrence: recurrence(p), Sequence: b.node.Gives(0),
		Input: tensor(p.weights(1).flipped()), Feedback: tensor(p.weights(2).flipped()), Bias: tensor(b.gateBias(p)),
	}
	sequence, last := layer.Run(b.c, b.backend, tensor(p.x), recurrent.State{Hidden: tensor(p.hidden), Cell: tensor(p.cell)})
	return [3]*Value{value(sequence, p.Steps, p.Batch, p.Hidden), value(last.Hidden, p.Batch, p.Hidden), value(last.Cell, p.Batch, p.Hidden)}
}

// allEqual reports whether lengths is absent, or a constant in which each is n.
func allEqual(lengths *Value, n int) bool {
	if lengths == nil {
		return true
	}
	if a := lengths.constant(); a != nil {
		list, err := array.As[int64](a)
		return err == nil && !slices.ContainsFunc(list, func(length int64) bool { return length != int64(n) })
	}
	return false
}

func recurrence(p *pass) ops.Recurrence {
	r := ops.Recurrence{Cell: ops.GRU, Reverse: p.backwards(), Activations: [3]ops.Fn{ops.FnSigmoid, ops.FnTanh, ops.FnTanh}}
	copy(r.Order[:], []int{0, 1, 2})
	switch {
	case p.Op == "LSTM":
		r.Cell = ops.LSTM
		copy(r.Order[:], []int{0, 2, 3, 1})
	case p.LinearBeforeReset:
		r.Cell = ops.LinearGRU
	}
	return r
}

// gateBias adds up ONNX's two biases. Of a candidate that is reset after its product, the second stays apart, at the end.
func (b *Builder) gateBias(p *pass) *Value {
	width := p.Gates * p.Hidden
	both := cmp.Or(p.weights(biasOperand), scalar(0).expand(2*width))
	part := func(start, n int) *Value { return both.slice(0, start, n, 1) }
	if !p.LinearBeforeReset {
		return b.add(part(0, width), part(width, width))
	}
	gates := width - p.Hidden
	return b.concat(0, b.add(part(0, gates), part(width, gates)), part(gates, p.Hidden), part(width+gates, p.Hidden))
}
