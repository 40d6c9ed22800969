package plan

import (
	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/internal/capi"
)

// window holds the size, stride, padding and dilation of a sliding window, each across and then down.
type window [8]int

// convWindow takes the size from a kernel tensor and the rest from the parameters that start at first.
func convWindow(kernel Tensor, n *Node, first int) window {
	w := window{kernel.Ne[0], kernel.Ne[1]}
	for i := range 6 {
		w[2+i] = n.intParam(first + i)
	}
	return w
}

func poolWindow(n *Node) window {
	w := window{6: 1, 7: 1}
	for i := range 6 {
		w[i] = n.intParam(1 + i)
	}
	return w
}

func (p *planner) unfold(windows, images Tensor, w window) {
	shape := packed(capi.F32, 0, windows.Ne[0], windows.Ne[1], images.Ne[2], images.Ne[3])
	p.spread("unfold", shape.Len(), windows, images, shape).ints(w[:]...)
}

func (p *planner) refold(images, windows Tensor, w window) {
	p.spread("refold", images.Len(), images, windows).ints(w[:]...)
}

// im2colLayout shows the operands of IM2COL, which may be one-dimensional, as unfold and refold take them.
func im2colLayout(n *Node, kernel, images, columns Tensor) (Tensor, Tensor, window) {
	w := convWindow(kernel, n, 0)
	if n.intParam(6) == 1 {
		return images, columns.permuted(1, 2, 0, 3), w
	}
	return images.permuted(0, 3, 1, 2), columns.permuted(1, 3, 0, 2), window{w[0], 1, w[2], 1, w[4], 0, w[6], 1}
}

func im2col(p *planner, n *Node) bool {
	images, windows, w := im2colLayout(n, n.Src[0], n.Src[1], n.Tensor)
	p.unfold(windows, images, w)
	return images.Type == capi.F32 && n.floating()
}

func im2colBack(p *planner, n *Node) bool {
	images, windows, w := im2colLayout(n, n.Src[1], n.Tensor, n.Src[0])
	p.refold(images, windows, w)
	return windows.Type == capi.F32
}

// convolution is a 2D convolution seen as a product per image: its windows
// (positions, taps) by the kernel (taps, output channels).
type convolution struct {
	window
	kernel, images, result Tensor
	taps, positions        int
}

func newConvolution(n *Node, firstParam int, kernel, images, result Tensor) convolution {
	return convolution{
		convWindow(kernel, n, firstParam), kernel, images, result,
		kernel.Ne[0] * kernel.Ne[1] * kernel.Ne[2], result.Ne[0] * result.Ne[1],
	}
}

func (c convolution) empty() bool { return c.kernel.Len() == 0 || c.result.Len() == 0 }

func (c convolution) grouped() bool { return c.kernel.Ne[2] != c.images.Ne[2] }

func (c convolution) kernelMatrix() Tensor { return c.kernel.reshaped(c.taps, c.kernel.Ne[3]) }

// partSize returns how many images to take at once.
func (c convolution) partSize() int {
	return min(c.images.Ne[3], max(1, panelBytes/4/(c.taps*max(c.positions, c.kernel.Ne[3]))))
}

// inParts calls visit for each run of images, with scratch memory for their
// windows in unfold's layout, and with the windows and results as matrices.
func (c convolution) inParts(p *planner, visit func(images, windows, windowMatrices, resultMatrices Tensor)) {
	size := c.partSize()
	room := p.scratch(capi.F32, c.result.Ne[0], c.result.Ne[1], c.taps, size)
	for from := 0; from < c.images.Ne[3]; from += size {
		count := min(size, c.images.Ne[3]-from)
		visit(c.images.slice(3, from, count), room.slice(3, 0, count), room.reshaped(c.positions, c.taps, count),
			c.result.slice(3, from, count).reshaped(c.positions, c.result.Ne[2], count))
	}
}

// sharedBy makes one matrix serve a whole batch.
func (t Tensor) sharedBy(batch Tensor) Tensor {
	t.Ne[2], t.Nb[2] = batch.Ne[2], 0
	return t
}

func conv2D(p *planner, n *Node) bool {
	if !n.dense() || !n.Src[0].floating() || !n.Src[0].Contiguous() {
		return false
	}
	c := newConvolution(n, 0, p.as(capi.F32, n.Src[0]), n.Src[1], n.Tensor)
	if c.empty() {
		p.zero(n.Tensor)
		return true
	}
	c.inParts(p, func(images, windows, matrices, result Tensor) {
		p.unfold(windows, images, c.window)
		p.gemm(result, matrices, c.kernelMatrix().sharedBy(matrices))
	})
	return true
}

func conv2DBackInput(p *planner, n *Node) bool {
	c := newConvolution(n, customArgs, n.Src[0], n.Tensor, n.Src[1])
	if c.grouped() {
		return false
	}
	if c.empty() {
		p.zero(n.Tensor)
		return true
	}
	c.inParts(p, func(images, windows, matrices, grad Tensor) {
		p.gemm(matrices, grad, c.kernelMatrix().transposed().sharedBy(grad))
		p.refold(images, windows, c.window)
	})
	return true
}

func conv2DBackKernel(p *planner, n *Node) bool {
	c := newConvolution(n, customArgs, n.Tensor, n.Src[0], n.Src[1])
	if c.grouped() {
		return false
	}
	if c.empty() {
		p.zero(n.Tensor)
		return true
	}
	total := c.kernelMatrix()
	ofImage, ofPart := p.scratch(capi.F32, c.taps, total.Ne[1], c.partSize()), p.scratch(capi.F32, c.taps, total.Ne[1])
	first := true
	c.inParts(p, func(images, windows, matrices, grad Tensor) {
		each := ofImage.slice(2, 0, grad.Ne[2])
		p.unfold(windows, images, c.window)
		p.gemm(each, matrices.transposed(), grad)
		if first {
			p.fold(total, each, 1)
		} else {
			p.fold(ofPart, each, 1)
			p.emit(mapping{dst: total, a: term{of: total}, op: kernels.Add, b: term{of: ofPart}})
		}
		first = false
	})
	return true
}

// pool plans a pooling whose mean divides by divisor or, if that is 0, by the taps that are inside.
func (p *planner) pool(n *Node, w window, divisor int) bool {
	kernel := "mean_pool"
	if n.intParam(0) == poolMax {
		kernel = "max_pool"
	}
	p.spread(kernel, n.Len(), n.Tensor, p.as(capi.F32, n.Src[0])).ints(w[:]...).floats(float32(divisor))
	return n.Src[0].floating()
}

func pool1D(p *planner, n *Node) bool {
	return p.pool(n, window{n.intParam(1), 1, n.intParam(2), 1, n.intParam(3), 0, 1, 1}, 0)
}

func pool2D(p *planner, n *Node) bool {
	w := poolWindow(n)
	return p.pool(n, w, w[0]*w[1])
}

func pool2DBack(p *planner, n *Node) bool {
	w, input := poolWindow(n), absent
	if n.intParam(0) == poolMax {
		input = n.Src[1]
	}
	p.spread("pool_back", n.Len(), n.Tensor, n.Src[0], input).ints(w[:]...)
	return n.Src[0].Type == capi.F32 && input.Type == capi.F32
}
