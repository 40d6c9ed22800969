package blascall

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/cpu/accel"
)

// The root package checks small calls against float64. These are large enough to be shared among threads.
func TestThreadsAndLibrariesAgree(t *testing.T) {
	const long, short, step = 1500, 700, 1503
	random := rand.New(rand.NewPCG(1, 1))
	start := make([]float32, 3*step*long)
	for i := range start {
		start[i] = float32(random.IntN(5) - 2) // so that every order of summation is exact
	}
	memory := make([]float32, len(start))
	operand := func(i, step int, trans bool) Matrix {
		return Matrix{Addr: uintptr(unsafe.Pointer(&memory[i*len(start)/3])), Step: step, Trans: trans}
	}
	a, b, c := operand(0, step, false), operand(1, step, true), operand(2, step, false)
	x, y, z := operand(0, 1, false), operand(1, 1, false), operand(2, 1, false)
	library, _ := accel.CBLAS()

	for _, call := range []Call{
		{Routine: Gemm, M: long, N: 50, K: 20, A: a, B: b, C: c},
		{Routine: Gemm, M: 50, N: long, K: 20, A: a, B: b, C: c},
		{Routine: Gemv, M: long, N: 1, K: short, A: a, B: y, C: z},
		{Routine: Gemv, M: long, N: 1, K: short, A: b, B: x, C: z},
		{Routine: Ger, M: long, N: short, A: x, B: y, C: c},
		{Routine: Ger, M: short, N: long, A: x, B: y, C: c},
		{Routine: Swap, M: long * short, N: 1, B: y, C: operand(2, 2, false)},
		{Routine: Scal, M: long * short, N: 1, C: z},
		{Routine: Geam, M: short, N: long, A: a, B: b, C: c},
		{Routine: DgmmLeft, M: long, N: short, A: a, B: y, C: c},
		{Routine: DgmmRight, M: short, N: long, A: a, B: y, C: c},
	} {
		call.Alpha, call.Beta = 2, -1
		run := func(h Host) []float32 {
			copy(memory, start)
			h.Run(&call)
			return slices.Clone(memory)
		}
		want := run(Host{Threads: 1})
		require.False(t, slices.Equal(start, want), "%+v changed nothing", call)
		require.True(t, slices.Equal(want, run(Host{CBLAS: library, Threads: 3})), "%+v", call)
	}
}
