package lower

import (
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

func (b *Builder) norm(m plain.Norm, in operands) *Value {
	norm, t := b.c.Norm, in[0].Type
	if m.RMS {
		norm, t = b.c.RMSNorm, in[1].Type
	}
	y := b.byRows(in[0], m.Len, m.Shape, func(rows *ggml.Tensor) *ggml.Tensor { return norm(rows, float32(m.Epsilon)) })
	y = b.mul(y, b.reshape(in[1], m.Scale...))
	if m.Bias != nil {
		y = b.add(y, b.reshape(in[2], m.Bias...))
	}
	return b.reshape(y, in[0].Shape...).as(t)
}

// batchNorm is one product and one sum for each element, which a convolution before it takes over.
func (b *Builder) batchNorm(m plain.BatchNorm, in operands) *Value {
	parameter := func(i int) *Value { return b.reshape(in[i], m.Parameters...) }
	scale, bias, mean, variance := parameter(1), parameter(2), parameter(3), parameter(4)
	factor := b.div(scale, b.sqrt(b.add(variance, scalar(m.Epsilon))))
	return b.add(b.mul(in[0], factor), b.sub(bias, b.mul(mean, factor))).as(in[0].Type)
}

func (b *Builder) lpNorm(m plain.LpNorm, x *Value) *Value {
	const least = 0x1p-126 // what zeros are divided by
	length := b.reduction(map[int]string{1: "L1", 2: "L2"}[m.P])
	return b.along(x, m.Axis, func(t *ggml.Tensor) *ggml.Tensor {
		return b.c.Div(t, b.c.Clamp(length(t), least, math.MaxFloat32))
	})
}

func (b *Builder) localResponseNorm(m plain.LRN, x *Value) *Value {
	batch, channels, size := array.Around(x.Shape, 1)
	squares := b.reshape(b.mul(x, x), batch, channels, size)
	means := b.pool2D(squares, ggml.OpPoolAvg, axisWindow{m.Size, 1, (m.Size - 1) / 2, channels}, axisWindow{1, 1, 0, size})
	divisor := b.mapped(b.reshape(means, x.Shape...), func(t *ggml.Tensor) *ggml.Tensor {
		return b.c.Exp(b.c.Scale(b.c.Log(b.c.ScaleBias(t, float32(m.Alpha), float32(m.Bias))), float32(m.Beta)))
	})
	return b.div(x, divisor)
}
