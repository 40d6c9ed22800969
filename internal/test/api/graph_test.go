package api

import (
	"bytes"
	"context"
	"encoding/xml"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

func TestGraphFindsItsTensors(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.vector(1, 2)
	first := w.Sqr(x)
	last := w.Add(first, x)
	require.NoError(t, x.SetName("x"))
	g := w.graph(last)

	assert.Equal(t, 2, g.NNodes())
	assert.Same(t, first, g.Node(0))
	assert.Same(t, last, g.Node(-1))
	assert.Same(t, x, g.GetTensor("x"))
	for _, missing := range []*ggml.Tensor{g.Node(2), g.Node(-3), g.GetTensor("y"), g.GetTensor("")} {
		require.ErrorIs(t, missing.Err(), ggml.ErrIndex)
	}

	var text strings.Builder
	require.NoError(t, g.Print(&text))
	assert.Equal(t, strings.Fields(`graph of 2 nodes and 1 leaves 0 leaf f32(2) "x" 1 Sqr f32(2) #0 2 Add f32(2) #1 #0`), strings.Fields(text.String()))
}

func TestGraphViewsRunInTurn(t *testing.T) {
	w := pooledWorkbench(t)
	result := w.Neg(w.Reshape2D(w.Sqr(w.vector(1, 2)), 1, 2))
	g := w.graph(result)
	head, err := g.View(0, 2)
	require.NoError(t, err)
	tail, err := g.View(2, 3)
	require.NoError(t, err)

	require.ErrorIs(t, w.GraphCompute(tail), ggml.ErrNotComputed)
	require.NoError(t, w.GraphCompute(head))
	require.ErrorIs(t, w.readError(result), ggml.ErrNotComputed)
	require.NoError(t, w.GraphCompute(tail))
	assert.Equal(t, []float32{-1, -4}, w.get(result))

	require.NoError(t, g.Reset())
	require.ErrorIs(t, w.readError(result), ggml.ErrNotComputed)
	_, err = g.View(2, 4)
	require.ErrorIs(t, err, ggml.ErrIndex)
}

func TestInPlaceOpsRunInProgramOrder(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.vector(1, 2)
	before := w.Sqr(x)
	write := w.ScaleInplace(x, 10)
	after := w.Neg(x)
	require.NoError(t, w.GraphCompute(w.graph(after, write, before)))
	assert.Equal(t, []float32{1, 4}, w.get(before))
	assert.Equal(t, []float32{-10, -20}, w.get(after))
}

func TestGraphvizShowsAnyName(t *testing.T) {
	if _, err := exec.LookPath("dot"); err != nil {
		t.Skip("needs Graphviz's dot")
	}
	names := []string{`a"];x->y;["`, `back\slash\N\`, "two\nlines\x00\x1b[31m", "<b>{r|e}</b> &amp; &#65;", "größe\xff"}
	w := pooledWorkbench(t)
	x := w.vector(1)
	for _, name := range append(names, strings.Repeat("long", 10_000)) {
		x = w.Neg(x)
		require.NoError(t, x.SetName(name))
	}
	g, path := w.graph(x), filepath.Join(t.TempDir(), "graph.dot")
	require.NoError(t, g.DumpDot(g, path))

	var complaints bytes.Buffer
	dot := exec.CommandContext(t.Context(), "dot", "-Tsvg", path)
	dot.Stderr = &complaints
	svg, err := dot.Output()
	require.NoError(t, err, complaints.String())
	var picture struct {
		Texts []string `xml:"g>g>text"`
	}
	require.NoError(t, xml.Unmarshal(svg, &picture))
	for _, name := range names {
		assert.Contains(t, picture.Texts, strconv.Quote(name))
	}
}

func TestBadIndexStopsTheRun(t *testing.T) {
	indices := map[string]func(w workbench, x *ggml.Tensor) *ggml.Tensor{
		"cast":   func(w workbench, x *ggml.Tensor) *ggml.Tensor { return w.Cast(w.Sum(x), ggml.TypeI32) },
		"argmax": func(w workbench, x *ggml.Tensor) *ggml.Tensor { return w.Argmax(x) },
	}
	for name, index := range indices {
		for _, scheduled := range []bool{false, true} {
			w := pooledWorkbench(t)
			x := w.vector(0, 0, 0, 0, 4)
			row := w.Neg(w.GetRows(w.matrix(1, 4, 10, 11, 12, 13), index(w, x)))
			g, run := w.graph(row), w.cpu.GraphCompute
			if scheduled {
				run = w.sched().GraphCompute
			}
			err := run(g)
			require.ErrorIs(t, err, ggml.ErrIndex, name)
			require.ErrorContains(t, err, "GetRows of f32(1,4) was given the index 4")
			require.ErrorIs(t, w.readError(row), ggml.ErrNotComputed)

			w.set(x, 0, 0, 2, 0, 0)
			require.NoError(t, run(g))
			assert.Equal(t, []float32{-12}, w.get(row))
		}
	}
}

// cancelledOnceAsked is a context that ends right after the first check of it, which comes just before the run.
type cancelledOnceAsked struct {
	context.Context //nolint:containedctx // it is a context
	cancel          context.CancelFunc
}

func (c cancelledOnceAsked) Err() error {
	defer c.cancel()
	return c.Context.Err()
}

func TestCancelStopsBetweenNodes(t *testing.T) {
	w := pooledWorkbench(t)
	counter, one := w.NewTensor1D(ggml.TypeF32, 1<<20), w.vector(1)
	result := counter
	const steps = 20_000
	for range steps {
		result = w.AddInplace(result, one)
	}
	g := w.graph(result)
	for _, run := range []func(context.Context, *ggml.Graph) error{w.GraphComputeContext, w.cpu.GraphComputeContext, w.sched().GraphComputeContext} {
		require.NoError(t, counter.SetZero())
		ctx, cancel := context.WithCancel(t.Context())
		require.ErrorIs(t, run(cancelledOnceAsked{ctx, cancel}, g), context.Canceled)
		assert.Less(t, w.get(counter)[0], float32(steps))
		require.ErrorIs(t, w.readError(result), ggml.ErrNotComputed)
	}
	assert.Equal(t, []float32{2}, w.compute(w.Add(one, one)))
}
