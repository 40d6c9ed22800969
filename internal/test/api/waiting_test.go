package api

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/testenv"
	"github.com/ggml/ggml/nn"
)

// threadedGraph returns a graph that adds 1 to a large vector so many times, and its result.
func (w workbench) threadedGraph(steps int) (*ggml.Graph, *ggml.Tensor) {
	result, one := w.NewTensor1D(ggml.TypeF32, 1<<20), w.vector(1)
	require.NoError(w.tb, result.SetZero())
	for range steps {
		result = w.AddInplace(result, one)
	}
	return w.graph(result), result
}

// startsRunning tells when a computation has all its locks, which is when it watches its context.
type startsRunning struct {
	context.Context
	once    sync.Once
	running chan struct{}
}

func (c *startsRunning) Value(key any) any {
	c.once.Do(func() { close(c.running) })
	return c.Context.Value(key)
}

// keepBusy runs a long graph on two threads of w's backend until the test ends, and fails if that was too short.
func (w workbench) keepBusy() {
	require.NoError(w.tb, w.cpu.CPUSetNThreads(2))
	g, _ := w.threadedGraph(60_000)
	ctx := &startsRunning{Context: w.tb.Context(), running: make(chan struct{})}
	var running sync.WaitGroup
	running.Go(func() { assert.ErrorIs(w.tb, w.cpu.GraphComputeContext(ctx, g), context.Canceled) })
	w.tb.Cleanup(running.Wait)
	<-ctx.running
}

func requireEndsAtDeadline(t *testing.T, run func(context.Context, *ggml.Graph) error, g *ggml.Graph) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, run(ctx, g), context.DeadlineExceeded)
}

func TestADeadlineEndsTheWaitForAContextOrABackend(t *testing.T) {
	busy, other := pooledWorkbench(t), pooledWorkbench(t)
	sameContext := busy.graph(busy.Sqr(busy.vector(3)))
	square := other.Sqr(other.vector(3))
	g, onBusyBackend := other.graph(square), other.sched(busy.cpu)
	busy.keepBusy()

	for _, run := range []func(context.Context, *ggml.Graph) error{busy.GraphComputeContext, other.cpu.GraphComputeContext, other.sched().GraphComputeContext} {
		requireEndsAtDeadline(t, run, sameContext)
	}
	requireEndsAtDeadline(t, busy.cpu.GraphComputeContext, g)
	requireEndsAtDeadline(t, onBusyBackend.GraphComputeContext, g)
	assert.Equal(t, []float32{9}, other.compute(square), "the abandoned waits hold nothing")
}

func TestADeadlineEndsAModelsWaitForItsBackend(t *testing.T) {
	w := pooledWorkbench(t)
	model := nn.Sequential(nn.Shape{2}, nn.Dense(3, nn.Softmax))
	require.NoError(t, model.Compile(nn.Backend(w.cpu)))
	defer model.Free()
	x, y := nn.Values([]float32{1, 2}), nn.Labels([]int{1})
	want, err := model.Predict(t.Context(), x)
	require.NoError(t, err)

	inputs, weight := w.NewTensor2D(ggml.TypeF32, 1, 1), w.vector(2)
	require.NoError(t, weight.SetParam())
	opt, err := ggml.OptInit(w.sched(), ggml.OptLossTypeMSE, ggml.OptOptimizerTypeSGD, 1, w.Context, inputs, w.Mul(inputs, weight))
	defer opt.Free()
	require.NoError(t, err)
	data, err := ggml.OptDatasetInit(ggml.TypeF32, ggml.TypeF32, 1, 1, 4, 1)
	require.NoError(t, err)

	t.Run("busy", func(t *testing.T) {
		other := pooledWorkbench(t)
		other.cpu = w.cpu
		other.keepBusy()
		failure := func(_ any, err error) error { return err }
		for _, call := range []func(context.Context, *ggml.Graph) error{
			func(ctx context.Context, _ *ggml.Graph) error { return failure(model.Predict(ctx, x)) },
			func(ctx context.Context, _ *ggml.Graph) error { return failure(model.Evaluate(ctx, x, y)) },
			func(ctx context.Context, _ *ggml.Graph) error { return failure(model.Fit(ctx, x, y)) },
			func(ctx context.Context, _ *ggml.Graph) error { return failure(opt.Fit(ctx, data, 1, 0)) },
		} {
			requireEndsAtDeadline(t, call, nil)
		}
	})
	got, err := model.Predict(t.Context(), x)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestAPredictionStopsWithinItsBatchAndHoldsNobodyUp(t *testing.T) {
	const width = 1024
	layer := nn.Dense(width)
	input := nn.Input(nn.Shape{width})
	output := input
	for range 2000 { // 4·10^12 multiply-adds for the batch below
		output = output.Apply(layer)
	}
	model := nn.NewModel([]*nn.Node{input}, []*nn.Node{output})
	require.NoError(t, model.Compile(nn.Device("cpu")))
	defer model.Free()

	cancellable, cancel := context.WithCancel(t.Context())
	defer cancel()
	ctx := &startsRunning{Context: cancellable, running: make(chan struct{})}
	var long sync.WaitGroup
	long.Go(func() {
		_, err := model.Predict(ctx, nn.Values(make([]float32, 2048*width)), nn.BatchSize(2048))
		assert.ErrorIs(t, err, context.Canceled)
	})
	<-ctx.running
	requireEndsAtDeadline(t, func(ctx context.Context, _ *ggml.Graph) error {
		_, err := model.Predict(ctx, nn.Values(make([]float32, width)))
		return err
	}, nil)
	cancel()
	long.Wait()
}

func TestBusyTeamsHoldNobodyUp(t *testing.T) {
	teams := max(2, runtime.GOMAXPROCS(0)/2)
	if teams > 8 {
		t.Skipf("keeping %d teams busy takes too long", teams)
	}
	for range teams {
		pooledWorkbench(t).keepBusy()
	}
	w := pooledWorkbench(t)
	require.NoError(t, w.cpu.CPUSetNThreads(2))
	long, _ := w.threadedGraph(5000)
	requireEndsAtDeadline(t, w.cpu.GraphComputeContext, long)

	short, result := w.threadedGraph(2)
	require.NoError(t, w.cpu.GraphCompute(short))
	require.NoError(t, w.sched().GraphCompute(short))
	assert.Equal(t, float32(4), w.get(result)[1<<20-1])
}

func TestMoreThreadsThanFitAreAnError(t *testing.T) {
	if !testenv.Capped(t, 600<<20) {
		return
	}
	w := pooledWorkbench(t)
	g, result := w.threadedGraph(1)
	require.ErrorIs(t, w.GraphComputeWithCtx(g, 512), ggml.ErrNoMemory)
	require.NoError(t, w.cpu.CPUSetNThreads(512))
	require.ErrorIs(t, w.sched().GraphCompute(g), ggml.ErrNoMemory)

	require.NoError(t, w.GraphComputeWithCtx(g, 4))
	assert.Equal(t, float32(1), w.get(result)[0])
}
