package nn

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
)

// kindName is a kind of layer, as default layer names and checkpoints spell it.
type kindName string

const (
	kindInput         kindName = "input"
	kindDense         kindName = "dense"
	kindConv1D        kindName = "conv_1d"
	kindConv2D        kindName = "conv_2d"
	kindMaxPool       kindName = "max_pooling_2d"
	kindGlobalMax     kindName = "global_max_pooling_2d"
	kindGlobalAverage kindName = "global_average_pooling_2d"
	kindFlatten       kindName = "flatten"
	kindBatchNorm     kindName = "batch_norm"
	kindDropout       kindName = "dropout"
	kindEmbedding     kindName = "embedding"
	kindLSTM          kindName = "lstm"
	kindGRU           kindName = "gru"
	kindAdd           kindName = "add"
	kindConcatenate   kindName = "concatenate"
	kindNormalization kindName = "normalization"
	kindCustom        kindName = "custom"
)

// kind is what a kind of layer does.
type kind struct {
	ranks  []int // of the inputs it takes; nil for any
	merges bool  // whether it takes several inputs
	// plan checks the inputs, and returns the output's shape and the number of weights.
	plan func(s *spec, in []Shape) (out Shape, weights int, err error)
	// build makes the weights, for an input that plan accepted.
	build func(c *ag.Context, s *spec, in Shape) unit
}

// unit is a layer with its weights.
type unit struct {
	// forward leaves out the final activation, unless activated is set.
	forward   func(in Shape, x []*ggml.Tensor) *ggml.Tensor
	activated bool
	// pooled, in an image convolution, is forward followed by a max pool, but faster.
	pooled     func(x *ggml.Tensor, pool *spec) *ggml.Tensor
	params     ag.Params
	statistics ag.Params // saved, but not trained
	modal      ag.Layer  // set if it behaves differently in training
}

var kinds = map[kindName]kind{
	kindInput:         {plan: planInput, build: func(*ag.Context, *spec, Shape) unit { return unit{} }},
	kindDense:         {ranks: []int{rankVector, rankSequence}, plan: planDense, build: buildDense},
	kindConv1D:        {ranks: []int{rankSequence}, plan: planConv, build: buildConv},
	kindConv2D:        {ranks: []int{rankImage}, plan: planConv, build: buildConv},
	kindMaxPool:       {ranks: []int{rankImage}, plan: planMaxPool, build: buildMaxPool},
	kindGlobalMax:     {ranks: []int{rankImage}, plan: planGlobalPool, build: buildGlobalPool},
	kindGlobalAverage: {ranks: []int{rankImage}, plan: planGlobalPool, build: buildGlobalPool},
	kindFlatten:       {plan: planFlatten, build: buildFlatten},
	kindBatchNorm:     {plan: planBatchNorm, build: buildBatchNorm},
	kindDropout:       {plan: planDropout, build: buildDropout},
	kindEmbedding:     {ranks: []int{rankVector}, plan: planEmbedding, build: buildEmbedding},
	kindLSTM:          {ranks: []int{rankSequence}, plan: planRecurrent, build: buildLSTM},
	kindGRU:           {ranks: []int{rankSequence}, plan: planRecurrent, build: buildGRU},
	kindAdd:           {merges: true, plan: planAdd, build: buildAdd},
	kindConcatenate:   {merges: true, plan: planConcatenate, build: buildConcatenate},
	kindNormalization: {plan: planNormalization, build: buildNormalization},
	kindCustom:        {plan: planCustom, build: buildCustom},
}

var rankNames = [...]string{
	rankVector:   "a vector (Flatten makes one)",
	rankSequence: "a sequence (steps, features)",
	rankImage:    "an image (height, width, channels)",
}

// plan checks a layer against the shapes of its inputs.
func (l *Layer) plan(in []Shape) (out Shape, weights int, err error) {
	k, ok := kinds[l.Kind]
	switch {
	case !ok:
		return nil, 0, fault.New(ggml.ErrUnsupported, "there is no layer of kind %q", l.Kind)
	case l.misfit != "":
		return nil, 0, fault.New(ggml.ErrUnsupported, "it does not take %s", l.misfit)
	case k.merges && len(in) < 2:
		return nil, 0, fault.New(ggml.ErrShape, "it needs at least 2 inputs, not %d", len(in))
	case !k.merges && (len(in) > 1 || (len(in) == 0) != (l.Kind == kindInput)):
		return nil, 0, fault.New(ggml.ErrShape, "it cannot take %d inputs", len(in))
	case k.ranks != nil && !slices.Contains(k.ranks, len(in[0])):
		return nil, 0, fault.New(ggml.ErrShape, "it takes %s, but its input is %v", rankNames[k.ranks[0]], in[0])
	}
	if out, weights, err = k.plan(&l.spec, in); err != nil {
		return nil, 0, err
	}
	if out.size() == 0 || out.size() > maxValues {
		return nil, 0, fault.New(ggml.ErrShape, "its output would be %v, but must hold from 1 to %d values", out, maxValues)
	}
	return out, weights, nil
}

func planInput(s *spec, _ []Shape) (Shape, int, error) {
	shape := trimmed(s.Input)
	if len(shape) == 0 {
		return nil, 0, fault.New(ggml.ErrShape, "its shape must be 1 to %d positive sizes", maxRank)
	}
	if shape.size() > maxInput {
		return nil, 0, fault.New(ggml.ErrShape, "a sample may have up to %d values, but its shape is %v", maxInput, shape)
	}
	return shape, 0, nil
}

func planDense(s *spec, in []Shape) (Shape, int, error) {
	return in[0].withLast(s.Units), Shape{in[0].last() + 1, s.Units}.size(), nil
}

func buildDense(c *ag.Context, s *spec, in Shape) unit {
	return wrap(c.Linear(in.last(), s.Units, ag.Identity))
}

func wrap(l ag.Layer) unit {
	return unit{
		forward: func(_ Shape, x []*ggml.Tensor) *ggml.Tensor { return l.Forward(x[0]) },
		params:  l.Parameters(),
		modal:   l,
	}
}

func planFlatten(_ *spec, in []Shape) (Shape, int, error) { return Shape{in[0].size()}, 0, nil }

func buildFlatten(c *ag.Context, _ *spec, _ Shape) unit {
	return unit{forward: func(in Shape, x []*ggml.Tensor) *ggml.Tensor { return c.Reshape(x[0], in.size(), -1) }}
}

func planBatchNorm(_ *spec, in []Shape) (Shape, int, error) { return in[0], 2 * in[0].last(), nil }

func buildBatchNorm(c *ag.Context, s *spec, in Shape) unit {
	norm := c.BatchNorm(in.last(), ag.NormEpsilon(s.Epsilon), ag.NormAxis(in.axis(len(in)-1)))
	u := wrap(norm)
	u.statistics = norm.State()
	return u
}

func planDropout(_ *spec, in []Shape) (Shape, int, error) { return in[0], 0, nil }

func buildDropout(c *ag.Context, s *spec, _ Shape) unit { return wrap(c.Dropout(s.Rate)) }

func planEmbedding(s *spec, in []Shape) (Shape, int, error) {
	const exactInFloat32 = 1 << 24
	if s.Vocabulary < 1 || s.Vocabulary > exactInFloat32 {
		return nil, 0, fault.New(ggml.ErrShape, "its vocabulary must have from 1 to %d ids, not %d", exactInFloat32, s.Vocabulary)
	}
	return Shape{in[0][0], s.Units}, Shape{s.Vocabulary, s.Units}.size(), nil
}

func buildEmbedding(c *ag.Context, s *spec, _ Shape) unit {
	table := c.Embedding(s.Vocabulary, s.Units)
	return unit{params: table.Parameters(), forward: func(in Shape, x []*ggml.Tensor) *ggml.Tensor {
		return Shape{in[0], s.Units}.reshape(c, table.Forward(x[0]))
	}}
}

func planAdd(_ *spec, in []Shape) (Shape, int, error) {
	for _, shape := range in[1:] {
		if !slices.Equal(shape, in[0]) {
			return nil, 0, fault.New(ggml.ErrShape, "it cannot add %v and %v", in[0], shape)
		}
	}
	return in[0], 0, nil
}

func buildAdd(c *ag.Context, _ *spec, _ Shape) unit {
	return unit{forward: func(_ Shape, x []*ggml.Tensor) *ggml.Tensor { return combine(x, c.Add) }}
}

func planConcatenate(s *spec, in []Shape) (Shape, int, error) {
	out := slices.Clone(in[0])
	if s.Axis < -len(out) || s.Axis >= len(out) {
		return nil, 0, fault.New(ggml.ErrShape, "%v has no axis %d", out, s.Axis)
	}
	axis := (s.Axis + len(out)) % len(out)
	for _, shape := range in[1:] {
		if len(shape) != len(out) || !slices.Equal(shape[:axis], out[:axis]) || !slices.Equal(shape[axis+1:], out[axis+1:]) {
			return nil, 0, fault.New(ggml.ErrShape, "it cannot join %v and %v along axis %d", in[0], shape, axis)
		}
		out[axis] += shape[axis]
	}
	return out, 0, nil
}

func buildConcatenate(c *ag.Context, s *spec, _ Shape) unit {
	return unit{forward: func(in Shape, x []*ggml.Tensor) *ggml.Tensor {
		return concat(c, x, in.axis((s.Axis+len(in))%len(in)))
	}}
}

func concat(c *ag.Context, parts []*ggml.Tensor, dim int) *ggml.Tensor {
	return combine(parts, func(a, b *ggml.Tensor) *ggml.Tensor { return c.GGML().Concat(a, b, dim) })
}

// combine joins parts by halves, so that each value is copied log(n) times rather than n.
func combine(parts []*ggml.Tensor, join func(a, b *ggml.Tensor) *ggml.Tensor) *ggml.Tensor {
	if len(parts) == 1 {
		return parts[0]
	}
	half := len(parts) / 2
	return join(combine(parts[:half], join), combine(parts[half:], join))
}
