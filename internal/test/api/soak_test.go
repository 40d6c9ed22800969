package api

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

var soakFor = flag.Duration("soak", 0, "keep TestSoak going for this long, and log memory and threads as it goes")

// processSize returns the resident KiB and the OS threads, once the collector has returned what it can.
func processSize(tb testing.TB) (residentKiB, threads int) {
	tb.Helper()
	debug.FreeOSMemory()
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		tb.Skip("needs Linux's /proc")
	}
	for line := range strings.Lines(string(status)) {
		_, _ = fmt.Sscanf(line, "VmRSS: %d", &residentKiB)
		_, _ = fmt.Sscanf(line, "Threads: %d", &threads)
	}
	return residentKiB, threads
}

// soakSide makes a product large enough to be given threads.
const soakSide = 160

// soakModel is what the goroutines of a soak share, and free under each other's feet.
type soakModel struct {
	ctx, dynamic *ggml.Context
	backend      *ggml.Backend
	buffer       *ggml.Buffer
	weights      *ggml.Tensor // all 0.5
	param        *ggml.Tensor // 3, in the dynamic context
}

func newSoakModel() (*soakModel, error) {
	var m soakModel
	var errs [6]error
	m.backend, errs[0] = ggml.BackendCPUInit()
	m.ctx, errs[1] = ggml.Init(1<<12, ggml.NoAlloc())
	m.weights = m.ctx.NewTensor2D(ggml.TypeF32, soakSide, soakSide)
	m.buffer, errs[2] = m.ctx.BackendAllocCtxTensors(m.backend)
	errs[3] = m.weights.SetF32(counting(soakSide*soakSide, 0.5, 0))
	m.dynamic, errs[4] = ggml.Init(0, ggml.Dynamic(m.backend))
	m.param = m.dynamic.NewF32(3)
	errs[5] = m.param.SetParam()
	return &m, errors.Join(errs[:]...)
}

func (m *soakModel) free(rng *rand.Rand) {
	parts := []func(){m.ctx.Free, m.dynamic.Free, m.backend.Free, m.buffer.Free}
	for _, i := range rng.Perm(len(parts)) {
		parts[i]()
	}
}

func expectAll(t *ggml.Tensor, want float32) error {
	got, err := t.GetF32()
	if err == nil && slices.ContainsFunc(got, func(v float32) bool { return v != want }) {
		return fmt.Errorf("wrong result: %v, want all %v", got[:1], want)
	}
	return err
}

// differentiate takes a gradient in the shared dynamic context.
func (m *soakModel) differentiate(value float32) error {
	c := m.dynamic
	grads, err := c.Mul(c.Sqr(m.param), c.NewF32(value)).Backward()
	if err != nil {
		return err
	}
	return expectAll(grads[m.param], 6*value)
}

// infer builds, runs and frees a product with the shared weights. If rude, it may cancel or free in mid-run.
func (m *soakModel) infer(rng *rand.Rand, rude bool) error {
	c, err := ggml.Init(1<<20, ggml.NoAlloc())
	if err != nil {
		return err
	}
	defer c.Free()
	value, columns := float32(rng.IntN(100)), []int{1, 1, 1, soakSide}[rng.IntN(4)]
	x := c.NewTensor2D(ggml.TypeF32, soakSide, columns)
	y := c.Neg(c.MulMat(m.weights, x))
	g, err := c.BuildForwardExpand(y)
	if err != nil {
		return err
	}

	var memory interface{ Free() }
	run := m.backend.GraphComputeContext
	switch rng.IntN(3) {
	case 0:
		memory, err = c.BackendAllocCtxTensors(m.backend)
	case 1:
		a, _ := ggml.GallocrNew()
		memory, run, err = a, c.GraphComputeContext, a.AllocGraph(g)
	default:
		s, cause := ggml.BackendSchedNew([]*ggml.Backend{m.backend})
		if memory, run, err = s, s.GraphComputeContext, cause; err == nil {
			err = s.AllocGraph(g)
		}
	}
	defer memory.Free()
	if err == nil {
		err = x.SetF32(counting(soakSide*columns, value, 0))
	}
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if upsets := []func(){cancel, memory.Free, c.Free}; rude && rng.IntN(2) == 0 {
		go upsets[rng.IntN(len(upsets))]()
	}
	if err := run(ctx, g); err != nil {
		return err
	}
	return expectAll(y, -value*soakSide/2)
}

func TestSoak(t *testing.T) {
	const goroutines, leastRounds = 32, 40
	var shared atomic.Pointer[soakModel]
	var right, refused atomic.Int64
	first, err := newSoakModel()
	require.NoError(t, err)
	shared.Store(first)

	round := func(rng *rand.Rand) error {
		switch choice := rng.IntN(50); {
		case choice == 0:
			m, err := newSoakModel()
			shared.Swap(m).free(rng)
			return err
		case choice < 10:
			return shared.Load().differentiate(float32(choice))
		default:
			return shared.Load().infer(rng, true)
		}
	}
	end := time.Now().Add(*soakFor)
	var workers sync.WaitGroup
	for seed := range uint64(goroutines) {
		workers.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 1))
			for i := 0; !t.Failed() && (i < leastRounds || time.Now().Before(end)); i++ {
				if err := round(rng); errors.Is(err, ggml.ErrFreed) || errors.Is(err, context.Canceled) {
					refused.Add(1)
				} else if assert.NoError(t, err) {
					right.Add(1)
				}
			}
		})
	}
	for time.Now().Before(end) {
		time.Sleep(*soakFor / 10)
		resident, threads := processSize(t)
		t.Logf("%d right, %d refused; %d KiB resident, %d threads", right.Load(), refused.Load(), resident, threads)
	}
	workers.Wait()
	shared.Load().free(rand.New(rand.NewPCG(0, 0)))
	assert.Positive(t, right.Load())
}

// BenchmarkLifecycle reports what rounds of build, compute and free leave behind.
// Run it with -benchtime 100000x.
func BenchmarkLifecycle(b *testing.B) {
	m, err := newSoakModel()
	require.NoError(b, err)
	rng := rand.New(rand.NewPCG(1, 1))
	defer m.free(rng)
	for range 10_000 {
		require.NoError(b, m.infer(rng, false))
	}
	resident, threads := processSize(b)
	for b.Loop() {
		require.NoError(b, m.infer(rng, false))
	}
	residentAfter, threadsAfter := processSize(b)
	b.ReportMetric(float64(residentAfter)/float64(resident), "resident/start")
	b.ReportMetric(float64(residentAfter-resident), "KiB-gained")
	b.ReportMetric(float64(threadsAfter-threads), "threads-gained")
}
