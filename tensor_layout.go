package ggml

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
