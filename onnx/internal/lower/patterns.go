package lower

import (
	"math"
	"slices"

	"github.com/ggml/ggml"
)

// Exporters spell out GELU, SiLU, the norms and attention's masks in simpler operators.
// Each is lowered as it comes, and notes its origin. The last of a group then
// looks back, and starts again from the group's operands. That leaves the others
// out of the graph, unless something else reads them.

// origin is how a value was computed.
type origin struct {
	op   operation
	x, y *Value
}

type operation uint8

const (
	opOther operation = iota
	opAdd             // y is a constant number
	opMul             // likewise
	opSub
	opDiv
	opSquare
	opSqrt
	opErf
	opSigmoid
	opRowMean // along the last axis, which it keeps
	opProduct
	opSoftmax
	opIsNaN
)

// madeBy records the origin of a new value.
func (v *Value) madeBy(op operation, x, y *Value) *Value {
	v.from = origin{op, x, y}
	return v
}

// operandOf returns the first operand of v if op made it, and otherwise nil. v may be nil.
func (v *Value) operandOf(op operation) *Value {
	if v == nil || v.from.op != op {
		return nil
	}
	return v.from.x
}

// unscaled returns the value of the same shape that constant numbers were multiplied into, and their product.
func (v *Value) unscaled() (*Value, float64) {
	factor := 1.0
	for v.from.op == opMul || v.from.op == opDiv {
		k, ok := v.from.y.scalar()
		if size := math.Abs(float64(k)); !ok || !(size > 0x1p-16 && size < 0x1p16) || !slices.Equal(v.Shape, v.from.x.Shape) {
			break
		}
		if v.from.op == opDiv {
			factor /= float64(k)
		} else {
			factor *= float64(k)
		}
		v = v.from.x.as(v.Type)
	}
	return v, factor
}

// withoutFactor returns what v was before it was doubled, if k, the number in half, is 0.5.
func (v *Value) withoutFactor(k float32, half *Value) *Value {
	if x, factor := v.unscaled(); k == 0.5 && factor == 2 && half.len() == 1 && half.rank() <= x.rank() {
		return x
	}
	return nil
}

// inverted returns y if v is 1/y, and otherwise nil.
func (v *Value) inverted() *Value {
	if one := v.operandOf(opDiv); one != nil && v.len() == v.from.y.len() {
		if k, ok := one.scalar(); ok && k == 1 {
			return v.from.y
		}
	}
	return nil
}

// shifted returns the x and k of a value that is x + k, or nil.
func (v *Value) shifted() (*Value, float32) {
	x := v.operandOf(opAdd)
	if x == nil || !slices.Equal(x.Shape, v.Shape) {
		return nil, 0
	}
	k, _ := v.from.y.scalar()
	return x, k
}

// asGated returns the product of x and gate if that is one of ggml's activations, and otherwise nil.
func (b *Builder) asGated(x, gate *Value) *Value {
	if gate.operandOf(opSigmoid) == x {
		return b.mapped(x, b.c.Silu)
	}
	return b.asGelu(x, gate)
}

// asGelu returns the product of x and gate if they are multiples of some z and of erf(z/√2) + 1, and otherwise nil.
func (b *Builder) asGelu(x, gate *Value) *Value {
	gate, gateFactor := gate.unscaled()
	erf, k := gate.shifted()
	argument := erf.operandOf(opErf)
	if argument == nil || k != 1 {
		return nil
	}
	x, factor := x.unscaled()
	if z, inner := argument.unscaled(); z != x || math.Abs(inner*math.Sqrt2-1) > 1e-6 {
		return nil
	}
	return b.scale(b.mapped(x, b.c.GeluErf), 2*factor*gateFactor)
}

// asNorm returns x / deviation if that is sqrt(mean(x²) + epsilon) along the last axis, and otherwise nil.
func (b *Builder) asNorm(x, deviation *Value) *Value {
	variance, epsilon := deviation.operandOf(opSqrt).shifted()
	if variance.operandOf(opRowMean).operandOf(opSquare) != x || !(epsilon >= 0) || deviation.rank() != x.rank() {
		return nil
	}
	norm := b.c.RMSNorm
	if z := x.operandOf(opSub); z != nil && x.from.y.operandOf(opRowMean) == z {
		x, norm = z, b.c.Norm
	}
	return b.along(x, x.rank()-1, func(t *ggml.Tensor) *ggml.Tensor { return norm(t, epsilon) })
}

// where lowers the two uses of Where in attention. ggml has no selection, and
// arithmetic is none in general: an infinity or NaN on the side not chosen gives NaN.
func (b *Builder) where(condition, x, y *Value, shape []int) *Value {
	const masking = -1e4 // no score recovers from this

	if k, ok := x.scalar(); ok && k == 0 && condition.operandOf(opIsNaN) == y && y.from.op == opSoftmax {
		return b.mapped(y, b.withoutNaN).expand(shape...)
	}
	scores, filler, keep := x, y, condition
	if y.areScores() {
		scores, filler = y, x
	}
	k, ok := filler.scalar()
	if !ok || !(k <= masking) || !scores.areScores() {
		return nil
	}
	if scores == y {
		keep = b.affine(condition, -1, 1, condition)
	}
	penalty := b.affine(keep, -k, k, keep)
	if k == minusInfinity {
		penalty = b.mapped(keep, b.c.Log)
	}
	return b.combined(b.combined(scores, keep, b.c.Mul), penalty, b.c.Add).expand(shape...)
}

// withoutNaN puts 0 for NaN among numbers from 0 to 1. Clamp makes NaN finite, and Step gives 0 for it.
func (b *Builder) withoutNaN(shares *ggml.Tensor) *ggml.Tensor {
	return b.c.Mul(b.c.Clamp(shares, 0, 1), b.c.Step(shares))
}

// areScores reports whether v is a multiple of a product of matrices.
func (v *Value) areScores() bool {
	v, _ = v.unscaled()
	return v.from.op == opProduct
}

// isNaN relies on Step, which gives 0 for NaN.
func (b *Builder) isNaN(x *Value) *Value {
	test := func(t *ggml.Tensor) *ggml.Tensor {
		return b.c.ScaleBias(b.c.Step(b.c.ScaleBias(b.c.Abs(t), 1, 1)), -1, 1)
	}
	return b.mapped(x, test).madeBy(opIsNaN, x, nil)
}
