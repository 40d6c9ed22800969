package ggml

import (
	"math"

	"github.com/ggml/ggml/internal/ops"
)

// A gate is the activation of a gated linear unit.
type gate struct {
	forward func(c *Context, x *Tensor) *Tensor
	back    func(c *Context, g, x *Tensor) *Tensor // g times the derivative at x
}

func gateOf(op GluOp) gate {
	switch op {
	case GluOpReglu:
		return gate{(*Context).Relu, func(c *Context, g, x *Tensor) *Tensor { return c.Mul(g, c.Step(x)) }}
	case GluOpGeglu:
		return gate{(*Context).Gelu, (*Context).geluBack}
	case GluOpGegluErf:
		return gate{(*Context).GeluErf, (*Context).geluErfBack}
	case GluOpGegluQuick:
		return gate{(*Context).GeluQuick, func(c *Context, g, x *Tensor) *Tensor { return c.SiluBack(g, c.Scale(c.contiguous(x), 1.702)) }}
	default:
		return gate{(*Context).Silu, (*Context).SiluBack}
	}
}

func gateRule(op GluOp) rule {
	back := gateOf(op).back
	return func(p *pullback, _ int) *Tensor { return back(p.Context, p.g(), p.in(0)) }
}

func init() {
	addRules(ruleSet{
		ops.FnGlu:      gluRule,
		ops.FnGluSplit: gluRule,
		ops.FnSwigluOai: compositeRule(func(p *pullback, in operands) *Tensor {
			return p.clippedSwiglu(in[0], in[1], p.node.args.Floats[0], p.node.args.Floats[1])
		}),
	})
}

// gluRule differentiates gate(x) * y, where x and y are the two operands or
// the halves of the only one.
func gluRule(p *pullback, i int) *Tensor {
	op := GluOp(p.node.args.Ints[0])
	if op == GluOpSwigluOai {
		return compositeRule(defaultSwigluOai)(p, i)
	}
	gate := gateOf(op)
	forX := func(x, y *Tensor) *Tensor { return gate.back(p.Context, p.Mul(p.g(), y), x) }
	forY := func(x *Tensor) *Tensor { return p.Mul(p.g(), gate.forward(p.Context, x)) }
	switch {
	case i == 1:
		return forY(p.in(0))
	case p.node.in[1] != nil:
		return forX(p.in(0), p.in(1))
	}
	x, y, swapped := p.gluHalves(p.in(0))
	if swapped {
		return p.Concat(forY(x), forX(x, y), 0)
	}
	return p.Concat(forX(x, y), forY(x), 0)
}

// gluHalves returns the half of a's rows that Glu puts through its gate, and the other.
func (p *pullback) gluHalves(a *Tensor) (x, y *Tensor, swapped bool) {
	half, gated := p.node.desc.Ne[0], p.node.args.Ints[1]
	return p.slice(a, 0, gated*half, half), p.slice(a, 0, (1-gated)*half, half), gated != 0
}

func defaultSwigluOai(p *pullback, in operands) *Tensor {
	x, y := in[0], in[1]
	if y == nil {
		x, y, _ = p.gluHalves(x)
	}
	return p.clippedSwiglu(x, y, 1.702, 7)
}

// clippedSwiglu is SwigluOai in simpler ops.
func (c *Context) clippedSwiglu(x, y *Tensor, alpha, limit float32) *Tensor {
	x = c.Clamp(x, -math.MaxFloat32, limit)
	return c.Mul(c.Mul(c.Sigmoid(c.Scale(x, alpha)), x), c.ScaleBias(c.Clamp(y, -limit, limit), 1, 1))
}
