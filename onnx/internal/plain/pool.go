package plain

import (
	"math"
	"slices"
	"strings"

	"github.com/ggml/ggml/onnx/internal/array"
)

// Pool combines what each window of each channel holds. With Max, the node may also give the places.
type Pool struct {
	Window
	Op       string // Max, Average or Lp
	CountPad bool   // an average counts the padding, up to After
	P        int
	Shape    []int

	columnMajor bool // the order in which places are numbered
}

func parsePool(a *attributes) resolver {
	a.require("kernel_shape")
	settings, kind := a.window(), Pool{Op: strings.TrimSuffix(a.node.Op, "Pool")}
	switch kind.Op {
	case "Max":
		kind.columnMajor = a.flag("storage_order", false)
	case "Average":
		kind.CountPad = a.flag("count_include_pad", false)
	case "Lp":
		kind.P = a.size("p", 1, 2)
	}
	return func(in operands) Meaning {
		m, shape := kind, in[0].Shape()
		need(len(shape) >= 3, "it takes at least 3 axes")
		m.Window = settings.resolve(shape[2:], settings.kernel)
		m.Shape = valid(slices.Concat(shape[:2], m.Out))
		return m
	}
}

// Count returns how many taps an average counts, along one spatial axis, for output o.
// Its divisor is the product of that over the axes.
func (m Pool) Count(axis, o int) int {
	from, to := 0, m.In[axis]
	if m.CountPad {
		from, to = -m.Before[axis], to+m.After[axis]
	}
	start, dilation := o*m.Strides[axis]-m.Before[axis], m.Dilations[axis]
	return max(min(ceilDiv(to-start, dilation), m.Kernel[axis])-max(ceilDiv(from-start, dilation), 0), 0)
}

func (m Pool) run(c *call) results {
	x := c.in[0]
	switch p := float64(m.P); m.Op {
	case "Max":
		return m.largest(c, x)
	case "Lp":
		sums := m.sums(c, c.apply(func(v float64) float64 { return math.Pow(math.Abs(v), p) }, double(x)))
		return one(cast(c.apply(func(v float64) float64 { return math.Pow(v, 1/p) }, sums), x.Type()))
	}
	y := m.sums(c, x)
	for axis, n := range m.Out {
		counts, data := zeros[float64](n)
		for o := range data {
			data[o] = float64(max(m.Count(axis, o), 1))
		}
		y = c.binary("Div", y, alongAxis(counts, 2+axis, y.Rank()))
	}
	return one(cast(y, x.Type()))
}

func (m Pool) sums(c *call, input *array.Array) *array.Array {
	out, y := zeros[float64](m.Shape...)
	x := as[float64](input)
	for _, t := range m.taps(c, m.Shape[0]*m.Shape[1]) {
		addTo(t, y, x)
	}
	return out
}

func (m Pool) largest(c *call, input *array.Array) results {
	x, best := as[float64](input), alloc[int](m.Shape...)
	fill(best, noElement)
	for _, t := range m.taps(c, m.Shape[0]*m.Shape[1]) {
		for _, at := range t.Rows() {
			for i := range t.Len {
				held, from := &best[t.out+at[0]+i*t.Step[0]], t.in+at[1]+i*t.Step[1]
				if *held == noElement || x[from] > x[*held] {
					*held = from
				}
			}
		}
	}
	var nothing *array.Array // the result of a window that holds only padding
	if input.Type().IsFloat() {
		nothing = constant(math.Inf(-1), input.Type())
	}
	values := c.take(input.Reshape(input.Len()), 0, best, nothing).Reshape(m.Shape...)
	if !c.node.Gives(1) {
		return one(values)
	}
	if m.columnMajor {
		for i, at := range best {
			best[i] = m.byColumns(at)
		}
	}
	return results{values, fromInts(best, m.Shape...)}
}

// byColumns renumbers a place so that, within its plane, the first axis runs fastest.
func (m Pool) byColumns(at int) int {
	if at == noElement {
		return at
	}
	within := 0
	for _, n := range slices.Backward(m.In) {
		within, at = within*n+at%n, at/n
	}
	return at*array.Product(m.In) + within
}

func parseMaxUnpool(a *attributes) resolver {
	a.require("kernel_shape")
	settings := a.window()
	return direct(func(c *call) results {
		x, size := c.in[0], c.in.ints(2)
		need(x.Rank() >= 3, "it takes at least 3 axes")
		needShape(c.in[1], "the indices", x.Shape()...)
		if size == nil {
			size = slices.Concat(x.Shape()[:2], settings.resolveTransposed(x.Shape()[2:], settings.kernel, nil, nil).In)
		}
		need(len(size) == x.Rank(), "output_shape must have an entry for each axis")
		blank := newArray(x.Type(), size...)
		return one(c.scatter("", blank, x, c.in.positions(1, blank.Len())))
	})
}
