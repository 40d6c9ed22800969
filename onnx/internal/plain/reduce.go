package plain

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ggml/ggml/onnx/internal/array"
)

// Reduce combines the elements along some axes. It is also the global pools, but for GlobalLpPool with a p above 2.
type Reduce struct {
	Op    string // the operator's name without "Reduce": Sum, Mean, Max, L2 and so on
	Axes  []int  // ascending; with none, each element is reduced by itself
	Shape []int
}

func resolveReduce(op string, shape, axes []int, keep bool) Reduce {
	m := Reduce{Op: op, Axes: axesOf(axes, len(shape)), Shape: make([]int, 0, len(shape))}
	slices.Sort(m.Axes)
	for i, n := range shape {
		if !slices.Contains(m.Axes, i) {
			m.Shape = append(m.Shape, n)
		} else if keep {
			m.Shape = append(m.Shape, 1)
		}
	}
	return m
}

func parseReduce(a *attributes) resolver {
	op, since := strings.TrimPrefix(a.node.Op, "Reduce"), 18
	if op == "Sum" {
		since = 13
	}
	axesIn, keep, noop := a.intsOrOperand("axes", 1, since), a.flag("keepdims", true), a.flag("noop_with_empty_axes", false)
	return func(in operands) Meaning {
		axes := axesIn(in)
		if len(axes) == 0 {
			if axes = nil; noop {
				axes = []int{}
			}
		}
		return resolveReduce(op, in[0].Shape(), axes, keep)
	}
}

func parseGlobalPool(a *attributes) resolver {
	op, p := "Max", 0
	switch a.node.Op {
	case "GlobalAveragePool":
		op = "Mean"
	case "GlobalLpPool":
		p = a.size("p", 1, 2)
		op = fmt.Sprint("L", p)
	}
	return func(in operands) Meaning {
		shape := in[0].Shape()
		need(len(shape) >= 2, "it needs a batch and a channel axis")
		if p > 2 {
			return Pool{Op: "Lp", P: p, Window: windowSettings{}.resolve(shape[2:], shape[2:]), Shape: append(shape[:2:2], ones(len(shape)-2)...)}
		}
		return resolveReduce(op, shape, sequence(len(shape))[2:], true)
	}
}

func (m Reduce) run(c *call) results { return one(m.of(c, c.in[0])) }

// rows returns x as a matrix with the given axes, which ascend, along each row.
func (c *call) rows(x *array.Array, axes ...int) *array.Array {
	others := slices.DeleteFunc(sequence(x.Rank()), func(axis int) bool { return slices.Contains(axes, axis) })
	x = c.transpose(x, append(others, axes...)...)
	return x.Reshape(array.Product(x.Shape()[:len(others)]), array.Product(x.Shape()[len(others):]))
}

// fromRows undoes rows for one axis, whose length may have changed.
func (c *call) fromRows(rows *array.Array, shape []int, axis int) *array.Array {
	return c.moveAxis(rows.Reshape(append(array.With(shape, axis), rows.Shape()[1])...), len(shape)-1, axis)
}

// RoundsInOrder reports whether this is a sum that onnxruntime rounds step by step, in
// float32, and whose rounding a model can show: one that takes a variance as the difference
// of two such sums. [Op.Run] follows that order. Longer sums keep their precision instead.
func (m Reduce) RoundsInOrder(t array.Type, shape []int) bool {
	if m.Op != "Sum" || t != array.Float32 || len(m.Axes) != 1 {
		return false
	}
	_, n, inner := array.Around(shape, m.Axes[0])
	return inner > 1 && n >= 64 && n <= 4096
}

func (m Reduce) of(c *call, x *array.Array) *array.Array {
	if m.RoundsInOrder(x.Type(), x.Shape()) {
		outer, n, inner := array.Around(x.Shape(), m.Axes[0])
		return c.matMul(c.expand(constant(1, x.Type()), []int{n}), x.Reshape(outer, n, inner)).Reshape(m.Shape...)
	}
	rows := wide(c.rows(x, m.Axes...))
	out := newArray(rows.Type(), m.Shape...)
	arithmeticOf(rows).reduce(c, m.Op, out, rows)
	return cast(out, x.Type())
}

// reduce keeps the reduced axes, with length 1.
func (c *call) reduce(op string, x *array.Array, axes ...int) *array.Array {
	return resolveReduce(op, x.Shape(), append([]int{}, axes...), true).of(c, x)
}

func (l loops[T]) reduce(c *call, op string, out, rows *array.Array) {
	y, x, n := array.Data[T](out), array.Data[T](rows), rows.Shape()[1]
	for i := range y {
		switch row := x[i*n:][:n]; {
		case op == "Max":
			y[i] = l.lowest
			if n > 0 {
				y[i] = slices.Max(row)
			}
		case op == "Min":
			y[i] = l.highest
			if n > 0 {
				y[i] = slices.Min(row)
			}
		case op == "LogSumExp":
			y[i] = T(logSumExp(row))
		case op == "L2":
			y[i] = T(math.Sqrt(total[float64]("SumSquare", row)))
		case op == "LogSum":
			y[i] = T(math.Log(total[float64]("Sum", row)))
		case out.Type().IsFloat():
			y[i] = T(total[float64](op, row))
		default:
			y[i] = T(total[int64](op, row))
		}
		c.tick(n)
	}
}

// total is the Sum, Mean, SumSquare, L1 or Prod of row, computed in A.
func total[A int64 | float64, T array.Number](op string, row []T) (result A) {
	switch op {
	case "SumSquare":
		for _, v := range row {
			result += A(v) * A(v)
		}
	case "L1":
		for _, v := range row {
			result += max(A(v), -A(v))
		}
	case "Prod":
		result = 1
		for _, v := range row {
			result *= A(v)
		}
	default:
		for _, v := range row {
			result += A(v)
		}
	}
	if op == "Mean" && len(row) > 0 {
		result /= A(len(row))
	}
	return result
}

func logSumExp[T array.Number](row []T) float64 {
	if len(row) == 0 {
		return math.Inf(-1)
	}
	top, sum := float64(slices.Max(row)), 0.0
	if math.IsInf(top, 0) {
		return top
	}
	for _, v := range row {
		sum += math.Exp(float64(v) - top)
	}
	return top + math.Log(sum)
}

// ArgExtreme finds, as int64, the place of the largest or the smallest element along an axis.
type ArgExtreme struct {
	Axis          int
	Largest, Last bool // Last: of equal ones
	Shape         []int
}

func parseArgExtreme(a *attributes) resolver {
	axis, keep := a.int("axis", 0), a.flag("keepdims", true)
	largest, last := a.node.Op == "ArgMax", a.flag("select_last_index", false)
	return func(in operands) Meaning {
		r := resolveReduce("", in[0].Shape(), []int{axis}, keep)
		need(in[0].Len() > 0 || array.Product(r.Shape) == 0, "the axis is empty")
		return ArgExtreme{r.Axes[0], largest, last, r.Shape}
	}
}

func (m ArgExtreme) run(c *call) results {
	x := wide(c.in[0])
	out, places := zeros[int64](m.Shape...)
	arithmeticOf(x).argExtreme(c, m, places, x)
	return one(out)
}

func (loops[T]) argExtreme(c *call, m ArgExtreme, out []int64, input *array.Array) {
	_, n, inner := array.Around(input.Shape(), m.Axis)
	x, best := array.Data[T](input), alloc[T](min(inner, len(out)))
	for ; len(out) > 0; out, x = out[inner:], x[n*inner:] {
		copy(best, x)
		for k := 1; k < n; k++ {
			for i, v := range x[k*inner:][:len(best)] {
				if m.Largest && v > best[i] || !m.Largest && v < best[i] || m.Last && v == best[i] {
					best[i], out[i] = v, int64(k)
				}
			}
		}
		c.tick(n * inner)
	}
}

// Cumulate is CumSum or CumProd.
type Cumulate struct {
	Op                 string // Add or Mul
	Axis               int
	Exclusive, Reverse bool
}

func parseCumulate(a *attributes) resolver {
	op, exclusive, reverse := "Add", a.flag("exclusive", false), a.flag("reverse", false)
	if a.node.Op == "CumProd" {
		op = "Mul"
	}
	return func(in operands) Meaning { return Cumulate{op, axisOf(in.int(1, 0), in[0].Rank()), exclusive, reverse} }
}

func (m Cumulate) run(c *call) results {
	x := c.in[0]
	rows := wide(c.rows(x, m.Axis))
	out := newArray(rows.Type(), rows.Shape()...)
	arithmeticOf(rows).cumulate(c, m.Op, out, rows, m.Exclusive, m.Reverse)
	return one(c.fromRows(cast(out, x.Type()), x.Shape(), m.Axis))
}

func (loops[T]) cumulate(c *call, op string, out, rows *array.Array, exclusive, reverse bool) {
	y, x, n, multiply := array.Data[T](out), array.Data[T](rows), rows.Shape()[1], op == "Mul"
	first, step := 0, 1
	if reverse {
		first, step = n-1, -1
	}
	for start := 0; start < len(x); start += n {
		running := T(bit(multiply))
		for k := range n {
			at, before := start+first+k*step, running
			if multiply {
				running *= x[at]
			} else {
				running += x[at]
			}
			if y[at] = running; exclusive {
				y[at] = before
			}
		}
		c.tick(n)
	}
}

// Softmax reads its operand as [Outer, Len, Inner], and works along the middle axis.
type Softmax struct {
	Op                string // Softmax, LogSoftmax or Hardmax
	Outer, Len, Inner int
}

func parseSoftmax(a *attributes) resolver {
	op, flattens, named := a.node.Op, a.opset() < 13, -1
	if flattens {
		named = 1
	}
	named = a.int("axis", named)
	return func(in operands) Meaning {
		outer, n, inner := array.Around(in[0].Shape(), axisOf(named, in[0].Rank()))
		if flattens {
			n, inner = n*inner, 1
		}
		return Softmax{op, outer, n, inner}
	}
}

func (m Softmax) run(c *call) results {
	x := c.in[0]
	return one(c.softmax(m.Op, x.Reshape(m.Outer, m.Len, m.Inner), 1).Reshape(x.Shape()...))
}

func (c *call) softmax(op string, x *array.Array, axis int) *array.Array {
	return c.mapRows(x, axis, func(y, row []float64) {
		top := slices.Max(row)
		if op == "Hardmax" {
			y[max(slices.Index(row, top), 0)] = 1
			return
		}
		sum := 0.0
		for i, v := range row {
			y[i] = math.Exp(v - top)
			sum += y[i]
		}
		if op == "Softmax" {
			scaleBy(y, y, 1/sum)
			return
		}
		sum = math.Log(sum)
		for i, v := range row {
			y[i] = v - top - sum
		}
	})
}

func scaleBy(y, x []float64, factor float64) {
	for i, v := range x {
		y[i] = v * factor
	}
}

// mapRows has f turn each line of x along an axis into one of the result, in float64.
func (c *call) mapRows(x *array.Array, axis int, f func(y, row []float64)) *array.Array {
	rows := c.rows(x, axis)
	out, y := zeros[float64](rows.Shape()...)
	in, n := as[float64](rows), rows.Shape()[1]
	for start := 0; start < len(in); start += n {
		f(y[start:][:n], in[start:][:n])
		c.tick(n)
	}
	return c.fromRows(cast(out, x.Type()), x.Shape(), axis)
}
