package ag_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	ref "github.com/ggml/ggml/internal/test/refcheck"
)

func newContext(t *testing.T) *ag.Context {
	t.Helper()
	c, err := ag.New(ag.Seed(1))
	require.NoError(t, err)
	t.Cleanup(c.Free)
	return c
}

func tensors(ts ...*ggml.Tensor) []*ggml.Tensor { return ts }

func byColumn(x []float64, rows int, f func(column []float64) []float64) (out []float64) {
	for column := range slices.Chunk(x, rows) {
		out = append(out, f(column)...)
	}
	return out
}

func TestElementwiseOpsMatchFloat64(t *testing.T) {
	c := newContext(t)
	signed := c.Param([]float32{-3.5, -1.2, -0.3, 0.4, 1.5, 3.6}, 2, 3)
	positive := c.Param([]float32{0.1, 0.5, 0.9, 1.3, 2, 7}, 2, 3)
	check := func(name string, x, out *ggml.Tensor, f func(float64) float64) {
		t.Run(name, func(t *testing.T) {
			ref.Compare(t, c.GGML(), out, tensors(x), func(p [][]float64) []float64 { return ref.Map(p[0], f) })
		})
	}
	hard := func(x float64) float64 { return min(1, max(0, (x+3)/6)) }
	for a, f := range map[ag.Activation]func(float64) float64{
		ag.Relu: func(x float64) float64 { return max(x, 0) }, ag.Sigmoid: ref.Sigmoid, ag.Tanh: math.Tanh,
		ag.Gelu:        func(x float64) float64 { return x * (1 + math.Erf(x/math.Sqrt2)) / 2 },
		ag.Silu:        func(x float64) float64 { return x * ref.Sigmoid(x) },
		ag.HardSigmoid: hard, ag.HardSwish: func(x float64) float64 { return x * hard(x) },
	} {
		check(string(a), signed, c.Activate(signed, a), f)
	}
	check("exp", signed, c.Exp(signed), math.Exp)
	check("log", positive, c.Log(positive), math.Log)
	check("clamp", signed, c.Clamp(signed, -1, float32(math.Inf(1))), func(x float64) float64 { return max(x, -1) })
	for _, p := range []float64{0, 1, 2, 3, 6, -1, -3} {
		check("whole power", signed, c.Pow(signed, float32(p)), func(x float64) float64 { return math.Pow(x, p) })
	}
	for _, p := range []float64{0.25, 0.5, 1.5, -0.5} {
		check("power", positive, c.Pow(positive, float32(p)), func(x float64) float64 { return math.Pow(x, p) })
	}
}

func TestFractionalPowerHasAGradientAtZero(t *testing.T) {
	c := newContext(t)
	x := c.Param([]float32{0, 4})
	grads, err := c.Backward(c.Sum(c.Pow(x, 1.5), ag.All))
	require.NoError(t, err)
	ref.Near(t, []float64{0, 3}, ref.Read(t, grads[x]))
}

func TestMatrixOpsMatchFloat64(t *testing.T) {
	c := newContext(t)
	a, batch := c.Param(ref.Random(1, 6), 2, 3), c.Param(ref.Random(2, 24), 3, 4, 2)
	ref.Compare(t, c.GGML(), c.MatMul(a, batch), tensors(a, batch), func(p [][]float64) []float64 {
		return byColumn(p[1], 3, func(x []float64) []float64 { return ref.MatVec(p[0], x) })
	})
	ref.Compare(t, c.GGML(), c.Softmax(a), tensors(a), func(p [][]float64) []float64 { return byColumn(p[0], 2, ref.Softmax) })
	ref.Compare(t, c.GGML(), c.Mean(a, ag.PerRow), tensors(a), func(p [][]float64) []float64 {
		return ref.MatVec(p[0], []float64{1. / 3, 1. / 3, 1. / 3})
	})
	column, row := c.Param(ref.Random(3, 2)), c.Param(ref.Random(4, 3), 1, 3)
	ref.Compare(t, c.GGML(), c.Mul(column, row), tensors(column, row), func(p [][]float64) []float64 {
		return byColumn(p[1], 1, func(x []float64) []float64 { return ref.MatVec(p[0], x) })
	})
}

func TestLossesMatchFloat64(t *testing.T) {
	c := newContext(t)
	logits := c.Param(ref.Random(1, 6), 3, 2)
	crossEntropy := func(p [][]float64) []float64 {
		return []float64{-(math.Log(ref.Softmax(p[0][:3])[2]) + math.Log(ref.Softmax(p[0][3:])[0])) / 2}
	}
	oneHot := c.Tensor([]float32{0, 0, 1, 1, 0, 0}, 3, 2)
	for _, loss := range tensors(
		c.SoftmaxCrossEntropyLoss(logits, oneHot),
		c.SoftmaxCrossEntropyLoss(logits, c.Indices([]int{2, 0})),
		c.SoftmaxCrossEntropyLoss(logits, c.Tensor([]float32{2, 0}, 1, 2)),
		c.CrossEntropyLoss(c.Softmax(logits), oneHot),
	) {
		ref.Compare(t, c.GGML(), loss, tensors(logits), crossEntropy)
	}
	ref.Compare(t, c.GGML(), c.MSELoss(logits, oneHot), tensors(logits), func(p [][]float64) []float64 {
		return []float64{math.Pow(floats.Distance(p[0], []float64{0, 0, 1, 1, 0, 0}, 2), 2) / 6}
	})
}

func TestMatrixKeepsRowsAndColumns(t *testing.T) {
	c := newContext(t)
	m := c.Matrix(mat.NewDense(2, 3, []float64{1, 2, 3, 4, 5, 6}))
	assert.Equal(t, []float64{6, 15}, ref.Read(t, c.Sum(m, ag.PerRow)))
	assert.Equal(t, []float64{5, 7, 9}, ref.Read(t, c.Sum(m, ag.PerColumn)))
	assert.Same(t, m, c.ToDevice(m))
}

func TestHalfPrecisionRoundsProductsButNotParameters(t *testing.T) {
	c := newContext(t)
	require.NoError(t, c.SetDtype(ggml.TypeBF16))
	w := c.Param([]float32{1 + 0x1p-10, 2}, 1, 2) // BF16 rounds the first to 1
	y := c.MatMul(w, c.Tensor([]float32{4, 8}))
	grads, err := c.Backward(y)
	require.NoError(t, err)
	assert.Equal(t, []float64{20}, ref.Read(t, y))
	assert.Equal(t, []float64{4, 8}, ref.Read(t, grads[w]))
	assert.Equal(t, []float64{1 + 0x1p-10, 2}, ref.Read(t, w))
	assert.ErrorIs(t, c.SetDtype(ggml.TypeI32), ggml.ErrType)
}

func TestMistakesAreErrors(t *testing.T) {
	c := newContext(t)
	x := c.Tensor(make([]float32, 8), 4, 2)
	for name, row := range map[string]struct {
		result *ggml.Tensor
		want   error
	}{
		"short data":       {c.Tensor([]float32{1}, 2, 2), ggml.ErrShape},
		"no data":          {c.Tensor(nil), ggml.ErrShape},
		"inner sizes":      {c.MatMul(x, x), ggml.ErrShape},
		"tiling":           {c.Add(x, c.Tensor([]float32{1, 2})), ggml.ErrShape},
		"recycling":        {c.Mul(c.Tensor([]float32{1, 2}), x), ggml.ErrShape},
		"truncating":       {c.Reshape(x, 3, -1), ggml.ErrShape},
		"target":           {c.MSELoss(x, c.Tensor(make([]float32, 4))), ggml.ErrShape},
		"label":            {c.SoftmaxCrossEntropyLoss(x, c.Indices([]int{0, 4})), ggml.ErrIndex},
		"fractional id":    {c.Embedding(3, 2).Forward(c.Tensor([]float32{0.5})), ggml.ErrIndex},
		"activation":       {c.Linear(4, 2, "swoosh").Forward(x), ggml.ErrUnsupported},
		"layer size":       {c.Linear(4, -1, ag.Relu).Forward(x), ggml.ErrShape},
		"rate":             {c.Dropout(1).Forward(x), ggml.ErrUnsupported},
		"features":         {c.BatchNorm(2).Forward(x), ggml.ErrShape},
		"heads":            {c.MultiheadAttention(4, 3).Forward(x), ggml.ErrShape},
		"passed on":        {c.Mean(c.Relu(c.MatMul(x, x)), ag.PerRow), ggml.ErrShape},
		"nil operand":      {c.Mul(nil, x), ggml.ErrFreed},
		"nil layer":        {c.Sequential(nil).Forward(x), ggml.ErrFreed},
		"nil context":      {(*ag.Context)(nil).Linear(4, 2, ag.Relu).Forward(x), ggml.ErrFreed},
		"zero-value layer": {new(ag.MultiheadAttention).Forward(x), ggml.ErrFreed},
	} {
		assert.ErrorIs(t, row.result.Err(), row.want, name)
	}
	assert.ErrorContains(t, c.MatMul(x, x).Err(), "ops_test.go")
	_, err := c.Item(x)
	assert.ErrorIs(t, err, ggml.ErrShape)
	_, err = ag.New(ag.Device("abacus"))
	assert.ErrorIs(t, err, ggml.ErrNoDevice)
}
