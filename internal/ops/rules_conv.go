package ops

import (
	"math"

	"github.com/ggml/ggml/internal/capi"
)

const (
	// maxExtent bounds windows, strides, paddings and resized planes, which
	// ggml works out in float32 and C ints.
	maxExtent = 1 << 24

	// patchBuffer is the work space in which ggml's direct convolution unrolls patches.
	patchBuffer = 16 << 20

	poolOps    = 2
	scaleModes = 3
)

// window is a kernel sliding along one axis.
type window struct{ size, stride, pad, dilation int }

// positions returns how many places w has on an axis of length n.
func (w window) positions(n int) (int, error) {
	switch {
	case min(w.size, w.stride, w.dilation) < 1 || w.pad < 0:
		return 0, shapeError("size %d, stride %d and dilation %d must be positive, and padding %d not negative", w.size, w.stride, w.dilation, w.pad)
	case max(w.size, w.stride, w.dilation, w.pad) > maxExtent:
		return 0, shapeError("a window's size, stride, dilation and padding are limited to %d", maxExtent)
	}
	span, padded := (w.size-1)*w.dilation+1, n+2*w.pad
	if span > padded {
		return 0, shapeError("a window that spans %d does not fit a padded input of %d", span, padded)
	}
	return (padded-span)/w.stride + 1, nil
}

// convWindow reads an axis's window from the arguments s0, s1, p0, p1, d0, d1.
func (c *Call) convWindow(axis, size int) window {
	return window{size, c.Ints[axis], c.Ints[2+axis], c.Ints[4+axis]}
}

// convShape returns the shape of the convolution of an input with a kernel.
func (c *Call) convShape(kernel, input [4]int) ([4]int, error) {
	if kernel[2] != input[2] {
		return [4]int{}, shapeError("the kernel takes %d channels, but the input has %d", kernel[2], input[2])
	}
	width, err0 := c.convWindow(0, kernel[0]).positions(input[0])
	height, err1 := c.convWindow(1, kernel[1]).positions(input[1])
	return [4]int{width, height, kernel[3], input[3]}, first(err0, err1)
}

// patchesShape returns the shape of Im2col's result.
func (c *Call) patchesShape(kernel, input [4]int) ([4]int, error) {
	if is2D := c.Ints[6] != 0; is2D {
		out, err := c.convShape(kernel, input)
		return [4]int{kernel[0] * kernel[1] * kernel[2], out[0], out[1], out[3]}, err
	}
	if kernel[1] != input[1] || input[3] != 1 {
		return [4]int{}, shapeError("the kernel takes an input of shape (length,%d,batch)", kernel[1])
	}
	n, err := c.convWindow(0, kernel[0]).positions(input[0])
	return [4]int{kernel[0] * kernel[1], n, input[2], 1}, err
}

// checkSampleSize refuses a sample whose stride ggml's im2col kernels would cut to a C int.
func checkSampleSize(ne [4]int, is2D bool) error {
	size := float64(capi.F32.Size()) * float64(ne[0]) * float64(ne[1])
	if is2D {
		size *= float64(ne[2])
	}
	if size > math.MaxInt32 {
		return shapeError("one sample of the input is past the limit of %d bytes", math.MaxInt32)
	}
	return nil
}

func checkIm2col(c *Call) error {
	kernel, x, to := c.In[0], c.In[1], capi.Type(c.Ints[7])
	if supported := to == capi.F16 && kernel.Type == capi.F16 || to == capi.F32 && x.Type == capi.F32; !supported {
		return typeError("patches of %s cannot be made; they are f32 or f16", to)
	}
	_, err := c.patchesShape(kernel.Ne, x.Ne)
	return first(err, checkSampleSize(x.Ne, c.Ints[6] != 0))
}

func checkIm2colBack(c *Call) error {
	grad, kernel, is2D := c.In[0].Ne, c.In[1].Ne, c.Ints[6] != 0
	input := [4]int{c.Ints[7], kernel[1], grad[2], 1}
	if is2D {
		input = [4]int{c.Ints[7], c.Ints[8], kernel[2], grad[3]}
	}
	patches, err := c.patchesShape(kernel, input)
	return first(err, c.hasShape(0, patches), checkSampleSize(input, is2D))
}

// patchBytes is the room that ggml's direct convolution needs for one pixel.
func patchBytes(kernel capi.Type, ne [4]int) int {
	return kernel.RowSize(ne[0]*ne[1]*ne[2]) + capi.F32.RowSize(ne[3])
}

// FitsConv2DDirect reports whether Conv2DDirect takes a kernel this large.
func FitsConv2DDirect(kernel capi.Type, ne [4]int) bool { return patchBytes(kernel, ne) <= patchBuffer }

func checkConv2D(c *Call) error {
	kernel := c.In[0]
	if patch := patchBytes(kernel.Type, kernel.Ne); patch > patchBuffer {
		return shapeError("one patch takes %d bytes, past the limit of %d; use Conv2D", patch, patchBuffer)
	}
	_, err := c.convShape(kernel.Ne, c.In[1].Ne)
	return err
}

// groupedShape is convShape for a kernel whose filters each read one of so many runs of channels.
func (c *Call) groupedShape(kernel, input [4]int, groups int) ([4]int, error) {
	switch {
	case groups < 1 || input[2]%groups != 0 || kernel[3]%groups != 0:
		return [4]int{}, shapeError("%d channels on one side and %d on the other do not both divide into %d groups", input[2], kernel[3], groups)
	case groups > 1 && kernel[2] != input[2]/groups:
		return [4]int{}, shapeError("the kernel takes %d channels, but each of %d groups has %d", kernel[2], groups, input[2]/groups)
	}
	input[2] /= groups
	return c.convShape(kernel, input)
}

func checkConv2DDepthwise(c *Call) error {
	_, err := c.groupedShape(c.In[0].Ne, c.In[1].Ne, c.In[1].Ne[2])
	return first(err, c.agree(0, 3, 1, 2))
}

func checkConv2DGrouped(c *Call) error {
	_, err := c.groupedShape(c.In[0].Ne, c.In[1].Ne, c.Ints[6])
	return err
}

func checkConv2DBackInput(c *Call) error {
	kernel, grad, groups := c.In[0].Ne, c.In[1].Ne, c.Ints[6]
	if kernel[3] != grad[2] {
		return shapeError("the kernel takes %d channels, but the input has %d", kernel[3], grad[2])
	}
	out, err := c.groupedShape(kernel, [4]int{c.Ints[7], c.Ints[8], kernel[2] * groups, grad[3]}, groups)
	return first(err, c.hasShape(1, out))
}

func checkConv2DBackKernel(c *Call) error {
	input, grad, groups := c.In[0].Ne, c.In[1].Ne, c.Ints[6]
	out, err := c.groupedShape([4]int{c.Ints[7], c.Ints[8], input[2] / max(groups, 1), grad[2]}, input, groups)
	return first(err, c.hasShape(1, out))
}

func checkConvTranspose1D(c *Call) error {
	if c.Ints[1] != 0 || c.Ints[2] != 1 {
		return unsupported("ggml takes only padding 0 and dilation 1 here")
	}
	return first(c.between(0, 1, maxExtent), c.hasDims(0, 3), c.hasDims(1, 2), c.agree(0, 2, 1, 1),
		checkLen(c.In[0].Len()), checkLen(c.In[1].Len()))
}

func checkPool1D(c *Call) error {
	_, err := window{c.Ints[1], c.Ints[2], c.Ints[3], 1}.positions(c.In[0].Ne[0])
	return first(c.oneOf(0, poolOps), err, checkPlane(c.In[0].Ne[0]+2*c.Ints[3], 1))
}

func checkPlane(width, height int) error {
	if max(width, height) > maxExtent {
		return shapeError("a side of %d is past this operation's limit of %d", max(width, height), maxExtent)
	}
	return nil
}

// pooledShape returns the shape of Pool2D's result.
func (c *Call) pooledShape(in [4]int) ([4]int, error) {
	width, err0 := window{c.Ints[1], c.Ints[3], c.Ints[5], 1}.positions(in[0])
	height, err1 := window{c.Ints[2], c.Ints[4], c.Ints[6], 1}.positions(in[1])
	return [4]int{width, height, in[2], in[3]},
		first(c.oneOf(0, poolOps), err0, err1, checkPlane(in[0]+2*c.Ints[5], in[1]+2*c.Ints[6]), checkLen(c.Ints[1]*c.Ints[2]))
}

func checkPool2D(c *Call) error {
	_, err := c.pooledShape(c.In[0].Ne)
	return err
}

func checkPool2DBack(c *Call) error {
	out, err := c.pooledShape(c.In[1].Ne)
	return first(err, c.hasShape(0, out))
}

func checkUpscale(c *Call) error {
	ne, factor := c.In[0].Ne, c.Ints[0]
	return first(c.between(0, 2, maxExtent), c.oneOf(1, scaleModes),
		checkPlane(ne[0], ne[1]), checkPlane(ne[2], ne[3]), checkPlane(ne[0]*factor, ne[1]*factor))
}
