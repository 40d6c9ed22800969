package capi

/*
#include <stdlib.h>
#include "program.h"
*/
import "C"

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
)

// Registry guards ggml's list of devices, which has no lock of its own.
var Registry sync.RWMutex

// The kinds of device.
const (
	DeviceCPU   = C.GGML_BACKEND_DEVICE_TYPE_CPU
	DeviceGPU   = C.GGML_BACKEND_DEVICE_TYPE_GPU
	DeviceIGPU  = C.GGML_BACKEND_DEVICE_TYPE_IGPU
	DeviceAccel = C.GGML_BACKEND_DEVICE_TYPE_ACCEL
)

// Device is a registered ggml device.
type Device struct{ p C.ggml_backend_dev_t }

// Devices lists the registered devices.
func Devices() []Device {
	Registry.RLock()
	defer Registry.RUnlock()
	devices := make([]Device, C.ggml_backend_dev_count())
	for i := range devices {
		devices[i].p = C.ggml_backend_dev_get(C.size_t(i))
	}
	return devices
}

var cpuDevice Device

// CPUDevice returns the CPU, once Load has succeeded.
func CPUDevice() Device { return cpuDevice }

func initCPU() {
	cpuDevice.p = C.ggml_backend_dev_by_type(DeviceCPU)
	C.gg_cpu_init(cpuProc("ggml_backend_set_n_threads"), cpuProc("ggml_backend_set_abort_callback"), cpuSymbol("ggml_graph_plan"))
}

// Nil reports whether d is the zero Device.
func (d Device) Nil() bool { return d.p == nil }

// Pointer returns the ggml_backend_dev_t.
func (d Device) Pointer() unsafe.Pointer { return unsafe.Pointer(d.p) }

// Name returns the short name, such as "CPU".
func (d Device) Name() string { return C.GoString(C.ggml_backend_dev_name(d.p)) }

// Description returns the name of the hardware.
func (d Device) Description() string { return C.GoString(C.ggml_backend_dev_description(d.p)) }

// Kind returns one of the Device constants.
func (d Device) Kind() int { return int(C.ggml_backend_dev_type(d.p)) }

// BufferType returns the device's own kind of memory.
func (d Device) BufferType() BufferType { return BufferType{C.ggml_backend_dev_buffer_type(d.p)} }

// PinnedBufferType returns the host memory that the device can reach by itself, or else ordinary memory.
func (d Device) PinnedBufferType() BufferType {
	if p := C.ggml_backend_dev_host_buffer_type(d.p); p != nil {
		return BufferType{p}
	}
	return HostBufferType()
}

// CanUse reports whether the device computes on memory of type t.
func (d Device) CanUse(t BufferType) bool { return bool(C.ggml_backend_dev_supports_buft(d.p, t.p)) }

// Init opens a backend on the device.
func (d Device) Init(params string) (Backend, error) {
	var s *C.char
	if params != "" {
		s = C.CString(params)
		defer C.free(unsafe.Pointer(s))
	}
	p := C.ggml_backend_dev_init(d.p, s)
	if p == nil {
		return Backend{}, fault.New(fault.ErrNoDevice, "device %s did not start", d.Name())
	}
	return AdoptBackend(unsafe.Pointer(p)), nil
}

// Device returns the device that owns this kind of memory. ggml gives ordinary memory none.
func (t BufferType) Device() Device {
	if p := C.ggml_backend_buft_get_device(t.p); p != nil {
		return Device{p}
	}
	return cpuDevice
}

// Backend is a stream of work on a device.
type Backend struct {
	p      C.ggml_backend_t
	cancel *C.int32_t // polled between nodes; nil except on the CPU
}

// AdoptBackend takes ownership of a ggml_backend_t.
func AdoptBackend(p unsafe.Pointer) Backend {
	b := Backend{p: C.ggml_backend_t(p)}
	if b.Device() == cpuDevice {
		b.cancel = C.gg_cpu_watch(b.p)
	}
	return b
}

// Pointer returns the ggml_backend_t.
func (b Backend) Pointer() unsafe.Pointer { return unsafe.Pointer(b.p) }

// IsCPU reports whether b is ggml's CPU backend.
func (b Backend) IsCPU() bool { return b.cancel != nil }

// Name returns the backend's name.
func (b Backend) Name() string { return C.GoString(C.ggml_backend_name(b.p)) }

// Device returns the device that b runs on.
func (b Backend) Device() Device { return Device{C.ggml_backend_get_device(b.p)} }

// Synchronize waits for the queued work.
func (b Backend) Synchronize() { C.ggml_backend_synchronize(b.p) }

// SetThreads sets the size of the team that the next graphs of a CPU backend run on.
func (b Backend) SetThreads(n int) { C.gg_cpu_set_threads(b.p, C.int(n)) }

// SetCancelled makes a CPU backend stop at the next node, or lets it run again. Any goroutine may call it.
func (b Backend) SetCancelled(cancelled bool) {
	if b.cancel == nil {
		return
	}
	var flag int32
	if cancelled {
		flag = 1
	}
	atomic.StoreInt32((*int32)(b.cancel), flag)
}

// Free releases the backend.
func (b Backend) Free() {
	C.ggml_backend_free(b.p)
	C.free(unsafe.Pointer(b.cancel))
}
