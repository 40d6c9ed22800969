// Package customop holds the CPU kernels of the binding's own graph nodes:
// sparse products, dropout and the gradients of convolution. custom_op.h says
// what each node computes, for this and every other backend.
//
// A kernel's result does not depend on the number of threads.
package customop

/*
#cgo pkg-config: ../../../third_party/ggml/link.pc
#cgo CFLAGS: -O3 -Wall
#include "kernels.h"
*/
import "C"

import "unsafe"

// Func returns the ggml_custom_op_t that computes every kind of node.
func Func() unsafe.Pointer { return C.gg_custom_compute }
