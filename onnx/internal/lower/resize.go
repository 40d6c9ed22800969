package lower

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// resize goes from the last axis to the first, so that the axis that needs transposing has the least to move when it enlarges.
func (b *Builder) resize(m plain.Resize, x *Value) *Value {
	if !isReal(x.Type) || array.Product(m.Shape) == 0 || slices.ContainsFunc(m.Axes, func(a plain.ResizeAxis) bool { return a.Outside != nil }) {
		return nil
	}
	if len(m.Axes) == 2 && m.Axes[0].Axis == x.rank()-2 && m.Axes[1].Axis == x.rank()-1 {
		if factor := repetition(m.Axes[0]); factor > 1 && factor == repetition(m.Axes[1]) {
			height, width := m.Axes[0].In, m.Axes[1].In
			planes := b.packed(x, dims(x.len()/(height*width), height, width))
			return result(b.c.Upscale(planes, factor, ggml.ScaleModeNearest), x.Type, m.Shape)
		}
	}
	for _, a := range slices.Backward(m.Axes) {
		if x = b.resample(a, x); x == nil {
			return nil
		}
	}
	return x
}

// repetition returns how often each element of the axis is repeated, or 0 if it is resampled in another way.
func repetition(a plain.ResizeAxis) int {
	if a.Taps != 1 || a.Out%a.In != 0 {
		return 0
	}
	for i, from := range a.Index {
		if from != i/(a.Out/a.In) {
			return 0
		}
	}
	return a.Out / a.In
}

func (b *Builder) resample(a plain.ResizeAxis, x *Value) *Value {
	if a.Taps == 1 {
		return b.take(x, a.Axis, a.Out, func(i int) int { return a.Index[i] })
	}
	axis := a.Axis
	if _, _, inner := array.Around(x.Shape, axis); inner < shortRow {
		axis = 0
	}
	x = b.dense(x.moveAxis(a.Axis, axis))
	var sum *Value
	for tap := range a.Taps {
		weights, err := room.Make[float32](a.Out)
		if err != nil {
			return nil
		}
		for i := range weights {
			weights[i] = float32(a.Weight[i*a.Taps+tap])
		}
		y := b.take(x, axis, a.Out, func(i int) int { return a.Index[i*a.Taps+tap] })
		sum = b.addTo(sum, b.mul(y, alongAxis(floats(weights, a.Out), axis, x.rank())))
	}
	return sum.moveAxis(axis, a.Axis)
}
