package nn_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/internal/test/testenv"
	"github.com/ggml/ggml/nn"
)

// plane returns points in space, and a linear function of each.
func plane(seed uint64, n int) (x, y []float32) {
	x = ref.Random(seed, 3*n)
	for p := range slices.Chunk(x, 3) {
		y = append(y, 2*p[0]-p[1]+p[2]/2)
	}
	return x, y
}

// bothWays runs a test with each batch's loss read at once, as on the CPU, and later, as on a GPU.
func bothWays(t *testing.T, test func(t *testing.T, ready func(*nn.Model) *nn.Model)) {
	t.Helper()
	t.Run("eager", func(t *testing.T) { test(t, func(m *nn.Model) *nn.Model { return m }) })
	t.Run("deferred", func(t *testing.T) { test(t, func(m *nn.Model) *nn.Model { m.DeferReading(); return m }) })
}

func timeless(history nn.History) string {
	for i := range history {
		history[i].Duration = 0
	}
	return fmt.Sprint(history)
}

func TestLeftOverSamplesDoNotSpoilBatchNorm(t *testing.T) {
	heldX, heldY := plane(2, 200)
	heldOut := func(n int, opts ...nn.FitOption) (float64, error) {
		x, y := plane(1, n)
		m := compile(t, nn.Sequential(nn.Shape{3}, nn.Dense(16), nn.BatchNorm(), nn.Dense(1)), nn.MSE, nn.Adam(0.01))
		if _, err := m.Fit(t.Context(), nn.Values(x), nn.Values(y), append(opts, nn.Epochs(30))...); err != nil {
			return 0, err
		}
		got, err := m.Evaluate(t.Context(), nn.Values(heldX), nn.Values(heldY))
		return got.Loss, err
	}
	even, err := heldOut(96)
	require.NoError(t, err)
	for _, n := range []int{97, 98, 100} {
		loss, err := heldOut(n)
		require.NoError(t, err)
		assert.Less(t, loss, 2*even+0.005, n)
	}
	_, err = heldOut(96, nn.BatchSize(1))
	assert.ErrorContains(t, err, `"batch_norm_1": wrong shape: a batch of 1 sample has no variance`)
	_, err = heldOut(1)
	assert.ErrorContains(t, err, "no variance")
}

func TestABatchWithoutMemoryCountsForNothing(t *testing.T) {
	if !testenv.Capped(t, 384<<20) {
		return
	}
	x, y := plane(1, 2000)
	train := func(failFirst bool) (map[string][]float64, string) {
		wide := nn.Custom("wide", func(c *ag.Context, _ nn.Shape) ag.Layer {
			return ag.Func(func(x *ggml.Tensor) *ggml.Tensor { // takes memory by the square of the batch
				n := x.Shape()[1]
				return c.Add(x, c.Mean(c.GGML().Repeat4D(x, 4, n, n, 16), ag.All))
			})
		}, nil)
		m := compile(t, nn.Sequential(nn.Shape{3}, nn.Dense(4), nn.BatchNorm(), wide, nn.Dense(1)), nn.MSE)
		if failFirst {
			_, err := m.Fit(t.Context(), nn.Values(x), nn.Values(y), nn.BatchSize(2000))
			require.ErrorIs(t, err, ggml.ErrNoMemory)
		}
		batches := 0
		history, err := m.Fit(t.Context(), nn.Values(x), nn.Values(y), nn.BatchSize(32), nn.Resume(), nn.OnBatch(func(nn.Progress) { batches++ }))
		require.NoError(t, err)
		assert.Equal(t, 63, batches)
		return weights(t, m), timeless(history)
	}
	want, wantHistory := train(false)
	got, history := train(true)
	assert.Equal(t, want, got)
	assert.Equal(t, wantHistory, history)
}

func TestFitGoesOnToTheSameBitsAfterAFailure(t *testing.T) {
	x, y := quadrants(80)
	failure := errors.New("injected")
	bothWays(t, func(t *testing.T, ready func(*nn.Model) *nn.Model) {
		train := func(stage string) (map[string][]float64, string) {
			calls := 0
			// at spoils the 7th and the 12th batch, if the stage is the chosen one.
			at := func(name string, sound *ggml.Tensor, spoilt func() *ggml.Tensor) *ggml.Tensor {
				if name != stage {
					return sound
				}
				if calls++; calls == 7 || calls == 12 {
					return spoilt()
				}
				return sound
			}
			layer := nn.Custom("trap", func(c *ag.Context, _ nn.Shape) ag.Layer {
				return ag.Func(func(x *ggml.Tensor) *ggml.Tensor {
					return at("layer", x, func() *ggml.Tensor { return c.GGML().Fail(failure) })
				})
			}, nil)
			loss := nn.CustomLoss("trap", func(c *ag.Context, logits, target *ggml.Tensor) *ggml.Tensor {
				g, loss := c.GGML(), c.SoftmaxCrossEntropyLoss(logits, target)
				loss = at("loss", loss, func() *ggml.Tensor { return g.Fail(failure) })
				loss = at("gradient", loss, func() *ggml.Tensor { return g.Detach(loss) })
				return at("run", loss, func() *ggml.Tensor { return g.GetRows(loss, g.Cast(g.ScaleBias(g.Detach(loss), 0, 5), ggml.TypeI32)) })
			})
			metric := nn.CustomMetric("trap", func(c *ag.Context, prediction, _ *ggml.Tensor) *ggml.Tensor {
				return at("metric", prediction, func() *ggml.Tensor { return c.GGML().Fail(failure) })
			})
			m := nn.Sequential(nn.Shape{2}, nn.Dense(8), nn.BatchNorm(), nn.Dropout(0.2), layer, nn.Dense(4))
			ready(compile(t, m, loss, metric, nn.ClipGradNorm(1)))
			for failures := 0; ; failures++ {
				history, err := m.Fit(t.Context(), x, y, nn.Epochs(3), nn.BatchSize(16), nn.Resume())
				if err == nil {
					assert.Equal(t, stage != "", failures == 2, stage)
					return weights(t, m), timeless(history)
				}
				require.Less(t, failures, 2, err)
			}
		}
		want, wantHistory := train("")
		for _, stage := range []string{"layer", "loss", "metric", "gradient", "run"} {
			got, history := train(stage)
			assert.Equal(t, want, got, stage)
			assert.Equal(t, wantHistory, history, stage)
		}
	})
}

func TestASampleThatOverflowsIsNamedAndChangesNothing(t *testing.T) {
	x, y := plane(1, 64)
	build := func() *nn.Model {
		return compile(t, nn.Sequential(nn.Shape{3}, nn.Dense(4), nn.BatchNorm(), nn.Dense(1)), nn.MSE)
	}
	opts := []nn.FitOption{nn.BatchSize(16), nn.NoShuffle(), nn.Resume()}
	whole, broken, poisoned := build(), build(), slices.Clone(y)
	_, err := whole.Fit(t.Context(), nn.Values(x), nn.Values(y), opts...)
	require.NoError(t, err)

	poisoned[40] = 1e30
	_, err = broken.Fit(t.Context(), nn.Values(x), nn.Values(poisoned), opts...)
	require.ErrorIs(t, err, nn.ErrDiverged)
	assert.ErrorContains(t, err, "epoch 1, sample 40")
	_, err = broken.Evaluate(t.Context(), nn.Values(x), nn.Values(poisoned))
	assert.ErrorContains(t, err, "the loss of sample 40 is not finite")

	_, err = broken.Fit(t.Context(), nn.Values(x), nn.Values(y), opts...)
	require.NoError(t, err)
	assert.Equal(t, weights(t, whole), weights(t, broken))
}

func TestAModelTrainsAgainAfterDiverging(t *testing.T) {
	xs, ys := plane(1, 64)
	x, y := nn.Values(xs), nn.Values(ys)
	bothWays(t, func(t *testing.T, ready func(*nn.Model) *nn.Model) {
		late := nn.Schedule(func(_ float64, past nn.History) float64 { return 0.05 + 50*float64(len(past)/70) })
		// One leap, then 99 steps that stay where it landed, and then the end.
		climb := nn.Schedule(func(_ float64, past nn.History) float64 { return map[int]float64{0: 1e3, 100: 1e3}[len(past)] })
		for name, c := range map[string]struct {
			rate float64
			opts []nn.FitOption
			loss float64 // at most, right afterwards
		}{
			"slowly":            {3, []nn.FitOption{nn.Epochs(200)}, 10},
			"long after a leap": {1, []nn.FitOption{nn.Epochs(400), nn.BatchSize(64), climb}, 10},
			"at once":           {1e20, []nn.FitOption{nn.Epochs(2)}, 10},
			"in validation":     {1e20, []nn.FitOption{nn.BatchSize(64), nn.ValidationData(x, y)}, 10},
			"in the last step":  {3e38, []nn.FitOption{nn.BatchSize(64), nn.SampleWeights(slices.Repeat([]int{100}, 64))}, 10},
			"after learning":    {1, []nn.FitOption{nn.Epochs(200), late}, 0.01},
		} {
			m := ready(compile(t, nn.Sequential(nn.Shape{3}, nn.Dense(8), nn.Dense(1)), nn.MSE, nn.SGD(c.rate, 0.5)))
			_, err := m.Fit(t.Context(), x, y, c.opts...)
			require.ErrorIs(t, err, nn.ErrDiverged, name)
			kept, err := m.Evaluate(t.Context(), x, y)
			require.NoError(t, err, name)
			assert.Less(t, kept.Loss, c.loss, name)

			require.NoError(t, m.Compile(nn.SGD(0.05, 0.5)))
			history, err := m.Fit(t.Context(), x, y, nn.Epochs(30))
			require.NoError(t, err, name)
			assert.Less(t, history[29].Train.Loss, 0.01, name)
		}
	})
}

func TestEvaluateAgreesWithPredictClassesOnTies(t *testing.T) {
	// The last scores differ, but too little for their probabilities to.
	x := nn.Rows([][]float64{{1, 1}, {0, 0}, {-3, 2}, {1e20, 1e20}, {0, 1e-9}})
	bothWays(t, func(t *testing.T, ready func(*nn.Model) *nn.Model) {
		for name, m := range map[string]*nn.Model{
			"logits":        identity(t, nn.Identity),
			"softmax":       identity(t, nn.Softmax),
			"sigmoid":       identity(t, nn.Sigmoid, nn.BinaryCrossEntropy),
			"binary logits": identity(t, nn.Identity, nn.BinaryCrossEntropy),
		} {
			classes, err := m.PredictClasses(t.Context(), x)
			require.NoError(t, err)
			got, err := ready(m).Evaluate(t.Context(), x, nn.Labels(classes))
			require.NoError(t, err)
			assert.Equal(t, 1.0, got.Accuracy, name)
			if len(classes) == 5 {
				assert.Equal(t, []int{0, 0, 1, 0}, classes[:4], name)
			}
		}
	})
}

func TestDeferredReadingGivesTheSameHistory(t *testing.T) {
	x, y := quadrants(150)
	var histories []string
	bothWays(t, func(t *testing.T, ready func(*nn.Model) *nn.Model) {
		history, err := ready(stateful(t, 8, nn.MetricMAE, nn.IgnoreLabel(3))).Fit(t.Context(), x, y, nn.BatchSize(2), nn.Epochs(2))
		require.NoError(t, err)
		histories = append(histories, timeless(history))
	})
	assert.Equal(t, histories[0], histories[1])
}

func TestPredictClassesNeedsAClassifier(t *testing.T) {
	x := nn.Values([]float32{-5, 5})
	for _, m := range []*nn.Model{
		compile(t, nn.Sequential(nn.Shape{1}, nn.Dense(1)), nn.MSE),
		compile(t, nn.Sequential(nn.Shape{1}, nn.Dense(3)), nn.MAE),
		compile(t, nn.Sequential(nn.Shape{1}, nn.Dense(1))),
	} {
		_, err := m.PredictClasses(t.Context(), x)
		assert.ErrorContains(t, err, "regression, which has no classes")
	}

	binary, path := compile(t, nn.Sequential(nn.Shape{1}, nn.Dense(1)), nn.BinaryCrossEntropy), filepath.Join(t.TempDir(), "w.gguf")
	require.NoError(t, binary.SaveWeights(path))
	classes, err := load(t, path).PredictClasses(t.Context(), x)
	require.NoError(t, err)
	assert.ElementsMatch(t, []int{0, 1}, classes)
}

func TestPredictNamesTheSampleThatOverflows(t *testing.T) {
	for _, last := range []nn.Activation{nn.Identity, nn.Softmax} {
		m := compile(t, nn.Sequential(nn.Shape{3}, nn.Dense(2, last)))
		layer, err := m.GetLayer("dense_1")
		require.NoError(t, err)
		require.NoError(t, layer.Weights[0].Tensor.SetF32([]float32{2, 2, -2, 2, 2, 2}))
		x := append(make([]float32, 3*200), 3e38, -3e38, 3e38)
		_, err = m.Predict(t.Context(), nn.Values(x))
		assert.ErrorContains(t, err, `its output for sample 200 is not finite`)
	}
}

func TestAnOverflowDoesNotVanishInAnInnerLayer(t *testing.T) {
	for name, inner := range map[string][]*nn.Layer{
		"relu":        {nn.Flatten(), nn.Dense(64, nn.Relu), nn.Dense(8, nn.Relu), nn.Dense(8, nn.Relu)},
		"tanh":        {nn.Flatten(), nn.Dense(64, nn.Tanh)},
		"convolution": {nn.Conv1D(64, 3, nn.Relu), nn.Conv1D(8, 3, nn.Relu), nn.MaxPooling1D(2), nn.Flatten()},
	} {
		m := compile(t, nn.Sequential(nn.Shape{8, 16}, append(inner, nn.Dense(2, nn.Softmax))...))
		x := ref.Random(1, 3*128)
		want, err := m.Predict(t.Context(), nn.Values(x))
		require.NoError(t, err)

		x[2*128] = 1e19 // is watched, but does not overflow
		got, err := m.Predict(t.Context(), nn.Values(x))
		require.NoError(t, err, name)
		assert.InDeltaSlice(t, want.RawRowView(1), got.RawRowView(1), 1e-6, name)

		copy(x[128:], slices.Repeat([]float32{3e38, -3e38}, 64))
		_, err = m.Predict(t.Context(), nn.Values(x))
		assert.ErrorContains(t, err, "its output for sample 1 is not finite", name)
		_, err = m.Evaluate(t.Context(), nn.Values(x), nn.Labels([]int{0, 1, 0}))
		assert.ErrorContains(t, err, "the loss of sample 1 is not finite", name)
		_, err = m.Fit(t.Context(), nn.Values(x[:256]), nn.Labels([]int{0, 1}))
		assert.ErrorContains(t, err, "sample 1: the loss is no longer finite", name)
	}
}

func TestWhateverIsSavedLoads(t *testing.T) {
	chain := func(nodes int) *nn.Model {
		return nn.Sequential(nn.Shape{1}, slices.Repeat([]*nn.Layer{nn.Dropout(0)}, nodes-1)...)
	}
	data, err := compile(t, chain(10_002)).MarshalBinary()
	require.NoError(t, err)
	m, err := nn.UnmarshalModel(data, nn.Device("cpu"))
	require.NoError(t, err)
	m.Free()
	assert.ErrorContains(t, chain(100_001).Compile(), "up to 100000 nodes")
}

func TestHugeSizesAreErrors(t *testing.T) {
	if !testenv.Capped(t, 512<<20) {
		return
	}
	wide, million := compile(t, nn.Sequential(nn.Shape{1}, nn.Dense(100_000))), nn.Values(make([]float32, 1_000_000))
	failure := func(_ any, err error) error { return err }
	for name, err := range map[string]error{
		"Predict":        failure(wide.Predict(t.Context(), million)),
		"PredictClasses": failure(wide.PredictClasses(t.Context(), million)),
		"one-hot labels": failure(wide.Fit(t.Context(), million, nn.Labels(make([]int, 1_000_000)), nn.BatchSize(20_000))),
		"Matrix":         failure(wide.Predict(t.Context(), nn.Matrix(mat.NewDiagDense(1_000_000, nil)))),
		"Rows":           failure(wide.Predict(t.Context(), nn.Rows(slices.Repeat([][]int{make([]int, 100_000)}, 100_000)))),
		"Compile":        nn.Sequential(nn.Shape{14_000}, nn.Dense(14_000)).Compile(nn.Device("cpu")),
		"its optimizer":  nn.Sequential(nn.Shape{7_000}, nn.Dense(7_000)).Compile(nn.Device("cpu")),
	} {
		assert.ErrorIs(t, err, ggml.ErrNoMemory, name)
	}
}

// Copying or rescanning the history for each epoch shows in the bytes that late epochs allocate.
func TestCallbacksCostTheSameInEveryEpoch(t *testing.T) {
	zeros := nn.Values([]int{0, 0})
	allocated := func(opts ...nn.FitOption) uint64 {
		var before, after runtime.MemStats
		m := identity(t, nn.Identity, nn.MSE)
		runtime.ReadMemStats(&before)
		_, err := m.Fit(t.Context(), zeros, zeros, append(opts, nn.Epochs(600))...)
		require.NoError(t, err)
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	assert.Less(t, allocated(
		nn.CosineDecay(600, 0), nn.StepDecay(9, 0.5), nn.ReduceOnPlateau(nn.TrainLoss, 0.5, 1, 0), nn.EarlyStopping(nn.TrainLoss, 600, 0),
		nn.Schedule(func(base float64, _ nn.History) float64 { return base }),
	), allocated()+1<<20)
}

func TestMessagesNameTheCause(t *testing.T) {
	failure := func(_ any, err error) error { return err }
	ids, x := make([]float32, 3*1000), nn.Values([]int{1, 2, 3, 4})
	ids[3*700+2] = 9
	embedding := compile(t, nn.Sequential(nn.Shape{3}, nn.Embedding(5, 2)))
	regression, classifier := identity(t, nn.Identity, nn.MSE), identity(t, nn.Identity)
	for want, err := range map[string]error{
		"column 2 of sample 700 holds 9, which is not an id from 0 to 4": failure(embedding.Predict(t.Context(), nn.Values(ids))),
		"column 1 of sample 1 holds NaN, which is not a finite number":   failure(regression.Predict(t.Context(), nn.Values([]float64{1, 2, 3, math.NaN()}))),
		"holds 2.5, which is not a class number; for other numbers, use Values": failure(
			regression.Fit(t.Context(), x, nn.Labels([]float64{1, 2, 2.5, 3}))),
		"the loss defaults to cross-entropy": failure(classifier.Fit(t.Context(), x, x)),
	} {
		require.ErrorIs(t, err, ggml.ErrIndex)
		assert.Contains(t, err.Error(), want)
		assert.NotContains(t, err.Error(), ggml.ErrIndex.Error())
	}
	assert.ErrorContains(t, regression.Compile(nn.Adam(-1)), ": the learning rate is -1")
	assert.NotContains(t, regression.Compile(nn.Adam(-1)).Error(), "shape")

	_, err := regression.Fit(t.Context(), x, x, nn.Checkpoint(filepath.Join(t.TempDir(), "absent", "m.gguf")),
		nn.OnBatch(func(nn.Progress) { t.Error("it trained, though it could not save") }))
	assert.Error(t, err)
}

func TestHistoryAsJSONAndModelAsText(t *testing.T) {
	m, zeros := identity(t, nn.Identity, nn.MSE, nn.MetricMAE), nn.Values([]int{0, 0})
	history, err := m.Fit(t.Context(), zeros, nn.Values([]int{2, 2}))
	require.NoError(t, err)
	history[0].Duration = 5
	text, err := json.Marshal(history)
	require.NoError(t, err)
	assert.JSONEq(t, `[{"Number":1, "Train":{"Loss":4,"Accuracy":null,"Figures":{"mae":2}}, "Validation":{"Loss":null,"Accuracy":null},
		"LearningRate":0.001, "Duration":5}]`, string(text))
	var back nn.History
	require.NoError(t, json.Unmarshal(text, &back))
	assert.Equal(t, "[{1 {4 NaN} mae:2 {NaN NaN} 0.001 5ns}]", fmt.Sprint(back))
	assert.Equal(t, "{0.50 1.00} {Loss:0.5 Accuracy:1}", fmt.Sprintf("%.2f %+[1]v", nn.Metrics{Loss: 0.5, Accuracy: 1}))

	summary, err := m.Summary()
	require.NoError(t, err)
	assert.Equal(t, summary, fmt.Sprintln(m))
}

func TestLossesAndMetricsAtExtremes(t *testing.T) {
	softplus := func(z float64) float64 { return max(z, 0) + math.Log1p(math.Exp(-math.Abs(z))) }
	losses := map[nn.Loss]func(a, b float64) float64{ // of the outputs a and b, for the targets 1 and 0
		nn.CrossEntropy:       func(a, b float64) float64 { return softplus(b - a) },
		nn.BinaryCrossEntropy: func(a, b float64) float64 { return (softplus(-a) + softplus(b)) / 2 },
		nn.MSE:                func(a, b float64) float64 { return ((a-1)*(a-1) + b*b) / 2 },
		nn.MAE:                func(a, b float64) float64 { return (math.Abs(a-1) + math.Abs(b)) / 2 },
	}
	values := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), 1e20, -1e20, 0.5}
	for loss, want := range losses {
		m := compile(t, nn.Sequential(nn.Shape{2}, nn.Flatten()), loss, nn.MetricMAE, nn.MetricRMSE)
		for _, a := range values {
			for _, b := range values {
				got, err := m.Evaluate(t.Context(), nn.Values([]float64{a, b}), nn.Values([]int{1, 0}))
				if !(math.Abs(a)+math.Abs(b)+want(a, b) <= math.MaxFloat32) {
					assert.ErrorContains(t, err, "sample 0", "%s of %v, %v", loss, a, b)
					continue
				}
				require.NoError(t, err)
				assert.InEpsilon(t, 1+want(a, b), 1+got.Loss, 1e-5, "%s of %v, %v", loss, a, b)
				assert.InEpsilon(t, losses[nn.MAE](a, b), got.Figure("mae"), 1e-5)
				assert.InDelta(t, 1/math.Sqrt(float64(float32(losses[nn.MSE](a, b)))), 1/got.Figure("rmse"), 1e-5)
				if loss == nn.CrossEntropy {
					assert.Equal(t, a >= b, got.Accuracy == 1, "%v, %v", a, b)
				}
			}
		}
	}
}

// The loss stays finite here, so only a look at the state finds the damage.
func TestAnOverflowInTheStateIsReported(t *testing.T) {
	for name, m := range map[string]*nn.Model{
		"running variance": compile(t, nn.Sequential(nn.Shape{1}, nn.BatchNorm()), nn.MAE, nn.SGD(0.1, 0)),
		"Adam's moment":    compile(t, nn.Sequential(nn.Shape{1}, nn.Dense(1)), nn.MAE),
	} {
		before := weights(t, m)
		_, err := m.Fit(t.Context(), nn.Values([]float64{1e22, -1e22}), nn.Values([]int{0, 0}))
		require.ErrorIs(t, err, nn.ErrDiverged, name)
		assert.Equal(t, before, weights(t, m), name)
	}
}
