package plain

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
)

// TopK finds the K largest or smallest elements along an axis, in order, and the earlier of equal ones first.
type TopK struct {
	Axis, K int
	Largest bool
}

func parseTopK(a *attributes) resolver {
	a.ignore("sorted")
	named, largest, fixed := a.int("axis", -1), a.flag("largest", true), -1
	if a.opset() < 10 {
		fixed = a.int("k", fixed)
	}
	return func(in operands) Meaning {
		m := TopK{axisOf(named, in[0].Rank()), in.int(1, fixed), largest}
		if m.K < 0 || m.K > in[0].Shape()[m.Axis] {
			failf(fault.ErrShape, "k is %d", m.K)
		}
		return m
	}
}

func (m TopK) run(c *call) results {
	x := c.in[0]
	rows := c.rows(x, m.Axis)
	shape := []int{rows.Shape()[0], m.K}
	index, computed := alloc[int](shape...), wide(rows)
	arithmeticOf(computed).topK(c, index, computed, m.K, m.Largest)
	places := fromInts(index, shape...)
	return results{c.fromRows(c.takeAlong(rows, 1, index, shape), x.Shape(), m.Axis), c.fromRows(places, x.Shape(), m.Axis)}
}

// topK gathers candidates, and whenever it has twice k, keeps the better half.
// The last of those is the bar that later elements must pass.
func (loops[T]) topK(c *call, out []int, rows *array.Array, k int, largest bool) {
	type candidate struct {
		value T
		at    int
	}
	sign := 1
	if largest {
		sign = -1
	}
	x, n := array.Data[T](rows), rows.Shape()[1]
	kept := alloc[candidate](min(2*k, n))
	cut := func() {
		slices.SortFunc(kept, func(a, b candidate) int {
			if c.tick(1); a.value == b.value {
				return a.at - b.at
			}
			return sign * cmp.Compare(a.value, b.value)
		})
		kept = kept[:k]
	}
	for ; len(out) > 0; out, x = out[k:], x[n:] {
		kept = kept[:0]
		for at, v := range x[:n] {
			if at >= 2*k {
				if bar := kept[k-1].value; largest && v <= bar || !largest && v >= bar {
					continue
				}
			}
			if kept = append(kept, candidate{v, at}); len(kept) == 2*k {
				cut()
			}
		}
		cut()
		for i, best := range kept {
			out[i] = best.at
		}
		c.tick(n)
	}
}

// truePlaces returns where the elements of a are not zero.
func truePlaces(a *array.Array) []int {
	flags := cast(a, array.Bool).Bytes()
	places := alloc[int](bytes.Count(flags, []byte{1}))[:0]
	for i, flag := range flags {
		if flag != 0 {
			places = append(places, i)
		}
	}
	return places
}

func nonZero(c *call) results {
	x := c.in[0]
	places := truePlaces(x)
	out, coordinates := zeros[int64](x.Rank(), len(places))
	for axis, n := range slices.Backward(x.Shape()) {
		row := coordinates[axis*len(places):]
		for i, at := range places {
			places[i], row[i] = at/n, int64(at%n)
		}
		c.tick(len(places))
	}
	return one(out)
}

// optionalAxis reads an axis whose absence means that the operand is flattened.
func (a *attributes) optionalAxis() func(*array.Array) (*array.Array, int) {
	flat, named := !a.has("axis"), a.int("axis", 0)
	return func(x *array.Array) (*array.Array, int) {
		if flat {
			x = x.Reshape(x.Len())
		}
		return x, axisOf(named, x.Rank())
	}
}

func parseCompress(a *attributes) resolver {
	along := a.optionalAxis()
	return direct(func(c *call) results {
		x, axis := along(c.in[0])
		places := truePlaces(c.in[1])
		if len(places) > 0 {
			indexOf(places[len(places)-1], x.Shape()[axis])
		}
		return one(c.take(x, axis, places, nil))
	})
}

func (loops[T]) compareRows(rows *array.Array) func(i, j int) int {
	x, n := array.Data[T](rows), array.Product(rows.Shape()[1:])
	return func(i, j int) int { return slices.Compare(x[i*n:][:n], x[j*n:][:n]) }
}

func parseUnique(a *attributes) resolver {
	along, sorted := a.optionalAxis(), a.flag("sorted", true)
	return direct(func(c *call) results {
		x, axis := along(c.in[0])
		rows := wide(c.moveAxis(x, axis, 0))
		compare, order := arithmeticOf(rows).compareRows(rows), sequence(x.Shape()[axis])
		slices.SortFunc(order, func(i, j int) int {
			c.tick(1)
			return cmp.Or(compare(i, j), i-j)
		})
		var groups [][]int // the places of equal rows
		for start, end := 0, 1; start < len(order); end++ {
			if end == len(order) || compare(order[start], order[end]) != 0 {
				groups, start = push(groups, order[start:end]), end
			}
		}
		if !sorted {
			slices.SortFunc(groups, func(a, b []int) int { return a[0] - b[0] })
		}
		firsts, counts, inverse := alloc[int](len(groups)), alloc[int](len(groups)), alloc[int](len(order))
		for g, places := range groups {
			firsts[g], counts[g] = places[0], len(places)
			for _, at := range places {
				inverse[at] = g
			}
		}
		return results{c.take(x, axis, firsts, nil), fromInts(firsts, len(firsts)), fromInts(inverse, len(inverse)), fromInts(counts, len(counts))}
	})
}
