// Package csr builds and rearranges the patterns of sparse matrices in
// compressed sparse row form.
package csr

import (
	"cmp"
	"math"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
)

// MaxSize bounds a matrix's rows, its columns and its stored entries.
const MaxSize = math.MaxInt32 - 1

// A Pattern lists the positions of a matrix that hold a value. The entries of
// row r are RowPtr[r] to RowPtr[r+1], and their columns strictly ascend.
type Pattern struct {
	Rows, Cols     int
	RowPtr, ColIdx []int32
}

// CheckSize says whether a pattern can be this large.
func CheckSize(rows, cols, nnz int) error {
	if min(rows, cols) < 0 {
		return fault.New(fault.ErrShape, "a matrix cannot be %d x %d", rows, cols)
	}
	if max(rows, cols, nnz) > MaxSize {
		return fault.New(fault.ErrShape, "a %d x %d matrix of %d entries is past the limit of %d for each", rows, cols, nnz, MaxSize)
	}
	return nil
}

// New validates and copies CSR arrays. If some row's columns do not ascend it
// sorts them, and order gives each entry's place in colIdx; otherwise order is nil.
func New(rows, cols int, rowPtr, colIdx []int) (p *Pattern, order []int32, err error) {
	if err := CheckSize(rows, cols, len(colIdx)); err != nil {
		return nil, nil, err
	}
	if err := checkRowPtr(rowPtr, rows, len(colIdx)); err != nil {
		return nil, nil, err
	}
	if err := checkIndices("colIdx", colIdx, cols); err != nil {
		return nil, nil, err
	}
	p = &Pattern{rows, cols, convert[int32](rowPtr), convert[int32](colIdx)}
	if p.firstUnorderedRow() < 0 {
		return p, nil, nil
	}
	order = count(len(colIdx))
	p.sortRows(order, colIdx)
	if r := p.firstUnorderedRow(); r >= 0 {
		return nil, nil, fault.New(fault.ErrIndex, "row %d lists a column twice; NewCOO sums duplicates", r)
	}
	return p, order, nil
}

// FromCOO validates coordinate triples and compresses them, summing duplicates.
func FromCOO(rows, cols int, rowIdx, colIdx []int, values []float32) (*Pattern, []float32, error) {
	if len(rowIdx) != len(values) || len(colIdx) != len(values) {
		return nil, nil, fault.New(fault.ErrShape, "%d row indices, %d column indices and %d values", len(rowIdx), len(colIdx), len(values))
	}
	if err := cmp.Or(CheckSize(rows, cols, len(values)), checkIndices("rowIdx", rowIdx, rows), checkIndices("colIdx", colIdx, cols)); err != nil {
		return nil, nil, err
	}
	rowPtr, order := groupBy(rowIdx, rows)
	p := &Pattern{rows, cols, rowPtr, make([]int32, len(values))}
	p.sortRows(order, colIdx)

	sums := make([]float32, 0, len(values))
	k := int32(0)
	for r := range rows {
		for end := rowPtr[r+1]; k < end; {
			col, sum := p.ColIdx[k], float64(values[order[k]])
			for k++; k < end && p.ColIdx[k] == col; k++ {
				sum += float64(values[order[k]])
			}
			p.ColIdx[len(sums)] = col
			sums = append(sums, float32(sum))
		}
		rowPtr[r+1] = int32(len(sums))
	}
	p.ColIdx = p.ColIdx[:len(sums)]
	return p, sums, nil
}

// FromDense keeps the entries of a row-major matrix whose magnitude exceeds
// threshold. It keeps NaNs too, rather than turn them into zeros.
func FromDense(rows, cols int, dense []float32, threshold float32) (*Pattern, []float32, error) {
	nnz := 0
	for _, v := range dense {
		if dropped := max(v, -v) <= threshold; !dropped {
			nnz++
		}
	}
	if err := cmp.Or(CheckSize(rows, cols, nnz), room.Check(4, rows+2*nnz)); err != nil {
		return nil, nil, err
	}
	p := &Pattern{rows, cols, make([]int32, rows+1), make([]int32, 0, nnz)}
	values := make([]float32, 0, nnz)
	for r := range rows {
		for c, v := range dense[r*cols : (r+1)*cols] {
			if max(v, -v) <= threshold {
				continue
			}
			p.ColIdx, values = append(p.ColIdx, int32(c)), append(values, v)
		}
		p.RowPtr[r+1] = int32(len(values))
	}
	return p, values, nil
}

// Diagonal returns the pattern of the n x n identity, for an n that CheckSize allows.
func Diagonal(n int) *Pattern {
	rowPtr := count(n + 1)
	return &Pattern{n, n, rowPtr, rowPtr[:n]}
}

// NNZ returns the number of entries.
func (p *Pattern) NNZ() int { return len(p.ColIdx) }

// Row returns the columns of row r's entries.
func (p *Pattern) Row(r int) []int32 { return p.ColIdx[p.RowPtr[r]:p.RowPtr[r+1]] }

// Find returns the number of the entry at a position inside the matrix, if there is one.
func (p *Pattern) Find(row, col int) (entry int, found bool) {
	i, found := slices.BinarySearch(p.Row(row), int32(col))
	return int(p.RowPtr[row]) + i, found
}

// RowIdx returns the row of each entry.
func (p *Pattern) RowIdx() []int32 {
	rowIdx := make([]int32, p.NNZ())
	for r := range p.Rows {
		for k := p.RowPtr[r]; k < p.RowPtr[r+1]; k++ {
			rowIdx[k] = int32(r)
		}
	}
	return rowIdx
}

// Transpose returns the transposed pattern and, for each of its entries, the number of that entry in p.
func (p *Pattern) Transpose() (t *Pattern, order []int32) {
	rowPtr, order := groupBy(p.ColIdx, p.Cols)
	return &Pattern{p.Cols, p.Rows, rowPtr, Gather(p.RowIdx(), order)}, order
}

// Gather returns values[order[0]], values[order[1]], and so on.
func Gather[T any](values []T, order []int32) []T {
	out := make([]T, len(order))
	for i, k := range order {
		out[i] = values[k]
	}
	return out
}

// Invert returns the permutation that undoes order.
func Invert(order []int32) []int32 {
	inverse := make([]int32, len(order))
	for i, k := range order {
		inverse[k] = int32(i)
	}
	return inverse
}

// Ints returns a copy of indices as ints.
func Ints(indices []int32) []int { return convert[int](indices) }

func checkRowPtr(rowPtr []int, rows, nnz int) error {
	if len(rowPtr) != rows+1 {
		return fault.New(fault.ErrShape, "rowPtr has %d elements, but %d rows need %d", len(rowPtr), rows, rows+1)
	}
	if rowPtr[0] != 0 || rowPtr[rows] != nnz {
		return fault.New(fault.ErrIndex, "rowPtr runs from %d to %d, not from 0 to the %d entries", rowPtr[0], rowPtr[rows], nnz)
	}
	for r := range rows {
		if rowPtr[r] > rowPtr[r+1] {
			return fault.New(fault.ErrIndex, "rowPtr falls from %d to %d at row %d", rowPtr[r], rowPtr[r+1], r)
		}
	}
	return nil
}

func checkIndices(name string, indices []int, limit int) error {
	for k, i := range indices {
		if i < 0 || i >= limit {
			return fault.New(fault.ErrIndex, "%s[%d] is %d, outside [0,%d)", name, k, i, limit)
		}
	}
	return nil
}

// firstUnorderedRow returns the first row whose columns do not strictly ascend, or -1.
func (p *Pattern) firstUnorderedRow() int {
	for r := range p.Rows {
		row := p.Row(r)
		for i := 1; i < len(row); i++ {
			if row[i] <= row[i-1] {
				return r
			}
		}
	}
	return -1
}

// sortRows sorts each row's part of order, a list of places in colIdx, by
// column and then by place, and fills p.ColIdx to match.
func (p *Pattern) sortRows(order []int32, colIdx []int) {
	var keys []int64
	for r := range p.Rows {
		start := int(p.RowPtr[r])
		keys = keys[:0]
		for _, k := range order[start:p.RowPtr[r+1]] {
			keys = append(keys, int64(colIdx[k])<<32|int64(k))
		}
		slices.Sort(keys)
		for i, key := range keys {
			p.ColIdx[start+i], order[start+i] = int32(key>>32), int32(key)
		}
	}
}

// groupBy is a stable counting sort of keys in [0,n): the places of key i are order[starts[i]:starts[i+1]].
func groupBy[T int | int32](keys []T, n int) (starts, order []int32) {
	next := make([]int32, n+2)
	for _, key := range keys {
		next[int(key)+2]++
	}
	for i := range n {
		next[i+2] += next[i+1]
	}
	// Each group's cursor ends up at the start of the next group.
	order = make([]int32, len(keys))
	for k, key := range keys {
		order[next[key+1]] = int32(k)
		next[key+1]++
	}
	return next[:n+1], order
}

// count returns 0, 1, ..., n-1.
func count(n int) []int32 {
	out := make([]int32, n)
	for i := range out {
		out[i] = int32(i)
	}
	return out
}

func convert[To, From int | int32](in []From) []To {
	out := make([]To, len(in))
	for i, v := range in {
		out[i] = To(v)
	}
	return out
}
