package ggml

import (
	"cmp"
	"context"
	"strconv"
	"sync"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/fit"
)

// OptLossType is the loss that an [Opt] minimises.
type OptLossType int

// The losses (ggml_opt_loss_type_mean, ggml_opt_loss_type_sum,
// ggml_opt_loss_type_cross_entropy, ggml_opt_loss_type_mse, ggml_opt_loss_type_weighted_mse).
const (
	OptLossTypeMean         OptLossType = iota // of the outputs, for a model that computes its own loss
	OptLossTypeSum                             // of the outputs, likewise
	OptLossTypeCrossEntropy                    // between the softmax of each row of outputs and the labels
	OptLossTypeMSE                             // the mean squared difference from the labels
	OptLossTypeWeightedMSE                     // likewise, with each datapoint's squares times its entry of [OptDataset.Weights]
)

func (l OptLossType) hasLabels() bool { return l != OptLossTypeMean && l != OptLossTypeSum }

// OptOptimizerType is the update rule of an [Opt].
type OptOptimizerType int

// The update rules (ggml_opt_optimizer_type_adamw, ggml_opt_optimizer_type_sgd).
const (
	OptOptimizerTypeAdamW OptOptimizerType = iota
	OptOptimizerTypeSGD
)

// String returns "adamw" or "sgd" (ggml_opt_optimizer_name).
func (t OptOptimizerType) String() string {
	switch t {
	case OptOptimizerTypeAdamW:
		return "adamw"
	case OptOptimizerTypeSGD:
		return "sgd"
	}
	return "OptOptimizerType(" + strconv.Itoa(int(t)) + ")"
}

// OptBuildType says how far an evaluation goes. The numbers are ggml's.
type OptBuildType int

// Each kind of evaluation includes those before it.
const (
	OptBuildTypeForward OptBuildType = 10 // the outputs and the loss
	OptBuildTypeGrad    OptBuildType = 20 // adding to the accumulated gradients
	OptBuildTypeOpt     OptBuildType = 30 // updating the parameters
)

// OptParams describes an [Opt].
type OptParams struct {
	LossType  OptLossType
	BuildType OptBuildType // the furthest that its evaluations go
	OptPeriod int          // batches to an update
	Optimizer OptOptimizerType
	LR        float64
}

// OptDefaultParams returns the usual settings for a loss (ggml_opt_default_params).
func OptDefaultParams(lossType OptLossType) OptParams {
	return OptParams{LossType: lossType, BuildType: OptBuildTypeOpt, OptPeriod: 1, LR: optDefaults().rate}
}

// OptOption configures an [Opt]. Every [OptimizerOption], such as [LearningRate], is one.
// The learning rate starts at 0.001 for both update rules, as in ggml.
type OptOption interface{ applyToOpt(*optConfig) }

type optConfig struct {
	optimizerConfig
	seed uint32
}

func optDefaults() optConfig {
	return optConfig{adamDefaults, fit.DefaultSeed}
}

func (option OptimizerOption) applyToOpt(c *optConfig) {
	if option != nil {
		option(&c.optimizerConfig)
	}
}

type optSeed uint32

func (seed optSeed) applyToOpt(c *optConfig) { c.seed = uint32(seed) }

// OptSeed chooses the order in which datasets are shuffled. Without it they
// are shuffled as in ggmlR.
func OptSeed(seed uint32) OptOption { return optSeed(seed) }

// Opt trains the parameters of a static graph, batch by batch, on a scheduler.
// It adds the loss, the gradients and the updates to the model's graph, and
// keeps their state beside the parameters.
type Opt struct {
	mu        sync.Mutex
	sched     *Sched // nil once freed
	lossType  OptLossType
	optimizer OptOptimizerType
	period    int
	static    bool
	rule      updateRule
	shuffler  *fit.Shuffler

	nodes *Context // the ops of model
	model *optModel
	feed  *optFeed
	state map[*node]optParamState
	store *staticState // holds the tensors of state

	ready       OptBuildType // what Alloc has prepared, or 0
	accumulated int          // batches since the last update
}

// OptInit returns an Opt that updates after every period batches (ggml_opt_init,
// ggml_opt_init_for_fit).
//
// The model is the ops in c that lead from inputs to outputs, and its parameters
// are the tensors marked with SetParam, which must have memory. The last axis
// of inputs and outputs counts the datapoints of a batch. For a model that is
// built anew for each batch, leave all three nil and use [Opt.PrepareAlloc].
func OptInit(s *Sched, lossType OptLossType, optimizer OptOptimizerType, period int,
	c *Context, inputs, outputs *Tensor, opts ...OptOption,
) (*Opt, error) {
	config := optDefaults()
	for _, option := range opts {
		if option != nil {
			option.applyToOpt(&config)
		}
	}
	o := &Opt{
		sched: s, lossType: lossType, optimizer: optimizer, period: period,
		static:   c != nil || inputs != nil || outputs != nil,
		shuffler: fit.NewShuffler(config.seed), nodes: newUnbounded(), state: make(map[*node]optParamState), store: newStaticState(),
	}
	if err := o.open(config.optimizerConfig, c, inputs, outputs); err != nil {
		o.release()
		return nil, newError(err)
	}
	return o, nil
}

func (o *Opt) open(config optimizerConfig, c *Context, inputs, outputs *Tensor) error {
	switch {
	case o.lossType < OptLossTypeMean || o.lossType > OptLossTypeWeightedMSE:
		return fault.New(ErrUnsupported, "%d is not a loss type", o.lossType)
	case o.optimizer != OptOptimizerTypeAdamW && o.optimizer != OptOptimizerTypeSGD:
		return fault.New(ErrUnsupported, "%d is not an optimizer type", o.optimizer)
	case o.optimizer == OptOptimizerTypeAdamW && config.momentum != 0:
		return fault.New(ErrUnsupported, "Momentum is for SGD; AdamW takes Betas")
	case o.period < 1:
		return fault.Invalid(ErrShape, "the period is %d and must be at least 1", o.period)
	case o.optimizer == OptOptimizerTypeAdamW:
		o.rule = newAdamRule(config)
	default:
		o.rule = newSGDRule(config)
	}
	if err := cmp.Or(o.sched.check(), o.rule.check()); err != nil || !o.static {
		return err
	}
	if err := o.setModel(c, nil, inputs, outputs); err != nil {
		return err
	}
	return o.addBackward()
}

// Err returns ErrFreed if the Opt can no longer be used, and otherwise nil.
func (o *Opt) Err() error { return newError(o.locked(func() error { return o.sched.check() })) }

// locked calls f with the live Opt locked.
func (o *Opt) locked(f func() error) error {
	if o == nil {
		return errNil("Opt")
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sched == nil {
		return fault.New(ErrFreed, "the Opt was freed")
	}
	return f()
}

// Free releases the Opt's graphs and state (ggml_opt_free). The parameters keep their values.
func (o *Opt) Free() { _ = o.locked(func() error { o.release(); return nil }) }

func (o *Opt) release() {
	o.nodes.Free()
	o.feed.free()
	o.store.free()
	o.sched, o.model = nil, nil
}

// Reset drops the gradients accumulated since the last update (ggml_opt_reset).
// With optimizer, it also clears the moments and the count of steps.
func (o *Opt) Reset(optimizer bool) error {
	return newError(o.locked(func() error {
		o.accumulated, o.ready = 0, 0
		if optimizer {
			o.rule.steps = 0
		}
		return o.clearState(optimizer)
	}))
}

// StaticGraphs reports whether the model was given to OptInit (ggml_opt_static_graphs).
func (o *Opt) StaticGraphs() bool { return o != nil && o.static }

// OptimizerType returns the update rule (ggml_opt_context_optimizer_type).
func (o *Opt) OptimizerType() OptOptimizerType {
	if o == nil {
		return OptOptimizerTypeAdamW
	}
	return o.optimizer
}

// LR returns the learning rate, or 0 once the Opt is freed (ggml_opt_get_lr).
func (o *Opt) LR() (lr float64) {
	_ = o.locked(func() error { lr = o.rule.rate; return nil })
	return lr
}

// SetLR sets the learning rate of the updates to come (ggml_opt_set_lr).
func (o *Opt) SetLR(lr float64) error {
	return newError(o.locked(func() error { return o.rule.setRate(lr) }))
}

// tensor returns a tensor of the model, nil if there is no model yet, or an error-carrying one.
func (o *Opt) tensor(of func(*optModel) *Tensor) (t *Tensor) {
	if err := o.locked(func() error {
		if o.model != nil {
			t = of(o.model)
		}
		return nil
	}); err != nil {
		return &Tensor{err: newError(err)}
	}
	return t
}

// Inputs returns the model's inputs (ggml_opt_inputs). Like the other tensors
// of an Opt, it is nil while there is no model.
func (o *Opt) Inputs() *Tensor { return o.tensor(func(m *optModel) *Tensor { return m.inputs }) }

// Outputs returns the model's outputs, which can be read after Eval (ggml_opt_outputs).
func (o *Opt) Outputs() *Tensor { return o.tensor(func(m *optModel) *Tensor { return m.outputs }) }

// Labels returns the F32 tensor, shaped like the outputs, to set before Eval
// (ggml_opt_labels). It is nil for a loss without labels.
func (o *Opt) Labels() *Tensor { return o.tensor(func(*optModel) *Tensor { return o.feed.labels }) }

// LossWeights returns the weights of [OptLossTypeWeightedMSE], or nil for another loss: one for each row of
// the outputs, or for each element of their only row. They start as ones. A pass over a dataset
// sets them for each batch; a loop around [Opt.Eval] sets them as it does the labels.
func (o *Opt) LossWeights() *Tensor {
	return o.tensor(func(*optModel) *Tensor { return o.feed.lossWeights })
}

// Loss returns the last batch's loss (ggml_opt_loss). A mean is divided by the period.
func (o *Opt) Loss() *Tensor { return o.tensor(func(m *optModel) *Tensor { return m.loss }) }

// Pred returns the I32 class predicted for each row of outputs, or nil unless the
// loss is cross-entropy (ggml_opt_pred). Of a tie it takes the last, as [Context.Argmax] does.
func (o *Opt) Pred() *Tensor { return o.tensor(func(m *optModel) *Tensor { return m.pred }) }

// Ncorrect returns the I64 count of right predictions in the last batch, or nil
// unless the loss is cross-entropy (ggml_opt_ncorrect).
func (o *Opt) Ncorrect() *Tensor { return o.tensor(func(m *optModel) *Tensor { return m.nCorrect }) }

// GradAcc returns the gradient that a parameter has accumulated in this period
// (ggml_opt_grad_acc). It is nil for other tensors, and with a period of 1.
func (o *Opt) GradAcc(param *Tensor) *Tensor {
	if err := param.check(); err != nil {
		return &Tensor{err: newError(err)}
	}
	return o.tensor(func(*optModel) *Tensor { return o.state[param.node].sum })
}

// PrepareAlloc gives an Opt without static graphs the model for the next batch
// (ggml_opt_prepare_alloc). The graph g, which may be nil, is computed with it.
// The moments belong to the parameters, and carry over from model to model.
func (o *Opt) PrepareAlloc(c *Context, g *Graph, inputs, outputs *Tensor) error {
	return newError(o.locked(func() error {
		if o.static {
			return fault.New(ErrUnsupported, "this Opt has static graphs")
		}
		return o.setModel(c, g, inputs, outputs)
	}))
}

// Alloc gets the next batch's graph ready (ggml_opt_alloc): with backward it
// trains, and otherwise it only evaluates. Set the inputs and labels, then call [Opt.Eval].
func (o *Opt) Alloc(backward bool) error {
	return newError(o.locked(func() error { return o.alloc(backward, false) }))
}

// alloc is Alloc, but with update it ends the period early.
func (o *Opt) alloc(backward, update bool) error {
	o.ready = 0
	if o.model == nil {
		return fault.New(ErrNotComputed, "there is no model; call PrepareAlloc first")
	}
	build := OptBuildTypeForward
	if backward {
		if err := o.addBackward(); err != nil {
			return err
		}
		if build = OptBuildTypeGrad; update || o.accumulated+1 == o.period {
			build = OptBuildTypeOpt
		}
	}
	if backward && o.accumulated == 0 {
		if err := o.clearState(false); err != nil {
			return err
		}
	}
	if err := o.sched.AllocGraph(o.model.graphs[build]); err != nil {
		return err
	}
	o.ready = build
	return nil
}

// Eval runs the batch that [Opt.Alloc] got ready, and adds its loss and
// predictions to result unless that is nil (ggml_opt_eval). Without a result a GPU
// only queues the batch, and a fault of the device is reported by whatever next waits for it.
func (o *Opt) Eval(result *OptResult) error {
	return newError(o.locked(func() error {
		if o.ready == 0 {
			return fault.New(ErrNotComputed, "no batch is ready; call Alloc before each Eval")
		}
		size := o.model.batchSize()
		return o.eval(context.Background(), result, size, fit.Batch{Len: size, Share: 1 / float64(o.period)})
	}))
}

// eval runs the ready graph, whose first batch.Len of size datapoints count.
func (o *Opt) eval(ctx context.Context, result *OptResult, size int, batch fit.Batch) error {
	build := o.ready
	o.ready = 0
	weight := 1.0
	if o.lossType != OptLossTypeSum {
		weight = batch.Share * float64(size) / float64(batch.Len)
	}
	if err := cmp.Or(ctx.Err(), result.admit(o.lossType), o.feed.weigh(weight, batch.Len, size)); err != nil {
		return err
	}
	if build == OptBuildTypeOpt {
		if err := o.sched.backends[0].TensorSetAsync(o.feed.settings, o.rule.settings(), 0); err != nil {
			return err
		}
	}
	// A batch is not cancelled midway, which would update only some parameters.
	if err := o.sched.GraphComputeAsync(o.model.graphs[build]); err != nil {
		return err
	}
	switch build {
	case OptBuildTypeOpt:
		o.rule.steps++
		o.accumulated = 0
	case OptBuildTypeGrad:
		o.accumulated++
	case OptBuildTypeForward:
	}
	if result == nil {
		return nil
	}
	return o.report(result, size, batch)
}

// report reads the last batch's loss and predictions into result.
func (o *Opt) report(result *OptResult, size int, batch fit.Batch) error {
	m := o.model
	var loss [1]float32
	if err := m.loss.ReadF32(loss[:]); err != nil {
		return err
	}
	divisor := batch.Share
	if o.lossType == OptLossTypeSum {
		divisor = float64(batch.Len)
	}
	var pred, want []int32
	if m.pred != nil {
		rows := m.pred.Nelements() / size * batch.Len
		pred, want = make([]int32, rows), make([]int32, rows)
		if err := cmp.Or(m.pred.GetData(pred, 0), m.want.GetData(want, 0)); err != nil {
			return err
		}
	}
	result.add(float64(loss[0])/divisor, batch.Len, pred, want)
	return nil
}
