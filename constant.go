package ggml

import (
	"sync"

	"github.com/ggml/ggml/internal/capi"
)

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
