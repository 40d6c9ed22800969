package ggml

import (
	"math"
	"slices"

	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/storage/blockpool"
)

// lazy is the state of a value in a dynamic context, on four axes. Only this file changes them.
type lazy struct {
	holdings // where its bytes are
	role     // what it is to the program
	keepers  // who keeps it
	flow     // what a gradient does at it

	// What the value keeps from the collector, through its operands.
	depth    int // the length of the longest chain
	retained int // bytes of data, each counted by its first reader only
}

// holdings is the first axis. With storage.host, it gives a root's residence.
type holdings struct {
	block  *blockpool.Block
	stash  stash
	recipe recipe

	patched int // bytes in the patches of the earlier values that are kept by way of this one
}

// A stash is a form of a value that takes less room than a block, and must be fetched before use.
type stash interface{ fetch(dst []byte) error }

// recipe is the state of the link from a result to its operands.
type recipe uint8

const (
	recipeUntried recipe = iota
	recipeTried          // it has been part of a run
	recipeForgotten
)

// residence is where the bytes of a root are.
type residence uint8

const (
	lost     residence = iota
	asRecipe           // they can be computed, unless an operand is lost
	asZeros            // it is a new leaf
	stashed
	onHeap
	inBlock
	inBoth // a block and the heap
)

func (n *node) residence() residence {
	switch {
	case n.block != nil && n.host != nil:
		return inBoth
	case n.block != nil:
		return inBlock
	case n.host != nil:
		return onHeap
	case n.stash != nil:
		return stashed
	case n.recipe == recipeForgotten || n.isLeaf() && n.basis == onOverwritten:
		return lost
	case n.isLeaf():
		return asZeros
	}
	return asRecipe
}

// available reports whether the root n has its value without being computed.
func (n *node) available() bool { return n.residence() > asRecipe }

func (n *node) occupy(a *arena, b *blockpool.Block) {
	n.block, n.place, n.below = b, place{a.region, a.region.gen.Load(), b.Mem}, 0
}

func (n *node) releaseBlock() {
	if n.block != nil {
		n.block.Release()
		n.block, n.place = nil, place{}
	}
}

// handBlockTo gives the block of n to next, which is to change it.
func (n *node) handBlockTo(next *node) {
	next.block, next.place = n.block, n.place
	n.block, n.place = nil, place{}
}

// handOn gives the bytes of old to next, which is to differ from it only where p says, and leaves old with p.
func (d *dynamic) handOn(old, next *node, p *patch) {
	if old.handBlockTo(next); next.block != nil && next.variable == nil {
		d.resident, next.lastUse = append(d.resident, next), d.clock
	}
	next.host, next.patched = old.host, old.patched+p.size()
	next.demand, next.promises = max(next.demand, readByBinding), next.promises|keptForGood|keptWarm
	p.next = next
	old.setStash(p)
}

// setHeap gives n a copy of its value on the Go heap, or with nil takes it away.
func (n *node) setHeap(data []byte) { n.host, n.stash = data, nil }

func (n *node) setStash(s stash) { n.host, n.stash = nil, s }

// noteRun records that n has been part of a run.
func (n *node) noteRun() { n.recipe = max(n.recipe, recipeTried) }

// cut makes n forget its operands, so that the collector can take them.
func (d *dynamic) cut(n *node) {
	switch {
	case n.recipe == recipeForgotten || n.isLeaf() || n.root != n:
	case d.walkers > 0:
		d.toCut = append(d.toCut, n)
	default:
		n.in, n.recipe, n.depth, n.retained = [ops.MaxOperands]*node{}, recipeForgotten, 0, 0
	}
}

// role is the second axis.
type role struct {
	audience audience
	basis    basis
	demand   demand
	variable *Tensor // whose version this is, if it is one
}

// audience is who can read a value.
type audience uint8

const (
	forUser audience = iota
	forBinding
)

// basis is what a value is computed from.
type basis uint8

const (
	onData        basis = iota // it can always be computed again
	onVariables                // a variable or an assigned value, or it is one
	onOverwritten              // a version of a variable that an update has lost, or it is one
)

// demand is which ops take a root as an operand.
type demand uint8

const (
	unread demand = iota
	readByBinding
	readByUser
)

// inherit sets what the new node n takes from its operands.
func (n *node) inherit(a audience) {
	n.audience = a
	reader := readByUser
	if a == forBinding {
		reader = readByBinding
	}
	for _, in := range n.in {
		if in == nil {
			continue
		}
		n.flow |= in.flow & flowTracked
		n.basis = max(n.basis, min(in.basis, onVariables))
		n.depth = max(n.depth, 1+in.depth)
		if root := in.root; !n.isView() {
			if root.demand == unread {
				n.retained += root.retained + min(root.heapSize(), maxCounted)
			}
			root.demand = max(root.demand, reader)
		}
	}
	if n.detached {
		n.stopGradient()
	}
}

// heapSize returns the bytes that the root n has on the Go heap, or will have.
func (n *node) heapSize() int {
	switch {
	case n.keeps(keptWarm): // it will most likely become a patch
		return 0
	case n.keeps(keptForGood):
		return n.desc.NBytes()
	}
	return len(n.host)
}

// hide takes a new result, or the one that it is a view of, from the user, who must
// have no handle on it. It then needs no block, so that a pass can fuse it away.
func (n *node) hide() {
	if !n.root.isLeaf() {
		n.audience, n.root.audience = forBinding, forBinding
	}
}

// show is the inverse of hide, for a root that the user has been given a way to read.
func (n *node) show() { n.audience = forUser }

// becomeVersion makes the new leaf n the present value of the variable t.
func (n *node) becomeVersion(t *Tensor, isParam bool) {
	n.variable, n.basis = t, onVariables
	if isParam {
		n.flow = flowTracked
	}
}

// becomeAssigned makes the new result n one that a later Assign replaces.
func (n *node) becomeAssigned() { n.basis = onVariables }

// outdate records that n is, or was computed from, a value that an update has lost.
func (n *node) outdate() { n.basis = onOverwritten }

// keepers is the third axis. A value that has none loses its bytes soon after its last use.
type keepers struct {
	promises promise
	holders  int // handles that expect the value to stay on the device: assigned ones, and gradients
	lastUse  int // by the context's clock
}

// A promise is a reason to keep a value.
type promise uint8

const (
	keptForGood promise = 1 << iota // it is saved before it loses its block
	keptForPass                     // it belongs to the last backward pass, and has its block until the next
	keptWarm                        // it is being written part by part, so it keeps its block for longer
)

func (k *keepers) keeps(p promise) bool { return k.promises&p != 0 }
func (k *keepers) keepForGood()         { k.promises |= keptForGood }

// pin makes the nodes those of the last backward pass.
func (d *dynamic) pin(pass ...[]*node) {
	for _, n := range d.lastPass {
		n.promises &^= keptForPass
	}
	d.lastPass = slices.Concat(pass...)
	for _, n := range d.lastPass {
		n.promises |= keptForPass
	}
}

// setHolding makes the handle t a holder of n, or with nil of nothing.
func (t *Tensor) setHolding(n *node) {
	if t.holding != nil {
		t.holding.holders--
	}
	if t.holding = n; n != nil {
		n.holders++
	}
}

// flow is the fourth axis.
type flow uint8

const (
	flowTracked  flow = 1 << iota // the value depends on a parameter, with no Detach between
	flowOpaque                    // it stands for a write through a view, which has no gradient
	flowShortcut                  // it is a view whose gradient skips the views that it was made from
	flowPassed                    // it has been between a loss and the parameters in a backward pass
)

func (f flow) tracked() bool { return f&flowTracked != 0 }
func (f flow) opaque() bool  { return f&flowOpaque != 0 }

func (f *flow) stopGradient()   { *f &^= flowTracked }
func (f *flow) refuseGradient() { *f |= flowOpaque }
func (f *flow) skipViews()      { *f |= flowShortcut }

// flowLike gives a view that is made anew what was special about the gradient of the old one.
func (f *flow) flowLike(old *node) { *f |= old.flow &^ (flowTracked | flowPassed) }

// A value loses its block when the clock has run on this far without it being used.
const (
	readTicks   = 16
	updateTicks = 1
	maxAge      = 2 * readTicks
	maxWarmAge  = 32 * readTicks
	maxHeldAge  = 256 * readTicks
)

// A result of at most this many bytes is saved rather than left to go stale, although no rule promises that.
const (
	smallOnHost   = 16 << 10
	smallOnDevice = blockpool.SlotSize
)

// worthKeeping reports whether a result on the way to a target gets a block: if a backward
// pass may need it, if it was needed before, or if it is a scalar that an update would lose.
// Training says that a gradient can pass from some target, and early that a write has forced the run.
func (n *node) worthKeeping(training, early bool) bool {
	return n.audience == forUser && (early || n.tracked() && training || n.recipe != recipeUntried || n.basis != onData && n.desc.Len() == 1)
}

// settleTarget decides the future of a result that a run has just computed on request.
// One that no gradient can reach forgets its operands, if something else keeps it.
func (d *dynamic) settleTarget(n *node) {
	if n.tracked() || n.audience == forBinding {
		return
	}
	if n.basis == onData || n.overgrown() && n.holders == 0 {
		n.keepForGood()
	} else if n.holders == 0 && !n.detached {
		return
	}
	d.cut(n)
}

// makeRoom takes the blocks of the values that have not been used lately. For a
// backward pass those are all that it does not touch, and it returns the nodes
// of the pass before, if an update has come between the two.
func (d *dynamic) makeRoom(r request) (earlier []*node, err error) {
	d.clock += r.ticks
	age := maxAge
	if r.pass != nil {
		if d.updated {
			earlier = d.lastPass
		}
		d.updated, age = false, 0
		d.pin(r.pass, d.run.tensors)
		for _, n := range r.pass {
			if n.tracked() {
				n.flow |= flowPassed
			}
		}
	}
	for _, n := range d.run.tensors {
		n.lastUse = d.clock
	}
	d.resident = slices.DeleteFunc(d.resident, func(n *node) bool {
		if n.block != nil && err == nil && d.clock-n.lastUse > n.maxIdle(age) {
			err = d.evict(n)
		}
		return n.block == nil
	})
	return earlier, err
}

// maxIdle returns how long n keeps its block unused, given how long a value does that nobody keeps.
func (n *node) maxIdle(usual int) int {
	switch {
	case n.keeps(keptForPass):
		return math.MaxInt
	case n.holders > 0:
		return maxHeldAge
	case n.keeps(keptWarm):
		return maxWarmAge
	}
	return usual
}

// evict takes the block of n, and first saves the value if it is worth that.
func (d *dynamic) evict(n *node) error {
	if n.residence() == inBlock && n.worthSaving() && !d.shelve(n) {
		if err := n.copyToHost(); err != nil {
			return err
		}
	}
	n.releaseBlock()
	return nil
}

func (n *node) worthSaving() bool {
	small := smallOnDevice
	if n.mem.Host {
		small = smallOnHost
	}
	return n.keeps(keptForGood) || n.holders > 0 ||
		n.basis != onData && n.audience == forUser && !n.detached && n.desc.NBytes() <= small
}

// copyToHost gives the available root n a copy of its value on the Go heap.
func (n *node) copyToHost() error {
	if n.host != nil {
		return nil
	}
	data, err := room.Make[byte](n.desc.NBytes())
	if err == nil {
		err = n.copyOut(data)
	}
	if err == nil {
		n.setHeap(data)
	}
	return err
}

// copyOut gives dst, which holds zeros, the value of the root n.
func (n *node) copyOut(dst []byte) error {
	switch n.residence() {
	case lost, asRecipe:
		return errOutdated
	case stashed:
		return n.stash.fetch(dst)
	case inBlock:
		return readSettled(dst, n.mem, n.region)
	case onHeap, inBoth:
		copy(dst, n.host)
	case asZeros:
	}
	return nil
}

func readSettled(dst []byte, from capi.Mem, r *region) error {
	if err := r.settle(); err != nil {
		return err
	}
	return from.Read(dst)
}

// cutOutdated marks those of the nodes that were computed from overwritten values. It cuts the ones that
// are saved, beyond recomputing or of a pass that has ended, so that a result that the user keeps does not keep its whole step alive.
func (d *dynamic) cutOutdated(nodes []*node) {
	sortBySerial(nodes)
	for _, n := range nodes {
		if !n.hasOperand(func(in *node) bool { return in.basis == onOverwritten }) {
			continue
		}
		n.outdate()
		expired := n.flow&flowPassed != 0 && n.audience == forUser && !n.keeps(keptForPass)
		if expired || n.host != nil || n.stash != nil || n.keeps(keptForGood) || n.hasOperand(func(in *node) bool { return in.root.residence() == lost }) {
			d.cut(n)
		}
	}
}

func (n *node) hasOperand(is func(*node) bool) bool {
	return slices.ContainsFunc(n.in[:], func(in *node) bool { return in != nil && is(in) })
}

// shelved is the stash of a scalar in a slot of the device's memory.
type shelved struct {
	slot   blockpool.Slot
	region *region
}

func (s shelved) fetch(dst []byte) error { return readSettled(dst, s.slot.Mem, s.region) }

// shelve saves the scalar in the block of n, such as a loss, in a slot, and reports whether
// it could. That copy is queued, where one to the host would wait for the device.
func (d *dynamic) shelve(n *node) bool {
	b := n.region.queued.Load()
	if n.mem.Host || n.desc.NBytes() > blockpool.SlotSize || b == nil || b.cuda == nil {
		return false
	}
	slot, err := d.arenaOf(b.memory).blocks.Slot()
	if err == nil {
		err = b.locked(func() error {
			b.busy.Store(true)
			return b.cause(b.backend.CopyAsync(b.backend, n.mem, slot.Mem, n.desc.NBytes()))
		})
	}
	if err == nil {
		n.setStash(shelved{slot, n.region})
	}
	return err == nil
}
