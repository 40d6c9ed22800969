package ggml

import (
	"context"
	"runtime"
	"strconv"
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/accel"
	"github.com/ggml/ggml/internal/cpu/threads"
	"github.com/ggml/ggml/internal/program"
)

// Accel chooses the kernels with which a CPU backend replaces ggml's slower ones.
type Accel int

// The choices for [Accelerator]. Forcing an instruction level is for tests and benchmarks.
const (
	AccelAuto     Accel = iota // the best that the processor has; the default
	AccelOff                   // only ggml's own kernels, and portable ones for the ops that it lacks
	AccelPortable              // no processor-specific code of this package
	AccelAVX2
	AccelAVX512
)

var accelLevels = map[Accel]accel.Level{
	AccelAuto:     accel.Auto,
	AccelPortable: accel.Portable,
	AccelAVX2:     accel.AVX2,
	AccelAVX512:   accel.AVX512,
}

// CPUOption configures [BackendCPUInit].
type CPUOption func(*cpuConfig)

type cpuConfig struct {
	accel   Accel
	threads *int
}

// Threads fixes the number of threads, from 1 to 512. Small graphs use one regardless.
// Without it, a backend uses up to [GetNThreads]: fewer while other work holds the processors.
func Threads(n int) CPUOption { return func(c *cpuConfig) { c.threads = &n } }

// Accelerator chooses the kernels. A level that the processor lacks is ErrUnsupported.
func Accelerator(a Accel) CPUOption { return func(c *cpuConfig) { c.accel = a } }

// BackendCPUInit returns a backend on the host's processors (ggml_backend_cpu_init).
func BackendCPUInit(opts ...CPUOption) (*Backend, error) {
	b, err := newCPUBackend(configure(cpuConfig{}, opts))
	return b, newError(err)
}

func newCPUBackend(config cpuConfig) (*Backend, error) {
	if err := capi.Load(); err != nil {
		return nil, err
	}
	backend, err := capi.CPUDevice().Init("")
	if err != nil {
		return nil, err
	}
	b := newBackend(backend)
	if err = b.accelerate(config.accel); err == nil && config.threads != nil {
		err = b.setThreads(*config.threads)
	}
	if err != nil {
		b.Free()
		return nil, err
	}
	return b, nil
}

func (b *Backend) accelerate(choice Accel) error {
	if choice == AccelOff {
		return nil
	}
	level, ok := accelLevels[choice]
	if !ok {
		return fault.New(ErrUnsupported, "there is no accelerator level %d", choice)
	}
	err := accel.Attach(b.backend.Pointer(), level)
	if err == nil {
		b.target = cpuTarget(choice)
	}
	if err != nil && choice == AccelAuto {
		capi.Logger().Warn("the CPU accelerator is off", "cause", err)
		return nil
	}
	return err
}

// cpuTarget returns what a CPU backend runs once the chosen accelerator is attached.
func cpuTarget(choice Accel) program.Target {
	return program.Target{Chains: accel.RunsChains(accelLevels[choice]), Accelerated: true}
}

// CPUSetNThreads fixes the number of threads of a CPU backend, as [Threads] does
// (ggml_backend_cpu_set_n_threads).
func (b *Backend) CPUSetNThreads(n int) error { return newError(b.setThreads(n)) }

func (b *Backend) setThreads(n int) error {
	if err := b.check(); err != nil {
		return err
	}
	if !b.backend.IsCPU() {
		return fault.New(ErrUnsupported, "%s is not a CPU backend", b.name)
	}
	if err := checkThreads(n); err != nil {
		return err
	}
	b.threads.Store(int64(n))
	return nil
}

// teamSize returns the number of threads for a graph.
func (b *Backend) teamSize(heavy bool) int {
	if !heavy {
		return 1
	}
	if n := b.threads.Load(); n > 0 {
		return int(n)
	}
	return threads.Available(GetNThreads())
}

// spareCPUs holds the idle backends of Context.GraphCompute, with their work buffers.
var spareCPUs = make(chan *Backend, runtime.GOMAXPROCS(0))

// GraphCompute runs g, whose tensors must be in host memory, on the CPU (ggml_graph_compute).
func (c *Context) GraphCompute(g *Graph) error {
	return newError(c.compute(context.Background(), g, 0))
}

// GraphComputeContext is [Context.GraphCompute], but stops between nodes once ctx is done.
func (c *Context) GraphComputeContext(ctx context.Context, g *Graph) error {
	if ctx == nil {
		return newError(errNil("context.Context"))
	}
	return newError(c.compute(ctx, g, 0))
}

// GraphComputeWithCtx is [Context.GraphCompute] on nThreads threads, or on
// [GetNThreads] if that is 0 (ggml_graph_compute_with_ctx). It takes no memory from the context.
func (c *Context) GraphComputeWithCtx(g *Graph, nThreads int) error {
	if nThreads != 0 {
		if err := checkThreads(nThreads); err != nil {
			return newError(err)
		}
	}
	return newError(c.compute(context.Background(), g, nThreads))
}

func (c *Context) compute(ctx context.Context, g *Graph, nThreads int) (err error) {
	if err := c.check(); err != nil {
		return err
	}
	var b *Backend
	select {
	case b = <-spareCPUs:
	default:
		if b, err = newCPUBackend(cpuConfig{}); err != nil {
			return err
		}
	}
	b.threads.Store(int64(nThreads))
	err = b.compute(ctx, g, true)
	select {
	case spareCPUs <- b:
	default:
		b.Free()
	}
	return err
}

// CPUFeatureSet lists the instruction sets that ggml's own CPU kernels use.
// That depends on how ggml was built, and may be less than the processor has:
// the accelerator (see [Accelerator]) makes its own choice. Each field answers
// the ggmlR function of its name, as AVX2 does ggml_cpu_has_avx2.
type CPUFeatureSet struct {
	// x86
	SSE3, SSSE3, AVX, AVXVNNI, AVX2, BMI2, F16C, FMA    bool
	AVX512, AVX512VBMI, AVX512VNNI, AVX512BF16, AMXInt8 bool

	// Arm
	NEON, ARMFMA, FP16VA, DotProd, MatMulInt8, SVE, SME bool
	SVECnt                                              int // bytes in an SVE vector

	// RISC-V, POWER, IBM Z and WebAssembly
	RISCVV, VSX, VXE, WASMSIMD bool
	RVVVLen                    int // bytes in a RISC-V vector

	Llamafile bool // llamafile's matrix products are built in
}

type cpuFlag struct {
	name string // in ggml's registry
	set  *bool
}

func (f *CPUFeatureSet) flags() []cpuFlag {
	return []cpuFlag{
		{"SSE3", &f.SSE3}, {"SSSE3", &f.SSSE3}, {"AVX", &f.AVX}, {"AVX_VNNI", &f.AVXVNNI},
		{"AVX2", &f.AVX2}, {"BMI2", &f.BMI2}, {"F16C", &f.F16C}, {"FMA", &f.FMA},
		{"AVX512", &f.AVX512}, {"AVX512_VBMI", &f.AVX512VBMI}, {"AVX512_VNNI", &f.AVX512VNNI},
		{"AVX512_BF16", &f.AVX512BF16}, {"AMX_INT8", &f.AMXInt8},
		{"NEON", &f.NEON}, {"ARM_FMA", &f.ARMFMA}, {"FP16_VA", &f.FP16VA}, {"DOTPROD", &f.DotProd},
		{"MATMUL_INT8", &f.MatMulInt8}, {"SVE", &f.SVE}, {"SME", &f.SME},
		{"RISCV_V", &f.RISCVV}, {"VSX", &f.VSX}, {"VXE", &f.VXE}, {"WASM_SIMD", &f.WASMSIMD},
		{"LLAMAFILE", &f.Llamafile},
	}
}

// CPUFeatures returns the features of ggml's CPU backend, whether it is linked
// or loaded (ggml_cpu_features). If ggml is unusable there are none.
func CPUFeatures() CPUFeatureSet {
	if capi.Load() != nil {
		return CPUFeatureSet{}
	}
	return parseCPUFeatures(capi.CPUDevice().Reg().Features())
}

func parseCPUFeatures(reported map[string]string) (f CPUFeatureSet) {
	for _, flag := range f.flags() {
		_, *flag.set = reported[flag.name]
	}
	f.SVECnt, _ = strconv.Atoi(reported["SVE_CNT"]) // absent is 0
	f.RVVVLen, _ = strconv.Atoi(reported["RVV_VLEN"])
	return f
}

// String returns ggml's names for the features that are on, such as "SSE3 AVX AVX2", or "none".
func (f CPUFeatureSet) String() string {
	var names []string
	for _, flag := range f.flags() {
		if *flag.set {
			names = append(names, flag.name)
		}
	}
	if names == nil {
		return "none"
	}
	return strings.Join(names, " ")
}
