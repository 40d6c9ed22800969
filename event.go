package ggml

import (
	"runtime"
	"sync"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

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
