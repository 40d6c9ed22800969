package ggml

import (
	"context"
	"errors"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/program"
)

// Sched runs a graph across backends: each node goes to the first that supports
// it, and data is copied between them as needed. It allocates as a [Gallocr] does.
type Sched struct {
	region   *region // its lock is held for writing to change the fields below
	backends []*Backend
	turns    locks.Set // of the backends, which also guard a run
	parallel bool

	scheduler *scheduler
	pins      map[*node]int32
	graph     *Graph           // the one allocated
	program   *program.Program // as graph had it then
	mems      []capi.Mem       // likewise
	onFirst   bool             // the program runs wholly on the first backend, whose queue keeps runs in order
	job       job
}

// scheduler is ggml's scheduler, made anew when a graph outgrows it.
type scheduler struct {
	capi.Sched
	size int
}

// SchedOption configures [BackendSchedNew].
type SchedOption func(*schedConfig)

type schedConfig struct{ parallel bool }

// SchedParallel keeps several copies of the inputs, so that GPUs can work on successive runs at once.
func SchedParallel() SchedOption { return func(c *schedConfig) { c.parallel = true } }

// BackendSchedNew returns a scheduler over up to 15 backends, most preferred
// first (ggml_backend_sched_new). As in ggmlR, it adds a CPU backend of its own
// at the end. It grows to fit each graph, so it takes no graph size.
func BackendSchedNew(backends []*Backend, opts ...SchedOption) (*Sched, error) {
	s, err := newSched(backends, configure(schedConfig{}, opts))
	return s, newError(err)
}

func newSched(backends []*Backend, config schedConfig) (*Sched, error) {
	if len(backends) == 0 || len(backends) >= capi.MaxSchedBackends {
		return nil, fault.Invalid(ErrShape, "%d backends; a scheduler takes 1 to %d", len(backends), capi.MaxSchedBackends-1)
	}
	for i, b := range backends {
		if err := b.check(); err != nil {
			return nil, err
		}
		if slices.Contains(backends[:i], b) {
			return nil, fault.Invalid(ErrShape, "backend %d is listed twice", i)
		}
	}
	cpu, err := newCPUBackend(cpuConfig{})
	if err != nil {
		return nil, err
	}
	inner := &scheduler{}
	s := &Sched{backends: append(slices.Clone(backends), cpu), parallel: config.parallel, scheduler: inner}
	for _, b := range s.backends {
		s.turns = s.turns.With(&b.mu, true)
	}
	s.region = newRegion("scheduler", func() {
		inner.Free()
		cpu.Free()
	})
	if err := s.inTurn(func() error { return s.fit(0) }); err != nil {
		s.Free()
		return nil, err
	}
	return s, nil
}

// fit makes ggml's scheduler large enough for a graph of n tensors.
func (s *Sched) fit(n int) error {
	const smallest = 256
	inner, size := s.scheduler, max(smallest, 2*n) // with room for the copies between backends
	if inner.size >= size {
		return nil
	}
	backends := make([]capi.Backend, len(s.backends))
	for i, b := range s.backends {
		backends[i] = b.backend
	}
	larger, err := capi.NewSched(backends, size, s.parallel)
	if err == nil {
		inner.Free()
		inner.Sched, inner.size = larger, size
	}
	return err
}

// inTurn calls f with all the backends alive and locked.
func (s *Sched) inTurn(f func() error) error { return s.inTurnWithin(context.Background(), f) }

// inTurnWithin is inTurn, but waits only until ctx is done.
func (s *Sched) inTurnWithin(ctx context.Context, f func() error) error {
	if err := s.turns.LockContext(ctx); err != nil {
		return err
	}
	defer s.turns.Unlock()
	for _, b := range s.backends {
		if err := b.check(); err != nil {
			return err
		}
	}
	return f()
}

// Err returns ErrFreed if the scheduler can no longer be used, and otherwise nil.
func (s *Sched) Err() error { return newError(s.check()) }

func (s *Sched) check() error {
	if s == nil || s.region == nil {
		return errNil("scheduler")
	}
	return s.region.check()
}

func (s *Sched) locked(f func() error) error {
	if err := s.check(); err != nil {
		return err
	}
	return s.region.locked(f)
}

// Free waits for running work, then releases the scheduler, its memory and the
// CPU backend that it added (ggml_backend_sched_free).
func (s *Sched) Free() {
	if s != nil {
		s.region.free()
	}
}

// GetNBackends returns the number of backends, with the one added (ggml_backend_sched_get_n_backends).
func (s *Sched) GetNBackends() int {
	if s.check() != nil {
		return 0
	}
	return len(s.backends)
}

// GetBackend returns backend i (ggml_backend_sched_get_backend).
func (s *Sched) GetBackend(i int) (*Backend, error) {
	if err := s.check(); err != nil {
		return nil, newError(err)
	}
	if i < 0 || i >= len(s.backends) {
		return nil, newError(fault.New(ErrIndex, "the scheduler has %d backends, so there is no backend %d", len(s.backends), i))
	}
	return s.backends[i], nil
}

// GetNSplits returns how many stretches on one backend the last graph was cut into (ggml_backend_sched_get_n_splits).
func (s *Sched) GetNSplits() (n int) {
	_ = s.locked(func() error { n = s.scheduler.Splits(); return nil })
	return n
}

// GetNCopies returns how many copies of each input are kept (ggml_backend_sched_get_n_copies).
func (s *Sched) GetNCopies() (n int) {
	_ = s.locked(func() error { n = s.scheduler.Copies(); return nil })
	return n
}

// SetTensorBackend assigns t to b in the graphs allocated from now until the
// next Reset (ggml_backend_sched_set_tensor_backend). ggml may still move it to
// an earlier backend that shares b's memory.
func (s *Sched) SetTensorBackend(t *Tensor, b *Backend) error {
	return newError(s.locked(func() error {
		if err := t.check(); err != nil {
			return err
		}
		i := slices.Index(s.backends, b)
		if i < 0 {
			return fault.New(ErrNoDevice, "the backend is not one of the scheduler's")
		}
		if s.pins == nil {
			s.pins = make(map[*node]int32)
		}
		s.pins[t.node], s.graph = int32(i), nil
		return nil
	}), t)
}

// GetTensorBackend returns the backend that t is assigned to, or nil if it has
// none (ggml_backend_sched_get_tensor_backend).
func (s *Sched) GetTensorBackend(t *Tensor) (b *Backend) {
	var g *Graph
	_ = s.locked(func() error {
		if g = s.graph; t.check() == nil {
			if i, ok := s.pins[t.node]; ok {
				b = s.backends[i]
			}
		}
		return nil
	})
	if t.check() != nil {
		return nil
	}
	_ = g.locked(func() error {
		return s.locked(func() error {
			i, ok := g.index[t.node]
			for _, candidate := range s.backends {
				if ok && s.holds(g) && s.scheduler.Runs(g.program.Raw, g.program.Step(int(i)), candidate.backend) {
					b = candidate
				}
			}
			return nil
		})
	})
	return b
}

// Reset forgets the assignments and the graph (ggml_backend_sched_reset).
// Results stay readable until the next graph is allocated. Unlike in ggml, a new graph needs no Reset.
func (s *Sched) Reset() error {
	return newError(s.locked(func() error {
		s.pins, s.graph = nil, nil
		return nil
	}))
}

// AllocGraph assigns the nodes of g to backends, and gives memory to the
// tensors that have none, as [Gallocr.AllocGraph] does (ggml_backend_sched_alloc_graph).
func (s *Sched) AllocGraph(g *Graph) error {
	return newError(s.allocate(context.Background(), g, false))
}

// Reserve grows the scheduler's memory to hold g, as [Gallocr.Reserve] does (ggml_backend_sched_reserve).
func (s *Sched) Reserve(g *Graph) error {
	return newError(s.allocate(context.Background(), g, true))
}

func (s *Sched) allocate(ctx context.Context, g *Graph, reserveOnly bool) error {
	if err := s.check(); err != nil {
		return err
	}
	return g.allocate(ctx, allocation{
		region:  s.region,
		memory:  s.backends[0].memory,
		target:  s.target(),
		current: s.holds,
		place: func(g *Graph, plan *program.Plan, mems []capi.Mem) (p *program.Program, err error) {
			s.graph = nil
			if p, err = s.schedule(plan, mems, s.pinsOf(g), reserveOnly); p != nil {
				s.graph, s.program, s.mems = g, p, mems
			}
			return p, err
		},
	})
}

// target returns what every backend can run, since ggml may give a step to any. A node that is assigned to one stays a step of its own.
func (s *Sched) target() (t program.Target) {
	_ = s.locked(func() error {
		t.Chains = len(s.pins) == 0 && !slices.ContainsFunc(s.backends, func(b *Backend) bool { return !b.target.Chains })
		return nil
	})
	return t
}

// pinsOf returns the number of the backend that each tensor of g must go to, or -1.
func (s *Sched) pinsOf(g *Graph) []int32 {
	pins := make([]int32, len(g.tensors))
	for i, n := range g.tensors {
		pin, chosen := s.pins[n]
		switch {
		case g.given[i] && n.root.live():
			pins[i] = -1
		case chosen:
			pins[i] = pin
		case n.isLeaf() && g.lowered.Unread(i): // ggml would assign it nowhere, and abort
			pins[i] = 0
		default:
			pins[i] = -1
		}
	}
	return pins
}

// holds reports whether g is allocated here, and the tensors that had memory then still have the same.
func (s *Sched) holds(g *Graph) bool {
	if s.graph != g || s.program != g.program || g.bound.scratch.region != s.region || !g.bound.scratch.live() {
		return false
	}
	for i, mem := range s.mems {
		if n := g.tensors[i]; g.kept[i] && n.constant == nil && mem != n.mem && (!mem.Buffer.Nil() || n.region != s.region) {
			return false
		}
	}
	return true
}

// schedule reserves memory for a plan and, unless reserveOnly, returns its allocated program.
func (s *Sched) schedule(plan *program.Plan, mems []capi.Mem, pins []int32, reserveOnly bool) (p *program.Program, err error) {
	attempt := func(reserve bool) error {
		if p, err = plan.Load(mems); err == nil {
			err = p.Schedule(s.scheduler.Sched, pins, reserve)
		}
		if err != nil || reserve {
			p.Free()
			p = nil
		}
		return err
	}
	err = s.inTurn(func() error {
		if err := s.fit(plan.Len()); err != nil {
			return err
		}
		if err := attempt(true); err != nil || reserveOnly {
			return err
		}
		if err := attempt(false); err != nil {
			return err
		}
		s.onFirst = s.scheduler.Splits() == 1
		for i := range plan.Len() {
			s.onFirst = s.onFirst && s.scheduler.Runs(p.Raw, i, s.backends[0].backend)
		}
		return nil
	})
	return p, err
}

// GraphCompute runs g, allocating it first if need be, and waits for it (ggml_backend_sched_graph_compute).
func (s *Sched) GraphCompute(g *Graph) error {
	return newError(s.compute(context.Background(), g, true))
}

// GraphComputeContext is [Sched.GraphCompute], but the CPU stops between nodes once ctx is done.
func (s *Sched) GraphComputeContext(ctx context.Context, g *Graph) error {
	if ctx == nil {
		return newError(errNil("context.Context"))
	}
	return newError(s.compute(ctx, g, true))
}

// GraphComputeAsync is [Sched.GraphCompute], but may return while a GPU is
// still working (ggml_backend_sched_graph_compute_async). Reading or setting a tensor waits for it.
func (s *Sched) GraphComputeAsync(g *Graph) error {
	return newError(s.compute(context.Background(), g, false))
}

var errNotHeld = errors.New("the scheduler does not hold the graph")

func (s *Sched) compute(ctx context.Context, g *Graph, wait bool) error {
	if err := s.check(); err != nil {
		return err
	}
	for {
		err := g.lockedWithin(ctx, func() error { return s.computeHeld(ctx, g, wait) })
		if !errors.Is(err, errNotHeld) {
			return err
		}
		// Allocating cannot stop halfway, so its wait for the backends comes first.
		if err := s.inTurnWithin(ctx, func() error { return nil }); err != nil {
			return err
		}
		if err := s.allocate(ctx, g, false); err != nil {
			return err
		}
	}
}

func (s *Sched) computeHeld(ctx context.Context, g *Graph, wait bool) error {
	bound := &g.bound
	if bound.scratch.region != s.region || !bound.scratch.live() || !g.stillBound() && !g.marksHonoured() {
		return errNotHeld
	}
	if err := g.bind(s.backends[0].memory); err != nil {
		return err
	}
	if err := bound.regions.LockContext(ctx); err != nil {
		return err
	}
	defer bound.regions.Unlock()
	if !s.holds(g) {
		return errNotHeld
	}
	if err := g.checkMemory(s.soleDevice()); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.inTurnWithin(ctx, func() error {
		err := s.run(ctx, g.program, bound.due, wait)
		return g.finish(err, s.backends[0].ifBusy())
	})
}

// soleDevice returns the first backend if the last graph runs only there, and otherwise nil.
func (s *Sched) soleDevice() *Backend {
	if s.onFirst {
		return s.backends[0]
	}
	return nil
}

// run runs the program last scheduled, with the backends locked. It leaves work queued only on the first.
func (s *Sched) run(ctx context.Context, p *program.Program, checks []capi.Check, wait bool) error {
	s.job = job{program: p.Raw, checks: checks, sched: s}
	var cpu capi.Backend
	for _, b := range slices.Backward(s.backends) {
		if b.backend.IsCPU() {
			threads := b.teamSize(p.Heavy)
			b.backend.SetThreads(threads)
			cpu, s.job.threads = b.backend, max(s.job.threads, threads)
		} else {
			b.busy.Store(true)
		}
	}
	if s.onFirst && !s.backends[0].backend.IsCPU() {
		s.job.threads = 1
	}
	err := s.job.do(ctx, cpu)
	for i, b := range s.backends {
		if i > 0 || wait || err != nil {
			if cause := b.wait(); cause != nil {
				err = cause
			}
		}
	}
	return err
}

// Synchronize waits for the work queued on all the backends (ggml_backend_sched_synchronize).
func (s *Sched) Synchronize() error {
	if err := s.check(); err != nil {
		return newError(err)
	}
	var errs []error
	for _, b := range s.backends {
		errs = append(errs, b.locked(b.wait))
	}
	return newError(errors.Join(errs...))
}
