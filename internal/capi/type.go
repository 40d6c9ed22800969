package capi

/*
#include <ggml.h>
*/
import "C"

import "strconv"

// Type is a ggml_type. Its numbers are fixed by the GGUF format.
type Type int32

// The types that are not block formats.
const (
	F32  Type = C.GGML_TYPE_F32
	F16  Type = C.GGML_TYPE_F16
	BF16 Type = C.GGML_TYPE_BF16
	F64  Type = C.GGML_TYPE_F64
	I8   Type = C.GGML_TYPE_I8
	I16  Type = C.GGML_TYPE_I16
	I32  Type = C.GGML_TYPE_I32
	I64  Type = C.GGML_TYPE_I64
)

type typeTraits struct {
	name           string
	size, blockLen int
	quantized      bool
}

var traitTable = func() (table [C.GGML_TYPE_COUNT]typeTraits) {
	for i := range table {
		if t := C.ggml_get_type_traits(C.enum_ggml_type(i)); t.blck_size > 0 {
			table[i] = typeTraits{C.GoString(t.type_name), int(t.type_size), int(t.blck_size), bool(t.is_quantized)}
		}
	}
	return table
}()

func (t Type) traits() *typeTraits {
	if t < 0 || int(t) >= len(traitTable) {
		return &typeTraits{}
	}
	return &traitTable[t]
}

// Valid reports whether the linked ggml knows t and has not retired it.
func (t Type) Valid() bool { return t.traits().blockLen > 0 }

// Size returns the bytes in one block, or 0 for an invalid type.
func (t Type) Size() int { return t.traits().size }

// BlockLen returns the elements in one block, or 0 for an invalid type.
func (t Type) BlockLen() int { return t.traits().blockLen }

// Quantized reports whether t is a block format.
func (t Type) Quantized() bool { return t.traits().quantized }

// RowSize returns the bytes that n elements of the valid type t take.
func (t Type) RowSize(n int) int { return n / t.BlockLen() * t.Size() }

// String returns ggml's name for t.
func (t Type) String() string {
	if !t.Valid() {
		return "type(" + strconv.Itoa(int(t)) + ")"
	}
	return t.traits().name
}
