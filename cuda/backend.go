package cuda

/*
#include "tables.h"
*/
import "C"

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ggml/ggml/cuda/internal/driver"
	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/cuda/internal/plan"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/device/blascall"
	"github.com/ggml/ggml/internal/device/gpu"
)

func init() { gpu.CUDA = gpu.Driver{Register: register, Open: openBackend, Of: behind, Index: indexOf} }

// backend is a stream on a GPU, with its cuBLAS handle. It implements gpu.Backend.
type backend struct {
	options  gpu.Options
	context  driver.Context
	kernels  map[string]driver.Kernel
	stream   driver.Stream
	recorder driver.Stream // on which graphs are captured
	blas     *driver.BLAS
	staging  staging
	failure  capi.Sticky

	memory       capi.BufferType
	workspaces   uintptr
	target       plan.Target
	scratchBytes int
	nodes        []plan.Node // of the graph in hand
	recent       []*program  // the most recently run first

	undo []func() error // releases what open acquired, last first
}

// backends maps the ggml_backend_t of our devices to a *backend.
var backends sync.Map

func backendOf(handle C.ggml_backend_t) *backend {
	value, _ := backends.Load(handle)
	b, _ := value.(*backend)
	return b
}

func behind(handle capi.Backend) gpu.Backend {
	if b := backendOf(C.ggml_backend_t(handle.Pointer())); b != nil {
		return b
	}
	return nil
}

func openBackend(index int, options gpu.Options) (capi.Backend, error) {
	if err := register(); err != nil {
		return capi.Backend{}, err
	}
	if index < 0 || index >= len(devices) {
		return capi.Backend{}, fault.New(fault.ErrNoDevice, "there is no CUDA device %d; the driver reports %d", index, len(devices))
	}
	d := devices[index]
	if _, err := d.verified(); err != nil {
		return capi.Backend{}, err
	}
	return d.openBackend(options)
}

func (d *device) openBackend(options gpu.Options) (capi.Backend, error) {
	b := &backend{options: options}
	if err := b.open(d); err != nil {
		return capi.Backend{}, errors.Join(err, b.close())
	}
	handle := C.gg_cuda_new_backend(C.int(d.index))
	if handle == nil {
		return capi.Backend{}, errors.Join(fault.New(fault.ErrNoMemory, "no room for the backend's table"), b.close())
	}
	backends.Store(handle, b)
	opened := capi.AdoptBackend(unsafe.Pointer(handle))
	b.memory = opened.Device().BufferType()
	return opened, nil
}

func (b *backend) open(d *device) (err error) {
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
	if b.recorder, err = b.context.NewCaptureStream(); err != nil {
		return err
	}
	b.undo = append(b.undo, b.recorder.Destroy)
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
	b.undo = append(b.undo, func() error { return b.context.FreePinned(b.target.BadIndex) })
	b.staging = staging{context: b.context, stream: b.stream}
	b.undo = append(b.undo, b.staging.close, b.dropScratch, b.stream.Synchronize)
	b.badIndex().Store(0)
	return nil
}

func (b *backend) close() (err error) {
	for _, release := range slices.Backward(b.undo) {
		err = errors.Join(err, release())
	}
	return err
}

// badIndex is the flag in pinned memory that a kernel raises when it skips an index.
func (b *backend) badIndex() *atomic.Int32 {
	return (*atomic.Int32)(unsafe.Add(nil, b.target.BadIndex))
}

// note keeps an error for Failure. It is logged too, since the caller may recover from it.
func (b *backend) note(err error) {
	warn("a call failed", err)
	b.failure.Note(err)
}

func (b *backend) Failure() error { return b.failure.Take() }

func (b *backend) Owns(buffer capi.Buffer) bool { return buffer.Type() == b.memory }

func (b *backend) QueueBLAS(call blascall.Call) error {
	return b.blas.Queue(b.stream, b.workspaces, &call)
}

//export ggCUDAOpen
func ggCUDAOpen(index C.int) C.ggml_backend_t {
	opened, err := openBackend(int(index), gpu.Options{})
	warn("cannot start a backend", err)
	return C.ggml_backend_t(opened.Pointer())
}

//export ggCUDAClose
func ggCUDAClose(handle C.ggml_backend_t) {
	warn("cannot release a backend", backendOf(handle).close())
	backends.Delete(handle)
}

//export ggCUDADrain
func ggCUDADrain(handle C.ggml_backend_t) {
	b := backendOf(handle)
	b.note(b.stream.Synchronize())
	if b.badIndex().Swap(0) != 0 {
		b.note(fault.New(fault.ErrIndex, "a CUDA kernel was given a row index outside its tensor"))
	}
}

//export ggCUDAQueueWrite
func ggCUDAQueueWrite(handle C.ggml_backend_t, to C.uintptr_t, from unsafe.Pointer, bytes C.size_t) {
	b, data := backendOf(handle), unsafe.Slice((*byte)(from), bytes)
	if bytes > kernels.ParcelBytes {
		b.note(b.staging.upload(uintptr(to), data))
		return
	}
	parcel := kernels.Parcel{To: uintptr(to), Count: int64(bytes)}
	copy(parcel.Bytes[:], data)
	b.note(b.stream.Launch(b.kernels[kernels.Deliver], [2]int{1, 1}, kernels.ParcelBytes, unsafe.Pointer(&parcel)))
}

//export ggCUDAQueueRead
func ggCUDAQueueRead(handle C.ggml_backend_t, to unsafe.Pointer, from C.uintptr_t, bytes C.size_t) {
	b := backendOf(handle)
	b.note(blankOnFailure(to, bytes, b.stream.Download(to, uintptr(from), int(bytes))))
}

//export ggCUDAQueueCopy
func ggCUDAQueueCopy(handle C.ggml_backend_t, to, from C.uintptr_t, bytes C.size_t) {
	b := backendOf(handle)
	b.note(b.stream.Copy(uintptr(to), uintptr(from), int(bytes)))
}

//export ggCUDACompute
func ggCUDACompute(handle C.ggml_backend_t, graph *C.struct_ggml_cgraph) C.enum_ggml_status {
	b := backendOf(handle)
	b.nodes = plan.ReadGraph(b.nodes[:0], unsafe.Pointer(graph))
	err := b.compute(b.nodes)
	b.note(err)
	switch {
	case err == nil:
		return C.GGML_STATUS_SUCCESS
	case errors.Is(err, fault.ErrNoMemory):
		return C.GGML_STATUS_ALLOC_FAILED
	}
	return C.GGML_STATUS_FAILED
}
