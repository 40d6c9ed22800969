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
	"errors"
	"strconv"
	"unsafe"

	"github.com/ggml/ggml/cuda/internal/driver"
	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/cuda/internal/plan"
	"github.com/ggml/ggml/internal/abi"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// device is a GPU. Each of its functions does its work when first needed, and keeps the result for good.
type device struct {
	driver.Device
	index    int
	context  func() (driver.Context, error)
	module   func() (driver.Module, error)
	kernels  func() (map[string]driver.Kernel, error)
	verified func() (struct{}, error)
}

func newDevice(card driver.Device, index int) *device {
	d := &device{Device: card, index: index, context: driver.Lasting(card.Open)}
	d.module, d.kernels = driver.Lasting(d.loadModule), driver.Lasting(d.findKernels)
	d.verified = driver.Lasting(func() (struct{}, error) { return struct{}{}, d.verify() })
	return d
}

func (d *device) name() string { return "CUBLAS" + strconv.Itoa(d.index) }

// devices is fixed once register has succeeded.
var devices []*device

var registered = driver.Lasting(func() (struct{}, error) { return struct{}{}, addDevices() })

func register() error {
	_, err := registered()
	return err
}

func addDevices() error {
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
	for i := len(devices); i < len(found); i++ {
		d := newDevice(found[i], i)
		if C.gg_cuda_add_device(C.CString(d.name()), C.CString(d.Name), C.CString(d.BusID)) == nil {
			return fault.New(fault.ErrNoMemory, "no room for the table of GPU %d", i)
		}
		devices = append(devices, d)
	}
	capi.Registry.Lock()
	defer capi.Registry.Unlock()
	C.gg_cuda_register()
	return nil
}

func indexOf(d capi.Device) int { return int(C.gg_cuda_index(C.ggml_backend_dev_t(d.Pointer()))) }

func (d *device) loadModule() (driver.Module, error) {
	context, err := d.context()
	if err != nil {
		return driver.Module{}, err
	}
	compiler, err := driver.LoadCompiler()
	if err != nil {
		return driver.Module{}, err
	}
	image, err := compiler.CompileCached(kernels.Source(), d.Arch)
	if err != nil {
		return driver.Module{}, err
	}
	return context.Load(image)
}

func (d *device) findKernels() (map[string]driver.Kernel, error) {
	module, err := d.module()
	if err != nil {
		return nil, err
	}
	return module.Kernels(kernels.Names())
}

func (d *device) target() plan.Target { return plan.Target{Arch: d.Arch, L2Bytes: d.L2Bytes} }

// inContext calls f with the context of a device.
func inContext(index C.int, f func(driver.Context) error) error {
	context, err := devices[index].context()
	if err != nil {
		return err
	}
	return f(context)
}

// fail logs an error, and gives it to the call that ggml is serving.
func fail(err error) {
	if err != nil {
		warn("a call failed", err)
		capi.FailCall(err)
	}
}

// blankOnFailure zeroes the target of a download that failed. A scheduler runs on
// regardless, and the CPU must not be given stale memory as indices.
func blankOnFailure(target unsafe.Pointer, bytes C.size_t, err error) error {
	if err != nil {
		clear(unsafe.Slice((*byte)(target), bytes))
	}
	return err
}

//export ggCUDAMemory
func ggCUDAMemory(index C.int, available, total *C.size_t) {
	*available, *total = 0, 0
	warn("cannot query the GPU's memory", inContext(index, func(c driver.Context) error {
		free, all, err := c.Memory()
		*available, *total = C.size_t(free), C.size_t(all)
		return err
	}))
}

//export ggCUDASupports
func ggCUDASupports(index C.int, node unsafe.Pointer) C.bool {
	return C.bool(plan.SupportsTensor(node, devices[index].target()))
}

// ggCUDAAlloc returns 0 on failure, which ggml's callers report as a lack of memory unless they are told better.
//
//export ggCUDAAlloc
func ggCUDAAlloc(index C.int, bytes C.size_t, pinned C.bool) C.uintptr_t {
	var at uintptr
	err := inContext(index, func(c driver.Context) (err error) {
		if pinned {
			at, err = c.AllocPinned(int(bytes))
		} else {
			at, err = c.Alloc(int(bytes))
		}
		return err
	})
	if errors.Is(err, fault.ErrNoMemory) {
		warn("cannot allocate a buffer", err)
	} else {
		fail(err)
	}
	return C.uintptr_t(at)
}

//export ggCUDAFree
func ggCUDAFree(index C.int, at C.uintptr_t, pinned C.bool) {
	warn("cannot release a buffer", inContext(index, func(c driver.Context) error {
		if pinned {
			return c.FreePinned(uintptr(at))
		}
		return c.Free(uintptr(at))
	}))
}

//export ggCUDAFill
func ggCUDAFill(index C.int, at C.uintptr_t, value C.uint8_t, bytes C.size_t) {
	fail(inContext(index, func(c driver.Context) error { return c.Shared().Fill(uintptr(at), byte(value), int(bytes)) }))
}

//export ggCUDACopy
func ggCUDACopy(index C.int, to, from C.uintptr_t, bytes C.size_t) {
	fail(inContext(index, func(c driver.Context) error { return c.Shared().Copy(uintptr(to), uintptr(from), int(bytes)) }))
}

//export ggCUDAWrite
func ggCUDAWrite(index C.int, to C.uintptr_t, from unsafe.Pointer, bytes C.size_t) {
	fail(inContext(index, func(c driver.Context) error { return c.Upload(uintptr(to), from, int(bytes)) }))
}

//export ggCUDARead
func ggCUDARead(index C.int, to unsafe.Pointer, from C.uintptr_t, bytes C.size_t) {
	err := inContext(index, func(c driver.Context) error { return c.Download(to, uintptr(from), int(bytes)) })
	fail(blankOnFailure(to, bytes, err))
}

// warn logs a failure, if there is one.
func warn(message string, err error) {
	if err != nil {
		capi.Logger().Warn("CUDA: "+message, "cause", err)
	}
}
