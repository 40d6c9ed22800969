package ggml

import (
	"context"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/program"
)

// Gallocr gives the tensors of one graph at a time their memory, and lets
// intermediate results share it. Leaves, the graph's outputs and tensors marked
// with [Tensor.SetOutput] keep theirs until another graph is allocated. On the
// CPU, the other results may be fused away, and then need none.
type Gallocr struct {
	region    *region
	allocator capi.Gallocr
	memory    capi.BufferType
	target    program.Target
}

// GallocrOption configures [GallocrNew].
type GallocrOption func(*gallocrConfig)

type gallocrConfig struct {
	backend *Backend
	chosen  bool
}

// GallocrOn allocates the memory of b's device instead of the host's.
func GallocrOn(b *Backend) GallocrOption {
	return func(c *gallocrConfig) { c.backend, c.chosen = b, true }
}

// GallocrNew returns an allocator that holds no memory yet (ggml_gallocr_new).
func GallocrNew(opts ...GallocrOption) (*Gallocr, error) {
	if err := capi.Load(); err != nil {
		return nil, newError(err)
	}
	memory, target := capi.HostBufferType(), cpuTarget(AccelAuto)
	if config := configure(gallocrConfig{}, opts); config.chosen {
		if err := config.backend.check(); err != nil {
			return nil, newError(err)
		}
		memory, target = config.backend.memory, config.backend.target
	}
	allocator := capi.NewGallocr(memory)
	return &Gallocr{newRegion("allocator", allocator.Free), allocator, memory, target}, nil
}

// Err returns ErrFreed if the allocator can no longer be used, and otherwise nil.
func (a *Gallocr) Err() error { return newError(a.check()) }

func (a *Gallocr) check() error {
	if a == nil || a.region == nil {
		return errNil("allocator")
	}
	return a.region.check()
}

// Free waits for running work, then releases the memory (ggml_gallocr_free).
func (a *Gallocr) Free() {
	if a != nil {
		a.region.free()
	}
}

// AllocGraph gives memory to the tensors of g that have none
// (ggml_gallocr_alloc_graph). Leaves start as zeros, or keep their data if
// this allocator held it. The graph allocated before, and its results, return
// ErrStale until it is allocated again. Repeating the call changes nothing.
func (a *Gallocr) AllocGraph(g *Graph) error { return newError(a.allocate(g, false)) }

// Reserve grows the allocator to hold g, so that allocating g or a smaller graph
// needs no new memory (ggml_gallocr_reserve). It makes any other graph stale, as AllocGraph does.
func (a *Gallocr) Reserve(g *Graph) error { return newError(a.allocate(g, true)) }

func (a *Gallocr) allocate(g *Graph, reserveOnly bool) error {
	if err := a.check(); err != nil {
		return err
	}
	return g.allocate(context.Background(), allocation{
		region:  a.region,
		memory:  a.memory,
		target:  a.target,
		current: func(*Graph) bool { return true },
		place: func(_ *Graph, plan *program.Plan, mems []capi.Mem) (*program.Program, error) {
			p, err := plan.Load(mems)
			if err == nil {
				err = a.allocator.Allocate(p.Raw, reserveOnly)
			}
			if err != nil || reserveOnly {
				p.Free()
				return nil, err
			}
			return p, nil
		},
	})
}

// GetBufferSize returns the bytes held in buffer id, which must be 0 (ggml_gallocr_get_buffer_size).
func (a *Gallocr) GetBufferSize(id int) (size int, err error) {
	if err := a.check(); err != nil {
		return 0, newError(err)
	}
	err = a.region.locked(func() error {
		if id != 0 {
			return fault.New(ErrIndex, "the allocator has one buffer, so there is no buffer %d", id)
		}
		size = a.allocator.Size()
		return nil
	})
	return size, newError(err)
}
