// Package gpu is where package ggml meets package cuda. Any program can import
// that one, so whatever it exported would have to be kept for good.
package gpu

import (
	"errors"
	"os"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/device/blascall"
)

// Options configures a backend. The zero value is the default.
type Options struct {
	TF32     bool // F32 products may round their inputs to TF32
	NoReplay bool // a graph that repeats is not captured as a CUDA graph
}

// Backend is what a GPU's backend offers beyond ggml's interface. Its calls must take turns.
type Backend interface {
	// Failure returns and clears the first failure of the backend's work, which ggml has
	// no way to report. It is complete only after the backend has been synchronized.
	Failure() error
	// Owns reports whether a buffer is in the memory of the backend's GPU.
	Owns(buffer capi.Buffer) bool
	// QueueBLAS queues a call on the backend's stream.
	QueueBLAS(call blascall.Call) error
}

// Driver reaches the GPUs of one kind.
type Driver struct {
	// Register adds them to ggml's registry on its first call, or says why there are none.
	Register func() error
	// Open starts a backend on one. Freeing the result releases it.
	Open func(index int, options Options) (capi.Backend, error)
	// Of returns the Backend behind one of ggml's, or nil if that is of another kind.
	Of func(capi.Backend) Backend
	// Index returns the number that Open knows a device by, or -1 if that is of another kind.
	Index func(capi.Device) int

	// SelfCheck compares a new backend with the CPU and frees it. It describes each kernel that
	// gave a wrong result. Package ggml, which can build graphs, supplies it for Open to call.
	SelfCheck func(capi.Backend) (mismatches []string, err error)
}

// ErrSelfCheck is in the chain of Open's error if the self-check did not pass.
var ErrSelfCheck = errors.New("did not pass its self-check")

// SelfCheckOff reports whether the user has asked for GPUs to be opened unchecked.
func SelfCheckOff() bool { return os.Getenv("GGML_CUDA_SELF_CHECK") == "off" }

// CUDA is set by importing package cuda.
var CUDA Driver
