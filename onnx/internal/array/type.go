package array

import (
	"fmt"
	"reflect"
)

// Type is an element type, numbered as ONNX numbers it.
type Type int32

// The types that an array can hold; Undefined, where a model declares none; and String, which none holds.
const (
	Undefined Type = 0
	Float32   Type = 1
	Uint8     Type = 2
	Int8      Type = 3
	Uint16    Type = 4
	Int16     Type = 5
	Int32     Type = 6
	Int64     Type = 7
	String    Type = 8
	Bool      Type = 9
	Float16   Type = 10
	Float64   Type = 11
	Uint32    Type = 12
	Uint64    Type = 13
	BFloat16  Type = 16
)

// Sequence is the type of a list of arrays, which has no number in ONNX.
const Sequence Type = -1

// types has every type of ONNX. Those of size 0 can only be named.
var types = [...]struct {
	name string
	size int
}{
	{"undefined", 0}, {"float32", 4}, {"uint8", 1}, {"int8", 1}, {"uint16", 2}, {"int16", 2}, {"int32", 4},
	{"int64", 8}, {"string", 0}, {"bool", 1}, {"float16", 2}, {"float64", 8}, {"uint32", 4}, {"uint64", 8},
	{"complex64", 0}, {"complex128", 0}, {"bfloat16", 2}, {"float8e4m3fn", 0}, {"float8e4m3fnuz", 0},
	{"float8e5m2", 0}, {"float8e5m2fnuz", 0}, {"uint4", 0}, {"int4", 0}, {"float4e2m1", 0}, {"float8e8m0", 0},
	{"uint2", 0}, {"int2", 0},
}

func (t Type) named() bool { return t >= 0 && int(t) < len(types) }

func (t Type) String() string {
	if t == Sequence {
		return "sequence"
	}
	if !t.named() {
		return fmt.Sprintf("type(%d)", int32(t))
	}
	return types[t].name
}

// Size returns the bytes of one element, or 0 if no array can hold the type.
func (t Type) Size() int {
	if !t.named() {
		return 0
	}
	return types[t].size
}

// IsHalf reports whether t is one of the two 16-bit floats.
func (t Type) IsHalf() bool { return t == Float16 || t == BFloat16 }

// IsFloat reports whether t is a float of any width.
func (t Type) IsFloat() bool { return t == Float32 || t == Float64 || t.IsHalf() }

// IsInteger reports whether t is an integer, with or without a sign.
func (t Type) IsInteger() bool { return t.Size() > 0 && t != Bool && !t.IsFloat() }

// Integer is the set of Go's integers that an array can hold.
type Integer interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Float is the set of Go's floats.
type Float interface{ ~float32 | ~float64 }

// Number is the set of Go types through which elements are read. A bool is a
// uint8 that is 0 or 1, and a 16-bit float is its bits in a uint16.
type Number interface{ Integer | Float }

// Element is a [Number], a bool, or an int, which is an int64.
type Element interface{ Number | ~bool | ~int }

var typeOfKind = [...]Type{
	reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64,
	reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64,
	reflect.Float32: Float32, reflect.Float64: Float64, reflect.Bool: Bool, reflect.Int: Int64,
}

// TypeOf returns the element type that T is.
func TypeOf[T Element]() Type { return typeOfKind[reflect.TypeFor[T]().Kind()] }
