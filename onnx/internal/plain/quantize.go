package plain

import (
	"cmp"
	"math"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
)

// Scaling says which scale and zero point each element has.
type Scaling struct {
	Axis  int // -1 if all share one
	Block int // 0 for one at each position along Axis; else they have the operand's rank, and one serves so many positions
}

// Quantize is x / scale, rounded to even, plus the zero point, and kept within To.
type Quantize struct {
	Scaling
	To        array.Type
	Precision array.Type // of the division
}

// Dequantize is (x - zero point) * scale.
type Dequantize struct {
	Scaling
	To array.Type
}

func (a *attributes) scaling() func(operands) Scaling {
	named, block := a.int("axis", 1), a.size("block_size", 0, 0)
	return func(in operands) Scaling {
		shape, scale := in[0].Shape(), in[1]
		need(in.at(2) == nil || in[2].Len() == scale.Len(), "the scale and the zero point differ in shape")
		if scale.Len() == 1 && scale.Rank() <= 1 {
			return Scaling{Axis: -1}
		}
		axis := axisOf(named, len(shape))
		if block > 0 {
			needShape(scale, "the scale", array.With(shape, axis, ceilDiv(shape[axis], block))...)
		} else {
			needShape(scale, "the scale", shape[axis])
		}
		return Scaling{axis, block}
	}
}

// spread returns operand i, a scale or a zero point, so that it broadcasts to the first. An absent one is 0.
func (s Scaling) spread(c *call, i int) *array.Array {
	x, p := c.in[0], c.in.at(i)
	switch {
	case p == nil:
		return array.Scalar[int32](0)
	case s.Axis < 0:
		return p.Reshape()
	case s.Block == 0:
		return alongAxis(p, s.Axis, x.Rank())
	}
	index := sequence(x.Shape()[s.Axis])
	for k := range index {
		index[k] /= s.Block
	}
	return c.take(p.Reshape(c.in[1].Shape()...), s.Axis, index, nil)
}

func needQuantized(t array.Type, size int) {
	if !t.IsInteger() || t.Size() > size {
		failf(fault.ErrType, "%v is not a type that it quantizes with", t)
	}
}

// bounds returns the least and the greatest integer of a type.
func bounds(t array.Type) (least, most float64) {
	span := math.Ldexp(1, 8*t.Size())
	if t == array.Int8 || t == array.Int16 || t == array.Int32 || t == array.Int64 {
		least = -span / 2
	}
	return least, math.Floor(math.Nextafter(least+span, 0))
}

func parseQuantize(a *attributes) resolver {
	a.ignore("saturate") // it concerns 8-bit floats
	scaling, to, precision := a.scaling(), a.elementType("output_dtype", array.Uint8), a.elementType("precision", array.Undefined)
	return func(in operands) Meaning {
		m := Quantize{scaling(in), to, cmp.Or(precision, in[1].Type())}
		if zero := in.at(2); zero != nil {
			m.To = zero.Type()
		}
		if !m.Precision.IsFloat() {
			m.Precision = array.Float32
		}
		needQuantized(m.To, 2)
		return m
	}
}

func (m Quantize) run(c *call) results {
	x, scale := c.in[0], m.spread(c, 1)
	if m.Precision != array.Float32 {
		x, scale = c.binary("Div", cast(x, m.Precision), cast(scale, m.Precision)), array.Scalar[float32](1)
	}
	return one(c.quantize(x, scale, m.spread(c, 2), m.To))
}

func (c *call) quantize(x, scale, zero *array.Array, to array.Type) *array.Array {
	out := newArray(to, x.Shape()...)
	if to.Size() == 1 {
		quantizeInto[uint8](c, out, x, scale, zero)
	} else {
		quantizeInto[uint16](c, out, x, scale, zero)
	}
	return out
}

func quantizeInto[T uint8 | uint16](c *call, out, input, scale, zero *array.Array) {
	// Adding this to a float32 below 2^22 rounds it to an integer, which is then in the low bits.
	const rounder = 3 << 22
	y, x, scales, points := array.Data[T](out), as[float32](input), as[float32](scale), as[int32](zero)
	least, most := bounds(out.Type())
	low, high := int32(least), int32(most)
	walk := walkOf(out, scale, zero)
	for start, at := range walk.Rows() {
		row := y[start:][:walk.Len]
		for i, v := range x[start:][:len(row)] {
			if v /= scales[at[0]+i*walk.Step[0]]; !(v > -1<<21) {
				v = -1 << 21
			} else if v > 1<<21 {
				v = 1 << 21
			}
			rounded := int32(math.Float32bits(v+rounder) - math.Float32bits(rounder))
			row[i] = T(min(max(rounded+points[at[1]+i*walk.Step[1]], low), high))
		}
		c.tick(walk.Len)
	}
}

func parseDequantize(a *attributes) resolver {
	scaling, to := a.scaling(), a.elementType("output_dtype", array.Undefined)
	return func(in operands) Meaning {
		needQuantized(in[0].Type(), 4)
		sameType(in[0], in.at(2))
		return Dequantize{scaling(in), cmp.Or(to, in[1].Type())}
	}
}

func (m Dequantize) run(c *call) results {
	x, loop := c.in[0], dequantizeAs[int32]
	switch x.Type() {
	case array.Int8:
		loop = dequantizeAs[int8]
	case array.Uint8:
		loop = dequantizeAs[uint8]
	}
	return one(cast(loop(c, x, m.spread(c, 1), m.spread(c, 2)), m.To))
}

func dequantizeAs[T int8 | uint8 | int32](c *call, input, scale, zero *array.Array) *array.Array {
	out, y := zeros[float32](input.Shape()...)
	x, scales, points := as[T](input), as[float32](scale), as[int32](zero)
	walk := walkOf(out, scale, zero)
	for start, at := range walk.Rows() {
		row := y[start:][:walk.Len]
		for i, v := range x[start:][:len(row)] {
			row[i] = float32(int32(v)-points[at[1]+i*walk.Step[1]]) * scales[at[0]+i*walk.Step[0]]
		}
		c.tick(walk.Len)
	}
	return out
}

// DynamicQuantize is DynamicQuantizeLinear: it finds the scale and zero point of uint8 for its operand's range.
type DynamicQuantize struct{}

func parseDynamicQuantize(*attributes) resolver {
	return func(operands) Meaning { return DynamicQuantize{} }
}

func (DynamicQuantize) run(c *call) results {
	var low, high float32
	for _, v := range as[float32](c.in[0]) {
		if v < low {
			low = v
		} else if v > high {
			high = v
		}
	}
	scale := array.Scalar(cmp.Or((high-low)/255, 1))
	zero := c.quantize(array.Scalar(-low), scale, array.Scalar[int32](0), array.Uint8)
	return results{c.quantize(c.in[0], scale, zero, array.Uint8), scale, zero}
}

// IntegerProduct is MatMulInteger or ConvInteger or, with scales, QLinearMatMul or QLinearConv.
// Its 8-bit operands, less their zero points, are multiplied exactly in int32.
type IntegerProduct struct {
	Product Meaning   // a [MatMul] or a [Conv]
	A, B    Quantized // the factors
	Y       Quantized // with a scale, the sums plus any bias are multiplied by A's and B's scales over it, and quantized
	Bias    *array.Array
}

// Quantized is operands of an [IntegerProduct], any of which may be a placeholder or nil. Zero is
// shaped to broadcast to Values, and Scale to the result.
type Quantized struct{ Values, Scale, Zero *array.Array }

// integerProduct sorts the operands of one of the four operators.
func integerProduct(in operands, scaled bool) IntegerProduct {
	m := IntegerProduct{A: Quantized{in[0], nil, in.at(2)}, B: Quantized{in[1], nil, in.at(3)}}
	if scaled {
		m = IntegerProduct{A: Quantized{in[0], in[1], in[2]}, B: Quantized{in[3], in[4], in[5]}, Y: Quantized{nil, in[6], in[7]}, Bias: in.at(8)}
		sameType(in[1], in[4], in[6])
		needQuantized(in[7].Type(), 1)
	}
	for _, q := range []Quantized{m.A, m.B} {
		needQuantized(q.Values.Type(), 1)
		sameType(q.Values, q.Zero)
	}
	return m
}

// fit shapes a scale or zero point to broadcast to a shape. A vector lies along the given axis, counted from the end.
func fit(p *array.Array, shape []int, fromEnd int) *array.Array {
	switch {
	case p == nil:
		return nil
	case p.Len() == 1:
		return p.Reshape()
	case p.Rank() == 1:
		p = alongAxis(p, 0, fromEnd)
	}
	needStretch("a scale or zero point", p.Shape(), shape)
	return p
}

func (q Quantized) fit(result []int, valuesAxis, resultAxis int) Quantized {
	if q.Values == nil {
		return Quantized{nil, fit(q.Scale, result, resultAxis), fit(q.Zero, result, resultAxis)}
	}
	return Quantized{q.Values, fit(q.Scale, result, resultAxis), fit(q.Zero, q.Values.Shape(), valuesAxis)}
}

func parseIntegerMatMul(a *attributes) resolver {
	scaled := a.node.Op == "QLinearMatMul"
	return func(in operands) Meaning {
		m := integerProduct(in, scaled)
		product := resolveMatMul(m.A.Values.Shape(), m.B.Values.Shape())
		m.Product, m.A, m.B, m.Y = product, m.A.fit(product.Shape, 2, 2), m.B.fit(product.Shape, 1, 1), m.Y.fit(product.Shape, 2, 2)
		return m
	}
}

func parseIntegerConv(a *attributes) resolver {
	settings, scaled := a.conv(), a.node.Op == "QLinearConv"
	return func(in operands) Meaning {
		m := integerProduct(in, scaled)
		conv := settings.resolve(m.A.Values, m.B.Values, m.Bias)
		rank := len(conv.Shape)
		m.Product, m.A, m.B, m.Y = conv, m.A.fit(nil, rank-1, 1), m.B.fit(conv.Shape, rank, rank-1), m.Y.fit(nil, 1, 1)
		return m
	}
}

// centered returns the values less their zero points, as int32.
func (q Quantized) centered(c *call) *array.Array {
	x := cast(q.Values, array.Int32)
	if q.Zero == nil || len(truePlaces(q.Zero)) == 0 {
		return x
	}
	return c.binary("Sub", x, cast(q.Zero, array.Int32))
}

func (m IntegerProduct) run(c *call) results {
	var sums *array.Array
	switch product := m.Product.(type) {
	case MatMul:
		sums = product.of(c, m.A.centered(c), m.B.centered(c))
	case Conv:
		sums = c.addBias(convolve[int32](c, product, m.A.centered(c), m.B.centered(c)), m.Bias)
	}
	if m.Y.Scale == nil {
		return one(sums)
	}
	factor := c.binary("Div", c.binary("Mul", m.A.Scale, m.B.Scale), m.Y.Scale)
	y := c.binary("Mul", cast(sums, array.Float32), cast(factor, array.Float32))
	return one(c.quantize(y, array.Scalar[float32](1), m.Y.Zero, m.Y.Zero.Type()))
}
