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
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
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
)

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
	if status == statusOutOfMemory {
		return fault.New(fault.ErrNoMemory, "CUDA %s", call)
	}
	return fmt.Errorf("CUDA %s: %s (status %d)", call, text, status)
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

// toolkitPaths lists where a library of the toolkit may be, up to a major version:
// under CUDA_PATH, on the loader's path, then in the toolkit's usual place.
func toolkitPaths(name string, major int) []string {
	dirs := []string{"", "/usr/local/cuda/lib64"}
	if root := os.Getenv("CUDA_PATH"); root != "" {
		dirs = append([]string{filepath.Join(root, "lib64"), filepath.Join(root, "lib")}, dirs...)
	}
	var paths []string
	for _, dir := range dirs {
		for v := min(major, newestMajor); v >= oldestMajor; v-- {
			paths = append(paths, filepath.Join(dir, fmt.Sprintf("%s.so.%d", name, v)))
		}
	}
	return paths
}

// loadDriver starts the driver and returns the newest major version of CUDA that it runs.
var loadDriver = sync.OnceValues(func() (int, error) {
	driver := library{"the NVIDIA driver", func(l unsafe.Pointer) *C.char { return C.gg_bind_driver(l) }}
	if _, err := driver.open([]string{"libcuda.so.1"}); err != nil {
		return 0, err
	}
	var version C.int
	err := check("init", C.gg_cuInit(0))
	if err == nil {
		err = check("version query", C.gg_cuDriverGetVersion(&version))
	}
	if err != nil {
		return 0, fault.New(fault.ErrNoDevice, "%v", err)
	}
	major := int(version) / 1000
	if major < oldestMajor {
		return 0, fault.New(fault.ErrNoDevice, "the NVIDIA driver runs CUDA %d; %d or later is needed", major, oldestMajor)
	}
	return major, nil
})

var loadAll = sync.OnceValue(func() error {
	major, err := loadDriver()
	if err != nil {
		return err
	}
	cublas := library{"cuBLAS (install it, or set CUDA_PATH)", func(l unsafe.Pointer) *C.char { return C.gg_bind_cublas(l) }}
	if _, err := cublas.open(toolkitPaths("libcublas", major)); err != nil {
		return err
	}
	_, err = LoadCompiler()
	return err
})
