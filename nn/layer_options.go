package nn

import (
	"cmp"
	"slices"

	"github.com/ggml/ggml/ag"
)

// A LayerOption configures a layer. Every layer takes [Name] and [Frozen]; an
// option that a layer has no use for is an error at compile.
type LayerOption interface{ applyToLayer(*Layer) }

type layerOption struct {
	name  string
	kinds []kindName // empty for all
	set   func(*spec)
}

func (o layerOption) applyToLayer(l *Layer) {
	if len(o.kinds) > 0 && !slices.Contains(o.kinds, l.Kind) {
		l.misfit = o.name
		return
	}
	o.set(&l.spec)
}

var convKinds = []kindName{kindConv1D, kindConv2D, kindDepthwise1D, kindDepthwise2D, kindTransposed1D, kindTransposed2D}

// An Activation is a nonlinearity, given to a layer as an option.
type Activation ag.Activation

// The activations. Softmax runs over the last dimension.
const (
	Identity    = Activation(ag.Identity)
	Relu        = Activation(ag.Relu)
	Sigmoid     = Activation(ag.Sigmoid)
	Tanh        = Activation(ag.Tanh)
	Softmax     = Activation(ag.Softmax)
	Gelu        = Activation(ag.Gelu)
	Silu        = Activation(ag.Silu)
	HardSigmoid = Activation(ag.HardSigmoid)
	HardSwish   = Activation(ag.HardSwish)
)

func (a Activation) applyToLayer(l *Layer) {
	kinds := slices.Concat(convKinds, []kindName{kindDense, kindLSTM, kindGRU, kindBatchNorm, kindAdd, kindCustom, kindLayerNorm, kindTransformer})
	layerOption{"an activation", kinds, func(s *spec) { s.Activation = ag.Activation(a) }}.applyToLayer(l)
}

// Name names a layer, in up to 40 bytes of printable text. The default is its
// kind and a number, such as dense_2.
func Name(name string) LayerOption { return layerOption{set: func(s *spec) { s.Name = name }} }

// Frozen keeps a layer's weights out of training until [Model.UnfreezeWeights].
// It is ggmlR's trainable = FALSE.
func Frozen() LayerOption { return layerOption{set: func(s *spec) { s.Frozen = true }} }

// Stride moves a convolution's or pool's window by n along each dimension.
func Stride(n int) LayerOption {
	kinds := slices.Concat(convKinds, []kindName{kindMaxPool, kindMaxPool1D, kindAveragePool1D, kindAveragePool2D})
	return layerOption{"Stride", kinds, func(s *spec) { s.Strides = [2]int{n, n} }}
}

// Strides is [Stride] with a different step down an image and across it.
func Strides(down, across int) LayerOption {
	kinds := []kindName{kindConv2D, kindDepthwise2D, kindTransposed2D, kindMaxPool, kindAveragePool2D}
	return layerOption{"Strides", kinds, func(s *spec) { s.Strides = [2]int{down, across} }}
}

// SamePadding surrounds a convolution's input with zeros, so that the size of
// its output is the input's divided by the stride, rounded up. That of a transposed one is the input's times the stride.
func SamePadding() LayerOption {
	return layerOption{"SamePadding", convKinds, func(s *spec) { s.Same = true }}
}

// ReturnSequences makes a recurrent layer give its state at every step.
func ReturnSequences() LayerOption {
	return layerOption{"ReturnSequences", []kindName{kindLSTM, kindGRU}, func(s *spec) { s.Sequences = true }}
}

// RecurrentActivation sets the activation of a recurrent layer's gates. The default is Sigmoid.
func RecurrentActivation(a Activation) LayerOption {
	return layerOption{"RecurrentActivation", []kindName{kindLSTM, kindGRU}, func(s *spec) { s.Gate = ag.Activation(a) }}
}

// Epsilon sets what batch or layer normalisation adds to the variance. The default is 1e-5.
func Epsilon(epsilon float32) LayerOption {
	return layerOption{"Epsilon", []kindName{kindBatchNorm, kindLayerNorm, kindTransformer}, func(s *spec) { s.Epsilon = epsilon }}
}

// Dilation spreads a convolution's kernel out, to read every nth value.
func Dilation(n int) LayerOption {
	return layerOption{"Dilation", convKinds, func(s *spec) { s.Dilation = cmp.Or(n, -1) }}
}

// Bilinear makes [UpSampling2D] interpolate between pixels rather than repeat them.
func Bilinear() LayerOption {
	return layerOption{"Bilinear", []kindName{kindUpSampling2D}, func(s *spec) { s.Bilinear = true }}
}

// PaddingID makes an [Embedding] mark the steps that have this id as padding, as Keras's mask_zero does.
// The mark follows the sequence through the model, and attention and global pooling pass over those
// steps. A recurrent layer, or one that changes the number of steps, cannot follow it, and is an error.
func PaddingID(id int) LayerOption {
	return layerOption{"PaddingID", []kindName{kindEmbedding}, func(s *spec) { s.Masks, s.Padding = true, float32(id) }}
}

// Causal hides later steps from earlier ones in attention.
func Causal() LayerOption {
	return layerOption{"Causal", []kindName{kindAttention, kindTransformer}, func(s *spec) { s.Causal = true }}
}

// AttentionDropout drops attention weights at the given rate in training. The default is 0.
func AttentionDropout(rate float32) LayerOption {
	return layerOption{"AttentionDropout", []kindName{kindAttention, kindTransformer}, func(s *spec) { s.AttentionRate = rate }}
}

// BlockDropout drops at the given rate, in training, from a transformer block's
// hidden layer and from each of its two branches. The default is 0.
func BlockDropout(rate float32) LayerOption {
	return layerOption{"BlockDropout", []kindName{kindTransformer}, func(s *spec) { s.Rate = rate }}
}

// PreNorm makes a transformer block normalise the input of each branch, as GPT-2 does, rather than each sum.
func PreNorm() LayerOption {
	return layerOption{"PreNorm", []kindName{kindTransformer}, func(s *spec) { s.PreNorm = true }}
}
