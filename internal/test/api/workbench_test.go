package api

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// workbench is a context and a CPU backend that last as long as a test.
type workbench struct {
	*ggml.Context
	tb  testing.TB
	cpu *ggml.Backend
}

func openWorkbench(tb testing.TB, opts func(*ggml.Backend) []ggml.InitOption) workbench {
	tb.Helper()
	cpu, err := ggml.BackendCPUInit()
	require.NoError(tb, err)
	tb.Cleanup(cpu.Free)
	c, err := ggml.Init(64<<20, opts(cpu)...)
	require.NoError(tb, err)
	tb.Cleanup(c.Free)
	return workbench{c, tb, cpu}
}

func pooledWorkbench(tb testing.TB) workbench {
	tb.Helper()
	return openWorkbench(tb, func(*ggml.Backend) []ggml.InitOption { return nil })
}

func noAllocWorkbench(tb testing.TB) workbench {
	tb.Helper()
	return openWorkbench(tb, func(*ggml.Backend) []ggml.InitOption { return []ggml.InitOption{ggml.NoAlloc()} })
}

func dynamicWorkbench(tb testing.TB) workbench {
	tb.Helper()
	return openWorkbench(tb, func(b *ggml.Backend) []ggml.InitOption { return []ggml.InitOption{ggml.Dynamic(b)} })
}

func (w workbench) vector(values ...float32) *ggml.Tensor {
	w.tb.Helper()
	return w.matrix(len(values), 1, values...)
}

func (w workbench) matrix(ne0, ne1 int, values ...float32) *ggml.Tensor {
	w.tb.Helper()
	t := w.NewTensor2D(ggml.TypeF32, ne0, ne1)
	w.set(t, values...)
	return t
}

func (w workbench) param(values ...float32) *ggml.Tensor {
	w.tb.Helper()
	t := w.vector(values...)
	require.NoError(w.tb, t.SetParam())
	return t
}

func (w workbench) set(t *ggml.Tensor, values ...float32) {
	w.tb.Helper()
	require.NoError(w.tb, t.SetF32(values))
}

func (w workbench) get(t *ggml.Tensor) []float32 {
	w.tb.Helper()
	values, err := t.GetF32()
	require.NoError(w.tb, err)
	return values
}

// readError returns the error of reading t.
func (workbench) readError(t *ggml.Tensor) error {
	_, err := t.GetF32()
	return err
}

func (w workbench) graph(outputs ...*ggml.Tensor) *ggml.Graph {
	w.tb.Helper()
	g, err := w.BuildForwardExpand(outputs...)
	require.NoError(w.tb, err)
	return g
}

// compute builds and runs the graph of t, and returns t's values.
func (w workbench) compute(t *ggml.Tensor) []float32 {
	w.tb.Helper()
	require.NoError(w.tb, w.cpu.GraphCompute(w.graph(t)))
	return w.get(t)
}

func (w workbench) buffer() *ggml.Buffer {
	w.tb.Helper()
	buffer, err := w.BackendAllocCtxTensors(w.cpu)
	require.NoError(w.tb, err)
	w.tb.Cleanup(buffer.Free)
	return buffer
}

func (w workbench) gallocr() *ggml.Gallocr {
	w.tb.Helper()
	a, err := ggml.GallocrNew()
	require.NoError(w.tb, err)
	w.tb.Cleanup(a.Free)
	return a
}

func (w workbench) sched(backends ...*ggml.Backend) *ggml.Sched {
	w.tb.Helper()
	s, err := ggml.BackendSchedNew(append(backends, w.cpu))
	require.NoError(w.tb, err)
	w.tb.Cleanup(s.Free)
	return s
}

// counting returns first, first+step, ... up to n values.
func counting(n int, first, step float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = first + step*float32(i)
	}
	return values
}
