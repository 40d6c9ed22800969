package ggml

import (
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/storage/quant"
)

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

// A QuantizeOption changes how [QuantizeChunk] works.
type QuantizeOption func(*quantizeConfig)

type quantizeConfig struct{ importance []float32 }

// ImportanceMatrix says how much an error in each column matters, usually the
// mean square of the activations that the column multiplies. It has one finite,
// non-negative entry for each value in a row; nil means none. Some types need
// one: see [QuantizeRequiresImatrix].
func ImportanceMatrix(weights []float32) QuantizeOption {
	return func(c *quantizeConfig) { c.importance = weights }
}

// QuantizeChunk converts the first nRows rows of src, of nPerRow values each,
// to type t, which is a block format, F32, F16 or BF16. Rows are converted in
// parallel, and the result can be given to [Tensor.SetData].
//
// A row must be a whole number of blocks ([ErrShape]). A block format refuses
// NaN, infinities and values that overflow its scales ([ErrUnsupported]).
//
// ggmlR: ggml_quantize_chunk.
func QuantizeChunk(t Type, src []float32, nRows, nPerRow int, opts ...QuantizeOption) ([]byte, error) {
	data, err := quant.Encode(t.c(), src, nRows, nPerRow, configure(quantizeConfig{}, opts).importance)
	return data, newError(err)
}

// Quantize is [QuantizeChunk] with the importance matrix, or nil, as an argument.
//
// ggmlR: quantize_q4_0 and the rest of that family.
func (t Type) Quantize(src []float32, nRows, nPerRow int, imatrix []float32) ([]byte, error) {
	return QuantizeChunk(t, src, nRows, nPerRow, ImportanceMatrix(imatrix))
}

// QuantizeRowRef converts the first n values of src with t's reference
// quantizer, which takes no importance matrix. IQ1_S, IQ1_M, IQ2_XXS and IQ2_XS
// have none. The limits of [QuantizeChunk] apply.
//
// ggmlR: quantize_row_q4_0_ref and the rest of that family.
func (t Type) QuantizeRowRef(src []float32, n int) ([]byte, error) {
	data, err := quant.EncodeReference(t.c(), src, n)
	return data, newError(err)
}

// DequantizeRow decodes the first n values, a whole number of blocks, of data.
// t is F32, F16, BF16 or any block format but Q8_1.
//
// ggmlR: dequantize_row_q4_0 and the rest of that family.
func (t Type) DequantizeRow(data []byte, n int) ([]float32, error) {
	if err := quant.CheckEncoded(t.c(), data, n); err != nil {
		return nil, newError(err)
	}
	values, err := room.Make[float32](n)
	if err != nil {
		return nil, newError(err)
	}
	return values, t.DequantizeRowInto(values, data)
}

// DequantizeRowInto is [Type.DequantizeRow] for len(dst) values, without allocating.
func (t Type) DequantizeRowInto(dst []float32, data []byte) error {
	return newError(quant.Decode(t.c(), dst, data))
}

// QuantizeRequiresImatrix reports whether quantizing to t takes an [ImportanceMatrix].
//
// ggmlR: ggml_quantize_requires_imatrix.
func QuantizeRequiresImatrix(t Type) bool { return t.c().NeedsWeights() }

// QuantizeInit builds the search tables of an IQ type now, which can take
// seconds, instead of when it is first quantized to. Other types have none.
//
// ggmlR: ggml_quantize_init, iq2xs_init_impl and iq3xs_init_impl.
func QuantizeInit(t Type) error {
	if !t.c().Valid() {
		return newError(fault.New(ErrType, "%d is not a tensor type", int(t)))
	}
	capi.QuantizeInit(t.c())
	return nil
}

// QuantizeFree releases the search tables of all IQ types. It is safe while
// other goroutines quantize: the tables are built again when they are needed.
//
// ggmlR: ggml_quantize_free, iq2xs_free_impl and iq3xs_free_impl.
func QuantizeFree() { capi.QuantizeFree() }

// BlockInfo describes how a type stores its values.
type BlockInfo struct {
	TypeName    string
	TypeSize    int // bytes in a block
	BlockSize   int // values in a block
	IsQuantized bool
}

// QuantBlockInfo describes the blocks of t.
//
// ggmlR: ggml_quant_block_info.
func QuantBlockInfo(t Type) BlockInfo {
	return BlockInfo{t.String(), t.Size(), t.BlckSize(), t.IsQuantized()}
}

// FtypeToType returns the type of most weights in a model whose file type is
// ftype, in the numbering of ggml's enum ggml_ftype. That is not the numbering
// of a GGUF file's general.file_type, from which it differs above 10.
//
// ggmlR: ggml_ftype_to_ggml_type.
func FtypeToType(ftype int) (Type, error) {
	t := capi.FileTypeToType(int32(ftype))
	if !t.Valid() || int(int32(ftype)) != ftype {
		return 0, newError(fault.New(ErrType, "file type %d stands for no single tensor type", ftype))
	}
	return Type(t), nil
}
