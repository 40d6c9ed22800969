package nn_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/nn"
)

// identity returns a model that starts by passing its inputs through to an activation.
func identity(t *testing.T, a nn.Activation, opts ...nn.CompileOption) *nn.Model {
	t.Helper()
	m := compile(t, nn.Sequential(nn.Shape{2}, nn.Dense(2, a)), opts...)
	layer, err := m.GetLayer("dense_1")
	require.NoError(t, err)
	require.NoError(t, layer.Weights[0].Tensor.SetF32([]float32{1, 0, 0, 1}))
	return m
}

func TestLossesAndWeightsByHand(t *testing.T) {
	x := nn.Rows([][]float64{{2, 0}, {0, 1}, {3, 1}})
	labels, oneHot := nn.Labels([]int{0, 0, 1}), nn.Matrix(mat.NewDense(3, 2, []float64{1, 0, 1, 0, 0, 1}))
	miss := func(margin float64) float64 { return math.Log1p(math.Exp(-margin)) }
	plain := (miss(2) + miss(-1) + miss(-2)) / 3
	for name, c := range map[string]struct {
		model          *nn.Model
		y              nn.Data
		opts           []nn.DataOption
		loss, accuracy float64
	}{
		"labels":          {identity(t, nn.Softmax), labels, nil, plain, 1. / 3},
		"one-hot, logits": {identity(t, nn.Identity), oneHot, nil, plain, 1. / 3},
		"both weights": {
			identity(t, nn.Softmax), labels, []nn.DataOption{nn.ClassWeights(2, 5), nn.SampleWeights([]float64{1, 0, 0.5})},
			(2*miss(2) + 2.5*miss(-2)) / 3, 1. / 3,
		},
		"binary": {
			identity(t, nn.Sigmoid, nn.BinaryCrossEntropy), nn.Values([]int{1, 1, 1, 0, 1, 1}), nil,
			(miss(2) + 2*miss(0) + miss(-1) + miss(3) + miss(1)) / 6, -1, // two logits are 0, so either answer is fair
		},
		"mse":          {identity(t, nn.Identity, nn.MSE), oneHot, nil, (1 + 2 + 9) / 6., -1},
		"weighted mse": {identity(t, nn.Identity, nn.MSE), oneHot, []nn.DataOption{nn.SampleWeights([]int{3, 1, 0})}, (3 + 2) / 6., -1},
	} {
		got, err := c.model.Evaluate(t.Context(), x, c.y, append(c.opts, nn.BatchSize(2))...)
		require.NoError(t, err, name)
		assert.InDelta(t, c.loss, got.Loss, 1e-5, name)
		if c.accuracy >= 0 {
			assert.InDelta(t, c.accuracy, got.Accuracy, 1e-9, name)
		}
	}
}

func TestOneWeightedStepByHand(t *testing.T) {
	m := identity(t, nn.Softmax, nn.SGD(0.5, 0))
	history, err := m.Fit(t.Context(), nn.Values([]float32{0, 0, 1, 1}), nn.Labels([]int{0, 1}), nn.ClassWeights(4, 1))
	require.NoError(t, err)
	// Both predictions are (0.5, 0.5), so the gradient of the logits is (-1, 1) and then (0.25, -0.25).
	assert.InDelta(t, 2.5*math.Ln2, history[0].Train.Loss, 1e-6)
	ref.Near(t, []float64{0.375, -0.375}, weights(t, m)["dense_1.b"])
	ref.Near(t, []float64{0.875, 0.125, -0.125, 1.125}, weights(t, m)["dense_1.W"])
}

func TestFitCoversTheShortBatchAndHoldsOutTheEnd(t *testing.T) {
	m := identity(t, nn.Identity, nn.MSE, nn.SGD(0, 0))
	x, zeros := nn.Values([]int{1, 1, 1, 1, 1, 1, 5, 5, 10, 10}), nn.Values(make([]int, 10))
	var done []int
	history, err := m.Fit(t.Context(), x, zeros, nn.BatchSize(3), nn.ValidationSplit(0.2),
		nn.OnBatch(func(p nn.Progress) { done = append(done, p.Done) }))
	require.NoError(t, err)
	assert.Equal(t, []int{3, 4}, done)
	ref.Near(t, []float64{(3 + 25) / 4., 100}, []float64{history[0].Train.Loss, history[0].Validation.Loss})
	assert.True(t, math.IsNaN(history[0].Train.Accuracy))
}

func TestSeedRepeatsARun(t *testing.T) {
	x, y := quadrants(100)
	train := func(seed uint64) map[string][]float64 {
		m := compile(t, nn.DefaultMLP(2, 4, nn.Softmax, 8), nn.Seed(seed))
		_, err := m.Fit(t.Context(), x, y, nn.Epochs(2))
		require.NoError(t, err)
		return weights(t, m)
	}
	first := train(3)
	assert.Equal(t, first, train(3))
	assert.NotEqual(t, first, train(4))
}

func TestSchedulesAndStopping(t *testing.T) {
	zeros := nn.Values([]int{0, 0}) // the loss is 0 from the start, so it never improves
	stopAt := func(n int, err error) nn.FitOption {
		return nn.OnEpoch(func(e nn.Epoch) error {
			if e.Number == n {
				return err
			}
			return nil
		})
	}
	for name, c := range map[string]struct {
		option nn.FitOption
		rates  []float64
	}{
		"step":     {nn.StepDecay(2, 0.5), []float64{1, 1, 0.5, 0.5, 0.25, 0.25}},
		"cosine":   {nn.CosineDecay(3, 0.2), []float64{1, 0.8, 0.4, 0.2, 0.2, 0.2}},
		"plateau":  {nn.ReduceOnPlateau(nn.TrainLoss, 0.5, 2, 0.3), []float64{1, 1, 1, 0.5, 0.5, 0.3}},
		"early":    {nn.EarlyStopping(nn.ValidationLoss, 2, 0), []float64{1, 1, 1}},
		"callback": {stopAt(2, nn.ErrStop), []float64{1, 1}},
	} {
		m := identity(t, nn.Identity, nn.MSE, nn.SGD(1, 0))
		history, err := m.Fit(t.Context(), zeros, zeros, nn.Epochs(6), nn.ValidationData(zeros, zeros), c.option)
		require.NoError(t, err)
		var rates []float64
		for _, e := range history {
			rates = append(rates, e.LearningRate)
		}
		ref.Near(t, c.rates, rates, name)
	}

	failure := errors.New("disk full")
	_, err := identity(t, nn.Identity, nn.MSE).Fit(t.Context(), zeros, zeros, stopAt(1, failure))
	assert.ErrorIs(t, err, failure)
}

func TestDivergenceIsAnError(t *testing.T) {
	m := identity(t, nn.Identity, nn.MSE, nn.SGD(1e6, 0))
	_, err := m.Fit(t.Context(), nn.Values([]int{100, 100}), nn.Values([]int{0, 0}), nn.Epochs(20))
	assert.ErrorIs(t, err, nn.ErrDiverged)
}

func TestFitRefusesBadData(t *testing.T) {
	m := identity(t, nn.Softmax)
	x, y := nn.Values([]int{1, 2, 3, 4}), nn.Labels([]int{0, 1})
	for want, c := range map[string]struct {
		x, y   nn.Data
		option nn.FitOption
	}{
		"does not divide the 3 given":             {nn.Values([]int{1, 2, 3}), y, nil},
		"the rows given have 1":                   {nn.Rows([][]int{{1}, {2}, {3}, {4}}), y, nil},
		"row 1 has 1 values":                      {nn.Rows([][]int{{1, 2}, {3}}), y, nil},
		"sample 1 holds NaN":                      {nn.Values([]float64{1, 2, math.NaN(), 4}), y, nil},
		"there are no samples":                    {nn.Values([]int{}), y, nil},
		"there is data for 2":                     {nn.Join(x, x), y, nil},
		"holds 2, which is not a class from 0":    {x, nn.Labels([]int{1, 2}), nil},
		"pass them as Labels":                     {x, nn.Values([]int{0, 1}), nil},
		"there are 3, but the inputs have 2":      {x, nn.Labels([]int{0, 1, 0}), nil},
		"3 class weights for 2 classes":           {x, y, nn.ClassWeights(1, 1, 1)},
		"1 sample weights for 2 samples":          {x, y, nn.SampleWeights([]int{1})},
		"batch size must be at least 1":           {x, y, nn.BatchSize(0)},
		"leaves one side of 2 samples empty":      {x, y, nn.ValidationSplit(0.1)},
		"needs ValidationSplit or ValidationData": {x, y, nn.EarlyStopping(nn.ValidationLoss, 1, 0)},
	} {
		_, err := m.Fit(t.Context(), c.x, c.y, c.option)
		assert.ErrorContains(t, err, want)
	}
	_, err := compile(t, nn.Sequential(nn.Shape{2}, nn.Dense(1))).Fit(t.Context(), x, y)
	assert.ErrorContains(t, err, "compile with BinaryCrossEntropy or MSE")
}

func TestRecurrentLayersRememberTheFirstToken(t *testing.T) {
	const vocabulary, length, n = 4, 8, 400
	random := rand.New(rand.NewPCG(1, 1))
	tokens, first := make([]int, n*length), make([]int, n)
	for i := range tokens {
		tokens[i] = random.IntN(vocabulary)
		first[i/length] = tokens[i/length*length]
	}
	for _, layer := range []*nn.Layer{nn.LSTM(16), nn.GRU(16)} {
		m := compile(t, nn.Sequential(nn.Shape{length}, nn.Embedding(vocabulary, 8), layer, nn.Dense(vocabulary)), nn.Adam(0.02))
		history, err := m.Fit(t.Context(), nn.Values(tokens), nn.Labels(first), nn.Epochs(15), nn.ValidationSplit(0.2))
		require.NoError(t, err)
		assert.GreaterOrEqual(t, history[14].Validation.Accuracy, 0.97)
	}
}

func TestTwoInputsAndTwoOutputs(t *testing.T) {
	const n = 200
	left, right := ref.Random(1, n), ref.Random(2, n)
	larger, sums := make([]int, n), make([]float32, n)
	for i := range n {
		if sums[i] = left[i] + right[i]; right[i] > left[i] {
			larger[i] = 1
		}
	}
	a, b, tower := nn.Input(nn.Shape{1}), nn.Input(nn.Shape{1}), nn.Dense(4)
	joined := nn.Concatenate(nodes(a.Apply(tower), b.Apply(tower)), -1)
	m := nn.NewModel(nodes(a, b), nodes(joined.Apply(nn.Dense(1, nn.Sigmoid)), joined.Apply(nn.Dense(1))))
	compile(t, m, nn.Adam(0.03), nn.BinaryCrossEntropy, nn.MSE)
	_, err := m.Fit(t.Context(), nn.Join(nn.Values(left), nn.Values(right)), nn.Join(nn.Labels(larger), nn.Values(sums)), nn.Epochs(30))
	require.NoError(t, err)

	got, err := m.PredictAll(t.Context(), nn.Join(nn.Values([]float64{0.5, -0.2}), nn.Values([]float64{-0.3, 0.6})))
	require.NoError(t, err)
	assert.InDeltaSlice(t, []float64{0, 1}, got[0].RawMatrix().Data, 0.05)
	assert.InDeltaSlice(t, []float64{0.2, 0.4}, got[1].RawMatrix().Data, 0.05)
}

func TestABadSettingOfFitIsCalledInvalid(t *testing.T) {
	x := nn.Values([]int{1, 2, 3, 4})
	for _, option := range []nn.FitOption{nn.Epochs(-1), nn.ValidationSplit(2), nn.SampleWeights([]int{1, -1})} {
		_, err := identity(t, nn.Identity, nn.MSE).Fit(t.Context(), x, x, option)
		require.ErrorIs(t, err, ggml.ErrUnsupported)
		assert.ErrorContains(t, err, "invalid argument: ")
	}
}
