package ggml

import (
	"cmp"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/base/room"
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

// Copy sets t to the elements of src, which must be as many and of the same
// type, wherever the two live (ggml_tensor_copy). Unlike [Context.Cpy] it
// happens at once, without a graph.
func (t *Tensor) Copy(src *Tensor) error { return newError(copyTensor(t, src, nil, nil), t, src) }

// TensorCopyAsync is dst.Copy(src), queued after b's work and before any later
// work of to, which may be b (ggml_backend_tensor_copy_async). Where the
// devices cannot queue it, it waits.
func (b *Backend) TensorCopyAsync(to *Backend, src, dst *Tensor) error {
	err := cmp.Or(b.check(), to.check())
	if err == nil {
		err = copyTensor(dst, src, b, to)
	}
	return newError(err, src, dst)
}

// copyTensor queues the copy between from and to, or makes it at once if they are nil.
func copyTensor(dst, src *Tensor, from, to *Backend) error {
	switch err := cmp.Or(dst.check(), src.check()); {
	case err != nil:
		return err
	case dst.Type() != src.Type():
		return fault.New(ErrType, "the types differ; convert with Cast or Cpy")
	case dst.Nelements() != src.Nelements():
		return fault.New(ErrShape, "%d elements for a tensor of %d", src.Nelements(), dst.Nelements())
	}
	size := src.desc.PackedSize()
	if !isPlain(dst) || !isPlain(src) || dst.root == src.root || size == 0 {
		data, err := src.copyOut(0, size)
		if err != nil {
			return err
		}
		return dst.writeBytes(data, 0)
	}

	uses := []use{{tensor: src, mode: modeRead}, {tensor: dst, mode: modeWrite}}
	if size < dst.source().desc.PackedSize() {
		uses[1].mode = modeUpdate
	}
	var h hold
	defer h.release()
	if err := h.acquire(uses, from); err != nil {
		return err
	}
	if from != nil && (from.owns(uses[0]) && to.owns(uses[1]) || from == to && to.stages(uses[0], uses[1])) {
		return lockedBoth(from, to, func() error {
			to.busy.Store(true)
			commit(uses, to)
			return to.cause(from.backend.CopyAsync(to.backend, uses[0].mem, uses[1].mem, size))
		})
	}
	if err := cmp.Or(uses[0].value.root.region.settle(), uses[1].value.root.region.settle()); err != nil {
		return err
	}
	commit(uses, nil)
	return uses[1].mem.CopyFrom(uses[0].mem, size)
}

// isPlain reports whether the sound tensor t is one stretch of memory that stays where it is.
func isPlain(t *Tensor) bool { return t.ctx.dyn == nil && t.desc.Contiguous() }

// owns reports whether u is in the memory of b's device, and not the host's.
func (b *Backend) owns(u use) bool {
	return !u.mem.Host && u.mem.Buffer.Type() == b.device.BufferType()
}

// stages reports whether one of u and v is in the memory of b's device, and the other in its pinned memory.
func (b *Backend) stages(u, v use) bool {
	if u.mem.Host {
		u, v = v, u
	}
	return b.owns(u) && v.mem.Buffer.Type() == b.device.PinnedBufferType()
}

// lockedBoth calls f when it is the turn of two live backends, which may be the same.
func lockedBoth(a, b *Backend, f func() error) error {
	both := locks.Set(nil).With(&a.mu, true).With(&b.mu, true)
	both.Lock()
	defer both.Unlock()
	if err := cmp.Or(a.check(), b.check()); err != nil {
		return err
	}
	return f()
}

// copyOut returns size of t's bytes, starting at offset.
func (t *Tensor) copyOut(offset, size int) ([]byte, error) {
	if size < 0 {
		return nil, fault.Invalid(ErrShape, "the size %d is negative", size)
	}
	if err := t.checkRange(offset, size); err != nil {
		return nil, err
	}
	if err := room.Check(size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	if err := t.readBytes(data, offset); err != nil {
		return nil, err
	}
	return data, nil
}

// TensorSetAsync is [Tensor.SetData], in order with the work queued on b
// (ggml_backend_tensor_set_async). Because C may not keep a Go slice, it has
// finished with the slice when it returns. A CUDA backend does that without waiting for its queue.
func (b *Backend) TensorSetAsync(t *Tensor, slice any, byteOffset int) error {
	if err := b.check(); err != nil {
		return newError(err, t)
	}
	return t.setDataOn(b, slice, byteOffset)
}

// queueWrite queues an upload on a CUDA backend, which copies data before it returns.
func (b *Backend) queueWrite(to capi.Mem, data []byte) error {
	return b.locked(func() error {
		b.busy.Store(true)
		return b.cause(to.WriteQueued(b.backend, data))
	})
}

// TensorGetAsync is [Tensor.GetData], in order with the work queued on b
// (ggml_backend_tensor_get_async). Because C may not keep a Go slice, it has
// filled the slice when it returns.
func (b *Backend) TensorGetAsync(t *Tensor, slice any, byteOffset int) error {
	if err := b.check(); err != nil {
		return newError(err, t)
	}
	return t.GetData(slice, byteOffset)
}

// TensorGetAndSync waits for all the work queued on b, which may be nil, and
// returns size of t's bytes from byteOffset on (ggml_backend_tensor_get_and_sync).
func (b *Backend) TensorGetAndSync(t *Tensor, byteOffset, size int) ([]byte, error) {
	if b != nil {
		if err := b.Synchronize(); err != nil {
			return nil, err
		}
	}
	data, err := t.copyOut(byteOffset, size)
	return data, newError(err, t)
}
