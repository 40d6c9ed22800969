package ggml

import (
	"math"
	"math/bits"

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

// saturated limits x to where the slope of every kind of GELU is 0 or 1 already. A factor
// made from it stays finite, so that its product with a gate's vanished slope is 0.
func (c *Context) saturated(x *Tensor) *Tensor { return c.Clamp(c.contiguous(x), -64, 64) }

// sigmoidGateBack returns g times the derivative of x*sigmoid(z), given z and x times its derivative.
func (c *Context) sigmoidGateBack(g, z, xdz *Tensor) *Tensor {
	s := c.Sigmoid(z)
	return c.Mul(g, c.Mul(c.ScaleBias(c.Mul(xdz, c.oneMinus(s)), 1, 1), s))
}

// geluBack is for the tanh approximation, whose z is a cubic.
func (c *Context) geluBack(g, x *Tensor) *Tensor {
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	const cubic = linear * 0.044715
	near := c.saturated(x)
	square := c.Sqr(near)
	return c.sigmoidGateBack(g, c.Mul(c.ScaleBias(square, cubic, linear), x), c.Mul(c.ScaleBias(square, 3*cubic, linear), near))
}

func (c *Context) geluQuickBack(g, x *Tensor) *Tensor {
	z := c.Scale(c.contiguous(x), 1.702)
	return c.sigmoidGateBack(g, z, c.saturated(z))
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
	return c.Mul(g, c.Add(c.Mul(c.Sub(c.saturated(x), c.Mul(tailByPDF, sign)), pdf), positive))
}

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
		return gate{(*Context).GeluQuick, (*Context).geluQuickBack}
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

func init() {
	addRules(ruleSet{
		ops.FnSum:     spreadRule,
		ops.FnSumRows: spreadRule,
		ops.FnCumsum:  cumsumRule,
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

func init() {
	addRules(ruleSet{
		ops.FnRope:              rotationRule(ops.FnRopeBack),
		ops.FnRopeBack:          rotationRule(ops.FnRope),
		ops.FnTimestepEmbedding: timestepRule,
	})
}

// rotationRule turns the gradient by the opposite angles.
func rotationRule(opposite ops.Fn) rule {
	return func(p *pullback, i int) *Tensor {
		if i > 0 {
			return p.refuse("with respect to its frequency factors")
		}
		return p.apply(opposite, p.node.args, p.g(), p.raw(1), p.raw(2))
	}
}

// timestepRule differentiates the cosines and then the sines of timestep * frequency.
func timestepRule(p *pullback, _ int) *Tensor {
	half, maxPeriod := p.node.args.Ints[0]/2, float64(p.node.args.Ints[1])
	if half == 0 {
		return nil
	}
	frequencies := p.Exp(p.Scale(p.Arange(0, float32(half), 1), float32(-math.Log(maxPeriod)/float64(half))))
	cosines := func(t *Tensor) *Tensor { return p.slice(t, 0, 0, half) }
	sines := func(t *Tensor) *Tensor { return p.slice(t, 0, half, half) }
	byAngle := p.Sub(p.Mul(sines(p.g()), cosines(p.out())), p.Mul(cosines(p.g()), sines(p.out())))
	return p.reshape(p.rowDots(byAngle, frequencies), p.ne(0))
}

// cumsumRule returns the sums from each element to the end of its row. Each is
// a difference of two running sums, and is rounded as coarsely as the larger.
// So in a long row, the terms that this lost are summed in a second round.
func cumsumRule(p *pullback, _ int) *Tensor {
	const shortRow = 512
	toEnd := func(t *Tensor) *Tensor { return p.Add(p.Sub(t, p.Cumsum(t)), p.SumRows(t)) }
	rough, n := toEnd(p.g()), p.ne(0)[0]
	if n <= shortRow {
		return rough
	}
	counted := p.Sub(rough, p.Pad(p.slice(rough, 0, 1, n-1), 1, 0, 0, 0))
	return p.Add(rough, toEnd(p.Sub(p.g(), counted)))
}
