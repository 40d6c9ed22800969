package nn

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
)

// spans returns how far a window reaches along each axis of in, and its strides. A sequence counts as an image one row high.
func spans(s *spec, in Shape) (window, strides Shape, err error) {
	unused := rankImage - len(in)
	window, strides = slices.Clone(s.Window[unused:]), s.Strides[unused:]
	if Shape(s.Window[:]).size() == 0 || Shape(s.Strides[:]).size() == 0 {
		return nil, nil, fault.New(ggml.ErrShape, "its window %v and strides %v must be positive", window, strides)
	}
	if s.Dilation < 0 {
		return nil, nil, fault.Invalid(ggml.ErrShape, "its dilation must be positive")
	}
	for i, length := range window {
		window[i] = Shape{length - 1, max(s.Dilation, 1)}.size() + 1
	}
	return window, strides, nil
}

// slide returns the shape that moving a window over in gives, with in's own channels.
func slide(s *spec, in Shape) (Shape, error) {
	window, strides, err := spans(s, in)
	if err != nil {
		return nil, err
	}
	out := slices.Clone(in)
	for i, length := range window {
		room := in[i] - length
		if s.Same {
			room = in[i] - 1
		}
		if room < 0 {
			return nil, fault.New(ggml.ErrShape, "its window %v does not fit in its input %v", window, in)
		}
		out[i] = room/strides[i] + 1
	}
	return out, nil
}

// convWeights counts the weights of filters that each read so many channels.
func convWeights(s *spec, channels, filters int) int {
	return Shape{Shape{s.Window[0], s.Window[1], channels}.size() + 1, filters}.size()
}

func planConv(s *spec, in []Shape) (Shape, int, error) {
	out, err := slide(s, in[0])
	if err != nil {
		return nil, 0, err
	}
	return out.withLast(s.Units), convWeights(s, in[0].last(), s.Units), nil
}

func planDepthwise(s *spec, in []Shape) (Shape, int, error) {
	out, err := slide(s, in[0])
	return out, convWeights(s, 1, in[0].last()), err
}

func planTransposed(s *spec, in []Shape) (Shape, int, error) {
	window, strides, err := spans(s, in[0])
	out := in[0].withLast(s.Units)
	for i, length := range window {
		if s.Same {
			length = min(strides[i], maxValues+1)
		}
		out[i] = Shape{in[0][i] - 1, strides[i]}.size() + length
	}
	return out, convWeights(s, in[0].last(), s.Units), err
}

// strideOption returns the strides of a layer for inputs of in's rank.
func strideOption(s *spec, in Shape) ag.LayerOption {
	if len(in) == rankSequence {
		return ag.Stride(s.Strides[1])
	}
	return ag.Strides(s.Strides[0], s.Strides[1])
}

func convOptions(s *spec, in Shape) []ag.LayerOption {
	opts := []ag.LayerOption{strideOption(s, in), ag.Dilation(max(s.Dilation, 1))}
	if s.Same {
		opts = append(opts, ag.SamePadding())
	}
	return opts
}

func newConv(c *ag.Context, s *spec, in Shape) *ag.Conv {
	opts := convOptions(s, in)
	switch channels, height, width := in.last(), s.Window[0], s.Window[1]; s.Kind {
	case kindConv1D:
		return c.Conv1D(channels, s.Units, width, opts...)
	case kindDepthwise1D:
		return c.DepthwiseConv1D(channels, width, opts...)
	case kindDepthwise2D:
		return c.DepthwiseConv2D(channels, height, width, opts...)
	case kindTransposed1D:
		return c.ConvTranspose1D(channels, s.Units, width, opts...)
	case kindTransposed2D:
		return c.ConvTranspose2D(channels, s.Units, height, width, opts...)
	default:
		return c.Conv2D(channels, s.Units, height, width, opts...)
	}
}

func buildConv(c *ag.Context, s *spec, in Shape) unit {
	conv := newConv(c, s, in)
	unbiased := *conv
	unbiased.Bias = nil
	u := wrap(conv)
	u.pooled = func(x *ggml.Tensor, pool *spec) *ggml.Tensor {
		return c.Add(newPool(c, pool, in)(unbiased.Forward(x)), c.GGML().Reshape3D(conv.Bias, 1, 1, s.Units))
	}
	return u
}

// buildConv1D filters sequences as images one row high, in which each channel is a run.
// Its result is a view of those, so that a stack of these layers transposes only at its ends.
func buildConv1D(c *ag.Context, s *spec, in Shape) unit {
	if !slices.Contains([]ag.Activation{ag.Identity, ag.Relu, ag.Tanh}, s.Activation) { // a loss may read what came before it
		return buildConv(c, s, in)
	}
	opts := append(convOptions(s, in), s.Activation)
	g, conv := c.GGML(), c.Conv2D(in.last(), s.Units, 1, s.Window[1], opts...)

	u := wrap(conv)
	u.activated, u.turns = true, true
	u.forward = func(in Shape, x []*ggml.Tensor) *ggml.Tensor {
		runs := g.Transpose(x[0])
		if !runs.IsContiguous() {
			runs = g.Cont(runs)
		}
		batch := runs.Shape()[2]
		y := conv.Forward(g.Reshape4D(runs, in[0], 1, in[1], batch))
		return g.Transpose(g.Reshape3D(y, y.Shape()[0], s.Units, batch))
	}
	return u
}

// poolAfter returns the max pool that alone reads step i, if that step is a
// convolution that can pool first. A bias and Relu keep the order of values, so
// they give the same result after the pool, where there are fewer to work on.
func (g *graph) poolAfter(i int, readers []int) *spec {
	conv := g.layers[g.steps[i].layer]
	if conv.Kind != kindConv2D || (conv.Activation != ag.Relu && conv.Activation != ag.Identity) || len(readers) != 1 {
		return nil
	}
	if reader := g.layers[g.steps[readers[0]].layer]; reader.Kind == kindMaxPool && !slices.Contains(g.outputs, i) {
		return &reader.spec
	}
	return nil
}

func planPool(s *spec, in []Shape) (Shape, int, error) {
	out, err := slide(s, in[0])
	return out, 0, err
}

func newPool(c *ag.Context, s *spec, in Shape) ag.Func {
	switch stride := strideOption(s, in); s.Kind {
	case kindMaxPool1D:
		return c.MaxPooling1D(s.Window[1], stride)
	case kindAveragePool1D:
		return c.AveragePooling1D(s.Window[1], stride)
	case kindAveragePool2D:
		return c.AveragePooling2D(s.Window[0], s.Window[1], stride)
	default:
		return c.MaxPooling2D(s.Window[0], s.Window[1], stride)
	}
}

func buildPool(c *ag.Context, s *spec, in Shape) unit { return wrap(newPool(c, s, in)) }

func planUpSampling(s *spec, in []Shape) (Shape, int, error) {
	out := slices.Clone(in[0])
	for i := range len(out) - 1 {
		out[i] = Shape{out[i], s.Strides[1]}.size()
	}
	return out, 0, nil
}

func buildUpSampling(c *ag.Context, s *spec, in Shape) unit {
	switch factor := s.Strides[1]; {
	case len(in) == rankSequence:
		return wrap(c.UpSampling1D(factor))
	case s.Bilinear:
		return wrap(c.UpSampling2D(factor, ag.Bilinear()))
	default:
		return wrap(c.UpSampling2D(factor))
	}
}

func planGlobalPool(_ *spec, in []Shape) (Shape, int, error) { return Shape{in[0].last()}, 0, nil }

func buildGlobalPool(c *ag.Context, s *spec, _ Shape) unit {
	op := ggml.OpPoolAvg
	if s.Kind == kindGlobalMax {
		op = ggml.OpPoolMax
	}
	return unit{forward: func(in Shape, x []*ggml.Tensor) *ggml.Tensor {
		return c.Reshape(c.GGML().Pool2D(x[0], op, in[1], in[0], in[1], in[0], 0, 0), in.last(), -1)
	}}
}
