package ggml

import (
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/cpu/accel"
	"github.com/ggml/ggml/internal/device/blascall"
)

// Operand is an argument of the BLAS routines: an F32 [*Tensor] of at most two
// dimensions, a [Tensor.Span] of one, or the [Trans] of either.
//
// A tensor of shape (m,n) is an m by n matrix stored column by column, and a
// vector is one row or one column. All the operands of a call must be in the
// memory of its backend, and the output may not share memory with another.
// A call that fails these checks has written nothing.
type Operand interface{ selection() selection }

// selection is the part of a tensor that an Operand stands for.
type selection struct {
	tensor *Tensor
	blascall.Selection
}

func (s selection) selection() selection { return s }

func (t *Tensor) selection() selection { return selection{tensor: t} }

func selectionOf(o Operand) selection {
	if o == nil {
		return selection{}
	}
	return o.selection()
}

// Span selects columns from to to-1 or, where a routine takes t as a vector,
// those elements. cuRious's span c(i, j) is Span(i-1, j).
func (t *Tensor) Span(from, to int) Operand {
	return selection{t, blascall.Selection{Spanned: true, From: from, To: to}}
}

// Trans stands for the transpose of a matrix, after its span is taken (cuRious's tp). It copies nothing.
func Trans(o Operand) Operand {
	s := selectionOf(o)
	s.Trans = !s.Trans
	return s
}

// Side says on which side [Backend.Sdgmm] puts its diagonal matrix.
type Side int

// The sides.
const (
	SideLeft  Side = iota // scales the rows
	SideRight             // scales the columns
)

// Sgemm sets out to alpha*a*x + beta*out, for a (m,k), x (k,n) and out (m,n)
// (cuRious's cublas.sgemm). With beta 0, out is not read.
func (b *Backend) Sgemm(alpha float32, a, x Operand, beta float32, out Operand) error {
	return b.blas(blascall.Gemm, true, alpha, beta, a, x, out)
}

// Sgemv sets the vector y to alpha*a*x + beta*y, for a (m,n) and a vector x of n
// elements (cuRious's cublas.sgemv). With beta 0, y is not read.
func (b *Backend) Sgemv(alpha float32, a, x Operand, beta float32, y Operand) error {
	return b.blas(blascall.Gemv, true, alpha, beta, a, x, y)
}

// Sger adds alpha times the outer product of the vectors x and y to a (cuRious's cublas.sger).
func (b *Backend) Sger(alpha float32, x, y, a Operand) error {
	return b.blas(blascall.Ger, true, alpha, 1, x, y, a)
}

// Sswap exchanges the elements of two vectors, or of two contiguous runs of columns.
func (b *Backend) Sswap(x, y Operand) error { return b.blas(blascall.Swap, true, 1, 1, nil, x, y) }

// Sscal multiplies a vector, or a contiguous run of columns, by alpha.
func (b *Backend) Sscal(alpha float32, x Operand) error {
	return b.blas(blascall.Scal, true, alpha, 1, nil, nil, x)
}

// Sgeam sets the matrix out to alpha*a + beta*x. An operand whose factor is 0 is
// not read, so Sgeam(1, Trans(a), 0, Trans(a), out) transposes a.
func (b *Backend) Sgeam(alpha float32, a Operand, beta float32, x, out Operand) error {
	return b.blas(blascall.Geam, true, alpha, beta, a, x, out)
}

// Sdgmm sets out to the matrix a with its rows or columns multiplied by the
// elements of the vector x. It takes no transposed matrix.
func (b *Backend) Sdgmm(side Side, a, x, out Operand) error { return b.dgmm(true, side, a, x, out) }

// SgemmAsync queues [Backend.Sgemm] on the backend's stream. Like the other
// asynchronous routines it reports wrong operands at once, and a failure of the
// device at [Backend.Synchronize]. Reading or setting an operand waits for it. On the CPU it runs at once.
func (b *Backend) SgemmAsync(alpha float32, a, x Operand, beta float32, out Operand) error {
	return b.blas(blascall.Gemm, false, alpha, beta, a, x, out)
}

// SgemvAsync queues [Backend.Sgemv], as [Backend.SgemmAsync] describes.
func (b *Backend) SgemvAsync(alpha float32, a, x Operand, beta float32, y Operand) error {
	return b.blas(blascall.Gemv, false, alpha, beta, a, x, y)
}

// SgerAsync queues [Backend.Sger], as [Backend.SgemmAsync] describes.
func (b *Backend) SgerAsync(alpha float32, x, y, a Operand) error {
	return b.blas(blascall.Ger, false, alpha, 1, x, y, a)
}

// SswapAsync queues [Backend.Sswap], as [Backend.SgemmAsync] describes.
func (b *Backend) SswapAsync(x, y Operand) error {
	return b.blas(blascall.Swap, false, 1, 1, nil, x, y)
}

// SscalAsync queues [Backend.Sscal], as [Backend.SgemmAsync] describes.
func (b *Backend) SscalAsync(alpha float32, x Operand) error {
	return b.blas(blascall.Scal, false, alpha, 1, nil, nil, x)
}

// SgeamAsync queues [Backend.Sgeam], as [Backend.SgemmAsync] describes.
func (b *Backend) SgeamAsync(alpha float32, a Operand, beta float32, x, out Operand) error {
	return b.blas(blascall.Geam, false, alpha, beta, a, x, out)
}

// SdgmmAsync queues [Backend.Sdgmm], as [Backend.SgemmAsync] describes.
func (b *Backend) SdgmmAsync(side Side, a, x, out Operand) error {
	return b.dgmm(false, side, a, x, out)
}

func (b *Backend) dgmm(wait bool, side Side, a, x, out Operand) error {
	switch side {
	case SideLeft:
		return b.blas(blascall.DgmmLeft, wait, 1, 0, a, x, out)
	case SideRight:
		return b.blas(blascall.DgmmRight, wait, 1, 0, a, x, out)
	}
	return newError(fault.New(ErrUnsupported, "%d is not a Side", side))
}

// blas checks and runs a routine whose last operand is its output.
func (b *Backend) blas(routine blascall.Routine, wait bool, alpha, beta float32, a, x, out Operand) error {
	all := [3]selection{selectionOf(a), selectionOf(x), selectionOf(out)}
	uses := [3]use{{tensor: all[0].tensor, mode: modeRead}, {tensor: all[1].tensor, mode: modeRead}, {tensor: all[2].tensor, mode: modeUpdate}}
	if routine == blascall.Swap {
		uses[1].mode = modeUpdate
	}
	if t := all[2].tensor; (beta == 0 || routine == blascall.Geam) && !all[2].Spanned && t.check() == nil && t.root == t.node {
		uses[2].mode = modeWrite // all of it is replaced, so it need not hold a value yet
	}
	first := len(all) - routine.Operands()

	err := b.runBLAS(uses[first:], wait, func() (blascall.Call, error) {
		var operands [3]blascall.Operand
		for i := first; i < len(all); i++ {
			operands[i] = blascall.Operand{Desc: &uses[i].value.desc, Addr: uses[i].mem.Addr, Selection: all[i].Selection}
		}
		return blascall.Describe(routine, alpha, beta, &operands)
	})
	return newError(err, all[0].tensor, all[1].tensor, all[2].tensor)
}

// runBLAS locks the operands, and then runs or queues the call that describe gives.
func (b *Backend) runBLAS(uses []use, wait bool, describe func() (blascall.Call, error)) error {
	if err := b.check(); err != nil {
		return err
	}
	var h hold
	defer h.release()
	if err := h.acquire(uses, b); err != nil {
		return err
	}
	call, err := describe()
	if err != nil {
		return err
	}
	return b.locked(func() error {
		if err := b.checkBLASMemory(uses); err != nil {
			return err
		}
		switch {
		case call.M == 0 || call.N == 0:
		case b.cuda == nil:
			library, _ := accel.CBLAS() // without one, gonum does the work
			onHost := call              // only this copy escapes to the heap
			blascall.Host{CBLAS: library, Threads: b.teamSize(true)}.Run(&onHost)
		default:
			b.busy.Store(true)
			if err = b.cuda.QueueBLAS(call); err == nil && wait {
				err = b.wait()
			}
		}
		if err == nil {
			commit(uses, b.ifBusy())
		}
		return err
	})
}

func (b *Backend) checkBLASMemory(uses []use) error {
	if b.cuda == nil && !b.backend.IsCPU() {
		return fault.New(ErrUnsupported, "BLAS runs on CPU and CUDA backends, not on %s", b.name)
	}
	for i := range uses {
		mem := uses[i].mem
		if uses[i].value.desc.Len() > 0 && (b.cuda == nil && !mem.Host || b.cuda != nil && !b.cuda.Owns(mem.Buffer)) {
			return fault.New(ErrUnsupported, "the operand %v is in %s memory, which %s cannot use; allocate all operands on that backend",
				&uses[i].value.desc, mem.Buffer.Type().Name(), b.name)
		}
	}
	return nil
}
