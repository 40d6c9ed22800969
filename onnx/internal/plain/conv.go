package plain

import "github.com/ggml/ggml/onnx/internal/array"

// Conv convolves [batch, channels, In...] with weights of [filters, channels/Groups, Kernel...], and adds any bias.
type Conv struct {
	Window
	Groups int
	Shape  []int
}

type convSettings struct {
	windowSettings
	groups int
}

func (a *attributes) conv() convSettings { return convSettings{a.window(), a.size("group", 1, 1)} }

func (s convSettings) resolve(x, w, bias *array.Array) Conv {
	need(x.Rank() >= 3 && w.Rank() == x.Rank(), "the input and the weights need one rank, of at least 3")
	channels, filters := x.Shape()[1], w.Shape()[0]
	need(channels%s.groups == 0 && channels/s.groups == w.Shape()[1] && filters%s.groups == 0, "the channels do not match the weights and groups")
	needShape(bias, "the bias", filters)
	window := s.windowSettings.resolve(x.Shape()[2:], w.Shape()[2:])
	return Conv{window, s.groups, valid(append([]int{x.Shape()[0], filters}, window.Out...))}
}

func parseConv(a *attributes) resolver {
	settings := a.conv()
	return func(in operands) Meaning {
		sameType(in[0], in[1:]...)
		return settings.resolve(in[0], in[1], in.at(2))
	}
}

func (m Conv) run(c *call) results {
	if c.in[0].Type() == array.Float64 {
		return one(c.addBias(convolve[float64](c, m, c.in[0], c.in[1]), c.in.at(2)))
	}
	return one(cast(c.addBias(convolve[float32](c, m, c.in[0], c.in[1]), c.in.at(2)), c.in[0].Type()))
}

// alongAxis returns a vector shaped so that it broadcasts along one axis of the given rank.
func alongAxis(vector *array.Array, axis, rank int) *array.Array {
	return vector.Reshape(array.With(ones(rank), axis, vector.Len())...)
}

// addBias adds a value for each channel, if there is a bias.
func (c *call) addBias(y, bias *array.Array) *array.Array {
	if bias == nil {
		return y
	}
	return c.binary("Add", y, alongAxis(cast(bias, y.Type()), 1, y.Rank()))
}

// convolve makes one matrix product for each tap and group.
func convolve[T array.Number](c *call, m Conv, input, weights *array.Array) *array.Array {
	out, y := zeros[T](m.Shape...)
	if out.Len() == 0 || input.Len() == 0 {
		return out
	}
	x, w := as[T](input), as[T](weights)
	channels, taps, places := input.Shape()[1], array.Product(m.Kernel), array.Product(m.Out)
	rows, columns := m.Shape[1]/m.Groups, channels/m.Groups
	seen := alloc[T](channels, places)
	for ; len(y) > 0; y, x = y[m.Shape[1]*places:], x[channels*array.Product(m.In):] {
		for number, t := range m.taps(c, channels) {
			clear(seen)
			addTo(t, seen, x)
			for g := range m.Groups {
				factors := matrix[T]{w[g*rows*columns*taps+number:], rows, columns, columns * taps, taps}
				addProduct(c, y[g*rows*places:], factors, seen[g*columns*places:], places)
			}
		}
	}
	return out
}

// ConvTranspose is the gradient of a convolution by its input, plus any bias. So
// the window's Out is the operand's spatial shape and its In the result's, and
// its After is less output_padding, and can be negative. The weights are
// [channels, filters/Groups, Kernel...].
type ConvTranspose Conv

func parseConvTranspose(a *attributes) resolver {
	settings, extra, size := a.conv(), a.sizes("output_padding", 0), a.sizes("output_shape", 0)
	return func(in operands) Meaning {
		x, w := in[0], in[1]
		sameType(x, in[1:]...)
		need(x.Rank() >= 3 && w.Rank() == x.Rank(), "the input and the weights need one rank, of at least 3")
		need(x.Shape()[1] == w.Shape()[0] && x.Shape()[1]%settings.groups == 0, "the channels do not match the weights and groups")
		filters, spatial := count([]int{w.Shape()[1], settings.groups}), size
		if len(size) == x.Rank() {
			spatial = size[2:]
		}
		needShape(in.at(2), "the bias", filters)
		window := settings.resolveTransposed(x.Shape()[2:], w.Shape()[2:], extra, spatial)
		return ConvTranspose{window, settings.groups, valid(append([]int{x.Shape()[0], filters}, window.In...))}
	}
}

func (m ConvTranspose) run(c *call) results {
	if c.in[0].Type() == array.Float64 {
		return one(c.addBias(deconvolve[float64](c, m), c.in.at(2)))
	}
	return one(cast(c.addBias(deconvolve[float32](c, m), c.in.at(2)), c.in[0].Type()))
}

func deconvolve[T array.Float](c *call, m ConvTranspose) *array.Array {
	out, y := zeros[T](m.Shape...)
	if out.Len() == 0 || c.in[0].Len() == 0 {
		return out
	}
	x, w := as[T](c.in[0]), as[T](c.in[1])
	channels, filters, taps, places := c.in[0].Shape()[1], m.Shape[1], array.Product(m.Kernel), array.Product(m.Out)
	rows, columns := filters/m.Groups, channels/m.Groups
	spread := alloc[T](filters, places)
	for ; len(y) > 0; y, x = y[filters*array.Product(m.In):], x[channels*places:] {
		for number, t := range m.taps(c, filters) {
			clear(spread)
			for g := range m.Groups {
				factors := matrix[T]{w[g*rows*columns*taps+number:], rows, columns, taps, rows * taps}
				addProduct(c, spread[g*rows*places:], factors, x[g*columns*places:], places)
			}
			addBack(t, y, spread)
		}
	}
	return out
}

func parseCol2Im(a *attributes) resolver {
	settings := a.window()
	return direct(func(c *call) results {
		x, w := c.in[0], settings.resolve(valid(c.in.ints(1)), c.in.ints(2))
		taps, places := array.Product(w.Kernel), array.Product(w.Out)
		need(x.Rank() == 3 && x.Shape()[1]%taps == 0 && x.Shape()[2] == places, "the columns do not match the image and its blocks")
		out, y := zeros[float64](append([]int{x.Shape()[0], x.Shape()[1] / taps}, w.In...)...)
		planes := array.Product(out.Shape()[:2])
		columns := as[float64](c.transpose(reshape(x, planes, taps, places), 1, 0, 2))
		for number, t := range w.taps(c, planes) {
			addBack(t, y, columns[number*planes*places:])
		}
		return one(cast(out, x.Type()))
	})
}
