package accel_test

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
)

// exactAttention is FlashAttnExt in float64. mask has a row of biases for each query.
func exactAttention(q, k, v grid, mask []float32, scale, maxBias, softcap float64) (result []float64) {
	nq, nk := q.Shape(), k.Shape()
	for i := range nq[1] * nq[2] * nq[3] {
		head, query, sequence := i%nq[2], i/nq[2]%nq[1], i/nq[2]/nq[1]
		mixed, total := make([]float64, v.Shape()[0]), 1e-300
		for key := range nk[1] {
			bias := float64(mask[query*nk[1]+key])
			if math.IsInf(bias, -1) {
				continue
			}
			score, _ := exactDot(k.row(key, head/(nq[2]/nk[2]), sequence), q.row(query, head, sequence))
			if score *= scale; softcap != 0 {
				score = softcap * math.Tanh(score/softcap)
			}
			share := math.Exp(score + bias*slopes(nq[2], maxBias)[head])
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

// slopes returns the heads' factors on the mask, as Press et al. define them for ALiBi.
func slopes(heads int, maxBias float64) []float64 {
	if power := 1 << (bits.Len(uint(heads)) - 1); power < heads {
		all := slopes(power, maxBias)
		for i := range heads - power {
			all = append(all, slopes(2*power, maxBias)[2*i])
		}
		return all
	}
	all := make([]float64, heads)
	for i := range all {
		all[i] = math.Exp2(-maxBias * float64(i+1) / float64(heads))
	}
	return all
}

func TestAttention(t *testing.T) {
	eachDrawnType(t, []ggml.Type{ggml.TypeF16, ggml.TypeF32, ggml.TypeBF16}, attentionProperty)
}

func TestAttentionToAQuantizedCache(t *testing.T) {
	eachDrawnType(t, weightTypes()[2:], attentionProperty)
}

func attentionProperty(t *rapid.T, c *ggml.Context, rng *rand.Rand, typ ggml.Type, pool []byte) {
	queries, keys := 1+rng.IntN([]int{1, 12, 60}[rng.IntN(3)]), 1+rng.IntN(90)
	if typ.IsQuantized() { // whose rows are long
		queries, keys = 1+(queries-1)%14, 1+keys%40
	}
	dk, dv, kvHeads, sequences := drawLength(rng, typ, 70), drawLength(rng, typ, 70), 1+rng.IntN(2), 1+rng.IntN(2)
	heads := kvHeads * (1 + rng.IntN(3))
	operand := func(typ ggml.Type, ne [4]int, data []byte) grid {
		return newGrid(t, c, typ, ne, rng.IntN(3), rng.IntN(2) == 0, data)
	}
	q := operand(ggml.TypeF32, [4]int{dk, queries, heads, sequences}, encoded(t, ggml.TypeF32, lossless(rng, dk, queries*heads*sequences, dk)))
	k := operand(typ, [4]int{dk, keys, kvHeads, sequences}, drawBlocks(rng, typ, pool, dk*keys*kvHeads*sequences))
	v := operand(typ, [4]int{dv, keys, kvHeads, sequences}, drawBlocks(rng, typ, pool, dv*keys*kvHeads*sequences))

	biases := make([]float32, keys*queries)
	var mask *ggml.Tensor
	maxBias, softcap := 0.0, []float64{0, 0, 2}[rng.IntN(3)]
	if kind := rapid.SampledFrom([]string{"none", "causal", "window", "scattered"}).Draw(t, "mask"); kind != "none" {
		for i := range biases {
			ahead := i%keys - (i/keys + keys - queries) // the first queries see nothing if there are few keys
			biases[i] = float32(rng.IntN(3))
			if kind == "scattered" && rng.IntN(3) > 0 || kind != "scattered" && ahead > 0 || kind == "window" && ahead < -9 {
				biases[i] = float32(math.Inf(-1))
			}
		}
		mask, maxBias = c.NewTensor2D(ggml.TypeF16, keys, queries), []float64{0, 0, 3}[rng.IntN(3)]
		require.NoError(t, mask.SetData(biases, 0))
	}
	scale := 1 / math.Sqrt(float64(dk))
	result := c.FlashAttnExt(q.Tensor, k.Tensor, v.Tensor, mask, float32(scale), float32(maxBias), float32(softcap))
	want := exactAttention(q, k, v, biases, scale, maxBias, softcap)
	requireAtEachLevel(t, c, result, want, slices.Repeat([]float64{1}, len(want)), 2e-5, 2e-2) // ggml sums F16 values in F16
}

// One query of many heads, as in generating text, over more keys than are summed at a time.
func TestAttentionOfManyHeadsToALongCache(t *testing.T) {
	const length, keys, heads = 64, 1100, 22
	c, err := ggml.Init(16 << 20)
	require.NoError(t, err)
	defer c.Free()
	rng := rand.New(rand.NewPCG(1, 2))
	q := newGrid(t, c, ggml.TypeF32, [4]int{length, 1, heads, 1}, 0, false, encoded(t, ggml.TypeF32, lossless(rng, length, heads, length)))
	for _, typ := range []ggml.Type{ggml.TypeF16, ggml.TypeQ8_0} {
		cache := newGrid(t, c, typ, [4]int{length, keys, 2, 1}, 0, true, encoded(t, typ, normals(rng, 2*keys*length)))
		want := exactAttention(q, cache, cache, make([]float32, keys), 0.125, 0, 0)
		for _, level := range vectorLevels() {
			got := computedOn(t, c, c.FlashAttnExt(q.Tensor, cache.Tensor, cache.Tensor, nil, 0.125, 0, 0), level, 3)
			requireWithin(t, got, want, slices.Repeat([]float64{1}, len(want)), 2e-5, typ, level)
		}
	}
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
