package fit

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/stat"
)

func TestBatchesWithShortLastStep(t *testing.T) {
	assert.Equal(t, []Batch{
		{Start: 2, Len: 4, Share: 0.5},
		{Start: 6, Len: 4, Share: 0.5, Last: true},
		{Start: 10, Len: 4, Share: 0.8},
		{Start: 14, Len: 1, Share: 0.2, Last: true},
	}, slices.Collect(Batches(2, 15, 4, 2)))
	assert.Empty(t, slices.Collect(Batches(3, 3, 4, 2)))
}

func TestSplit(t *testing.T) {
	assert.Equal(t, 35, Split(35, 8, 0))
	assert.Equal(t, 16, Split(32, 16, 0.25), "whole steps")
	assert.Equal(t, 24, Split(32, 32, 0.25), "less than one step")
	assert.Equal(t, 90, Split(100, 32, 0.1))
}

func TestTally(t *testing.T) {
	var tally Tally
	accuracy, _ := tally.Accuracy()
	assert.True(t, math.IsNaN(accuracy))

	losses := []float64{0.9, 0.4, 0.75}
	for _, loss := range losses {
		tally.AddLoss(loss, 8)
	}
	mean, stdErr := tally.Loss()
	assert.InDelta(t, stat.Mean(losses, nil), mean, 1e-12)
	assert.InDelta(t, stat.StdErr(stat.StdDev(losses, nil), 3), stdErr, 1e-12)

	tally.AddLoss(2, 1)
	mean, _ = tally.Loss()
	assert.InDelta(t, (2.05*8+2)/25, mean, 1e-12)

	tally.AddPredictions([]int32{1, 0, 2, 2}, []int32{1, 0, 2, 0})
	accuracy, stdErr = tally.Accuracy()
	assert.InDelta(t, 0.75, accuracy, 0)
	assert.InDelta(t, 0.25, stdErr, 1e-12)
}
