package ag

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/training"
)

// ErrDiverged reports that a loss or its gradient stopped being finite.
var ErrDiverged = training.ErrDiverged

// A DPOption configures [DPTrain].
type DPOption func(*dpSettings)

type dpSettings struct {
	iterations int
	maxNorm    float32
	adam       []ggml.OptimizerOption
	report     func(iteration int, loss float64)
}

// DPIterations sets the number of optimizer steps. The default is 10.
func DPIterations(n int) DPOption { return func(s *dpSettings) { s.iterations = n } }

// DPMaxNorm clips the averaged gradient, as [Context.ClipGradNorm] does. The default, 0, does not clip.
func DPMaxNorm(norm float32) DPOption { return func(s *dpSettings) { s.maxNorm = norm } }

// DPAdam configures the optimizer, as in DPAdam(ggml.LearningRate(0.01)).
func DPAdam(opts ...ggml.OptimizerOption) DPOption { return func(s *dpSettings) { s.adam = opts } }

// DPProgress calls report after each iteration, counted from 1, with its mean loss.
func DPProgress(report func(iteration int, loss float64)) DPOption {
	return func(s *dpSettings) { s.report = report }
}

// DPTrain trains one model on several contexts at once, usually one for each
// device. It builds a replica in each with makeModel. In every iteration the
// replicas take the next entries of data, going round when it runs out, and call
// loss concurrently; their gradients are averaged for one step of Adam.
//
// It returns the first context's replica and the mean loss of each iteration.
// If ctx ends early or an iteration fails, as with [ErrDiverged], they are returned
// with the error, as the iteration before left them. Running statistics are not
// shared between replicas. It ports dp_train.
func DPTrain[M Layer, S any](ctx context.Context, contexts []*Context, makeModel func(*Context) M,
	data []S, loss func(c *Context, model M, sample S) *ggml.Tensor, opts ...DPOption,
) (model M, losses []float64, err error) {
	s := dpSettings{iterations: 10}
	for _, opt := range opts {
		if opt != nil {
			opt(&s)
		}
	}
	if ctx == nil || len(contexts) == 0 || len(data) == 0 || makeModel == nil || loss == nil {
		return model, nil, fault.New(ggml.ErrUnsupported, "ag.DPTrain needs ctx, contexts, data, makeModel and loss")
	}
	models := make([]M, len(contexts))
	group := make(replicas, len(contexts))
	for i, c := range contexts {
		if slices.Index(contexts, c) != i {
			return model, nil, fault.New(ggml.ErrOverlap, "ag.DPTrain: context %d is listed twice", i)
		}
		models[i] = makeModel(c)
		group[i] = &replica{c: c, params: models[i].Parameters().Tensors()}
	}
	model = models[0]
	optimizer, err := OptimizerAdam(model.Parameters(), s.adam...)
	if err != nil {
		return model, nil, err
	}
	defer optimizer.Free()

	state := training.NewSnapshot(contexts[0].GGML(), contexts[0].StateOf(model).Tensors())
	defer state.Free()
	step := training.Step{Context: contexts[0].GGML(), Optimizer: optimizer, Params: group[0].params, State: state, MaxNorm: s.maxNorm}
	for iteration := range s.iterations {
		if err := cmp.Or(ctx.Err(), group.broadcast()); err != nil {
			return model, losses, err
		}
		mean, err := group.train(step, func(i int) *ggml.Tensor {
			return loss(contexts[i], models[i], data[(iteration*len(group)+i)%len(data)])
		})
		if err != nil {
			return model, losses, err
		}
		losses = append(losses, mean)
		if s.report != nil {
			s.report(iteration+1, mean)
		}
	}
	return model, losses, nil
}

// replica is one copy of a model, with host copies of its latest loss and gradients.
type replica struct {
	c      *Context
	params []*ggml.Tensor
	loss   float64
	grads  [][]float32 // nil for a parameter that the loss did not reach
}

// keep reads the loss and its gradients, which must be finite.
func (r *replica) keep(loss *ggml.Tensor, grads ggml.Gradients) (err error) {
	r.grads = make([][]float32, len(r.params))
	for i, p := range r.params {
		if grad, ok := grads[p]; ok {
			if r.grads[i], err = grad.GetF32(); err != nil {
				return err
			}
		}
	}
	if r.loss, err = r.c.Item(loss); err != nil {
		return err
	}
	finite, err := training.AllFinite(r.c.GGML(), append(slices.Collect(maps.Values(grads)), loss))
	if err == nil && !finite {
		return ErrDiverged
	}
	return err
}

// replicas is a group whose first member holds the weights that are trained.
type replicas []*replica

// broadcast copies the first replica's weights to the others.
func (group replicas) broadcast() error {
	first := group[0].params
	for i, r := range group[1:] {
		if !slices.EqualFunc(first, r.params, func(a, b *ggml.Tensor) bool { return a != b && a.Shape() == b.Shape() }) {
			return fault.New(ggml.ErrShape, "ag.DPTrain: replica %d must have parameters of its own, shaped like replica 0's", i+1)
		}
		for j, p := range first {
			values, err := p.GetF32()
			if err != nil {
				return err
			}
			if err := r.params[j].SetF32(values); err != nil {
				return err
			}
		}
	}
	return nil
}

// train runs step on the first replica while the others differentiate their
// losses, lets it update with the mean gradients, and returns the mean loss.
func (group replicas) train(step training.Step, lossOf func(replica int) *ggml.Tensor) (mean float64, err error) {
	errs := make([]error, len(group))
	finish := func(i int, loss *ggml.Tensor, grads ggml.Gradients, err error) {
		if err == nil {
			err = group[i].keep(loss, grads)
		}
		if err != nil {
			errs[i] = fmt.Errorf("replica %d: %w", i, err)
		}
	}
	var others sync.WaitGroup
	defer others.Wait() // should the first loss panic
	for i := 1; i < len(group); i++ {
		others.Go(func() {
			loss := lossOf(i)
			grads, err := training.Gradients(loss, group[i].params)
			finish(i, loss, grads, err)
		})
	}

	var loss *ggml.Tensor
	step.Exchange = func(grads ggml.Gradients, failure error) (ggml.Gradients, error) {
		finish(0, loss, grads, failure)
		others.Wait()
		if err := errors.Join(errs...); err != nil {
			return nil, err
		}
		mean, grads = group.average()
		return grads, nil
	}
	err = step.Run(func() (*ggml.Tensor, error) {
		loss = lossOf(0)
		return loss, nil
	})
	return mean, err
}

// average returns the mean loss and the mean gradients, as tensors of the first replica.
func (group replicas) average() (float64, ggml.Gradients) {
	first, share := group[0], 1/float64(len(group))
	mean, grads := 0.0, ggml.Gradients{}
	for _, r := range group {
		mean += share * r.loss
	}
	for j, p := range first.params {
		sum, reached := vector(make([]float32, p.Nelements())), false
		for _, r := range group {
			if r.grads[j] != nil {
				blas32.Axpy(float32(share), vector(r.grads[j]), sum)
				reached = true
			}
		}
		if shape := p.Shape(); reached {
			grads[p] = first.c.Tensor(sum.Data, shape[:]...)
		}
	}
	return mean, grads
}

func vector(data []float32) blas32.Vector { return blas32.Vector{N: len(data), Inc: 1, Data: data} }
