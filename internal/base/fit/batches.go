package fit

import "iter"

// A Batch is a run of consecutive datapoints that are evaluated together.
type Batch struct {
	Start, Len int

	// Share is the batch's part of the loss of one optimizer step.
	Share float64

	// Last marks the batch that ends a step.
	Last bool
}

// Batches divides the datapoints from start up to end into batches of size,
// with period batches to a step. The last batch and the last step may be short.
func Batches(start, end, size, period int) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for step := start; step < end; step += size * period {
			stepEnd := min(step+size*period, end)
			for i := step; i < stepEnd; i += size {
				n := min(size, stepEnd-i)
				if !yield(Batch{Start: i, Len: n, Share: float64(n) / float64(stepEnd-step), Last: i+n == stepEnd}) {
					return
				}
			}
		}
	}
}

// Split returns how many of n datapoints are trained on when the fraction
// validation is held out. Where steps of stepSize datapoints divide n, it
// rounds down to whole steps as ggml does, unless that leaves none.
func Split(n, stepSize int, validation float32) int {
	if validation == 0 {
		return n
	}
	if steps := int((1 - validation) * float32(n/stepSize)); n%stepSize == 0 && steps > 0 {
		return steps * stepSize
	}
	return n - int(float64(validation)*float64(n)+0.5)
}
