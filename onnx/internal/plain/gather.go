package plain

import (
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
)

// noElement is an index that takes the filler.
const noElement = -1

// take returns the given positions along an axis. The filler is a single value, or nil for zero.
func (c *call) take(x *array.Array, axis int, index []int, filler *array.Array) *array.Array {
	outer, n, inner := array.Around(x.Shape(), axis)
	shape := valid(array.With(x.Shape(), axis, len(index)))
	out := newArray(x.Type(), outer, len(index), inner)
	if out.Len() > 0 {
		movementOf(x).pick(c, out, x, n, index, filler)
	}
	return out.Reshape(shape...)
}

// pick fills out, of three axes, from the middle axis of x, which has the given length.
func (mover[T]) pick(c *call, out, x *array.Array, length int, index []int, filler *array.Array) {
	dst, src, inner := array.Data[T](out), array.Data[T](x), out.Shape()[2]
	var blank T
	if filler != nil {
		blank = array.Data[T](filler)[0]
	}
	for ; len(dst) > 0; dst, src = dst[len(index)*inner:], src[length*inner:] {
		for i, at := range index {
			switch {
			case at == noElement:
				fill(dst[i*inner:][:inner], blank)
			case inner == 1:
				dst[i] = src[at]
			default:
				copy(dst[i*inner:][:inner], src[at*inner:])
			}
		}
		c.tick(len(index) * inner)
	}
}

// positions returns the entries of operand i, checked against an axis of length n and counted from its front.
func (in operands) positions(i, n int) []int {
	index := in.ints(i)
	for k, at := range index {
		if at < 0 || at >= n {
			index[k] = indexOf(at, n)
		}
	}
	return index
}

// Gather replaces an axis of its first operand by the positions in its second,
// which may be negative and have not been checked.
type Gather struct {
	Axis  int
	Shape []int
}

func parseGather(a *attributes) resolver {
	named := a.int("axis", 0)
	return func(in operands) Meaning {
		if !in[1].Type().IsInteger() {
			failf(fault.ErrType, "the indices must be integers")
		}
		axis := axisOf(named, in[0].Rank())
		return Gather{axis, valid(array.With(in[0].Shape(), axis, in[1].Shape()...))}
	}
}

func (m Gather) run(c *call) results {
	x := c.in[0]
	return one(c.take(x, m.Axis, c.in.positions(1, x.Shape()[m.Axis]), nil).Reshape(m.Shape...))
}

// elementOffsets turns an index along one axis for each position of shape into offsets in x.
func elementOffsets(x *array.Array, axis int, index, shape []int) []int {
	need(len(shape) == x.Rank(), "the indices must have the rank of the data")
	for i, n := range shape {
		need(i == axis || n <= x.Shape()[i], "the indices are larger than the data")
	}
	strides := array.Strides(x.Shape())
	step := strides[axis]
	strides[axis] = 0
	walk := array.NewWalk(shape, strides)
	for start, at := range walk.Rows() {
		row := index[start:][:walk.Len]
		for i := range row {
			row[i] = at[0] + i*walk.Step[0] + row[i]*step
		}
	}
	return index
}

// takeAlong returns, for each position of shape, the element of x whose place along an axis is in index. It overwrites index.
func (c *call) takeAlong(x *array.Array, axis int, index, shape []int) *array.Array {
	return c.take(x.Reshape(x.Len()), 0, elementOffsets(x, axis, index, shape), nil).Reshape(shape...)
}

func parseGatherElements(a *attributes) resolver {
	named := a.int("axis", 0)
	return direct(func(c *call) results {
		x := c.in[0]
		axis := axisOf(named, x.Rank())
		return one(c.takeAlong(x, axis, c.in.positions(1, x.Shape()[axis]), c.in[1].Shape()))
	})
}

// blockOffsets reads operand 1 as coordinates of blocks of operand 0, after some
// batch axes. It returns each block's number, the number of axes that lie before
// a block, and the shape of all the blocks together.
func (in operands) blockOffsets(batchAxes int) (blocks []int, depth int, shape []int) {
	data, indices := in[0].Shape(), in[1].Shape()
	need(batchAxes < len(indices), "the indices have too few axes")
	lead, k := indices[:len(indices)-1], indices[len(indices)-1]
	depth = batchAxes + k
	need(depth <= len(data) && slices.Equal(data[:batchAxes], lead[:batchAxes]), "the indices do not fit the data")
	coordinates, blocks := in.integers(1), alloc[int](lead...)
	perBatch := array.Product(lead[batchAxes:])
	for batch, i := 0, 0; i < len(blocks); batch++ {
		for range perBatch {
			at := batch
			for axis, n := range data[batchAxes:depth] {
				index := int(coordinates[i*k+axis])
				if uint(index) >= uint(n) {
					index = indexOf(index, n)
				}
				at = at*n + index
			}
			blocks[i] = at
			i++
		}
	}
	return blocks, depth, valid(slices.Concat(lead, data[depth:]))
}

func parseGatherND(a *attributes) resolver {
	batchAxes := a.size("batch_dims", 0, 0)
	return direct(func(c *call) results {
		x := c.in[0]
		blocks, depth, shape := c.in.blockOffsets(batchAxes)
		rows := x.Reshape(array.Product(x.Shape()[:depth]), array.Product(x.Shape()[depth:]))
		return one(c.take(rows, 0, blocks, nil).Reshape(shape...))
	})
}

// scatterOps are the operators behind the reductions of a scatter. The empty one replaces.
var scatterOps = map[string]string{"none": "", "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}

func (a *attributes) scatterOp() string {
	return scatterOps[a.choice("reduction", "none", "add", "mul", "max", "min")]
}

// scatter returns x with the updates, in equal blocks, put in the places of the blocks of those numbers.
func (c *call) scatter(op string, x, updates *array.Array, blocks []int) *array.Array {
	sameType(x, updates)
	if updates.Len() == 0 {
		return x
	}
	w := wide(x)
	out := newArray(w.Type(), x.Shape()...)
	copy(out.Bytes(), w.Bytes())
	arithmeticOf(out).scatter(c, op, out, wide(updates), blocks)
	return cast(out, x.Type())
}

func (l loops[T]) scatter(c *call, op string, out, updates *array.Array, blocks []int) {
	dst, src, n := array.Data[T](out), array.Data[T](updates), updates.Len()/len(blocks)
	if op == "" && n == 1 {
		for i, at := range blocks {
			dst[at] = src[i]
		}
		return
	}
	combine := func(out, _, b []T) { copy(out, b) }
	if op != "" {
		combine = l.loop(op)
	}
	for i, at := range blocks {
		block := dst[at*n:][:n]
		combine(block, block, src[i*n:])
		c.tick(n)
	}
}

func parseScatterElements(a *attributes) resolver {
	named, op := a.int("axis", 0), a.scatterOp()
	return direct(func(c *call) results {
		x, shape := c.in[0], c.in[1].Shape()
		axis := axisOf(named, x.Rank())
		needShape(c.in[2], "updates", shape...)
		return one(c.scatter(op, x, c.in[2], elementOffsets(x, axis, c.in.positions(1, x.Shape()[axis]), shape)))
	})
}

func parseScatterND(a *attributes) resolver {
	op := a.scatterOp()
	return direct(func(c *call) results {
		blocks, _, shape := c.in.blockOffsets(0)
		needShape(c.in[2], "updates", shape...)
		return one(c.scatter(op, c.in[0], c.in[2], blocks))
	})
}

func parseTensorScatter(a *attributes) resolver {
	named, circular := a.int("axis", -2), a.choice("mode", "linear", "circular") == "circular"
	return direct(func(c *call) results {
		cache, update, starts := c.in[0], c.in[1], c.in.ints(2)
		axis := axisOf(named, cache.Rank())
		need(axis > 0 && update.Rank() == cache.Rank(), "both need a batch axis before the sequence axis")
		outer, capacity, _ := array.Around(cache.Shape(), axis)
		batch, n := cache.Shape()[0], update.Shape()[axis]
		needShape(update, "update", array.With(cache.Shape(), axis, min(n, capacity))...)
		needShape(c.in.at(2), "write_indices", batch)
		if update.Len() == 0 {
			return one(cache)
		}
		blocks := alloc[int](outer, n)
		for row := range outer {
			start := 0
			if starts != nil {
				start = starts[row/(outer/batch)]
			}
			if start < 0 || !circular && start > capacity-n {
				failf(fault.ErrIndex, "%d positions from %d on, in a cache of %d", n, start, capacity)
			}
			for i := range n {
				blocks[row*n+i] = row*capacity + (start%capacity+i)%capacity
			}
		}
		return one(c.scatter("", cache, update, blocks))
	})
}

func parseReverseSequence(a *attributes) resolver {
	batchAxis, timeAxis := a.int("batch_axis", 1), a.int("time_axis", 0)
	return direct(func(c *call) results {
		x := c.in[0]
		need(x.Rank() >= 2 && min(batchAxis, timeAxis) == 0 && max(batchAxis, timeAxis) == 1, "batch and time must be the first two axes")
		batch, steps := x.Shape()[batchAxis], x.Shape()[timeAxis]
		needShape(c.in[1], "sequence_lens", batch)
		strides, index := array.Strides(x.Shape()[:2]), sequence(batch*steps)
		for b, n := range c.in.ints(1) {
			need(n >= 0 && n <= steps, "a length is outside the time axis")
			for t := range n {
				index[b*strides[batchAxis]+t*strides[timeAxis]] += (n - 1 - 2*t) * strides[timeAxis]
			}
		}
		return one(c.take(x.Reshape(len(index), array.Product(x.Shape()[2:])), 0, index, nil).Reshape(x.Shape()...))
	})
}
