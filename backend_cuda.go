package ggml

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"

	_ "github.com/ggml/ggml/cuda" // sets gpu.CUDA
	"github.com/ggml/ggml/internal/capi"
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
// and names it. The first call on a machine compiles the kernels and compares each with
// the CPU, which takes a few seconds. If one differs, the error is ErrNoDevice and names it.
func BackendCUDAInit(device int, opts ...CUDAOption) (*Backend, error) {
	backend, err := gpu.CUDA.Open(device, configure(cudaConfig{}, opts).Options)
	if err != nil {
		return nil, newError(err)
	}
	return newBackend(backend), nil
}

func init() { gpu.CUDA.SelfCheck = selfCheck }

// selfCheck runs every probe on a GPU and on ggml's own CPU kernels.
func selfCheck(backend capi.Backend) (mismatches []string, err error) {
	device := newBackend(backend)
	defer device.Free()
	cpu, err := BackendCPUInit(Threads(1), Accelerator(AccelOff))
	if err != nil {
		return nil, err
	}
	defer cpu.Free()

	var sides [2]prober
	for i, b := range []*Backend{cpu, device} {
		c, err := Init(0, Dynamic(b))
		if err != nil {
			return nil, err
		}
		defer c.Free()
		sides[i] = prober{Context: c, backend: b}
	}
	for _, probe := range slices.Concat(kernelProbes(), blasProbes()) {
		var results [2][]byte
		var of Type
		for i := range sides {
			if results[i], of, err = sides[i].read(probe.build); err != nil {
				return mismatches, fmt.Errorf("%s: %w", probe.name, err)
			}
		}
		if difference := describeDifference(of, results[0], results[1]); difference != "" {
			mismatches = append(mismatches, probe.name+" "+difference)
		}
	}
	return mismatches, nil
}

// describeDifference returns "" if got is want, but for the rounding of F32.
func describeDifference(of Type, want, got []byte) string {
	if of != TypeF32 {
		if bytes.Equal(want, got) {
			return ""
		}
		return "gives other integers than the CPU"
	}
	const tolerance = 2e-3
	for i, v := range elementsOf[float32](want) {
		if u := elementsOf[float32](got)[i]; !(math.Abs(float64(u-v)) <= tolerance*(1+math.Abs(float64(v)))) {
			return fmt.Sprintf("gives %g for element %d, where the CPU gives %g", u, i, v)
		}
	}
	return ""
}

// probe is a small computation that exercises the named kernels.
type probe struct {
	name  string
	build func(*prober) *Tensor
}

// prober builds probes on one backend, with the same inputs as on any other.
type prober struct {
	*Context
	backend *Backend
	drawn   int
	err     error
}

func (p *prober) read(build func(*prober) *Tensor) ([]byte, Type, error) {
	t := build(p)
	if err := cmp.Or(p.err, t.Err()); err != nil {
		return nil, 0, err
	}
	data := make([]byte, t.desc.PackedSize())
	return data, t.Type(), t.GetData(data, 0)
}

func (p *prober) note(err error) { p.err = cmp.Or(p.err, err) }

// draw returns numbers from a sequence in [0, limit).
func (p *prober) draw(n, limit int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		p.drawn = (p.drawn*75 + 74) % 65537
		numbers[i] = p.drawn % limit
	}
	return numbers
}

// values returns sixteenths in [-2, 2), which F16 and TF32 hold exactly.
func (p *prober) values(n int) []float32 {
	values := make([]float32, n)
	for i, k := range p.draw(n, 64) {
		values[i] = float32(k-32) / 16
	}
	return values
}

func (p *prober) typed(of Type, ne ...int) *Tensor {
	t := p.NewTensor(of, len(ne), ne)
	data, err := QuantizeChunk(of, p.values(t.Nelements()), t.Nelements()/ne[0], ne[0])
	p.note(cmp.Or(err, t.SetData(data, 0)))
	return t
}

func (p *prober) f32(ne ...int) *Tensor { return p.typed(TypeF32, ne...) }

func (p *prober) indices(limit, n int) *Tensor {
	t, entries := p.NewTensor1D(TypeI32, n), make([]int32, n)
	for i, k := range p.draw(n, limit) {
		entries[i] = int32(k)
	}
	p.note(t.SetI32(entries))
	return t
}

// sparse returns a matrix of 3 by 400, whose rows are long enough to be summed in runs.
func (p *prober) sparse() *Sparse {
	const entries = 1500
	s, err := p.NewCOO(3, 400, p.draw(entries, 3), p.draw(entries, 400), p.values(entries))
	p.note(err)
	return s
}

// gradient returns that of a weighted sum of y.
func (p *prober) gradient(y, wrt *Tensor) *Tensor {
	shape := y.Shape()
	grads, err := p.Grad(p.Sum(p.Mul(y, p.f32(shape[:]...))), wrt)
	if p.note(err); err != nil {
		return nil
	}
	return grads[0]
}

// updated returns a parameter after one step of an optimizer.
func (p *prober) updated(newOptimizer func([]*Tensor, ...OptimizerOption) (*Optimizer, error)) *Tensor {
	w := p.f32(300)
	p.note(w.SetParam())
	_, err := p.Sum(p.Sqr(w)).Backward()
	p.note(err)
	optimizer, err := newOptimizer([]*Tensor{w}, LearningRate(0.25))
	if p.note(err); err == nil {
		p.note(optimizer.Step())
	}
	return w
}

// kernelProbes reach every kernel, with sizes that fill no whole number of warps. Those that others rely on come first.
func kernelProbes() []probe {
	decoded := func(of Type) probe {
		return probe{fmt.Sprint("kernel dequantize of ", of), func(p *prober) *Tensor { return p.Cast(p.typed(of, 256, 2), TypeF32) }}
	}
	products := func(suffix string, features int) []probe {
		return []probe{
			{"kernel spmm" + suffix + " or spmm_runs" + suffix, func(p *prober) *Tensor { return p.SpMM(p.sparse(), p.f32(features, 400)) }},
			{"kernel sddmm" + suffix, func(p *prober) *Tensor {
				s := p.sparse()
				return p.gradient(p.SpMM(s, p.f32(features, 400)), s.Values())
			}},
		}
	}
	return slices.Concat([]probe{
		{"kernel map1 or deliver", func(p *prober) *Tensor { return p.Tanh(p.Add(p.f32(7, 5), p.f32(7))) }},
		{"kernel map4", func(p *prober) *Tensor { return p.Relu(p.Mul(p.f32(100, 11), p.f32(100))) }},
		{"kernel copy", func(p *prober) *Tensor { return p.Cont(p.Transpose(p.f32(30, 11))) }},
		{"kernel arange", func(p *prober) *Tensor { return p.Arange(-3, 70, 0.25) }},
		{"kernel diag_mask", func(p *prober) *Tensor { return p.DiagMaskZero(p.f32(9, 9), 1) }},
		{"kernel dropout", func(p *prober) *Tensor { return p.Dropout(p.f32(300), p.indices(1000, 1), 0.5) }},
		{"kernel adamw", func(p *prober) *Tensor { return p.updated(NewAdam) }},
		{"kernel sgd", func(p *prober) *Tensor { return p.updated(NewSGD) }},

		{"kernel fold", func(p *prober) *Tensor { return p.SumRows(p.f32(300, 3)) }},
		{"kernel count_equal", func(p *prober) *Tensor { return p.CountEqual(p.indices(3, 100), p.indices(3, 100)) }},
		{"kernel argmax", func(p *prober) *Tensor { return p.Argmax(p.f32(300, 3)) }},
		{"kernel layer_norm", func(p *prober) *Tensor { return p.Norm(p.f32(300, 3), 1e-5) }},
		{"kernel rms_norm", func(p *prober) *Tensor { return p.RMSNorm(p.f32(300, 3), 1e-5) }},
		{"kernel l2_norm", func(p *prober) *Tensor { return p.L2Norm(p.f32(300, 3), 1e-5) }},
		{"kernel rms_norm_back", func(p *prober) *Tensor { return p.RMSNormBack(p.f32(300, 3), p.f32(300, 3), 1e-5) }},
		{"kernel soft_max", func(p *prober) *Tensor { return p.SoftMaxExt(p.f32(150, 3), nil, 4, 0) }},
		{"kernel soft_max_back", func(p *prober) *Tensor { return p.SoftMaxExtBack(p.f32(150, 3), p.f32(150, 3), 1, 0) }},
		{"kernel cross_entropy", func(p *prober) *Tensor { return p.CrossEntropyLoss(p.f32(10, 3), p.f32(10, 3)) }},

		decoded(TypeQ4_0), decoded(TypeQ8_0), decoded(TypeQ4_K), decoded(TypeQ6_K),
		{"kernel mat_vec", func(p *prober) *Tensor { return p.MulMat(p.typed(TypeF16, 140, 9), p.f32(140, 2)) }},
		{"kernel get_rows", func(p *prober) *Tensor { return p.GetRows(p.f32(30, 7), p.indices(7, 11)) }},
		{"kernel set_rows", func(p *prober) *Tensor { return p.SetRows(p.f32(30, 7), p.f32(30, 1), p.indices(7, 1)) }},
		{"kernel add_rows_in_order", func(p *prober) *Tensor { return p.GetRowsBack(p.f32(5, 40), p.indices(7, 40), p.f32(5, 7)) }},
		{"kernel add_rows_atomically", func(p *prober) *Tensor {
			const many = 1<<16 + 1
			return p.GetRowsBack(p.f32(1, many), p.indices(7, many), p.f32(1, 7))
		}},

		{"kernel rope", func(p *prober) *Tensor { return p.Rope(p.f32(16, 3, 7), p.indices(20, 7), 16, RopeTypeNeox) }},
		{"kernel attend", func(p *prober) *Tensor {
			return p.FlashAttnExt(p.f32(8, 2), p.f32(8, 150), p.f32(8, 150), nil, 1, 0, 0)
		}},

		{"kernel unfold", func(p *prober) *Tensor {
			return p.Im2col(p.f32(3, 2, 2), p.f32(7, 5, 2), 1, 1, 1, 0, 1, 1, true, TypeF32)
		}},
		{"kernel refold", func(p *prober) *Tensor {
			x := p.f32(7, 5, 2)
			return p.gradient(p.Im2col(p.f32(3, 2, 2), x, 1, 1, 1, 0, 1, 1, true, TypeF32), x)
		}},
		{"kernel max_pool", func(p *prober) *Tensor { return p.Pool2D(p.f32(9, 7, 2), OpPoolMax, 2, 2, 2, 2, 0, 0) }},
		{"kernel mean_pool", func(p *prober) *Tensor { return p.Pool2D(p.f32(9, 7, 2), OpPoolAvg, 2, 2, 2, 2, 0, 0) }},
		{"kernel pool_back", func(p *prober) *Tensor {
			x := p.f32(9, 7, 2)
			return p.gradient(p.Pool2D(x, OpPoolMax, 2, 2, 2, 2, 0, 0), x)
		}},

		{"kernel csr_rows, csr_scatter or gather", func(p *prober) *Tensor { return p.sparse().Transpose().ToDense() }},
		{"kernel csr_sample", func(p *prober) *Tensor {
			s := p.sparse()
			return p.gradient(s.ToDense(), s.Values())
		}},
	}, products("1", 3), products("4", 8))
}

func blasProbes() []probe {
	return []probe{
		{"cuBLAS sgemm", func(p *prober) *Tensor {
			out := p.f32(7, 5)
			p.note(p.backend.Sgemm(2, Trans(p.f32(9, 7)), p.f32(9, 5), 0.5, out))
			return out
		}},
		{"cuBLAS sgemv", func(p *prober) *Tensor {
			y := p.f32(7)
			p.note(p.backend.Sgemv(2, p.f32(7, 9), p.f32(9), 0.5, y))
			return y
		}},
		{"cuBLAS sger", func(p *prober) *Tensor {
			a := p.f32(7, 9)
			p.note(p.backend.Sger(2, p.f32(7), p.f32(9), a))
			return a
		}},
		{"cuBLAS batched gemm", func(p *prober) *Tensor { return p.MulMat(p.typed(TypeF16, 16, 7, 2), p.f32(16, 11, 2)) }},
	}
}
