package engine

import (
	"context"

	"github.com/ggml/ggml"
)

// arena gives memory to one graph at a time, and runs it.
type arena interface {
	AllocGraph(*ggml.Graph) error
	Free()
	compute(context.Context, *ggml.Graph) error
	placeOf(*ggml.Tensor) Place
}

func (w *worker) newArena() (arena, error) {
	if w.engine.onCPU {
		allocator, err := ggml.GallocrNew(ggml.GallocrOn(w.backend))
		if err != nil {
			return nil, err
		}
		return cpuArena{allocator, w.backend}, nil
	}
	sched, err := ggml.BackendSchedNew([]*ggml.Backend{w.backend})
	if err != nil {
		return nil, err
	}
	cpu, err := sched.GetBackend(1)
	if threads := w.engine.settings.Threads; err == nil && threads != nil {
		err = cpu.CPUSetNThreads(*threads)
	}
	if err != nil {
		sched.Free()
		return nil, err
	}
	return deviceArena{sched, cpu}, nil
}

type cpuArena struct {
	*ggml.Gallocr
	backend *ggml.Backend
}

func (a cpuArena) compute(ctx context.Context, g *ggml.Graph) error {
	return a.backend.GraphComputeContext(ctx, g)
}

func (cpuArena) placeOf(*ggml.Tensor) Place { return OnDevice }

// deviceArena runs on the CPU what the device cannot.
type deviceArena struct {
	*ggml.Sched
	cpu *ggml.Backend
}

func (a deviceArena) compute(ctx context.Context, g *ggml.Graph) error {
	return a.GraphComputeContext(ctx, g)
}

func (a deviceArena) placeOf(t *ggml.Tensor) Place {
	if t != nil && a.GetTensorBackend(t) == a.cpu {
		return OnCPU
	}
	return OnDevice
}
