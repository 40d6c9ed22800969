// Package accel makes ggml's CPU backend faster. It wraps the backend's
// compute slot (shadow.c) and runs the nodes that it has kernels for (plan.c)
// on ggml's own threads; every other node stays ggml's.
//
// A kernel (kernel.h) splits a node among the threads and calls inner loops
// (loops.h). Those are written once, over a float layer (simd.h) and an integer
// layer (simd_int.h), and compiled for each instruction level.
//
// The binding's own nodes (custom.h) have their kernels here too.
package accel

/*
#cgo pkg-config: ../../../third_party/ggml/link.pc
#cgo CFLAGS: -O2 -Wall
#cgo LDFLAGS: -lm
#cgo linux LDFLAGS: -ldl
#include "custom.h"
#include "shadow.h"
#include "weights.h"
*/
import "C"

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/ggml/ggml/internal/abi"
	"github.com/ggml/ggml/internal/base/fault"
	_ "github.com/ggml/ggml/third_party/ggml" // holds link.pc
)

// Level is a set of instructions that the kernels may use.
type Level int

// The levels. Each of Portable, AVX2 and AVX512 needs more of the processor than the one before.
const (
	Auto     Level = 0             // the highest level that the processor has
	Portable Level = C.GG_PORTABLE // the compiler's generic vectors, and a CBLAS if there is one
	AVX2     Level = C.GG_AVX2     // with FMA
	AVX512   Level = C.GG_AVX512   // F, BW, DQ, VL and VNNI
)

func (l Level) String() string {
	if l < Auto || l > AVX512 {
		return fmt.Sprintf("Level(%d)", int(l))
	}
	return [...]string{"auto", "portable", "AVX2", "AVX-512"}[l]
}

// Best returns the level that Auto stands for. No other file asks the processor what it has.
func Best() Level {
	x := &cpu.X86
	switch {
	case unsafe.Sizeof(uintptr(0)) < 8 || !x.HasAVX2 || !x.HasFMA:
		return Portable
	case x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL && x.HasAVX512VNNI:
		return AVX512
	default:
		return AVX2
	}
}

// At level AVX512, products of BF16 use this extension where there is one.
func init() { C.gg_has_bf16_products = C.bool(cpu.X86.HasAVX512BF16) }

// Attach accelerates a ggml_backend_t of ggml's CPU device until it is freed.
// After an error the backend works as before.
func Attach(backend unsafe.Pointer, level Level) error {
	if level == Auto {
		level = Best()
	}
	if level < Portable || level > Best() {
		return fault.New(fault.ErrUnsupported, "this processor runs the accelerator up to level %v, not %v", Best(), level)
	}
	if err := abi.Check(); err != nil {
		return err
	}
	if level == Portable {
		_, _ = CBLAS() // without one, products stay ggml's
	}
	switch C.gg_attach(C.ggml_backend_t(backend), C.enum_gg_level(level)) {
	case C.GG_NOT_PLAIN_CPU:
		return fault.New(fault.ErrUnsupported, "the accelerator needs an unchanged CPU backend of ggml")
	case C.GG_ATTACH_NO_MEMORY:
		return fault.New(fault.ErrNoMemory, "no memory for the accelerator")
	}
	return nil
}

// Info says what Attach does at level Auto.
type Info struct {
	Level     Level
	Off       error    // why Attach would fail, or nil
	CBLAS     string   // the library's path, or empty
	CBLASOff  error    // why CBLAS is empty
	FastPaths []string // the families of ops that do not run on ggml's kernels
}

// Status reports on the accelerator. ggml's CPU backend must be loaded.
func Status() Info {
	info := Info{Level: Best(), Off: abi.Check()}
	blas, err := CBLAS()
	if info.CBLASOff = err; err == nil {
		info.CBLAS = blas.Path
	}
	switch {
	case info.Off != nil:
	case info.Level > Portable:
		info.FastPaths = vectorPaths()
	case err == nil:
		info.FastPaths = []string{"F32 matrix products (CBLAS)", windowPaths, "long sums"}
	default:
		info.FastPaths = []string{windowPaths, "long sums"}
	}
	return info
}

const windowPaths = "convolution, pooling and resizing"

func vectorPaths() []string {
	return []string{
		"F32 matrix products",
		"F16, BF16 and quantized products, experts and row lookups",
		"attention",
		windowPaths,
		"activations, elementwise arithmetic and their fusion",
		"rotary embeddings, LSTM and GRU",
		"softmax, cross-entropy, norms, sums and argmax",
		"optimizer steps",
		"transposing and converting copies",
	}
}

// CustomFunc returns the ggml_custom_op_t that computes every node of custom_op.h.
func CustomFunc() unsafe.Pointer { return C.gg_custom_compute }
