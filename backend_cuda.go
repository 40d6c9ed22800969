package ggml

import "github.com/ggml/ggml/internal/fault"

// registerCUDA adds our CUDA devices to ggml's registry, once, or says why there are none.
func registerCUDA() error { return fault.New(ErrNoDevice, "this build has no CUDA backend") }

// watchCUDA sets b.failure if b is one of our CUDA backends.
func (b *Backend) watchCUDA() {}
