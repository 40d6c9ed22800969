// Package kernels holds the CUDA source of the backend's own kernels, and the
// Go side of their parameters. The comment on each kernel says what it takes.
package kernels

import (
	"embed"
	"fmt"
	"regexp"
	"strings"
	"unsafe"

	"github.com/ggml/ggml/internal/capi"
)

//go:embed *.cu
var files embed.FS

// order lists the files so that each follows those it uses.
var order = []string{"common.cu", "elementwise.cu", "reduce.cu", "weights.cu", "attention.cu", "window.cu", "sparse.cu"}

// Tensor is an operand as a kernel sees it.
type Tensor struct {
	Addr  uintptr
	Nb    [4]int64
	Ne    [4]uint32
	Type  capi.Type
	Count uint32
}

// Args is the one parameter of every kernel but Deliver.
type Args struct {
	Dst      Tensor
	Src      [5]Tensor // a to e
	Ints     [8]int32
	Floats   [8]float32
	BadIndex uintptr
}

// Deliver names the kernel that takes a Parcel.
const Deliver = "deliver"

// Parcel is a small upload.
type Parcel struct {
	To    uintptr
	Count int64
	Bytes [ParcelBytes]byte
}

// Sizes that the kernels and their launches must agree on.
const (
	ParcelBytes   = 256
	AttendThreads = 128
	SpMMRun       = 128
	SDDMMRun      = 4
)

// The block formats that the kernels decode, by their numbers in GGUF.
const (
	Q4_0 capi.Type = 2
	Q8_0 capi.Type = 8
	Q4K  capi.Type = 12
	Q6K  capi.Type = 14
)

// Unary is a function of one element, which may take two more arguments s and t.
type Unary int32

// The unary functions.
const (
	Identity Unary = iota
	Affine         // x*s + t
	Relu
	Step
	Abs
	Sgn
	Neg
	Tanh
	Elu
	Sigmoid
	Gelu
	GeluQuick
	GeluErf
	Silu
	SiluSlope
	HardSwish
	HardSigmoid
	Exp
	Expm1
	Softplus
	Floor
	Ceil
	Round
	Trunc
	Sqr
	Sqrt
	Log
	Sin
	Cos
	Clamp     // to [s, t]
	LeakyRelu // with slope s
	OAIGate   // the two factors of SwiGLU-OAI, with alpha s and limit t
	OAILinear
)

// Binary is a function of two elements.
type Binary int32

// The binary functions.
const (
	Add Binary = iota
	Sub
	Mul
	Div
)

// constants declares the numbers above for the kernels.
func constants() string {
	return fmt.Sprintf(`
enum { TYPE_F32 = %d, TYPE_F16 = %d, TYPE_BF16 = %d, TYPE_I32 = %d, TYPE_Q4_0 = %d, TYPE_Q8_0 = %d, TYPE_Q4_K = %d, TYPE_Q6_K = %d };
enum { PARCEL_BYTES = %d, ATTEND_THREADS = %d, SPMM_RUN = %d, SDDMM_RUN = %d };
enum { BINARY_ADD, BINARY_SUB, BINARY_MUL, BINARY_DIV };
enum {
    UNARY_IDENTITY, UNARY_AFFINE, UNARY_RELU, UNARY_STEP, UNARY_ABS, UNARY_SGN, UNARY_NEG, UNARY_TANH, UNARY_ELU,
    UNARY_SIGMOID, UNARY_GELU, UNARY_GELU_QUICK, UNARY_GELU_ERF, UNARY_SILU, UNARY_SILU_SLOPE, UNARY_HARD_SWISH,
    UNARY_HARD_SIGMOID, UNARY_EXP, UNARY_EXPM1, UNARY_SOFTPLUS, UNARY_FLOOR, UNARY_CEIL, UNARY_ROUND, UNARY_TRUNC,
    UNARY_SQR, UNARY_SQRT, UNARY_LOG, UNARY_SIN, UNARY_COS, UNARY_CLAMP, UNARY_LEAKY_RELU, UNARY_OAI_GATE, UNARY_OAI_LINEAR,
};
`, capi.F32, capi.F16, capi.BF16, capi.I32, Q4_0, Q8_0, Q4K, Q6K, ParcelBytes, AttendThreads, SpMMRun, SDDMMRun)
}

// Source returns all the kernels as one translation unit. It compiles only if
// it agrees with this package on the sizes of the parameters.
func Source() string {
	var unit strings.Builder
	unit.WriteString(constants())
	for _, name := range order {
		text, _ := files.ReadFile(name) // a missing file leaves a kernel undefined, which the tests catch
		fmt.Fprintf(&unit, "#line 1 %q\n%s", name, text)
	}
	fmt.Fprintf(&unit, `static_assert(sizeof(Args) == %d && sizeof(Parcel) == %d && UNARY_OAI_LINEAR == %d, "out of step with kernels.go");`+"\n",
		unsafe.Sizeof(Args{}), unsafe.Sizeof(Parcel{}), OAILinear)
	return unit.String()
}

// Names lists the kernels that Source defines.
func Names() []string {
	names := []string{Deliver}
	for _, match := range regexp.MustCompile(`(?m)^KERNEL\((\w+)\)`).FindAllStringSubmatch(Source(), -1) {
		names = append(names, match[1])
	}
	return names
}
