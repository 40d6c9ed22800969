package accel_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/testenv"
)

// exactAttention is FlashAttnExt in float64. mask has a row of biases for each query.
func exactAttention(q, k, v grid, mask []float32, scale float64) (result []float64) {
	nq, nk := q.Shape(), k.Shape()
	for i := range nq[1] * nq[2] * nq[3] {
		head, query, sequence := i%nq[2], i/nq[2]%nq[1], i/nq[2]/nq[1]
		mixed, total := make([]float64, v.Shape()[0]), 1e-300
		for key := range nk[1] {
			score := float64(mask[query*nk[1]+key])
			if math.IsInf(score, -1) {
				continue
			}
			for d, x := range k.row(key, head/(nq[2]/nk[2]), sequence) {
				score += scale * float64(x) * float64(q.row(query, head, sequence)[d])
			}
			share := math.Exp(score)
			total += share
			for d, x := range v.row(key, head/(nq[2]/nk[2]), sequence) {
				mixed[d] += share * float64(x)
			}
		}
		for _, x := range mixed {
			result = append(result, x/total)
		}
	}
	return result
}

func TestAttention(t *testing.T) {
	testenv.FixSeed(t)
	rapid.Check(t, func(t *rapid.T) {
		c, err := ggml.Init(16 << 20)
		require.NoError(t, err)
		defer c.Free()
		rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		typ := rapid.SampledFrom([]ggml.Type{ggml.TypeF16, ggml.TypeF32, ggml.TypeBF16}).Draw(t, "cache")
		queries, keys := 1+rng.IntN([]int{1, 12, 60}[rng.IntN(3)]), 1+rng.IntN(90)
		dk, dv, kvHeads, sequences := 1+rng.IntN(70), 1+rng.IntN(70), 1+rng.IntN(2), 1+rng.IntN(2)
		heads := kvHeads * (1 + rng.IntN(2))
		operand := func(typ ggml.Type, ne [4]int, values []float32) grid {
			return newGrid(t, c, typ, ne, rng.IntN(3), rng.IntN(2) == 0, encoded(t, typ, values))
		}
		q := operand(ggml.TypeF32, [4]int{dk, queries, heads, sequences}, lossless(rng, dk, queries*heads*sequences, dk))
		k := operand(typ, [4]int{dk, keys, kvHeads, sequences}, normals(rng, dk*keys*kvHeads*sequences))
		v := operand(typ, [4]int{dv, keys, kvHeads, sequences}, normals(rng, dv*keys*kvHeads*sequences))

		biases := make([]float32, keys*queries)
		var mask *ggml.Tensor
		if kind := rapid.SampledFrom([]string{"none", "causal", "window", "scattered"}).Draw(t, "mask"); kind != "none" {
			for i := range biases {
				ahead := i%keys - (i/keys + keys - queries) // the first queries see nothing if there are few keys
				biases[i] = float32(rng.IntN(3))
				if kind == "scattered" && rng.IntN(3) > 0 || kind != "scattered" && ahead > 0 || kind == "window" && ahead < -9 {
					biases[i] = float32(math.Inf(-1))
				}
			}
			mask = c.NewTensor2D(ggml.TypeF16, keys, queries)
			require.NoError(t, mask.SetData(biases, 0))
		}
		scale := 1 / math.Sqrt(float64(dk))
		result := c.FlashAttnExt(q.Tensor, k.Tensor, v.Tensor, mask, float32(scale), 0, 0)
		want := exactAttention(q, k, v, biases, scale)
		ones := slices.Repeat([]float64{1}, len(want))
		plain := computedOn(t, c, result, ggml.AccelOff, 1)
		for _, level := range vectorLevels() {
			got := computedOn(t, c, result, level, rapid.IntRange(1, 3).Draw(t, "threads"))
			requireWithin(t, got, want, ones, 2e-5, "float64", level)
			requireWithin(t, got, plain, ones, 2e-2, "ggml", level) // which sums F16 values in F16
		}
	})
}

func TestAttentionIgnoresWhatIsMasked(t *testing.T) {
	c, err := ggml.Init(1 << 20)
	require.NoError(t, err)
	defer c.Free()
	nan, hidden := float32(math.NaN()), float32(math.Inf(-1))
	for _, queries := range []int{1, 20} {
		q, cache := c.NewTensor2D(ggml.TypeF32, 2, queries), c.NewTensor2D(ggml.TypeF16, 2, 3)
		mask := c.NewTensor2D(ggml.TypeF16, 3, queries)
		require.NoError(t, cache.SetData([]float32{1, 2, nan, nan, 3, 6}, 0))
		require.NoError(t, mask.SetData(slices.Repeat([]float32{0, hidden, 0}, queries), 0))
		for _, level := range vectorLevels() {
			require.Equal(t, slices.Repeat([]float32{2, 4}, queries), computedOn(t, c, c.FlashAttnExt(q, cache, cache, mask, 1, 0, 0), level, 2))
		}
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
