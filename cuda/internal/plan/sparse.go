package plan

import (
	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/internal/capi"
)

// bands says how a sparse product divides the features of its dense operands among lanes and sweeps.
type bands struct {
	suffix   string // of the kernels' names: the floats in a pack
	packs    int    // in a row
	perSweep int    // packs
}

// bandsFor narrows the bands until those of gathered, which is read at random, fit in the L2 cache.
// Bands under a cache line waste more than they save.
func (p *planner) bandsFor(gathered, other Tensor) bands {
	b, packBytes := bands{suffix: "1", packs: gathered.Ne[0]}, 4
	if gathered.inPacks() && other.inPacks() {
		b, packBytes = bands{suffix: "4", packs: gathered.Ne[0] / 4}, 16
	}
	const lineBytes = 128
	b.perSweep = b.packs
	for bytes := 4 * lineBytes; bytes >= lineBytes && gathered.NBytes() > p.L2Bytes/2; bytes /= 2 {
		if bytes*gathered.Ne[1] <= p.L2Bytes*5/8 {
			b.perSweep = min(b.packs, bytes/packBytes)
			break
		}
	}
	return b
}

// shared launches 1<<shift lanes for each item.
func (p *planner) shared(kernel string, items, shift int, dst Tensor, src ...Tensor) *Step {
	return p.spread(kernel, items<<shift, dst, src...).ints(shift)
}

func spmm(p *planner, n *Node) bool {
	values, rowPtr, columns, x, order := n.Src[0], n.Src[1], n.Src[2], n.Src[3], n.Src[4]
	nnz := columns.Len()
	if order.Len() > 0 {
		ordered := p.scratch(capi.F32, nnz)
		p.spread("gather", nnz, ordered, values, order)
		values = ordered
	}
	b := p.bandsFor(x, n.Tensor)
	const maxSweeps = 1<<16 - 1 // CUDA's limit on a grid's second dimension
	shift := log2Ceil(min(max(b.perSweep, ceilDiv(b.packs, maxSweeps)), blockThreads))
	sweeps := ceilDiv(b.packs, 1<<shift)

	runs := absent
	if min(nnz, x.Ne[1]) >= kernels.SpMMRun {
		runs = p.scratch(capi.F32, x.Ne[0], nnz/kernels.SpMMRun)
		p.shared("spmm_runs"+b.suffix, runs.Ne[1], shift, runs, values, rowPtr, columns, x).Blocks[1] = sweeps
	}
	p.shared("spmm"+b.suffix, n.Ne[1], shift, n.Tensor, values, rowPtr, columns, x, runs).Blocks[1] = sweeps
	return sweeps <= maxSweeps
}

// entryRows returns the row of each of nnz stored entries.
func (p *planner) entryRows(rowPtr Tensor, nnz int) Tensor {
	rows := p.scratch(capi.I32, nnz)
	p.spread("csr_rows", nnz, rows, rowPtr)
	return rows
}

func sddmm(p *planner, n *Node) bool {
	columns, left, right := n.Src[1], n.Src[2], n.Src[3]
	if right.Ne[0] == 0 {
		p.zero(n.Tensor)
		return true
	}
	rows := p.entryRows(n.Src[0], n.Len())
	b := p.bandsFor(right, left)
	shift := log2Ceil(min(b.perSweep, 8))
	for from := 0; from < b.packs; from += b.perSweep {
		p.shared("sddmm"+b.suffix, ceilDiv(n.Len(), kernels.SDDMMRun), shift, n.Tensor, rows, columns, left, right).
			ints(shift, from, min(from+b.perSweep, b.packs))
	}
	return true
}

func gather(p *planner, n *Node) bool {
	p.spread("gather", n.Len(), n.Tensor, n.Src[:2]...)
	return true
}

func csrToDense(p *planner, n *Node) bool {
	values := n.Src[0]
	p.zero(n.Tensor)
	p.spread("csr_scatter", values.Len(), n.Tensor, values, p.entryRows(n.Src[1], values.Len()), n.Src[2])
	return true
}

func csrSample(p *planner, n *Node) bool {
	p.spread("csr_sample", n.Len(), n.Tensor, n.Src[0], p.entryRows(n.Src[1], n.Len()), n.Src[2])
	return true
}
