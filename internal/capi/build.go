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

// Self stands in Effect.Src for the node itself, which ggml makes the second source of a cast.
const Self = C.GG_SELF

// Node describes a graph node: its result, and what it does with its operands.
type Node struct {
	Desc Desc
	Effect
}

// Effect is what a node does with its operands, which it numbers in the order of its op's arguments.
type Effect struct {
	// Src gives, for each of ggml's source slots, an operand, Self, or -1.
	Src [MaxOperands]int8

	// Writes has bit i set if running the node changes operand i.
	Writes uint8

	// ViewOf is the operand whose memory the result shares, or -1.
	ViewOf int8

	// IndexOf is the operand whose entries must lie in [0, IndexLimit), or -1.
	IndexOf    int8
	IndexLimit int

	// Offset is the distance in bytes from the start of operand ViewOf.
	Offset int

	// Bound, if positive, says that the result's entries lie in [0, Bound).
	Bound int
}

// LeafEffect returns the effect of a node without operands.
func LeafEffect() Effect {
	return Effect{Src: [...]int8{-1, -1, -1, -1, -1}, ViewOf: -1, IndexOf: -1}
}

// BuildNode runs ggml's builder for the ops.Fn fn, which tells the Desc, Src and ViewOf of the node.
// custom is the kernel of the binding's own nodes.
func BuildNode(fn int, in *[MaxOperands]*Desc, ints *[10]int, floats *[6]float32, custom unsafe.Pointer) (Node, error) {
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
		return Node{}, aborted(fault.ErrShape, &failure)
	}
	return Node{
		Desc:   *(*Desc)(unsafe.Pointer(&b.node)),
		Effect: Effect{Src: *(*[MaxOperands]int8)(unsafe.Pointer(&b.src)), ViewOf: int8(b.view_of), IndexOf: -1},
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
