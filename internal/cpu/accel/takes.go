package accel

/*
#include "kernel.h"
*/
import "C"

import "unsafe"

// Takes reports whether the accelerator, at its best level, has a kernel for a node, which is a ggml_tensor.
func Takes(node unsafe.Pointer) bool {
	return C.gg_plan_node((*C.struct_ggml_tensor)(node), C.enum_gg_level(Best())).kernel != nil
}
