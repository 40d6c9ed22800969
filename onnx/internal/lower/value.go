package lower

import (
	"cmp"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
)

// Value is an array in the graph. It never changes, and many can share one memory.
type Value struct {
	Type  array.Type
	Shape []int

	mem     *memory
	offset  int
	strides []int // in elements; 0 along an axis that is broadcast, and never negative

	copied *Value // the same in row-major order, once that was needed
	from   origin
}

// memory is a run of elements.
type memory struct {
	size   int
	tensor *ggml.Tensor // contiguous F32; for the next two, nil until an op reads it
	source *source
	weight *ggml.Tensor // a matrix or a vector of any type, which all graphs share

	// The elements are blocks of once, each of which stands times times in a row.
	once         *Value
	times, block int
}

func whole(m *memory, t array.Type, shape []int) *Value {
	return &Value{Type: t, Shape: shape, mem: m, strides: array.Strides(shape)}
}

// result returns the value that a contiguous tensor holds.
func result(tensor *ggml.Tensor, t array.Type, shape []int) *Value {
	return whole(&memory{tensor: tensor, size: array.Product(shape)}, t, shape)
}

// Tensor returns the result of the op that computes the memory of v, or nil if there is none.
func (v *Value) Tensor() *ggml.Tensor {
	if v.mem.source != nil || v.mem.weight != nil {
		return nil
	}
	return v.mem.tensor
}

func (v *Value) len() int { return array.Product(v.Shape) }

func (v *Value) rank() int { return len(v.Shape) }

// sound reports whether v is there and ggml has accepted the ops behind it.
func (v *Value) sound() bool {
	return v != nil && v.len() > 0 && (v.mem.tensor == nil || v.mem.tensor.Err() == nil)
}

func (v *Value) view(offset int, shape, strides []int) *Value {
	return &Value{Type: v.Type, Shape: shape, mem: v.mem, offset: offset, strides: strides}
}

// as returns the same numbers under another type.
func (v *Value) as(t array.Type) *Value {
	if v == nil || v.Type == t {
		return v
	}
	w := *v
	w.Type, w.copied = t, nil
	return &w
}

// sequence returns 0 to n-1.
func sequence(n int) []int {
	list := make([]int, n)
	for i := range list {
		list[i] = i
	}
	return list
}

func (v *Value) transpose(perm ...int) *Value {
	if slices.IsSorted(perm) {
		return v
	}
	return v.view(v.offset, array.Permuted(v.Shape, perm), array.Permuted(v.strides, perm))
}

// untranspose undoes transpose.
func (v *Value) untranspose(perm []int) *Value {
	inverse := make([]int, len(perm))
	for i, axis := range perm {
		inverse[axis] = i
	}
	return v.transpose(inverse...)
}

func (v *Value) moveAxis(from, to int) *Value {
	return v.transpose(slices.Insert(array.With(sequence(v.rank()), from), to, from)...)
}

// flipped exchanges the last two axes.
func (v *Value) flipped() *Value { return v.moveAxis(v.rank()-1, v.rank()-2) }

// slice returns n positions along an axis, from start on and a positive step apart.
func (v *Value) slice(axis, start, n, step int) *Value {
	if n == v.Shape[axis] {
		return v
	}
	stride := v.strides[axis]
	return v.view(v.offset+start*stride, array.With(v.Shape, axis, n), array.With(v.strides, axis, stride*step))
}

// pick returns position i of an axis, without that axis.
func (v *Value) pick(axis, i int) *Value {
	return v.view(v.offset+i*v.strides[axis], array.With(v.Shape, axis), array.With(v.strides, axis))
}

// expand broadcasts v to a shape.
func (v *Value) expand(shape ...int) *Value {
	if slices.Equal(shape, v.Shape) {
		return v
	}
	strides := make([]int, len(shape))
	for i, n := range v.Shape {
		if n > 1 {
			strides[len(shape)-v.rank()+i] = v.strides[i]
		}
	}
	return v.view(v.offset, shape, strides)
}

// broadcastAlong reports whether an axis only repeats one element.
func (v *Value) broadcastAlong(axis int) bool { return v.strides[axis] == 0 && v.Shape[axis] > 1 }

// compact undoes expand, but keeps the rank.
func (v *Value) compact() *Value {
	for axis := range v.Shape {
		if v.broadcastAlong(axis) {
			v = v.slice(axis, 0, 1, 1)
		}
	}
	return v
}

// memoryOrder returns the permutation after which the strides of v fall.
func (v *Value) memoryOrder() []int {
	order := sequence(v.rank())
	if !v.rowMajor() {
		slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(v.strides[j], v.strides[i]) })
	}
	return order
}

// rowMajor reports whether the elements follow each other in their logical order.
func (v *Value) rowMajor() bool {
	next := 1
	for i, n := range slices.Backward(v.Shape) {
		if n > 1 && v.strides[i] != next {
			return false
		}
		next *= n
	}
	return true
}

// merged returns values of one shape without their axes of length 1, and with
// neighbouring axes joined wherever all of them step evenly across both.
func merged(values ...*Value) []*Value {
	out := make([]*Value, len(values))
	for k, v := range values {
		out[k] = v.view(v.offset, make([]int, 0, v.rank()), make([]int, 0, v.rank()))
	}
	for i, n := range values[0].Shape {
		if n == 1 {
			continue
		}
		last := out[0].rank() - 1
		even := last >= 0
		for k, v := range values {
			even = even && out[k].strides[last] == v.strides[i]*n
		}
		for k, v := range values {
			if w := out[k]; even {
				w.Shape[last], w.strides[last] = w.Shape[last]*n, v.strides[i]
			} else {
				w.Shape, w.strides = append(w.Shape, n), append(w.strides, v.strides[i])
			}
		}
	}
	return out
}

// reshaped returns v in another shape of as many elements, or nil if that needs a copy.
func (v *Value) reshaped(shape ...int) *Value {
	if slices.Equal(shape, v.Shape) {
		return v
	}
	if v.rowMajor() {
		return v.view(v.offset, shape, array.Strides(shape))
	}
	runs, strides := merged(v)[0], make([]int, len(shape))
	run, used := runs.rank()-1, 1 // the axes so far make up used elements of this run
	for i, n := range slices.Backward(shape) {
		if n == 1 {
			continue
		}
		if used == runs.Shape[run] {
			run, used = run-1, 1
		}
		if runs.Shape[run]%(used*n) != 0 {
			return nil
		}
		strides[i], used = runs.strides[run]*used, used*n
	}
	return v.view(v.offset, shape, strides)
}
