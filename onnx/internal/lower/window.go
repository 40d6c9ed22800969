package lower

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// mostAxes is the number of spatial axes up to which convolutions are lowered.
const mostAxes = 3

// withBias adds a number for each channel, if there is a bias.
func (b *Builder) withBias(y, bias *Value) *Value {
	if y == nil || bias == nil {
		return y
	}
	return b.add(y, alongAxis(bias, 1, y.rank()))
}

// alongAxis returns a vector shaped so that it broadcasts along one axis of the given rank.
func alongAxis(vector *Value, axis, rank int) *Value {
	return vector.reshaped(array.With(array.Align(nil, rank), axis, vector.len())...)
}

// plane returns what a list has for the width and the height, which are its last two entries. A line has no height.
func plane(list []int, otherwise int) (across, down int) {
	if len(list) == 1 {
		return list[0], otherwise
	}
	return list[len(list)-1], list[len(list)-2]
}

// images returns a value with one or two spatial axes as ggml's (width, height, channels, batch).
func (b *Builder) images(v *Value) *ggml.Tensor {
	width, height := plane(v.Shape[2:], 1)
	return b.packed(v, [maxDims]int{width, height, v.Shape[1], v.Shape[0]})
}

func (b *Builder) conv(m plain.Conv, x, w *Value) *Value {
	if len(m.In) > mostAxes || array.Product(m.Shape) == 0 {
		return nil
	}
	pads := m.Before
	if len(m.In) == mostAxes || !slices.Equal(m.Before, m.After) {
		x, pads = b.padZeros(x, m.Before, m.After), make([]int, len(pads))
	}
	s0, s1 := plane(m.Strides, 1)
	p0, p1 := plane(pads, 0)
	d0, d1 := plane(m.Dilations, 1)
	slide := func(x, w *Value, shape ...int) *Value {
		return result(b.c.Conv2DGrouped(b.images(w), b.images(x), s0, s1, p0, p1, d0, d1, m.Groups), x.Type, shape)
	}
	if len(m.In) < mostAxes {
		return slide(x, w, m.Shape...)
	}

	// A volume is a batch of planes, with a convolution for each layer of the kernel.
	var sum *Value
	batch, depth := m.Shape[0], m.Out[0]
	for layer := range m.Kernel[0] {
		planes := x.slice(2, layer*m.Dilations[0], depth, m.Strides[0]).moveAxis(2, 1)
		y := slide(b.reshape(planes, append([]int{batch * depth}, planes.Shape[2:]...)...), w.pick(2, layer), batch, depth, m.Shape[1], m.Out[1], m.Out[2])
		sum = b.addTo(sum, y)
	}
	return sum.moveAxis(1, 2)
}

// convTranspose computes all that the kernel reaches, and then crops or pads it.
func (b *Builder) convTranspose(m plain.ConvTranspose, x, w *Value) *Value {
	if len(m.In) > mostAxes {
		return nil
	}
	shape := slices.Clone(m.Shape)
	before, after := make([]int, len(m.In)), make([]int, len(m.In))
	for i, n := range m.Out {
		full := (n-1)*m.Strides[i] + (m.Kernel[i]-1)*m.Dilations[i] + 1
		shape[2+i], before[i], after[i] = full, -m.Before[i], m.Before[i]+m.In[i]-full
		if m.Before[i] >= full || m.In[i] == 0 {
			return nil
		}
	}
	s0, s1 := plane(m.Strides, 1)
	d0, d1 := plane(m.Dilations, 1)
	spread := func(x, w *Value, shape ...int) *Value {
		return result(b.c.ConvTranspose2D(b.images(w), b.images(x), s0, s1, 0, 0, d0, d1, 0, 0, m.Groups), x.Type, shape)
	}
	if len(m.In) < mostAxes {
		return b.padZeros(spread(x, w, shape...), before, after)
	}

	// Each layer of the kernel gives planes that lie a stride apart.
	var sum *Value
	batch, depth, size := shape[0], m.Out[0], shape[1]*shape[3]*shape[4]
	planes := b.reshape(x.moveAxis(2, 1), batch*depth, x.Shape[1], x.Shape[3], x.Shape[4])
	for layer := range m.Kernel[0] {
		y := b.padZeros(spread(planes, w.pick(2, layer), batch, depth, 1, size), []int{0, 0}, []int{m.Strides[0] - 1, 0})
		start, length := layer*m.Dilations[0], depth*m.Strides[0]
		y = b.padZeros(y.reshaped(batch, length, size), []int{start, 0}, []int{shape[2] - start - length, 0})
		sum = b.addTo(sum, y)
	}
	return b.padZeros(b.reshape(sum, batch, shape[2], shape[1], shape[3], shape[4]).moveAxis(1, 2), before, after)
}

// axisWindow slides along one axis, starting before elements ahead of it, to out places.
type axisWindow struct{ size, stride, before, out int }

// evenPad returns padding for both ends of an axis of length n that covers all of
// the windows, and how many of the places that it gives come ahead of theirs.
func (w axisWindow) evenPad(n int) (pad, ahead int) {
	after := (w.out-1)*w.stride + w.size - w.before - n
	ahead = max(after-w.before+w.stride-1, 0) / w.stride
	return w.before + ahead*w.stride, ahead
}

// pool2D pools the last two axes. An average counts the padding.
func (b *Builder) pool2D(x *Value, op ggml.PoolOp, down, across axisWindow) *Value {
	width, height := plane(x.Shape, 1)
	p0, left := across.evenPad(width)
	p1, top := down.evenPad(height)
	t := b.c.Pool2D(b.packed(x, dims(x.len()/(height*width), height, width)), op, across.size, down.size, across.stride, down.stride, p0, p1)
	last := x.rank() - 1
	shape := append(slices.Clone(x.Shape[:last-1]), (height+2*p1-down.size)/down.stride+1, (width+2*p0-across.size)/across.stride+1)
	return result(t, x.Type, shape).slice(last-1, top, down.out, 1).slice(last, left, across.out, 1)
}

// pool takes the last two axes together and then each of the others, which gives the same as all at once.
func (b *Builder) pool(m plain.Pool, x *Value) *Value {
	op, ok := map[string]ggml.PoolOp{"Max": ggml.OpPoolMax, "Average": ggml.OpPoolAvg}[m.Op]
	if !ok || slices.Max(m.Dilations) > 1 || array.Product(m.Shape) == 0 {
		return nil
	}
	window := func(i int) axisWindow {
		if i < 0 {
			return axisWindow{1, 1, 0, x.Shape[1]}
		}
		return axisWindow{m.Kernel[i], m.Strides[i], m.Before[i], m.Out[i]}
	}
	y := b.pool2D(x, op, window(len(m.In)-2), window(len(m.In)-1))
	for i := len(m.In) - 3; i >= 0; i-- {
		outer, n, inner := array.Around(y.Shape, 2+i)
		y = b.reshape(b.pool2D(b.reshape(y, outer, n, inner), op, window(i), axisWindow{1, 1, 0, inner}), array.With(y.Shape, 2+i, m.Out[i])...)
	}
	for i := 0; i < len(m.Out) && op == ggml.OpPoolAvg; i++ {
		factors, err := room.Make[float32](m.Out[i])
		if err != nil {
			return nil
		}
		for o := range factors {
			factors[o] = float32(m.Kernel[i]) / float32(max(m.Count(i, o), 1))
		}
		if slices.Max(factors) > 1 {
			y = b.mul(y, alongAxis(floats(factors, len(factors)), 2+i, y.rank()))
		}
	}
	return y
}
