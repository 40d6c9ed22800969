package ops

import (
	"cmp"
	"slices"

	"github.com/ggml/ggml/internal/capi"
)

// layout is what a kernel needs of an operand's strides. These are stricter
// than ggml's predicates, which overlook the stride of a dimension of size 1
// although the kernels use it.
type layout uint8

const (
	strided layout = iota // anything
	rows                  // the elements of a row are adjacent
	matrix                // and a row ends before the next begins
	even                  // rows, with one stride from each row to the next, through all dimensions
	packed                // no gaps at all
)

func (l layout) holds(d *capi.Desc) bool {
	if l == strided {
		return true
	}
	if d.Nb[0] != d.Type.Size() {
		return false
	}
	switch l {
	case matrix:
		return d.Nb[1] >= d.Type.RowSize(d.Ne[0])
	case even:
		return d.ContiguousAbove(1)
	case packed:
		return matrix.holds(d) && d.Nb[2] == d.Nb[1]*d.Ne[1] && d.Nb[3] == d.Nb[2]*d.Ne[2] && d.Contiguous()
	default:
		return true
	}
}

func (l layout) String() string {
	return [...]string{rows: "contiguous rows", matrix: "contiguous rows", even: "evenly spaced, contiguous rows", packed: "a contiguous layout"}[l]
}

// overlapsItself reports whether two of d's elements may share bytes.
func overlapsItself(d *capi.Desc) bool {
	if d.Len() == 0 || d.Contiguous() {
		return false
	}
	axes := [4]int{0, 1, 2, 3}
	slices.SortFunc(axes[:], func(i, j int) int { return cmp.Compare(d.Nb[i], d.Nb[j]) })
	counts := d.Ne
	counts[0] /= d.Type.BlockLen()
	extent := d.Type.Size()
	for _, i := range axes {
		if counts[i] > 1 && d.Nb[i] < extent {
			return true
		}
		extent += (counts[i] - 1) * d.Nb[i]
	}
	return false
}

// overlap reports whether the extents of operands i and j meet.
func (c *Call) overlap(i, j int) bool {
	a, b := c.At[i], c.At[j]
	return a.Block != 0 && a.Block == b.Block &&
		max(a.Offset, b.Offset) < min(a.Offset+c.In[i].NBytes(), b.Offset+c.In[j].NBytes())
}

// within reports whether all of d, placed at offset, lies in size bytes. It
// takes strides of any size, and counts an empty dimension as one element.
func within(d *capi.Desc, offset, size int) bool {
	room := size - offset - d.Type.RowSize(max(d.Ne[0], d.Type.BlockLen()))
	for i := 1; i < 4 && room >= 0; i++ {
		if steps := d.Ne[i] - 1; steps > 0 {
			if d.Nb[i] > room/steps {
				return false
			}
			room -= steps * d.Nb[i]
		}
	}
	return room >= 0
}
