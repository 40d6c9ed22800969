package accel_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/accel"
	"github.com/ggml/ggml/internal/test/testenv"
)

// Random bits reach every code of a lattice, and the scales that are zero, denormal or not finite.
func TestAnyBitsDecodeAsInGGML(t *testing.T) {
	const n = 256 * 2048
	rng := rand.NewChaCha8([32]byte{})
	for _, typ := range weightTypes() {
		c, err := ggml.Init(16 << 20)
		require.NoError(t, err)
		data := make([]byte, n/typ.BlckSize()*typ.Size())
		_, _ = rng.Read(data)
		x := newGrid(t, c, typ, [4]int{n, 1, 1, 1}, 0, false, data)
		row := c.NewTensor1D(ggml.TypeI32, 1)
		require.NoError(t, row.SetI32([]int32{0}))
		for _, level := range vectorLevels() {
			for i, got := range computedOn(t, c, c.GetRows(x.Tensor, row), level, 1) {
				want := x.values[i]
				if spoilt := func(v float32) bool { return math.IsNaN(float64(v - v)) }; got != want && !(spoilt(got) && spoilt(want)) {
					require.Failf(t, "wrong element", "%v at %v: element %d is %v, want %v", typ, level, i, got, want)
				}
			}
		}
		c.Free()
	}
}

func TestRowsAreLookedUpAndCast(t *testing.T) {
	eachDrawnType(t, append(weightTypes(), ggml.TypeF32), func(t *rapid.T, c *ggml.Context, rng *rand.Rand, typ ggml.Type, pool []byte) {
		ne := [4]int{drawLength(rng, typ, 600), 1 + rng.IntN(5), 1 + rng.IntN(3), 1 + rng.IntN(2)}
		x := newGrid(t, c, typ, ne, rng.IntN(2), rng.IntN(2) == 0, drawBlocks(rng, typ, pool, ne[0]*ne[1]*ne[2]*ne[3]))
		count := 1 + rng.IntN(6)
		rows, want := make([]int32, count*ne[2]*ne[3]), []float32(nil)
		for i := range rows {
			rows[i] = rng.Int32N(int32(ne[1]))
			want = append(want, x.row(int(rows[i]), i/count%ne[2], i/count/ne[2])...)
		}
		index := c.NewTensor3D(ggml.TypeI32, count, ne[2], ne[3])
		require.NoError(t, index.SetI32(rows))
		for _, level := range vectorLevels() {
			require.Equal(t, want, computedOn(t, c, c.GetRows(x.Tensor, index), level, 1+rng.IntN(3)))
			require.Equal(t, x.values, computedOn(t, c, c.Cast(x.Tensor, ggml.TypeF32), level, 1+rng.IntN(3)))
			require.Equal(t, x.values, computedOn(t, c, c.Cpy(x.Tensor, c.NewTensor1D(ggml.TypeF32, len(x.values))), level, 1+rng.IntN(3)))

			padded := c.NewTensor2D(ggml.TypeF32, ne[0]*ne[1]+3, ne[2]*ne[3])
			longRows := c.View2D(padded, ne[0]*ne[1], ne[2]*ne[3], padded.Nb()[1], 0)
			require.Equal(t, x.values, computedOn(t, c, c.Cpy(x.Tensor, longRows), level, 1+rng.IntN(3)))
		}
	})
}

// awkward returns values in runs of 32: normal ones, zeros, equal ones, and halves, which make ties in rounding and between magnitudes.
func awkward(rng *rand.Rand, n int) []float32 {
	values := normals(rng, n)
	for run := range slices.Chunk(values, 32) {
		kind, top := rng.IntN(8), []int{8, 15, 16, 31, 127}[rng.IntN(5)]
		for i := range run {
			switch kind {
			case 0:
				run[i] *= 0 // of either sign
			case 1:
				run[i] = run[0]
			case 2, 3:
				run[i] = float32(rng.IntN(4*top+1)-2*top) / 2
			}
		}
		if kind == 2 {
			run[rng.IntN(len(run))] = float32(top)
		}
	}
	return values
}

// The types with encoders of our own.
var encodedTypes = []ggml.Type{ggml.TypeF32, ggml.TypeF16, ggml.TypeBF16, ggml.TypeQ8_0, ggml.TypeQ4_0, ggml.TypeQ4_1, ggml.TypeQ5_0, ggml.TypeQ5_1, ggml.TypeIQ4_NL}

func TestRowsAreEncodedAsByGGMLsReference(t *testing.T) {
	eachDrawnType(t, encodedTypes, func(t *rapid.T, c *ggml.Context, rng *rand.Rand, typ ggml.Type, pool []byte) {
		ne := [4]int{drawLength(rng, typ, []int{100, 1200}[rng.IntN(2)]), 2 + rng.IntN(3), 1 + rng.IntN(3), 1}
		n := ne[0] * ne[1] * ne[2]
		operand := func(typ ggml.Type, data []byte) grid {
			return newGrid(t, c, typ, ne, rng.IntN(2), rng.IntN(2) == 0, data)
		}
		check := func(result *ggml.Tensor, values []float32) {
			blocks := make([]byte, n/typ.BlckSize()*typ.Size())
			require.NoError(t, capi.Quantize(capi.Type(typ), typ.IsQuantized(), blocks, values, n, nil))
			want, err := typ.DequantizeRow(blocks, n)
			require.NoError(t, err)
			for _, level := range vectorLevels() {
				require.Equal(t, want, computedOn(t, c, c.Cast(result, ggml.TypeF32), level, 1+rng.IntN(3)))
			}
		}
		x := operand(ggml.TypeF32, encoded(t, ggml.TypeF32, awkward(rng, n)))
		rows, index := make([]int32, ne[1]), c.NewTensor1D(ggml.TypeI32, ne[1])
		for i := range rows {
			rows[i] = int32(i)
		}
		require.NoError(t, index.SetI32(rows))
		check(c.SetRows(c.NewTensor3D(typ, ne[0], ne[1], ne[2]), x.Tensor, index), x.values)
		if !typ.IsQuantized() {
			return
		}
		check(c.Cast(x.Tensor, typ), x.values)
		halves := operand(ggml.TypeF16, encoded(t, ggml.TypeF16, x.values))
		check(c.Cast(halves.Tensor, typ), halves.values)
		blocks := operand(typ, drawBlocks(rng, typ, pool, n))
		for i := range blocks.values {
			blocks.values[i] += x.values[i]
		}
		check(c.Add(blocks.Tensor, x.Tensor), blocks.values)
	})
}

func TestEncodersGiveGGMLsBytes(t *testing.T) {
	values := awkward(rand.New(rand.NewPCG(1, 2)), 32*4099)
	for _, typ := range encodedTypes {
		want := make([]byte, len(values)/typ.BlckSize()*typ.Size())
		require.NoError(t, capi.Quantize(capi.Type(typ), false, want, values, len(values), nil))
		require.True(t, bytes.Equal(want, encoded(t, typ, values)), typ)
	}
}

// Rounding a NaN whose low bits are all set would carry into its sign.
func TestNaNStaysNaNInBF16(t *testing.T) {
	for at := range 70 {
		values := make([]float32, 70)
		values[at] = math.Float32frombits(0x7fffffff)
		got, err := ggml.TypeBF16.DequantizeRow(encoded(t, ggml.TypeBF16, values), len(values))
		require.NoError(t, err)
		require.True(t, math.IsNaN(float64(got[at])), at)
	}
}

func TestMagnitudes(t *testing.T) {
	inf := float32(math.Inf(1))
	for n := range 40 {
		values := make([]float32, n+2)
		least, most := accel.Magnitudes(values)
		require.Equal(t, []float32{inf, 0}, []float32{least, most})
		values[n/2], values[n+1] = -1e-44, -inf
		least, most = accel.Magnitudes(values)
		require.Equal(t, []float32{1e-44, inf}, []float32{least, most})
		values[n] = float32(math.NaN())
		_, most = accel.Magnitudes(values)
		require.True(t, math.IsNaN(float64(most)))
	}
}

func TestSetRowsF16(t *testing.T) {
	testenv.FixSeed(t)
	rapid.Check(t, func(t *rapid.T) {
		c, err := ggml.Init(1 << 20)
		require.NoError(t, err)
		defer c.Free()
		rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		width, count, length, heads := 1+rng.IntN(40), 1+rng.IntN(9), 1+rng.IntN(50), 1+rng.IntN(3)
		values := lossless(rng, width, count*heads, width)
		rows := newGrid(t, c, ggml.TypeF32, [4]int{width, count, heads, 1}, rng.IntN(3), rng.IntN(2) == 0, encoded(t, ggml.TypeF32, values))
		positions, want := make([]int32, count), make([]float32, width*length*heads)
		for i := range positions {
			positions[i] = rng.Int32N(int32(length)) // of two equal ones, the later wins
			for head := range heads {
				copy(want[(head*length+int(positions[i]))*width:], rows.row(i, head, 0))
			}
		}
		index := c.NewTensor1D(ggml.TypeI32, count)
		require.NoError(t, index.SetI32(positions))
		for _, level := range vectorLevels() {
			cache := c.SetRows(c.NewTensor3D(ggml.TypeF16, width, length, heads), rows.Tensor, index)
			threads := 1
			if len(slices.Compact(slices.Sorted(slices.Values(positions)))) == count { // else a native ggml's threads race
				threads += rng.IntN(3)
			}
			require.Equal(t, want, computedOn(t, c, c.Cast(cache, ggml.TypeF32), level, threads))
		}
	})
}
