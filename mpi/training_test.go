package mpi_test

import (
	"context"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/mpitest"
	"github.com/ggml/ggml/mpi"
	"github.com/ggml/ggml/nn"
)

// The images end in a batch of 3, which leaves some of five ranks without any.
const images, side, batchSize, epochs, hidden = 99, 8, 32, 3, 300

func data() (pixels, labels, weights []float32) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range images {
		labels, weights = append(labels, float32(i%3)), append(weights, 2*random.Float32())
		for j := range side * side {
			pixels = append(pixels, random.Float32()+float32(j%3*(i%3))/4)
		}
	}
	return pixels, labels, weights
}

func network(t *testing.T, units int, opts ...nn.CompileOption) *nn.Model {
	m := nn.Sequential(nn.Shape{side, side, 1}, nn.Conv2D(4, 3, 3, nn.Tanh), nn.Flatten(), nn.Dense(units, nn.Tanh), nn.Dense(3, nn.Softmax))
	require.NoError(t, m.Compile(append([]nn.CompileOption{nn.SGD(0.02, 0.5), nn.Device("cpu")}, opts...)...))
	t.Cleanup(m.Free)
	return m
}

func weightsOf(t *testing.T, m *nn.Model) (all []float32) {
	layers, err := m.Layers()
	require.NoError(t, err)
	for _, l := range layers {
		for _, p := range l.Weights {
			values, err := p.Tensor.GetF32()
			require.NoError(t, err)
			all = append(all, values...)
		}
	}
	return all
}

func trainsAsOneProcessDoes(t *testing.T, w *mpi.World) {
	pixels, labels, weights := data()
	train := func(seed int, opts ...nn.FitOption) []float32 {
		m := network(t, hidden, nn.Seed(uint64(seed)))
		history, err := m.Fit(t.Context(), nn.Values(pixels), nn.Labels(labels), append(opts, nn.Epochs(epochs), nn.BatchSize(batchSize), nn.SampleWeights(weights))...)
		require.NoError(t, err)
		require.Less(t, history[epochs-1].Train.Loss, history[0].Train.Loss)
		return weightsOf(t, m)
	}
	require.InDeltaSlice(t, train(0), train(w.Rank(), nn.Distributed(w)), 1e-4)
}

func TestRanksEndWithTheWeightsOfOneProcess(t *testing.T) {
	if mpitest.Ranks(t, 2, 3, 5) {
		trainsAsOneProcessDoes(t, join(t))
	}
}

func TestTwoMachinesTrainOverTCP(t *testing.T) {
	if mpitest.InJob() {
		w := join(t)
		require.Equal(t, []int{2, 0}, []int{w.Size(), w.LocalRank()}, "each rank has a machine to itself")
		trainsAsOneProcessDoes(t, w)
		return
	}
	mpitest.Each(t, func(t *testing.T, install mpitest.Install) {
		output, err := install.OnTwoMachines(t, mpitest.Self(t)...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Equal(t, 2, strings.Count(string(output), "PASS"), "%s", output)
		words := strings.Fields(string(output))
		sent, err := strconv.Atoi(words[len(words)-1])
		require.NoError(t, err)
		const steps = epochs * (images/batchSize + 1)
		assert.Greater(t, sent, steps*4*len(weightsOf(t, network(t, hidden))), "the gradients took the cable")
	})
}

// The group goes from one failure to the next, so each must leave the ranks in step.
func TestFaultOfOneRankEndsTheCallOnAll(t *testing.T) {
	if !mpitest.Ranks(t, 3) {
		return
	}
	w, ctx := join(t), t.Context()
	pixels, labels, _ := data()
	odd := 0
	if w.Rank() == 1 {
		odd = 1
	}

	_, err := network(t, 5+odd).Fit(ctx, nn.Values(pixels), nn.Labels(labels), nn.Distributed(w))
	assert.ErrorIs(t, err, ggml.ErrShape)
	assert.ErrorContains(t, err, "the ranks differ in their layer")

	_, err = network(t, 5).Fit(ctx, nn.Values(pixels[odd*side*side:]), nn.Labels(labels[odd:]), nn.Distributed(w))
	assert.ErrorIs(t, err, ggml.ErrShape)
	assert.ErrorContains(t, err, "training samples: rank 1 has 98, and rank 0 has 99")

	// fit gives the odd rank something else for the second batch of the second epoch.
	fit := func(ctx context.Context, second func(*nn.Batch) error) error {
		history, err := network(t, 5).FitBatches(ctx, func(epoch int) iter.Seq2[nn.Batch, error] {
			return func(yield func(nn.Batch, error) bool) {
				for i := range 3 {
					b, err := nn.Batch{X: nn.Values(pixels[:2*side*side]), Y: nn.Labels(labels[:2])}, error(nil)
					if odd == 1 && epoch == 2 && i == 1 {
						err = second(&b)
					}
					if !yield(b, err) {
						return
					}
				}
			}
		}, nn.Distributed(w), nn.Epochs(3))
		assert.Len(t, history, 1)
		return err
	}
	assert.EqualError(t, fit(ctx, func(*nn.Batch) error { return errors.New("the disk is gone") }), "rank 1: the disk is gone")
	assert.ErrorIs(t, fit(ctx, func(b *nn.Batch) error {
		b.Y, b.Weights = nn.Labels([]int{2, 2}), []float32{math.MaxFloat32, math.MaxFloat32}
		return nil
	}), nn.ErrDiverged)
	stopped, stop := context.WithCancel(ctx)
	defer stop()
	assert.ErrorIs(t, fit(stopped, func(*nn.Batch) error { stop(); return nil }), context.Canceled)
}
