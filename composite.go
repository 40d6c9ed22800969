package ggml

import (
	"math"

	"github.com/ggml/ggml/internal/ops"
)

// The operations that choose between primitives or combine several. A failed
// operand has the shape zero here, and its error comes out of the first primitive.

// LeakyRelu returns a where it is positive and slope * a elsewhere. With inplace
// the result is stored in a. It is ggmlR's ggml_leaky_relu.
func (c *Context) LeakyRelu(a *Tensor, slope float32, inplace bool) *Tensor {
	fn := ops.FnLeakyRelu
	if inplace {
		fn = ops.FnLeakyReluInplace
	}
	return c.apply(fn, ops.Args{Floats: ops.Floats{slope}}, a)
}

// Reglu returns Relu of the first half of each row, times the second half. It is ggmlR's ggml_reglu.
func (c *Context) Reglu(a *Tensor) *Tensor { return c.Glu(a, GluOpReglu, false) }

// Geglu returns Gelu of the first half of each row, times the second half. It is ggmlR's ggml_geglu.
func (c *Context) Geglu(a *Tensor) *Tensor { return c.Glu(a, GluOpGeglu, false) }

// GegluQuick returns GeluQuick of the first half of each row, times the second
// half. It is ggmlR's ggml_geglu_quick.
func (c *Context) GegluQuick(a *Tensor) *Tensor { return c.Glu(a, GluOpGegluQuick, false) }

// Swiglu returns Silu of the first half of each row, times the second half. It is ggmlR's ggml_swiglu.
func (c *Context) Swiglu(a *Tensor) *Tensor { return c.Glu(a, GluOpSwiglu, false) }

// RegluSplit returns Relu(a) * b. It is ggmlR's ggml_reglu_split.
func (c *Context) RegluSplit(a, b *Tensor) *Tensor { return c.GluSplit(a, b, GluOpReglu) }

// GegluSplit returns Gelu(a) * b. It is ggmlR's ggml_geglu_split.
func (c *Context) GegluSplit(a, b *Tensor) *Tensor { return c.GluSplit(a, b, GluOpGeglu) }

// SwigluSplit returns Silu(a) * b. It is ggmlR's ggml_swiglu_split.
func (c *Context) SwigluSplit(a, b *Tensor) *Tensor { return c.GluSplit(a, b, GluOpSwiglu) }

// Argmax returns the position of the largest element in each row of the matrix
// a, as an I32 vector. Of equal elements it takes the last, and NaN counts as
// +Inf. It is ggmlR's ggml_argmax.
func (c *Context) Argmax(a *Tensor) *Tensor { return c.rank(ops.FnArgmax, a, 0) }

// Argsort returns, for each row of a, the I32 positions that put it in order.
// NaN counts as +Inf. It is ggmlR's ggml_argsort.
func (c *Context) Argsort(a *Tensor, order SortOrder) *Tensor {
	return c.rank(ops.FnArgsort, a, int(order))
}

// TopK returns the I32 positions of the k largest elements of each row, in no
// particular order. NaN counts as +Inf. It is ggmlR's ggml_top_k.
func (c *Context) TopK(a *Tensor, k int) *Tensor { return c.rank(ops.FnTopK, a, k) }

// rank applies an operation that compares elements. One NaN makes ggml's kernels
// misplace the numbers around it, so they get a copy in which Clamp has made it +Inf.
func (c *Context) rank(fn ops.Fn, a *Tensor, arg int) *Tensor {
	if a.Type() == TypeF32 {
		a = c.Clamp(a, float32(math.Inf(-1)), float32(math.Inf(1)))
	}
	return c.apply(fn, ops.Args{Ints: ops.Ints{arg}}, a)
}

// CountEqual returns the number of places at which the I32 tensors a and b, of
// one shape, are equal, as one I64. It is ggmlR's ggml_count_equal.
func (c *Context) CountEqual(a, b *Tensor) *Tensor {
	if ne := a.Shape(); ne == b.Shape() && ne[2]*ne[3] != 1 {
		rows := ne[1] * ne[2] * ne[3]
		a, b = c.Cont2D(a, ne[0], rows), c.Cont2D(b, ne[0], rows)
	}
	return c.apply(ops.FnCountEqual, ops.Args{}, a, b)
}

// Im2col unrolls the patches of x that a convolution with kernel would read,
// one to a row, as F32 or F16. Only the kernel's shape matters. With is2D, kernel
// (kw,kh,in,out) and x (w,h,in,batch) give (kw*kh*in,ow,oh,batch). Without it,
// kernel (k,in,out) and x (length,in,batch) give (k*in,positions,batch), and s1,
// p1 and d1 are ignored. It is ggmlR's ggml_im2col.
func (c *Context) Im2col(kernel, x *Tensor, s0, s1, p0, p1, d0, d1 int, is2D bool, to Type) *Tensor {
	switch {
	case to == TypeF16 && kernel.Type() == TypeF32:
		kernel = c.Cast(kernel, TypeF16)
	case to == TypeF32 && x.Type() == TypeF16:
		x = c.Cast(x, TypeF32)
	}
	if !is2D {
		s1, p1, d1 = 0, 0, 0
	}
	return c.apply(ops.FnIm2col, ops.Args{Ints: ops.Ints{s0, s1, p0, p1, d0, d1, ops.Bool(is2D), int(to)}}, kernel, x)
}

// Conv1D slides kernel (k,in,out), which is F32 or F16, along x (length,in,batch)
// with stride s0, padding p0 and dilation d0, giving (positions,out,batch). It is
// ggmlR's ggml_conv_1d.
func (c *Context) Conv1D(kernel, x *Tensor, s0, p0, d0 int) *Tensor {
	patches := c.Im2col(kernel, x, s0, 0, p0, 0, d0, 0, false, kernel.Type())
	positions, batch, out := patches.Shape()[1], patches.Shape()[2], kernel.Shape()[2]
	y := c.filter(patches, kernel, out)
	if batch == 1 {
		return c.Reshape2D(y, positions, out)
	}
	return c.Cont(c.Permute(c.Reshape3D(y, positions, batch, out), 0, 2, 1, 3))
}

// Conv2D slides kernel (kw,kh,in,out), which is F32 or F16, over x (w,h,in,batch),
// giving (ow,oh,out,batch). s, p and d are the stride, padding and dilation along
// each of the two axes. It is ggmlR's ggml_conv_2d.
func (c *Context) Conv2D(kernel, x *Tensor, s0, s1, p0, p1, d0, d1 int) *Tensor {
	patches := c.Im2col(kernel, x, s0, s1, p0, p1, d0, d1, true, kernel.Type())
	ne, out := patches.Shape(), kernel.Shape()[3]
	y := c.Reshape4D(c.filter(patches, kernel, out), ne[1], ne[2], ne[3], out)
	return c.Cont(c.Permute(y, 0, 1, 3, 2))
}

// filter multiplies every patch by each of the kernel's n filters, giving (patches,n).
func (c *Context) filter(patches, kernel *Tensor, n int) *Tensor {
	ne := patches.Shape()
	return c.MulMat(c.Reshape2D(patches, ne[0], ne[1]*ne[2]*ne[3]), c.Reshape2D(kernel, ne[0], n))
}
