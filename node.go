package ggml

import (
	"sync/atomic"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// node is a tensor as the binding knows it. ggml sees only copies, in programs.
type node struct {
	// These are fixed when the node is made.
	ctx    *Context
	gen    uint64
	serial uint64 // rises in the order in which nodes are made
	desc   capi.Desc
	fn     ops.Fn
	args   ops.Args
	in     [ops.MaxOperands]*node // in the order of the op's arguments
	effect capi.Effect
	viewOf *node // the operand whose memory this node shares, or nil
	root   *node // the node that owns that memory, or this one
	offset int   // in bytes from the start of root
	handle *Tensor

	constant *constant  // set if the node is one
	indices  *indexRole // set if it is part of a sparse matrix
	detached bool       // no gradient flows through it

	// These are guarded by the lock of ctx.
	name  string
	flags int // capi.FlagInput, FlagOutput and FlagParam

	// These are guarded by the lock of root.ctx.
	storage
	readyAt uint64 // the value is good if this is root.placings

	lazy // in dynamic contexts only
}

// storage is the state of a root's memory.
type storage struct {
	place
	host     []byte // the value on the Go heap: a leaf's initial data, or in a dynamic context a copy
	placings uint64 // how often the root has been given memory
	written  bool   // it is a leaf that has held more than zeros
	scratch  bool   // an allocator has given it memory only for the length of a run

	// The entries, if integers, are known to lie in [0, below) while the
	// region's fills stay at belowAt. It saves fetching indices from a device.
	below   int
	belowAt uint64
}

// nodeSize is about what a node and its handle take from the Go heap.
const nodeSize = int(unsafe.Sizeof(node{}) + unsafe.Sizeof(Tensor{}))

var lastSerial atomic.Uint64

func newNode(c *Context, desc capi.Desc) *node {
	n := &node{ctx: c, gen: c.gen.Load(), serial: lastSerial.Add(1), desc: desc}
	n.root = n
	n.effect = capi.LeafEffect()
	n.handle = &Tensor{node: n}
	return n
}

func (n *node) isLeaf() bool { return n.fn == ops.FnNone }

// isView reports whether n only names the memory of its operand, and computes nothing.
func (n *node) isView() bool { return n.viewOf != nil && n.effect.Writes == 0 }

// source returns the leaf or result whose value the view n shows, or n.
func (n *node) source() *node {
	for n.isView() {
		n = n.viewOf
	}
	return n
}

// check reports whether n and the owner of its memory still belong to their contexts.
func (n *node) check() error {
	if err := checkGen(n.ctx, n.gen); err != nil || n.root == n {
		return err
	}
	return checkGen(n.root.ctx, n.root.gen)
}

func checkGen(c *Context, gen uint64) error {
	switch c.gen.Load() {
	case gen:
		return nil
	case 0:
		return c.check()
	}
	return fault.New(ErrStale, "the context was reset")
}

// settleAt gives the root n new memory, which the caller then initializes.
// A leaf whose data is lost by this must be set again.
func (n *node) settleAt(r *region, mem capi.Mem) {
	n.place = place{r, r.gen.Load(), mem}
	n.placings++
	n.scratch, n.below = false, 0
	mem.PreferHugePages(n.desc.NBytes())
	if n.isLeaf() && !n.written {
		n.readyAt = n.placings
	}
}

// initialize gives a leaf that has just been given memory its initial data, or zeros.
func (n *node) initialize() error {
	switch {
	case !n.isLeaf():
		return nil
	case n.host != nil:
		return n.mem.Write(n.host)
	}
	return n.mem.Zero(n.desc.NBytes())
}

// checkPlaced reports whether n has memory.
func (n *node) checkPlaced() error {
	if n.root.scratch && !n.root.live() {
		return fault.New(ErrStale, "the allocator reuses the memory of this intermediate result; call SetOutput before AllocGraph")
	}
	return n.root.place.check()
}

// checkReady reports whether the memory of n holds its value.
func (n *node) checkReady() error {
	switch s := n.source(); {
	case s.readyAt == n.root.placings:
		return nil
	case s.isLeaf():
		return fault.New(ErrStale, "the tensor lost its data when its memory was freed or reused; set it again")
	}
	return fault.New(ErrNotComputed, "the result has no value yet; compute its graph first")
}

// touch records that the memory of n was written.
func (n *node) touch() {
	n.source().readyAt = n.root.placings
	n.root.overwritten()
}

func (s *storage) overwritten() {
	s.written, s.below, s.host = true, 0, nil
}

// knownBelow returns a bound on the entries that the root n holds, or 0.
func (n *node) knownBelow() int {
	if n.region != nil && n.region.fills != n.belowAt {
		return 0
	}
	return n.below
}

// memory returns the address of the first element.
func (n *node) memory() capi.Mem { return n.root.mem.Add(n.offset) }
