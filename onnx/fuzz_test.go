package onnx_test

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/test/onnxcase"
	"github.com/ggml/ggml/onnx"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// survive loads and runs a model, which may be refused at either step, but not by a bug.
func survive(t *testing.T, file []byte, inputs values) {
	t.Helper()
	m, err := onnx.LoadBytes(file)
	if err == nil {
		defer m.Free()
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err = m.Run(ctx, inputs)
	}
	require.NotErrorIs(t, err, plain.ErrInternal)
}

// FuzzLoad starts from models that have no inputs, so that whatever loads also runs.
func FuzzLoad(f *testing.F) {
	seen := map[string]bool{}
	for _, r := range readRecorded(f) {
		if !seen[r.Op] {
			seen[r.Op] = true
			trial := r.trial(f)
			trial.Weights = trial.inputs
			f.Add(trial.Encode())
		}
	}
	branch := graph("", "r", node("my.F", "v", "r", attributes{"a": 0.5}))
	body := graph("i c v", "c w v", node("If", "c", "w", attributes{"then_branch": branch, "else_branch": branch}))
	nested := model("", "y z", node("Loop", "n - x", "y all", attributes{"body": body}),
		node("Scan", "all", "z", attributes{"num_scan_inputs": 1, "body": graph("row", "r", node("Add", "row x", "r", nil))}))
	nested.Weights = values{"n": onnxcase.Scalar(2), "x": onnxcase.Vector[float32](1, -1)}
	nested.Functions = []onnxcase.Function{{Node: node("my.F", "p", "q", nil), Body: nodes{node("Elu", "p", "q", attributes{"alpha": onnxcase.Ref("a")})}}}
	f.Add(nested.Encode())
	f.Add(external("data", "0").Encode())
	f.Fuzz(func(t *testing.T, file []byte) { survive(t, file, nil) })
}

// awkward are the numbers at which arithmetic on shapes goes wrong. None makes a tensor that is large but fits.
var awkward = []int{0, 0, 1, 1, 2, 3, 7, -1, -2, -9, 1 << 39, math.MaxInt64, math.MinInt64}

// damage changes an attribute or an input of a trial, or its operator.
func damage(r *rand.Rand, t *trial, operators []plain.Operator) {
	number := func() int { return awkward[r.IntN(len(awkward))] }
	n := &t.Nodes[0]
	switch kind := r.IntN(8); {
	case kind == 0:
		n.Op, n.Attributes, t.Opset = operators[r.IntN(len(operators))].Name, nil, 6+r.IntN(21)
	case kind < 3 && len(n.Attributes) > 0:
		name := slices.Sorted(maps.Keys(n.Attributes))[r.IntN(len(n.Attributes))]
		switch v := n.Attributes[name].(type) {
		case int:
			n.Attributes[name] = number()
		case []int:
			v = append(v, 1)
			v[r.IntN(len(v))] = number()
			n.Attributes[name] = v[:len(v)-min(r.IntN(4), 1)]
		default:
			delete(n.Attributes, name)
		}
	default:
		name := t.Inputs[r.IntN(len(t.Inputs))].Name
		t.inputs[name] = damageValue(r, t.inputs[name], number)
	}
}

func damageValue(r *rand.Rand, v *onnx.Value, number func() int) *onnx.Value {
	data, shape, typ := append(onnxcase.Elements[int](v), 1), v.Shape(), v.Type()
	switch kind := r.IntN(6); {
	case kind == 0:
		typ = []onnx.Type{onnx.Float32, onnx.Float16, onnx.Int64, onnx.Uint8, onnx.Bool}[r.IntN(5)]
	case kind == 1:
		shape = slices.Insert(shape, r.IntN(len(shape)+1), r.IntN(3))
	case kind == 2 && len(shape) > 0:
		shape = shape[1:]
	case kind == 3 && len(shape) > 0:
		shape[r.IntN(len(shape))] = r.IntN(3)
	default:
		data[r.IntN(len(data))] = number()
	}
	resized := make([]int, array.Product(shape))
	copy(resized, data)
	v, _ = onnxcase.Value(resized, shape...).Convert(typ)
	return v
}

// FuzzOperators gives operators operands and attributes that are nearly right.
func FuzzOperators(f *testing.F) {
	all, operators := readRecorded(f), plain.Operators()
	for seed := range uint64(20) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		r := rand.New(rand.NewPCG(seed, 0))
		for range 50 {
			trial := all[r.IntN(len(all))].trial(t)
			for range 3 {
				damage(r, &trial, operators)
				survive(t, trial.Encode(), trial.inputs)
			}
		}
	})
}
