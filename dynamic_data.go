package ggml

import (
	"context"
	"runtime"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/storage/blockpool"
)

// Eval computes tensors of a dynamic context together, which is faster than
// reading each in turn. Like results that have been read, they stay readable
// after any update. On a GPU it may return while they are being computed.
func (c *Context) Eval(tensors ...*Tensor) error {
	return newError(c.eval(context.Background(), tensors))
}

func (c *Context) eval(ctx context.Context, tensors []*Tensor) error {
	return c.locked(func() error {
		if c.dyn == nil {
			return errDynamicOnly
		}
		targets := make([]*node, len(tensors))
		for i, t := range tensors {
			if err := c.checkOperand(t); err != nil {
				return err
			}
			targets[i] = t.current().root
		}
		if err := c.dyn.evaluate(request{targets: targets, ticks: readTicks, within: ctx}); err != nil {
			return err
		}
		for i, n := range targets {
			// A leaf keeps itself, and an assigned tensor its value for as long as it has it.
			if base := tensors[i].base(); !n.isLeaf() && (base.holding == nil || base.isGrad) {
				n.keepForGood()
			}
		}
		return nil
	})
}

var errDynamicOnly = fault.New(ErrUnsupported, "this needs a context made with the Dynamic option")

// fetch gives the root n a copy of its value on the Go heap, where it stays readable for good.
func (d *dynamic) fetch(n *node) error {
	if !n.available() {
		if err := d.evaluate(request{targets: []*node{n}, ticks: readTicks}); err != nil {
			return err
		}
	}
	if err := n.copyToHost(); err != nil {
		return err
	}
	if !n.tracked() {
		d.cut(n)
	}
	return nil
}

// read fills dst from the view or root n. A variable, or a small part of a value that is kept, is read where it is.
func (d *dynamic) read(n *node, dst []byte, offset int) error {
	root := n.root
	if direct := root.variable != nil || root.keeps(keptForGood) && root.isSmallPart(len(dst)); !direct || root.block == nil {
		if err := d.fetch(root); err != nil {
			return err
		}
	}
	p := partOf(n, offset, dst)
	return root.readPart(&p)
}

// dropIfUnread lets go of the data of a replaced leaf that no op refers to. A handle keeps its first node for good.
func (n *node) dropIfUnread() {
	if n.isLeaf() && n.demand == unread && n.variable == nil {
		n.releaseBlock()
		n.setHeap(nil)
	}
}

// makeVariable gives the handle t, which is no view, a block of its own on home.
func (d *dynamic) makeVariable(t *Tensor, home *Backend) error {
	if err := home.check(); err != nil {
		return err
	}
	old := t.current()
	if !old.available() {
		if err := d.evaluate(request{targets: []*node{old}}); err != nil {
			return err
		}
	}
	a := d.arenaOf(home.memory)
	b, err := a.filledBlock(old)
	if err != nil {
		return err
	}
	if t.home != nil {
		if err := d.retire(t); err != nil {
			b.Release()
			return err
		}
	}
	t.rebind(nil)
	t.home, t.cleanup = home, runtime.AddCleanup(t, (*blockpool.Block).Release, b)
	d.newVersion(t).occupy(a, b)
	old.dropIfUnread()
	return nil
}

// filledBlock returns a new block with the value of the available root n.
func (a *arena) filledBlock(n *node) (*blockpool.Block, error) {
	switch n.residence() {
	case inBlock:
		return a.copyOf(n)
	case stashed:
		if err := n.copyToHost(); err != nil {
			return nil, err
		}
	}
	b, err := a.blocks.Get(&n.desc)
	if err != nil {
		return nil, err
	}
	if err = a.region.settle(); err == nil && n.host == nil {
		err = b.Mem.Zero(n.desc.NBytes())
	} else if err == nil {
		err = b.Mem.Write(n.host)
	}
	if err != nil {
		b.Release()
		return nil, err
	}
	return b, nil
}

// retire takes the block of the variable t. The results that read it keep a copy.
func (d *dynamic) retire(t *Tensor) error {
	old := t.current()
	if old.demand != unread {
		if err := old.copyToHost(); err != nil {
			return err
		}
	}
	t.cleanup.Stop()
	old.releaseBlock()
	if old.host == nil {
		old.outdate()
	}
	t.home = nil
	return nil
}

// newVersion points the variable t at a new leaf, which the caller gives the block.
func (d *dynamic) newVersion(t *Tensor) *node {
	n := newNode(d.ctx, t.desc.Packed())
	n.becomeVersion(t, t.flags&capi.FlagParam != 0)
	n.handle, t.now = t, n
	return n
}

// supersede hands the block of the variable t to a new version, if any op has read the present one.
func (d *dynamic) supersede(t *Tensor) {
	old := t.current()
	if old.demand == unread {
		old.setHeap(nil)
		return
	}
	if old.handBlockTo(d.newVersion(t)); old.host == nil {
		old.outdate()
		d.updated = true
	}
}

func (d *dynamic) makeParam(t *Tensor) error {
	t.flags |= capi.FlagParam
	home := t.home
	if home == nil {
		home = d.backend
	}
	err := d.makeVariable(t, home)
	if err != nil {
		t.flags &^= capi.FlagParam
	}
	return err
}

// update runs nodes that change the variables in place, all of which live on one device.
func (d *dynamic) update(writers []*node, variables []*Tensor) error {
	for _, t := range variables {
		if now := t.current(); now.keeps(keptForGood) { // earlier versions are patches on it
			if err := now.copyToHost(); err != nil {
				return err
			}
		}
	}
	err := d.evaluate(request{targets: writers, home: variables[0].home, ticks: updateTicks, flush: true})
	if err == nil {
		for _, t := range variables {
			d.supersede(t)
		}
	}
	return err
}

func (d *dynamic) assignVariable(t *Tensor, value *node) error {
	writer, err := d.ctx.buildHidden(ops.FnCpy, ops.Args{}, value, t.current())
	if err != nil {
		return err
	}
	return d.update([]*node{writer}, []*Tensor{t})
}

// Assign gives t the value of src, which has the same type and shape, without a
// trip to the host. In a dynamic context this is how a running statistic is kept
// from step to step: the value is computed with the next result that is needed,
// no gradient flows into it, and it does not go stale. Assigning to a parameter is an update.
func (t *Tensor) Assign(src *Tensor) error {
	return newError(t.locked(func() error {
		d := t.ctx.dyn
		if d == nil {
			return errDynamicOnly
		}
		if err := t.ctx.checkOperand(src); err != nil {
			return err
		}
		switch {
		case src.desc.Type != t.desc.Type:
			return fault.New(ErrType, "the types differ; call Cast first")
		case src.desc.Ne != t.desc.Ne:
			return fault.New(ErrShape, "the shapes differ")
		case t.parent != nil:
			return fault.New(ErrUnsupported, "the tensor is a view; use Cpy")
		case t.home != nil:
			return d.assignVariable(t, src.current())
		}
		return d.assign(t, src.current())
	}), t, src)
}

func (d *dynamic) assign(t *Tensor, src *node) error {
	value, err := d.untrackedCopy(src)
	if err != nil {
		return err
	}
	value.becomeAssigned()
	return d.hold(t, value)
}

// hold points t at a new result, which is computed in the next run and kept for as long as t stands for it.
func (d *dynamic) hold(t *Tensor, value *node) error {
	t.rebind(value)
	t.setHolding(value)
	if d.assigned = append(d.assigned, value); len(d.assigned) >= maxPending {
		return d.evaluate(request{ticks: readTicks})
	}
	return nil
}
