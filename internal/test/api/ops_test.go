package api

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

var (
	nan32 = float32(math.NaN())
	inf32 = float32(math.Inf(1))
)

// sizedWorkbench has a pool of the given size, and no backend.
func sizedWorkbench(t *testing.T, size int) workbench {
	c, err := ggml.Init(size)
	require.NoError(t, err)
	t.Cleanup(c.Free)
	return workbench{Context: c, tb: t}
}

func (w workbench) zeros(typ ggml.Type, ne ...int) *ggml.Tensor { return w.NewTensor(typ, len(ne), ne) }

func (w workbench) ints(values ...int32) *ggml.Tensor {
	x := w.zeros(ggml.TypeI32, len(values))
	require.NoError(w.tb, x.SetI32(values))
	return x
}

// ramp returns an F32 tensor that holds 1, 2, 3 and so on.
func (w workbench) ramp(ne ...int) *ggml.Tensor {
	x := w.zeros(ggml.TypeF32, ne...)
	w.set(x, counting(x.Nelements(), 1, 1)...)
	return x
}

// try builds and computes x.
func (w workbench) try(x *ggml.Tensor) error {
	g, err := w.BuildForwardExpand(x)
	if err != nil {
		return err
	}
	return w.GraphCompute(g)
}

// value computes x and returns its elements as floats.
func (w workbench) value(x *ggml.Tensor) []float32 {
	w.tb.Helper()
	if x.Type() != ggml.TypeF32 {
		x = w.Cast(x, ggml.TypeF32)
	}
	require.NoError(w.tb, w.try(x))
	return w.get(x)
}

func TestOpsThatGgmlRLacks(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.ramp(3, 2)
	oai := func(x, y float64) float32 { return float32(x / (1 + math.Exp(-1.702*x)) * (y + 1)) }
	for name, c := range map[string]struct {
		got  *ggml.Tensor
		want []float32
	}{
		"ScaleBias":    {w.ScaleBias(x, 2, -1), []float32{1, 3, 5, 7, 9, 11}},
		"Cumsum":       {w.Cumsum(x), []float32{1, 3, 6, 4, 9, 15}},
		"Fill":         {w.Fill(w.Transpose(x), 7), []float32{7, 7, 7, 7, 7, 7}},
		"Arange":       {w.Arange(1, 2.1, 0.5), []float32{1, 1.5, 2}},
		"Repeat4D":     {w.Repeat4D(w.vector(1, 2), 4, 1, 2, 1), []float32{1, 2, 1, 2, 1, 2, 1, 2}},
		"Cont2D":       {w.Cont2D(w.Transpose(x), 6, 1), []float32{1, 4, 2, 5, 3, 6}},
		"PadExt":       {w.PadExt(w.vector(1, 2), 1, 0, 1, 0, 0, 0, 0, 0), []float32{0, 0, 0, 0, 1, 2}},
		"Acc":          {w.Acc(x, w.ramp(1, 2), 12, 24, 24, 4), []float32{1, 3, 3, 4, 7, 6}},
		"SetRows":      {w.SetRows(w.zeros(ggml.TypeF16, 3, 3), x, w.ints(2, 0)), []float32{4, 5, 6, 0, 0, 0, 1, 2, 3}},
		"Cast to I32":  {w.Cast(w.vector(1.9, -2.9), ggml.TypeI32), []float32{1, -2}},
		"Cast to BF16": {w.Cast(w.vector(257), ggml.TypeBF16), []float32{256}},
		"ClampInplace": {w.ClampInplace(w.vector(-2, 0, 2), -1, 1), []float32{-1, 0, 1}},
		"SwigluOai":    {w.SwigluOai(w.vector(1, 9), w.vector(-9, 1), 1.702, 2), []float32{oai(1, -2), oai(2, 1)}},
		"Glu with OAI": {w.Glu(w.vector(9, 8), ggml.GluOpSwigluOai, false), []float32{oai(7, 7)}},
		"CrossEntropy": {w.CrossEntropyLoss(w.vector(0, float32(math.Log(3))), w.vector(1, 0)), []float32{float32(math.Log(4))}},
	} {
		assert.InDeltaSlice(t, c.want, w.value(c.got), 1e-4, name)
		assert.Equal(t, len(c.want), c.got.Nelements(), name)
	}
}

func TestCastToABlockFormatAndBack(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.ramp(32, 2)
	assert.InDeltaSlice(t, w.get(x), w.value(w.Cast(x, ggml.TypeQ8_0)), 0.3) // half a step of 64/127
}

func TestConv1DOverABatch(t *testing.T) {
	const k, in, out, length, batch = 2, 2, 3, 4, 2
	w := pooledWorkbench(t)
	kernel, x := w.ramp(k, in, out), w.ramp(length, in, batch)
	ks, xs := w.get(kernel), w.get(x)
	var want []float32
	for n := range batch {
		for o := range out {
			for p := range length - k + 1 {
				var sum float32
				for i := range k * in {
					sum += ks[o*k*in+i] * xs[(n*in+i/k)*length+p+i%k]
				}
				want = append(want, sum)
			}
		}
	}
	for _, kernel := range []*ggml.Tensor{kernel, w.Cast(kernel, ggml.TypeF16)} {
		y := w.Conv1D(kernel, x, 1, 0, 1)
		assert.Equal(t, [4]int{length - k + 1, out, batch, 1}, y.Shape())
		assert.Equal(t, want, w.value(y))
	}
}

func TestIm2colMixesTypes(t *testing.T) {
	w := pooledWorkbench(t)
	kernel, x, want := w.ramp(2), w.ramp(3), []float32{1, 2, 2, 3}
	assert.Equal(t, want, w.value(w.Im2col(kernel, x, 1, 0, 0, 0, 1, 0, false, ggml.TypeF16)))
	assert.Equal(t, want, w.value(w.Im2col(kernel, w.Cast(x, ggml.TypeF16), 1, 0, 0, 0, 1, 0, false, ggml.TypeF32)))
}

func TestCountEqualOverAllDimensions(t *testing.T) {
	w := pooledWorkbench(t)
	a, b := w.ints(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12), w.ints(1, 0, 0, 0, 0, 0, 0, 0, 9, 10, 11, 12)
	n := w.CountEqual(w.Reshape3D(a, 2, 3, 2), w.Reshape3D(b, 2, 3, 2))
	require.NoError(t, w.try(n))
	got := make([]int64, 1)
	require.NoError(t, n.GetData(got, 0))
	assert.Equal(t, []int64{5}, got)
}

func TestRopeWithFactorsForPartOfARow(t *testing.T) {
	w := pooledWorkbench(t)
	y := w.RopeExt(w.vector(1, 0, 5, 6), w.ints(3), w.vector(2), 2, ggml.RopeTypeNorm, ggml.DefaultRopeParams())
	assert.InDeltaSlice(t, []float64{math.Cos(1.5), math.Sin(1.5), 5, 6}, w.value(y), 1e-6)
	assert.ErrorContains(t, w.RopeExt(w.vector(1, 0), w.ints(3), nil, 2, ggml.RopeTypeNorm, ggml.RopeParams{}).Err(), "DefaultRopeParams")
}

func TestWritingOverAnOperand(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.ramp(4)
	assert.Equal(t, []float32{3, 5, 7}, w.value(w.AddInplace(w.View1D(x, 3, 4), w.View1D(x, 3, 0))))
	x = w.ramp(2, 2)
	assert.Equal(t, []float32{3, 4, 1, 2}, w.value(w.SetRows(x, x, w.ints(1, 0))))
	x = w.ramp(2, 2)
	assert.Equal(t, []float32{1, 3, 2, 4}, w.value(w.Cpy(w.Transpose(x), x)))
	assert.ErrorIs(t, w.NegInplace(w.View2D(w.ramp(8), 3, 2, 4, 0)).Err(), ggml.ErrOverlap)
}

// Under an allocator ggml would store these two results over an operand that it has yet to read.
func TestBackwardOpsUnderAnAllocator(t *testing.T) {
	data, w := pooledWorkbench(t), noAllocWorkbench(t)
	a, b := data.vector(1, -2, 4), data.vector(0.5, 0.25, 0.25)
	for _, f := range []func(workbench) *ggml.Tensor{
		func(w workbench) *ggml.Tensor { return w.Neg(w.RMSNormBack(w.Neg(a), b, 0.1)) },
		func(w workbench) *ggml.Tensor { return w.Neg(w.SoftMaxExtBack(a, w.Sqr(b), 1, 0)) },
	} {
		y := f(w)
		g := w.allocated(y)
		require.NoError(t, w.GraphCompute(g))
		assert.Equal(t, data.value(f(data)), w.get(y))
	}
}

func TestNamesOfOps(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.ramp(2)
	assert.Equal(t, []string{"NONE", "RELU", "SWIGLU", "MUL_MAT", "NONE"},
		[]string{x.OpDesc(), w.Relu(x).OpDesc(), w.Swiglu(x).OpDesc(), w.MulMat(x, x).OpDesc(), w.Relu(nil).OpDesc()})
	assert.Equal(t, ggml.OpUnary, w.Tanh(x).Op())
	assert.Equal(t, "x+y", ggml.OpAdd.Symbol())
	assert.True(t, ggml.OpAdd.CanInplace())
	assert.False(t, ggml.OpMulMat.CanInplace())
	for _, op := range []ggml.Op{-1, 85, 1000} {
		assert.Empty(t, op.Name()+op.Symbol())
	}

	unary, err := w.Round(x).GetUnaryOp()
	require.NoError(t, err)
	assert.Equal(t, ggml.UnaryOpRound, unary)
	_, err = w.Sqr(x).GetUnaryOp()
	assert.ErrorIs(t, err, ggml.ErrUnsupported)
}

func TestSetOpParams(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.vector(1, 2)
	y := w.Scale(x, 2)
	g := w.graph(y)
	require.NoError(t, w.GraphCompute(g))
	require.NoError(t, y.SetOpParamsF32(0, 3))
	require.NoError(t, w.GraphCompute(g))
	assert.Equal(t, []float32{3, 6}, w.get(y), "a graph that has run takes the new value")

	planned := noAllocWorkbench(t)
	scaled, s := planned.Scale(x, 2), planned.sched()
	y2 := planned.Neg(scaled)
	g = planned.graph(y2)
	require.NoError(t, s.GraphCompute(g))
	require.NoError(t, scaled.SetOpParamsF32(1, 10))
	require.NoError(t, s.GraphCompute(g))
	assert.Equal(t, []float32{-12, -14}, planned.get(y2), "and so does one under a scheduler")

	norm := w.Norm(x, 0.5)
	assert.ErrorIs(t, norm.SetOpParamsF32(0, -1), ggml.ErrShape)
	eps, err := norm.GetOpParamsF32(0)
	require.NoError(t, err)
	assert.InDelta(t, 0.5, eps, 0)

	assert.ErrorIs(t, w.SoftMax(x).SetOpParamsF32(1, 8), ggml.ErrShape, "a bias without a mask")
	assert.ErrorIs(t, w.Relu(x).SetOpParamsI32(0, 99), ggml.ErrUnsupported)
	assert.ErrorIs(t, w.Concat(x, x, 0).SetOpParamsI32(0, 1), ggml.ErrUnsupported)
	assert.ErrorIs(t, w.Dropout(x, w.ints(1), 0.5).SetOpParams(nil), ggml.ErrUnsupported)
	assert.ErrorIs(t, y.SetOpParamsI32(16, 0), ggml.ErrIndex)
	assert.ErrorIs(t, y.SetOpParams(make([]byte, 65)), ggml.ErrShape)
}
