package ggml

import (
	"math"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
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
	k, in := kernel.Shape(), x.Shape()
	if k[3] > 1 || in[3] > 1 {
		return c.fail(fault.New(ErrShape, "the kernel must have the shape (k,in,out), and x (length,in,batch)"), kernel, x)
	}
	y := c.convolve(c.reshape(kernel, [4]int{k[0], 1, k[1], k[2]}), c.reshape(x, [4]int{in[0], 1, in[1], in[2]}), s0, 1, p0, 0, d0, 1)
	return c.Reshape3D(y, y.Shape()[0], k[2], in[2])
}

// Conv2D slides kernel (kw,kh,in,out), which is F32 or F16, over x (w,h,in,batch),
// giving (ow,oh,out,batch). s, p and d are the stride, padding and dilation along
// each of the two axes. It is ggmlR's ggml_conv_2d.
func (c *Context) Conv2D(kernel, x *Tensor, s0, s1, p0, p1, d0, d1 int) *Tensor {
	y := c.convolve(kernel, x, s0, s1, p0, p1, d0, d1)
	if y.Op() == OpCont {
		return y
	}
	return c.Cont(y) // ggmlR's result has that op, and programs can ask
}

// convolve stores all the patches at once only for a filter that ggml's direct convolution cannot take.
func (c *Context) convolve(kernel, x *Tensor, s0, s1, p0, p1, d0, d1 int) *Tensor {
	if kernel.Err() != nil || ops.FitsConv2DDirect(kernel.desc.Type, kernel.desc.Ne) {
		return c.Conv2DDirect(kernel, c.widened(x), s0, s1, p0, p1, d0, d1)
	}
	patches := c.Im2col(kernel, x, s0, s1, p0, p1, d0, d1, true, kernel.Type())
	ne, filters := patches.Shape(), kernel.Shape()[3]
	y := c.MulMat(c.Reshape2D(patches, ne[0], ne[1]*ne[2]*ne[3]), c.Reshape2D(kernel, ne[0], filters))
	return c.Cont(c.Permute(c.Reshape4D(y, ne[1], ne[2], ne[3], filters), 0, 1, 3, 2))
}

// Conv2DGrouped is [Context.Conv2D] with the channels of x and of the result cut
// into groups, each of which has a convolution of its own: kernel is
// (kw,kh,in/groups,out). With a group for each channel it is the depthwise
// convolution. A signal is an image of height 1. ggmlR has no such function.
func (c *Context) Conv2DGrouped(kernel, x *Tensor, s0, s1, p0, p1, d0, d1, groups int) *Tensor {
	if groups == 1 {
		return c.convolve(kernel, x, s0, s1, p0, p1, d0, d1)
	}
	fn, args := ops.FnConv2DGrouped, ops.Ints{s0, s1, p0, p1, d0, d1, groups}
	if x.Shape()[2] == groups && kernel.Shape()[3] == groups {
		fn, args[6] = ops.FnConv2DDwDirect, 0
	}
	return c.apply(fn, ops.Args{Ints: args}, c.widened(kernel), c.widened(x))
}

// ConvTranspose2D is the transpose of [Context.Conv2DGrouped]: each element of x
// (w,h,in,batch) adds its multiple of kernel (kw,kh,out/groups,in) to the result,
// which is (w-1)*s0 - 2*p0 + d0*(kw-1) + 1 + extra0 wide, and likewise high.
// extra0 and extra1, from 0 to below the stride, choose among the sizes that the
// convolution would reduce to x's. ggmlR has no such function.
func (c *Context) ConvTranspose2D(kernel, x *Tensor, s0, s1, p0, p1, d0, d1, extra0, extra1, groups int) *Tensor {
	k, in := kernel.Shape(), x.Shape()
	width, height := (in[0]-1)*s0-2*p0+d0*(k[0]-1)+1+extra0, (in[1]-1)*s1-2*p1+d1*(k[1]-1)+1+extra1
	switch {
	case min(extra0, extra1) < 0 || extra0 >= s0 || extra1 >= s1:
		return c.fail(fault.New(ErrShape, "the extra sizes %d and %d must be from 0 to below the strides %d and %d", extra0, extra1, s0, s1), kernel, x)
	case kernel.Err() == nil && x.Err() == nil && min(width, height) < 1:
		return c.fail(fault.New(ErrShape, "the result would be %d by %d", width, height), kernel, x)
	}
	return c.conv2DBackInput(c.widened(kernel), c.widened(x), s0, s1, p0, p1, d0, d1, groups, width, height)
}

// widened returns t, as F32 if it is F16.
func (c *Context) widened(t *Tensor) *Tensor {
	if t.Type() == TypeF16 {
		return c.f32(t)
	}
	return t
}

// Conv2DDw is a depthwise convolution: it slides each plane of kernel (kw,kh,1,channels) over its own
// channel of x (w,h,channels,batch), giving (ow,oh,channels,batch). The other arguments are as for
// [Context.Conv2D]. It is ggmlR's ggml_conv_2d_dw, but does not round x to F16.
func (c *Context) Conv2DDw(kernel, x *Tensor, s0, s1, p0, p1, d0, d1 int) *Tensor {
	k, ne := kernel.Shape(), x.Shape()
	if k[2]*k[3] != ne[2] || min(k[2], k[3]) != 1 {
		return c.misfit("the kernel must have one plane for each channel of x", kernel, x)
	}
	kernel, planes := c.Reshape4D(c.dense(kernel), k[0], k[1], 1, ne[2]), c.reshape(x, [4]int{ne[0], ne[1], 1, ne[2] * ne[3]})
	patches := c.Im2col(kernel, planes, s0, s1, p0, p1, d0, d1, true, TypeF32)
	out := patches.Shape()
	weights := c.repeatTo(c.Reshape3D(kernel, k[0]*k[1], 1, ne[2]), [4]int{k[0] * k[1], 1, ne[2], ne[3]})
	sums := c.MulMat(c.Reshape4D(patches, out[0], out[1]*out[2], ne[2], ne[3]), weights)
	return c.Reshape4D(sums, out[1], out[2], ne[2], ne[3])
}

// Conv2DDwDirect is [Context.Conv2DDw] as one node, which stores no patches. On the CPU it is
// the faster, but other backends may lack it. It is ggmlR's ggml_conv_2d_dw_direct.
func (c *Context) Conv2DDwDirect(kernel, x *Tensor, s0, s1, p0, p1, d0, d1 int) *Tensor {
	return c.apply(ops.FnConv2DDwDirect, ops.Args{Ints: ops.Ints{s0, s1, p0, p1, d0, d1}}, c.widened(kernel), c.widened(x))
}

// Conv1DDw is [Context.Conv2DDw] along one axis: kernel (k,1,channels) and x (length,channels,batch)
// give (positions,channels,batch). It is ggmlR's ggml_conv_1d_dw.
func (c *Context) Conv1DDw(kernel, x *Tensor, s0, p0, d0 int) *Tensor {
	ne := x.Shape()
	if ne[3] != 1 || kernel.Shape()[1] != 1 {
		return c.misfit("the kernel must have the shape (k,1,channels), and x (length,channels,batch)", kernel, x)
	}
	y := c.Conv2DDw(kernel, c.reshape(x, [4]int{ne[0], 1, ne[1], ne[2]}), s0, 1, p0, 0, d0, 1)
	return c.Reshape3D(y, y.Shape()[0], ne[1], ne[2])
}

// ConvTranspose2DP0 is [Context.ConvTranspose2D] with one stride and no padding: kernel (kw,kh,out,in) and
// x (w,h,in,batch) give ((w-1)*stride+kw,(h-1)*stride+kh,out,batch). It is ggmlR's ggml_conv_transpose_2d_p0.
func (c *Context) ConvTranspose2DP0(kernel, x *Tensor, stride int) *Tensor {
	return c.ConvTranspose2D(kernel, x, stride, stride, 0, 0, 1, 1, 0, 0, 1)
}

// misfit returns the error of an operand if it has one, and otherwise ErrShape with the rule that was broken.
func (c *Context) misfit(rule string, in ...*Tensor) *Tensor {
	for _, t := range in {
		if err := t.check(); err != nil {
			return c.fail(err, in...)
		}
	}
	return c.fail(fault.New(ErrShape, "%s", rule), in...)
}

// The ops that rearrange elements. They are made of simpler ones, which every backend has.

// Roll moves the elements of a along each dimension by that dimension's shift, which may be negative.
// Those that leave at one end come back at the other. It is ggmlR's ggml_roll.
func (c *Context) Roll(a *Tensor, shift0, shift1, shift2, shift3 int) *Tensor {
	rolled := a
	for dim, shift := range [4]int{shift0, shift1, shift2, shift3} {
		if n := a.Shape()[dim]; a.Nelements() > 0 && shift%n != 0 {
			shift = (shift%n + n) % n
			rolled = c.contiguous(rolled)
			rolled = c.Concat(c.slice(rolled, dim, n-shift, shift), c.slice(rolled, dim, 0, n-shift), dim)
		}
	}
	if rolled == a {
		return c.Cont(a)
	}
	return rolled
}

// PadReflect1D puts p0 elements before each row of the F32 tensor a and p1 after it, mirrored
// about the row's ends: 1 2 3 with 2 and 1 gives 3 2 1 2 3 2. It is ggmlR's ggml_pad_reflect_1d.
func (c *Context) PadReflect1D(a *Tensor, p0, p1 int) *Tensor {
	n := a.Shape()[0]
	if min(p0, p1) < 0 || max(p0, p1) >= n {
		return c.misfit("each padding must be at least 0, and shorter than a row", a)
	}
	if p0+p1 == 0 {
		return c.Cont(a)
	}
	a = c.contiguous(a)
	padded := a
	if p0 > 0 {
		padded = c.Concat(c.reversed(c.slice(a, 0, 1, p0)), padded, 0)
	}
	if p1 > 0 {
		padded = c.Concat(padded, c.reversed(c.slice(a, 0, n-1-p1, p1)), 0)
	}
	return padded
}

// reversed returns the F32 tensor t with each row in the opposite order.
func (c *Context) reversed(t *Tensor) *Tensor {
	ne := t.Shape()
	if ne[0] <= 1 {
		return t
	}
	columns := c.Cont(c.Transpose(c.reshape(t, [4]int{ne[0], t.Nrows(), 1, 1})))
	return c.reshape(c.Cont(c.Transpose(c.rowsOf(columns, ne[0], func(i int) int { return ne[0] - 1 - i }))), ne)
}

// rowsOf returns n rows of the matrix a, which row chooses.
func (c *Context) rowsOf(a *Tensor, n int, row func(i int) int) *Tensor {
	rows, err := room.Make[int32](n)
	if err != nil {
		return c.fail(err, a)
	}
	for i := range rows {
		rows[i] = int32(row(i)) //nolint:gosec // GetRows refuses a matrix with more rows than that counts
	}
	return c.GetRows(a, c.newConstant(rows))
}

// WinPart cuts the F32 tensor a (channels,width,height) into square windows of side w, row by row, giving
// (channels,w,w,windows). Zeros fill the windows at the far edges. It is ggmlR's ggml_win_part.
func (c *Context) WinPart(a *Tensor, w int) *Tensor {
	ne := a.Shape()
	if w < 1 || w > math.MaxInt32 || ne[3] != 1 {
		return c.misfit("the side must be positive, and a have three dimensions", a)
	}
	across, down := (ne[1]+w-1)/w, (ne[2]+w-1)/w
	padded := c.Reshape4D(c.Pad(a, 0, across*w-ne[1], down*w-ne[2], 0), ne[0]*w, across, w, down)
	return c.Cont4D(c.Permute(padded, 0, 2, 1, 3), ne[0], w, w, across*down)
}

// WinUnpart undoes [Context.WinPart], for a tensor that had width w0 and height h0. It is ggmlR's ggml_win_unpart.
func (c *Context) WinUnpart(a *Tensor, w0, h0, w int) *Tensor {
	ne := a.Shape()
	if min(w0, h0, w) < 1 || max(w0, h0) > math.MaxInt32 || ne != [4]int{ne[0], w, w, (w0 + w - 1) / w * ((h0 + w - 1) / w)} {
		return c.misfit("a must hold the windows of side w that cover w0 by h0", a)
	}
	across, down := (w0+w-1)/w, (h0+w-1)/w
	padded := c.Cont4D(c.Permute(c.reshape(a, [4]int{ne[0] * w, w, across, down}), 0, 2, 1, 3), ne[0], across*w, down*w, 1)
	return c.contiguous(c.window(padded, [4]int{ne[0], w0, h0, 1}, 0))
}

// GetRelPos looks up relative positions for attention over a side of qh queries and as many keys kh. From a
// (channels,2*kh-1) it gives (channels,kh,qh), where query q and key k get row q-k+kh-1. It is ggmlR's ggml_get_rel_pos.
func (c *Context) GetRelPos(a *Tensor, qh, kh int) *Tensor {
	ne := a.Shape()
	if qh != kh || kh < 1 || kh > math.MaxInt32 || ne != [4]int{ne[0], 2*kh - 1, 1, 1} {
		return c.misfit("qh and kh must be equal, and a be a matrix of 2*kh-1 rows", a)
	}
	rows := c.Reshape3D(c.rowsOf(a, qh*kh, func(i int) int { return i/kh - i%kh + kh - 1 }), ne[0], kh, qh)
	if a.Type() == TypeF16 || a.Type() == TypeBF16 {
		return c.Cast(rows, a.Type())
	}
	return rows
}

// AddRelPos adds biases to the attention scores a (k*k,qw*qh,batch) of keys on a square of side k. Each key gets that of
// its column from pw (k,qw,qh,batch), and that of its row from ph, of the same shape. It is ggmlR's ggml_add_rel_pos.
func (c *Context) AddRelPos(a, pw, ph *Tensor) *Tensor {
	ne := pw.Shape()
	k, queries := ne[0], ne[1]*ne[2]
	if ph.Shape() != ne || a.Shape() != [4]int{k * k, queries, ne[3], 1} {
		return c.misfit("pw and ph must have one shape (k,qw,qh,batch), and a the shape (k*k,qw*qh,batch)", a, pw, ph)
	}
	sum := c.Add(c.reshape(a, [4]int{k, k, queries, ne[3]}), c.reshape(pw, [4]int{k, 1, queries, ne[3]}))
	return c.reshape(c.Add(sum, c.reshape(ph, [4]int{1, k, queries, ne[3]})), a.Shape())
}

// The views and copies that are shorter forms of a primitive operation.

// Reshape1D returns a view of the contiguous tensor a as a vector. It is ggmlR's ggml_reshape_1d.
func (c *Context) Reshape1D(a *Tensor, ne0 int) *Tensor { return c.Reshape4D(a, ne0, 1, 1, 1) }

// Reshape2D returns a view of the contiguous tensor a as ne1 rows of ne0. It is ggmlR's ggml_reshape_2d.
func (c *Context) Reshape2D(a *Tensor, ne0, ne1 int) *Tensor { return c.Reshape4D(a, ne0, ne1, 1, 1) }

// Reshape3D is [Context.Reshape4D] with three dimensions. It is ggmlR's ggml_reshape_3d.
func (c *Context) Reshape3D(a *Tensor, ne0, ne1, ne2 int) *Tensor {
	return c.Reshape4D(a, ne0, ne1, ne2, 1)
}

// View1D returns a view of ne0 adjacent elements that begin offset bytes into a.
// It is ggmlR's ggml_view_1d.
func (c *Context) View1D(a *Tensor, ne0, offset int) *Tensor {
	rowSize := 0
	if a.Err() == nil {
		rowSize = a.desc.Type.RowSize(ne0)
	}
	return c.View2D(a, ne0, 1, rowSize, offset)
}

// View2D returns a view of ne1 rows of ne0 elements. The first begins offset
// bytes into a, and each next one nb1 bytes on. It is ggmlR's ggml_view_2d.
func (c *Context) View2D(a *Tensor, ne0, ne1, nb1, offset int) *Tensor {
	return c.View3D(a, ne0, ne1, 1, nb1, nb1*ne1, offset)
}

// View3D is [Context.View4D] with three dimensions. It is ggmlR's ggml_view_3d.
func (c *Context) View3D(a *Tensor, ne0, ne1, ne2, nb1, nb2, offset int) *Tensor {
	return c.View4D(a, ne0, ne1, ne2, 1, nb1, nb2, nb2*ne2, offset)
}

// Cont2D returns a contiguous copy of a as ne1 rows of ne0. ggmlR has no such function.
func (c *Context) Cont2D(a *Tensor, ne0, ne1 int) *Tensor { return c.Cont4D(a, ne0, ne1, 1, 1) }

// Set1D returns a copy of a with b written over it from offset bytes on. Each
// row of b goes to a row of a. It is ggmlR's ggml_set_1d.
func (c *Context) Set1D(a, b *Tensor, offset int) *Tensor {
	return c.Set2D(a, b, stridesOf(a)[1], offset)
}

// Set2D is [Context.Set1D] with the rows of b put nb1 bytes apart. It is ggmlR's ggml_set_2d.
func (c *Context) Set2D(a, b *Tensor, nb1, offset int) *Tensor {
	nb := stridesOf(a)
	return c.Set(a, b, nb1, nb[2], nb[3], offset)
}

// stridesOf returns zeros for a tensor that has failed, as the operation that is given it will too.
func stridesOf(t *Tensor) [4]int {
	if t.Err() != nil {
		return [4]int{}
	}
	return t.desc.Nb
}

// RopeType says which elements of a row a rotary embedding pairs, and how many positions a token has.
type RopeType int

// The modes, which are ggmlR's GGML_ROPE_TYPE_* constants.
const (
	RopeTypeNorm   RopeType = 0  // pairs neighbours
	RopeTypeNeox   RopeType = 2  // pairs element i with i + nDims/2
	RopeTypeMrope  RopeType = 8  // as Neox, with four positions a token: see [Context.RopeMulti]
	RopeTypeVision RopeType = 24 // as Mrope, over the whole row; nDims is half its length
)

// RopeParams holds the frequency settings of a rotary embedding, including
// those of YaRN context extension. Start from [DefaultRopeParams].
type RopeParams struct {
	NCtxOrig   int     // the context length that the model was trained on, for YaRN
	FreqBase   float32 // pair i turns by position * FreqBase^(-2i/nDims)
	FreqScale  float32 // multiplies each position
	ExtFactor  float32 // the share of YaRN's correction; 0 turns it off
	AttnFactor float32 // multiplies the result
	BetaFast   float32 // pairs that turn more often than this within NCtxOrig escape FreqScale
	BetaSlow   float32 // pairs that turn less often than this take it in full
}

// DefaultRopeParams returns the defaults of ggmlR's ggml_rope_ext: base 10000 and no scaling.
func DefaultRopeParams() RopeParams {
	return RopeParams{FreqBase: 10000, FreqScale: 1, AttnFactor: 1, BetaFast: 32, BetaSlow: 1}
}

// Rope applies a rotary position embedding to a (d,heads,tokens,batch). It rotates
// the first nDims elements of each row, in pairs, by angles that grow with the
// token's entry in the I32 vector positions. It is ggmlR's ggml_rope.
func (c *Context) Rope(a, positions *Tensor, nDims int, mode RopeType) *Tensor {
	return c.RopeExt(a, positions, nil, nDims, mode, DefaultRopeParams())
}

// RopeInplace is [Context.Rope] with the result stored in a, of which it returns
// a view. It is ggmlR's ggml_rope_inplace.
func (c *Context) RopeInplace(a, positions *Tensor, nDims int, mode RopeType) *Tensor {
	return c.RopeExtInplace(a, positions, nil, nDims, mode, DefaultRopeParams())
}

// RopeExt is [Context.Rope] with every setting. factors is nil, or an F32 vector
// with a divisor for each pair's frequency. It is ggmlR's ggml_rope_ext.
func (c *Context) RopeExt(a, positions, factors *Tensor, nDims int, mode RopeType, p RopeParams) *Tensor {
	return c.rope(ops.FnRope, a, positions, factors, nDims, [4]int{}, mode, p)
}

// RopeExtInplace is [Context.RopeExt] with the result stored in a, of which it
// returns a view. It is ggmlR's ggml_rope_ext_inplace.
func (c *Context) RopeExtInplace(a, positions, factors *Tensor, nDims int, mode RopeType, p RopeParams) *Tensor {
	return c.rope(ops.FnRopeInplace, a, positions, factors, nDims, [4]int{}, mode, p)
}

// RopeExtBack rotates the other way, which gives the gradient of [Context.RopeExt]
// from that of its result. It is ggmlR's ggml_rope_ext_back.
func (c *Context) RopeExtBack(grad, positions, factors *Tensor, nDims int, mode RopeType, p RopeParams) *Tensor {
	return c.rope(ops.FnRopeBack, grad, positions, factors, nDims, [4]int{}, mode, p)
}

// RopeMulti is [Context.RopeExt] for tokens with four coordinates, such as time,
// height and width. positions holds every token's first coordinate, then every
// token's second, and so on; sections says how many pairs follow each. It is
// ggmlR's ggml_rope_multi.
func (c *Context) RopeMulti(a, positions, factors *Tensor, nDims int, sections [4]int, mode RopeType, p RopeParams) *Tensor {
	return c.rope(ops.FnRope, a, positions, factors, nDims, sections, mode, p)
}

// RopeMultiInplace is [Context.RopeMulti] with the result stored in a, of which it
// returns a view. It is ggmlR's ggml_rope_multi_inplace.
func (c *Context) RopeMultiInplace(a, positions, factors *Tensor, nDims int, sections [4]int, mode RopeType, p RopeParams) *Tensor {
	return c.rope(ops.FnRopeInplace, a, positions, factors, nDims, sections, mode, p)
}

func (c *Context) rope(fn ops.Fn, a, positions, factors *Tensor, nDims int, sections [4]int, mode RopeType, p RopeParams) *Tensor {
	// ggml's kernel reads a factor for the pairs past nDims too, and then drops it.
	if n, pairs := factors.Shape()[0], a.Shape()[0]/2; factors != nil && n >= nDims/2 && n < pairs {
		factors = c.Pad(factors, pairs-n, 0, 0, 0)
	}
	return c.apply(fn, ops.Args{
		Ints:   ops.Ints{nDims, int(mode), p.NCtxOrig, sections[0], sections[1], sections[2], sections[3]},
		Floats: ops.Floats{p.FreqBase, p.FreqScale, p.ExtFactor, p.AttnFactor, p.BetaFast, p.BetaSlow},
	}, a, positions, factors)
}
