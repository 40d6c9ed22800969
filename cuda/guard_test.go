package cuda

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/cuda/internal/plan"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/device/gpu"
	"github.com/ggml/ggml/internal/test/gputest"
)

// Package ggml checks indices before a graph runs, so only a direct launch reaches the kernels' own guards.
func TestKernelsGuardTheirIndices(t *testing.T) {
	handle, err := openBackend(0, gpu.Options{})
	gputest.Require(t, err)
	defer handle.Free()
	b, ok := behind(handle).(*backend)
	require.True(t, ok)
	base, err := b.context.AllocPinned(5 * 4)
	require.NoError(t, err)
	defer func() { assert.NoError(t, b.context.FreePinned(base)) }()

	// The words are a neighbour, a table of one element, another neighbour, a row and an index.
	words := (*[5]int32)(unsafe.Add(nil, base))
	word := func(i uintptr, of capi.Type) kernels.Tensor {
		return kernels.Tensor{Addr: base + 4*i, Nb: [4]int64{4, 4, 4, 4}, Ne: [4]uint32{1, 1, 1, 1}, Type: of, Count: 1}
	}
	for _, kernel := range []string{"get_rows", "gather", "set_rows", "add_rows_in_order", "add_rows_atomically"} {
		for _, index := range []int32{-1, 1} {
			*words = [5]int32{7, 0, 7, 0x3f800000, index}
			step := plan.Step{Kernel: kernel, Blocks: [2]int{1, 1}, Threads: 32, Args: kernels.Args{
				Dst: word(1, capi.F32), Src: [5]kernels.Tensor{word(3, capi.F32), word(4, capi.I32)}, BadIndex: b.target.BadIndex,
			}}
			require.NoError(t, b.queue(b.stream, &step))
			handle.Synchronize()
			require.ErrorIs(t, b.Failure(), fault.ErrIndex, kernel)
			assert.Equal(t, []int32{7, 0, 7}, words[:3], kernel)
			handle.Synchronize()
			require.NoError(t, b.Failure())
		}
	}
}
