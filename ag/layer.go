package ag

import (
	"fmt"
	"slices"

	"github.com/ggml/ggml"
)

// A Layer is a step of a model, or a whole model.
type Layer interface {
	// Forward computes the layer's output for a batch.
	Forward(x *ggml.Tensor) *ggml.Tensor
	// Parameters returns what training adjusts.
	Parameters() Params
	// SetTraining switches between training and evaluation, here and in every
	// layer within. Layers start in training mode.
	SetTraining(on bool)
}

// Train puts a model in training mode. It ports ag_train.
func Train(model Layer) { setTraining(model, true) }

// Eval puts a model in evaluation mode, where dropout does nothing and batch
// normalisation uses its running statistics. It ports ag_eval.
func Eval(model Layer) { setTraining(model, false) }

func setTraining(model Layer, on bool) {
	if model != nil {
		model.SetTraining(on)
	}
}

// Param is a parameter and the name that checkpoints and reports give it.
type Param struct {
	Name   string
	Tensor *ggml.Tensor
}

// Params is an ordered list of parameters.
type Params []Param

// Tensors returns each tensor once, even if a shared layer lists it twice.
func (p Params) Tensors() []*ggml.Tensor {
	tensors := make([]*ggml.Tensor, 0, len(p))
	for _, param := range p {
		if !slices.Contains(tensors, param.Tensor) {
			tensors = append(tensors, param.Tensor)
		}
	}
	return tensors
}

// Prefixed returns a copy with prefix put before each name, for a layer that holds others.
func (p Params) Prefixed(prefix string) Params {
	named := slices.Clone(p)
	for i := range named {
		named[i].Name = prefix + named[i].Name
	}
	return named
}

// Err returns the first error that a parameter carries, which is how a layer
// reports bad sizes before its first use.
func (p Params) Err() error {
	for _, param := range p {
		if err := param.Tensor.Err(); err != nil {
			return fmt.Errorf("parameter %q: %w", param.Name, err)
		}
	}
	return nil
}

// orZero lets a nil layer act as a zero one, whose every result carries an error.
func orZero[T any](layer *T) *T {
	if layer == nil {
		return new(T)
	}
	return layer
}

// Func is a function as a [Layer] with no parameters, as in ag.Func(c.Relu).
type Func func(x *ggml.Tensor) *ggml.Tensor

// Forward calls f.
func (f Func) Forward(x *ggml.Tensor) *ggml.Tensor {
	if f == nil {
		return nil // which carries an error
	}
	return f(x)
}

// Parameters returns none.
func (Func) Parameters() Params { return nil }

// SetTraining does nothing.
func (Func) SetTraining(bool) {}

// Sequential feeds each layer's output to the next.
type Sequential struct {
	layers     []Layer
	evaluating bool
}

// Sequential chains layers into one. It ports ag_sequential.
func (c *Context) Sequential(layers ...Layer) *Sequential {
	s := &Sequential{layers: slices.Clone(layers)}
	for i, layer := range layers {
		if layer == nil {
			s.layers[i] = Func(func(*ggml.Tensor) *ggml.Tensor { return c.fail(ggml.ErrFreed, "layer %d is nil", i+1) })
		}
	}
	return s
}

// Forward runs the layers in order.
func (s *Sequential) Forward(x *ggml.Tensor) *ggml.Tensor {
	for _, layer := range orZero(s).layers {
		x = layer.Forward(x)
	}
	return x
}

// Parameters returns those of every layer, named layer1_W, layer1_b, layer2_W and so on.
func (s *Sequential) Parameters() Params {
	var all Params
	for i, layer := range orZero(s).layers {
		all = append(all, layer.Parameters().Prefixed(fmt.Sprintf("layer%d_", i+1))...)
	}
	return all
}

// SetTraining switches every layer between training and evaluation.
func (s *Sequential) SetTraining(on bool) {
	orZero(s).evaluating = !on
	for _, layer := range orZero(s).layers {
		layer.SetTraining(on)
	}
}

// Training reports whether the layer is in training mode.
func (s *Sequential) Training() bool { return !orZero(s).evaluating }
