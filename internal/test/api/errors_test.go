package api

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/test/testenv"
)

// https://github.com/ggml-org/ggml/issues/123
func TestWrongShapeNamesTheCall(t *testing.T) {
	w := pooledWorkbench(t)
	a, b := w.vector(1, 2, 3, 4, 5), w.vector(1, 2, 3)
	_, file, line, _ := runtime.Caller(0)
	sum := w.Add(a, b)

	_, err := w.BuildForwardExpand(w.Sqr(w.Mul(a, sum)))
	require.ErrorIs(t, err, ggml.ErrShape)
	e, ok := errors.AsType[*ggml.Error](err)
	require.True(t, ok)
	assert.Equal(t, ggml.Error{
		Op: "Add", Shapes: [][4]int{{5, 1, 1, 1}, {3, 1, 1, 1}}, Types: []ggml.Type{ggml.TypeF32, ggml.TypeF32},
		File: file, Line: line + 1, Err: e.Err,
	}, *e)
	require.ErrorContains(t, err, "Add f32(5), f32(3)")
	assert.Equal(t, err, w.readError(sum))
	assert.Equal(t, []float32{2, 4, 6}, w.compute(w.Add(b, b)))
}

// https://github.com/ggml-org/ggml/issues/484
func TestFullPoolSaysHowMuchIsMissing(t *testing.T) {
	c, err := ggml.Init(1024)
	require.NoError(t, err)
	defer c.Free()
	err = c.NewTensor1D(ggml.TypeF32, 1000).Err()
	require.ErrorIs(t, err, ggml.ErrNoMemory)
	assert.Regexp(t, `needs 4\d\d\d bytes and the context has 1024 of 1024 available`, err.Error())

	square := c.Sqr(c.NewTensor1D(ggml.TypeF32, 32))
	require.NoError(t, square.Err())
	_, err = c.BuildForwardExpand(square)
	require.ErrorIs(t, err, ggml.ErrNoMemory)
	assert.Regexp(t, `graph needs \d+ bytes and the context has \d+ of 1024 available`, err.Error())
}

// https://github.com/ggml-org/ggml/issues/478
func TestMulMatTakesDotProductsOfRows(t *testing.T) {
	w := pooledWorkbench(t)
	product := w.MulMat(w.matrix(3, 2, 1, 2, 3, 4, 5, 6), w.matrix(3, 1, 1, 0, 2))
	assert.Equal(t, [4]int{2, 1, 1, 1}, product.Shape())
	assert.Equal(t, []float32{7, 16}, w.compute(product))
}

// https://github.com/ggml-org/ggml/issues/957
func TestPermutedOperandSuggestsCont(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.Transpose(w.matrix(4, 3, counting(12, 1, 1)...))
	require.ErrorContains(t, w.SumRows(x).Err(), "Cont")
	assert.Equal(t, []float32{15, 18, 21, 24}, w.compute(w.SumRows(w.Cont(x))))
}

// https://github.com/ggml-org/ggml/issues/735
func TestResultIsUnreadableBeforeCompute(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.Transpose(w.matrix(3, 2, 1, 2, 3, 4, 5, 6))
	copied := w.Cont(x)
	require.ErrorIs(t, w.readError(copied), ggml.ErrNotComputed)
	require.ErrorIs(t, w.readError(w.Reshape1D(copied, 6)), ggml.ErrNotComputed)
	require.ErrorIs(t, copied.SetData([]float32{1}, 0), ggml.ErrNotComputed)
	require.ErrorIs(t, w.readError(copied), ggml.ErrNotComputed)
	assert.Equal(t, []float32{1, 4, 2, 5, 3, 6}, w.get(x))
}

// https://github.com/ggml-org/ggml/issues/1416
func TestOnlyClampInplaceChangesItsInput(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.vector(-2, 0, 2)
	assert.Equal(t, []float32{-1, 0, 1}, w.compute(w.Clamp(x, -1, 1)))
	assert.Equal(t, []float32{-2, 0, 2}, w.get(x))
	w.compute(w.ClampInplace(x, -1, 1))
	assert.Equal(t, []float32{-1, 0, 1}, w.get(x))
}

// https://github.com/ollama/ollama/issues/17916
func TestThreadsFollowGOMAXPROCS(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, n := range []int{1, 2, 7} {
		runtime.GOMAXPROCS(n)
		assert.Equal(t, n, ggml.GetNThreads())
	}
}

func TestBadArgumentsAreNotBlamedOnShapesOrFreeing(t *testing.T) {
	w := pooledWorkbench(t)
	x := w.vector(1, 2)
	for want, c := range map[string]struct{ err, kind error }{
		"the tensor b is nil":          {w.Add(x, nil).Err(), ggml.ErrFreed},
		"the backend is nil":           {x.Place(nil), ggml.ErrFreed},
		"eps is -1":                    {w.Norm(x, -1).Err(), ggml.ErrShape},
		"the range from 1 to 0":        {w.Clamp(x, 1, 0).Err(), ggml.ErrShape},
		"the size -1 is negative":      {errorOf(ggml.Init(-1)), ggml.ErrShape},
		"the order 0 is neither RowMa": {errorOf(x.ToMatrix(0)), ggml.ErrShape},
	} {
		require.ErrorIs(t, c.err, c.kind)
		require.ErrorContains(t, c.err, "invalid argument: "+want)
		assert.NotContains(t, c.err.Error(), c.kind.Error())
	}
}

func TestMistakesInAgNameTheUsersCall(t *testing.T) {
	c, err := ag.New()
	require.NoError(t, err)
	defer c.Free()
	x := c.Tensor(make([]float32, 6), 2, 3)
	for want, result := range map[string]*ggml.Tensor{
		"MatMul":            c.MatMul(x, x),
		"Add":               c.Add(x, c.Transpose(x)),
		"Reshape":           c.Reshape(x, 4, 4),
		"Indices":           c.Indices([]int{-1}),
		"Tensor":            c.Tensor(nil, 2, 2),
		"Softmax":           c.Softmax(nil),
		"MSELoss":           c.MSELoss(x, c.Transpose(x)),
		"Linear":            c.Linear(0, 2, ag.Relu).W,
		"Linear.Forward":    c.Sequential(ag.Func(c.Relu), c.Linear(5, 2, ag.Relu)).Forward(x),
		"Embedding.Forward": c.Embedding(3, 2).Forward(c.Tensor([]float32{7})),
	} {
		e, ok := errors.AsType[*ggml.Error](c.Relu(result).Err())
		require.True(t, ok, want)
		assert.Equal(t, want, e.Op)
		assert.Equal(t, "errors_test.go", filepath.Base(e.File))
	}
}

func TestBuildingWithoutCgoSaysThatItIsNeeded(t *testing.T) {
	build := exec.CommandContext(t.Context(), "go", "build", ".", "./nn")
	build.Dir, build.Env = testenv.Root(t), append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "needs cgo")
	assert.NotContains(t, string(out), "undefined")
}
