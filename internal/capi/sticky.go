package capi

/*
#include <stdint.h>

static _Thread_local uintptr_t gg_failure;

static uintptr_t gg_swap_failure(uintptr_t next) {
    const uintptr_t last = gg_failure;
    gg_failure           = next;
    return last;
}
*/
import "C"

import (
	"runtime"
	"runtime/cgo"
	"sync/atomic"
)

// Sticky keeps the first failure of calls that have no way to return one.
type Sticky struct{ first atomic.Pointer[error] }

// Note records err, unless it is nil or an earlier failure has not been taken yet.
func (s *Sticky) Note(err error) {
	if err != nil {
		kept := err
		s.first.CompareAndSwap(nil, &kept)
	}
}

// Take returns and clears the failure.
func (s *Sticky) Take() error {
	if err := s.first.Swap(nil); err != nil {
		return *err
	}
	return nil
}

// ggml gives a device no way to report the failure of a call on a buffer or an event. It
// calls the device on the caller's thread, so each thread has a slot for that. The slot
// holds one of these, or the cgo.Handle of an error.
const (
	unwatched = 0
	noFailure = ^C.uintptr_t(0)
)

// watch makes a call into ggml, and returns the first error that a device gave to FailCall meanwhile.
func watch(call func()) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	outer := C.gg_swap_failure(noFailure)
	call()
	slot := C.gg_swap_failure(outer)
	if slot == noFailure {
		return nil
	}
	failure := cgo.Handle(slot)
	defer failure.Delete()
	return failure.Value().(error)
}

// FailCall is for our own devices, while ggml is calling them. It makes the call
// that led there return err, unless that has an error already or cannot return one.
func FailCall(err error) {
	slot := C.gg_swap_failure(unwatched)
	if slot == noFailure {
		slot = C.uintptr_t(cgo.NewHandle(err))
	}
	C.gg_swap_failure(slot)
}
