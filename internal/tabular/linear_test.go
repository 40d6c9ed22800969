package tabular

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The weights are those of scikit-learn's Ridge(alpha=2) and LogisticRegression(C=0.5), on the same rows.
func TestLinearModelsMatchScikitLearn(t *testing.T) {
	var examples []example
	for i := range 12 {
		examples = append(examples, example{[]feature{{0, float32(i)/4 - 1}, {1, float32(i * i % 5)}}, float32(i / 4)})
	}
	for scores, want := range map[int][]float64{
		1: {0.7249, -0.0638, 0.8398},
		3: {-0.9347, 0.0170, 0.9177, 0.1684, -0.1019, -0.0665, -0.0696, 0.3578, -0.2882},
	} {
		got, err := fitLinear(t.Context(), make(linear, 3*scores), examples, scores, 2)
		require.NoError(t, err)
		assert.InDeltaSlice(t, want, []float64(got), 2e-3)
	}
}
