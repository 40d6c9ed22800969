package nn_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/gguf"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/nn"
)

// testdata/every-kind.gguf has each kind of layer, option and key that version1.gguf lacks, after 2 of the epochs below.
// Never write it again. The figures are what the model that wrote it predicted then, and after 2 more epochs.
func TestStoredCheckpointOfEveryKindLoadsAndResumes(t *testing.T) {
	ids, values := make([]int, 8*4), make([]float64, 8*16)
	for i := range values {
		ids[i/4], values[i] = i/4*3%5, math.Sin(float64(i))
	}
	x := nn.Join(nn.Values(ids), nn.Values(values), nn.Values(values))
	y := nn.Join(nn.Labels([]int{0, 1, -1, 1, 0, 0, 1, 1}), nn.Values(values[:8]), nn.Values(values[8:16]))
	first := nn.Join(nn.Values(ids[:4]), nn.Values(values[:16]), nn.Values(values[:16]))
	options := func(epochs int) []nn.FitOption {
		return []nn.FitOption{nn.Epochs(epochs), nn.BatchSize(4), nn.RestoreBest(nn.Watch("size_rmse")), nn.Resume()}
	}
	own := []nn.CompileOption{nn.CustomLoss("quartic", quartic), nn.CustomScore("overlap", overlap, "class")}
	m, err := nn.LoadModel("testdata/every-kind.gguf", append(own, nn.Device("cpu"), nn.CustomKind("difference", newDifference))...)
	require.NoError(t, err)
	defer m.Free()
	classes, err := gguf.GetArray[string](m.Metadata(), "classes")
	require.NoError(t, err)
	assert.Equal(t, []string{"no", "yes"}, classes)
	require.Len(t, m.History(), 2)
	ref.Near(t, []float64{0.848032}, []float64{m.History()[1].Train.Figure("size_rmse")})
	ref.Near(t, []float64{0.946524, 0.053476, 0.091407, 0.877378, 0.679961}, predictions(t, m, first))

	_, err = m.Fit(t.Context(), x, y, options(4)...)
	require.NoError(t, err)
	ref.Near(t, []float64{0.938623, 0.061377, -0.032459, 0.872047, 0.804507}, predictions(t, m, first))
}

func TestADilatedConvolutionIsStoredAsAKindOfItsOwn(t *testing.T) {
	data, err := compile(t, nn.Sequential(nn.Shape{5, 1}, nn.Conv1D(1, 2, nn.Dilation(2)), nn.Conv1D(1, 2, nn.Dilation(1)))).MarshalBinary()
	require.NoError(t, err)
	assert.Contains(t, string(data), `"kind":"dilated_conv_1d","name":"conv_1d_1"`)
	assert.Contains(t, string(data), `"kind":"conv_1d","name":"conv_1d_2"`)
}
