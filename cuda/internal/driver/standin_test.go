package driver

import (
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/device/blascall"
	"github.com/ggml/ggml/internal/test/gputest"
)

// These tests make mistakes on purpose, to show that the stand-in would catch the backend making them.

const faultyKernels = `
#define KERNEL(name) extern "C" __global__ void name(float * const x)
struct __align__(16) Four { float v[4]; };

KERNEL(sound) { x[threadIdx.x] += 1; }
KERNEL(no_tail_guard) { x[threadIdx.x + 1] = 1; }
KERNEL(no_barrier) {
    __shared__ float passed[64];
    passed[threadIdx.x] = threadIdx.x;
    x[threadIdx.x]      = passed[63 - threadIdx.x];
}
KERNEL(divergent_barrier) { if (threadIdx.x < 40) __syncthreads(); }
KERNEL(partial_shuffle) { if (threadIdx.x < 40) x[threadIdx.x] = __shfl_xor_sync(~0u, 1.f, 1); }
KERNEL(misaligned) { if (threadIdx.x == 0) *(Four *) (x + 8) = *(Four *) (x + 1); }
`

// bench is a stream on the stand-in, with 64 floats of memory for the faulty kernels.
type bench struct {
	*testing.T
	Context
	standIn gputest.StandIn
	stream  Stream
	module  Module
	floats  uintptr
}

func newBench(t *testing.T) bench {
	b := bench{T: t, standIn: gputest.RequireStandIn(t), Context: openContext(t, 0)}
	b.stream, b.floats = owned(t, Stream.Destroy)(b.NewStream()), owned(t, b.Free)(b.Alloc(64*4))
	image, err := compiler(t).Compile(faultyKernels, 90)
	require.NoError(t, err)
	b.module, err = b.Load(image)
	require.NoError(t, err)
	return b
}

func (b bench) launch(s Stream, name string, blocks [2]int, at uintptr) error {
	kernels, err := b.module.Kernels([]string{name})
	require.NoError(b, err)
	return s.Launch(kernels[name], blocks, 64, unsafe.Pointer(&at))
}

// caught waits for the stream, and requires the stand-in to have seen a rule broken.
func (b bench) caught(rule string) {
	b.Helper()
	if err := b.stream.Synchronize(); err != nil {
		assert.ErrorIs(b, err, fault.ErrNoDevice)
	}
	b.standIn.Repair()
	assert.Contains(b, strings.Join(b.standIn.Broken(), "\n"), rule)
}

var oneBlock = [2]int{1, 1}

func TestStandInCatchesFaultyKernels(t *testing.T) {
	b := newBench(t)
	for kernel, rule := range map[string]string{
		"no_tail_guard":     "out of bounds",
		"no_barrier":        "a race between threads",
		"divergent_barrier": "a barrier that only some threads reach",
		"partial_shuffle":   "without the whole warp",
		"misaligned":        "misaligned",
	} {
		require.NoError(t, b.launch(b.stream, kernel, oneBlock, b.floats))
		b.caught(rule)
	}
	require.NoError(t, b.launch(b.stream, "sound", [2]int{2, 1}, b.floats))
	b.caught("a race between blocks")
	require.Error(t, b.launch(b.stream, "sound", [2]int{1, 1 << 16}, b.floats))
	b.caught("65536 blocks")
}

func TestStandInCatchesAMissingEdge(t *testing.T) {
	b := newBench(t)
	recorder := owned(t, Stream.Destroy)(b.NewCaptureStream())
	replay := func(after ...[]int) {
		g := owned(t, Graph.Destroy)(recorder.Capture(after, func(int) error { return b.launch(recorder, "sound", oneBlock, b.floats) }))
		require.NoError(t, b.stream.Replay(g))
		require.NoError(t, b.stream.Synchronize())
	}
	replay(nil, []int{0}, []int{1})
	assert.Empty(t, b.standIn.Broken())
	replay(nil, []int{0}, []int{0})
	b.caught("a graph node that it does not wait for")
}

func TestStandInCatchesTheWrongDevice(t *testing.T) {
	b, other := newBench(t), openContext(t, 1)
	require.NoError(t, b.launch(b.stream, "sound", oneBlock, owned(t, other.Free)(other.Alloc(64*4))))
	b.caught("an address of another device")
	require.Error(t, Stream{other.h, b.stream.h}.Synchronize())
	b.caught("a device that is not current")
}

func TestStandInCatchesAWrongLeadingDimension(t *testing.T) {
	b := newBench(t)
	workspace, blas := owned(t, b.Free)(b.Alloc(WorkspaceBytes)), owned(t, (*BLAS).Destroy)(b.NewBLAS(false))
	for step, rule := range map[int]string{7: "too small", 9: "out of bounds"} {
		matrix := blascall.Matrix{Addr: b.floats, Step: step}
		_ = blas.Queue(b.stream, workspace, &blascall.Call{Routine: blascall.Geam, M: 8, N: 8, Alpha: 1, A: matrix, B: matrix, C: matrix})
		b.caught(rule)
	}
}

func TestStandInRunsOnlyWhatIsAwaited(t *testing.T) {
	b := newBench(t)
	other := owned(t, Stream.Destroy)(b.NewStream())
	source, target := owned(t, b.FreePinned)(b.AllocPinned(1)), owned(t, b.FreePinned)(b.AllocPinned(1))
	fetch := func(s Stream) byte {
		require.NoError(t, s.Copy(target, b.floats, 1))
		require.NoError(t, s.Synchronize())
		return *byteAt(target)
	}
	*byteAt(source) = 1
	require.NoError(t, b.stream.Upload(b.floats, unsafe.Pointer(byteAt(source)), 1))
	assert.EqualValues(t, 0xff, fetch(other), "a missing wait between streams")
	*byteAt(source) = 2
	assert.EqualValues(t, 2, fetch(b.stream), "host memory that is reused too early")
}
