package ggml

import (
	"cmp"
	"strconv"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
)

// Tensor is an array of up to four dimensions, fastest first, or the error of
// the call that should have made one. See [Tensor.Err].
type Tensor struct {
	*node // nil if err is set
	err   error
	binding
}

// Err returns the error that the tensor carries: that of the call that made it
// or of an operand before it, or ErrFreed or ErrStale if its context is gone.
func (t *Tensor) Err() error { return newError(t.check(), t) }

func (t *Tensor) check() error {
	switch {
	case t != nil && t.err != nil:
		return t.err
	case t == nil || t.node == nil:
		return errNil("tensor")
	case t.freed.Load():
		return fault.New(ErrFreed, "the tensor was freed")
	}
	return t.node.check()
}

// locked calls f with the context of the sound tensor t locked for writing.
func (t *Tensor) locked(f func() error) error {
	if err := t.check(); err != nil {
		return err
	}
	return t.ctx.locked(func() error {
		if err := t.check(); err != nil {
			return err
		}
		return f()
	})
}

// resolve returns the value that t stands for now.
func (t *Tensor) resolve() (n *node, err error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	if t.ctx.dyn == nil {
		return t.node, nil
	}
	err = t.locked(func() error {
		n = t.current()
		return nil
	})
	return n, err
}

// meta returns the metadata, which outlives the context, or that of nothing if t has none.
func (t *Tensor) meta() *capi.Desc {
	if t == nil || t.node == nil {
		return &capi.Desc{}
	}
	return &t.desc
}

func (c *Context) newLeaf(t Type, ne [4]int) *Tensor { return c.newLeafWith(t, ne, nil) }

// newLeafWith returns a leaf that starts as data, which it keeps, whenever it is given memory. Nil data is zeros.
func (c *Context) newLeafWith(t Type, ne [4]int, data []byte) *Tensor {
	if err := c.check(); err != nil {
		return c.fail(err)
	}
	desc, err := capi.NewDesc(t.c(), ne)
	if err = cmp.Or(err, room.Check(nodeSize)); err != nil {
		return c.fail(err)
	}
	c = c.self()
	var n *node
	err = c.locked(func() error {
		n = newNode(c, desc)
		if n.host = data; c.dyn != nil {
			return room.Check(desc.NBytes())
		}
		return c.adopt(n)
	})
	if err != nil {
		return c.fail(err)
	}
	return n.handle
}

// NewTensor returns a tensor of zeros whose shape is the first nDims entries of ne (ggml_new_tensor).
func (c *Context) NewTensor(t Type, nDims int, ne []int) *Tensor {
	if nDims < 1 || nDims > min(4, len(ne)) {
		return c.fail(fault.New(ErrShape, "%d dimensions of %v; there must be 1 to 4, each with a size", nDims, ne))
	}
	shape := [4]int{1, 1, 1, 1}
	copy(shape[:], ne[:nDims])
	return c.newLeaf(t, shape)
}

// NewTensor1D returns a vector of zeros (ggml_new_tensor_1d).
func (c *Context) NewTensor1D(t Type, ne0 int) *Tensor {
	return c.newLeaf(t, [4]int{ne0, 1, 1, 1})
}

// NewTensor2D returns ne1 rows of ne0 zeros (ggml_new_tensor_2d).
func (c *Context) NewTensor2D(t Type, ne0, ne1 int) *Tensor {
	return c.newLeaf(t, [4]int{ne0, ne1, 1, 1})
}

// NewTensor3D returns a tensor of zeros with three dimensions (ggml_new_tensor_3d).
func (c *Context) NewTensor3D(t Type, ne0, ne1, ne2 int) *Tensor {
	return c.newLeaf(t, [4]int{ne0, ne1, ne2, 1})
}

// NewTensor4D returns a tensor of zeros with four dimensions (ggml_new_tensor_4d).
func (c *Context) NewTensor4D(t Type, ne0, ne1, ne2, ne3 int) *Tensor {
	return c.newLeaf(t, [4]int{ne0, ne1, ne2, ne3})
}

// DupTensor returns a tensor of zeros with the type and shape of t (ggml_dup_tensor).
func (c *Context) DupTensor(t *Tensor) *Tensor {
	if err := t.check(); err != nil {
		return c.fail(err, t)
	}
	return c.newLeaf(t.Type(), t.Shape())
}

// NewF32 returns a tensor that holds the one value (ggml_new_f32). In a NoAlloc context it gets the value with its memory.
func (c *Context) NewF32(value float32) *Tensor {
	return c.newLeafWith(TypeF32, [4]int{1, 1, 1, 1}, bytesOf([]float32{value}))
}

// NewI32 returns a tensor that holds the one value (ggml_new_i32). In a NoAlloc context it gets the value with its memory.
func (c *Context) NewI32(value int32) *Tensor {
	return c.newLeafWith(TypeI32, [4]int{1, 1, 1, 1}, bytesOf([]int32{value}))
}

// Shape returns the elements along each dimension, fastest first
// (ggml_tensor_shape). It is all zeros for a tensor that could not be made.
func (t *Tensor) Shape() [4]int { return t.meta().Ne }

// Nb returns the stride of each dimension in bytes (ggml_tensor_nb).
func (t *Tensor) Nb() [4]int { return t.meta().Nb }

// Type returns the element type (ggml_tensor_type).
func (t *Tensor) Type() Type { return Type(t.meta().Type) }

// Nelements returns the number of elements (ggml_nelements).
func (t *Tensor) Nelements() int { return t.meta().Len() }

// Nbytes returns the bytes from the first element to the end of the last (ggml_nbytes).
func (t *Tensor) Nbytes() int { return t.meta().NBytes() }

// NDims returns the number of dimensions up to the last that exceeds 1 (ggml_n_dims).
func (t *Tensor) NDims() int { return t.meta().NDims() }

// IsContiguous reports whether the elements lie in order without gaps (ggml_is_contiguous).
func (t *Tensor) IsContiguous() bool { return t.meta().Contiguous() }

// IsTransposed reports whether dimension 0 has a larger stride than dimension 1 (ggml_is_transposed).
func (t *Tensor) IsTransposed() bool { return t.meta().Transposed() }

// IsPermuted reports whether the strides are out of order (ggml_is_permuted).
func (t *Tensor) IsPermuted() bool { return t.meta().Permuted() }

// AreSameLayout reports whether t and u agree in type, shape and strides (ggml_are_same_layout).
func (t *Tensor) AreSameLayout(u *Tensor) bool {
	a, b := t.meta(), u.meta()
	return a.Type == b.Type && a.Ne == b.Ne && a.Nb == b.Nb
}

// SetName names the tensor, for [Graph.GetTensor] and for printing (ggml_set_name).
func (t *Tensor) SetName(name string) error {
	return newError(t.locked(func() error {
		t.name = name
		return nil
	}), t)
}

// GetName returns the name, which is empty until one is set (ggml_get_name).
func (t *Tensor) GetName() string {
	if t == nil || t.node == nil {
		return ""
	}
	t.ctx.mu.RLock()
	defer t.ctx.mu.RUnlock()
	return t.name
}

// String returns the type, the shape and any name, or the error.
func (t *Tensor) String() string {
	if t == nil || t.node == nil {
		return t.check().Error()
	}
	if name := t.GetName(); name != "" {
		return t.desc.String() + " " + strconv.Quote(name)
	}
	return t.desc.String()
}

// SetInput marks the tensor as one that is set before each run, which a
// [Sched] keeps on the host (ggml_set_input). No allocator overwrites a leaf, marked or not.
func (t *Tensor) SetInput() error { return newError(t.mark(capi.FlagInput), t) }

// SetOutput makes the allocators keep this intermediate result readable
// (ggml_set_output). The outputs given to BuildForwardExpand need no mark.
func (t *Tensor) SetOutput() error { return newError(t.mark(capi.FlagOutput), t) }

// SetParam marks a leaf of type F32 as trainable (ggml_set_param).
func (t *Tensor) SetParam() error {
	err := t.check()
	switch {
	case err != nil:
	case !t.isLeaf():
		err = fault.New(ErrUnsupported, "only a leaf can be a parameter, and this is the result of %v", t.fn)
	case t.desc.Type != capi.F32:
		err = fault.New(ErrType, "a parameter must be f32")
	default:
		err = t.mark(capi.FlagParam)
	}
	return newError(err, t)
}

// IsParam reports whether [Tensor.SetParam] has marked the tensor.
func (t *Tensor) IsParam() (marked bool) {
	_ = t.locked(func() error {
		marked = t.flags&capi.FlagParam != 0
		return nil
	})
	return marked
}

func (t *Tensor) mark(flag int) error {
	return t.locked(func() error {
		if t.flags&flag != 0 {
			return nil
		}
		if flag == capi.FlagParam && t.ctx.dyn != nil {
			return t.ctx.dyn.makeParam(t)
		}
		t.flags |= flag
		t.ctx.moves++
		return nil
	})
}

// Sizef returns the bytes per element, a fraction for a block format, or 0 if
// t is no type (ggml_type_sizef).
func (t Type) Sizef() float64 { return float64(t.Size()) / float64(max(t.BlckSize(), 1)) }

// ElementSize returns the bytes in one element, or in one block of a quantized tensor (ggml_element_size).
func (t *Tensor) ElementSize() int { return t.Type().Size() }

// Nrows returns the number of rows, over all outer dimensions (ggml_nrows).
func (t *Tensor) Nrows() int { return t.meta().Rows() }

// AreSameShape reports whether t and u have the same shape (ggml_are_same_shape).
func (t *Tensor) AreSameShape(u *Tensor) bool { return t.Shape() == u.Shape() }

// AreSameStride reports whether t and u have the same strides (ggml_are_same_stride).
func (t *Tensor) AreSameStride(u *Tensor) bool { return t.Nb() == u.Nb() }

// CanRepeat reports whether whole copies of t tile the shape of u, as
// broadcasting needs (ggml_can_repeat).
func (t *Tensor) CanRepeat(u *Tensor) bool { return t.meta().CanRepeat(u.meta()) }

// IsContiguous1 is [Tensor.IsContiguous], but allows gaps between rows (ggml_is_contiguous_1).
func (t *Tensor) IsContiguous1() bool { return t.meta().ContiguousAbove(1) }

// IsContiguous2 is [Tensor.IsContiguous], but allows gaps between rows and
// between matrices (ggml_is_contiguous_2).
func (t *Tensor) IsContiguous2() bool { return t.meta().ContiguousAbove(2) }

// IsContiguousRows reports whether the elements of each row are adjacent (ggml_is_contiguous_rows).
func (t *Tensor) IsContiguousRows() bool { return t.meta().ContiguousRows() }

// IsContiguousChannels reports whether dimension 2 is the fastest in memory,
// followed by 0 and 1, as in an interleaved image (ggml_is_contiguous_channels).
func (t *Tensor) IsContiguousChannels() bool {
	nb := t.Nb()
	return nb[2] == t.ElementSize() && nb[2] < nb[0] && nb[0] < nb[1]
}

// IsContiguouslyAllocated reports whether the elements fill one stretch of
// memory, in whatever order (ggml_is_contiguously_allocated).
func (t *Tensor) IsContiguouslyAllocated() bool { return t.Nbytes() == t.meta().PackedSize() }
