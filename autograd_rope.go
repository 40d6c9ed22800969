package ggml

import (
	"math"

	"github.com/ggml/ggml/internal/ops"
)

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
