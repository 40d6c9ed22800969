package ggml

import (
	"github.com/ggml/ggml/internal/ops"
)

// exactFloats is how many of the first integers float32 holds exactly.
const exactFloats = 1 << 24

func init() {
	addRules(ruleSet{
		ops.FnDup: copyRule, ops.FnCont: copyRule, ops.FnCont4D: copyRule, ops.FnCast: copyRule, ops.FnCpy: copyRule,
		ops.FnReshape4D: copyRule, ops.FnViewTensor: copyRule,

		ops.FnTranspose: func(p *pullback, _ int) *Tensor { return p.Transpose(p.incoming) },
		ops.FnPermute: func(p *pullback, _ int) *Tensor {
			var back [4]int
			for from, to := range p.node.args.Ints[:4] {
				back[to] = from
			}
			return p.Permute(p.incoming, back[0], back[1], back[2], back[3])
		},
		ops.FnView4D: viewRule,
		ops.FnSet:    setRule,
		ops.FnAcc: func(p *pullback, i int) *Tensor {
			if i == 0 {
				return p.incoming
			}
			return p.writtenPart()
		},

		ops.FnRepeat:     addRule,
		ops.FnRepeat4D:   addRule,
		ops.FnRepeatBack: func(p *pullback, _ int) *Tensor { return p.Repeat(p.g(), p.like(0)) },
		ops.FnConcat: func(p *pullback, i int) *Tensor {
			dim := p.node.args.Ints[0]
			return p.slice(p.incoming, dim, i*p.ne(0)[dim], p.ne(i)[dim])
		},
		ops.FnPad: func(p *pullback, _ int) *Tensor { return p.window(p.g(), p.ne(0), 0) },
		ops.FnPadExt: func(p *pullback, _ int) *Tensor {
			offset := 0
			for dim, stride := range p.node.desc.Nb {
				offset += p.node.args.Ints[2*dim] * stride
			}
			return p.window(p.g(), p.ne(0), offset)
		},
		ops.FnDiag: func(p *pullback, _ int) *Tensor {
			g, ne := p.g(), p.ne(0)
			nb := g.desc.Nb
			return p.reshape(p.View4D(g, 1, ne[0], ne[2], ne[3], nb[0]+nb[1], nb[2], nb[3], 0), ne)
		},
		ops.FnDiagMaskInf:  diagMaskRule,
		ops.FnDiagMaskZero: diagMaskRule,

		ops.FnGetRows:     getRowsRule,
		ops.FnGetRowsBack: func(p *pullback, _ int) *Tensor { return p.GetRows(p.g(), p.raw(1)) },
		ops.FnSetRows:     setRowsRule,
	})
}

func copyRule(p *pullback, _ int) *Tensor { return p.reshape(p.incoming, p.ne(0)) }

func diagMaskRule(p *pullback, _ int) *Tensor { return p.DiagMaskZero(p.g(), p.node.args.Ints[0]) }

// viewRule adds the gradient into the viewed part of the gradient so far. A
// view addresses memory, so it passes over strided views to the tensor that they show.
func viewRule(p *pullback, _ int) *Tensor {
	base, offset := p.node.in[0], p.node.args.Ints[7]
	if base.fn == ops.FnRecurrent {
		return p.incoming // see recurrentRule
	}
	for ; !base.desc.Contiguous(); base = base.in[0] {
		if !base.fn.IsView() || p.pass.visitOf(base).wanted {
			return p.refuse("of a tensor that is not contiguous; call Cont first")
		}
		if base.fn == ops.FnView4D {
			offset += base.args.Ints[7]
		}
	}
	p.target = base
	if base.desc.Type.Quantized() {
		return p.refuse("on %s data; Cast it to F32 first", base.desc.Type)
	}
	size, view := base.desc.Type.Size(), &p.node.desc
	nb1, nb2, nb3 := view.Nb[1]/size*f32Size, view.Nb[2]/size*f32Size, view.Nb[3]/size*f32Size
	offset = offset / size * f32Size
	switch {
	case view.Contiguous() && view.Len() == base.desc.Len():
		return p.reshape(p.incoming, base.desc.Ne)
	case !ops.OverlapsItself(view):
		return p.Acc(p.takeSoFar(), p.g(), nb1, nb2, nb3, offset)
	case base.desc.Len() > exactFloats:
		return p.refuse("that overlaps itself, on more than %d elements", exactFloats)
	}
	// Acc's threads would race, so each element is scattered to its position instead.
	n, ne := base.desc.Len(), view.Ne
	all := p.Reshape2D(p.Arange(0, float32(n), 1), 1, n)
	positions := p.reshape(p.View4D(all, ne[0], ne[1], ne[2], ne[3], nb1, nb2, nb3, offset), [4]int{view.Len(), 1, 1, 1})
	return p.reshape(p.GetRowsBack(p.Reshape2D(p.g(), 1, view.Len()), p.Cast(positions, TypeI32), all), base.desc.Ne)
}

// writtenPart returns the gradient of the place where Set or Acc puts its second operand.
func (p *pullback) writtenPart() *Tensor {
	a, ne := p.node.args.Ints, p.ne(1)
	return p.View4D(p.g(), ne[0], ne[1], ne[2], ne[3], a[0], a[1], a[2], a[3])
}

func setRule(p *pullback, i int) *Tensor {
	if i == 1 {
		return p.writtenPart()
	}
	return p.apply(ops.FnSet, p.node.args, p.g(), p.zeros(p.like(1)))
}

// getRowsRule stacks a batch of tables into one, as GetRowsBack takes only a matrix.
func getRowsRule(p *pullback, _ int) *Tensor {
	table, ids := &p.node.in[0].desc, p.raw(1)
	count, tables := ids.desc.Len(), table.Ne[2]*table.Ne[3]
	stacked := p.like(0)
	if tables > 1 {
		if table.Rows() > exactFloats {
			return p.refuse("on a batch of tables with more than %d rows in all", exactFloats)
		}
		firstRows := p.Reshape3D(p.Scale(p.Arange(0, float32(tables), 1), float32(table.Ne[1])), 1, table.Ne[2], table.Ne[3])
		ids = p.Cast(p.Add(p.Cast(p.contiguous(ids), TypeF32), firstRows), TypeI32)
		stacked = p.reshape(stacked, [4]int{table.Ne[0], table.Rows(), 1, 1})
	}
	rows := p.reshape(p.g(), [4]int{table.Ne[0], count, 1, 1})
	return p.reshape(p.GetRowsBack(rows, p.reshape(ids, [4]int{count, 1, 1, 1}), stacked), table.Ne)
}

func setRowsRule(p *pullback, i int) *Tensor {
	ids, ne := p.raw(2), p.ne(1)
	if i == 0 {
		return p.SetRows(p.Dup(p.g()), p.zeros(p.like(1)), ids)
	}
	return p.GetRows(p.g(), p.repeatTo(ids, [4]int{ne[1], ne[2], ne[3], 1}))
}
