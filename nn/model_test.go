package nn_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/nn"
)

func compile(t *testing.T, m *nn.Model, opts ...nn.CompileOption) *nn.Model {
	t.Helper()
	require.NoError(t, m.Compile(append([]nn.CompileOption{nn.Seed(1), nn.Device("cpu")}, opts...)...))
	t.Cleanup(m.Free)
	return m
}

// weights returns the values of every weight and running statistic, by name.
func weights(t *testing.T, m *nn.Model) map[string][]float64 {
	t.Helper()
	layers, err := m.Layers()
	require.NoError(t, err)
	all := map[string][]float64{}
	for _, l := range layers {
		for _, p := range l.Weights {
			all[l.Name+"."+p.Name] = ref.Read(t, p.Tensor)
		}
	}
	return all
}

// quadrants returns points in the plane, labelled 0 to 3 by their signs.
func quadrants(n int) (x, y nn.Data) {
	points, labels := ref.Random(7, 2*n), make([]int, n)
	for i, v := range points {
		if v > 0 {
			labels[i/2] += 1 + i%2
		}
	}
	return nn.Values(points), nn.Labels(labels)
}

func nodes(n ...*nn.Node) []*nn.Node { return n }

func TestCompileNamesTheLayerAtFault(t *testing.T) {
	vector, image := nn.Shape{4}, nn.Shape{4, 4, 1}
	a, b, shared := nn.Input(vector), nn.Input(nn.Shape{3}, nn.Name("b")), nn.Dense(2, nn.Name("both"))
	for want, m := range map[string]*nn.Model{
		`"dense_1": wrong shape: it takes a vector (Flatten makes one)`:   nn.Sequential(image, nn.Dense(2)),
		`"conv_2d_2": wrong shape: its window (3, 3) does not fit`:        nn.Sequential(image, nn.Conv2D(1, 3, 3), nn.Conv2D(1, 3, 3)),
		`"max_pooling_2d_1": wrong shape: its window (0, 2)`:              nn.Sequential(image, nn.MaxPooling2D(0, 2)),
		`"lstm_1": wrong shape: it takes a sequence`:                      nn.Sequential(vector, nn.LSTM(2)),
		`"gru_1": wrong shape: it takes up to 2048 steps`:                 nn.Sequential(nn.Shape{5000, 1}, nn.GRU(2)),
		`"top": wrong shape: its output would be (0)`:                     nn.Sequential(vector, nn.Dense(0, nn.Name("top"))),
		`"dense_1": unsupported: it does not take SamePadding`:            nn.Sequential(vector, nn.Dense(2, nn.SamePadding())),
		`"input_1": wrong shape: its shape must be 1 to 3 positive sizes`: nn.Sequential(nn.Shape{4, 0}, nn.Dense(2)),
		`"add_1": wrong shape: it cannot add (4) and (3)`:                 nn.NewModel(nodes(a, b), nodes(nn.Add(nodes(a, b)))),
		`"concatenate_1": wrong shape: (4) has no axis 1`:                 nn.NewModel(nodes(a, b), nodes(nn.Concatenate(nodes(a, b), 1))),
		`"b": wrong shape: an output depends on it`:                       nn.NewModel(nodes(a), nodes(nn.Concatenate(nodes(a, b), 0))),
		`"both": wrong shape: it is shared`:                               nn.NewModel(nodes(a, b), nodes(a.Apply(shared), b.Apply(shared))),
		`"dense_2": ggml: `:                                               nn.Sequential(vector, nn.Dense(2), nn.Dense(2, nn.Activation("swoosh"))),
		`"dropout_1": ggml: `:                                             nn.Sequential(vector, nn.Dropout(1.5)),
		`two layers are named "x"`:                                        nn.Sequential(vector, nn.Flatten(nn.Name("x")), nn.Flatten(nn.Name("x"))),
		`the layer name "a\nb"`:                                           nn.Sequential(vector, nn.Flatten(nn.Name("a\nb"))),
		"up to 2147483648 weights":                                        nn.Sequential(nn.Shape{1 << 20}, nn.Dense(1<<20)),
		"up to 67108864 values":                                           nn.Sequential(nn.Shape{1 << 14, 1 << 14, 1}, nn.GlobalMaxPooling2D()),
		"nil node or layer":                                               nn.Sequential(vector, nil),
		"needs an input and an output":                                    {},
		"the model is nil":                                                nil,
	} {
		assert.ErrorContains(t, m.Compile(), want)
	}
}

func TestFrozenLayersKeepTheirWeightsAndStatistics(t *testing.T) {
	m := compile(t, nn.Sequential(nn.Shape{2}, nn.Dense(8, nn.Frozen()), nn.BatchNorm(), nn.Dense(4)), nn.WeightDecay(0.1))
	x, y := quadrants(64)
	changed := func() (layers []string) {
		before := weights(t, m)
		_, err := m.Fit(t.Context(), x, y)
		require.NoError(t, err)
		for name, values := range weights(t, m) {
			if layer, _, _ := strings.Cut(name, "."); !slices.Equal(values, before[name]) && !slices.Contains(layers, layer) {
				layers = append(layers, layer)
			}
		}
		return layers
	}
	assert.ElementsMatch(t, []string{"batch_norm_1", "dense_2"}, changed())
	require.NoError(t, m.UnfreezeWeights())
	require.NoError(t, m.FreezeWeights("batch_norm_1", "dense_2"))
	assert.Equal(t, []string{"dense_1"}, changed())

	assert.ErrorIs(t, m.FreezeWeights("dense_9"), ggml.ErrIndex)
	require.NoError(t, m.FreezeWeights())
	_, err := m.Fit(t.Context(), x, y)
	assert.ErrorContains(t, err, "all are frozen")
}

func TestReplacingTheTopLayerKeepsTheRest(t *testing.T) {
	m := compile(t, nn.DefaultMLP(2, 4, nn.Softmax, 8))
	before := weights(t, m)
	require.NoError(t, m.PopLayer())
	require.NoError(t, m.Add(nn.Dense(3, nn.Name("top"))))
	_, err := m.Predict(t.Context(), nn.Values([]float32{1, 2}))
	require.ErrorContains(t, err, "call Compile")

	require.NoError(t, m.Compile(nn.Seed(2)))
	assert.Equal(t, before["dense_1.W"], weights(t, m)["dense_1.W"])
	top, err := m.GetLayer("top")
	require.NoError(t, err)
	assert.Equal(t, nn.Shape{3}, top.OutputShape)
	assert.Equal(t, 8*3+3, top.NWeights)
}

func TestPredictFromManyGoroutines(t *testing.T) {
	m := compile(t, nn.DefaultMLP(2, 4, nn.Softmax, 8))
	x, _ := quadrants(50)
	want, err := m.Predict(t.Context(), x)
	require.NoError(t, err)
	var running sync.WaitGroup
	for i := range 8 {
		running.Go(func() {
			if got, err := m.Predict(t.Context(), x, nn.BatchSize(1+3*i)); assert.NoError(t, err) {
				assert.InDeltaSlice(t, want.RawMatrix().Data, got.RawMatrix().Data, 1e-6)
			}
		})
	}
	running.Wait()
}

// The manual's table of differences quotes these figures.
func TestSamePaddingWithAStrideFollowsGgmlR(t *testing.T) {
	m := compile(t, nn.Sequential(nn.Shape{4, 1}, nn.Conv1D(1, 3, nn.SamePadding(), nn.Stride(2), nn.Name("sum"))))
	layer, err := m.GetLayer("sum")
	require.NoError(t, err)
	require.NoError(t, layer.Weights[0].Tensor.SetF32([]float32{1, 1, 1}))
	assert.Equal(t, []float64{3, 14}, predictions(t, m, nn.Values([]int{1, 2, 4, 8})))
}
