package api

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/ref64"
)

// depthwise convolves each channel as an image of its own.
func depthwise(kernel, x ref64.T, w ref64.Window) ref64.T {
	channel := func(c int) ref64.T {
		planes := ref64.New(ref64.With(x.Ne, 2, 1), func(i ref64.Index) float64 { return x.At(ref64.With(i, 2, c)) })
		return planes.Conv2D(ref64.New(ref64.With(kernel.Ne, 3, 1), func(i ref64.Index) float64 { return kernel.At(ref64.With(i, 3, c)) }), w)
	}
	y := channel(0)
	for c := 1; c < x.Ne[2]; c++ {
		y = y.Concat(channel(c), 2)
	}
	return y
}

func depthwiseGradCases() (cases []gradCase) {
	type C = ggml.Context
	type T = ggml.Tensor
	for _, w := range []ref64.Window{
		{Stride: [2]int{1, 1}, Pad: [2]int{1, 1}, Dilation: [2]int{1, 1}},
		{Stride: [2]int{2, 1}, Pad: [2]int{0, 3}, Dilation: [2]int{1, 2}},
		{Stride: [2]int{4, 2}, Pad: [2]int{5, 0}, Dilation: [2]int{2, 1}},
	} {
		s, p, d := w.Stride, w.Pad, w.Dilation
		dims := gradDims{{3, 2, 1, 3}, {6, 5, 3, 2}}
		conv := func(k, x ref64.T) ref64.T { return depthwise(k, x, w) }
		cases = append(cases,
			binaryGradCase(fmt.Sprint("Conv2DDw ", w), dims, func(c *C, k, x *T) *T { return c.Conv2DDw(k, x, s[0], s[1], p[0], p[1], d[0], d[1]) }, conv),
			binaryGradCase(fmt.Sprint("Conv2DDwDirect ", w), dims, func(c *C, k, x *T) *T { return c.Conv2DDwDirect(k, x, s[0], s[1], p[0], p[1], d[0], d[1]) }, conv),
			binaryGradCase(fmt.Sprint("Conv1DDw ", w), gradDims{{3, 1, 3}, {7, 3, 2}}, func(c *C, k, x *T) *T { return c.Conv1DDw(k, x, s[0], p[0], d[0]) },
				func(k, x ref64.T) ref64.T {
					y := depthwise(k.Reshape(3, 1, 1, 3), x.Reshape(7, 1, 3, 2), ref64.Window{Stride: s, Pad: [2]int{p[0], 0}, Dilation: d})
					return y.Reshape(y.Ne[0], 3, 2)
				}),
			binaryGradCase(fmt.Sprint("ConvTranspose2DP0 ", s[0]), gradDims{{3, 2, 2, 3}, {3, 2, 3, 2}}, func(c *C, k, x *T) *T { return c.ConvTranspose2DP0(k, x, s[0]) },
				func(k, x ref64.T) ref64.T {
					return ref64.New(ref64.Shape(2*s[0]+3, s[0]+2, 2, 2), func(i ref64.Index) float64 {
						return ref64.New(ref64.Shape(3, 2, 3), func(j ref64.Index) float64 {
							return x.At(ref64.With(j, 3, i[3])) * k.AtOrZero(ref64.Index{i[0] - j[0]*s[0], i[1] - j[1]*s[0], i[2], j[2]})
						}).Total()
					})
				}))
	}
	return cases
}

func rearrangingGradCases() []gradCase {
	type C = ggml.Context
	type T = ggml.Tensor
	// moved is an op whose element i is the operand's at from(i), or zero outside it.
	moved := func(name string, in, out []int, op func(*C, *T) *T, from func(i ref64.Index) ref64.Index) gradCase {
		return wholeGradCase(name, in, op, func(x ref64.T) ref64.T {
			return ref64.New(ref64.Shape(out...), func(i ref64.Index) float64 { return x.AtOrZero(from(i)) })
		})
	}
	mirrored := func(p0, p1 int) gradCase {
		return moved(fmt.Sprint("PadReflect1D ", p0, p1), []int{4, 2, 2}, []int{4 + p0 + p1, 2, 2}, func(c *C, x *T) *T { return c.PadReflect1D(x, p0, p1) },
			func(i ref64.Index) ref64.Index { return ref64.With(i, 0, min(max(i[0]-p0, p0-i[0]), 6-i[0]+p0)) })
	}
	return []gradCase{
		moved("Roll", []int{5, 3, 2, 2}, []int{5, 3, 2, 2}, func(c *C, x *T) *T { return c.Roll(x, 2, -1, 0, 3) },
			func(i ref64.Index) ref64.Index { return ref64.Index{(i[0] + 3) % 5, (i[1] + 1) % 3, i[2], 1 - i[3]} }),
		moved("Roll by nothing", []int{5, 3}, []int{3, 5}, func(c *C, x *T) *T { return c.Roll(c.Transpose(x), 3, 0, 0, 0) },
			func(i ref64.Index) ref64.Index { return ref64.Index{i[1], i[0]} }),
		mirrored(3, 2), mirrored(0, 1), mirrored(0, 0),
		moved("WinPart", []int{2, 5, 3}, []int{2, 2, 2, 6}, func(c *C, x *T) *T { return c.WinPart(x, 2) },
			func(i ref64.Index) ref64.Index { return ref64.Index{i[0], i[3]%3*2 + i[1], i[3]/3*2 + i[2]} }),
		moved("WinUnpart", []int{2, 2, 2, 6}, []int{2, 5, 3}, func(c *C, x *T) *T { return c.WinUnpart(x, 5, 3, 2) },
			func(i ref64.Index) ref64.Index { return ref64.Index{i[0], i[1] % 2, i[2] % 2, i[2]/2*3 + i[1]/2} }),
		moved("GetRelPos", []int{2, 5}, []int{2, 3, 3}, func(c *C, x *T) *T { return c.GetRelPos(x, 3, 3) },
			func(i ref64.Index) ref64.Index { return ref64.Index{i[0], 2 - i[1] + i[2]} }),
		{
			name: "AddRelPos", dims: gradDims{{9, 4, 2}, {3, 2, 2, 2}, {3, 2, 2, 2}},
			ops: func(b *gradBuilder, x []*T) *T { return b.AddRelPos(x[0], x[1], x[2]) },
			model: func(x []ref64.T) ref64.T {
				return ref64.New(x[0].Ne, func(i ref64.Index) float64 {
					return x[0].At(i) + x[1].At(ref64.Index{i[0] % 3, i[1] % 2, i[1] / 2, i[2]}) + x[2].At(ref64.Index{i[0] / 3, i[1] % 2, i[1] / 2, i[2]})
				})
			},
		},
	}
}

func TestImageOpsRefuseWhatDoesNotFit(t *testing.T) {
	w := pooledWorkbench(t)
	x, kernel := w.NewTensor3D(ggml.TypeF32, 4, 4, 3), w.NewTensor4D(ggml.TypeF32, 3, 3, 1, 2)
	for name, op := range map[string]func(x *ggml.Tensor) *ggml.Tensor{
		"Conv2DDw":          func(x *ggml.Tensor) *ggml.Tensor { return w.Conv2DDw(kernel, x, 1, 1, 0, 0, 1, 1) },
		"Conv2DDwDirect":    func(x *ggml.Tensor) *ggml.Tensor { return w.Conv2DDwDirect(kernel, x, 1, 1, 0, 0, 1, 1) },
		"Conv1DDw":          func(x *ggml.Tensor) *ggml.Tensor { return w.Conv1DDw(kernel, x, 1, 0, 1) },
		"ConvTranspose2DP0": func(x *ggml.Tensor) *ggml.Tensor { return w.ConvTranspose2DP0(kernel, x, 1) },
		"PadReflect1D":      func(x *ggml.Tensor) *ggml.Tensor { return w.PadReflect1D(x, 4, 0) },
		"WinPart":           func(x *ggml.Tensor) *ggml.Tensor { return w.WinPart(x, 0) },
		"WinUnpart":         func(x *ggml.Tensor) *ggml.Tensor { return w.WinUnpart(x, 4, 4, 2) },
		"GetRelPos":         func(x *ggml.Tensor) *ggml.Tensor { return w.GetRelPos(x, 2, 2) },
		"AddRelPos":         func(x *ggml.Tensor) *ggml.Tensor { return w.AddRelPos(x, kernel, kernel) },
	} {
		require.ErrorIs(t, op(x).Err(), ggml.ErrShape, name)
		require.ErrorContains(t, op(x).Err(), "ggml: "+name+" ")
		require.ErrorIs(t, op(nil).Err(), ggml.ErrFreed, name)
	}
}

func TestDepthwiseConvolutionOfOnePermutedPixel(t *testing.T) {
	w := pooledWorkbench(t)
	kernel := w.Reshape4D(w.vector(1, 2), 1, 1, 1, 2)
	pixel := w.Permute(w.View3D(w.vector(3, 4, 0, 0), 2, 1, 1, 8, 16, 0), 2, 0, 1, 3)
	assert.Equal(t, []float32{0, 3, 0, 0, 8, 0}, w.compute(w.Conv2DDwDirect(kernel, pixel, 1, 1, 1, 0, 1, 1)))
}
