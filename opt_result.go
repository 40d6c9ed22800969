package ggml

import (
	"slices"
	"sync"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/fit"
)

// OptResult gathers the losses and predictions of batches. Its zero value is
// empty and ready for use, and a nil one reads as empty.
type OptResult struct {
	mu     sync.Mutex
	tally  fit.Tally
	summed bool // the loss is OptLossTypeSum
	freed  bool
}

// OptResultInit returns an empty result (ggml_opt_result_init).
func OptResultInit() *OptResult { return new(OptResult) }

// with calls f with r locked, or with an empty result if r is nil.
func (r *OptResult) with(f func(r *OptResult)) {
	if r == nil {
		r = new(OptResult)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	f(r)
}

// admit reports whether batches with the given loss can join those in r.
func (r *OptResult) admit(lossType OptLossType) (err error) {
	r.with(func(r *OptResult) {
		summed := lossType == OptLossTypeSum
		switch {
		case r.freed:
			err = errResultFreed
		case r.tally.Datapoints > 0 && summed != r.summed:
			err = fault.New(ErrType, "a result cannot hold both summed and averaged losses; Reset it first")
		default:
			r.summed = summed
		}
	})
	return err
}

func (r *OptResult) add(meanLoss float64, n int, pred, want []int32) {
	r.with(func(r *OptResult) {
		r.tally.AddLoss(meanLoss, n)
		r.tally.AddPredictions(pred, want)
	})
}

// Reset empties the result (ggml_opt_result_reset).
func (r *OptResult) Reset() { r.with(func(r *OptResult) { r.tally = fit.Tally{} }) }

// Free empties the result for good (ggml_opt_result_free). A result holds only
// Go memory, so the call can be left out.
func (r *OptResult) Free() { r.with(func(r *OptResult) { r.tally, r.freed = fit.Tally{}, true }) }

var errResultFreed = fault.New(ErrFreed, "the result was freed")

// Err returns ErrFreed if the result is nil or freed, and otherwise nil.
func (r *OptResult) Err() (err error) {
	if r == nil {
		return newError(errNil("result"))
	}
	r.with(func(r *OptResult) {
		if r.freed {
			err = errResultFreed
		}
	})
	return newError(err)
}

// Ndata returns the number of datapoints seen (ggml_opt_result_ndata).
func (r *OptResult) Ndata() (n int) {
	r.with(func(r *OptResult) { n = r.tally.Datapoints })
	return n
}

// Loss returns the mean loss, or the total for OptLossTypeSum, and its standard
// error, which is NaN below two batches (ggml_opt_result_loss).
func (r *OptResult) Loss() (loss, uncertainty float64) {
	r.with(func(r *OptResult) {
		if loss, uncertainty = r.tally.Loss(); r.summed {
			n := float64(r.tally.Datapoints)
			loss, uncertainty = loss*n, uncertainty*n
		}
	})
	return loss, uncertainty
}

// Accuracy returns the fraction of right predictions and its standard error
// (ggml_opt_result_accuracy). Both are NaN unless the loss is cross-entropy.
func (r *OptResult) Accuracy() (accuracy, uncertainty float64) {
	r.with(func(r *OptResult) { accuracy, uncertainty = r.tally.Accuracy() })
	return accuracy, uncertainty
}

// Pred returns the predicted classes in the order of evaluation (ggml_opt_result_pred).
func (r *OptResult) Pred() (classes []int32) {
	r.with(func(r *OptResult) { classes = slices.Clone(r.tally.Predictions) })
	return classes
}
