package api

import (
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/testenv"
)

// allocatedBy returns the bytes that f takes from the Go heap, garbage included.
func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// liveBytes returns what the Go heap holds, garbage apart.
func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// rowWriters are the ways to set a row of a matrix.
var rowWriters = map[string]func(w workbench, cache *ggml.Tensor, at int, row []float32) error{
	"SetData": func(_ workbench, cache *ggml.Tensor, at int, row []float32) error {
		return cache.SetData(row, at*cache.Nb()[1])
	},
	"Cpy": func(w workbench, cache *ggml.Tensor, at int, row []float32) error {
		return w.Cpy(w.Neg(w.Neg(w.vector(row...))), w.rowOf(cache, at)).Err()
	},
	"SetRows": func(w workbench, cache *ggml.Tensor, at int, row []float32) error {
		return w.SetRows(cache, w.vector(row...), w.NewI32(int32(at))).Err()
	},
	"AddInplace": func(w workbench, cache *ggml.Tensor, at int, row []float32) error {
		return w.AddInplace(w.ScaleInplace(w.rowOf(cache, at), 0), w.vector(row...)).Err()
	},
}

func (w workbench) rowOf(t *ggml.Tensor, at int) *ggml.Tensor {
	return w.View1D(t, t.Shape()[0], at*t.Nb()[1])
}

// A copy of the cache would show on the Go heap, or as pages that the process touches.
func TestWritingARowOfACacheDoesNotCopyIt(t *testing.T) {
	const width, rows, size = 256, 1 << 15, 32 << 20
	for name, write := range rowWriters {
		for _, placed := range []bool{false, true} {
			w := dynamicWorkbench(t)
			cache := w.NewTensor2D(ggml.TypeF32, width, rows)
			if placed {
				require.NoError(t, cache.Place(w.cpu))
			}
			require.NoError(t, w.Eval(w.Sum(cache)))
			require.NoError(t, write(w, cache, 0, make([]float32, width)))
			before, _ := processSize(t)
			allocated := allocatedBy(func() {
				for i := range 20 {
					require.NoError(t, write(w, cache, i, counting(width, float32(i), 0)))
					require.Equal(t, []float32{float32(width * i * (i + 1) / 2)}, w.get(w.Sum(w.View1D(cache, (i+1)*width, 0))))
					w.churn()
				}
				require.NoError(t, cache.SetData([]float32{0}, 0))
				require.NoError(t, write(w, cache, 0, make([]float32, width)))
			})
			after, _ := processSize(t)
			assert.Less(t, allocated, size/2, "%s, placed: %v", name, placed)
			assert.Less(t, (after-before)<<10, size*3/4, "%s, placed: %v", name, placed)
			w.Free()
		}
	}
}

// Whatever the order of writes and reads, a result sees the cache as it was when the result was made.
func TestResultsSeeACacheAsItWas(t *testing.T) {
	const width, rows = 512, 40
	testenv.FixSeed(t)
	cpu := dynamicWorkbench(t).cpu
	rapid.Check(t, func(r *rapid.T) {
		c, err := ggml.Init(0, ggml.Dynamic(cpu))
		require.NoError(r, err)
		defer c.Free()
		w := workbench{c, t, cpu}
		cache, model := w.NewTensor2D(ggml.TypeF32, width, rows), make([]float32, width*rows)
		kind := rapid.SampledFrom([]string{"leaf", "result", "placed", "assigned"}).Draw(r, "kind")
		switch kind {
		case "result":
			cache = w.Sqr(cache)
		case "placed":
			require.NoError(r, cache.Place(cpu))
		case "assigned":
			require.NoError(r, cache.Assign(w.Sqr(cache)))
		}
		var copies []*ggml.Tensor
		var wants [][]float32
		count := float32(0)
		actions := map[string]func(*rapid.T){
			"copy":  func(*rapid.T) { copies, wants = append(copies, w.Dup(cache)), append(wants, slices.Clone(model)) },
			"churn": func(*rapid.T) { w.churn() },
			"read":  func(r *rapid.T) { require.True(r, slices.Equal(model, w.get(cache))) },
			"column": func(r *rapid.T) {
				at := rapid.IntRange(0, width-1).Draw(r, "column")
				require.NoError(r, w.View2D(cache, 1, rows, 4*width, 4*at).SetF32(counting(rows, -1, -1)))
				for i := range rows {
					model[i*width+at] = float32(-1 - i)
				}
			},
			"read row": func(r *rapid.T) {
				at := rapid.IntRange(0, rows-1).Draw(r, "row")
				require.Equal(r, model[at*width:][:width], w.get(w.rowOf(cache, at)))
			},
		}
		for name, write := range rowWriters {
			actions[name] = func(r *rapid.T) {
				count++
				at, row := rapid.IntRange(0, rows-1).Draw(r, "row"), counting(width, count, 1)
				require.NoError(r, write(w, cache, at, row))
				copy(model[at*width:], row)
			}
		}
		r.Repeat(actions)
		require.True(r, slices.Equal(model, w.get(cache)))
		for i, copied := range copies {
			got, err := copied.GetF32()
			if errors.Is(err, ggml.ErrStale) && (kind == "placed" || kind == "assigned") { // a write to one of these is an update
				continue
			}
			require.NoError(r, err)
			require.True(r, slices.Equal(wants[i], got), "copy %d", i)
		}
	})
}

func TestGradientPassesRowsWrittenToACache(t *testing.T) {
	const width = 1024
	w := dynamicWorkbench(t)
	x, cache := w.param(counting(width, 1, 0)...), w.NewTensor3D(ggml.TypeF32, width, 32, 2)
	loss := w.NewF32(0)
	for i := range 3 { // the sum of squares grows by 2 (i+1)² x²
		w.SetRows(cache, w.Repeat4D(w.Scale(x, float32(i+1)), width, 1, 2, 1), w.NewI32(int32(i)))
		loss = w.Add(loss, w.Sum(w.Sqr(cache)))
	}
	assert.Equal(t, counting(width, 2*2*(1+5+14), 0), w.get(w.backward(loss)[x]))

	bad := w.SetRows(cache, w.Repeat4D(x, width, 1, 2, 1), w.NewI32(32))
	require.NoError(t, bad.Err())
	require.ErrorIs(t, w.readError(bad), ggml.ErrIndex)
}

func TestLoopsOfWritesThroughViewsCostTheSameEachRound(t *testing.T) {
	for name, round := range map[string]func(w workbench, x, one *ggml.Tensor) *ggml.Tensor{
		"reshape": func(w workbench, x, one *ggml.Tensor) *ggml.Tensor {
			return w.Reshape2D(w.AddInplace(w.Reshape1D(x, 16), one), 4, 4)
		},
		"transpose": func(w workbench, x, one *ggml.Tensor) *ggml.Tensor {
			return w.Transpose(w.Transpose(w.AddInplace(x, one)))
		},
		"detach": func(w workbench, x, one *ggml.Tensor) *ggml.Tensor { return w.Detach(w.AddInplace(x, one)) },
	} {
		w := dynamicWorkbench(t)
		first, one := w.matrix(4, 4, counting(16, 0, 1)...), w.NewF32(1)
		x := first
		rounds := func() {
			for range 200 {
				x = round(w, x, one)
			}
		}
		early := allocatedBy(rounds)
		rounds()
		assert.Less(t, allocatedBy(rounds), 2*early, name)
		assert.Equal(t, counting(16, 600, 1), w.get(x), name)
		assert.Equal(t, counting(16, 600, 1), w.get(first), name)

		before := liveBytes()
		for range 5 {
			rounds()
		}
		w.get(x)
		assert.Less(t, liveBytes()-before, 2<<20, name)
		runtime.KeepAlive(x)
	}
}

func TestGradientThroughALongChainOfViews(t *testing.T) {
	w := dynamicWorkbench(t)
	x := w.param(counting(100, 0, 0)...)
	inner := w.View1D(x, 99, 4)
	tail, detached := inner, w.Detach(x)
	for n := 98; n >= 2; n-- {
		tail, detached = w.View1D(tail, n, 4), w.View1D(detached, n, 4)
	}
	w.get(w.Sum(tail))
	w.set(x, counting(100, 0, 1)...)
	loss := w.Sum(w.Mul(tail, detached))
	assert.Equal(t, append(make([]float32, 98), 97, 98), w.get(w.backward(loss)[x]))
	_, err := w.Grad(loss, inner)
	require.ErrorIs(t, err, ggml.ErrNoGradient)
}
