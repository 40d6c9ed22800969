package capi

/*
#include <ggml.h>
*/
import "C"

import "unsafe"

// ToHalf rounds src to the 16-bit type t, which is F16 or BF16.
func ToHalf(t Type, dst []uint16, src []float32) {
	from, to, n := (*C.float)(unsafe.SliceData(src)), unsafe.Pointer(unsafe.SliceData(dst)), C.int64_t(len(src))
	if t == F16 {
		C.ggml_fp32_to_fp16_row(from, (*C.ggml_fp16_t)(to), n)
	} else {
		C.ggml_fp32_to_bf16_row_ref(from, (*C.ggml_bf16_t)(to), n)
	}
}

// FromHalf widens src, of type F16 or BF16.
func FromHalf(t Type, dst []float32, src []uint16) {
	from, to, n := unsafe.Pointer(unsafe.SliceData(src)), (*C.float)(unsafe.SliceData(dst)), C.int64_t(len(src))
	if t == F16 {
		C.ggml_fp16_to_fp32_row((*C.ggml_fp16_t)(from), to, n)
	} else {
		C.ggml_bf16_to_fp32_row((*C.ggml_bf16_t)(from), to, n)
	}
}
