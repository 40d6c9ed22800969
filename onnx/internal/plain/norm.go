package plain

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
)

// Norm reads its first operand as [Rows, Len] and standardizes each row. It then
// reads that as Shape, multiplies by its second operand and adds any third. It is
// the layer, RMS, instance and group normalizations; the first can also give each
// row's mean and inverse deviation.
type Norm struct {
	Rows, Len   int
	RMS         bool // the mean is not removed
	Epsilon     float64
	Shape       []int
	Scale, Bias []int // the shapes as which those operands are read, of Shape's rank

	statistics []int // the shape of the other two results
	stash      array.Type
}

func parseLayerNorm(a *attributes) resolver {
	named, epsilon, stash := a.int("axis", -1), a.float("epsilon", 1e-5), a.elementType("stash_type", array.Float32)
	rms := a.node.Op == "RMSNormalization"
	return func(in operands) Meaning {
		shape := in[0].Shape()
		axis := splitAt(named, len(shape))
		m := Norm{
			Rows: array.Product(shape[:axis]), Len: array.Product(shape[axis:]), RMS: rms, Epsilon: epsilon, Shape: shape,
			statistics: slices.Concat(shape[:axis], ones(len(shape)-axis)), stash: stash,
		}
		needStretch("the scale", in[1].Shape(), shape)
		m.Scale = array.Align(in[1].Shape(), len(shape))
		if bias := in.at(2); bias != nil {
			needStretch("the bias", bias.Shape(), shape)
			m.Bias = array.Align(bias.Shape(), len(shape))
		}
		return m
	}
}

func parseGroupNorm(a *attributes) resolver {
	a.ignore("stash_type")
	epsilon, fixed, perGroup := a.float("epsilon", 1e-5), 0, false
	if a.node.Op == "GroupNormalization" {
		a.require("num_groups")
		fixed, perGroup = a.size("num_groups", 1, 0), a.opset() < 21
	}
	return func(in operands) Meaning {
		need(in[0].Rank() >= 2, "it needs a batch and a channel axis")
		batch, channels, size := array.Around(in[0].Shape(), 1)
		groups := cmp.Or(fixed, channels, 1)
		need(channels%groups == 0, "the channels do not make whole groups")
		m := Norm{Rows: count([]int{batch, groups}), Len: channels / groups * size, Epsilon: epsilon, Shape: []int{batch, channels, size}}
		if perGroup {
			m.Shape = []int{batch, groups, m.Len}
		}
		needShape(in[1], "the scale", m.Shape[1])
		needShape(in[2], "the bias", m.Shape[1])
		m.Scale = []int{1, m.Shape[1], 1}
		m.Bias = m.Scale
		return m
	}
}

func double(a *array.Array) *array.Array { return cast(a, array.Float64) }

// moments returns x less its mean along some axes, that mean, and the variance.
func (c *call) moments(x *array.Array, axes ...int) (centered, mean, variance *array.Array) {
	mean = c.reduce("Mean", x, axes...)
	centered = c.binary("Sub", x, mean)
	return centered, mean, c.meanSquare(centered, axes...)
}

func (c *call) meanSquare(x *array.Array, axes ...int) *array.Array {
	n := array.Product(array.Permuted(x.Shape(), axesOf(append([]int{}, axes...), x.Rank())))
	return c.binary("Div", c.reduce("SumSquare", x, axes...), constant(n, x.Type()))
}

func (c *call) inverseDeviation(variance *array.Array, epsilon float64) *array.Array {
	return c.apply(func(v float64) float64 { return 1 / math.Sqrt(v+epsilon) }, variance)
}

func (m Norm) run(c *call) results {
	var mean, variance *array.Array
	y, t := double(c.in[0]).Reshape(m.Rows, m.Len), c.in[0].Type()
	if m.RMS {
		variance, t = c.meanSquare(y, 1), c.in[1].Type()
	} else {
		y, mean, variance = c.moments(y, 1)
	}
	inverse := c.inverseDeviation(variance, m.Epsilon)
	y = c.binary("Mul", c.binary("Mul", y, inverse).Reshape(m.Shape...), double(c.in[1]).Reshape(m.Scale...))
	if m.Bias != nil {
		y = c.binary("Add", y, double(c.in[2]).Reshape(m.Bias...))
	}
	out := one(cast(y, t).Reshape(c.in[0].Shape()...))
	if len(c.node.Outputs) > 1 {
		out = append(out, cast(mean, m.stash).Reshape(m.statistics...), cast(inverse, m.stash).Reshape(m.statistics...))
	}
	return out
}

// BatchNorm is (x - mean) / sqrt(variance + Epsilon) * scale + bias, for the
// operands x, scale, bias, mean and variance.
type BatchNorm struct {
	Epsilon    float64
	Parameters []int // the shape as which the last four are read, of x's rank
}

func parseBatchNorm(a *attributes) resolver {
	a.ignore("is_test")
	epsilon, momentum := a.float("epsilon", 1e-5), a.float("momentum", 0.9)
	spatial, training := a.flag("spatial", true), a.flag("training_mode", false)
	for i := 1; i < len(a.node.Outputs); i++ {
		if a.node.Gives(i) && (!training || i > 2) {
			fail(unsupported("in training mode before opset 14"))
		}
	}
	return func(in operands) Meaning {
		shape := in[0].Shape()
		need(len(shape) > 0, "it needs a batch axis")
		m := BatchNorm{epsilon, ones(len(shape))}
		for i := 1; i < len(shape) && (i == 1 || !spatial); i++ {
			m.Parameters[i] = shape[i]
		}
		for _, p := range in[1:] {
			need(p.Len() == array.Product(m.Parameters), "the parameters do not match the channels")
		}
		if training {
			return kernel(func(c *call) results { return m.train(c, momentum) })
		}
		return m
	}
}

func (m BatchNorm) parameter(c *call, i int) *array.Array {
	return double(c.in[i]).Reshape(m.Parameters...)
}

func (m BatchNorm) finish(c *call, centered, variance *array.Array) *array.Array {
	scale := c.binary("Mul", m.parameter(c, 1), c.inverseDeviation(variance, m.Epsilon))
	return cast(c.binary("Add", c.binary("Mul", centered, scale), m.parameter(c, 2)), c.in[0].Type())
}

func (m BatchNorm) run(c *call) results {
	return one(m.finish(c, c.binary("Sub", double(c.in[0]), m.parameter(c, 3)), m.parameter(c, 4)))
}

// train uses the batch's own statistics, and also returns the running ones.
func (m BatchNorm) train(c *call, momentum float64) results {
	axes := slices.DeleteFunc(sequence(len(m.Parameters)), func(axis int) bool { return m.Parameters[axis] != 1 })
	centered, mean, variance := c.moments(double(c.in[0]), axes...)
	running := func(i int, now *array.Array) *array.Array {
		mixed := c.binary("Add", c.binary("Mul", m.parameter(c, i), array.Scalar(momentum)), c.binary("Mul", now, array.Scalar(1-momentum)))
		return cast(mixed, c.in[i].Type()).Reshape(c.in[i].Shape()...)
	}
	return results{m.finish(c, centered, variance), running(3, mean), running(4, variance)}
}

func parseMeanVarianceNorm(a *attributes) resolver {
	axes := a.ints("axes")
	if axes == nil {
		axes = []int{0, 2, 3}
	}
	return direct(func(c *call) results {
		centered, _, variance := c.moments(double(c.in[0]), axes...)
		deviation := c.apply(func(v float64) float64 { return math.Sqrt(v) + 1e-9 }, variance)
		return one(cast(c.binary("Div", centered, deviation), c.in[0].Type()))
	})
}

// LpNorm divides each line along an axis by its norm, unless that is 0.
type LpNorm struct{ Axis, P int }

func parseLpNorm(a *attributes) resolver {
	axis, p := a.int("axis", -1), a.int("p", 2)
	if p != 1 && p != 2 {
		fail(unsupported(fmt.Sprint("with p ", p)))
	}
	return func(in operands) Meaning { return LpNorm{axisOf(axis, in[0].Rank()), p} }
}

func (m LpNorm) run(c *call) results {
	return one(c.mapRows(c.in[0], m.Axis, func(y, row []float64) {
		norm := total[float64]("L1", row)
		if m.P == 2 {
			norm = math.Sqrt(total[float64]("SumSquare", row))
		}
		if norm != 0 {
			scaleBy(y, row, 1/norm)
		}
	}))
}

// LRN divides by (Bias + Alpha/Size * s)^Beta, where s is the sum of squares
// from (Size-1)/2 channels before to Size/2 after.
type LRN struct {
	Size              int
	Alpha, Beta, Bias float64
}

func parseLRN(a *attributes) resolver {
	a.require("size")
	m := LRN{a.size("size", 1, 0), a.float("alpha", 1e-4), a.float("beta", 0.75), a.float("bias", 1)}
	return func(in operands) Meaning {
		need(in[0].Rank() >= 2, "it needs a batch and a channel axis")
		return m
	}
}

func (m LRN) run(c *call) results {
	return one(c.mapRows(c.in[0], 1, func(y, row []float64) {
		for i, v := range row {
			near := row[max(i-(m.Size-1)/2, 0):min(i+m.Size/2+1, len(row))]
			y[i] = v / math.Pow(m.Bias+m.Alpha/float64(m.Size)*total[float64]("SumSquare", near), m.Beta)
			c.tick(len(near))
		}
	}))
}
