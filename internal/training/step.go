// Package training holds what packages ag and nn share: the training step,
// snapshots of tensors, and the reading and writing of checkpoints.
package training

import (
	"errors"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// ErrDiverged reports that the loss stopped being finite.
var ErrDiverged = errors.New("the loss is no longer finite: lower the learning rate or scale the data")

// A Step updates the parameters of a dynamic context from one batch.
type Step struct {
	Context   *ggml.Context
	Optimizer *ggml.Optimizer
	Params    []*ggml.Tensor // those of the optimizer that are to change
	State     *Snapshot      // of what the forward pass changes, such as running statistics

	// Exchange, if set, stands between the gradients and the update: it is where
	// replicas combine theirs. It is called also when the step has failed, so that
	// the others can learn of that, and the step goes on with what it returns.
	Exchange func(grads ggml.Gradients, failure error) (ggml.Gradients, error)

	// MaxNorm, unless 0, is the norm that the exchanged gradients are clipped to.
	MaxNorm float32
}

// Run takes the step for the loss that forward builds. If it fails, or forward
// panics, the parameters, the state and the optimizer are as they were. A replica
// that has no samples gives no loss, and takes its gradients from the exchange.
func (s *Step) Run(forward func() (*ggml.Tensor, error)) (err error) {
	err = s.State.mark()
	marked, taken := err == nil, false
	defer func() {
		if marked && !taken {
			if lost := s.State.Restore(); lost != nil {
				err = errors.Join(err, lost)
			}
		}
	}()

	var loss *ggml.Tensor
	var grads ggml.Gradients
	if err == nil {
		loss, err = forward()
	}
	if err == nil && loss != nil {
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
	err = s.Optimizer.StepWith(grads)
	taken = err == nil
	return err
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
	sumOf := func(term func(grad *ggml.Tensor) *ggml.Tensor) *ggml.Tensor {
		sum := zero
		for _, p := range params {
			if grad, ok := grads[p]; ok {
				if !grad.IsContiguous() {
					grads[p] = c.Cont(grad)
				}
				sum = c.Add(sum, c.Sum(term(grads[p])))
			}
		}
		return sum
	}
	// Squares overflow from 2e19 on, so larger gradients are measured in a larger unit. Usually it is 1.
	unit := c.Clamp(c.Scale(sumOf(c.Abs), 0x1p-50), 1, 0x1p90)
	length := c.Sqrt(sumOf(func(grad *ggml.Tensor) *ggml.Tensor { return c.Sqr(c.Div(grad, unit)) }))
	if !(maxNorm > 0) {
		length = c.Fail(fault.New(ggml.ErrUnsupported, "the largest norm must be positive, not %v", maxNorm))
	}
	factor := c.Clamp(c.Div(c.Div(c.ScaleBias(zero, 1, maxNorm), unit), c.ScaleBias(length, 1, 1e-6)), 0, 1)
	for _, p := range params {
		if grad, ok := grads[p]; ok {
			grads[p] = c.Mul(grad, factor)
		}
	}
	return c.Mul(length, unit)
}
