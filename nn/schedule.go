package nn

import (
	"slices"

	"github.com/ggml/ggml/internal/base/fit"
)

// Schedules and early stopping are functions of the history alone, so a resumed run needs no state of theirs.

// stalls follows a growing history through a plateau detector, looking at each epoch once.
type stalls struct {
	*fit.Plateau
	watched     *watched
	seen, count int // the epochs, and the times that patience ran out in them
}

func (f *fitSettings) newStalls(monitor Monitor, patience int, minDelta float64) *stalls {
	return &stalls{Plateau: fit.NewPlateau(patience, minDelta), watched: f.watch(monitor)}
}

func (s *stalls) catchUp(past History) *stalls {
	for ; s.seen < len(past); s.seen++ {
		if s.Observe(s.watched.badness(past[s.seen])) {
			s.count++
		}
	}
	return s
}

// EarlyStopping ends a run once patience epochs in a row have not improved the
// monitored figure by more than minDelta. The model keeps its last weights unless
// [RestoreBest] is given too. It is ggml_callback_early_stopping for models.
func EarlyStopping(monitor Monitor, patience int, minDelta float64) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(patience > 0 && minDelta >= 0, "EarlyStopping needs a positive patience and a minDelta of 0 or more")
		s := f.newStalls(monitor, patience, minDelta)
		f.stoppers = append(f.stoppers, func(past History) bool { return s.catchUp(past).Reached() })
	})
}

// Schedule sets the learning rate before each epoch, from the compiled rate and
// the epochs so far. Those are a copy, which grows from call to call. With
// several schedules, each gets the result of the one before.
func Schedule(rate func(base float64, past History) float64) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(rate != nil, "Schedule needs a function")
		var copied History
		f.schedules = append(f.schedules, func(base float64, past History) float64 {
			copied = append(copied, past[min(len(copied), len(past)):]...)
			return rate(base, slices.Clip(copied))
		})
	})
}

// StepDecay multiplies the learning rate by gamma after every stepSize epochs.
// It is ggml_schedule_step_decay for models.
func StepDecay(stepSize int, gamma float64) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(stepSize > 0 && gamma > 0, "StepDecay needs a positive step size and gamma")
		f.schedules = append(f.schedules, func(base float64, past History) float64 {
			return fit.StepDecay(base, gamma, stepSize, 0, len(past))
		})
	})
}

// CosineDecay lowers the learning rate along half a cosine, to reach minRate
// after the given number of epochs. It is ggml_schedule_cosine_decay for models.
func CosineDecay(epochs int, minRate float64) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(epochs > 0 && minRate >= 0, "CosineDecay needs a positive number of epochs and a rate of 0 or more")
		f.schedules = append(f.schedules, func(base float64, past History) float64 {
			return fit.Cosine(base, minRate, min(1, float64(len(past))/float64(epochs)))
		})
	})
}

// ReduceOnPlateau multiplies the learning rate by factor, down to minRate,
// whenever patience epochs in a row have not improved the monitored figure by
// more than 1e-4. It is ggml_schedule_reduce_on_plateau for models.
func ReduceOnPlateau(monitor Monitor, factor float64, patience int, minRate float64) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(factor > 0 && factor < 1 && patience > 0, "ReduceOnPlateau needs a factor between 0 and 1 and a positive patience")
		s := f.newStalls(monitor, patience, 1e-4)
		f.schedules = append(f.schedules, func(base float64, past History) float64 {
			return min(base, max(fit.StepDecay(base, factor, 1, 0, s.catchUp(past).count), minRate))
		})
	})
}
