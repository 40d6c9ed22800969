package ag

import (
	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/layerops"
)

// BatchNorm gives each feature mean 0 and variance 1 over the batch, then
// scales it by Gamma and shifts it by Beta. Each field has one entry a feature.
type BatchNorm struct {
	Gamma, Beta *ggml.Tensor
	// The running averages of the batch means and biased variances, which
	// evaluation uses. They are its [Stateful] state.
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
	values, err := n.Beta.GetF32()
	if err != nil {
		n.Gamma = c.GGML().Fail(err)
		n.RunningMean, n.RunningVar = n.Gamma, n.Gamma
		return n
	}
	n.RunningMean = c.Tensor(values)
	for i := range values {
		values[i] = 1
	}
	n.Gamma, n.RunningVar = c.Param(values), c.Tensor(values)
	c.remember(n)
	return n
}

// Forward normalises x. In training it also updates the running statistics.
// A single value of each feature has no variance, so it is treated as in evaluation.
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

	byBatch := n.Training() && x.Nelements() > features
	mean, variance := n.RunningMean, n.RunningVar
	if byBatch {
		mean = n.average(x)
	}
	centred := c.Sub(x, spread(mean))
	if byBatch {
		variance = n.average(g.Sqr(centred))
		centred = c.unless(n.track(n.RunningMean, mean), centred)
		centred = c.unless(n.track(n.RunningVar, variance), centred)
	}
	gain := g.Div(n.Gamma, g.Sqrt(g.ScaleBias(variance, 1, n.epsilon)))
	return c.Add(layerops.Hide(c.Mul(centred, spread(gain))), spread(n.Beta))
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

// State returns running_mean and running_var.
func (n *BatchNorm) State() Params {
	return Params{{"running_mean", orZero(n).RunningMean}, {"running_var", orZero(n).RunningVar}}
}

// SetTraining switches between training and evaluation.
func (n *BatchNorm) SetTraining(on bool) { orZero(n).evaluating = !on }

// Training reports whether the layer is in training mode.
func (n *BatchNorm) Training() bool { return !orZero(n).evaluating }
