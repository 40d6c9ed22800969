package fit

import "math"

// A Tally sums up the losses and predictions of batches. Its zero value is empty.
type Tally struct {
	Datapoints  int
	Predictions []int32

	batches, correct int
	sum, sumSquares  float64 // of the loss per datapoint, over datapoints
}

// AddLoss records a batch of n datapoints whose mean loss is given.
func (t *Tally) AddLoss(mean float64, n int) {
	t.batches++
	t.Datapoints += n
	t.sum += mean * float64(n)
	t.sumSquares += mean * mean * float64(n)
}

// AddPredictions records predicted classes and the true ones.
func (t *Tally) AddPredictions(predicted, want []int32) {
	t.Predictions = append(t.Predictions, predicted...)
	for i, class := range predicted {
		if class == want[i] {
			t.correct++
		}
	}
}

// Loss returns the mean loss per datapoint and its standard error, estimated
// from the spread between batches. The error is NaN below two batches.
func (t *Tally) Loss() (mean, stdErr float64) {
	if t.Datapoints == 0 {
		return 0, math.NaN()
	}
	n := float64(t.Datapoints)
	mean = t.sum / n
	return mean, standardError(t.sumSquares/n-mean*mean, t.batches)
}

// Accuracy returns the fraction of right predictions and its standard error.
// It is NaN with no predictions.
func (t *Tally) Accuracy() (accuracy, stdErr float64) {
	accuracy = float64(t.correct) / float64(len(t.Predictions))
	return accuracy, standardError(accuracy*(1-accuracy), len(t.Predictions))
}

func standardError(variance float64, samples int) float64 {
	if samples < 2 {
		return math.NaN()
	}
	return math.Sqrt(max(variance, 0) / float64(samples-1))
}
