package lower

import (
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/onnx/internal/array"
)

const (
	maxDims   = 4 // of a tensor
	floatSize = 4

	// shortRow is the length below which copying row by row is slower than transposing.
	shortRow = 8
)

// dims returns a shape of up to four axes in ggml's order.
func dims(shape ...int) [maxDims]int {
	ne := [maxDims]int{1, 1, 1, 1}
	for i, n := range shape {
		ne[len(shape)-1-i] = n
	}
	return ne
}

func (b *Builder) reshape(v *Value, shape ...int) *Value {
	if w := v.reshaped(shape...); w != nil {
		return w
	}
	return b.dense(v).reshaped(shape...)
}

// packed returns the elements of v as a contiguous tensor of the given dimensions.
func (b *Builder) packed(v *Value, ne [maxDims]int) *ggml.Tensor {
	v = b.dense(v)
	t := b.tensorOf(v.mem)
	switch {
	case v.len() < v.mem.size:
		row := ne[0] * floatSize
		return b.c.View4D(t, ne[0], ne[1], ne[2], ne[3], row, row*ne[1], row*ne[1]*ne[2], v.offset*floatSize)
	case t.Shape() != ne:
		return b.c.Reshape4D(t, ne[0], ne[1], ne[2], ne[3])
	}
	return t
}

// flat is packed where any dimensions will do.
func (b *Builder) flat(v *Value) *ggml.Tensor {
	if v = b.dense(v); v.len() == v.mem.size {
		return b.tensorOf(v.mem)
	}
	return b.packed(v, dims(v.len()))
}

// strided returns a tensor for v, which has up to four axes and broadcasts along none.
// It is a view if ggml has one with those strides.
func (b *Builder) strided(v *Value) *ggml.Tensor {
	if !v.rowMajor() {
		if t := b.viewOf(v); t != nil {
			return t
		}
	}
	return b.packed(v, dims(v.Shape...))
}

// viewOf returns nil if v has four axes of which none steps by one element, as a dimension of every view does.
func (b *Builder) viewOf(v *Value) *ggml.Tensor {
	ne, step := dims(v.Shape...), dims(v.strides...)
	unit := slices.Index(ne[:], 1)
	for d, n := range ne {
		if n > 1 && step[d] == 1 && unit != 0 {
			unit = d
			break
		}
	}
	if unit < 0 {
		return nil
	}
	ne[0], ne[unit], step[unit] = ne[unit], ne[0], step[0]
	step[0] = 1
	for d := 1; d < maxDims; d++ {
		if ne[d] == 1 { // kernels use even this stride
			step[d] = step[d-1] * ne[d-1]
		}
	}
	t := b.c.View4D(b.tensorOf(v.mem), ne[0], ne[1], ne[2], ne[3], step[1]*floatSize, step[2]*floatSize, step[3]*floatSize, v.offset*floatSize)
	if unit == 0 {
		return t
	}
	to := [maxDims]int{0, 1, 2, 3}
	to[0], to[unit] = unit, 0
	return b.c.Permute(t, to[0], to[1], to[2], to[3])
}

// dense returns v in row-major order, copying it at most once.
func (b *Builder) dense(v *Value) *Value {
	if v.rowMajor() {
		return v
	}
	if v.copied == nil {
		v.copied = whole(b.copyOf(merged(v)[0]), v.Type, v.Shape)
	}
	return v.copied
}

// copyOf returns new memory with the elements of v, whose axes are merged.
func (b *Builder) copyOf(v *Value) *memory {
	m, ne := &memory{size: v.len()}, dims(v.Shape[max(v.rank()-maxDims, 0):]...)
	once := v.compact()
	switch {
	case v.rank() > maxDims:
	case once != v:
		once = b.dense(once)
		m.tensor = b.c.Repeat4D(b.packed(once, dims(once.Shape...)), ne[0], ne[1], ne[2], ne[3])
		if axis := slices.Index(v.strides, 0); once.len()*v.Shape[axis] == m.size {
			_, m.times, m.block = array.Around(v.Shape, axis)
			m.once = once
		}
		return m
	default:
		if t := b.viewOf(v); t != nil {
			m.tensor = b.c.Cont(t)
			return m
		}
	}
	m.tensor = b.copyBeyondViews(v)
	return m
}

// copyBeyondViews copies a value that no view describes.
func (b *Builder) copyBeyondViews(v *Value) *ggml.Tensor {
	const fewParts = 16

	run, last := 1, v.rank()-1 // the elements go in rows of run, each of which starts at a multiple of run
	if v.strides[last] == 1 {
		run = gcd(v.Shape[last], v.offset)
		for _, stride := range v.strides[:last] {
			run = gcd(run, stride)
		}
	}
	if run < shortRow && v.rank() <= maxDims+1 && v.Shape[0] <= fewParts {
		parts := make([]*Value, v.Shape[0])
		for i := range parts {
			parts[i] = b.dense(v.slice(0, i, 1, 1))
		}
		return b.concat(0, parts...).mem.tensor
	}

	rows, err := room.Make[int32](v.len() / run)
	if err != nil || v.mem.size/run > math.MaxInt32 {
		return b.failed(v.Type, v.Shape).mem.tensor
	}
	walk := array.NewWalk(array.With(v.Shape, last, v.Shape[last]/run), array.With(v.strides, last, v.strides[last]*run))
	for start, at := range walk.Rows() {
		for i := range walk.Len {
			rows[start+i] = int32((v.offset + at[0] + i*walk.Step[0]) / run)
		}
	}
	return b.rowsAt(b.tensorOf(v.mem), run, rows)
}

// rowsAt reads a contiguous tensor as rows of the given length, and returns some of them.
func (b *Builder) rowsAt(t *ggml.Tensor, length int, rows []int32) *ggml.Tensor {
	table := b.c.View2D(t, length, t.Nelements()/length, length*floatSize, 0)
	return b.c.GetRows(table, b.feed(&source{constant: array.Of(rows, len(rows))}, ggml.TypeI32, len(rows), unchanged))
}

func unchanged(a *array.Array) (*array.Array, error) { return a, nil }

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// withRows returns v, or a copy, with adjacent or equal elements along its last axis.
func (b *Builder) withRows(v *Value) *Value {
	for axis, n := range slices.Backward(v.Shape) {
		if n > 1 && v.strides[axis] > 1 {
			return b.dense(v.compact()).expand(v.Shape...)
		} else if n > 1 {
			break
		}
	}
	return v
}

// mapped applies an op to each element. The result keeps the order that v has in memory.
func (b *Builder) mapped(v *Value, op func(*ggml.Tensor) *ggml.Tensor) *Value {
	x := v.compact()
	order := x.memoryOrder()
	x = b.dense(x.transpose(order...))
	return result(op(b.flat(x)), v.Type, x.Shape).untranspose(order).expand(v.Shape...)
}

// combined applies an op to the pairs of elements of x and y, which broadcast. ggml repeats only
// its second operand, so the first should be the larger. The result keeps that one's order in memory.
func (b *Builder) combined(x, y *Value, op func(x, y *ggml.Tensor) *ggml.Tensor) *Value {
	shape, err := array.Broadcast(x.Shape, y.Shape)
	if err != nil {
		return b.failed(x.Type, x.Shape)
	}
	t := x.Type
	x, y = x.expand(shape...), y.expand(shape...)
	for axis := range shape {
		if x.broadcastAlong(axis) && y.broadcastAlong(axis) {
			x, y = x.slice(axis, 0, 1, 1), y.slice(axis, 0, 1, 1)
		}
	}
	order := sequence(len(shape))
	if x.compact() == x {
		order = x.memoryOrder()
	}
	x, y = b.withRows(x.transpose(order...)), b.withRows(y.transpose(order...))
	pair := merged(x, y)
	if pair[0].rank() > maxDims {
		pair = merged(b.dense(x), y)
	}
	if pair[0].rank() > maxDims {
		pair = merged(b.dense(x), b.dense(y))
	}

	first, ne := b.strided(pair[0].compact()), dims(pair[0].Shape...)
	if first.Shape() != ne {
		first = b.c.Repeat4D(first, ne[0], ne[1], ne[2], ne[3])
	}
	return result(op(first, b.strided(pair[1].compact())), t, x.Shape).untranspose(order).expand(shape...)
}

// byRows applies an op to v as a matrix with rows of n, and reads the result as shape.
func (b *Builder) byRows(v *Value, n int, shape []int, op func(*ggml.Tensor) *ggml.Tensor) *Value {
	return result(op(b.packed(v, dims(v.len()/n, n))), v.Type, shape)
}

// along applies an op that keeps the length of rows to each line along an axis.
func (b *Builder) along(v *Value, axis int, op func(*ggml.Tensor) *ggml.Tensor) *Value {
	last := v.rank() - 1
	x := v.moveAxis(axis, last)
	return b.byRows(x, x.Shape[last], x.Shape, op).moveAxis(last, axis)
}
