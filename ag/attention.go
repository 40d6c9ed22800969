package ag

import (
	"math"

	"github.com/ggml/ggml"
)

// MultiheadAttention is scaled dot-product attention with several heads. A
// sequence is a matrix with one column for each position; a batch of sequences
// adds a third dimension.
type MultiheadAttention struct {
	WQ, WK, WV, WO *ggml.Tensor // the square projections of queries, keys, values and the output
	BO             *ggml.Tensor // the output's bias; nil under NoBias

	c              *Context
	evaluating     bool
	heads          int
	rate           float32
	noBias, causal bool
}

// An AttentionOption configures [Context.MultiheadAttention].
type AttentionOption func(*MultiheadAttention)

// AttentionDropout drops attention weights at the given rate in training.
func AttentionDropout(rate float32) AttentionOption {
	return func(m *MultiheadAttention) { m.rate = rate }
}

// NoBias leaves out the bias of attention's output, or of a convolution.
func NoBias() AttentionOption { return func(m *MultiheadAttention) { m.noBias = true } }

// Causal makes [MultiheadAttention.Forward] hide later positions from earlier ones.
func Causal() AttentionOption { return func(m *MultiheadAttention) { m.causal = true } }

// MultiheadAttention returns a layer for columns of length dModel, which heads
// must divide. It ports ag_multihead_attention.
func (c *Context) MultiheadAttention(dModel, heads int, opts ...AttentionOption) *MultiheadAttention {
	m := &MultiheadAttention{c: c, heads: heads}
	for _, opt := range opts {
		if opt != nil {
			opt(m)
		}
	}
	for _, w := range []**ggml.Tensor{&m.WQ, &m.WK, &m.WV, &m.WO} {
		*w = c.glorot(dModel, dModel)
	}
	if heads < 1 || dModel%heads != 0 {
		m.WQ = c.fail(ggml.ErrShape, "%d heads do not divide a width of %d", heads, dModel)
	}
	if !m.noBias {
		m.BO = c.UniformParam(0, dModel)
	}
	return m
}

// Heads returns the number of heads.
func (m *MultiheadAttention) Heads() int { return orZero(m).heads }

// Forward lets x attend to itself.
func (m *MultiheadAttention) Forward(x *ggml.Tensor) *ggml.Tensor {
	return m.Attend(x, x, x, orZero(m).causal)
}

// Attend returns a column for each query: a mix of the values, weighted by how
// well their keys match. If causal, query i sees only keys 0 to i.
func (m *MultiheadAttention) Attend(queries, keys, values *ggml.Tensor, causal bool) *ggml.Tensor {
	return m.AttendMasked(queries, keys, values, nil, causal)
}

// AttendMasked is [MultiheadAttention.Attend] in which no query sees the keys that are padding.
// The mask is nil or (keys, batch), with 0 at the padding and 1 elsewhere, as from [Context.PaddingMask].
// The result of a query that sees no key is finite, and means nothing.
func (m *MultiheadAttention) AttendMasked(queries, keys, values, mask *ggml.Tensor, causal bool) *ggml.Tensor {
	m = orZero(m)
	c, g := m.c, m.c.GGML()
	if bad := c.firstBad(m.WQ, queries, keys, values); bad != nil {
		return bad
	}
	shape := queries.Shape()
	if keys.Shape() != values.Shape() || keys.Shape()[2] != shape[2] || max(queries.NDims(), keys.NDims()) > 3 {
		return c.fail(ggml.ErrShape, "queries %s, keys %s and values %s need one batch size, and a value for each key",
			size(queries), size(keys), size(values))
	}
	width := m.WQ.Shape()[0] / m.heads
	// project returns (width, positions, heads, batch).
	project := func(w, x *ggml.Tensor) *ggml.Tensor {
		split := c.reshape(c.MatMul(w, x), width, m.heads, x.Shape()[1], shape[2])
		return g.Cont(g.Permute(split, 0, 2, 1, 3))
	}

	scores := g.MulMat(project(m.WK, keys), project(m.WQ, queries)) // a column for each query
	scores = c.Scale(scores, float32(1/math.Sqrt(float64(width))))
	if mask != nil {
		scores = c.Add(scores, c.hiding(c.maskOf(keys, mask), [4]int{keys.Shape()[1], 1, 1, shape[2]}))
	}
	if causal {
		scores = g.DiagMaskInf(scores, 0)
	}
	dropout := Dropout{c: c, evaluating: m.evaluating, rate: m.rate}
	mixed := g.MulMat(c.Transpose(project(m.WV, values)), dropout.Forward(c.Softmax(scores)))

	out := c.MatMul(m.WO, c.reshape(g.Permute(mixed, 0, 2, 1, 3), shape[0], shape[1], shape[2], 1))
	if m.BO != nil {
		out = c.Add(out, m.BO)
	}
	return out
}

// PaddingMask returns, in the shape of ids, 0 where an id is padID and 1 elsewhere.
func (c *Context) PaddingMask(ids *ggml.Tensor, padID int) *ggml.Tensor {
	g := c.GGML()
	if ids.Type() != ggml.TypeF32 {
		ids = g.Cast(ids, ggml.TypeF32)
	}
	return g.Step(g.Abs(g.ScaleBias(c.contiguous(g.Detach(ids)), 1, -float32(padID))))
}

// maskOf checks the mask of a batch of sequences, and returns it as F32 ones and zeros.
func (c *Context) maskOf(sequences, mask *ggml.Tensor) *ggml.Tensor {
	if ne := sequences.Shape(); mask.Err() == nil && mask.Shape() != [4]int{ne[1], ne[2], 1, 1} {
		return c.fail(ggml.ErrShape, "the mask is %s, but sequences of %s need %d x %d: a column for each", size(mask), size(sequences), ne[1], ne[2])
	}
	return c.PaddingMask(mask, 0)
}

// hiding returns, in the given shape, what to add to scores so that those at the zeros of a mask count for nothing.
func (c *Context) hiding(mask *ggml.Tensor, ne [4]int) *ggml.Tensor {
	const far = 0x1p100 // stands for infinity, a whole column of which would give NaN
	return c.reshape(c.GGML().ScaleBias(mask, far, -far), ne[0], ne[1], ne[2], ne[3])
}

// Parameters returns W_q, W_k, W_v, W_o and, unless it was left out, b_o.
func (m *MultiheadAttention) Parameters() Params {
	m = orZero(m)
	params := Params{{"W_q", m.WQ}, {"W_k", m.WK}, {"W_v", m.WV}, {"W_o", m.WO}}
	if m.BO != nil {
		params = append(params, Param{"b_o", m.BO})
	}
	return params
}

// SetTraining switches between training and evaluation.
func (m *MultiheadAttention) SetTraining(on bool) { orZero(m).evaluating = !on }

// Training reports whether the layer is in training mode.
func (m *MultiheadAttention) Training() bool { return !orZero(m).evaluating }
