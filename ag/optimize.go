package ag

import (
	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/fit"
	"github.com/ggml/ggml/internal/training"
)

// Backward returns the gradient of a one-element loss for each parameter it
// depends on, and adds it to that parameter's Grad. It ports backward.
func (c *Context) Backward(loss *ggml.Tensor) (ggml.Gradients, error) { return loss.Backward() }

// WithGradTape runs a forward pass and returns its loss with the gradients. It
// ports with_grad_tape and the call of backward that follows it.
func (c *Context) WithGradTape(forward func() *ggml.Tensor) (*ggml.Tensor, ggml.Gradients, error) {
	if forward == nil {
		return nil, nil, fault.Invalid(ggml.ErrUnsupported, "ag.WithGradTape: the function is nil")
	}
	loss := forward()
	grads, err := c.Backward(loss)
	return loss, grads, err
}

// OptimizerAdam returns Adam for the parameters. The defaults are a rate of
// 0.001, betas of 0.9 and 0.999 and an epsilon of 1e-8. It ports optimizer_adam.
func OptimizerAdam(params Params, opts ...ggml.OptimizerOption) (*ggml.Optimizer, error) {
	return ggml.NewAdam(params.Tensors(), opts...)
}

// OptimizerSGD returns gradient descent for the parameters. The defaults are a
// rate of 0.01 and no momentum. It ports optimizer_sgd.
func OptimizerSGD(params Params, opts ...ggml.OptimizerOption) (*ggml.Optimizer, error) {
	return ggml.NewSGD(params.Tensors(), opts...)
}

// ClipGradNorm scales down the entries of grads that belong to params, so that
// together they have a Euclidean norm of at most maxNorm. Pass grads to the
// optimizer's StepWith afterwards: each parameter's Grad stays as it was.
// The result is the norm before clipping. Nothing waits for the device unless
// it is read. It ports clip_grad_norm.
func (c *Context) ClipGradNorm(params Params, grads ggml.Gradients, maxNorm float32) *ggml.Tensor {
	return training.Clip(c.GGML(), params.Tensors(), grads, maxNorm)
}

// LRScheduler changes an optimizer's learning rate as training goes on.
type LRScheduler struct {
	optimizer *ggml.Optimizer
	steps     int
	rate      func(step int) float64 // the rate for a step, counted from 1
}

// LRSchedulerStep multiplies the rate by gamma at every stepSize-th call of
// Step. It ports lr_scheduler_step.
func LRSchedulerStep(optimizer *ggml.Optimizer, stepSize int, gamma float64) (*LRScheduler, error) {
	if optimizer == nil || stepSize < 1 || !(gamma > 0) {
		return nil, fault.Invalid(ggml.ErrUnsupported,
			"ag.LRSchedulerStep needs an optimizer, and a positive step size and gamma; it got %d and %v", stepSize, gamma)
	}
	return &LRScheduler{optimizer: optimizer, rate: func(step int) float64 {
		return fit.StepDecay(optimizer.LR(), gamma, stepSize, step-1, step)
	}}, nil
}

// LRSchedulerCosine lowers the rate along half a cosine, from its present value
// towards minRate, over period calls of Step. Then it starts again if restart is
// set, and otherwise keeps the last rate. It ports lr_scheduler_cosine.
func LRSchedulerCosine(optimizer *ggml.Optimizer, period int, minRate float64, restart bool) (*LRScheduler, error) {
	if optimizer == nil || period < 1 || !(minRate >= 0) {
		return nil, fault.Invalid(ggml.ErrUnsupported,
			"ag.LRSchedulerCosine needs an optimizer, a positive period and a rate of 0 or more; it got %d and %v", period, minRate)
	}
	maxRate := optimizer.LR()
	return &LRScheduler{optimizer: optimizer, rate: func(step int) float64 {
		elapsed := min(step-1, period-1)
		if restart {
			elapsed = (step - 1) % period
		}
		return fit.Cosine(maxRate, minRate, float64(elapsed)/float64(period))
	}}, nil
}

// Step advances the schedule, usually once an epoch, and returns the rate that it set.
func (s *LRScheduler) Step() (float64, error) {
	if s == nil || s.rate == nil {
		return 0, fault.Invalid(ggml.ErrFreed, "ag.LRScheduler.Step: the scheduler was not made by a constructor")
	}
	rate := s.rate(s.steps + 1)
	err := s.optimizer.SetLR(rate)
	if err == nil {
		s.steps++
	}
	return rate, err
}
