package api

import (
	"errors"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// atEachLevel runs f in a dynamic context for each level of the accelerator that this processor has.
func atEachLevel(t *testing.T, f func(t *testing.T, w workbench)) {
	t.Helper()
	for name, level := range map[string]ggml.Accel{"portable": ggml.AccelPortable, "AVX2": ggml.AccelAVX2, "AVX-512": ggml.AccelAVX512} {
		t.Run(name, func(t *testing.T) { f(t, acceleratedWorkbench(t, level)) })
	}
}

func acceleratedWorkbench(t *testing.T, level ggml.Accel) workbench {
	t.Helper()
	cpu, err := ggml.BackendCPUInit(ggml.Accelerator(level))
	if errors.Is(err, ggml.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(cpu.Free)
	c, err := ggml.Init(0, ggml.Dynamic(cpu))
	require.NoError(t, err)
	t.Cleanup(c.Free)
	return workbench{c, t, cpu}
}

// filled returns a tensor of one value. Equal terms are the worst case of a sum, since all round the same way.
func (w workbench) filled(value float32, ne ...int) *ggml.Tensor {
	ne = append(ne, 1, 1, 1)
	return w.Repeat4D(w.vector(value), ne[0], ne[1], ne[2], ne[3])
}

// gradient returns that of the sum of f's result, times a tenth, at a parameter of ones.
func (w workbench) gradient(f func(x *ggml.Tensor) *ggml.Tensor, ne ...int) *ggml.Tensor {
	ne = append(ne, 1, 1, 1)
	x := w.param(slices.Repeat([]float32{1}, ne[0]*ne[1]*ne[2]*ne[3])...)
	grads, err := w.Grad(w.Scale(w.Sum(f(w.Reshape4D(x, ne[0], ne[1], ne[2], ne[3]))), 0.1), x)
	require.NoError(w.tb, err)
	return grads[0]
}

func (w workbench) lastOf(t *ggml.Tensor) *ggml.Tensor {
	return w.View1D(t, 1, t.Nbytes()-t.Nb()[0])
}

// oneRow returns a sparse row of n tenths.
func (w workbench) oneRow(n int) *ggml.Sparse {
	columns := make([]int, n)
	for i := range columns {
		columns[i] = i
	}
	s, err := w.NewCSR(1, n, []int{0, n}, columns, slices.Repeat([]float32{0.1}, n))
	require.NoError(w.tb, err)
	return s
}

func TestLongSumsKeepTheirPrecision(t *testing.T) {
	const side = 1 << 10
	const n = side * side
	type T = ggml.Tensor
	cases := map[string]struct {
		build func(w workbench) *T
		want  float64 // of every element
	}{
		"global average": {func(w workbench) *T {
			return w.Pool2D(w.filled(0.1, side, side), ggml.OpPoolAvg, side, side, 1, 1, 0, 0)
		}, 0.1},
		"tall average": {func(w workbench) *T { return w.Pool2D(w.filled(0.1, 2, n/8), ggml.OpPoolAvg, 1, n/8, 1, 1, 0, 0) }, 0.1},
		"row average":  {func(w workbench) *T { return w.Pool1D(w.filled(0.1, n), ggml.OpPoolAvg, n, n, 0) }, 0.1},
		"F16 average": {func(w workbench) *T {
			return w.Pool1D(w.Cast(w.filled(1+0x1p-10, n), ggml.TypeF16), ggml.OpPoolAvg, n, n, 0)
		}, 1 + 0x1p-10},
		"gradient of overlapping averages": {func(w workbench) *T {
			return w.gradient(func(x *T) *T { return w.Pool1D(x, ggml.OpPoolAvg, n/8, 1, n/8-1) }, 1)
		}, 0.1 * n / 8},
		"running sum":        {func(w workbench) *T { return w.lastOf(w.Cumsum(w.filled(0.1, n))) }, 0.1 * n},
		"its gradient's end": {func(w workbench) *T { return w.lastOf(w.gradient(w.Cumsum, n)) }, 0.1},
		"sum of F16": {func(w workbench) *T {
			return w.Cast(w.Sum(w.Cast(w.filled(0x1p-7+0x1p-17, 4*n), ggml.TypeF16)), ggml.TypeF32)
		}, 32800},
		"sum of BF16": {func(w workbench) *T {
			return w.Cast(w.Sum(w.Cast(w.filled(1+0x1p-7, 4*n), ggml.TypeBF16)), ggml.TypeF32)
		}, 4*n + n/32},
		"gradient of a bias": {func(w workbench) *T { return w.gradient(func(b *T) *T { return w.Add(w.filled(0, 3, n), b) }, 3) }, 0.1 * n},
		"sum of tiles":       {func(w workbench) *T { return w.RepeatBack(w.filled(0.1, 2*side, 2*side), w.filled(0, 2, 2)) }, 0.1 * n},
		"gradient of one entry": {func(w workbench) *T {
			return w.GetRowsBack(w.filled(0.1, 2, n), w.Cast(w.filled(0, n), ggml.TypeI32), w.filled(0, 2))
		}, 0.1 * n},
		"dot product":    {func(w workbench) *T { return w.MulMat(w.filled(0.1, 4*n), w.filled(1, 4*n)) }, 0.4 * n},
		"outer products": {func(w workbench) *T { return w.OutProd(w.filled(0.1, 2, 4*n), w.filled(1, 1, 4*n)) }, 0.4 * n},
		"sparse product": {func(w workbench) *T { return w.SpMM(w.oneRow(n/4), w.filled(1, 3, n/4)) }, 0.1 * n / 4},
		"gradient of a sparse value": {func(w workbench) *T {
			return w.gradient(func(v *T) *T { return w.SpMM(w.oneRow(1).WithValues(v), w.filled(1, 4*n)) }, 1)
		}, 0.4 * n},
		"softmax":             {func(w workbench) *T { return w.Mean(w.SoftMax(w.filled(0.1, 3*n))) }, 1.0 / (3 * n)},
		"gradient of softmax": {func(w workbench) *T { return w.Mean(w.SoftMaxExtBack(w.filled(1, 2*n), w.filled(0.1, 2*n), 1, 0)) }, 0.1 * (1 - 0.2*n)},
		"cross-entropy":       {func(w workbench) *T { return w.CrossEntropyLoss(w.filled(0, 2, n/4), w.filled(0.5, 2, n/4)) }, math.Ln2},
		"convolution":         {func(w workbench) *T { return w.Conv1D(w.filled(0.1, 2, n/2), w.filled(1, 3, n/2), 1, 0, 1) }, 0.1 * n},
		"gradient of a kernel": {func(w workbench) *T {
			return w.gradient(func(k *T) *T { return w.Conv1D(k, w.filled(1, 1, 1, n/2), 1, 0, 1) }, 1)
		}, 0.1 * n / 2},
	}
	atEachLevel(t, func(t *testing.T, w workbench) {
		for name, c := range cases {
			for _, got := range w.get(c.build(w)) {
				assert.InEpsilon(t, c.want, got, 5e-5, name)
			}
		}
	})
}

// The portable level is told apart by its rounding: on amd64 it has no fused multiply-add.
func TestSparseProductsKeepToTheBackendsLevel(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("there is only one level")
	}
	const x = 1 + 0x1p-12 // its square needs one bit more than there is
	for level, want := range map[ggml.Accel]float32{ggml.AccelOff: 0x1p-11, ggml.AccelPortable: 0x1p-11, ggml.AccelAVX2: 0x1p-11 + 0x1p-24} {
		w := acceleratedWorkbench(t, level)
		s, err := w.NewCSR(1, 2, []int{0, 2}, []int{0, 1}, []float32{-1, x})
		require.NoError(t, err)
		assert.Equal(t, []float32{want}, w.get(w.SpMM(s, w.matrix(1, 2, 1, x))), "level %d", level)
	}
}
