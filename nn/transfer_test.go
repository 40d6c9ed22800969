package nn_test

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/internal/training"
	"github.com/ggml/ggml/nn"
)

func TestReadingAnInnerLayer(t *testing.T) {
	in := nn.Input(nn.Shape{4, 4, 2})
	maps := in.Apply(nn.Conv2D(3, 2, 2, nn.Relu, nn.Name("maps"))) // which the whole model merges with its pool
	whole := compile(t, nn.NewModel(nodes(in), nodes(maps.Apply(nn.MaxPooling2D(2, 2), nn.Flatten(), nn.Dense(2)))))
	part := compile(t, nn.NewModel(nodes(in), nodes(maps)), nn.Seed(2))
	x := nn.Values(ref.Random(1, 2*32))

	inner, err := whole.Predict(t.Context(), x, nn.AtLayer("maps"))
	require.NoError(t, err)
	assert.NotEqual(t, inner.RawMatrix().Data, predictions(t, part, x))
	copied, err := part.CopyWeights(whole)
	require.NoError(t, err)
	assert.Equal(t, []string{"maps"}, copied)
	assert.Equal(t, inner.RawMatrix().Data, predictions(t, part, x))

	_, err = whole.Predict(t.Context(), x, nn.AtLayer("absent"))
	assert.ErrorIs(t, err, ggml.ErrIndex)
}

func TestWeightsByName(t *testing.T) {
	x, y := quadrants(32)
	source, path := stateful(t, 8), filepath.Join(t.TempDir(), "m.gguf")
	_, err := source.Fit(t.Context(), x, y)
	require.NoError(t, err)
	require.NoError(t, source.SaveModel(path))

	for name, take := range map[string]func(m *nn.Model, layers ...string) ([]string, error){
		"file":  func(m *nn.Model, layers ...string) ([]string, error) { return m.LoadWeightsByName(path, layers...) },
		"model": func(m *nn.Model, layers ...string) ([]string, error) { return m.CopyWeights(source, layers...) },
	} {
		t.Run(name, func(t *testing.T) {
			m := compile(t, nn.Sequential(nn.Shape{2}, nn.Dense(8), nn.BatchNorm(), nn.Dense(3), nn.Dense(1, nn.Name("top"))), nn.Seed(2))
			want := weights(t, m)
			_, err := take(m)
			require.ErrorContains(t, err, `"dense_2": wrong shape: it is dense with 27 weights, but its namesake is dense with 36`)
			_, err = take(m, "top")
			require.ErrorContains(t, err, "no layer of that name")
			require.Equal(t, want, weights(t, m))

			taken, err := take(m, "batch_norm_1", "dense_1")
			require.NoError(t, err)
			assert.Equal(t, []string{"dense_1", "batch_norm_1"}, taken)
			for name, values := range weights(t, source) {
				if name != "dense_2.W" && name != "dense_2.b" {
					want[name] = values
				}
			}
			assert.Equal(t, want, weights(t, m))

			_, err = take(compile(t, nn.Sequential(nn.Shape{3}, nn.Dense(6)))) // as many weights, in another shape
			require.ErrorIs(t, err, ggml.ErrShape)
			_, err = take(compile(t, nn.Sequential(nn.Shape{2}, nn.Dense(8, nn.Name("other")))))
			assert.ErrorContains(t, err, "no layer with weights has a namesake")
		})
	}
}

func TestRestoreBest(t *testing.T) {
	// The bias moves from 0 to 1, and passes the validation's target on the way.
	zeros, ones, held := nn.Values([]int{0, 0}), nn.Values([]int{1, 1}), nn.Values([]float64{0.5, 0.5})
	options := func(more ...nn.FitOption) []nn.FitOption {
		return append(more, nn.ValidationData(zeros, held), nn.RestoreBest(nn.ValidationLoss), nn.Resume())
	}
	m, path := identity(t, nn.Identity, nn.MSE, nn.SGD(0.2, 0)), filepath.Join(t.TempDir(), "m.gguf")
	history, err := m.Fit(t.Context(), zeros, ones, options(nn.Epochs(99), nn.EarlyStopping(nn.ValidationLoss, 2, 0), nn.Checkpoint(path))...)
	require.NoError(t, err)
	assert.Len(t, history, 5)
	best := 1 - 0.8*0.8*0.8
	ref.Near(t, []float64{best, best}, weights(t, m)["dense_1.b"])

	resumed := load(t, path)
	assert.Equal(t, weights(t, m), weights(t, resumed))
	history, err = resumed.Fit(t.Context(), zeros, ones, options(nn.Epochs(6))...)
	require.NoError(t, err)
	assert.InDelta(t, math.Pow(0.8, 2*5), history[5].Train.Loss, 1e-6, "it goes on from the last weights")
	assert.Equal(t, weights(t, m), weights(t, resumed))
}

func TestNormalizationLearnsFromTheTrainingRowsOnce(t *testing.T) {
	for _, shape := range []nn.Shape{{2}, {3, 2}, {3, 1, 2}} {
		const n, kept = 300, 240
		size := 2 * shape[0] / (3 - min(len(shape), 2))
		values := ref.Random(1, n*size)
		var first []float64
		for i := 0; i < len(values); i += 2 {
			if values[i], values[i+1] = 1000*values[i]+float32(i), 7; i < kept*size {
				first = append(first, float64(values[i]))
			}
		}
		x, y := nn.Values(values), nn.Values(make([]float32, n))
		m := compile(t, nn.Sequential(shape, nn.Normalization(nn.Name("norm")), nn.Flatten(), nn.Dense(1)), nn.MSE)
		normalised := func() *mat.Dense {
			out, err := m.Predict(t.Context(), x, nn.AtLayer("norm"))
			require.NoError(t, err)
			return out
		}
		assert.Equal(t, float64(values[0]), normalised().At(0, 0))

		for _, split := range []float64{0.2, 0.5} {
			_, err := m.Fit(t.Context(), x, y, nn.ValidationSplit(split))
			require.NoError(t, err)
			mean, deviation := stat.PopMeanStdDev(first, nil)
			ref.Near(t, []float64{(float64(values[size]) - mean) / deviation, 0}, normalised().RawRowView(1)[:2], shape)
		}
		require.NoError(t, m.Adapt(t.Context(), nn.Values(slices.Repeat([]float32{5}, size))))
		assert.Equal(t, 2.0, normalised().At(0, 1))
	}
}

func TestAQuantizedCheckpointPredictsButDoesNotResume(t *testing.T) {
	x, y := quadrants(32)
	m := stateful(t, 32)
	_, err := m.Fit(t.Context(), x, y)
	require.NoError(t, err)
	data, err := m.MarshalBinary()
	require.NoError(t, err)
	f, err := gguf.LoadBytes(data)
	require.NoError(t, err)

	for cause, round := range map[string]bool{"was quantized to f16": true, "the optimizer's state was removed": false} {
		w, path := gguf.Writer{Metadata: *f.Metadata()}, filepath.Join(t.TempDir(), "small.gguf")
		for _, info := range f.Tensors() {
			values, err := f.TensorData(info.Name)
			require.NoError(t, err)
			switch {
			case training.IsOptimizerState(info.Name):
			case round && len(info.Shape) == 2:
				half, err := ggml.QuantizeChunk(ggml.TypeF16, values, 1, len(values))
				require.NoError(t, err)
				require.NoError(t, w.AddBytes(info.Name, ggml.TypeF16, info.Shape, half))
			default:
				require.NoError(t, w.AddF32(info.Name, info.Shape, values))
			}
		}
		require.NoError(t, w.WriteFile(path))

		small := load(t, path)
		assert.InDeltaSlice(t, predictions(t, m, x), predictions(t, small, x), 1e-3)
		_, err = small.Fit(t.Context(), x, y, nn.Epochs(2), nn.Resume())
		assert.ErrorContains(t, err, cause)
		_, err = small.Fit(t.Context(), x, y)
		require.NoError(t, err)
		_, err = small.Fit(t.Context(), x, y, nn.Epochs(2), nn.Resume())
		assert.NoError(t, err, "the new run can be resumed")
	}
}
