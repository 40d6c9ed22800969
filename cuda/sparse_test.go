package cuda_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// sparse makes a matrix with entries entries, of which a share lies in its first row and column.
func (m *maker) sparse(rows, cols, entries int) *ggml.Sparse {
	r, c := make([]int, entries), make([]int, entries)
	for i := range entries {
		r[i], c[i] = m.random.IntN(rows)*min(i%5, 1), m.random.IntN(cols)*min(i%7, 1)
	}
	matrix, err := m.NewCOO(rows, cols, r, c, m.noise(entries))
	require.NoError(m.tb, err)
	return matrix
}

func TestSparse(t *testing.T) {
	s := newSuite(t)
	for _, size := range [][3]int{{9, 7, 0}, {9, 7, 20}, {900, 1100, 9000}} {
		for _, features := range []int{1, 7, 16, 132, 1100} {
			s.all(fmt.Sprint("SpMM", size, features), 10*tight, func(m *maker) tensors {
				matrix, x := m.sparse(size[0], size[1], size[2]), m.f32(features, size[1])
				return m.gradients(m.SpMM(matrix, x), matrix.Values(), x)
			})
		}
		s.all(fmt.Sprint("Transpose and ToDense", size), tight, func(m *maker) tensors {
			matrix := m.sparse(size[0], size[1], size[2])
			return m.gradients(matrix.Transpose().ToDense(), matrix.Values())
		})
	}
	s.all("SpMM in bands", 10*tight, func(m *maker) tensors {
		matrix, x := m.sparse(500, 150000, 20000), m.f32(72, 150000)
		return m.gradients(m.SpMM(matrix, x), matrix.Values())
	})
	s.all("Dropout", 0, func(m *maker) tensors {
		x := m.f32(100, 33)
		return m.gradients(m.Dropout(x, m.indices(1<<30, 1), 0.3), x)
	})
}

func TestLongSumsKeepTheirPrecision(t *testing.T) {
	const side, n, term = 1536, 1536 * 1536, 0.1
	b, m := openGPU(t), newMaker(t)
	columns, terms := make([]int, n), slices.Repeat([]float32{term}, n)
	for i := range columns {
		columns[i] = i
	}
	row, err := m.NewCSR(1, n, []int{0, n}, columns, slices.Repeat([]float32{1}, n))
	require.NoError(t, err)
	x := m.holding(ggml.TypeF32, terms, 1, n)
	sums := tensors{m.SpMM(row, x), m.Sum(x), m.Scale(m.Pool2D(m.Reshape2D(x, side, side), ggml.OpPoolAvg, side, side, side, side, 0, 0), n)}
	require.NoError(t, b.GraphCompute(m.graph(b, sums...)))
	for i, sum := range sums {
		assert.InEpsilon(t, n*term, valuesOf(t, sum)[0], 5e-5, i)
	}
}
