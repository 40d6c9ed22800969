package ggml

import (
	"encoding/binary"
	"math"

	"github.com/ggml/ggml/internal/base/fault"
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

// opParams is the words in which a ggml node keeps its scalar arguments.
type opParams = [16]int32

// Op returns the kind of node that makes t: OpNone for a leaf, or for a tensor that could not be made.
func (t *Tensor) Op() Op {
	n, err := t.resolve()
	if err != nil {
		return OpNone
	}
	return Op(n.fn.Op())
}

// OpDesc returns the name of t's op, or of its function where that is OpUnary or
// OpGlu. It is ggmlR's ggml_op_desc.
func (t *Tensor) OpDesc() string {
	function, _ := t.GetOpParamsI32(0) // a tensor that has failed is OpNone
	switch op := t.Op(); op {
	case OpUnary:
		return UnaryOp(function).Name()
	case OpGlu:
		return GluOp(function).String()
	default:
		return op.Name()
	}
}

// GetUnaryOp returns the function of an OpUnary node. It is ggmlR's ggml_get_unary_op.
func (t *Tensor) GetUnaryOp() (UnaryOp, error) {
	function, err := t.GetOpParamsI32(0)
	if op := t.Op(); err == nil && op != OpUnary {
		return 0, newError(fault.New(ErrUnsupported, "the tensor's op is %v, not UNARY", op), t)
	}
	return UnaryOp(function), err
}

// GetOpParams returns the 64 bytes in which ggml keeps the scalar arguments of
// t's op. It is ggmlR's ggml_get_op_params.
func (t *Tensor) GetOpParams() ([]byte, error) {
	params, err := t.opParams()
	if err != nil {
		return nil, newError(err, t)
	}
	return bytesOf(params[:]), nil
}

// GetOpParamsI32 returns word index, from 0 to 15, of [Tensor.GetOpParams]. It is
// ggmlR's ggml_get_op_params_i32.
func (t *Tensor) GetOpParamsI32(index int) (int32, error) {
	params, err := t.opParams()
	if err == nil {
		err = checkParamIndex(index)
	}
	if err != nil {
		return 0, newError(err, t)
	}
	return params[index], nil
}

// GetOpParamsF32 is [Tensor.GetOpParamsI32] for a word that holds a float. It is
// ggmlR's ggml_get_op_params_f32.
func (t *Tensor) GetOpParamsF32(index int) (float32, error) {
	word, err := t.GetOpParamsI32(index)
	return math.Float32frombits(uint32(word)), err
}

// SetOpParams replaces the bytes of [Tensor.GetOpParams], filling up with zeros.
// It is ggmlR's ggml_set_op_params.
//
// The new arguments are checked as the builder's were, and hold from the next
// compute on. Only floats that leave the shape alone can change, such as those
// of Scale, Clamp, Norm and SoftMaxExt: for an op with other arguments, and in a
// dynamic context, the result is ErrUnsupported. No other goroutine may use t meanwhile.
func (t *Tensor) SetOpParams(params []byte) error {
	return newError(t.editOpParams(func(p *opParams) error {
		if size := binary.Size(p); len(params) > size {
			return fault.New(ErrShape, "%d bytes of parameters, but a node holds %d", len(params), size)
		}
		*p = opParams{}
		copy(bytesOf(p[:]), params)
		return nil
	}), t)
}

// SetOpParamsI32 is [Tensor.SetOpParams] for word index, from 0 to 15. It is
// ggmlR's ggml_set_op_params_i32.
func (t *Tensor) SetOpParamsI32(index int, value int32) error {
	return newError(t.editOpParams(func(p *opParams) error {
		err := checkParamIndex(index)
		if err == nil {
			p[index] = value
		}
		return err
	}), t)
}

// SetOpParamsF32 is [Tensor.SetOpParamsI32] for a word that holds a float. It is
// ggmlR's ggml_set_op_params_f32.
func (t *Tensor) SetOpParamsF32(index int, value float32) error {
	return t.SetOpParamsI32(index, int32(math.Float32bits(value)))
}

func checkParamIndex(index int) error {
	if n := len(opParams{}); index < 0 || index >= n {
		return fault.New(ErrIndex, "a node has %d words of parameters, so there is no word %d", n, index)
	}
	return nil
}

func (t *Tensor) opParams() (params opParams, err error) {
	err = t.locked(func() error {
		params = t.current().desc.Params
		return nil
	})
	return params, err
}

func (t *Tensor) editOpParams(edit func(*opParams) error) error {
	return t.locked(func() error {
		if t.ctx.dyn != nil {
			return fault.New(ErrUnsupported, "in a dynamic context an op runs with the arguments that it was called with")
		}
		params := t.desc.Params
		if err := edit(&params); err != nil || params == t.desc.Params {
			return err
		}
		call := ops.Call{Fn: t.fn}
		for i, in := range t.in {
			if in != nil {
				call.In[i] = &in.desc
			}
		}
		if err := ops.Retune(&call, params); err != nil {
			return err
		}
		t.fn, t.args, t.desc.Params = call.Fn, call.Args, params
		t.ctx.moves++
		return nil
	})
}
