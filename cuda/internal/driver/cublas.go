package driver

/*
#include "api.h"
*/
import "C"

import (
	"errors"
	"fmt"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/device/blascall"
)

// WorkspaceBytes is the size of the workspace that cuBLAS asks for on its newest GPUs.
const WorkspaceBytes = 32 << 20

// BLAS is a cuBLAS handle. Its calls must take turns.
type BLAS struct {
	in, h       C.handle
	stream      C.handle
	workspace   uintptr
	alpha, beta C.float // here so that passing their addresses allocates nothing
}

func (b *BLAS) check(call string, status C.int) error {
	const allocationFailed = 3
	switch {
	case status <= 0:
		return check(call, status)
	case status == allocationFailed:
		return fault.New(fault.ErrNoMemory, "cuBLAS %s", call)
	}
	// cuBLAS does not tell a lost GPU from other failures, but any call of the driver does.
	if _, _, err := (Context{b.in}).Memory(); errors.Is(err, fault.ErrNoDevice) {
		return err
	}
	return fmt.Errorf("cuBLAS %s failed with status %d", call, status)
}

// NewBLAS creates a handle, which may round the inputs of F32 products to TF32 if asked.
func (c Context) NewBLAS(tf32 bool) (*BLAS, error) {
	b := &BLAS{in: c.h}
	if err := b.check("start-up", C.gg_cublasCreate_v2(c.h, &b.h)); err != nil {
		return nil, err
	}
	if tf32 {
		const tf32TensorOps = 3
		if err := b.check("choice of TF32", C.gg_cublasSetMathMode(c.h, b.h, tf32TensorOps)); err != nil {
			return nil, errors.Join(err, b.Destroy())
		}
	}
	return b, nil
}

// Destroy releases the handle. It must come before that of the streams that the handle has used.
func (b *BLAS) Destroy() error {
	captures.Lock()
	defer captures.Unlock()
	return b.check("release", C.gg_cublasDestroy_v2(b.in, b.h))
}

// use points the handle at a stream and a workspace.
func (b *BLAS) use(s Stream, workspace uintptr) error {
	if s.h == b.stream && workspace == b.workspace {
		return nil
	}
	b.workspace = 0
	err := errors.Join( // in this order, since setting the stream resets the workspace
		b.check("choice of stream", C.gg_cublasSetStream_v2(b.in, b.h, s.h)),
		b.check("choice of workspace", C.gg_cublasSetWorkspace_v2(b.in, b.h, C.address(workspace), WorkspaceBytes)))
	if err == nil {
		b.stream, b.workspace = s.h, workspace
	}
	return err
}

// Queue puts a call on a stream, with WorkspaceBytes of device memory to work in.
func (b *BLAS) Queue(s Stream, workspace uintptr, call *blascall.Call) error {
	if err := b.use(s, workspace); err != nil {
		return err
	}
	b.alpha, b.beta = C.float(call.Alpha), C.float(call.Beta)
	return b.check(b.dispatch(call))
}

func (b *BLAS) dispatch(call *blascall.Call) (name string, status C.int) {
	m, n, k := C.int(call.M), C.int(call.N), C.int(call.K)
	x, ldx, tx := operand(call.A)
	y, ldy, ty := operand(call.B)
	z, ldz, _ := operand(call.C)
	switch call.Routine {
	case blascall.Gemm:
		if call.Type == capi.F32 && call.Batches <= 1 {
			return "sgemm", C.gg_cublasSgemm_v2(b.in, b.h, tx, ty, m, n, k, &b.alpha, x, ldx, y, ldy, &b.beta, z, ldz)
		}
		const accumulateInF32, defaultAlgorithm = 68, -1
		in := dataType(call.Type)
		return "batched gemm", C.gg_cublasGemmStridedBatchedEx(b.in, b.h, tx, ty, m, n, k,
			&b.alpha, x, in, ldx, C.longlong(call.A.Batch), y, in, ldy, C.longlong(call.B.Batch),
			&b.beta, z, dataType(capi.F32), ldz, C.longlong(call.C.Batch),
			C.int(max(call.Batches, 1)), accumulateInF32, defaultAlgorithm)
	case blascall.Gemv:
		rows, cols := call.A.Stored(call.M, call.K)
		return "sgemv", C.gg_cublasSgemv_v2(b.in, b.h, tx, C.int(rows), C.int(cols), &b.alpha, x, ldx, y, ldy, &b.beta, z, ldz)
	case blascall.Ger:
		return "sger", C.gg_cublasSger_v2(b.in, b.h, m, n, &b.alpha, x, ldx, y, ldy, z, ldz)
	case blascall.Swap:
		return "sswap", C.gg_cublasSswap_v2(b.in, b.h, m, y, ldy, z, ldz)
	case blascall.Scal:
		return "sscal", C.gg_cublasSscal_v2(b.in, b.h, m, &b.alpha, z, ldz)
	case blascall.Geam:
		return "sgeam", C.gg_cublasSgeam(b.in, b.h, tx, ty, m, n, &b.alpha, x, ldx, &b.beta, y, ldy, z, ldz)
	default:
		return "sdgmm", C.gg_cublasSdgmm(b.in, b.h, flag(call.Routine == blascall.DgmmRight), m, n, x, ldx, y, ldy, z, ldz)
	}
}

func operand(m blascall.Matrix) (at C.address, step, transposed C.int) {
	return C.address(m.Addr), C.int(m.Step), flag(m.Trans)
}

func flag(set bool) C.int {
	if set {
		return 1
	}
	return 0
}

// dataType returns CUDA's number for a floating-point type.
func dataType(t capi.Type) C.int {
	switch t {
	case capi.F16:
		return 2
	case capi.BF16:
		return 14
	default:
		return 0
	}
}
