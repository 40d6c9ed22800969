package accel

/*
#include "custom.h"
*/
import "C"

import (
	"runtime"
	"unsafe"
)

// This file runs a kernel outside any graph, for the tests, which cannot use cgo.

type kind = C.enum_gg_custom_kind

const (
	kindSpMM           kind = C.GG_CUSTOM_SPMM
	kindSDDMM          kind = C.GG_CUSTOM_SDDMM
	kindGather         kind = C.GG_CUSTOM_GATHER
	kindCSRToDense     kind = C.GG_CUSTOM_CSR_TO_DENSE
	kindCSRSample      kind = C.GG_CUSTOM_CSR_SAMPLE
	kindDropout        kind = C.GG_CUSTOM_DROPOUT
	kindConvBackInput  kind = C.GG_CUSTOM_CONV_2D_BACK_INPUT
	kindConvBackKernel kind = C.GG_CUSTOM_CONV_2D_BACK_KERNEL
)

// An operand is a contiguous tensor of four-byte elements in Go memory.
type operand struct {
	data unsafe.Pointer
	ne   []int
}

func operandOf[T float32 | int32](data []T, ne ...int) operand {
	if len(ne) == 0 {
		ne = []int{len(data)}
	}
	return operand{unsafe.Pointer(unsafe.SliceData(data)), ne}
}

func (o operand) tensor(pins *runtime.Pinner) *C.struct_ggml_tensor {
	t := &C.struct_ggml_tensor{data: o.data}
	stride := 4
	for i, n := range append(o.ne, 1, 1, 1)[:4] {
		t.ne[i], t.nb[i] = C.int64_t(n), C.size_t(stride)
		stride *= n
	}
	pins.Pin(t)
	pins.Pin(o.data)
	return t
}

// A standalone is a node that belongs to no graph.
type standalone struct {
	kind kind
	args []int32
	src  []operand
}

// compute does the part of thread ith of nth, writing into dst.
func (s standalone) compute(level Level, dst operand, ith, nth int) {
	var pins runtime.Pinner
	defer pins.Unpin()
	node := dst.tensor(&pins)
	node.op = C.GGML_OP_CUSTOM
	node.op_params[C.GG_CUSTOM_MAGIC_WORD] = C.GG_CUSTOM_MAGIC
	node.op_params[C.GG_CUSTOM_KIND_WORD] = C.int32_t(s.kind)
	for i, arg := range s.args {
		node.op_params[C.GG_CUSTOM_ARG_WORD+i] = C.int32_t(arg)
	}
	for i, src := range s.src {
		node.src[i] = src.tensor(&pins)
	}
	C.gg_custom_compute_at(C.enum_gg_level(level), node, C.int(ith), C.int(nth))
}
