package ggml

import (
	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/capi"
)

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
			if err := d.prepareWrite(u.tensor); err != nil {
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
