package nn_test

import (
	"context"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/gguf"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/nn"
)

// block is a user's layer with parameters, randomness, state of its own, and a BatchNorm that it does not declare.
type block struct {
	ag.Layer
	c        *ag.Context
	seen     *ggml.Tensor
	training bool
}

func newBlock(c *ag.Context, in nn.Shape) ag.Layer {
	inner := c.Sequential(c.Linear(in[0], 6, ag.Tanh), c.BatchNorm(6), c.Dropout(0.2))
	return &block{Layer: inner, c: c, seen: c.Tensor([]float32{0})}
}

func (b *block) Forward(x *ggml.Tensor) *ggml.Tensor {
	if b.training {
		if err := b.seen.Assign(b.c.GGML().ScaleBias(b.seen, 1, 1)); err != nil {
			return b.c.GGML().Fail(err)
		}
		x = b.c.Add(x, b.c.GGML().Div(b.c.Noise(x.Shape()[0], x.Shape()[1]), b.seen))
	}
	return b.Layer.Forward(x)
}

func (b *block) SetTraining(on bool) { b.training = on; b.Layer.SetTraining(on) }
func (b *block) State() ag.Params    { return ag.Params{{Name: "seen", Tensor: b.seen}} }

func quartic(c *ag.Context, prediction, target *ggml.Tensor) *ggml.Tensor {
	return c.Pow(c.Sub(prediction, target), 4)
}

func overlap(c *ag.Context, prediction, target *ggml.Tensor) *ggml.Tensor {
	return c.Sum(c.Mul(prediction, target), ag.PerColumn)
}

const childResumes = "NN_TEST_RESUME"

func TestAUsersModelResumesInAnotherProcess(t *testing.T) {
	x, classes := quadrants(100)
	y := nn.Join(classes, nn.Values(ref.Random(3, 100)))
	own := []nn.CompileOption{nn.CustomLoss("quartic", quartic), nn.CustomScore("overlap", overlap, "class")}
	options := func(more ...nn.FitOption) []nn.FitOption {
		return append(more, nn.Epochs(6), nn.BatchSize(16), nn.ValidationSplit(0.2), nn.Resume(),
			nn.ReduceOnPlateau(nn.Watch("val_class_overlap"), 0.5, 1, 0), nn.RestoreBest(nn.Watch("val_size_rmse")))
	}
	loadOwn := func(path string) *nn.Model {
		m, err := nn.LoadModel(path, append(own, nn.Device("cpu"), nn.CustomKind("block", newBlock))...)
		require.NoError(t, err)
		t.Cleanup(m.Free)
		return m
	}
	if path := os.Getenv(childResumes); path != "" {
		_, err := loadOwn(path).Fit(t.Context(), x, y, options(nn.Checkpoint(path))...)
		require.NoError(t, err)
		return
	}

	build := func() *nn.Model {
		in := nn.Input(nn.Shape{2})
		hidden := in.Apply(nn.Normalization(), nn.Custom("block", newBlock, nn.Shape{6}))
		m := nn.NewModel(nodes(in), nodes(hidden.Apply(nn.Dense(4, nn.Softmax, nn.Name("class"))), hidden.Apply(nn.Dense(1, nn.Name("size")))))
		m.Metadata().Set("classes", gguf.ArrayOf([]string{"SW", "SE", "NW", "NE"}))
		return compile(t, m, nn.Adam(0.05), nn.Betas(0.8, 0.99), nn.ClipGradNorm(0.5), nn.CrossEntropy, own[0], nn.LossWeights(1, 0.5), nn.MetricRMSE, own[1])
	}
	whole := build()
	history, err := whole.Fit(t.Context(), x, y, options()...)
	require.NoError(t, err)

	path := filepath.Join(t.TempDir(), "m.gguf")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err = build().Fit(ctx, x, y, options(nn.Checkpoint(path), nn.OnBatch(func(p nn.Progress) {
		if p.Epoch == 4 && p.Done == 32 {
			cancel()
		}
	}))...)
	require.ErrorIs(t, err, context.Canceled)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childResumes+"="+path)
	out, err := child.CombinedOutput()
	require.NoError(t, err, string(out))

	resumed := loadOwn(path)
	assert.Equal(t, weights(t, whole), weights(t, resumed))
	assert.Contains(t, weights(t, resumed), "block_1.layer2_running_var")
	assert.Equal(t, timeless(history), timeless(resumed.History()))
	assert.Equal(t, history[5].Validation, resumed.History()[5].Validation)
	assert.Equal(t, whole.String(), resumed.String())
	names, err := gguf.GetArray[string](resumed.Metadata(), "classes")
	require.NoError(t, err)
	assert.Equal(t, []string{"SW", "SE", "NW", "NE"}, names)

	_, err = nn.LoadModel(path)
	assert.ErrorContains(t, err, `no constructor for the custom kind "block"`)
	serving, err := nn.LoadModel(path, nn.Device("cpu"), nn.CustomKind("block", newBlock))
	require.NoError(t, err)
	defer serving.Free()
	assert.Equal(t, predictions(t, whole, x), predictions(t, serving, x))
	_, err = serving.Fit(t.Context(), x, y)
	assert.ErrorContains(t, err, `its loss "quartic" is your own: give CustomLoss to LoadModel`)
}

func TestACustomLayerSeesTheDocumentedAxes(t *testing.T) {
	for _, c := range []struct {
		in     nn.Shape
		dims   [4]int
		sample []float64 // as the layer sees 0, 1, 2, ...
	}{
		{nn.Shape{6}, [4]int{6, 5, 1, 1}, []float64{0, 1, 2, 3, 4, 5}},
		{nn.Shape{2, 3}, [4]int{3, 2, 5, 1}, []float64{0, 1, 2, 3, 4, 5}},
		{nn.Shape{1, 3, 2}, [4]int{3, 1, 2, 5}, []float64{0, 2, 4, 1, 3, 5}},
	} {
		var seen []*ggml.Tensor
		spy := nn.Custom("spy", func(*ag.Context, nn.Shape) ag.Layer {
			return ag.Func(func(x *ggml.Tensor) *ggml.Tensor { seen = []*ggml.Tensor{x}; return x })
		}, nil)
		m := compile(t, nn.Sequential(c.in, spy), nn.CustomLoss("spy", func(c *ag.Context, prediction, target *ggml.Tensor) *ggml.Tensor {
			seen = append(seen, prediction, target)
			return c.MSELoss(prediction, target)
		}))
		values := make([]int, 30)
		for i := range values {
			values[i] = i
		}
		_, err := m.Evaluate(t.Context(), nn.Values(values), nn.Values(values))
		require.NoError(t, err)
		require.Len(t, seen, 3)
		for _, x := range seen {
			assert.Equal(t, c.dims, x.Shape())
			assert.Equal(t, c.sample, ref.Read(t, x)[:6])
		}
	}
}

func TestACustomLossTrainsAsTheBuiltInOne(t *testing.T) {
	x, y := quadrants(40)
	crossEntropy := nn.CustomLoss("ce", func(c *ag.Context, probabilities, target *ggml.Tensor) *ggml.Tensor {
		return c.Scale(c.Sum(c.Mul(c.Log(probabilities), target), ag.PerColumn), -1)
	})
	sampleWeights := ref.Random(5, 40)
	for i, w := range sampleWeights {
		sampleWeights[i] = w * w
	}
	train := func(loss nn.CompileOption, weighting nn.FitOption) []float64 {
		m := compile(t, nn.Sequential(nn.Shape{2}, nn.Dense(4, nn.Softmax)), loss, nn.SGD(0.5, 0))
		history, err := m.Fit(t.Context(), x, y, nn.BatchSize(16), nn.Epochs(2), weighting)
		require.NoError(t, err)
		return append(weights(t, m)["dense_1.W"], history[1].Train.Loss, history[1].Train.Accuracy)
	}
	for _, weighting := range []nn.FitOption{nil, nn.SampleWeights(sampleWeights), nn.ClassWeights(1, 2, 3, 0)} {
		ref.Near(t, train(nn.CrossEntropy, weighting), train(crossEntropy, weighting))
	}
}

func TestFiguresByHand(t *testing.T) {
	in := nn.Input(nn.Shape{2})
	m := nn.NewModel(nodes(in), nodes(in.Apply(nn.Flatten(nn.Name("kind"))), in.Apply(nn.Flatten(nn.Name("price")))))
	compile(t, m, nn.CrossEntropy, nn.MAE, nn.LossWeights(2, 0.5), nn.MetricMSE, nn.MetricRMSE, nn.CustomMetric("quartic", quartic, "price"))
	x := nn.Rows([][]float64{{2, 0}, {0, 1}, {3, 1}})
	got, err := m.Evaluate(t.Context(), x, nn.Join(nn.Labels([]int{0, 0, 1}), nn.Values([]int{0, 0, 0, 0, 0, 0})), nn.BatchSize(2))
	require.NoError(t, err)

	entropy := (math.Log1p(math.Exp(-2)) + math.Log1p(math.Exp(1)) + math.Log1p(math.Exp(2))) / 3
	want := map[string]float64{
		"kind_loss": entropy, "kind_accuracy": 1. / 3, "kind_mse": 2, "kind_rmse": math.Sqrt2,
		"price_loss": 7. / 6, "price_mse": 2.5, "price_rmse": math.Sqrt(2.5), "price_quartic": 99. / 6,
	}
	assert.InDeltaMapValues(t, want, maps.Collect(got.Figures()), 1e-5)
	assert.InDelta(t, 2*entropy+3.5/6, got.Loss, 1e-5)
	assert.InDelta(t, 1./3, got.Figure("accuracy"), 1e-9)
	assert.True(t, math.IsNaN(got.Figure("mae")))
}

func TestIgnoredLabelsCountForNothing(t *testing.T) {
	// Sequences of two steps, with one, no and two labels; and the same three labels alone.
	padded, paddedLabels := nn.Values([]int{2, 0, 9, 9, 9, 9, 9, 9, 0, 1, 3, 1}), nn.Labels([]int{0, -1, -1, -1, 0, 1})
	bare, bareLabels := nn.Values([]int{2, 0, 0, 1, 3, 1}), nn.Labels([]int{0, 0, 1})
	for loss, units := range map[nn.Loss]int{nn.CrossEntropy: 2, nn.BinaryCrossEntropy: 1} {
		ignoring := compile(t, nn.Sequential(nn.Shape{2, 2}, nn.Dense(units)), loss, nn.SGD(0.1, 0), nn.IgnoreLabel(-1))
		plain := compile(t, nn.Sequential(nn.Shape{2}, nn.Dense(units)), loss, nn.SGD(0.1, 0))
		want, err := plain.Evaluate(t.Context(), bare, bareLabels)
		require.NoError(t, err)
		got, err := ignoring.Evaluate(t.Context(), padded, paddedLabels, nn.BatchSize(1))
		require.NoError(t, err)
		ref.Near(t, []float64{want.Loss, want.Accuracy}, []float64{got.Loss, got.Accuracy})

		_, err = plain.Fit(t.Context(), bare, bareLabels)
		require.NoError(t, err)
		_, err = ignoring.Fit(t.Context(), padded, paddedLabels)
		require.NoError(t, err)
		ref.Near(t, weights(t, plain)["dense_1.W"], weights(t, ignoring)["dense_1.W"])
	}
}

func TestClippingAndBetasByHand(t *testing.T) {
	zeros, y := nn.Values([]int{0, 0}), nn.Values([]int{3, -4}) // the gradient of the bias is its distance from y
	clipped := identity(t, nn.Identity, nn.MSE, nn.SGD(1, 0), nn.ClipGradNorm(0.5))
	_, err := clipped.Fit(t.Context(), zeros, y)
	require.NoError(t, err)
	ref.Near(t, []float64{0.3, -0.4}, weights(t, clipped)["dense_1.b"])

	forgetful := identity(t, nn.Identity, nn.MSE, nn.Betas(0, 0), nn.Adam(2)) // steps by the sign of the gradient
	var losses []float64
	_, err = forgetful.Fit(t.Context(), zeros, y, nn.Epochs(2), nn.OnBatch(func(p nn.Progress) { losses = append(losses, p.Loss) }))
	require.NoError(t, err)
	ref.Near(t, []float64{4, -4}, weights(t, forgetful)["dense_1.b"])
	ref.Near(t, []float64{12.5, 2.5}, losses)
}

func TestMisuseOfUsersParts(t *testing.T) {
	x := nn.Values([]int{1, 2, 3, 4})
	fit := func(loss nn.CompileOption, opt nn.FitOption) error {
		_, err := identity(t, nn.Identity, loss).Fit(t.Context(), x, x, opt)
		return err
	}
	with := func(l *nn.Layer, opts ...nn.CompileOption) error {
		return nn.Sequential(nn.Shape{2}, l).Compile(append(opts, nn.Device("cpu"))...)
	}
	for want, err := range map[string]error{
		"its output is to be (5), which for this batch is an F32 tensor of [5 1 1 1]": with(nn.Custom("block", newBlock, nn.Shape{5})),

		"its output shape must be nil":          with(nn.Custom("block", newBlock, nn.Shape{0})),
		"its kind needs a name":                 with(nn.Custom("", newBlock, nil)),
		"its constructor returned nil":          with(nn.Custom("none", func(*ag.Context, nn.Shape) ag.Layer { return nil }, nil)),
		"CustomKind is for LoadModel":           with(nn.Dense(2), nn.CustomKind("block", newBlock)),
		"a custom loss needs a function":        with(nn.Dense(2), nn.CustomLoss("none", nil)),
		`there is no metric "auc"`:              with(nn.Dense(2), nn.Metric("auc")),
		`two figures are named "mae"`:           with(nn.Dense(2), nn.MetricMAE, nn.CustomMetric("mae", quartic)),
		`"top", which is not an output`:         with(nn.Dense(2), nn.CustomMetric("q", quartic, "top")),
		"1 outputs, but 2 loss weights":         with(nn.Dense(2), nn.LossWeights(1, 1)),
		"Betas is for Adam":                     with(nn.Dense(2), nn.Betas(0.5, 0.5), nn.SGD(1, 0)),
		"ClipGradNorm needs a finite norm":      with(nn.Dense(2), nn.ClipGradNorm(-1)),
		"the model has loss, each also after":   fit(nn.MSE, nn.EarlyStopping(nn.Watch("mae"), 1, 0)),
		"AtLayer is only for Predict":           fit(nn.MSE, nn.AtLayer("dense_1")),
		"to be weighted, it must give some for": fit(nn.CustomLoss("mse", (*ag.Context).MSELoss), nn.SampleWeights([]int{1, 2})),
	} {
		assert.ErrorContains(t, err, want)
	}
}

// halves is a layer whose state is not F32.
type halves struct {
	ag.Layer
	state *ggml.Tensor
}

func (h halves) State() ag.Params { return ag.Params{{Name: "state", Tensor: h.state}} }

func TestStateOfAnotherTypeIsKeptAndResumes(t *testing.T) {
	construct := func(c *ag.Context, _ nn.Shape) ag.Layer {
		return halves{c.Linear(2, 4, ag.Identity), c.GGML().NewTensor1D(ggml.TypeF16, 1)}
	}
	state := func(m *nn.Model) *ggml.Tensor {
		layer, err := m.GetLayer("halves_1")
		require.NoError(t, err)
		return layer.Weights[2].Tensor
	}
	m := compile(t, nn.Sequential(nn.Shape{2}, nn.Custom("halves", construct, nn.Shape{4})))
	require.NoError(t, state(m).SetData([]float32{1.5}, 0))
	data, err := compile(t, m).MarshalBinary()
	require.NoError(t, err)

	loaded, err := nn.UnmarshalModel(data, nn.Device("cpu"), nn.CustomKind("halves", construct))
	require.NoError(t, err)
	defer loaded.Free()
	x, y := quadrants(8)
	_, err = loaded.Fit(t.Context(), x, y, nn.Resume())
	require.NoError(t, err)
	got := make([]float32, 1)
	require.NoError(t, state(loaded).GetData(got, 0))
	assert.Equal(t, []float32{1.5}, got)
}
