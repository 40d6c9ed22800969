package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSavedModelKnowsTheCircle(t *testing.T) {
	path := filepath.Join(t.TempDir(), "circle.gguf")
	accuracy, err := train(t.Context(), path)
	require.NoError(t, err)
	assert.Greater(t, accuracy, 0.95)
	classes, err := classify(t.Context(), path, [][]float64{{0.2, -0.3}, {1.1, 1.1}, {-0.8, 0}, {0, -1.2}})
	require.NoError(t, err)
	assert.Equal(t, []int{1, 0, 1, 0}, classes)
}
