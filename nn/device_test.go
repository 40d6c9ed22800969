package nn_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/gputest"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/nn"
)

func TestEveryLayerTrainsOnCUDAAsOnTheCPU(t *testing.T) {
	gpu, err := ggml.BackendCUDAInit(0)
	gputest.Require(t, err)
	t.Cleanup(gpu.Free)

	train := func(device nn.CompileOption) []float64 {
		m, x, y := everyLayer(t)
		// Adam would magnify the rounding in gradients that should be 0.
		require.NoError(t, m.Compile(device, nn.SGD(0.05, 0.9)))
		history, err := m.Fit(t.Context(), x, y, nn.Epochs(3), nn.ValidationData(x, y))
		require.NoError(t, err)
		data, err := m.MarshalBinary()
		require.NoError(t, err)
		onCPU, err := nn.UnmarshalModel(data, nn.Device("cpu"))
		require.NoError(t, err)
		defer onCPU.Free()
		ref.Near(t, predictions(t, m, x), predictions(t, onCPU, x))
		last := history[2]
		return append(predictions(t, m, x), last.Train.Loss, last.Train.Accuracy, last.Validation.Loss)
	}
	ref.Near(t, train(nn.Device("cpu")), train(nn.Backend(gpu)))
}

func TestStepsOfFitOnCUDADoNotWait(t *testing.T) {
	standIn := gputest.RequireStandIn(t)
	x, y := quadrants(8 * 60) // fewer batches than make Fit look at the loss
	reached, goOn := make(chan struct{}), make(chan struct{})
	fitted := make(chan error, 1)
	m := stateful(t, 16, nn.Device("cuda"))
	go func() {
		_, err := m.Fit(t.Context(), x, y, nn.BatchSize(8), nn.OnBatch(func(p nn.Progress) {
			if p.Done == 8*40 || p.Done == 8*59 {
				reached <- struct{}{}
				<-goOn
			}
		}))
		close(reached)
		fitted <- err
	}()
	<-reached
	calls := standIn.Trace(func() {
		goOn <- struct{}{}
		<-reached
	})
	close(goOn)
	require.NoError(t, <-fitted)
	assert.NotEmpty(t, calls)
	assert.Empty(t, slices.DeleteFunc(calls, func(c gputest.Call) bool { return !c.Blocks && !c.Downloads }))
}

// The running statistics and the metrics pass from step to step, and must not keep old steps alive.
func TestEpochsDoNotGrowTheHeap(t *testing.T) {
	x, y := quadrants(640)
	var live []uint64
	_, err := stateful(t, 16).Fit(t.Context(), x, y, nn.Epochs(24), nn.ValidationSplit(0.1), nn.OnEpoch(func(e nn.Epoch) error {
		if e.Number == 4 || e.Number == 24 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			live = append(live, stats.HeapAlloc)
		}
		return nil
	}))
	require.NoError(t, err)
	assert.Less(t, live[1], live[0]+(256<<10))
}
