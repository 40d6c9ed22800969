package nn

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/internal/test/torchref"
)

var testSequence, testImage = Shape{5, 4}, Shape{4, 5, 2}

// compareWithPyTorch checks a model's planned shape and weights, its values and gradients, and that a checkpoint keeps them.
func compareWithPyTorch(t *testing.T, name string, in Shape, layer *Layer, padded bool) {
	t.Helper()
	m := Sequential(in, layer)
	require.NoError(t, m.Compile(MSE, Device("cpu")), name)
	defer m.Free()
	path := filepath.Join(t.TempDir(), "model.gguf")
	require.NoError(t, m.SaveModel(path))
	loaded, err := LoadModel(path, Device("cpu"))
	require.NoError(t, err)
	defer loaded.Free()

	n := loaded.net
	x := torchref.Sequences(n.c)
	if len(in) == rankImage {
		x = torchref.Images(n.c)
	}
	u, count := n.units[1], 0
	for _, p := range u.params {
		count += p.Tensor.Nelements()
	}
	assert.Equal(t, count, n.weights(), name)
	torchref.Compare(t, n.c, name, append([]*ggml.Tensor{x}, u.params.Tensors()...), func() *ggml.Tensor {
		if padded {
			y, _ := u.run(n.c, &layer.spec, in, n.steps[1].out, []signal{{value: x, mask: torchref.Mask(n.c)}})
			return y
		}
		out, err := n.forward([]*ggml.Tensor{in.toColumns(n.c, x)})
		require.NoError(t, err)
		require.Equal(t, n.steps[1].out.dims(x.Shape()[len(in)]), out[0].value.Shape(), name)
		return out[0].value
	})
}

func TestLayersMatchPyTorch(t *testing.T) {
	for name, layer := range map[string]*Layer{
		"layer norm":                  LayerNorm(Epsilon(0.01)),
		"positions":                   PositionEmbedding(),
		"causal attention":            MultiheadAttention(2, Causal()),
		"causal pre-norm transformer": TransformerBlock(2, 6, Causal(), PreNorm(), Gelu, Epsilon(0.01), AttentionDropout(0.5), BlockDropout(0.5)),
		"conv 1d":                     Conv1D(3, 2, Dilation(2), Softmax),
		"depthwise 1d":                DepthwiseConv1D(2, SamePadding()),
		"transposed 1d":               ConvTranspose1D(2, 2, Stride(3), SamePadding()),
		"max pool 1d":                 MaxPooling1D(3, Stride(1)),
		"average pool 1d":             AveragePooling1D(2),
		"global average":              GlobalAveragePooling1D(),
		"global max":                  GlobalMaxPooling1D(),
		"upsample 1d":                 UpSampling1D(2),
	} {
		compareWithPyTorch(t, name, testSequence, layer, false)
	}
	for name, layer := range map[string]*Layer{
		"layer norm of channels":     LayerNorm(Epsilon(0.1)),
		"dilated conv 2d":            Conv2D(3, 2, 3, Dilation(3), SamePadding()),
		"depthwise 2d":               DepthwiseConv2D(3, 3, Stride(2), SamePadding()),
		"transposed 2d":              ConvTranspose2D(1, 2, 3, Strides(1, 2)),
		"same transposed 2d":         ConvTranspose2D(1, 4, 3, Stride(2), SamePadding()),
		"average pool 2d":            AveragePooling2D(2, 3, Strides(2, 1)),
		"upsample 2d":                UpSampling2D(2),
		"bilinear upsample":          UpSampling2D(2, Bilinear()),
		"reshape with channels last": Reshape(Shape{2, 5, 4}),
	} {
		compareWithPyTorch(t, name, testImage, layer, false)
	}
	for name, layer := range map[string]*Layer{
		"padded attention":      MultiheadAttention(2),
		"padded transformer":    TransformerBlock(2, 6),
		"padded global average": GlobalAveragePooling1D(),
		"padded global max":     GlobalMaxPooling1D(),
	} {
		compareWithPyTorch(t, name, testSequence, layer, true)
	}
}

// Without positions, moving the padding about within a sample must change nothing.
func TestPaddingIsFollowedThroughAModel(t *testing.T) {
	encode := func(x *Node) *Node {
		both := Concatenate([]*Node{Add([]*Node{x, x.Apply(Dense(4))}), x.Apply(LayerNorm())}, 0)
		return both.Apply(Dropout(0.5), TransformerBlock(2, 6), MultiheadAttention(1), GlobalAveragePooling1D())
	}
	ids, steps := Input(Shape{4}), Input(Shape{3, 4})
	a, b, pad := ref.Random(1, 4), ref.Random(2, 4), []float32{-1, -1, -1, -1}
	for _, c := range []struct {
		in, marked *Node
		x          []float32
	}{
		{ids, ids.Apply(Embedding(9, 4, PaddingID(8))), []float32{1, 2, 8, 8, 8, 1, 8, 2, 1, 2, 2, 8}},
		{steps, steps.Apply(Masking(-1)), slices.Concat(a, b, pad, pad, a, b, a, b, []float32{-1, -1, -1, 0})},
	} {
		m := NewModel([]*Node{c.in}, []*Node{encode(c.marked)})
		require.NoError(t, m.Compile(MSE, Device("cpu"), Seed(1)))
		y, err := m.Predict(t.Context(), Values(c.x))
		require.NoError(t, err)
		assert.InDeltaSlice(t, y.RawRowView(0), y.RawRowView(1), 1e-5)
		assert.Greater(t, floats.Distance(y.RawRowView(0), y.RawRowView(2), 2), 1e-3)

		// Nor may what the padding holds.
		if c.in == ids {
			require.NoError(t, m.net.units[1].params[0].Tensor.SetData([]float32{5, -5, 5, 7}, 8*4*4))
			changed, err := m.Predict(t.Context(), Values(c.x))
			require.NoError(t, err)
			assert.InDeltaSlice(t, y.RawRowView(0), changed.RawRowView(0), 1e-5)
		}
		m.Free()
	}
}

func TestLayersThatCannotBe(t *testing.T) {
	padded := func(l *Layer) *Model { return Sequential(Shape{6}, Embedding(9, 4, PaddingID(0)), l) }
	for want, m := range map[string]*Model{
		"cannot pass over padding":     padded(LSTM(2)),
		"changes the number of steps":  padded(MaxPooling1D(2)),
		"PaddingID 9 is not among":     Sequential(Shape{6}, Embedding(9, 4, PaddingID(9))),
		"3 heads do not divide the 4":  Sequential(testSequence, TransformerBlock(3, 6)),
		"1 or more units":              Sequential(testSequence, TransformerBlock(2, 0)),
		"hold the 20 values":           Sequential(testSequence, Reshape(Shape{3, 7})),
		"its dilation must be":         Sequential(testSequence, Conv1D(1, 2, Dilation(0))),
		"does not take Strides":        Sequential(testSequence, AveragePooling1D(2, Strides(1, 1))),
		"must hold from 1 to":          Sequential(testImage, UpSampling2D(math.MaxInt)),
		"its output would be (":        Sequential(testImage, ConvTranspose2D(1, 2, 2, Stride(math.MaxInt), SamePadding())),
		"a model may have up to":       Sequential(testSequence, TransformerBlock(2, math.MaxInt)),
		"its value is NaN":             Sequential(testSequence, Masking(float32(math.NaN()))),
		"it takes a sequence (steps, ": Sequential(testImage, GlobalMaxPooling1D()),
	} {
		assert.ErrorContains(t, m.Compile(MSE, Device("cpu")), want)
	}
}
