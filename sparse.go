package ggml

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ggml/ggml/internal/base/csr"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// Sparse is a matrix that stores only some of its elements, in compressed
// sparse row (CSR) form. Which ones, its pattern, is fixed. Their values are an
// ordinary tensor, which can be a parameter or the result of other ops.
//
// A constructor copies and validates its arguments. The values get their memory
// as any tensor of the context does, and keep their data until then. The pattern
// takes nothing from the pool, and is copied once to each device that needs it.
// Rows, columns and stored values may each number up to 2,147,483,646.
//
// Like a tensor, a matrix that could not be made carries the error: see [Sparse.Err].
type Sparse struct {
	pattern *pattern
	values  *Tensor
	order   *permutation // from the order of values to the pattern's, or nil if they agree
	err     error

	ownsPattern, ownsValues bool
	freed                   atomic.Bool
}

// NewCSR returns the matrix whose row r holds values[k] in column colIdx[k],
// for k from rowPtr[r] up to rowPtr[r+1]. A row's columns may come in any
// order, which [Sparse.Values] keeps, but none may come twice.
func (c *Context) NewCSR(rows, cols int, rowPtr, colIdx []int, values []float32) (*Sparse, error) {
	if len(values) != len(colIdx) {
		return nil, newError(fault.New(ErrShape, "%d values for %d column indices", len(values), len(colIdx)))
	}
	if err := checkPatternRoom(min(rows, len(rowPtr)), cols, len(values)); err != nil {
		return nil, newError(err)
	}
	p, order, err := csr.New(rows, cols, rowPtr, colIdx)
	if err != nil {
		return nil, newError(err)
	}
	return c.newSparse(p, order, slices.Clone(values))
}

// NewCOO returns the matrix that holds values[k] in row rowIdx[k] and column
// colIdx[k]. It sums the values given for one position, and stores them row by
// row with ascending columns: see [Sparse.COO].
func (c *Context) NewCOO(rows, cols int, rowIdx, colIdx []int, values []float32) (*Sparse, error) {
	if err := checkPatternRoom(rows, cols, len(values)); err != nil {
		return nil, newError(err)
	}
	p, sums, err := csr.FromCOO(rows, cols, rowIdx, colIdx, values)
	if err != nil {
		return nil, newError(err)
	}
	return c.newSparse(p, nil, sums)
}

// NewSparseFromDense returns the elements of a float tensor of shape
// (cols,rows) whose magnitude exceeds threshold, and any NaNs. The tensor must
// hold a value, and no gradient flows back to it.
func (c *Context) NewSparseFromDense(dense *Tensor, threshold float32) (*Sparse, error) {
	if math.IsNaN(float64(threshold)) {
		return nil, newError(fault.Invalid(ErrShape, "the threshold is NaN"), dense)
	}
	elements, err := dense.matrixElements()
	if err != nil {
		return nil, newError(err, dense)
	}
	rows, cols := dense.Dims()
	p, values, err := csr.FromDense(rows, cols, elements, threshold)
	if err != nil {
		return nil, newError(err, dense)
	}
	return c.newSparse(p, nil, values)
}

// NewSparseIdentity returns the n x n identity.
func (c *Context) NewSparseIdentity(n int) (*Sparse, error) {
	if err := checkPatternRoom(n, n, n); err != nil {
		return nil, newError(err)
	}
	return c.newSparse(csr.Diagonal(n), nil, slices.Repeat([]float32{1}, n))
}

// checkPatternRoom reports whether a pattern of this size is allowed and worth trying for.
func checkPatternRoom(rows, cols, nnz int) error {
	if err := csr.CheckSize(rows, cols, nnz); err != nil {
		return err
	}
	return room.Check(4, rows+3*nnz) // a start for each row; a column, a value and a place in an order for each entry
}

// newSparse keeps its arguments.
func (c *Context) newSparse(p *csr.Pattern, order []int32, values []float32) (*Sparse, error) {
	if err := c.check(); err != nil {
		return nil, newError(err)
	}
	store := &indexStore{ctx: c}
	s := &Sparse{pattern: &pattern{Pattern: p, store: store}, ownsPattern: true, ownsValues: true}
	if order != nil {
		s.order = &permutation{from: order, store: store}
	}
	s.values = c.newLeafWith(TypeF32, [4]int{len(values), 1, 1, 1}, bytesOf(values))
	rowPtr, colIdx := s.pattern.tensors()
	if err := cmp.Or(s.values.check(), rowPtr.check(), colIdx.check()); err != nil {
		s.Free()
		return nil, newError(err)
	}
	return s, nil
}

// Err returns the error of the call that made the matrix, or ErrFreed or
// ErrStale if it, its pattern or its values are gone.
func (s *Sparse) Err() error { return newError(s.check()) }

func (s *Sparse) check() error {
	switch {
	case s != nil && s.err != nil:
		return s.err
	case s == nil || s.pattern == nil:
		return errNil("sparse matrix")
	case s.freed.Load():
		return fault.New(ErrFreed, "the sparse matrix was freed")
	}
	return cmp.Or(s.pattern.store.check(), s.values.check())
}

// Free ends the use of the matrix and frees what it owns, as [Tensor.Free] does.
// One from a constructor owns its values and its pattern, so the matrices made
// from it return ErrFreed afterwards. One from Scale or Transpose owns only its
// values, and one from WithValues nothing.
func (s *Sparse) Free() {
	if s == nil || s.freed.Swap(true) {
		return
	}
	if s.ownsValues {
		s.values.Free()
	}
	if s.ownsPattern {
		s.pattern.store.free()
	}
}

// Dims returns the numbers of rows and columns, which are 0 for a matrix that could not be made.
func (s *Sparse) Dims() (rows, cols int) { return s.Rows(), s.Cols() }

// Rows returns the number of rows.
func (s *Sparse) Rows() int { return s.meta().Rows }

// Cols returns the number of columns.
func (s *Sparse) Cols() int { return s.meta().Cols }

// NNZ returns the number of stored values, including any that are zero.
func (s *Sparse) NNZ() int { return s.meta().NNZ() }

// meta returns the pattern, which outlives the context, or that of nothing if s has none.
func (s *Sparse) meta() *csr.Pattern {
	if s == nil || s.pattern == nil {
		return &csr.Pattern{RowPtr: []int32{0}}
	}
	return s.pattern.Pattern
}

// String returns the size and the number of stored values, or the error.
func (s *Sparse) String() string {
	if s == nil || s.pattern == nil {
		return s.check().Error()
	}
	return fmt.Sprintf("sparse %d x %d, %d stored", s.Rows(), s.Cols(), s.NNZ())
}

// Values returns the F32 tensor of the NNZ stored values. It is the matrix's
// own: setting it changes the matrix, and SetParam on it makes the matrix trainable.
func (s *Sparse) Values() *Tensor {
	if err := s.check(); err != nil {
		return &Tensor{err: newError(err)}
	}
	return s.values
}

// CSR returns a copy of the pattern in the form that [Context.NewCSR] takes, in the order of Values.
func (s *Sparse) CSR() (rowPtr, colIdx []int) {
	p := s.meta()
	columns := p.ColIdx
	if s != nil && s.order != nil {
		columns = csr.Gather(columns, s.order.inverted().from)
	}
	return csr.Ints(p.RowPtr), csr.Ints(columns)
}

// COO returns the row and the column of each of Values.
func (s *Sparse) COO() (rowIdx, colIdx []int) {
	_, colIdx = s.CSR()
	return csr.Ints(s.meta().RowIdx()), colIdx
}

// SpMM returns the product of s, which is rows x cols, and an F32 tensor x of
// shape (n,cols). The result has shape (n,rows): its row r is the sum of the
// rows of x, each times its column's value in row r of s. Gradients reach both
// x and the values of s.
func (c *Context) SpMM(s *Sparse, x *Tensor) *Tensor {
	if err := s.check(); err != nil {
		return c.fail(err, x)
	}
	if err := x.check(); err != nil {
		return c.fail(err, x)
	}
	if rows, _ := x.Dims(); rows != s.Cols() || x.NDims() > 2 {
		return c.fail(fault.New(ErrShape, "a %d x %d sparse matrix multiplies a tensor of shape (n,%[2]d)", s.Rows(), s.Cols()), x)
	}
	return c.spmm(s.pattern, c.sortedValues(s), nil, x)
}

// ToDense returns the matrix as a tensor of shape (cols,rows), with zeros
// outside the pattern. Like Scale and Transpose, it adds an op to the context
// of Values, through which gradients reach them.
func (s *Sparse) ToDense() *Tensor {
	if err := s.check(); err != nil {
		return &Tensor{err: newError(err)}
	}
	c := s.values.ctx
	return c.csrToDense(s.pattern, c.sortedValues(s))
}

// Scale returns the matrix times k. It shares the pattern of s.
func (s *Sparse) Scale(k float32) *Sparse {
	if err := s.check(); err != nil {
		return &Sparse{err: newError(err)}
	}
	return sparseOf(s.pattern, s.order, s.values.ctx.Scale(s.values, k), true)
}

// Transpose returns the transposed matrix. Its pattern is built once, and lasts as long as that of s.
func (s *Sparse) Transpose() *Sparse {
	if err := s.check(); err != nil {
		return &Sparse{err: newError(err)}
	}
	transposed, err := s.pattern.transposed()
	if err != nil {
		return &Sparse{err: newError(err)}
	}
	c := s.values.ctx
	return sparseOf(transposed, nil, c.gather(c.sortedValues(s), transposed.fromTransposed()), true)
}

// WithValues returns a matrix with the pattern of s and other values, such as
// computed edge weights: an F32 tensor of NNZ elements in the order of Values.
func (s *Sparse) WithValues(values *Tensor) *Sparse {
	err := s.check()
	if err == nil {
		err = values.checkWhole(capi.F32, s.NNZ())
	}
	if err != nil {
		return &Sparse{err: newError(err, values)}
	}
	return sparseOf(s.pattern, s.order, values, false)
}

func sparseOf(p *pattern, order *permutation, values *Tensor, ownsValues bool) *Sparse {
	if err := values.Err(); err != nil {
		return &Sparse{err: err}
	}
	return &Sparse{pattern: p, order: order, values: values, ownsValues: ownsValues}
}

// sortedValues returns the values of s as a vector in the order of its pattern.
func (c *Context) sortedValues(s *Sparse) *Tensor {
	values := c.reshape(s.values, [4]int{s.NNZ(), 1, 1, 1})
	if s.order == nil {
		return values
	}
	return c.gather(values, s.order)
}

// The primitives, which internal/abi/custom_op.h specifies.

// spmm reads the values through order, unless that is nil.
func (c *Context) spmm(p *pattern, values *Tensor, order *permutation, x *Tensor) *Tensor {
	rowPtr, colIdx := p.tensors()
	return c.apply(ops.FnSpMM, ops.Args{}, values, rowPtr, colIdx, x, order.tensor())
}

func (c *Context) sddmm(p *pattern, a, b *Tensor) *Tensor {
	rowPtr, colIdx := p.tensors()
	return c.apply(ops.FnSDDMM, ops.Args{}, rowPtr, colIdx, a, b)
}

func (c *Context) gather(values *Tensor, order *permutation) *Tensor {
	return c.apply(ops.FnGather, ops.Args{}, values, order.tensor())
}

func (c *Context) csrToDense(p *pattern, values *Tensor) *Tensor {
	rowPtr, colIdx := p.tensors()
	return c.apply(ops.FnCSRToDense, ops.Args{Ints: [10]int{p.Cols}}, values, rowPtr, colIdx)
}

func (c *Context) csrSample(p *pattern, dense *Tensor) *Tensor {
	rowPtr, colIdx := p.tensors()
	return c.apply(ops.FnCSRSample, ops.Args{}, dense, rowPtr, colIdx)
}

// A pattern is the positions of a sparse matrix, with the tensors through
// which kernels read them. Kernels trust those tensors, so no user ever gets a
// handle on one, and each is made only when it is first needed.
type pattern struct {
	*csr.Pattern
	store *indexStore

	load           sync.Once
	rowPtr, colIdx *Tensor

	flip    sync.Mutex
	flipped *pattern
	reorder *permutation // from flipped's order to this one's; nil in the original
}

func (p *pattern) tensors() (rowPtr, colIdx *Tensor) {
	p.load.Do(func() {
		role := indexRole{pattern: p}
		p.rowPtr, p.colIdx = p.store.add(p.RowPtr, role), p.store.add(p.ColIdx, role)
	})
	return p.rowPtr, p.colIdx
}

// transposed returns the pattern of the transpose, whose own transpose is p again.
func (p *pattern) transposed() (*pattern, error) {
	p.flip.Lock()
	defer p.flip.Unlock()
	if p.flipped == nil {
		if err := checkPatternRoom(p.Cols, p.Rows, p.NNZ()); err != nil {
			return nil, err
		}
		t, from := p.Transpose()
		p.flipped = &pattern{Pattern: t, store: p.store, flipped: p, reorder: &permutation{from: from, store: p.store}}
	}
	return p.flipped, nil
}

// fromTransposed puts values that are in the order of the transposed pattern,
// which must have been built, into the order of p.
func (p *pattern) fromTransposed() *permutation {
	if p.reorder != nil {
		return p.reorder
	}
	return p.flipped.reorder.inverted()
}

// A permutation reorders values: the one at place k comes from place from[k].
type permutation struct {
	from  []int32
	store *indexStore

	load    sync.Once
	indices *Tensor

	invert  sync.Once
	inverse *permutation
}

// tensor returns from as a tensor, or nil for no permutation.
func (p *permutation) tensor() *Tensor {
	if p == nil {
		return nil
	}
	p.load.Do(func() { p.indices = p.store.add(p.from, indexRole{permutation: p}) })
	return p.indices
}

func (p *permutation) inverted() *permutation {
	p.invert.Do(func() {
		if p.inverse == nil {
			p.inverse = &permutation{from: csr.Invert(p.from), store: p.store, inverse: p}
		}
	})
	return p.inverse
}

// indexRole says whose indices a node holds, so that a gradient rule can find the transpose or the inverse.
type indexRole struct {
	pattern     *pattern
	permutation *permutation
}

// An indexStore holds the index tensors of a matrix and of its transpose.
type indexStore struct {
	ctx *Context

	mu      sync.Mutex // taken before the lock of ctx
	tensors []*Tensor
}

func (s *indexStore) add(indices []int32, role indexRole) *Tensor {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.ctx.newConstant(indices)
	if t.err == nil {
		t.indices = &role
		s.tensors = append(s.tensors, t)
	}
	return t
}

// check reports whether the store of a matrix that was made is still good.
func (s *indexStore) check() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tensors[0].check()
}

func (s *indexStore) free() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tensors {
		t.Free()
		if t.constant != nil {
			t.constant.free()
		}
	}
}
