// Package lower turns operators into ordinary ggml ops, so that they run on any backend.
//
// A [Value] has ONNX's logical shape, of any rank, and strides into a contiguous
// F32 tensor. So transposing, slicing and broadcasting cost nothing until an op
// needs another layout. Whatever has no exact lowering is declined, and runs in Go.
package lower

import (
	"context"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// Builder adds the ops of one graph to a context without memory.
type Builder struct {
	c       *ggml.Context
	backend *ggml.Backend
	node    *ir.Node // the one being lowered
	feeds   []Feed
}

// NewBuilder returns a builder that makes its tensors in c, for a backend like the given one.
func NewBuilder(c *ggml.Context, backend *ggml.Backend) *Builder {
	return &Builder{c: c, backend: backend}
}

// Feeds returns the leaves that must be written before the graph runs.
func (b *Builder) Feeds() []Feed { return b.feeds }

// Use is what the rest of the graph does with a node's first result.
type Use struct {
	// AsFloat is set if it is only converted to a float, so that an integer need not be exact.
	AsFloat bool
}

// Pays reports whether a node whose operands are all on the host is better lowered than run
// there. Selecting and converting are not, as they would only add a copy. x is its first operand.
func Pays(m plain.Meaning, x *array.Array) bool {
	switch m.(type) {
	case plain.Reshape, plain.Slice, plain.Split, plain.Gather, plain.Concat, plain.Cast, plain.NaNTest:
		return false
	case plain.Dequantize, plain.IntegerProduct:
		return true
	}
	return x != nil && isReal(x.Type())
}

// holds reports whether F32 can stand for the type. Computing on 16-bit floats in F32 is what onnxruntime does too.
func holds(t array.Type) bool {
	return isReal(t) || t == array.Bool || t == array.Int8 || t == array.Uint8
}

func isReal(t array.Type) bool { return t == array.Float32 || t.IsHalf() }

// Lower returns the results of op, which means m for these operands, or nil if
// it is to run in Go. An absent operand is nil, and so may a result be that nothing reads.
func (b *Builder) Lower(ctx context.Context, op *plain.Op, m plain.Meaning, in []*Value, use Use) []*Value {
	n := op.Node
	b.node = n
	if _, joins := m.(plain.Concat); !joins && (len(in) == 0 || in[0] == nil || in[0].len() == 0) {
		return nil
	}
	var out []*Value
	if data := movedOperands(n); data != nil {
		out = []*Value{b.rearrange(ctx, op, in, data)}
	} else {
		out = b.dispatch(m, in, use)
	}
	for i := range n.Outputs {
		if n.Gives(i) && (i >= len(out) || !out[i].sound()) {
			return nil
		}
	}
	return out
}

// operands are those of a node. An absent one is nil, or past the end.
type operands []*Value

func (in operands) at(i int) *Value {
	if i < len(in) {
		return in[i]
	}
	return nil
}

// real reports whether all that are there are floats that F32 holds, and have elements.
func (in operands) real() bool {
	return !slices.ContainsFunc(in, func(v *Value) bool { return v != nil && (!isReal(v.Type) || v.len() == 0) })
}

func (b *Builder) dispatch(m plain.Meaning, in operands, use Use) []*Value {
	if out := b.move(m, in); out != nil {
		return out
	}
	var y *Value
	switch m := m.(type) {
	case plain.Cast:
		y = b.cast(in[0], m.To)
	case plain.Elementwise:
		y = b.elementwise(m, in)
	case plain.Reduce:
		y = b.reduce(m, in[0])
	case plain.Cumulate:
		y = b.cumulate(m, in[0])
	case plain.Resize:
		y = b.resize(m, in[0])
	case plain.Quantize:
		y = b.quantizeLinear(m, in)
	case plain.Dequantize:
		y = b.dequantizeLinear(m, in)
	case plain.IntegerProduct:
		y = b.integerProduct(m, in, use)
	case plain.DynamicQuantize:
		return b.dynamicQuantize(in[0])
	case plain.Attention:
		return b.attention(m, in)
	case plain.Rotary:
		y = b.rotary(m, in)
	case plain.Recurrent:
		return b.recurrent(m, in)
	default:
		y = b.compute(m, in)
	}
	return []*Value{y}
}

// compute lowers the operators that take only floats.
func (b *Builder) compute(m plain.Meaning, in operands) *Value {
	if !in.real() {
		return nil
	}
	var y *Value
	switch m := m.(type) {
	case plain.Unary:
		y = b.unary(m, in[0])
	case plain.Clip:
		y = b.clip(m, in[0])
	case plain.MatMul:
		y = b.matMul(m, in[0], in[1])
	case plain.Gemm:
		y = b.gemm(m, in)
	case plain.Einsum:
		y = b.einsum(m, in)
	case plain.Conv:
		y = b.withBias(b.conv(m, in[0], in[1]), in.at(2))
	case plain.ConvTranspose:
		y = b.withBias(b.convTranspose(m, in[0], in[1]), in.at(2))
	case plain.Pool:
		y = b.pool(m, in[0])
	case plain.Softmax:
		y = b.softmax(m, in[0])
	case plain.Norm:
		y = b.norm(m, in)
	case plain.BatchNorm:
		y = b.batchNorm(m, in)
	case plain.LpNorm:
		y = b.lpNorm(m, in[0])
	case plain.LRN:
		y = b.localResponseNorm(m, in[0])
	case plain.NaNTest:
		y = b.isNaN(in[0]).as(array.Bool)
	}
	return y
}

// Fetch returns a contiguous F32 tensor with the elements of v, for [Read].
func (b *Builder) Fetch(v *Value) *ggml.Tensor { return b.flat(v) }

// Read returns what a computed tensor holds, as an array of the given type and shape.
func Read(t *ggml.Tensor, as array.Type, shape []int) (*array.Array, error) {
	a, err := array.New(array.Float32, shape...)
	if err == nil {
		err = t.ReadF32(array.Data[float32](a))
	}
	if err != nil {
		return nil, err
	}
	return array.Cast(a, as)
}

// failed returns a value that makes the node being lowered run in Go.
func (b *Builder) failed(t array.Type, shape []int) *Value {
	return result(b.c.Fail(fault.New(fault.ErrUnsupported, "ggml cannot hold %v%v", t, shape)), t, shape)
}
