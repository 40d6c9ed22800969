package cuda_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

func TestMissingCUDAIsNamed(t *testing.T) {
	b, err := ggml.BackendCUDAInit(0)
	if err == nil {
		b.Free()
		_, err = ggml.BackendCUDAInit(1 << 20)
		require.ErrorIs(t, err, ggml.ErrNoDevice)
		_, err = ggml.BackendCUDAInit(-1)
	}
	require.ErrorIs(t, err, ggml.ErrNoDevice)
	assert.Regexp(t, `libcuda\.so|libcublas\.so|libnvrtc\.so|CUDA init|no GPU|no CUDA device -1`, err.Error())
}

func TestDeviceIsRegistered(t *testing.T) {
	device := openGPU(t).GetDevice()
	assert.Equal(t, "CUBLAS0", device.Name())
	assert.Equal(t, ggml.DeviceTypeGPU, device.Type())
	props, err := device.GetProps()
	require.NoError(t, err)
	assert.NotEmpty(t, props.Description)
	free, total, err := device.Memory()
	require.NoError(t, err)
	assert.Positive(t, free)
	assert.Less(t, free, total)

	for _, name := range []string{"cublas0", "cuda"} {
		found, err := ggml.BackendDevByName(name)
		require.NoError(t, err)
		assert.Same(t, device, found)
	}
	best, err := ggml.BackendInitBest()
	require.NoError(t, err)
	defer best.Free()
	assert.Same(t, device, best.GetDevice())
}

func assertValues(tb testing.TB, want []float32, t tensor) {
	tb.Helper()
	got, err := t.GetF32()
	require.NoError(tb, err)
	assert.Equal(tb, want, got)
}

// onNewThread runs f on a thread that has never seen a CUDA context, and ends that thread.
func onNewThread(f func()) {
	var done sync.WaitGroup
	done.Go(func() {
		runtime.LockOSThread()
		f()
	})
	done.Wait()
}

func TestAnyGoroutineMayCall(t *testing.T) {
	b, m := openGPU(t), newMaker(t)
	a, out := m.leaves.NewTensor2D(ggml.TypeF32, 2, 2), m.leaves.NewTensor2D(ggml.TypeF32, 2, 2)
	var buffer *ggml.Buffer
	var got []float32
	for _, call := range []func() error{
		func() (err error) { buffer, err = m.leaves.BackendAllocCtxTensors(b); return err },
		func() error { return a.SetF32([]float32{1, 2, 3, 4}) },
		func() error { return b.Sgemm(1, a, a, 0, out) },
		func() (err error) { got, err = out.GetF32(); return err },
		func() error { buffer.Free(); return b.Synchronize() },
	} {
		var err error
		onNewThread(func() { err = call() })
		require.NoError(t, err)
	}
	assert.Equal(t, []float32{7, 10, 15, 22}, got)
}

// Captures, allocations, transfers and frees of different backends must not disturb each other.
func TestBackendsInParallel(t *testing.T) {
	openGPU(t)
	log := recordLog(t)
	t.Run("all", func(t *testing.T) {
		for i := range 6 {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				t.Parallel()
				s := newSuite(t)
				for n := range 12 {
					s.one("layer", tight, func(m *maker) tensor { return m.SoftMax(m.Tanh(m.MulMat(m.f32(9, 20+n), m.f32(9, 30+i)))) })
				}
			})
		}
	})
	assert.NotContains(t, log.String(), "WARN")
}

func recordLog(t *testing.T) *bytes.Buffer {
	var log bytes.Buffer
	ggml.SetLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	t.Cleanup(func() { ggml.SetLogger(nil) })
	return &log
}

func TestRepeatedGraphIsCapturedOnce(t *testing.T) {
	for captures, opts := range [][]ggml.CUDAOption{{ggml.NoCUDAGraphs()}, nil} {
		b, m, log := openGPU(t, opts...), newMaker(t), recordLog(t)
		x := m.f32(2, 2)
		y := m.Sum(m.Sqr(m.MulMat(x, x)))
		g := m.graph(b, y)
		for _, v := range []float32{1, 2, 3, 4} {
			require.NoError(t, x.SetF32([]float32{v, 0, 0, 1}))
			require.NoError(t, b.GraphCompute(g))
			assertValues(t, []float32{v*v*v*v + 1}, y)
		}
		assert.Equal(t, captures, strings.Count(log.String(), "captured a graph"), log)
	}
}

func TestTF32IsOptional(t *testing.T) {
	const n, fine = 256, 1 + 1.0/(1<<14) // which TF32 rounds to 1
	for want, opts := range map[float32][]ggml.CUDAOption{n * fine: nil, n: {ggml.TF32()}} {
		b, m := openGPU(t, opts...), newMaker(t)
		like := m.f32(n, n)
		y := m.MulMat(m.Fill(like, fine), m.Fill(like, 1))
		require.NoError(t, b.GraphCompute(m.graph(b, y)))
		got := valuesOf(t, y)[0]
		if opts != nil && got == n*fine {
			t.Skip("this GPU has no TF32")
		}
		assert.InDelta(t, want, got, 0)
	}
}

func TestOutOfMemoryLeavesTheBackendUsable(t *testing.T) {
	b, huge := openGPU(t), newMaker(t)
	huge.NewTensor2D(ggml.TypeF32, 1<<20, 1<<20)
	_, err := huge.BackendAllocCtxTensors(b)
	require.ErrorIs(t, err, ggml.ErrNoMemory)

	m := newMaker(t)
	y := m.Neg(m.holding(ggml.TypeF32, []float32{1, 2}, 2))
	require.NoError(t, b.GraphCompute(m.graph(b, y)))
	assertValues(t, []float32{-1, -2}, y)
}

func TestBadIndexIsAnError(t *testing.T) {
	b := openGPU(t)
	indices := map[string]func(m *maker) tensor{
		"past the end": func(m *maker) tensor { return m.ints([]int32{4}, 1) },
		"negative":     func(m *maker) tensor { return m.ints([]int32{-1}, 1) },
		"computed":     func(m *maker) tensor { return m.Argmax(m.holding(ggml.TypeF32, []float32{0, 0, 0, 0, 0, 1}, 6)) },
	}
	for name, index := range indices {
		for _, op := range []func(m *maker, table, rows tensor) tensor{
			func(m *maker, table, rows tensor) tensor { return m.GetRows(table, rows) },
			func(m *maker, table, rows tensor) tensor { return m.GetRowsBack(m.f32(1, 1), rows, table) },
			func(m *maker, table, rows tensor) tensor { return m.SetRows(table, m.f32(1, 1), rows) },
		} {
			m := newMaker(t)
			table := m.holding(ggml.TypeF32, []float32{1, 2, 3, 4}, 1, 4)
			require.ErrorIs(t, b.GraphCompute(m.graph(b, op(m, table, index(m)))), ggml.ErrIndex, name)
			require.NoError(t, b.Synchronize())
		}
	}
}

func TestUnsupportedOpFallsBackUnderAScheduler(t *testing.T) {
	gpu, m := openGPU(t), newMaker(t)
	x := m.holding(ggml.TypeF32, []float32{1, 2, 3, 4}, 4)
	onCPU := m.Cumsum(m.Sqr(x))
	y := m.Scale(onCPU, 2)
	assert.False(t, gpu.GetDevice().SupportsOp(onCPU))
	assert.True(t, gpu.GetDevice().SupportsOp(y))
	require.ErrorIs(t, gpu.GraphCompute(m.graph(gpu, y)), ggml.ErrUnsupported)

	for _, opts := range [][]ggml.SchedOption{nil, {ggml.SchedParallel()}} {
		y := m.Scale(m.Cumsum(m.Sqr(x)), 2)
		g, err := m.BuildForwardExpand(y)
		require.NoError(t, err)
		sched, err := ggml.BackendSchedNew([]*ggml.Backend{gpu, openCPU(t)}, opts...)
		require.NoError(t, err)
		t.Cleanup(sched.Free)
		require.NoError(t, sched.SetTensorBackend(y, gpu))
		for range 3 {
			require.NoError(t, sched.GraphCompute(g))
			assertValues(t, []float32{2, 10, 28, 60}, y)
		}
		assert.Equal(t, 3, sched.GetNSplits())
	}
}

func TestBuffersOutliveTheirBackend(t *testing.T) {
	b, m := openGPU(t), newMaker(t)
	x := m.holding(ggml.TypeF32, []float32{1, 2}, 2)
	m.place(b)
	require.NoError(t, b.SscalAsync(3, x))
	b.Free()
	assertValues(t, []float32{3, 6}, x)
	require.NoError(t, openGPU(t).Sscal(2, x))
	assertValues(t, []float32{6, 12}, x)
}

func TestAsyncTransfersAndEvents(t *testing.T) {
	first, second, m := openGPU(t), openGPU(t), newMaker(t)
	event, err := first.GetDevice().EventNew()
	require.NoError(t, err)
	defer event.Free()
	sizes := []int{3, 64, 65, 1 << 18} // around the size of upload that travels as a kernel's parameter
	var from, to tensors
	for _, n := range sizes {
		from, to = append(from, m.f32(n)), append(to, m.f32(n))
	}
	m.place(first)
	for i, n := range sizes {
		values, got := m.noise(n), make([]float32, n)
		require.NoError(t, first.TensorSetAsync(from[i], values, 0))
		require.NoError(t, first.SscalAsync(-1, from[i]))
		require.NoError(t, first.TensorCopyAsync(second, from[i], to[i]))
		require.NoError(t, event.Record(first))
		require.NoError(t, second.EventWait(event))
		require.NoError(t, second.SscalAsync(-1, to[i]))
		require.NoError(t, second.TensorGetAsync(to[i], got, 0))
		require.NoError(t, event.Synchronize())
		require.NoError(t, second.Synchronize())
		assert.True(t, slices.Equal(values, got), n)
	}
}

func TestPinnedMemory(t *testing.T) {
	gpu, host, m := openGPU(t), newMaker(t), newMaker(t)
	in, out, onDevice := host.f32(1<<20), host.f32(1<<20), m.f32(1<<20)
	m.place(gpu)
	buffer, err := host.leaves.BackendAllocCtxTensorsPinned(gpu)
	require.NoError(t, err)
	defer buffer.Free()
	assert.Equal(t, "CUBLAS_Host", buffer.Name())
	assert.True(t, buffer.IsHost())
	host.refill()

	require.NoError(t, gpu.TensorCopyAsync(gpu, in, onDevice))
	require.NoError(t, gpu.SscalAsync(-1, onDevice))
	require.NoError(t, gpu.TensorCopyAsync(gpu, onDevice, out))
	cpu, difference := openCPU(t), host.Sum(host.Abs(host.Add(in, out)))
	require.NoError(t, cpu.GraphCompute(host.allocated(cpu, difference)))
	assertValues(t, []float32{0}, difference)
}

func TestBackendsGiveBackTheirMemory(t *testing.T) {
	device := openGPU(t).GetDevice()
	round := func() (free int) {
		t.Run("round", func(t *testing.T) {
			b, m := openGPU(t), newMaker(t)
			g := m.graph(b, m.Sum(m.Conv2DDirect(m.f32(3, 3, 2, 2), m.f32(64, 64, 2, 8), 1, 1, 0, 0, 1, 1)))
			for range 3 {
				require.NoError(t, b.GraphCompute(g))
			}
		})
		free, _, err := device.Memory()
		require.NoError(t, err)
		return free
	}
	before := round()
	for range 8 {
		round()
	}
	assert.InDelta(t, before, round(), 8<<20)
}
