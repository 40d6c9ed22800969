package lower

import (
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

func (b *Builder) reduce(m plain.Reduce, x *Value) *Value {
	op := b.reduction(m.Op)
	if op == nil || !isReal(x.Type) || m.RoundsInOrder(x.Type, x.Shape) {
		return nil
	}
	if y := b.sumOfRows(m, x); y != nil {
		return y
	}
	others := slices.DeleteFunc(sequence(x.rank()), func(axis int) bool { return slices.Contains(m.Axes, axis) })
	y := b.byRows(x.transpose(append(others, m.Axes...)...), array.Product(array.Permuted(x.Shape, m.Axes)), m.Shape, op)
	if m.Op == "Mean" && y.rank() == x.rank() && slices.Equal(m.Axes, []int{x.rank() - 1}) {
		y.madeBy(opRowMean, x, nil)
	}
	return y
}

// sumOfRows returns a sum or mean over one axis before long rows as a product with ones, which needs no transposing. Otherwise it returns nil.
func (b *Builder) sumOfRows(m plain.Reduce, x *Value) *Value {
	if m.Op != "Sum" && m.Op != "Mean" || len(m.Axes) != 1 || !x.rowMajor() {
		return nil
	}
	outer, n, inner := array.Around(x.Shape, m.Axes[0])
	if inner < shortRow {
		return nil
	}
	y := b.multiply(scalar(1).as(x.Type).expand(outer, 1, n), x.reshaped(outer, n, inner)).reshaped(m.Shape...)
	if m.Op == "Mean" {
		return b.div(y, scalar(float64(n)))
	}
	return y
}

// reduction returns the function that makes one element of each row of a matrix, or nil.
func (b *Builder) reduction(op string) func(*ggml.Tensor) *ggml.Tensor {
	c := b.c
	switch op {
	case "Sum":
		return c.SumRows
	case "Mean":
		return c.Mean
	case "Max":
		return b.rowMax
	case "Min":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.Neg(b.rowMax(c.Neg(t))) }
	case "SumSquare":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.SumRows(c.Sqr(t)) }
	case "L1":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.SumRows(c.Abs(t)) }
	case "L2":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.Sqrt(c.SumRows(c.Sqr(t))) }
	case "LogSum":
		return func(t *ggml.Tensor) *ggml.Tensor { return c.Log(c.SumRows(t)) }
	case "LogSumExp":
		return func(t *ggml.Tensor) *ggml.Tensor {
			top := c.Clamp(b.rowMax(t), -math.MaxFloat32, math.MaxFloat32)
			return c.Add(c.Log(c.SumRows(c.Exp(c.Sub(t, top)))), top)
		}
	}
	return nil
}

// rowMax looks the largest element up by its position. Unlike pooling, that keeps NaN and -Inf.
func (b *Builder) rowMax(t *ggml.Tensor) *ggml.Tensor {
	c, n, rows := b.c, t.Shape()[0], t.Shape()[1]
	return c.Reshape2D(c.GetRows(c.Reshape3D(t, 1, n, rows), c.Reshape2D(c.Argmax(t), 1, rows)), 1, rows)
}

func (b *Builder) softmax(m plain.Softmax, x *Value) *Value {
	c := b.c
	op, made := c.SoftMax, opSoftmax
	switch m.Op {
	case "Hardmax":
		return nil
	case "LogSoftmax":
		made, op = opOther, func(t *ggml.Tensor) *ggml.Tensor {
			t = c.Sub(t, b.rowMax(t))
			return c.Sub(t, c.Log(c.SumRows(c.Exp(t))))
		}
	}
	return b.reshape(b.along(b.reshape(x, m.Outer, m.Len, m.Inner), 1, op), x.Shape...).madeBy(made, nil, nil)
}

func (b *Builder) cumulate(m plain.Cumulate, x *Value) *Value {
	if m.Op != "Add" || m.Exclusive || m.Reverse || !isReal(x.Type) {
		return nil
	}
	return b.along(x, m.Axis, b.c.Cumsum)
}
