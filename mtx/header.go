package mtx

import (
	"errors"
	"fmt"
	"slices"
)

const bannerWord = "%%MatrixMarket"

// A header is what a file declares before its entries.
type header struct {
	format     Format
	field      Field
	symmetry   Symmetry
	rows, cols int
}

// check says why no file may have this header.
func (h header) check() error {
	switch {
	case h.field == "complex":
		return fmt.Errorf("%w: the matrix is complex", errors.ErrUnsupported)
	case h.format != Coordinate && h.format != Array:
		return fmt.Errorf("the format is %s, not coordinate or array", quote(h.format))
	case !slices.Contains([]Field{Real, Integer, Pattern}, h.field):
		return fmt.Errorf("the field is %s, not real, integer or pattern", quote(h.field))
	case !slices.Contains([]Symmetry{General, Symmetric, SkewSymmetric, Hermitian}, h.symmetry):
		return fmt.Errorf("the symmetry is %s, not general, symmetric, skew-symmetric or hermitian", quote(h.symmetry))
	case h.field == Pattern && h.format == Array:
		return errors.New("a pattern matrix cannot be an array")
	case max(h.rows, h.cols) > MaxDim:
		return fmt.Errorf("%d x %d is past the limit of %d rows and columns", h.rows, h.cols, MaxDim)
	case h.symmetry != General && h.rows != h.cols:
		return fmt.Errorf("a %s matrix must be square, not %d x %d", h.symmetry, h.rows, h.cols)
	}
	return nil
}

// firstRow returns the first row of a column that a file lists.
func (h header) firstRow(col int) int {
	switch h.symmetry {
	case General:
		return 0
	case SkewSymmetric:
		return col + 1
	default:
		return col
	}
}

// arrayLen returns the number of values that an array file lists.
func (h header) arrayLen() int {
	if h.symmetry == General {
		return h.rows * h.cols
	}
	longest := h.rows - h.firstRow(0)
	return longest * (longest + 1) / 2
}

// mirror returns the entry across the diagonal that the symmetry implies.
func (h header) mirror(e entry) entry {
	if h.symmetry == SkewSymmetric {
		e.value = -e.value
	}
	return entry{e.col, e.row, e.value}
}

// quote makes the start of a file's text safe to print.
func quote[T ~string](text T) string { return fmt.Sprintf("%.80q", string(text)) }
