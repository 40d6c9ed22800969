package csr

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml/internal/base/fault"
)

// entries maps each position of p to its value, and checks p's invariants on the way.
func entries(t require.TestingT, p *Pattern, values []float32) map[[2]int]float32 {
	require.Len(t, p.RowPtr, p.Rows+1)
	require.Equal(t, -1, p.firstUnorderedRow())
	found := map[[2]int]float32{}
	for r := range p.Rows {
		for c := range p.Cols {
			if k, ok := p.Find(r, c); ok {
				found[[2]int{r, c}] = values[k]
			}
		}
	}
	require.Len(t, found, p.NNZ())
	return found
}

func TestCOOAndTransposeAgreeWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows, cols := rapid.IntRange(1, 6).Draw(t, "rows"), rapid.IntRange(1, 6).Draw(t, "cols")
		var rowIdx, colIdx []int
		var values []float32
		want, wantTransposed := map[[2]int]float32{}, map[[2]int]float32{}
		for i, at := range rapid.SliceOf(rapid.IntRange(0, rows*cols-1)).Draw(t, "positions") {
			r, c := at/cols, at%cols
			rowIdx, colIdx, values = append(rowIdx, r), append(colIdx, c), append(values, float32(i))
			want[[2]int{r, c}] += float32(i)
			wantTransposed[[2]int{c, r}] += float32(i)
		}
		p, sums, err := FromCOO(rows, cols, rowIdx, colIdx, values)
		require.NoError(t, err)
		require.Equal(t, want, entries(t, p, sums))

		transposed, order := p.Transpose()
		require.Equal(t, wantTransposed, entries(t, transposed, Gather(sums, order)))
		require.Equal(t, sums, Gather(Gather(sums, order), Invert(order)))
	})
}

func TestNewSortsColumns(t *testing.T) {
	p, order, err := New(3, 4, []int{0, 3, 3, 5}, []int{3, 0, 2, 1, 0})
	require.NoError(t, err)
	require.Equal(t, []int32{0, 2, 3, 0, 1}, p.ColIdx)
	require.Equal(t, []int32{1, 2, 0, 4, 3}, order)

	_, order, err = New(2, 2, []int{0, 1, 2}, []int{1, 0})
	require.NoError(t, err)
	require.Nil(t, order)
}

func TestNewRefuses(t *testing.T) {
	for message, c := range map[string]struct {
		rows, cols     int
		rowPtr, colIdx []int
		kind           error
	}{
		"cannot be -1 x 2":        {-1, 2, nil, nil, fault.ErrShape},
		"past the limit":          {0, 1 << 31, []int{0}, nil, fault.ErrShape},
		"2 rows need 3":           {2, 2, []int{0, 0}, nil, fault.ErrShape},
		"runs from 1 to 2":        {1, 2, []int{1, 2}, []int{0, 1}, fault.ErrIndex},
		"runs from 0 to 1":        {1, 2, []int{0, 1}, []int{0, 1}, fault.ErrIndex},
		"falls from 9 to 2":       {2, 2, []int{0, 9, 2}, []int{0, 1}, fault.ErrIndex},
		"colIdx[1] is 2":          {1, 2, []int{0, 2}, []int{0, 2}, fault.ErrIndex},
		"colIdx[0] is -1":         {1, 2, []int{0, 1}, []int{-1}, fault.ErrIndex},
		"colIdx[0] is 4294967296": {1, 2, []int{0, 1}, []int{1 << 32}, fault.ErrIndex},
		"lists a column twice":    {1, 3, []int{0, 3}, []int{1, 2, 1}, fault.ErrIndex},
	} {
		_, _, err := New(c.rows, c.cols, c.rowPtr, c.colIdx)
		require.ErrorIs(t, err, c.kind, message)
		require.ErrorContains(t, err, message)
	}
}

func TestFromDenseKeepsWhatExceedsTheThreshold(t *testing.T) {
	p, values, err := FromDense(2, 3, []float32{0.5, -2, 0, 1, -1, float32(math.NaN())}, 1)
	require.NoError(t, err)
	require.Equal(t, &Pattern{2, 3, []int32{0, 1, 2}, []int32{1, 2}}, p)
	require.InDelta(t, -2, values[0], 0)
	require.True(t, math.IsNaN(float64(values[1])))
}
