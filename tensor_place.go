package ggml

import (
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// Place moves a leaf, with its data, to b's device. The handle and its views stay
// good. In a dynamic context, the ops that read a leaf on a GPU then run on b,
// which must outlive it.
func (t *Tensor) Place(b *Backend) error {
	return newError(t.locked(func() error {
		if err := b.check(); err != nil {
			return err
		}
		switch d := t.ctx.dyn; {
		case !t.isLeaf():
			return fault.New(ErrUnsupported, "only a leaf can be placed, and this is the result of %v", t.fn)
		case d == nil:
			return t.moveTo(b.memory)
		case t.home != nil && t.home.device == b.device:
			t.home = b
			return nil
		default:
			return d.makeVariable(t, b)
		}
	}), t)
}

// moveTo gives a leaf of a locked, static context a buffer of its own.
func (n *node) moveTo(memory capi.BufferType) error {
	r, mem, err := allocRegion(memory, memory.AllocSize(&n.desc))
	if err != nil {
		return err
	}
	copied, err := n.copyTo(mem)
	if err != nil {
		r.free()
		return err
	}
	n.releasePlaced()
	n.ctx.placed = append(n.ctx.placed, r)
	n.ctx.moves++
	if n.settleAt(r, mem); !copied {
		return n.initialize()
	}
	n.readyAt = n.placings
	return nil
}

// copyTo copies the data of the root n to dst, if it has any.
func (n *node) copyTo(dst capi.Mem) (copied bool, err error) {
	if n.region == nil {
		return false, nil
	}
	n.region.mu.RLock()
	defer n.region.mu.RUnlock()
	if !n.live() || n.checkReady() != nil {
		return false, nil
	}
	if err := n.region.settle(); err != nil {
		return false, err
	}
	return true, dst.CopyFrom(n.mem, n.desc.NBytes())
}

// releasePlaced frees the buffer that Place gave n, if any.
func (n *node) releasePlaced() {
	if i := slices.Index(n.ctx.placed, n.region); i >= 0 {
		n.region.free()
		n.ctx.placed = slices.Delete(n.ctx.placed, i, i+1)
	}
}

// Device returns the device that holds the tensor, or that will in a dynamic
// context. It is nil if the tensor has no memory.
func (t *Tensor) Device() (device *Device) {
	_ = t.locked(func() error {
		root := t.current().root
		switch d := t.ctx.dyn; {
		case d == nil:
			return nil
		case root.block != nil:
			device = deviceHandle(root.mem.Buffer.Type().Device())
		default:
			if d.collect([]*node{root}) == nil {
				device = deviceHandle(d.chooseHome().device)
			}
			d.run.reset()
		}
		return nil
	})
	if t.check() == nil && t.ctx.dyn == nil {
		_ = t.withMemory(0, func(_ *node, mem capi.Mem) error {
			device = deviceHandle(mem.Buffer.Type().Device())
			return nil
		})
	}
	return device
}

// Sync waits until the tensor holds its value, and returns any error of the work queued on it.
func (t *Tensor) Sync() error {
	return newError(t.withMemory(modeRead, func(*node, capi.Mem) error { return nil }), t)
}

// Free ends the use of the handle. It releases at once the device memory that
// [Tensor.Place] gave the tensor, or that it has as a parameter of a dynamic
// context. No tensor needs freeing: its context frees it.
func (t *Tensor) Free() {
	_ = t.locked(func() error {
		t.freed.Store(true)
		d := t.ctx.dyn
		if d == nil {
			t.releasePlaced()
			return nil
		}
		t.setGrad(nil)
		if t.home != nil {
			return d.retire(t)
		}
		t.rebind(t.now)
		return nil
	})
}
