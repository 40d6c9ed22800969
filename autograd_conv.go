package ggml

import "github.com/ggml/ggml/internal/ops"

func init() {
	addRules(ruleSet{
		ops.FnConv2DDirect: func(p *pullback, i int) *Tensor {
			if i == 0 {
				return p.convBack(ops.FnConv2DBackKernel, p.node.args, p.in(1), p.g(), p.ne(0))
			}
			return p.convBack(ops.FnConv2DBackInput, p.node.args, p.in(0), p.g(), p.ne(1))
		},
		ops.FnConv2DBackInput: func(p *pullback, i int) *Tensor {
			if i == 0 {
				return p.convBack(ops.FnConv2DBackKernel, p.node.args, p.g(), p.in(1), p.ne(0))
			}
			return p.convForward(p.node.args, p.in(0), p.g())
		},
		ops.FnConv2DBackKernel: func(p *pullback, i int) *Tensor {
			if i == 0 {
				return p.convBack(ops.FnConv2DBackInput, p.node.args, p.g(), p.in(1), p.ne(0))
			}
			return p.convForward(p.node.args, p.g(), p.in(0))
		},
		ops.FnConvTranspose1D: convTranspose1DRule,
		ops.FnIm2col:          im2colRule,
		ops.FnIm2colBack: func(p *pullback, _ int) *Tensor {
			a := p.node.args.Ints
			return p.Im2col(p.like(1), p.g(), a[0], a[1], a[2], a[3], a[4], a[5], a[6] != 0, TypeF32)
		},
		ops.FnPool1D: pool1DRule,
		ops.FnPool2D: func(p *pullback, _ int) *Tensor {
			return p.apply(ops.FnPool2DBack, p.node.args, p.g(), p.pooled())
		},
		ops.FnPool2DBack: func(p *pullback, i int) *Tensor {
			switch {
			case PoolOp(p.node.args.Ints[0]) == OpPoolMax:
				return p.refuse("for max pooling, so that op has no second derivative")
			case i == 0:
				return p.apply(ops.FnPool2D, p.node.args, p.g())
			}
			return nil
		},
		ops.FnUpscale: upscaleRule,
	})
}

// convForward convolves with the strides, padding and dilation in geometry.
func (c *Context) convForward(geometry ops.Args, kernel, input *Tensor) *Tensor {
	a := geometry.Ints
	return c.Conv2DDirect(kernel, input, a[0], a[1], a[2], a[3], a[4], a[5])
}

// convBack returns the gradient, of shape ne, for one operand of a convolution
// whose other operand is given.
func (c *Context) convBack(fn ops.Fn, geometry ops.Args, other, g *Tensor, ne [4]int) *Tensor {
	geometry.Ints[6], geometry.Ints[7] = ne[0], ne[1]
	return c.apply(fn, geometry, other, g)
}

// convTranspose1DRule uses that the op is itself the input gradient of a convolution.
func convTranspose1DRule(p *pullback, i int) *Tensor {
	image := func(ne [4]int) [4]int { return [4]int{ne[0], 1, ne[1], ne[2]} }
	a := p.node.args.Ints
	geometry := ops.Args{Ints: ops.Ints{a[0], 1, a[1], 0, a[2], 1}}
	g := p.reshape(p.g(), image(p.node.desc.Ne))
	other := p.reshape(p.in(1-i), image(p.ne(1-i)))
	if i == 0 {
		return p.reshape(p.convBack(ops.FnConv2DBackKernel, geometry, g, other, image(p.ne(0))), p.ne(0))
	}
	return p.reshape(p.convForward(geometry, other, g), p.ne(1))
}

func im2colRule(p *pullback, _ int) *Tensor {
	a := p.node.args.Ints
	return p.im2colBack(p.g(), p.f32(p.like(0)), a[0], a[1], a[2], a[3], a[4], a[5], a[6] != 0, p.ne(1)[0], p.ne(1)[1])
}

// pooled returns a pooling op's operand. An average needs only its shape.
func (p *pullback) pooled() *Tensor {
	if PoolOp(p.node.args.Ints[0]) == OpPoolAvg {
		return p.dense(p.like(0))
	}
	return p.in(0)
}

func pool1DRule(p *pullback, _ int) *Tensor {
	a := p.node.args.Ints
	op, k, s, pad := PoolOp(a[0]), a[1], a[2], a[3]
	g, x := p.g(), p.pooled()
	if op == OpPoolAvg && pad > 0 { // unlike Pool2D, Pool1D leaves the padding out of an average
		g = p.Div(g, p.Pool2D(p.ones(p.ne(0)[0]), op, k, 1, s, 1, pad, 0))
	}
	return p.pool2DBack(g, x, op, k, 1, s, 1, pad, 0)
}

// upscaleRule uses that every mode is linear and treats the two axes apart.
// Upscaling an identity matrix gives the weights along one axis.
func upscaleRule(p *pullback, _ int) *Tensor {
	factor := p.node.args.Ints[0]
	if ScaleMode(p.node.args.Ints[1]) == ScaleModeNearest {
		return p.Scale(p.Pool2D(p.g(), OpPoolAvg, factor, factor, factor, factor, 0, 0), float32(factor*factor))
	}
	grad := p.g()
	for axis := range 2 {
		n := p.ne(0)[axis]
		spread := p.apply(ops.FnUpscale, p.node.args, p.Reshape3D(p.Diag(p.ones(n)), n, 1, n))
		weights := p.reshape(p.slice(spread, 1, 0, 1), [4]int{n * factor, n, 1, 1})
		grad = p.Cont(p.Transpose(p.MulMat(weights, grad)))
	}
	return grad
}
