package ggml

import "github.com/ggml/ggml/internal/capi"

// Type is the element type of a tensor. The numbers are those of the GGUF format.
type Type int

// The tensor types (GGML_TYPE_F32 and so on). Those from TypeQ4_0 on, other
// than the integers, TypeF64 and TypeBF16, store a row as quantized blocks.
const (
	TypeF32     Type = 0
	TypeF16     Type = 1
	TypeQ4_0    Type = 2
	TypeQ4_1    Type = 3
	TypeQ5_0    Type = 6
	TypeQ5_1    Type = 7
	TypeQ8_0    Type = 8
	TypeQ8_1    Type = 9
	TypeQ2_K    Type = 10
	TypeQ3_K    Type = 11
	TypeQ4_K    Type = 12
	TypeQ5_K    Type = 13
	TypeQ6_K    Type = 14
	TypeQ8_K    Type = 15
	TypeIQ2_XXS Type = 16
	TypeIQ2_XS  Type = 17
	TypeIQ3_XXS Type = 18
	TypeIQ1_S   Type = 19
	TypeIQ4_NL  Type = 20
	TypeIQ3_S   Type = 21
	TypeIQ2_S   Type = 22
	TypeIQ4_XS  Type = 23
	TypeI8      Type = 24
	TypeI16     Type = 25
	TypeI32     Type = 26
	TypeI64     Type = 27
	TypeF64     Type = 28
	TypeIQ1_M   Type = 29
	TypeBF16    Type = 30
	TypeTQ1_0   Type = 34
	TypeTQ2_0   Type = 35
	TypeMXFP4   Type = 39
	TypeNVFP4   Type = 40
	TypeQ1_0    Type = 41
)

// c narrows t without letting a huge number wrap round to a valid type.
func (t Type) c() capi.Type { return capi.Type(min(max(t, -1), 1<<30)) }

// String returns ggml's name for the type, such as "q4_K" (ggml_type_name).
func (t Type) String() string { return t.c().String() }

// Size returns the bytes in one block, or 0 if t is no type (ggml_type_size).
func (t Type) Size() int { return t.c().Size() }

// BlckSize returns the elements in one block, which is 1 unless t is
// quantized, or 0 if t is no type (ggml_blck_size).
func (t Type) BlckSize() int { return t.c().BlockLen() }

// IsQuantized reports whether t stores rows as blocks (ggml_is_quantized).
func (t Type) IsQuantized() bool { return t.c().Quantized() }

func describe(t Type, shape [4]int) string { return t.String() + capi.Dims(shape) }
