package driver

/*
#include <stdlib.h>
#include "api.h"
*/
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
)

// Compiler is NVRTC. It works without a driver or a GPU.
type Compiler struct {
	Version string
	Archs   []int // the compute capabilities that it knows, times ten, ascending
}

// LoadCompiler opens NVRTC.
func LoadCompiler() (*Compiler, error) { return loadCompiler() }

var loadCompiler = Lasting(func() (*Compiler, error) {
	nvrtc := library{"NVRTC (install it, or set CUDA_PATH)", func(l unsafe.Pointer) *C.char { return C.gg_bind_nvrtc(l) }}
	path, err := nvrtc.open(toolkitPaths("libnvrtc", toolkitMajors()))
	if err != nil {
		return nil, err
	}
	var major, minor, count C.int
	if err := errors.Join(checkNVRTC(C.gg_nvrtcVersion(&major, &minor)), checkNVRTC(C.gg_nvrtcGetNumSupportedArchs(&count))); err != nil {
		return nil, err
	}
	archs := make([]C.int, count)
	if err := checkNVRTC(C.gg_nvrtcGetSupportedArchs(unsafe.SliceData(archs))); err != nil {
		return nil, err
	}
	compiler := &Compiler{Version: fmt.Sprintf("%d.%d", major, minor)}
	for _, arch := range archs {
		compiler.Archs = append(compiler.Archs, int(arch))
	}
	// NVRTC opens its builtins by bare name, which fails off the loader's path unless they are already loaded.
	dlopen(filepath.Join(filepath.Dir(path), "libnvrtc-builtins.so."+compiler.Version))
	return compiler, nil
})

func checkNVRTC(status C.int) error {
	const outOfMemory = 1
	switch status {
	case 0:
		return nil
	case outOfMemory:
		return fault.New(fault.ErrNoMemory, "NVRTC")
	}
	return fmt.Errorf("NVRTC failed with status %d", status)
}

// Compile turns source into an image for a GPU of the given architecture: machine
// code if NVRTC knows it, and otherwise PTX, which the driver finishes.
func (c *Compiler) Compile(source string, arch int) (image []byte, err error) {
	at, native := slices.BinarySearch(c.Archs, arch)
	target := fmt.Sprintf("-arch=sm_%d", arch)
	if !native {
		if at == 0 {
			return nil, fault.New(fault.ErrNoDevice, "NVRTC %s does not support compute capability %d.%d", c.Version, arch/10, arch%10)
		}
		target = fmt.Sprintf("-arch=compute_%d", c.Archs[at-1])
	}
	text, option := C.CString(source), C.CString(target)
	defer C.free(unsafe.Pointer(text))
	defer C.free(unsafe.Pointer(option))

	var program C.handle
	if err := checkNVRTC(C.gg_nvrtcCreateProgram(&program, text, nil, 0, nil, nil)); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, checkNVRTC(C.gg_nvrtcDestroyProgram(&program))) }()

	if err := checkNVRTC(C.gg_nvrtcCompileProgram(program, 1, &option)); err != nil {
		log, _ := fetch(func(n *C.size_t) C.int { return C.gg_nvrtcGetProgramLogSize(program, n) },
			func(to unsafe.Pointer) C.int { return C.gg_nvrtcGetProgramLog(program, to) })
		return nil, fmt.Errorf("%w: %s", err, bytes.TrimRight(log, "\x00"))
	}
	if native {
		return fetch(func(n *C.size_t) C.int { return C.gg_nvrtcGetCUBINSize(program, n) },
			func(to unsafe.Pointer) C.int { return C.gg_nvrtcGetCUBIN(program, to) })
	}
	return fetch(func(n *C.size_t) C.int { return C.gg_nvrtcGetPTXSize(program, n) },
		func(to unsafe.Pointer) C.int { return C.gg_nvrtcGetPTX(program, to) })
}

// fetch reads one of a program's outputs.
func fetch(size func(*C.size_t) C.int, read func(unsafe.Pointer) C.int) ([]byte, error) {
	var n C.size_t
	if err := checkNVRTC(size(&n)); err != nil {
		return nil, err
	}
	output := make([]byte, n)
	return output, checkNVRTC(read(unsafe.Pointer(unsafe.SliceData(output))))
}
