package plain

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	vector "gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// Recurrent is RNN, GRU or LSTM, with the operands and results that ONNX gives
// them. Their shapes have been checked; the entries of sequence_lens have not.
type Recurrent struct {
	Op                          string
	Steps, Batch, Input, Hidden int
	Gates                       int     // 1; 3, in the order z r h; or 4, in the order i o f c
	Directions                  int     // with 2, the second runs backwards
	Reverse                     bool    // the only direction runs backwards
	BatchFirst                  bool    // layout 1
	Activations                 []Unary // for each direction in turn: 1, 2 or 3 of them
	Usual                       bool    // the activations are the defaults, with no Clip or InputForget
	Clip                        float64 // +Inf for none
	InputForget                 bool
	LinearBeforeReset           bool
}

var (
	recurrentGates   = map[string]int{"RNN": 1, "GRU": 3, "LSTM": 4}
	usualActivations = map[string][]string{"RNN": {"Tanh"}, "GRU": {"Sigmoid", "Tanh"}, "LSTM": {"Sigmoid", "Tanh", "Tanh"}}
	activationNames  = []string{
		"Relu", "Tanh", "Sigmoid", "Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh", "HardSigmoid", "Elu", "Softsign", "Softplus",
	}
)

func parseRecurrent(a *attributes) resolver {
	a.ignore("output_sequence")
	op, direction := a.node.Op, a.choice("direction", "forward", "reverse", "bidirectional")
	m := Recurrent{
		Op: op, Hidden: a.size("hidden_size", 1, 0), Gates: recurrentGates[op], Directions: 1 + int(bit(direction == "bidirectional")),
		Reverse: direction == "reverse", BatchFirst: a.flag("layout", false), Clip: a.float("clip", float32(math.Inf(1))),
		InputForget: op == "LSTM" && a.flag("input_forget", false), LinearBeforeReset: op == "GRU" && a.flag("linear_before_reset", false),
	}
	usual := slices.Repeat(usualActivations[op], m.Directions)
	m.Activations = a.activations(usual)
	m.Usual = math.IsInf(m.Clip, 1) && !m.InputForget &&
		slices.EqualFunc(m.Activations, usual, func(u Unary, name string) bool { return u.Op == name })
	return m.resolve
}

// activations reads as many as usual has. Each takes the next alpha and beta, if it has a use for them.
func (a *attributes) activations(usual []string) (list []Unary) {
	names, _ := lookUp[[]string](a, "activations")
	if len(names) == 0 {
		names = usual
	}
	if len(names) < len(usual) {
		failf(proto.ErrFormat, "it needs %d activations", len(usual))
	}
	given := [2][]float32{a.floats("activation_alpha"), a.floats("activation_beta")}
	for _, name := range names[:len(usual)] {
		known := slices.IndexFunc(activationNames, func(other string) bool { return strings.EqualFold(name, other) })
		if known < 0 {
			fail(unsupported(fmt.Sprintf("with activation %q", name)))
		}
		var parameters [2]float64
		for i, p := range unaryParameters[activationNames[known]] {
			if parameters[i] = float64(p.otherwise); len(given[i]) > 0 {
				parameters[i], given[i] = float64(given[i][0]), given[i][1:]
			}
		}
		list = append(list, Unary{activationNames[known], parameters[0], parameters[1]})
	}
	return list
}

func (m Recurrent) resolve(in operands) Meaning {
	x, r := in[0], in[2]
	sameType(x, in[1], r, in.at(3), in.at(5), in.at(6), in.at(7))
	need(x.Rank() == 3 && r.Rank() == 3, "X and R must have 3 axes")
	m.Steps, m.Batch, m.Input, m.Hidden = x.Shape()[0], x.Shape()[1], x.Shape()[2], cmp.Or(m.Hidden, r.Shape()[2], 1)
	state := []int{m.Directions, m.Batch, m.Hidden}
	if m.BatchFirst {
		m.Steps, m.Batch = m.Batch, m.Steps
		state = []int{m.Batch, m.Directions, m.Hidden}
	}
	needShape(in[1], "W", m.Directions, m.Gates*m.Hidden, m.Input)
	needShape(r, "R", m.Directions, m.Gates*m.Hidden, m.Hidden)
	needShape(in.at(3), "B", m.Directions, 2*m.Gates*m.Hidden)
	needShape(in.at(4), "sequence_lens", m.Batch)
	needShape(in.at(5), "initial_h", state...)
	needShape(in.at(6), "initial_c", state...)
	needShape(in.at(7), "P", m.Directions, 3*m.Hidden)
	valid([]int{m.Steps, m.Directions, m.Batch, m.Hidden})
	return m
}

// cell is one direction of a recurrent operator, in float64.
type cell struct {
	Recurrent
	c                   *call
	w, r, bias, peepers []float64
	activations         []func(float64) float64
	fromInput, fromLast []float64 // each gate's two sums
}

func (m Recurrent) run(c *call) results {
	// operand returns operand i with time or direction as its first axis, or zeros.
	operand := func(i int, timed bool, shape ...int) []float64 {
		data := alloc[float64](shape...)
		if a := c.in.at(i); a != nil {
			if timed && m.BatchFirst {
				a = c.moveAxis(a, 0, 1)
			}
			copy(data, as[float64](a))
		}
		return data
	}
	n, width := m.Hidden, m.Gates*m.Hidden
	x, w, r := operand(0, true, c.in[0].Len()), as[float64](c.in[1]), as[float64](c.in[2])
	bias, peepers, lengths := operand(3, false, m.Directions, 2*width), operand(7, false, m.Directions, 3*n), c.in.ints(4)
	hidden, memory := operand(5, true, m.Directions, m.Batch, n), operand(6, true, m.Directions, m.Batch, n)
	all, y := zeros[float64](m.Steps, m.Directions, m.Batch, n)
	for d := range m.Directions {
		u := cell{m, c, w[d*width*m.Input:], r[d*width*n:], bias[d*2*width:], peepers[d*3*n:], nil, alloc[float64](width), alloc[float64](width)}
		each := len(m.Activations) / m.Directions
		for _, activation := range m.Activations[d*each:][:each] {
			u.activations = append(u.activations, activation.function())
		}
		for b := range m.Batch {
			h, mem, steps := hidden[(d*m.Batch+b)*n:][:n], memory[(d*m.Batch+b)*n:][:n], m.Steps
			if lengths != nil {
				steps = lengths[b]
				need(steps >= 0 && steps <= m.Steps, "an entry of sequence_lens is outside the sequence")
			}
			if steps == 0 {
				clear(h)
				clear(mem)
			}
			for t := range steps {
				if m.Reverse || d == 1 {
					t = steps - 1 - t
				}
				u.step(x[(t*m.Batch+b)*m.Input:][:m.Input], h, mem)
				copy(y[((t*m.Directions+d)*m.Batch+b)*n:], h)
			}
		}
	}
	out := results{all, array.Of(hidden, m.Directions, m.Batch, n), array.Of(memory, m.Directions, m.Batch, n)}
	for i, a := range out {
		if m.BatchFirst {
			a = c.moveAxis(a, a.Rank()-2, 0)
		}
		out[i] = cast(a, c.in[0].Type())
	}
	return out
}

// affine sets y to weights times x, plus bias.
func (c *call) affine(y, weights, x, bias []float64) {
	for i := range y {
		y[i] = bias[i] + vector.Dot(weights[i*len(x):][:len(x)], x)
	}
	c.tick(len(y) * len(x))
}

// activate applies the i-th activation to a clipped sum.
func (u *cell) activate(i int, sum float64) float64 {
	return u.activations[i](min(max(sum, -u.Clip), u.Clip))
}

// step moves the hidden state h, and an LSTM's memory, on by the input x.
func (u *cell) step(x, h, memory []float64) {
	n, recurrentBias := u.Hidden, u.bias[len(u.fromInput):]
	u.c.affine(u.fromInput, u.w, x, u.bias)
	u.c.affine(u.fromLast, u.r, h, recurrentBias)
	sum := func(gate, i int) float64 { return u.fromInput[gate*n+i] + u.fromLast[gate*n+i] }
	switch u.Op {
	case "RNN":
		for i := range h {
			h[i] = u.activate(0, sum(0, i))
		}
	case "GRU":
		reset, candidate := u.fromInput[n:2*n], u.fromLast[2*n:]
		for i := range h {
			if r := u.activate(0, sum(1, i)); u.LinearBeforeReset {
				candidate[i] *= r
			} else {
				reset[i] = r * h[i]
			}
		}
		if !u.LinearBeforeReset {
			u.c.affine(candidate, u.r[2*n*n:], reset, recurrentBias[2*n:])
		}
		for i := range h {
			z := u.activate(0, sum(0, i))
			h[i] = (1-z)*u.activate(1, sum(2, i)) + z*h[i]
		}
	case "LSTM":
		for i, old := range memory {
			input := u.activate(0, sum(0, i)+u.peepers[i]*old)
			forget := 1 - input
			if !u.InputForget {
				forget = u.activate(0, sum(2, i)+u.peepers[2*n+i]*old)
			}
			memory[i] = forget*old + input*u.activate(1, sum(3, i))
			h[i] = u.activate(0, sum(1, i)+u.peepers[n+i]*memory[i]) * u.activations[2](memory[i])
		}
	}
}
