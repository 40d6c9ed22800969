package ggml

import (
	"math"
	"math/bits"

	"github.com/ggml/ggml/internal/ops"
)

func init() {
	addRules(ruleSet{
		ops.FnSum:     spreadRule,
		ops.FnSumRows: spreadRule,
		ops.FnCumsum: func(p *pullback, _ int) *Tensor { // the sums from each element to the end of its row
			return p.Add(p.Sub(p.g(), p.Cumsum(p.g())), p.SumRows(p.g()))
		},
		ops.FnMean: func(p *pullback, _ int) *Tensor {
			return p.Repeat(p.Scale(p.g(), 1/float32(p.ne(0)[0])), p.like(0))
		},

		ops.FnNorm:        func(p *pullback, _ int) *Tensor { return p.normBack(p.g(), p.in(0), p.node.args.Floats[0]) },
		ops.FnRMSNorm:     func(p *pullback, _ int) *Tensor { return p.RMSNormBack(p.g(), p.in(0), p.node.args.Floats[0]) },
		ops.FnRMSNormBack: rmsNormBackRule,
		ops.FnGroupNorm:   groupNormRule,
		ops.FnL2Norm:      l2NormRule,

		ops.FnSoftMax:          func(p *pullback, _ int) *Tensor { return p.SoftMaxExtBack(p.g(), p.out(), 1, 0) },
		ops.FnSoftMaxExt:       softMaxExtRule,
		ops.FnSoftMaxExtBack:   softMaxBackRule,
		ops.FnCrossEntropyLoss: crossEntropyRule,
	})
}

func spreadRule(p *pullback, _ int) *Tensor { return p.Repeat(p.g(), p.like(0)) }

// rowDots returns the dot product of each row of a with the same row of b.
func (c *Context) rowDots(a, b *Tensor) *Tensor { return c.SumRows(c.Mul(a, b)) }

func (c *Context) centered(x *Tensor) *Tensor { return c.Sub(x, c.Mean(x)) }

// normBack uses that Norm is RMSNorm of the centered rows.
func (c *Context) normBack(g, x *Tensor, eps float32) *Tensor {
	return c.centered(c.RMSNormBack(g, c.centered(x), eps))
}

// rmsNormBackRule differentiates (g - y*mean(g*y)) / rms, where y = x/rms.
func rmsNormBackRule(p *pullback, i int) *Tensor {
	x, eps := p.in(1), p.node.args.Floats[0]
	if i == 0 {
		return p.RMSNormBack(p.g(), x, eps)
	}
	g, h, y := p.in(0), p.g(), p.RMSNorm(x, eps)
	gy, hy, gh := p.Mean(p.Mul(g, y)), p.Mean(p.Mul(h, y)), p.Mean(p.Mul(g, h))
	along := p.Mul(y, p.Sub(p.Scale(p.Mul(gy, hy), 3), gh))
	return p.Div(p.Sub(along, p.Add(p.Mul(h, gy), p.Mul(g, hy))), p.ScaleBias(p.Mean(p.Sqr(x)), 1, eps))
}

// groupNormRule treats each group of channels as one row. ggml rounds the
// size of a group up, so the last one may be short.
func groupNormRule(p *pullback, _ int) *Tensor {
	ne, groups := p.ne(0), p.node.args.Ints[0]
	size := (ne[2] + groups - 1) / groups
	back := func(start, size, count int) *Tensor {
		rows := func(t *Tensor) *Tensor {
			return p.reshape(p.slice(t, 2, start, size*count), [4]int{ne[0] * ne[1] * size, count, ne[3], 1})
		}
		grad := p.normBack(rows(p.g()), rows(p.in(0)), p.node.args.Floats[0])
		return p.reshape(grad, [4]int{ne[0], ne[1], size * count, ne[3]})
	}
	grad := back(0, size, ne[2]/size)
	if rest := ne[2] % size; rest > 0 {
		grad = p.Concat(grad, back(ne[2]-rest, rest, 1), 2)
	}
	return grad
}

// l2NormRule differentiates x / max(|x|, eps).
func l2NormRule(p *pullback, _ int) *Tensor {
	eps := p.node.args.Floats[0]
	length := p.Sqrt(p.SumRows(p.Sqr(p.in(0))))
	radial := p.Mul(p.rowDots(p.g(), p.out()), p.Step(p.ScaleBias(length, 1, -eps)))
	return p.Div(p.Sub(p.g(), p.Mul(p.out(), radial)), p.Clamp(length, eps, math.MaxFloat32))
}

func softMaxExtRule(p *pullback, i int) *Tensor {
	scale, maxBias := p.node.args.Floats[0], p.node.args.Floats[1]
	if i == 0 {
		return p.SoftMaxExtBack(p.g(), p.out(), scale, 0)
	}
	ne := p.ne(0)
	grad := p.SoftMaxExtBack(p.g(), p.out(), 1, 0)
	if maxBias > 0 {
		grad = p.Mul(grad, p.alibiSlopes(ne[2], maxBias))
	}
	if unused := p.ne(1)[1] - ne[1]; unused > 0 {
		grad = p.Pad(grad, 0, unused, 0, 0)
	}
	return p.sumTo(grad, p.like(1))
}

// alibiSlopes returns the factor by which each head scales its mask, as (1,1,heads).
func (c *Context) alibiSlopes(heads int, maxBias float32) *Tensor {
	regular := 1 << (bits.Len(uint(heads)) - 1)
	powers := c.Arange(1, float32(regular+1), 1)
	if heads > regular {
		powers = c.Concat(powers, c.Arange(0.5, float32(heads-regular), 1), 0)
	}
	return c.Reshape3D(c.Exp(c.Scale(powers, -maxBias*math.Ln2/float32(regular))), 1, 1, heads)
}

// softMaxBackRule differentiates scale * y * (g - dot(g, y)).
func softMaxBackRule(p *pullback, i int) *Tensor {
	y, scale := p.in(1), p.node.args.Floats[0]
	if i == 0 {
		return p.SoftMaxExtBack(p.g(), y, scale, 0)
	}
	g, h := p.in(0), p.g()
	return p.Scale(p.Sub(p.Mul(p.Sub(g, p.rowDots(g, y)), h), p.Mul(g, p.rowDots(h, y))), scale)
}

// crossEntropyRule does without ggml's fused kernel, which takes each row of
// labels to sum to 1 and so is wrong for masked or weighted rows.
func crossEntropyRule(p *pullback, i int) *Tensor {
	logits := p.in(0)
	perRow := p.Scale(p.g(), 1/float32(p.node.in[0].desc.Rows()))
	if i == 0 {
		labels := p.in(1)
		return p.Mul(p.Sub(p.Mul(p.SoftMax(logits), p.SumRows(labels)), labels), perRow)
	}
	n := p.ne(0)[0]
	// Any shift near the maximum keeps Exp finite; Floor makes it a constant.
	shifted := p.Sub(logits, p.Floor(p.Pool1D(logits, OpPoolMax, n, n, 0)))
	return p.Mul(p.Neg(p.Sub(shifted, p.Log(p.SumRows(p.Exp(shifted))))), perRow)
}
