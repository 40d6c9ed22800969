package accel

/*
#include "chain.h"
*/
import "C"

import "github.com/ggml/ggml/internal/abi"

// RunsChains reports whether Attach at this level gives a backend that fused nodes suit.
// At Portable, ggml's own elementwise kernels are as fast.
func RunsChains(level Level) bool {
	if level == Auto {
		level = Best()
	}
	return level > Portable && abi.Check() == nil
}

// CanLink reports whether a chain can compute the linked ggml's op, whose first parameter is given.
func CanLink(op, function int32) bool {
	return bool(C.gg_can_link(C.enum_ggml_op(op), C.int32_t(function)))
}
