package ggml

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/capi"
)

// graphBinding is the memory that a graph's program points at.
type graphBinding struct {
	valid   bool
	scratch place   // the allocator that holds the tensors that are not kept, if any
	places  []place // one for each region and generation in use
	regions locks.Set
	memory  capi.BufferType // of the constants
	inputs  []*node         // the given tensors
	fits    capi.Device
	due     []capi.Check
}

// isKept reports whether n must be readable after a run.
func (g *Graph) isKept(n *node) bool {
	return g.outputs[n] || n.flags&(capi.FlagOutput|capi.FlagInput) != 0 || n.root.live()
}

func (g *Graph) setProgram(p capi.Program) {
	g.discardProgram()
	g.program, g.cleanup = p, runtime.AddCleanup(g, capi.Program.Free, p)
}

func (g *Graph) discardProgram() {
	if !g.program.Nil() {
		g.cleanup.Stop()
		g.program.Free()
	}
	g.program, g.bound = capi.Program{}, graphBinding{}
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
	if g.program.Nil() {
		g.lower(func(*node) bool { return true })
		p, err := capi.NewProgram(g.steps)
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
			return fmt.Errorf("%s: %w", g.describeStep(i), n.checkPlaced())
		}
		if g.given[i] {
			b.inputs = append(b.inputs, n)
		}
	}
	if b.scratch.region != nil {
		b.places = append(b.places, b.scratch)
	}
	g.refreshParams()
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
	b.due = g.dueChecks(b.due[:0])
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
		return g.explain(err)
	}
	return nil
}
