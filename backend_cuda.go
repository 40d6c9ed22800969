package ggml

import (
	_ "github.com/ggml/ggml/cuda" // sets gpu.CUDA
	"github.com/ggml/ggml/internal/device/gpu"
)

// CUDAOption configures [BackendCUDAInit].
type CUDAOption func(*cudaConfig)

type cudaConfig struct{ gpu.Options }

// TF32 lets F32 matrix products round their inputs to 10 bits of mantissa and use tensor cores.
func TF32() CUDAOption { return func(c *cudaConfig) { c.TF32 = true } }

// NoCUDAGraphs launches every kernel by itself, where a graph that repeats would be replayed as one CUDA graph.
func NoCUDAGraphs() CUDAOption { return func(c *cudaConfig) { c.NoReplay = true } }

// BackendCUDAInit returns a backend on an NVIDIA GPU, counting from 0. It is
// cuRious's cublas.context with a stream of its own. The driver, cuBLAS and NVRTC
// are opened now; if one of them or the GPU is missing, the error is ErrNoDevice
// and names it. The first call on a machine compiles the kernels, which takes a few seconds.
func BackendCUDAInit(device int, opts ...CUDAOption) (*Backend, error) {
	backend, err := gpu.CUDA.Open(device, configure(cudaConfig{}, opts).Options)
	if err != nil {
		return nil, newError(err)
	}
	return newBackend(backend), nil
}
