package plain

import (
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/onnx/internal/array"
)

// operands are those of one call. An absent one is nil, or past the end.
type operands []*array.Array

func (in operands) at(i int) *array.Array {
	if i < len(in) {
		return in[i]
	}
	return nil
}

// given is at, but takes an empty operand for an absent one, as exporters do.
func (in operands) given(i int) *array.Array {
	if a := in.at(i); a != nil && a.Len() > 0 {
		return a
	}
	return nil
}

// ints returns the integers of operand i, or nil if it is absent.
func (in operands) ints(i int) []int {
	if in.at(i) == nil {
		return nil
	}
	return toInts(in.integers(i))
}

// integers is ints for an operand that is there, but may return its own memory.
func (in operands) integers(i int) []int64 {
	if !in[i].Type().IsInteger() {
		failf(fault.ErrType, "operand %d must hold integers", i)
	}
	return as[int64](in[i])
}

// int returns the one number in operand i, rounded towards zero.
func (in operands) int(i, otherwise int) int {
	if a := in.at(i); a != nil {
		return int(single[int64](a))
	}
	return otherwise
}

func (in operands) float(i int, otherwise float64) float64 {
	if a := in.at(i); a != nil {
		return single[float64](a)
	}
	return otherwise
}

// sameType refuses operands, among those that are there, whose type is not the first one's.
func sameType(first *array.Array, others ...*array.Array) {
	for _, a := range others {
		if a != nil && a.Type() != first.Type() {
			failf(fault.ErrType, "%v and %v must be one type", first.Type(), a.Type())
		}
	}
}

// needShape refuses an operand that is there and has another shape.
func needShape(a *array.Array, name string, shape ...int) {
	if a != nil && !slices.Equal(a.Shape(), shape) {
		failf(fault.ErrShape, "%s is %v, and must be %v", name, a.Shape(), shape)
	}
}

// needStretch refuses a shape that does not broadcast to another.
func needStretch(name string, shape, to []int) {
	if common, err := array.Broadcast(shape, to); err != nil || !slices.Equal(common, to) {
		failf(fault.ErrShape, "%s is %v, which does not broadcast to %v", name, shape, to)
	}
}

func single[T array.Number](a *array.Array) T {
	if a.Len() != 1 {
		failf(fault.ErrShape, "%v must be a single value", a)
	}
	return as[T](a)[0]
}

// as returns the elements converted to T. They may be a's own.
func as[T array.Number](a *array.Array) []T {
	if !a.Known() {
		fail(ErrUnknown)
	}
	return must(array.As[T](a))
}

func toInts(list []int64) []int {
	ints := alloc[int](len(list))
	for i, v := range list {
		ints[i] = int(v)
	}
	return ints
}

// fromInts returns an array of int64.
func fromInts(list []int, shape ...int) *array.Array {
	a, data := zeros[int64](shape...)
	for i, v := range list {
		data[i] = int64(v)
	}
	return a
}

// alloc returns a slice with as many elements as the product of lengths.
func alloc[T any](lengths ...int) []T { return must(room.Make[T](count(lengths))) }

// push is append for a slice whose final length depends on the data.
func push[T any](list []T, items ...T) []T {
	if n := len(list) + len(items); n > cap(list) {
		list = append(alloc[T](2 * n)[:0], list...)
	}
	return append(list, items...)
}

func newArray(t array.Type, shape ...int) *array.Array { return must(array.New(t, shape...)) }

// zeros returns a new array and its elements.
func zeros[T array.Number](shape ...int) (*array.Array, []T) {
	a := newArray(array.TypeOf[T](), shape...)
	return a, array.Data[T](a)
}

func cast(a *array.Array, t array.Type) *array.Array { return must(array.Cast(a, t)) }

// wide returns a in a type that Go can compute with.
func wide(a *array.Array) *array.Array {
	switch {
	case a.Type().IsHalf():
		return cast(a, array.Float32)
	case a.Type() == array.Bool:
		return a.Reinterpret(array.Uint8)
	}
	return a
}

func count(shape []int) int { return must(array.Count(shape)) }

// valid returns a shape that a node has computed, if an array can have it.
func valid(shape []int) []int {
	count(shape)
	return shape
}

func reshape(a *array.Array, shape ...int) *array.Array { return a.Reshape(valid(shape)...) }

// axisOf returns an axis counted from the front.
func axisOf(axis, rank int) int {
	if axis < -rank || axis >= rank {
		failf(fault.ErrShape, "there is no axis %d among %d", axis, rank)
	}
	if axis < 0 {
		return axis + rank
	}
	return axis
}

// axesOf returns distinct axes counted from the front, and all of them for nil.
func axesOf(axes []int, rank int) []int {
	if axes == nil {
		return sequence(rank)
	}
	resolved := make([]int, 0, rank)
	for _, axis := range axes {
		axis = axisOf(axis, rank)
		need(!slices.Contains(resolved, axis), "an axis is named twice")
		resolved = append(resolved, axis)
	}
	return resolved
}

// sequence returns 0 to n-1.
func sequence(n int) []int {
	list := alloc[int](n)
	for i := range list {
		list[i] = i
	}
	return list
}

// indexOf returns a position counted from the front of an axis of length n.
func indexOf(i, n int) int {
	if i < -n || i >= n {
		failf(fault.ErrIndex, "%d on an axis of %d", i, n)
	}
	if i < 0 {
		return i + n
	}
	return i
}

func ones(n int) []int { return array.Align(nil, n) }

// floorDiv and ceilDiv divide by a positive number.
func floorDiv(a, b int) int {
	if a%b < 0 {
		return a/b - 1
	}
	return a / b
}

func ceilDiv(a, b int) int { return -floorDiv(-a, b) }

func modulo(a, b int) int { return a - floorDiv(a, b)*b }
