package blascall

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// Selection says what part of a tensor a routine takes, and which way round.
type Selection struct {
	Spanned  bool
	From, To int // columns, or the elements of a vector, before any transpose
	Trans    bool
}

// Operand is a tensor given to a routine. Desc is nil if the routine has no such operand.
type Operand struct {
	Desc *capi.Desc
	Addr uintptr
	Selection
}

// role is what a routine takes an operand for.
type role int

const (
	unused   role = iota
	matrix        // Ne[0] by Ne[1]
	vector        // one row or one column
	elements      // a vector, or a matrix without gaps
)

var roles = [...][3]role{
	Gemm:      {matrix, matrix, matrix},
	Gemv:      {matrix, vector, vector},
	Ger:       {vector, vector, matrix},
	Swap:      {unused, elements, elements},
	Scal:      {unused, unused, elements},
	Geam:      {matrix, matrix, matrix},
	DgmmLeft:  {matrix, vector, matrix},
	DgmmRight: {matrix, vector, matrix},
}

// Operands returns how many of A, B and C the routine takes, counting from the last.
func (r Routine) Operands() int {
	return len(roles[r]) - slices.IndexFunc(roles[r][:], func(r role) bool { return r != unused })
}

// part is the selected elements of an operand. A vector is one column.
type part struct {
	Matrix
	rows, cols int

	// The memory is runs of width bytes that start pitch bytes apart.
	runs, width, pitch int
}

// Describe checks a routine's operands A, B and C, and returns its call.
// There is nothing to do if the call's M or N is 0.
func Describe(routine Routine, alpha, beta float32, operands *[3]Operand) (Call, error) {
	var parts [3]part
	for i, r := range roles[routine] {
		if r != unused {
			var err error
			if parts[i], err = operands[i].part(r); err != nil {
				return Call{}, err
			}
		}
	}
	a, b, c := &parts[0], &parts[1], &parts[2]
	if c.Trans || operands[2].Trans && roles[routine][2] == matrix {
		return Call{}, fault.New(fault.ErrShape, "the output cannot be transposed")
	}
	if err := checkShapes(routine, a, b, c); err != nil {
		return Call{}, err
	}
	if c.overlaps(a) || c.overlaps(b) {
		return Call{}, fault.New(fault.ErrOverlap, "the output shares memory with another operand")
	}
	call := Call{Routine: routine, M: c.rows, N: c.cols, K: a.cols, Alpha: alpha, Beta: beta, A: a.Matrix, B: b.Matrix, C: c.Matrix}
	if call.K == 0 && (routine == Gemm || routine == Gemv) {
		// BLAS libraries differ on whether an empty product still scales C.
		if routine == Gemv {
			call.M, call.N = 1, call.M
		}
		call = Call{Routine: Geam, M: call.M, N: call.N, Alpha: beta, A: call.C, B: call.C, C: call.C}
	}
	return call, nil
}

func checkShapes(routine Routine, a, b, c *part) error {
	sameShape := func(p *part) bool { return p.rows == c.rows && p.cols == c.cols }
	var fits bool
	var rule string
	switch routine {
	case Gemm, Gemv:
		fits, rule = a.cols == b.rows && a.rows == c.rows && b.cols == c.cols, "(m,k) times (k,n) gives (m,n)"
	case Ger:
		fits, rule = a.rows == c.rows && b.rows == c.cols, "vectors of m and n elements update an (m,n) matrix"
	case Swap:
		fits, rule = b.rows == c.rows, "both need the same number of elements"
	case Scal:
		fits = true
	case Geam:
		fits, rule = sameShape(a) && sameShape(b), "all three need the same shape"
	case DgmmLeft, DgmmRight:
		length := map[Routine]int{DgmmLeft: c.rows, DgmmRight: c.cols}[routine]
		fits, rule = sameShape(a) && b.rows == length, "an (m,n) matrix takes m factors on the left or n on the right, and keeps its shape"
		if a.Trans {
			return fault.New(fault.ErrShape, "the matrix cannot be transposed; Sgeam can transpose it first")
		}
	}
	if fits {
		return nil
	}
	var shapes []string
	for i, p := range []*part{a, b, c} {
		if roles[routine][i] != unused {
			shapes = append(shapes, fmt.Sprintf("(%d,%d)", p.rows, p.cols))
		}
	}
	return fault.New(fault.ErrShape, "after spans and transposes the operands are %s, but %s", strings.Join(shapes, ", "), rule)
}

func (o *Operand) part(r role) (part, error) {
	d, addr, err := o.selected(r)
	if err != nil {
		return part{}, err
	}
	if r == matrix {
		return matrixPart(&d, addr)
	}
	switch {
	case d.Ne[1] == 1:
	case d.Ne[0] == 1:
		transpose(&d)
	case r == elements && d.Contiguous():
		d.Ne[0], d.Ne[1], d.Nb[0] = d.Len(), 1, 4
	case r == elements:
		return part{}, fault.New(fault.ErrShape, "the columns of %v have gaps or are transposed; call Cont first", &d)
	default:
		return part{}, fault.New(fault.ErrShape, "%v is not a vector", &d)
	}
	v := VectorOf(&d, addr)
	if v.Step < 1 || d.Ne[0]*v.Step > math.MaxInt32 {
		return part{}, fault.New(fault.ErrShape, "BLAS cannot step through %d elements that lie %d apart", d.Ne[0], v.Step)
	}
	return part{v, d.Ne[0], 1, d.Ne[0], 4, 4 * v.Step}, nil
}

func matrixPart(d *capi.Desc, addr uintptr) (part, error) {
	m, ok := MatrixOf(d, addr)
	if !ok {
		return part{}, fault.New(fault.ErrShape, "neither the rows nor the columns of %v are contiguous; call Cont first", d)
	}
	rows, cols := m.Stored(d.Ne[0], d.Ne[1])
	return part{m, d.Ne[0], d.Ne[1], cols, 4 * rows, 4 * m.Step}, nil
}

// selected applies the span and the transpose.
func (o *Operand) selected(r role) (capi.Desc, uintptr, error) {
	d, addr := *o.Desc, o.Addr
	switch {
	case d.Type != capi.F32:
		return d, 0, fault.New(fault.ErrType, "BLAS takes F32, not %v; call Cast first", d.Type)
	case d.Ne[2] != 1 || d.Ne[3] != 1:
		return d, 0, fault.New(fault.ErrShape, "%v has more than two dimensions", o.Desc)
	case max(d.Ne[0], d.Ne[1]) > math.MaxInt32:
		return d, 0, fault.New(fault.ErrShape, "a dimension of %v is past BLAS's limit of 2^31-1", o.Desc)
	}
	if o.Spanned {
		dim, what := 1, "columns"
		if r != matrix && d.Ne[1] == 1 {
			dim, what = 0, "elements"
		}
		if o.From < 0 || o.From > o.To || o.To > d.Ne[dim] {
			return d, 0, fault.New(fault.ErrIndex, "the span [%d, %d) is not within the %d %s of %v", o.From, o.To, d.Ne[dim], what, o.Desc)
		}
		addr += uintptr(o.From * d.Nb[dim])
		d.Ne[dim] = o.To - o.From
	}
	if o.Trans && r == matrix {
		transpose(&d)
	}
	return d, addr, nil
}

func transpose(d *capi.Desc) {
	d.Ne[0], d.Ne[1], d.Nb[0], d.Nb[1] = d.Ne[1], d.Ne[0], d.Nb[1], d.Nb[0]
}

// overlaps is exact for parts of one matrix. Of parts with different pitches, it compares only the ends.
func (p *part) overlaps(q *part) bool {
	if p.Addr > q.Addr {
		p, q = q, p
	}
	gap := int(q.Addr - p.Addr)
	if p.runs*p.width == 0 || q.runs*q.width == 0 || gap >= (p.runs-1)*p.pitch+p.width {
		return false
	}
	width := q.width
	if q.pitch != p.pitch {
		width += (q.runs - 1) * q.pitch
	}
	return gap%p.pitch < p.width || gap%p.pitch+width > p.pitch
}
