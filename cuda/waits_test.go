package cuda_test

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/gputest"
)

// waits returns the calls that f makes which may block, or which copy to the host.
func waits(standIn gputest.StandIn, f func()) []gputest.Call {
	return slices.DeleteFunc(standIn.Trace(f), func(c gputest.Call) bool { return !c.Blocks && !c.Downloads })
}

func TestQueuedUploadDoesNotWait(t *testing.T) {
	standIn, b, m := gputest.RequireStandIn(t), openGPU(t), newMaker(t)
	const n, rounds = 300_000, 20
	x, sum := m.f32(n), m.holding(ggml.TypeF32, make([]float32, n), n)
	m.place(b)
	one, values := m.holding(ggml.TypeF32, []float32{1}, 1), make([]float32, n)
	m.place(b)
	upload := func() {
		for round := range rounds {
			for i := range values {
				values[i] = float32(round + i%3)
			}
			require.NoError(t, cmp.Or(b.TensorSetAsync(x, values, 0), b.SgerAsync(1, x, one, sum)))
		}
	}
	upload() // which allocates the pinned memory
	assert.Empty(t, waits(standIn, upload))

	for i := range values {
		values[i] = 2 * float32(rounds*(rounds-1)/2+rounds*(i%3))
	}
	got, err := sum.GetF32()
	require.NoError(t, err)
	assert.True(t, slices.Equal(values, got))
}

// hostBatchTrainer is a step whose batch is new each time, and comes from the host.
func hostBatchTrainer(tb testing.TB, b *ggml.Backend) (step func() error, loss func() []float64) {
	c, err := ggml.Init(0, ggml.Dynamic(b))
	require.NoError(tb, err)
	tb.Cleanup(c.Free)
	m := newMaker(tb)
	m.leaves = c
	table, w := m.f32(16, 50), m.f32(16, classes)
	m.refill()
	require.NoError(tb, cmp.Or(table.SetParam(), w.SetParam()))
	optimizer, err := ggml.NewAdam(tensors{table, w})
	require.NoError(tb, err)
	var last tensor
	return func() error {
		m.fills = nil
		words, labels := m.indices(50, batch), m.holding(ggml.TypeF32, oneHotLabels(), classes, batch)
		m.refill()
		optimizer.ZeroGrad()
		last = c.CrossEntropyLoss(c.MulMat(w, c.GetRows(table, words)), labels)
		_, err := last.Backward()
		return cmp.Or(err, optimizer.Step())
	}, func() []float64 { return valuesOf(tb, last) }
}

func TestUnreadLossesKeepTheirValues(t *testing.T) {
	losses := func(b *ggml.Backend) (values []float64) {
		c, err := ggml.Init(0, ggml.Dynamic(b))
		require.NoError(t, err)
		defer c.Free()
		w := c.NewTensor1D(ggml.TypeF32, 3)
		require.NoError(t, cmp.Or(w.SetF32([]float32{1, 2, 3}), w.SetParam()))
		optimizer, err := ggml.NewSGD(tensors{w}, ggml.LearningRate(0.01))
		require.NoError(t, err)
		var unread tensors
		for range 100 {
			optimizer.ZeroGrad()
			unread = append(unread, c.Sum(c.Sqr(w)))
			_, err := unread[len(unread)-1].Backward()
			require.NoError(t, cmp.Or(err, optimizer.Step()))
		}
		for _, loss := range unread {
			values = append(values, valuesOf(t, loss)...)
		}
		return values
	}
	requireClose(t, losses(openCPU(t)), losses(openGPU(t)), tight, "losses")
}

func TestTrainingStepDoesNotWait(t *testing.T) {
	standIn := gputest.RequireStandIn(t)
	for name, newTrainer := range map[string]trainer{
		"Opt":               optTrainer,
		"Adam":              dynamicTrainer(ggml.NewAdam),
		"SGD":               dynamicTrainer(ggml.NewSGD, ggml.Momentum(0.9)),
		"batch of the host": hostBatchTrainer,
	} {
		t.Run(name, func(t *testing.T) {
			step, loss := newTrainer(t, openGPU(t))
			steps := func() {
				for range 5 {
					require.NoError(t, step())
				}
			}
			steps() // which allocate and capture
			assert.Empty(t, waits(standIn, steps))
			assert.NotEmpty(t, waits(standIn, func() { loss() }), "reading the loss has to wait")
		})
	}
}
