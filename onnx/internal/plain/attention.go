package plain

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
)

// Attention is scaled dot-product attention, with the operands and results that
// ONNX gives it. Their shapes have been checked. A query that may see no key gives zeros.
type Attention struct {
	Batch, Heads, KeyHeads int // query head h uses key head h / (Heads/KeyHeads)
	Queries, Past, Keys    int // Keys includes Past
	KeySize, ValueSize     int
	Packed                 bool  // Q, K, V and Y are [batch, sequence, heads*size], not [batch, heads, sequence, size]
	Mask                   []int // its shape at rank 4, or nil; keys beyond its last axis are hidden
	Causal                 bool  // query i sees the keys up to Past + i
	Scale, Softcap         float64

	shown int // the stage of the scores that is the fourth result
}

func parseAttention(a *attributes) resolver {
	a.ignore("softmax_precision") // it is always float64
	settings := Attention{
		Heads: a.size("q_num_heads", 0, 0), KeyHeads: a.size("kv_num_heads", 0, 0), Causal: a.flag("is_causal", false),
		Scale: a.float("scale", float32(math.NaN())), Softcap: a.float("softcap", 0), shown: a.int("qk_matmul_output_mode", 0),
	}
	if settings.shown < 0 || settings.shown > 3 {
		fail(unsupported(fmt.Sprint("with qk_matmul_output_mode ", settings.shown)))
	}
	return settings.resolve
}

// byHeads returns the shape of an operand as [batch, heads, sequence, size].
func byHeads(x *array.Array, heads int) []int {
	shape := x.Shape()
	if len(shape) == 4 {
		return shape
	}
	need(len(shape) == 3 && heads > 0 && shape[2]%heads == 0, "it takes 4 axes, or 3 and a number of heads that divides the last")
	return valid([]int{shape[0], heads, shape[1], shape[2] / heads})
}

func (c *call) splitHeads(x *array.Array, heads int) *array.Array {
	if x.Rank() == 4 {
		return x
	}
	return c.transpose(x.Reshape(array.Permuted(byHeads(x, heads), []int{0, 2, 1, 3})...), 0, 2, 1, 3)
}

func (c *call) joinHeads(x *array.Array) *array.Array {
	batch, heads, steps, size := imageAxes(x)
	return c.transpose(x, 0, 2, 1, 3).Reshape(batch, steps, heads*size)
}

func (m Attention) resolve(in operands) Meaning {
	sameType(in[0], in[1], in.at(4))
	sameType(in[2], in.at(5))
	q, k, v := byHeads(in[0], m.Heads), byHeads(in[1], m.KeyHeads), byHeads(in[2], m.KeyHeads)
	need(q[0] == k[0] && q[3] == k[3] && slices.Equal(k[:3], v[:3]) && k[1] > 0 && q[1]%k[1] == 0 &&
		in[1].Rank() == in[0].Rank() && in[2].Rank() == in[0].Rank(), "Q, K and V do not fit each other")
	m.Batch, m.Heads, m.Queries, m.KeySize, m.KeyHeads, m.ValueSize, m.Packed = q[0], q[1], q[2], q[3], k[1], v[3], in[0].Rank() == 3
	need((in.at(4) == nil) == (in.at(5) == nil), "past_key and past_value go together")
	if past := in.at(4); past != nil {
		_, _, m.Past, _ = imageAxes(past)
		needShape(past, "past_key", array.With(k, 2, m.Past)...)
		needShape(in[5], "past_value", array.With(v, 2, m.Past)...)
	}
	m.Keys = m.Past + k[2]
	valid([]int{m.Batch, m.Heads, m.Queries, m.Keys})
	if mask := in.at(3); mask != nil {
		need(mask.Rank() > 0 && mask.Rank() <= 4, "the mask must have 1 to 4 axes")
		m.Mask = array.Align(mask.Shape(), 4)
		needStretch("the mask", m.Mask, []int{m.Batch, m.Heads, m.Queries, min(m.Mask[3], m.Keys)})
	}
	needShape(in.at(6), "nonpad_kv_seqlen", m.Batch)
	if math.IsNaN(m.Scale) {
		m.Scale = 1 / math.Sqrt(float64(m.KeySize))
	}
	return m
}

func (m Attention) run(c *call) results {
	q, k, v := c.splitHeads(c.in[0], m.Heads), c.splitHeads(c.in[1], m.KeyHeads), c.splitHeads(c.in[2], m.KeyHeads)
	if c.in.at(4) != nil {
		k, v = c.concat(2, c.in[4], k), c.concat(2, c.in[5], v)
	}
	shared := m.Heads / m.KeyHeads * m.Queries // the rows that meet one key head
	scores := c.matMul(double(q).Reshape(m.Batch, m.KeyHeads, shared, m.KeySize), double(c.transpose(k, 0, 1, 3, 2)))
	var stages [4]*array.Array
	stages[0] = c.scaled(scores, m.Scale).Reshape(m.Batch, m.Heads, m.Queries, m.Keys)
	stages[1] = m.mask(c, stages[0])
	if stages[2] = stages[1]; m.Softcap > 0 {
		stages[2] = c.apply(func(x float64) float64 { return m.Softcap * math.Tanh(x/m.Softcap) }, stages[1])
	}
	blind := c.binary("Equal", c.reduce("Max", stages[2], 3), array.Scalar(math.Inf(-1)))
	stages[3] = c.where(blind, array.Scalar(0.0), c.softmax("Softmax", stages[2], 3))
	y := c.matMul(stages[3].Reshape(scores.Shape()...), double(v)).Reshape(m.Batch, m.Heads, m.Queries, m.ValueSize)
	if m.Packed {
		y = c.joinHeads(y)
	}
	return results{cast(y, q.Type()), k, v, cast(stages[m.shown], q.Type())}
}

func (m Attention) mask(c *call, scores *array.Array) *array.Array {
	hidden := array.Scalar(math.Inf(-1))
	if m.Mask != nil {
		bias := c.in[3].Reshape(m.Mask...)
		if bias.Type() == array.Bool {
			bias = c.where(bias, array.Scalar(0.0), hidden)
		}
		scores = c.binary("Add", scores, c.padAxis(double(bias), 3, 0, m.Keys-m.Mask[3], "constant", hidden))
	}
	if m.Causal {
		scores = c.where(c.band(m.Queries, m.Keys, func(d int) bool { return d <= m.Past }), scores, hidden)
	}
	if lengths := c.in.at(6); lengths != nil {
		filled := c.binary("Less", fromInts(sequence(m.Keys), m.Keys), alongAxis(cast(lengths, array.Int64), 0, 4))
		scores = c.where(filled, scores, hidden)
	}
	return scores
}

// Rotary is RotaryEmbedding: it turns pairs among the first Turned elements of
// each head. The caches have Turned/2 columns, and a row for each position or,
// without position_ids, for each step of each item, which broadcast.
type Rotary struct {
	Batch, Heads, Steps, Size int
	Packed                    bool // as for [Attention]
	Turned                    int
	Interleaved               bool // a pair is neighbours, rather than Turned/2 apart
}

func parseRotary(a *attributes) resolver {
	heads, turned, interleaved := a.size("num_heads", 0, 0), a.size("rotary_embedding_dim", 0, 0), a.flag("interleaved", false)
	return func(in operands) Meaning {
		sameType(in[0], in[1], in[2])
		shape, cache := byHeads(in[0], heads), in[1].Shape()
		m := Rotary{shape[0], shape[1], shape[2], shape[3], in[0].Rank() == 3, cmp.Or(turned, shape[3]), interleaved}
		needShape(in[2], "sin_cache", cache...)
		if positions := in.at(3); positions != nil {
			need(len(cache) == 2, "with position_ids, the caches must be matrices")
			cache = append(positions.Shape(), cache[1])
		}
		need(m.Turned <= m.Size && len(cache) == 3 && 2*cache[2] == m.Turned, "the caches do not match the part of a head that turns")
		needStretch("what the caches cover", cache[:2], []int{m.Batch, m.Steps})
		return m
	}
}

func (m Rotary) run(c *call) results {
	half := m.Turned / 2
	table := func(cache *array.Array) []float64 {
		if positions := c.in.at(3); positions != nil {
			cache = c.take(cache, 0, c.in.positions(3, cache.Shape()[0]), nil).Reshape(append(positions.Shape(), half)...)
		}
		return as[float64](c.expand(cache, []int{m.Batch, m.Steps, half}))
	}
	cos, sin, x := table(c.in[1]), table(c.in[2]), as[float64](c.splitHeads(c.in[0], m.Heads))
	out, y := zeros[float64](m.Batch, m.Heads, m.Steps, m.Size)
	copy(y, x)
	step, apart := 1, half
	if m.Interleaved {
		step, apart = 2, 1
	}
	for row := 0; row*m.Size < len(x); row++ {
		angles := (row/(m.Heads*m.Steps)*m.Steps + row%m.Steps) * half
		for i := range half {
			at, cosine, sine := row*m.Size+i*step, cos[angles+i], sin[angles+i]
			y[at], y[at+apart] = cosine*x[at]-sine*x[at+apart], sine*x[at]+cosine*x[at+apart]
		}
		c.tick(half)
	}
	if m.Packed {
		out = c.joinHeads(out)
	}
	return one(cast(out, c.in[0].Type()))
}
