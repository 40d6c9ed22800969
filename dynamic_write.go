package ggml

import (
	"bytes"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/storage/strided"
)

// A write gives a handle a new value, and leaves the old one to the ops that have read it. A small
// write to a large tensor, such as a row of a cache, hands the bytes on to the new value and changes
// them in place. The old value keeps only the parts that were overwritten, as a patch.
const (
	leastPatched  = 64 << 10 // a smaller tensor is simply copied
	patchOverhead = 4 << 10  // about what the nodes of one write take
)

// isSmallPart reports whether size bytes of the root n are worth handling apart from the rest.
func (n *node) isSmallPart(size int) bool {
	whole := n.desc.NBytes()
	return whole >= leastPatched && size <= whole/4
}

// worthPatching is isSmallPart until the patches that lead to n outweigh a copy, which ends their chain.
func (n *node) worthPatching(size int) bool {
	return n.isSmallPart(size) && n.patched < n.desc.NBytes()
}

// part is some bytes of a view, in logical order.
type part struct {
	layout capi.Desc
	at     int // of the view, in its root
	offset int // in the view
	data   []byte
}

func partOf(view *node, offset int, data []byte) part {
	return part{view.desc, view.offset, offset, data}
}

// readPart fills p from the root n, which is in a block or on the heap.
func (n *node) readPart(p *part) error {
	if len(p.data) == 0 {
		return nil
	}
	if n.host != nil {
		strided.Gather(p.data, n.host[p.at:], &p.layout, p.offset)
		return nil
	}
	if err := n.region.settle(); err != nil {
		return err
	}
	return strided.Read(p.data, n.mem.Add(p.at), &p.layout, p.offset)
}

// writePart is the inverse of readPart.
func (n *node) writePart(p *part) error {
	if len(p.data) == 0 {
		return nil
	}
	if n.block != nil {
		if err := n.region.settle(); err != nil {
			return err
		}
		n.below = 0
		if err := strided.Write(n.mem.Add(p.at), p.data, &p.layout, p.offset); err != nil {
			return err
		}
	}
	if n.host != nil {
		strided.Scatter(n.host[p.at:], p.data, &p.layout, p.offset)
	}
	return nil
}

// patch is the stash of a value that differs from the next one only in some parts.
type patch struct {
	parts []part
	next  *node
}

// savePatch returns the patch that will undo writes of size bytes at each of the offsets in a view of n.
func (n *node) savePatch(view *node, size int, offsets ...int) (*patch, error) {
	data, err := room.Make[byte](len(offsets), size)
	if err != nil {
		return nil, err
	}
	p := &patch{parts: make([]part, len(offsets))}
	for i, offset := range offsets {
		p.parts[i] = partOf(view, offset, data[i*size:][:size])
		if err := n.readPart(&p.parts[i]); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *patch) size() int {
	size := patchOverhead
	for i := range p.parts {
		size += len(p.parts[i].data)
	}
	return size
}

func (p *patch) fetch(dst []byte) error {
	var chain []*patch
	for ok := true; ok; p, ok = p.next.stash.(*patch) {
		chain = append(chain, p)
	}
	if err := chain[len(chain)-1].next.copyOut(dst); err != nil {
		return err
	}
	for _, p := range slices.Backward(chain) {
		for i := range p.parts {
			part := &p.parts[i]
			strided.Scatter(dst[part.at:], part.data, &part.layout, part.offset)
		}
	}
	return nil
}

// write sets bytes of t from the host.
func (d *dynamic) write(t *Tensor, src []byte, offset int) error {
	var err error
	switch base := t.base(); {
	case base.home != nil:
		err = d.prepareWrite(t, offset, len(src))
	case t == base && len(src) == t.desc.NBytes():
		return d.replace(t, src)
	default:
		err = d.prepareData(t, offset, len(src))
	}
	if err != nil {
		return err
	}
	view := t.current()
	written := partOf(view, offset, src)
	return view.root.writePart(&written)
}

// replace points t, which is no view or variable, at a copy of data.
func (d *dynamic) replace(t *Tensor, data []byte) error {
	if err := room.Check(len(data)); err != nil {
		return err
	}
	old := t.current()
	d.newData(t).setHeap(append([]byte{}, data...))
	old.dropIfUnread()
	return nil
}

// newData points t at a new leaf, which the caller gives its bytes.
func (d *dynamic) newData(t *Tensor) *node {
	n := newNode(d.ctx, t.desc.Packed())
	n.handle = t
	t.rebind(n)
	return n
}

// prepareData gives t, which is no variable, a leaf of its own in which size bytes at offset can be changed.
func (d *dynamic) prepareData(t *Tensor, offset, size int) error {
	base := t.base()
	old := base.current()
	shared := old.demand != unread || !old.isLeaf() || old.variable != nil
	patching := shared && old.variable == nil && old.worthPatching(size)
	if !patching || old.block == nil {
		if err := d.fetch(old); err != nil {
			return err
		}
	}
	switch {
	case patching:
		p, err := old.savePatch(t.current(), size, offset)
		if err == nil {
			d.handOn(old, d.newData(base), p)
		}
		return err
	case shared:
		return d.replace(base, old.host)
	}
	d.newData(base).setHeap(old.host)
	old.dropIfUnread()
	return nil
}

// prepareWrite makes t part of a variable, in whose block size bytes at
// offset can be changed without changing the results that have read it.
func (d *dynamic) prepareWrite(t *Tensor, offset, size int) error {
	base := t.base()
	if base.home == nil {
		return d.makeVariable(base, d.backend)
	}
	switch old := base.current(); {
	case old.demand == unread || old.host != nil:
	case old.worthPatching(size):
		p, err := old.savePatch(t.current(), size, offset)
		if err == nil {
			d.handOn(old, d.newVersion(base), p)
		}
		return err
	default:
		if err := old.copyToHost(); err != nil {
			return err
		}
	}
	d.supersede(base)
	return nil
}

// lend calls f with a copy of the elements of t, and writes it back if f changed it.
// So a tensor that is only looked at keeps its place in the way of gradients.
func (d *dynamic) lend(t *Tensor, f func([]float32)) error {
	size := t.desc.PackedSize()
	if err := room.Check(3, size); err != nil { // with the value's own copy on the heap
		return err
	}
	before := make([]byte, size)
	if err := d.read(t.current(), before, 0); err != nil {
		return err
	}
	data := slices.Clone(before)
	if f(elementsOf[float32](data)); bytes.Equal(data, before) {
		return nil
	}
	return d.write(t, data, 0)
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

	// The op runs at once on the tensor's own bytes if it can. Any error comes again from the copy.
	var writer *node
	if a == forUser && n.root.worthPatching(n.bytesWritten()) {
		writer, _ = d.ctx.buildHidden(n.fn, n.args, n.in[:]...)
	}
	if writer != nil && base.home != nil && d.updatePart(base, writer) == nil {
		return target, nil
	}

	value, err := d.valueAfter(n, operand, target == base, a)
	switch {
	case err != nil:
		return nil, err
	case base.home != nil:
		return target, d.assignVariable(base, value)
	case writer != nil && writer.root.variable == nil:
		_ = d.computeInPlace(value, writer)
	}
	if base.holding != nil {
		return target, d.hold(base, value)
	}
	base.rebind(value)
	return target, d.note(value)
}

// bytesWritten returns how much of its root the in-place node n overwrites.
func (n *node) bytesWritten() int {
	if n.fn == ops.FnSetRows {
		return n.in[1].desc.Rows() * n.desc.Type.RowSize(n.desc.Ne[0])
	}
	return n.viewOf.desc.PackedSize()
}

// valueAfter returns a result that holds what the root of the in-place node n would after n ran.
func (d *dynamic) valueAfter(n *node, operand int, whole bool, a audience) (*node, error) {
	twin, ok := n.fn.OutOfPlace()
	if !ok || !whole {
		return d.overwriteCopy(n, operand, a)
	}
	value, err := d.ctx.build(twin, n.args, n.in)
	if err == nil {
		value.inherit(a)
	}
	return value, err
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

// updatePart runs writer on the variable t. It keeps the old version only if earlier ones are patches on that.
func (d *dynamic) updatePart(t *Tensor, writer *node) error {
	if !writer.root.keeps(keptForGood) {
		return d.update([]*node{writer}, []*Tensor{t})
	}
	return d.patchWith(writer, t.home, func() *node { return d.newVersion(t) })
}

// computeInPlace gives value, which is what the root of writer holds after it, that root's block with writer run on it.
func (d *dynamic) computeInPlace(value, writer *node) error {
	err := d.collect([]*node{writer})
	home := d.chooseHome()
	if d.run.reset(); err == nil {
		err = d.patchWith(writer, home, func() *node { return value })
	}
	if err != nil {
		return err
	}
	if value.noteRun(); value.overgrown() && !value.tracked() {
		d.cut(value)
	}
	return nil
}

// patchWith runs writer on the block of its root, and hands that on to the value that next makes.
func (d *dynamic) patchWith(writer *node, home *Backend, next func() *node) error {
	old := writer.root
	r := request{targets: []*node{old}, home: home, ticks: updateTicks, patching: old}
	size, offsets, err := d.placesWritten(writer)
	if err == nil && old.block == nil {
		err = d.evaluate(r)
	}
	if err != nil {
		return err
	}
	if old.region != d.arenaOf(home.memory).region {
		return fault.New(ErrUnsupported, "the tensor is on another device than the op")
	}
	p, err := old.savePatch(writer.viewOf, size, offsets...)
	if err != nil {
		return err
	}
	r.targets[0] = writer
	if err := d.evaluate(r); err != nil {
		return err
	}
	old.setHeap(nil)
	d.handOn(old, next(), p)
	return nil
}

// placesWritten returns the size and the offsets of what the in-place node n overwrites in its operand.
func (d *dynamic) placesWritten(n *node) (size int, offsets []int, err error) {
	if n.fn != ops.FnSetRows {
		return n.bytesWritten(), []int{0}, nil
	}
	table, from, indices := n.desc.Ne, n.in[1].desc.Ne, n.in[2]
	rows := make([]int32, indices.desc.Len())
	if err := d.read(indices, bytesOf(rows), 0); err != nil {
		return 0, nil, err
	}
	size, ne := n.desc.Type.RowSize(table[0]), indices.desc.Ne
	for matrix := range from[2] * from[3] {
		list := matrix%from[2]%ne[1] + matrix/from[2]%ne[2]*ne[1]
		for _, row := range rows[list*ne[0]:][:ne[0]] {
			if row < 0 || int(row) >= table[1] {
				return 0, nil, ErrIndex
			}
			offsets = append(offsets, (matrix*table[1]+int(row))*size)
		}
	}
	return size, offsets, nil
}
