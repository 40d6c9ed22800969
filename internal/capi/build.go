package capi

/*
#cgo noescape gg_build
#cgo nocallback gg_build
#include "build.h"
*/
import "C"

import (
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
)

// MaxOperands is the most tensors that a builder takes.
const MaxOperands = C.GG_MAX_OPERANDS

// BuiltNode is the node that a builder made. Src and ViewOf hold operand
// numbers, -1 for none, and -2 for the node itself.
type BuiltNode struct {
	Desc   Desc
	Src    [MaxOperands]int8
	ViewOf int8
}

// BuildNode runs ggml's builder for the ops.Fn fn. custom is the kernel of the binding's own nodes.
func BuildNode(fn int, in *[MaxOperands]*Desc, ints *[10]int, floats *[6]float32, custom unsafe.Pointer) (BuiltNode, error) {
	b := C.struct_gg_build{fn: C.int32_t(fn), custom_func: custom}
	for k, d := range in {
		if d != nil {
			b.present |= 1 << k
			b.operands[k] = *d.c()
		}
	}
	*(*[10]int)(unsafe.Pointer(&b.ints)) = *ints
	*(*[6]float32)(unsafe.Pointer(&b.floats)) = *floats
	if !C.gg_build(&b) {
		failure := b.failure
		return BuiltNode{}, aborted(fault.ErrShape, &failure)
	}
	return BuiltNode{
		Desc:   *(*Desc)(unsafe.Pointer(&b.node)),
		Src:    *(*[MaxOperands]int8)(unsafe.Pointer(&b.src)),
		ViewOf: int8(b.view_of),
	}, nil
}

// OpInfo is what the linked ggml says of one kind of node.
type OpInfo struct {
	Number     int32
	Symbol     string
	CanInplace bool
}

// LinkedOps returns the linked ggml's kinds of node, by name.
func LinkedOps() map[string]OpInfo {
	infos := map[string]OpInfo{}
	for op := range C.enum_ggml_op(C.GGML_OP_COUNT) {
		infos[C.GoString(C.ggml_op_name(op))] = OpInfo{int32(op), C.GoString(C.ggml_op_symbol(op)), bool(C.ggml_op_can_inplace(op))}
	}
	return infos
}

// UnaryOpName returns ggml's name for a unary op, or "" if there is none.
func UnaryOpName(op int) string {
	if op < 0 || op >= C.GGML_UNARY_OP_COUNT {
		return ""
	}
	return C.GoString(C.ggml_unary_op_name(C.enum_ggml_unary_op(op)))
}

// GluOpName returns ggml's name for a gated unit, or "" if there is none.
func GluOpName(op int) string {
	if op < 0 || op >= C.GGML_GLU_OP_COUNT {
		return ""
	}
	return C.GoString(C.ggml_glu_op_name(C.enum_ggml_glu_op(op)))
}
