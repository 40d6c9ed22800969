package api

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// Each mistake here, with memory, graphs or backends, aborts or crashes plain
// ggml, or gives a wrong number without complaint.

func errorOf[T any](_ T, err error) error { return err }

// allocated returns the graph of y, with memory from an allocator of its own.
func (w workbench) allocated(y *ggml.Tensor) *ggml.Graph {
	g := w.graph(y)
	require.NoError(w.tb, w.gallocr().AllocGraph(g))
	return g
}

// chain adds x to itself n times, a node at a time.
func (w workbench) chain(x *ggml.Tensor, n int) *ggml.Tensor {
	y := x
	for range n {
		y = w.Add(y, x)
	}
	return y
}

// vast returns a tensor of 32 TiB, which no machine has.
func (w workbench) vast() *ggml.Tensor { return w.zeros(ggml.TypeF32, 1<<22, 1<<21) }

func TestMisuseOfContextMemory(t *testing.T) {
	assert.ErrorIs(t, sizedWorkbench(t, 1024).zeros(ggml.TypeF32, 1000).Err(), ggml.ErrNoMemory)
	assert.ErrorIs(t, errorOf(ggml.Init(1<<60)), ggml.ErrNoMemory)

	t.Run("full at the graph", func(t *testing.T) {
		w := sizedWorkbench(t, 1<<12)
		y := w.ramp(1)
		for next := y; next.Err() == nil; next = w.Neg(y) {
			y = next
		}
		assert.ErrorIs(t, w.try(y), ggml.ErrNoMemory)
	})
	t.Run("repeated compute takes none", func(t *testing.T) {
		w := sizedWorkbench(t, 1<<20)
		y := w.SoftMax(w.zeros(ggml.TypeF32, 1<<14, 2))
		g := w.graph(y)
		for range 100 {
			require.NoError(t, w.GraphComputeWithCtx(g, 2))
		}
		require.NoError(t, w.GraphComputeWithCtx(g, 0))
		assert.InDelta(t, 1.0/(1<<14), w.get(y)[0], 1e-9)
	})
	t.Run("none allocated", func(t *testing.T) {
		w := noAllocWorkbench(t)
		x := w.zeros(ggml.TypeF32, 1)
		assert.ErrorIs(t, x.SetF32([]float32{1}), ggml.ErrNoMemory)
		assert.ErrorIs(t, x.SetData([]float32{1}, 0), ggml.ErrNoMemory)
		assert.ErrorIs(t, w.try(w.Neg(x)), ggml.ErrNoMemory)
	})
}

func TestMisuseOfDataAccess(t *testing.T) {
	w := pooledWorkbench(t)
	x, next := w.ramp(2), w.ramp(2)
	assert.ErrorIs(t, w.zeros(ggml.TypeQ4_0, 32).SetF32(make([]float32, 32)), ggml.ErrType)
	assert.ErrorIs(t, x.SetData([]float32{7, 7, 7}, 0), ggml.ErrIndex)
	assert.ErrorIs(t, x.SetData([]float32{7}, 8), ggml.ErrIndex)
	assert.ErrorIs(t, x.SetData([]float32{7}, -4), ggml.ErrIndex)
	assert.ErrorIs(t, x.GetData(make([]float32, 1), 8), ggml.ErrIndex)
	assert.ErrorIs(t, errorOf(x.GetF32Nd(2, 0, 0, 0)), ggml.ErrIndex)
	assert.ErrorIs(t, x.SetF32Nd(-1, 0, 0, 0, 7), ggml.ErrIndex)
	require.NoError(t, x.SetData([]float32{7}, 4), "a tensor needs no backend buffer for this")
	assert.Equal(t, []float32{1, 7}, w.get(x))
	assert.Equal(t, []float32{1, 2}, w.get(next))
}

func TestMisuseOfQuantization(t *testing.T) {
	const iq2xxs ggml.Type = 16
	values := make([]float32, 256)
	assert.ErrorIs(t, errorOf(ggml.QuantizeChunk(ggml.TypeI32, values, 1, 256)), ggml.ErrType)
	assert.ErrorIs(t, errorOf(ggml.QuantizeChunk(iq2xxs, values, 1, 256)), ggml.ErrUnsupported)
	assert.ErrorIs(t, errorOf(ggml.QuantizeChunk(ggml.TypeQ4_0, values[:33], 1, 33)), ggml.ErrShape)
}

func TestMisuseOfGraphs(t *testing.T) {
	w := sizedWorkbench(t, 256<<20)
	x := w.vector(1)
	y := w.chain(x, 200_000)
	g := w.graph(y)
	require.NoError(t, w.GraphComputeWithCtx(g, 1))
	assert.Equal(t, []float32{200_001}, w.get(y))
	assert.ErrorIs(t, g.Node(g.NNodes()).Err(), ggml.ErrIndex)

	require.NoError(t, g.Reset(), "the graph has no gradients")
	assert.ErrorIs(t, errorOf(y.GetF32()), ggml.ErrNotComputed)
}

func TestMisuseOfGradients(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.param(0)
	grads, err := w.Grad(w.Sum(w.Sigmoid(x)), x)
	require.NoError(t, err)
	assert.Equal(t, []float32{0.25}, w.value(grads[0]))

	d := dynamicWorkbench(t)
	assert.ErrorIs(t, errorOf(d.Sum(d.vector(1)).Backward()), ggml.ErrNoGradient, "no parameters")
}

func TestMisuseAfterFree(t *testing.T) {
	t.Run("context", func(t *testing.T) {
		w, weights := pooledWorkbench(t), pooledWorkbench(t)
		x := weights.ramp(2)
		g := w.graph(w.Neg(x))
		weights.Free()
		weights.Free()
		assert.ErrorIs(t, errorOf(x.GetF32()), ggml.ErrFreed)
		assert.ErrorIs(t, weights.Neg(x).Err(), ggml.ErrFreed)
		assert.ErrorIs(t, w.Neg(x).Err(), ggml.ErrFreed)
		assert.ErrorIs(t, w.GraphCompute(g), ggml.ErrFreed)
	})
	t.Run("buffer", func(t *testing.T) {
		w := noAllocWorkbench(t)
		y := w.Neg(w.zeros(ggml.TypeF32, 2))
		buffer, err := w.BackendAllocCtxTensors(w.cpu)
		require.NoError(t, err)
		g := w.graph(y)
		require.NoError(t, w.GraphCompute(g))
		buffer.Free()
		buffer.Free()
		assert.ErrorIs(t, w.GraphCompute(g), ggml.ErrFreed)
		assert.ErrorIs(t, errorOf(y.GetF32()), ggml.ErrFreed)
	})
	t.Run("allocator", func(t *testing.T) {
		w := noAllocWorkbench(t)
		a, y := w.gallocr(), w.Neg(w.zeros(ggml.TypeF32, 2))
		g := w.graph(y)
		require.NoError(t, a.AllocGraph(g))
		a.Free()
		a.Free()
		assert.ErrorIs(t, w.GraphCompute(g), ggml.ErrFreed)
		assert.ErrorIs(t, errorOf(y.GetF32()), ggml.ErrFreed)
	})
}

func TestMisuseOfAllocators(t *testing.T) {
	t.Run("inputs survive and intermediates are not read", func(t *testing.T) {
		w := noAllocWorkbench(t)
		x := w.zeros(ggml.TypeF32, 1)
		require.NoError(t, x.SetInput())
		square := w.Sqr(x)
		y := w.Neg(square)
		g := w.allocated(y)
		require.NoError(t, x.SetF32([]float32{3}))
		for range 2 {
			require.NoError(t, w.GraphCompute(g))
			assert.Equal(t, []float32{-9}, w.get(y))
		}
		assert.ErrorIs(t, errorOf(square.GetF32()), ggml.ErrStale)
	})
	t.Run("grown for another graph", func(t *testing.T) {
		w := noAllocWorkbench(t)
		a, x := w.gallocr(), w.zeros(ggml.TypeF32, 1)
		y := w.Sqr(x)
		small, large := w.graph(y), w.graph(w.Sqr(w.zeros(ggml.TypeF32, 1<<20)))
		require.NoError(t, a.AllocGraph(small))
		require.NoError(t, a.AllocGraph(large))
		assert.ErrorIs(t, w.GraphCompute(small), ggml.ErrStale)

		require.NoError(t, a.AllocGraph(small))
		require.NoError(t, x.SetF32([]float32{3}))
		require.NoError(t, w.GraphCompute(small))
		assert.Equal(t, []float32{9}, w.get(y))
	})
	t.Run("out of memory", func(t *testing.T) {
		w := noAllocWorkbench(t)
		g := w.graph(w.Neg(w.vast()))
		assert.ErrorIs(t, w.gallocr().AllocGraph(g), ggml.ErrNoMemory)
		assert.ErrorIs(t, w.sched().AllocGraph(g), ggml.ErrNoMemory)
		assert.ErrorIs(t, w.sched().Reserve(g), ggml.ErrNoMemory)
		assert.ErrorIs(t, errorOf(w.BackendAllocCtxTensors(w.cpu)), ggml.ErrNoMemory)
	})
	t.Run("work buffer out of memory", func(t *testing.T) {
		// ggml's plan has room for every token with every expert: 32 TiB here.
		const n = 1 << 21
		w := sizedWorkbench(t, 64<<20)
		many := w.zeros(ggml.TypeF32, 1, 1, n)
		assert.ErrorIs(t, w.try(w.MulMatID(many, many, w.zeros(ggml.TypeI32, 1, n))), ggml.ErrNoMemory)
	})
	t.Run("context that has its memory", func(t *testing.T) {
		w := pooledWorkbench(t)
		x := w.ramp(2)
		assert.ErrorIs(t, errorOf(w.BackendAllocCtxTensors(w.cpu)), ggml.ErrUnsupported)
		assert.Equal(t, []float32{1, 2}, w.get(x))
	})
}

func TestMisuseOfSchedulers(t *testing.T) {
	data, w := pooledWorkbench(t), noAllocWorkbench(t)
	x, s := data.vector(1), w.sched()

	long := w.chain(x, 5000)
	g := w.graph(long)
	require.NoError(t, s.AllocGraph(g), "a graph past ggml's default size")
	require.NoError(t, s.AllocGraph(g), "allocated twice")
	require.NoError(t, s.GraphCompute(g))
	assert.Equal(t, []float32{5001}, w.get(long))

	y := w.Neg(x)
	require.NoError(t, s.GraphCompute(w.graph(y)), "a new graph without a reset")
	assert.Equal(t, []float32{-1}, w.get(y))
}

func TestMisuseOfTheBLASBackend(t *testing.T) {
	blas, err := ggml.BackendInitByName("BLAS", "")
	if err != nil {
		t.Skip("the linked ggml has no BLAS backend:", err)
	}
	t.Cleanup(blas.Free)
	data, w := pooledWorkbench(t), noAllocWorkbench(t)
	x := data.ramp(2)
	assert.ErrorIs(t, blas.GraphCompute(data.graph(data.Add(x, x))), ggml.ErrUnsupported)

	y := w.Add(x, x)
	s, err := ggml.BackendSchedNew([]*ggml.Backend{blas})
	require.NoError(t, err)
	defer s.Free()
	require.NoError(t, s.GraphCompute(w.graph(y)), "a scheduler adds the CPU, last, for the ops that BLAS lacks")
	assert.Equal(t, []float32{2, 4}, w.get(y))
}
