package cuda

/*
#include "tables.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ggml/ggml/cuda/internal/driver"
	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/cuda/internal/plan"
	"github.com/ggml/ggml/internal/blascall"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/fault"
)

// Options configures a backend. The zero value is the default.
type Options struct {
	TF32     bool // F32 products may round their inputs to TF32
	NoReplay bool // a graph that repeats is not captured as a CUDA graph
}

// Backend is a stream on a GPU, with its cuBLAS handle. Its calls must take turns.
type Backend struct {
	options Options
	context driver.Context
	kernels map[string]driver.Kernel
	stream  driver.Stream
	blas    *driver.BLAS
	failure capi.Sticky

	memory       capi.BufferType
	workspaces   uintptr
	target       plan.Target
	scratchBytes int
	nodes        []plan.Node // of the graph in hand
	recent       []*program  // the most recently run first

	undo []func() error // releases what open acquired, last first
}

// backends maps the ggml_backend_t of our devices to a *Backend.
var backends sync.Map

func backendOf(handle C.ggml_backend_t) *Backend {
	value, _ := backends.Load(handle)
	b, _ := value.(*Backend)
	return b
}

// Of returns the Backend behind one of ggml's, or nil if that is of another kind.
func Of(backend capi.Backend) *Backend { return backendOf(C.ggml_backend_t(backend.Pointer())) }

// Open starts a backend on a GPU. Freeing the result releases it.
func Open(index int, options Options) (capi.Backend, error) {
	if err := Register(); err != nil {
		return capi.Backend{}, err
	}
	if index < 0 || index >= len(devices) {
		return capi.Backend{}, fault.New(fault.NoDevice, "there is no CUDA device %d; the driver reports %d", index, len(devices))
	}
	b := &Backend{options: options}
	if err := b.open(devices[index]); err != nil {
		return capi.Backend{}, errors.Join(err, b.close())
	}
	handle := C.gg_cuda_new_backend(C.int(index))
	if handle == nil {
		return capi.Backend{}, errors.Join(fault.New(fault.NoMemory, "no room for the backend's table"), b.close())
	}
	backends.Store(handle, b)
	backend := capi.AdoptBackend(unsafe.Pointer(handle))
	b.memory = backend.Device().BufferType()
	return backend, nil
}

func (b *Backend) open(d *device) (err error) {
	b.target = d.target()
	if b.context, err = d.context(); err != nil {
		return err
	}
	if b.kernels, err = d.kernels(); err != nil {
		return err
	}
	if b.stream, err = b.context.NewStream(); err != nil {
		return err
	}
	b.undo = append(b.undo, b.stream.Destroy)
	if b.workspaces, err = b.context.Alloc(plan.Workspaces * driver.WorkspaceBytes); err != nil {
		return err
	}
	b.undo = append(b.undo, func() error { return b.context.Free(b.workspaces) })
	if b.blas, err = b.context.NewBLAS(b.options.TF32); err != nil {
		return err
	}
	b.undo = append(b.undo, b.blas.Destroy)
	if b.target.BadIndex, err = b.context.AllocPinned(4); err != nil {
		return err
	}
	b.undo = append(b.undo, func() error { return b.context.FreePinned(b.target.BadIndex) }, b.dropScratch, b.stream.Synchronize)
	b.badIndex().Store(0)
	return nil
}

func (b *Backend) close() (err error) {
	for _, release := range slices.Backward(b.undo) {
		err = errors.Join(err, release())
	}
	return err
}

// badIndex is the flag in pinned memory that a kernel raises when it skips an index.
func (b *Backend) badIndex() *atomic.Int32 {
	return (*atomic.Int32)(unsafe.Add(nil, b.target.BadIndex))
}

// Failure returns and clears the first failure of the backend's work, which is
// complete only after the backend has been synchronized.
func (b *Backend) Failure() error { return cmp.Or(b.failure.Take(), capi.TransferFailure.Take()) }

// Owns reports whether a buffer is in the memory of the backend's GPU.
func (b *Backend) Owns(buffer capi.Buffer) bool { return buffer.Type() == b.memory }

// QueueBLAS queues a call on the backend's stream.
func (b *Backend) QueueBLAS(call *blascall.Call) error {
	return b.blas.Queue(b.stream, b.workspaces, call)
}

//export ggCUDAOpen
func ggCUDAOpen(index C.int) C.ggml_backend_t {
	backend, err := Open(int(index), Options{})
	warn("cannot start a backend", err)
	return C.ggml_backend_t(backend.Pointer())
}

//export ggCUDAClose
func ggCUDAClose(backend C.ggml_backend_t) {
	warn("cannot release a backend", backendOf(backend).close())
	backends.Delete(backend)
}

//export ggCUDADrain
func ggCUDADrain(backend C.ggml_backend_t) {
	b := backendOf(backend)
	b.failure.Note(b.stream.Synchronize())
	if b.badIndex().Swap(0) != 0 {
		b.failure.Note(fault.New(fault.Index, "a CUDA kernel was given a row index outside its tensor"))
	}
}

//export ggCUDAQueueWrite
func ggCUDAQueueWrite(backend C.ggml_backend_t, to C.uintptr_t, from unsafe.Pointer, bytes C.size_t) {
	b := backendOf(backend)
	if bytes > kernels.ParcelBytes {
		b.failure.Note(b.stream.Upload(uintptr(to), from, int(bytes)))
		return
	}
	parcel := kernels.Parcel{To: uintptr(to), Count: int64(bytes)}
	copy(parcel.Bytes[:], unsafe.Slice((*byte)(from), bytes))
	b.failure.Note(b.stream.Launch(b.kernels[kernels.Deliver], [2]int{1, 1}, kernels.ParcelBytes, unsafe.Pointer(&parcel)))
}

//export ggCUDAQueueRead
func ggCUDAQueueRead(backend C.ggml_backend_t, to unsafe.Pointer, from C.uintptr_t, bytes C.size_t) {
	b := backendOf(backend)
	b.failure.Note(b.stream.Download(to, uintptr(from), int(bytes)))
}

//export ggCUDAQueueCopy
func ggCUDAQueueCopy(backend C.ggml_backend_t, to, from C.uintptr_t, bytes C.size_t) {
	b := backendOf(backend)
	b.failure.Note(b.stream.Copy(uintptr(to), uintptr(from), int(bytes)))
}

//export ggCUDACompute
func ggCUDACompute(backend C.ggml_backend_t, graph *C.struct_ggml_cgraph) C.enum_ggml_status {
	b := backendOf(backend)
	b.nodes = plan.ReadGraph(b.nodes[:0], unsafe.Pointer(graph))
	err := b.compute(b.nodes)
	b.failure.Note(err)
	switch {
	case err == nil:
		return C.GGML_STATUS_SUCCESS
	case errors.Is(err, fault.NoMemory):
		return C.GGML_STATUS_ALLOC_FAILED
	}
	return C.GGML_STATUS_FAILED
}
