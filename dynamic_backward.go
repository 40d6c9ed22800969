package ggml

import (
	"cmp"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// Gradients maps parameters to their gradients.
type Gradients map[*Tensor]*Tensor

// Detach returns a view of t through which no gradient flows.
func (c *Context) Detach(t *Tensor) *Tensor {
	v := c.apply(ops.FnViewTensor, ops.Args{}, t)
	_ = v.locked(func() error {
		v.detached = true
		v.stopGradient()
		return nil
	})
	return v
}

// Backward computes the gradients of a scalar in a dynamic context, with
// respect to the given parameters or, if there are none, to all that it depends
// on. It returns them, and adds each to its parameter's [Tensor.Grad].
func (t *Tensor) Backward(params ...*Tensor) (Gradients, error) {
	grads, err := t.backward(params)
	return grads, newError(err, t)
}

func (t *Tensor) backward(params []*Tensor) (Gradients, error) {
	loss, err := t.resolve()
	if err != nil {
		return nil, err
	}
	d := t.ctx.dyn
	switch {
	case d == nil:
		return nil, fault.New(ErrUnsupported, "Backward needs a dynamic context; in a static one, use Grad")
	case loss.desc.Len() != 1:
		return nil, fault.New(ErrShape, "the loss must be one number; call Sum first")
	}
	for _, p := range params {
		if err := t.ctx.checkOperand(p); err != nil {
			return nil, err
		}
	}
	pass, done, err := d.beginWalk(loss, false)
	if err != nil {
		return nil, err
	}
	defer done()

	var versions []*node
	wanted := make(map[*node]bool)
	for _, n := range pass {
		if n.variable != nil && (len(params) == 0 || slices.Contains(params, n.variable)) {
			versions, wanted[n] = append(versions, n), true
		}
	}
	if len(versions) == 0 {
		return nil, fault.New(ErrNoGradient, "the loss depends on no parameter; call SetParam before using one")
	}
	byVersion, err := d.standIn.gradients(loss, func(n *node) bool { return wanted[n] })
	if err != nil {
		return nil, err
	}
	var grads Gradients
	err = t.locked(func() (err error) {
		grads, err = d.finishBackward(loss, pass, versions, byVersion)
		return err
	})
	return grads, err
}

// beginWalk lists the ancestors of loss that a gradient can reach, oldest
// first, and keeps their links whole until done is called. Unless all is set,
// those are the ones that depend on a parameter.
func (d *dynamic) beginWalk(loss *node, all bool) (pass []*node, done func(), err error) {
	err = d.ctx.locked(func() error {
		seen := map[*node]bool{loss: true}
		pass = []*node{loss}
		for i := 0; i < len(pass); i++ {
			n := pass[i]
			switch {
			case n.detached:
				continue
			case n.basis == onOverwritten && n.tracked():
				return fault.New(ErrStale, "a parameter has been updated since the loss was computed; compute it again, or call Detach on what is carried over")
			case n.opaque() && (n.tracked() || all):
				return fault.New(ErrNoGradient, "the loss depends on a tensor that was changed in place through a view; use Set, Acc or Concat")
			case n.recipe == recipeForgotten && all:
				return fault.New(ErrNoGradient, "a result that depends on no parameter forgets its operands when it is read; call SetParam first")
			}
			for _, in := range n.in {
				if in != nil && (in.tracked() || all) && !seen[in] {
					seen[in], pass = true, append(pass, in)
				}
			}
		}
		sortBySerial(pass)
		d.walkers++
		return nil
	})
	return pass, d.endWalk, err
}

func (d *dynamic) endWalk() {
	_ = d.ctx.locked(func() error {
		if d.walkers--; d.walkers == 0 {
			for _, n := range d.toCut {
				d.cut(n)
			}
			d.toCut = nil
		}
		return nil
	})
}

// beginGrad readies the context of loss for differentiating it with respect to wrt, until done is called.
func beginGrad(loss *node, wrt []*node) (done func(), err error) {
	d := loss.ctx.dyn
	if d == nil {
		return func() {}, nil
	}
	pass, done, err := d.beginWalk(loss, slices.ContainsFunc(wrt, func(n *node) bool { return !n.tracked() }))
	if err != nil {
		return nil, err
	}
	unreached := slices.DeleteFunc(slices.Clone(wrt), func(n *node) bool {
		_, found := searchBySerial(pass, n)
		return found
	})
	if err := cmp.Or(checkNotReplaced(loss, unreached), checkNotSkipped(pass, wrt)); err != nil {
		done()
		return nil, err
	}
	return done, nil
}

// checkNotSkipped refuses the gradient of a view that a shortcut may have passed over.
func checkNotSkipped(pass, wrt []*node) error {
	for _, v := range wrt {
		if v.isView() && slices.ContainsFunc(pass, func(n *node) bool { return n.flow&flowShortcut != 0 && n.root == v.root && n != v }) {
			return fault.New(ErrNoGradient, "the tensor is one of more than %d views of each other; ask for the gradient of what they show", maxViewChain)
		}
	}
	return nil
}

// checkNotReplaced refuses a gradient of zero for tensors of which loss has read an earlier value.
func checkNotReplaced(loss *node, unreached []*node) error {
	if len(unreached) == 0 {
		return nil
	}
	var behind lowering
	if err := behind.collect([]*node{loss}, func(n *node) bool { return n.recipe == recipeForgotten }); err != nil {
		return err
	}
	for _, now := range unreached {
		if slices.ContainsFunc(behind.tensors, func(n *node) bool { return n != now && n.handle == now.handle }) {
			return fault.New(ErrStale, "the tensor has been set, placed or made a parameter since the loss was computed; compute it again")
		}
	}
	return nil
}

// finishBackward computes the loss and the gradients of the parameters' versions, and accumulates them.
func (d *dynamic) finishBackward(loss *node, pass, versions []*node, byVersion map[*node]*Tensor) (Gradients, error) {
	var params []*Tensor
	values := make(map[*Tensor]*node, len(versions))
	for _, v := range versions {
		g := byVersion[v]
		if g == nil {
			continue
		}
		if err := g.check(); err != nil {
			return nil, err
		}
		p := v.variable
		if values[p] == nil {
			params = append(params, p)
		}
		var err error
		if values[p], err = d.sum(values[p], g.current()); err != nil {
			return nil, err
		}
	}

	targets := []*node{loss.root}
	totals := make([]*node, len(params))
	for i, p := range params {
		var err error
		if totals[i], err = d.sum(p.accumulated(), values[p]); err != nil {
			return nil, err
		}
		targets = append(targets, values[p], totals[i])
	}
	targets = append(targets, d.evictedFrom(pass)...)
	if err := d.evaluate(request{targets: targets, ticks: readTicks, flush: true, pass: pass}); err != nil {
		return nil, err
	}
	grads := make(Gradients, len(params))
	for i, p := range params {
		if totals[i] != values[p] {
			totals[i].stopGradient()
			d.cut(totals[i])
		}
		p.setGrad(totals[i])
		grads[p] = d.ctx.wrap(values[p])
	}
	return grads, nil
}

// evictedFrom returns the results of a backward pass that were computed and have lost
// their blocks. The gradients may not need them, but the user can read them after the update.
func (d *dynamic) evictedFrom(pass []*node) (evicted []*node) {
	for _, n := range pass {
		if n.root == n && n.audience == forUser && n.recipe == recipeTried && !n.available() {
			evicted = append(evicted, n)
		}
	}
	if len(evicted) == 0 {
		return nil
	}
	return d.computable(evicted)
}

// sum returns a result that holds a + b, where a may be nil.
func (d *dynamic) sum(a, b *node) (*node, error) {
	switch {
	case a != nil:
		return d.ctx.buildHidden(ops.FnAdd, ops.Args{}, a, b)
	case b.root != b || b.isLeaf():
		return d.ctx.buildHidden(ops.FnCont, ops.Args{}, b)
	}
	return b, nil
}

// setGrad gives the parameter t a new handle for its accumulated gradient g, or none if g is nil.
func (t *Tensor) setGrad(g *node) {
	if old := t.grad; old != nil {
		old.rebind(old.now)
	}
	if t.grad = nil; g != nil {
		t.grad = &Tensor{node: g, binding: binding{isGrad: true}}
		t.grad.setHolding(g)
	}
}

// accumulated returns the gradient of the parameter t, or nil if there is none: the zeros that Grad shows do not count.
func (t *Tensor) accumulated() *node {
	if t.grad == nil || t.grad.current() == t.grad.node && t.grad.isLeaf() {
		return nil
	}
	return t.grad.current()
}

// Grad returns the sum of the gradients that [Tensor.Backward] has found for
// this parameter since [Tensor.ZeroGrad], which is zeros if there are none.
// Changing it in place, to clip it say, changes what [Optimizer.Step] uses.
func (t *Tensor) Grad() *Tensor {
	var g *Tensor
	err := t.locked(func() error {
		switch {
		case t.ctx.dyn == nil:
			return fault.New(ErrUnsupported, "only a dynamic context accumulates gradients; use Context.Grad")
		case t.flags&capi.FlagParam == 0:
			return fault.New(ErrNoGradient, "the tensor is not a parameter; call SetParam before using it")
		case t.grad == nil:
			t.setGrad(newNode(t.ctx, t.desc.Packed()))
		}
		g = t.grad
		return nil
	})
	if err != nil {
		return &Tensor{err: newError(err, t)}
	}
	return g
}

// ZeroGrad forgets the gradients accumulated in [Tensor.Grad].
func (t *Tensor) ZeroGrad() {
	_ = t.locked(func() error {
		t.setGrad(nil)
		return nil
	})
}
