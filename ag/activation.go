package ag

import "github.com/ggml/ggml"

// An Activation is the nonlinearity that ends a layer. Its value is ggmlR's name for it.
type Activation string

// The activations.
const (
	Identity    Activation = ""
	Relu        Activation = "relu"
	Sigmoid     Activation = "sigmoid"
	Tanh        Activation = "tanh"
	Softmax     Activation = "softmax"
	Gelu        Activation = "gelu" // the exact form, with the error function
	Silu        Activation = "silu"
	HardSigmoid Activation = "hardsigmoid"
	HardSwish   Activation = "hardswish"
)

var activations = map[Activation]func(*ggml.Context, *ggml.Tensor) *ggml.Tensor{
	Identity:    func(_ *ggml.Context, x *ggml.Tensor) *ggml.Tensor { return x },
	Relu:        (*ggml.Context).Relu,
	Sigmoid:     (*ggml.Context).Sigmoid,
	Tanh:        (*ggml.Context).Tanh,
	Softmax:     (*ggml.Context).SoftMax,
	Gelu:        (*ggml.Context).GeluErf,
	Silu:        (*ggml.Context).Silu,
	HardSigmoid: (*ggml.Context).Hardsigmoid,
	HardSwish:   (*ggml.Context).Hardswish,
}

// Activate applies an activation that is chosen at run time. An unknown one is an error.
func (c *Context) Activate(x *ggml.Tensor, a Activation) *ggml.Tensor {
	op, ok := activations[a]
	if !ok {
		return c.fail(ggml.ErrUnsupported, "there is no activation %q", a)
	}
	return op(c.GGML(), c.contiguous(x))
}
