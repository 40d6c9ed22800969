package ag_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	ref "github.com/ggml/ggml/internal/test/refcheck"
)

// randomized gives every parameter of a layer random values, biases too, and returns them after x.
func randomized(t *testing.T, layer ag.Layer, x ...*ggml.Tensor) []*ggml.Tensor {
	t.Helper()
	for i, p := range layer.Parameters().Tensors() {
		require.NoError(t, p.SetF32(ref.Random(uint64(10+i), p.Nelements())))
		x = append(x, p)
	}
	return x
}

func TestLinearMatchesFloat64(t *testing.T) {
	c := newContext(t)
	layer, x := c.Linear(3, 2, ag.Tanh), c.Param(ref.Random(1, 12), 3, 4)
	params := randomized(t, layer, x)
	ref.Compare(t, c.GGML(), layer.Forward(x), params, func(p [][]float64) []float64 {
		return byColumn(p[0], 3, func(x []float64) []float64 {
			return ref.Map(floats.AddTo(make([]float64, 2), ref.MatVec(p[1], x), p[2]), math.Tanh)
		})
	})
}

func TestEmbeddingMatchesFloat64(t *testing.T) {
	c := newContext(t)
	layer := c.Embedding(4, 2)
	ref.Compare(t, c.GGML(), layer.Forward(c.Indices([]int{3, 0, 3})), tensors(layer.Weight), func(p [][]float64) []float64 {
		return slices.Concat(p[0][6:8], p[0][0:2], p[0][6:8])
	})
}

func TestBatchNormMatchesFloat64(t *testing.T) {
	c := newContext(t)
	layer, x := c.BatchNorm(2, ag.NormMomentum(0.25)), c.Param(ref.Random(1, 6), 2, 3)
	params := randomized(t, layer, x)
	moments := func(x []float64, f int) (mean, variance float64) {
		return stat.PopMeanVariance([]float64{x[f], x[2+f], x[4+f]}, nil)
	}
	normalised := func(moments func(x []float64, f int) (float64, float64)) func([][]float64) []float64 {
		return func(p [][]float64) (out []float64) {
			for i, v := range p[0] {
				mean, variance := moments(p[0], i%2)
				out = append(out, (v-mean)/math.Sqrt(variance+1e-5)*p[1][i%2]+p[2][i%2])
			}
			return out
		}
	}
	ref.Compare(t, c.GGML(), layer.Forward(x), params, normalised(moments))

	seen := ref.Read(t, x)
	ag.Eval(c.Sequential(c.Sequential(layer)))
	ref.Compare(t, c.GGML(), layer.Forward(x), params, normalised(func(_ []float64, f int) (float64, float64) {
		mean, variance := moments(seen, f)
		return 0.25 * mean, 0.75 + 0.25*variance
	}))
}

func TestDropout(t *testing.T) {
	const n = 10000
	c := newContext(t)
	layer, x := c.Dropout(0.2), c.Param(slices.Repeat([]float32{1}, n))
	out := layer.Forward(x)
	mask := ref.Read(t, out)
	assert.Equal(t, []float64{0, 1.25}, slices.Compact(slices.Sorted(slices.Values(mask))))
	assert.InDelta(t, 1, stat.Mean(mask, nil), 0.02)
	grads, err := c.Backward(c.Sum(out, ag.All))
	require.NoError(t, err)
	assert.Equal(t, mask, ref.Read(t, grads[x]))

	assert.NotEqual(t, mask, ref.Read(t, layer.Forward(x)))
	c.SetSeed(1)
	assert.Equal(t, mask, ref.Read(t, layer.Forward(x)))
	ag.Eval(layer)
	assert.Same(t, x, layer.Forward(x))
}

func TestAttentionMatchesFloat64(t *testing.T) {
	const dModel, width, queries, keys, batch = 6, 3, 2, 4, 2
	for _, causal := range []bool{false, true} {
		c := newContext(t)
		layer := c.MultiheadAttention(dModel, dModel/width)
		q := c.Param(ref.Random(1, dModel*queries*batch), dModel, queries, batch)
		k := c.Param(ref.Random(2, dModel*keys*batch), dModel, keys, batch)
		v := c.Param(ref.Random(3, dModel*keys*batch), dModel, keys, batch)
		params := randomized(t, layer, q, k, v)

		ref.Compare(t, c.GGML(), layer.Attend(q, k, v, causal), params, func(p [][]float64) (out []float64) {
			project := func(which, column, head int) []float64 {
				return ref.MatVec(p[3+which], p[which][column*dModel:][:dModel])[head*width:][:width]
			}
			for i := range queries * batch {
				firstKey, visible := i/queries*keys, keys
				if causal {
					visible = i%queries + 1
				}
				mixed := make([]float64, dModel)
				for head := range dModel / width {
					scores := make([]float64, visible)
					for j := range scores {
						scores[j] = floats.Dot(project(0, i, head), project(1, firstKey+j, head)) / math.Sqrt(width)
					}
					for j, weight := range ref.Softmax(scores) {
						floats.AddScaled(mixed[head*width:][:width], weight, project(2, firstKey+j, head))
					}
				}
				out = append(out, floats.AddTo(make([]float64, dModel), ref.MatVec(p[6], mixed), p[7])...)
			}
			return out
		})
	}
}

// Reversing needs each position to fetch its mirror's token, which no layer but attention can do here.
func TestAttentionLearnsToReverseASequence(t *testing.T) {
	const vocabulary, length, width, batch = 6, 5, 24, 32
	c := newContext(t)
	places := c.UniformParam(1, width, length)
	model := c.Sequential(
		c.Embedding(vocabulary, width),
		ag.Func(func(x *ggml.Tensor) *ggml.Tensor { return c.Add(c.GGML().Reshape3D(x, width, length, batch), places) }),
		c.MultiheadAttention(width, 2),
		c.Linear(width, vocabulary, ag.Identity))
	optimizer, err := ag.OptimizerAdam(append(model.Parameters(), ag.Param{Name: "places", Tensor: places}), ggml.LearningRate(0.01))
	require.NoError(t, err)

	random := rand.New(rand.NewPCG(1, 1))
	draw := func() (tokens, reversed []int) {
		for range length * batch {
			tokens = append(tokens, random.IntN(vocabulary))
		}
		reversed = slices.Clone(tokens)
		for sequence := range slices.Chunk(reversed, length) {
			slices.Reverse(sequence)
		}
		return tokens, reversed
	}
	for range 150 {
		tokens, reversed := draw()
		_, err := c.Backward(c.SoftmaxCrossEntropyLoss(model.Forward(c.Indices(tokens)), c.Indices(reversed)))
		require.NoError(t, err)
		require.NoError(t, optimizer.Step())
		optimizer.ZeroGrad()
	}

	tokens, reversed := draw()
	var got []int
	for logits := range slices.Chunk(ref.Read(t, model.Forward(c.Indices(tokens))), vocabulary) {
		got = append(got, floats.MaxIdx(logits))
	}
	assert.Equal(t, reversed, got)
}
