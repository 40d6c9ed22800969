package plan

/*
#cgo pkg-config: ../../../third_party/ggml/link.pc
#include "../../../internal/abi/abi.h"
#include "../../../internal/abi/custom_op.h"
*/
import "C"

import (
	"math"
	"slices"
	"unsafe"

	"github.com/ggml/ggml/cuda/internal/kernels"
	_ "github.com/ggml/ggml/internal/abi" // for abi.h and custom_op.h
	"github.com/ggml/ggml/internal/capi"
)

// ReadGraph appends to nodes those of a ggml_cgraph that do any work.
func ReadGraph(nodes []Node, cgraph unsafe.Pointer) []Node {
	graph := (*C.struct_ggml_cgraph)(cgraph)
	all := unsafe.Slice(C.ggml_graph_nodes(graph), C.ggml_graph_n_nodes(graph))
	unread := unreadNodes(all)
	var last *C.struct_ggml_tensor
	for _, t := range all {
		if isView(t) || t.flags&C.GGML_TENSOR_FLAG_COMPUTE == 0 || unread[t] {
			continue
		}
		if isTransient(last) {
			uses := 0
			for _, src := range t.src {
				uses += flag(src == last)
			}
			nodes[len(nodes)-1].Fusible = uses == 1
		}
		nodes = append(nodes, Node{})
		nodes[len(nodes)-1].read(t)
		last = t
	}
	return nodes
}

func isTransient(t *C.struct_ggml_tensor) bool {
	return t != nil && t.flags&C.GG_FLAG_TRANSIENT != 0 && t.view_src == nil
}

// unreadNodes finds the nodes that only lend their shape to a FILL, such as a
// loss of which just the gradients are wanted, and those that only feed them.
// Indices stay, since they may be checked between two parts of a graph.
func unreadNodes(nodes []*C.struct_ggml_tensor) (unread map[*C.struct_ggml_tensor]bool) {
	for _, t := range slices.Backward(nodes) {
		if !unread[t] && (t.op != C.GGML_OP_FILL || t.view_src != nil) {
			continue
		}
		for _, src := range t.src {
			if isTransient(src) && src._type == C.GGML_TYPE_F32 {
				if unread == nil {
					unread = make(map[*C.struct_ggml_tensor]bool)
				}
				unread[src] = true
			}
		}
	}
	return unread
}

// SupportsTensor is Supports for a ggml_tensor.
func SupportsTensor(tensor unsafe.Pointer, target Target) bool {
	t := (*C.struct_ggml_tensor)(tensor)
	var n Node
	n.read(t)
	return isView(t) || Supports(&n, target)
}

func isView(t *C.struct_ggml_tensor) bool {
	switch t.op {
	case C.GGML_OP_NONE, C.GGML_OP_VIEW, C.GGML_OP_RESHAPE, C.GGML_OP_PERMUTE, C.GGML_OP_TRANSPOSE:
		return true
	}
	return false
}

func (n *Node) read(t *C.struct_ggml_tensor) {
	n.Tensor.read(t)
	n.Op = int32(t.op)
	n.Params = *(*[16]int32)(unsafe.Pointer(&t.op_params))
	for i := range n.Src {
		if t.src[i] != nil {
			n.Src[i].read(t.src[i])
		}
	}
}

func (t *Tensor) read(from *C.struct_ggml_tensor) {
	t.Type, t.Addr = capi.Type(from._type), uintptr(from.data)
	for i := range t.Ne {
		t.Ne[i], t.Nb[i] = int(from.ne[i]), int(from.nb[i])
	}
}

func opName(n *Node) string { return C.GoString(C.ggml_op_name(C.enum_ggml_op(n.Op))) }

func ruleFor(n *Node) rule {
	switch n.Op {
	case C.GGML_OP_UNARY:
		return unaryRules[n.Params[0]]
	case C.GGML_OP_GLU:
		return gluRules[n.Params[0]]
	case C.GGML_OP_CUSTOM:
		if n.Params[C.GG_CUSTOM_MAGIC_WORD] != C.GG_CUSTOM_MAGIC {
			return nil
		}
		return customRules[n.Params[C.GG_CUSTOM_KIND_WORD]]
	}
	return rules[n.Op]
}

// Numbers that the rules need from the headers.
const (
	customArgs = C.GG_CUSTOM_ARG_WORD
	poolMax    = C.GGML_OP_POOL_MAX
	ropeNormal = C.GGML_ROPE_TYPE_NORMAL
	ropeNeoX   = C.GGML_ROPE_TYPE_NEOX
)

// yarnRamp returns the pairs between which YaRN blends its two frequencies.
func yarnRamp(dims, trainedLength int, base, betaFast, betaSlow float32) (low, high float32) {
	var ends [2]C.float
	C.ggml_rope_yarn_corr_dims(C.int(dims), C.int(trainedLength), C.float(base), C.float(betaFast), C.float(betaSlow), &ends[0])
	return float32(ends[0]), float32(ends[1])
}

var rules = map[int32]rule{
	C.GGML_OP_ADD:        binary(kernels.Add),
	C.GGML_OP_ADD1:       binary(kernels.Add),
	C.GGML_OP_SUB:        binary(kernels.Sub),
	C.GGML_OP_MUL:        binary(kernels.Mul),
	C.GGML_OP_DIV:        binary(kernels.Div),
	C.GGML_OP_SQR:        unary(kernels.Sqr),
	C.GGML_OP_SQRT:       unary(kernels.Sqrt),
	C.GGML_OP_LOG:        unary(kernels.Log),
	C.GGML_OP_SIN:        unary(kernels.Sin),
	C.GGML_OP_COS:        unary(kernels.Cos),
	C.GGML_OP_SCALE:      unaryWithArgs(kernels.Affine),
	C.GGML_OP_CLAMP:      unaryWithArgs(kernels.Clamp),
	C.GGML_OP_LEAKY_RELU: unaryWithArgs(kernels.LeakyRelu),
	C.GGML_OP_REPEAT:     unary(kernels.Identity),
	C.GGML_OP_SILU_BACK:  siluBack,
	C.GGML_OP_FILL:       fill,
	C.GGML_OP_ARANGE:     arange,

	C.GGML_OP_DUP:            duplicate,
	C.GGML_OP_CPY:            duplicate,
	C.GGML_OP_CONT:           duplicate,
	C.GGML_OP_CONCAT:         concat,
	C.GGML_OP_PAD:            pad,
	C.GGML_OP_ACC:            accumulate,
	C.GGML_OP_SET:            set,
	C.GGML_OP_GET_ROWS:       getRows,
	C.GGML_OP_GET_ROWS_BACK:  getRowsBack,
	C.GGML_OP_SET_ROWS:       setRows,
	C.GGML_OP_DIAG_MASK_INF:  diagMask(float32(math.Inf(-1))),
	C.GGML_OP_DIAG_MASK_ZERO: diagMask(0),

	C.GGML_OP_SUM:         sum,
	C.GGML_OP_SUM_ROWS:    sum,
	C.GGML_OP_REPEAT_BACK: sum,
	C.GGML_OP_MEAN:        mean,
	C.GGML_OP_ARGMAX:      byRows("argmax", 1),
	C.GGML_OP_COUNT_EQUAL: countEqual,

	C.GGML_OP_NORM:               byRows("layer_norm", 1),
	C.GGML_OP_RMS_NORM:           byRows("rms_norm", 1),
	C.GGML_OP_L2_NORM:            byRows("l2_norm", 1),
	C.GGML_OP_RMS_NORM_BACK:      byRows("rms_norm_back", 2),
	C.GGML_OP_GROUP_NORM:         groupNorm,
	C.GGML_OP_SOFT_MAX:           softMax,
	C.GGML_OP_SOFT_MAX_BACK:      byRows("soft_max_back", 2),
	C.GGML_OP_CROSS_ENTROPY_LOSS: crossEntropy,

	C.GGML_OP_MUL_MAT:        mulMat,
	C.GGML_OP_OUT_PROD:       outProd,
	C.GGML_OP_ROPE:           rope(1),
	C.GGML_OP_ROPE_BACK:      rope(-1),
	C.GGML_OP_FLASH_ATTN_EXT: attention,

	C.GGML_OP_CONV_2D:      conv2D,
	C.GGML_OP_IM2COL:       im2col,
	C.GGML_OP_IM2COL_BACK:  im2colBack,
	C.GGML_OP_POOL_1D:      pool1D,
	C.GGML_OP_POOL_2D:      pool2D,
	C.GGML_OP_POOL_2D_BACK: pool2DBack,

	C.GGML_OP_OPT_STEP_ADAMW: optimizerStep("adamw", 2),
	C.GGML_OP_OPT_STEP_SGD:   optimizerStep("sgd", 0),
}

var unaryRules = map[int32]rule{
	C.GGML_UNARY_OP_ABS:         unary(kernels.Abs),
	C.GGML_UNARY_OP_SGN:         unary(kernels.Sgn),
	C.GGML_UNARY_OP_NEG:         unary(kernels.Neg),
	C.GGML_UNARY_OP_STEP:        unary(kernels.Step),
	C.GGML_UNARY_OP_TANH:        unary(kernels.Tanh),
	C.GGML_UNARY_OP_ELU:         unary(kernels.Elu),
	C.GGML_UNARY_OP_RELU:        unary(kernels.Relu),
	C.GGML_UNARY_OP_SIGMOID:     unary(kernels.Sigmoid),
	C.GGML_UNARY_OP_GELU:        unary(kernels.Gelu),
	C.GGML_UNARY_OP_GELU_QUICK:  unary(kernels.GeluQuick),
	C.GGML_UNARY_OP_GELU_ERF:    unary(kernels.GeluErf),
	C.GGML_UNARY_OP_SILU:        unary(kernels.Silu),
	C.GGML_UNARY_OP_HARDSWISH:   unary(kernels.HardSwish),
	C.GGML_UNARY_OP_HARDSIGMOID: unary(kernels.HardSigmoid),
	C.GGML_UNARY_OP_EXP:         unary(kernels.Exp),
	C.GGML_UNARY_OP_EXPM1:       unary(kernels.Expm1),
	C.GGML_UNARY_OP_SOFTPLUS:    unary(kernels.Softplus),
	C.GGML_UNARY_OP_FLOOR:       unary(kernels.Floor),
	C.GGML_UNARY_OP_CEIL:        unary(kernels.Ceil),
	C.GGML_UNARY_OP_ROUND:       unary(kernels.Round),
	C.GGML_UNARY_OP_TRUNC:       unary(kernels.Trunc),
}

var gluRules = map[int32]rule{
	C.GGML_GLU_OP_REGLU:       gated(kernels.Relu, kernels.Identity),
	C.GGML_GLU_OP_GEGLU:       gated(kernels.Gelu, kernels.Identity),
	C.GGML_GLU_OP_GEGLU_ERF:   gated(kernels.GeluErf, kernels.Identity),
	C.GGML_GLU_OP_GEGLU_QUICK: gated(kernels.GeluQuick, kernels.Identity),
	C.GGML_GLU_OP_SWIGLU:      gated(kernels.Silu, kernels.Identity),
	C.GGML_GLU_OP_SWIGLU_OAI:  gated(kernels.OAIGate, kernels.OAILinear),
}

var customRules = map[int32]rule{
	C.GG_CUSTOM_SPMM:                spmm,
	C.GG_CUSTOM_SDDMM:               sddmm,
	C.GG_CUSTOM_GATHER:              gather,
	C.GG_CUSTOM_CSR_TO_DENSE:        csrToDense,
	C.GG_CUSTOM_CSR_SAMPLE:          csrSample,
	C.GG_CUSTOM_DROPOUT:             dropout,
	C.GG_CUSTOM_CONV_2D_BACK_INPUT:  conv2DBackInput,
	C.GG_CUSTOM_CONV_2D_BACK_KERNEL: conv2DBackKernel,
}
