// Package machine holds loops that do nothing but arithmetic or nothing but
// read memory, whose speed no real kernel can pass.
package machine

/*
#cgo CFLAGS: -O3 -Wall
#include "loops.h"
*/
import "C"

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// Package cpu obeys GODEBUG, as the library's kernels do.
func init() { C.machine_allow_avx512(C.bool(cpu.X86.HasAVX512F)) }

// VectorUnit names the vector instructions that the loops use.
func VectorUnit() string { return C.GoString(C.machine_vector_unit()) }

// MultiplyAdd does about so many floating-point operations, in registers, on the calling thread.
func MultiplyAdd(operations int) { C.machine_multiply_add(C.int64_t(operations)) }

// Read reads data once on the calling thread.
func Read(data []byte) { C.machine_read(unsafe.Pointer(unsafe.SliceData(data)), C.size_t(len(data))) }

// NewBlock returns memory that is the fastest to read: aligned, and in huge pages where there are any. It is never freed.
func NewBlock(size int) ([]byte, error) {
	block := C.machine_block(C.size_t(size))
	if block == nil {
		return nil, errors.New("out of memory")
	}
	return unsafe.Slice((*byte)(block), size), nil
}
