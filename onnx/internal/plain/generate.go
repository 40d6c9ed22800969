package plain

import (
	"cmp"
	"math"
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// parseConstant refuses what is left of Constant nodes: package ir has turned the others into values.
func parseConstant(a *attributes) resolver {
	a.checkAllRead()
	failf(proto.ErrFormat, "it has no value")
	return nil
}

func parseConstantOfShape(a *attributes) resolver {
	value, ok := lookUp[*array.Array](a, "value")
	if !ok {
		value = array.Scalar[float32](0)
	}
	if checkHeld(value.Type()); value.Len() != 1 {
		failf(proto.ErrFormat, "its value must be a single one")
	}
	return direct(func(c *call) results { return one(c.expand(value.Reshape(), c.in.ints(0))) })
}

func rangeOf(c *call) results {
	sameType(c.in[0], c.in[1:]...)
	t := c.in[0].Type()
	if t.IsInteger() {
		return one(cast(progression[int64](c.in), t))
	}
	return one(cast(progression[float64](c.in), t))
}

func progression[T int64 | float64](in operands) *array.Array {
	start, limit, delta := single[T](in[0]), single[T](in[1]), single[T](in[2])
	need(delta != 0, "delta is 0")
	n := 0.0
	if (limit > start) == (delta > 0) {
		span := float64(limit - start)
		if (span > 0) != (delta > 0) { // the difference of two integers overflowed
			span = float64(limit) - float64(start)
		}
		if in[0].Type() == array.Float32 {
			span = float64(float32(span))
		}
		n = math.Ceil(span / float64(delta))
	}
	need(!math.IsNaN(n), "the range has no length")
	out, data := zeros[T](int(min(n, 2*array.MaxCount)))
	for i := range data {
		data[i] = start + T(i)*delta
	}
	return out
}

// band returns the matrix that is true where keep(column - row) is.
func (c *call) band(rows, columns int, keep func(diagonal int) bool) *array.Array {
	out := newArray(array.Bool, rows, columns)
	if out.Len() == 0 {
		return out
	}
	diagonals := alloc[uint8](rows + columns - 1)
	for i := range diagonals {
		diagonals[i] = bit(keep(i - (rows - 1)))
	}
	for i := range rows {
		copy(out.Bytes()[i*columns:][:columns], diagonals[rows-1-i:])
		c.tick(columns)
	}
	return out
}

func parseEyeLike(a *attributes) resolver {
	t, k := a.elementType("dtype", array.Undefined), a.int("k", 0)
	return direct(func(c *call) results {
		x := c.in[0]
		need(x.Rank() == 2, "it takes a matrix")
		return one(cast(c.band(x.Shape()[0], x.Shape()[1], func(d int) bool { return d == k }), cmp.Or(t, x.Type())))
	})
}

func parseTrilu(a *attributes) resolver {
	upper := a.flag("upper", true)
	return direct(func(c *call) results {
		x, k := c.in[0], c.in.int(1, 0)
		need(x.Rank() >= 2, "it takes matrices")
		kept := c.band(x.Shape()[x.Rank()-2], x.Shape()[x.Rank()-1], func(d int) bool { return d == k || (d > k) == upper })
		return one(c.where(kept, x, constant(0, x.Type())))
	})
}

func parseOneHot(a *attributes) resolver {
	named := a.int("axis", -1)
	return direct(func(c *call) results {
		indices, depth, values := c.in[0], c.in.int(1, 0), c.in[2]
		need(depth > 0 && values.Len() == 2, "it takes a positive depth and two values")
		axis, values := axisOf(named, indices.Rank()+1), values.Reshape(2)
		return one(c.where(oneHot(as[int64](indices), slices.Insert(indices.Shape(), axis, depth), axis), values.Row(1), values.Row(0)))
	})
}

// oneHot returns bools that are true at each index along an axis, unless the index is outside it.
func oneHot(indices []int64, shape []int, axis int) *array.Array {
	out := newArray(array.Bool, shape...)
	_, depth, inner := array.Around(shape, axis)
	for hot := out.Bytes(); len(hot) > 0; hot, indices = hot[depth*inner:], indices[inner:] {
		for i, at := range indices[:inner] {
			if at >= -int64(depth) && at < int64(depth) {
				hot[indexOf(int(at), depth)*inner+i] = 1
			}
		}
	}
	return out
}
