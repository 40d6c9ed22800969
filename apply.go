package ggml

import (
	"context"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/layerops"
	"github.com/ggml/ggml/internal/ops"
)

// fail returns a tensor that carries err, or the error of the first operand that has one.
func (c *Context) fail(err error, in ...*Tensor) *Tensor {
	for _, t := range in {
		if t != nil && t.err != nil {
			return t
		}
	}
	return &Tensor{err: newError(err, in...)}
}

// Fail returns a tensor that carries err, for code that builds on this package
// and reports its own mistakes in the way that ops do.
func (c *Context) Fail(err error) *Tensor {
	if err == nil {
		err = errNil("error")
	}
	return c.fail(err)
}

// wrap returns a handle on exactly the value n, whatever has since been assigned to the tensor it came from.
func (c *Context) wrap(n *node) *Tensor {
	switch {
	case n == nil:
		return nil
	case n.ctx.dyn != nil:
		return &Tensor{node: n, binding: binding{parent: c.wrap(n.viewOf)}}
	}
	return n.handle
}

// apply makes the result of a primitive op. A nil operand is one left out.
func (c *Context) apply(fn ops.Fn, args ops.Args, in ...*Tensor) *Tensor {
	if err := c.check(); err != nil {
		return c.fail(err, in...)
	}
	a := forUser
	if c.owner != nil {
		a = forBinding
	}
	c = c.self()
	var result *Tensor
	err := c.locked(func() error {
		var operands [ops.MaxOperands]*node
		for i, t := range in {
			if t == nil {
				continue
			}
			if err := c.checkOperand(t); err != nil {
				return err
			}
			operands[i] = t.current()
		}
		n, err := c.build(fn, args, operands)
		switch {
		case err != nil:
			return err
		case c.dyn != nil:
			result, err = c.dyn.record(n, in, a)
			return err
		}
		result = n.handle
		return c.adopt(n)
	})
	if err != nil {
		return c.fail(err, in...)
	}
	return result
}

func (c *Context) checkOperand(t *Tensor) error {
	if err := t.check(); err != nil {
		return err
	}
	if t.ctx != c && (c.dyn != nil || t.ctx.dyn != nil) {
		return fault.New(ErrUnsupported, "a dynamic context shares no tensors with another context; copy the data across")
	}
	return nil
}

// build checks an op and returns its node, which the caller adopts or records.
// It first copies the operands that the kernel needs contiguous.
func (c *Context) build(fn ops.Fn, args ops.Args, in [ops.MaxOperands]*node) (*node, error) {
	if err := room.Check(nodeSize); err != nil {
		return nil, err
	}
	call := ops.Call{Fn: fn, Args: args}
	for {
		for i, n := range in {
			if n != nil {
				call.In[i], call.At[i] = &n.desc, ops.Place{Block: uintptr(n.root.serial), Offset: n.offset}
			}
		}
		strided, err := ops.Check(&call)
		if err != nil {
			return nil, err
		}
		if strided == 0 {
			break
		}
		for i := range in {
			if strided&(1<<i) == 0 {
				continue
			}
			if in[i], err = c.buildHidden(ops.FnCont, ops.Args{}, in[i]); err != nil {
				return nil, err
			}
		}
	}
	r, err := ops.Build(&call)
	if err != nil {
		return nil, err
	}
	n := newNode(c, r.Desc)
	n.fn, n.args, n.in = fn, args, in
	n.effect = r.Effect
	if r.ViewOf >= 0 {
		n.viewOf = in[r.ViewOf]
		n.root, n.offset = n.viewOf.root, n.viewOf.offset+r.Offset
	}
	return n, nil
}

// buildHidden adds a node that the user did not ask for.
func (c *Context) buildHidden(fn ops.Fn, args ops.Args, in ...*node) (*node, error) {
	var operands [ops.MaxOperands]*node
	copy(operands[:], in)
	n, err := c.build(fn, args, operands)
	switch {
	case err != nil:
		return nil, err
	case c.dyn != nil:
		n.inherit(forBinding)
		return n, nil
	}
	return n, c.adopt(n)
}

// forLayers does what package layerops offers.
type forLayers struct{}

func init() { layerops.Provide(forLayers{}) }

// Hide has nothing to do in a static context, which keeps only what it is told to.
func (forLayers) Hide(tensor layerops.Handle) {
	t := tensor.(*Tensor)
	_ = t.locked(func() error {
		if t.ctx.dyn != nil {
			t.current().hide()
		}
		return nil
	})
}

func (forLayers) Apply(context layerops.Handle, fn ops.Fn, args ops.Args, tensors []layerops.Handle) layerops.Handle {
	var in operands
	for i, t := range tensors {
		in[i] = t.(*Tensor)
	}
	return context.(*Context).apply(fn, args, in[:]...)
}

func (forLayers) UntrackedCopy(tensor layerops.Handle) layerops.Handle {
	t := tensor.(*Tensor)
	var clone *node
	if err := t.locked(func() (err error) {
		clone, err = t.ctx.dyn.untrackedCopy(t.current())
		return err
	}); err != nil {
		return t.ctx.fail(err, t)
	}
	return clone.handle
}

func (forLayers) Eval(ctx context.Context, c layerops.Handle, handles []layerops.Handle) error {
	tensors := make([]*Tensor, len(handles))
	for i, t := range handles {
		tensors[i] = t.(*Tensor)
	}
	err := c.(*Context).eval(ctx, tensors)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return newError(err)
}

func (forLayers) AwaitTurn(ctx context.Context, c layerops.Handle) error {
	_ = c.(*Context).dyn.backend.lockedWithin(ctx, func() error { return nil }) // the work itself reports a freed backend
	return ctx.Err()
}

func (forLayers) Accelerated(context, backend layerops.Handle) bool {
	b := backend.(*Backend)
	if c := context.(*Context); c != nil && c.dyn != nil {
		b = c.dyn.backend
	}
	return b != nil && b.target.Accelerated
}
