package ag_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	ref "github.com/ggml/ggml/internal/test/refcheck"
)

func TestClipGradNormCountsASharedParameterOnce(t *testing.T) {
	c := newContext(t)
	a, b := c.Param([]float32{3}), c.Param([]float32{4})
	params := ag.Params{{Name: "a", Tensor: a}, {Name: "b", Tensor: b}, {Name: "a again", Tensor: a}}
	grads, err := c.Backward(c.Mul(a, b))
	require.NoError(t, err)
	for _, row := range []struct{ limit, norm, a, b float64 }{{10, 5, 4, 3}, {1, 5, 0.8, 0.6}, {math.Inf(1), 1, 0.8, 0.6}} {
		ref.Near(t, []float64{row.norm}, ref.Read(t, c.ClipGradNorm(params, grads, float32(row.limit))))
		ref.Near(t, []float64{row.a, row.b}, append(ref.Read(t, grads[a]), ref.Read(t, grads[b])...))
	}
}

func TestSchedulers(t *testing.T) {
	c := newContext(t)
	check := func(want []float64, schedule func(*ggml.Optimizer) (*ag.LRScheduler, error)) {
		optimizer, err := ag.OptimizerSGD(c.Linear(1, 1, ag.Identity).Parameters(), ggml.LearningRate(1))
		require.NoError(t, err)
		scheduler, err := schedule(optimizer)
		require.NoError(t, err)
		for _, rate := range want {
			got, err := scheduler.Step()
			require.NoError(t, err)
			ref.Near(t, []float64{rate, rate}, []float64{got, optimizer.LR()})
		}
	}
	check([]float64{1, 0.5, 0.5, 0.25}, func(o *ggml.Optimizer) (*ag.LRScheduler, error) { return ag.LRSchedulerStep(o, 2, 0.5) })
	check([]float64{1, 0.75, 0.25, 0.25}, func(o *ggml.Optimizer) (*ag.LRScheduler, error) { return ag.LRSchedulerCosine(o, 3, 0, false) })
	check([]float64{1, 0.8, 0.4, 1}, func(o *ggml.Optimizer) (*ag.LRScheduler, error) { return ag.LRSchedulerCosine(o, 3, 0.2, true) })
}

func TestDataLoader(t *testing.T) {
	c := newContext(t)
	x := c.Tensor([]float32{0, 0, 1, 10, 2, 20, 3, 30, 4, 40, 5, 50, 6, 60}, 2, 7)
	labels := c.Indices([]int{0, 1, 2, 3, 4, 5, 6})
	epoch := func(l *ag.DataLoader) (seen []int32) {
		for x, y := range l.Epoch() {
			ids, err := y.GetI32()
			require.NoError(t, err)
			for i, id := range ids {
				assert.Equal(t, float64(10*id), ref.Read(t, x)[2*i+1])
			}
			seen = append(seen, ids...)
		}
		return seen
	}

	ordered, err := c.DataLoader(x, labels, 3, ag.NoShuffle())
	require.NoError(t, err)
	assert.Equal(t, []int32{0, 1, 2, 3, 4, 5}, epoch(ordered))

	shuffled, err := c.DataLoader(x, labels, 3, ag.KeepLast())
	require.NoError(t, err)
	first := epoch(shuffled)
	assert.ElementsMatch(t, []int32{0, 1, 2, 3, 4, 5, 6}, first)
	assert.NotEqual(t, first, epoch(shuffled))

	_, err = c.DataLoader(x, c.Indices([]int{0, 1}), 3)
	assert.ErrorContains(t, err, "has 7 samples")
	_, err = c.DataLoader(x, nil, 8)
	assert.ErrorContains(t, err, "no batch of 8")
}

func TestGradCheck(t *testing.T) {
	c := newContext(t)
	model := c.Sequential(c.Linear(3, 5, ag.Tanh), c.Dropout(0.3), c.BatchNorm(5), c.Linear(5, 2, ag.Identity))
	x, labels := c.Tensor(ref.Random(1, 12), 3, 4), c.Indices([]int{0, 1, 1, 0})
	assert.NoError(t, c.GradCheck(func() *ggml.Tensor { return c.SoftmaxCrossEntropyLoss(model.Forward(x), labels) }, model.Parameters()))

	// Detaching one factor of w*w halves the gradient.
	w := c.Param([]float32{0, 3})
	err := c.GradCheck(func() *ggml.Tensor { return c.Sum(c.Mul(w, c.GGML().Detach(w)), ag.All) }, ag.Params{{Name: "w", Tensor: w}})
	var mismatch *ag.GradientMismatchError
	require.ErrorAs(t, err, &mismatch)
	assert.Equal(t, 1, mismatch.Element)
	assert.InDeltaSlice(t, []float64{3, 6}, []float64{mismatch.Analytic, mismatch.Numeric}, 1e-2)
	assert.Equal(t, []float64{0, 3}, ref.Read(t, w))
}

func TestReplicasTrainLikeOneLargeBatch(t *testing.T) {
	train := func(ctx context.Context, contexts []*ag.Context, data [][]float32) (*ag.Linear, []float64, error) {
		return ag.DPTrain(ctx, contexts, func(c *ag.Context) *ag.Linear { return c.Linear(2, 2, ag.Tanh) }, data,
			func(c *ag.Context, model *ag.Linear, batch []float32) *ggml.Tensor {
				x := c.Tensor(batch, 2, len(batch)/2)
				return c.MSELoss(model.Forward(x), x)
			}, ag.DPIterations(20), ag.DPMaxNorm(0.2), ag.DPAdam(ggml.LearningRate(0.05)))
	}
	data := ref.Random(1, 16)
	whole, wantLosses, err := train(t.Context(), []*ag.Context{newContext(t)}, [][]float32{data})
	require.NoError(t, err)
	assert.Less(t, wantLosses[19], wantLosses[0]/2)

	other := newContext(t)
	other.SetSeed(2)
	split, losses, err := train(t.Context(), []*ag.Context{newContext(t), other}, [][]float32{data[:8], data[8:]})
	require.NoError(t, err)
	ref.Near(t, wantLosses, losses)
	ref.Near(t, ref.Read(t, whole.W), ref.Read(t, split.W))

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, err = train(cancelled, []*ag.Context{other}, [][]float32{data})
	assert.ErrorIs(t, err, context.Canceled)
}
