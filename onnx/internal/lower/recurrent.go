package lower

import (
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

func (b *Builder) recurrent(m plain.Recurrent, in operands) []*Value {
	if m.Op == "RNN" || !m.Usual || !in[:3].real() || in.at(peepholeOperand) != nil || !allEqual(in.at(lengthsOperand), m.Steps) {
		return nil
	}
	timeFirst := func(v *Value) *Value {
		if m.BatchFirst {
			return v.moveAxis(1, 0)
		}
		return v
	}
	x := b.packed(timeFirst(in[0]), dims(m.Steps, m.Batch, m.Input))
	var sequences, hiddens, cells []*Value
	for d := range m.Directions {
		matrix := func(v *Value) *ggml.Tensor { return b.packed(v, dims(v.Shape...)) }
		state := func(operand int) *ggml.Tensor {
			if in.at(operand) == nil {
				return nil
			}
			return matrix(timeFirst(in[operand]).pick(0, d))
		}
		layer := recurrent.Layer{
			Recurrence: recurrence(m, d), Sequence: b.node.Gives(0),
			Input: matrix(in[1].pick(0, d).flipped()), Feedback: matrix(in[2].pick(0, d).flipped()),
			Bias: matrix(b.gateBias(m, in.at(biasOperand), d)),
		}
		sequence, last := layer.Run(b.c, b.backend, x, recurrent.State{Hidden: state(hiddenOperand), Cell: state(cellOperand)})
		collect := func(list []*Value, t *ggml.Tensor, shape ...int) []*Value {
			if t == nil {
				return nil
			}
			return append(list, result(b.c.Cont(t), in[0].Type, shape))
		}
		sequences = collect(sequences, sequence, m.Steps, 1, m.Batch, m.Hidden)
		hiddens, cells = collect(hiddens, last.Hidden, 1, m.Batch, m.Hidden), collect(cells, last.Cell, 1, m.Batch, m.Hidden)
	}
	out := []*Value{b.concat(1, sequences...), b.concat(0, hiddens...), b.concat(0, cells...)}
	for i, y := range out {
		if y != nil && m.BatchFirst {
			out[i] = y.moveAxis(y.rank()-2, 0)
		}
	}
	return out
}

// allEqual reports whether lengths is absent, or a constant in which each is n.
func allEqual(lengths *Value, n int) bool {
	if lengths == nil {
		return true
	}
	if s := lengths.mem.source; s != nil && s.constant != nil {
		list, err := array.As[int64](s.constant)
		return err == nil && !slices.ContainsFunc(list, func(length int64) bool { return length != int64(n) })
	}
	return false
}

func recurrence(m plain.Recurrent, direction int) ops.Recurrence {
	r := ops.Recurrence{Cell: ops.GRU, Reverse: m.Reverse || direction == 1, Activations: [3]ops.Fn{ops.FnSigmoid, ops.FnTanh, ops.FnTanh}}
	copy(r.Order[:], []int{0, 1, 2})
	switch {
	case m.Op == "LSTM":
		r.Cell = ops.LSTM
		copy(r.Order[:], []int{0, 2, 3, 1})
	case m.LinearBeforeReset:
		r.Cell = ops.LinearGRU
	}
	return r
}

// gateBias adds up ONNX's two biases, except those of a candidate that is reset after its product.
func (b *Builder) gateBias(m plain.Recurrent, bias *Value, direction int) *Value {
	width := m.Gates * m.Hidden
	if bias == nil {
		bias = scalar(0).expand(m.Directions, 2*width)
	}
	both := bias.pick(0, direction)
	part := func(start, n int) *Value { return both.slice(0, start, n, 1) }
	if !m.LinearBeforeReset {
		return b.add(part(0, width), part(width, width))
	}
	gates := width - m.Hidden
	return b.concat(0, b.add(part(0, gates), part(width, gates)), part(gates, m.Hidden), part(width+gates, m.Hidden))
}
