package ggml

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/fit"
)

// OptProgress describes a pass over data after one of its batches.
type OptProgress struct {
	Train           bool // or else the pass only evaluates
	Batch, NBatches int  // Batch counts from 1
	Start           time.Time
	Result          *OptResult // of the pass so far
}

// OptEpochCallback is called after each batch.
type OptEpochCallback func(OptProgress)

// Epoch trains on the first split datapoints of d's order, or on all if split is
// negative, and evaluates the rest (ggml_opt_epoch). It needs static graphs.
// The results and the callbacks may be nil.
//
// Either part may end in a short batch. The model then sees that batch filled
// up with repeats, which count for nothing in the loss, gradients or results.
func (o *Opt) Epoch(d *OptDataset, train, eval *OptResult, split int, onTrain, onEval OptEpochCallback) error {
	return o.EpochContext(context.Background(), d, train, eval, split, onTrain, onEval)
}

// EpochContext is [Opt.Epoch], but stops between batches once ctx is done.
func (o *Opt) EpochContext(ctx context.Context, d *OptDataset, train, eval *OptResult, split int, onTrain, onEval OptEpochCallback) error {
	size, err := o.batchSizeFor(ctx, d)
	if err != nil {
		return newError(err)
	}
	n := d.Ndata()
	if split > n {
		return newError(fault.New(ErrIndex, "cannot train on %d of %d datapoints", split, n))
	}
	if split < 0 {
		split = n
	}
	if err := o.sweep(ctx, optSweep{d, size, 0, split, true, false, train, onTrain}); err != nil {
		return newError(err)
	}
	return newError(o.sweep(ctx, optSweep{d, size, split, n, false, false, eval, onEval}))
}

// batchSizeFor returns how many of d's datapoints the model takes at once.
func (o *Opt) batchSizeFor(ctx context.Context, d *OptDataset) (size int, err error) {
	if ctx == nil {
		return 0, errNil("context.Context")
	}
	err = o.locked(func() error {
		if !o.static {
			return fault.New(ErrUnsupported, "a pass over a dataset needs static graphs; give OptInit the model")
		}
		if size, err = d.batchSize(o.model.inputs, o.feed.labels); err != nil {
			return err
		}
		if rows := cmp.Or(o.model.pred, o.feed.lossWeights); rows != nil && rows.Nelements()%size != 0 {
			return fault.New(ErrShape, "outputs of %v do not have their own rows for each of %d datapoints", &o.model.outputs.desc, size)
		}
		return nil
	})
	return size, err
}

// optSweep is one pass over part of a dataset.
type optSweep struct {
	data             *OptDataset
	size, start, end int
	train            bool
	flush            bool // the last batch updates the parameters, though its period be short
	result           *OptResult
	callback         OptEpochCallback
}

func (o *Opt) sweep(ctx context.Context, s optSweep) error {
	if s.result == nil && s.callback != nil {
		s.result = new(OptResult)
	}
	progress := OptProgress{Train: s.train, NBatches: (s.end - s.start + s.size - 1) / s.size, Start: time.Now(), Result: s.result}
	for batch := range fit.Batches(s.start, s.end, s.size, min(o.period, progress.NBatches)) {
		if !s.flush {
			batch.Share, batch.Last = 1/float64(o.period), false
		}
		if err := o.locked(func() error {
			// A batch cannot stop halfway, so its wait for the backends comes first.
			if err := o.sched.inTurnWithin(ctx, func() error { return nil }); err != nil {
				return err
			}
			if err := o.alloc(s.train, batch.Last); err != nil {
				return err
			}
			if err := s.data.load(o.model.inputs, o.feed.labels, batch.Start, batch.Len); err != nil {
				return err
			}
			if weights := o.feed.lossWeights; weights != nil {
				if err := s.data.loadWeights(weights, batch.Start, batch.Len, s.size); err != nil {
					return err
				}
			}
			return o.eval(ctx, s.result, s.size, batch)
		}); err != nil {
			return err
		}
		if progress.Batch++; s.callback != nil {
			s.callback(progress)
		}
	}
	return nil
}

// OptEpochLog is the outcome of one epoch. A figure that does not exist is NaN:
// accuracy unless the loss is cross-entropy, and validation with nothing held out.
type OptEpochLog struct {
	Epoch                    int // from 1
	TrainLoss, TrainAccuracy float64
	ValLoss, ValAccuracy     float64
}

// optEpochJSON is an OptEpochLog whose figures JSON can hold.
type optEpochJSON struct {
	Epoch                                          int
	TrainLoss, TrainAccuracy, ValLoss, ValAccuracy fit.Figure
}

// MarshalJSON writes the fields, with null for a figure that is not finite.
func (l OptEpochLog) MarshalJSON() ([]byte, error) {
	return json.Marshal(optEpochJSON{l.Epoch, fit.Figure(l.TrainLoss), fit.Figure(l.TrainAccuracy), fit.Figure(l.ValLoss), fit.Figure(l.ValAccuracy)})
}

// UnmarshalJSON undoes MarshalJSON, with NaN for null.
func (l *OptEpochLog) UnmarshalJSON(text []byte) error {
	var j optEpochJSON
	if err := json.Unmarshal(text, &j); err != nil {
		return err
	}
	*l = OptEpochLog{j.Epoch, float64(j.TrainLoss), float64(j.TrainAccuracy), float64(j.ValLoss), float64(j.ValAccuracy)}
	return nil
}

// Fit trains for up to nEpoch passes over d, and returns the log of each that
// it finished, also with an error. It stops between batches once ctx is done.
//
// It shuffles d, holds the fraction valSplit out for validation, and shuffles
// the rest again before each epoch. Where the datapoints of an update divide the
// dataset, the part trained on is rounded down to whole updates, as in ggmlR.
// Otherwise each epoch ends in a short update: see [Opt.Epoch].
func (o *Opt) Fit(ctx context.Context, d *OptDataset, nEpoch int, valSplit float32, callbacks ...OptCallback) ([]OptEpochLog, error) {
	run := optRun{OptFitState: OptFitState{Opt: o, NEpoch: nEpoch}, callbacks: callbacks}
	err := run.plan(ctx, d, valSplit)
	for epoch := 1; err == nil && epoch <= nEpoch && !run.Stop; epoch++ {
		err = run.epoch(ctx, o, epoch)
	}
	return run.history, newError(err)
}

// optRun is one call of Fit.
type optRun struct {
	OptFitState
	callbacks   []OptCallback
	train, eval optSweep
	reshuffle   int // how many datapoints before each epoch
	history     []OptEpochLog
}

func (r *optRun) plan(ctx context.Context, d *OptDataset, valSplit float32) error {
	size, err := r.Opt.batchSizeFor(ctx, d)
	switch {
	case err != nil:
		return err
	case r.NEpoch < 0:
		return fault.Invalid(ErrShape, "there cannot be %d epochs", r.NEpoch)
	case !(valSplit >= 0 && valSplit < 1):
		return fault.Invalid(ErrShape, "the validation split is %v and must lie in [0, 1)", valSplit)
	}
	n := d.Ndata()
	stepSize := size * min(r.Opt.period, n+1)
	split := fit.Split(n, stepSize, valSplit)
	if split == 0 {
		return fault.Invalid(ErrShape, "holding out %v of %d datapoints leaves none to train on", valSplit, n)
	}
	r.train = optSweep{d, size, 0, split, true, true, new(OptResult), r.onBatch}
	r.eval = optSweep{d, size, split, n, false, true, new(OptResult), r.onBatch}
	if stepSize < split {
		r.reshuffle = split - split%d.shardSize
	}
	if err := r.Opt.Reset(false); err != nil || stepSize >= n && split == n {
		return err
	}
	return r.Opt.DatasetShuffle(d, -1)
}

func (r *optRun) onBatch(progress OptProgress) {
	for _, callback := range r.callbacks {
		if callback.OnBatch != nil {
			callback.OnBatch(progress)
		}
	}
}

func (r *optRun) epoch(ctx context.Context, o *Opt, epoch int) error {
	r.Epoch = epoch
	if err := o.DatasetShuffle(r.train.data, r.reshuffle); err != nil {
		return err
	}
	if err := r.notify(func(c OptCallback) optHook { return c.OnEpochBegin }); err != nil || r.Stop {
		return err
	}
	for _, s := range []optSweep{r.train, r.eval} {
		s.result.Reset()
		if err := o.sweep(ctx, s); err != nil {
			return err
		}
	}
	log := OptEpochLog{Epoch: epoch, ValLoss: math.NaN()}
	log.TrainLoss, _ = r.train.result.Loss()
	log.TrainAccuracy, _ = r.train.result.Accuracy()
	log.ValAccuracy, _ = r.eval.result.Accuracy()
	if r.eval.result.Ndata() > 0 {
		log.ValLoss, _ = r.eval.result.Loss()
	}
	r.Log, r.history = log, append(r.history, log)
	return r.notify(func(c OptCallback) optHook { return c.OnEpochEnd })
}

type optHook = func(*OptFitState) error

// notify calls one hook of each callback, until one fails or asks to stop.
func (r *optRun) notify(hookOf func(OptCallback) optHook) error {
	for _, callback := range r.callbacks {
		if hook := hookOf(callback); hook != nil {
			if err := hook(&r.OptFitState); err != nil || r.Stop {
				return err
			}
		}
	}
	return nil
}

// OptFit is [Sched.FitOpt] with no callbacks (ggml_opt_fit).
func (s *Sched) OptFit(c *Context, inputs, outputs *Tensor, d *OptDataset, lossType OptLossType, optimizer OptOptimizerType,
	nEpoch, nBatchLogical int, valSplit float32, opts ...OptOption,
) ([]OptEpochLog, error) {
	return s.FitOpt(c, inputs, outputs, d, lossType, optimizer, nEpoch, nBatchLogical, valSplit, nil, opts...)
}

// FitOpt is [OptInit] and [Opt.Fit] in one call (ggml_fit_opt). It updates after
// every nBatchLogical datapoints, a multiple of the number that inputs holds.
func (s *Sched) FitOpt(c *Context, inputs, outputs *Tensor, d *OptDataset, lossType OptLossType, optimizer OptOptimizerType,
	nEpoch, nBatchLogical int, valSplit float32, callbacks []OptCallback, opts ...OptOption,
) ([]OptEpochLog, error) {
	if err := cmp.Or(d.check(), inputs.check()); err != nil {
		return nil, newError(err)
	}
	size := max(inputs.Nelements()/d.data.desc.Ne[0], 1)
	if nBatchLogical < 1 || nBatchLogical%size != 0 {
		return nil, newError(fault.New(ErrShape, "the logical batch of %d is not a multiple of the %d datapoints that the inputs hold",
			nBatchLogical, size), inputs)
	}
	o, err := OptInit(s, lossType, optimizer, nBatchLogical/size, c, inputs, outputs, opts...)
	if err != nil {
		return nil, err
	}
	defer o.Free()
	return o.Fit(context.Background(), d, nEpoch, valSplit, callbacks...)
}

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
	plateau := fit.NewPlateau(patience, minDelta)
	return OptCallback{
		OnEpochBegin: func(s *OptFitState) error {
			if s.Epoch == 1 {
				plateau = fit.NewPlateau(patience, minDelta)
			}
			if monitor < OptMonitorValLoss || monitor > OptMonitorTrainAccuracy || mode < OptModeAuto || mode > OptModeMax {
				return fault.New(ErrUnsupported, "there is no monitor %d with mode %d", monitor, mode)
			}
			return nil
		},
		OnEpochEnd: func(s *OptFitState) error {
			if value := sign * s.Log.figure(monitor); !math.IsNaN(value) && plateau.Observe(value) {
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
			return fault.Invalid(ErrShape, "the step size is %d and must be at least 1", stepSize)
		}
		done := s.Epoch - 1
		return s.Opt.SetLR(fit.StepDecay(s.Opt.LR(), gamma, stepSize, max(done-1, 0), done))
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
			return fault.Invalid(ErrShape, "the cosine schedule has no epochs; give tMax -1 for those of the fit")
		}
		if s.Epoch == 1 {
			etaMax = s.Opt.LR()
		}
		return s.Opt.SetLR(fit.Cosine(etaMax, etaMin, float64(s.Epoch-1)/float64(length)))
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
