package main

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestModelLearnsTheSine(t *testing.T) {
	got, err := fitSine([]float32{-2, 0.5, 1.5})
	require.NoError(t, err)
	// The same recipe in NumPy, in float64, ends 0.07 to 0.09 off at -2.
	assert.InDeltaSlice(t, []float64{math.Sin(-2), math.Sin(0.5), math.Sin(1.5)}, got, 0.12)
}
