package nn

import (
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
	kinds := []kindName{kindDense, kindConv1D, kindConv2D, kindLSTM, kindGRU, kindBatchNorm, kindAdd, kindCustom}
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
	kinds := []kindName{kindConv1D, kindConv2D, kindMaxPool}
	return layerOption{"Stride", kinds, func(s *spec) { s.Strides = [2]int{n, n} }}
}

// Strides is [Stride] with a different step down an image and across it.
func Strides(down, across int) LayerOption {
	return layerOption{"Strides", []kindName{kindConv2D, kindMaxPool}, func(s *spec) { s.Strides = [2]int{down, across} }}
}

// SamePadding surrounds a convolution's input with zeros, so that the size of
// its output is the input's divided by the stride, rounded up.
func SamePadding() LayerOption {
	return layerOption{"SamePadding", []kindName{kindConv1D, kindConv2D}, func(s *spec) { s.Same = true }}
}

// ReturnSequences makes a recurrent layer give its state at every step.
func ReturnSequences() LayerOption {
	return layerOption{"ReturnSequences", []kindName{kindLSTM, kindGRU}, func(s *spec) { s.Sequences = true }}
}

// RecurrentActivation sets the activation of a recurrent layer's gates. The default is Sigmoid.
func RecurrentActivation(a Activation) LayerOption {
	return layerOption{"RecurrentActivation", []kindName{kindLSTM, kindGRU}, func(s *spec) { s.Gate = ag.Activation(a) }}
}

// Epsilon sets what batch normalisation adds to the variance. The default is 1e-5.
func Epsilon(epsilon float32) LayerOption {
	return layerOption{"Epsilon", []kindName{kindBatchNorm}, func(s *spec) { s.Epsilon = epsilon }}
}
