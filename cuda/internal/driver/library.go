// Package driver calls the CUDA driver, cuBLAS and NVRTC, which it opens at run
// time. Every call may come from any goroutine, and every status becomes an error.
package driver

/*
#cgo CFLAGS: -O2 -Wall
#cgo linux LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include "api.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
)

// The major versions of CUDA that api.h describes.
const (
	oldestMajor = 12
	newestMajor = 13
)

// Statuses of the driver.
const (
	statusOutOfMemory = 2
	statusNotReady    = 600
)

// ruinous lists the statuses after which CUDA serves a process no more: an uncorrectable
// memory error, and an illegal address, a timeout or any other exception in a kernel.
var ruinous = []C.int{214, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719}

// check turns the driver's status for a call into an error.
func check(call string, status C.int) error {
	if status == 0 {
		return nil
	}
	status = max(status, -status)
	text := "unknown error"
	var known *C.char
	if C.gg_cuGetErrorString(status, &known) == 0 {
		text = C.GoString(known)
	}
	switch {
	case status == statusOutOfMemory:
		return fault.New(fault.ErrNoMemory, "CUDA %s", call)
	case slices.Contains(ruinous, status):
		return fault.New(fault.ErrNoDevice, "CUDA %s: %s (status %d); the GPU and its memory are lost until the process ends", call, text, status)
	}
	return fmt.Errorf("CUDA %s: %s (status %d)", call, text, status)
}

// Lasting is sync.OnceValues for a step of starting up. It keeps a result, or
// ErrNoDevice. After any other error, such as a lack of memory, the next call tries again.
func Lasting[T any](f func() (T, error)) func() (T, error) {
	var turn sync.Mutex
	var settled atomic.Bool
	var value T
	var kept error
	return func() (T, error) {
		if settled.Load() {
			return value, kept
		}
		turn.Lock()
		defer turn.Unlock()
		if !settled.Load() {
			value, kept = f()
			settled.Store(kept == nil || errors.Is(kept, fault.ErrNoDevice))
		}
		return value, kept
	}
}

// library is a shared library and the way to bind its calls.
type library struct {
	what string
	bind func(unsafe.Pointer) *C.char
}

// open binds the first of paths that loads, and returns that path.
func (l library) open(paths []string) (string, error) {
	for _, path := range paths {
		if opened := dlopen(path); opened != nil {
			if missing := l.bind(opened); missing != nil {
				return "", fault.New(fault.ErrNoDevice, "%s lacks %s; CUDA %d or later is needed", path, C.GoString(missing), oldestMajor)
			}
			return path, nil
		}
	}
	return "", fault.New(fault.ErrNoDevice, "cannot load %s; tried %s", l.what, strings.Join(paths, ", "))
}

func dlopen(path string) unsafe.Pointer {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	return C.dlopen(name, C.RTLD_NOW|C.RTLD_LOCAL)
}

// toolkitPaths lists where a library of the toolkit may be, for each group of major versions in turn:
// under CUDA_PATH, on the loader's path, then in the toolkit's usual place.
func toolkitPaths(name string, majors [][]int) []string {
	dirs := []string{"", "/usr/local/cuda/lib64"}
	if root := os.Getenv("CUDA_PATH"); root != "" {
		dirs = append([]string{filepath.Join(root, "lib64"), filepath.Join(root, "lib")}, dirs...)
	}
	var paths []string
	for _, equallyGood := range majors {
		for _, dir := range dirs {
			for _, major := range equallyGood {
				paths = append(paths, filepath.Join(dir, fmt.Sprintf("%s.so.%d", name, major)))
			}
		}
	}
	return paths
}

// majorsFor returns the versions of the toolkit that a driver runs, in groups, those that know all the devices first.
func majorsFor(driverVersion int, devices []Device) [][]int {
	const oldestArchOfNewest = 75
	switch {
	case driverVersion/1000 < newestMajor:
		return [][]int{{oldestMajor}}
	case slices.ContainsFunc(devices, func(d Device) bool { return d.Arch < oldestArchOfNewest }):
		return [][]int{{oldestMajor}, {newestMajor}}
	}
	return [][]int{{newestMajor, oldestMajor}}
}

// toolkitMajors is majorsFor this machine. Without a driver any version will do, for compiling alone.
func toolkitMajors() [][]int {
	version, err := loadDriver()
	if err != nil {
		return majorsFor(newestMajor*1000, nil)
	}
	devices, _ := listDevices()
	return majorsFor(version, devices)
}

// loadDriver starts the driver and returns the newest version of CUDA that it runs, such as 12080 for 12.8.
var loadDriver = Lasting(func() (int, error) {
	driver := library{"the NVIDIA driver", func(l unsafe.Pointer) *C.char { return C.gg_bind_driver(l) }}
	if _, err := driver.open([]string{"libcuda.so.1"}); err != nil {
		return 0, err
	}
	var version C.int
	err := check("init", C.gg_cuInit(0))
	if err == nil {
		err = check("version query", C.gg_cuDriverGetVersion(&version))
	}
	switch major := version / 1000; {
	case errors.Is(err, fault.ErrNoMemory):
		return 0, err
	case err != nil:
		return 0, fault.New(fault.ErrNoDevice, "%v", err)
	case major < oldestMajor:
		return 0, fault.New(fault.ErrNoDevice, "the NVIDIA driver runs CUDA %d; %d or later is needed", major, oldestMajor)
	}
	return int(version), nil
})

// loadBLAS opens cuBLAS and returns its path.
var loadBLAS = Lasting(func() (string, error) {
	cublas := library{"cuBLAS (install it, or set CUDA_PATH)", func(l unsafe.Pointer) *C.char { return C.gg_bind_cublas(l) }}
	return cublas.open(toolkitPaths("libcublas", toolkitMajors()))
})
