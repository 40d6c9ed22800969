package driver

/*
#cgo noescape gg_launch
#cgo nocallback gg_launch
#include "api.h"
*/
import "C"

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"unsafe"
)

// Stream is a queue of work on a device.
type Stream struct{ in, h C.handle }

// Shared returns CUDA's legacy default stream. What is queued on it runs after
// the work already on the streams from NewStream, and before their later work.
func (c Context) Shared() Stream { return Stream{c.h, 0} }

// NewStream creates a stream.
func (c Context) NewStream() (Stream, error) { return c.newStream(0) }

func (c Context) newStream(flags C.uint) (Stream, error) {
	var h C.handle
	err := check("stream creation", C.gg_cuStreamCreate(c.h, &h, flags))
	return Stream{c.h, h}, err
}

// Destroy releases the stream once its work is done.
func (s Stream) Destroy() error { return check("stream release", C.gg_cuStreamDestroy_v2(s.in, s.h)) }

// Synchronize waits for the queued work.
func (s Stream) Synchronize() error {
	return check("synchronization", C.gg_cuStreamSynchronize(s.in, s.h))
}

// Upload queues a copy from the host. Unless that is from pinned memory, it may wait for the stream.
func (s Stream) Upload(to uintptr, from unsafe.Pointer, bytes int) error {
	return check("upload", C.gg_cuMemcpyHtoDAsync_v2(s.in, C.address(to), from, C.size_t(bytes), s.h))
}

// Download queues a copy to the host.
func (s Stream) Download(to unsafe.Pointer, from uintptr, bytes int) error {
	return check("download", C.gg_cuMemcpyDtoHAsync_v2(s.in, to, C.address(from), C.size_t(bytes), s.h))
}

// Copy queues a copy between device or pinned memory.
func (s Stream) Copy(to, from uintptr, bytes int) error {
	return check("copy", C.gg_cuMemcpyAsync(s.in, C.address(to), C.address(from), C.size_t(bytes), s.h))
}

// Fill queues the setting of device memory to one byte.
func (s Stream) Fill(at uintptr, value byte, bytes int) error {
	return check("fill", C.gg_cuMemsetD8Async(s.in, C.address(at), C.uchar(value), C.size_t(bytes), s.h))
}

// Launch queues a kernel with its one parameter, which is copied.
func (s Stream) Launch(k Kernel, blocks [2]int, threads int, parameter unsafe.Pointer) error {
	return check("kernel launch", C.gg_launch(s.in, s.h, k.h, C.uint(blocks[0]), C.uint(blocks[1]), C.uint(threads), parameter))
}

// Event marks a point in a stream.
type Event struct{ in, h C.handle }

// NewEvent creates an event.
func (c Context) NewEvent() (Event, error) {
	const withoutTiming = 2
	var h C.handle
	err := check("event creation", C.gg_cuEventCreate(c.h, &h, withoutTiming))
	return Event{c.h, h}, err
}

// Destroy releases the event.
func (e Event) Destroy() error { return check("event release", C.gg_cuEventDestroy_v2(e.in, e.h)) }

// Synchronize waits until the stream has passed the event.
func (e Event) Synchronize() error {
	return check("wait for an event", C.gg_cuEventSynchronize(e.in, e.h))
}

// Passed reports whether the stream has passed the event, without waiting. It is true of one never recorded.
func (e Event) Passed() (bool, error) {
	status := C.gg_cuEventQuery(e.in, e.h)
	if status == statusNotReady {
		return false, nil
	}
	return status == 0, check("query of an event", status)
}

// Record puts the event at the present end of the stream.
func (s Stream) Record(e Event) error {
	return check("event record", C.gg_cuEventRecord(s.in, e.h, s.h))
}

// Wait holds the stream's later work until the event has passed.
func (s Stream) Wait(e Event) error {
	return check("wait for an event", C.gg_cuStreamWaitEvent(s.in, s.h, e.h, 0))
}

// Graph is captured work that can be queued again and again.
type Graph struct{ in, h C.handle }

// NewCaptureStream creates a stream for Capture. It keeps no order with the
// shared stream, whose use by another goroutine would otherwise spoil a capture.
func (c Context) NewCaptureStream() (Stream, error) {
	const nonBlocking = 1
	return c.newStream(nonBlocking)
}

// captures is held for reading during a capture, and for writing by a call that
// waits for the whole device, which would spoil it.
var captures sync.RWMutex

// Capture records steps 0 to len(after)-1, which queue puts on s, without
// running them. In the graph, step i waits only for steps after[i].
func (s Stream) Capture(after [][]int, queue func(step int) error) (Graph, error) {
	captures.RLock()
	defer captures.RUnlock()
	runtime.LockOSThread() // a capture belongs to the thread that began it
	defer runtime.UnlockOSThread()

	const relaxed = 2 // so that other goroutines may allocate meanwhile
	if err := check("capture", C.gg_cuStreamBeginCapture_v2(s.in, s.h, relaxed)); err != nil {
		return Graph{}, err
	}
	var graph, exec C.handle
	err := s.captureSteps(after, queue)
	err = errors.Join(err, check("capture", C.gg_cuStreamEndCapture(s.in, s.h, &graph)))
	if err == nil {
		err = check("graph instantiation", C.gg_cuGraphInstantiateWithFlags(s.in, &exec, graph, 0))
	}
	instantiated := err == nil
	if graph != 0 {
		err = errors.Join(err, check("graph release", C.gg_cuGraphDestroy(s.in, graph)))
	}
	if instantiated && err != nil {
		err = errors.Join(err, Graph{s.in, exec}.Destroy())
	}
	return Graph{s.in, exec}, err
}

func (s Stream) captureSteps(after [][]int, queue func(int) error) error {
	const replace = 1
	ends := make([][]C.handle, len(after)) // the last nodes of each step
	for step, earlier := range after {
		var waits []C.handle
		for _, e := range earlier {
			waits = append(waits, ends[e]...)
		}
		slices.Sort(waits)
		waits = slices.Compact(waits)
		status := C.gg_cuStreamUpdateCaptureDependencies(s.in, s.h, unsafe.SliceData(waits), C.size_t(len(waits)), replace)
		if err := check("capture", status); err != nil {
			return err
		}
		if err := queue(step); err != nil {
			return err
		}
		var state C.int
		var nodes *C.handle
		var count C.size_t
		if err := check("capture", C.gg_cuStreamGetCaptureInfo_v2(s.in, s.h, &state, nil, nil, &nodes, &count)); err != nil {
			return err
		}
		ends[step] = slices.Clone(unsafe.Slice(nodes, count))
	}
	return nil
}

// Replay queues a graph.
func (s Stream) Replay(g Graph) error {
	return check("graph launch", C.gg_cuGraphLaunch(s.in, g.h, s.h))
}

// Destroy releases the graph once its queued runs are done.
func (g Graph) Destroy() error { return check("graph release", C.gg_cuGraphExecDestroy(g.in, g.h)) }
