package ggml_test

// The 21 cases of ggmlR's test of its CPU backend.

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// onBackend follows ggmlR's steps: a context switched to no-alloc, one buffer
// for all its tensors, data set through the backend, and a graph run on it.
type onBackend struct {
	*ggml.Context
	t    *testing.T
	cpu  *ggml.Backend
	data map[*ggml.Tensor][]float32
}

func newOnBackend(t *testing.T) onBackend {
	t.Helper()
	cpu, err := ggml.BackendCPUInit()
	require.NoError(t, err)
	t.Cleanup(cpu.Free)
	c := newPooled(t)
	require.NoError(t, c.SetNoAlloc(true))
	return onBackend{c, t, cpu, make(map[*ggml.Tensor][]float32)}
}

func newPooled(t *testing.T) *ggml.Context {
	t.Helper()
	c, err := ggml.Init(64 << 20)
	require.NoError(t, err)
	t.Cleanup(c.Free)
	return c
}

// counting returns first, first+step, ... up to n values.
func counting(n int, first, step float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = first + step*float32(i)
	}
	return values
}

func (o onBackend) input(values ...float32) *ggml.Tensor {
	t := o.NewTensor1D(ggml.TypeF32, len(values))
	o.data[t] = values
	return t
}

func (o onBackend) input2D(ne0, ne1 int, values []float32) *ggml.Tensor {
	t := o.NewTensor2D(ggml.TypeF32, ne0, ne1)
	o.data[t] = values
	return t
}

func (o onBackend) run(result *ggml.Tensor) []float32 {
	o.t.Helper()
	buffer, err := o.BackendAllocCtxTensors(o.cpu)
	require.NoError(o.t, err)
	o.t.Cleanup(buffer.Free)
	for t, values := range o.data {
		require.NoError(o.t, t.SetData(values, 0))
	}
	g, err := o.BuildForwardExpand(result)
	require.NoError(o.t, err)
	require.NoError(o.t, o.cpu.GraphCompute(g))
	output := make([]float32, result.Nelements())
	require.NoError(o.t, result.GetData(output, 0))
	return output
}

func mapped(values []float32, f func(float64) float64) []float64 {
	out := make([]float64, len(values))
	for i, v := range values {
		out[i] = f(float64(v))
	}
	return out
}

func timesSigmoid(x float64) float64 { return x / (1 + math.Exp(-x)) }

func TestBackendCPUInit(t *testing.T) {
	b, err := ggml.BackendCPUInit()
	require.NoError(t, err)
	defer b.Free()
	assert.Equal(t, ggml.DeviceTypeCPU, b.GetDevice().Type())
}

func TestBackendName(t *testing.T) {
	assert.Equal(t, "CPU", newOnBackend(t).cpu.Name())
}

func TestBackendCPUSetNThreads(t *testing.T) {
	b := newOnBackend(t).cpu
	for _, n := range []int{1, 4, 8} {
		require.NoError(t, b.CPUSetNThreads(n))
	}
	require.ErrorIs(t, b.CPUSetNThreads(-1), ggml.ErrShape)
}

func TestBackendFree(t *testing.T) {
	b, err := ggml.BackendCPUInit()
	require.NoError(t, err)
	b.Free()
	b.Free()
	require.ErrorIs(t, b.Err(), ggml.ErrFreed)
}

func TestBackendAdd(t *testing.T) {
	o := newOnBackend(t)
	assert.Equal(t, []float32{11, 22, 33, 44, 55}, o.run(o.Add(o.input(1, 2, 3, 4, 5), o.input(10, 20, 30, 40, 50))))
}

func TestBackendSub(t *testing.T) {
	o := newOnBackend(t)
	assert.Equal(t, []float32{9, 18, 27, 36, 45}, o.run(o.Sub(o.input(10, 20, 30, 40, 50), o.input(1, 2, 3, 4, 5))))
}

func TestBackendMul(t *testing.T) {
	o := newOnBackend(t)
	assert.Equal(t, []float32{2, 6, 12, 20, 30}, o.run(o.Mul(o.input(1, 2, 3, 4, 5), o.input(2, 3, 4, 5, 6))))
}

func TestBackendDiv(t *testing.T) {
	o := newOnBackend(t)
	assert.Equal(t, []float32{5, 5, 6, 5, 5}, o.run(o.Div(o.input(10, 20, 30, 40, 50), o.input(2, 4, 5, 8, 10))))
}

func TestBackendOnSeveralThreads(t *testing.T) {
	for _, n := range []int{10_000, 1 << 20} { // only the second is large enough to be given the threads
		o := newOnBackend(t)
		require.NoError(t, o.cpu.CPUSetNThreads(4))
		sum := o.run(o.Add(o.input(counting(n, 1, 1)...), o.input(counting(n, float32(n), -1)...)))
		assert.Equal(t, slices.Repeat([]float32{float32(n + 1)}, n), sum)
	}
}

func TestBackendChain(t *testing.T) {
	o := newOnBackend(t)
	assert.Equal(t, []float32{3, 1, 0, 1, 3}, o.run(o.Sqrt(o.Sqr(o.input(-3, -1, 0, 1, 3)))))
}

func TestBackendMulMat(t *testing.T) {
	o := newOnBackend(t)
	product := o.MulMat(o.input2D(4, 3, counting(12, 1, 0)), o.input2D(4, 2, counting(8, 1, 0)))
	assert.Equal(t, []float32{4, 4, 4, 4, 4, 4}, o.run(product))
	assert.Equal(t, [4]int{3, 2, 1, 1}, product.Shape())
}

func TestBackendRMSNorm(t *testing.T) {
	o, x := newOnBackend(t), []float32{1, 2, 3, 4}
	want := mapped(x, func(v float64) float64 { return v / math.Sqrt(30.0/4+1e-5) })
	assert.InDeltaSlice(t, want, o.run(o.RMSNorm(o.input(x...), 1e-5)), 1e-6)
}

func TestBackendSoftMax(t *testing.T) {
	o, x := newOnBackend(t), []float32{1, 2, 3, 4, 5}
	total := math.E * (math.Exp(5) - 1) / (math.E - 1)
	assert.InDeltaSlice(t, mapped(x, func(v float64) float64 { return math.Exp(v) / total }), o.run(o.SoftMax(o.input(x...))), 1e-6)
}

func TestBackendAdd2D(t *testing.T) {
	o := newOnBackend(t)
	assert.Equal(t, counting(12, 11, 1), o.run(o.Add(o.input2D(4, 3, counting(12, 1, 1)), o.input2D(4, 3, counting(12, 10, 0)))))
}

func TestBackendTranspose(t *testing.T) {
	o := newOnBackend(t)
	transposed := o.Transpose(o.input2D(3, 4, counting(12, 1, 1)))
	assert.Equal(t, []float32{1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12}, o.run(transposed))
	assert.Equal(t, [4]int{4, 3, 1, 1}, transposed.Shape())
}

func TestBackendGelu(t *testing.T) {
	o, x := newOnBackend(t), []float32{-2, -1, 0, 1, 2}
	want := mapped(x, func(v float64) float64 { return v / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(v+0.044715*v*v*v))) })
	assert.InDeltaSlice(t, want, o.run(o.Gelu(o.input(x...))), 1e-3) // ggml's kernel is a half-precision table
}

func TestBackendSilu(t *testing.T) {
	o, x := newOnBackend(t), []float32{-2, -1, 0, 1, 2}
	assert.InDeltaSlice(t, mapped(x, timesSigmoid), o.run(o.Silu(o.input(x...))), 1e-6)
}

func TestBackendRelu(t *testing.T) {
	o := newOnBackend(t)
	assert.Equal(t, []float32{0, 0, 0, 1, 2}, o.run(o.Relu(o.input(-2, -1, 0, 1, 2))))
}

func TestBackendAgreesWithContext(t *testing.T) {
	c := newPooled(t)
	x := c.NewTensor1D(ggml.TypeF32, 5)
	require.NoError(t, x.SetF32([]float32{1, 2, 3, 4, 5}))
	squares := evaluate(c, c.Sqr(x))
	assert.Equal(t, []float32{1, 4, 9, 16, 25}, squares)

	o := newOnBackend(t)
	assert.Equal(t, squares, o.run(o.Sqr(o.input(1, 2, 3, 4, 5))))
}

func TestBackendSwiglu(t *testing.T) {
	o, x := newOnBackend(t), counting(256, -2, 4.0/255)
	want := mapped(x[:128], timesSigmoid)
	for i, gate := range x[128:] {
		want[i] *= float64(gate)
	}
	got := o.run(o.Swiglu(o.input(x...)))
	require.Len(t, got, 128)
	assert.InDeltaSlice(t, want, got, 1e-6)
}

func TestBackendGraphWithoutOps(t *testing.T) {
	o := newOnBackend(t)
	assert.Equal(t, make([]float32, 5), o.run(o.NewTensor1D(ggml.TypeF32, 5)))
}
