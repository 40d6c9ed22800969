package cuda

/*
#include "tables.h"
*/
import "C"

import (
	"sync"

	"github.com/ggml/ggml/cuda/internal/driver"
	"github.com/ggml/ggml/internal/base/fault"
)

// events maps the ggml_backend_event_t of our devices to a driver.Event.
var events sync.Map

func eventOf(handle C.ggml_backend_event_t) (driver.Event, bool) {
	value, _ := events.Load(handle)
	event, ok := value.(driver.Event)
	return event, ok
}

//export ggCUDAEventNew
func ggCUDAEventNew(index C.int, handle C.ggml_backend_event_t) C.bool {
	err := inContext(index, func(c driver.Context) error {
		event, err := c.NewEvent()
		if err == nil {
			events.Store(handle, event)
		}
		return err
	})
	fail(err)
	return err == nil
}

//export ggCUDAEventFree
func ggCUDAEventFree(handle C.ggml_backend_event_t) {
	event, _ := eventOf(handle)
	events.Delete(handle)
	warn("cannot release an event", event.Destroy())
}

//export ggCUDAEventAwait
func ggCUDAEventAwait(handle C.ggml_backend_event_t) {
	event, _ := eventOf(handle)
	fail(event.Synchronize())
}

//export ggCUDAQueueSignal
func ggCUDAQueueSignal(owner C.ggml_backend_t, handle C.ggml_backend_event_t) {
	b := backendOf(owner)
	if event, ok := eventOf(handle); ok {
		b.note(b.stream.Record(event))
	} else {
		b.note(fault.New(fault.ErrUnsupported, "the event belongs to another kind of device"))
	}
}

//export ggCUDAQueueWait
func ggCUDAQueueWait(owner C.ggml_backend_t, handle C.ggml_backend_event_t) C.bool {
	event, ok := eventOf(handle)
	if b := backendOf(owner); ok {
		b.note(b.stream.Wait(event))
	}
	return C.bool(ok)
}
