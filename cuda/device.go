// Package cuda makes NVIDIA GPUs ggml devices, named CUBLAS0, CUBLAS1 and so on.
// It opens the driver, cuBLAS and NVRTC at run time, so building needs no toolkit.
//
// It exports nothing. Programs use it through package ggml, starting from BackendCUDAInit.
package cuda

/*
#cgo pkg-config: ../third_party/ggml/link.pc
#cgo CFLAGS: -O2 -Wall
#include "tables.h"
*/
import "C"

import (
	"strconv"
	"sync"
	"unsafe"

	"github.com/ggml/ggml/cuda/internal/driver"
	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/cuda/internal/plan"
	"github.com/ggml/ggml/internal/abi"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// device is a GPU. Its context and kernels are made when first needed, and kept for good.
type device struct {
	driver.Device
	context func() (driver.Context, error)
	kernels func() (map[string]driver.Kernel, error)
}

// devices is fixed once register has succeeded.
var devices []*device

var register = sync.OnceValue(func() error {
	if err := capi.Load(); err != nil {
		return err
	}
	found, err := driver.Devices()
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return fault.New(fault.ErrNoDevice, "the NVIDIA driver reports no GPU")
	}
	if err := abi.Check(); err != nil {
		return fault.New(fault.ErrNoDevice, "the CUDA backend is off: %v", err)
	}
	for i, card := range found {
		if C.gg_cuda_add_device(C.CString("CUBLAS"+strconv.Itoa(i)), C.CString(card.Name), C.CString(card.BusID)) == nil {
			return fault.New(fault.ErrNoMemory, "no room for the table of GPU %d", i)
		}
		d := &device{Device: card, context: sync.OnceValues(card.Open)}
		d.kernels = sync.OnceValues(d.loadKernels)
		devices = append(devices, d)
	}
	capi.Registry.Lock()
	defer capi.Registry.Unlock()
	C.gg_cuda_register()
	return nil
})

func (d *device) loadKernels() (map[string]driver.Kernel, error) {
	context, err := d.context()
	if err != nil {
		return nil, err
	}
	compiler, err := driver.LoadCompiler()
	if err != nil {
		return nil, err
	}
	image, err := compiler.CompileCached(kernels.Source(), d.Arch)
	if err != nil {
		return nil, err
	}
	return context.Load(image, kernels.Names())
}

func (d *device) target() plan.Target { return plan.Target{Arch: d.Arch, L2Bytes: d.L2Bytes} }

// inContext calls f with the context of a device, and notes its failure.
func inContext(index C.int, f func(driver.Context) error) {
	context, err := devices[index].context()
	if err == nil {
		err = f(context)
	}
	capi.TransferFailure.Note(err)
}

//export ggCUDAMemory
func ggCUDAMemory(index C.int, available, total *C.size_t) {
	*available, *total = 0, 0
	context, err := devices[index].context()
	if err == nil {
		var free, all int
		free, all, err = context.Memory()
		*available, *total = C.size_t(free), C.size_t(all)
	}
	warn("cannot query the GPU's memory", err)
}

//export ggCUDASupports
func ggCUDASupports(index C.int, node unsafe.Pointer) C.bool {
	return C.bool(plan.SupportsTensor(node, devices[index].target()))
}

// ggCUDAAlloc returns 0 on failure, which ggml's callers report as a lack of memory.
//
//export ggCUDAAlloc
func ggCUDAAlloc(index C.int, bytes C.size_t, pinned C.bool) C.uintptr_t {
	var at uintptr
	context, err := devices[index].context()
	switch {
	case err != nil:
	case bool(pinned):
		at, err = context.AllocPinned(int(bytes))
	default:
		at, err = context.Alloc(int(bytes))
	}
	if err != nil {
		warn("cannot allocate a buffer", err)
		return 0
	}
	return C.uintptr_t(at)
}

//export ggCUDAFree
func ggCUDAFree(index C.int, at C.uintptr_t, pinned C.bool) {
	inContext(index, func(c driver.Context) error {
		if pinned {
			return c.FreePinned(uintptr(at))
		}
		return c.Free(uintptr(at))
	})
}

//export ggCUDAFill
func ggCUDAFill(index C.int, at C.uintptr_t, value C.uint8_t, bytes C.size_t) {
	inContext(index, func(c driver.Context) error { return c.Shared().Fill(uintptr(at), byte(value), int(bytes)) })
}

//export ggCUDACopy
func ggCUDACopy(index C.int, to, from C.uintptr_t, bytes C.size_t) {
	inContext(index, func(c driver.Context) error { return c.Shared().Copy(uintptr(to), uintptr(from), int(bytes)) })
}

//export ggCUDAWrite
func ggCUDAWrite(index C.int, to C.uintptr_t, from unsafe.Pointer, bytes C.size_t) {
	inContext(index, func(c driver.Context) error { return c.Upload(uintptr(to), from, int(bytes)) })
}

//export ggCUDARead
func ggCUDARead(index C.int, to unsafe.Pointer, from C.uintptr_t, bytes C.size_t) {
	inContext(index, func(c driver.Context) error { return c.Download(to, uintptr(from), int(bytes)) })
}

// warn logs a failure that its caller can report only without the cause, or not at all.
func warn(message string, err error) {
	if err != nil {
		capi.Logger().Warn("CUDA: "+message, "cause", err)
	}
}
