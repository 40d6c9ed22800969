package engine

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/plain"
)

type attrs = map[string]any

// sketch builds a graph, and knows how to draw its inputs.
type sketch struct {
	*rand.Rand
	graph  ir.Graph
	draws  []func() *array.Array
	script strings.Builder // for a failure's message
}

func newSketch(seed uint64) *sketch { return &sketch{Rand: rand.New(rand.NewPCG(seed, 0))} }

func (s *sketch) value(constant *array.Array) ir.ID {
	s.graph.Values = append(s.graph.Values, ir.Value{Constant: constant})
	id := ir.ID(len(s.graph.Values) - 1)
	if constant != nil {
		list, _ := array.As[float64](constant)
		fmt.Fprintf(&s.script, "%d = %v %v\n", id, constant, list[:min(len(list), 12)])
	}
	return id
}

func (s *sketch) input(draw func() *array.Array) ir.ID {
	id := s.value(nil)
	s.graph.Inputs, s.draws = append(s.graph.Inputs, ir.Port{ID: id}), append(s.draws, draw)
	fmt.Fprintf(&s.script, "%d = input %v\n", id, draw())
	return id
}

func (s *sketch) nodes(op string, results int, a attrs, inputs ...ir.ID) []ir.ID {
	n := &ir.Node{Op: op, Opset: 23, Inputs: inputs, Attributes: a}
	for range results {
		n.Outputs = append(n.Outputs, s.value(nil))
	}
	s.graph.Nodes = append(s.graph.Nodes, n)
	fmt.Fprintf(&s.script, "%v = %s%v %v\n", n.Outputs, op, inputs, a)
	return n.Outputs
}

func (s *sketch) with(op string, a attrs, inputs ...ir.ID) ir.ID {
	return s.nodes(op, 1, a, inputs...)[0]
}

func (s *sketch) op(op string, inputs ...ir.ID) ir.ID { return s.with(op, nil, inputs...) }

func (s *sketch) output(ids ...ir.ID) {
	for _, id := range ids {
		s.graph.Outputs = append(s.graph.Outputs, ir.Port{ID: id})
	}
}

func longs(list ...int) []int64 {
	out := make([]int64, len(list))
	for i, n := range list {
		out[i] = int64(n)
	}
	return out
}

func (s *sketch) ints(list ...int) ir.ID { return s.value(array.Of(longs(list...), len(list))) }

func (s *sketch) number(x float64) ir.ID { return s.value(array.Scalar(float32(x))) }

func (s *sketch) between(least, most int) int { return least + s.IntN(most-least+1) }

func (s *sketch) coin() bool { return s.IntN(2) == 0 }

func (s *sketch) flag() int64 { return s.Int64N(2) }

func oneOf[T any](s *sketch, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *sketch) list(n, least, most int) []int {
	list := make([]int, n)
	for i := range list {
		list[i] = s.between(least, most)
	}
	return list
}

// shape has short axes, and often one that is longer than a vector.
func (s *sketch) shape(leastRank, mostRank int) []int {
	shape := s.list(s.between(leastRank, mostRank), 1, 4)
	if len(shape) > 0 && s.coin() {
		shape[s.IntN(len(shape))] = s.between(8, 20)
	}
	return shape
}

// narrowed returns a shape that broadcasts to the given one.
func (s *sketch) narrowed(shape []int) []int {
	shape = slices.Clone(shape)
	for i := range shape {
		if s.IntN(3) == 0 {
			shape[i] = 1
		}
	}
	return shape
}

func (s *sketch) floats(shape ...int) *array.Array {
	data := make([]float32, array.Product(shape))
	for i := range data {
		data[i] = float32(s.NormFloat64())
	}
	return array.Of(data, shape...)
}

func (s *sketch) integers(t array.Type, least, most int, shape ...int) *array.Array {
	a, _ := array.Cast(array.Of(longs(s.list(array.Product(shape), least, most)...), shape...), t)
	return a
}

func (s *sketch) plainInput(shape ...int) ir.ID {
	return s.input(func() *array.Array { return s.floats(shape...) })
}

// data returns floats that differ between runs, and are often a transposed, sliced or broadcast view.
func (s *sketch) data(shape ...int) ir.ID {
	rank := len(shape)
	switch choice := s.IntN(7); {
	case rank == 0 || choice > 3:
		return s.plainInput(shape...)
	case choice < 2:
		perm, from := s.Perm(rank), make([]int, rank)
		for i, axis := range perm {
			from[axis] = shape[i]
		}
		return s.with("Transpose", attrs{"perm": longs(perm...)}, s.data(from...))
	case choice == 2:
		axis, start, step := s.IntN(rank), s.IntN(3), s.between(1, 2)
		from := slices.Clone(shape)
		from[axis] = start + shape[axis]*step + s.IntN(2)
		return s.op("Slice", s.data(from...), s.ints(start), s.ints(start+shape[axis]*step), s.ints(axis), s.ints(step))
	}
	return s.op("Expand", s.data(s.narrowed(shape)...), s.ints(shape...))
}

// weights returns a constant, or else data.
func (s *sketch) weights(shape ...int) ir.ID {
	if s.coin() {
		return s.value(s.floats(shape...))
	}
	return s.data(shape...)
}

func (s *sketch) positive(shape ...int) ir.ID {
	return s.op("Add", s.op("Abs", s.data(shape...)), s.number(0.25))
}

func (s *sketch) draw() []*array.Array {
	operands := make([]*array.Array, len(s.draws))
	for i, draw := range s.draws {
		operands[i] = draw()
	}
	return operands
}

// check compares some runs of the engine with the interpreter's, and returns the engine.
func (s *sketch) check(t *testing.T, settings Settings, runs int, tolerance float64) *Engine {
	t.Helper()
	oracle, err := plain.Interpret(&s.graph)
	require.NoError(t, err, s.script.String())
	var inputs, wanted [][]*array.Array
	for range runs {
		operands := s.draw()
		want, err := oracle.Run(t.Context(), operands)
		require.NoError(t, err, s.script.String())
		inputs, wanted = append(inputs, operands), append(wanted, want)
	}
	e, err := New(&s.graph, settings)
	require.NoError(t, err, s.script.String())
	t.Cleanup(e.Free)
	for run, operands := range inputs {
		got, err := e.Run(t.Context(), operands)
		require.NoError(t, err, s.script.String())
		for i, want := range wanted[run] {
			require.NoError(t, compare(got[i], want, tolerance), "run %d, output %d of\n%s", run, i, &s.script)
		}
	}
	return e
}

// compare holds each element to a share of the largest.
func compare(got, want *array.Array, tolerance float64) error {
	if got.String() != want.String() {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	g, _ := array.As[float64](got)
	w, _ := array.As[float64](want)
	scale := 1.0
	for _, x := range w {
		if math.Abs(x) > scale && !math.IsInf(x, 0) {
			scale = math.Abs(x)
		}
	}
	for i := range w {
		if g[i] != w[i] && !(math.IsNaN(g[i]) && math.IsNaN(w[i])) && !(math.Abs(g[i]-w[i]) <= tolerance*scale) {
			return fmt.Errorf("element %d of %v is %g, want %g", i, want, g[i], w[i])
		}
	}
	return nil
}

// inGo lists the operators that were neither lowered nor folded.
func inGo(e *Engine) (operators []string) {
	for work := range e.Placements() {
		if work.Place == InGo {
			operators = append(operators, work.Operator)
		}
	}
	slices.Sort(operators)
	return operators
}
