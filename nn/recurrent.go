package nn

import (
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/recurrent"
)

// maxSteps bounds a sequence, which a backend without a recurrent kernel unrolls.
const maxSteps = 2048

func planRecurrent(s *spec, in []Shape) (Shape, int, error) {
	if in[0][0] > maxSteps {
		return nil, 0, fault.New(ggml.ErrShape, "it takes up to %d steps, but its input is %v", maxSteps, in[0])
	}
	cell := ops.LSTM
	if s.Kind == kindGRU {
		cell = ops.GRU
	}
	weights := Shape{cell.Gates(), s.Units, in[0].last() + s.Units + 1}.size()
	if s.Sequences {
		return in[0].withLast(s.Units), weights, nil
	}
	return Shape{s.Units}, weights, nil
}

// activationOps has the op of each activation.
var activationOps = map[ag.Activation]ops.Fn{
	ag.Identity: ops.FnNone, ag.Relu: ops.FnRelu, ag.Sigmoid: ops.FnSigmoid, ag.Tanh: ops.FnTanh, ag.Softmax: ops.FnSoftMax,
	ag.Gelu: ops.FnGeluErf, ag.Silu: ops.FnSilu, ag.HardSigmoid: ops.FnHardsigmoid, ag.HardSwish: ops.FnHardswish,
}

// recurrentLayer is an LSTM or a GRU. Each gate is a block of rows in its matrices.
type recurrentLayer struct {
	c        *ag.Context
	s        *spec
	cell     ops.Cell
	input    *ag.Linear
	feedback ag.Params // from the hidden state, to the gates in turn
	training bool
}

func newRecurrent(c *ag.Context, s *spec, in Shape, cell ops.Cell) *recurrentLayer {
	return &recurrentLayer{c: c, s: s, cell: cell, input: c.Linear(in.last(), cell.Gates()*s.Units, ag.Identity)}
}

func (r *recurrentLayer) addFeedback(name string, gates int) {
	u := r.c.UniformParam(1/math.Sqrt(float64(r.s.Units)), gates*r.s.Units, r.s.Units)
	r.feedback = append(r.feedback, ag.Param{Name: name, Tensor: u})
}

func (r *recurrentLayer) unit() unit {
	u := wrap(r)
	u.activated = true
	return u
}

func buildLSTM(c *ag.Context, s *spec, in Shape) unit {
	r := newRecurrent(c, s, in, ops.LSTM)
	// A forget gate that starts open lets gradients reach early steps.
	bias := make([]float32, ops.LSTM.Gates()*s.Units)
	for i := range s.Units {
		bias[s.Units+i] = 1
	}
	r.input.B.Free()
	r.input.B = c.Param(bias)
	r.addFeedback("U", ops.LSTM.Gates())
	return r.unit()
}

func buildGRU(c *ag.Context, s *spec, in Shape) unit {
	r := newRecurrent(c, s, in, ops.GRU)
	r.addFeedback("U_zr", 2)
	r.addFeedback("U_n", 1)
	return r.unit()
}

// Forward takes (features, steps, batch).
func (r *recurrentLayer) Forward(x *ggml.Tensor) *ggml.Tensor {
	g := r.c.GGML()
	for _, a := range []ag.Activation{r.s.Gate, r.s.Activation} {
		if _, known := activationOps[a]; !known {
			return r.c.Activate(x, a) // which says so
		}
	}
	gate, activation := activationOps[r.s.Gate], activationOps[r.s.Activation]
	layer := recurrent.Layer{
		Recurrence: ops.Recurrence{Cell: r.cell, Order: [4]int{0, 1, 2, 3}, Activations: [3]ops.Fn{gate, activation, activation}},
		Input:      r.input.W,
		Feedback:   concat(r.c, r.feedback.Tensors(), 0),
		Bias:       r.input.B,
		Sequence:   r.s.Sequences,
		Training:   r.training,
	}
	swapBatchAndTime := func(x *ggml.Tensor) *ggml.Tensor { return g.Cont(g.Permute(x, 0, 2, 1, 3)) }
	sequence, last := layer.Run(g, nil, swapBatchAndTime(x), recurrent.State{})
	if r.s.Sequences {
		return swapBatchAndTime(sequence)
	}
	return last.Hidden
}

func (r *recurrentLayer) Parameters() ag.Params { return append(r.input.Parameters(), r.feedback...) }

func (r *recurrentLayer) SetTraining(on bool) { r.training = on }
