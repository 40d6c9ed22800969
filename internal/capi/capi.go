// Package capi is the thin cgo layer over ggml's C API. It trusts its callers:
// validation, lifetimes and locking belong to the root package.
package capi

/*
#cgo pkg-config: ../../third_party/ggml/link.pc
#cgo CFLAGS: -O2 -Wall
#cgo linux LDFLAGS: -ldl
#include "guard.h"
*/
import "C"

import (
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
)

func init() { C.gg_guard_install() }

// aborted turns an assertion caught by gg_guarded into an error of the given kind.
func aborted(kind error, a *C.struct_gg_abort) error {
	if a.out_of_memory {
		return fault.New(fault.ErrNoMemory, "ggml could not allocate its own records")
	}
	message := C.GoString(&a.message[0])
	if where, what, ok := strings.Cut(message, ": "); ok {
		message = what + " (" + where[strings.LastIndexByte(where, '/')+1:] + ")"
	}
	return fault.New(kind, "ggml refused: %s", message)
}
