package ag

import (
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/layerops"
)

// Linear is a fully connected layer: activation(W x + B).
type Linear struct {
	W *ggml.Tensor // outputs x inputs
	B *ggml.Tensor // one column

	c          *Context
	activation Activation
}

// Linear returns a layer with Glorot-uniform weights and zero biases. It ports ag_linear.
func (c *Context) Linear(inputs, outputs int, activation Activation) *Linear {
	return &Linear{c: c, W: c.glorot(outputs, inputs), B: c.UniformParam(0, outputs), activation: activation}
}

// Forward maps each column of x.
func (l *Linear) Forward(x *ggml.Tensor) *ggml.Tensor {
	l = orZero(l)
	sum := l.c.Add(layerops.Hide(l.c.MatMul(l.W, x)), l.B)
	if l.activation == Relu || l.activation == Sigmoid || l.activation == Tanh { // their gradients read only their results
		layerops.Hide(sum)
	}
	return l.c.Activate(sum, l.activation)
}

// Parameters returns W and b.
func (l *Linear) Parameters() Params { return Params{{"W", orZero(l).W}, {"b", orZero(l).B}} }

// SetTraining does nothing: the layer is the same in both modes.
func (*Linear) SetTraining(bool) {}

// Dropout zeroes random elements in training, and scales the rest up to keep the mean.
type Dropout struct {
	c          *Context
	rate       float32
	evaluating bool
}

// Dropout returns a layer that drops each element with probability rate, which
// is at least 0 and below 1. It ports ag_dropout.
func (c *Context) Dropout(rate float32) *Dropout { return &Dropout{c: c, rate: rate} }

// Forward draws a new mask on every call in training, and returns x itself in evaluation.
func (d *Dropout) Forward(x *ggml.Tensor) *ggml.Tensor {
	d = orZero(d)
	c := d.c
	if !(d.rate >= 0 && d.rate < 1) {
		return c.fail(ggml.ErrUnsupported, "the dropout rate must be at least 0 and below 1, not %v", d.rate)
	}
	if d.evaluating || d.rate == 0 {
		return x
	}
	seed := c.Indices([]int{int(c.random().Int32())})
	return c.GGML().Dropout(c.contiguous(x), seed, d.rate)
}

// Parameters returns none.
func (*Dropout) Parameters() Params { return nil }

// SetTraining switches between training and evaluation.
func (d *Dropout) SetTraining(on bool) { orZero(d).evaluating = !on }

// Training reports whether the layer is in training mode.
func (d *Dropout) Training() bool { return !orZero(d).evaluating }

// Embedding is a table with a trainable column for each id.
type Embedding struct {
	Weight *ggml.Tensor // dim x vocabulary size

	c *Context
}

// Embedding returns a table of vocabSize columns of length dim. It ports ag_embedding.
func (c *Context) Embedding(vocabSize, dim int) *Embedding {
	return &Embedding{c: c, Weight: c.UniformParam(math.Sqrt(1/float64(vocabSize)), dim, vocabSize)}
}

// Forward returns one column for each id, in the order they are stored. The ids
// count from 0, and come from [Context.Indices] or as whole F32 numbers.
func (e *Embedding) Forward(ids *ggml.Tensor) *ggml.Tensor {
	e = orZero(e)
	c := e.c
	if bad := c.firstBad(e.Weight, ids); bad != nil {
		return bad
	}
	if ids.Type() != ggml.TypeI32 {
		whole, err := readIndices(ids, e.Weight.Shape()[1])
		ids = c.unless(err, c.Indices(whole))
	}
	return c.GGML().GetRows(e.Weight, c.reshape(ids, ids.Nelements(), 1, 1, 1))
}

// Parameters returns weight.
func (e *Embedding) Parameters() Params { return Params{{"weight", orZero(e).Weight}} }

// SetTraining does nothing: the layer is the same in both modes.
func (*Embedding) SetTraining(bool) {}
