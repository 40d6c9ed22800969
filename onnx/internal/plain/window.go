package plain

import (
	"iter"
	"slices"
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
)

// Window slides over the spatial axes. Along each, tap k of output o reads
// input o*Strides + k*Dilations - Before, or padding if there is none. With
// ceil_mode, the last window may reach beyond After.
type Window struct {
	In, Out, Kernel    []int
	Strides, Dilations []int
	Before, After      []int
}

// windowSettings are the attributes of a window. A list is nil where the node leaves it to its default.
type windowSettings struct {
	autoPad                          string
	kernel, strides, dilations, pads []int
	ceil                             bool
}

func (a *attributes) window() windowSettings {
	return windowSettings{
		autoPad: a.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
		kernel:  a.sizes("kernel_shape", 1), strides: a.sizes("strides", 1), dilations: a.sizes("dilations", 1),
		pads: a.sizes("pads", 0), ceil: a.flag("ceil_mode", false),
	}
}

// perAxis returns a copy of a list that must have n entries, or else none.
func perAxis(name string, list []int, n, otherwise int) []int {
	if len(list) == 0 {
		return slices.Repeat([]int{otherwise}, n)
	}
	if len(list) != n {
		failf(fault.ErrShape, "%s is %v, and must have %d entries", name, list, n)
	}
	return slices.Clone(list)
}

// start returns the window with its defaults, but without In and Out.
func (s windowSettings) start(rank int, kernel []int) Window {
	need(len(kernel) == rank && (len(s.kernel) == 0 || slices.Equal(s.kernel, kernel)), "the kernel does not match the spatial axes or kernel_shape")
	for _, k := range valid(kernel) {
		need(k > 0 && k <= maxSetting, "the kernel is empty or too large")
	}
	pads := perAxis("pads", s.pads, 2*rank, 0)
	if s.autoPad == "VALID" {
		clear(pads)
	}
	return Window{
		Kernel: kernel, Strides: perAxis("strides", s.strides, rank, 1), Dilations: perAxis("dilations", s.dilations, rank, 1),
		Before: pads[:rank:rank], After: pads[rank:],
	}
}

func (s windowSettings) same() bool { return strings.HasPrefix(s.autoPad, "SAME") }

// reach returns the distance from the first tap to just past the last.
func (w Window) reach(axis int) int { return (w.Kernel[axis]-1)*w.Dilations[axis] + 1 }

// share splits the padding of an axis. Only with SAME_UPPER does an odd element go after.
func (s windowSettings) share(total int) (before, after int) {
	if s.autoPad == "SAME_UPPER" {
		return total / 2, total - total/2
	}
	return total - total/2, total / 2
}

func (s windowSettings) resolve(in, kernel []int) Window {
	w := s.start(len(in), kernel)
	w.In, w.Out = in, make([]int, len(in))
	for i, n := range in {
		stride := w.Strides[i]
		if s.same() {
			w.Out[i] = ceilDiv(n, stride)
			w.Before[i], w.After[i] = s.share(max((w.Out[i]-1)*stride+w.reach(i)-n, 0))
			continue
		}
		slack := w.Before[i] + n + w.After[i] - w.reach(i)
		w.Out[i] = floorDiv(slack, stride) + 1
		if s.ceil && slack%stride != 0 && w.Out[i]*stride < w.Before[i]+n {
			w.Out[i]++
		}
		need(w.Out[i] > 0 || w.Out[i] == 0 && n == 0, "the kernel is larger than the padded input")
	}
	valid(w.Out)
	return w
}

// resolveTransposed returns the window whose Out is in. Its In is size, or else follows from the pads.
func (s windowSettings) resolveTransposed(in, kernel, extra, size []int) Window {
	w := s.start(len(in), kernel)
	w.In, w.Out, extra = perAxis("the output's shape", size, len(in), 0), in, perAxis("output_padding", extra, len(in), 0)
	for i, n := range in {
		full := count([]int{n, w.Strides[i]}) - w.Strides[i] + w.reach(i) + extra[i]
		switch {
		case len(size) > 0:
			w.Before[i], w.After[i] = s.share(max(full-size[i], 0))
		case s.same():
			w.In[i] = min(n*w.Strides[i], full)
			w.Before[i], w.After[i] = s.share(full - w.In[i])
		default:
			w.In[i] = full - w.Before[i] - w.After[i]
		}
		w.After[i] = full - extra[i] - w.Before[i] - w.In[i]
	}
	valid(w.In)
	return w
}

// tap is where one tap of a window meets the input. Operand 0 of its walk is the output, and 1 the input.
type tap struct {
	array.Walk
	out, in int // where the walk starts
}

// taps yields each tap that meets the input, with its number in the kernel, for some planes that follow each other.
func (w Window) taps(c *call, planes int) iter.Seq2[int, tap] {
	return func(yield func(int, tap) bool) {
		outStrides, inStrides := array.Strides(append([]int{planes}, w.Out...)), array.Strides(append([]int{planes}, w.In...))
		steps := slices.Clone(inStrides)
		for i, stride := range w.Strides {
			steps[i+1] *= min(stride, w.In[i])
		}
		shape := append([]int{planes}, w.Out...)
		for number := range array.Product(w.Kernel) {
			var t tap
			for i, rest := len(w.In)-1, number; i >= 0; i, rest = i-1, rest/w.Kernel[i] {
				shift := rest%w.Kernel[i]*w.Dilations[i] - w.Before[i]
				first := max(ceilDiv(-shift, w.Strides[i]), 0)
				shape[i+1] = max(min(ceilDiv(w.In[i]-shift, w.Strides[i]), w.Out[i])-first, 0)
				t.out += first * outStrides[i+1]
				t.in += (first*w.Strides[i] + shift) * inStrides[i+1]
			}
			c.tick(array.Product(shape) + 16)
			if t.Walk = array.NewWalk(shape, outStrides, steps); t.Len > 0 && !yield(number, t) {
				return
			}
		}
	}
}

// addTo adds what the tap reads in the input to each output.
func addTo[T array.Number](t tap, out, in []T) {
	for _, at := range t.Rows() {
		addStrided(out[t.out+at[0]:], in[t.in+at[1]:], t.Len, t.Step[0], t.Step[1])
	}
}

// addBack adds each output to the place in the input that the tap reads.
func addBack[T array.Number](t tap, in, out []T) {
	for _, at := range t.Rows() {
		addStrided(in[t.in+at[1]:], out[t.out+at[0]:], t.Len, t.Step[1], t.Step[0])
	}
}

func addStrided[T array.Number](y, x []T, n, yStep, xStep int) {
	for i := range n {
		y[i*yStep] += x[i*xStep]
	}
}
