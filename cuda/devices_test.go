package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

func openTwoGPUs(t *testing.T) (first, second *ggml.Backend) {
	first = openGPU(t)
	if _, err := ggml.BackendDevByName("CUBLAS1"); errors.Is(err, ggml.ErrNoDevice) {
		t.Skip("needs a second GPU")
	}
	second, err := ggml.BackendCUDAInit(1)
	require.NoError(t, err)
	t.Cleanup(second.Free)
	return first, second
}

func TestTwoDevicesTakeTurnsOnOneThread(t *testing.T) {
	first, second := openTwoGPUs(t)
	works := []func() ([]float32, error){captureScenario(t, first), captureScenario(t, second), captureScenario(t, openCPU(t))}
	var results [6]float32
	onNewThread(func() {
		for i := range results {
			got, err := works[i%3]()
			if assert.NoError(t, err) {
				results[i] = got[0]
			}
		}
	})
	for _, got := range results {
		assert.InEpsilon(t, results[2], got, tight)
	}
}

func TestTensorsPassBetweenDevices(t *testing.T) {
	first, second := openTwoGPUs(t)
	here, there := newMaker(t), newMaker(t)
	x, y := here.holding(ggml.TypeF32, []float32{1, 2}, 2), there.f32(2)
	here.place(first)
	there.place(second)

	require.NoError(t, first.SscalAsync(3, x))
	require.NoError(t, first.TensorCopyAsync(second, x, y))
	require.NoError(t, second.SscalAsync(2, y))
	assertValues(t, []float32{6, 12}, y)
	require.NoError(t, first.TensorSetAsync(y, []float32{5, 7}, 0))

	assert.ErrorIs(t, first.Sswap(x, y), ggml.ErrUnsupported)
	sum := here.Add(here.Sqr(x), here.Neg(y))
	assert.ErrorIs(t, first.GraphCompute(here.allocated(first, sum)), ggml.ErrUnsupported)

	for _, opts := range [][]ggml.SchedOption{nil, {ggml.SchedParallel()}} {
		square, negative := here.Sqr(x), here.Neg(y)
		sum := here.Add(square, negative)
		g, err := here.BuildForwardExpand(sum)
		require.NoError(t, err)
		sched, err := ggml.BackendSchedNew([]*ggml.Backend{first, second, openCPU(t)}, opts...)
		require.NoError(t, err)
		t.Cleanup(sched.Free)
		require.NoError(t, errors.Join(sched.SetTensorBackend(square, first), sched.SetTensorBackend(negative, second)))
		for range 3 {
			require.NoError(t, sched.GraphCompute(g))
			assertValues(t, []float32{4, 29}, sum)
		}
	}

	require.NoError(t, x.Place(second))
	require.NoError(t, second.Sswap(x, y))
	assertValues(t, []float32{3, 6}, y)
}
