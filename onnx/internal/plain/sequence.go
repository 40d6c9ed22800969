package plain

import (
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/onnx/internal/array"
)

// Exporters turn Python's lists of tensors into sequences, so these operators
// are needed within a model even though its inputs and outputs are tensors.

func sequenceOf(items []*array.Array) results {
	for _, item := range items {
		sameType(items[0], item)
	}
	return one(array.NewSequence(items))
}

func parseSequenceEmpty(a *attributes) resolver {
	a.elementType("dtype", array.Float32)
	return direct(func(*call) results { return sequenceOf(nil) })
}

func sequenceConstruct(c *call) results { return sequenceOf(slices.Clone(c.in)) }

func sequenceLength(c *call) results { return one(array.Scalar(int64(c.in[0].Len()))) }

func sequenceAt(c *call) results {
	items := c.in[0].Items()
	return one(items[indexOf(c.in.int(1, 0), len(items))])
}

func sequenceInsert(c *call) results {
	items := c.in[0].Items()
	at := c.in.int(2, len(items))
	if at != len(items) {
		at = indexOf(at, len(items))
	}
	return sequenceOf(slices.Concat(items[:at], c.in[1:2], items[at:]))
}

func sequenceErase(c *call) results {
	items := c.in[0].Items()
	at := indexOf(c.in.int(1, -1), len(items))
	return sequenceOf(slices.Concat(items[:at], items[at+1:]))
}

func parseConcatFromSequence(a *attributes) resolver {
	a.require("axis")
	axis, stacked := a.int("axis", 0), a.flag("new_axis", false)
	return direct(func(c *call) results {
		items := slices.Clone(c.in[0].Items())
		need(len(items) > 0, "the sequence is empty")
		for i, x := range items {
			if stacked {
				items[i] = reshape(x, slices.Insert(x.Shape(), axisOf(axis, x.Rank()+1), 1)...)
			}
		}
		return one(c.concat(axis, items...))
	})
}

func parseSplitToSequence(a *attributes) resolver {
	named, keep := a.int("axis", 0), a.flag("keepdims", true)
	return direct(func(c *call) results {
		x, split, sizes := c.in[0], c.in.at(1), c.in.ints(1)
		axis := axisOf(named, x.Rank())
		n := x.Shape()[axis]
		if split == nil || split.Rank() == 0 {
			each := c.in.int(1, 1)
			need(each > 0, "the size of a piece is not positive")
			sizes = evenPieces(n, ceilDiv(n, each), each)
		}
		needPieces(sizes, n)
		check(room.Check(len(sizes), arrayOverhead))
		items, start := make([]*array.Array, len(sizes)), 0
		for i, size := range sizes {
			if items[i] = c.part(x, axis, start, size); split == nil && !keep {
				items[i] = items[i].Reshape(array.With(x.Shape(), axis)...)
			}
			start += size
			c.tick(1)
		}
		return sequenceOf(items)
	})
}

// arrayOverhead is about the bytes that an array takes beside its elements.
const arrayOverhead = 256

func parseSequenceMap(a *attributes) resolver {
	g, body := a.body("body")
	needPorts(g, len(a.own()), len(a.node.Outputs))
	return direct(func(c *call) results {
		if c.in[0].Type() != array.Sequence {
			failf(fault.ErrType, "it takes %v", sequences)
		}
		lists := make([]results, len(g.Outputs))
		for i := range c.in[0].Len() {
			inputs := slices.Clone(c.own())
			for k, x := range inputs {
				if x.Type() == array.Sequence {
					need(x.Len() == c.in[0].Len(), "the sequences differ in length")
					inputs[k] = x.Items()[i]
				}
			}
			for k, y := range c.runBody(body, inputs...) {
				lists[k] = append(lists[k], tensor(y))
			}
		}
		var out results
		for _, items := range lists {
			out = append(out, sequenceOf(items)...)
		}
		return out
	})
}

// tensor refuses a sequence.
func tensor(a *array.Array) *array.Array {
	if a != nil && a.Type() == array.Sequence {
		failf(fault.ErrType, "a sequence stands where a tensor must")
	}
	return a
}
