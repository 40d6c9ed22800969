package ag

import (
	"slices"

	"github.com/ggml/ggml"
)

// BatchNorm gives each feature mean 0 and variance 1 over the batch, then
// scales it by Gamma and shifts it by Beta. Each field has one entry a feature.
type BatchNorm struct {
	Gamma, Beta *ggml.Tensor
	// The running averages of the batch means and biased variances, which
	// evaluation uses. Save them with the parameters.
	RunningMean, RunningVar *ggml.Tensor

	c                 *Context
	evaluating        bool
	epsilon, momentum float32
	axis              int
}

// A BatchNormOption configures [Context.BatchNorm].
type BatchNormOption func(*BatchNorm)

// NormEpsilon sets what is added to the variance before dividing. The default is 1e-5.
func NormEpsilon(epsilon float32) BatchNormOption { return func(n *BatchNorm) { n.epsilon = epsilon } }

// NormMomentum sets the weight of each batch in the running statistics. The default is 0.1.
func NormMomentum(weight float32) BatchNormOption { return func(n *BatchNorm) { n.momentum = weight } }

// NormAxis sets the dimension that holds the features. The default is 0, the
// rows; the channels of a batch of images are dimension 2.
func NormAxis(axis int) BatchNormOption { return func(n *BatchNorm) { n.axis = axis } }

// BatchNorm returns a layer that starts as plain standardisation. It ports ag_batch_norm.
func (c *Context) BatchNorm(features int, opts ...BatchNormOption) *BatchNorm {
	n := &BatchNorm{c: c, epsilon: 1e-5, momentum: 0.1}
	for _, opt := range opts {
		if opt != nil {
			opt(n)
		}
	}
	n.Beta = c.UniformParam(0, features)
	if !(n.epsilon > 0 && n.momentum >= 0 && n.momentum <= 1) || n.axis < 0 || n.axis > 3 {
		n.Beta = c.fail(ggml.ErrUnsupported, "batch normalisation needs a positive epsilon, a momentum from 0 to 1 "+
			"and an axis from 0 to 3, not %v, %v and %d", n.epsilon, n.momentum, n.axis)
	}
	if n.Beta.Err() != nil {
		n.Gamma, n.RunningMean, n.RunningVar = n.Beta, n.Beta, n.Beta
		return n
	}
	ones := slices.Repeat([]float32{1}, features)
	n.Gamma, n.RunningMean, n.RunningVar = c.Param(ones), c.Tensor(make([]float32, features)), c.Tensor(ones)
	return n
}

// Forward normalises x. In training it also updates the running statistics.
func (n *BatchNorm) Forward(x *ggml.Tensor) *ggml.Tensor {
	n = orZero(n)
	c, g := n.c, n.c.GGML()
	if bad := c.firstBad(x, n.Gamma, n.Beta); bad != nil {
		return bad
	}
	features := n.Gamma.Nelements()
	if x.Shape()[n.axis] != features {
		return c.fail(ggml.ErrShape, "dimension %d of a %s input should hold %d features", n.axis, size(x), features)
	}
	along := [4]int{1, 1, 1, 1}
	along[n.axis] = features
	spread := func(v *ggml.Tensor) *ggml.Tensor { return c.reshape(v, along[0], along[1], along[2], along[3]) }

	mean, variance := n.RunningMean, n.RunningVar
	if n.Training() {
		mean = n.average(x)
	}
	centred := c.Sub(x, spread(mean))
	if n.Training() {
		variance = n.average(g.Sqr(centred))
		centred = c.unless(n.track(n.RunningMean, mean), centred)
		centred = c.unless(n.track(n.RunningVar, variance), centred)
	}
	gain := g.Div(n.Gamma, g.Sqrt(g.ScaleBias(variance, 1, n.epsilon)))
	return c.Add(c.Mul(centred, spread(gain)), spread(n.Beta))
}

// average returns a column with the mean of each feature of x.
func (n *BatchNorm) average(x *ggml.Tensor) *ggml.Tensor {
	c, shape := n.c, x.Shape()
	inner := 1
	for _, length := range shape[:n.axis] {
		inner *= length
	}
	if inner > 1 {
		x = c.Mean(c.Reshape(x, inner, -1), PerColumn)
	}
	return c.Mean(c.Reshape(x, shape[n.axis], -1), PerRow)
}

func (n *BatchNorm) track(running, batch *ggml.Tensor) error {
	c := n.c
	return running.Assign(c.Add(c.Scale(running, 1-n.momentum), c.Scale(c.GGML().Detach(batch), n.momentum)))
}

// Parameters returns gamma and beta.
func (n *BatchNorm) Parameters() Params {
	return Params{{"gamma", orZero(n).Gamma}, {"beta", orZero(n).Beta}}
}

// SetTraining switches between training and evaluation.
func (n *BatchNorm) SetTraining(on bool) { orZero(n).evaluating = !on }

// Training reports whether the layer is in training mode.
func (n *BatchNorm) Training() bool { return !orZero(n).evaluating }
