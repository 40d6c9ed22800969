package capi

/*
#include "program.h"
*/
import "C"

import (
	"unsafe"

	"github.com/ggml/ggml/internal/base/room"
)

// growing is a buffer that one of ggml's allocators replaces when a graph needs more.
type growing struct {
	memory   BufferType
	approved int
}

// check reports whether there is room to write the buffer at its present size.
func (g *growing) check(size int) (err error) {
	if size > g.approved {
		if err = g.memory.checkRoom(size); err == nil {
			g.approved = size
		}
	}
	return err
}

// Gallocr is ggml's graph allocator.
type Gallocr struct {
	p      C.ggml_gallocr_t
	buffer *growing
}

// NewGallocr returns an allocator of memory of type t.
func NewGallocr(t BufferType) Gallocr { return Gallocr{C.ggml_gallocr_new(t.p), &growing{memory: t}} }

// Free releases the allocator and its memory.
func (a Gallocr) Free() { C.ggml_gallocr_free(a.p) }

// Size returns the bytes that the allocator holds. They move only when this grows.
func (a Gallocr) Size() int { return int(C.ggml_gallocr_get_buffer_size(a.p, 0)) }

// Allocate makes room for the unbound steps of p and, unless reserveOnly, binds them to it.
func (a Gallocr) Allocate(p Program, reserveOnly bool) error {
	err := p.attempt(func() C.bool {
		return C.gg_program_allocate(p.p, a.p, C.bool(reserveOnly))
	}, nil)
	if err != nil {
		return err
	}
	return a.buffer.check(a.Size())
}

// MaxSchedBackends is the most backends that a scheduler takes.
const MaxSchedBackends = 16

// Sched is ggml's scheduler.
type Sched struct {
	p       C.ggml_backend_sched_t
	buffers []growing // one for each backend
}

// NewSched returns a scheduler for graphs of up to size tensors. The last backend must be a CPU.
func NewSched(backends []Backend, size int, parallel bool) (Sched, error) {
	// ggml reserves a tensor and four numbers for each input that each split could have, and does not check that it got them.
	const inputsPerTensor = 2 * 30
	if err := room.CheckReserved(size * (inputsPerTensor + 1) * (C.sizeof_struct_ggml_tensor + 4*C.sizeof_int)); err != nil {
		return Sched{}, err
	}
	list, buffers := make([]C.ggml_backend_t, len(backends)), make([]growing, len(backends))
	for i, b := range backends {
		list[i], buffers[i].memory = b.p, BufferType{C.ggml_backend_get_default_buffer_type(b.p)}
	}
	return Sched{C.ggml_backend_sched_new(&list[0], nil, C.int(len(backends)), C.size_t(size), C.bool(parallel), true), buffers}, nil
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
	err := p.attempt(func() C.bool {
		return C.gg_program_schedule(p.p, s.p, (*C.int32_t)(unsafe.SliceData(pins)), C.bool(reserveOnly))
	}, nil)
	for i := 0; err == nil && i < len(s.buffers); i++ {
		err = s.buffers[i].check(int(C.ggml_backend_sched_get_buffer_size(s.p, C.ggml_backend_sched_get_backend(s.p, C.int(i)))))
	}
	return err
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
