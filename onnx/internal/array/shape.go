package array

import (
	"iter"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
)

// The limits of a shape. Under them, no product of its axes overflows.
const (
	MaxRank  = 32
	MaxCount = 1 << 40
)

// Count returns the number of elements of a shape, or an error if no array can have it.
func Count(shape []int) (int, error) {
	if len(shape) > MaxRank {
		return 0, fault.New(fault.ErrShape, "%d axes, and the limit is %d", len(shape), MaxRank)
	}
	n := 1
	for _, d := range shape {
		if d < 0 {
			return 0, fault.New(fault.ErrShape, "%v has a negative axis", shape)
		}
		if d > MaxCount/n {
			return 0, fault.New(fault.ErrNoMemory, "%v is over the limit of 2^40 elements", shape)
		}
		n *= max(d, 1)
	}
	return Product(shape), nil
}

// Product multiplies some axes of a shape that [Count] accepts.
func Product(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

// Around returns the number of elements before, along and after an axis.
func Around(shape []int, axis int) (outer, length, inner int) {
	return Product(shape[:axis]), shape[axis], Product(shape[axis+1:])
}

// With returns a copy of a shape, or of its strides, in which an axis is replaced by any number of others.
func With(list []int, axis int, others ...int) []int {
	return slices.Concat(list[:axis], others, list[axis+1:])
}

// Permuted returns a shape, or its strides, with the axes in the order of perm.
func Permuted(list, perm []int) []int {
	out := make([]int, len(perm))
	for i, axis := range perm {
		out[i] = list[axis]
	}
	return out
}

// Strides returns how many elements apart the neighbours along each axis are.
func Strides(shape []int) []int {
	strides := make([]int, len(shape))
	for i, n := len(shape)-1, 1; i >= 0; i-- {
		strides[i] = n
		n *= shape[i]
	}
	return strides
}

// Broadcast returns the shape to which all of shapes stretch, by NumPy's rule.
func Broadcast(shapes ...[]int) ([]int, error) {
	rank := 0
	for _, shape := range shapes {
		rank = max(rank, len(shape))
	}
	common := Align(nil, rank)
	for _, shape := range shapes {
		tail := common[rank-len(shape):]
		for i, d := range shape {
			if tail[i] == 1 {
				tail[i] = d
			} else if d != 1 && d != tail[i] {
				return nil, fault.New(fault.ErrShape, "%v do not broadcast", shapes)
			}
		}
	}
	_, err := Count(common)
	return common, err
}

// Align returns a copy of shape with axes of 1 in front, up to rank.
func Align(shape []int, rank int) []int {
	aligned := make([]int, rank)
	for i := range rank - len(shape) {
		aligned[i] = 1
	}
	copy(aligned[rank-len(shape):], shape)
	return aligned
}

// BroadcastStrides returns the strides that read shape as one of a rank at
// least as high: 0 along every axis that stretches.
func BroadcastStrides(shape []int, rank int) []int {
	strides := make([]int, rank)
	for i, n := len(shape)-1, 1; i >= 0; i-- {
		if shape[i] != 1 {
			strides[rank-len(shape)+i] = n
		}
		n *= shape[i]
	}
	return strides
}

// Offsets has one number for each operand of a [Walk].
type Offsets [3]int

// Walk visits a shape in row-major order, a row at a time, and follows up to
// three operands that have strides of their own. Axes that every operand
// crosses evenly are merged, so the rows are as long as they can be.
type Walk struct {
	Len  int     // of a row
	Step Offsets // each operand's stride along a row

	outer []walkAxis // from the innermost
}

type walkAxis struct {
	len  int
	step Offsets
}

// NewWalk returns the walk of shape for operands with the given strides.
func NewWalk(shape []int, strides ...[]int) Walk {
	if Product(shape) == 0 {
		return Walk{}
	}
	w := Walk{Len: 1}
	length, step := &w.Len, &w.Step
	for i := len(shape) - 1; i >= 0; i-- {
		if shape[i] == 1 {
			continue
		}
		axis, even := walkAxis{len: shape[i]}, true
		for k, s := range strides {
			axis.step[k] = s[i]
			even = even && s[i] == step[k]**length
		}
		switch {
		case *length == 1:
			*length, *step = axis.len, axis.step
		case even:
			*length *= axis.len
		default:
			w.outer = append(w.outer, axis)
			last := &w.outer[len(w.outer)-1]
			length, step = &last.len, &last.step
		}
	}
	return w
}

// Rows yields where each row starts in the shape, and in each operand.
func (w Walk) Rows() iter.Seq2[int, Offsets] {
	return func(yield func(int, Offsets) bool) {
		var index [MaxRank]int
		var at Offsets
		for start := 0; w.Len > 0 && yield(start, at); start += w.Len {
			i := 0
			for ; i < len(w.outer) && index[i] == w.outer[i].len-1; i++ {
				for k, step := range w.outer[i].step {
					at[k] -= index[i] * step
				}
				index[i] = 0
			}
			if i == len(w.outer) {
				return
			}
			index[i]++
			for k, step := range w.outer[i].step {
				at[k] += step
			}
		}
	}
}
