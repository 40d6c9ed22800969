package mtx

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml/internal/base/atomicfile"
	"github.com/ggml/ggml/internal/base/matwalk"
)

// A WriteOption chooses the form of a file. Each [Format], [Field], [Symmetry] and [Comment] is one.
type WriteOption interface{ apply(*writer) }

// A Comment is text to write below the banner. It may have several lines.
type Comment string

func (f Format) apply(w *writer)   { w.format = f }
func (f Field) apply(w *writer)    { w.field = f }
func (s Symmetry) apply(w *writer) { w.symmetry = s }

func (c Comment) apply(w *writer) {
	w.comments = append(w.comments, strings.FieldsFunc(string(c), func(r rune) bool { return r == '\n' || r == '\r' })...)
}

// WriteFile writes m to the named file as [Write] does. The file is replaced whole or not at all.
func WriteFile(path string, m mat.Matrix, opts ...WriteOption) error {
	return atomicfile.Write(path, func(w io.Writer) error { return Write(w, m, opts...) })
}

// Write writes m with enough digits to read it back exactly. Unless options say
// otherwise the file is [Real] and [General], in [Coordinate] format for a
// [mat.NonZeroDoer] or its transpose, and in [Array] format for any other matrix.
//
// It writes nothing if m lacks the chosen symmetry, or is to be [Integer] and
// holds a fraction. [Pattern] leaves the values out.
func Write(w io.Writer, m mat.Matrix, opts ...WriteOption) error {
	if matwalk.IsNil(m) {
		return errors.New("the matrix is nil")
	}
	var file writer
	file.header = header{field: Real, symmetry: General}
	file.rows, file.cols = m.Dims()
	for _, opt := range opts {
		if opt != nil {
			opt.apply(&file)
		}
	}
	if file.format == "" {
		file.format = Array
		if file.field == Pattern || matwalk.IsSparse(m) {
			file.format = Coordinate
		}
	}
	if err := file.check(); err != nil {
		return err
	}
	matwalk.Entries(m, func(i, j int, v float64) { file.entries = append(file.entries, entry{int32(i), int32(j), v}) })
	if err := file.compress(); err != nil {
		return err
	}
	if err := file.checkEntries(); err != nil {
		return err
	}
	return file.writeTo(bufio.NewWriter(w))
}

type writer struct {
	Matrix
	comments []string
}

// checkEntries says why the chosen field or symmetry would change the matrix.
func (w *writer) checkEntries() error {
	for _, e := range w.entries {
		if w.field == Integer && !isInteger(e.value) {
			return fmt.Errorf("element (%d,%d) is %g, not an integer", e.row, e.col, e.value)
		}
		if w.symmetry != General && !w.isMirrored(e) {
			return fmt.Errorf("the matrix is not %s at element (%d,%d)", w.symmetry, e.row, e.col)
		}
	}
	return nil
}

func (w *writer) isMirrored(e entry) bool {
	want := w.mirror(e)
	got, found := w.find(want.row, want.col)
	switch {
	case w.field == Pattern && w.symmetry != SkewSymmetric:
		return found
	case math.IsNaN(e.value):
		return math.IsNaN(got.value) && (e.row != e.col || w.symmetry != SkewSymmetric)
	}
	return got.value == want.value
}

// writeTo leaves it to Flush to report a failed write.
func (w *writer) writeTo(out *bufio.Writer) error {
	fmt.Fprintln(out, bannerWord, "matrix", w.format, w.field, w.symmetry)
	for _, line := range w.comments {
		fmt.Fprintln(out, "%", line)
	}
	if w.format == Array {
		fmt.Fprintln(out, w.rows, w.cols)
		for j := range w.cols {
			for i := w.firstRow(j); i < w.rows; i++ {
				fmt.Fprintln(out, w.text(w.At(i, j)))
			}
		}
		return out.Flush()
	}
	listed := slices.DeleteFunc(w.entries, func(e entry) bool { return int(e.row) < w.firstRow(int(e.col)) })
	fmt.Fprintln(out, w.rows, w.cols, len(listed))
	for _, e := range listed {
		if w.field == Pattern {
			fmt.Fprintln(out, e.row+1, e.col+1)
		} else {
			fmt.Fprintln(out, e.row+1, e.col+1, w.text(e.value))
		}
	}
	return out.Flush()
}

func (w *writer) text(v float64) string {
	if w.field == Integer {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strings.TrimPrefix(strconv.FormatFloat(v, 'g', -1, 64), "+") // SciPy refuses +Inf
}
