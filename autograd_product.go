package ggml

import (
	"math"

	"github.com/ggml/ggml/internal/ops"
)

func init() {
	addRules(ruleSet{
		ops.FnMulMat:       mulMatRule,
		ops.FnOutProd:      outProdRule,
		ops.FnMulMatID:     compositeRule(mulMatIDComposite),
		ops.FnFlashAttnExt: compositeRule(attentionComposite),
	})
}

// mulMatRule is for a (k,m) by b (k,n), which gives (m,n).
func mulMatRule(p *pullback, i int) *Tensor {
	if i == 1 {
		return p.OutProd(p.rowMajor(p.f32(p.raw(0))), p.Transpose(p.incoming))
	}
	b, g := p.f32(p.raw(1)), p.incoming
	if group := p.node.desc.Ne[2] / p.ne(0)[2]; group > 1 {
		// The matrices that met the same matrix of a become more columns of one product.
		fold := func(t *Tensor) *Tensor {
			ne := t.desc.Ne
			return p.reshape(t, [4]int{ne[0], ne[1] * group, ne[2] / group, ne[3]})
		}
		b, g = fold(b), fold(g)
	}
	return p.sumBatchesTo(p.OutProd(p.rowMajor(b), g), p.ne(0))
}

// outProdRule is for a (m,k) by b (n,k), which gives (m,n).
func outProdRule(p *pullback, i int) *Tensor {
	if i == 0 {
		return p.sumBatchesTo(p.OutProd(p.rowMajor(p.incoming), p.Transpose(p.f32(p.raw(1)))), p.ne(0))
	}
	a, g := p.rowMajor(p.f32(p.raw(0))), p.rowMajor(p.incoming)
	if ne := p.ne(0); p.node.in[1].desc.Transposed() || ne[2]*ne[3] != p.ne(1)[2]*p.ne(1)[3] {
		// Only the first operand broadcasts, and a Transpose before b undoes this one for free.
		return p.Transpose(p.MulMat(a, g))
	}
	return p.MulMat(g, a)
}

// rowMajor copies t unless its rows are contiguous and ordered as products need them.
func (c *Context) rowMajor(t *Tensor) *Tensor {
	if t.Err() == nil && t.desc.Nb[0] == t.desc.Type.Size() && !t.desc.Transposed() {
		return t
	}
	return c.Cont(t)
}

// sumBatchesTo sums a batch of matrices down to the shape ne. A product uses
// each matrix for a run of neighbours, whereas Repeat and sumTo tile.
func (c *Context) sumBatchesTo(t *Tensor, ne [4]int) *Tensor {
	for dim := 2; dim < 4 && t.Err() == nil; dim++ {
		have := t.desc.Ne
		if have[dim] == ne[dim] {
			continue
		}
		run, inner := have[dim]/ne[dim], 1
		for _, n := range have[:dim] {
			inner *= n
		}
		runs := c.reshape(t, [4]int{inner, run, t.desc.Len() / (inner * run), 1})
		have[dim] = ne[dim]
		t = c.reshape(c.sumTo(runs, c.slice(runs, 1, 0, 1)), have)
	}
	return t
}

// mulMatIDComposite multiplies by every expert and keeps the chosen ones.
func mulMatIDComposite(p *pullback, in operands) *Tensor {
	experts, out := p.ne(0), p.node.desc.Ne
	k, m, uses := experts[0], experts[1], out[1]*out[2]
	x := in[1]
	if p.ne(1)[1] != out[1] {
		x = p.repeatTo(x, [4]int{k, out[1], out[2], 1})
	}
	all := p.MulMat(p.reshape(in[0], [4]int{k, m * experts[2], 1, 1}), p.reshape(x, [4]int{k, uses, 1, 1}))
	chosen := p.GetRows(p.Reshape3D(all, m, experts[2], uses), p.reshape(in[2], [4]int{1, uses, 1, 1}))
	return p.reshape(chosen, out)
}

// attentionComposite is FlashAttnExt with its scores written out.
func attentionComposite(p *pullback, in operands) *Tensor {
	q, k, v, mask := in[0], in[1], in[2], in[3]
	scale, maxBias, softcap := p.node.args.Floats[0], p.node.args.Floats[1], p.node.args.Floats[2]
	scores := p.MulMat(k, q)
	if softcap != 0 {
		scores, scale = p.Tanh(p.Scale(scores, scale/softcap)), softcap
	}
	const hidden = -1e30 // stands for -Inf, a whole row of which would give NaN
	if mask != nil {
		mask = p.Clamp(p.slice(mask, 1, 0, p.ne(0)[1]), hidden, math.MaxFloat32)
	}
	out := p.OutProd(v, p.Transpose(p.SoftMaxExt(scores, mask, scale, maxBias)))
	if mask != nil { // a query that sees no key gives zeros
		out = p.Mul(out, p.Step(p.SumRows(p.Step(p.ScaleBias(mask, 1, -hidden)))))
	}
	return p.Permute(out, 0, 2, 1, 3)
}
