package lower

import (
	"fmt"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
)

// source is an array on the host that the graph reads.
type source struct {
	constant *array.Array // the same in every run; or else
	input    ir.ID        // the value that each run brings
}

// Feed is a leaf of the graph, and where its elements come from.
type Feed struct {
	Tensor   *ggml.Tensor
	Constant *array.Array // nil if it comes from Input
	Input    ir.ID

	reader  *ir.Node
	convert converter
}

// converter turns an array into the elements of a leaf.
type converter func(*array.Array) (*array.Array, error)

func toFloats(a *array.Array) (*array.Array, error) { return array.Cast(a, array.Float32) }

// Write stores a in the leaf, which has been given memory.
func (f *Feed) Write(a *array.Array) error {
	a, err := f.convert(a)
	if err != nil {
		return fmt.Errorf("%v: %w", f.reader, err)
	}
	return f.Tensor.SetData(a.Bytes(), 0)
}

// Constant returns the value of an array that is the same in every run.
func Constant(a *array.Array) *Value { return fed(source{constant: a}, a) }

// Input returns a value that each run brings, with the type and shape of like.
func Input(id ir.ID, like *array.Array) *Value { return fed(source{input: id}, like) }

func fed(s source, like *array.Array) *Value {
	return whole(&memory{source: &s, size: like.Len()}, like.Type(), like.Shape())
}

// feed returns a new leaf of n elements.
func (b *Builder) feed(s *source, t ggml.Type, n int, convert converter) *ggml.Tensor {
	leaf := b.c.NewTensor1D(t, n)
	if leaf.Err() == nil {
		b.feeds = append(b.feeds, Feed{leaf, s.constant, s.input, b.node, convert})
	}
	return leaf
}

// tensorOf returns the F32 tensor that holds m.
func (b *Builder) tensorOf(m *memory) *ggml.Tensor {
	switch {
	case m.tensor != nil:
	case m.weight == nil:
		m.tensor = b.feed(m.source, ggml.TypeF32, m.size, toFloats)
	case m.weight.Type() == ggml.TypeF32:
		m.tensor = m.weight
	default:
		m.tensor = b.c.Cast(m.weight, ggml.TypeF32)
	}
	return m.tensor
}

// floats returns a constant with the given elements.
func floats(data []float32, shape ...int) *Value { return Constant(array.Of(data, shape...)) }

func scalar(x float64) *Value { return Constant(array.Scalar(float32(x))) }

// scalar returns the number that fills v, if v is made of one constant.
func (v *Value) scalar() (float32, bool) { return single(v.constant()) }

// constant returns the array behind v if that is the same in every run, and otherwise nil.
func (v *Value) constant() *array.Array {
	if v.mem.source == nil {
		return nil
	}
	return v.mem.source.constant
}

// indices returns where the integers of v come from, if they are of a type that stays on the host and so in their order.
func (v *Value) indices() *source {
	if holds(v.Type) {
		return nil
	}
	return v.mem.source
}

// single returns the one element of a, if it is known.
func single(a *array.Array) (float32, bool) {
	if a == nil || a.Len() != 1 || !a.Known() {
		return 0, false
	}
	x, err := array.As[float32](a)
	if err != nil {
		return 0, false
	}
	return x[0], true
}
