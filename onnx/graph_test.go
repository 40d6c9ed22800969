package onnx_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/onnxcase"
	"github.com/ggml/ggml/onnx"
)

func TestNodesRunInAnyOrderAndOutputsMayRepeatInputs(t *testing.T) {
	m := model("x", "y x k", node("Neg", "sum", "y", nil), node("Add", "x k", "sum", nil), node("Constant", "", "k", attributes{"value_int": 2}))
	out := run(t, m, values{"x": onnxcase.Vector(1, 5)})
	assertValue(t, onnxcase.Vector(-3, -7), out["y"])
	assertValue(t, onnxcase.Vector(1, 5), out["x"])
	assertValue(t, onnxcase.Scalar(2), out["k"])
}

func TestWhatNoOutputNeedsIsNeitherRunNorRefused(t *testing.T) {
	m := model("x", "y", node("Neg", "x", "y", nil), node("RandomNormalLike", "x", "noise", nil))
	assert.Equal(t, map[string]int{"Neg": 1}, load(t, m).Summary().Operators)
}

func TestBranchesSeeEveryGraphAroundThem(t *testing.T) {
	inner := attributes{"then_branch": graph("", "r", node("Add", "late w", "r", nil)), "else_branch": graph("", "x")}
	outer := attributes{"then_branch": graph("", "s", node("If", "b", "s", inner)), "else_branch": graph("", "w")}
	m := model("a b x", "y", node("If", "a", "y", outer), node("Neg", "x", "late", nil))
	m.Weights = values{"w": onnxcase.Vector[float32](10, 20)}
	for conditions, want := range map[[2]bool]*onnx.Value{
		{true, true}: onnxcase.Vector[float32](9, 19), {true, false}: onnxcase.Scalar[float32](1), {false, true}: m.Weights["w"],
	} {
		inputs := values{"a": onnxcase.Scalar(conditions[0]), "b": onnxcase.Scalar(conditions[1]), "x": onnxcase.Scalar[float32](1)}
		assertValue(t, want, run(t, m, inputs)["y"])
	}
}

func TestLoopEndsByCountOrCondition(t *testing.T) {
	body := graph("i c v", "more twice", node("Add", "v v", "twice", nil), node("Less", "twice limit", "more", nil))
	body.Outputs = append(body.Outputs, onnx.Info{Name: "i", Type: onnx.Int64})
	m := model("n go x limit", "y steps", node("Loop", "n go x", "y steps", attributes{"body": body}))
	for _, c := range []struct{ n, limit, want, steps int }{{3, 100, 8, 3}, {9, 10, 16, 4}, {0, 10, 1, 0}} {
		out := run(t, m, values{"n": onnxcase.Scalar(c.n), "go": onnxcase.Scalar(true), "x": onnxcase.Scalar(1), "limit": onnxcase.Scalar(c.limit)})
		assertValue(t, onnxcase.Scalar(c.want), out["y"])
		assertValue(t, onnxcase.Vector([]int{0, 1, 2, 3}[:c.steps]...), out["steps"])
	}
}

func TestScanFollowsItsAxesAndDirections(t *testing.T) {
	body := graph("sum column", "next next", node("Add", "sum column", "next", nil))
	inputs := values{"zero": onnxcase.Vector(0, 0), "x": onnxcase.Value([]int{1, 2, 3, 10, 20, 30}, 2, 3)}
	out := run(t, model("zero x", "total y", node("Scan", "zero x", "total y", attributes{
		"body": body, "num_scan_inputs": 1, "scan_input_axes": []int{-1}, "scan_output_axes": []int{1},
		"scan_input_directions": []int{1}, "scan_output_directions": []int{1},
	})), inputs)
	assertValue(t, onnxcase.Vector(6, 60), out["total"])
	assertValue(t, onnxcase.Value([]int{6, 5, 3, 60, 50, 30}, 2, 3), out["y"])

	batched := model("n zero x", "total y", node("Scan", "n zero x", "total y", attributes{"body": body, "num_scan_inputs": 1}))
	batched.Opset, inputs["n"] = 8, onnxcase.Vector(3, 2)
	assertValue(t, onnxcase.Value([]int{1, 3, 6, 10, 30, 0}, 2, 3), run(t, batched, inputs)["y"])
}

func TestSequencesWorkWithinAModel(t *testing.T) {
	gather := graph("i c list", "c longer", node("SequenceAt", "negated i", "item", nil), node("SequenceInsert", "list item front", "longer", nil))
	m := model("x front", "y",
		node("SplitToSequence", "x", "all", attributes{"keepdims": 0}),
		node("SequenceErase", "all", "most", nil),
		node("SequenceMap", "most", "negated", attributes{"body": graph("v", "w", node("Neg", "v", "w", nil))}),
		node("SequenceLength", "negated", "n", nil),
		node("SequenceEmpty", "", "none", nil),
		node("Loop", "n - none", "reversed", attributes{"body": gather}),
		node("ConcatFromSequence", "reversed", "y", attributes{"axis": -1, "new_axis": 1}))
	inputs := values{"x": onnxcase.Value([]float32{1, 2, 3, 4, 5, 6}, 3, 2), "front": onnxcase.Scalar(0)}
	assertValue(t, onnxcase.Value([]float32{-3, -1, -4, -2}, 2, 2), run(t, m, inputs)["y"])

	m.Outputs = onnxcase.Names("reversed")
	_, err := load(t, m).Run(t.Context(), inputs)
	assert.ErrorIs(t, err, ggml.ErrUnsupported)
}

func TestFunctionsAreInlined(t *testing.T) {
	m := model("x", "usual steep same", node("my.Outer", "x", "usual same", nil), node("my.Outer", "x", "steep", attributes{"slope": 3.0}))
	m.Functions = []onnxcase.Function{
		{Node: node("my.Outer", "a floor", "b a", attributes{"slope": 0.5}), Body: nodes{
			node("my.Leak", "a", "t", attributes{"by": onnxcase.Ref("slope")}), node("Clip", "t floor", "b", nil),
		}},
		{Node: node("my.Leak", "t", "a", nil), Body: nodes{node("LeakyRelu", "t", "a", attributes{"alpha": onnxcase.Ref("by")})}},
	}
	x := onnxcase.Vector[float32](-2, 2)
	out := run(t, m, values{"x": x})
	assertValue(t, onnxcase.Vector[float32](-1, 2), out["usual"])
	assertValue(t, onnxcase.Vector[float32](-6, 2), out["steep"])
	assertValue(t, x, out["same"])
}

func TestSparseInitializersBecomeDense(t *testing.T) {
	for _, indices := range []*onnx.Value{onnxcase.Vector(1, 2), onnxcase.Value([]int{0, 1, 1, 0}, 2, 2)} {
		m := model("", "w")
		sparse := onnxcase.Message{}.Bytes(1, onnxcase.Tensor(onnxcase.Vector(7, 8)).Text(8, "w")).Bytes(2, onnxcase.Tensor(indices))
		m.Extra = m.Extra.Bytes(15, sparse.Int(3, 2).Int(3, 2))
		assertValue(t, onnxcase.Value([]int{0, 7, 8, 0}, 2, 2), run(t, m, nil)["w"])
	}
}
