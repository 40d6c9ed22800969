package plan

import (
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/device/blascall"
)

// fewColumns is the most columns for which reading the weights again for each beats converting them.
const fewColumns = 8

// tensorCoreBF16 is the first architecture that multiplies BF16.
const tensorCoreBF16 = 80

// mulMat plans (k,m) by (k,n), giving (m,n).
func mulMat(p *planner, n *Node) bool {
	dst, a, b := n.Tensor, n.Src[0], n.Src[1]
	if !dst.dense() || !b.floating() || !a.floating() && !a.decodable() {
		return false
	}
	switch {
	case a.Ne[0] == 0:
		p.zero(dst)
	case b.Ne[1] <= fewColumns && a.decodable() && b.inPacks() && (a.Type != capi.F32 || b.Rows() > b.Ne[1]):
		p.launch("mat_vec", ceilDiv(dst.Len(), blockThreads/32), blockThreads, dst, a, b)
	case a.Type == capi.F32, a.Type == capi.F16, a.Type == capi.BF16 && p.Arch >= tensorCoreBF16:
		p.product(dst, a.transposed(), p.as(a.Type, b))
	default:
		p.decodedProduct(dst, a, p.as(capi.F32, b))
	}
	return true
}

// decodedProduct is mulMat on one panel of decoded rows at a time.
func (p *planner) decodedProduct(dst, a, b Tensor) {
	rows := min(a.Ne[1], max(1, panelBytes/4/(a.Len()/a.Ne[1])))
	panel := p.scratch(capi.F32, a.Ne[0], rows, a.Ne[2], a.Ne[3])
	b = p.matrices(b)
	for from := 0; from < a.Ne[1]; from += rows {
		count := min(rows, a.Ne[1]-from)
		p.copy(panel.slice(1, 0, count), a.slice(1, from, count))
		p.product(dst.slice(0, from, count), panel.slice(1, 0, count).transposed(), b)
	}
}

// outProd plans (m,k) by (n,k), giving (m,n).
func outProd(p *planner, n *Node) bool {
	dst, a, b := n.Tensor, n.Src[0], n.Src[1]
	if !dst.dense() || !b.floating() || !a.floating() && !a.decodable() {
		return false
	}
	if a.Ne[1] == 0 {
		p.zero(dst)
	} else {
		p.product(dst, p.as(capi.F32, a), p.as(capi.F32, b).transposed())
	}
	return true
}

// as returns src, converted if it has another type.
func (p *planner) as(t capi.Type, src Tensor) Tensor {
	if src.Type == t {
		return src
	}
	return p.packedAs(t, src)
}

// matrices returns t, packed if BLAS cannot follow its strides.
func (p *planner) matrices(t Tensor) Tensor {
	if _, ok := asMatrix(t); ok {
		return t
	}
	return p.packedAs(t.Type, t)
}

func asMatrix(t Tensor) (blascall.Matrix, bool) { return blascall.MatrixOf(&t.Desc, t.Addr) }

func asVector(t Tensor) blascall.Matrix { return blascall.VectorOf(&t.Desc, t.Addr) }

// product plans the textbook product of (m,k) and (k,n), each matrix of a
// serving an equal run of those of b along dimensions 2 and 3.
func (p *planner) product(dst, a, b Tensor) {
	a, b = p.matrices(a), p.matrices(b)
	shared := a.Ne[2]*a.Ne[3] == 1
	if shared || a.Ne[3] == b.Ne[3] {
		mergeAll(2, &dst, &a, &b)
	}
	if shared {
		wideDst, wideB := dst, b
		mergeAll(1, &wideDst, &wideB)
		if _, ok := asMatrix(wideB); ok {
			dst, b = wideDst, wideB
		}
	}
	for outer := range b.Ne[3] {
		dst, a, b := dst.slice(3, outer, 1), a.slice(3, outer/(b.Ne[3]/a.Ne[3]), 1), b.slice(3, outer, 1)
		if a.Ne[2] == 1 {
			a.Nb[2] = 0
			p.gemm(dst, a, b)
			continue
		}
		run := b.Ne[2] / a.Ne[2]
		for first := range run {
			p.gemm(dst.everyNth(run, first), a, b.everyNth(run, first))
		}
	}
}

// mergeAll folds dimension dim+1 into dim in all of the tensors or in none.
func mergeAll(dim int, tensors ...*Tensor) {
	for _, t := range tensors {
		if _, ok := t.merged(dim); !ok {
			return
		}
	}
	for _, t := range tensors {
		*t, _ = t.merged(dim)
	}
}

// everyNth keeps matrices first, first+n, ... of dimension 2.
func (t Tensor) everyNth(n, first int) Tensor {
	t = t.slice(2, first, t.Ne[2]/n)
	t.Nb[2] *= n
	return t
}

// gemm plans one BLAS call, for the matrices along dimension 2.
func (p *planner) gemm(dst, a, b Tensor) {
	call := blascall.Call{M: a.Ne[0], N: b.Ne[1], K: a.Ne[1], Alpha: 1, Batches: b.Ne[2], Type: a.Type}
	call.A, _ = asMatrix(a)
	call.B, _ = asMatrix(b)
	call.C, _ = asMatrix(dst)
	if call.Batches == 1 && call.Type == capi.F32 {
		switch {
		case call.N == 1:
			call.Routine, call.B, call.C = blascall.Gemv, asVector(b), asVector(dst)
		case call.K == 1:
			p.zero(dst)
			call.Routine, call.A, call.B = blascall.Ger, asVector(a), asVector(b.transposed())
		}
	}
	p.call(call, dst, a, b)
}
