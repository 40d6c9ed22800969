// Package mtx reads and writes Matrix Market files, the text format of the
// SuiteSparse Matrix Collection, SciPy and MATLAB.
//
// It handles the coordinate and array formats, real, integer and pattern
// fields, and every symmetry. Complex matrices are refused. Matrices go in and
// out as gonum's [mat.Matrix], and the package needs no cgo.
package mtx

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"
)

const (
	// MaxDim is the most rows, and the most columns, that a file may have.
	MaxDim = math.MaxInt32
	// MaxLineBytes is the length of the longest line that a file may have.
	MaxLineBytes = 1 << 20
)

// Format says which elements a file lists.
type Format string

// The formats.
const (
	Coordinate Format = "coordinate" // some elements, each with its position
	Array      Format = "array"      // every element, column by column
)

// Field says what kind of values a file holds.
type Field string

// The fields.
const (
	Real    Field = "real"
	Integer Field = "integer"
	Pattern Field = "pattern" // positions alone, each of which reads as 1
)

// Symmetry says whether a file leaves out a triangle, and how to restore it.
type Symmetry string

// The symmetries.
const (
	General       Symmetry = "general"
	Symmetric     Symmetry = "symmetric"
	SkewSymmetric Symmetry = "skew-symmetric"
	Hermitian     Symmetry = "hermitian" // for real values, the same as Symmetric
)

// A Matrix is the contents of a file, with its symmetry expanded and its
// duplicates summed. It stores the entries that a coordinate file lists, even
// those that are zero, and the nonzero elements of an array file. It never changes.
type Matrix struct {
	header
	entries []entry // in row-major order
}

var (
	_ mat.Matrix      = (*Matrix)(nil)
	_ mat.NonZeroDoer = (*Matrix)(nil)
)

type entry struct {
	row, col int32
	value    float64
}

func byPosition(a, b entry) int {
	return cmp.Compare(int64(a.row)<<32|int64(a.col), int64(b.row)<<32|int64(b.col))
}

// Dims returns the numbers of rows and columns.
func (m *Matrix) Dims() (rows, cols int) { return m.rows, m.cols }

// NNZ returns the number of stored entries.
func (m *Matrix) NNZ() int { return len(m.entries) }

// Banner returns what the file's first line declared. Passing it to [Write] keeps the file's form.
func (m *Matrix) Banner() (Format, Field, Symmetry) { return m.format, m.field, m.symmetry }

// At returns the element in row i and column j, counted from 0. Like every
// gonum matrix, it panics if they lie outside the matrix.
func (m *Matrix) At(i, j int) float64 {
	if i < 0 || i >= m.rows || j < 0 || j >= m.cols {
		panic(mat.ErrIndexOutOfRange)
	}
	e, _ := m.find(int32(i), int32(j))
	return e.value
}

// T returns the transpose, without copying.
func (m *Matrix) T() mat.Matrix { return mat.Transpose{Matrix: m} }

// DoNonZero calls fn for each stored entry, row by row.
func (m *Matrix) DoNonZero(fn func(i, j int, v float64)) {
	for _, e := range m.entries {
		fn(int(e.row), int(e.col), e.value)
	}
}

func (m *Matrix) find(row, col int32) (e entry, found bool) {
	k, found := slices.BinarySearchFunc(m.entries, entry{row: row, col: col}, byPosition)
	if !found {
		return entry{}, false
	}
	return m.entries[k], true
}

// compress sorts the entries and sums those at one position.
func (m *Matrix) compress() error {
	slices.SortFunc(m.entries, byPosition)
	merged := m.entries[:0]
	for _, e := range m.entries {
		if last := len(merged) - 1; last >= 0 && byPosition(merged[last], e) == 0 {
			a, b := merged[last].value, e.value
			sum := a + b
			if m.field == Integer && (sum-a != b || sum-b != a) || math.IsInf(sum, 0) && !math.IsInf(a, 0) && !math.IsInf(b, 0) {
				return fmt.Errorf("a float64 cannot hold the sum of the entries at (%d,%d)", e.row+1, e.col+1)
			}
			merged[last].value = sum
		} else {
			merged = append(merged, e)
		}
	}
	m.entries = merged
	return nil
}
