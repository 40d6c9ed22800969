package nn

import (
	"math"

	"github.com/ggml/ggml/internal/base/fit"
)

// Schedules and early stopping are functions of the history alone, so a resumed run needs no state of theirs.

// A Monitor is the figure that [EarlyStopping] or [ReduceOnPlateau] watches.
type Monitor int

// The figures of an [Epoch].
const (
	ValidationLoss Monitor = iota
	ValidationAccuracy
	TrainLoss
	TrainAccuracy
)

// badness returns the figure so that lower is better, or NaN if the epoch lacks it.
func (m Monitor) badness(e Epoch) float64 {
	switch m {
	case ValidationLoss:
		return e.Validation.Loss
	case ValidationAccuracy:
		return -e.Validation.Accuracy
	case TrainLoss:
		return e.Train.Loss
	case TrainAccuracy:
		return -e.Train.Accuracy
	}
	return math.NaN()
}

// EarlyStopping ends a run once patience epochs in a row have not improved the
// monitored figure by more than minDelta. It is ggml_callback_early_stopping for models.
func EarlyStopping(monitor Monitor, patience int, minDelta float64) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(patience > 0 && minDelta >= 0, "EarlyStopping needs a positive patience and a minDelta of 0 or more")
		f.monitors = append(f.monitors, monitor)
		f.stoppers = append(f.stoppers, func(past History) bool {
			plateau := fit.NewPlateau(patience, minDelta)
			for _, e := range past {
				plateau.Observe(monitor.badness(e))
			}
			return plateau.Reached()
		})
	})
}

// Schedule sets the learning rate before each epoch, from the compiled rate and
// the epochs so far. With several schedules, each gets the result of the one before.
func Schedule(rate func(base float64, past History) float64) FitOption {
	return schedule(rate != nil, "Schedule needs a function", rate)
}

func schedule(ok bool, problem string, rate func(base float64, past History) float64, monitors ...Monitor) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(ok, "%s", problem)
		f.schedules = append(f.schedules, rate)
		f.monitors = append(f.monitors, monitors...)
	})
}

// StepDecay multiplies the learning rate by gamma after every stepSize epochs.
// It is ggml_schedule_step_decay for models.
func StepDecay(stepSize int, gamma float64) FitOption {
	return schedule(stepSize > 0 && gamma > 0, "StepDecay needs a positive step size and gamma",
		func(base float64, past History) float64 { return fit.StepDecay(base, gamma, stepSize, 0, len(past)) })
}

// CosineDecay lowers the learning rate along half a cosine, to reach minRate
// after the given number of epochs. It is ggml_schedule_cosine_decay for models.
func CosineDecay(epochs int, minRate float64) FitOption {
	return schedule(epochs > 0 && minRate >= 0, "CosineDecay needs a positive number of epochs and a rate of 0 or more",
		func(base float64, past History) float64 {
			return fit.Cosine(base, minRate, min(1, float64(len(past))/float64(epochs)))
		})
}

// ReduceOnPlateau multiplies the learning rate by factor, down to minRate,
// whenever patience epochs in a row have not improved the monitored figure by
// more than 1e-4. It is ggml_schedule_reduce_on_plateau for models.
func ReduceOnPlateau(monitor Monitor, factor float64, patience int, minRate float64) FitOption {
	return schedule(factor > 0 && factor < 1 && patience > 0, "ReduceOnPlateau needs a factor between 0 and 1 and a positive patience",
		func(rate float64, past History) float64 {
			plateau := fit.NewPlateau(patience, 1e-4)
			for _, e := range past {
				if plateau.Observe(monitor.badness(e)) {
					rate = min(rate, max(rate*factor, minRate))
				}
			}
			return rate
		}, monitor)
}
