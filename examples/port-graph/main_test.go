package main

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAttendGivesTheWeightedMeansOfEarlierTokens(t *testing.T) {
	got, err := attend()
	require.NoError(t, err)
	e := math.Exp(1 / math.Sqrt2) // the weight of a dot product of 1
	third := (e + e*e) / (2*e + e*e)
	assert.InDeltaSlice(t, []float64{1, 0, 1 / (1 + e), e / (1 + e), third, third}, got, 1e-5)
}
