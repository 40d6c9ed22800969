package ag_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/test/mpitest"
)

// loop is a hand-written training loop, whose samples end in a batch of 2.
type loop struct {
	c         *ag.Context
	model     ag.Layer
	optimizer *ggml.Optimizer
	loader    *ag.DataLoader
	losses    []float64
}

func newLoop(t *testing.T, seed uint64, samples int, layers func(*ag.Context) ag.Layer) *loop {
	c, err := ag.New(ag.Seed(seed))
	require.NoError(t, err)
	t.Cleanup(c.Free)
	x, y := make([]float32, 2*samples), make([]float32, samples)
	for i := range x {
		x[i] = float32(math.Sin(float64(i * i)))
		y[i/2] += x[i] * x[i]
	}
	l := &loop{c: c, model: layers(c)}
	l.optimizer, err = ag.OptimizerSGD(l.model.Parameters(), ggml.LearningRate(0.1/float64(seed)), ggml.Momentum(0.5))
	require.NoError(t, err)
	l.loader, err = c.DataLoader(c.Tensor(x, 2, samples), c.Tensor(y, 1, samples), 8, ag.KeepLast())
	require.NoError(t, err)
	return l
}

func twoLayers(c *ag.Context) ag.Layer {
	return c.Sequential(c.Linear(2, 6, ag.Tanh), c.Linear(6, 1, ag.Identity))
}

func (l *loop) alone(t *testing.T) {
	for range 3 {
		for x, y := range l.loader.Epoch() {
			loss, grads, err := l.c.WithGradTape(func() *ggml.Tensor { return l.c.MSELoss(l.model.Forward(x), y) })
			require.NoError(t, err)
			value, err := l.c.Item(loss)
			require.NoError(t, errors.Join(err, l.optimizer.StepWith(grads)))
			l.losses = append(l.losses, value)
		}
	}
}

// inGroup trains as one of a group, with a loss that spoil may change.
func (l *loop) inGroup(ctx context.Context, group ag.Group, spoil func(*ggml.Tensor) *ggml.Tensor) error {
	replica, err := l.c.Distribute(ctx, group, l.model, ag.Resumable(l.optimizer))
	if err != nil {
		return err
	}
	if err := replica.Share(ctx, l.loader); err != nil {
		return err
	}
	for range 3 {
		for x, y := range l.loader.Epoch() {
			loss, grads, err := replica.WithGradTape(ctx, float64(x.Shape()[1]), func() *ggml.Tensor { return spoil(l.c.MSELoss(l.model.Forward(x), y)) })
			if err != nil {
				return err
			}
			if err := l.optimizer.StepWith(grads); err != nil {
				return err
			}
			l.losses = append(l.losses, loss)
		}
	}
	return nil
}

func unspoilt(loss *ggml.Tensor) *ggml.Tensor { return loss }

func trainAlike(t *testing.T, size int, layers func(*ag.Context) ag.Layer) *loop {
	loops := make([]*loop, size)
	for rank := range loops {
		loops[rank] = newLoop(t, uint64(1+rank), 26, layers)
	}
	mpitest.Run(t, size, func(ctx context.Context, g *mpitest.Local) {
		assert.NoError(t, loops[g.Rank()].inGroup(ctx, g, unspoilt))
	})
	for _, l := range loops {
		require.Equal(t, loops[0].losses, l.losses)
		require.Equal(t, valuesOf(t, loops[0].c, loops[0].model), valuesOf(t, l.c, l.model))
	}
	return loops[0]
}

func TestReplicasTrainAsOneProcessDoes(t *testing.T) {
	want := newLoop(t, 1, 26, twoLayers)
	want.alone(t)
	for _, size := range []int{1, 2, 3, 5} {
		got := trainAlike(t, size, twoLayers)
		assert.InDeltaSlice(t, want.losses, got.losses, 1e-5)
		for i, values := range valuesOf(t, got.c, got.model) {
			assert.InDeltaSlice(t, valuesOf(t, want.c, want.model)[i], values, 1e-5)
		}
	}
}

func TestReplicasKeepOneModelWithBatchNormAndDropout(t *testing.T) {
	trainAlike(t, 3, func(c *ag.Context) ag.Layer {
		return c.Sequential(c.Linear(2, 6, ag.Tanh), c.BatchNorm(6), c.Dropout(0.3), c.Linear(6, 1, ag.Identity))
	})
}

func TestDistributeSendsTheMetadata(t *testing.T) {
	loops := []*loop{newLoop(t, 1, 26, twoLayers), newLoop(t, 2, 26, twoLayers)}
	var facts [2]gguf.Metadata
	facts[0].Set("epoch", gguf.ValueOf(int32(7)))
	mpitest.Run(t, 2, func(ctx context.Context, g *mpitest.Local) {
		l := loops[g.Rank()]
		_, err := l.c.Distribute(ctx, g, l.model, ag.Metadata(&facts[g.Rank()]))
		assert.NoError(t, err)
	})
	epoch, err := gguf.Get[int32](&facts[1], "epoch")
	require.NoError(t, err)
	assert.EqualValues(t, 7, epoch)
}

func TestFailureOfOneReplicaEndsAll(t *testing.T) {
	oneLayer := func(c *ag.Context) ag.Layer { return c.Linear(2, 1, ag.Identity) }
	for _, c := range []struct {
		kind    error
		text    string
		samples int
		layers  func(*ag.Context) ag.Layer
		spoil   func(c *ag.Context, loss *ggml.Tensor) *ggml.Tensor
	}{
		{ggml.ErrShape, "differ in their number of tensors", 26, oneLayer, nil},
		{ggml.ErrShape, "number of samples: rank 1 has 25, and rank 0 has 26", 25, twoLayers, nil},
		{ggml.ErrShape, "rank 1: ", 26, twoLayers, func(c *ag.Context, loss *ggml.Tensor) *ggml.Tensor { return c.Reshape(loss, 2, 2) }},
		{ag.ErrDiverged, "finite", 26, twoLayers, func(c *ag.Context, loss *ggml.Tensor) *ggml.Tensor { return c.GGML().Log(c.Scale(loss, -1)) }},
	} {
		loops, errs := []*loop{newLoop(t, 1, 26, twoLayers), newLoop(t, 1, c.samples, c.layers), newLoop(t, 1, 26, twoLayers)}, make([]error, 3)
		mpitest.Run(t, 3, func(ctx context.Context, g *mpitest.Local) {
			l := loops[g.Rank()]
			errs[g.Rank()] = l.inGroup(ctx, g, func(loss *ggml.Tensor) *ggml.Tensor {
				if g.Rank() == 1 && len(l.losses) == 5 {
					return c.spoil(l.c, loss)
				}
				return loss
			})
		})
		for _, err := range errs {
			assert.ErrorIs(t, err, c.kind)
			assert.ErrorContains(t, err, c.text)
			assert.Equal(t, fmt.Sprint(errs[0]), fmt.Sprint(err))
		}
	}
}
