package lower

import (
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// move lowers the operators that only rearrange elements.
func (b *Builder) move(m plain.Meaning, in operands) []*Value {
	x := in[0]
	if !holds(x.Type) {
		return nil
	}
	var y *Value
	switch m := m.(type) {
	case plain.Reshape:
		y = b.reshape(x, m.Shape...)
	case plain.Transpose:
		y = b.reshape(b.reshape(x, m.From...).transpose(m.Perm...), m.Shape...)
	case plain.Expand:
		y = x.expand(m.Shape...)
	case plain.Tile:
		y = b.tile(m, x)
	case plain.Slice:
		y = b.slice(m, x)
	case plain.Concat:
		y = b.concat(m.Axis, in...)
	case plain.Gather:
		y = b.gather(m, x, in[1])
	case plain.Pad:
		y = b.pad(m, x, in.at(2))
	case plain.Split:
		pieces, start := make([]*Value, len(m.Sizes)), 0
		for i, n := range m.Sizes {
			pieces[i] = x.slice(m.Axis, start, n, 1)
			start += n
		}
		return pieces
	default:
		return nil
	}
	return []*Value{y}
}

func (b *Builder) tile(m plain.Tile, x *Value) *Value {
	if array.Product(m.Shape) == 0 {
		return nil
	}
	var shape, strides []int
	for axis, n := range x.Shape {
		shape, strides = append(shape, m.Repeats[axis], n), append(strides, 0, x.strides[axis])
	}
	return b.reshape(merged(x.view(x.offset, shape, strides))[0], m.Shape...)
}

func (b *Builder) slice(m plain.Slice, x *Value) *Value {
	if array.Product(m.Shape) == 0 {
		return nil
	}
	for axis, step := range m.Step {
		if step > 0 {
			x = x.slice(axis, m.Start[axis], m.Shape[axis], step)
			continue
		}
		x = b.take(x, axis, m.Shape[axis], func(i int) int { return m.Start[axis] + i*step })
	}
	return x
}

// concat joins halves, so that many parts are not copied many times. It returns nil if all are empty.
func (b *Builder) concat(axis int, parts ...*Value) *Value {
	parts = slices.DeleteFunc(slices.Clone(parts), func(v *Value) bool { return v.len() == 0 })
	switch len(parts) {
	case 0:
		return nil
	case 1:
		return parts[0]
	}
	x, y := b.concat(axis, parts[:len(parts)/2]...), b.concat(axis, parts[len(parts)/2:]...)
	shape := array.With(x.Shape, axis, x.Shape[axis]+y.Shape[axis])
	if x.rank() > maxDims {
		outer, n, inner := array.Around(x.Shape, axis)
		x, y, axis = b.reshape(x, outer, n, inner), b.reshape(y, outer, y.Shape[axis], inner), 1
	}
	operand := func(v *Value) *ggml.Tensor {
		if v = b.withRows(v); v.compact() != v {
			v = b.dense(v)
		}
		return b.strided(v)
	}
	return result(b.c.Concat(operand(x), operand(y), x.rank()-1-axis), x.Type, shape)
}

func (b *Builder) gather(m plain.Gather, x, indices *Value) *Value {
	from, n := indices.indices(), x.Shape[m.Axis]
	if from == nil || indices.len() == 0 {
		return nil
	}
	if from.constant != nil && indices.len() == 1 {
		if i, err := array.As[int64](from.constant); err == nil && i[0] >= -int64(n) && i[0] < int64(n) {
			return x.slice(m.Axis, (int(i[0])+n)%n, 1, 1).reshaped(m.Shape...)
		}
	}
	return b.reshape(b.takeFrom(x, m.Axis, from, indices.len()), m.Shape...)
}

// take returns n positions along an axis.
func (b *Builder) take(x *Value, axis, n int, position func(int) int) *Value {
	positions, err := room.Make[int64](n)
	if err != nil {
		return b.failed(x.Type, array.With(x.Shape, axis, n))
	}
	for i := range positions {
		positions[i] = int64(position(i))
	}
	return b.takeFrom(x, axis, &source{constant: array.Of(positions, n)}, n)
}

// takeFrom returns the positions along an axis that a source of count integers names.
func (b *Builder) takeFrom(x *Value, axis int, positions *source, count int) *Value {
	outer, n, inner := array.Around(x.Shape, axis)
	shape := array.With(x.Shape, axis, count)
	if outer > 1 && inner < shortRow || outer > 1 && x.moveAxis(axis, 0).rowMajor() {
		return b.takeFrom(x.moveAxis(axis, 0), 0, positions, count).moveAxis(0, axis)
	}
	if outer*n > math.MaxInt32 {
		return b.failed(x.Type, shape)
	}
	table := x.matrixOfWeights(outer*n, inner)
	if table == nil {
		table = b.packed(x, dims(outer*n, inner))
	}
	rows := b.feed(positions, ggml.TypeI32, outer*count, func(a *array.Array) (*array.Array, error) { return rowsOf(a, outer, n) })
	return result(b.c.GetRows(table, rows), x.Type, shape)
}

// rowsOf checks positions along an axis of length n, and returns their rows in each of some tables that follow each other.
func rowsOf(a *array.Array, tables, n int) (*array.Array, error) {
	positions, err := array.As[int64](a)
	if err != nil {
		return nil, err
	}
	rows, err := room.Make[int32](tables * len(positions))
	if err != nil {
		return nil, err
	}
	for i, at := range positions {
		if at < -int64(n) || at >= int64(n) {
			return nil, fault.New(fault.ErrIndex, "%d on an axis of %d", at, n)
		}
		if at < 0 {
			at += int64(n)
		}
		for table := range tables {
			rows[table*len(positions)+i] = int32(table*n + int(at))
		}
	}
	return array.Of(rows, len(rows)), nil
}

func (b *Builder) pad(m plain.Pad, x, filler *Value) *Value {
	for axis, n := range x.Shape {
		if n+min(m.Before[axis], 0)+min(m.After[axis], 0) <= 0 {
			return nil
		}
	}
	k, known := single(m.Value)
	switch {
	case m.Mode != "constant":
		for axis, n := range x.Shape {
			if m.Before[axis] != 0 || m.After[axis] != 0 {
				x = b.take(x, axis, m.Shape[axis], func(i int) int { return m.Source(axis, n, i) })
			}
		}
		return x
	case m.Value == nil || known && k == 0:
		return b.padZeros(x, m.Before, m.After)
	case known:
		filler = Constant(m.Value)
	}
	filler = filler.reshaped()
	x = cropped(x, m.Before, m.After)
	for axis := range x.Shape {
		border := func(n int) *Value { return filler.expand(array.With(x.Shape, axis, max(n, 0))...) }
		x = b.concat(axis, border(m.Before[axis]), x, border(m.After[axis]))
	}
	return x
}

// cropped removes what negative amounts of padding do. They are those of the last axes.
func cropped(x *Value, before, after []int) *Value {
	for i := range before {
		axis, start := x.rank()-len(before)+i, max(-before[i], 0)
		x = x.slice(axis, start, x.Shape[axis]-start+min(after[i], 0), 1)
	}
	return x
}

// padZeros pads the last axes. A negative amount must leave some of its axis.
func (b *Builder) padZeros(x *Value, before, after []int) *Value {
	x = cropped(x, before, after)
	shape, first := slices.Clone(x.Shape), x.rank()-len(before)
	var pads [maxDims][2]int
	pending := false
	for i := range before {
		axis, amounts := first+i, [2]int{max(before[i], 0), max(after[i], 0)}
		if amounts == [2]int{} {
			continue
		}
		shape[axis] += amounts[0] + amounts[1]
		if d := x.rank() - 1 - axis; d < maxDims-1 {
			pads[d], pending = amounts, true
			continue
		}
		outer, n, inner := array.Around(x.Shape, axis)
		t := b.c.PadExt(b.packed(x, dims(outer, n, inner)), 0, 0, amounts[0], amounts[1], 0, 0, 0, 0)
		x = result(t, x.Type, slices.Clone(shape))
	}
	if !pending {
		return x
	}
	inner := array.Align(x.Shape[max(x.rank()-3, 0):], 3)
	t := b.packed(x, dims(x.len()/array.Product(inner), inner[0], inner[1], inner[2]))
	return result(b.c.PadExt(t, pads[0][0], pads[0][1], pads[1][0], pads[1][1], pads[2][0], pads[2][1], 0, 0), x.Type, shape)
}
