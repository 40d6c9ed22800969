package capi

/*
#include "../abi/abi.h"
#include "program.h"
*/
import "C"

import (
	"context"
	"fmt"
	"unsafe"

	_ "github.com/ggml/ggml/internal/abi" // holds abi.h and custom_op.h
	"github.com/ggml/ggml/internal/base/fault"
)

// The flags of a Step.
const (
	FlagInput     = C.GGML_TENSOR_FLAG_INPUT
	FlagOutput    = C.GGML_TENSOR_FLAG_OUTPUT // the value is read after the run
	FlagParam     = C.GGML_TENSOR_FLAG_PARAM
	FlagTransient = C.GG_FLAG_TRANSIENT // one node reads the value, so it may be fused away
)

// The ggml ops that a Step is given when it stands for a value computed earlier.
const (
	OpNone = C.GGML_OP_NONE
	OpView = C.GGML_OP_VIEW
)

// MaxStepSources is the most sources of a Step.
const MaxStepSources = C.GG_STEP_SOURCES

// Step is one tensor of a Program. Its numbers refer to earlier steps; -1 is none.
type Step struct {
	Desc
	Src        [MaxStepSources]int32
	ViewOf     int32
	ViewOffset int
	Flags      int
}

// NewStep returns a step for d that has no sources and is no view.
func NewStep(d *Desc) Step {
	return Step{Desc: *d, Src: [...]int32{-1, -1, -1, -1, -1, -1, -1, -1, -1}, ViewOf: -1}
}

// Check asks that the entries of step Index lie in [0, Limit) once step After
// has run, or at the start if After is -1.
type Check struct {
	After, Index int32
	Limit        int
}

var (
	_ [unsafe.Sizeof(Step{})]byte  = [C.sizeof_struct_gg_step]byte{}
	_ [unsafe.Sizeof(Check{})]byte = [C.sizeof_struct_gg_check]byte{}
)

// StepBytes returns the memory of steps, which has no padding and so serves as their identity.
func StepBytes(steps []Step) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(steps))), len(steps)*C.sizeof_struct_gg_step)
}

// IndexError reports the entry that failed a Check.
type IndexError struct {
	Check Check
	Value int
}

func (e *IndexError) Error() string {
	return fmt.Sprintf("%v: %d is not in [0, %d)", fault.ErrIndex, e.Value, e.Check.Limit)
}

// Unwrap returns fault.ErrIndex.
func (e *IndexError) Unwrap() error { return fault.ErrIndex }

// TensorOverhead returns the bytes that ggml charges a context for each tensor.
func TensorOverhead() int { return int(C.ggml_tensor_overhead()) }

// GraphOverhead returns the bytes that ggml charges a context for a graph of n nodes.
func GraphOverhead(n int) int { return int(C.ggml_graph_overhead_custom(C.size_t(n), false)) }

// Program is a graph lowered to ggml tensors of its own.
type Program struct{ p *C.struct_gg_program }

// NewProgram lowers steps, which must be in an order in which they can run. Fused ones refer to links.
func NewProgram(steps []Step, links []Link) (Program, error) {
	p := C.gg_program_new(cSteps(steps), C.int(len(steps)), cLinks(links), C.int(len(links)))
	if p == nil {
		return Program{}, fault.New(fault.ErrNoMemory, "no room for a graph of %d tensors", len(steps))
	}
	return Program{p}, nil
}

// SetParams replaces the op parameters with those of steps and links, which differ from p's in nothing else.
func (p Program) SetParams(steps []Step, links []Link) {
	C.gg_program_set_params(p.p, cSteps(steps), cLinks(links))
}

// Free releases the program, but not the memory it is bound to.
func (p Program) Free() {
	if p.p != nil {
		C.gg_program_free(p.p)
	}
}

// Mem returns the memory of a step.
func (p Program) Mem(step int) Mem { return memFromC(C.gg_program_mem(p.p, C.int(step))) }

// Bind points each step whose entry in mems is not zero, and the views of that step, at that memory.
func (p Program) Bind(mems []Mem) {
	C.gg_program_bind(p.p, (*C.struct_gg_mem)(unsafe.Pointer(unsafe.SliceData(mems))))
}

// Supports reports whether the device can run a step.
func (p Program) Supports(step int, d Device) bool {
	return bool(C.gg_program_supports(p.p, C.int(step), d.p))
}

// Misfit returns the first step that the device cannot run or whose memory it cannot reach, or -1.
func (p Program) Misfit(d Device) int { return int(C.gg_program_misfit(p.p, d.p)) }

// AllocAll gives every step, all of which must be leaves, memory in one new buffer.
func (p Program) AllocAll(t BufferType) (Buffer, error) {
	var b Buffer
	if err := watch(func() { b.p = C.ggml_backend_alloc_ctx_tensors_from_buft(p.p.context, t.p) }); err != nil {
		return b, err
	}
	if b.Nil() {
		return b, fault.New(fault.ErrNoMemory, "the tensors do not fit in %s memory", t.Name())
	}
	if err := t.checkRoom(b.Size()); err != nil {
		b.Free()
		return Buffer{}, err
	}
	return b, nil
}

// Run queues the program on b. A CPU backend needs its number of threads and
// finishes before returning; any other takes 0. Checks are ordered by After.
func (p Program) Run(b Backend, threads int, checks []Check) error {
	run := func() C.bool { return C.gg_program_run(p.p, b.p, C.int(threads), cChecks(checks), C.int(len(checks))) }
	if b.IsCPU() {
		return p.result(run(), checks)
	}
	return p.attempt(run, checks)
}

// attempt makes a call on p that may reach a device, whose own account of a failure comes first.
func (p Program) attempt(call func() C.bool, checks []Check) error {
	var ok C.bool
	if err := watch(func() { ok = call() }); err != nil {
		return err
	}
	return p.result(ok, checks)
}

func cSteps(steps []Step) *C.struct_gg_step {
	return (*C.struct_gg_step)(unsafe.Pointer(unsafe.SliceData(steps)))
}

func cLinks(links []Link) *C.struct_gg_link {
	return (*C.struct_gg_link)(unsafe.Pointer(unsafe.SliceData(links)))
}

func cChecks(checks []Check) *C.struct_gg_check {
	return (*C.struct_gg_check)(unsafe.Pointer(unsafe.SliceData(checks)))
}

func (p Program) result(ok C.bool, checks []Check) error {
	switch o := &p.p.outcome; {
	case bool(ok):
		return nil
	case bool(o.aborted):
		return aborted(fault.ErrUnsupported, &o.abort)
	case o.bad_check >= 0:
		return &IndexError{checks[o.bad_check], int(o.bad_index)}
	case o.status == C.GGML_STATUS_ALLOC_FAILED:
		return fault.New(fault.ErrNoMemory, "the device has no room for the graph")
	case o.status == C.GGML_STATUS_ABORTED:
		return context.Canceled
	default:
		return fault.New(fault.ErrUnsupported, "the backend cannot run the graph where its tensors are")
	}
}
