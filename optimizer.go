package ggml

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// Optimizer updates parameters from their gradients, on the devices where they
// live. They are all of one dynamic context, or all of static ones.
type Optimizer struct {
	mu     sync.Mutex
	rule   updateRule
	params []*Tensor
	state  [][]*Tensor // the rule's, for each parameter
	ctx    *Context    // of the state; nil once the optimizer is freed

	// These are nil for parameters of a dynamic context.
	static  *staticState
	scratch *Context // holds the graph of one step
}

// OptimizerOption configures [NewAdam] or [NewSGD].
type OptimizerOption func(*optimizerConfig)

type optimizerConfig struct {
	rate, beta1, beta2, epsilon, decay, momentum float64

	hasBetas, hasEpsilon bool // those options were given
}

// LearningRate sets the step size: 0.001 for Adam and 0.01 for SGD by default.
func LearningRate(rate float64) OptimizerOption { return func(c *optimizerConfig) { c.rate = rate } }

// Betas sets how slowly Adam's first and second moments decay: 0.9 and 0.999 by default.
// SGD has no use for it, and logs a warning: see [SetLogger].
func Betas(beta1, beta2 float64) OptimizerOption {
	return func(c *optimizerConfig) { c.beta1, c.beta2, c.hasBetas = beta1, beta2, true }
}

// Epsilon sets what Adam adds to its denominator: 1e-8 by default.
// SGD has no use for it, and logs a warning: see [SetLogger].
func Epsilon(epsilon float64) OptimizerOption {
	return func(c *optimizerConfig) { c.epsilon, c.hasEpsilon = epsilon, true }
}

// WeightDecay shrinks each parameter by rate × decay of itself at each step, apart from its gradient, as AdamW does.
func WeightDecay(decay float64) OptimizerOption { return func(c *optimizerConfig) { c.decay = decay } }

// Momentum makes SGD step along a velocity, which becomes momentum × velocity + gradient at each step.
// [NewAdam] has no use for it, and logs a warning: see [SetLogger].
func Momentum(momentum float64) OptimizerOption {
	return func(c *optimizerConfig) { c.momentum = momentum }
}

func (c *optimizerConfig) check() error {
	limits := []struct {
		name         string
		value, below float64
	}{
		{"learning rate", c.rate, math.MaxFloat32}, {"epsilon", c.epsilon, math.MaxFloat32}, {"weight decay", c.decay, math.MaxFloat32},
		{"first beta", c.beta1, 1}, {"second beta", c.beta2, 1}, {"momentum", c.momentum, 1},
	}
	for _, l := range limits {
		if inRange := l.value >= 0 && l.value < l.below; !inRange {
			return fault.Invalid(ErrShape, "the %s is %g; it must be at least 0 and below %.3g", l.name, l.value, l.below)
		}
	}
	return nil
}

// adamDefaults is where the options of Adam, and of any Opt, start.
var adamDefaults = optimizerConfig{rate: 1e-3, beta1: 0.9, beta2: 0.999, epsilon: 1e-8}

// updateRule is the arithmetic of a step of Adam or SGD. An Optimizer runs it
// when asked to, and an Opt makes it part of its graph.
type updateRule struct {
	optimizerConfig
	adam  bool
	steps int // taken so far
}

func newAdamRule(config optimizerConfig) updateRule {
	if config.momentum != 0 {
		capi.Warn("ggml: Adam ignores the option Momentum, which is for SGD; its own is the first of Betas")
	}
	return updateRule{optimizerConfig: config, adam: true}
}

func newSGDRule(config optimizerConfig) updateRule {
	if config.hasBetas {
		capi.Warn("ggml: SGD ignores the option Betas, which is for Adam")
	}
	if config.hasEpsilon {
		capi.Warn("ggml: SGD ignores the option Epsilon, which is for Adam")
	}
	return updateRule{optimizerConfig: config}
}

// nStates returns how many tensors the rule keeps for each parameter: Adam's two moments, SGD's velocity, or none.
func (r *updateRule) nStates() int {
	switch {
	case r.adam:
		return 2
	case r.momentum != 0:
		return 1
	}
	return 0
}

func (r *updateRule) setRate(rate float64) error {
	config := r.optimizerConfig
	config.rate = rate
	err := config.check()
	if err == nil {
		r.rate = rate
	}
	return err
}

// settings returns the numbers that ggml's step kernels read, for the next step.
func (r *updateRule) settings() []float32 {
	if !r.adam {
		return []float32{float32(r.rate), float32(r.decay)}
	}
	// The kernel forms 1 - beta in float32, so the corrections must use the same betas.
	beta1, beta2 := float32(r.beta1), float32(r.beta2)
	correction := func(beta float32) float32 { return float32(1 / (1 - math.Pow(float64(beta), float64(r.steps+1)))) }
	return []float32{float32(r.rate), beta1, beta2, float32(r.epsilon), float32(r.decay), correction(beta1), correction(beta2)}
}

// build returns the node that updates param and its state in place, in the locked context c.
func (r *updateRule) build(c *Context, param, grad *node, state []*Tensor, settings *node) (*node, error) {
	if grad.desc.Ne != param.desc.Ne {
		return nil, fault.New(ErrShape, "the gradient %v does not match the parameter %v", &grad.desc, &param.desc)
	}
	if r.adam {
		return c.buildHidden(ops.FnOptStepAdamW, ops.Args{}, param, grad, state[0].current(), state[1].current(), settings)
	}
	if len(state) > 0 {
		decayed, err := c.buildHidden(ops.FnScaleInplace, ops.Args{Floats: [6]float32{float32(r.momentum)}}, state[0].current())
		if err != nil {
			return nil, err
		}
		if grad, err = c.buildHidden(ops.FnAddInplace, ops.Args{}, decayed, grad); err != nil {
			return nil, err
		}
	}
	return c.buildHidden(ops.FnOptStepSGD, ops.Args{}, param, grad, settings)
}

// NewAdam returns the Adam optimizer of Kingma and Ba over tensors marked with [Tensor.SetParam].
// It ignores [Momentum], with a warning in the log.
func NewAdam(params []*Tensor, opts ...OptimizerOption) (*Optimizer, error) {
	return newOptimizer(newAdamRule(configure(adamDefaults, opts)), params)
}

// NewSGD returns stochastic gradient descent over tensors marked with [Tensor.SetParam].
// It ignores [Betas] and [Epsilon], with a warning in the log.
func NewSGD(params []*Tensor, opts ...OptimizerOption) (*Optimizer, error) {
	return newOptimizer(newSGDRule(configure(optimizerConfig{rate: 1e-2}, opts)), params)
}

func newOptimizer(rule updateRule, params []*Tensor) (*Optimizer, error) {
	o := &Optimizer{rule: rule}
	if err := rule.check(); err != nil {
		return nil, newError(err)
	}
	if len(params) == 0 {
		return nil, newError(fault.Invalid(ErrShape, "there are no parameters"))
	}
	for _, p := range params {
		err := p.locked(func() error {
			if p.flags&capi.FlagParam == 0 {
				return fault.New(ErrNoGradient, "the tensor is not a parameter; call SetParam first")
			}
			return params[0].ctx.checkOperand(p)
		})
		if err != nil {
			return nil, newError(err, p)
		}
		if !slices.Contains(o.params, p) { // a shared parameter takes one step
			o.params = append(o.params, p)
		}
	}
	if o.ctx = params[0].ctx; o.ctx.dyn == nil {
		o.static, o.scratch = newStaticState(), newUnbounded()
		o.ctx = o.static.ctx
	}
	o.state = make([][]*Tensor, len(o.params))
	for i, p := range o.params {
		for range rule.nStates() {
			o.state[i] = append(o.state[i], o.ctx.DupTensor(p))
		}
	}
	if err := o.followParams(); err != nil {
		o.Free()
		return nil, newError(err)
	}
	return o, nil
}

// followParams keeps each parameter's state on that parameter's device.
func (o *Optimizer) followParams() error {
	for i, p := range o.params {
		home, err := o.homeOf(p)
		if err != nil {
			return err
		}
		for _, s := range o.state[i] {
			if o.static == nil || s.Device() != home.GetDevice() {
				if err := s.Place(home); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (o *Optimizer) homeOf(p *Tensor) (home *Backend, err error) {
	if o.static != nil {
		return o.static.backendFor(p)
	}
	err = p.locked(func() error {
		home = p.home
		return nil
	})
	return home, err
}

func (o *Optimizer) locked(f func() error) error {
	if o == nil {
		return errNil("optimizer")
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ctx == nil {
		return fault.New(ErrFreed, "the optimizer was freed")
	}
	return f()
}

// Free releases the optimizer's state.
func (o *Optimizer) Free() {
	_ = o.locked(func() error {
		for _, s := range slices.Concat(o.state...) {
			s.Free()
		}
		if o.static != nil {
			o.scratch.Free()
			o.static.free()
		}
		o.ctx = nil
		return nil
	})
}

// Step updates each parameter of a dynamic context that has a [Tensor.Grad].
// It does not clear the gradients: see [Optimizer.ZeroGrad].
func (o *Optimizer) Step() error {
	return newError(o.locked(func() error {
		if o.static != nil {
			return fault.New(ErrUnsupported, "only a dynamic context accumulates gradients; use StepWith")
		}
		return o.step(func(p *Tensor) (*node, error) { return p.accumulated(), nil })
	}))
}

// StepWith updates the parameters that are in grads. In a static context the gradients must have been computed.
func (o *Optimizer) StepWith(grads Gradients) error {
	return newError(o.locked(func() error {
		return o.step(func(p *Tensor) (*node, error) {
			g, ok := grads[p]
			if !ok {
				return nil, nil
			}
			if err := p.ctx.checkOperand(g); err != nil {
				return nil, err
			}
			return g.current(), nil
		})
	}))
}

// change is the in-place nodes of one step on one device, and the tensors that they write.
type change struct {
	home    *Backend
	writers []*node
	written []*Tensor
}

func (o *Optimizer) step(gradOf func(*Tensor) (*node, error)) error {
	if err := o.followParams(); err != nil {
		return err
	}
	var err error
	if o.static != nil {
		err = o.stepStatic(gradOf)
	} else {
		err = o.ctx.locked(func() error {
			changes, err := o.plan(o.ctx, gradOf, func(p *Tensor) (*Backend, error) { return p.home, p.check() })
			for _, ch := range changes {
				if err == nil {
					err = o.ctx.dyn.update(ch.writers, ch.written)
				}
			}
			return err
		})
	}
	if err == nil {
		o.rule.steps++
	}
	return err
}

func (o *Optimizer) stepStatic(gradOf func(*Tensor) (*node, error)) error {
	c := o.scratch
	if err := c.Reset(); err != nil {
		return err
	}
	// Only the optimizer, which is locked, can reach this context.
	changes, err := o.plan(c, gradOf, o.static.backendFor)
	if err != nil {
		return err
	}
	// No device starts until all are ready, so that a lack of memory changes nothing.
	graphs := make([]*Graph, len(changes))
	for i, ch := range changes {
		g, err := c.newGraph(ch.writers, func(n *node) bool { return n.ctx != c })
		if err != nil {
			return err
		}
		for _, n := range g.tensors {
			if n.ctx == c && n.root == n && n.constant == nil { // a contiguous copy of a gradient
				if err := n.moveTo(ch.home.memory); err != nil {
					return err
				}
			}
		}
		graphs[i] = g
	}
	for i, ch := range changes {
		if err := ch.home.compute(context.Background(), graphs[i], true); err != nil {
			return err
		}
	}
	return nil
}

// plan builds the nodes of a step in the locked context c.
func (o *Optimizer) plan(c *Context, gradOf func(*Tensor) (*node, error), homeOf func(*Tensor) (*Backend, error)) ([]*change, error) {
	settings, err := c.constantNode(capi.F32, bytesOf(o.rule.settings()))
	if err != nil {
		return nil, err
	}
	grads, err := o.gather(c, gradOf)
	if err != nil {
		return nil, err
	}
	var changes []*change
	for i, p := range o.params {
		home, err := homeOf(p)
		if err != nil {
			return nil, err
		}
		if grads[i] == nil {
			continue
		}
		writer, err := o.rule.build(c, p.current(), grads[i], o.state[i], settings)
		if err != nil {
			return nil, err
		}
		at := slices.IndexFunc(changes, func(ch *change) bool { return ch.home.device == home.device })
		if at < 0 {
			at, changes = len(changes), append(changes, &change{home: home})
		}
		changes[at].writers = append(changes[at].writers, writer)
		changes[at].written = append(append(changes[at].written, p), o.state[i]...)
	}
	return changes, nil
}

// gather returns the gradient of each parameter, or nil. One that is itself a parameter is copied before the step changes it.
func (o *Optimizer) gather(c *Context, gradOf func(*Tensor) (*node, error)) ([]*node, error) {
	grads := make([]*node, len(o.params))
	for i, p := range o.params {
		g, err := gradOf(p)
		if g != nil && g.root.isLeaf() && slices.Contains(o.params, g.root.handle) {
			g, err = c.buildHidden(ops.FnCont, ops.Args{}, g)
		}
		if err != nil {
			return nil, err
		}
		grads[i] = g
	}
	return grads, nil
}

// ZeroGrad calls [Tensor.ZeroGrad] on each parameter.
func (o *Optimizer) ZeroGrad() {
	_ = o.locked(func() error {
		for _, p := range o.params {
			p.ZeroGrad()
		}
		return nil
	})
}

// LR returns the learning rate.
func (o *Optimizer) LR() (rate float64) {
	_ = o.locked(func() error { rate = o.rule.rate; return nil })
	return rate
}

// SetLR sets the learning rate of the steps to come.
func (o *Optimizer) SetLR(rate float64) error {
	return newError(o.locked(func() error { return o.rule.setRate(rate) }))
}

// Steps returns the number of steps taken, on which Adam's bias correction depends.
func (o *Optimizer) Steps() (n int) {
	_ = o.locked(func() error { n = o.rule.steps; return nil })
	return n
}

// SetSteps sets the number of steps taken, to resume training.
func (o *Optimizer) SetSteps(n int) error {
	return newError(o.locked(func() error {
		if n < 0 {
			return fault.Invalid(ErrShape, "the number of steps cannot be %d", n)
		}
		o.rule.steps = n
		return nil
	}))
}

// State returns the tensors to save and restore to resume training: for each
// parameter in turn, Adam's first and second moments, or SGD's velocity if it has momentum.
func (o *Optimizer) State() (state []*Tensor) {
	_ = o.locked(func() error { state = slices.Concat(o.state...); return nil })
	return state
}

// staticState holds what training remembers about the parameters of static
// contexts, and the backends that put it beside them.
type staticState struct {
	ctx      *Context
	backends map[*Device]*Backend
}

// newUnbounded returns a NoAlloc context that is never full.
func newUnbounded() *Context {
	c := &Context{size: capi.MaxBytes, noAlloc: true}
	c.gen.Store(1)
	return c
}

func newStaticState() *staticState { return &staticState{newUnbounded(), make(map[*Device]*Backend)} }

func (s *staticState) free() {
	s.ctx.Free()
	for _, b := range s.backends {
		b.Free()
	}
}

// backendFor returns a backend on the device that holds p.
func (s *staticState) backendFor(p *Tensor) (*Backend, error) {
	var device *Device
	err := p.withMemory(modeRead, func(_ *node, mem capi.Mem) error {
		if device = deviceHandle(capi.CPUDevice()); !mem.Host {
			device = deviceHandle(mem.Buffer.Type().Device())
		}
		return nil
	})
	if err == nil && s.backends[device] == nil {
		s.backends[device], err = device.Init("")
	}
	return s.backends[device], err
}
