package accel

// #include <stdlib.h>
// #include "cblas_loader.h"
import "C"

import (
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
)

// BLAS is an optimised CBLAS. Its matrices are column-major, its vectors are
// contiguous, and it trusts its arguments. A call runs on the calling thread
// alone, and any number may run at once.
type BLAS struct {
	Path string // of the shared library
}

// CBLAS opens the library beside libggml, or else the system's, on its first call.
func CBLAS() (*BLAS, error) { return openCBLAS() }

var openCBLAS = sync.OnceValues(func() (*BLAS, error) {
	names := cblasNames()
	for _, name := range names {
		cName := C.CString(name)
		path := C.gg_cblas_open(cName)
		C.free(unsafe.Pointer(cName))
		if path != nil {
			return &BLAS{Path: C.GoString(path)}, nil
		}
	}
	return nil, fault.New(fault.ErrUnsupported, "no CBLAS found; install OpenBLAS (tried %s)", strings.Join(names, ", "))
})

// cblasNames leaves out the generic libblas, which may be the reference
// implementation and slower than ggml.
func cblasNames() []string {
	names := []string{"libopenblas.so.0"}
	if runtime.GOOS == "darwin" {
		names = []string{"libopenblas.0.dylib", "/System/Library/Frameworks/Accelerate.framework/Accelerate"}
	}
	if ggml := C.GoString(C.gg_ggml_path()); filepath.IsAbs(ggml) {
		return append([]string{filepath.Join(filepath.Dir(ggml), names[0])}, names...)
	}
	return names
}

func floats(s []float32) *C.float { return (*C.float)(unsafe.SliceData(s)) }

// Sgemm sets the m by n matrix c to alpha*op(a)*op(b) + beta*c.
func (*BLAS) Sgemm(transA, transB bool, m, n, k int, alpha float32, a []float32, lda int, b []float32, ldb int,
	beta float32, c []float32, ldc int,
) {
	C.gg_sgemm(C.bool(transA), C.bool(transB), C.int(m), C.int(n), C.int(k), C.float(alpha),
		floats(a), C.int(lda), floats(b), C.int(ldb), C.float(beta), floats(c), C.int(ldc))
}

// Sgemv sets y to alpha*op(a)*x + beta*y, where a is m by n.
func (*BLAS) Sgemv(trans bool, m, n int, alpha float32, a []float32, lda int, x []float32, beta float32, y []float32) {
	C.gg_sgemv(C.bool(trans), C.int(m), C.int(n), C.float(alpha), floats(a), C.int(lda), floats(x), C.float(beta), floats(y))
}

// Sger adds alpha*x*yᵀ to the m by n matrix a.
func (*BLAS) Sger(m, n int, alpha float32, x, y, a []float32, lda int) {
	C.gg_sger(C.int(m), C.int(n), C.float(alpha), floats(x), floats(y), floats(a), C.int(lda))
}
