package ggml

import (
	"errors"
	"slices"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/storage/blockpool"
)

// request is what one run of a dynamic context is for.
type request struct {
	targets []*node
	home    *Backend // where to run, if that is not left to the operands
	ticks   int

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
	if r.changesVariables() && !errors.Is(err, errOutdated) { // which is found before anything runs
		d.assigned = append(d.assigned, extra...) // they are still due before the next update
		return err
	}
	for _, n := range extra {
		_ = d.evaluateOnly(request{targets: []*node{n}})
	}
	return d.evaluateOnly(r)
}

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
	if err := d.execute(r.home); err != nil {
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
func (d *dynamic) execute(home *Backend) (err error) {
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
	return a.runPlan(p, l, mems, home)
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
