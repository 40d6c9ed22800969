package ggml

import (
	"log/slog"
	"runtime"
	"sync/atomic"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// Version returns the version of the ggml library in use (ggml_version).
func Version() string { return capi.Version() }

// LibraryPath returns the file from which ggml was loaded.
func LibraryPath() string { return capi.LibraryPath() }

// SetLogger sends the messages of ggml, which has one log for the whole
// process, to l (ggml_log_set_r). With nil they are dropped, as they are at the
// start (ggml_log_set_default). This package's own warnings go to l too, or with
// nil to [slog.Default]. The logger must not call this package.
func SetLogger(l *slog.Logger) { capi.SetLogger(l) }

var defaultThreads atomic.Int64

// SetNThreads sets the number of threads of [Context.GraphCompute] and of CPU
// backends that have no count of their own (ggml_set_n_threads,
// ggml_set_omp_threads). Until it is called they follow GOMAXPROCS.
func SetNThreads(n int) error {
	if err := checkThreads(n); err != nil {
		return newError(err)
	}
	defaultThreads.Store(int64(n))
	return nil
}

// GetNThreads returns the number of threads in use by default (ggml_get_n_threads).
func GetNThreads() int {
	if n := defaultThreads.Load(); n > 0 {
		return int(n)
	}
	return min(runtime.GOMAXPROCS(0), maxThreads)
}

const maxThreads = 512

func checkThreads(n int) error {
	if n < 1 || n > maxThreads {
		return fault.Invalid(ErrShape, "%d threads; the count must be from 1 to %d", n, maxThreads)
	}
	return nil
}

// configure applies the options that are not nil to the defaults.
func configure[C any, O ~func(*C)](defaults C, opts []O) C {
	for _, opt := range opts {
		if opt != nil {
			opt(&defaults)
		}
	}
	return defaults
}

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
