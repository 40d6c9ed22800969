package ag

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// MaxPooling2D returns a layer that keeps the largest value in each window of an image. Windows lie
// side by side unless [Stride] or [Strides] is given. It also takes a [Padding] of up to half a window.
func (c *Context) MaxPooling2D(height, width int, opts ...LayerOption) Func {
	return c.pool(ggml.OpPoolMax, [2]int{width, height}, false, opts)
}

// AveragePooling2D is [Context.MaxPooling2D] for the mean of each window. Padding counts as zeros.
func (c *Context) AveragePooling2D(height, width int, opts ...LayerOption) Func {
	return c.pool(ggml.OpPoolAvg, [2]int{width, height}, false, opts)
}

// MaxPooling1D is [Context.MaxPooling2D] along the positions of sequences.
func (c *Context) MaxPooling1D(size int, opts ...LayerOption) Func {
	return c.pool(ggml.OpPoolMax, [2]int{size, 1}, true, opts)
}

// AveragePooling1D is [Context.AveragePooling2D] along the positions of sequences.
func (c *Context) AveragePooling1D(size int, opts ...LayerOption) Func {
	return c.pool(ggml.OpPoolAvg, [2]int{size, 1}, true, opts)
}

func (c *Context) pool(op ggml.PoolOp, window [2]int, sequence bool, opts []LayerOption) Func {
	s := layerSettings{stride: window}
	err := s.configureWindow(opts, sequence)
	if err == nil && (s.padding[0] > window[0]/2 || s.padding[1] > window[1]/2) {
		err = fault.Invalid(ggml.ErrShape, "a padding of %d is more than half the window", s.padding[0])
	}
	layer := func(x *ggml.Tensor) *ggml.Tensor {
		return c.GGML().Pool2D(x, op, window[0], window[1], s.stride[0], s.stride[1], s.padding[0], s.padding[1])
	}
	if sequence {
		return c.layerUnless(err, c.onSequences(func(x *ggml.Tensor) *ggml.Tensor { return c.alongSequence(x, layer) }))
	}
	return c.layerUnless(err, layer)
}

// layerUnless returns layer, or one whose results carry err if there is one.
func (c *Context) layerUnless(err error, layer Func) Func {
	if err == nil {
		return layer
	}
	failed := c.GGML().Fail(err)
	return func(*ggml.Tensor) *ggml.Tensor { return failed }
}

// onSequences returns a layer that checks that its input is a batch of sequences.
func (c *Context) onSequences(layer Func) Func {
	return func(x *ggml.Tensor) *ggml.Tensor {
		if bad := c.firstBad(x); bad != nil {
			return bad
		}
		if x.NDims() > 3 {
			return c.fail(ggml.ErrShape, "the input is %s, but must be features x positions x batch", size(x))
		}
		return layer(x)
	}
}

// GlobalAveragePooling1D returns a column for each sequence of x, with the mean over its positions. A mask, as for
// [MultiheadAttention.AttendMasked], leaves out the padding; a sequence that is all padding gives zeros.
func (c *Context) GlobalAveragePooling1D(x, mask *ggml.Tensor) *ggml.Tensor {
	return c.onSequences(func(x *ggml.Tensor) *ggml.Tensor {
		g, ne := c.GGML(), x.Shape()
		if mask == nil {
			return c.Reshape(c.Mean(x, PerRow), ne[0], ne[2])
		}
		counted := c.maskOf(x, mask)
		sums := c.Reshape(c.Sum(c.Mul(x, c.reshape(counted, 1, ne[1], ne[2], 1)), PerRow), ne[0], ne[2])
		return g.Div(sums, c.Clamp(g.SumRows(counted), 1, float32(ne[1])))
	})(x)
}

// GlobalMaxPooling1D is [Context.GlobalAveragePooling1D] for the largest value of each feature.
func (c *Context) GlobalMaxPooling1D(x, mask *ggml.Tensor) *ggml.Tensor {
	return c.onSequences(func(x *ggml.Tensor) *ggml.Tensor {
		g, ne := c.GGML(), x.Shape()
		largest := func(x *ggml.Tensor) *ggml.Tensor { return c.Reshape(c.MaxPooling1D(ne[1])(x), ne[0], ne[2]) }
		if mask == nil {
			return largest(x)
		}
		counted := c.maskOf(x, mask)
		return c.Mul(largest(c.Add(x, c.hiding(counted, [4]int{1, ne[1], ne[2], 1}))), g.Step(g.SumRows(counted)))
	})(x)
}

// UpSampling2D returns a layer that makes an image factor times as wide and as high, by repeating its pixels. It takes [Bilinear].
func (c *Context) UpSampling2D(factor int, opts ...LayerOption) Func {
	var s layerSettings
	err, mode := s.configureFactor(factor, opts, optBilinear), ggml.ScaleModeNearest
	if s.has(optBilinear) {
		mode = ggml.ScaleModeBilinear
	}
	return c.layerUnless(err, func(x *ggml.Tensor) *ggml.Tensor {
		if factor == 1 {
			return x
		}
		return c.GGML().Upscale(x, factor, mode)
	})
}

// UpSampling1D returns a layer that repeats each position of a sequence factor times.
func (c *Context) UpSampling1D(factor int, opts ...LayerOption) Func {
	return c.layerUnless(new(layerSettings).configureFactor(factor, opts), c.onSequences(func(x *ggml.Tensor) *ggml.Tensor {
		ne := x.Shape()
		return c.reshape(c.GGML().Repeat4D(c.reshape(x, ne[0], 1, ne[1], ne[2]), ne[0], factor, ne[1], ne[2]), ne[0], factor*ne[1], ne[2], 1)
	}))
}

func (s *layerSettings) configureFactor(factor int, opts []LayerOption, takes ...optionName) error {
	if factor < 1 || factor > maxStep {
		return fault.Invalid(ggml.ErrShape, "the factor must be from 1 to %d, not %d", maxStep, factor)
	}
	return s.configure(opts, takes...)
}

// ReshapeLayer returns a layer that gives each sample a shape of up to three dimensions, with the batch after
// them, and moves no value. With one dimension it flattens images or sequences into columns.
func (c *Context) ReshapeLayer(shape ...int) Func {
	var err error
	ne, length := [4]int{1, 1, 1, 1}, 1.0
	for _, n := range shape {
		length *= float64(max(n, 0))
	}
	if copy(ne[:], shape); len(shape) < 1 || len(shape) > 3 || length == 0 {
		err = fault.New(ggml.ErrShape, "a sample has 1 to 3 dimensions, each at least 1, not %v", shape)
	}
	dims := len(shape)
	return c.layerUnless(err, func(x *ggml.Tensor) *ggml.Tensor {
		if bad := c.firstBad(x); bad != nil {
			return bad
		}
		// A sample is all of x but its last dimension, or all of it in a batch of one.
		to, all := ne, x.Nelements()
		samples := []int{all / max(1, x.Shape()[x.NDims()-1]), all}
		if !slices.ContainsFunc(samples, func(n int) bool { return float64(n) == length }) {
			return c.fail(ggml.ErrShape, "the samples of a %s input cannot take the shape %v", size(x), ne[:dims])
		}
		to[dims] = all / int(length)
		return c.reshape(x, to[0], to[1], to[2], to[3])
	})
}
