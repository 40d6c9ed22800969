package nn

import (
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
)

const (
	lstmGates = 4 // input, forget, candidate, output
	gruGates  = 3 // update, reset, candidate

	// maxSteps bounds a sequence that a recurrent layer unrolls.
	maxSteps = 2048
)

func planRecurrent(s *spec, in []Shape) (Shape, int, error) {
	if in[0][0] > maxSteps {
		return nil, 0, fault.New(ggml.ErrShape, "it takes up to %d steps, but its input is %v", maxSteps, in[0])
	}
	gates := lstmGates
	if s.Kind == kindGRU {
		gates = gruGates
	}
	weights := Shape{gates, s.Units, in[0].last() + s.Units + 1}.size()
	if s.Sequences {
		return in[0].withLast(s.Units), weights, nil
	}
	return Shape{s.Units}, weights, nil
}

// recurrent is what LSTM and GRU share. Each gate is a block of rows in its matrices.
type recurrent struct {
	c     *ag.Context
	s     *spec
	input *ag.Linear
}

// state is what one step hands to the next. A GRU has no cell.
type state struct{ hidden, cell *ggml.Tensor }

func newRecurrent(c *ag.Context, s *spec, in Shape, gates int) recurrent {
	return recurrent{c, s, c.Linear(in.last(), gates*s.Units, ag.Identity)}
}

// feedback returns a matrix from the hidden state to some gates.
func (r recurrent) feedback(gates int) *ggml.Tensor {
	return r.c.UniformParam(1/math.Sqrt(float64(r.s.Units)), gates*r.s.Units, r.s.Units)
}

// gates returns count blocks of rows of x, starting at block first.
func (r recurrent) gates(x *ggml.Tensor, first, count int) *ggml.Tensor {
	return submatrix(r.c, x, first*r.s.Units, 0, count*r.s.Units, x.Shape()[1])
}

// unit unrolls step over time. Step gets the input's contribution to all gates.
func (r recurrent) unit(params ag.Params, step func(x *ggml.Tensor, previous state) state) unit {
	c, g := r.c, r.c.GGML()
	swapBatchAndTime := func(x *ggml.Tensor) *ggml.Tensor { return g.Cont(g.Permute(x, 0, 2, 1, 3)) }
	forward := func(in Shape, x []*ggml.Tensor) *ggml.Tensor {
		if x[0].Err() != nil {
			return x[0]
		}
		batch := x[0].Shape()[2]
		zeros := c.Tensor(make([]float32, r.s.Units*batch), r.s.Units, batch)
		now, outputs := state{zeros, zeros}, []*ggml.Tensor{}
		projected := r.input.Forward(c.Reshape(swapBatchAndTime(x[0]), in.last(), -1))
		for _, input := range splitColumns(c, projected, in[0], batch) {
			now = step(input, now)
			outputs = append(outputs, now.hidden)
		}
		if r.s.Sequences {
			return swapBatchAndTime(concat(c, outputs, 2))
		}
		return now.hidden
	}
	return unit{forward: forward, activated: true, params: append(r.input.Parameters(), params...)}
}

func buildLSTM(c *ag.Context, s *spec, in Shape) unit {
	r := newRecurrent(c, s, in, lstmGates)
	// A forget gate that starts open lets gradients reach early steps.
	bias := make([]float32, lstmGates*s.Units)
	for i := range s.Units {
		bias[s.Units+i] = 1
	}
	r.input.B.Free()
	r.input.B = c.Param(bias)
	u := r.feedback(lstmGates)

	return r.unit(ag.Params{{Name: "U", Tensor: u}}, func(x *ggml.Tensor, previous state) state {
		all := c.Add(x, c.MatMul(u, previous.hidden))
		gate := func(i int, a ag.Activation) *ggml.Tensor { return c.Activate(r.gates(all, i, 1), a) }
		input, forget, candidate, output := gate(0, s.Gate), gate(1, s.Gate), gate(2, s.Activation), gate(3, s.Gate)
		cell := c.Add(c.Mul(forget, previous.cell), c.Mul(input, candidate))
		return state{hidden: c.Mul(output, c.Activate(cell, s.Activation)), cell: cell}
	})
}

func buildGRU(c *ag.Context, s *spec, in Shape) unit {
	r := newRecurrent(c, s, in, gruGates)
	uGates, uCandidate := r.feedback(2), r.feedback(1)

	params := ag.Params{{Name: "U_zr", Tensor: uGates}, {Name: "U_n", Tensor: uCandidate}}
	return r.unit(params, func(x *ggml.Tensor, previous state) state {
		h := previous.hidden
		both := c.Add(r.gates(x, 0, 2), c.MatMul(uGates, h))
		update, reset := c.Activate(r.gates(both, 0, 1), s.Gate), c.Activate(r.gates(both, 1, 1), s.Gate)
		candidate := c.Activate(c.Add(r.gates(x, 2, 1), c.MatMul(uCandidate, c.Mul(reset, h))), s.Activation)
		return state{hidden: c.Add(candidate, c.Mul(update, c.Sub(h, candidate)))}
	})
}

// splitColumns cuts x into parts of the given width. It cuts by halves, because
// the gradient of a cut is as large as what it was cut from.
func splitColumns(c *ag.Context, x *ggml.Tensor, parts, width int) []*ggml.Tensor {
	if parts == 1 {
		return []*ggml.Tensor{x}
	}
	rows, half := x.Shape()[0], parts/2
	left, right := submatrix(c, x, 0, 0, rows, half*width), submatrix(c, x, 0, half*width, rows, (parts-half)*width)
	return append(splitColumns(c, left, half, width), splitColumns(c, right, parts-half, width)...)
}

// submatrix copies a block out of a contiguous F32 matrix.
func submatrix(c *ag.Context, x *ggml.Tensor, row, col, rows, cols int) *ggml.Tensor {
	const floatSize = 4
	g, stride := c.GGML(), x.Shape()[0]*floatSize
	return g.Cont(g.View2D(x, rows, cols, stride, col*stride+row*floatSize))
}
