package lower

import (
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

var (
	infinity      = float32(math.Inf(1))
	minusInfinity = float32(math.Inf(-1))
)

func (b *Builder) elementwise(m plain.Elementwise, in operands) *Value {
	if array.Product(m.Shape) == 0 {
		return nil
	}
	if m.Op == "Where" {
		return b.where(in[0], in[1], in[2], m.Shape)
	}
	if !isReal(in[0].Type) {
		return nil
	}
	y := b.aligned(in[0], m.Operands[0])
	for i := 1; i < len(in) && y != nil; i++ {
		y = b.binary(m.Op, y, b.aligned(in[i], m.Operands[i]))
	}
	if y == nil {
		return nil
	}
	if m.Op == "Mean" {
		y = b.div(y, scalar(float64(len(in))))
	}
	return y.expand(m.Shape...).as(m.Type)
}

// aligned returns v as the given shape, or as it is if broadcasting would read it so.
func (b *Builder) aligned(v *Value, shape []int) *Value {
	if array.Product(shape[:len(shape)-v.rank()]) == 1 {
		return v
	}
	return b.reshape(v, shape...)
}

func (b *Builder) binary(op string, x, y *Value) *Value {
	switch op {
	case "Add", "Mean":
		return b.add(x, y)
	case "Sub":
		return b.sub(x, y)
	case "Mul":
		return b.mul(x, y)
	case "Div":
		return b.div(x, y)
	case "Pow":
		return b.pow(x, y)
	case "Greater":
		return b.mapped(b.sub(x, y), b.c.Step)
	case "Less":
		return b.mapped(b.sub(y, x), b.c.Step)
	case "PRelu":
		below := b.mapped(x, func(t *ggml.Tensor) *ggml.Tensor { return b.c.Clamp(t, minusInfinity, 0) })
		return b.add(b.mapped(x, b.c.Relu), b.mul(below, y))
	case "Max", "Min":
		return b.bounded(op == "Max", x, y)
	}
	return nil
}

// largerFirst orders the operands of a symmetric op so that the second is the one to repeat, or a constant number.
func largerFirst(x, y *Value) (*Value, *Value) {
	if _, ok := x.scalar(); ok || x.compact().len() < y.compact().len() {
		return y, x
	}
	return x, y
}

// affine returns x*factor + offset, broadcast to the shape of like too.
func (b *Builder) affine(x *Value, factor, offset float32, like *Value) *Value {
	shape, err := array.Broadcast(x.Shape, like.Shape)
	if err != nil {
		return b.failed(x.Type, x.Shape)
	}
	return b.mapped(x, func(t *ggml.Tensor) *ggml.Tensor { return b.c.ScaleBias(t, factor, offset) }).expand(shape...)
}

func (b *Builder) scale(x *Value, factor float64) *Value {
	if float32(factor) == 1 {
		return x
	}
	return b.mul(x, scalar(factor))
}

func (b *Builder) add(x, y *Value) *Value {
	x, y = largerFirst(x, y)
	if k, ok := y.scalar(); ok {
		return b.affine(x, 1, k, y).madeBy(opAdd, x, y)
	}
	return b.combined(x, y, b.c.Add)
}

// addTo is add for a sum that starts as nil.
func (b *Builder) addTo(sum, y *Value) *Value {
	if sum == nil {
		return y
	}
	return b.add(sum, y)
}

func (b *Builder) sub(x, y *Value) *Value {
	if k, ok := y.scalar(); ok {
		return b.affine(x, 1, -k, y)
	}
	if k, ok := x.scalar(); ok {
		return b.affine(y, -1, k, x)
	}
	return b.combined(x, y, b.c.Sub).madeBy(opSub, x, y)
}

func (b *Builder) mul(x, y *Value) *Value {
	x, y = largerFirst(x, y)
	if k, ok := y.scalar(); ok {
		if undone := x.withoutFactor(k, y); undone != nil {
			return undone
		}
		return b.affine(x, k, 0, y).madeBy(opMul, x, y)
	}
	if x == y {
		return b.mapped(x, b.c.Sqr).madeBy(opSquare, x, nil)
	}
	if z := b.asGated(x, y); z != nil {
		return z
	}
	if z := b.asGated(y, x); z != nil {
		return z
	}
	if z := b.asNorm(x, y.inverted()); z != nil {
		return z
	}
	return b.combined(x, y, b.c.Mul)
}

func (b *Builder) div(x, y *Value) *Value {
	if z := b.asNorm(x, y); z != nil {
		return z
	}
	return b.combined(x, y, b.c.Div).madeBy(opDiv, x, y)
}

func (b *Builder) sqrt(x *Value) *Value { return b.mapped(x, b.c.Sqrt).madeBy(opSqrt, x, nil) }

// pow takes a constant exponent that is a fraction or a small whole number.
func (b *Builder) pow(x, exponent *Value) *Value {
	const mostFactors = 8
	k, ok := exponent.scalar()
	if !ok || exponent.len() > 1 {
		return nil
	}
	switch p := float64(k); {
	case p == 0.5:
		return b.sqrt(x)
	case p == -0.5:
		return b.div(scalar(1), b.sqrt(x)).as(x.Type)
	case p != math.Trunc(p):
		return b.mapped(x, func(t *ggml.Tensor) *ggml.Tensor { return b.c.Exp(b.c.Scale(b.c.Log(t), k)) })
	case p == 0 || math.Abs(p) > mostFactors:
		return nil
	}
	y := x
	for range int(max(k, -k)) - 1 {
		y = b.mul(y, x)
	}
	if k < 0 {
		return b.div(scalar(1), y).as(x.Type)
	}
	return y
}

// bounded is Max or Min with a constant number.
func (b *Builder) bounded(below bool, x, y *Value) *Value {
	x, y = largerFirst(x, y)
	k, ok := y.scalar()
	switch {
	case !ok || y.len() > 1:
		return nil
	case below:
		return b.clamp(x, k, infinity)
	}
	return b.clamp(x, minusInfinity, k)
}

func (b *Builder) clip(m plain.Clip, x *Value) *Value {
	bounds := [2]float32{minusInfinity, infinity}
	for i, a := range [2]*array.Array{m.Min, m.Max} {
		if k, ok := single(a); ok {
			bounds[i] = k
		} else if a != nil {
			return nil
		}
	}
	return b.clamp(x, bounds[0], bounds[1])
}

func (b *Builder) clamp(x *Value, low, high float32) *Value {
	if !(low <= high) {
		return nil
	}
	return b.mapped(x, func(t *ggml.Tensor) *ggml.Tensor { return b.c.Clamp(t, low, high) })
}

// cast converts between the types that F32 stands for.
func (b *Builder) cast(x *Value, to array.Type) *Value {
	switch {
	case x.Type == to:
		return x
	case !isReal(to) || !holds(x.Type) && x.mem.source != nil:
		return nil
	case to == array.Float32:
		return x.as(to)
	}
	return b.mapped(x, func(t *ggml.Tensor) *ggml.Tensor { return b.c.Cast(b.c.Cast(t, halfTypes[to]), ggml.TypeF32) }).as(to)
}

var halfTypes = map[array.Type]ggml.Type{array.Float16: ggml.TypeF16, array.BFloat16: ggml.TypeBF16}
