package fit

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestStepDecayIsTheSameAtOnceAndEpochByEpoch(t *testing.T) {
	rate := 8.0
	for done, want := range []float64{8, 8, 4, 4, 4, 2, 2} {
		rate = StepDecay(rate, 0.5, 3, done, done+1)
		assert.Equal(t, want, rate)
		assert.Equal(t, want, StepDecay(8, 0.5, 3, 0, done+1))
	}
}

func TestCosine(t *testing.T) {
	for elapsed, want := range map[float64]float64{0: 5, 1. / 3: 4, 0.5: 3, 1: 1, 2: 5} {
		assert.InDelta(t, want, Cosine(5, 1, elapsed), 1e-12)
	}
}

func TestPlateau(t *testing.T) {
	p := NewPlateau(2, 0.5)
	var ranOut, reached []int
	for i, figure := range []float64{9, 8.6, 8, 7.5, math.NaN(), 9, 9, 1} {
		if p.Observe(figure) {
			ranOut = append(ranOut, i)
		}
		if p.Reached() {
			reached = append(reached, i)
		}
	}
	assert.Equal(t, []int{4, 6}, ranOut)
	assert.Equal(t, []int{4, 5, 6}, reached)
}
