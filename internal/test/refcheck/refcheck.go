// Package refcheck tests a layer against a float64 function that computes the same thing.
package refcheck

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/diff/fd"
	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml"
)

// Random returns n repeatable numbers from -1 to 1.
func Random(seed uint64, n int) []float32 {
	random := rand.New(rand.NewPCG(seed, 1))
	values := make([]float32, n)
	for i := range values {
		values[i] = 2*random.Float32() - 1
	}
	return values
}

// Read returns a tensor's values.
func Read(t testing.TB, tensor *ggml.Tensor) []float64 {
	t.Helper()
	values, err := tensor.GetF32()
	require.NoError(t, err)
	return widen(values)
}

func widen(values []float32) []float64 {
	wide := make([]float64, len(values))
	for i, v := range values {
		wide[i] = float64(v)
	}
	return wide
}

// Near requires agreement to what float32 arithmetic allows.
func Near(t testing.TB, want, got []float64, what ...any) {
	t.Helper()
	require.Len(t, got, len(want), what...)
	for i := range want {
		require.InDelta(t, want[i], got[i], 5e-5*(1+math.Abs(want[i])), "element %d of %v", i, what)
	}
}

// Compare checks out against reference, which gets the values of params. Then
// it checks the gradient of a random weighting of out, for each of params,
// against central differences of reference.
func Compare(t testing.TB, c *ggml.Context, out *ggml.Tensor, params []*ggml.Tensor, reference func(p [][]float64) []float64) {
	t.Helper()
	values := make([][]float64, len(params))
	for i, p := range params {
		values[i] = Read(t, p)
	}
	Near(t, reference(values), Read(t, out), "the output")

	mix, weights := c.DupTensor(out), Random(99, out.Nelements())
	require.NoError(t, mix.SetF32(weights))
	grads, err := c.Grad(c.Sum(c.Mul(out, mix)), params...)
	require.NoError(t, err)
	for i, at := range values {
		want := fd.Gradient(nil, func(x []float64) float64 {
			values[i] = x
			return floats.Dot(reference(values), widen(weights))
		}, at, &fd.Settings{Formula: fd.Central, Step: 1e-6})
		values[i] = at
		Near(t, want, Read(t, grads[i]), "gradient", i)
	}
}

// MatVec returns the product of a column-major matrix and a vector.
func MatVec(matrix, x []float64) []float64 {
	y := make([]float64, len(matrix)/len(x))
	for j, v := range x {
		floats.AddScaled(y, v, matrix[j*len(y):(j+1)*len(y)])
	}
	return y
}

// Softmax returns the probabilities for some logits.
func Softmax(logits []float64) []float64 {
	total := floats.LogSumExp(logits)
	return Map(logits, func(z float64) float64 { return math.Exp(z - total) })
}

// Sigmoid returns 1 / (1 + exp(-x)).
func Sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// Map applies f to each of x.
func Map(x []float64, f func(float64) float64) []float64 {
	y := make([]float64, len(x))
	for i, v := range x {
		y[i] = f(v)
	}
	return y
}
