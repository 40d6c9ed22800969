package ggml

import (
	"cmp"
	"math"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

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
			if n.writes != 0 {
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
