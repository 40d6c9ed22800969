package nn

import "math"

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

// stalls returns, for each epoch, how many in a row have failed to beat the best by more than minDelta.
func (m Monitor) stalls(past History, minDelta float64) []int {
	counts := make([]int, len(past))
	best, stalled := math.Inf(1), 0
	for i, e := range past {
		if stalled++; m.badness(e) < best-minDelta {
			best, stalled = m.badness(e), 0
		}
		counts[i] = stalled
	}
	return counts
}

// EarlyStopping ends a run once patience epochs in a row have not improved the
// monitored figure by more than minDelta. It is ggml_callback_early_stopping for models.
func EarlyStopping(monitor Monitor, patience int, minDelta float64) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(patience > 0 && minDelta >= 0, "EarlyStopping needs a positive patience and a minDelta of 0 or more")
		f.monitors = append(f.monitors, monitor)
		f.stoppers = append(f.stoppers, func(past History) bool {
			return len(past) > 0 && monitor.stalls(past, minDelta)[len(past)-1] >= patience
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
		func(base float64, past History) float64 { return base * math.Pow(gamma, float64(len(past)/stepSize)) })
}

// CosineDecay lowers the learning rate along half a cosine, to reach minRate
// after the given number of epochs. It is ggml_schedule_cosine_decay for models.
func CosineDecay(epochs int, minRate float64) FitOption {
	return schedule(epochs > 0 && minRate >= 0, "CosineDecay needs a positive number of epochs and a rate of 0 or more",
		func(base float64, past History) float64 {
			elapsed := min(1, float64(len(past))/float64(epochs))
			return minRate + (base-minRate)*(1+math.Cos(math.Pi*elapsed))/2
		})
}

// ReduceOnPlateau multiplies the learning rate by factor, down to minRate,
// whenever patience epochs in a row have not improved the monitored figure by
// more than 1e-4. It is ggml_schedule_reduce_on_plateau for models.
func ReduceOnPlateau(monitor Monitor, factor float64, patience int, minRate float64) FitOption {
	return schedule(factor > 0 && factor < 1 && patience > 0, "ReduceOnPlateau needs a factor between 0 and 1 and a positive patience",
		func(rate float64, past History) float64 {
			for _, stalled := range monitor.stalls(past, 1e-4) {
				if stalled > 0 && stalled%patience == 0 {
					rate = min(rate, max(rate*factor, minRate))
				}
			}
			return rate
		}, monitor)
}
