package gguf

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"reflect"
	"strconv"
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
)

// Type is the type of a metadata value, numbered as in the file.
type Type uint32

// The types of metadata.
const (
	TypeUint8 Type = iota
	TypeInt8
	TypeUint16
	TypeInt16
	TypeUint32
	TypeInt32
	TypeFloat32
	TypeBool
	TypeString
	TypeArray
	TypeUint64
	TypeInt64
	TypeFloat64
)

// types gives each Type's Go counterpart and the least bytes that it takes.
var types = [...]struct {
	kind reflect.Kind
	size int
}{
	TypeUint8: {reflect.Uint8, 1}, TypeInt8: {reflect.Int8, 1},
	TypeUint16: {reflect.Uint16, 2}, TypeInt16: {reflect.Int16, 2},
	TypeUint32: {reflect.Uint32, 4}, TypeInt32: {reflect.Int32, 4},
	TypeUint64: {reflect.Uint64, 8}, TypeInt64: {reflect.Int64, 8},
	TypeFloat32: {reflect.Float32, 4}, TypeFloat64: {reflect.Float64, 8},
	TypeBool:   {reflect.Bool, 1},
	TypeString: {reflect.String, stringPrefix},
	TypeArray:  {reflect.Array, arrayPrefix},
}

const (
	stringPrefix = 8  // the length
	arrayPrefix  = 12 // the type and number of elements
)

var le = binary.LittleEndian

func (t Type) valid() bool { return int(t) < len(types) }

// String returns the name of the matching Go type, or "array".
func (t Type) String() string {
	if !t.valid() {
		return "type(" + strconv.Itoa(int(t)) + ")"
	}
	return types[t].kind.String()
}

// Scalar is the set of Go types that a value or an array's elements can have.
type Scalar interface {
	uint8 | int8 | uint16 | int16 | uint32 | int32 | uint64 | int64 | float32 | float64 | bool | string
}

func typeOf[T Scalar]() Type {
	t, kind := Type(0), reflect.TypeFor[T]().Kind()
	for types[t].kind != kind {
		t++
	}
	return t
}

// A Value is a number, a boolean, a string or an array. Values are immutable
// and can be compared with ==. The zero Value holds nothing: reading it or
// writing it to a file is an error.
type Value struct {
	typ Type
	raw string // as in the file, after the type; always well formed
}

// ValueOf returns a Value that holds x.
func ValueOf[T Scalar](x T) Value { return Value{typeOf[T](), string(appendScalars(nil, []T{x}))} }

// ArrayOf returns an array that holds a copy of xs.
func ArrayOf[T Scalar](xs []T) Value {
	return Value{TypeArray, string(appendScalars(arrayHeader(typeOf[T](), len(xs)), xs))}
}

// NestedArrayOf returns an array of arrays, whose element types may differ.
// The format allows these, but ggml and llama.cpp refuse a file that has one.
func NestedArrayOf(arrays ...Value) (Value, error) {
	raw := arrayHeader(TypeArray, len(arrays))
	for _, a := range arrays {
		if a.typ != TypeArray {
			return Value{}, a.mismatch("an array")
		}
		raw = append(raw, a.raw...)
	}
	return Value{TypeArray, string(raw)}, nil
}

func arrayHeader(elem Type, n int) []byte {
	return le.AppendUint64(le.AppendUint32(nil, uint32(elem)), uint64(n))
}

func appendString(b []byte, s string) []byte {
	return append(le.AppendUint64(b, uint64(len(s))), s...)
}

func appendScalars[T Scalar](b []byte, xs []T) []byte {
	if texts, ok := any(xs).([]string); ok {
		for _, s := range texts {
			b = appendString(b, s)
		}
		return b
	}
	b, _ = binary.Append(b, le, xs) // fails only for types outside Scalar
	return b
}

// decodeScalars fills xs from raw, which encodes len(xs) values of type T.
func decodeScalars[T Scalar](xs []T, raw string) {
	if texts, ok := any(xs).([]string); ok {
		for i := range texts {
			end := encodedLen(TypeString, raw)
			texts[i], raw = raw[stringPrefix:end], raw[end:]
		}
		return
	}
	_, _ = binary.Decode([]byte(raw), le, xs) // fails only for short input
}

// unsigned reads the little-endian number that fills raw.
func unsigned(raw string) uint64 {
	var b [8]byte
	copy(b[:], raw)
	return le.Uint64(b[:])
}

func signed(raw string) int {
	spare := 64 - 8*len(raw)
	return int(unsigned(raw)) << spare >> spare
}

// encodedLen returns the length of the value of type t that raw starts with.
func encodedLen(t Type, raw string) int {
	switch t {
	case TypeString:
		return stringPrefix + int(unsigned(raw[:stringPrefix]))
	case TypeArray:
		end := arrayPrefix
		for elem := range (Value{t, raw}).Elems() {
			end += len(elem.raw)
		}
		return end
	default:
		return types[t].size
	}
}

// Type returns the type of v.
func (v Value) Type() Type { return v.typ }

// ElemType returns the type of an array's elements, and of any other value its
// own type.
func (v Value) ElemType() Type {
	if v.typ != TypeArray {
		return v.typ
	}
	return Type(unsigned(v.raw[:4]))
}

// Len returns the number of elements in an array, and 0 for any other value.
func (v Value) Len() int {
	if v.typ != TypeArray {
		return 0
	}
	return int(unsigned(v.raw[4:arrayPrefix]))
}

// Elems iterates over the elements of an array. Any other value has none.
func (v Value) Elems() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		at, elem := arrayPrefix, v.ElemType()
		for range v.Len() {
			end := at + encodedLen(elem, v.raw[at:])
			if !yield(Value{elem, v.raw[at:end]}) {
				return
			}
			at = end
		}
	}
}

// TypeName returns v's type as Go would write it, such as "uint32" or "[512]string".
func (v Value) TypeName() string {
	switch {
	case v.raw == "":
		return "nothing"
	case v.typ == TypeArray:
		return fmt.Sprintf("[%d]%s", v.Len(), v.ElemType())
	default:
		return v.typ.String()
	}
}

func (v Value) mismatch(want string) error {
	return fault.New(fault.ErrType, "the value is %s, not %s", v.TypeName(), want)
}

// As returns v as a T, which must be exactly its type.
func As[T Scalar](v Value) (T, error) {
	var x [1]T
	if v.raw == "" || v.typ != typeOf[T]() {
		return x[0], v.mismatch(typeOf[T]().String())
	}
	decodeScalars(x[:], v.raw)
	return x[0], nil
}

// AsArray returns the elements of the array v. T must be exactly their type.
func AsArray[T Scalar](v Value) ([]T, error) {
	if v.typ != TypeArray || v.ElemType() != typeOf[T]() {
		return nil, v.mismatch("an array of " + typeOf[T]().String())
	}
	xs, err := room.Make[T](v.Len())
	if err != nil {
		return nil, err
	}
	decodeScalars(xs, v.raw[arrayPrefix:])
	return xs, nil
}

// Int returns an integer of any width and sign, if an int can hold it.
func (v Value) Int() (int, error) {
	switch v.typ {
	case TypeInt8, TypeInt16, TypeInt32, TypeInt64:
		return signed(v.raw), nil
	case TypeUint8, TypeUint16, TypeUint32, TypeUint64:
		if n := unsigned(v.raw); v.raw != "" && n <= math.MaxInt {
			return int(n), nil
		}
	}
	return 0, v.mismatch("an integer that fits an int")
}

// Float returns a number of any type as a float64.
func (v Value) Float() (float64, error) {
	bits := unsigned(v.raw)
	switch v.typ {
	case TypeFloat32:
		return float64(math.Float32frombits(uint32(bits))), nil
	case TypeFloat64:
		return math.Float64frombits(bits), nil
	case TypeUint64:
		return float64(bits), nil
	}
	n, err := v.Int()
	if err != nil {
		return 0, v.mismatch("a number")
	}
	return float64(n), nil
}

// String formats v on one line that is safe to print: strings are quoted, and
// long strings and arrays are cut short with an ellipsis.
func (v Value) String() string {
	const shownRunes, shownElems = 80, 6
	if v.raw == "" {
		return "<nothing>"
	}
	switch v.typ {
	case TypeBool:
		return strconv.FormatBool(v.raw[0] != 0)
	case TypeUint64:
		return strconv.FormatUint(unsigned(v.raw), 10)
	case TypeFloat32, TypeFloat64:
		x, _ := v.Float()
		return strconv.FormatFloat(x, 'g', -1, 8*len(v.raw))
	case TypeString:
		text, runes := v.raw[stringPrefix:], 0
		for i := range text {
			if runes++; runes > shownRunes {
				return strconv.Quote(text[:i]) + "..."
			}
		}
		return strconv.Quote(text)
	case TypeArray:
		var shown []string
		for elem := range v.Elems() {
			if len(shown) == shownElems {
				shown = append(shown, "...")
				break
			}
			shown = append(shown, elem.String())
		}
		return "[" + strings.Join(shown, ", ") + "]"
	default:
		n, _ := v.Int()
		return strconv.Itoa(n)
	}
}
