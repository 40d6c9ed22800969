package ggml

import (
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/storage/quant"
)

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
