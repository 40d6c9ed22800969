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
	return l.c.biased(l.c.MatMul(l.W, x), l.B, l.activation)
}

// biased ends a layer whose new product nobody else has, in a way that lets the three ops be fused.
func (c *Context) biased(product, bias *ggml.Tensor, a Activation) *ggml.Tensor {
	sum := c.Add(layerops.Hide(product), bias)
	if a == Relu || a == Sigmoid || a == Tanh { // their gradients read only their results
		layerops.Hide(sum)
	}
	return c.Activate(sum, a)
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

	c         *Context
	sequences bool
}

// Embedding returns a table of vocabSize columns of length dim. It ports ag_embedding.
// It joins a batch of sequences into one, so before attention use [Context.SequenceEmbedding].
func (c *Context) Embedding(vocabSize, dim int) *Embedding {
	return &Embedding{c: c, Weight: c.UniformParam(math.Sqrt(1/float64(vocabSize)), dim, vocabSize)}
}

// SequenceEmbedding is [Context.Embedding] that keeps the batch: ids of
// (positions, batch) give (dim, positions, batch), as attention takes it.
func (c *Context) SequenceEmbedding(vocabSize, dim int) *Embedding {
	e := c.Embedding(vocabSize, dim)
	e.sequences = true
	return e
}

// Forward returns one column for each id, in the order they are stored. The ids
// count from 0, and come from [Context.Indices] or as whole F32 numbers.
func (e *Embedding) Forward(ids *ggml.Tensor) *ggml.Tensor {
	e = orZero(e)
	c := e.c
	if bad := c.firstBad(e.Weight, ids); bad != nil {
		return bad
	}
	ne := ids.Shape()
	if e.sequences && ne[3] != 1 {
		return c.fail(ggml.ErrShape, "the ids are %s, and may have up to 3 dimensions", size(ids))
	}
	if ids.Type() != ggml.TypeI32 || ids.Op() == ggml.OpNone { // computed ids are checked when they run, which needs no wait
		whole, err := readIndices(ids, e.Weight.Shape()[1])
		ids = c.unless(err, c.Indices(whole))
	}
	columns := c.GGML().GetRows(e.Weight, c.reshape(ids, ids.Nelements(), 1, 1, 1))
	if e.sequences {
		return c.reshape(columns, e.Weight.Shape()[0], ne[0], ne[1], ne[2])
	}
	return columns
}

// Parameters returns weight.
func (e *Embedding) Parameters() Params { return Params{{"weight", orZero(e).Weight}} }

// SetTraining does nothing: the layer is the same in both modes.
func (*Embedding) SetTraining(bool) {}

// PositionEmbedding adds a trainable column for each position to a sequence, so that attention can tell them apart.
type PositionEmbedding struct {
	Weight *ggml.Tensor // dim x the most positions

	c *Context
}

// PositionEmbedding returns a layer for sequences of up to maxLength columns of length dim.
func (c *Context) PositionEmbedding(maxLength, dim int) *PositionEmbedding {
	const limit = 0.05
	return &PositionEmbedding{c: c, Weight: c.UniformParam(limit, dim, maxLength)}
}

// Forward takes (dim, positions, batch).
func (e *PositionEmbedding) Forward(x *ggml.Tensor) *ggml.Tensor {
	e = orZero(e)
	c := e.c
	if bad := c.firstBad(e.Weight, x); bad != nil {
		return bad
	}
	ne, table := x.Shape(), e.Weight.Shape()
	if ne[0] != table[0] || ne[1] > table[1] {
		return c.fail(ggml.ErrShape, "the input is %s, but must have up to %d columns of length %d", size(x), table[1], table[0])
	}
	return c.Add(x, c.GGML().View2D(e.Weight, ne[0], ne[1], e.Weight.Nb()[1], 0))
}

// Parameters returns weight.
func (e *PositionEmbedding) Parameters() Params { return Params{{"weight", orZero(e).Weight}} }

// SetTraining does nothing: the layer is the same in both modes.
func (*PositionEmbedding) SetTraining(bool) {}
