package ggml

import (
	"cmp"

	"github.com/ggml/ggml/internal/base/fault"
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
