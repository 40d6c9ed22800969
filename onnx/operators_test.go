package onnx_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/onnxcase"
	"github.com/ggml/ggml/onnx"
)

var recordedFile = flag.String("recorded", "testdata/operators.jsonl", "what testdata/record.py wrote")

// recorded is one use of an operator, with what onnxruntime gave.
type recorded struct {
	Op              string
	Opset           int
	Attributes      map[string]json.RawMessage
	Inputs, Outputs []*recordedValue
}

type recordedValue struct {
	Type  onnx.Type
	Shape []int
	Data  string
}

func (r recordedValue) value(tb testing.TB) *onnx.Value {
	var ints []int64
	var floats []float64
	for word := range strings.FieldsSeq(r.Data) {
		x, err := strconv.ParseFloat(word, 64)
		require.NoError(tb, err)
		floats = append(floats, x)
		if n, err := strconv.ParseInt(word, 10, 64); err == nil {
			ints = append(ints, n)
		}
	}
	v := onnxcase.Value(floats, r.Shape...)
	if len(ints) == len(floats) {
		v = onnxcase.Value(ints, r.Shape...)
	}
	v, err := v.Convert(r.Type)
	require.NoError(tb, err)
	return v
}

func decodeAs[T any](text []byte) (any, error) {
	var v T
	err := json.Unmarshal(text, &v)
	return v, err
}

// trial is a model of one node, with its inputs and the outputs that it must give.
type trial struct {
	onnxcase.Model
	inputs, want values
}

func (r recorded) trial(tb testing.TB) trial {
	node := onnxcase.Node{Op: r.Op, Attributes: onnxcase.Attributes{}}
	for name, text := range r.Attributes {
		for _, decode := range []func([]byte) (any, error){
			decodeAs[int], decodeAs[float64], decodeAs[string], decodeAs[[]int], decodeAs[[]float32], decodeAs[[]string],
		} {
			if v, err := decode(text); err == nil {
				node.Attributes[name] = v
				break
			}
		}
	}
	name := func(prefix string, list []*recordedValue) (names string, byName values) {
		byName = values{}
		for i, v := range list {
			if v == nil {
				names += " -"
				continue
			}
			names += fmt.Sprint(" ", prefix, i)
			byName[fmt.Sprint(prefix, i)] = v.value(tb)
		}
		return names, byName
	}
	var t trial
	node.In, t.inputs = name("x", r.Inputs)
	node.Out, t.want = name("y", r.Outputs)
	t.Opset, t.Nodes = r.Opset, []onnxcase.Node{node}
	t.Inputs, t.Outputs = onnxcase.Names(strings.ReplaceAll(node.In, "-", "")), onnxcase.Names(node.Out)
	return t
}

// withWeights returns the trial with all its inputs but the first as initializers.
func (t trial) withWeights() trial {
	t.Weights = maps.Clone(t.inputs)
	delete(t.Weights, "x0")
	t.inputs = values{"x0": t.inputs["x0"]}
	return t
}

func readRecorded(tb testing.TB) (all []recorded) {
	text, err := os.ReadFile(*recordedFile)
	require.NoError(tb, err)
	for line := range bytes.Lines(text) {
		var r recorded
		require.NoError(tb, json.Unmarshal(line, &r))
		all = append(all, r)
	}
	require.NotEmpty(tb, all)
	return all
}

func TestOperatorsMatchOnnxruntime(t *testing.T) {
	for i, r := range readRecorded(t) {
		t.Run(fmt.Sprintf("%s line %d", r.Op, i+1), func(t *testing.T) {
			given := r.trial(t)
			for _, trial := range []trial{given, given.withWeights()} {
				got := run(t, trial.Model, trial.inputs)
				for name, want := range trial.want {
					tolerance := onnxcase.Largest(1e-4)
					if want.Type() == onnx.Float16 {
						tolerance = onnxcase.Largest(2e-3)
					}
					require.NoError(t, onnxcase.Compare(got[name], want, tolerance), name)
				}
			}
		})
	}
}

func TestIntegersStayExact(t *testing.T) {
	const big = 1<<62 + 1
	x := onnxcase.Vector[int64](big, -big, 3)
	for _, c := range []struct {
		op    string
		other *onnx.Value
		want  []int64
	}{
		{"Add", onnxcase.Scalar(2), []int64{big + 2, 2 - big, 5}},
		{"Div", onnxcase.Scalar(3), []int64{big / 3, -big / 3, 1}},
		{"Mod", onnxcase.Scalar(4), []int64{1, 3, 3}},
		{"Max", onnxcase.Scalar(big - 1), []int64{big, big - 1, big - 1}},
		{"Equal", onnxcase.Scalar(big - 1), []int64{0, 0, 0}},
		{"Pow", onnxcase.Vector(1, 1, 39), []int64{big, -big, 4052555153018976267}},
		{"MatMul", onnxcase.Vector(1, 0, 1), []int64{big + 3}},
		{"CumSum", onnxcase.Scalar(0), []int64{big, 0, 3}},
		{"ReduceSum", onnxcase.Vector(0), []int64{3}},
		{"Gather", onnxcase.Vector(-2), []int64{-big}},
	} {
		got := run(t, single(c.op, "a b", nil), values{"a": x, "b": c.other})
		assert.Equal(t, c.want, onnxcase.Elements[int64](got["y"]), c.op)
	}
}

func TestOperandsThatDoNotFitAreExplained(t *testing.T) {
	matrix := onnxcase.Value(make([]float32, 6), 2, 3)
	for _, c := range []struct {
		op   string
		a, b *onnx.Value
		kind error
		text string
	}{
		{"MatMul", matrix, matrix, ggml.ErrShape, `MatMul "y" of float32[2 3], float32[2 3]: wrong shape: the inner axes differ`},
		{"Add", matrix, onnxcase.Vector[float32](1, 2), ggml.ErrShape, "do not broadcast"},
		{"Add", matrix, onnxcase.Scalar(1), ggml.ErrType, "float32 and int64"},
		{"Gather", matrix, onnxcase.Vector(0, 2), ggml.ErrIndex, "Gather"},
		{"Reshape", matrix, onnxcase.Vector(4, -1), ggml.ErrShape, "6 elements do not make [4 -1]"},
		{"Div", onnxcase.Scalar(1), onnxcase.Scalar(0), ggml.ErrShape, "divided by zero"},
		{"Expand", matrix, onnxcase.Vector(1<<36, 1, 1), ggml.ErrNoMemory, ""},
		{"Tile", matrix, onnxcase.Vector(1<<62, 1<<62), ggml.ErrNoMemory, "limit"},
	} {
		_, err := load(t, single(c.op, "a b", nil)).Run(t.Context(), values{"a": c.a, "b": c.b})
		assert.ErrorIs(t, err, c.kind, c.op)
		assert.ErrorContains(t, err, c.text, c.op)
	}
}
