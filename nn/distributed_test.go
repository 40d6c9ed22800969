package nn_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/test/mpitest"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/nn"
)

// ending is how a call of Fit left one rank.
type ending struct {
	history nn.History
	err     error
	weights map[string][]float64
}

// A fitCall trains a model as one of some ranks. The option makes it do so, and is nil for one process alone.
type fitCall func(ctx context.Context, m *nn.Model, rank, size int, distributed nn.FitOption) (nn.History, error)

// onRanks makes a model for each rank, and calls fit on all at once.
func onRanks(t *testing.T, size int, build func(rank int) *nn.Model, fit fitCall) []ending {
	t.Helper()
	models, endings := make([]*nn.Model, size), make([]ending, size)
	for rank := range models {
		models[rank] = build(rank)
	}
	mpitest.Run(t, size, func(ctx context.Context, g *mpitest.Local) {
		e := &endings[g.Rank()]
		e.history, e.err = fit(ctx, models[g.Rank()], g.Rank(), size, nn.Distributed(g))
	})
	for rank, m := range models {
		endings[rank].weights = weights(t, m)
	}
	return endings
}

// requireAlike requires the ranks to have ended in the very same way, and returns how.
func requireAlike(t *testing.T, endings []ending) ending {
	t.Helper()
	for _, e := range endings[1:] {
		require.Equal(t, fmt.Sprint(endings[0].err), fmt.Sprint(e.err))
		require.Equal(t, timeless(endings[0].history), timeless(e.history))
		require.Equal(t, endings[0].weights, e.weights)
	}
	return endings[0]
}

func alone(t *testing.T, m *nn.Model, fit fitCall) ending {
	t.Helper()
	history, err := fit(t.Context(), m, 0, 1, nil)
	require.NoError(t, err)
	return ending{history, nil, weights(t, m)}
}

func assertSameTraining(t *testing.T, want, got ending, figures ...string) {
	t.Helper()
	require.NoError(t, got.err)
	require.Len(t, got.history, len(want.history))
	for i, e := range want.history {
		assert.Equal(t, e.LearningRate, got.history[i].LearningRate)
		for _, name := range append(figures, "loss") {
			require.False(t, math.IsNaN(e.Train.Figure(name)), name)
			for _, pair := range [][2]nn.Metrics{{e.Train, got.history[i].Train}, {e.Validation, got.history[i].Validation}} {
				assert.InDelta(t, pair[0].Figure(name), pair[1].Figure(name), 1e-5, "%s of epoch %d", name, e.Number)
			}
		}
	}
	for name, values := range want.weights {
		assert.InDeltaSlice(t, values, got.weights[name], 1e-5, name)
	}
}

// Each rank has another seed and rate, which must give way to those of the first.
func ownSettings(rank int) []nn.CompileOption {
	return []nn.CompileOption{nn.Seed(uint64(1 + rank)), nn.SGD(0.1/float64(1+rank), 0.9), nn.Device("cpu")}
}

func classifierOf(t *testing.T) func(rank int) *nn.Model {
	return func(rank int) *nn.Model {
		return compile(t, nn.Sequential(nn.Shape{2}, nn.Normalization(), nn.Dense(8, nn.Tanh), nn.Dense(4, nn.Softmax)), ownSettings(rank)...)
	}
}

// The 50 samples end in a batch of 2, which leaves some of the ranks without any.
func fitQuadrants(opts ...nn.FitOption) fitCall {
	x, y := quadrants(50)
	return func(ctx context.Context, m *nn.Model, _, _ int, distributed nn.FitOption) (nn.History, error) {
		return m.Fit(ctx, x, y, append([]nn.FitOption{distributed, nn.Epochs(3), nn.BatchSize(16), nn.ValidationData(x, y)}, opts...)...)
	}
}

// sharesOf yields a rank's share of each batch of 16: every size-th sample, and for some ranks no last batch at all.
func sharesOf(x, y []float32, rank, size int) iter.Seq2[nn.Batch, error] {
	return func(yield func(nn.Batch, error) bool) {
		for from := 0; from+rank < len(y); from += 16 {
			var xs, ys []float32
			for i := from + rank; i < min(from+16, len(y)); i += size {
				xs, ys = append(xs, x[3*i:3*i+3]...), append(ys, y[i])
			}
			if !yield(nn.Batch{X: nn.Values(xs), Y: nn.Values(ys)}, nil) {
				return
			}
		}
	}
}

func streamedRegressor(t *testing.T) (func(rank int) *nn.Model, func(...nn.FitOption) fitCall) {
	x, y := plane(1, 50)
	build := func(rank int) *nn.Model {
		return compile(t, nn.Sequential(nn.Shape{3}, nn.Normalization(), nn.Dense(1)), append(ownSettings(rank), nn.MSE, nn.MetricRMSE)...)
	}
	return build, func(opts ...nn.FitOption) fitCall {
		return func(ctx context.Context, m *nn.Model, rank, size int, distributed nn.FitOption) (nn.History, error) {
			shares := sharesOf(x, y, rank, size)
			return m.FitBatches(ctx, always(shares), append([]nn.FitOption{distributed, nn.Epochs(3), nn.ValidationBatches(shares)}, opts...)...)
		}
	}
}

func TestRanksTrainAsOneProcessDoes(t *testing.T) {
	sampleWeights := ref.Random(3, 50)
	for i := range sampleWeights {
		sampleWeights[i] *= sampleWeights[i] * float32(i%3)
	}
	// One output has three labels for a sample, of which a varying number is padding.
	points, labels := ref.Random(5, 50*6), make([]int, 50*3)
	for i := range labels {
		labels[i] = i*i%7%4 - 1
	}
	twoOutputs := func(rank int) *nn.Model {
		in := nn.Input(nn.Shape{3, 2})
		tags, size := in.Apply(nn.Dense(3, nn.Softmax, nn.Name("tags"))), in.Apply(nn.Flatten(), nn.Dense(1, nn.Name("size")))
		return compile(t, nn.NewModel(nodes(in), nodes(tags, size)),
			append(ownSettings(rank), nn.CrossEntropy, nn.MSE, nn.IgnoreLabel(-1), nn.LossWeights(1, 0.5), nn.ClipGradNorm(1))...)
	}
	regressor, fitStreamed := streamedRegressor(t)

	for name, c := range map[string]struct {
		build   func(rank int) *nn.Model
		fit     fitCall
		figures []string
	}{
		"weighted": {classifierOf(t), fitQuadrants(nn.SampleWeights(sampleWeights), nn.ClassWeights(1, 2, 0.5, 1)), []string{"accuracy"}},
		"stopped early": {classifierOf(t), fitQuadrants(nn.Epochs(30), nn.StepDecay(2, 0.5), nn.EarlyStopping(nn.ValidationLoss, 2, 0.2),
			nn.RestoreBest(nn.ValidationLoss)), nil},
		"streamed": {regressor, fitStreamed(), []string{"rmse"}},
		"padded": {twoOutputs, func(ctx context.Context, m *nn.Model, _, _ int, distributed nn.FitOption) (nn.History, error) {
			return m.Fit(ctx, nn.Values(points), nn.Join(nn.Labels(labels), nn.Values(points[:50])), distributed, nn.Epochs(3), nn.BatchSize(7), nn.ValidationSplit(0.2))
		}, []string{"tags_loss", "tags_accuracy", "size_loss"}},
	} {
		want := alone(t, c.build(0), c.fit)
		assert.Less(t, len(want.history), 30)
		for _, size := range []int{1, 2, 3, 5} {
			t.Run(fmt.Sprint(name, " on ", size), func(t *testing.T) {
				assertSameTraining(t, want, requireAlike(t, onRanks(t, size, c.build, c.fit)), c.figures...)
			})
		}
	}
}

func TestRanksKeepOneModelWithBatchNormAndDropout(t *testing.T) {
	build := func(rank int) *nn.Model { return stateful(t, 16, ownSettings(rank)...) }
	end := requireAlike(t, onRanks(t, 5, build, fitQuadrants(nn.BatchSize(8), nn.Epochs(6))))
	require.NoError(t, end.err)
	assert.Less(t, end.history[5].Validation.Loss, end.history[0].Validation.Loss)
}

func TestOnlyTheFirstRankReportsAndSaves(t *testing.T) {
	dir, reports := t.TempDir(), make([]int, 3)
	end := requireAlike(t, onRanks(t, 3, classifierOf(t), func(ctx context.Context, m *nn.Model, rank, size int, distributed nn.FitOption) (nn.History, error) {
		return fitQuadrants(nn.Checkpoint(filepath.Join(dir, fmt.Sprint(rank))), nn.OnBatch(func(nn.Progress) { reports[rank]++ }),
			nn.OnEpoch(func(e nn.Epoch) error {
				if reports[rank] += 100; e.Number == 2 {
					return nn.ErrStop
				}
				layers, err := m.Layers()
				return errors.Join(err, m.FreezeWeights(layers[len(layers)-1].Name))
			}))(ctx, m, rank, size, distributed)
	}))
	require.NoError(t, end.err)
	assert.Len(t, end.history, 2)
	assert.Equal(t, []int{208, 0, 0}, reports)
	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	assert.Equal(t, []string{filepath.Join(dir, "0")}, files)
}

func TestRunStopsOnAllRanksAndResumesOnAnyNumber(t *testing.T) {
	regressor, fitStreamed := streamedRegressor(t)
	for name, c := range map[string]struct {
		build func(rank int) *nn.Model
		fit   func(...nn.FitOption) fitCall
	}{"in memory": {classifierOf(t), fitQuadrants}, "streamed": {regressor, fitStreamed}} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "model.gguf")
			lastRanks, cancel := context.WithCancel(t.Context())
			defer cancel()
			stopped := requireAlike(t, onRanks(t, 3, c.build, func(ctx context.Context, m *nn.Model, rank, size int, distributed nn.FitOption) (nn.History, error) {
				if rank == size-1 {
					ctx = lastRanks
				}
				return c.fit(nn.Checkpoint(path), nn.OnBatch(func(p nn.Progress) {
					if p.Epoch == 2 && p.Done == 16 {
						cancel()
					}
				}))(ctx, m, rank, size, distributed)
			}))
			require.ErrorIs(t, stopped.err, context.Canceled)
			assert.Len(t, stopped.history, 1)
			assert.Equal(t, stopped.weights, weights(t, load(t, path)))

			firstLoads := func(rank int) *nn.Model {
				if rank == 0 {
					return load(t, path)
				}
				return c.build(rank)
			}
			for _, size := range []int{2, 5} {
				assertSameTraining(t, alone(t, c.build(0), c.fit()), requireAlike(t, onRanks(t, size, firstLoads, c.fit(nn.Resume()))))
			}
		})
	}
}

func TestRanksThatDifferFailAtTheStart(t *testing.T) {
	same, other := classifierOf(t), func(layers ...*nn.Layer) func(int) *nn.Model {
		return func(rank int) *nn.Model {
			return compile(t, nn.Sequential(nn.Shape{2}, layers...), ownSettings(rank)...)
		}
	}
	x, y := quadrants(49)
	for want, odd := range map[string]struct {
		build func(int) *nn.Model
		fit   fitCall
	}{
		"number of layers: rank 2 has 2, and rank 0 has 4": {other(nn.Dense(4, nn.Softmax)), fitQuadrants()},
		"layer 2: rank 2 has":                              {other(nn.Normalization(), nn.Dense(9, nn.Tanh), nn.Dense(4, nn.Softmax)), fitQuadrants()},
		"batch size: rank 2 has 17, and rank 0 has 16":     {same, fitQuadrants(nn.BatchSize(17))},
		"rank 2: wrong shape: there are 1 sample weights":  {same, fitQuadrants(nn.SampleWeights([]int{1}))},
		"number of training samples: rank 2 has 49, and rank 0 has 50": {same, func(ctx context.Context, m *nn.Model, _, _ int, distributed nn.FitOption) (nn.History, error) {
			return m.Fit(ctx, x, y, distributed)
		}},
	} {
		endings := onRanks(t, 3, func(rank int) *nn.Model { return []func(int) *nn.Model{same, same, odd.build}[rank](rank) },
			func(ctx context.Context, m *nn.Model, rank, size int, distributed nn.FitOption) (nn.History, error) {
				return []fitCall{fitQuadrants(), fitQuadrants(), odd.fit}[rank](ctx, m, rank, size, distributed)
			})
		for _, e := range endings {
			require.ErrorIs(t, e.err, ggml.ErrShape)
			assert.ErrorContains(t, e.err, want)
			assert.EqualError(t, e.err, endings[0].err.Error())
		}
	}
}

func TestFailureOfOneRankEndsAll(t *testing.T) {
	build, _ := streamedRegressor(t)
	x, y := plane(1, 50)
	huge := slices.Clone(y)
	huge[1] = math.MaxFloat32 // which is the second rank's
	for want, secondEpoch := range map[string]iter.Seq2[nn.Batch, error]{
		"rank 1: the disk is gone":  func(yield func(nn.Batch, error) bool) { yield(nn.Batch{}, errors.New("the disk is gone")) },
		"rank 1: epoch 2, sample 0": sharesOf(x, huge, 1, 3),
	} {
		end := requireAlike(t, onRanks(t, 3, build, func(ctx context.Context, m *nn.Model, rank, size int, distributed nn.FitOption) (nn.History, error) {
			return m.FitBatches(ctx, func(epoch int) iter.Seq2[nn.Batch, error] {
				if rank == 1 && epoch == 2 {
					return secondEpoch
				}
				return sharesOf(x, y, rank, size)
			}, distributed, nn.Epochs(3))
		}))
		assert.ErrorContains(t, end.err, want)
		assert.Len(t, end.history, 1)
	}

	tooFast := func(int) *nn.Model {
		return compile(t, nn.Sequential(nn.Shape{3}, nn.Dense(1)), nn.MSE, nn.SGD(1e6, 0))
	}
	end := requireAlike(t, onRanks(t, 3, tooFast, func(ctx context.Context, m *nn.Model, _, _ int, distributed nn.FitOption) (nn.History, error) {
		return m.Fit(ctx, nn.Values(x), nn.Values(y), distributed, nn.Epochs(50))
	}))
	assert.ErrorIs(t, end.err, nn.ErrDiverged)

	_, err := tooFast(0).Fit(t.Context(), nn.Values(x), nn.Values(y), nn.Distributed(ag.Group(nil)))
	assert.ErrorContains(t, err, "the group is nil")
}
