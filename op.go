package ggml

import (
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// Op is a kind of graph node. Its numbers are ggmlR's, and do not change with
// the version of ggml that is linked.
type Op int

// Name returns ggml's name for op, such as "MUL_MAT", or "" if there is no such
// op. It is ggmlR's ggml_op_name.
func (op Op) Name() string { return ops.Op(op).Name() }

// String is Name, with a number for an op that has none.
func (op Op) String() string { return ops.Op(op).String() }

// Symbol returns a short formula for op, such as "x+y", or "" if there is no
// such op. It is ggmlR's ggml_op_symbol.
func (op Op) Symbol() string { return ops.Op(op).Linked().Symbol }

// CanInplace reports whether an allocator may store op's result over an operand
// that nothing else reads. It is ggmlR's ggml_op_can_inplace.
func (op Op) CanInplace() bool { return ops.Op(op).Linked().CanInplace }

// UnaryOp is the function that an [OpUnary] node applies.
type UnaryOp int

// Name returns ggml's name for op, such as "RELU", or "" if there is no such op.
// It is ggmlR's ggml_unary_op_name.
func (op UnaryOp) Name() string { return capi.UnaryOpName(int(op)) }

// String is Name.
func (op UnaryOp) String() string { return op.Name() }

// GluOp is the activation of a gated linear unit: see [Context.Glu].
type GluOp int

// The gates, which are ggmlR's GGML_GLU_OP_* constants.
const (
	GluOpReglu      GluOp = iota // Relu
	GluOpGeglu                   // Gelu
	GluOpSwiglu                  // Silu
	GluOpSwigluOai               // that of [Context.SwigluOai], with alpha 1.702 and limit 7
	GluOpGegluErf                // GeluErf
	GluOpGegluQuick              // GeluQuick
)

// String returns ggml's name for op, such as "SWIGLU", or "" if there is no such op.
func (op GluOp) String() string { return capi.GluOpName(int(op)) }

// PoolOp says what [Context.Pool1D] and [Context.Pool2D] take from each window.
type PoolOp int

// The kinds of pooling, which are ggmlR's GGML_OP_POOL_MAX and GGML_OP_POOL_AVG.
const (
	OpPoolMax PoolOp = iota
	OpPoolAvg
)

// SortOrder is the direction of [Context.Argsort].
type SortOrder int

// The directions, which are ggmlR's GGML_SORT_ORDER_ASC and GGML_SORT_ORDER_DESC.
const (
	SortOrderAsc SortOrder = iota
	SortOrderDesc
)

// ScaleMode is the interpolation of [Context.Upscale].
type ScaleMode int

// The interpolations, which are ggmlR's GGML_SCALE_MODE_* constants.
const (
	ScaleModeNearest ScaleMode = iota
	ScaleModeBilinear
	ScaleModeBicubic
)
