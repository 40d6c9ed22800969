package onnx

import (
	"fmt"
	"io"
	"slices"

	"github.com/ggml/ggml/internal/base/atomicfile"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// Type is the type of a value's elements, numbered as ONNX numbers it.
type Type int

// The types that a [Value] can have.
const (
	Float32  = Type(array.Float32)
	Float64  = Type(array.Float64)
	Float16  = Type(array.Float16)
	BFloat16 = Type(array.BFloat16)
	Int8     = Type(array.Int8)
	Int16    = Type(array.Int16)
	Int32    = Type(array.Int32)
	Int64    = Type(array.Int64)
	Uint8    = Type(array.Uint8)
	Uint16   = Type(array.Uint16)
	Uint32   = Type(array.Uint32)
	Uint64   = Type(array.Uint64)
	Bool     = Type(array.Bool)
)

// String returns the type's name, such as "float32".
func (t Type) String() string { return array.Type(t).String() }

// Element is the set of Go types that go into and come out of a [Value]. An int is an [Int64].
type Element interface {
	~float32 | ~float64 | ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~bool
}

// Value is an input or an output of a model. It lives on the Go heap, needs no
// freeing, and never changes, so an output can be given to any number of later runs.
type Value struct{ array *array.Array }

var errNilValue = fault.Invalid(fault.ErrFreed, "the value is nil")

func (v *Value) isNil() bool { return v == nil || v.array == nil }

// failed says which call err comes from.
func failed(call string, err error) error { return fmt.Errorf("onnx: %s: %w", call, err) }

// NewValue returns a copy of data, in row-major order, with the given shape. With no shape, it is a scalar.
func NewValue[T Element](data []T, shape ...int) (*Value, error) {
	n, err := array.Count(shape)
	if err != nil || n != len(data) {
		return nil, failed("NewValue", fault.New(fault.ErrShape, "%d elements cannot have the shape %v", len(data), shape))
	}
	a, err := array.New(array.TypeOf[T](), slices.Clone(shape)...)
	if err != nil {
		return nil, failed("NewValue", err)
	}
	copy(array.Data[T](a), data)
	return &Value{a}, nil
}

// ReadValue reads a file that holds a serialized TensorProto, such as the .pb files of ONNX's tests.
func ReadValue(path string) (*Value, error) {
	a, err := proto.ReadTensor(path)
	if err != nil {
		return nil, failed("ReadValue "+path, err)
	}
	return &Value{a}, nil
}

// WriteValue writes v as [ReadValue] reads it. The file appears whole or not at all.
func WriteValue(path string, v *Value) error {
	if v.isNil() {
		return failed("WriteValue "+path, errNilValue)
	}
	err := atomicfile.Write(path, func(w io.Writer) error { return proto.WriteTensor(w, v.array) })
	if err != nil {
		return failed("WriteValue "+path, err)
	}
	return nil
}

// Data returns a copy of v's elements in row-major order, converted to T as by
// [Value.Convert]. A bool is 0 or 1.
func Data[T Element](v *Value) ([]T, error) {
	if v.isNil() {
		return nil, failed("Data", errNilValue)
	}
	converted, err := array.Cast(v.array, array.TypeOf[T]())
	if err != nil {
		return nil, failed("Data", err)
	}
	data, err := room.Make[T](converted.Len())
	if err != nil {
		return nil, failed("Data", err)
	}
	copy(data, array.Data[T](converted))
	return data, nil
}

// Convert returns v with another type, as ONNX's Cast does: floats round to the
// nearest, or towards zero for an integer type; integers wrap around; and
// whatever is not zero is true.
func (v *Value) Convert(t Type) (*Value, error) {
	if v.isNil() {
		return nil, failed("Convert", errNilValue)
	}
	converted, err := array.Cast(v.array, array.Type(t))
	if err != nil {
		return nil, failed("Convert", err)
	}
	return &Value{converted}, nil
}

// Shape returns the length of each axis, from the outermost. A scalar has none.
func (v *Value) Shape() []int {
	if v.isNil() {
		return nil
	}
	return append([]int{}, v.array.Shape()...)
}

// Type returns the type of the elements.
func (v *Value) Type() Type {
	if v.isNil() {
		return 0
	}
	return Type(v.array.Type())
}

// String returns the type and the shape, as in "float32[1 3 224 224]".
func (v *Value) String() string {
	if v.isNil() {
		return "nil"
	}
	return v.array.String()
}
