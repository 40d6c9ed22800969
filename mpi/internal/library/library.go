// Package library opens MPICH or Open MPI at run time, and makes its calls.
// All of them must come from one locked thread.
package library

/*
#cgo CFLAGS: -O2 -Wall
#cgo linux LDFLAGS: -ldl
#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include "library.h"

static const char * call_bind(const struct gg_mpi * m, void * library) { return m->bind(library); }
static int call_start(const struct gg_mpi * m, struct gg_place * place) { return m->start(place); }
static int call_begin(const struct gg_mpi * m, enum gg_collective kind, void * data, int count) { return m->begin(kind, data, count); }
static int call_poll(const struct gg_mpi * m, int * done) { return m->poll(done); }
static int call_finish(const struct gg_mpi * m) { return m->finish(); }
static void call_describe(const struct gg_mpi * m, int status, char * text) { m->describe(status, text); }
*/
import "C"

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
)

// Library is an MPI library that has started.
type Library struct {
	Rank, Size, LocalRank int

	calls  *C.struct_gg_mpi
	opened unsafe.Pointer
	done   C.int // here so that passing its address allocates nothing
}

var (
	started    atomic.Bool
	errStarted = fault.New(fault.ErrUnsupported, "MPI starts only once in a process, and has done so")
)

// Start opens the library that goes with the process's launcher, and joins the job.
func Start() (*Library, error) {
	if started.Load() {
		return nil, errStarted
	}
	C.gg_save_signals()
	defer C.gg_restore_signals()
	launch := launchOf(os.Getenv)
	l, path, err := open(launch)
	if err != nil {
		return nil, err
	}
	started.Store(true)
	var place C.struct_gg_place
	if err := l.check(C.call_start(l.calls, &place)); err != nil {
		return nil, err
	}
	l.Rank, l.Size, l.LocalRank = int(place.rank), int(place.size), int(place.local_rank)
	if launch.size > 1 && l.Size == 1 { // and each rank would train by itself
		return nil, fault.New(fault.ErrNoDevice, "%d ranks were launched, but %s finds no others; set %s to the launcher's own library",
			launch.size, path, pathVariable)
	}
	return l, nil
}

func open(launch launch) (l *Library, path string, err error) {
	paths := launch.libraries()
	for _, path := range paths {
		name := C.CString(path)
		opened := C.dlopen(name, C.RTLD_NOW|C.RTLD_GLOBAL) // Open MPI's plugins look for its symbols there
		C.free(unsafe.Pointer(name))
		if opened == nil {
			continue
		}
		if C.call_bind(&C.gg_open_mpi, opened) == nil {
			return &Library{calls: &C.gg_open_mpi, opened: opened}, path, nil
		}
		if missing := C.call_bind(&C.gg_mpich, opened); missing != nil {
			return nil, "", fault.New(fault.ErrNoDevice, "%s lacks %s; MPI 3 or later is needed", path, C.GoString(missing))
		}
		return &Library{calls: &C.gg_mpich, opened: opened}, path, nil
	}
	return nil, "", fault.New(fault.ErrNoDevice,
		"cannot load an MPI library: install MPICH or Open MPI, which apt and conda-forge have as mpich and openmpi, or set %s to its libmpi.so; tried %s",
		pathVariable, strings.Join(paths, ", "))
}

func (l *Library) check(status C.int) error {
	switch status {
	case 0:
		return nil
	case C.GG_ALREADY_STARTED:
		return errStarted
	case C.GG_NO_THREADS:
		return fault.New(fault.ErrNoDevice, "the MPI library was built without support for threads")
	}
	var text [C.ERROR_TEXT_BYTES]C.char
	C.call_describe(l.calls, status, &text[0])
	return fmt.Errorf("MPI failed with status %d: %s", status, C.GoString(&text[0]))
}

// Finish leaves the job, once every rank does. The thread must not end afterwards, as the library may have left it destructors.
func (l *Library) Finish() error {
	err := l.check(C.call_finish(l.calls))
	if err == nil && l.calls == &C.gg_mpich {
		// MPICH tells the launcher that all went well from an exit handler. Go runs none, but unloading does.
		C.gg_save_signals()
		defer C.gg_restore_signals()
		C.dlclose(l.opened)
	}
	return err
}

// The collectives give up when ctx ends. After an error, the library may still write to the slice, and takes no more calls.

// Sum replaces values by their sums over all ranks.
func (l *Library) Sum(ctx context.Context, values []float32) error {
	return collect(ctx, l, C.GG_SUM_FLOATS, values)
}

// Max replaces values by their maxima over all ranks.
func (l *Library) Max(ctx context.Context, values []float64) error {
	return collect(ctx, l, C.GG_MAX_DOUBLES, values)
}

// Broadcast replaces data by that of rank 0.
func (l *Library) Broadcast(ctx context.Context, data []byte) error {
	return collect(ctx, l, C.GG_BROADCAST_BYTES, data)
}

// Processors returns this rank's share of the machine's: of each that it may run on, an equal part with the other ranks that may.
func (l *Library) Processors(ctx context.Context) (share float64, err error) {
	const most = 1024
	mine := make([]float32, most)
	C.gg_mark_processors((*C.float)(&mine[0]), most)
	claims := slices.Clone(mine)
	if err := collect(ctx, l, C.GG_SUM_FLOATS_ON_MACHINE, claims); err != nil {
		return 0, err
	}
	for i, usable := range mine {
		if usable != 0 {
			share += 1 / float64(claims[i])
		}
	}
	return share, nil
}

// abandoned keeps for good the memory of a collective that did not finish.
var abandoned []*runtime.Pinner

func collect[E byte | float32 | float64](ctx context.Context, l *Library, kind C.enum_gg_collective, data []E) error {
	const mostAtOnce = 1 << 27 // MPI counts in 32 bits
	for part := range slices.Chunk(data, mostAtOnce) {
		pin := new(runtime.Pinner)
		pin.Pin(&part[0])
		err := l.check(C.call_begin(l.calls, kind, unsafe.Pointer(&part[0]), C.int(len(part))))
		if err == nil {
			err = l.await(ctx)
		}
		if err != nil {
			abandoned = append(abandoned, pin)
			return err
		}
		pin.Unpin()
	}
	return nil
}

// await polls the collective, which advances only then. It gives way to any rank
// that shares the processor, and naps once the wait is too long to be that of a step.
func (l *Library) await(ctx context.Context) error {
	const eagerFor, nap = 200 * time.Millisecond, 50 * time.Microsecond
	for start := time.Now(); ; {
		if err := l.check(C.call_poll(l.calls, &l.done)); err != nil || l.done != 0 {
			return err
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case time.Since(start) < eagerFor:
			C.sched_yield()
		default:
			time.Sleep(nap)
		}
	}
}
