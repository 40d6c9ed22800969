package cuda_test

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/gputest"
)

// setContext comes before every call that needs a context, which is not made if this fails.
const setContext = "cuCtxSetCurrent"

// A scenario prepares work on a backend. The work gives the same values every time, unless it fails.
type scenario func(t *testing.T, b *ggml.Backend) (work func() ([]float32, error))

// inTurn runs the steps until one fails, and then reads the result.
func inTurn(result func() ([]float32, error), steps ...func() error) func() ([]float32, error) {
	return func() ([]float32, error) {
		for _, step := range steps {
			if err := step(); err != nil {
				return nil, err
			}
		}
		return result()
	}
}

func transferScenario(t *testing.T, b *ggml.Backend) func() ([]float32, error) {
	m, other := newMaker(t), openGPU(t)
	first, second, third := m.f32(100), m.f32(100), m.f32(100)
	buffer, err := m.leaves.BackendAllocCtxTensors(b)
	require.NoError(t, err)
	t.Cleanup(buffer.Free)
	event, err := b.GetDevice().EventNew()
	require.NoError(t, err)
	t.Cleanup(event.Free)
	values := m.noise(100)
	return inTurn(third.GetF32,
		func() error { return buffer.Clear(0x3f) },
		func() error { return first.SetData(values[:10], 0) },
		func() error { return b.TensorSetAsync(first, values[10:20], 40) },
		func() error { return b.TensorSetAsync(first, values[20:90], 80) },
		func() error { return b.TensorCopyAsync(b, first, second) },
		func() error { return event.Record(b) },
		func() error { return other.EventWait(event) },
		event.Synchronize,
		func() error { return third.Copy(second) })
}

func blasScenario(t *testing.T, b *ggml.Backend) func() ([]float32, error) {
	m := newMaker(t)
	a, out, x, y := m.f32(3, 3), m.f32(3, 3), m.f32(3), m.f32(3)
	m.place(b)
	return inTurn(out.GetF32,
		func() error { return b.SgemmAsync(1, a, a, 0, out) },
		func() error { return b.Sgemv(1, out, x, 0, y) },
		func() error { return b.Sger(2, x, y, out) })
}

// captureScenario launches a graph that needs scratch memory, captures it and replays it.
func captureScenario(t *testing.T, b *ggml.Backend) func() ([]float32, error) {
	m := newMaker(t)
	x := m.f32(12, 12)
	y := m.CrossEntropyLoss(m.MulMat(x, m.Tanh(x)), m.SoftMax(x))
	g := m.graph(b, y)
	compute := func() error { return b.GraphCompute(g) }
	return inTurn(y.GetF32, compute, compute, compute)
}

// schedulerScenario passes values and indices to the CPU and back, in the middle of a graph.
func schedulerScenario(t *testing.T, b *ggml.Backend) func() ([]float32, error) {
	m := newMaker(t)
	x := m.f32(4, 4)
	y := m.Neg(m.GetRows(m.Cumsum(m.Sqr(x)), m.Argmax(x)))
	m.place(b)
	g, err := m.BuildForwardExpand(y)
	require.NoError(t, err)
	sched, err := ggml.BackendSchedNew([]*ggml.Backend{b, openCPU(t)})
	require.NoError(t, err)
	t.Cleanup(sched.Free)
	require.NoError(t, sched.SetTensorBackend(y, b))
	return inTurn(y.GetF32, func() error { return sched.GraphCompute(g) })
}

// trainingScenario takes one step from the same weights, on a batch that comes from the host.
func trainingScenario(t *testing.T, b *ggml.Backend) func() ([]float32, error) {
	c, err := ggml.Init(0, ggml.Dynamic(b))
	require.NoError(t, err)
	t.Cleanup(c.Free)
	m := newMaker(t)
	w, x, labels := c.NewTensor2D(ggml.TypeF32, 20, 3), c.NewTensor2D(ggml.TypeF32, 20, 10), c.NewTensor2D(ggml.TypeF32, 3, 10)
	weights, batch, targets := m.noise(60), m.noise(200), slices.Repeat([]float32{0, 1, 0}, 10)
	require.NoError(t, w.SetParam())
	optimizer, err := ggml.NewSGD(tensors{w}, ggml.LearningRate(0.5))
	require.NoError(t, err)
	return inTurn(w.GetF32,
		func() error { return cmp.Or(w.SetF32(weights), x.SetF32(batch), labels.SetF32(targets)) },
		func() error {
			optimizer.ZeroGrad()
			_, err := c.CrossEntropyLoss(c.Tanh(c.MulMat(w, x)), labels).Backward()
			return err
		},
		optimizer.Step)
}

var releases = regexp.MustCompile("Free|Destroy|EndCapture")

// Each call of a scenario is made to fail in turn, in each way.
func TestFailuresDuringWork(t *testing.T) {
	standIn := gputest.RequireStandIn(t)
	openGPU(t) // loads the kernels, which are kept for good
	for name, prepare := range map[string]scenario{
		"transfers": transferScenario, "BLAS": blasScenario, "capture": captureScenario,
		"scheduler": schedulerScenario, "training step": trainingScenario,
	} {
		var want []float32
		var calls []gputest.Call
		require.True(t, t.Run(name, func(t *testing.T) {
			work := prepare(t, openGPU(t))
			var err error
			calls = standIn.Trace(func() { want, err = work() })
			require.NoError(t, err)
		}))
		for i, call := range calls {
			if call.Name == setContext && releases.MatchString(calls[i+1].Name) {
				continue // nothing can be released without its context
			}
			for _, how := range []gputest.Failure{gputest.Unknown, gputest.NoMemory, gputest.Lost} {
				title, before := fmt.Sprintf("%s/%s %d with status %d", name, call.Name, call.Nth, how), standIn.Live()
				t.Run(title, func(t *testing.T) { failDuringWork(t, standIn, prepare, want, call, how) })
				standIn.Repair()
				require.Equal(t, before, standIn.Live(), title)
			}
		}
	}
}

func failDuringWork(t *testing.T, standIn gputest.StandIn, prepare scenario, want []float32, call gputest.Call, how gputest.Failure) {
	b, log := openGPU(t), recordLog(t)
	work := prepare(t, b)
	standIn.Fail(call, how)
	got, err := work()
	switch {
	case how == gputest.Lost:
		require.ErrorIs(t, err, ggml.ErrNoDevice)
		_, again := work()
		for _, err := range []error{err, again, b.Synchronize()} {
			require.ErrorContains(t, err, "lost")
		}
		return
	case err == nil: // the work was tried again, or done in another way
		require.Equal(t, want, got)
		require.Contains(t, log.String(), "WARN", "the failure went unreported")
	case how == gputest.NoMemory:
		require.ErrorIs(t, err, ggml.ErrNoMemory)
	default:
		require.Regexp(t, "CUDA|cuBLAS", err.Error())
	}
	require.True(t, standIn.Repair(), "the call was not made")
	got, err = work()
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestFailureGoesToTheCallThatMetIt(t *testing.T) {
	standIn, b := gputest.RequireStandIn(t), openGPU(t)
	var readers sync.WaitGroup
	for range 4 {
		m := newMaker(t)
		x := m.holding(ggml.TypeF32, []float32{7}, 1)
		m.place(b)
		readers.Go(func() {
			for range 5000 {
				standIn.Fail(gputest.Call{Name: "cuMemcpyDtoH_v2", Nth: 2}, gputest.Unknown)
				for range 2 {
					var got [1]float32
					if err := x.ReadF32(got[:]); !assert.Equal(t, err == nil, got[0] == 7, "read %v, with error %v", got, err) {
						return
					}
				}
			}
		})
	}
	readers.Wait()
	standIn.Repair()

	m := newMaker(t)
	m.f32(1)
	buffer, err := m.leaves.BackendAllocCtxTensors(b)
	require.NoError(t, err)
	standIn.Fail(gputest.Call{Name: "cuMemFree_v2", Nth: 1}, gputest.Unknown)
	buffer.Free()
	requireWorks(t, openGPU(t))
}

func TestSpoiledCaptureIsTriedAgain(t *testing.T) {
	standIn, b, log := gputest.RequireStandIn(t), openGPU(t), recordLog(t)
	work := captureScenario(t, b)
	standIn.Fail(gputest.Call{Name: "cuStreamEndCapture", Nth: 1}, gputest.Unknown)
	for range 3 {
		_, err := work()
		require.NoError(t, err)
	}
	assert.Equal(t, 1, strings.Count(log.String(), "cannot capture"))
	assert.Equal(t, 1, strings.Count(log.String(), "captured a graph"))
}
