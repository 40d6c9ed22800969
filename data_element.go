package ggml

import (
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// offsetOf returns the offset that SetData and GetData know an element by.
func (t *Tensor) offsetOf(index [4]int) (int, error) {
	if err := t.check(); err != nil {
		return 0, err
	}
	position := 0
	for dim, i := range slices.Backward(index[:]) {
		if i < 0 || i >= t.desc.Ne[dim] {
			return 0, fault.New(ErrIndex, "there is no element %v", index)
		}
		position = position*t.desc.Ne[dim] + i
	}
	return position * t.ElementSize(), nil
}

func getElement[E float32 | int32](t *Tensor, index [4]int) (E, error) {
	var value [1]E
	offset, err := t.offsetOf(index)
	if err == nil {
		err = t.GetData(value[:], offset)
	}
	return value[0], newError(err, t)
}

func setElement[E float32 | int32](t *Tensor, index [4]int, value E) error {
	offset, err := t.offsetOf(index)
	if err == nil {
		err = t.SetData([]E{value}, offset)
	}
	return newError(err, t)
}

// GetF32Nd returns one element of an F32, F16 or BF16 tensor (ggml_get_f32_nd).
// With all indices 0 it reads a scalar such as a loss (ggml_backend_tensor_get_f32_first).
func (t *Tensor) GetF32Nd(i0, i1, i2, i3 int) (float32, error) {
	return getElement[float32](t, [4]int{i0, i1, i2, i3})
}

// GetI32Nd returns one element of an I32 tensor (ggml_get_i32_nd).
func (t *Tensor) GetI32Nd(i0, i1, i2, i3 int) (int32, error) {
	return getElement[int32](t, [4]int{i0, i1, i2, i3})
}

// SetF32Nd sets one element of an F32, F16 or BF16 tensor (ggml_set_f32_nd).
func (t *Tensor) SetF32Nd(i0, i1, i2, i3 int, value float32) error {
	return setElement(t, [4]int{i0, i1, i2, i3}, value)
}

// SetI32Nd sets one element of an I32 tensor (ggml_set_i32_nd).
func (t *Tensor) SetI32Nd(i0, i1, i2, i3 int, value int32) error {
	return setElement(t, [4]int{i0, i1, i2, i3}, value)
}

// SetF32Scalar sets every element of an F32, F16 or BF16 tensor to value (ggml_tensor_set_f32_scalar).
func (t *Tensor) SetF32Scalar(value float32) error {
	if err := checkHostRoom(t.Nelements() * TypeF32.Size()); err != nil {
		return newError(err, t)
	}
	return t.SetData(slices.Repeat([]float32{value}, t.Nelements()), 0)
}

// CPUAdd returns the sums of the elements of two F32 tensors with as many
// elements each. It computes them at once, without a graph (ggml_cpu_add).
func (t *Tensor) CPUAdd(u *Tensor) ([]float32, error) {
	return t.combine(u, func(x, y float32) float32 { return x + y })
}

// CPUMul is [Tensor.CPUAdd] for products (ggml_cpu_mul).
func (t *Tensor) CPUMul(u *Tensor) ([]float32, error) {
	return t.combine(u, func(x, y float32) float32 { return x * y })
}

func (t *Tensor) combine(u *Tensor, f func(x, y float32) float32) ([]float32, error) {
	xs, err := t.GetF32()
	if err != nil {
		return nil, err
	}
	ys := make([]float32, len(xs))
	if err := readAll(u, capi.F32, ys); err != nil {
		return nil, newError(err, t, u)
	}
	for i, y := range ys {
		xs[i] = f(xs[i], y)
	}
	return xs, nil
}
