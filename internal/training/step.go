// Package training holds what packages ag and nn share: the training step.
package training

import (
	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// A Step updates the parameters of a dynamic context from one batch.
type Step struct {
	Context   *ggml.Context
	Optimizer *ggml.Optimizer
	Params    []*ggml.Tensor // those of the optimizer that are to change

	// Exchange, if set, stands between the gradients and the update: it is where
	// replicas combine theirs. It is called also when the step has failed, so that
	// the others can learn of that, and the step goes on with what it returns.
	Exchange func(grads ggml.Gradients, failure error) (ggml.Gradients, error)

	// MaxNorm, unless 0, is the norm that the exchanged gradients are clipped to.
	MaxNorm float32
}

// Run takes the step for the loss that forward builds.
func (s *Step) Run(forward func() (*ggml.Tensor, error)) error {
	var grads ggml.Gradients
	loss, err := forward()
	if err == nil {
		grads, err = Gradients(loss, s.Params)
	}
	if s.Exchange != nil {
		grads, err = s.Exchange(grads, err)
	}
	if err != nil {
		return err
	}
	if s.MaxNorm != 0 {
		Clip(s.Context, s.Params, grads, s.MaxNorm)
	}
	return s.Optimizer.StepWith(grads)
}

// Gradients returns the gradients of loss for those of params that it depends
// on, and leaves none accumulated in them.
func Gradients(loss *ggml.Tensor, params []*ggml.Tensor) (ggml.Gradients, error) {
	grads, err := loss.Backward(params...)
	for _, p := range params {
		p.ZeroGrad()
	}
	return grads, err
}

// Clip scales down the gradients of params, so that together they have a
// Euclidean norm of at most maxNorm. It returns the norm that they had.
func Clip(c *ggml.Context, params []*ggml.Tensor, grads ggml.Gradients, maxNorm float32) *ggml.Tensor {
	zero := c.NewTensor1D(ggml.TypeF32, 1)
	squares := zero
	for _, p := range params {
		if grad, ok := grads[p]; ok {
			if !grad.IsContiguous() {
				grads[p] = c.Cont(grad)
			}
			squares = c.Add(squares, c.Sum(c.Sqr(grads[p])))
		}
	}
	norm := c.Sqrt(squares)
	if !(maxNorm > 0) {
		norm = c.Fail(fault.New(ggml.ErrUnsupported, "the largest norm must be positive, not %v", maxNorm))
	}
	factor := c.Clamp(c.Div(c.ScaleBias(zero, 1, maxNorm), c.ScaleBias(norm, 1, 1e-6)), 0, 1)
	for _, p := range params {
		if grad, ok := grads[p]; ok {
			grads[p] = c.Mul(grad, factor)
		}
	}
	return norm
}
