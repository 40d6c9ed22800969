package nn

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
)

// A Constructor makes a layer of your own for samples of shape in, with its
// weights in c. Each Compile and LoadModel calls it anew.
//
// The layer's Forward takes and gives a batch, whose last axis counts the samples:
//
//	Shape{features}                 a tensor of (features, batch)
//	Shape{steps, features}          a tensor of (features, steps, batch)
//	Shape{height, width, channels}  a tensor of (width, height, channels, batch)
//
// State beyond the parameters comes from [ag.Context.StateOf]. For a run to be
// repeatable, draw random numbers from c. Predict may call Forward from many
// goroutines, in evaluation mode.
type Constructor func(c *ag.Context, in Shape) ag.Layer

// Custom is a layer of your own, whose output has the given shape, or with nil
// that of its input. It takes an [Activation]. For several inputs, see [Merge].
//
// A checkpoint keeps its weights and the name of its kind, and [CustomKind] gives
// [LoadModel] the constructor. So layers of one kind must have the same one.
func Custom(kind string, construct Constructor, output Shape, opts ...LayerOption) *Layer {
	s := spec{Kind: kindCustom, Custom: kind, construct: &construct}
	if copy(s.Output[:], output); len(output) > maxRank || output.size() == 0 {
		s.Output = [maxRank]int{-1} // which Compile reports
	}
	return newLayer(s, opts)
}

// A Merger is an [ag.Layer] that takes several inputs, in the order that [Merge] was given them.
type Merger interface {
	Merge(x []*ggml.Tensor) *ggml.Tensor
}

// MergeFunc is a function as a layer that is a [Merger] and has no parameters.
type MergeFunc func(x []*ggml.Tensor) *ggml.Tensor

// Merge calls f.
func (f MergeFunc) Merge(x []*ggml.Tensor) *ggml.Tensor { return f(x) }

// Forward calls f with one input.
func (f MergeFunc) Forward(x *ggml.Tensor) *ggml.Tensor { return f([]*ggml.Tensor{x}) }

// Parameters returns none.
func (MergeFunc) Parameters() ag.Params { return nil }

// SetTraining does nothing.
func (MergeFunc) SetTraining(bool) {}

// Merge feeds several nodes to a [Custom] layer, which must be a [Merger].
// The first node gives the shape that its [Constructor] gets and that a nil output shape keeps,
// and any mark of padding.
func Merge(nodes []*Node, layer *Layer) *Node {
	return &Node{layer: layer, inputs: slices.Clone(nodes)}
}

// CustomKind tells [LoadModel] how to make the [Custom] layers of a kind, if the file has any.
func CustomKind(kind string, construct Constructor) CompileOption {
	return compileOption(func(s *settings) { s.constructors[kind] = construct })
}

func planCustom(s *spec, in []Shape) (Shape, int, error) {
	out := trimmed(s.Output)
	switch {
	case !isName(s.Custom):
		return nil, 0, fault.New(ggml.ErrUnsupported, "its kind needs a name of "+nameRule)
	case out.size() == 0:
		return nil, 0, fault.New(ggml.ErrShape, "its output shape must be nil, or 1 to %d positive sizes", maxRank)
	case len(out) == 0:
		out = in[0]
	}
	return out, 0, nil // its weights are counted once they exist
}

func buildCustom(c *ag.Context, s *spec, in Shape) unit {
	failed := func(format string, args ...any) unit {
		return unit{params: ag.Params{{Name: s.Custom, Tensor: c.GGML().Fail(fault.New(ggml.ErrUnsupported, format, args...))}}}
	}
	if s.construct == nil || *s.construct == nil {
		return failed("there is no constructor for the custom kind %q; give LoadModel the option CustomKind", s.Custom)
	}
	layer := (*s.construct)(c, slices.Clone(in))
	if layer == nil {
		return failed("its constructor returned nil")
	}
	out, _, _ := planCustom(s, []Shape{in})
	u := wrap(layer)
	u.statistics = c.StateOf(layer)
	u.forward = func(in Shape, x []*ggml.Tensor) *ggml.Tensor {
		y := forwardCustom(c, layer, x)
		switch want := out.dims(x[0].Nelements() / in.size()); {
		case y.Err() != nil:
			return c.GGML().Fail(y.Err())
		case y.Shape() != want || y.Type() != ggml.TypeF32:
			return c.GGML().Fail(fault.New(ggml.ErrShape, "its output is to be %v, which for this batch is an F32 tensor of %v, but Forward gave %v of %v",
				out, want, y.Type(), y.Shape()))
		case !y.IsContiguous():
			return c.GGML().Cont(y)
		}
		return y
	}
	return u
}

func forwardCustom(c *ag.Context, layer ag.Layer, x []*ggml.Tensor) *ggml.Tensor {
	if len(x) == 1 {
		return layer.Forward(x[0])
	}
	merger, ok := layer.(Merger)
	if !ok {
		return c.GGML().Fail(fault.New(ggml.ErrUnsupported, "it has %d inputs, but a %T is not a Merger", len(x), layer))
	}
	return merger.Merge(x)
}
