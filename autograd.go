package ggml

import (
	"cmp"
	"math"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// Grad returns the gradient of loss, which has one element, with respect to
// each tensor of wrt. These may be leaves or results, and need not be parameters.
//
// It adds ordinary ops to c and runs nothing, so the gradients are computed like
// any other result, on any backend, and can be differentiated in turn. Each is
// contiguous F32 in its tensor's shape, and zero if loss does not depend on that tensor.
//
// It returns ErrNoGradient if the way from loss to a tensor passes an op that
// has no gradient, or needs a value that an in-place op overwrites.
func (c *Context) Grad(loss *Tensor, wrt ...*Tensor) ([]*Tensor, error) {
	if err := c.check(); err != nil {
		return nil, newError(err)
	}
	nodes := make([]*node, 0, len(wrt)+1)
	for _, t := range append(slices.Clip(wrt), loss) {
		n, err := t.resolve()
		if err == nil {
			err = c.self().checkOperand(t)
		}
		if err == nil && !isFloat(n) {
			err = fault.New(ErrType, "a tensor of integers has no gradient")
		}
		if err != nil {
			return nil, newError(err, t)
		}
		nodes = append(nodes, n)
	}
	grads, err := c.grad(nodes[len(wrt)], nodes[:len(wrt)])
	return grads, newError(err, loss)
}

func (c *Context) grad(loss *node, wrt []*node) ([]*Tensor, error) {
	done, err := beginGrad(loss, wrt)
	if err != nil {
		return nil, err
	}
	defer done()
	wanted := make(map[*node]bool, len(wrt))
	for _, n := range wrt {
		wanted[n] = true
	}
	found, err := c.gradients(loss, func(n *node) bool { return wanted[n] })
	if err != nil {
		return nil, err
	}
	grads := make([]*Tensor, len(wrt))
	taken := make(map[*node]bool, len(wrt))
	for i, n := range wrt {
		g := found[n]
		switch {
		case g == nil:
			if err := checkNotOnlyThroughIntegers(loss, n); err != nil {
				return nil, err
			}
			g = c.zeros(c.wrap(n))
		case taken[g.root]: // the caller may change one gradient in place
			g = c.Dup(g)
		}
		if err := g.Err(); err != nil {
			return nil, err
		}
		grads[i], taken[g.root] = g, true
	}
	return grads, nil
}

// gradients returns the gradient of loss, as contiguous F32, for each wanted
// node that one reaches. Two of them may be the same tensor.
func (c *Context) gradients(loss *node, wanted func(*node) bool) (map[*node]*Tensor, error) {
	if loss.desc.Len() != 1 {
		return nil, fault.New(ErrShape, "the loss has %d elements and must have one; call Sum first", loss.desc.Len())
	}
	pass := c.newBackwardPass(loss, func(n *node) (bool, bool) { return wanted(n), false })
	if err := pass.findWrites(); err != nil || !pass.visitOf(loss).live {
		return nil, err
	}
	if err := pass.run(c.Fill(c.dense(c.wrap(loss)), 1)); err != nil {
		return nil, err
	}
	grads := make(map[*node]*Tensor)
	for i := range pass.order {
		if v := &pass.order[i]; v.wanted && v.grad != nil {
			g := c.contiguous(v.grad)
			if err := g.Err(); err != nil {
				return nil, err
			}
			grads[v.node] = g
		}
	}
	return grads, nil
}

func isFloat(n *node) bool {
	switch n.desc.Type {
	case capi.I8, capi.I16, capi.I32, capi.I64:
		return false
	}
	return true
}

// variesWith reports whether a small change to operand i can change n's value.
// That is not so for an operand that lends only its shape, for a step function,
// or where either is empty.
func variesWith(n *node, i int) bool {
	if n.in[i] == nil || n.in[i].desc.Len() == 0 || n.desc.Len() == 0 {
		return false
	}
	switch n.fn {
	case ops.FnFill, ops.FnStep, ops.FnSgn, ops.FnFloor, ops.FnFloorInplace, ops.FnCeil, ops.FnCeilInplace, ops.FnRound, ops.FnRoundInplace:
		return false
	case ops.FnCpy, ops.FnIm2colBack:
		return i == 0
	case ops.FnIm2col:
		return i == 1
	}
	return slices.Contains(n.effect.Src[:], int8(i)) //nolint:gosec // below MaxOperands
}

// A backwardPass carries a gradient from one result to the nodes behind it.
type backwardPass struct {
	c      *Context
	result *node
	role   func(*node) (wanted, stop bool)
	order  []gradVisit // operands come before their users
	index  map[*node]int
	writes map[*node][]*node // for each root, the in-place ops on its memory, oldest first
}

type gradVisit struct {
	node         *node
	wanted, stop bool
	live         bool    // it is wanted, or a float computed from a live node
	grad         *Tensor // the sum of what its users have sent so far
}

// newBackwardPass lists the nodes behind result, going no further than those
// that are detached or at which role says to stop.
func (c *Context) newBackwardPass(result *node, role func(*node) (wanted, stop bool)) *backwardPass {
	const usualSize = 32
	b := &backwardPass{
		c: c, result: result, role: role,
		order: make([]gradVisit, 0, usualSize), index: make(map[*node]int, usualSize),
	}
	b.walk(result)
	return b
}

// walk adds start and what it depends on to the order. It uses a stack of its
// own, since a graph may be a million nodes deep.
func (b *backwardPass) walk(start *node) {
	type frame struct {
		gradVisit
		next int
	}
	var stack []frame
	enter := func(n *node) {
		if _, seen := b.index[n]; !seen {
			wanted, stop := b.role(n)
			stack = append(stack, frame{gradVisit: gradVisit{node: n, wanted: wanted, stop: stop || n.detached, live: wanted}})
		}
	}
	for enter(start); len(stack) > 0; {
		top := &stack[len(stack)-1]
		if !top.stop && top.next < ops.MaxOperands {
			top.next++
			if in := top.node.in[top.next-1]; in != nil {
				enter(in)
			}
			continue
		}
		for i, in := range top.node.in {
			top.live = top.live || !top.stop && variesWith(top.node, i) && b.visitOf(in).live
		}
		top.live = top.live && isFloat(top.node)
		b.index[top.node] = len(b.order)
		b.order = append(b.order, top.gradVisit)
		stack = stack[:len(stack)-1]
	}
}

// visitOf returns the state of a node that has been walked.
func (b *backwardPass) visitOf(n *node) *gradVisit { return &b.order[b.index[n]] }

// gradientOf returns the gradient that n has received, or nil.
func (b *backwardPass) gradientOf(n *node) *Tensor {
	if i, ok := b.index[n]; ok {
		return b.order[i].grad
	}
	return nil
}

// run sends seed, the gradient of the result, back through each node's rule.
func (b *backwardPass) run(seed *Tensor) error {
	b.visitOf(b.result).grad = seed
	p := new(pullback)
	for i := b.index[b.result]; i >= 0; i-- {
		if v := &b.order[i]; v.grad != nil && !v.stop {
			*p = pullback{Context: b.c, pass: b, node: v.node, incoming: v.grad}
			if err := b.pullBack(p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *backwardPass) pullBack(p *pullback) error {
	rule := ruleFor(p.node.fn)
	for i, in := range p.node.in {
		if !variesWith(p.node, i) || !b.visitOf(in).live {
			continue
		}
		if rule == nil {
			return fault.New(ErrNoGradient, "%v has no gradient rule", p.node.fn)
		}
		p.target = in
		g := rule(p, i)
		if g == nil {
			continue
		}
		target := b.visitOf(p.target)
		if target.grad != nil {
			g = b.c.Add(b.c.contiguous(target.grad), g)
		}
		if err := g.Err(); err != nil {
			return err
		}
		target.grad = g
	}
	return nil
}

// checkNotOnlyThroughIntegers is asked about a node that no gradient reached.
// If loss depends on it through an op such as Argmax, zeros would hide a mistake.
func checkNotOnlyThroughIntegers(loss, n *node) error {
	pass := (*Context).newBackwardPass(nil, loss, func(m *node) (bool, bool) { return m == n, false })
	for _, v := range pass.order {
		for i, in := range v.node.in {
			if !v.stop && variesWith(v.node, i) && !isFloat(v.node) && pass.visitOf(in).live {
				return fault.New(ErrNoGradient, "%v gives integers, so it has no gradient", v.node.fn)
			}
		}
	}
	return nil
}

// A static graph with in-place ops runs its nodes in the order in which they
// were made, so gradient nodes see every write made before them. This file
// finds the writes that would make a gradient wrong. Dynamic contexts have
// none, as they give each write a new value.

// findWrites lists the in-place ops of the contexts in use, also those that
// the result does not depend on, since they may share a graph with it.
func (b *backwardPass) findWrites() error {
	if b.result.ctx.dyn != nil {
		return nil
	}
	contexts := []*Context{b.c}
	for _, v := range b.order {
		if !slices.Contains(contexts, v.node.ctx) {
			contexts = append(contexts, v.node.ctx)
		}
	}
	b.writes = make(map[*node][]*node)
	for _, c := range contexts {
		c.mu.RLock()
		for _, n := range c.tensors {
			if n.effect.Writes != 0 {
				b.writes[n.root] = append(b.writes[n.root], n)
			}
		}
		c.mu.RUnlock()
	}
	if len(b.writes) == 0 {
		return nil
	}
	for _, writes := range b.writes {
		slices.SortFunc(writes, func(v, w *node) int { return cmp.Compare(v.serial, w.serial) })
	}
	for i := range len(b.order) {
		if b.order[i].stop {
			continue
		}
		if err := b.checkReads(b.order[i].node); err != nil {
			return err
		}
	}
	return nil
}

// checkReads refuses an op that reads what an in-place op wrote without having
// that op's result as its operand, since the gradient would miss the write.
// An update of a parameter or a wanted leaf is no such case: the gradient is for its new value.
func (b *backwardPass) checkReads(n *node) error {
	for i, in := range n.in {
		if n.isView() || !variesWith(n, i) {
			continue
		}
		if wanted, _ := b.role(in.root); in.source().isLeaf() && (wanted || isParam(in.root)) {
			continue
		}
		for after := in.source().serial; ; {
			writer := b.firstWrite(in, after, n.serial)
			if writer == nil {
				break
			}
			if b.walk(writer); b.visitOf(writer).live || b.visitOf(in).live {
				return fault.New(ErrNoGradient, "%v reads a tensor after %v has overwritten it; give it the result of %[2]v instead",
					n.fn, writer.fn)
			}
			after = writer.serial
		}
	}
	return nil
}

func isParam(n *node) bool {
	n.ctx.mu.RLock()
	defer n.ctx.mu.RUnlock()
	return n.flags&capi.FlagParam != 0
}

// firstWrite returns the first op made strictly between two serials that may change n's bytes, or nil.
func (b *backwardPass) firstWrite(n *node, after, before uint64) *node {
	writes := b.writes[n.root]
	first, _ := slices.BinarySearchFunc(writes, after+1, func(w *node, serial uint64) int { return cmp.Compare(w.serial, serial) })
	for _, w := range writes[first:] {
		if w.serial >= before {
			break
		}
		if w.offset < n.offset+n.desc.NBytes() && n.offset < w.offset+w.desc.NBytes() {
			return w
		}
	}
	return nil
}

// checkIntact reports whether n, which is user or one of its operands, still
// holds the value that it had for user.
func (b *backwardPass) checkIntact(n, user *node) error {
	if len(b.writes) == 0 {
		return nil
	}
	writer := b.firstWrite(n, max(user.serial-1, n.serial), math.MaxUint64)
	if writer == nil {
		return nil
	}
	mend := "let it write to a copy made with Dup"
	if plain, ok := writer.fn.OutOfPlace(); ok {
		mend = "use " + plain.String()
	}
	return fault.New(ErrNoGradient, "the gradient of %v needs a value that %v overwrites; %s", user.fn, writer.fn, mend)
}
