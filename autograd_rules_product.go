package ggml

import (
	"math"

	"github.com/ggml/ggml/internal/ops"
)

func init() {
	addRules(ruleSet{
		ops.FnMulMat:       mulMatRule,
		ops.FnOutProd:      outProdRule,
		ops.FnMulMatID:     compositeRule(mulMatIDComposite),
		ops.FnFlashAttnExt: compositeRule(attentionComposite),
	})
}

// mulMatRule is for a (k,m) by b (k,n), which gives (m,n).
func mulMatRule(p *pullback, i int) *Tensor {
	if i == 1 {
		return p.OutProd(p.rowMajor(p.f32(p.raw(0))), p.Transpose(p.incoming))
	}
	b, g := p.f32(p.raw(1)), p.incoming
	if group := p.node.desc.Ne[2] / p.ne(0)[2]; group > 1 {
		// The matrices that met the same matrix of a become more columns of one product.
		fold := func(t *Tensor) *Tensor {
			ne := t.desc.Ne
			return p.reshape(t, [4]int{ne[0], ne[1] * group, ne[2] / group, ne[3]})
		}
		b, g = fold(b), fold(g)
	}
	return p.sumBatchesTo(p.OutProd(p.rowMajor(b), g), p.ne(0))
}

// outProdRule is for a (m,k) by b (n,k), which gives (m,n).
func outProdRule(p *pullback, i int) *Tensor {
	if i == 0 {
		return p.sumBatchesTo(p.OutProd(p.rowMajor(p.incoming), p.Transpose(p.f32(p.raw(1)))), p.ne(0))
	}
	a, g := p.rowMajor(p.f32(p.raw(0))), p.rowMajor(p.incoming)
	if ne := p.ne(0); p.node.in[1].desc.Transposed() || ne[2]*ne[3] != p.ne(1)[2]*p.ne(1)[3] {
		// Only the first operand broadcasts, and a Transpose before b undoes this one for free.
		return p.Transpose(p.MulMat(a, g))
	}
	return p.MulMat(g, a)
}

// rowMajor copies t unless its rows are contiguous and ordered as products need them.
func (c *Context) rowMajor(t *Tensor) *Tensor {
	if t.Err() == nil && t.desc.Nb[0] == t.desc.Type.Size() && !t.desc.Transposed() {
		return t
	}
	return c.Cont(t)
}

// sumBatchesTo sums a batch of matrices down to the shape ne. A product uses
// each matrix for a run of neighbours, whereas Repeat and sumTo tile.
func (c *Context) sumBatchesTo(t *Tensor, ne [4]int) *Tensor {
	for dim := 2; dim < 4 && t.Err() == nil; dim++ {
		have := t.desc.Ne
		if have[dim] == ne[dim] {
			continue
		}
		run, inner := have[dim]/ne[dim], 1
		for _, n := range have[:dim] {
			inner *= n
		}
		runs := c.reshape(t, [4]int{inner, run, t.desc.Len() / (inner * run), 1})
		have[dim] = ne[dim]
		t = c.reshape(c.sumTo(runs, c.slice(runs, 1, 0, 1)), have)
	}
	return t
}

// mulMatIDComposite multiplies by every expert and keeps the chosen ones.
func mulMatIDComposite(p *pullback, in operands) *Tensor {
	experts, out := p.ne(0), p.node.desc.Ne
	k, m, uses := experts[0], experts[1], out[1]*out[2]
	x := in[1]
	if p.ne(1)[1] != out[1] {
		x = p.repeatTo(x, [4]int{k, out[1], out[2], 1})
	}
	all := p.MulMat(p.reshape(in[0], [4]int{k, m * experts[2], 1, 1}), p.reshape(x, [4]int{k, uses, 1, 1}))
	chosen := p.GetRows(p.Reshape3D(all, m, experts[2], uses), p.reshape(in[2], [4]int{1, uses, 1, 1}))
	return p.reshape(chosen, out)
}

// attentionComposite is FlashAttnExt with its scores written out.
func attentionComposite(p *pullback, in operands) *Tensor {
	q, k, v, mask := in[0], in[1], in[2], in[3]
	scale, maxBias, softcap := p.node.args.Floats[0], p.node.args.Floats[1], p.node.args.Floats[2]
	scores := p.MulMat(k, q)
	if softcap != 0 {
		scores, scale = p.Tanh(p.Scale(scores, scale/softcap)), softcap
	}
	const hidden = -1e30 // stands for -Inf, a whole row of which would give NaN
	if mask != nil {
		mask = p.Clamp(p.slice(mask, 1, 0, p.ne(0)[1]), hidden, math.MaxFloat32)
	}
	out := p.OutProd(v, p.Transpose(p.SoftMaxExt(scores, mask, scale, maxBias)))
	if mask != nil { // a query that sees no key gives zeros
		out = p.Mul(out, p.Step(p.SumRows(p.Step(p.ScaleBias(mask, 1, -hidden)))))
	}
	return p.Permute(out, 0, 2, 1, 3)
}

func init() {
	addRules(ruleSet{
		ops.FnConv2DDirect:   func(p *pullback, i int) *Tensor { return convRule(p, i, 1) },
		ops.FnConv2DDwDirect: func(p *pullback, i int) *Tensor { return convRule(p, i, p.ne(1)[2]) },
		ops.FnConv2DGrouped:  func(p *pullback, i int) *Tensor { return convRule(p, i, p.node.args.Ints[6]) },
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

func convRule(p *pullback, i, groups int) *Tensor {
	geometry := p.node.args
	geometry.Ints[6] = groups
	if i == 0 {
		return p.convBack(ops.FnConv2DBackKernel, geometry, p.in(1), p.g(), p.ne(0))
	}
	return p.convBack(ops.FnConv2DBackInput, geometry, p.in(0), p.g(), p.ne(1))
}

// convForward convolves with the strides, padding, dilation and groups in geometry.
func (c *Context) convForward(geometry ops.Args, kernel, input *Tensor) *Tensor {
	a := geometry.Ints
	return c.Conv2DGrouped(kernel, input, a[0], a[1], a[2], a[3], a[4], a[5], a[6])
}

// convBack returns the gradient, of shape ne, for one operand of a convolution
// whose other operand is given.
func (c *Context) convBack(fn ops.Fn, geometry ops.Args, other, g *Tensor, ne [4]int) *Tensor {
	geometry.Ints[7], geometry.Ints[8] = ne[0], ne[1]
	return c.apply(fn, geometry, other, g)
}

// convTranspose1DRule uses that the op is itself the input gradient of a convolution.
func convTranspose1DRule(p *pullback, i int) *Tensor {
	image := func(ne [4]int) [4]int { return [4]int{ne[0], 1, ne[1], ne[2]} }
	a := p.node.args.Ints
	geometry := ops.Args{Ints: ops.Ints{a[0], 1, a[1], 0, a[2], 1, 1}}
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

// These ops are each other's gradients, so derivatives of any order exist, and
// none but ToDense's touches rows x cols elements.
func init() {
	addRules(ruleSet{
		ops.FnSpMM:       spmmRule,
		ops.FnSDDMM:      sddmmRule,
		ops.FnGather:     func(p *pullback, _ int) *Tensor { return p.gather(p.g(), p.node.in[1].indices.permutation.inverted()) },
		ops.FnCSRToDense: func(p *pullback, _ int) *Tensor { return p.csrSample(p.pattern(1), p.g()) },
		ops.FnCSRSample:  func(p *pullback, _ int) *Tensor { return p.csrToDense(p.pattern(1), p.g()) },
	})
}

// pattern returns the pattern whose row pointers are operand i.
func (p *pullback) pattern(i int) *pattern { return p.node.in[i].indices.pattern }

func spmmRule(p *pullback, i int) *Tensor {
	const values, rowPtr, x, order = 0, 1, 3, 4
	pattern := p.pattern(rowPtr)
	if p.node.in[order] != nil { // the node is a transposedProduct, and its values belong to the other pattern
		if i == values {
			return p.sddmm(pattern.flipped, p.in(x), p.g())
		}
		return p.spmm(pattern.flipped, p.in(values), nil, p.g())
	}
	if i == values {
		return p.sddmm(pattern, p.g(), p.in(x))
	}
	return p.transposedProduct(pattern, p.in(values), p.g())
}

func sddmmRule(p *pullback, i int) *Tensor {
	const rowPtr, a, b = 0, 2, 3
	if i == a {
		return p.spmm(p.pattern(rowPtr), p.g(), nil, p.in(b))
	}
	return p.transposedProduct(p.pattern(rowPtr), p.g(), p.in(a))
}

// transposedProduct multiplies x by the transpose of a matrix, reading its values where they are.
func (c *Context) transposedProduct(p *pattern, values, x *Tensor) *Tensor {
	transposed, err := p.transposed()
	if err != nil {
		return c.fail(err)
	}
	return c.spmm(transposed, values, transposed.fromTransposed(), x)
}

func init() { addRules(ruleSet{ops.FnRecurrent: recurrentRule}) }

// recurrentRule is given the gradient of the node's one view, of its first slabs.
// That of its whole result would be mostly the zeros of its tape.
func recurrentRule(p *pullback, i int) *Tensor {
	if p.shared == nil {
		args, tape := p.node.args, p.value(p.node)
		if args.Ints[ops.RecurrentMore] == 0 {
			args.Ints[ops.RecurrentMore] = 1
			tape = p.apply(ops.FnRecurrent, args, p.raw(0), p.raw(1), p.raw(2), p.raw(3), p.raw(4))
		}
		args.Ints[ops.RecurrentMore] = ops.Bool(p.pass.visitOf(p.node.in[0]).live)
		p.shared = &operands{p.apply(ops.FnRecurrentBack, args, p.raw(0), p.raw(1), p.raw(2), tape, p.g())}
	}
	shapes, starts := ops.RecurrentGradients(ops.Cell(p.node.args.Ints[0]), &p.node.in[0].desc, &p.node.in[2].desc)
	return p.reshape(p.slice(p.shared[0], 0, starts[i], p.node.in[i].desc.Len()), shapes[i])
}
