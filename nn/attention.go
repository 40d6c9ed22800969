package nn

import (
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
)

// run is forward, with the masks of padded sequences. It also returns the mask of the output, or nil.
func (u *unit) run(c *ag.Context, s *spec, in, out Shape, inputs []signal) (y, mask *ggml.Tensor) {
	x := make([]*ggml.Tensor, len(inputs))
	for i, input := range inputs {
		x[i] = input.value
	}
	if u.masked != nil {
		y = u.masked(x[0], inputs[0].mask)
	} else {
		y = u.forward(in, x)
	}

	refuse := func(reason string) (y, mask *ggml.Tensor) {
		return c.GGML().Fail(fault.New(ggml.ErrUnsupported, "%s; leave out PaddingID or Masking to treat padding as data", reason)), nil
	}
	switch {
	case u.findPadding != nil:
		return y, u.findPadding(x[0])
	case !slices.ContainsFunc(inputs, func(input signal) bool { return input.mask != nil }):
		return y, nil
	case s.Kind == kindLSTM || s.Kind == kindGRU:
		return refuse("it cannot pass over padding")
	case len(out) != rankSequence:
		return y, nil
	case s.Kind == kindCustom && out[0] == in[0]: // its other inputs may have any shape
		return y, inputs[0].mask
	case out[0] == in[0]: // a step is padding if it is in any input
		return y, combine(masksOf(c, inputs), c.Mul)
	case s.Kind == kindConcatenate:
		return y, concat(c, masksOf(c, inputs), 0)
	}
	return refuse("it changes the number of steps, so the padding would be lost")
}

// masksOf returns the mask of each sequence, which is all ones if it has no padding.
func masksOf(c *ag.Context, sequences []signal) []*ggml.Tensor {
	masks := make([]*ggml.Tensor, len(sequences))
	for i, s := range sequences {
		if masks[i] = s.mask; s.mask == nil {
			masks[i] = c.GGML().Repeat4D(c.Tensor([]float32{1}), s.value.Shape()[1], s.value.Shape()[2], 1, 1)
		}
	}
	return masks
}

func buildMasking(c *ag.Context, s *spec, _ Shape) unit {
	g := c.GGML()
	return unit{
		forward: func(_ Shape, x []*ggml.Tensor) *ggml.Tensor { return x[0] },
		findPadding: func(x *ggml.Tensor) *ggml.Tensor {
			return c.Reshape(g.Step(g.SumRows(g.Abs(g.ScaleBias(g.Detach(x), 1, -s.Padding)))), x.Shape()[1], -1)
		},
	}
}

func planMasking(s *spec, in []Shape) (Shape, int, error) {
	if v := float64(s.Padding); math.IsNaN(v) || math.IsInf(v, 0) {
		return nil, 0, fault.Invalid(ggml.ErrUnsupported, "its value is %v, but data must be finite", v)
	}
	return in[0], 0, nil
}

func buildGlobalPool1D(c *ag.Context, s *spec, _ Shape) unit {
	if s.Kind == kindGlobalMax1D {
		return unit{masked: c.GlobalMaxPooling1D}
	}
	return unit{masked: c.GlobalAveragePooling1D}
}

func planPositions(_ *spec, in []Shape) (Shape, int, error) { return in[0], in[0].size(), nil }

func buildPositions(c *ag.Context, _ *spec, in Shape) unit {
	return wrap(c.PositionEmbedding(in[0], in[1]))
}

func planAttention(s *spec, in []Shape) (Shape, int, error) {
	width := in[0].last()
	if s.Heads < 1 || width%s.Heads != 0 {
		return nil, 0, fault.New(ggml.ErrShape, "its %d heads do not divide the %d features of its input", s.Heads, width)
	}
	return in[0], Shape{4*width + 1, width}.size(), nil
}

func buildAttention(c *ag.Context, s *spec, in Shape) unit {
	attention := c.MultiheadAttention(in.last(), s.Heads, ag.AttentionDropout(s.AttentionRate))
	u := wrap(attention)
	u.masked = func(x, mask *ggml.Tensor) *ggml.Tensor { return attention.AttendMasked(x, x, x, mask, s.Causal) }
	return u
}

func planTransformer(s *spec, in []Shape) (Shape, int, error) {
	out, attention, err := planAttention(s, in)
	if err == nil && s.Units < 1 {
		err = fault.New(ggml.ErrShape, "its hidden layer must have 1 or more units, not %d", s.Units)
	}
	width := in[0].last()
	perceptron, norms := Shape{2*width + 1, s.Units}.size()+width, 4*width
	return out, attention + perceptron + norms, err
}

func buildTransformer(c *ag.Context, s *spec, in Shape) unit {
	opts := []ag.LayerOption{s.Activation, ag.NormEpsilon(s.Epsilon), ag.BlockDropout(s.Rate), ag.AttentionDropout(s.AttentionRate)}
	if s.Causal {
		opts = append(opts, ag.Causal())
	}
	if s.PreNorm {
		opts = append(opts, ag.PreNorm())
	}
	block := c.TransformerBlock(in.last(), s.Heads, s.Units, opts...)
	u := wrap(block)
	u.masked, u.activated = block.ForwardMasked, true
	return u
}
