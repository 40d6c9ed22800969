package plan

import (
	"math/bits"

	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/internal/capi"
)

// copy plans a copy in logical order, converting between types.
func (p *planner) copy(dst, src Tensor) bool {
	number := func(t Tensor) bool { return t.floating() || t.Type == capi.I32 }
	same := dst.Type == src.Type
	switch {
	case dst.Len() == 0:
	case same && dst.Contiguous() && src.Contiguous():
		p.copyBytes(dst, src)
	case same && dst.Type.BlockLen() == 1:
		p.spread("copy", dst.Len(), dst, src).ints(dst.Type.Size())
	case number(dst) && number(src):
		p.spread("copy", dst.Len(), dst, src)
	case src.decodable() && dst.Type == capi.F32 && dst.Ne == src.Ne:
		p.spread("dequantize", dst.Len(), dst, src)
	default:
		return false
	}
	return true
}

// copyBytes moves contiguous data in the widest units that its alignment allows.
func (p *planner) copyBytes(dst, src Tensor) {
	size := dst.PackedSize()
	unit := 1 << bits.TrailingZeros(uint(dst.Addr|src.Addr)|uint(size)|16)
	count := uint32(size / unit)
	if dst.Addr == src.Addr {
		return
	}
	s := p.spread("copy", size/unit, dst, src).ints(unit)
	for _, t := range []*kernels.Tensor{&s.Args.Dst, &s.Args.Src[0]} {
		t.Ne, t.Nb, t.Count = [4]uint32{count, 1, 1, 1}, [4]int64{int64(unit)}, count
	}
}

// packedAs returns a contiguous copy of src in scratch memory.
func (p *planner) packedAs(t capi.Type, src Tensor) Tensor {
	dst := p.scratch(t, src.Ne[:]...)
	p.copy(dst, src)
	return dst
}

func duplicate(p *planner, n *Node) bool { return p.copy(n.Tensor, n.Src[0]) }

func concat(p *planner, n *Node) bool {
	a, b, dim := n.Src[0], n.Src[1], n.intParam(0)
	return n.Type.BlockLen() == 1 && p.copy(n.slice(dim, 0, a.Ne[dim]), a) && p.copy(n.slice(dim, a.Ne[dim], b.Ne[dim]), b)
}

func pad(p *planner, n *Node) bool {
	inner := n.Tensor
	for dim, size := range n.Src[0].Ne {
		before, after := n.intParam(2*dim), n.intParam(2*dim+1)
		if before < 0 || after < 0 {
			return false
		}
		inner = inner.slice(dim, before, size)
	}
	p.zero(n.Tensor)
	circular := n.intParam(8) != 0
	return n.floating() && !circular && p.copy(inner, n.Src[0])
}

// region returns the part of an ACC or SET node that its second operand goes to.
func region(n *Node) Tensor {
	nb := [4]int{n.Type.Size(), n.intParam(0), n.intParam(1), n.intParam(2)}
	return Tensor{capi.Desc{Type: n.Type, Ne: n.Src[1].Ne, Nb: nb}, n.Addr + uintptr(n.intParam(3))}
}

func set(p *planner, n *Node) bool { return p.copy(n.Tensor, n.Src[0]) && p.copy(region(n), n.Src[1]) }

func accumulate(p *planner, n *Node) bool {
	ok := all(Tensor.floating, n.Src[:2]...) && p.copy(n.Tensor, n.Src[0])
	if part := region(n); ok && part.Len() > 0 {
		p.emit(mapping{dst: part, a: term{of: part}, op: kernels.Add, b: term{of: n.Src[1]}})
	}
	return ok
}

func getRows(p *planner, n *Node) bool {
	p.spread("get_rows", n.Len(), n.Tensor, n.Src[:2]...)
	return n.Src[0].decodable() || n.Src[0].Type == capi.I32
}

func setRows(p *planner, n *Node) bool {
	p.spread("set_rows", n.Src[0].Len(), n.Tensor, n.Src[:2]...)
	return n.floating() && n.Src[0].Type == capi.F32
}

// orderedIndices is the most indices for which GET_ROWS_BACK adds in a fixed order.
const orderedIndices = 1 << 16

func getRowsBack(p *planner, n *Node) bool {
	rows, index := n.Src[0], n.Src[1]
	p.zero(n.Tensor)
	switch count := index.Len(); {
	case count > orderedIndices:
		p.spread("add_rows_atomically", rows.Len(), n.Tensor, rows, index)
	case count > 0:
		p.launch("add_rows_in_order", count, 32, n.Tensor, rows, index)
	}
	return rows.denseRows() && index.Contiguous() && rows.Ne[1] == index.Len() && rows.Rows() == index.Len()
}
