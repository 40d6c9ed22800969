// Package blascall describes one BLAS call by its raw arguments, so that the CPU
// and the GPU run the very same description. Matrices are column-major.
package blascall

import (
	"math"

	"github.com/ggml/ggml/internal/capi"
)

// Routine selects what a Call computes.
type Routine int

// The routines. C is the result, M by N; a vector is one column.
const (
	Gemm      Routine = iota // C = Alpha A B + Beta C, with inner dimension K
	Gemv                     // the same for N = 1, B and C being vectors
	Ger                      // C += Alpha A Bᵀ, for vectors A and B
	Swap                     // exchanges vectors B and C
	Scal                     // C *= Alpha, for a vector C
	Geam                     // C = Alpha A + Beta B
	DgmmLeft                 // C = diag(B) A
	DgmmRight                // C = A diag(B)
)

// Matrix locates an operand. Steps are in elements.
type Matrix struct {
	Addr  uintptr
	Step  int  // between the stored columns of a matrix, or the elements of a vector
	Batch int  // between the matrices of a batch
	Trans bool // the transpose of what is stored is meant
}

// Call is one BLAS call. M, N and K, where used, are positive.
type Call struct {
	Routine     Routine
	M, N, K     int
	Alpha, Beta float32
	A, B, C     Matrix

	// For Gemm alone: the number of products if there are several, and the type of A and B. C is always F32.
	Batches int
	Type    capi.Type
}

// Stored returns the shape in memory of an operand that is meant to be rows by cols.
func (m Matrix) Stored(rows, cols int) (storedRows, storedCols int) {
	if m.Trans {
		return cols, rows
	}
	return rows, cols
}

// MatrixOf describes a layout as matrices of Ne[0] by Ne[1] along dimension 2,
// if BLAS can follow its strides.
func MatrixOf(d *capi.Desc, addr uintptr) (Matrix, bool) {
	size := d.Type.Size()
	for down, across := range [2]int{1, 0} {
		step := d.Nb[across] / size
		if d.Ne[across] <= 1 || d.Ne[down] == 0 {
			step = max(1, d.Ne[down])
		}
		if (d.Nb[down] == size || d.Ne[down] <= 1) && step >= d.Ne[down] && step <= math.MaxInt32 {
			return Matrix{Addr: addr, Step: step, Batch: d.Nb[2] / size, Trans: down == 1}, true
		}
	}
	return Matrix{}, false
}

// VectorOf describes dimension 0 of a layout as a vector.
func VectorOf(d *capi.Desc, addr uintptr) Matrix {
	if d.Ne[0] <= 1 {
		return Matrix{Addr: addr, Step: 1}
	}
	return Matrix{Addr: addr, Step: d.Nb[0] / d.Type.Size()}
}
