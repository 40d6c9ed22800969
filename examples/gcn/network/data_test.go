package network

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/testenv"
)

// The expected figures are SciPy's.
func TestCoraIsNormalisedAsInThePaper(t *testing.T) {
	data, err := Load(testenv.Shared(t, "data", "cora"))
	require.NoError(t, err)
	cpu, err := ggml.BackendCPUInit()
	require.NoError(t, err)
	defer cpu.Free()
	n, err := New(cpu, data, 1, false)
	require.NoError(t, err)
	defer n.Free()

	require.Equal(t, 13264, n.adjacency.NNZ())
	propagated := n.c.SpMM(n.adjacency, n.features.ToDense())
	got, err := n.c.Concat(n.c.Sum(n.adjacency.Values()), n.c.Sqrt(n.c.Sum(n.c.Sqr(propagated))), 0).GetF32()
	require.NoError(t, err)
	require.InEpsilonSlice(t, []float32{2505.33927, 8.0673086}, got, 1e-5)
}
