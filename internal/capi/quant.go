package capi

/*
#include <ggml.h>
#include "guard.h"

// ggml exports these two, but leaves them out of its headers and type traits.
void quantize_row_q8_K_ref(const float * src, void * dst, int64_t n);
void dequantize_row_q8_K(const void * src, float * dst, int64_t n);

static ggml_from_float_t gg_encoder(enum ggml_type type) {
    return type == GGML_TYPE_Q8_K ? quantize_row_q8_K_ref : ggml_get_type_traits(type)->from_float_ref;
}

static ggml_to_float_t gg_decoder(enum ggml_type type) {
    return type == GGML_TYPE_Q8_K ? dequantize_row_q8_K : ggml_get_type_traits(type)->to_float;
}

struct gg_quantize_job {
    enum ggml_type type;
    bool           reference;
    const float *  src;
    const float *  weights;
    void *         dst;
    int64_t        rows, cols;
};

static void gg_quantize_run(void * arg) {
    const struct gg_quantize_job * job = arg;
    if (job->reference) {
        ggml_quantize_init(job->type);
        gg_encoder(job->type)(job->src, job->dst, job->rows * job->cols);
    } else {
        ggml_quantize_chunk(job->type, job->src, job->dst, 0, job->rows, job->cols, job->weights);
    }
}

static bool gg_quantize(enum ggml_type type, bool reference, const float * src, const float * weights,
                        void * dst, int64_t rows, int64_t cols, struct gg_abort * out) {
    struct gg_quantize_job job = { type, reference, src, weights, dst, rows, cols };
    return gg_guarded(gg_quantize_run, &job, out);
}

static void gg_dequantize(enum ggml_type type, const void * src, float * dst, int64_t n) {
    gg_decoder(type)(src, dst, n);
}

struct gg_ftype_job {
    enum ggml_ftype ftype;
    enum ggml_type  type;
};

static void gg_ftype_run(void * arg) {
    struct gg_ftype_job * job = arg;
    job->type = ggml_ftype_to_ggml_type(job->ftype);
}

static int gg_ftype_to_type(int ftype) {
    struct gg_ftype_job job = { .ftype = (enum ggml_ftype) ftype };
    struct gg_abort     ignored;
    return gg_guarded(gg_ftype_run, &job, &ignored) ? (int) job.type : -1;
}
*/
import "C"

import (
	"sync"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
)

// The block formats that the quantizers treat apart from the rest.
const (
	Q8_1  Type = C.GGML_TYPE_Q8_1
	Q8_K  Type = C.GGML_TYPE_Q8_K
	MXFP4 Type = C.GGML_TYPE_MXFP4
)

// searchTables is read-held while a quantizer uses ggml's global IQ search
// tables, which ggml builds under its own lock but frees under a user's feet.
var searchTables sync.RWMutex

// HasReference reports whether the valid type t has a reference quantizer.
func (t Type) HasReference() bool { return C.gg_encoder(C.enum_ggml_type(t)) != nil }

// HasDecoder reports whether ggml converts the valid type t to float32.
func (t Type) HasDecoder() bool { return C.gg_decoder(C.enum_ggml_type(t)) != nil }

// NeedsWeights reports whether quantizing to t takes an importance matrix.
func (t Type) NeedsWeights() bool { return bool(C.ggml_quantize_requires_imatrix(C.enum_ggml_type(t))) }

// QuantizeInit builds t's search tables, if it has any.
func QuantizeInit(t Type) {
	searchTables.RLock()
	defer searchTables.RUnlock()
	C.ggml_quantize_init(C.enum_ggml_type(t))
}

// QuantizeFree frees all search tables once no quantizer is running.
func QuantizeFree() {
	searchTables.Lock()
	defer searchTables.Unlock()
	C.ggml_quantize_free()
}

// Quantize encodes src, whole rows of cols values, into dst: with the reference
// quantizer if asked, and otherwise with ggml_quantize_chunk. weights may be nil.
func Quantize(t Type, reference bool, dst []byte, src []float32, cols int, weights []float32) error {
	searchTables.RLock()
	defer searchTables.RUnlock()
	var a C.struct_gg_abort
	if !C.gg_quantize(C.enum_ggml_type(t), C.bool(reference), (*C.float)(&src[0]), (*C.float)(unsafe.SliceData(weights)),
		unsafe.Pointer(&dst[0]), C.int64_t(len(src)/cols), C.int64_t(cols), &a) {
		return aborted(fault.ErrUnsupported, &a)
	}
	return nil
}

// Dequantize fills dst, a whole number of blocks, from src.
func Dequantize(t Type, dst []float32, src []byte) {
	C.gg_dequantize(C.enum_ggml_type(t), unsafe.Pointer(&src[0]), (*C.float)(&dst[0]), C.int64_t(len(dst)))
}

// FileTypeToType returns the type of the weights under a ggml_ftype, or an
// invalid type if there is no single one.
func FileTypeToType(ftype int32) Type { return Type(C.gg_ftype_to_type(C.int(ftype))) }
