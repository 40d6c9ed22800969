package capi

/*
#include "mem.h"

static void gg_copy_async(ggml_backend_t from, ggml_backend_t to, struct gg_mem src, struct gg_mem dst, size_t size) {
    struct ggml_tensor a = gg_bytes_at(src, size);
    struct ggml_tensor b = gg_bytes_at(dst, size);
    ggml_backend_tensor_copy_async(from, to, &a, &b);
}
*/
import "C"

import "github.com/ggml/ggml/internal/base/fault"

// Event marks a point in a backend's queue.
type Event struct{ p C.ggml_backend_event_t }

// NewEvent returns an event for the backends of d.
func (d Device) NewEvent() (Event, error) {
	var p C.ggml_backend_event_t
	if err := watch(func() { p = C.ggml_backend_event_new(d.p) }); err != nil {
		return Event{}, err
	}
	if p == nil {
		return Event{}, fault.New(fault.ErrUnsupported, "%s has no events; call Synchronize on its backend", d.Name())
	}
	return Event{p}, nil
}

// Free releases the event.
func (e Event) Free() { C.ggml_backend_event_free(e.p) }

// Record moves the event to the end of b's queue.
func (e Event) Record(b Backend) { C.ggml_backend_event_record(e.p, b.p) }

// Synchronize waits until the queue has reached the event.
func (e Event) Synchronize() error { return watch(func() { C.ggml_backend_event_synchronize(e.p) }) }

// Wait holds back b's later work until the event is reached.
func (b Backend) Wait(e Event) { C.ggml_backend_event_wait(b.p, e.p) }

// CopyAsync copies n bytes after the work queued on b and before any later work on to.
func (b Backend) CopyAsync(to Backend, src, dst Mem, n int) error {
	return watch(func() { C.gg_copy_async(b.p, to.p, src.c(), dst.c(), C.size_t(n)) })
}
