package ag

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/layerops"
)

// LayerNorm gives the features at each position of each sample mean 0 and
// variance 1, then scales them by Gamma and shifts them by Beta.
type LayerNorm struct {
	Gamma, Beta *ggml.Tensor // one entry a feature

	c       *Context
	epsilon float32
	axis    int
}

const defaultEpsilon = 1e-5

// LayerNorm returns a layer that starts as plain standardisation. It takes [NormEpsilon] and [NormAxis].
func (c *Context) LayerNorm(features int, opts ...LayerOption) *LayerNorm {
	s := layerSettings{epsilon: defaultEpsilon}
	err := s.configure(opts, optNormEpsilon, optNormAxis)
	if valid := s.epsilon > 0 && s.axis >= 0 && s.axis <= 3; err == nil && !valid {
		err = fault.Invalid(ggml.ErrUnsupported, "layer normalisation needs a positive epsilon and an axis from 0 to 3, not %v and %d", s.epsilon, s.axis)
	}
	gamma := c.unless(err, c.UniformParam(0, features))
	return &LayerNorm{c: c, epsilon: s.epsilon, axis: s.axis, Gamma: c.unless(gamma.Fill(1), gamma), Beta: c.UniformParam(0, features)}
}

// Forward normalises x.
func (n *LayerNorm) Forward(x *ggml.Tensor) *ggml.Tensor {
	n = orZero(n)
	c, g := n.c, n.c.GGML()
	if bad := c.firstBad(n.Gamma, n.Beta, x); bad != nil {
		return bad
	}
	if features := n.Gamma.Nelements(); x.Shape()[n.axis] != features {
		return c.fail(ggml.ErrShape, "dimension %d of a %s input should hold %d features", n.axis, size(x), features)
	}
	exchanged := func(t *ggml.Tensor) *ggml.Tensor { // with the features first, or back again
		if n.axis != 0 {
			to := [4]int{n.axis, 1, 2, 3}
			to[n.axis] = 0
			t = g.Permute(t, to[0], to[1], to[2], to[3])
		}
		return c.contiguous(t)
	}
	return exchanged(g.Add(layerops.Hide(g.Mul(g.Norm(exchanged(x), n.epsilon), n.Gamma)), n.Beta))
}

// Parameters returns gamma and beta.
func (n *LayerNorm) Parameters() Params {
	return Params{{"gamma", orZero(n).Gamma}, {"beta", orZero(n).Beta}}
}

// SetTraining does nothing: the layer is the same in both modes.
func (*LayerNorm) SetTraining(bool) {}

// TransformerBlock is self-attention and then a two-layer perceptron at each position, each
// added to its input and normalised. It is PyTorch's TransformerEncoderLayer, without
// the biases of queries, keys and values. It takes and gives (features, positions, batch).
type TransformerBlock struct {
	Attention                 *MultiheadAttention
	Hidden, Output            *Linear
	AttentionNorm, OutputNorm *LayerNorm

	c       *Context
	dropout Dropout
	preNorm bool
}

// TransformerBlock returns a block for columns of length dModel, which heads must divide, with a hidden
// layer of the given width. It takes that layer's [Activation], which is Relu by default, [Causal],
// [PreNorm], [NormEpsilon], and [BlockDropout] and [AttentionDropout], which are 0 by default.
func (c *Context) TransformerBlock(dModel, heads, hidden int, opts ...LayerOption) *TransformerBlock {
	s := layerSettings{activation: Relu, epsilon: defaultEpsilon}
	err := s.configure(opts, optActivation, optCausal, optPreNorm, optNormEpsilon, optBlockDropout, optAttentionDropout)
	b := &TransformerBlock{
		c: c, dropout: Dropout{c: c, rate: s.dropout}, preNorm: s.has(optPreNorm),
		Attention: c.MultiheadAttention(dModel, heads, AttentionDropout(s.attentionDropout)),
		Hidden:    c.Linear(dModel, hidden, s.activation), Output: c.Linear(hidden, dModel, Identity),
		AttentionNorm: c.LayerNorm(dModel, NormEpsilon(s.epsilon)), OutputNorm: c.LayerNorm(dModel, NormEpsilon(s.epsilon)),
	}
	b.Attention.WQ, b.Attention.causal = c.unless(err, b.Attention.WQ), s.has(optCausal)
	return b
}

// Forward is [TransformerBlock.ForwardMasked] for sequences without padding.
func (b *TransformerBlock) Forward(x *ggml.Tensor) *ggml.Tensor { return b.ForwardMasked(x, nil) }

// ForwardMasked runs the block, with a mask as for [MultiheadAttention.AttendMasked].
// The results at the other positions do not depend on the padding.
func (b *TransformerBlock) ForwardMasked(x, mask *ggml.Tensor) *ggml.Tensor {
	b = orZero(b)
	x = b.residual(x, b.AttentionNorm, func(x *ggml.Tensor) *ggml.Tensor {
		return b.Attention.AttendMasked(x, x, x, mask, orZero(b.Attention).causal)
	})
	return b.residual(x, b.OutputNorm, func(x *ggml.Tensor) *ggml.Tensor {
		return b.Output.Forward(b.dropout.Forward(b.Hidden.Forward(x)))
	})
}

func (b *TransformerBlock) residual(x *ggml.Tensor, norm *LayerNorm, branch Func) *ggml.Tensor {
	if b.preNorm {
		return b.c.Add(x, layerops.Hide(b.dropout.Forward(branch(norm.Forward(x)))))
	}
	return norm.Forward(b.c.Add(x, layerops.Hide(b.dropout.Forward(branch(x)))))
}

// Parameters returns those of its layers, named attention_W_q, attention_norm_gamma, hidden_W, output_W, output_norm_gamma and so on.
func (b *TransformerBlock) Parameters() Params {
	b = orZero(b)
	return slices.Concat(
		b.Attention.Parameters().Prefixed("attention_"), b.AttentionNorm.Parameters().Prefixed("attention_norm_"),
		b.Hidden.Parameters().Prefixed("hidden_"), b.Output.Parameters().Prefixed("output_"), b.OutputNorm.Parameters().Prefixed("output_norm_"))
}

// SetTraining switches between training and evaluation.
func (b *TransformerBlock) SetTraining(on bool) {
	b = orZero(b)
	b.Attention.SetTraining(on)
	b.dropout.SetTraining(on)
}

// Training reports whether the layer is in training mode.
func (b *TransformerBlock) Training() bool { return orZero(b).dropout.Training() }
