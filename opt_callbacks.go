package ggml

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
)

// OptCallback hooks into [Opt.Fit]. Any field may be nil. An error from a hook ends the fit.
// The callbacks of this package start afresh with each fit, and serve one fit at a time.
type OptCallback struct {
	OnEpochBegin func(*OptFitState) error
	OnBatch      OptEpochCallback
	OnEpochEnd   func(*OptFitState) error
}

// OptFitState is what a callback sees of a running fit.
type OptFitState struct {
	Opt           *Opt
	Epoch, NEpoch int         // Epoch counts from 1
	Log           OptEpochLog // of the last epoch that finished
	Stop          bool        // set it to end the fit
}

// OptMonitor is a figure of [OptEpochLog] for a callback to watch. An epoch in
// which the figure does not exist is passed over.
type OptMonitor int

// The figures, which ggmlR calls "val_loss" and so on.
const (
	OptMonitorValLoss OptMonitor = iota
	OptMonitorValAccuracy
	OptMonitorTrainLoss
	OptMonitorTrainAccuracy
)

// OptMode says which way a watched figure improves.
type OptMode int

// The directions, which ggmlR calls "auto", "min" and "max".
const (
	OptModeAuto OptMode = iota // down for a loss, up for an accuracy
	OptModeMin
	OptModeMax
)

// onPlateau returns a callback that calls act whenever the figure has gone
// patience epochs without beating its best by more than minDelta.
func onPlateau(monitor OptMonitor, mode OptMode, patience int, minDelta float64, act optHook) OptCallback {
	sign := 1.0
	if mode == OptModeMax || mode == OptModeAuto && (monitor == OptMonitorValAccuracy || monitor == OptMonitorTrainAccuracy) {
		sign = -1
	}
	var best float64
	var waited int
	return OptCallback{
		OnEpochBegin: func(s *OptFitState) error {
			if s.Epoch == 1 {
				best, waited = math.Inf(1), 0
			}
			if monitor < OptMonitorValLoss || monitor > OptMonitorTrainAccuracy || mode < OptModeAuto || mode > OptModeMax {
				return fault.New(ErrUnsupported, "there is no monitor %d with mode %d", monitor, mode)
			}
			return nil
		},
		OnEpochEnd: func(s *OptFitState) error {
			switch value := sign * s.Log.figure(monitor); {
			case math.IsNaN(value):
			case value < best-minDelta:
				best, waited = value, 0
			case waited+1 < patience:
				waited++
			default:
				waited = 0
				return act(s)
			}
			return nil
		},
	}
}

func (l OptEpochLog) figure(monitor OptMonitor) float64 {
	switch monitor {
	case OptMonitorValAccuracy:
		return l.ValAccuracy
	case OptMonitorTrainLoss:
		return l.TrainLoss
	case OptMonitorTrainAccuracy:
		return l.TrainAccuracy
	default:
		return l.ValLoss
	}
}

// CallbackEarlyStopping ends a fit once the figure has gone patience epochs
// without improving by more than minDelta (ggml_callback_early_stopping).
func CallbackEarlyStopping(monitor OptMonitor, patience int, minDelta float64, mode OptMode) OptCallback {
	return onPlateau(monitor, mode, patience, minDelta, func(s *OptFitState) error {
		s.Stop = true
		return nil
	})
}

// ScheduleReduceOnPlateau multiplies the learning rate by factor, down to minLR,
// each time the figure goes patience epochs without improving by more than
// minDelta (ggml_schedule_reduce_on_plateau).
func ScheduleReduceOnPlateau(monitor OptMonitor, factor float64, patience int, minLR, minDelta float64, mode OptMode) OptCallback {
	return onPlateau(monitor, mode, patience, minDelta, func(s *OptFitState) error {
		return s.Opt.SetLR(max(s.Opt.LR()*factor, minLR))
	})
}

// ScheduleStepDecay multiplies the learning rate by gamma after every stepSize
// epochs (ggml_schedule_step_decay).
func ScheduleStepDecay(stepSize int, gamma float64) OptCallback {
	return OptCallback{OnEpochBegin: func(s *OptFitState) error {
		if stepSize < 1 {
			return fault.New(ErrShape, "the step size is %d and must be at least 1", stepSize)
		}
		if s.Epoch == 1 || (s.Epoch-1)%stepSize != 0 {
			return nil
		}
		return s.Opt.SetLR(s.Opt.LR() * gamma)
	}}
}

// ScheduleCosineDecay lowers the learning rate from its first value to etaMin
// along half a cosine wave of tMax epochs (ggml_schedule_cosine_decay). A
// negative tMax stands for the length of the fit, as NULL does in ggmlR.
func ScheduleCosineDecay(etaMin float64, tMax int) OptCallback {
	var etaMax float64
	return OptCallback{OnEpochBegin: func(s *OptFitState) error {
		length := tMax
		if length < 0 {
			length = s.NEpoch
		}
		if length == 0 {
			return fault.New(ErrShape, "the cosine schedule has no epochs; give tMax -1 for those of the fit")
		}
		if s.Epoch == 1 {
			etaMax = s.Opt.LR()
		}
		return s.Opt.SetLR(etaMin + (etaMax-etaMin)*(1+math.Cos(math.Pi*float64(s.Epoch-1)/float64(length)))/2)
	}}
}

// OptProgressBar returns a callback that draws each pass as one line on the
// terminal w, as ggmlR's epochs do unless silenced.
func OptProgressBar(w io.Writer) OptEpochCallback {
	const width = 25
	return func(p OptProgress) {
		if w == nil || p.Batch < 1 || p.Batch > p.NBatches {
			return
		}
		filled := width * p.Batch / p.NBatches
		if p.Batch > 1 && filled == width*(p.Batch-1)/p.NBatches {
			return
		}
		name := "val"
		if p.Train {
			name = "train"
		}
		loss, _ := p.Result.Loss()
		line := fmt.Sprintf("\r%-5s [%-*s] %d/%d  loss %.4f", name, width, strings.Repeat("=", filled), p.Batch, p.NBatches, loss)
		if accuracy, _ := p.Result.Accuracy(); !math.IsNaN(accuracy) {
			line += fmt.Sprintf("  accuracy %.4f", accuracy)
		}
		if p.Batch == p.NBatches {
			line += "\n"
		}
		_, _ = io.WriteString(w, line) // a broken terminal is no reason to stop training
	}
}
