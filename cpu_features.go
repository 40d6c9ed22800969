package ggml

import (
	"strconv"
	"strings"

	"github.com/ggml/ggml/internal/capi"
)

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
