package ggml

import "github.com/ggml/ggml/internal/capi"

// TimeUs reads ggml's monotonic clock, in microseconds (ggml_time_us). The
// first call starts it (ggml_time_init).
func TimeUs() int64 { return capi.TimeUs() }

// TimeMs is [TimeUs] in milliseconds (ggml_time_ms).
func TimeMs() int64 { return TimeUs() / 1000 }

// Cycles returns the processor time that all threads of the process have used,
// in ticks of the C library's clock (ggml_cycles).
func Cycles() int64 { return capi.Cycles() }

// CyclesPerMs returns the ticks of [Cycles] in a millisecond (ggml_cycles_per_ms).
func CyclesPerMs() int64 { return capi.CyclesPerMs() }
