package onnx_test

import (
	"context"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/onnxcase"
	"github.com/ggml/ggml/onnx"
)

type (
	values     = map[string]*onnx.Value
	attributes = onnxcase.Attributes
	nodes      = []onnxcase.Node
)

func node(op, in, out string, given attributes) onnxcase.Node {
	return onnxcase.Node{Op: op, In: in, Out: out, Attributes: given}
}

// graph declares only the names of its inputs and outputs.
func graph(in, out string, list ...onnxcase.Node) onnxcase.Graph {
	return onnxcase.Graph{Inputs: onnxcase.Names(in), Outputs: onnxcase.Names(out), Nodes: list}
}

func model(in, out string, list ...onnxcase.Node) onnxcase.Model {
	return onnxcase.Model{Opset: 21, Graph: graph(in, out, list...)}
}

// single is a model of one node, whose output is y.
func single(op, in string, given attributes) onnxcase.Model {
	return model(in, "y", node(op, in, "y", given))
}

func load(t *testing.T, m onnxcase.Model) *onnx.Model {
	t.Helper()
	loaded, err := onnx.LoadBytes(m.Encode())
	require.NoError(t, err)
	t.Cleanup(loaded.Free)
	return loaded
}

func run(t *testing.T, m onnxcase.Model, inputs values) values {
	t.Helper()
	outputs, err := load(t, m).Run(t.Context(), inputs)
	require.NoError(t, err)
	return outputs
}

func assertValue(t *testing.T, want, got *onnx.Value) {
	t.Helper()
	assert.NoError(t, onnxcase.Compare(got, want, onnxcase.Each(1e-6)))
}

// linear is y = x w + b, where w is also listed as an input, as old exporters do.
func linear() onnxcase.Model {
	m := model("", "", node("MatMul", "x w", "p", nil), node("Add", "p b", "y", nil))
	m.Inputs = []onnx.Info{
		{Name: "x", Type: onnx.Float32, Shape: []int{-1, 2}, Axes: []string{"batch", ""}},
		{Name: "w", Type: onnx.Float32, Shape: []int{2, 1}},
		{Name: "b", Type: onnx.Float32, Shape: []int{}, Axes: []string{}},
	}
	m.Outputs = []onnx.Info{{Name: "y", Type: onnx.Float32}}
	m.Weights = values{"w": onnxcase.Value([]float32{1, 10}, 2, 1)}
	return m
}

func TestAModelDescribesItself(t *testing.T) {
	source := linear()
	m := load(t, source)
	m.Inputs()[0].Shape[1] = 7
	m.Summary().Operators["Add"] = 7
	assert.Equal(t, []onnx.Info{source.Inputs[0], source.Inputs[2]}, m.Inputs())
	assert.Equal(t, source.Outputs, m.Outputs())
	assert.Equal(t, `Producer     onnxcase
IR version   10
Opsets       ai.onnx 21
Inputs       x float32[batch 2]
             b float32[]
Outputs      y float32[...]
Weights      2 in 8 bytes
Operators    Add 1
             MatMul 1
Unsupported  nothing
`, m.Summary().String())
}

func TestNamesFromAFileCannotCommandATerminal(t *testing.T) {
	path := single("Odd\x1b[2J", "a\x1b[2J", nil).Write(t)
	summary, err := onnx.Inspect(path)
	require.NoError(t, err)
	_, err = onnx.Load(path)
	require.Error(t, err)
	assert.NotContains(t, summary.String()+err.Error(), "\x1b")
}

func TestAWrongInputIsNamedWithWhatWasExpected(t *testing.T) {
	m, b := load(t, linear()), onnxcase.Scalar[float32](0)
	for _, c := range []struct {
		inputs values
		kind   error
		text   string
	}{
		{values{"x": onnxcase.Vector[float32](1, 2), "b": b}, ggml.ErrShape, `input "x" is float32[2], and must be float32[batch 2]`},
		{values{"x": onnxcase.Value([]float32{1, 2}, 2, 1), "b": b}, ggml.ErrShape, `input "x" is float32[2 1], and must be float32[batch 2]`},
		{values{"x": onnxcase.Value([]int{1, 2}, 1, 2), "b": b}, ggml.ErrType, `input "x" is int64[1 2], and must be float32[batch 2]`},
		{values{"x": nil, "b": b}, ggml.ErrShape, `input "x" is missing, and must be float32[batch 2]`},
		{values{"X": b, "b": b}, ggml.ErrShape, `no input "X", only ["x" "b"]`},
		{nil, ggml.ErrShape, `input "b" is missing`},
	} {
		_, err := m.Run(t.Context(), c.inputs)
		assert.ErrorIs(t, err, c.kind)
		assert.ErrorContains(t, err, c.text)
	}
}

func TestFloat32ServesForAHalfInput(t *testing.T) {
	m := single("Neg", "x", nil)
	m.Inputs[0].Type = onnx.Float16
	y := run(t, m, values{"x": onnxcase.Vector[float32](2049)})["y"]
	assert.Equal(t, onnx.Float16, y.Type())
	assert.Equal(t, []float32{-2048}, onnxcase.Elements[float32](y))
}

func TestRunsOverlapEachOtherAndFree(t *testing.T) {
	m := load(t, linear())
	var all, started sync.WaitGroup
	for g := range 4 {
		started.Add(1)
		all.Go(func() {
			begun := sync.OnceFunc(started.Done)
			defer begun()
			for i := 0; ; i++ {
				rows := 1 + i%5
				x := onnxcase.Value(slices.Repeat([]float32{float32(g), 1}, rows), rows, 2)
				out, err := m.Run(t.Context(), values{"x": x, "b": onnxcase.Scalar(float32(i))})
				if err != nil {
					assert.ErrorIs(t, err, ggml.ErrFreed)
					return
				}
				assert.Equal(t, slices.Repeat([]float32{float32(g + 10 + i)}, rows), onnxcase.Elements[float32](out["y"]))
				if i == 20 {
					begun()
				}
			}
		})
	}
	started.Wait()
	m.Free()
	all.Wait()
}

func TestLongRunsStopWithTheirContext(t *testing.T) {
	const n = 200_000
	corners := make([]float32, 4*n)
	for i := range corners {
		corners[i] = float32(i)
	}
	square := onnxcase.Value(make([]int64, 9<<20), 3<<10, 3<<10)
	for name, c := range map[string]struct {
		model  onnxcase.Model
		inputs values
	}{
		"an endless loop": {
			model("go x", "y", node("Loop", "- go x", "y", attributes{"body": graph("i c v", "c w", node("Neg", "v", "w", nil))})),
			values{"go": onnxcase.Scalar(true), "x": onnxcase.Scalar[float32](1)},
		},
		"an integer product": {single("MatMul", "a b", nil), values{"a": square, "b": square}},
		"suppression": {single("NonMaxSuppression", "boxes scores limit", nil), values{
			"boxes": onnxcase.Value(corners, 1, n, 4), "scores": onnxcase.Value(corners[:n], 1, 1, n), "limit": onnxcase.Scalar(n),
		}},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := load(t, c.model).Run(ctx, c.inputs)
		cancel()
		assert.ErrorIs(t, err, context.DeadlineExceeded, name)
	}
}

func TestNilAndZeroHandlesGiveErrors(t *testing.T) {
	for _, m := range []*onnx.Model{nil, {}} {
		_, err := m.Run(t.Context(), nil)
		assert.ErrorIs(t, err, ggml.ErrFreed)
		assert.Empty(t, m.Inputs())
		assert.Empty(t, m.Summary().Outputs)
		m.Free()
	}
	for _, v := range []*onnx.Value{nil, {}} {
		_, err := onnx.Data[int](v)
		assert.ErrorIs(t, err, ggml.ErrFreed)
		assert.ErrorIs(t, onnx.WriteValue(filepath.Join(t.TempDir(), "v.pb"), v), ggml.ErrFreed)
		assert.Empty(t, v.Shape())
	}
}
