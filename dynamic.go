package ggml

import (
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// dynamic is the state of a dynamic context, guarded by the context's lock.
//
// Its nodes are immutable values. An op only records one; a write points the
// handle at a new one. A value that is needed is computed into a block, and can
// lose it again, because it can be recomputed from its operands or has a copy
// on the Go heap. Only variables, whose blocks are updated in place, break that:
// what depends on an old version of one is stale once it loses its block, unless
// it is saved first. dynamic_state.go has the states, and decides what is saved.
type dynamic struct {
	ctx     *Context
	standIn *Context
	backend *Backend
	arenas  map[capi.BufferType]*arena

	resident []*node // the values with blocks, other than variables
	pending  []*node // unread results that an update would make impossible to compute
	assigned []*node // values of Assign that are still to be computed
	lastPass []*node // what the last backward pass touched
	updated  bool    // a variable has been updated since then
	clock    int

	walkers int     // differentiations under way, which follow links without the lock
	toCut   []*node // wait for those to end

	run lowering
}

// binding is what a handle stands for now.
type binding struct {
	freed atomic.Bool

	// The rest is used in dynamic contexts.
	now     *node    // nil until it differs from the handle's first value
	parent  *Tensor  // of a view
	link    link     // of a view to its parent
	holding *node    // the value that must not go stale: an assigned one, or a gradient
	grad    *Tensor  // of a parameter: the handle that Grad returns
	isGrad  bool     // this is such a handle
	home    *Backend // of a variable
	cleanup runtime.Cleanup
}

// link is how a view follows its parent.
type link uint8

const (
	linkDirect   link = iota // the parent is its operand
	linkShortcut             // the parent is its base, with a long chain of views between
	linkDetached             // likewise, and one of those is detached
)

// maxViewChain bounds the views that are made anew to follow a write.
const maxViewChain = 16

// The limits on what a dynamic context keeps waiting.
const (
	maxPending  = 256
	maxDepth    = 1024
	maxRetained = 64 << 20
	maxCounted  = maxRetained / 16 // of one operand, so that a few large ones can be differentiated
)

func newDynamic(c *Context, config initConfig) (*dynamic, error) {
	if config.noAlloc {
		return nil, fault.New(ErrUnsupported, "a dynamic context allocates for itself, so it cannot be NoAlloc")
	}
	if err := config.backend.check(); err != nil {
		return nil, err
	}
	d := &dynamic{ctx: c, backend: config.backend, arenas: make(map[capi.BufferType]*arena)}
	d.standIn = &Context{owner: c, dyn: d}
	return d, nil
}

func (d *dynamic) clear() {
	for _, a := range d.arenas {
		a.region.free()
	}
	clear(d.arenas)
	d.resident, d.pending, d.assigned, d.lastPass, d.toCut = nil, nil, nil, nil, nil
	d.run = lowering{}
}

// current returns the value that t stands for. A view follows the writes to what it is a view of.
func (t *Tensor) current() *node {
	if t.ctx.dyn == nil {
		return t.node
	}
	n := t.node
	if t.now != nil {
		n = t.now
	}
	if t.parent == nil {
		return n
	}
	switch of := t.parent.current(); {
	case t.link == linkDirect && of != n.viewOf:
		t.now = n.over(of)
	case t.link != linkDirect && of != n.root:
		t.now = n.shortcutTo(of, t.link == linkDetached)
	default:
		return n
	}
	return t.now
}

// over returns the view n as a view of another value with the layout of its operand.
func (n *node) over(of *node) *node {
	v := newNode(n.ctx, n.desc)
	v.fn, v.args, v.effect, v.detached = n.fn, n.args, n.effect, n.detached
	v.in[0], v.viewOf, v.root, v.offset = of, of, of.root, n.offset
	v.inherit(n.audience)
	v.flowLike(n)
	return v
}

// shortcutTo returns the view n as one that is taken straight from another root.
func (n *node) shortcutTo(root *node, detached bool) *node {
	v := newNode(n.ctx, n.desc)
	v.fn, v.desc.Op, v.effect, v.detached = ops.FnView4D, capi.OpView, n.effect, n.detached || detached
	v.args.Ints[7] = n.offset
	v.in[0], v.viewOf, v.root, v.offset = root, root, root, n.offset
	v.inherit(n.audience)
	if v.skipViews(); !v.desc.ContiguousRows() {
		v.refuseGradient()
	}
	return v
}

// follow makes the new view t follow parent, or its base if that is far away.
func (t *Tensor) follow(parent *Tensor) {
	length, shortcut := 0, linkShortcut
	for v := parent; v.parent != nil; v = v.parent {
		if length++; v.detached || v.link == linkDetached {
			shortcut = linkDetached
		}
	}
	// A gradient passes a shortcut only if its rows are contiguous, so it waits a while for such a view.
	if t.parent = parent; length >= maxViewChain && t.desc.ContiguousRows() || length >= 2*maxViewChain {
		t.parent, t.link = parent.base(), shortcut
	}
}

// base returns the handle whose memory t shows.
func (t *Tensor) base() *Tensor {
	for t.parent != nil {
		t = t.parent
	}
	return t
}

// overgrown reports whether n keeps so much from the collector that it should be computed and cut.
func (n *node) overgrown() bool { return n.depth > maxDepth || n.retained > maxRetained }

// record returns the handle for the new node n, whose operands have the handles in.
func (d *dynamic) record(n *node, in []*Tensor, a audience) (*Tensor, error) {
	if n.effect.Writes != 0 {
		return d.recordInPlace(n, in, a)
	}
	if !n.isView() && a == forUser {
		d.shedHistory(n)
	}
	n.inherit(a)
	if !n.isView() {
		return n.handle, d.note(n)
	}
	// The node must not lead to this handle, or a view of it would keep all the values that the handle's parents stand for.
	t := &Tensor{node: n}
	if in[0].current() == n.viewOf {
		t.follow(in[0])
	} else if t.parent = d.ctx.wrap(n.viewOf); a == forUser { // it is a view of a contiguous copy
		n.root.show()
	}
	return t, nil
}

// shedHistory points the new result n at copies of the detached operands that have
// long chains behind them. Nothing else ends a chain whose parameters are never updated.
func (d *dynamic) shedHistory(n *node) {
	for i, in := range n.in {
		if in == nil || !in.root.overgrown() || in.tracked() || !in.root.tracked() {
			continue
		}
		clone, err := d.untrackedCopy(in.root)
		if err != nil {
			continue
		}
		clone.keepForGood()
		if d.evaluate(request{targets: []*node{clone}, ticks: readTicks}) == nil { // an error comes again when n is read
			n.in[i] = in.rootedAt(clone)
		}
	}
}

// untrackedCopy returns a contiguous copy of n through which no gradient flows.
func (d *dynamic) untrackedCopy(n *node) (*node, error) {
	value, err := d.ctx.build(ops.FnCont, ops.Args{}, [ops.MaxOperands]*node{n})
	if err != nil {
		return nil, err
	}
	value.detached = true
	value.inherit(forUser)
	return value, nil
}

// note keeps track of the new result n.
func (d *dynamic) note(n *node) error {
	if n.audience == forBinding {
		return nil
	}
	if n.basis != onData {
		if len(d.pending) >= 2*maxPending {
			d.prunePending()
			d.pending = slices.Delete(d.pending, 0, max(0, len(d.pending)-maxPending))
		}
		d.pending = append(d.pending, n)
	}
	if n.overgrown() && !n.tracked() {
		return d.evaluate(request{targets: []*node{n}, ticks: readTicks})
	}
	return nil
}

func (d *dynamic) prunePending() {
	d.pending = slices.DeleteFunc(d.pending, func(n *node) bool {
		return n.demand == readByUser || n.recipe != recipeUntried || n.audience == forBinding
	})
}

// rootedAt returns what n is to its root, for another root.
func (n *node) rootedAt(root *node) *node {
	if n.viewOf == nil {
		return root
	}
	return n.over(n.viewOf.rootedAt(root))
}

// rebind points the handle t, which is no view or variable, at another value.
func (t *Tensor) rebind(value *node) {
	t.setHolding(nil)
	t.now = value
}

var errOutdated = fault.New(ErrStale,
	"the value depends on a parameter or an assigned tensor as it was before an update; read, Eval or Assign it before then")
