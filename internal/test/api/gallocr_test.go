package api

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// graphAllocator is what Gallocr and Sched share.
type graphAllocator interface {
	AllocGraph(*ggml.Graph) error
	Reserve(*ggml.Graph) error
	Free()
}

func underEachAllocator(t *testing.T, test func(t *testing.T, w workbench, a graphAllocator, run func(*ggml.Graph) error)) {
	t.Helper()
	t.Run("gallocr", func(t *testing.T) {
		w := noAllocWorkbench(t)
		test(t, w, w.gallocr(), w.cpu.GraphCompute)
	})
	t.Run("sched", func(t *testing.T) {
		w := noAllocWorkbench(t)
		s := w.sched()
		test(t, w, s, s.GraphCompute)
	})
}

func TestAllocatorKeepsInputsAndOutputs(t *testing.T) {
	underEachAllocator(t, func(t *testing.T, w workbench, a graphAllocator, run func(*ggml.Graph) error) {
		x := w.NewTensor1D(ggml.TypeF32, 2)
		hidden := w.Sqr(x)
		marked := w.Neg(hidden)
		result := w.Scale(w.Scale(marked, 2), 5)
		require.NoError(t, marked.SetOutput())
		g := w.graph(result)
		require.ErrorIs(t, x.SetF32([]float32{3, 4}), ggml.ErrNoMemory)
		require.ErrorIs(t, w.cpu.GraphCompute(g), ggml.ErrNoMemory)

		require.NoError(t, a.Reserve(g))
		require.NoError(t, a.AllocGraph(g))
		assert.Equal(t, []float32{0, 0}, w.get(x))
		w.set(x, 3, 4)
		for range 2 {
			require.NoError(t, run(g))
			require.NoError(t, a.AllocGraph(g))
			assert.Equal(t, []float32{3, 4}, w.get(x))
			assert.Equal(t, []float32{-9, -16}, w.get(marked))
			assert.Equal(t, []float32{-90, -160}, w.get(result))
		}
		require.ErrorIs(t, w.readError(hidden), ggml.ErrStale)
		require.ErrorContains(t, w.readError(hidden), "SetOutput")

		require.NoError(t, hidden.SetOutput())
		require.NoError(t, a.AllocGraph(g))
		require.NoError(t, run(g))
		assert.Equal(t, []float32{9, 16}, w.get(hidden))

		a.Free()
		require.ErrorIs(t, w.readError(result), ggml.ErrFreed)
		require.ErrorIs(t, run(g), ggml.ErrFreed)
	})
}

func TestAllocatorHoldsOneGraphAtATime(t *testing.T) {
	underEachAllocator(t, func(t *testing.T, w workbench, a graphAllocator, run func(*ggml.Graph) error) {
		shared, own := w.NewTensor1D(ggml.TypeF32, 1), w.NewTensor1D(ggml.TypeF32, 1)
		small := w.Add(shared, own)
		large := w.Sum(w.Add(w.NewTensor1D(ggml.TypeF32, 1<<16), shared))
		smallGraph, largeGraph := w.graph(small), w.graph(large)
		require.NoError(t, a.AllocGraph(smallGraph))
		w.set(shared, 2)
		w.set(own, 5)
		require.NoError(t, run(smallGraph))

		require.NoError(t, a.AllocGraph(largeGraph))
		require.NoError(t, run(largeGraph))
		assert.Equal(t, []float32{2 << 16}, w.get(large))
		require.ErrorIs(t, w.readError(small), ggml.ErrStale)
		require.ErrorIs(t, w.cpu.GraphCompute(smallGraph), ggml.ErrStale)

		require.NoError(t, a.AllocGraph(smallGraph))
		require.ErrorIs(t, run(smallGraph), ggml.ErrStale, "an input that was lost must not pass for zeros")
		w.set(own, 7)
		require.NoError(t, run(smallGraph))
		assert.Equal(t, []float32{9}, w.get(small))
	})
}

// ggml reuses a layout for any graph with as many nodes of the same sizes.
func TestAllocatorPlansEachGraphAfresh(t *testing.T) {
	underEachAllocator(t, func(t *testing.T, w workbench, a graphAllocator, run func(*ggml.Graph) error) {
		x := w.NewTensor1D(ggml.TypeF32, 1)
		chain := w.Neg(w.Neg(w.Sqr(x)))
		square := w.Sqr(x)
		diamond := w.Sub(square, w.Neg(square))
		require.NoError(t, a.AllocGraph(w.graph(chain)))
		g := w.graph(diamond)
		require.NoError(t, a.AllocGraph(g))
		w.set(x, 3)
		require.NoError(t, run(g))
		assert.Equal(t, []float32{18}, w.get(diamond))
	})
}

func TestAllocatorOutOfMemoryIsAnError(t *testing.T) {
	underEachAllocator(t, func(t *testing.T, w workbench, a graphAllocator, run func(*ggml.Graph) error) {
		require.ErrorIs(t, a.AllocGraph(w.graph(w.Sqr(w.NewTensor2D(ggml.TypeF32, 1<<22, 1<<21)))), ggml.ErrNoMemory)
		square := w.Sqr(w.NewF32(3))
		g := w.graph(square)
		require.NoError(t, a.AllocGraph(g))
		require.NoError(t, run(g))
		assert.Equal(t, []float32{9}, w.get(square))
	})
}

func TestGallocrSharesMemoryAlongAChain(t *testing.T) {
	const size = 1 << 12
	w := noAllocWorkbench(t)
	x := w.NewTensor1D(ggml.TypeF32, size)
	for range 100 {
		x = w.Neg(x)
	}
	a := w.gallocr()
	require.NoError(t, a.Reserve(w.graph(x)))
	bytes, err := a.GetBufferSize(0)
	require.NoError(t, err)
	assert.Equal(t, 2*4*size, bytes)
}

func TestSchedReportsItsAssignments(t *testing.T) {
	w, other := noAllocWorkbench(t), pooledWorkbench(t)
	x := other.vector(1, 2)
	pinned := w.Sqr(x)
	result := w.Neg(pinned)
	g, s := w.graph(result), w.sched(other.cpu)
	assert.Equal(t, 3, s.GetNBackends())
	assert.Nil(t, s.GetTensorBackend(result))

	require.NoError(t, s.SetTensorBackend(pinned, w.cpu))
	assert.Same(t, w.cpu, s.GetTensorBackend(pinned))
	require.NoError(t, s.GraphCompute(g))
	assert.Equal(t, []float32{-1, -4}, w.get(result))

	require.NoError(t, s.Reset())
	require.NoError(t, s.GraphCompute(g))
	assert.Equal(t, 1, s.GetNSplits())
	assert.Same(t, other.cpu, s.GetTensorBackend(pinned))

	other.cpu.Free()
	require.ErrorIs(t, s.GraphCompute(g), ggml.ErrFreed)
}

func TestSchedGrowsAndUsesAHelperDevice(t *testing.T) {
	blas, err := ggml.BackendInitByName("BLAS", "")
	if err != nil {
		t.Skip("needs ggml's BLAS backend")
	}
	defer blas.Free()
	const side = 64
	w, data := noAllocWorkbench(t), pooledWorkbench(t)
	mean := data.matrix(side, side, counting(side*side, 1.0/side, 0)...)
	x := mean
	for range 300 {
		x = w.NegInplace(w.MulMat(mean, x))
	}
	s := w.sched(blas)
	require.NoError(t, s.GraphCompute(w.graph(x)))
	assert.Equal(t, 600, s.GetNSplits())
	assert.Equal(t, data.get(mean), w.get(x))
}

func TestAllocatorGivesMemoryToAnotherContext(t *testing.T) {
	underEachAllocator(t, func(t *testing.T, w workbench, a graphAllocator, run func(*ggml.Graph) error) {
		x := noAllocWorkbench(t).NewF32(3)
		for _, result := range []*ggml.Tensor{w.Sqr(x), w.Scale(x, 3)} {
			g := w.graph(result)
			require.NoError(t, a.AllocGraph(g))
			require.NoError(t, run(g))
			assert.Equal(t, []float32{9}, w.get(result))
		}
	})
}

func TestSchedHonoursALateSetOutput(t *testing.T) {
	w := noAllocWorkbench(t)
	inner := w.Sqr(w.NewF32(3))
	g, s := w.graph(w.Neg(inner)), w.sched()
	require.NoError(t, s.GraphCompute(g))
	require.NoError(t, inner.SetOutput())
	require.NoError(t, s.GraphCompute(g))
	assert.Equal(t, []float32{9}, w.get(inner))
}

func TestGraphResetBeforeAllocationKeepsInitialData(t *testing.T) {
	underEachAllocator(t, func(t *testing.T, w workbench, a graphAllocator, run func(*ggml.Graph) error) {
		result := w.ScaleInplace(w.NewF32(3), 2)
		g := w.graph(result)
		require.NoError(t, g.Reset())
		require.NoError(t, a.AllocGraph(g))
		require.NoError(t, run(g))
		assert.Equal(t, []float32{6}, w.get(result))
	})
}

func TestAllocatorTakesALeafThatNothingReads(t *testing.T) {
	underEachAllocator(t, func(t *testing.T, w workbench, a graphAllocator, run func(*ggml.Graph) error) {
		unread, result := w.NewF32(2), w.Sqr(w.NewF32(3))
		for _, g := range []*ggml.Graph{w.graph(unread), w.graph(unread, result)} {
			require.NoError(t, a.AllocGraph(g))
			require.NoError(t, run(g))
			assert.Equal(t, []float32{2}, w.get(unread))
		}
		assert.Equal(t, []float32{9}, w.get(result))
	})
}
