package ggml

import (
	"math"
	"testing"

	"gonum.org/v1/gonum/floats"
)

// windowAxis is one spatial axis of a convolution or a pooling.
type windowAxis struct{ in, taps, stride, pad, dilation int }

func (a windowAxis) out() int { return (a.in+2*a.pad-a.dilation*(a.taps-1)-1)/a.stride + 1 }

// input returns what a tap of an output reads, and whether that is inside the input.
func (a windowAxis) input(out, tap int) (int, bool) {
	i := out*a.stride + tap*a.dilation - a.pad
	return i, i >= 0 && i < a.in
}

// eachTap calls f for every input that output (i[0],i[1]) reads.
func eachTap(x, y windowAxis, i [4]int, f func(kx, ky, ix, iy int)) {
	for ky := range y.taps {
		iy, inY := y.input(i[1], ky)
		for kx := range x.taps {
			if ix, inX := x.input(i[0], kx); inX && inY {
				f(kx, ky, ix, iy)
			}
		}
	}
}

func (r *trial) convAxis(same bool, limit int) windowAxis {
	a := windowAxis{taps: r.pick(1, 4), stride: r.size(3), pad: r.pick(0, 4), dilation: r.size(2)}
	if same {
		a.taps, a.stride = 2*r.pick(0, 2)+1, 1
		a.pad = a.dilation * (a.taps / 2)
	}
	a.in = max(r.pick(1, limit), a.dilation*(a.taps-1)+1-2*a.pad)
	return a
}

// convolution is the shape of one. Channels and filters are those of a group.
type convolution struct {
	x, y                              windowAxis
	groups, channels, filters, images int
}

// exact returns the output and the gradients of the input and the kernel.
func (c convolution) exact(k, in, g grid) (out, dIn, dKernel grid) {
	x, y := c.x, c.y
	out, dIn, dKernel = zeroGrid(g.ne), zeroGrid(in.ne), zeroGrid(k.ne)
	g.each(func(o [4]int, dy float64) {
		sum, firstPlane := out.ref(o), (o[3]*c.groups+o[2]/c.filters)*c.channels
		eachTap(x, y, o, func(kx, ky, ix, iy int) {
			for channel := range c.channels {
				weight, pixel := kx+x.taps*(ky+y.taps*(channel+c.channels*o[2])), ix+x.in*(iy+y.in*(firstPlane+channel))
				*sum += k.values[weight] * in.values[pixel]
				dIn.values[pixel] += dy * k.values[weight]
				dKernel.values[weight] += dy * in.values[pixel]
			}
		})
	})
	return out, dIn, dKernel
}

func (r *trial) expectConvolution(c convolution) {
	// An infinite weight meets the padding as a zero in some kernels, and not at all in others.
	r.ours, r.specials, r.spread = true, false, 1
	x, y := c.x, c.y
	kernel, k := r.packed(TypeF32, [4]int{x.taps, y.taps, c.channels, c.groups * c.filters})
	input, in := r.packed(TypeF32, [4]int{x.in, y.in, c.groups * c.channels, c.images})
	grad, g := r.packed(TypeF32, [4]int{x.out(), y.out(), c.groups * c.filters, c.images})
	r.floor = math.Sqrt(float64(max(x.taps*y.taps*max(c.channels, c.filters), x.out()*y.out()*c.images)))

	out, dIn, dKernel := c.exact(k, in, g)
	r.expect(r.Conv2DGrouped(kernel, input, x.stride, y.stride, x.pad, y.pad, x.dilation, y.dilation, c.groups), out)
	r.expect(r.conv2DBackInput(kernel, grad, x.stride, y.stride, x.pad, y.pad, x.dilation, y.dilation, c.groups, x.in, y.in), dIn)
	r.expect(r.conv2DBackKernel(input, grad, x.stride, y.stride, x.pad, y.pad, x.dilation, y.dilation, c.groups, x.taps, y.taps), dKernel)
}

// convAxes returns the axes of a small image or, now and then, of one whose lines are longer than a block.
func (r *trial) convAxes() (x, y windowAxis) {
	same := r.coin()
	if r.pick(0, 4) == 0 {
		return r.convAxis(same, 1500), r.convAxis(true, 2)
	}
	return r.convAxis(same, 40), r.convAxis(same, 40)
}

func TestAcceleratedConvolution(t *testing.T) {
	checkKernels(t, func(r *trial) {
		same := r.coin()
		r.expectConvolution(convolution{r.convAxis(same, 26), r.convAxis(same, 22), 1, r.size(45), r.size(8), r.size(3)})
	})
}

func TestAcceleratedGroupedConvolution(t *testing.T) {
	checkKernels(t, func(r *trial) {
		x, y := r.convAxes()
		r.expectConvolution(convolution{x, y, r.size(3), r.size(3), r.size(6), r.size(2)})
	})
}

func TestAcceleratedDepthwiseConvolution(t *testing.T) {
	checkKernels(t, func(r *trial) {
		x, y := r.convAxes()
		if r.coin() { // the usual windows have loops of their own
			x = windowAxis{taps: 2*r.pick(1, 3) + 1, stride: r.pick(1, 2), dilation: 1}
			y = x
			for _, a := range []*windowAxis{&x, &y} {
				a.pad = r.pick(0, 4)
				a.in = max(r.pick(1, 40), a.taps-2*a.pad)
			}
		}
		r.expectConvolution(convolution{x, y, r.pick(1, 12), 1, 1, r.size(2)})
	})
}

// Small planes with many channels have rows past the last vector, and their filters are shared among the threads.
func TestAcceleratedDeepConvolution(t *testing.T) {
	checkKernels(t, func(r *trial) {
		a := windowAxis{in: []int{1, 2, 7}[r.pick(0, 2)], taps: 1, stride: r.size(2), dilation: 1}
		r.expectConvolution(convolution{a, a, 1, r.size(600), r.size(70), 1})
	})
}

// Small filters over many pixels take larger blocks.
func TestAcceleratedConvolutionOfManyPixels(t *testing.T) {
	checkFewKernels(t, func(r *trial) {
		x := windowAxis{in: []int{32, 75, 1400}[r.pick(0, 2)], taps: 3, stride: 1, pad: 1, dilation: 1}
		y, images := x, r.size(3)
		y.in = 33000/x.in/images + 1
		c := convolution{x, y, 1, 2, 2, images}
		r.ours, r.specials, r.floor = true, false, 10
		kernel, k := r.packed(TypeF32, [4]int{3, 3, c.channels, c.filters})
		input, in := r.packed(TypeF32, [4]int{x.in, y.in, c.channels, images})
		out, _, _ := c.exact(k, in, zeroGrid([4]int{x.in, y.in, c.filters, images}))
		r.expect(r.Conv2DGrouped(kernel, input, 1, 1, 1, 1, 1, 1, 1), out)
	})
}

// winogradShape has enough tiles, channels and filters for that method.
func (r *trial) winogradShape() convolution {
	axis := func(outputs int) windowAxis {
		pad := r.pick(0, 2)
		return windowAxis{in: outputs + 2 - 2*pad, taps: 3, stride: 1, pad: pad, dilation: 1}
	}
	width := []int{r.pick(9, 15), r.pick(9, 15), r.pick(16, 40), r.pick(241, 250)}[r.size(4)-1]
	return convolution{axis(width), axis(max(5, 170/width+r.pick(1, 3))), 1, r.pick(32, 35), r.pick(32, 35), 1}
}

func TestAcceleratedWinogradConvolution(t *testing.T) {
	checkFewKernels(t, func(r *trial) { r.expectConvolution(r.winogradShape()) })
}

func TestAcceleratedWinogradConvolutionOfIntegersIsExact(t *testing.T) {
	checkFewKernels(t, func(r *trial) {
		c, integer := r.winogradShape(), func() float32 { return float32(r.pick(-9, 9)) }
		r.ours, r.specials, r.limits = true, false, limits{}
		kernel := r.leaf(TypeF32, [4]int{3, 3, c.channels, c.filters}, integer)
		input := r.leaf(TypeF32, [4]int{c.x.in, c.y.in, c.channels, 1}, integer)
		out, _, _ := c.exact(r.read(kernel), r.read(input), zeroGrid([4]int{c.x.out(), c.y.out(), c.filters, 1}))
		r.expect(r.Conv2D(kernel, input, 1, 1, c.x.pad, c.y.pad, 1, 1), out)
	})
}

func TestAcceleratedWinogradConvolutionKeepsInfinities(t *testing.T) {
	checkFewKernels(t, func(r *trial) {
		c := r.winogradShape()
		r.specials, r.floor = true, 40
		kernel := r.leaf(TypeF32, [4]int{3, 3, c.channels, c.filters}, func() float32 { return 1 + r.random.Float32() })
		left := r.pick(1, c.x.in*c.y.in*c.channels)
		input := r.leaf(TypeF32, [4]int{c.x.in, c.y.in, c.channels, 1}, func() float32 {
			if left--; left == 0 {
				return float32(math.Inf(1))
			}
			return r.random.Float32()
		})
		r.expect(r.Conv2D(kernel, input, 1, 1, c.x.pad, c.y.pad, 1, 1), zeroGrid([4]int{c.x.out(), c.y.out(), c.filters, 1}))
	})
}

// halves returns a tensor of F32 or F16 with values that both types hold exactly.
func (r *trial) halves(typ Type, ne [4]int) (*Tensor, grid) {
	t := r.leaf(typ, ne, func() float32 { return float32(r.pick(-1024, 1024)) / 1024 })
	return t, r.read(t)
}

func TestAcceleratedConvolutionWithAnF16Kernel(t *testing.T) {
	checkKernels(t, func(r *trial) {
		x, y := r.convAxes()
		c := convolution{x, y, 1, r.size(5), r.size(5), r.size(2)}
		r.ours, r.specials, r.floor = true, false, 12
		kernel, k := r.halves(TypeF16, [4]int{x.taps, y.taps, c.channels, c.filters})
		input, in := r.halves(TypeF32, [4]int{x.in, y.in, c.channels, c.images})
		out, _, _ := c.exact(k, in, zeroGrid([4]int{x.out(), y.out(), c.filters, c.images}))
		// Rounding the input to F16 undoes the scaling.
		r.expect(r.Conv2D(kernel, r.Scale(input, 1+0x1p-13), x.stride, y.stride, x.pad, y.pad, x.dilation, y.dilation), out)
	})
}

func TestAcceleratedConvTranspose1D(t *testing.T) {
	checkKernels(t, func(r *trial) {
		length, x := r.size(700), windowAxis{taps: r.size(9), stride: r.size(5), dilation: 1}
		x.in = (length-1)*x.stride + x.taps
		c := convolution{x, windowAxis{in: 1, taps: 1, stride: 1, dilation: 1}, 1, r.size(9), r.size(30), 1}
		r.ours, r.specials, r.floor = true, false, 16
		kernel, k := r.halves([]Type{TypeF32, TypeF16}[r.pick(0, 1)], [4]int{x.taps, c.channels, c.filters, 1})
		wider, g := r.halves(TypeF32, [4]int{length + r.pick(0, 1), c.filters, 1, 1})
		input := r.View2D(wider, length, c.filters, wider.Nb()[1], 0)
		_, want, _ := c.exact(k, zeroGrid([4]int{x.in, 1, c.channels, 1}),
			newGrid([4]int{length, 1, c.filters, 1}, func(i [4]int) float64 { return g.at([4]int{i[0], i[2]}) }))
		r.expect(r.ConvTranspose1D(kernel, input, x.stride, 0, 1), grid{[4]int{x.in, c.channels, 1, 1}, want.values})
	})
}

func TestAcceleratedIm2col(t *testing.T) {
	checkKernels(t, func(r *trial) {
		same, is2D := r.coin(), r.coin()
		x, y := r.convAxis(same, 26), r.convAxis(same, 22)
		channels, images := r.size(45), r.size(2)
		if !is2D {
			x, y = r.convAxis(same, 400), windowAxis{in: 1, taps: 1, stride: 1, dilation: 1}
		}
		// The one-dimensional form leaves out the dimension of y.
		shape := func(ne [4]int, yDim int) [4]int {
			if !is2D {
				copy(ne[yDim:], ne[yDim+1:])
				ne[3] = 1
			}
			return ne
		}
		inShape, columnShape := [4]int{x.in, y.in, channels, images}, [4]int{x.taps * y.taps * channels, x.out(), y.out(), images}
		kernel, _ := r.packed(TypeF32, shape([4]int{x.taps, y.taps, channels, 1}, 1))
		input, in := r.packed(TypeF32, shape(inShape, 1))
		grad, g := r.packed(TypeF32, shape(columnShape, 2))
		in.ne, g.ne = inShape, columnShape

		columns, dIn := zeroGrid(columnShape), zeroGrid(inShape)
		zeroGrid([4]int{x.out(), y.out(), channels, images}).each(func(o [4]int, _ float64) {
			eachTap(x, y, o, func(kx, ky, ix, iy int) {
				column, pixel := [4]int{kx + x.taps*(ky+y.taps*o[2]), o[0], o[1], o[3]}, [4]int{ix, iy, o[2], o[3]}
				*columns.ref(column) = in.at(pixel)
				*dIn.ref(pixel) += g.at(column)
			})
		})
		r.floor = 5
		r.expect(r.im2colBack(grad, kernel, x.stride, y.stride, x.pad, y.pad, x.dilation, y.dilation, is2D, x.in, y.in), grid{input.Shape(), dIn.values})

		to := TypeF32
		if r.limits = (limits{}); r.pick(0, 3) == 0 {
			to, r.limits = TypeF16, limits{floor: 0x1p-14, tolerance: 0x1p-11}
		}
		kernel, _ = r.packed(to, kernel.Shape())
		r.expect(r.Im2col(kernel, input, x.stride, y.stride, x.pad, y.pad, x.dilation, y.dilation, is2D, to), grid{grad.Shape(), columns.values})
	})
}

func (r *trial) poolAxis(halve bool) windowAxis {
	a := windowAxis{taps: 2, stride: 2, dilation: 1}
	if !halve {
		a.taps, a.stride = r.pick(1, 4), r.pick(1, 3)
		if r.pick(0, 4) == 0 {
			a.taps, a.stride = r.pick(16, 30), r.pick(8, 20)
		}
		a.pad = r.pick(0, a.taps/2)
	}
	a.in = a.taps + r.size(70) - 1
	return a
}

func TestAcceleratedPooling(t *testing.T) {
	checkKernels(t, func(r *trial) {
		halve, op := r.coin(), []PoolOp{OpPoolMax, OpPoolMax, OpPoolAvg}[r.pick(0, 2)]
		x, y := r.poolAxis(halve), r.poolAxis(halve)
		r.ours = true
		// Rounding makes ties, whose gradient goes to the first.
		input := r.leaf(TypeF32, [4]int{x.in, y.in, r.size(3), r.size(2)}, func() float32 { return float32(math.Round(float64(r.value()))) })
		in := r.read(input)
		grad, g := r.packed(TypeF32, [4]int{x.out(), y.out(), in.ne[2], in.ne[3]})

		out, dIn := zeroGrid(g.ne), zeroGrid(in.ne)
		g.each(func(o [4]int, dy float64) {
			best, winner, area := math.Inf(-1), o, float64(x.taps*y.taps)
			eachTap(x, y, o, func(_, _, ix, iy int) {
				switch i := [4]int{ix, iy, o[2], o[3]}; {
				case op == OpPoolAvg:
					*out.ref(o) += in.at(i) / area
					*dIn.ref(i) += dy / area
				case in.at(i) > best:
					best, winner = in.at(i), i
				}
			})
			if op == OpPoolMax {
				*out.ref(o) = best
				*dIn.ref(winner) += dy
			}
		})
		r.expect(r.Pool2D(input, op, x.taps, y.taps, x.stride, y.stride, x.pad, y.pad), out)
		r.expect(r.pool2DBack(grad, input, op, x.taps, y.taps, x.stride, y.stride, x.pad, y.pad), dIn)
	})
}

func TestAcceleratedPool1D(t *testing.T) {
	checkKernels(t, func(r *trial) {
		r.ours = true
		a, op := r.poolAxis(r.pick(0, 3) == 0), []PoolOp{OpPoolMax, OpPoolAvg}[r.pick(0, 1)]
		a.in += r.size(3000) - 1
		input, in := r.packed([]Type{TypeF32, TypeF32, TypeF16}[r.pick(0, 2)], [4]int{a.in, r.size(4), r.size(2), 1})
		r.expect(r.Pool1D(input, op, a.taps, a.stride, a.pad), newGrid([4]int{a.out(), in.ne[1], in.ne[2], 1}, func(o [4]int) float64 {
			begin := o[0]*a.stride - a.pad
			window := in.row(o)[max(0, begin):min(a.in, begin+a.taps)]
			if op == OpPoolMax {
				return floats.Max(window)
			}
			return floats.Sum(window) / float64(len(window))
		}))
	})
}

// resampled returns g enlarged along one dimension, by a filter that weighs an input by its distance.
func (g grid) resampled(dim, factor int, filter func(distance float64) float64) grid {
	ne := g.ne
	ne[dim] *= factor
	return newGrid(ne, func(i [4]int) (sum float64) {
		position := (float64(i[dim])+0.5)/float64(factor) - 0.5
		for at := math.Floor(position) - 1; at < position+2; at++ {
			i[dim] = min(max(int(at), 0), g.ne[dim]-1)
			sum += filter(math.Abs(at-position)) * g.at(i)
		}
		return sum
	})
}

func TestAcceleratedUpscale(t *testing.T) {
	filters := map[ScaleMode]func(d float64) float64{
		ScaleModeNearest:  func(d float64) float64 { return max(0, math.Ceil(0.5-d)) },
		ScaleModeBilinear: func(d float64) float64 { return max(0, 1-d) },
		ScaleModeBicubic: func(d float64) float64 {
			if d <= 1 {
				return (d - 1) * (1.25*d*d - d - 1)
			}
			return -0.75 * (d - 1) * (d - 2) * (d - 2)
		},
	}
	checkKernels(t, func(r *trial) {
		r.ours, r.tolerance = true, 3e-5 // a position is rounded to single precision
		factor, mode := r.pick(2, 4), ScaleMode(r.pick(0, 2))
		a, x := r.operand(TypeF32, [4]int{r.size(40), r.size(12), r.size(3), r.size(2)})
		r.expect(r.Upscale(a, factor, mode), x.resampled(0, factor, filters[mode]).resampled(1, factor, filters[mode]))
	})
}
