package lower

import (
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// sameName has the functions that ggml has too.
var sameName = map[string]func(*ggml.Context, *ggml.Tensor) *ggml.Tensor{
	"Abs": (*ggml.Context).Abs, "Ceil": (*ggml.Context).Ceil, "Cos": (*ggml.Context).Cos,
	"Exp": (*ggml.Context).Exp, "Floor": (*ggml.Context).Floor, "Gelu": (*ggml.Context).GeluErf,
	"HardSwish": (*ggml.Context).Hardswish, "Log": (*ggml.Context).Log, "Neg": (*ggml.Context).Neg,
	"Relu": (*ggml.Context).Relu, "Sign": (*ggml.Context).Sgn,
	"Sin": (*ggml.Context).Sin, "Softplus": (*ggml.Context).Softplus, "Tanh": (*ggml.Context).Tanh,
}

func (b *Builder) unary(m plain.Unary, x *Value) *Value {
	switch m.Op {
	case "Sqrt":
		return b.sqrt(x)
	case "Reciprocal":
		return b.div(scalar(1).as(x.Type), x)
	case "Erf":
		return b.mapped(x, b.erf).madeBy(opErf, x, nil)
	case "Sigmoid":
		return b.mapped(x, b.c.Sigmoid).madeBy(opSigmoid, x, nil)
	}
	if f := b.function(m); f != nil {
		return b.mapped(x, f)
	}
	return nil
}

// function returns nil if m has no lowering.
func (b *Builder) function(m plain.Unary) func(*ggml.Tensor) *ggml.Tensor {
	c, alpha, beta := b.c, float32(m.Alpha), float32(m.Beta)
	elu := func(t *ggml.Tensor) *ggml.Tensor { return c.LeakyRelu(c.Elu(t), alpha, false) }
	switch m.Op {
	case "LeakyRelu":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.LeakyRelu(t, alpha, false) }
	case "Elu":
		return elu
	case "Selu":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.Scale(elu(t), beta) }
	case "HardSigmoid":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.Clamp(c.ScaleBias(t, alpha, beta), 0, 1) }
	case "Swish":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.Mul(t, c.Sigmoid(c.Scale(t, alpha))) }
	case "Mish":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.Mul(t, c.Tanh(c.Softplus(t))) }
	case "Softsign":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.Div(t, c.ScaleBias(c.Abs(t), 1, 1)) }
	case "GeluTanh": // ggml's own kernel has only half precision
		const linear = 2 * math.Sqrt2 / math.SqrtPi
		return func(t *ggml.Tensor) *ggml.Tensor {
			return c.Mul(t, c.Sigmoid(c.Mul(t, c.ScaleBias(c.Sqr(t), linear*0.044715, linear))))
		}
	}
	if f, ok := sameName[m.Op]; ok {
		return func(t *ggml.Tensor) *ggml.Tensor { return f(c, t) }
	}
	return nil
}

// erfTerms are those of p, lowest first, in erf(x) = tanh(x p(x²)). They are a
// minimax fit up to x = 4, past which erf is 1 in F32, with a relative error of 1e-7.
var erfTerms = []float32{1.1283792, 0.102769054, -1.9183038e-4, -6.19785e-4, 8.7637454e-5, -5.6684953e-6, 1.4185331e-7}

func (b *Builder) erf(x *ggml.Tensor) *ggml.Tensor {
	c, top := b.c, len(erfTerms)-1
	square := c.Clamp(c.Sqr(x), 0, 16)
	p := c.ScaleBias(square, erfTerms[top], erfTerms[top-1])
	for _, term := range slices.Backward(erfTerms[:top-1]) {
		p = c.ScaleBias(c.Mul(p, square), 1, term)
	}
	return c.Tanh(c.Mul(x, p))
}
