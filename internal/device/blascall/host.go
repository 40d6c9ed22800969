package blascall

import (
	"sync"
	"unsafe"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/ggml/ggml/internal/cpu/accel"
)

// Host runs single F32 calls on host memory.
type Host struct {
	CBLAS   *accel.BLAS // nil leaves everything to gonum
	Threads int
}

// workPerThread is the least number of multiply-adds that repays starting a goroutine.
const workPerThread = 1 << 19

// Run shares the call among the threads, and waits for them.
func (h Host) Run(c *Call) {
	// Shares are rows of C if it has more of those than columns.
	byRows := c.M > c.N
	size, work := max(c.M, c.N), float64(c.M)*float64(c.N)
	if c.Routine == Gemm || c.Routine == Gemv {
		work *= float64(c.K)
	}
	const grain = 16 // keeps shares on separate cache lines
	threads := int(min(float64(h.Threads), work/workPerThread, float64(size/grain)))
	if threads <= 1 || c.Routine == Gemm && h.CBLAS == nil { // gonum's product has threads of its own
		h.run(c)
		return
	}
	var team sync.WaitGroup
	each := (size/threads + grain) / grain * grain
	for from := 0; from < size; from += each {
		share := c.share(byRows, from, min(each, size-from))
		team.Go(func() { h.run(&share) })
	}
	team.Wait()
}

// share returns the call for n rows or columns of C, starting at from.
func (c *Call) share(byRows bool, from, n int) Call {
	s := *c
	row, col := 0, from
	if s.N = n; byRows {
		row, col, s.M, s.N = from, 0, n, c.N
	}
	switch c.Routine {
	case Gemm:
		s.A, s.B, s.C = c.A.at(row, 0), c.B.at(0, col), c.C.at(row, col)
	case Gemv:
		s.A, s.C = c.A.at(row, 0), c.C.from(row)
	case Ger:
		s.A, s.B, s.C = c.A.from(row), c.B.from(col), c.C.at(row, col)
	case Swap, Scal:
		s.B, s.C = c.B.from(row), c.C.from(row)
	case Geam:
		s.A, s.B, s.C = c.A.at(row, col), c.B.at(row, col), c.C.at(row, col)
	case DgmmLeft:
		s.A, s.B, s.C = c.A.at(row, col), c.B.from(row), c.C.at(row, col)
	case DgmmRight:
		s.A, s.B, s.C = c.A.at(row, col), c.B.from(col), c.C.at(row, col)
	}
	return s
}

// index returns the place of an element of a matrix.
func (m Matrix) index(row, col int) int {
	row, col = m.Stored(row, col)
	return row + col*m.Step
}

func (m Matrix) at(row, col int) Matrix {
	m.Addr += uintptr(4 * m.index(row, col))
	return m
}

// from returns the rest of a vector.
func (m Matrix) from(i int) Matrix { return m.at(0, i) }

func (m Matrix) matrix(rows, cols int) []float32 {
	return unsafe.Slice(*(**float32)(unsafe.Pointer(&m.Addr)), m.index(rows-1, cols-1)+1)
}

func (m Matrix) vector(n int) []float32 { return m.matrix(1, n) }

// gonum's matrices are row-major, so it sees the transpose of each of ours.
var portable gonum.Implementation

func transposeIf(trans bool) blas.Transpose {
	if trans {
		return blas.Trans
	}
	return blas.NoTrans
}

func (h Host) run(c *Call) {
	switch c.Routine {
	case Gemm:
		h.gemm(c)
	case Gemv:
		h.gemv(c)
	case Ger:
		h.ger(c)
	case Swap:
		portable.Sswap(c.M, c.B.vector(c.M), c.B.Step, c.C.vector(c.M), c.C.Step)
	case Scal:
		portable.Sscal(c.M, c.Alpha, c.C.vector(c.M), c.C.Step)
	case Geam:
		geam(c)
	case DgmmLeft, DgmmRight:
		dgmm(c)
	}
}

func (h Host) gemm(c *Call) {
	a, b, out := c.A.matrix(c.M, c.K), c.B.matrix(c.K, c.N), c.C.matrix(c.M, c.N)
	if h.CBLAS != nil {
		h.CBLAS.Sgemm(c.A.Trans, c.B.Trans, c.M, c.N, c.K, c.Alpha, a, c.A.Step, b, c.B.Step, c.Beta, out, c.C.Step)
		return
	}
	portable.Sgemm(transposeIf(c.B.Trans), transposeIf(c.A.Trans), c.N, c.M, c.K, c.Alpha, b, c.B.Step, a, c.A.Step, c.Beta, out, c.C.Step)
}

func (h Host) gemv(c *Call) {
	a, x, y := c.A.matrix(c.M, c.K), c.B.vector(c.K), c.C.vector(c.M)
	rows, cols := c.A.Stored(c.M, c.K)
	if h.CBLAS != nil && c.B.Step == 1 && c.C.Step == 1 {
		h.CBLAS.Sgemv(c.A.Trans, rows, cols, c.Alpha, a, c.A.Step, x, c.Beta, y)
		return
	}
	portable.Sgemv(transposeIf(!c.A.Trans), cols, rows, c.Alpha, a, c.A.Step, x, c.B.Step, c.Beta, y, c.C.Step)
}

func (h Host) ger(c *Call) {
	x, y, out := c.A.vector(c.M), c.B.vector(c.N), c.C.matrix(c.M, c.N)
	if h.CBLAS != nil && c.A.Step == 1 && c.B.Step == 1 {
		h.CBLAS.Sger(c.M, c.N, c.Alpha, x, y, out, c.C.Step)
		return
	}
	portable.Sger(c.N, c.M, c.Alpha, y, c.B.Step, x, c.A.Step, out, c.C.Step)
}

// geam, like cuBLAS's, does not read an operand whose factor is 0.
func geam(c *Call) {
	a, b, out := c.A.matrix(c.M, c.N), c.B.matrix(c.M, c.N), c.C.matrix(c.M, c.N)
	const band = 64 // rows at a time, so that a transposed operand stays in cache
	for top := 0; top < c.M; top += band {
		for col := range c.N {
			for row := top; row < min(top+band, c.M); row++ {
				var sum float32
				if c.Alpha != 0 {
					sum = c.Alpha * a[c.A.index(row, col)]
				}
				if c.Beta != 0 {
					sum += c.Beta * b[c.B.index(row, col)]
				}
				out[c.C.index(row, col)] = sum
			}
		}
	}
}

func dgmm(c *Call) {
	for col := range c.N {
		from, to := c.A.at(0, col).matrix(c.M, 1), c.C.at(0, col).matrix(c.M, 1)
		first, count, step := 0, c.M, c.B.Step
		if c.Routine == DgmmRight {
			first, count, step = col, 1, 0
		}
		factors := c.B.from(first).vector(count)
		for row, v := range from {
			to[row] = v * factors[row*step]
		}
	}
}
