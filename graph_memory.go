package ggml

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/program"
)

// allocation is how a Gallocr or a Sched gives a graph memory.
type allocation struct {
	region *region
	memory capi.BufferType // where the graph's constants go
	target program.Target  // what is expected to run the graph

	// current reports whether the allocator still holds g as it last left it. The region is locked.
	current func(g *Graph) bool

	// place gives memory to a program of the plan, to which it must first bind mems.
	// It returns no program if it only reserves. The region is locked.
	place func(g *Graph, plan *program.Plan, mems []capi.Mem) (*program.Program, error)
}

var errOthersMove = errors.New("the tensors of other contexts need memory")

// allocate gives the tensors of g that have no memory some from a, and ends the allocator's
// earlier leases. It shuts out the readers of another context only if that one's tensors move.
func (g *Graph) allocate(ctx context.Context, a allocation) error {
	err := g.lockedWithin(ctx, func() error { return g.allocateLocked(ctx, a, false) })
	if errors.Is(err, errOthersMove) {
		err = g.lockedWhole(ctx, func() error { return g.allocateLocked(ctx, a, true) })
	}
	return err
}

func (g *Graph) allocateLocked(ctx context.Context, a allocation, whole bool) error {
	if g.plain {
		a.target = program.Target{}
	}
	if g.bound.scratch.region == a.region && g.program.RunsOn(a.target) && g.marksHonoured() && g.bind(a.memory) == nil {
		regions := g.bound.regions
		if err := regions.LockContext(ctx); err != nil {
			return err
		}
		ok := a.current(g)
		for i := range g.bound.places {
			ok = ok && g.bound.places[i].live()
		}
		regions.Unlock()
		if ok {
			return nil
		}
	}

	_, places, err := g.ownMemory(a.memory)
	if err != nil {
		return err
	}
	regions := regionsOf(places).With(&a.region.mu, true)
	if err := regions.LockContext(ctx); err != nil {
		return err
	}
	defer regions.Unlock()
	if err := a.region.check(); err != nil {
		return err
	}
	if !whole && g.movesOthers(a.region) {
		return errOthersMove
	}
	if err := g.checkBorrowed(); err != nil {
		return err
	}
	if err := a.region.settle(); err != nil {
		return err
	}
	saved, err := g.saveInputs(a.region)
	if err != nil {
		return err
	}
	a.region.gen.Add(1)

	g.discardProgram()
	g.lower(g.isKept)
	mems, _, err := g.ownMemory(a.memory)
	if err != nil {
		return err
	}
	p, err := a.place(g, program.NewPlan(&g.lowered, a.target), mems)
	if err != nil || p == nil {
		return err
	}
	g.setProgram(p)
	g.bound.scratch, g.bound.allocation = place{region: a.region, gen: a.region.gen.Load()}, a
	return g.takePlaces(a.region, mems, saved)
}

// movesOthers reports whether allocating g in r gives memory to a tensor of another context.
func (g *Graph) movesOthers(r *region) bool {
	return slices.ContainsFunc(g.tensors, func(n *node) bool {
		return n.ctx != g.ctx && n.root == n && n.constant == nil && (n.region == r || !n.live())
	})
}

// checkBorrowed refuses to stand in for the freed memory of another context's leaves, such as weights.
func (g *Graph) checkBorrowed() error {
	for _, n := range g.tensors {
		if n.ctx != g.ctx && n.isLeaf() && n.written && n.region != nil {
			if err := n.region.check(); err != nil {
				return err
			}
		}
	}
	return nil
}

// marksHonoured reports whether the present program keeps all that must now be kept.
func (g *Graph) marksHonoured() bool {
	for i, n := range g.tensors {
		if !g.kept[g.rootOf(i)] && g.isKept(n) {
			return false
		}
	}
	return true
}

// saveInputs copies out the data of the given tensors that are about to lose their place in r.
func (g *Graph) saveInputs(r *region) (map[*node][]byte, error) {
	saved := make(map[*node][]byte)
	for i, n := range g.tensors {
		if g.given[i] && n.region == r && n.live() && n.readyAt == n.placings && (n.written || !n.isLeaf()) {
			if err := room.Check(n.desc.NBytes()); err != nil {
				return nil, err
			}
			saved[n] = make([]byte, n.desc.NBytes())
			if err := n.mem.Read(saved[n]); err != nil {
				return nil, err
			}
		}
	}
	return saved, nil
}

// takePlaces records the memory in r that the program's roots were given, unless they had some in mems.
func (g *Graph) takePlaces(r *region, mems []capi.Mem, saved map[*node][]byte) error {
	for i, n := range g.tensors {
		if n.root != n || !mems[i].Buffer.Nil() {
			continue
		}
		if !g.kept[i] {
			n.scratch = true
			continue
		}
		n.ctx.moves++
		n.settleAt(r, g.program.Mem(i))
		var err error
		if data, ok := saved[n]; ok {
			err, n.readyAt = n.mem.Write(data), n.placings
		} else {
			err = n.initialize()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// graphBinding is the memory that a graph's program points at.
type graphBinding struct {
	valid      bool
	scratch    place      // the allocator that holds the tensors that are not kept, if any
	allocation allocation // how it was given that memory
	places     []place    // one for each region and generation in use
	regions    locks.Set
	memory     capi.BufferType // of the constants
	inputs     []*node         // the given tensors
	fits       capi.Device
	due        []capi.Check
}

// isKept reports whether n must be readable after a run.
func (g *Graph) isKept(n *node) bool {
	return g.outputs[n] || n.flags&(capi.FlagOutput|capi.FlagInput) != 0 || n.root.live()
}

func (g *Graph) setProgram(p *program.Program) {
	g.discardProgram()
	g.program, g.cleanup = p, runtime.AddCleanup(g, capi.Program.Free, p.Raw)
}

func (g *Graph) discardProgram() {
	if g.program != nil {
		g.cleanup.Stop()
		g.program.Free()
	}
	g.program, g.bound = nil, graphBinding{}
}

// ownMemory lists the memory of the roots that have some, and the regions that
// it is in. Constants are given copies in the memory named.
func (g *Graph) ownMemory(memory capi.BufferType) (mems []capi.Mem, places []place, err error) {
	mems = make([]capi.Mem, len(g.tensors))
	for i, n := range g.tensors {
		p := n.place
		if n.constant != nil {
			if p, err = n.constant.in(memory, n.host); err != nil {
				return nil, nil, err
			}
		}
		if p.live() {
			if mems[i], p.mem = p.mem, (capi.Mem{}); !slices.Contains(places, p) {
				places = append(places, p)
			}
		}
	}
	return mems, places, nil
}

func regionsOf(places []place) (regions locks.Set) {
	for _, p := range places {
		regions = regions.With(&p.region.mu, false)
	}
	return regions
}

// stillBound reports whether nothing has moved or been marked since the locked graph was bound.
func (g *Graph) stillBound() bool {
	for i := range g.owners {
		if o := &g.owners[i]; o.moves != o.ctx.moves {
			o.moves, g.bound.valid = o.ctx.moves, false
		}
	}
	return g.bound.valid
}

// bind makes sure that the program of the locked graph points at where its
// tensors are now. The regions are not locked yet, so checkMemory has the last word.
func (g *Graph) bind(memory capi.BufferType) (err error) {
	b := &g.bound
	if g.stillBound() && b.memory == memory {
		return nil
	}
	if g.program == nil {
		g.lower(func(*node) bool { return true })
		p, err := program.NewPlan(&g.lowered, program.Target{}).Load(nil)
		if err != nil {
			return err
		}
		g.setProgram(p)
	}
	b.valid = false
	var mems []capi.Mem
	if mems, b.places, err = g.ownMemory(memory); err != nil {
		return err
	}
	b.inputs = b.inputs[:0]
	for i, n := range g.tensors {
		switch {
		case n.root == n && !g.kept[i]:
			mems[i] = capi.Mem{} // the program keeps the allocator's scratch memory
		case g.kept[i] && mems[i].Buffer.Nil():
			return fmt.Errorf("%v: %w", &g.lowered.Nodes[i], n.checkPlaced())
		}
		if g.given[i] {
			b.inputs = append(b.inputs, n)
		}
	}
	if b.scratch.region != nil {
		b.places = append(b.places, b.scratch)
	}
	g.program.Retune(&g.lowered)
	g.program.Bind(mems)
	b.regions, b.memory, b.fits, b.valid = regionsOf(b.places), memory, capi.Device{}, true
	return nil
}

// checkMemory reports whether the bound graph can run on next, with its regions locked.
func (g *Graph) checkMemory(next *Backend) error {
	b := &g.bound
	for i := range b.places {
		if err := b.places[i].check(); err != nil {
			return err
		}
		if err := b.places[i].region.settleBefore(next); err != nil {
			return err
		}
	}
	for _, n := range b.inputs {
		if err := n.checkReady(); err != nil {
			return fmt.Errorf("the input %v: %w", &n.desc, err)
		}
	}
	b.due = g.dueChecks(g.program, b.due[:0])
	return nil
}

// finish records how a run ended. queuedOn is the backend that may still be working, or nil.
func (g *Graph) finish(err error, queuedOn *Backend) error {
	g.markResults(err == nil)
	if queuedOn != nil {
		for _, p := range g.bound.places {
			p.region.queued.Store(queuedOn)
		}
	}
	if err != nil {
		return g.program.Explain(&g.lowered, err)
	}
	return nil
}
