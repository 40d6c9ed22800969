package ggml

import (
	"maps"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

const f32Size = 4

// A rule returns the gradient for operand i of p.node, as F32 in the operand's
// shape and any layout, or nil where it is zero. It is asked only for
// operands that the result varies with and that lead to a wanted tensor.
// An in-place op has the rule of its
// out-of-place form.
type rule func(p *pullback, i int) *Tensor

type ruleSet map[ops.Fn]rule

// rules is filled as the package starts, by the file of each op family.
var rules = ruleSet{}

func addRules(family ruleSet) { maps.Copy(rules, family) }

func ruleFor(fn ops.Fn) rule {
	if plain, ok := fn.OutOfPlace(); ok && rules[fn] == nil {
		fn = plain
	}
	return rules[fn]
}

type operands [ops.MaxOperands]*Tensor

// A pullback is what a rule sees: one node, the gradient of its result, and
// the context in which to build the gradients of its operands.
type pullback struct {
	*Context
	pass     *backwardPass
	node     *node
	incoming *Tensor // the gradient of node, in any layout
	target   *node   // receives what the rule returns: the operand, unless the rule changes it

	values operands  // what in has returned
	shared *operands // what a composite rule has worked out
}

// g returns the gradient of the result, contiguous.
func (p *pullback) g() *Tensor {
	p.incoming = p.contiguous(p.incoming)
	return p.incoming
}

// in returns the value of operand i as contiguous F32.
func (p *pullback) in(i int) *Tensor {
	if p.values[i] == nil {
		p.values[i] = p.dense(p.raw(i))
	}
	return p.values[i]
}

// raw returns the value of operand i in its own type and layout, or nil if it is absent.
func (p *pullback) raw(i int) *Tensor {
	if p.node.in[i] == nil {
		return nil
	}
	return p.value(p.node.in[i])
}

// out returns the value of the result as contiguous F32.
func (p *pullback) out() *Tensor { return p.dense(p.value(p.node)) }

func (p *pullback) value(n *node) *Tensor {
	if err := p.pass.checkIntact(n, p.node); err != nil {
		return p.fail(err)
	}
	return p.wrap(n)
}

// like returns operand i for an op that takes only its shape.
func (p *pullback) like(i int) *Tensor { return p.wrap(p.node.in[i]) }

func (p *pullback) ne(i int) [4]int { return p.node.in[i].desc.Ne }

// refuse reports a case of the op that has no rule. The text follows the op's name.
func (p *pullback) refuse(format string, args ...any) *Tensor {
	return p.fail(fault.New(ErrNoGradient, "cannot differentiate "+p.node.fn.String()+" "+format, args...))
}

// takeSoFar hands the rule the gradient that the target has gathered, to add its own part to.
func (p *pullback) takeSoFar() *Tensor {
	v := p.pass.visitOf(p.target)
	sum := v.grad
	v.grad = nil
	if sum == nil {
		return p.zeros(p.wrap(p.target))
	}
	return p.contiguous(sum)
}

// compositeRule differentiates a fused op through its equivalent in simpler
// ops. That is given the float operands as contiguous F32, and the others as they are.
func compositeRule(equivalent func(*pullback, operands) *Tensor) rule {
	return func(p *pullback, i int) *Tensor {
		if p.shared == nil {
			p.shared = p.through(equivalent)
		}
		return p.shared[i]
	}
}

func (p *pullback) through(equivalent func(*pullback, operands) *Tensor) *operands {
	var in, grads operands
	edge := map[*node]bool{} // where the inner pass stops, and whether it wants a gradient there
	for i, n := range p.node.in {
		if n == nil {
			continue
		}
		if in[i] = p.raw(i); isFloat(n) {
			// A view of its own tells the operands apart when one tensor is several of them.
			in[i] = p.Permute(p.in(i), 0, 1, 2, 3)
		}
		edge[in[i].node] = p.pass.visitOf(n).live
	}
	result := equivalent(p, in)
	err := result.Err()
	var inner *backwardPass
	if err == nil {
		inner = p.newBackwardPass(result.node, func(n *node) (wanted, stop bool) {
			wanted, stop = edge[n]
			return wanted, stop
		})
		err = inner.run(p.incoming)
	}
	for i, t := range in {
		if err != nil {
			grads[i] = p.fail(err)
		} else if t != nil {
			grads[i] = inner.gradientOf(t.node)
		}
	}
	return &grads
}

// The helpers below pass a failed tensor on, as ops do, and add no node where
// their operand already is what they should return.

func (c *Context) contiguous(t *Tensor) *Tensor {
	if t.Err() != nil || t.desc.Contiguous() {
		return t
	}
	return c.Cont(t)
}

func (c *Context) f32(t *Tensor) *Tensor {
	if t.Err() != nil || t.desc.Type == capi.F32 {
		return t
	}
	return c.Cast(t, TypeF32)
}

func (c *Context) dense(t *Tensor) *Tensor { return c.contiguous(c.f32(t)) }

func (c *Context) reshape(t *Tensor, ne [4]int) *Tensor {
	if t.Err() != nil || t.desc.Ne == ne {
		return t
	}
	return c.Reshape4D(c.contiguous(t), ne[0], ne[1], ne[2], ne[3])
}

// window views the block of shape ne that starts offset bytes into t, whose rows are contiguous.
func (c *Context) window(t *Tensor, ne [4]int, offset int) *Tensor {
	if t.Err() != nil || t.desc.Ne == ne {
		return t
	}
	nb := t.desc.Nb
	return c.View4D(t, ne[0], ne[1], ne[2], ne[3], nb[1], nb[2], nb[3], offset)
}

// slice views n entries of dimension dim, from start.
func (c *Context) slice(t *Tensor, dim, start, n int) *Tensor {
	if t = c.contiguous(t); t.Err() != nil {
		return t
	}
	ne := t.desc.Ne
	ne[dim] = n
	return c.window(t, ne, start*t.desc.Nb[dim])
}

func (c *Context) repeatTo(t *Tensor, ne [4]int) *Tensor {
	if t.Err() != nil || t.desc.Ne == ne {
		return t
	}
	return c.Repeat4D(t, ne[0], ne[1], ne[2], ne[3])
}

// sumTo undoes broadcasting: it adds up the tiles of t that have like's shape.
func (c *Context) sumTo(t, like *Tensor) *Tensor {
	if t.Err() != nil || t.desc.Ne == like.desc.Ne {
		return t
	}
	t = c.contiguous(t)
	switch {
	case like.desc.Len() == 1:
		return c.Sum(t)
	case like.desc.Ne[0] == 1 && t.desc.Ne[0] > 1:
		// RepeatBack would add one element at a time. Whole leading dimensions become one row.
		ne := t.desc.Ne
		for d := 1; like.desc.Ne[d] == 1; d++ {
			ne[0], ne[d] = ne[0]*ne[d], 1
		}
		return c.sumTo(c.SumRows(c.reshape(t, ne)), like)
	default:
		return c.RepeatBack(t, like)
	}
}

// zeros returns F32 zeros in like's shape.
func (c *Context) zeros(like *Tensor) *Tensor { return c.Fill(c.dense(like), 0) }

func (c *Context) ones(n int) *Tensor { return c.Fill(c.Arange(0, float32(n), 1), 1) }
