package cuda_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/gputest"
)

type (
	tensor  = *ggml.Tensor
	tensors = []*ggml.Tensor
)

func openGPU(tb testing.TB, opts ...ggml.CUDAOption) *ggml.Backend {
	tb.Helper()
	b, err := ggml.BackendCUDAInit(0, opts...)
	gputest.Require(tb, err)
	tb.Cleanup(b.Free)
	return b
}

// openCPU returns the reference: ggml's own kernels.
func openCPU(tb testing.TB) *ggml.Backend {
	tb.Helper()
	b, err := ggml.BackendCPUInit(ggml.Accelerator(ggml.AccelOff))
	require.NoError(tb, err)
	tb.Cleanup(b.Free)
	return b
}

// maker builds one graph on seeded inputs, the same on every backend.
type maker struct {
	*ggml.Context // for the nodes

	tb     testing.TB
	leaves *ggml.Context
	random *rand.Rand
	fills  []func() error

	reference bool // the graph is for the CPU
}

func newMaker(tb testing.TB) *maker {
	tb.Helper()
	m := &maker{tb: tb, random: rand.New(rand.NewPCG(5, 8))}
	for _, c := range []**ggml.Context{&m.Context, &m.leaves} {
		var err error
		*c, err = ggml.Init(1<<22, ggml.NoAlloc())
		require.NoError(tb, err)
		tb.Cleanup((*c).Free)
	}
	return m
}

func (m *maker) noise(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = m.random.Float32()*4 - 2
	}
	return values
}

// holding makes a leaf with the given values, stored as type t.
func (m *maker) holding(t ggml.Type, values []float32, ne ...int) tensor {
	leaf := m.leaves.NewTensor(t, len(ne), ne)
	fill := func() error { return leaf.SetF32(values) }
	if t != ggml.TypeF32 {
		stored, err := ggml.QuantizeChunk(t, values, len(values)/ne[0], ne[0])
		require.NoError(m.tb, err)
		fill = func() error { return leaf.SetData(stored, 0) }
	}
	m.fills = append(m.fills, fill)
	return leaf
}

func count(ne []int) int {
	n := 1
	for _, size := range ne {
		n *= size
	}
	return n
}

// typed makes a leaf of values in [-2, 2).
func (m *maker) typed(t ggml.Type, ne ...int) tensor { return m.holding(t, m.noise(count(ne)), ne...) }

func (m *maker) f32(ne ...int) tensor { return m.typed(ggml.TypeF32, ne...) }

func (m *maker) ints(values []int32, ne ...int) tensor {
	leaf := m.leaves.NewTensor(ggml.TypeI32, len(ne), ne)
	m.fills = append(m.fills, func() error { return leaf.SetI32(values) })
	return leaf
}

func (m *maker) indices(limit int, ne ...int) tensor {
	values := make([]int32, count(ne))
	for i := range values {
		values[i] = m.random.Int32N(int32(limit))
	}
	return m.ints(values, ne...)
}

// gradients returns y and the gradients of a random weighting of it.
func (m *maker) gradients(y tensor, wrt ...tensor) tensors {
	shape := y.Shape()
	grads, err := m.Grad(m.Sum(m.Mul(y, m.f32(shape[:]...))), wrt...)
	require.NoError(m.tb, err)
	return append(grads, y)
}

// place gives the leaves memory on b, and their values.
func (m *maker) place(b *ggml.Backend) {
	if len(m.fills) > 0 {
		buffer, err := m.leaves.BackendAllocCtxTensors(b)
		require.NoError(m.tb, err)
		m.tb.Cleanup(buffer.Free)
	}
	m.refill()
}

func (m *maker) refill() {
	for _, fill := range m.fills {
		require.NoError(m.tb, fill())
	}
}

func (m *maker) graph(b *ggml.Backend, outputs ...tensor) *ggml.Graph {
	m.place(b)
	return m.allocated(b, outputs...)
}

// allocated gives the nodes the reused memory of an allocator, under which they can be fused.
func (m *maker) allocated(b *ggml.Backend, outputs ...tensor) *ggml.Graph {
	g, err := m.BuildForwardExpand(outputs...)
	require.NoError(m.tb, err)
	allocator, err := ggml.GallocrNew(ggml.GallocrOn(b))
	require.NoError(m.tb, err)
	m.tb.Cleanup(allocator.Free)
	require.NoError(m.tb, allocator.AllocGraph(g))
	return g
}

func converted[E int32 | int64 | float32](tb testing.TB, t tensor) []float64 {
	raw := make([]E, t.Nelements())
	require.NoError(tb, t.GetData(raw, 0))
	values := make([]float64, len(raw))
	for i, v := range raw {
		values[i] = float64(v)
	}
	return values
}

func valuesOf(tb testing.TB, t tensor) []float64 {
	switch t.Type() {
	case ggml.TypeI32:
		return converted[int32](tb, t)
	case ggml.TypeI64:
		return converted[int64](tb, t)
	default:
		return converted[float32](tb, t)
	}
}

// Tolerances, relative to the size of an element plus that of a typical one.
const (
	tight   = 2e-5
	halfish = 4e-3 // a result or, on the CPU, an intermediate is rounded to F16
	coarse  = 4e-2 // the same for BF16, or for activations that the CPU quantizes
)

func requireClose(tb testing.TB, want, got []float64, tolerance float64, what string) {
	tb.Helper()
	require.Len(tb, got, len(want), what)
	var typical float64
	for _, v := range want {
		if v-v == 0 {
			typical += math.Abs(v) / float64(len(want))
		}
	}
	for i, v := range want {
		same := v == got[i] || math.IsNaN(v) && math.IsNaN(got[i])
		if !same && !(math.Abs(v-got[i]) <= tolerance*(math.Abs(v)+typical) && v-v == 0) {
			tb.Fatalf("%s: element %d of %d is %v, not %v", what, i, len(want), got[i], v)
		}
	}
}

// suite compares graphs on the GPU with the same on the CPU.
type suite struct {
	*testing.T
	cpu, gpu *ggml.Backend
}

func newSuite(t *testing.T) suite { return suite{T: t, gpu: openGPU(t), cpu: openCPU(t)} }

// all checks the outputs of a graph when it is launched, captured and replayed. The last two must repeat the first exactly.
func (s suite) all(name string, tolerance float64, build func(*maker) tensors) {
	s.Run(name, func(t *testing.T) {
		reference, m := newMaker(t), newMaker(t)
		reference.reference = true
		want, got := build(reference), build(m)
		require.NoError(t, s.cpu.GraphCompute(reference.graph(s.cpu, want...)))
		g := m.graph(s.gpu, got...)
		first := make([][]float64, len(got))
		for run := range 3 {
			require.NoError(t, s.gpu.GraphCompute(g))
			for i, output := range got {
				if run == 0 {
					first[i] = valuesOf(t, output)
					requireClose(t, valuesOf(t, want[i]), first[i], tolerance, output.String())
				} else {
					requireClose(t, first[i], valuesOf(t, output), 0, "replayed "+output.String())
				}
			}
			m.refill()
		}
	})
}

func (s suite) one(name string, tolerance float64, build func(*maker) tensor) {
	s.all(name, tolerance, func(m *maker) tensors { return tensors{build(m)} })
}

// layouts each make a tensor of shape ne.
var layouts = map[string]func(m *maker, t ggml.Type, ne [4]int) tensor{
	"contiguous": func(m *maker, t ggml.Type, ne [4]int) tensor { return m.typed(t, ne[:]...) },
	"transposed": func(m *maker, t ggml.Type, ne [4]int) tensor {
		return m.Transpose(m.typed(t, ne[1], ne[0], ne[2], ne[3]))
	},
	"permuted": func(m *maker, t ggml.Type, ne [4]int) tensor {
		return m.Permute(m.typed(t, ne[0], ne[2], ne[1], ne[3]), 0, 2, 1, 3)
	},
	"padded": func(m *maker, t ggml.Type, ne [4]int) tensor {
		whole := m.typed(t, ne[0]+4, ne[1]+1, ne[2], ne[3])
		nb := whole.Nb()
		return m.View4D(whole, ne[0], ne[1], ne[2], ne[3], nb[1], nb[2], nb[3], nb[0])
	},
}

var floatTolerance = map[ggml.Type]float64{ggml.TypeF32: tight, ggml.TypeF16: halfish, ggml.TypeBF16: coarse}

// sweep checks an op on every floating type and layout for which it can be built.
func (s suite) sweep(name string, tolerance float64, op func(m *maker, x tensor) tensor) {
	for t, least := range floatTolerance {
		for layout, make := range layouts {
			for _, ne := range [][4]int{{6, 5, 3, 2}, {264, 4, 2, 1}} {
				build := func(m *maker) tensor { return op(m, make(m, t, ne)) }
				probe := build(newMaker(s.T))
				if err := probe.Err(); (t != ggml.TypeF32 || layout != "contiguous") && (errors.Is(err, ggml.ErrType) || errors.Is(err, ggml.ErrShape)) {
					continue
				}
				s.one(name+"/"+probe.String()+"/"+t.String()+"/"+layout, max(tolerance, least), build)
			}
		}
	}
}
