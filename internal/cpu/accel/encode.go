package accel

/*
#cgo noescape gg_encode
#cgo nocallback gg_encode
#cgo noescape gg_find_magnitudes
#cgo nocallback gg_find_magnitudes
#include "loops.h"
#include "weights.h"

static void gg_encode(gg_encoder encode, const float * from, void * to, int64_t n) { encode(from, to, n); }

static struct gg_magnitudes gg_find_magnitudes(enum gg_level level, const float * x, int64_t n) {
    return GG_FOR_LEVEL(gg_loops, level)->magnitudes(x, n);
}
*/
import "C"

import "unsafe"

// Magnitudes returns the least magnitude of the values that are not zero, or infinity
// if all are, and the greatest, which is NaN if any value is.
func Magnitudes(values []float32) (least, most float32) {
	m := C.gg_find_magnitudes(C.enum_gg_level(Best()), (*C.float)(unsafe.SliceData(values)), C.int64_t(len(values)))
	return float32(m.least), float32(m.most)
}

// An Encoder converts whole blocks of finite values to the bytes that ggml_quantize_chunk gives without an importance matrix.
type Encoder func(dst []byte, src []float32)

// EncoderOf returns the encoder of a valid ggml_type, or nil if this processor has none.
func EncoderOf(typ int32) Encoder {
	if typ == C.GGML_TYPE_IQ4_NL { // only ggml's reference quantizer is matched, and the other searches further
		return nil
	}
	encode := C.gg_encoder_of(C.enum_ggml_type(typ), C.enum_gg_level(Best()))
	if encode == nil {
		return nil
	}
	return func(dst []byte, src []float32) {
		C.gg_encode(encode, (*C.float)(unsafe.SliceData(src)), unsafe.Pointer(unsafe.SliceData(dst)), C.int64_t(len(src)))
	}
}
