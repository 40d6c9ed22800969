// Package torchref compares layers with the values and gradients that record.py recorded from PyTorch.
package torchref

import (
	_ "embed"
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

//go:embed recorded.json
var recorded []byte

// Sequences returns the input of the cases for sequences: (features, steps, batch).
func Sequences(c *ag.Context) *ggml.Tensor { return c.UniformParam(0, 4, 5, 3) }

// Images returns the input of the cases for images: (width, height, channels, batch).
func Images(c *ag.Context) *ggml.Tensor { return c.UniformParam(0, 5, 4, 2, 2) }

// Mask returns the padding mask of the padded cases.
func Mask(c *ag.Context) *ggml.Tensor {
	return c.Tensor([]float32{1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 1, 0, 1, 0, 0}, 5, 3)
}

func wave(seed, n int) []float32 {
	values := make([]float32, n)
	for k := range values {
		i := float64(k + 1)
		values[k] = float32(math.Sin(i*i*0.37 + i*float64(seed)))
	}
	return values
}

// Compare sets the operands, which are parameters of c, as the named case had them. It then checks
// the result of forward and every operand's gradient.
func Compare(t *testing.T, c *ag.Context, name string, operands []*ggml.Tensor, forward func() *ggml.Tensor) {
	t.Helper()
	var cases map[string][][]float64
	require.NoError(t, json.Unmarshal(recorded, &cases))
	require.Len(t, cases[name], 1+len(operands), "the result and the gradients of %q", name)
	for k, operand := range operands {
		require.NoError(t, operand.SetF32(wave(1+k, operand.Nelements())))
	}
	y := forward()
	require.NoError(t, y.Err(), name)
	shape := y.Shape()
	grads, err := c.Backward(c.Sum(c.Mul(y, c.Tensor(wave(0, y.Nelements()), shape[:]...)), ag.All))
	require.NoError(t, err, name)

	results := []*ggml.Tensor{y}
	for _, operand := range operands {
		results = append(results, grads[operand])
	}
	for k, want := range cases[name] {
		got, err := results[k].GetF32()
		require.NoError(t, err, name)
		require.Len(t, got, len(want), name)
		for i, v := range want {
			require.InDelta(t, v, got[i], 1e-4*(1+math.Abs(v)), "%s: element %d of result %d", name, i, k)
		}
	}
}
