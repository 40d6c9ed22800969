package ag

import (
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// A LayerOption configures a layer whose constructor lists it. Besides the functions that return one,
// an [Activation], an [AttentionOption] and a [BatchNormOption] are such options. One that a layer
// has no use for is an error, which its parameters and results carry.
type LayerOption interface{ applyToLayer(*layerSettings) }

// layerSettings is what a constructor was told. Pairs are across an image, then down it.
type layerSettings struct {
	given []optionName

	activation                               Activation
	stride, padding, dilation, outputPadding [2]int
	epsilon, dropout, attentionDropout       float32
	axis                                     int
}

// optionName is an option as messages spell it.
type optionName string

const (
	optActivation       optionName = "an activation"
	optStride           optionName = "Stride"
	optStrides          optionName = "Strides"
	optPadding          optionName = "Padding"
	optSamePadding      optionName = "SamePadding"
	optOutputPadding    optionName = "OutputPadding"
	optDilation         optionName = "Dilation"
	optBilinear         optionName = "Bilinear"
	optNoBias           optionName = "NoBias"
	optCausal           optionName = "Causal"
	optAttentionDropout optionName = "AttentionDropout"
	optBlockDropout     optionName = "BlockDropout"
	optPreNorm          optionName = "PreNorm"
	optNormEpsilon      optionName = "NormEpsilon"
	optNormMomentum     optionName = "NormMomentum"
	optNormAxis         optionName = "NormAxis"
)

// configure applies opts to s, and refuses any that the layer does not take.
func (s *layerSettings) configure(opts []LayerOption, takes ...optionName) error {
	for _, opt := range opts {
		if opt != nil {
			opt.applyToLayer(s)
		}
	}
	for _, name := range s.given {
		if !slices.Contains(takes, name) {
			return fault.Invalid(ggml.ErrUnsupported, "this layer does not take %s", name)
		}
	}
	return nil
}

func (s *layerSettings) has(name optionName) bool { return slices.Contains(s.given, name) }

// note records an option, if it is given, and reports whether it is.
func (s *layerSettings) note(name optionName, given bool) bool {
	if given {
		s.given = append(s.given, name)
	}
	return given
}

type layerOption struct {
	name optionName
	set  func(*layerSettings) // nil if the option has no argument
}

func (o layerOption) applyToLayer(s *layerSettings) {
	if s.note(o.name, true); o.set != nil {
		o.set(s)
	}
}

func (a Activation) applyToLayer(s *layerSettings) {
	s.note(optActivation, true)
	s.activation = a
}

// The options that are functions of a layer show what they set on a blank one.
const blank = -math.MaxFloat32

func (o AttentionOption) applyToLayer(s *layerSettings) {
	m := MultiheadAttention{rate: blank}
	if o != nil {
		o(&m)
	}
	s.note(optNoBias, m.noBias)
	s.note(optCausal, m.causal)
	if s.note(optAttentionDropout, m.rate != blank) {
		s.attentionDropout = m.rate
	}
}

func (o BatchNormOption) applyToLayer(s *layerSettings) {
	n := BatchNorm{epsilon: blank, momentum: blank, axis: math.MinInt}
	if o != nil {
		o(&n)
	}
	s.note(optNormMomentum, n.momentum != blank)
	if s.note(optNormEpsilon, n.epsilon != blank) {
		s.epsilon = n.epsilon
	}
	if s.note(optNormAxis, n.axis != math.MinInt) {
		s.axis = n.axis
	}
}

// Stride moves the window of a convolution or a pool by n along each dimension.
func Stride(n int) LayerOption {
	return layerOption{optStride, func(s *layerSettings) { s.stride = [2]int{n, n} }}
}

// Strides is [Stride] with a different step down an image and across it.
func Strides(down, across int) LayerOption {
	return layerOption{optStrides, func(s *layerSettings) { s.stride = [2]int{across, down} }}
}

// Padding puts n zeros on each side of a convolution's input. A transposed
// convolution takes n off each side of its output, and a max pool passes over its padding.
func Padding(n int) LayerOption {
	return layerOption{optPadding, func(s *layerSettings) { s.padding = [2]int{n, n} }}
}

// SamePadding pads a convolution so that the size of its output is the input's
// divided by the stride and rounded up, or for a transposed one times the stride.
func SamePadding() LayerOption { return layerOption{name: optSamePadding} }

// OutputPadding lengthens each dimension of a transposed convolution's output at its end by n, which is less than the stride.
func OutputPadding(n int) LayerOption {
	return layerOption{optOutputPadding, func(s *layerSettings) { s.outputPadding = [2]int{n, n} }}
}

// Dilation spreads a convolution's kernel out, to read every nth value.
func Dilation(n int) LayerOption {
	return layerOption{optDilation, func(s *layerSettings) { s.dilation = [2]int{n, n} }}
}

// Bilinear makes [Context.UpSampling2D] interpolate between pixels rather than repeat them.
func Bilinear() LayerOption { return layerOption{name: optBilinear} }

// BlockDropout drops at the given rate, in training, from a transformer block's
// hidden layer and from each of its two branches.
func BlockDropout(rate float32) LayerOption {
	return layerOption{optBlockDropout, func(s *layerSettings) { s.dropout = rate }}
}

// PreNorm makes a transformer block normalise the input of each branch, as GPT-2 does, rather than each sum.
func PreNorm() LayerOption { return layerOption{name: optPreNorm} }
