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
