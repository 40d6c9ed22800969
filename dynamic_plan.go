package ggml

import (
	"context"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/program"
	"github.com/ggml/ggml/internal/storage/blockpool"
)

// arena is what a dynamic context keeps in one kind of memory.
type arena struct {
	region *region
	*arenaStore
}

// arenaStore is the part of an arena that its region releases.
type arenaStore struct {
	blocks  *blockpool.Pool
	scratch capi.Gallocr // holds the intermediate results of every plan
	plans   map[string]*plan
	runs    int
}

// plan is the program of a run, kept for when the same steps come again.
type plan struct {
	*program.Plan
	program *program.Program // nil until it is first run
	lastRun int

	// scratchSize tells whether the program's intermediate results are still
	// where the allocator put them. It is -1 until they have been put anywhere.
	scratchSize int

	// When the device cannot run every step, a scheduler runs the others on the CPU.
	unsupported []bool
	sched       *Sched
}

const maxPlans = 64

func (d *dynamic) arenaOf(memory capi.BufferType) *arena {
	if d.arenas[memory] == nil {
		store := &arenaStore{blocks: blockpool.New(memory), scratch: capi.NewGallocr(memory), plans: make(map[string]*plan)}
		d.arenas[memory] = &arena{newRegion("context", store.free), store}
	}
	return d.arenas[memory]
}

func (s *arenaStore) free() {
	for _, p := range s.plans {
		p.free()
	}
	s.scratch.Free()
	s.blocks.Free()
}

func (p *plan) free() {
	p.sched.Free()
	p.program.Free()
}

// onHost reports whether the result of tensor i is computed by the CPU on behalf of the device.
func (p *plan) onHost(i int) bool { return p.unsupported != nil && p.unsupported[i] }

// planFor returns the plan of the steps of l, making it if need be.
func (a *arena) planFor(l *lowering, home *Backend) (*plan, error) {
	a.runs++
	key := l.lowered.Key()
	var err error
	switch p := a.plans[string(key)]; {
	case p != nil && p.RunsOn(home.target):
		p.lastRun = a.runs
		return p, nil
	case p != nil: // it was fused for another backend with this memory
		err = a.dropPlan(string(key))
	case len(a.plans) >= maxPlans:
		err = a.dropPlan(a.oldestPlan())
	}
	if err != nil {
		return nil, err
	}
	p := &plan{Plan: program.NewPlan(&l.lowered, home.target), lastRun: a.runs, scratchSize: -1}
	if !home.backend.IsCPU() {
		if p.unsupported, err = unsupportedBy(home.device, p.Plan, len(l.tensors)); err != nil {
			return nil, err
		}
	}
	a.plans[string(key)] = p
	return p, nil
}

// unsupportedBy reports which of a plan's n tensors the device cannot compute, or returns nil if there is none.
func unsupportedBy(device capi.Device, plan *program.Plan, n int) ([]bool, error) {
	p, err := plan.Load(nil)
	defer p.Free()
	if err != nil || p.Raw.Misfit(device) < 0 {
		return nil, err
	}
	unsupported := make([]bool, n)
	for i := range unsupported {
		unsupported[i] = !p.Supports(i, device)
	}
	return unsupported, nil
}

func (a *arena) oldestPlan() (oldest string) {
	for key, p := range a.plans {
		if a.plans[oldest] == nil || p.lastRun < a.plans[oldest].lastRun {
			oldest = key
		}
	}
	return oldest
}

func (a *arena) dropPlan(key string) error {
	if err := a.region.settle(); err != nil {
		return err
	}
	a.plans[key].free()
	delete(a.plans, key)
	return nil
}

// runPlan runs or queues p with its kept roots at mems.
func (a *arena) runPlan(p *plan, l *lowering, mems []capi.Mem, home *Backend) (err error) {
	if err := a.prepare(p, mems, home); err != nil {
		return err
	}
	p.program.Bind(mems)
	checks := l.dueChecks(p.program, nil)
	if s := p.sched; s != nil {
		err = s.inTurn(func() error { return s.run(context.Background(), p.program, checks, true) })
	} else {
		err = home.locked(func() error {
			a.region.queued.Store(home)
			return home.run(context.Background(), p.program, checks, false)
		})
	}
	return p.Explain(&l.lowered, err)
}

// prepare gives the intermediate results of p memory, unless they have it.
func (a *arena) prepare(p *plan, mems []capi.Mem, home *Backend) error {
	if p.sched != nil && p.sched.backends[0] == home || p.unsupported == nil && p.scratchSize == a.scratch.Size() {
		return nil
	}
	if err := a.region.settle(); err != nil {
		return err
	}
	p.free()
	p.program, p.sched, p.scratchSize = nil, nil, -1
	if p.unsupported != nil {
		s, err := newSched([]*Backend{home}, schedConfig{})
		if err != nil {
			return err
		}
		if p.program, err = s.schedule(p.Plan, mems, nil, false); err != nil {
			s.Free()
			return err
		}
		p.sched = s
		return nil
	}

	var err error
	if p.program, err = p.Load(mems); err != nil {
		return err
	}
	if err := a.scratch.Allocate(p.program.Raw, false); err != nil {
		for _, other := range a.plans { // the allocator has let go of its memory
			other.scratchSize = -1
		}
		return err
	}
	p.scratchSize = a.scratch.Size()
	return nil
}

// write uploads data, behind the work queued on home if that backend copies the data at once.
func (a *arena) write(mem capi.Mem, data []byte, home *Backend) error {
	if mem.Host || home.cuda == nil {
		if err := a.region.settle(); err != nil {
			return err
		}
		return mem.Write(data)
	}
	a.region.queued.Store(home)
	return home.queueWrite(mem, data)
}

// copyOf returns a new block with the value of n, which has a block of its own.
func (a *arena) copyOf(n *node) (*blockpool.Block, error) {
	b, err := a.blocks.Get(&n.desc)
	if err != nil {
		return nil, err
	}
	if err = n.region.settle(); err == nil {
		err = a.region.settle()
	}
	if err == nil {
		err = b.Mem.CopyFrom(n.mem, n.desc.NBytes())
	}
	if err != nil {
		b.Release()
		return nil, err
	}
	return b, nil
}
