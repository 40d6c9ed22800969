package ag_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/test/torchref"
)

func TestLayersMatchPyTorch(t *testing.T) {
	c := newContext(t)
	compare := func(x *ggml.Tensor, layers map[string]ag.Layer) {
		for name, layer := range layers {
			torchref.Compare(t, c, name, append(tensors(x), layer.Parameters().Tensors()...), func() *ggml.Tensor { return layer.Forward(x) })
		}
	}
	compare(torchref.Sequences(c), map[string]ag.Layer{
		"layer norm":                  c.LayerNorm(4, ag.NormEpsilon(0.01)),
		"positions":                   c.PositionEmbedding(5, 4),
		"causal attention":            c.MultiheadAttention(4, 2, ag.Causal()),
		"causal pre-norm transformer": c.TransformerBlock(4, 2, 6, ag.Causal(), ag.PreNorm(), ag.Gelu, ag.NormEpsilon(0.01)),
		"conv 1d":                     c.Conv1D(4, 3, 2, ag.Dilation(2), ag.Softmax),
		"depthwise 1d":                c.DepthwiseConv1D(4, 2, ag.SamePadding()),
		"transposed 1d":               c.ConvTranspose1D(4, 2, 2, ag.Stride(3), ag.OutputPadding(1)),
		"max pool 1d":                 c.MaxPooling1D(3, ag.Stride(1)),
		"average pool 1d":             c.AveragePooling1D(2),
		"global average":              ag.Func(func(x *ggml.Tensor) *ggml.Tensor { return c.GlobalAveragePooling1D(x, nil) }),
		"global max":                  ag.Func(func(x *ggml.Tensor) *ggml.Tensor { return c.GlobalMaxPooling1D(x, nil) }),
		"upsample 1d":                 c.UpSampling1D(2),
		"reshape to images":           c.ReshapeLayer(2, 5, 2),
	})
	compare(torchref.Images(c), map[string]ag.Layer{
		"layer norm of channels": c.LayerNorm(2, ag.NormAxis(2), ag.NormEpsilon(0.1)),
		"conv 2d":                c.Conv2D(2, 3, 2, 3, ag.Strides(1, 2), ag.Padding(1), ag.Tanh),
		"dilated conv 2d":        c.Conv2D(2, 3, 2, 3, ag.Dilation(3), ag.SamePadding()),
		"depthwise 2d":           c.DepthwiseConv2D(2, 3, 3, ag.Stride(2), ag.Padding(1)),
		"transposed 2d":          c.ConvTranspose2D(2, 1, 2, 3, ag.Strides(1, 2)),
		"padded transposed 2d":   c.ConvTranspose2D(2, 1, 3, 3, ag.Stride(2), ag.Padding(1), ag.OutputPadding(1), ag.NoBias()),
		"same transposed 2d":     c.ConvTranspose2D(2, 1, 4, 3, ag.Stride(2), ag.SamePadding()),
		"padded max pool 2d":     c.MaxPooling2D(2, 3, ag.Stride(2), ag.Padding(1)),
		"average pool 2d":        c.AveragePooling2D(2, 3, ag.Strides(2, 1)),
		"upsample 2d":            c.UpSampling2D(2),
		"bilinear upsample":      c.UpSampling2D(2, ag.Bilinear()),
	})
}

func TestPaddedLayersMatchPyTorch(t *testing.T) {
	c := newContext(t)
	x, mask := torchref.Sequences(c), torchref.Mask(c)
	attention, block := c.MultiheadAttention(4, 2), c.TransformerBlock(4, 2, 6)
	torchref.Compare(t, c, "padded attention", append(tensors(x), attention.Parameters().Tensors()...),
		func() *ggml.Tensor { return attention.AttendMasked(x, x, x, mask, false) })
	torchref.Compare(t, c, "padded transformer", append(tensors(x), block.Parameters().Tensors()...),
		func() *ggml.Tensor { return block.ForwardMasked(x, mask) })
	torchref.Compare(t, c, "padded global average", tensors(x), func() *ggml.Tensor { return c.GlobalAveragePooling1D(x, mask) })
	torchref.Compare(t, c, "padded global max", tensors(x), func() *ggml.Tensor { return c.GlobalMaxPooling1D(x, mask) })
}

func TestLossesMatchPyTorch(t *testing.T) {
	c := newContext(t)
	x, target, logits := c.UniformParam(0, 4, 3), c.UniformParam(0, 4, 3), c.UniformParam(0, 4, 5)
	torchref.Compare(t, c, "mae", tensors(x, target), func() *ggml.Tensor { return c.MAELoss(x, target) })
	torchref.Compare(t, c, "bce", tensors(x, target), func() *ggml.Tensor { return c.SigmoidCrossEntropyLoss(c.Scale(x, 30), c.Mul(target, target)) })
	for ignore, labels := range map[int]*ggml.Tensor{-100: c.Tensor([]float32{2, -100, 0, 3, -100}), 1: c.Indices([]int{2, 1, 0, 3, 1})} {
		torchref.Compare(t, c, "ignored labels", tensors(logits), func() *ggml.Tensor { return c.SoftmaxCrossEntropyLossIgnoring(logits, labels, ignore) })
	}
}

func item(t *testing.T, c *ag.Context, x *ggml.Tensor) float64 {
	t.Helper()
	v, err := c.Item(x)
	require.NoError(t, err)
	return v
}

func TestLossesAtTheirEdges(t *testing.T) {
	c, inf := newContext(t), float32(math.Inf(1))
	assert.InDelta(t, 5e19, item(t, c, c.SigmoidCrossEntropyLoss(c.Tensor([]float32{1e20, -1e20}), c.Indices([]int{0, 0}))), 1e14)
	assert.Zero(t, item(t, c, c.SigmoidCrossEntropyLoss(c.Tensor([]float32{1e20, -inf}), c.Tensor([]float32{1, 0}))))
	logits := c.Tensor([]float32{1, -inf, 2, 5, 5, 5}, 3, 2)
	assert.InDelta(t, 1.3133, item(t, c, c.SoftmaxCrossEntropyLossIgnoring(logits, c.Indices([]int{0, 9}), 9)), 1e-4)
	assert.Zero(t, item(t, c, c.SoftmaxCrossEntropyLossIgnoring(logits, c.Indices([]int{9, 9}), 9)))
	require.ErrorIs(t, c.SoftmaxCrossEntropyLossIgnoring(logits, c.Indices([]int{0, 8}), 9).Err(), ggml.ErrIndex)
}

// A sentence must give the same result alone as with padding in a batch, even beside one that is all padding.
func TestSequencesOfABatchStayApart(t *testing.T) {
	c := newContext(t)
	words, positions, block := c.SequenceEmbedding(9, 4), c.PositionEmbedding(8, 4), c.TransformerBlock(4, 2, 6, ag.Causal())
	encode := func(ids *ggml.Tensor) []float32 {
		mask := c.PaddingMask(ids, 0)
		y := block.ForwardMasked(positions.Forward(words.Forward(ids)), mask)
		values, err := c.Add(c.GlobalAveragePooling1D(y, mask), c.GlobalMaxPooling1D(y, mask)).GetF32()
		require.NoError(t, err)
		return values
	}
	batch := encode(c.Indices([]int{1, 2, 3, 4, 5, 6, 0, 0, 0, 0, 0, 0}, 4, 3))
	assert.InDeltaSlice(t, encode(c.Indices([]int{5, 6})), batch[4:8], 1e-5)
	assert.Equal(t, make([]float32, 4), batch[8:])
}

func TestTransformerDropsOnlyInTraining(t *testing.T) {
	c := newContext(t)
	x := c.UniformParam(1, 4, 5)
	for _, option := range []ag.LayerOption{ag.BlockDropout(0.5), ag.AttentionDropout(0.5)} {
		block := c.TransformerBlock(4, 2, 6, option)
		gap := func() float64 { return item(t, c, c.MAELoss(block.Forward(x), block.Forward(x))) }
		assert.Positive(t, gap())
		ag.Eval(block)
		assert.Zero(t, gap())
	}
}

func TestLayersRefuseWhatDoesNotFit(t *testing.T) {
	c := newContext(t)
	sequences, images := torchref.Sequences(c), torchref.Images(c)
	for want, result := range map[string]*ggml.Tensor{
		"does not take NormMomentum":    c.LayerNorm(4, ag.NormMomentum(0.1)).Forward(sequences),
		"does not take NoBias":          c.TransformerBlock(4, 2, 6, ag.NoBias()).Forward(sequences),
		"does not take Strides":         c.Conv1D(4, 1, 1, ag.Strides(1, 1)).Forward(sequences),
		"does not take OutputPadding":   c.Conv2D(2, 1, 1, 1, ag.OutputPadding(0)).Forward(images),
		"does not take an activation":   c.MaxPooling2D(2, 2, ag.Relu).Forward(images),
		"does not take Bilinear":        c.UpSampling1D(2, ag.Bilinear()).Forward(sequences),
		"leaves no other padding":       c.Conv2D(2, 1, 1, 1, ag.SamePadding(), ag.Padding(1)).Forward(images),
		"a stride must be from 1":       c.Conv2D(2, 1, 1, 1, ag.Stride(math.MaxInt)).Forward(images),
		"the dilation must be":          c.Conv2D(2, 1, 1, 1, ag.Dilation(0)).Forward(images),
		"more than half the window":     c.MaxPooling1D(3, ag.Padding(2)).Forward(sequences),
		"the factor must be":            c.UpSampling2D(0).Forward(images),
		"x 3 channels x batch":          c.DepthwiseConv2D(3, 1, 1).Forward(images),
		"4 channels x positions":        c.Conv1D(4, 1, 1).Forward(images),
		"features x positions x batch":  c.GlobalAveragePooling1D(images, nil),
		"should hold 5 features":        c.LayerNorm(5).Forward(sequences),
		"up to 4 columns":               c.PositionEmbedding(4, 4).Forward(sequences),
		"the mask is 3 x 5":             c.TransformerBlock(4, 2, 6).ForwardMasked(sequences, c.Transpose(torchref.Mask(c))),
		"cannot take the shape [5 2 3":  c.ReshapeLayer(5, 2, 3).Forward(sequences),
		"entry 1 of sample 2 is 9":      c.SequenceEmbedding(9, 4).Forward(c.Indices([]int{0, 1, 2, 3, 4, 9}, 2, 3)),
		"need 15 labels":                c.SoftmaxCrossEntropyLossIgnoring(sequences, c.Indices([]int{1}), 0),
		"3 heads do not divide a width": c.TransformerBlock(4, 3, 6).Forward(sequences),
	} {
		assert.ErrorContains(t, result.Err(), want)
	}
}
