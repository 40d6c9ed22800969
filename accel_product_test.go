package ggml

import (
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
)

// productShape draws the sides of a product, at most two of them past the kernels' block sizes, and its batches.
func (r *trial) productShape() (m, n, k int, batch, broadcast [2]int) {
	limits := []int{600, 300, 14}
	r.random.Shuffle(3, func(i, j int) { limits[i], limits[j] = limits[j], limits[i] })
	m, n, k = r.size(limits[0]), r.size(limits[1]), r.size(limits[2])
	if r.coin() {
		m, n, k = r.pick(8, 80), r.pick(8, 40), r.size(600)
	}
	batch = [2]int{r.size(2), r.size(2)}
	broadcast = [2]int{batch[0] * r.size(2), batch[1] * r.size(2)}
	r.spread, r.floor = 1, math.Sqrt(float64(k))
	return m, n, k, batch, broadcast
}

func TestAcceleratedMulMat(t *testing.T) {
	checkKernels(t, func(r *trial) {
		m, n, k, batch, all := r.productShape()
		a, x := r.operand(TypeF32, [4]int{k, m, batch[0], batch[1]})
		b, y := r.operand(TypeF32, [4]int{k, n, all[0], all[1]})
		r.expect(r.MulMat(a, b), newGrid([4]int{m, n, all[0], all[1]}, func(i [4]int) float64 {
			return floats.Dot(x.row([4]int{0, i[0], i[2] * batch[0] / all[0], i[3] * batch[1] / all[1]}), y.row(i))
		}))
	})
}

func TestAcceleratedOutProd(t *testing.T) {
	checkKernels(t, func(r *trial) {
		m, n, k, batch, all := r.productShape()
		a, x := r.operand(TypeF32, [4]int{m, k, batch[0], batch[1]})
		b, y := r.operand(TypeF32, [4]int{n, k, all[0], all[1]})
		want := zeroGrid([4]int{m, n, all[0], all[1]})
		y.each(func(i [4]int, v float64) {
			floats.AddScaled(want.row([4]int{0, i[0], i[2], i[3]}), v, x.row([4]int{0, i[1], i[2] * batch[0] / all[0], i[3] * batch[1] / all[1]}))
		})
		r.expect(r.OutProd(a, b), want)
	})
}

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

func TestAcceleratedConvolution(t *testing.T) {
	checkKernels(t, func(r *trial) {
		// An infinite weight meets the padding as a zero in ggml's forward kernel, but not in the plain gradients.
		r.specials, r.spread = false, 1
		same := r.coin()
		x, y := r.convAxis(same, 26), r.convAxis(same, 22)
		channels, filters, images := r.size(45), r.size(8), r.size(3)
		kernel, k := r.packed(TypeF32, [4]int{x.taps, y.taps, channels, filters})
		input, in := r.packed(TypeF32, [4]int{x.in, y.in, channels, images})
		grad, g := r.packed(TypeF32, [4]int{x.out(), y.out(), filters, images})
		r.floor = math.Sqrt(float64(max(x.taps*y.taps*max(channels, filters), len(g.values)/filters)))

		out, dIn, dKernel := zeroGrid(g.ne), zeroGrid(in.ne), zeroGrid(k.ne)
		g.each(func(o [4]int, dy float64) {
			sum := out.ref(o)
			eachTap(x, y, o, func(kx, ky, ix, iy int) {
				for c := range channels {
					weight, pixel := kx+x.taps*(ky+y.taps*(c+channels*o[2])), ix+x.in*(iy+y.in*(c+channels*o[3]))
					*sum += k.values[weight] * in.values[pixel]
					dIn.values[pixel] += dy * k.values[weight]
					dKernel.values[weight] += dy * in.values[pixel]
				}
			})
		})
		r.expect(r.Conv2DDirect(kernel, input, x.stride, y.stride, x.pad, y.pad, x.dilation, y.dilation), out)
		r.expect(r.conv2DBackInput(kernel, grad, x.stride, y.stride, x.pad, y.pad, x.dilation, y.dilation, x.in, y.in), dIn)
		r.expect(r.conv2DBackKernel(input, grad, x.stride, y.stride, x.pad, y.pad, x.dilation, y.dilation, x.taps, y.taps), dKernel)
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
		a.pad = r.pick(0, a.taps/2)
	}
	a.in = a.taps + r.size(70) - 1
	return a
}

func TestAcceleratedPooling(t *testing.T) {
	checkKernels(t, func(r *trial) {
		halve, op := r.coin(), []PoolOp{OpPoolMax, OpPoolMax, OpPoolAvg}[r.pick(0, 2)]
		x, y := r.poolAxis(halve), r.poolAxis(halve)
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

// squareProduct returns the graph of a product of two random matrices of the given side, and its result.
func squareProduct(t testing.TB, side int) (*Graph, *Tensor) {
	c, err := Init(1<<20 + 3*4*side*side)
	require.NoError(t, err)
	t.Cleanup(c.Free)
	random := rand.New(rand.NewPCG(1, 2))
	var operands [2]*Tensor
	for i := range operands {
		values := make([]float32, side*side)
		for j := range values {
			values[j] = float32(random.IntN(7) - 3) // so that every sum is exact
		}
		operands[i] = c.NewTensor2D(TypeF32, side, side)
		require.NoError(t, operands[i].SetF32(values))
	}
	product := c.MulMat(operands[0], operands[1])
	g, err := c.BuildForwardExpand(product)
	require.NoError(t, err)
	return g, product
}

func TestAcceleratedBackendsRunAtOnce(t *testing.T) {
	const side = 150
	plain, err := BackendCPUInit(Accelerator(AccelOff))
	require.NoError(t, err)
	defer plain.Free()
	g, product := squareProduct(t, side)
	require.NoError(t, plain.GraphCompute(g))
	want, err := product.GetF32()
	require.NoError(t, err)

	var group sync.WaitGroup
	for range 4 {
		for name, b := range acceleratedBackends(t) {
			g, product := squareProduct(t, side)
			group.Go(func() {
				for range 10 {
					assert.NoError(t, b.GraphCompute(g), name)
					got, err := product.GetF32()
					assert.NoError(t, err, name)
					assert.Equal(t, want, got, name)
				}
			})
		}
	}
	group.Wait()
}

func BenchmarkMulMat1024(b *testing.B) {
	const side = 1024
	for _, level := range []struct {
		name  string
		accel Accel
	}{{"off", AccelOff}, {"auto", AccelAuto}, {"portable", AccelPortable}, {"AVX2", AccelAVX2}} {
		b.Run("accelerator="+level.name, func(b *testing.B) {
			backend, err := BackendCPUInit(Accelerator(level.accel))
			if err != nil {
				b.Skip(err)
			}
			defer backend.Free()
			g, _ := squareProduct(b, side)
			for b.Loop() {
				require.NoError(b, backend.GraphCompute(g))
			}
			b.ReportMetric(2*side*side*side*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
		})
	}
}
