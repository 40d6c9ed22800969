package plain

import (
	"math"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
)

// Reshape gives its first operand another shape. It is also Flatten, Squeeze,
// Unsqueeze, Identity and Dropout.
type Reshape struct{ Shape []int }

func (m Reshape) run(c *call) results { return one(c.in[0].Reshape(m.Shape...)) }

func parseIdentity(*attributes) resolver {
	return func(in operands) Meaning {
		if in[0].Type() == array.Sequence {
			return Known{in[0]}
		}
		return Reshape{in[0].Shape()}
	}
}

func parseDropout(a *attributes) resolver {
	a.ignore("is_test", "ratio", "seed")
	masked, boolMask := a.node.Gives(1), a.opset() >= 10
	return func(in operands) Meaning {
		if in.int(2, 0) != 0 && in.float(1, 0.5) != 0 {
			failf(fault.ErrUnsupported, "dropping at random, in training mode")
		}
		if !masked {
			return Reshape{in[0].Shape()}
		}
		return kernel(func(c *call) results {
			x, t := c.in[0], c.in[0].Type()
			if boolMask {
				t = array.Bool
			}
			return results{x, c.expand(constant(1, t), x.Shape())}
		})
	}
}

func parseReshape(a *attributes) resolver {
	allowZero := a.flag("allowzero", false)
	return func(in operands) Meaning {
		x, shape, free := in[0], in.ints(1), -1
		for i, n := range shape {
			switch {
			case n == -1 && free < 0:
				free, shape[i] = i, 1
			case n == 0 && !allowZero:
				shape[i] = x.Shape()[axisOf(i, x.Rank())]
			}
		}
		if rest := count(shape); free >= 0 {
			shape[free] = freeLength(x.Shape(), shape, rest)
		}
		if count(shape) != x.Len() {
			failf(fault.ErrShape, "its %d elements do not make %v", x.Len(), in.ints(1))
		}
		return Reshape{shape}
	}
}

// freeLength returns the length of the axis that Reshape is to work out, when
// the others have rest elements. Where that is 0, the axes that are not decide.
func freeLength(from, to []int, rest int) int {
	if rest > 0 {
		return array.Product(from) / rest
	}
	filled := func(shape []int) int {
		return array.Product(slices.DeleteFunc(slices.Clone(shape), func(n int) bool { return n == 0 }))
	}
	return filled(from) / filled(to)
}

// splitAt returns the place between two axes that Flatten and its like name.
func splitAt(axis, rank int) int {
	if axis == rank {
		return axis
	}
	return axisOf(axis, rank)
}

func parseFlatten(a *attributes) resolver {
	axis := a.int("axis", 1)
	return func(in operands) Meaning {
		shape := in[0].Shape()
		at := splitAt(axis, len(shape))
		return Reshape{[]int{array.Product(shape[:at]), array.Product(shape[at:])}}
	}
}

func parseSqueeze(a *attributes) resolver {
	axesIn := a.intsOrOperand("axes", 1, 13)
	return func(in operands) Meaning {
		axes, shape := axesIn(in), make([]int, 0, in[0].Rank())
		for i, n := range in[0].Shape() {
			named := slices.ContainsFunc(axes, func(axis int) bool { return axisOf(axis, in[0].Rank()) == i })
			need(!named || n == 1, "an axis to remove is not of length 1")
			if n != 1 || !named && len(axes) > 0 {
				shape = append(shape, n)
			}
		}
		return Reshape{shape}
	}
}

func parseUnsqueeze(a *attributes) resolver {
	axesIn := a.intsOrOperand("axes", 1, 13)
	return func(in operands) Meaning {
		axes, rest := axesIn(in), in[0].Shape()
		need(axes != nil, "the axes are missing")
		shape := valid(ones(len(rest) + len(axes)))
		axes = axesOf(axes, len(shape))
		for i := range shape {
			if !slices.Contains(axes, i) {
				shape[i], rest = rest[0], rest[1:]
			}
		}
		return Reshape{shape}
	}
}

// clampIndex returns a position counted from the front, and moved into a range.
func clampIndex(i, n, least, most int) int {
	if i < 0 {
		i += n
	}
	return min(max(i, least), most)
}

func parseShape(a *attributes) resolver {
	start, end := a.int("start", 0), a.int("end", math.MaxInt)
	return func(in operands) Meaning {
		rank := in[0].Rank()
		from := clampIndex(start, rank, 0, rank)
		part := in[0].Shape()[from:clampIndex(end, rank, from, rank)]
		return Known{fromInts(part, len(part))}
	}
}

func parseSize(*attributes) resolver {
	return func(in operands) Meaning { return Known{array.Scalar(int64(in[0].Len()))} }
}
