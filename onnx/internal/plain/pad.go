package plain

import (
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
)

// Pad adds elements before and after each axis. A negative amount removes them, which happens first.
type Pad struct {
	Mode          string // constant, reflect, edge or wrap
	Before, After []int
	Value         *array.Array // a single value, which may be a placeholder; nil for zero
	Shape         []int
}

func parsePad(a *attributes) resolver {
	mode, padsIn := a.choice("mode", "constant", "reflect", "edge", "wrap"), a.intsOrOperand("pads", 1, 11)
	var fixed *array.Array
	if a.opset() < 11 && a.has("value") {
		fixed = array.Scalar(a.float("value", 0))
	}
	return func(in operands) Meaning {
		x := in[0]
		m := Pad{mode, make([]int, x.Rank()), make([]int, x.Rank()), in.given(2), slices.Clone(x.Shape())}
		if fixed != nil {
			m.Value = cast(fixed, x.Type())
		}
		sameType(x, m.Value)
		need(m.Value == nil || m.Value.Len() == 1, "the constant must be a single value")
		pads, axes := padsIn(in), axesOf(in.ints(3), x.Rank())
		need(len(pads) == 2*len(axes), "pads must have two entries for each axis")
		for i, axis := range axes {
			before, after := pads[i], pads[len(axes)+i]
			need(min(before, after) >= -array.MaxCount && max(before, after) <= array.MaxCount, "a pad is too large")
			kept := m.Shape[axis] + min(before, 0) + min(after, 0)
			need(kept > 0 || mode == "constant" || max(before, after) <= 0, "there is nothing to pad with")
			m.Before[axis], m.After[axis] = before, after
			m.Shape[axis] += before + after
		}
		valid(m.Shape)
		return m
	}
}

func (m Pad) run(c *call) results {
	y := c.in[0]
	for axis := range m.Shape {
		y = c.padAxis(y, axis, m.Before[axis], m.After[axis], m.Mode, m.Value)
	}
	return one(y)
}

func (c *call) padAxis(x *array.Array, axis, before, after int, mode string, value *array.Array) *array.Array {
	if before == 0 && after == 0 {
		return x
	}
	n := x.Shape()[axis]
	index := alloc[int](before + n + after)
	for i := range index {
		index[i] = padSource(mode, n, before, after, i)
	}
	return c.take(x, axis, index, value)
}

// Source returns the position, on an axis that had length n, from which position i comes. It is negative for the constant.
func (m Pad) Source(axis, n, i int) int {
	return padSource(m.Mode, n, m.Before[axis], m.After[axis], i)
}

func padSource(mode string, n, before, after, i int) int {
	first, kept := max(-before, 0), n+min(before, 0)+min(after, 0)
	at := i - max(before, 0)
	switch {
	case at >= 0 && at < kept:
	case mode == "constant":
		return noElement
	case mode == "edge" || kept == 1:
		at = min(max(at, 0), kept-1)
	case mode == "wrap":
		at = modulo(at, kept)
	default:
		at = modulo(at, 2*(kept-1))
		at = min(at, 2*(kept-1)-at)
	}
	return first + at
}

func parseCenterCropPad(a *attributes) resolver {
	named := a.ints("axes")
	return direct(func(c *call) results {
		y, sizes := c.in[0], c.in.ints(1)
		axes := axesOf(named, y.Rank())
		need(len(valid(sizes)) == len(axes), "the shape must have an entry for each axis")
		for i, axis := range axes {
			more := sizes[i] - y.Shape()[axis]
			y = c.padAxis(y, axis, more/2, more-more/2, "constant", nil)
		}
		return one(y)
	})
}
