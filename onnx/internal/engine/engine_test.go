package engine

import (
	"context"
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
)

var onCPU = Settings{Device: "cpu"}

func (e *Engine) stages() []*stage { return e.idle[0].stages[e.root] }

// detector is a network whose later shapes depend on its data: it keeps the rows that score well, and goes on with them.
func detector(seed uint64) *sketch {
	s := newSketch(seed)
	x := s.input(func() *array.Array { return s.floats(s.between(20, 22), 16) })
	hidden := s.op("MatMul", x, s.value(s.floats(16, 24)))
	good := s.op("Greater", s.with("ReduceMax", attrs{"keepdims": int64(0)}, hidden, s.ints(1)), s.number(7))
	rows := s.op("Reshape", s.op("NonZero", good), s.ints(-1))
	kept := s.op("MatMul", s.op("Gather", hidden, rows), s.value(s.floats(24, 12)))
	shape := s.with("Concat", attrs{"axis": int64(0)}, s.op("Shape", rows), s.ints(3), s.ints(4))
	s.output(s.op("Tanh", s.op("Reshape", kept, shape)), rows, s.op("Shape", x))
	return s
}

func TestShapesThatDependOnData(t *testing.T) {
	e := detector(1).check(t, onCPU, 200, 1e-4)
	require.Len(t, e.stages(), 2)
	assert.Len(t, e.stages()[0].plans, 3, "one for each size of the input")
	assert.Len(t, e.stages()[1].plans, maxPlans)
}

func TestSettingsThatEachRunBrings(t *testing.T) {
	s := newSketch(1)
	start := s.input(func() *array.Array { return s.integers(array.Int64, 0, 3, 1) })
	x := s.op("Exp", s.plainInput(9, 16))
	s.output(s.op("Neg", s.op("Slice", x, start, s.op("Add", start, s.ints(5)))))
	e := s.check(t, onCPU, 40, 1e-6)
	assert.Len(t, e.stages(), 1)
	assert.Len(t, e.stages()[0].plans, 4)
}

func TestRunsOverlap(t *testing.T) {
	s := detector(2)
	e := s.check(t, onCPU, 1, 1e-4)
	var all sync.WaitGroup
	for range 8 {
		operands := s.draw()
		want, err := e.Run(t.Context(), operands)
		require.NoError(t, err)
		all.Go(func() {
			for range 20 {
				got, err := e.Run(t.Context(), operands)
				if assert.NoError(t, err) {
					assert.NoError(t, compare(got[0], want[0], 0))
				}
			}
		})
	}
	all.Wait()
	assert.LessOrEqual(t, len(e.idle), cap(e.turns))
}

func TestAWaitingRunStopsWithItsContext(t *testing.T) {
	s := detector(3)
	e := s.check(t, onCPU, 1, 1e-4)
	for range cap(e.turns) {
		e.turns <- struct{}{}
	}
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	_, err := e.Run(ctx, s.draw())
	assert.ErrorIs(t, err, context.Canceled)
}

func TestABadIndexLeavesThePlanUsable(t *testing.T) {
	s, index := newSketch(1), 3
	ids := s.input(func() *array.Array { return s.integers(array.Int64, index, index, 2) })
	s.output(s.op("Gather", s.value(s.floats(30, 16)), ids))
	e := s.check(t, onCPU, 1, 0)
	for _, index = range []int{30, -31, 1 << 32} {
		_, err := e.Run(t.Context(), s.draw())
		assert.ErrorIs(t, err, ggml.ErrIndex)
		assert.ErrorContains(t, err, "Gather")
	}
	index = -30
	_, err := e.Run(t.Context(), s.draw())
	assert.NoError(t, err)
}

func TestConvertedWeights(t *testing.T) {
	for to, tolerance := range map[ggml.Type]float64{ggml.TypeF32: 1e-5, ggml.TypeF16: 2e-3, ggml.TypeBF16: 2e-2, ggml.TypeQ8_0: 3e-2, ggml.TypeQ4_K: 0.2} {
		s := newSketch(1)
		table, odd := s.value(s.floats(40, 256)), s.value(s.floats(100, 50))
		x := s.op("Gather", table, s.input(func() *array.Array { return s.integers(array.Int64, 0, 39, 5) }))
		s.output(s.op("MatMul", s.op("MatMul", x, s.value(s.floats(256, 100))), odd))
		s.output(s.op("Mul", table, s.plainInput()), s.op("Max", table, s.plainInput(256))) // a second use in the graph, and one in Go
		e := s.check(t, Settings{Device: "cpu", Weights: &to}, 2, tolerance)

		types := map[ggml.Type]int{}
		for _, w := range e.weights.weights {
			types[w.tensor.Type()]++
		}
		want := map[ggml.Type]int{to: 3}
		if to.IsQuantized() {
			want = map[ggml.Type]int{to: 2, ggml.TypeF32: 1} // rows of 100 are no whole blocks
		}
		assert.Equal(t, want, types)
		assert.False(t, e.root.graph.Values[table].Constant.Known(), "the weights are held once")
	}
}

func TestInt8WeightsAreConvertedOnlyWhereTheirProductsAreScaled(t *testing.T) {
	toFloats := attrs{"to": int64(array.Float32)}
	for name, c := range map[string]struct {
		build     func(s *sketch, x, w, zero ir.ID)
		want      ggml.Type
		tolerance float64
	}{
		"as floats": {func(s *sketch, x, w, zero ir.ID) {
			s.output(s.with("Cast", toFloats, s.op("MatMulInteger", x, w, zero, s.value(array.Scalar[int8](0)))))
		}, ggml.TypeQ8_0, 2e-2},
		"quantized again": {func(s *sketch, x, w, zero ir.ID) {
			y := s.op("QLinearMatMul", x, s.number(1), zero, w, s.number(1), s.value(array.Scalar[int8](0)), s.number(2048), zero)
			s.output(s.with("Cast", toFloats, y))
		}, ggml.TypeQ8_0, 2e-2},
		"as integers": {func(s *sketch, x, w, _ ir.ID) { s.output(s.op("MatMulInteger", x, w)) }, ggml.TypeF32, 0},
		"as both": {func(s *sketch, x, w, zero ir.ID) {
			s.output(s.with("Cast", toFloats, s.op("MatMulInteger", x, w, zero)), s.op("MatMulInteger", x, w))
		}, ggml.TypeF32, 0},
		"with a zero point": {func(s *sketch, x, w, zero ir.ID) {
			s.output(s.with("Cast", toFloats, s.op("MatMulInteger", x, w, zero, s.value(array.Scalar[int8](3)))))
		}, ggml.TypeF32, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s, to := newSketch(1), ggml.TypeQ8_0
			x := s.input(func() *array.Array { return s.integers(array.Uint8, 0, 255, 5, 128) })
			c.build(s, x, s.value(s.integers(array.Int8, -128, 127, 128, 40)), s.value(array.Scalar[uint8](120)))
			e := s.check(t, Settings{Device: "cpu", Weights: &to}, 2, c.tolerance)
			require.Len(t, e.weights.weights, 1)
			for _, w := range e.weights.weights {
				assert.Equal(t, c.want, w.tensor.Type())
			}
		})
	}
}

func TestWeightsThatCannotBeConverted(t *testing.T) {
	load := func(to ggml.Type, largest float32) error {
		s := newSketch(1)
		w := s.floats(64, 64)
		array.Data[float32](w)[9] = largest
		id := s.value(w)
		s.graph.Values[id].Name = "dense"
		s.output(s.op("MatMul", s.plainInput(64), id))
		_, err := New(&s.graph, Settings{Device: "cpu", Weights: &to})
		return err
	}
	assert.ErrorContains(t, load(ggml.TypeF16, 1e6), "dense")
	for _, to := range []ggml.Type{ggml.TypeI32, ggml.TypeIQ1_S, -1, 1000} {
		assert.ErrorIs(t, load(to, 1), ggml.ErrType, to)
	}
}

func TestSpeltOutOperatorsBecomeOneOp(t *testing.T) {
	s := newSketch(1)
	x, last := s.plainInput(4, 32), s.ints(-1)
	centered := s.op("Sub", x, s.op("ReduceMean", x, last))
	x = s.op("Div", centered, s.op("Sqrt", s.op("Add", s.op("ReduceMean", s.op("Pow", centered, s.number(2)), last), s.number(1e-5))))
	gate := s.op("Add", s.op("Erf", s.op("Div", x, s.number(math.Sqrt2))), s.number(1))
	s.output(s.op("Mul", s.op("Mul", x, gate), s.number(0.5)))
	g := s.check(t, onCPU, 1, 1e-5).stages()[0].plans[0].graph

	var ops []ggml.Op
	for i := range g.NNodes() {
		if op := g.Node(i).Op(); op != ggml.OpReshape {
			ops = append(ops, op)
		}
	}
	assert.Equal(t, []ggml.Op{ggml.OpNorm, ggml.OpUnary}, ops)
}

func TestABodyRunsAsAGraph(t *testing.T) {
	body := newSketch(1)
	body.plainInput() // the counter
	going, state := body.plainInput(), body.plainInput(8, 16)
	body.output(going, body.op("Tanh", body.op("MatMul", state, body.value(body.floats(16, 16)))))

	s := newSketch(2)
	trips := s.input(func() *array.Array { return s.integers(array.Int64, 0, 3) })
	s.output(s.op("Neg", s.with("Loop", attrs{"body": &body.graph}, trips, ir.Absent, s.op("Abs", s.plainInput(8, 16)))))
	e := s.check(t, onCPU, 10, 1e-4)
	assert.Equal(t, []string{"Loop"}, inGo(e))

	times, err := e.Profile(t.Context(), []*array.Array{array.Scalar[int64](2), s.floats(8, 16)})
	require.NoError(t, err)
	assert.Contains(t, times, Work{"MatMul", OnDevice})
	assert.Contains(t, times, Work{"Loop", InGo})
}
