package ggml

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/threads"
	"github.com/ggml/ggml/internal/device/gpu"
	"github.com/ggml/ggml/internal/program"
)

// Backend is a stream of work on a device. Calls on one backend take turns.
type Backend struct {
	mu      locks.Lock // taken after those of contexts and regions
	alive   atomic.Bool
	busy    atomic.Bool  // work may be queued
	threads atomic.Int64 // of a CPU backend; 0 follows GetNThreads
	backend capi.Backend
	device  capi.Device
	memory  capi.BufferType
	target  program.Target
	name    string
	cleanup runtime.Cleanup
	job     job
	cuda    gpu.Backend // nil unless this is one of our CUDA backends
}

func newBackend(backend capi.Backend) *Backend {
	b := &Backend{backend: backend, device: backend.Device(), name: backend.Name(), cuda: gpu.CUDA.Of(backend)}
	b.memory = b.device.BufferType()
	b.alive.Store(true)
	b.cleanup = runtime.AddCleanup(b, capi.Backend.Free, backend)
	return b
}

// Err returns ErrFreed if the backend can no longer be used, and otherwise nil.
func (b *Backend) Err() error { return newError(b.check()) }

func (b *Backend) check() error {
	switch {
	case b == nil:
		return errNil("backend")
	case !b.alive.Load():
		return fault.New(ErrFreed, "the backend was freed")
	}
	return nil
}

// locked calls f when it is the live backend's turn.
func (b *Backend) locked(f func() error) error { return b.lockedWithin(context.Background(), f) }

// lockedWithin is locked, but waits only until ctx is done.
func (b *Backend) lockedWithin(ctx context.Context, f func() error) error {
	if b == nil {
		return errNil("backend")
	}
	if err := b.mu.LockContext(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()
	if err := b.check(); err != nil {
		return err
	}
	return f()
}

// Free waits for running work, then releases the backend (ggml_backend_free). Its buffers live on.
func (b *Backend) Free() {
	_ = b.locked(func() error {
		_ = b.wait() // nobody is left to tell
		b.alive.Store(false)
		b.cleanup.Stop()
		b.backend.Free()
		return nil
	})
}

// Name returns the backend's name, such as "CPU", or "" once it is freed (ggml_backend_name).
func (b *Backend) Name() string {
	if b.check() != nil {
		return ""
	}
	return b.name
}

// Synchronize waits for the work queued by asynchronous calls and returns its
// first error (ggml_backend_synchronize).
func (b *Backend) Synchronize() error { return newError(b.locked(b.wait)) }

// wait synchronizes the locked backend.
func (b *Backend) wait() error {
	if b.backend.IsCPU() {
		return nil
	}
	b.backend.Synchronize()
	b.busy.Store(false)
	return b.cause(nil)
}

// cause prefers the locked backend's own account of a failure to err.
func (b *Backend) cause(err error) error {
	if b.cuda != nil {
		if cause := b.cuda.Failure(); cause != nil {
			return cause
		}
	}
	return err
}

// drain waits for any queued work. A freed backend has none.
func (b *Backend) drain() error {
	if !b.busy.Load() {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.busy.Load() {
		return nil
	}
	return b.wait()
}

// GraphCompute runs g, whose tensors must all be in memory that the backend
// can use, and waits for it (ggml_backend_graph_compute). After a failure the
// graph's results count as not computed.
func (b *Backend) GraphCompute(g *Graph) error {
	return newError(b.compute(context.Background(), g, true))
}

// GraphComputeContext is [Backend.GraphCompute] until ctx is done, which ends any wait for
// its turn. A CPU backend then stops before its next node; any other finishes what it has begun.
func (b *Backend) GraphComputeContext(ctx context.Context, g *Graph) error {
	if ctx == nil {
		return newError(errNil("context.Context"))
	}
	return newError(b.compute(ctx, g, true))
}

// GraphComputeAsync queues g and may return before it has run
// (ggml_backend_graph_compute_async). Reading or setting one of its tensors
// waits for it. On the CPU it is [Backend.GraphCompute].
func (b *Backend) GraphComputeAsync(g *Graph) error {
	return newError(b.compute(context.Background(), g, false))
}

func (b *Backend) compute(ctx context.Context, g *Graph, wait bool) error {
	if err := b.check(); err != nil {
		return err
	}
	var again allocation
	err := g.lockedWithin(ctx, func() error {
		err := b.computeLocked(ctx, g, wait)
		if errors.Is(err, errPlannedForOther) && !g.plain {
			g.plain, again = true, g.bound.allocation
		}
		return err
	})
	if again.region == nil {
		return err
	}
	if err := g.allocate(ctx, again); err != nil {
		return err
	}
	return b.compute(ctx, g, wait)
}

// An allocator plans a graph before it is known which backend will run it.
var errPlannedForOther = fault.New(ErrUnsupported, "the graph has a step that only the CPU accelerator runs")

func (b *Backend) computeLocked(ctx context.Context, g *Graph, wait bool) error {
	if err := g.bind(b.memory); err != nil {
		return err
	}
	bound := &g.bound
	if err := bound.regions.LockContext(ctx); err != nil {
		return err
	}
	defer bound.regions.Unlock()
	if err := g.checkMemory(b); err != nil {
		return err
	}
	if !g.program.RunsOn(b.target) {
		return errPlannedForOther
	}
	if bound.fits != b.device {
		if err := g.program.CheckFit(&g.lowered, b.device); err != nil {
			return err
		}
		bound.fits = b.device
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return b.lockedWithin(ctx, func() error {
		err := b.run(ctx, g.program, bound.due, wait)
		return g.finish(err, b.ifBusy())
	})
}

// ifBusy returns b if it may have queued work, and otherwise nil.
func (b *Backend) ifBusy() *Backend {
	if b.busy.Load() {
		return b
	}
	return nil
}

// run runs or queues a program that fits the locked backend.
func (b *Backend) run(ctx context.Context, p *program.Program, checks []capi.Check, wait bool) error {
	if b.backend.IsCPU() {
		b.job = job{program: p.Raw, checks: checks, backend: b.backend, threads: b.teamSize(p.Heavy)}
		return b.job.do(ctx, b.backend)
	}
	b.busy.Store(true)
	err := p.Raw.Run(b.backend, 0, checks)
	if err == nil && !wait {
		return nil
	}
	if cause := b.wait(); cause != nil {
		return cause
	}
	return err
}

// job is one run of a program on CPU threads, directly or through a scheduler.
type job struct {
	program capi.Program
	checks  []capi.Check
	backend capi.Backend
	sched   *Sched
	threads int
	err     error
}

// Run implements threads.Job.
func (j *job) Run() {
	if j.sched != nil {
		j.err = j.sched.scheduler.Run(j.program, j.checks)
	} else {
		j.err = j.program.Run(j.backend, j.threads, j.checks)
	}
}

// runAlone runs the job on the calling thread, with no team.
func (j *job) runAlone() {
	j.threads = 1
	if j.sched != nil {
		for _, b := range j.sched.backends {
			if b.backend.IsCPU() {
				b.backend.SetThreads(1)
			}
		}
	}
	j.Run()
}

// do runs the job, and tells cpu to stop if ctx ends first.
func (j *job) do(ctx context.Context, cpu capi.Backend) error {
	if ctx.Done() != nil {
		defer watch(ctx, cpu)()
	}
	if j.threads <= 1 {
		j.Run()
	} else if err := threads.Do(ctx, j.threads, j); errors.Is(err, threads.ErrBusy) {
		j.runAlone()
	} else if err != nil {
		return err
	}
	if j.err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return j.err
}

// watch cancels cpu when ctx ends, until the function that it returns is called.
func watch(ctx context.Context, cpu capi.Backend) (stop func()) {
	told := make(chan struct{})
	withdraw := context.AfterFunc(ctx, func() {
		cpu.SetCancelled(true)
		close(told)
	})
	return func() {
		if !withdraw() {
			<-told
			cpu.SetCancelled(false)
		}
	}
}

// GraphPlan is a graph made ready to run on one backend. Every graph keeps its
// preparation between runs, so a plan is no faster than [Backend.GraphCompute].
type GraphPlan struct {
	backend *Backend
	graph   atomic.Pointer[Graph] // nil once the plan is freed
}

// GraphPlanCreate returns a plan for running g on b (ggml_backend_graph_plan_create).
func (b *Backend) GraphPlanCreate(g *Graph) (*GraphPlan, error) {
	if err := b.check(); err != nil {
		return nil, newError(err)
	}
	if err := g.check(); err != nil {
		return nil, newError(err)
	}
	p := &GraphPlan{backend: b}
	p.graph.Store(g)
	return p, nil
}

// GraphPlanCompute runs a plan that b made, and waits for it (ggml_backend_graph_plan_compute).
func (b *Backend) GraphPlanCompute(p *GraphPlan) error {
	if p == nil {
		return newError(errNil("plan"))
	}
	switch g := p.graph.Load(); {
	case g == nil:
		return newError(fault.New(ErrFreed, "the plan was freed"))
	case b.check() == nil && b != p.backend:
		return newError(fault.New(ErrUnsupported, "the plan was made by another backend"))
	default:
		return b.GraphCompute(g)
	}
}

// Free ends the plan and leaves its graph as it is (ggml_backend_graph_plan_free).
func (p *GraphPlan) Free() {
	if p != nil {
		p.graph.Store(nil)
	}
}

// Event marks a point in a backend's queue, which the program or another
// backend of the same device can wait for. Tensors need no events: using one
// waits for the work queued on its memory.
type Event struct {
	mu         sync.Mutex // taken before that of a backend
	event      capi.Event
	device     capi.Device // zero once the event is freed
	recordedOn *Backend
	cleanup    runtime.Cleanup
}

// EventNew returns an event for the device's backends (ggml_backend_event_new).
// A device whose [DeviceCaps] have no Events, such as the CPU, gives ErrUnsupported.
func (d *Device) EventNew() (*Event, error) {
	if err := d.check(); err != nil {
		return nil, newError(err)
	}
	event, err := d.device.NewEvent()
	if err != nil {
		return nil, newError(err)
	}
	e := &Event{event: event, device: d.device}
	e.cleanup = runtime.AddCleanup(e, capi.Event.Free, event)
	return e, nil
}

func (e *Event) locked(f func() error) error {
	if e == nil {
		return errNil("event")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.device.Nil() {
		return fault.New(ErrFreed, "the event was freed")
	}
	return f()
}

// lockedFor is locked for work with a backend, which must be of the event's device.
func (e *Event) lockedFor(b *Backend, f func() error) error {
	return e.locked(func() error {
		if err := b.check(); err != nil {
			return err
		}
		if b.device != e.device {
			return fault.New(ErrUnsupported, "the event is of %s and the backend of %s", e.device.Name(), b.device.Name())
		}
		return f()
	})
}

// Record moves the event to the end of b's queue (ggml_backend_event_record).
func (e *Event) Record(b *Backend) error {
	return newError(e.lockedFor(b, func() error {
		return b.locked(func() error {
			b.busy.Store(true)
			e.event.Record(b.backend)
			e.recordedOn = b
			return b.cause(nil)
		})
	}))
}

// Synchronize waits for the work that was queued before the last Record, if
// any (ggml_backend_event_synchronize).
func (e *Event) Synchronize() error { return newError(e.locked(e.wait)) }

func (e *Event) wait() error {
	b := e.recordedOn
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.alive.Load() { // freeing it finished its work
		return nil
	}
	return b.cause(e.event.Synchronize())
}

// EventWait holds back b's later work until the work queued before the event's
// last Record has run (ggml_backend_event_wait). It does not wait itself.
func (b *Backend) EventWait(e *Event) error {
	return newError(e.lockedFor(b, func() error {
		if e.recordedOn == nil || !e.recordedOn.alive.Load() { // never recorded, or long finished
			return nil
		}
		return lockedBoth(b, e.recordedOn, func() error {
			b.backend.Wait(e.event)
			return b.cause(nil)
		})
	}))
}

// Free waits for the event and releases it (ggml_backend_event_free).
func (e *Event) Free() {
	_ = e.locked(func() error {
		_ = e.wait() // nobody is left to tell
		e.cleanup.Stop()
		e.event.Free()
		e.device, e.recordedOn = capi.Device{}, nil
		return nil
	})
}
