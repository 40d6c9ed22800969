package cuda_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// bundle/peer.py has the same cases, under the same names, in PyTorch.

// measure times calls that are queued one after another, and waits at the end.
func measure(b *testing.B, name string, gpu *ggml.Backend, call func() error) {
	b.Helper()
	repeat := func(b *testing.B, n int) {
		for range n {
			if err := call(); err != nil {
				b.Fatal(err)
			}
		}
		require.NoError(b, gpu.Synchronize())
	}
	repeat(b, 20)
	b.Run(name, func(b *testing.B) { repeat(b, b.N) })
}

func BenchmarkBLAS(b *testing.B) {
	gpu := openGPU(b)
	for _, n := range []int{64, 1024, 4096} {
		m := newMaker(b)
		x, y, out := m.f32(n, n), m.f32(n, n), m.f32(n, n)
		m.place(gpu)
		measure(b, fmt.Sprint("sgemm_", n), gpu, func() error { return gpu.SgemmAsync(1, x, y, 0, out) })
	}
	const n = 8192
	m := newMaker(b)
	a, x, y := m.f32(n, n), m.f32(n), m.f32(n)
	m.place(gpu)
	// PyTorch's matrices are row-major, so its mv is the transposed product here.
	measure(b, "sgemv_8192", gpu, func() error { return gpu.SgemvAsync(1, ggml.Trans(a), x, 0, y) })
	measure(b, "sger_8192", gpu, func() error { return gpu.SgerAsync(1e-3, x, y, a) })
}

func BenchmarkSpMM(b *testing.B) {
	const nodes, entries, features = 200_000, 4_000_000, 128
	gpu := openGPU(b)
	for _, graph := range []struct {
		name  string
		power float64
	}{{"uniform", 1}, {"skewed", 3}} {
		m := newMaker(b)
		ends := func() []int {
			ends := make([]int, entries)
			for i := range ends {
				ends[i] = int(nodes*math.Pow(m.random.Float64(), graph.power)) * 7919 % nodes
			}
			return ends
		}
		matrix, err := m.leaves.NewCOO(nodes, nodes, ends(), ends(), m.noise(entries))
		require.NoError(b, err)
		x := m.f32(features, nodes)
		y := m.SpMM(matrix, x)
		all := m.gradients(y, matrix.Values(), x)
		m.place(gpu)
		forward, both := m.allocated(gpu, m.SpMM(matrix, x)), m.allocated(gpu, all...)
		measure(b, graph.name, gpu, func() error { return gpu.GraphComputeAsync(forward) })
		measure(b, graph.name+"_gradients", gpu, func() error { return gpu.GraphComputeAsync(both) })
	}
}
