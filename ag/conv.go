package ag

import (
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// Conv is a convolution over images of (width, height, channels, batch), or along
// sequences of (channels, positions, batch), followed by a bias and an activation.
//
// Its constructors take an [Activation], [NoBias], [Stride], [Dilation], and [Padding] or
// [SamePadding]. Those for images also take [Strides], and the transposed ones [OutputPadding].
type Conv struct {
	// Kernel is (width, height, in, out), the same bytes as PyTorch's weight. That of a transposed convolution
	// is (width, height, out, in), and of a depthwise one (width, height, 1, channels). For sequences the height is 1.
	Kernel *ggml.Tensor
	Bias   *ggml.Tensor // one entry for each channel of the output; nil under NoBias

	c        *Context
	form     convForm
	sequence bool
	settings layerSettings
}

type convForm int

const (
	convFull convForm = iota
	convDepthwise
	convTransposed
)

// Conv2D returns a convolution from in channels to out, with He-uniform weights and zero biases.
func (c *Context) Conv2D(in, out, kernelHeight, kernelWidth int, opts ...LayerOption) *Conv {
	return c.newConv(&Conv{}, [4]int{kernelWidth, kernelHeight, in, out}, opts)
}

// DepthwiseConv2D returns a convolution that filters each channel apart from the others.
func (c *Context) DepthwiseConv2D(channels, kernelHeight, kernelWidth int, opts ...LayerOption) *Conv {
	return c.newConv(&Conv{form: convDepthwise}, [4]int{kernelWidth, kernelHeight, 1, channels}, opts)
}

// ConvTranspose2D returns a transposed convolution, which a stride makes enlarge an image.
func (c *Context) ConvTranspose2D(in, out, kernelHeight, kernelWidth int, opts ...LayerOption) *Conv {
	return c.newConv(&Conv{form: convTransposed}, [4]int{kernelWidth, kernelHeight, out, in}, opts)
}

// Conv1D is [Context.Conv2D] for sequences.
func (c *Context) Conv1D(in, out, kernelSize int, opts ...LayerOption) *Conv {
	return c.newConv(&Conv{sequence: true}, [4]int{kernelSize, 1, in, out}, opts)
}

// DepthwiseConv1D is [Context.DepthwiseConv2D] for sequences.
func (c *Context) DepthwiseConv1D(channels, kernelSize int, opts ...LayerOption) *Conv {
	return c.newConv(&Conv{form: convDepthwise, sequence: true}, [4]int{kernelSize, 1, 1, channels}, opts)
}

// ConvTranspose1D is [Context.ConvTranspose2D] for sequences.
func (c *Context) ConvTranspose1D(in, out, kernelSize int, opts ...LayerOption) *Conv {
	return c.newConv(&Conv{form: convTransposed, sequence: true}, [4]int{kernelSize, 1, out, in}, opts)
}

func (c *Context) newConv(l *Conv, kernel [4]int, opts []LayerOption) *Conv {
	l.c = c
	err := l.configure(opts)
	in, out := kernel[2], kernel[3]
	if l.form == convTransposed {
		in, out = out, in
	}
	heUniform := math.Sqrt(6 / (float64(kernel[0]) * float64(kernel[1]) * float64(in)))
	l.Kernel = c.unless(err, c.UniformParam(heUniform, kernel[:]...))
	if !l.settings.has(optNoBias) {
		l.Bias = c.UniformParam(0, out)
	}
	return l
}

func (l *Conv) configure(opts []LayerOption) error {
	s := &l.settings
	s.stride, s.dilation = [2]int{1, 1}, [2]int{1, 1}
	takes := []optionName{optActivation, optNoBias, optDilation, optSamePadding}
	if l.form == convTransposed {
		takes = append(takes, optOutputPadding)
	}
	switch err := s.configureWindow(opts, l.sequence, takes...); {
	case err != nil:
		return err
	case s.dilation[0] < 1 || s.dilation[0] > maxStep:
		return fault.Invalid(ggml.ErrShape, "the dilation must be from 1 to %d, not %d", maxStep, s.dilation[0])
	case s.has(optSamePadding) && (s.has(optPadding) || s.has(optOutputPadding)):
		return fault.Invalid(ggml.ErrUnsupported, "SamePadding leaves no other padding to choose")
	case s.outputPadding[0] < 0 || s.outputPadding[0] >= s.stride[0] || s.outputPadding[1] >= s.stride[1]:
		return fault.Invalid(ggml.ErrShape, "the output padding must be at least 0 and below the stride, not %d", s.outputPadding[0])
	}
	return nil
}

// maxStep is the ops' limit on a stride, a padding or a dilation. Checking it first keeps sizes from overflowing.
const maxStep = 1 << 24

// configureWindow is configure for a layer that slides a window, and so takes a stride and a padding.
func (s *layerSettings) configureWindow(opts []LayerOption, sequence bool, takes ...optionName) error {
	if takes = append(takes, optStride, optPadding); !sequence {
		takes = append(takes, optStrides)
	}
	if err := s.configure(opts, takes...); err != nil {
		return err
	}
	if sequence { // which becomes an image one row high
		s.stride[1], s.padding[1], s.dilation[1], s.outputPadding[1] = 1, 0, 1, 0
	}
	if min(s.stride[0], s.stride[1]) < 1 || s.padding[0] < 0 || max(s.stride[0], s.stride[1], s.padding[0]) > maxStep {
		return fault.Invalid(ggml.ErrShape, "a stride must be from 1 and a padding from 0, up to %d; they are %v and %d", maxStep, s.stride, s.padding[0])
	}
	return nil
}

// Forward filters x. Softmax runs over the channels.
func (l *Conv) Forward(x *ggml.Tensor) *ggml.Tensor {
	l = orZero(l)
	c := l.c
	if bad := c.firstBad(l.Kernel, x); bad != nil {
		return bad
	}
	channels := l.Kernel.Shape()[3]
	if l.form == convFull {
		channels = l.Kernel.Shape()[2]
	}
	switch ne := x.Shape(); {
	case l.sequence && (ne[0] != channels || ne[3] != 1):
		return c.fail(ggml.ErrShape, "the input is %s, but must be %d channels x positions x batch", size(x), channels)
	case !l.sequence && ne[2] != channels:
		return c.fail(ggml.ErrShape, "the input is %s, but must be width x height x %d channels x batch", size(x), channels)
	case l.sequence:
		return c.alongSequence(x, l.filter)
	}
	return l.filter(x)
}

// alongSequence applies a layer for images to sequences, as images one row high.
func (c *Context) alongSequence(x *ggml.Tensor, layer Func) *ggml.Tensor {
	ne := x.Shape()
	y := layer(c.reshape(c.Transpose(x), ne[1], 1, ne[0], ne[2]))
	return c.Transpose(c.reshape(y, y.Shape()[0], y.Shape()[2], ne[2], 1))
}

func (l *Conv) filter(x *ggml.Tensor) *ggml.Tensor {
	c, g, activation := l.c, l.c.GGML(), l.settings.activation
	if activation == Softmax {
		activation = Identity
	}
	y := l.convolve(x)
	if l.Bias != nil {
		y = c.biased(y, c.reshape(l.Bias, 1, 1, l.Bias.Nelements(), 1), activation)
	} else {
		y = c.Activate(y, activation)
	}
	if l.settings.activation == Softmax {
		return g.Cont(g.Permute(c.Softmax(g.Permute(y, 2, 1, 0, 3)), 2, 1, 0, 3))
	}
	return y
}

// span returns how many places of the input the kernel covers along an axis.
func (l *Conv) span(axis int) int { return (l.Kernel.Shape()[axis]-1)*l.settings.dilation[axis] + 1 }

func (l *Conv) convolve(x *ggml.Tensor) *ggml.Tensor {
	if l.form == convTransposed {
		return l.spread(x)
	}
	g, s := l.c.GGML(), &l.settings
	pad := s.padding
	if s.has(optSamePadding) {
		pad = [2]int{(l.span(0) - 1) / 2, (l.span(1) - 1) / 2}
		if l.span(0)%2 == 0 || l.span(1)%2 == 0 { // an even window needs one more zero after the input than before
			x = g.Pad(x, 1-l.span(0)%2, 1-l.span(1)%2, 0, 0)
		}
	}
	op := g.Conv2DDirect
	if l.form == convDepthwise {
		if op = g.Conv2DDw; l.c.Device().Type() == ggml.DeviceTypeCPU { // other backends may lack the direct one
			op = g.Conv2DDwDirect
		}
	}
	return op(l.Kernel, x, s.stride[0], s.stride[1], pad[0], pad[1], s.dilation[0], s.dilation[1])
}

// spread is the transposed convolution.
func (l *Conv) spread(x *ggml.Tensor) *ggml.Tensor {
	g, s := l.c.GGML(), &l.settings
	pad, extra := s.padding, s.outputPadding
	for axis := 0; axis < 2 && s.has(optSamePadding); axis++ {
		excess := l.span(axis) - s.stride[axis]
		pad[axis] = max(excess, 0) / 2
		extra[axis] = 2*pad[axis] - excess // -1 if the excess is odd
	}
	y := g.ConvTranspose2D(l.Kernel, x, s.stride[0], s.stride[1], pad[0], pad[1], s.dilation[0], s.dilation[1], max(extra[0], 0), max(extra[1], 0), 1)
	if ne, nb := y.Shape(), y.Nb(); min(extra[0], extra[1]) < 0 {
		return g.Cont(g.View4D(y, ne[0]+min(extra[0], 0), ne[1]+min(extra[1], 0), ne[2], ne[3], nb[1], nb[2], nb[3], 0))
	}
	return y
}

// Parameters returns kernel and, unless it was left out, bias.
func (l *Conv) Parameters() Params {
	if l = orZero(l); l.Bias == nil {
		return Params{{"kernel", l.Kernel}}
	}
	return Params{{"kernel", l.Kernel}, {"bias", l.Bias}}
}

// SetTraining does nothing: the layer is the same in both modes.
func (*Conv) SetTraining(bool) {}
