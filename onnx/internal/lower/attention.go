package lower

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// byHeads returns an operand as [batch, heads, sequence, size].
func (b *Builder) byHeads(x *Value, heads int) *Value {
	if x.rank() == 4 {
		return x
	}
	return b.reshape(x, x.Shape[0], x.Shape[1], heads, x.Shape[2]/heads).moveAxis(2, 1)
}

// joinHeads undoes byHeads, if the operands were packed.
func (b *Builder) joinHeads(y *Value, packed bool) *Value {
	if !packed {
		return y
	}
	return b.reshape(y.moveAxis(1, 2), y.Shape[0], y.Shape[2], y.Shape[1]*y.Shape[3])
}

func (b *Builder) attention(m plain.Attention, in operands) []*Value {
	mask := in.at(3)
	if !in[:3].real() || in.at(6) != nil || b.node.Gives(3) || mask != nil && (!holds(mask.Type) || m.Mask[3] != m.Keys) {
		return nil
	}
	q, k, v := b.byHeads(in[0], m.Heads), b.byHeads(in[1], m.KeyHeads), b.byHeads(in[2], m.KeyHeads)
	if in.at(4) != nil {
		k, v = b.concat(2, in[4], k), b.concat(2, in[5], v)
	}
	// The heads that share their keys are further rows of one product.
	grouped := func(x *Value) *Value {
		return b.reshape(x, m.Batch, m.KeyHeads, m.Heads/m.KeyHeads*m.Queries, x.Shape[3])
	}
	raw := b.reshape(b.product(grouped(q), k.flipped()), m.Batch, m.Heads, m.Queries, m.Keys)
	scores := b.scale(raw, m.Scale)
	if mask != nil {
		if mask.Type == array.Bool {
			mask = b.mapped(mask, b.c.Log)
		}
		scores = b.combined(scores, mask, b.c.Add)
	}
	if m.Causal {
		scores = result(b.c.DiagMaskInf(b.packed(scores, dims(scores.Shape...)), m.Past), q.Type, scores.Shape)
	}
	if m.Softcap > 0 {
		scores = b.scale(b.mapped(b.scale(scores, 1/m.Softcap), b.c.Tanh), m.Softcap)
	}
	shares := b.along(scores, 3, b.c.SoftMax)
	if mask != nil {
		// A query that sees nothing gets zeros, while a NaN among the operands stays one.
		nothing := b.mapped(raw, func(t *ggml.Tensor) *ggml.Tensor { return b.c.Sub(t, t) })
		shares = b.add(b.mapped(shares, b.withoutNaN), nothing)
	}
	y := b.reshape(b.product(grouped(shares), v), m.Batch, m.Heads, m.Queries, m.ValueSize)
	return []*Value{b.joinHeads(y, m.Packed), k, v}
}

func (b *Builder) rotary(m plain.Rotary, in operands) *Value {
	positions := in.at(3)
	if !in[:3].real() || positions != nil && positions.indices() == nil {
		return nil
	}
	half := m.Turned / 2
	table := func(cache *Value) *Value {
		if positions != nil {
			cache = b.reshape(b.takeFrom(cache, 0, positions.indices(), positions.len()), append(slices.Clip(positions.Shape), half)...)
		}
		return b.reshape(cache, cache.Shape[0], 1, cache.Shape[1], half)
	}
	cos, sin, x := table(in[1]), table(in[2]), b.byHeads(in[0], m.Heads)
	first, second := x.slice(3, 0, half, 1), x.slice(3, half, half, 1)
	if m.Interleaved {
		first, second = x.slice(3, 0, half, 2), x.slice(3, 1, half, 2)
	}
	first, second = b.sub(b.mul(first, cos), b.mul(second, sin)), b.add(b.mul(first, sin), b.mul(second, cos))
	y := b.concat(3, first, second)
	if m.Interleaved {
		y = b.reshape(b.reshape(y, array.With(y.Shape, 3, 2, half)...).flipped(), y.Shape...)
	}
	return b.joinHeads(b.concat(3, y, x.slice(3, m.Turned, m.Size-m.Turned, 1)), m.Packed)
}
