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

	kindDepthwise1D     kindName = "depthwise_conv_1d"
	kindDepthwise2D     kindName = "depthwise_conv_2d"
	kindTransposed1D    kindName = "conv_1d_transpose"
	kindTransposed2D    kindName = "conv_2d_transpose"
	kindMaxPool1D       kindName = "max_pooling_1d"
	kindAveragePool1D   kindName = "average_pooling_1d"
	kindAveragePool2D   kindName = "average_pooling_2d"
	kindGlobalMax1D     kindName = "global_max_pooling_1d"
	kindGlobalAverage1D kindName = "global_average_pooling_1d"
	kindUpSampling1D    kindName = "up_sampling_1d"
	kindUpSampling2D    kindName = "up_sampling_2d"
	kindReshape         kindName = "reshape"
	kindLayerNorm       kindName = "layer_norm"
	kindMasking         kindName = "masking"
	kindPositions       kindName = "position_embedding"
	kindAttention       kindName = "multi_head_attention"
	kindTransformer     kindName = "transformer_block"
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
	// turns says that forward takes and returns transposed views without copying them.
	turns bool
	// pooled, in an image convolution, is forward followed by a max pool, but faster.
	pooled     func(x *ggml.Tensor, pool *spec) *ggml.Tensor
	params     ag.Params
	statistics ag.Params // saved, but not trained
	modal      ag.Layer  // set if it behaves differently in training

	// masked, in a layer that passes over padding, is forward with a mask or nil. findPadding makes the mask of the output.
	masked      func(x, mask *ggml.Tensor) *ggml.Tensor
	findPadding func(x *ggml.Tensor) *ggml.Tensor
}

var kinds = map[kindName]kind{
	kindInput:         {plan: planInput, build: func(*ag.Context, *spec, Shape) unit { return unit{} }},
	kindDense:         {ranks: []int{rankVector, rankSequence}, plan: planDense, build: buildDense},
	kindConv1D:        {ranks: []int{rankSequence}, plan: planConv, build: buildConv1D},
	kindConv2D:        {ranks: []int{rankImage}, plan: planConv, build: buildConv},
	kindMaxPool:       {ranks: []int{rankImage}, plan: planPool, build: buildPool},
	kindGlobalMax:     {ranks: []int{rankImage}, plan: planGlobalPool, build: buildGlobalPool},
	kindGlobalAverage: {ranks: []int{rankImage}, plan: planGlobalPool, build: buildGlobalPool},
	kindFlatten:       {plan: planFlatten, build: buildFlatten},
	kindBatchNorm:     {plan: planNorm, build: buildBatchNorm},
	kindDropout:       {plan: planUnchanged, build: buildDropout},
	kindEmbedding:     {ranks: []int{rankVector}, plan: planEmbedding, build: buildEmbedding},
	kindLSTM:          {ranks: []int{rankSequence}, plan: planRecurrent, build: buildLSTM},
	kindGRU:           {ranks: []int{rankSequence}, plan: planRecurrent, build: buildGRU},
	kindAdd:           {merges: true, plan: planAdd, build: buildAdd},
	kindConcatenate:   {merges: true, plan: planConcatenate, build: buildConcatenate},
	kindNormalization: {plan: planNormalization, build: buildNormalization},
	kindCustom:        {plan: planCustom, build: buildCustom},

	kindDepthwise1D:     {ranks: []int{rankSequence}, plan: planDepthwise, build: buildConv},
	kindDepthwise2D:     {ranks: []int{rankImage}, plan: planDepthwise, build: buildConv},
	kindTransposed1D:    {ranks: []int{rankSequence}, plan: planTransposed, build: buildConv},
	kindTransposed2D:    {ranks: []int{rankImage}, plan: planTransposed, build: buildConv},
	kindMaxPool1D:       {ranks: []int{rankSequence}, plan: planPool, build: buildPool},
	kindAveragePool1D:   {ranks: []int{rankSequence}, plan: planPool, build: buildPool},
	kindAveragePool2D:   {ranks: []int{rankImage}, plan: planPool, build: buildPool},
	kindGlobalMax1D:     {ranks: []int{rankSequence}, plan: planGlobalPool, build: buildGlobalPool1D},
	kindGlobalAverage1D: {ranks: []int{rankSequence}, plan: planGlobalPool, build: buildGlobalPool1D},
	kindUpSampling1D:    {ranks: []int{rankSequence}, plan: planUpSampling, build: buildUpSampling},
	kindUpSampling2D:    {ranks: []int{rankImage}, plan: planUpSampling, build: buildUpSampling},
	kindReshape:         {plan: planReshape, build: buildReshape},
	kindLayerNorm:       {plan: planNorm, build: buildLayerNorm},
	kindMasking:         {ranks: []int{rankSequence}, plan: planMasking, build: buildMasking},
	kindPositions:       {ranks: []int{rankSequence}, plan: planPositions, build: buildPositions},
	kindAttention:       {ranks: []int{rankSequence}, plan: planAttention, build: buildAttention},
	kindTransformer:     {ranks: []int{rankSequence}, plan: planTransformer, build: buildTransformer},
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
	case !k.merges && (len(in) > 1 && l.Kind != kindCustom || (len(in) == 0) != (l.Kind == kindInput)):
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

func planReshape(s *spec, in []Shape) (Shape, int, error) {
	out := trimmed(s.Output)
	if len(out) == 0 || out.size() != in[0].size() {
		return nil, 0, fault.New(ggml.ErrShape, "its shape must be 1 to %d sizes that hold the %d values of its input %v", maxRank, in[0].size(), in[0])
	}
	return out, 0, nil
}

func buildReshape(c *ag.Context, s *spec, _ Shape) unit {
	out := trimmed(s.Output)
	return unit{forward: func(in Shape, x []*ggml.Tensor) *ggml.Tensor { return out.fromColumns(c, in.toColumns(c, x[0])) }}
}

func buildLayerNorm(c *ag.Context, s *spec, in Shape) unit {
	return wrap(c.LayerNorm(in.last(), ag.NormEpsilon(s.Epsilon), ag.NormAxis(in.axis(len(in)-1))))
}

func planNorm(_ *spec, in []Shape) (Shape, int, error) { return in[0], 2 * in[0].last(), nil }

func buildBatchNorm(c *ag.Context, s *spec, in Shape) unit {
	norm := c.BatchNorm(in.last(), ag.NormEpsilon(s.Epsilon), ag.NormAxis(in.axis(len(in)-1)))
	u := wrap(norm)
	u.statistics = norm.State()
	return u
}

func planUnchanged(_ *spec, in []Shape) (Shape, int, error) { return in[0], 0, nil }

func buildDropout(c *ag.Context, s *spec, _ Shape) unit { return wrap(c.Dropout(s.Rate)) }

func planEmbedding(s *spec, in []Shape) (Shape, int, error) {
	const exactInFloat32 = 1 << 24
	if s.Vocabulary < 1 || s.Vocabulary > exactInFloat32 {
		return nil, 0, fault.New(ggml.ErrShape, "its vocabulary must have from 1 to %d ids, not %d", exactInFloat32, s.Vocabulary)
	}
	if s.Masks && (s.Padding < 0 || s.Padding >= float32(s.Vocabulary)) {
		return nil, 0, fault.Invalid(ggml.ErrIndex, "its PaddingID %.0f is not among its ids, from 0 to %d", s.Padding, s.Vocabulary-1)
	}
	return Shape{in[0][0], s.Units}, Shape{s.Vocabulary, s.Units}.size(), nil
}

func buildEmbedding(c *ag.Context, s *spec, _ Shape) unit {
	u := wrap(c.SequenceEmbedding(s.Vocabulary, s.Units))
	if s.Masks {
		u.findPadding = func(ids *ggml.Tensor) *ggml.Tensor { return c.PaddingMask(ids, int(s.Padding)) }
	}
	return u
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
