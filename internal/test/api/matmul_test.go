package api

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
)

func waveMatrix(rows, cols int) *mat.Dense {
	m := mat.NewDense(rows, cols, nil)
	m.Apply(func(i, j int, _ float64) float64 { return math.Sin(float64(7*i + 3*j + rows)) }, m)
	return m
}

func TestOneCallProductsMatchGonum(t *testing.T) {
	on := ggml.MatmulOn(pooledWorkbench(t).cpu)
	for _, d := range [][3]int{{5, 7, 3}, {1, 4, 1}, {6, 1, 2}, {1, 1, 1}, {3, 4, 1}, {70, 130, 33}} {
		forms := func(rows, cols int) []mat.Matrix {
			return []mat.Matrix{waveMatrix(rows, cols), waveMatrix(cols, rows).T(), waveMatrix(rows+2, cols+3).Slice(1, rows+1, 2, cols+2)}
		}
		for _, a := range forms(d[0], d[1]) {
			for _, b := range forms(d[1], d[2]) {
				matches := func(x, y mat.Matrix, within float64) func(*mat.Dense, error) {
					return func(got *mat.Dense, err error) {
						var want mat.Dense
						want.Mul(x, y)
						require.NoError(t, err)
						assert.True(t, mat.EqualApprox(&want, got, within), d)
					}
				}
				matches(a, b, 1e-4)(ggml.Matmul(a, b))
				matches(a, b, 1e-4)(ggml.Crossprod(a.T(), b, on))
				matches(a, b, 1e-4)(ggml.Tcrossprod(a, b.T()))
				matches(a.T(), a, 1e-4)(ggml.Crossprod(a, nil))
				matches(a, a.T(), 1e-4)(ggml.Tcrossprod(a, nil))
				matches(a, b, 1e-13)(ggml.MatmulF64(a, b))
			}
		}
	}
}

func TestOneCallProductsRefuseWhatGonumPanicsOn(t *testing.T) {
	a := waveMatrix(2, 3)
	require.ErrorIs(t, errorOf(ggml.Matmul(a, a)), ggml.ErrShape)
	require.ErrorIs(t, errorOf(ggml.MatmulF64(a, a)), ggml.ErrShape)
	require.ErrorIs(t, errorOf(ggml.Crossprod((*mat.Dense)(nil), nil)), ggml.ErrFreed)
	require.ErrorIs(t, errorOf(ggml.Tcrossprod(a, a, ggml.MatmulOn(nil))), ggml.ErrFreed)
	require.ErrorIs(t, errorOf(ggml.Crossprod(mat.NewDense(1, 1, []float64{1e300}), nil)), ggml.ErrType)
	require.ErrorIs(t, errorOf(ggml.MatmulF64(blank(1<<30), blank(1<<30))), ggml.ErrNoMemory)
	empty, err := ggml.Matmul(&mat.Dense{}, &mat.Dense{})
	require.NoError(t, err)
	assert.True(t, empty.IsEmpty())
}
