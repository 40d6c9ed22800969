package lower

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// The int8 operators compute on whole numbers in F32, so a quantized model stays one graph.

// spread returns a scale or zero point so that it broadcasts to an operand of the given rank. An absent one is 0.
func (b *Builder) spread(s plain.Scaling, p *Value, rank int) *Value {
	switch {
	case p == nil:
		return scalar(0)
	case s.Axis < 0:
		return p.reshaped()
	}
	return alongAxis(b.dense(p), s.Axis, rank)
}

func (b *Builder) quantizeLinear(m plain.Quantize, in operands) *Value {
	x := in[0]
	if m.Block > 0 || m.Precision != array.Float32 || x.Type != array.Float32 || !holds(m.To) {
		return nil
	}
	return b.quantize(b.div(x, b.spread(m.Scaling, in[1], x.rank())), b.spread(m.Scaling, in.at(2), x.rank()), m.To)
}

// quantize rounds x to even, adds the zero point, and keeps the sum within the type.
func (b *Builder) quantize(x, zero *Value, to array.Type) *Value {
	const rounder = 3 << 22 // F32 has no fractions at this size
	least := float32(0)
	if to == array.Int8 {
		least = -128
	}
	rounded := b.mapped(x, func(t *ggml.Tensor) *ggml.Tensor { return b.c.ScaleBias(b.c.ScaleBias(t, 1, rounder), 1, -rounder) })
	return b.clamp(b.add(rounded, zero), least, least+255).as(to)
}

func (b *Builder) dequantizeLinear(m plain.Dequantize, in operands) *Value {
	x := in[0]
	if m.Block > 0 || !holds(x.Type) || !isReal(m.To) {
		return nil
	}
	// No origin is noted: a product would take the scale out, and other roundings would follow.
	centered := b.centered(x, b.spread(m.Scaling, in.at(2), x.rank()))
	return b.combined(centered, b.spread(m.Scaling, in[1], x.rank()), b.c.Mul).as(m.To)
}

// centered subtracts a zero point, which may be nil.
func (b *Builder) centered(x, zero *Value) *Value {
	if zero == nil || IsZero(zero.constant()) {
		return x
	}
	return b.sub(x, zero)
}

// IsZero reports whether a, which may be nil, is known to hold only zeros.
func IsZero(a *array.Array) bool {
	return a != nil && a.Known() && !slices.ContainsFunc(a.Bytes(), func(b byte) bool { return b != 0 })
}

func (b *Builder) dynamicQuantize(x *Value) []*Value {
	if x.Type != array.Float32 {
		return nil
	}
	top := func(v *Value) *Value { return b.mapped(b.byRows(v, v.len(), nil, b.rowMax), b.c.Relu) }
	above, below := top(x), top(b.mapped(x, b.c.Neg))
	step := b.div(b.add(above, below), scalar(255))
	scale := b.add(step, b.affine(b.mapped(step, b.c.Step), -1, 1, step)) // 1 if all are zero
	zero := b.quantize(b.div(below, scale), scalar(0), array.Uint8)
	return []*Value{b.quantize(b.div(x, scale), zero, array.Uint8), scale, zero}
}

// integerProduct is exact while the sums stay below 2^24. Larger ones are rounded, which only matters if they stay integers.
func (b *Builder) integerProduct(m plain.IntegerProduct, in operands, use Use) *Value {
	const mostTerms = 1 << 24 / (255 * 255)

	scaled := m.Y.Scale != nil
	values, zeros := [2]int{0, 1}, [2]int{2, 3}
	if scaled {
		values, zeros = [2]int{0, 3}, [2]int{2, 5}
	}
	like := func(i int, a *array.Array) *Value {
		if a == nil {
			return nil
		}
		return b.reshape(in[i], a.Shape()...)
	}
	if in[values[1]].len() == 0 {
		return nil
	}
	factors := func() (x, w *Value) {
		return b.centered(in[values[0]], like(zeros[0], m.A.Zero)), b.centered(in[values[1]], like(zeros[1], m.B.Zero))
	}
	var sums *Value
	switch exact := !scaled && !use.AsFloat; p := m.Product.(type) {
	case plain.MatMul:
		if !exact || p.K <= mostTerms {
			x, w := factors()
			sums = b.matMul(p, x, w)
		}
	case plain.Conv:
		if !exact || array.Product(in[values[1]].Shape[1:]) <= mostTerms {
			x, w := factors()
			sums = b.withBias(b.conv(p, x, w), like(8, m.Bias))
		}
	}
	if sums == nil || !scaled {
		return sums.as(array.Int32)
	}
	factor := b.div(b.mul(like(1, m.A.Scale), like(4, m.B.Scale)), like(6, m.Y.Scale))
	return b.quantize(b.mul(sums, factor), like(7, m.Y.Zero), m.Y.Zero.Type())
}
