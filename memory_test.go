package ggml

import (
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func openCPU(t *testing.T) *Backend {
	t.Helper()
	cpu, err := BackendCPUInit()
	require.NoError(t, err)
	t.Cleanup(cpu.Free)
	return cpu
}

func openContext(t *testing.T, opts ...InitOption) *Context {
	t.Helper()
	c, err := Init(64<<20, opts...)
	require.NoError(t, err)
	t.Cleanup(c.Free)
	return c
}

func vectorOf(t *testing.T, c *Context, values ...float32) *Tensor {
	t.Helper()
	x := c.NewTensor1D(TypeF32, len(values))
	require.NoError(t, x.SetF32(values))
	return x
}

func TestValidationLoopKeepsNeitherInputsNorActivations(t *testing.T) {
	const batches, batchLen = 100, 1 << 18
	c := openContext(t, Dynamic(openCPU(t)))
	weight, total, batch := vectorOf(t, c, 2), vectorOf(t, c, 0), slices.Repeat([]float32{1}, batchLen)
	require.NoError(t, weight.SetParam())
	var first weak.Pointer[Tensor]
	for i := range batches {
		x := vectorOf(t, c, batch...)
		if i == 0 {
			first = weak.Make(x)
		}
		total = c.Add(total, c.Detach(c.Mean(c.Sqr(c.Neg(c.Mul(x, weight))))))
	}
	for range 5 { // unrelated runs, which recycle the blocks
		numbersOf(t, c.Neg(vectorOf(t, c, 1, 2, 3)))
	}
	runtime.GC()
	assert.Nil(t, first.Value())
	assert.Equal(t, []float32{4 * batches}, numbersOf(t, total))

	resident := 0
	for _, n := range c.dyn.resident {
		resident += n.desc.NBytes()
	}
	assert.Less(t, resident, batches/2*4*batchLen)
}

func TestAllocatingOnlyReadsTheWeights(t *testing.T) {
	cpu := openCPU(t)
	gallocr, err := GallocrNew()
	require.NoError(t, err)
	defer gallocr.Free()
	sched, err := BackendSchedNew([]*Backend{cpu})
	require.NoError(t, err)
	defer sched.Free()

	for name, allocateAndRun := range map[string]func(*Graph) error{
		"gallocr": func(g *Graph) error { return errors.Join(gallocr.AllocGraph(g), cpu.GraphCompute(g)) },
		"sched":   func(g *Graph) error { return errors.Join(sched.AllocGraph(g), sched.GraphCompute(g)) },
	} {
		t.Run(name, func(t *testing.T) {
			weights, c := openContext(t), openContext(t, NoAlloc())
			result := c.Sqr(vectorOf(t, weights, 2, 3))
			g, err := c.BuildForwardExpand(result)
			require.NoError(t, err)

			weights.mu.RLock() // as another request's run does
			defer weights.mu.RUnlock()
			done := make(chan error, 1)
			go func() { done <- allocateAndRun(g) }()
			select {
			case err := <-done:
				require.NoError(t, err)
				assert.Equal(t, []float32{4, 9}, numbersOf(t, result))
			case <-time.After(10 * time.Second):
				t.Fatal("the allocator waited for the other reader")
			}
		})
	}
}
