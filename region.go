package ggml

import (
	"runtime"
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
