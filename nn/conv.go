package nn

import (
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
)

// slide returns the shape that moving a window over in gives, with in's own
// channels. A sequence counts as an image one row high.
func slide(s *spec, in Shape) (Shape, error) {
	out, unused := in.withLast(in.last()), rankImage-len(in)
	window, strides := Shape(s.Window[unused:]), Shape(s.Strides[unused:])
	if Shape(s.Window[:]).size() == 0 || Shape(s.Strides[:]).size() == 0 {
		return nil, fault.New(ggml.ErrShape, "its window %v and strides %v must be positive", window, strides)
	}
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

func planConv(s *spec, in []Shape) (Shape, int, error) {
	out, err := slide(s, in[0])
	if err != nil {
		return nil, 0, err
	}
	fanIn := Shape{s.Window[0], s.Window[1], in[0].last()}.size()
	return out.withLast(s.Units), Shape{fanIn + 1, s.Units}.size(), nil
}

func buildConv(c *ag.Context, s *spec, in Shape) unit {
	g, height, width := c.GGML(), s.Window[0], s.Window[1]
	heUniform := math.Sqrt(6 / float64(height*width*in.last()))
	kernel := c.UniformParam(heUniform, width, height, in.last(), s.Units)
	bias := c.UniformParam(0, s.Units)

	convolve := func(x *ggml.Tensor) *ggml.Tensor {
		var padAcross, padDown int
		if s.Same {
			padAcross, padDown = (width-1)/2, (height-1)/2
			if width%2 == 0 || height%2 == 0 { // an even window needs one more zero after the input than before
				x = g.Pad(x, 1-width%2, 1-height%2, 0, 0)
			}
		}
		return g.Conv2DDirect(kernel, x, s.Strides[1], s.Strides[0], padAcross, padDown, 1, 1)
	}
	addBias := func(y *ggml.Tensor) *ggml.Tensor { return c.Add(y, g.Reshape3D(bias, 1, 1, s.Units)) }
	forward := func(in Shape, x []*ggml.Tensor) *ggml.Tensor {
		if len(in) == rankImage {
			return addBias(convolve(x[0]))
		}
		y := addBias(convolve(Shape{1, in[0], in[1]}.fromColumns(c, x[0])))
		steps := y.Shape()[0]
		return c.Transpose(g.Reshape3D(y, steps, s.Units, y.Shape()[3]))
	}
	return unit{
		forward: forward,
		pooled:  func(x *ggml.Tensor, pool *spec) *ggml.Tensor { return addBias(maxPool(c, convolve(x), pool)) },
		params:  ag.Params{{Name: "kernel", Tensor: kernel}, {Name: "bias", Tensor: bias}},
	}
}

// poolAfter returns the max pool that alone reads step i, if that step is a
// convolution that can pool first. A bias and Relu keep the order of values, so
// they give the same result after the pool, where there are fewer to work on.
func (g *graph) poolAfter(i int) *spec {
	conv := g.layers[g.steps[i].layer]
	if conv.Kind != kindConv2D || (conv.Activation != ag.Relu && conv.Activation != ag.Identity) || slices.Contains(g.outputs, i) {
		return nil
	}
	var pool *spec
	for _, s := range g.steps[i+1:] {
		if reader := g.layers[s.layer]; slices.Contains(s.inputs, i) {
			if pool != nil || reader.Kind != kindMaxPool {
				return nil
			}
			pool = &reader.spec
		}
	}
	return pool
}

func maxPool(c *ag.Context, x *ggml.Tensor, s *spec) *ggml.Tensor {
	return c.GGML().Pool2D(x, ggml.OpPoolMax, s.Window[1], s.Window[0], s.Strides[1], s.Strides[0], 0, 0)
}

func planMaxPool(s *spec, in []Shape) (Shape, int, error) {
	out, err := slide(s, in[0])
	return out, 0, err
}

func buildMaxPool(c *ag.Context, s *spec, _ Shape) unit {
	return unit{forward: func(_ Shape, x []*ggml.Tensor) *ggml.Tensor { return maxPool(c, x[0], s) }}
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
