package capi

/*
#include "program.h"
*/
import "C"

import "unsafe"

// Gallocr is ggml's graph allocator.
type Gallocr struct{ p C.ggml_gallocr_t }

// NewGallocr returns an allocator of memory of type t.
func NewGallocr(t BufferType) Gallocr { return Gallocr{C.ggml_gallocr_new(t.p)} }

// Free releases the allocator and its memory.
func (a Gallocr) Free() { C.ggml_gallocr_free(a.p) }

// Size returns the bytes that the allocator holds. They move only when this grows.
func (a Gallocr) Size() int { return int(C.ggml_gallocr_get_buffer_size(a.p, 0)) }

// Allocate makes room for the unbound steps of p and, unless reserveOnly, binds them to it.
func (a Gallocr) Allocate(p Program, reserveOnly bool) error {
	return p.attempt(func() C.bool {
		return C.gg_program_allocate(p.p, a.p, C.bool(reserveOnly))
	}, nil)
}

// MaxSchedBackends is the most backends that a scheduler takes.
const MaxSchedBackends = 16

// Sched is ggml's scheduler.
type Sched struct{ p C.ggml_backend_sched_t }

// NewSched returns a scheduler for graphs of up to size tensors. The last backend must be a CPU.
func NewSched(backends []Backend, size int, parallel bool) Sched {
	list := make([]C.ggml_backend_t, len(backends))
	for i, b := range backends {
		list[i] = b.p
	}
	return Sched{C.ggml_backend_sched_new(&list[0], nil, C.int(len(backends)), C.size_t(size), C.bool(parallel), true)}
}

// Free releases the scheduler and its memory.
func (s Sched) Free() { C.ggml_backend_sched_free(s.p) }

// Splits returns the number of pieces that the last program was cut into.
func (s Sched) Splits() int { return int(C.ggml_backend_sched_get_n_splits(s.p)) }

// Copies returns the number of copies kept of each input, for pipelining.
func (s Sched) Copies() int { return int(C.ggml_backend_sched_get_n_copies(s.p)) }

// Allocate is like Gallocr.Allocate, and also assigns each step a backend:
// the one whose number is in pins, if that is not nil or -1. It rewrites p,
// which can be scheduled only once, and crashes if it runs out of memory
// unless a twin of p was reserved first.
func (s Sched) Allocate(p Program, pins []int32, reserveOnly bool) error {
	return p.attempt(func() C.bool {
		return C.gg_program_schedule(p.p, s.p, (*C.int32_t)(unsafe.SliceData(pins)), C.bool(reserveOnly))
	}, nil)
}

// Runs reports whether a step of p, the program last allocated, was assigned to b.
func (s Sched) Runs(p Program, step int, b Backend) bool {
	return C.ggml_backend_sched_get_tensor_backend(s.p, C.gg_program_tensor(p.p, C.int(step))) == b.p
}

// Run queues p, the program last allocated.
func (s Sched) Run(p Program, checks []Check) error {
	return p.attempt(func() C.bool {
		return C.gg_program_run_scheduled(p.p, s.p, cChecks(checks), C.int(len(checks)))
	}, checks)
}
