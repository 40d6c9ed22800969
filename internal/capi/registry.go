package capi

/*
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include "program.h"

static struct ggml_backend_feature * gg_features(ggml_backend_reg_t reg) {
    ggml_backend_get_features_t get =
        (ggml_backend_get_features_t) ggml_backend_reg_get_proc_address(reg, "ggml_backend_get_features");
    return get == NULL ? NULL : get(reg);
}

// Takes a reference to the library that holds reg, so that its code outlives
// the registration and the handles made from it stay usable.
static void gg_pin_library(ggml_backend_reg_t reg) {
    Dl_info info;
    if (dladdr(ggml_backend_reg_name(reg), &info) != 0) {
        dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    }
}
*/
import "C"

import (
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
)

// Reg is a backend implementation, which offers some devices.
type Reg struct{ p C.ggml_backend_reg_t }

// Regs lists the registered implementations.
func Regs() []Reg {
	Registry.RLock()
	defer Registry.RUnlock()
	regs := make([]Reg, C.ggml_backend_reg_count())
	for i := range regs {
		regs[i].p = C.ggml_backend_reg_get(C.size_t(i))
	}
	return regs
}

// LoadReg opens a backend library and registers it.
func LoadReg(path string) (Reg, error) {
	s := C.CString(path)
	defer C.free(unsafe.Pointer(s))
	Registry.Lock()
	defer Registry.Unlock()
	p := C.ggml_backend_load(s)
	if p == nil {
		return Reg{}, fault.New(fault.ErrNoDevice, "%q is not a ggml backend that runs on this machine", path)
	}
	return Reg{p}, nil
}

// LoadRegs registers the backends that ggml knows by name and finds in dirs.
func LoadRegs(dirs []string) {
	Registry.Lock()
	defer Registry.Unlock()
	for _, dir := range dirs {
		s := C.CString(dir)
		C.ggml_backend_load_all_from_path(s)
		C.free(unsafe.Pointer(s))
	}
}

// Nil reports whether r is the zero Reg.
func (r Reg) Nil() bool { return r.p == nil }

// Name returns the implementation's name, such as "Vulkan".
func (r Reg) Name() string { return C.GoString(C.ggml_backend_reg_name(r.p)) }

// Devices lists the devices that r offers.
func (r Reg) Devices() []Device {
	devices := make([]Device, C.ggml_backend_reg_dev_count(r.p))
	for i := range devices {
		devices[i].p = C.ggml_backend_reg_dev_get(r.p, C.size_t(i))
	}
	return devices
}

// Features returns the names and values of the features that r was built with.
func (r Reg) Features() map[string]string {
	features := map[string]string{}
	for f := C.gg_features(r.p); f != nil && f.name != nil; f = &unsafe.Slice(f, 2)[1] {
		features[C.GoString(f.name)] = C.GoString(f.value)
	}
	return features
}

// Register adds r and its devices to the registry, unless they are there.
func (r Reg) Register() {
	Registry.Lock()
	defer Registry.Unlock()
	C.ggml_backend_register(r.p)
}

// Unregister takes r and its devices off the registry, but keeps its library loaded.
func (r Reg) Unregister() {
	Registry.Lock()
	defer Registry.Unlock()
	C.gg_pin_library(r.p)
	C.ggml_backend_unload(r.p)
}

// Reg returns the implementation that offers d.
func (d Device) Reg() Reg { return Reg{C.ggml_backend_dev_backend_reg(d.p)} }

// Register adds d to the registry, unless it is there.
func (d Device) Register() {
	Registry.Lock()
	defer Registry.Unlock()
	C.ggml_backend_device_register(d.p)
}

// DeviceProps is what a device reports beyond its name and kind.
type DeviceProps struct {
	MemoryFree, MemoryTotal                      int
	ID                                           string
	Async, HostBuffer, BufferFromHostPtr, Events bool
}

// Props asks the device about itself.
func (d Device) Props() DeviceProps {
	var p C.struct_ggml_backend_dev_props
	C.ggml_backend_dev_get_props(d.p, &p)
	return DeviceProps{
		MemoryFree: int(p.memory_free), MemoryTotal: int(p.memory_total), ID: C.GoString(p.device_id),
		Async: bool(p.caps.async), HostBuffer: bool(p.caps.host_buffer),
		BufferFromHostPtr: bool(p.caps.buffer_from_host_ptr), Events: bool(p.caps.events),
	}
}

// Offloads reports whether the device wants a step even though its weights are elsewhere.
func (p Program) Offloads(step int, d Device) bool {
	return bool(C.ggml_backend_dev_offload_op(d.p, C.gg_program_tensor(p.p, C.int(step))))
}

// IsHost reports whether the memory can be read and written directly.
func (t BufferType) IsHost() bool { return bool(C.ggml_backend_buft_is_host(t.p)) }

// Reset drops what the device keeps about the buffer's tensors.
func (b Buffer) Reset() { C.ggml_backend_buffer_reset(b.p) }
