package nn_test

import (
	"context"
	"errors"
	"iter"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/nn"
)

// chunks yields points of plane in batches of size, through one pair of slices.
func chunks(x, y []float32, size int) iter.Seq2[nn.Batch, error] {
	return func(yield func(nn.Batch, error) bool) {
		var xs, ys []float32
		for i := 0; i < len(y); i += size {
			end := min(i+size, len(y))
			xs, ys = append(xs[:0], x[3*i:3*end]...), append(ys[:0], y[i:end]...)
			if !yield(nn.Batch{X: nn.Values(xs), Y: nn.Values(ys)}, nil) {
				return
			}
		}
	}
}

func always(batches iter.Seq2[nn.Batch, error]) func(int) iter.Seq2[nn.Batch, error] {
	return func(int) iter.Seq2[nn.Batch, error] { return batches }
}

func regressor(t *testing.T) *nn.Model {
	t.Helper()
	m := nn.Sequential(nn.Shape{3}, nn.Normalization(), nn.Dense(8), nn.BatchNorm(), nn.Dropout(0.1), nn.Dense(1))
	return compile(t, m, nn.MSE, nn.MetricMAE, nn.Adam(0.01))
}

func TestIteratorsGiveWhatSlicesDo(t *testing.T) {
	x, y := plane(1, 90)
	heldX, heldY := plane(2, 20)
	sliced, streamed := regressor(t), regressor(t)
	want, err := sliced.Fit(t.Context(), nn.Values(x), nn.Values(y), nn.NoShuffle(), nn.Epochs(3), nn.CosineDecay(3, 0),
		nn.ValidationData(nn.Values(heldX), nn.Values(heldY)))
	require.NoError(t, err)
	var sizes []int
	got, err := streamed.FitBatches(t.Context(), always(chunks(x, y, 32)), nn.Epochs(3), nn.CosineDecay(3, 0),
		nn.ValidationBatches(chunks(heldX, heldY, 20)), nn.OnBatch(func(p nn.Progress) { sizes = append(sizes, p.Samples) }))
	require.NoError(t, err)
	assert.Equal(t, timeless(want), timeless(got))
	assert.Equal(t, weights(t, sliced), weights(t, streamed))
	assert.Equal(t, []int{0, 0, 0, 90, 90, 90, 90, 90, 90}, sizes)

	metrics, err := streamed.EvaluateBatches(t.Context(), chunks(heldX, heldY, 7))
	require.NoError(t, err)
	assert.InDelta(t, want[2].Validation.Figure("mae"), metrics.Figure("mae"), 1e-6)
	var all []float64
	for outputs, err := range streamed.PredictBatches(t.Context(), chunks(heldX, heldY, 7)) {
		require.NoError(t, err)
		if all = append(all, outputs[0].RawMatrix().Data...); len(all) == 14 {
			break
		}
	}
	assert.InDeltaSlice(t, predictions(t, sliced, nn.Values(heldX))[:14], all, 1e-6)
}

func TestAnIteratorResumesToTheSameBits(t *testing.T) {
	byEpoch := func(epoch int) iter.Seq2[nn.Batch, error] {
		x, y := plane(uint64(epoch), 50+epoch)
		return chunks(x, y, 8)
	}
	bothWays(t, func(t *testing.T, ready func(*nn.Model) *nn.Model) {
		whole := regressor(t)
		want, err := whole.FitBatches(t.Context(), byEpoch, nn.Epochs(3))
		require.NoError(t, err)
		for _, epoch := range []int{1, 2} {
			path := filepath.Join(t.TempDir(), "m.gguf")
			ctx, cancel := context.WithCancel(t.Context())
			_, err := ready(regressor(t)).FitBatches(ctx, byEpoch, nn.Epochs(3), nn.Checkpoint(path), nn.OnBatch(func(p nn.Progress) {
				if p.Epoch == epoch && p.Done == 24 {
					cancel()
				}
			}))
			cancel()
			require.ErrorIs(t, err, context.Canceled)
			resumed := ready(load(t, path))
			got, err := resumed.FitBatches(t.Context(), byEpoch, nn.Epochs(3), nn.Resume())
			require.NoError(t, err)
			assert.Equal(t, weights(t, whole), weights(t, resumed))
			assert.Equal(t, timeless(want), timeless(got))
		}
	})
}

func TestALongEpochOfAnIteratorKeepsMemoryFlat(t *testing.T) {
	x, y := plane(1, 16)
	bothWays(t, func(t *testing.T, ready func(*nn.Model) *nn.Model) {
		var live []uint64
		endless := func(yield func(nn.Batch, error) bool) {
			for i := range 701 {
				if i == 200 || i == 700 {
					var stats runtime.MemStats
					runtime.GC()
					runtime.ReadMemStats(&stats)
					live = append(live, stats.HeapAlloc)
				}
				if !yield(nn.Batch{X: nn.Values(x), Y: nn.Values(y)}, nil) {
					return
				}
			}
		}
		_, err := ready(regressor(t)).FitBatches(t.Context(), always(endless))
		require.NoError(t, err)
		require.Len(t, live, 4, "one pass to adapt, and one to train")
		assert.Less(t, live[1], live[0]+(256<<10))
		assert.Less(t, live[3], live[2]+(256<<10))
	})
}

func TestMisuseOfIterators(t *testing.T) {
	x, y := plane(1, 40)
	fit := func(batches iter.Seq2[nn.Batch, error], opts ...nn.FitOption) error {
		_, err := compile(t, nn.Sequential(nn.Shape{3}, nn.Dense(1)), nn.MSE).FitBatches(t.Context(), always(batches), opts...)
		return err
	}
	spent := false
	once := func(yield func(nn.Batch, error) bool) {
		if !spent {
			spent = true
			chunks(x, y, 8)(yield)
		}
	}
	bad := append([]float32{}, x...)
	bad[3*21+1] /= bad[0] - x[0]
	for want, err := range map[string]error{
		"disk on fire":                  fit(func(yield func(nn.Batch, error) bool) { yield(nn.Batch{}, errors.New("disk on fire")) }),
		"epoch 2: wrong shape: the ite": fit(once, nn.Epochs(2)),
		"column 1 of sample 21 holds":   fit(chunks(bad, y, 8)),
		"it takes no BatchSize":         fit(chunks(x, y, 8), nn.BatchSize(8)),
		"no tail to hold out":           fit(chunks(x, y, 8), nn.ValidationSplit(0.1)),
		"iterator of batches is nil":    fit(nil),
	} {
		assert.ErrorContains(t, err, want)
	}
}
