package lower

import (
	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
)

// Layout is how a constant is best kept for an operator that reads it as its weights.
type Layout struct {
	Flipped bool // its last two axes are exchanged, so that each product reads along rows
	AnyType bool // it is a matrix that may be kept in any of ggml's types
}

// LayoutFor returns the layout that suits a, operand i of n, if n reads it as its weights.
func LayoutFor(n *ir.Node, i int, a *array.Array) (layout Layout, ok bool) {
	flag := func(name string) bool { return n.Attributes[name] != nil && n.Attributes[name] != int64(0) }
	matrix := isReal(a.Type()) && a.Rank() == 2
	switch n.Op {
	case "MatMul", "MatMulInteger":
		layout, ok = Layout{i == 1, matrix}, i < 2
	case "Gemm":
		layout, ok = Layout{!flag("transB"), matrix}, i == 1
	case "Gather":
		layout, ok = Layout{false, matrix && !flag("axis")}, i == 0 && isReal(a.Type())
	case "Conv", "ConvTranspose", "ConvInteger":
		ok = i == 1
	case "QLinearMatMul", "QLinearConv":
		layout, ok = Layout{Flipped: n.Op == "QLinearMatMul"}, i == 3
	case "LSTM", "GRU", "RNN":
		layout, ok = Layout{Flipped: true}, i == 1 || i == 2
	}
	return layout, ok && holds(a.Type()) && a.Rank() >= 2
}

// Weight returns the value of a constant like the placeholder, which a contiguous tensor holds in the given layout.
func Weight(t *ggml.Tensor, layout Layout, like *array.Array) *Value {
	v := whole(&memory{weight: t, size: like.Len()}, like.Type(), like.Shape())
	if layout.Flipped {
		return whole(v.mem, v.Type, v.flipped().Shape).flipped()
	}
	return v
}

// matrixOfWeights returns the tensor, of whatever type, that holds v as it is in these rows, or nil.
func (v *Value) matrixOfWeights(rows, columns int) *ggml.Tensor {
	if t := v.mem.weight; t != nil && v.len() == v.mem.size && v.rowMajor() && t.Shape() == dims(rows, columns) {
		return t
	}
	return nil
}
