package api

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// A constant that minimises the weighted squares is the weighted mean, whatever the order and the batches.
func TestWeightedMSEFindsTheWeightedMean(t *testing.T) {
	labels, weights := []float32{1, 2, 3, 4, 100}, []float32{4, 1, 2, 1, 0}
	const mean, lossAtZero = 2, (4*1 + 4 + 2*9 + 16) / 5.0
	for _, width := range []int{1, 3} {
		w := pooledWorkbench(t)
		d, err := ggml.OptDatasetInit(ggml.TypeF32, ggml.TypeF32, width, width, len(labels), 1)
		require.NoError(t, err)
		defer d.Free()
		for i, label := range labels {
			require.NoError(t, d.Labels().SetData(counting(width, label, 0), 4*width*i))
		}
		assert.Equal(t, counting(len(labels), 1, 0), w.get(d.Weights()))
		w.set(d.Weights(), weights...)

		const batch, period = 2, 3
		inputs, constant := w.NewTensor2D(ggml.TypeF32, width, batch), w.param(0)
		opt, err := ggml.OptInit(w.sched(), ggml.OptLossTypeWeightedMSE, ggml.OptOptimizerTypeSGD, period,
			w.Context, inputs, w.Add(inputs, constant), ggml.LearningRate(0.25))
		require.NoError(t, err)
		defer opt.Free()
		assert.Equal(t, []float32{1, 1}, w.get(opt.LossWeights()))
		history, err := opt.Fit(t.Context(), d, 12, 0)
		require.NoError(t, err)
		assert.InDelta(t, lossAtZero, history[0].TrainLoss, 1e-5)
		assert.InDelta(t, mean, w.get(constant)[0], 1e-5)
	}
}
