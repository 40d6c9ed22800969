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
	holding *node    // the value that must not go stale: an assigned one, or a gradient
	grad    *Tensor  // of a parameter: the handle that Grad returns
	isGrad  bool     // this is such a handle
	home    *Backend // of a variable
	cleanup runtime.Cleanup
}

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
	if t.parent != nil {
		if of := t.parent.current(); of != n.viewOf {
			n = n.over(of)
			t.now = n
		}
	}
	return n
}

// over returns the view n as a view of another value with the layout of its operand.
func (n *node) over(of *node) *node {
	v := newNode(n.ctx, n.desc)
	v.fn, v.args, v.effect, v.detached = n.fn, n.args, n.effect, n.detached
	v.in[0], v.viewOf, v.root, v.offset = of, of, of.root, n.offset
	v.inherit(n.audience)
	return v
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
	if n.isView() {
		if n.handle.parent = in[0]; in[0].current() != n.viewOf { // it is a view of a contiguous copy
			n.handle.parent = d.ctx.wrap(n.viewOf)
			if a == forUser {
				n.root.show()
			}
		}
		return n.handle, nil
	}
	return n.handle, d.note(n)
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

// recordInPlace records an op that overwrites an operand as one that makes a
// new value for that operand's handle, which is also the result's.
func (d *dynamic) recordInPlace(n *node, in []*Tensor, a audience) (*Tensor, error) {
	operand := slices.Index(n.in[:], n.viewOf)
	for i := range n.in {
		if n.effect.Writes == 1<<i {
			operand = i
		}
	}
	if n.effect.Writes != 1<<operand {
		return nil, fault.New(ErrUnsupported, "in a dynamic context, use an Optimizer")
	}
	target := in[operand]
	base := target.base()

	var value *node
	var err error
	if twin, ok := n.fn.OutOfPlace(); ok && target == base {
		if value, err = d.ctx.build(twin, n.args, n.in); err == nil {
			value.inherit(a)
		}
	} else {
		value, err = d.overwriteCopy(n, operand, a)
	}
	if err != nil {
		return nil, err
	}
	switch {
	case base.home != nil:
		return target, d.assignVariable(base, value)
	case base.holding != nil:
		return target, d.hold(base, value)
	}
	base.rebind(value)
	return target, d.note(value)
}

// overwriteCopy returns what the root of the in-place node n would hold after n ran.
func (d *dynamic) overwriteCopy(n *node, operand int, a audience) (*node, error) {
	clone, err := d.ctx.buildHidden(ops.FnCont, ops.Args{}, n.root)
	if err != nil {
		return nil, err
	}
	throughView := n.viewOf != n.root // the rules of Cpy and SetRows serve only a whole tensor
	n.in[operand] = n.viewOf.rootedAt(clone)
	n.viewOf, n.root = n.in[operand], clone
	n.serial = lastSerial.Add(1) // it runs after its new operand
	n.inherit(forBinding)

	// The clone is changed in place, so only a second copy is a value that can be kept.
	whole := newNode(d.ctx, clone.desc)
	whole.fn, whole.desc.Op, whole.effect.Src[0] = ops.FnViewTensor, capi.OpView, 0
	whole.in[0], whole.viewOf, whole.root = n, n, clone
	whole.inherit(forBinding)
	value, err := d.ctx.buildHidden(ops.FnCont, ops.Args{}, whole)
	if err != nil {
		return nil, err
	}
	if a == forUser {
		value.show()
	}
	if throughView {
		value.refuseGradient()
	}
	return value, nil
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
