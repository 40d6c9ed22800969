package accel_test

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/cpu/accel"
)

// withSpareMemory runs f while the process can map only so many more bytes.
func withSpareMemory(t *testing.T, spare uint64, f func()) {
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	var pages uint64
	_, err = fmt.Sscan(string(statm), &pages)
	require.NoError(t, err)

	var old syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_AS, &old))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: pages*uint64(os.Getpagesize()) + spare, Max: old.Max}))
	defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_AS, &old)) }()
	f()
}

func TestNoMemoryForScratchIsAnError(t *testing.T) {
	if accel.Best() == accel.Portable {
		t.Skip("products need no scratch at the portable level")
	}
	const side = 256
	c, err := ggml.Init(20 << 20)
	require.NoError(t, err)
	defer c.Free()
	ones := c.NewTensor2D(ggml.TypeF32, side, side)
	require.NoError(t, ones.SetF32(slices.Repeat([]float32{1}, side*side)))
	product := c.MulMat(ones, ones)
	g, err := c.BuildForwardExpand(product)
	require.NoError(t, err)

	b, err := ggml.BackendCPUInit(ggml.Threads(160)) // each needs over half a megabyte
	require.NoError(t, err)
	defer b.Free()
	needsNoScratch, err := c.BuildForwardExpand(c.Sqr(c.NewTensor1D(ggml.TypeF32, 1<<21)))
	require.NoError(t, err)
	require.NoError(t, b.GraphCompute(needsNoScratch)) // starts the threads
	withSpareMemory(t, 70<<20, func() { err = b.GraphCompute(g) })
	require.ErrorIs(t, err, ggml.ErrNoMemory)
	require.NotContains(t, err.Error(), "threads")

	require.NoError(t, b.CPUSetNThreads(2))
	require.NoError(t, b.GraphCompute(g))
	got, err := product.GetF32()
	require.NoError(t, err)
	assert.Equal(t, slices.Repeat([]float32{side}, side*side), got)
}
