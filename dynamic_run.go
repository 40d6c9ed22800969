package ggml

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/program"
	"github.com/ggml/ggml/internal/storage/blockpool"
)

// request is what one run of a dynamic context is for.
type request struct {
	targets []*node
	home    *Backend // where to run, if that is not left to the operands
	ticks   int

	// within, if not nil, ends the run and its wait for the backend. Such a run changes no variable.
	within context.Context

	// flush also computes whatever an update would make impossible to compute later.
	flush bool

	// pass, if not nil, makes this the backward pass over these nodes, which replaces the last one.
	pass []*node

	// patching, if not nil, is a value of which a part is being overwritten. Nobody has asked for a result.
	patching *node
}

// evaluate gives the targets blocks that hold their values. On a GPU the work may only be queued.
func (d *dynamic) evaluate(r request) error {
	d.prunePending()
	if !r.flush && len(d.assigned) == 0 {
		return d.evaluateOnly(r)
	}
	extra := slices.Concat(d.assigned, d.pending)
	d.assigned, d.pending = d.assigned[:0], d.pending[:0]
	if len(extra) == 0 {
		return d.evaluateOnly(r)
	}
	// Work that nobody has asked for yet must not fail the caller's: its error comes again when it is read.
	if extra = d.computable(extra); r.changesVariables() && d.mayFail(extra) {
		for _, n := range extra {
			_ = d.evaluateOnly(request{targets: []*node{n}})
		}
		return d.evaluateOnly(r)
	}
	all := r
	all.targets = slices.Concat(extra, r.targets)
	err := d.evaluateOnly(all)
	if err == nil {
		return nil
	}
	// An outdated value is found before anything runs.
	if r.changesVariables() && !errors.Is(err, errOutdated) || r.context().Err() != nil {
		d.assigned = append(d.assigned, extra...) // they are still due before the next update
		return err
	}
	for _, n := range extra {
		_ = d.evaluateOnly(request{targets: []*node{n}})
	}
	return d.evaluateOnly(r)
}

func (r request) context() context.Context { return cmp.Or(r.within, context.Background()) }

func (r request) changesVariables() bool {
	return slices.ContainsFunc(r.targets, func(n *node) bool { return n.effect.Writes != 0 })
}

// computable returns those of the nodes that do not depend on a lost value.
func (d *dynamic) computable(nodes []*node) []*node {
	if d.collect(nodes) == nil {
		return nodes
	}
	return slices.DeleteFunc(nodes, func(n *node) bool { return d.collect([]*node{n}) != nil })
}

// mayFail reports whether computing the nodes involves indices, which may be bad.
func (d *dynamic) mayFail(nodes []*node) bool {
	return d.collect(nodes) != nil || slices.ContainsFunc(d.run.tensors, func(n *node) bool { return n.effect.IndexOf >= 0 && !n.available() })
}

// collect lists in d.run what the targets need.
func (d *dynamic) collect(targets []*node) error {
	l := &d.run
	if err := l.collect(targets, func(n *node) bool { return n.root == n && n.residence() != asRecipe }); err != nil {
		return err
	}
	for i, n := range l.tensors {
		if l.given[i] && !n.available() {
			return errOutdated
		}
	}
	return nil
}

func (d *dynamic) evaluateOnly(r request) error {
	l := &d.run
	defer l.reset()
	if err := d.collect(r.targets); err != nil {
		return err
	}
	if r.home == nil {
		r.home = d.chooseHome()
	}
	if err := r.home.check(); err != nil {
		return err
	}
	earlier, err := d.makeRoom(r)
	if err != nil {
		return err
	}

	wanted := make(map[*node]bool, len(r.targets))
	training := false
	for _, n := range r.targets {
		wanted[n.root], training = true, training || n.root.tracked()
	}
	l.lower(func(n *node) bool { return n.root == n && (wanted[n] || n.worthKeeping(training, r.patching != nil)) })
	if err := d.execute(r.context(), r.home); err != nil {
		return err
	}
	for i, n := range l.tensors {
		if n.noteRun(); wanted[n] && !l.given[i] && n != r.patching {
			d.settleTarget(n)
		}
	}
	d.cutOutdated(earlier)
	return nil
}

// chooseHome returns the context's backend, unless the run reads a variable that was placed on a GPU.
func (d *dynamic) chooseHome() *Backend {
	for _, n := range d.run.tensors {
		if n.variable != nil && n.block != nil {
			if home := n.variable.home; home != nil && home.device != d.backend.device && !home.backend.IsCPU() {
				return home
			}
		}
	}
	return d.backend
}

// execute runs the steps of d.run on home.
func (d *dynamic) execute(ctx context.Context, home *Backend) (err error) {
	l := &d.run
	a := d.arenaOf(home.memory)
	a.blocks.Tick()
	if err := a.region.settleBefore(home); err != nil {
		return err
	}
	p, err := a.planFor(l, home)
	if err != nil {
		return err
	}

	var copies []*blockpool.Block
	defer func() {
		for _, b := range copies {
			b.Release()
		}
		for i, n := range l.tensors {
			if err != nil && !l.given[i] {
				n.releaseBlock()
			}
		}
	}()
	mems := make([]capi.Mem, len(l.tensors))
	for i, n := range l.tensors {
		switch {
		case !l.kept[i]:
			continue
		case n.residence() == inBlock && n.region != a.region:
			b, err := a.copyOf(n)
			if err != nil {
				return err
			}
			copies, mems[i] = append(copies, b), b.Mem
			continue
		case l.given[i]:
			err = d.upload(n, a, home)
		case p.onHost(i):
			err = d.giveBlock(n, d.arenaOf(capi.HostBufferType()))
		default:
			err = d.giveBlock(n, a)
		}
		if err != nil {
			return err
		}
		mems[i] = n.mem
	}
	if !slices.Contains(l.given, false) {
		return nil
	}
	return a.runPlan(ctx, p, l, mems, home)
}

// giveBlock gives the root n an uninitialised block from a.
func (d *dynamic) giveBlock(n *node, a *arena) error {
	b, err := a.blocks.Get(&n.desc)
	if err != nil {
		return err
	}
	if n.block == nil {
		d.resident = append(d.resident, n)
	}
	n.releaseBlock()
	n.occupy(a, b)
	n.lastUse = d.clock
	return nil
}

// upload puts the value of the given root n in a block from a, unless it is in one.
func (d *dynamic) upload(n *node, a *arena, home *Backend) error {
	if n.region == a.region {
		return nil
	}
	if n.residence() == stashed {
		if err := n.copyToHost(); err != nil {
			return err
		}
	}
	err := d.giveBlock(n, a)
	switch {
	case err != nil:
		return err
	case n.host == nil:
		err = a.zero(n.mem, n.desc.NBytes(), home)
	default:
		err = a.write(n.mem, n.host, home)
		if !n.mem.Host {
			n.below = indexBound(n.desc.Type, n.host)
		}
	}
	if err != nil {
		n.releaseBlock()
	}
	return err
}

// zero clears a block. A small one of a device, such as a first state, is uploaded instead, which need not wait.
func (a *arena) zero(mem capi.Mem, size int, home *Backend) error {
	const mostUploaded = 1 << 20
	if !mem.Host && size <= mostUploaded {
		return a.write(mem, make([]byte, size), home)
	}
	if err := a.region.settle(); err != nil {
		return err
	}
	return mem.Zero(size)
}

// materialize gives the root of n a block that holds its value, for use outside a plan.
func (d *dynamic) materialize(n *node) error {
	if root := n.root; root.block == nil {
		if err := d.evaluate(request{targets: []*node{root}}); err != nil {
			return err
		}
	}
	n.root.lastUse = d.clock
	return nil
}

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
func (a *arena) runPlan(ctx context.Context, p *plan, l *lowering, mems []capi.Mem, home *Backend) (err error) {
	if err := a.prepare(p, mems, home); err != nil {
		return err
	}
	p.program.Bind(mems)
	checks := l.dueChecks(p.program, nil)
	if s := p.sched; s != nil {
		err = s.inTurnWithin(ctx, func() error { return s.run(ctx, p.program, checks, true) })
	} else {
		err = home.lockedWithin(ctx, func() error {
			a.region.queued.Store(home)
			return home.run(ctx, p.program, checks, false)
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
