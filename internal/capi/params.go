package capi

/*
#include "program.h"
*/
import "C"

import "unsafe"

// SetParams replaces the op parameters of a step.
func (p Program) SetParams(step int, params *[16]int32) {
	*(*[16]int32)(unsafe.Pointer(&C.gg_program_tensor(p.p, C.int(step)).op_params)) = *params
}
