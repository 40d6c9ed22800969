// Package array holds the values that an ONNX model computes with: dense,
// row-major and of any rank.
package array

import (
	"fmt"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
)

// Array is a dense value in row-major order. Only the code that made an array
// writes to it, and only until it hands it on, so arrays share memory freely.
type Array struct {
	typ         Type
	placeholder bool
	shape       []int
	count       int
	data        []byte   // aligned for the type
	items       []*Array // of a sequence
}

// New returns an array of zeros, or an error if memory would not hold it. It keeps shape.
func New(t Type, shape ...int) (*Array, error) {
	if t.Size() == 0 {
		return nil, fault.New(fault.ErrUnsupported, "tensors of %v", t)
	}
	n, err := Count(shape)
	if err != nil {
		return nil, err
	}
	words, err := room.Make[uint64]((n*t.Size() + 7) / 8)
	if err != nil {
		return nil, fmt.Errorf("%v%v: %w", t, shape, err)
	}
	return &Array{typ: t, shape: shape, count: n, data: bytesOf(words)[:n*t.Size()]}, nil
}

// Of returns an array that shares data and shape. It panics if they disagree.
func Of[T Number](data []T, shape ...int) *Array {
	a := &Array{typ: TypeOf[T](), count: len(data), data: bytesOf(data)}
	return a.Reshape(shape...)
}

// Scalar returns an array of rank 0.
func Scalar[T Number](x T) *Array { return Of([]T{x}) }

// Placeholder returns an array with a type and a shape but no elements. It
// stands for a value that has not been computed yet.
func Placeholder(t Type, shape ...int) (*Array, error) {
	n, err := Count(shape)
	if err != nil {
		return nil, err
	}
	return &Array{typ: t, placeholder: true, shape: shape, count: n}, nil
}

// NewSequence returns a list of arrays, as a vector of type [Sequence] that has no bytes. It keeps items.
func NewSequence(items []*Array) *Array {
	return &Array{typ: Sequence, shape: []int{len(items)}, count: len(items), items: items}
}

// Items returns the arrays of a sequence, in a slice that must not be changed.
func (a *Array) Items() []*Array { return a.items }

// Like returns a placeholder with the type and shape of a.
func (a *Array) Like() *Array {
	return &Array{typ: a.typ, placeholder: true, shape: a.shape, count: a.count}
}

// IsPlaceholder reports whether a only stands for a value.
func (a *Array) IsPlaceholder() bool { return a.placeholder }

// Known reports whether the elements are there: a is not a placeholder, or is empty.
func (a *Array) Known() bool { return !a.placeholder || a.count == 0 }

// Type returns the element type.
func (a *Array) Type() Type { return a.typ }

// Shape returns the length of each axis, in a slice that must not be changed.
func (a *Array) Shape() []int { return a.shape[:len(a.shape):len(a.shape)] }

// Rank returns the number of axes.
func (a *Array) Rank() int { return len(a.shape) }

// Len returns the number of elements.
func (a *Array) Len() int { return a.count }

// Bytes returns the memory of the elements.
func (a *Array) Bytes() []byte { return a.data }

// String returns the type and shape, as in "float32[2 3]".
func (a *Array) String() string { return fmt.Sprintf("%v%v", a.typ, a.shape) }

// Reshape returns the same elements under another shape. It panics if their number differs.
func (a *Array) Reshape(shape ...int) *Array {
	if Product(shape) != a.count {
		panic(fmt.Sprintf("array: %d elements as %v", a.count, shape))
	}
	b := *a
	b.shape = shape
	return &b
}

// Reinterpret returns the same bits as another type. It panics if the sizes differ.
func (a *Array) Reinterpret(t Type) *Array {
	if t.Size() != a.typ.Size() {
		panic(fmt.Sprintf("array: %v as %v", a, t))
	}
	b := *a
	b.typ = t
	return &b
}

// Row returns the i-th part along the first axis, without that axis and without a copy.
func (a *Array) Row(i int) *Array {
	n := a.count / a.shape[0]
	size := n * a.typ.Size()
	return &Array{typ: a.typ, shape: a.shape[1:], count: n, data: a.data[i*size:][:size]}
}

// Data returns the memory of the elements as a slice of T. It panics if T has another size than they.
func Data[T Element](a *Array) []T {
	var element T
	size := int(unsafe.Sizeof(element))
	if size != a.typ.Size() {
		panic(fmt.Sprintf("array: %v read as %T", a, element))
	}
	if len(a.data) == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&a.data[0])), len(a.data)/size)
}

func bytesOf[T Number](data []T) []byte {
	if len(data) == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(&data[0])), len(data)*int(unsafe.Sizeof(data[0])))
}
