package ggml

import (
	"math"

	"github.com/ggml/ggml/internal/ops"
)

// Where a derivative can be had from the op's result, these rules use the
// result, which the in-place form leaves intact.
func init() {
	addRules(ruleSet{
		ops.FnAdd:  addRule,
		ops.FnAdd1: addRule,
		ops.FnSub: func(p *pullback, i int) *Tensor {
			if i == 0 {
				return p.incoming
			}
			return p.Neg(p.sumTo(p.g(), p.like(1)))
		},
		ops.FnMul: func(p *pullback, i int) *Tensor { return p.sumTo(p.Mul(p.g(), p.in(1-i)), p.like(i)) },
		ops.FnDiv: func(p *pullback, i int) *Tensor {
			if i == 0 {
				return p.Div(p.g(), p.in(1))
			}
			return p.Neg(p.Div(p.sumTo(p.Mul(p.g(), p.out()), p.like(1)), p.in(1)))
		},
		ops.FnScale:     scaleRule,
		ops.FnScaleBias: scaleRule,
		ops.FnNeg:       func(p *pullback, _ int) *Tensor { return p.Neg(p.g()) },
		ops.FnLog:       func(p *pullback, _ int) *Tensor { return p.Div(p.g(), p.in(0)) },
		ops.FnSqrt:      func(p *pullback, _ int) *Tensor { return p.Scale(p.Div(p.g(), p.out()), 0.5) },
		ops.FnDropout: func(p *pullback, _ int) *Tensor {
			return p.apply(ops.FnDropout, p.node.args, p.g(), p.raw(1))
		},

		ops.FnExp:      slopeRule(func(p *pullback) *Tensor { return p.out() }),
		ops.FnSqr:      slopeRule(func(p *pullback) *Tensor { return p.Scale(p.in(0), 2) }),
		ops.FnSin:      slopeRule(func(p *pullback) *Tensor { return p.Cos(p.in(0)) }),
		ops.FnCos:      slopeRule(func(p *pullback) *Tensor { return p.Neg(p.Sin(p.in(0))) }),
		ops.FnAbs:      slopeRule(func(p *pullback) *Tensor { return p.Sgn(p.in(0)) }),
		ops.FnRelu:     slopeRule(func(p *pullback) *Tensor { return p.Step(p.out()) }),
		ops.FnSigmoid:  slopeRule(func(p *pullback) *Tensor { return p.Mul(p.oneMinus(p.out()), p.out()) }),
		ops.FnTanh:     slopeRule(func(p *pullback) *Tensor { return p.oneMinus(p.Sqr(p.out())) }),
		ops.FnElu:      slopeRule(func(p *pullback) *Tensor { return p.oneMinus(p.Relu(p.Neg(p.out()))) }),
		ops.FnSoftplus: slopeRule(func(p *pullback) *Tensor { return p.Sigmoid(p.in(0)) }),
		ops.FnClamp: slopeRule(func(p *pullback) *Tensor {
			return p.between(p.out(), p.node.args.Floats[0], p.node.args.Floats[1])
		}),
		ops.FnHardsigmoid: slopeRule(func(p *pullback) *Tensor { return p.hardsigmoidSlope(p.in(0)) }),
		ops.FnHardswish: slopeRule(func(p *pullback) *Tensor {
			x := p.in(0)
			return p.Add(p.Hardsigmoid(x), p.Mul(p.hardsigmoidSlope(x), x))
		}),
		ops.FnLeakyRelu: slopeRule(leakyReluSlope),

		ops.FnSilu:      gateRule(GluOpSwiglu),
		ops.FnGelu:      gateRule(GluOpGeglu),
		ops.FnGeluErf:   gateRule(GluOpGegluErf),
		ops.FnGeluQuick: gateRule(GluOpGegluQuick),
		ops.FnSiluBack:  siluBackRule,
	})
}

func addRule(p *pullback, i int) *Tensor { return p.sumTo(p.incoming, p.like(i)) }

func scaleRule(p *pullback, _ int) *Tensor { return p.Scale(p.g(), p.node.args.Floats[0]) }

// slopeRule makes the rule of an elementwise op from its derivative.
func slopeRule(slope func(*pullback) *Tensor) rule {
	return func(p *pullback, _ int) *Tensor { return p.Mul(p.g(), slope(p)) }
}

func (c *Context) oneMinus(x *Tensor) *Tensor { return c.ScaleBias(x, -1, 1) }

// between is 1 where lo < x < hi and 0 elsewhere.
func (c *Context) between(x *Tensor, lo, hi float32) *Tensor {
	return c.Mul(c.Step(c.ScaleBias(x, 1, -lo)), c.Step(c.ScaleBias(x, -1, hi)))
}

func (c *Context) hardsigmoidSlope(x *Tensor) *Tensor { return c.Scale(c.between(x, -3, 3), 1.0/6) }

func leakyReluSlope(p *pullback) *Tensor {
	slope := p.node.args.Floats[0]
	var signed *Tensor // positive exactly where the operand was
	if slope >= 0 {
		signed = p.out()
	} else {
		signed = p.in(0)
	}
	return p.ScaleBias(p.Step(signed), 1-slope, slope)
}

// siluBackRule differentiates g*silu'(x). With s = sigmoid(x), the second
// derivative of silu is s(1-s)(2 + x(1-2s)).
func siluBackRule(p *pullback, i int) *Tensor {
	x := p.in(1)
	if i == 0 {
		return p.SiluBack(p.g(), x)
	}
	s := p.Sigmoid(x)
	curve := p.Mul(p.Mul(p.oneMinus(s), s), p.ScaleBias(p.Mul(p.ScaleBias(s, -2, 1), x), 1, 2))
	return p.Mul(p.Mul(curve, p.in(0)), p.g())
}

// geluBack returns g times the derivative of x*sigmoid(z), where z is the
// cubic of the tanh approximation.
func (c *Context) geluBack(g, x *Tensor) *Tensor {
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	const cubic = linear * 0.044715
	square := c.Sqr(x)
	s := c.Sigmoid(c.Mul(c.ScaleBias(square, cubic, linear), x))
	xdz := c.Mul(c.ScaleBias(square, 3*cubic, linear), x)
	return c.Mul(g, c.Mul(c.ScaleBias(c.Mul(xdz, c.oneMinus(s)), 1, 1), s))
}

// geluErfBack returns g times cdf(x) + x*pdf(x) of the normal distribution.
// ggml has no erf op, so the tail is formula 26.2.17 of Abramowitz and Stegun,
// which is right to 7.5e-8.
func (c *Context) geluErfBack(g, x *Tensor) *Tensor {
	positive := c.Step(x)
	sign := c.ScaleBias(positive, 2, -1) // unlike Sgn, keeps the second derivative at 0
	u := c.ScaleBias(c.Mul(x, sign), 0.2316419, 1)
	tailByPDF := c.Div(c.Fill(x, 1.330274429), u)
	for _, b := range [...]float32{-1.821255978, 1.781477937, -0.356563782, 0.319381530} {
		tailByPDF = c.Div(c.ScaleBias(tailByPDF, 1, b), u)
	}
	pdf := c.Exp(c.ScaleBias(c.Sqr(x), -0.5, -float32(math.Log(2*math.Pi))/2))
	return c.Mul(g, c.Add(c.Mul(c.Sub(x, c.Mul(tailByPDF, sign)), pdf), positive))
}
