package ggml

import (
	"cmp"
	"math"

	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml/internal/base/csr"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/matwalk"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
)

// Array is what a [Tensor] and a [Sparse] share, so that generic code can take
// either. It sees a tensor of F32, F16 or BF16 as a row-major matrix whose rows
// have ne0 elements, as [Sparse.ToDense] makes it.
type Array interface {
	Dims() (rows, cols int)
	At(row, col int) (float32, error)
	Set(row, col int, v float32) error
	AtFlat(i int) (float32, error) // i is row*cols + col
	SetFlat(i int, v float32) error
	Fill(v float32) error

	Backward(params ...*Tensor) (Gradients, error)
	ZeroGrad()

	Device() *Device
	Place(b *Backend) error
	Sync() error
	Free()
}

var _, _ Array = (*Tensor)(nil), (*Sparse)(nil)

// ErrNotStored means that a sparse matrix's pattern lacks the element that was to be set. It wraps [ErrIndex].
var ErrNotStored = fault.New(ErrIndex, "the element is outside the sparse matrix's pattern")

// flatIndex returns the number of an element in row-major order.
func flatIndex(a Array, row, col int) (int, error) {
	rows, cols := a.Dims()
	if row < 0 || row >= rows || col < 0 || col >= cols {
		return 0, fault.New(ErrIndex, "a %d x %d matrix has no row %d, column %d", rows, cols, row, col)
	}
	return row*cols + col, nil
}

func checkFlatIndex(a Array, i int) error {
	if rows, cols := a.Dims(); i < 0 || i >= rows*cols {
		return fault.New(ErrIndex, "a %d x %d matrix has no element %d", rows, cols, i)
	}
	return nil
}

// Dims returns the number of rows, over all outer dimensions, and their length ne0.
func (t *Tensor) Dims() (rows, cols int) { return t.meta().Rows(), t.meta().Ne[0] }

// At returns element col of a row of a float tensor. Each call may wait for a
// device, so read many elements with [Tensor.GetF32].
func (t *Tensor) At(row, col int) (float32, error) {
	i, err := flatIndex(t, row, col)
	if err = cmp.Or(t.check(), err); err != nil {
		return 0, newError(err, t)
	}
	return t.AtFlat(i)
}

// Set changes element col of a row of a float tensor.
func (t *Tensor) Set(row, col int, v float32) error {
	i, err := flatIndex(t, row, col)
	if err = cmp.Or(t.check(), err); err != nil {
		return newError(err, t)
	}
	return t.SetFlat(i, v)
}

// AtFlat returns element i of a float tensor, counting in logical order.
func (t *Tensor) AtFlat(i int) (float32, error) {
	if err := cmp.Or(t.check(), checkFlatIndex(t, i)); err != nil {
		return 0, newError(err, t)
	}
	var v [1]float32
	err := t.GetData(v[:], i*t.desc.Type.Size())
	return v[0], err
}

// SetFlat changes element i of a float tensor, counting in logical order.
func (t *Tensor) SetFlat(i int, v float32) error {
	if err := cmp.Or(t.check(), checkFlatIndex(t, i)); err != nil {
		return newError(err, t)
	}
	return t.SetData([]float32{v}, i*t.desc.Type.Size())
}

// Fill sets every element of a float tensor to v. It is [Tensor.SetF32Scalar] under the name that [Array] uses.
func (t *Tensor) Fill(v float32) error { return t.SetF32Scalar(v) }

// At returns the element in a row and column, which is 0 outside the pattern.
func (s *Sparse) At(row, col int) (float32, error) {
	i, err := flatIndex(s, row, col)
	if err = cmp.Or(s.check(), err); err != nil {
		return 0, newError(err)
	}
	return s.AtFlat(i)
}

// Set changes a stored value. Outside the pattern it changes nothing and returns [ErrNotStored].
func (s *Sparse) Set(row, col int, v float32) error {
	i, err := flatIndex(s, row, col)
	if err = cmp.Or(s.check(), err); err != nil {
		return newError(err)
	}
	return s.SetFlat(i, v)
}

// AtFlat is [Sparse.At] for element i, which is row*cols + col.
func (s *Sparse) AtFlat(i int) (float32, error) {
	k, stored, err := s.locate(i)
	if err != nil || !stored {
		return 0, newError(err)
	}
	return s.values.AtFlat(k)
}

// SetFlat is [Sparse.Set] for element i, which is row*cols + col.
func (s *Sparse) SetFlat(i int, v float32) error {
	k, stored, err := s.locate(i)
	if err != nil || !stored {
		return newError(cmp.Or(err, ErrNotStored))
	}
	return s.values.SetFlat(k, v)
}

// locate returns the place in Values of element i, if it has one.
func (s *Sparse) locate(i int) (k int, stored bool, err error) {
	if err := cmp.Or(s.check(), checkFlatIndex(s, i)); err != nil {
		return 0, false, err
	}
	if k, stored = s.pattern.Find(i/s.Cols(), i%s.Cols()); stored && s.order != nil {
		k = int(s.order.from[k])
	}
	return k, stored, nil
}

// Fill sets every stored value to v.
func (s *Sparse) Fill(v float32) error { return s.Values().Fill(v) }

// Backward is [Tensor.Backward] of the values, of which there must be just one.
func (s *Sparse) Backward(params ...*Tensor) (Gradients, error) {
	return s.Values().Backward(params...)
}

// ZeroGrad is [Tensor.ZeroGrad] of the values.
func (s *Sparse) ZeroGrad() { s.Values().ZeroGrad() }

// Device is [Tensor.Device] of the values.
func (s *Sparse) Device() *Device { return s.Values().Device() }

// Sync is [Tensor.Sync] of the values.
func (s *Sparse) Sync() error { return s.Values().Sync() }

// Place is [Tensor.Place] of the values. The pattern follows to wherever a product runs.
func (s *Sparse) Place(b *Backend) error { return s.Values().Place(b) }

// Order says how a matrix lies in a tensor. It has no default, because a
// square matrix read in the wrong order would silently be transposed.
type Order int

const (
	// RowMajor puts an r x c matrix in shape (c,r), as SpMM, gonum and C do.
	RowMajor Order = iota + 1
	// ColMajor puts an r x c matrix in shape (r,c), as Sgemm, R and Fortran do.
	ColMajor
)

func (o Order) check() error {
	if o != RowMajor && o != ColMajor {
		return fault.Invalid(ErrShape, "the order %d is neither RowMajor nor ColMajor", int(o))
	}
	return nil
}

// flatten returns the shape and the elements of the tensor that holds m in this order.
func (o Order) flatten(m mat.Matrix) (ne [4]int, elements []float32, err error) {
	if matwalk.IsNil(m) {
		return ne, nil, errNil("matrix")
	}
	if o == ColMajor {
		m = mat.Transpose{Matrix: m}
	}
	rows, cols := m.Dims()
	desc, err := capi.NewDesc(capi.F32, [4]int{cols, rows, 1, 1})
	if err = cmp.Or(o.check(), err, room.Check(desc.NBytes())); err != nil {
		return ne, nil, err
	}
	elements = make([]float32, rows*cols)
	if dense, ok := m.(*mat.Dense); ok && narrow(elements, dense) {
		return desc.Ne, elements, nil
	}
	clear(elements)
	return desc.Ne, elements, eachEntry(m, func(i, j int, v float32) { elements[i*cols+j] += v })
}

// narrow is the quick way to copy a dense matrix. It gives up at a number that is not finite in float32.
func narrow(dst []float32, m *mat.Dense) bool {
	rows, cols := m.Dims()
	for i := range rows {
		to := dst[i*cols:][:cols]
		for j, v := range m.RawRowView(i) {
			if math.Abs(v) > math.MaxFloat32 {
				return false
			}
			to[j] = float32(v)
		}
	}
	return true
}

// NewTensorFromMatrix returns an F32 copy of a gonum matrix. In a [NoAlloc]
// context the tensor keeps its data until it is given memory.
func (c *Context) NewTensorFromMatrix(m mat.Matrix, order Order) *Tensor {
	ne, elements, err := order.flatten(m)
	if err != nil {
		return c.fail(err)
	}
	return c.newLeafWith(TypeF32, ne, bytesOf(elements))
}

// SetMatrix copies a gonum matrix into a float tensor of the matching shape, on any device.
func (t *Tensor) SetMatrix(m mat.Matrix, order Order) error {
	ne, elements, err := order.flatten(m)
	if err = cmp.Or(t.check(), err); err != nil {
		return newError(err, t)
	}
	if t.desc.Ne != ne {
		return newError(fault.New(ErrShape, "in that order the matrix has shape %s", capi.Dims(ne)), t)
	}
	return t.SetData(elements, 0)
}

// eachEntry is matwalk.Entries in float32. It refuses a number that would become infinite.
func eachEntry(m mat.Matrix, fn func(i, j int, v float32)) (err error) {
	matwalk.Entries(m, func(i, j int, v float64) {
		if err == nil && math.Abs(v) > math.MaxFloat32 && !math.IsInf(v, 0) {
			err = fault.New(ErrType, "the matrix holds %g, which is too large for f32", v)
		}
		fn(i, j, float32(v))
	})
	return err
}

// ToMatrix returns a copy of a float tensor of up to two dimensions as a gonum
// matrix. A tensor without elements gives gonum's empty matrix.
func (t *Tensor) ToMatrix(order Order) (*mat.Dense, error) {
	elements, err := t.matrixElements()
	if err = cmp.Or(err, order.check(), room.Check(8*len(elements))); err != nil {
		return nil, newError(err, t)
	}
	if len(elements) == 0 {
		return &mat.Dense{}, nil
	}
	rows, cols := t.Dims()
	wide := make([]float64, len(elements))
	if order == RowMajor {
		for i, v := range elements {
			wide[i] = float64(v)
		}
		return mat.NewDense(rows, cols, wide), nil
	}
	for r := range rows {
		for c, v := range elements[r*cols:][:cols] {
			wide[c*rows+r] = float64(v)
		}
	}
	return mat.NewDense(cols, rows, wide), nil
}

// matrixElements reads a float tensor of up to two dimensions.
func (t *Tensor) matrixElements() ([]float32, error) {
	if err := cmp.Or(t.check(), room.Check(f32Size*t.Nelements())); err != nil {
		return nil, err
	}
	if t.desc.Ne[2] != 1 || t.desc.Ne[3] != 1 {
		return nil, fault.New(ErrShape, "a matrix has two dimensions; reshape the tensor first")
	}
	elements := make([]float32, t.Nelements())
	return elements, t.GetData(elements, 0)
}

// MatmulOption configures [Matmul], [Crossprod] and [Tcrossprod].
type MatmulOption func(*matmulConfig)

type matmulConfig struct {
	backend *Backend
	chosen  bool
}

// MatmulOn multiplies on b, such as the one that [BackendInitBest] gives, instead of the CPU.
func MatmulOn(b *Backend) MatmulOption { return func(c *matmulConfig) { *c = matmulConfig{b, true} } }

// Matmul returns the textbook product of two gonum matrices, computed in float32 (ggml_matmul).
// It needs no context. For a product that is part of a model, see [Context.MulMat].
func Matmul(a, b mat.Matrix, opts ...MatmulOption) (*mat.Dense, error) {
	product, err := multiply(a, b, configure(matmulConfig{}, opts))
	return product, newError(err)
}

// Crossprod is [Matmul] of the transpose of a, and b. A nil b stands for a (ggml_crossprod).
func Crossprod(a, b mat.Matrix, opts ...MatmulOption) (*mat.Dense, error) {
	if b == nil {
		b = a
	}
	return Matmul(transposeOf(a), b, opts...)
}

// Tcrossprod is [Matmul] of a, and the transpose of b. A nil b stands for a (ggml_tcrossprod).
func Tcrossprod(a, b mat.Matrix, opts ...MatmulOption) (*mat.Dense, error) {
	if b == nil {
		b = a
	}
	return Matmul(a, transposeOf(b), opts...)
}

// MatmulF64 is [Matmul] in float64, which gonum computes on the CPU (ggml_matmul_f64).
func MatmulF64(a, b mat.Matrix) (*mat.Dense, error) {
	rows, inner, cols, err := productDims(a, b)
	product, err := zeroMatrix(rows, cols, err)
	if err == nil && min(rows, inner, cols) > 0 {
		product.Mul(a, b)
	}
	return product, err
}

func transposeOf(m mat.Matrix) mat.Matrix {
	if matwalk.IsNil(m) {
		return nil
	}
	return m.T()
}

func productDims(a, b mat.Matrix) (rows, inner, cols int, err error) {
	if matwalk.IsNil(a) || matwalk.IsNil(b) {
		return 0, 0, 0, errNil("matrix")
	}
	rows, inner = a.Dims()
	other, cols := b.Dims()
	if inner != other {
		return 0, 0, 0, fault.New(ErrShape, "cannot multiply %d x %d by %d x %d: the first needs a column for each row of the second", rows, inner, other, cols)
	}
	return rows, inner, cols, room.Check(8, rows, cols)
}

// zeroMatrix returns err if there is one. Without elements it gives gonum's empty matrix.
func zeroMatrix(rows, cols int, err error) (*mat.Dense, error) {
	switch {
	case err != nil:
		return nil, newError(err)
	case rows == 0 || cols == 0:
		return &mat.Dense{}, nil
	}
	return mat.NewDense(rows, cols, nil), nil
}

func multiply(a, b mat.Matrix, config matmulConfig) (*mat.Dense, error) {
	rows, inner, cols, err := productDims(a, b)
	if err != nil || min(rows, inner, cols) == 0 {
		return zeroMatrix(rows, cols, err)
	}
	if !config.chosen {
		if config.backend, err = BackendCPUInit(); err != nil {
			return nil, err
		}
		defer config.backend.Free()
	}
	c, err := Init(0, Dynamic(config.backend))
	if err != nil {
		return nil, err
	}
	defer c.Free()
	left, right := c.viewOfMatrix(a), c.viewOfMatrix(b)
	if right.IsTransposed() {
		return c.MulMat(c.Transpose(right), left).ToMatrix(RowMajor)
	}
	return c.OutProd(right, c.Transpose(left)).ToMatrix(RowMajor)
}

// viewOfMatrix returns m in row-major order. A transposed matrix is copied as it lies, and transposed as a view.
func (c *Context) viewOfMatrix(m mat.Matrix) *Tensor {
	if t, ok := m.(mat.Untransposer); ok {
		return c.Transpose(c.viewOfMatrix(t.Untranspose()))
	}
	return c.NewTensorFromMatrix(m, RowMajor)
}

// NewSparseFromMatrix returns a copy of any gonum matrix. Of a
// [mat.NonZeroDoer] or its transpose it stores what DoNonZero visits, in time
// that grows with that alone; of any other matrix, the elements that are not zero.
func (c *Context) NewSparseFromMatrix(m mat.Matrix) (*Sparse, error) {
	if matwalk.IsNil(m) {
		return nil, newError(errNil("matrix"))
	}
	rows, cols := m.Dims()
	if err := checkPatternRoom(rows, cols, 0); err != nil {
		return nil, newError(err)
	}
	nnz := 0
	matwalk.Entries(m, func(int, int, float64) { nnz++ })
	if err := room.Check(nnz, 8+8+f32Size); err != nil {
		return nil, newError(err)
	}
	rowIdx, colIdx, values := make([]int, 0, nnz), make([]int, 0, nnz), make([]float32, 0, nnz)
	err := eachEntry(m, func(i, j int, v float32) {
		rowIdx, colIdx, values = append(rowIdx, i), append(colIdx, j), append(values, v)
	})
	if err != nil {
		return nil, newError(err)
	}
	return c.NewCOO(rows, cols, rowIdx, colIdx, values)
}

// SparseView shows a [Sparse] to gonum. It shares the pattern, holds the values
// as they were when it was made, and stays good after the context is freed.
// Like every gonum matrix, it panics on an index out of range.
type SparseView struct {
	pattern csr.Pattern
	values  []float32
}

var _ interface {
	mat.Matrix
	mat.NonZeroDoer
	mat.RowNonZeroDoer
} = SparseView{}

// ToMatrix returns a view of s that is a [mat.Matrix]. The values must be readable.
func (s *Sparse) ToMatrix() (SparseView, error) {
	values, err := s.Values().GetF32()
	if err != nil {
		return SparseView{}, err
	}
	if s.order != nil {
		if err := room.Check(len(values), f32Size); err != nil {
			return SparseView{}, newError(err)
		}
		values = csr.Gather(values, s.order.from)
	}
	return SparseView{*s.pattern.Pattern, values}, nil
}

// Dims returns the numbers of rows and columns.
func (v SparseView) Dims() (rows, cols int) { return v.pattern.Rows, v.pattern.Cols }

// At returns the element in row i and column j.
func (v SparseView) At(i, j int) float64 {
	if i < 0 || i >= v.pattern.Rows || j < 0 || j >= v.pattern.Cols {
		panic(mat.ErrIndexOutOfRange)
	}
	if k, stored := v.pattern.Find(i, j); stored {
		return float64(v.values[k])
	}
	return 0
}

// T returns the transpose, without copying.
func (v SparseView) T() mat.Matrix { return mat.Transpose{Matrix: v} }

// DoNonZero calls fn for each stored value, even one that is zero, row by row with ascending columns.
func (v SparseView) DoNonZero(fn func(i, j int, v float64)) {
	for i := range v.pattern.Rows {
		v.DoRowNonZero(i, fn)
	}
}

// DoRowNonZero calls fn for each stored value of row i.
func (v SparseView) DoRowNonZero(i int, fn func(i, j int, v float64)) {
	if i < 0 || i >= v.pattern.Rows {
		panic(mat.ErrRowAccess)
	}
	for k := v.pattern.RowPtr[i]; k < v.pattern.RowPtr[i+1]; k++ {
		fn(i, int(v.pattern.ColIdx[k]), float64(v.values[k]))
	}
}
