package capi

/*
#include "desc.h"
*/
import "C"

import (
	"strconv"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
)

// MaxBytes bounds the size of a tensor, and each of its dimensions and strides.
const MaxBytes = 1 << 46

// Desc is a tensor's metadata: a ggml_tensor without its pointers.
type Desc struct {
	Type   Type
	Op     int32  // the linked ggml's op number; 0 for a leaf
	Ne     [4]int // elements along each dimension
	Nb     [4]int // stride of each dimension, in bytes
	Params [16]int32
}

// Desc and gg_desc must be the same size, which rules out 32-bit platforms.
var _ [unsafe.Sizeof(Desc{})]byte = [C.sizeof_struct_gg_desc]byte{}

func (d *Desc) c() *C.struct_gg_desc { return (*C.struct_gg_desc)(unsafe.Pointer(d)) }

// NewDesc describes a contiguous leaf, or says why there can be none.
func NewDesc(t Type, ne [4]int) (Desc, error) {
	if !t.Valid() {
		return Desc{}, fault.New(fault.ErrType, "%d is not a tensor type", int(t))
	}
	size := float64(t.Size()) / float64(t.BlockLen())
	for _, n := range ne {
		if n < 0 {
			return Desc{}, fault.New(fault.ErrShape, "dimension %d is negative", n)
		}
		size *= float64(max(n, 1))
	}
	if size > MaxBytes {
		return Desc{}, fault.New(fault.ErrShape, "%s is past the limit of %d bytes a tensor", Dims(ne), MaxBytes)
	}
	if ne[0]%t.BlockLen() != 0 {
		return Desc{}, fault.New(fault.ErrShape, "a row of %d is not a whole number of %s blocks of %d", ne[0], t, t.BlockLen())
	}
	return (&Desc{Type: t, Ne: ne}).Packed(), nil
}

// Packed describes a contiguous leaf of d's type and shape.
func (d *Desc) Packed() Desc {
	row := d.Type.RowSize(d.Ne[0])
	return Desc{Type: d.Type, Ne: d.Ne, Nb: [4]int{d.Type.Size(), row, row * d.Ne[1], row * d.Ne[1] * d.Ne[2]}}
}

// Len returns the number of elements.
func (d *Desc) Len() int { return d.Ne[0] * d.Rows() }

// Rows returns the number of rows, over all outer dimensions.
func (d *Desc) Rows() int { return d.Ne[1] * d.Ne[2] * d.Ne[3] }

// NDims returns the number of dimensions up to the last that exceeds 1.
func (d *Desc) NDims() int {
	n := 4
	for n > 1 && d.Ne[n-1] <= 1 {
		n--
	}
	return n
}

// NBytes returns the distance from the first byte to the end of the last element.
func (d *Desc) NBytes() int {
	if d.Len() == 0 {
		return 0
	}
	n := d.Type.Size() + (d.Ne[0]/d.Type.BlockLen()-1)*d.Nb[0]
	for i := 1; i < 4; i++ {
		n += (d.Ne[i] - 1) * d.Nb[i]
	}
	return n
}

// PackedSize returns the bytes that the elements take without gaps.
func (d *Desc) PackedSize() int { return d.Type.RowSize(d.Ne[0]) * d.Rows() }

// Contiguous reports whether the elements lie in logical order without gaps.
func (d *Desc) Contiguous() bool { return d.ContiguousAbove(0) }

// ContiguousAbove is ggml_is_contiguous_n: dimensions 1 to n may have any stride.
func (d *Desc) ContiguousAbove(n int) bool {
	if !d.ContiguousRows() {
		return false
	}
	next := d.Type.RowSize(d.Ne[0])
	for i := 1; i < 4; i++ {
		switch {
		case i <= n:
			next = d.Ne[i] * d.Nb[i]
		case d.Ne[i] != 1 && d.Nb[i] != next:
			return false
		default:
			next *= d.Ne[i]
		}
	}
	return true
}

// ContiguousRows reports whether the elements of each row are adjacent.
func (d *Desc) ContiguousRows() bool {
	return d.Ne[0] == d.Type.BlockLen() || d.Nb[0] == d.Type.Size()
}

// Transposed reports whether dimension 0 has a larger stride than dimension 1.
func (d *Desc) Transposed() bool { return d.Nb[0] > d.Nb[1] }

// Permuted reports whether the strides are out of order.
func (d *Desc) Permuted() bool { return d.Nb[0] > d.Nb[1] || d.Nb[1] > d.Nb[2] || d.Nb[2] > d.Nb[3] }

// CanRepeat reports whether copies of d tile to.
func (d *Desc) CanRepeat(to *Desc) bool {
	if d.Len() == 0 {
		return to.Len() == 0
	}
	for i, n := range d.Ne {
		if to.Ne[i]%n != 0 {
			return false
		}
	}
	return true
}

// String returns the type and shape, as in "f32(3,2)".
func (d *Desc) String() string { return d.Type.String() + Dims(d.Ne) }

// Dims formats a shape without its trailing ones, as in "(3,2)".
func Dims(ne [4]int) string {
	n := 4
	for n > 1 && ne[n-1] == 1 {
		n--
	}
	s := "(" + strconv.Itoa(ne[0])
	for _, v := range ne[1:n] {
		s += "," + strconv.Itoa(v)
	}
	return s + ")"
}
