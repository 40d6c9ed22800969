// Package abi holds the C headers that several packages include. Each of those
// imports this one, so that [HeaderHash] rebuilds it when a header changes.
//
// custom_op.h specifies the binding's own nodes. abi.h declares the layout of
// ggml's private backend tables, and [Check] that the loaded ggml really has it:
// the CPU accelerator and the CUDA backend stay off when it does not.
package abi

//go:generate go run ../gen/headerhash

/*
#cgo pkg-config: ../../third_party/ggml/link.pc
#cgo CFLAGS: -O2 -Wall
#include "abi.h"

// Names the first kind of object that differs from abi.h, or returns NULL.
const char * gg_abi_mismatch(ggml_backend_dev_t cpu);
*/
import "C"

import (
	"fmt"
	"sync"

	"github.com/ggml/ggml/internal/base/fault"
)

// The releases 0.N whose tables abi.h is known to describe.
const (
	oldestMinor = 12
	newestMinor = 21
)

var verdict = sync.OnceValue(func() error {
	version := C.GoString(C.ggml_version())
	if err := checkVersion(version); err != nil {
		return err
	}
	cpu := C.ggml_backend_dev_by_type(C.GGML_BACKEND_DEVICE_TYPE_CPU)
	if cpu == nil {
		return fault.New(fault.ErrNoDevice, "ggml %s has no CPU backend loaded", version)
	}
	if what := C.gg_abi_mismatch(cpu); what != nil {
		return fault.New(fault.ErrUnsupported, "ggml %s does not lay out its %s as this program expects; rebuild against the installed ggml",
			version, C.GoString(what))
	}
	return nil
})

// Check says why abi.h must not be used with the loaded ggml, or returns nil.
// The first call decides, so ggml's CPU backend must be loaded by then.
func Check() error { return verdict() }

func checkVersion(version string) error {
	var minor int
	if _, err := fmt.Sscanf(version, "0.%d", &minor); err != nil || minor < oldestMinor || minor > newestMinor {
		return fault.New(fault.ErrUnsupported, "the backend tables of ggml %s are unknown; 0.%d to 0.%d are supported",
			version, oldestMinor, newestMinor)
	}
	return nil
}
