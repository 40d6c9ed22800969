package capi

// #include <ggml.h>
import "C"

import "sync"

var startClock = sync.OnceFunc(func() { C.ggml_time_init() })

// TimeUs reads ggml's monotonic clock, in microseconds.
func TimeUs() int64 {
	startClock()
	return int64(C.ggml_time_us())
}

// Cycles returns the processor time that the process has used, in ticks.
func Cycles() int64 { return int64(C.ggml_cycles()) }

// CyclesPerMs returns the ticks of Cycles in a millisecond.
func CyclesPerMs() int64 { return int64(C.ggml_cycles_per_ms()) }
