package cuda_test

import (
	"fmt"
	"testing"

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
