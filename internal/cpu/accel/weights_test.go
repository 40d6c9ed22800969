package accel_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/cpu/accel"
	"github.com/ggml/ggml/internal/test/testenv"
)

var (
	loopTypes = []ggml.Type{
		ggml.TypeF16, ggml.TypeBF16, ggml.TypeQ4_0, ggml.TypeQ4_1, ggml.TypeQ5_0, ggml.TypeQ5_1, ggml.TypeQ8_0,
		ggml.TypeQ2_K, ggml.TypeQ3_K, ggml.TypeQ4_K, ggml.TypeQ5_K, ggml.TypeQ6_K,
	}
	panelTypes = []ggml.Type{ggml.TypeIQ4_NL, ggml.TypeIQ4_XS, ggml.TypeTQ2_0, ggml.TypeMXFP4}
)

// vectorLevels lists the levels with kernels of their own that this processor has.
func vectorLevels() []ggml.Accel {
	return []ggml.Accel{ggml.AccelAVX2, ggml.AccelAVX512}[:accel.Best()-accel.Portable]
}

// A grid is a strided operand and its values, which are exact in its type.
type grid struct {
	*ggml.Tensor
	values []float32
}

func (g grid) row(i1, i2, i3 int) []float32 {
	ne := g.Shape()
	return g.values[(i1+ne[1]*(i2+ne[2]*i3))*ne[0]:][:ne[0]]
}

// newGrid stores values with `gap` unused blocks after each row, and with dimensions 1 and 2 swapped in memory if asked.
func newGrid(t require.TestingT, c *ggml.Context, typ ggml.Type, ne [4]int, gap int, swap bool, data []byte) grid {
	width := ne[0] + gap*typ.BlckSize()
	whole := c.NewTensor4D(typ, width, ne[1], ne[2], ne[3])
	require.NoError(t, whole.SetData(slices.Repeat([]byte{0xff}, whole.Nbytes()), 0)) // NaN in every type
	nb := whole.Nb()
	if swap {
		nb[1], nb[2] = nb[1]*ne[2], nb[1]
	}
	g := grid{c.View4D(whole, ne[0], ne[1], ne[2], ne[3], nb[1], nb[2], nb[3], 0), make([]float32, ne[0]*ne[1]*ne[2]*ne[3])}
	require.NoError(t, g.SetData(data, 0))
	require.NoError(t, typ.DequantizeRowInto(g.values, data))
	return g
}

func encoded(t require.TestingT, typ ggml.Type, values []float32) []byte {
	data, err := ggml.QuantizeChunk(typ, values, 1, len(values))
	require.NoError(t, err)
	return data
}

func normals(rng *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(rng.NormFloat64())
	}
	return values
}

// lossless returns rows of k activations that survive quantizing in blocks of
// the given length: integers up to 127, times a power of two for each block.
func lossless(rng *rand.Rand, k, rows, block int) []float32 {
	values := make([]float32, k*rows)
	for row := range slices.Chunk(values, k) {
		for part := range slices.Chunk(row, block) {
			unit := float32(math.Ldexp(1, -6-rng.IntN(3)))
			for i := range part {
				part[i] = unit * float32(rng.IntN(255)-127)
			}
			part[rng.IntN(len(part))] = unit * float32(254*rng.IntN(2)-127)
		}
	}
	return values
}

func computedOn(t require.TestingT, c *ggml.Context, result *ggml.Tensor, level ggml.Accel, threads int) []float32 {
	backend, err := ggml.BackendCPUInit(ggml.Accelerator(level), ggml.Threads(threads))
	require.NoError(t, err)
	defer backend.Free()
	graph, err := c.BuildForwardExpand(result)
	require.NoError(t, err)
	require.NoError(t, result.SetF32(slices.Repeat([]float32{12345}, result.Nelements())))
	require.NoError(t, backend.GraphCompute(graph))
	values, err := result.GetF32()
	require.NoError(t, err)
	return values
}

func requireWithin[F float32 | float64](t require.TestingT, got []float32, want []F, scale []float64, tolerance float64, label ...any) {
	for i, w := range want {
		if !(math.Abs(float64(got[i])-float64(w)) <= tolerance*scale[i]) {
			require.Failf(t, "wrong element", "%v: element %d is %v, want %v within %v", label, i, got[i], w, tolerance*scale[i])
		}
	}
}

// exactProduct returns MulMat in float64, and for each element the sum of its terms' magnitudes.
func exactProduct(a, b grid) (product, scale []float64) {
	na, nb := a.Shape(), b.Shape()
	for column := range nb[1] * nb[2] * nb[3] {
		i1, i2, i3 := column%nb[1], column/nb[1]%nb[2], column/nb[1]/nb[2]
		x := b.row(i1, i2, i3)
		for row := range na[1] {
			sum, size := 0.0, 1e-3
			for i, w := range a.row(row, i2/(nb[2]/na[2]), i3/(nb[3]/na[3])) {
				term := float64(w) * float64(x[i])
				sum, size = sum+term, size+math.Abs(term)
			}
			product, scale = append(product, sum), append(scale, size)
		}
	}
	return product, scale
}

// drawProduct draws the operands of a MulMat, whose weights are blocks from pool.
func drawProduct(t *rapid.T, c *ggml.Context, typ ggml.Type, pool []byte, exact bool) (a, b grid) {
	rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	block := typ.BlckSize()
	blocks := 1 + rng.IntN(map[int]int{1: 600, 32: 19, 256: 3}[block])
	na := [4]int{blocks * block, 1 + rng.IntN(75), 1, 1}
	nb := [4]int{na[0], 1 + rng.IntN(rapid.SampledFrom([]int{1, 4, 20}).Draw(t, "columns")), 1, 1}
	switch rng.IntN(8) {
	case 0:
		na[1], nb[1] = 1+rng.IntN(35), 140+rng.IntN(20)
	case 1, 2:
		na[1] = 1 + rng.IntN(20)
		for dim := 2; dim < 4; dim++ {
			na[dim] = 1 + rng.IntN(2)
			nb[dim] = na[dim] * (1 + rng.IntN(2))
		}
	}
	var weights []byte
	for range blocks * na[1] * na[2] * na[3] {
		weights = append(weights, pool[rng.IntN(len(pool)/typ.Size())*typ.Size():][:typ.Size()]...)
	}
	x := normals(rng, nb[0]*nb[1]*nb[2]*nb[3])
	if exact {
		x = lossless(rng, nb[0], len(x)/nb[0], max(32, block))
	}
	xType := ggml.TypeF32
	if block == 1 && rng.IntN(3) == 0 {
		xType = typ
	}
	t.Logf("%v%v times %v%v", typ, na, xType, nb)
	return newGrid(t, c, typ, na, rng.IntN(2), rng.IntN(2) == 0, weights),
		newGrid(t, c, xType, nb, rng.IntN(4), rng.IntN(2) == 0, encoded(t, xType, x))
}

// weightPool returns blocks with a spread of scales, half of them off centre.
func weightPool(t *testing.T, typ ggml.Type) []byte {
	values := normals(rand.New(rand.NewPCG(1, 1)), 64*256)
	for i := range values {
		values[i] = values[i]*float32(1+i/16%5)/4 + float32(i/256%2)
	}
	return encoded(t, typ, values)
}

func TestWeightProducts(t *testing.T) {
	testenv.FixSeed(t)
	for _, typ := range slices.Concat(loopTypes, panelTypes) {
		t.Run(typ.String(), func(t *testing.T) {
			pool := weightPool(t, typ)
			rapid.Check(t, func(t *rapid.T) {
				c, err := ggml.Init(8 << 20)
				require.NoError(t, err)
				defer c.Free()
				// The F32 path does not quantize activations, so it agrees with ggml only where that loses nothing.
				exact := slices.Contains(panelTypes, typ) || rapid.Bool().Draw(t, "lossless")
				a, b := drawProduct(t, c, typ, pool, exact)
				product := c.MulMat(a.Tensor, b.Tensor)
				want, scale := exactProduct(a, b)
				plain := computedOn(t, c, product, ggml.AccelOff, 1)

				toExact, toPlain := 3e-6, 3e-6
				switch {
				case !exact && typ.IsQuantized():
					toExact, toPlain = 3e-2, 5e-3 // an activation near a tie may round either way
				case !exact:
					toExact = 4e-3
				case typ == ggml.TypeQ4_1 || typ == ggml.TypeQ5_1:
					toExact = 1e-3 // ggml rounds each block's sum to F16
				}
				for _, level := range vectorLevels() {
					got := computedOn(t, c, product, level, rapid.IntRange(1, 3).Draw(t, "threads"))
					requireWithin(t, got, want, scale, toExact, "float64", level)
					requireWithin(t, got, plain, scale, toPlain, "ggml", level)
				}
			})
		})
	}
}

// The largest bytes of both sides must not saturate a 16-bit sum.
func TestWeightProductsAtFullScale(t *testing.T) {
	c, err := ggml.Init(8 << 20)
	require.NoError(t, err)
	defer c.Free()
	const k = 256
	for _, typ := range loopTypes {
		rows := slices.Concat(slices.Repeat([]float32{1}, k), slices.Repeat([]float32{-1, 1, 1, 1, 1, 1, 1, 1}, k/8))
		a := newGrid(t, c, typ, [4]int{k, 2, 1, 1}, 0, false, encoded(t, typ, rows))
		for _, columns := range []int{1, 9} {
			b := newGrid(t, c, ggml.TypeF32, [4]int{k, columns, 1, 1}, 0, false, encoded(t, ggml.TypeF32, slices.Repeat([]float32{-127}, k*columns)))
			want, scale := exactProduct(a, b)
			for _, level := range vectorLevels() {
				requireWithin(t, computedOn(t, c, c.MulMat(a.Tensor, b.Tensor), level, 1), want, scale, 1e-5, typ, level)
			}
		}
	}
}

// A NaN or an infinity spoils its own column and no other; zeros and tiny values give zeros.
func TestWeightProductsOfOddActivations(t *testing.T) {
	c, err := ggml.Init(8 << 20)
	require.NoError(t, err)
	defer c.Free()
	const k, m = 256, 3
	odd := []float32{float32(math.NaN()), 0, float32(math.Inf(-1)), 1e-42}
	for _, typ := range loopTypes {
		a := newGrid(t, c, typ, [4]int{k, m, 1, 1}, 0, false, weightPool(t, typ)[:m*k/typ.BlckSize()*typ.Size()])
		for _, columns := range []int{3, 8} {
			x := make([]float32, k*columns)
			for j := range columns {
				x[j*k+77] = odd[j%len(odd)]
			}
			b := c.NewTensor2D(ggml.TypeF32, k, columns)
			require.NoError(t, b.SetF32(x))
			for _, level := range vectorLevels() {
				for i, y := range computedOn(t, c, c.MulMat(a.Tensor, b), level, 2) {
					if i/m%2 == 0 {
						require.True(t, math.IsNaN(float64(y)) || math.IsInf(float64(y), 0), "%v: element %d is %v", typ, i, y)
					} else {
						require.InDelta(t, 0, y, 1e-30, "%v: element %d", typ, i)
					}
				}
			}
		}
	}
}
