package api

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

func inStaticAndDynamic(t *testing.T, test func(*testing.T, workbench)) {
	t.Helper()
	t.Run("static", func(t *testing.T) { test(t, pooledWorkbench(t)) })
	t.Run("dynamic", func(t *testing.T) { test(t, dynamicWorkbench(t)) })
}

func TestDataFollowsStrides(t *testing.T) {
	inStaticAndDynamic(t, func(t *testing.T, w workbench) {
		x := w.matrix(4, 3, counting(12, 0, 1)...)
		middle := w.View2D(x, 2, 3, 16, 4)
		assert.Equal(t, []float32{1, 2, 5, 6, 9, 10}, w.get(middle))

		w.set(w.Transpose(middle), -1, -2, -3, -4, -5, -6)
		assert.Equal(t, []float32{0, -1, -4, 3, 4, -2, -5, 7, 8, -3, -6, 11}, w.get(x))

		part := make([]float32, 3)
		require.NoError(t, middle.GetData(part, 4))
		assert.Equal(t, []float32{-4, -2, -5}, part)

		require.NoError(t, middle.SetZero())
		assert.Equal(t, []float32{0, 0, 0, 3, 4, 0, 0, 7, 8, 0, 0, 11}, w.get(x))
	})
}

func TestHalfPrecisionData(t *testing.T) {
	bits := map[ggml.Type][]uint16{
		ggml.TypeF16:  {0x3c00, 0xc100, 0x3555, 0x7c00},
		ggml.TypeBF16: {0x3f80, 0xc020, 0x3eab, 0x7f80},
	}
	inStaticAndDynamic(t, func(t *testing.T, w workbench) {
		for kind, want := range bits {
			x := w.NewTensor1D(kind, 4)
			require.NoError(t, x.SetData([]float32{1, -2.5, 1.0 / 3, float32(math.Inf(1))}, 0))
			got, floats := make([]uint16, 4), make([]float32, 2)
			require.NoError(t, x.GetData(got, 0))
			assert.Equal(t, want, got)
			require.NoError(t, x.GetData(floats, 0))
			assert.Equal(t, []float32{1, -2.5}, floats)
			require.ErrorIs(t, w.readError(x), ggml.ErrType)
		}
	})
}

func TestDataIsCheckedBeforeItIsWritten(t *testing.T) {
	inStaticAndDynamic(t, func(t *testing.T, w workbench) {
		x := w.vector(1, 2, 3)
		require.ErrorIs(t, x.SetF32([]float32{9, 9}), ggml.ErrShape)
		require.ErrorIs(t, x.SetI32([]int32{9, 9, 9}), ggml.ErrType)
		require.ErrorIs(t, x.SetData([]float64{9}, 0), ggml.ErrType)
		require.ErrorIs(t, x.SetData("text", 0), ggml.ErrType)
		for _, offset := range []int{-4, 2, 8, math.MaxInt - 3} {
			require.ErrorIs(t, x.SetData([]float32{9, 9}, offset), ggml.ErrIndex)
		}
		require.NoError(t, x.SetData([]byte{0, 0, 0x80, 0x40}, 8))
		assert.Equal(t, []float32{1, 2, 4}, w.get(x))
	})
}

func TestBorrowWritesThrough(t *testing.T) {
	inStaticAndDynamic(t, func(t *testing.T, w workbench) {
		x := w.matrix(2, 2, 1, 2, 3, 4)
		require.NoError(t, x.BorrowF32(func(data []float32) { data[1] += data[3] }))
		assert.Equal(t, []float32{1, 6, 3, 4}, w.get(x))
		require.ErrorIs(t, w.Transpose(x).BorrowF32(func([]float32) {}), ggml.ErrShape)
	})
}

func TestNewTensorsAreZeroAfterReset(t *testing.T) {
	w := pooledWorkbench(t)
	old := w.vector(counting(100, 1, 1)...)
	require.NoError(t, w.Reset())
	assert.Equal(t, make([]float32, 100), w.get(w.NewTensor1D(ggml.TypeF32, 100)))
	require.ErrorIs(t, w.readError(old), ggml.ErrStale)
}

func TestNeighboursInAPoolDoNotOverlap(t *testing.T) {
	w := pooledWorkbench(t)
	var tensors []*ggml.Tensor
	for n := range 70 {
		tensors = append(tensors, w.vector(counting(n, float32(n), 0)...))
	}
	for n, x := range tensors {
		assert.Equal(t, counting(n, float32(n), 0), w.get(x))
	}
}

func TestHotLoopAllocatesNothing(t *testing.T) {
	w := pooledWorkbench(t)
	x, values := w.vector(1, 2, 3, 4, 5), counting(5, 1, 1)
	sum := w.Add(x, x)
	g, out := w.graph(sum), make([]float32, 5)
	var errs [4]error
	assert.Zero(t, testing.AllocsPerRun(20, func() {
		errs = [4]error{x.SetF32(values), w.cpu.GraphCompute(g), w.GraphCompute(g), sum.ReadF32(out)}
	}))
	assert.Equal(t, [4]error{}, errs)
	assert.Equal(t, counting(5, 2, 2), out)
}

func TestPlaceKeepsHandlesAndGraphs(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.vector(1, 2, 3)
	tail := w.View1D(x, 2, 4)
	squares := w.Sqr(tail)
	g := w.graph(squares)
	require.NoError(t, w.GraphCompute(g))

	require.NoError(t, x.Place(w.cpu))
	assert.Equal(t, "CPU", x.Device().Name())
	assert.Equal(t, []float32{2, 3}, w.get(tail))
	w.set(x, 4, 5, 6)
	require.NoError(t, w.GraphCompute(g))
	assert.Equal(t, []float32{25, 36}, w.get(squares))

	x.Free()
	require.ErrorIs(t, w.GraphCompute(g), ggml.ErrFreed)
}
