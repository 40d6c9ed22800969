package ggml

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml/internal/program"
	"github.com/ggml/ggml/internal/test/testenv"
)

// grid is a float64 array in ggml's order, from which the tests of the accelerator work out their expected values.
type grid struct {
	ne     [4]int
	values []float64
}

func newGrid(ne [4]int, f func(i [4]int) float64) grid {
	g := grid{ne, make([]float64, ne[0]*ne[1]*ne[2]*ne[3])}
	g.each(func(i [4]int, _ float64) { *g.ref(i) = f(i) })
	return g
}

func zeroGrid(ne [4]int) grid { return newGrid(ne, func([4]int) float64 { return 0 }) }

// ref repeats the grid along every dimension.
func (g grid) ref(i [4]int) *float64 {
	return &g.values[i[0]%g.ne[0]+g.ne[0]*(i[1]%g.ne[1]+g.ne[1]*(i[2]%g.ne[2]+g.ne[2]*(i[3]%g.ne[3])))]
}

func (g grid) at(i [4]int) float64 { return *g.ref(i) }

func (g grid) each(f func(i [4]int, v float64)) {
	ne := g.ne
	for n, v := range g.values {
		f([4]int{n % ne[0], n / ne[0] % ne[1], n / ne[0] / ne[1] % ne[2], n / ne[0] / ne[1] / ne[2]}, v)
	}
}

// row returns the row that holds element i.
func (g grid) row(i [4]int) []float64 {
	start := g.ne[0] * (i[1]%g.ne[1] + g.ne[1]*(i[2]%g.ne[2]+g.ne[2]*(i[3]%g.ne[3])))
	return g.values[start : start+g.ne[0]]
}

// mapRows replaces each row with f's, which is given the index of its first element.
func (g grid) mapRows(f func(i [4]int, row []float64) []float64) grid {
	out := zeroGrid(g.ne)
	g.each(func(i [4]int, _ float64) {
		if i[0] == 0 {
			copy(out.row(i), f(i, slices.Clone(g.row(i))))
		}
	})
	return out
}

// A trial is one random graph. Its operands may hold NaN and infinities; then plain ggml is the only reference.
type trial struct {
	*Context
	t        *rapid.T
	random   *rand.Rand
	spread   float64 // operands are uniform in ±spread
	specials bool
	ours     bool // the portable level has kernels of its own for the graph
	inputs   map[*Tensor][]byte
	outputs  []expectation

	limits
}

// limits are the errors allowed against float64 and against plain ggml, as fractions of |expected| + floor.
type limits struct{ floor, tolerance, plainTolerance float64 }

type expectation struct {
	tensor *Tensor
	want   grid
	limits
}

// expect adds an output, under the current limits.
func (r *trial) expect(t *Tensor, want grid) {
	require.NoError(r.t, t.Err())
	require.Equal(r.t, want.ne, t.Shape())
	r.outputs = append(r.outputs, expectation{t, want, r.limits})
}

// of2 applies op to a and b, or to contiguous copies if it refuses their layout.
func (r *trial) of2(op func(a, b *Tensor) *Tensor, a, b *Tensor) *Tensor {
	if t := op(a, b); !errors.Is(t.Err(), ErrShape) {
		return t
	}
	return op(r.Cont(a), r.Cont(b))
}

func (r *trial) of(op func(*Tensor) *Tensor, a *Tensor) *Tensor {
	return r.of2(func(a, _ *Tensor) *Tensor { return op(a) }, a, a)
}

// pick returns a number from low to high. Unlike rapid's, it favours no part of the range.
func (r *trial) pick(low, high int) int { return low + r.random.IntN(high-low+1) }

func (r *trial) coin() bool { return r.pick(0, 1) == 0 }

// size is 1, small or up to limit, about equally often.
func (r *trial) size(limit int) int {
	return r.pick(1, []int{1, min(limit, 20), min(limit, 70), limit}[r.pick(0, 3)])
}

func (r *trial) shape() [4]int { return [4]int{r.size(200), r.size(24), r.size(3), r.size(3)} }

func (r *trial) value() float32 {
	if r.specials && r.pick(0, 150) == 0 {
		return float32([]float64{math.NaN(), math.Inf(1), math.Inf(-1), 0}[r.pick(0, 3)])
	}
	return float32((2*r.random.Float64() - 1) * r.spread)
}

func (r *trial) leaf(typ Type, ne [4]int, value func() float32) *Tensor {
	t := r.NewTensor4D(typ, ne[0], ne[1], ne[2], ne[3])
	var data []byte
	for range t.Nelements() {
		switch typ {
		case TypeF16:
			data = binary.NativeEndian.AppendUint16(data, truncatedToF16(value()))
		case TypeBF16:
			data = binary.NativeEndian.AppendUint16(data, uint16(math.Float32bits(value())>>16))
		default:
			data = binary.NativeEndian.AppendUint32(data, math.Float32bits(value()))
		}
	}
	require.NoError(r.t, t.SetData(data, 0))
	r.inputs[t] = data
	return t
}

// truncatedToF16 keeps NaN and the infinities, and is roughly right for other values of moderate size.
func truncatedToF16(x float32) uint16 {
	bits := math.Float32bits(x)
	exponent := min(max(int(bits>>23&0xff)-112, 0), 31)
	return uint16(bits>>16&0x8000 | uint32(exponent)<<10 | bits>>13&0x3ff)
}

func (r *trial) read(t *Tensor) grid {
	if t.Type() != TypeF32 {
		return newGrid(t.Shape(), func(i [4]int) float64 {
			v, err := t.GetF32Nd(i[0], i[1], i[2], i[3])
			if err != nil {
				r.t.Fatal(err)
			}
			return float64(v)
		})
	}
	values, err := t.GetF32()
	require.NoError(r.t, err)
	g := grid{t.Shape(), make([]float64, len(values))}
	for i, v := range values {
		g.values[i] = float64(v)
	}
	return g
}

func (r *trial) packed(typ Type, ne [4]int) (*Tensor, grid) {
	t := r.leaf(typ, ne, r.value)
	return t, r.read(t)
}

// operand is contiguous, or a view with gaps between its rows, or one whose dimensions are permuted as well.
func (r *trial) operand(typ Type, ne [4]int) (*Tensor, grid) {
	layout := r.pick(0, 3)
	if layout == 0 {
		return r.packed(typ, ne)
	}
	axes := [][]int{{0, 1, 2, 3}, {1, 0, 2, 3}, r.random.Perm(4)}[layout-1]
	stored := [4]int{ne[axes[0]], ne[axes[1]], ne[axes[2]], ne[axes[3]]}
	gap := r.pick(0, 2)
	base := r.leaf(typ, [4]int{stored[0] + gap, stored[1] + r.pick(0, 1), stored[2], stored[3]}, r.value)
	nb := base.Nb()
	view := r.View4D(base, stored[0], stored[1], stored[2], stored[3], nb[1], nb[2], nb[3], gap*nb[0])
	t := r.Permute(view, axes[0], axes[1], axes[2], axes[3])
	return t, r.read(t)
}

// run computes the graph from fresh inputs, over results that hold nonsense.
func (r *trial) run(b *Backend, g *Graph) []grid {
	for _, out := range r.outputs {
		if out.tensor.IsContiguous() {
			require.NoError(r.t, out.tensor.SetData(bytes.Repeat([]byte{0x77}, out.tensor.Nbytes()), 0))
		}
	}
	for t, data := range r.inputs {
		require.NoError(r.t, t.SetData(data, 0))
	}
	require.NoError(r.t, b.GraphCompute(g))
	results := make([]grid, len(r.outputs))
	for i, out := range r.outputs {
		results[i] = r.read(out.tensor)
	}
	return results
}

func (r *trial) compare(got, want grid, tolerance, floor float64, what string) {
	for n, x := range got.values {
		y := want.values[n]
		near := !math.IsInf(y, 0) && math.Abs(x-y) <= tolerance*(math.Abs(y)+floor)
		if !near && x != y && (!math.IsNaN(x) || !math.IsNaN(y)) {
			r.t.Fatalf("%s: element %d of %v is %v, not %v", what, n, got.ne, x, y)
		}
	}
}

// acceleratedBackends returns a backend for each level that this processor has.
func acceleratedBackends(t testing.TB) map[string]*Backend {
	backends := map[string]*Backend{}
	for name, level := range map[string]Accel{"portable": AccelPortable, "AVX2": AccelAVX2, "AVX-512": AccelAVX512} {
		b, err := BackendCPUInit(Accelerator(level))
		if errors.Is(err, ErrUnsupported) {
			t.Logf("not testing %s: %v", name, err)
			continue
		}
		require.NoError(t, err)
		t.Cleanup(b.Free)
		backends[name] = b
	}
	return backends
}

// checkKernels holds the random graphs of build to their expected values and to plain
// ggml's at every level, and requires the same bits from one thread as from several.
func checkKernels(t *testing.T, build func(r *trial)) {
	plain, err := BackendCPUInit(Accelerator(AccelOff), Threads(1))
	require.NoError(t, err)
	defer plain.Free()
	backends := acceleratedBackends(t)

	testenv.FixSeed(t)
	rapid.Check(t, func(t *rapid.T) {
		c, err := Init(64 << 20)
		require.NoError(t, err)
		defer c.Free()
		r := &trial{
			Context: c, t: t, random: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), inputs: map[*Tensor][]byte{},
			spread: 2, limits: limits{floor: 1, tolerance: 2e-6, plainTolerance: 2e-5},
		}
		r.specials = r.pick(0, 3) == 0
		build(r)
		r.check(plain, backends)
	})
}

// checkFewKernels is checkKernels for large graphs: it builds one for every so many trials.
func checkFewKernels(t *testing.T, build func(r *trial)) {
	checkKernels(t, func(r *trial) {
		if r.pick(0, 7) == 0 {
			build(r)
		}
	})
}

func (r *trial) check(plain *Backend, backends map[string]*Backend) {
	var outputs []*Tensor
	for _, out := range r.outputs {
		outputs = append(outputs, out.tensor)
	}
	// A small graph would get one thread whatever the backend has.
	ballast := r.Sqr(r.NewTensor1D(TypeF32, program.HeavyGraph))
	g, err := r.BuildForwardExpand(append(outputs, ballast)...)
	require.NoError(r.t, err)

	fromPlain := r.run(plain, g)
	threads := r.pick(2, 5)
	for name, b := range backends {
		require.NoError(r.t, b.CPUSetNThreads(1))
		alone := r.run(b, g)
		require.NoError(r.t, b.CPUSetNThreads(threads))
		for i, got := range r.run(b, g) {
			out := r.outputs[i]
			what := fmt.Sprintf("%s, output %d (%v) on %d threads, against ", name, i, out.tensor, threads)
			r.compare(got, fromPlain[i], out.plainTolerance, out.floor, what+"plain ggml")
			if name == "portable" && !r.ours { // much of it is ggml's own, with ggml's accuracy
				continue
			}
			r.compare(got, alone[i], 0, 0, what+"one thread")
			if !r.specials {
				r.compare(got, out.want, out.tolerance, out.floor, what+"float64")
			}
		}
	}
}
