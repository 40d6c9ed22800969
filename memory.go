package ggml

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/capi"
)

// region is memory with one owner: a context's pool, a Buffer, a Gallocr or a
// Sched. Users of the memory lock it for reading; the owner locks it for
// writing to free or reuse it.
type region struct {
	mu locks.Lock

	// gen is what the places that are still good hold. It is 0 once the region is freed.
	gen atomic.Uint64

	// fills counts the writes to the whole region, which bypass its tensors.
	fills uint64

	// queued is the last backend that was given work on this memory and may not have finished it.
	queued atomic.Pointer[Backend]

	what    string
	release func()
	cleanup runtime.Cleanup
}

// newRegion returns a region that calls release when it is freed or forgotten.
func newRegion(what string, release func()) *region {
	r := &region{what: what, release: release}
	r.gen.Store(1)
	r.cleanup = runtime.AddCleanup(r, func(release func()) { release() }, release)
	return r
}

// allocRegion returns a region of one new buffer.
func allocRegion(t capi.BufferType, size int) (*region, capi.Mem, error) {
	mem, err := t.Alloc(size)
	if err != nil {
		return nil, mem, err
	}
	return newRegion("context", mem.Buffer.Free), mem, nil
}

func (r *region) check() error {
	if r.gen.Load() == 0 {
		return fault.New(ErrFreed, "the %s was freed", r.what)
	}
	return nil
}

// locked calls f with the live region locked for writing.
func (r *region) locked(f func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.check(); err != nil {
		return err
	}
	return f()
}

func (r *region) free() {
	if r == nil {
		return
	}
	_ = r.locked(func() error {
		_ = r.settle() // nobody is left to tell
		r.gen.Store(0)
		r.cleanup.Stop()
		r.release()
		return nil
	})
}

// settle waits for the work queued on this memory. The caller holds no backend's lock.
func (r *region) settle() error { return r.settleBefore(nil) }

// settleBefore is settle for memory that next is about to use, whose own queue keeps its order.
func (r *region) settleBefore(next *Backend) error {
	if r == nil {
		return nil
	}
	if b := r.queued.Load(); b != nil && b != next {
		return b.drain()
	}
	return nil
}

// place is where a tensor's bytes are.
type place struct {
	region *region
	gen    uint64
	mem    capi.Mem
}

func (p *place) live() bool { return p.region != nil && p.region.gen.Load() == p.gen }

func (p *place) check() error {
	switch {
	case p.live():
		return nil
	case p.region == nil:
		return fault.New(ErrNoMemory, "the tensor has no memory yet; call BackendAllocCtxTensors or AllocGraph first")
	case p.region.gen.Load() == 0:
		return p.region.check()
	}
	return fault.New(ErrStale, "the %s has since given this memory to another graph; call AllocGraph again", p.region.what)
}

// accessMode says what a call does with a tensor's memory.
type accessMode uint8

const (
	modeRead   accessMode = 1 << iota // the tensor must hold a value
	modeWrite                         // the tensor holds one afterwards
	modeUpdate = modeRead | modeWrite
)

// use asks for the memory of one tensor.
type use struct {
	tensor *Tensor
	mode   accessMode

	// These are filled in by hold.acquire. Two uses can overlap only if their values have the same root.
	value *node
	mem   capi.Mem
}

const maxUses = 4

// hold is the locks under which tensors' memory is used outside a graph. The zero value holds none.
type hold struct {
	contexts, regions   [maxUses]locks.Claim
	nContexts, nRegions int
}

// acquire locks up to maxUses tensors and finds their memory. Work queued on
// that memory has finished, except on the backend next, which may be nil.
// The caller must call release whatever the result, and commit once it has written.
func (h *hold) acquire(uses []use, next *Backend) error {
	contexts := locks.Set(h.contexts[:0])
	for i := range uses {
		t := uses[i].tensor
		if err := t.check(); err != nil {
			return err
		}
		contexts = contexts.With(&t.root.ctx.mu, uses[i].mode&modeWrite != 0 || t.ctx.dyn != nil)
	}
	contexts.Lock()
	h.nContexts = len(contexts)

	if err := findValues(uses); err != nil {
		return err
	}
	regions := locks.Set(h.regions[:0])
	for i := range uses {
		if r := uses[i].value.root.region; r != nil {
			regions = regions.With(&r.mu, false)
		}
	}
	regions.Lock()
	h.nRegions = len(regions)

	for i := range uses {
		u := &uses[i]
		err := u.value.checkPlaced()
		if err == nil && u.mode&modeRead != 0 {
			err = u.value.checkReady()
		}
		if err == nil {
			err = u.value.root.region.settleBefore(next)
		}
		if err != nil {
			return err
		}
		u.mem = u.value.memory()
	}
	return nil
}

// findValues finds the node of each use, and gives those of dynamic contexts memory.
func findValues(uses []use) error {
	for i := range uses {
		u := &uses[i]
		if err := u.tensor.check(); err != nil {
			return err
		}
		d := u.tensor.ctx.dyn
		if d != nil && i == 0 {
			d.clock += readTicks // once, so that the operands of one call do not evict each other
		}
		if d != nil && u.mode&modeWrite != 0 {
			if err := d.prepareWrite(u.tensor, 0, u.tensor.desc.PackedSize()); err != nil {
				return err
			}
		}
	}
	for i := range uses {
		u := &uses[i]
		u.value = u.tensor.current()
		if d := u.tensor.ctx.dyn; d != nil {
			if err := d.materialize(u.value); err != nil {
				return err
			}
		}
	}
	return nil
}

// commit records the writes. If the work is only queued, queuedOn is its backend, and otherwise nil.
func commit(uses []use, queuedOn *Backend) {
	for i := range uses {
		if uses[i].mode&modeWrite != 0 {
			uses[i].value.touch()
		}
		if queuedOn != nil {
			uses[i].value.root.region.queued.Store(queuedOn)
		}
	}
}

func (h *hold) release() {
	locks.Set(h.regions[:h.nRegions]).Unlock()
	locks.Set(h.contexts[:h.nContexts]).Unlock()
}

// withMemory calls f with the memory of t, idle and locked.
func (t *Tensor) withMemory(mode accessMode, f func(*node, capi.Mem) error) error {
	uses := [1]use{{tensor: t, mode: mode}}
	var h hold
	defer h.release()
	if err := h.acquire(uses[:], nil); err != nil {
		return err
	}
	commit(uses[:], nil)
	return f(uses[0].value, uses[0].mem)
}

// constant is a leaf that never changes and belongs to no allocator: each kind
// of memory gets a copy when a graph first reads it there.
type constant struct {
	mu     sync.Mutex
	copies map[capi.BufferType]place
}

// newConstant returns a vector that keeps entries, which nobody may change
// afterwards. It is good in any context at any time, and must not reach the user.
func (c *Context) newConstant(entries []int32) *Tensor {
	if err := c.check(); err != nil {
		return c.fail(err)
	}
	c = c.self()
	var n *node
	err := c.locked(func() (err error) {
		n, err = c.constantNode(capi.I32, bytesOf(entries))
		return err
	})
	if err != nil {
		return c.fail(err)
	}
	return n.handle
}

// constantNode is newConstant for a locked context. In a dynamic one, any leaf will do.
func (c *Context) constantNode(t capi.Type, data []byte) (*node, error) {
	desc, err := capi.NewDesc(t, [4]int{len(data) / t.Size(), 1, 1, 1})
	if err != nil {
		return nil, err
	}
	n := newNode(c, desc)
	if n.host = data; c.dyn == nil {
		n.constant = &constant{copies: make(map[capi.BufferType]place)}
		c.constants = append(c.constants, n.constant)
	}
	return n, nil
}

// in returns the copy of data, the constant's, in the given memory.
func (k *constant) in(memory capi.BufferType, data []byte) (place, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p := k.copies[memory]; p.live() {
		return p, nil
	}
	r, mem, err := allocRegion(memory, len(data))
	if err != nil {
		return place{}, err
	}
	mem.PreferHugePages(len(data))
	if err := mem.Write(data); err != nil {
		r.free()
		return place{}, err
	}
	k.copies[memory] = place{r, r.gen.Load(), mem}
	return k.copies[memory], nil
}

// free releases the copies. The graphs bound to them return ErrFreed.
func (k *constant) free() {
	k.mu.Lock()
	copies := k.copies
	k.copies = make(map[capi.BufferType]place)
	k.mu.Unlock()
	for _, p := range copies {
		p.region.free()
	}
}
