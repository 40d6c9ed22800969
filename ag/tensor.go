package ag

import (
	"math"

	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
)

// Tensor returns a constant holding a copy of data, which lists one column
// after another. The shape is rows, columns and up to two more dimensions; with
// none, the result is one column. It ports ag_tensor.
func (c *Context) Tensor(data []float32, shape ...int) *ggml.Tensor {
	t := c.newTensor(ggml.TypeF32, len(data), shape)
	return c.unless(t.SetF32(data), t)
}

// Indices returns an I32 constant: class labels or embedding ids, counted from 0.
// Its shape is given as for [Context.Tensor].
func (c *Context) Indices(ids []int, shape ...int) *ggml.Tensor {
	narrow, err := room.Make[int32](len(ids))
	if err != nil {
		return c.GGML().Fail(err)
	}
	for i, id := range ids {
		if id < 0 || id > math.MaxInt32 {
			return c.fail(ggml.ErrIndex, "entry %d is %d; an id or a label counts from 0, up to %d", i, id, math.MaxInt32)
		}
		narrow[i] = int32(id)
	}
	t := c.newTensor(ggml.TypeI32, len(ids), shape)
	return c.unless(t.SetI32(narrow), t)
}

// Matrix returns a constant with the rows and columns of m. Pass m.T() if its
// rows are the samples. It ports ag_tensor for gonum's matrices.
func (c *Context) Matrix(m mat.Matrix) *ggml.Tensor {
	return c.GGML().NewTensorFromMatrix(m, ggml.ColMajor)
}

// Param is [Context.Tensor] for a value to be trained. It ports ag_param.
func (c *Context) Param(data []float32, shape ...int) *ggml.Tensor {
	return c.trainable(c.Tensor(data, shape...))
}

// UniformParam returns a parameter drawn evenly from -limit to limit; a limit of
// 0 gives zeros. It is the initial value of a layer of your own.
func (c *Context) UniformParam(limit float64, shape ...int) *ggml.Tensor {
	t := c.trainable(c.newTensor(ggml.TypeF32, 1, shape))
	if t.Err() != nil || limit == 0 {
		return t
	}
	data, err := room.Make[float32](t.Nelements())
	if err != nil {
		t.Free()
		return c.GGML().Fail(err)
	}
	random := c.random()
	for i := range data {
		data[i] = float32(limit * (2*random.Float64() - 1))
	}
	return c.unless(t.SetF32(data), t)
}

// glorot returns a matrix parameter that keeps the variance of signals and gradients level.
func (c *Context) glorot(rows, cols int) *ggml.Tensor {
	return c.UniformParam(math.Sqrt(6/float64(rows+cols)), rows, cols)
}

// ToDevice returns t if it is on this context's device, and otherwise a copy
// there, which is a parameter if t is one. It ports ag_to_device.
func (c *Context) ToDevice(t *ggml.Tensor) *ggml.Tensor {
	if bad := c.firstBad(t); bad != nil {
		return bad
	}
	if t.Device() == c.Device() {
		return t
	}
	data, err := t.GetF32()
	if err != nil {
		return c.GGML().Fail(err)
	}
	shape := t.Shape()
	if t.IsParam() {
		return c.Param(data, shape[:]...)
	}
	return c.Tensor(data, shape[:]...)
}

// Item returns the value of a tensor of one element, such as a loss. It waits for the device.
func (c *Context) Item(t *ggml.Tensor) (float64, error) {
	if t.Err() == nil && t.Nelements() != 1 {
		return 0, fault.New(ggml.ErrShape, "ag.Item takes one element, not %s", size(t))
	}
	data, err := t.GetF32()
	if err != nil {
		return 0, err
	}
	return float64(data[0]), nil
}

// newTensor returns zeros of the given shape, or a column of n if shape is empty.
func (c *Context) newTensor(t ggml.Type, n int, shape []int) *ggml.Tensor {
	ne := [4]int{n, 1, 1, 1}
	if copy(ne[:], shape) < len(shape) || min(ne[0], ne[1], ne[2], ne[3]) < 1 {
		return c.fail(ggml.ErrShape, "a tensor has up to 4 dimensions, each at least 1, not %v", shape)
	}
	return c.GGML().NewTensor4D(t, ne[0], ne[1], ne[2], ne[3])
}

func (c *Context) trainable(t *ggml.Tensor) *ggml.Tensor { return c.unless(t.SetParam(), t) }

// unless returns t, or a tensor that carries err if there is one.
func (c *Context) unless(err error, t *ggml.Tensor) *ggml.Tensor {
	if err != nil {
		return c.GGML().Fail(err)
	}
	return t
}
