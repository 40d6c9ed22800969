package driver

/*
#include <stdlib.h>
#include "api.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"
)

// Device is a GPU that the driver reports.
type Device struct {
	Name    string
	BusID   string
	Arch    int // compute capability, times ten
	L2Bytes int

	id        C.int
	libraries string // which driver and cuBLAS serve it
}

// Devices loads the three libraries and lists the GPUs, without opening any.
func Devices() ([]Device, error) {
	version, err := loadDriver()
	if err != nil {
		return nil, err
	}
	devices, err := listDevices()
	if err != nil {
		return nil, err
	}
	cublas, err := loadBLAS()
	if err != nil {
		return nil, err
	}
	if _, err := LoadCompiler(); err != nil {
		return nil, err
	}
	devices = slices.Clone(devices)
	for i := range devices {
		devices[i].libraries = fmt.Sprint(version, cublas)
	}
	return devices, nil
}

// listDevices asks the driver, which must have started.
var listDevices = Lasting(func() ([]Device, error) {
	var count C.int
	if err := check("device count", C.gg_cuDeviceGetCount(&count)); err != nil {
		return nil, err
	}
	const attributeL2Size, attributeMajor, attributeMinor = 38, 75, 76
	devices := make([]Device, count)
	for i := range devices {
		var id, l2, major, minor C.int
		var name, bus [256]C.char
		if err := check("device query", C.gg_cuDeviceGet(&id, C.int(i))); err != nil {
			return nil, err
		}
		if err := errors.Join(
			check("device name", C.gg_cuDeviceGetName(&name[0], C.int(len(name)), id)),
			check("device bus", C.gg_cuDeviceGetPCIBusId(&bus[0], C.int(len(bus)), id)),
			check("device cache size", C.gg_cuDeviceGetAttribute(&l2, attributeL2Size, id)),
			check("device capability", C.gg_cuDeviceGetAttribute(&major, attributeMajor, id)),
			check("device capability", C.gg_cuDeviceGetAttribute(&minor, attributeMinor, id)),
		); err != nil {
			return nil, err
		}
		devices[i] = Device{
			Name: C.GoString(&name[0]), BusID: strings.ToLower(C.GoString(&bus[0])), Arch: int(major*10 + minor), L2Bytes: int(l2), id: id,
		}
	}
	return devices, nil
})

// Context is a device's primary context, which the process keeps until it exits.
type Context struct{ h C.handle }

// Open returns the device's context.
func (d Device) Open() (Context, error) {
	var h C.handle
	err := check("context creation", C.gg_cuDevicePrimaryCtxRetain(&h, d.id))
	return Context{h}, err
}

// Memory returns the device's free and total bytes.
func (c Context) Memory() (free, total int, err error) {
	var f, t C.size_t
	err = check("memory query", C.gg_cuMemGetInfo_v2(c.h, &f, &t))
	return int(f), int(t), err
}

// Alloc allocates device memory.
func (c Context) Alloc(bytes int) (uintptr, error) {
	var at C.address
	if err := check("allocation", C.gg_cuMemAlloc_v2(c.h, &at, C.size_t(bytes))); err != nil {
		return 0, fmt.Errorf("%w of %d bytes", err, bytes)
	}
	return uintptr(at), nil
}

// Free releases what Alloc gave, once all queued work is done.
func (c Context) Free(at uintptr) error {
	return errors.Join(c.Shared().Synchronize(), check("free", C.gg_cuMemFree_v2(c.h, C.address(at))))
}

// AllocPinned allocates page-locked host memory, which every device can address.
func (c Context) AllocPinned(bytes int) (uintptr, error) {
	const portable, mapped = 1, 2
	var at C.address
	if err := check("allocation of pinned memory", C.gg_cuMemHostAlloc(c.h, &at, C.size_t(bytes), portable|mapped)); err != nil {
		return 0, err
	}
	return uintptr(at), nil
}

// FreePinned releases what AllocPinned gave, once all queued work is done.
func (c Context) FreePinned(at uintptr) error {
	return errors.Join(c.Shared().Synchronize(), check("free", C.gg_cuMemFreeHost(c.h, C.address(at))))
}

// Upload copies from the host after all queued work. The source may be reused on return.
func (c Context) Upload(to uintptr, from unsafe.Pointer, bytes int) error {
	return check("upload", C.gg_cuMemcpyHtoD_v2(c.h, C.address(to), from, C.size_t(bytes)))
}

// Download copies to the host after all queued work.
func (c Context) Download(to unsafe.Pointer, from uintptr, bytes int) error {
	return check("download", C.gg_cuMemcpyDtoH_v2(c.h, to, C.address(from), C.size_t(bytes)))
}

// Kernel is a function that a stream can launch.
type Kernel struct{ h C.handle }

// Module is a compiled image on a device.
type Module struct{ in, h C.handle }

// Load puts an image on the device for good.
func (c Context) Load(image []byte) (Module, error) {
	var h C.handle
	err := check("loading of kernels", C.gg_cuModuleLoadData(c.h, &h, unsafe.Pointer(&image[0])))
	return Module{c.h, h}, err
}

// Kernels finds the named kernels.
func (m Module) Kernels(names []string) (map[string]Kernel, error) {
	kernels := make(map[string]Kernel, len(names))
	for _, name := range names {
		var kernel C.handle
		symbol := C.CString(name)
		err := check("lookup of kernel "+name, C.gg_cuModuleGetFunction(m.in, &kernel, m.h, symbol))
		C.free(unsafe.Pointer(symbol))
		if err != nil {
			return nil, err
		}
		kernels[name] = Kernel{kernel}
	}
	return kernels, nil
}
