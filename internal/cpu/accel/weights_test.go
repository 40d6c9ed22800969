package accel_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/accel"
	"github.com/ggml/ggml/internal/test/opcases"
	"github.com/ggml/ggml/internal/test/testenv"
)

// weightTypes lists the types of the linked ggml that a product takes as weights, but for F32.
func weightTypes() []ggml.Type {
	types := []ggml.Type{ggml.TypeF16, ggml.TypeBF16}
	for typ := range ggml.Type(64) {
		if typ.IsQuantized() && typ != ggml.TypeQ8_1 && typ != ggml.TypeQ8_K {
			types = append(types, typ)
		}
	}
	return types
}

// loopTypes leaves out the types that are newer than the loops, for which activations are not quantized.
func loopTypes() []ggml.Type {
	return slices.DeleteFunc(weightTypes(), func(typ ggml.Type) bool { return typ > ggml.TypeQ1_0 })
}

// isLattice reports whether quantizing to typ takes seconds to set up.
func isLattice(typ ggml.Type) bool {
	return strings.HasPrefix(typ.String(), "iq") && !strings.HasPrefix(typ.String(), "iq4")
}

// activationBlock is how many activations share a scale in a product with typ.
func activationBlock(typ ggml.Type) int {
	if typ.BlckSize() == 256 {
		return 256
	}
	return 32
}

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

// requireAtEachLevel compares a result with what is expected in float64, and with what ggml alone gives.
func requireAtEachLevel(t *rapid.T, c *ggml.Context, result *ggml.Tensor, want, scale []float64, toExact, toPlain float64) {
	plain := computedOn(t, c, result, ggml.AccelOff, 1)
	for _, level := range vectorLevels() {
		got := computedOn(t, c, result, level, rapid.IntRange(1, 3).Draw(t, "threads"))
		requireWithin(t, got, want, scale, toExact, "float64", level)
		requireWithin(t, got, plain, scale, toPlain, "ggml", level)
	}
}

func exactDot(a, b []float32) (sum, size float64) {
	size = 1e-3
	for i, w := range a {
		term := float64(w) * float64(b[i])
		sum, size = sum+term, size+math.Abs(term)
	}
	return sum, size
}

// exactProduct returns MulMat in float64, and for each element the sum of its terms' magnitudes.
func exactProduct(a, b grid) (product, scale []float64) {
	na, nb := a.Shape(), b.Shape()
	for column := range nb[1] * nb[2] * nb[3] {
		i1, i2, i3 := column%nb[1], column/nb[1]%nb[2], column/nb[1]/nb[2]
		x := b.row(i1, i2, i3)
		for row := range na[1] {
			sum, size := exactDot(a.row(row, i2/(nb[2]/na[2]), i3/(nb[3]/na[3])), x)
			product, scale = append(product, sum), append(scale, size)
		}
	}
	return product, scale
}

// drawProduct draws the operands of a MulMat, whose weights are blocks from pool.
func drawProduct(t *rapid.T, c *ggml.Context, typ ggml.Type, pool []byte, exact bool) (a, b grid) {
	rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	block := typ.BlckSize()
	blocks := 1 + rng.IntN(map[int]int{1: 600, 32: 19, 64: 9, 128: 5, 256: 3}[block])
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
	weights := drawBlocks(rng, typ, pool, na[0]*na[1]*na[2]*na[3])
	x := normals(rng, nb[0]*nb[1]*nb[2]*nb[3])
	if exact {
		x = lossless(rng, nb[0], len(x)/nb[0], activationBlock(typ))
	}
	xType := ggml.TypeF32
	if (block == 1 || typ == ggml.TypeQ8_0) && rng.IntN(3) == 0 {
		xType = typ
	}
	t.Logf("%v%v times %v%v", typ, na, xType, nb)
	return newGrid(t, c, typ, na, rng.IntN(2), rng.IntN(2) == 0, weights),
		newGrid(t, c, xType, nb, rng.IntN(4), rng.IntN(2) == 0, encoded(t, xType, x))
}

// weightPool returns blocks with a spread of scales, half of them off centre, and then blocks of random bits.
func weightPool(t require.TestingT, typ ggml.Type) (pool []byte) {
	rng := rand.New(rand.NewPCG(1, 1))
	if !isLattice(typ) {
		values := normals(rng, 64*256)
		for i := range values {
			values[i] = values[i]*float32(1+i/16%5)/4 + float32(i/256%2)
		}
		pool = encoded(t, typ, values)
	}
	if typ.IsQuantized() {
		pool = append(pool, opcases.RandomBlocks(capi.Type(typ), 64*256, rng)...)
	}
	return pool
}

// drawBlocks returns n elements from a pool.
func drawBlocks(rng *rand.Rand, typ ggml.Type, pool []byte, n int) (data []byte) {
	for range n / typ.BlckSize() {
		data = append(data, pool[rng.IntN(len(pool)/typ.Size())*typ.Size():][:typ.Size()]...)
	}
	return data
}

// productTolerances returns the errors allowed against float64 and against ggml, as shares of the sum of the terms' magnitudes.
func productTolerances(typ ggml.Type, lossless bool) (toExact, toPlain float64) {
	switch {
	case !lossless && typ.IsQuantized():
		return 3e-2, 5e-3 // an activation near a tie may round either way
	case !lossless:
		return 4e-3, 3e-6
	case typ == ggml.TypeQ4_1 || typ == ggml.TypeQ5_1:
		return 1e-3, 3e-6 // ggml rounds each block's sum to F16
	}
	return 3e-6, 3e-6
}

func TestWeightProducts(t *testing.T) {
	testenv.FixSeed(t)
	for _, typ := range weightTypes() {
		t.Run(typ.String(), func(t *testing.T) {
			pool := weightPool(t, typ)
			rapid.Check(t, func(t *rapid.T) {
				c, err := ggml.Init(8 << 20)
				require.NoError(t, err)
				defer c.Free()
				// The F32 path does not quantize activations, so it agrees with ggml only where that loses nothing.
				exact := !slices.Contains(loopTypes(), typ) || rapid.Bool().Draw(t, "lossless")
				a, b := drawProduct(t, c, typ, pool, exact)
				product := c.MulMat(a.Tensor, b.Tensor)
				want, scale := exactProduct(a, b)
				toExact, toPlain := productTolerances(typ, exact)
				requireAtEachLevel(t, c, product, want, scale, toExact, toPlain)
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
	for _, typ := range loopTypes() {
		rows := slices.Concat(slices.Repeat([]float32{1}, k), slices.Repeat([]float32{-1, 1, 1, 1, 1, 1, 1, 1}, k/8))
		data := weightPool(t, typ)[:2*k/typ.BlckSize()*typ.Size()]
		if !isLattice(typ) {
			data = encoded(t, typ, rows)
		}
		a := newGrid(t, c, typ, [4]int{k, 2, 1, 1}, 0, false, data)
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
	for _, typ := range loopTypes() {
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

func TestLongRowsOfHalvesDoNotDrift(t *testing.T) {
	const k = 1 << 21
	c, err := ggml.Init(64 << 20)
	require.NoError(t, err)
	defer c.Free()
	for _, typ := range []ggml.Type{ggml.TypeF16, ggml.TypeBF16} {
		a := newGrid(t, c, typ, [4]int{k, 1, 1, 1}, 0, false, encoded(t, typ, slices.Repeat([]float32{0.1}, k)))
		for _, level := range vectorLevels() {
			got := computedOn(t, c, c.MulMat(a.Tensor, a.Tensor), level, 1)
			require.InEpsilon(t, k*float64(a.values[0])*float64(a.values[0]), got[0], 1e-4, "%v at %v", typ, level)
		}
	}
}

// eachDrawnType checks a property on types that rapid draws, of which there are too many to give each a hundred trials.
func eachDrawnType(t *testing.T, types []ggml.Type, property func(t *rapid.T, c *ggml.Context, rng *rand.Rand, typ ggml.Type, pool []byte)) {
	testenv.FixSeed(t)
	pools := map[ggml.Type][]byte{}
	for some := range slices.Chunk(types, 9) {
		rapid.Check(t, func(t *rapid.T) {
			c, err := ggml.Init(16 << 20)
			require.NoError(t, err)
			defer c.Free()
			rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
			typ := rapid.SampledFrom(some).Draw(t, "type")
			if pools[typ] == nil {
				pools[typ] = weightPool(t, typ)
			}
			property(t, c, rng, typ, pools[typ])
		})
	}
}

// drawLength returns a row's length, of up to about `most` elements.
func drawLength(rng *rand.Rand, typ ggml.Type, most int) int {
	return typ.BlckSize() * (1 + rng.IntN(max(1, most/typ.BlckSize())))
}

func TestProductsWithExperts(t *testing.T) {
	eachDrawnType(t, append(weightTypes(), ggml.TypeF32), func(t *rapid.T, c *ggml.Context, rng *rand.Rand, typ ggml.Type, pool []byte) {
		k, m, experts, tokens := drawLength(rng, typ, 520), 1+rng.IntN(40), 1+rng.IntN(5), 1+rng.IntN([]int{1, 12}[rng.IntN(2)])
		switch rng.IntN(10) {
		case 0:
			k, m = drawLength(rng, typ, 64), 250+rng.IntN(20)
		case 1:
			k, m, experts, tokens = drawLength(rng, typ, 64), 1+rng.IntN(9), 1, 140+rng.IntN(20)
		}
		used := 1 + rng.IntN(experts)
		inputs := []int{1, used, 2 - used%2}[rng.IntN(3)]
		a := newGrid(t, c, typ, [4]int{k, m, experts, 1}, rng.IntN(2), rng.IntN(2) == 0, drawBlocks(rng, typ, pool, k*m*experts))
		x := lossless(rng, k, inputs*tokens, activationBlock(typ))
		b := newGrid(t, c, ggml.TypeF32, [4]int{k, inputs, tokens, 1}, rng.IntN(3), false, encoded(t, ggml.TypeF32, x))

		var chosen []int32
		var want, scale []float64
		for token := range tokens {
			for slot, expert := range rng.Perm(experts)[:used] {
				chosen = append(chosen, int32(expert))
				for row := range m {
					sum, size := exactDot(a.row(row, expert, 0), b.row(slot%inputs, token, 0))
					want, scale = append(want, sum), append(scale, size)
				}
			}
		}
		ids := c.NewTensor2D(ggml.TypeI32, used, tokens)
		require.NoError(t, ids.SetI32(chosen))
		toExact, toPlain := productTolerances(typ, true)
		requireAtEachLevel(t, c, c.MulMatID(a.Tensor, b.Tensor, ids), want, scale, toExact, toPlain)
	})
}

func TestOuterProductsOfQuantizedWeights(t *testing.T) {
	eachDrawnType(t, weightTypes()[2:], func(t *rapid.T, c *ggml.Context, rng *rand.Rand, typ ggml.Type, pool []byte) {
		m, n, k, batch := drawLength(rng, typ, 520), 1+rng.IntN(8), 1+rng.IntN(20), 1+rng.IntN(2)
		switch rng.IntN(10) {
		case 0:
			k = 125 + rng.IntN(10)
		case 1:
			m, n, k = typ.BlckSize(), 380+rng.IntN(10), 2
		}
		a := newGrid(t, c, typ, [4]int{m, k, batch, 1}, rng.IntN(2), false, drawBlocks(rng, typ, pool, m*k*batch))
		b := newGrid(t, c, ggml.TypeF32, [4]int{n, k, batch, 1}, rng.IntN(3), rng.IntN(2) == 0, encoded(t, ggml.TypeF32, normals(rng, n*k*batch)))
		want, scale := make([]float64, m*n*batch), slices.Repeat([]float64{1e-3}, m*n*batch)
		for p := range k * batch {
			for j, x := range b.row(p%k, p/k, 0) {
				for i, w := range a.row(p%k, p/k, 0) {
					at, term := i+m*(j+n*(p/k)), float64(w)*float64(x)
					want[at], scale[at] = want[at]+term, scale[at]+math.Abs(term)
				}
			}
		}
		requireAtEachLevel(t, c, c.OutProd(a.Tensor, b.Tensor), want, scale, 3e-6, 3e-6)
	})
}
