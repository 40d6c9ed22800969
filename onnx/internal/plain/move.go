package plain

import (
	"math"
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// strided returns the elements of x from start on, in a shape with the given strides.
func (c *call) strided(x *array.Array, start int, shape, strides []int) *array.Array {
	out := newArray(x.Type(), shape...)
	movementOf(x).strided(c, out, x, start, strides)
	return out
}

func (mover[T]) strided(c *call, out, x *array.Array, start int, strides []int) {
	dst, src := array.Data[T](out), array.Data[T](x)
	walk := array.NewWalk(out.Shape(), strides)
	for to, at := range walk.Rows() {
		row, from, step := dst[to:][:walk.Len], start+at[0], walk.Step[0]
		if step == 1 {
			copy(row, src[from:])
		} else {
			for i := range row {
				row[i] = src[from+i*step]
			}
		}
		c.tick(walk.Len)
	}
}

// Transpose reads its operand as From, permutes those axes, and reads the result
// as Shape. It is also DepthToSpace and SpaceToDepth.
type Transpose struct{ From, Perm, Shape []int }

func (m Transpose) run(c *call) results {
	return one(c.transpose(c.in[0].Reshape(m.From...), m.Perm...).Reshape(m.Shape...))
}

func (c *call) transpose(x *array.Array, perm ...int) *array.Array {
	shape := array.Permuted(x.Shape(), perm)
	if slices.IsSorted(slices.DeleteFunc(slices.Clone(perm), func(axis int) bool { return x.Shape()[axis] == 1 })) {
		return x.Reshape(shape...)
	}
	return c.strided(x, 0, shape, array.Permuted(array.Strides(x.Shape()), perm))
}

func (c *call) moveAxis(x *array.Array, from, to int) *array.Array {
	return c.transpose(x, slices.Insert(array.With(sequence(x.Rank()), from), to, from)...)
}

func parseTranspose(a *attributes) resolver {
	given := a.ints("perm")
	return func(in operands) Meaning {
		shape := in[0].Shape()
		perm := axesOf(given, len(shape))
		need(len(perm) == len(shape), "perm must name every axis")
		if given == nil {
			slices.Reverse(perm)
		}
		return Transpose{shape, perm, array.Permuted(shape, perm)}
	}
}

// imageAxes returns the batch, channels, height and width of an operand of rank 4.
func imageAxes(x *array.Array) (n, c, h, w int) {
	need(x.Rank() == 4, "it takes 4 axes")
	shape := x.Shape()
	return shape[0], shape[1], shape[2], shape[3]
}

func parseDepthToSpace(a *attributes) resolver {
	a.require("blocksize")
	b, mode := a.size("blocksize", 1, 0), a.choice("mode", "DCR", "CRD")
	return func(in operands) Meaning {
		n, c, h, w := imageAxes(in[0])
		need(c%(b*b) == 0, "the channels do not fill whole blocks")
		c /= b * b
		from, perm := valid([]int{n, b, b, c, h, w}), []int{0, 3, 4, 1, 5, 2}
		if mode == "CRD" {
			from, perm = []int{n, c, b, b, h, w}, []int{0, 1, 4, 2, 5, 3}
		}
		return Transpose{from, perm, []int{n, c, h * b, w * b}}
	}
}

func parseSpaceToDepth(a *attributes) resolver {
	a.require("blocksize")
	b := a.size("blocksize", 1, 0)
	return func(in operands) Meaning {
		n, c, h, w := imageAxes(in[0])
		need(h%b == 0 && w%b == 0, "the image is not made of whole blocks")
		return Transpose{valid([]int{n, c, h / b, b, w / b, b}), []int{0, 3, 5, 1, 2, 4}, []int{n, c * b * b, h / b, w / b}}
	}
}

// Expand broadcasts its first operand.
type Expand struct{ Shape []int }

func (m Expand) run(c *call) results { return one(c.expand(c.in[0], m.Shape)) }

func (c *call) expand(x *array.Array, shape []int) *array.Array {
	if count(shape) == x.Len() {
		return x.Reshape(shape...)
	}
	return c.strided(x, 0, shape, array.BroadcastStrides(x.Shape(), len(shape)))
}

func parseExpand(*attributes) resolver {
	return func(in operands) Meaning { return Expand{must(array.Broadcast(in[0].Shape(), in.ints(1)))} }
}

// Tile repeats its first operand along each axis.
type Tile struct{ Repeats, Shape []int }

func parseTile(*attributes) resolver {
	return func(in operands) Meaning {
		repeats, shape := in.ints(1), slices.Clone(in[0].Shape())
		need(len(repeats) == len(shape), "repeats must have an entry for each axis")
		for i, r := range repeats {
			shape[i] = count([]int{shape[i], r})
		}
		return Tile{repeats, valid(shape)}
	}
}

func (m Tile) run(c *call) results {
	y := c.in[0]
	if array.Product(m.Shape) == 0 {
		return one(newArray(y.Type(), m.Shape...))
	}
	for axis, r := range slices.Backward(m.Repeats) {
		outer, n, inner := array.Around(y.Shape(), axis)
		y = c.expand(y.Reshape(outer, 1, n*inner), []int{outer, r, n * inner}).Reshape(array.With(y.Shape(), axis, n*r)...)
	}
	return one(y)
}

// Slice takes, along each axis i, Shape[i] elements that are Step[i] apart from Start[i] on.
// A step may be negative, and is 1 on an axis of fewer than two elements.
type Slice struct{ Start, Step, Shape []int }

func wholeSlice(x *array.Array) Slice {
	return Slice{make([]int, x.Rank()), ones(x.Rank()), slices.Clone(x.Shape())}
}

func parseSlice(a *attributes) resolver {
	startsIn, endsIn, axesIn := a.intsOrOperand("starts", 1, 10), a.intsOrOperand("ends", 2, 10), a.intsOrOperand("axes", 3, 10)
	return func(in operands) Meaning {
		starts, ends, axes, steps := startsIn(in), endsIn(in), axesIn(in), in.ints(4)
		if axes == nil {
			axes = sequence(len(starts))
		}
		if steps == nil {
			steps = ones(len(starts))
		}
		need(starts != nil && len(ends) == len(starts) && len(axes) == len(starts) && len(steps) == len(starts),
			"starts, ends, axes and steps must have one length")
		m := wholeSlice(in[0])
		for i, axis := range axesOf(axes, in[0].Rank()) {
			m.Start[axis], m.Step[axis], m.Shape[axis] = sliceAxis(m.Shape[axis], starts[i], ends[i], steps[i])
		}
		return m
	}
}

func sliceAxis(n, start, end, step int) (first, stride, length int) {
	need(step != 0, "a step is 0")
	if step = min(max(step, -n-1), n+1); step > 0 {
		start = clampIndex(start, n, 0, n)
		length = ceilDiv(clampIndex(end, n, 0, n)-start, step)
	} else {
		if end == math.MaxInt64 || end == math.MaxInt32 {
			end = math.MinInt // some exporters mean "to the end" by it in either direction, and onnxruntime obliges
		}
		start = clampIndex(start, n, 0, n-1)
		length = ceilDiv(start-clampIndex(end, n, -1, n-1), -step)
	}
	switch {
	case length <= 0:
		return 0, 1, 0
	case length == 1:
		return start, 1, 1
	}
	return start, step, length
}

func (m Slice) run(c *call) results { return one(m.of(c, c.in[0])) }

func (m Slice) of(c *call, x *array.Array) *array.Array {
	if slices.Equal(m.Shape, x.Shape()) && !slices.Contains(m.Step, -1) {
		return x
	}
	start, strides := 0, array.Strides(x.Shape())
	for i := range strides {
		start += m.Start[i] * strides[i]
		strides[i] *= m.Step[i]
	}
	return c.strided(x, start, m.Shape, strides)
}

// part returns n positions along an axis, from start on.
func (c *call) part(x *array.Array, axis, start, n int) *array.Array {
	m := wholeSlice(x)
	m.Start[axis], m.Shape[axis] = start, n
	return m.of(c, x)
}

// flip reverses the first axis.
func (c *call) flip(x *array.Array) *array.Array {
	m := wholeSlice(x)
	m.Start[0], m.Step[0] = m.Shape[0]-1, -1
	return m.of(c, x)
}

// Split cuts its first operand into one piece for each result.
type Split struct {
	Axis  int
	Sizes []int
}

func parseSplit(a *attributes) resolver {
	axis, sizesIn, pieces := a.int("axis", 0), a.intsOrOperand("split", 1, 13), len(a.node.Outputs)
	if a.int("num_outputs", pieces) != pieces || pieces == 0 {
		failf(proto.ErrFormat, "num_outputs is not the number of its outputs")
	}
	uneven := a.opset() >= 18
	return func(in operands) Meaning {
		m := Split{axisOf(axis, in[0].Rank()), sizesIn(in)}
		n := in[0].Shape()[m.Axis]
		if len(m.Sizes) == 0 {
			need(uneven || n%pieces == 0, "the axis does not split evenly")
			m.Sizes = evenPieces(n, pieces, ceilDiv(n, pieces))
		}
		need(len(m.Sizes) == pieces, "there must be a size for each output")
		needPieces(m.Sizes, n)
		return m
	}
}

// evenPieces cuts n into pieces of one size, for as long as it lasts.
func evenPieces(n, pieces, each int) []int {
	sizes := alloc[int](pieces)
	for i := range sizes {
		sizes[i] = min(each, n)
		n -= sizes[i]
	}
	return sizes
}

func needPieces(sizes []int, n int) {
	for _, size := range sizes {
		need(size >= 0 && size <= n, "the pieces do not make up the axis")
		n -= size
	}
	need(n == 0, "the pieces do not make up the axis")
}

func (m Split) run(c *call) results {
	out, start := make(results, len(m.Sizes)), 0
	for i, n := range m.Sizes {
		if c.node.Gives(i) {
			out[i] = c.part(c.in[0], m.Axis, start, n)
		}
		start += n
	}
	return out
}

// Concat joins its operands along an axis.
type Concat struct {
	Axis  int
	Shape []int
}

func parseConcat(a *attributes) resolver {
	a.require("axis")
	axis := a.int("axis", 0)
	return func(in operands) Meaning { return resolveConcat(axis, in) }
}

func resolveConcat(axis int, in operands) Concat {
	sameType(in[0], in[1:]...)
	first := in[max(slices.IndexFunc(in, func(x *array.Array) bool { return x.Len() > 0 }), 0)]
	axis = axisOf(axis, first.Rank())
	shape := array.With(first.Shape(), axis, 0)
	for _, x := range in {
		if x.Len() == 0 && first.Len() > 0 {
			continue // whatever its shape, as in PyTorch and onnxruntime
		}
		need(x.Rank() == len(shape), "the operands differ in rank")
		for i, n := range x.Shape() {
			need(i == axis || n == shape[i], "the operands differ on an axis that is not joined")
		}
		shape[axis] += x.Shape()[axis]
	}
	return Concat{axis, valid(shape)}
}

func (m Concat) run(c *call) results { return one(m.of(c, c.in)) }

func (m Concat) of(c *call, in operands) *array.Array {
	out := newArray(in[0].Type(), m.Shape...)
	outer := array.Product(m.Shape[:m.Axis])
	for i, dst := 0, out.Bytes(); len(dst) > 0; i++ {
		for _, x := range in {
			n := len(x.Bytes()) / outer
			dst = dst[copy(dst, x.Bytes()[i*n:][:n]):]
			c.tick(n)
		}
	}
	return out
}

func (c *call) concat(axis int, in ...*array.Array) *array.Array {
	return resolveConcat(axis, in).of(c, in)
}
