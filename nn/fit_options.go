package nn

import (
	"context"
	"iter"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/training"
)

const (
	trainingBatch  = 32
	inferenceBatch = 128
)

// A DataOption says how to go through data, in [Model.Fit], [Model.Evaluate] or [Model.Predict].
type DataOption func(*dataSettings)

type dataSettings struct {
	batchSize *int // nil for the default
	weights   weighting
	layer     string // to predict with, in place of the outputs
}

// size returns the batch size, given its default.
func (d dataSettings) size(otherwise int) int {
	if d.batchSize == nil {
		return otherwise
	}
	return *d.batchSize
}

func (d dataSettings) check(ctx context.Context) error {
	if ctx == nil {
		return fault.Invalid(ggml.ErrFreed, "the context.Context is nil")
	}
	if d.size(1) < 1 {
		return fault.Invalid(ggml.ErrShape, "the batch size must be at least 1, not %d", *d.batchSize)
	}
	return nil
}

var errNoLayerHere = fault.New(ggml.ErrUnsupported, "AtLayer is only for Predict, PredictAll and PredictBatches")

func (d dataSettings) checkForTargets() error {
	if d.layer != "" {
		return errNoLayerHere
	}
	return nil
}

func (d dataSettings) checkForIterator() error {
	if d.batchSize != nil || d.weights.samples != nil {
		return fault.New(ggml.ErrUnsupported, "an iterator's batches have their own size and weights, so it takes no BatchSize or SampleWeights")
	}
	return nil
}

// BatchSize sets how many samples are computed at once; the last batch may be
// short. The default is 32 for training and 128 otherwise. In training a model
// with running statistics, as of a [BatchNorm], a last batch of under half that
// size joins the one before.
func BatchSize(n int) DataOption { return func(d *dataSettings) { d.batchSize = &n } }

// AtLayer makes a prediction give the output of the named layer, at its first
// use, in place of the model's outputs.
func AtLayer(name string) DataOption { return func(d *dataSettings) { d.layer = name } }

// SampleWeights multiplies each sample's loss by its weight.
func SampleWeights[T Number](weights []T) DataOption {
	return func(d *dataSettings) { d.weights.samples = toFloats(weights) }
}

// ClassWeights multiplies each sample's loss by the weight of its class, as a
// remedy for rare classes. It does not apply to validation.
func ClassWeights(weights ...float32) DataOption {
	return func(d *dataSettings) { d.weights.classes = weights }
}

// A FitOption configures [Model.Fit]. A [DataOption] is one.
type FitOption interface{ applyToFit(*fitSettings) }

type fitOption func(*fitSettings)

func (o fitOption) applyToFit(f *fitSettings) { o(f) }

func (o DataOption) applyToFit(f *fitSettings) {
	if o != nil {
		o(&f.dataSettings)
	}
}

type fitSettings struct {
	dataSettings
	objection
	epochs            int
	resume, inOrder   bool
	split             float64
	validation        *[2]Data
	validationBatches iter.Seq2[Batch, error]
	checkpoint        string
	team              *training.Team // nil for one process

	onBatch   []func(Progress)
	onEpoch   []func(Epoch) error
	schedules []func(rate float64, past History) float64
	stoppers  []func(past History) bool
	bestBy    *watched   // nil without RestoreBest
	watches   []*watched // what it, the schedules and the stoppers look at
}

// objection is the first thing that is wrong with some options.
type objection struct{ err error }

// require records that an option's arguments are wrong, unless ok.
func (o *objection) require(ok bool, format string, args ...any) {
	if !ok && o.err == nil {
		o.err = fault.Invalid(ggml.ErrUnsupported, format, args...)
	}
}

// Epochs sets how many times to go through the data. The default is 1.
func Epochs(n int) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(n >= 0, "there cannot be %d epochs", n)
		f.epochs = n
	})
}

// Resume continues the model's last run, which was cancelled or loaded from a
// checkpoint, from the batch where it stopped. [Epochs] then counts the whole
// run. With the same data, options and device, the weights end exactly as they
// would have without the break.
func Resume() FitOption { return fitOption(func(f *fitSettings) { f.resume = true }) }

// NoShuffle keeps the samples in their order. By default each epoch has a new one.
func NoShuffle() FitOption { return fitOption(func(f *fitSettings) { f.inOrder = true }) }

// ValidationSplit holds out the last share of the samples, before any
// shuffling, and evaluates on them after each epoch. So shuffle sorted data first.
func ValidationSplit(share float64) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(share >= 0 && share < 1, "the validation split must be at least 0 and below 1, not %v", share)
		f.split = share
	})
}

// ValidationData evaluates on x and y after each epoch.
func ValidationData(x, y Data) FitOption {
	return fitOption(func(f *fitSettings) { f.validation, f.validationBatches = &[2]Data{x, y}, nil })
}

// ValidationBatches is [ValidationData] from an iterator, which is ranged over after each epoch.
func ValidationBatches(batches iter.Seq2[Batch, error]) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(batches != nil, "ValidationBatches needs an iterator")
		f.validation, f.validationBatches = nil, batches
	})
}

// Checkpoint saves the model to path, as [Model.SaveModel] does, after each epoch and when the run is cancelled.
func Checkpoint(path string) FitOption {
	return fitOption(func(f *fitSettings) { f.checkpoint = path })
}

// Progress is how far a run is. With an iterator, Samples is that of the epoch before, and 0 in the first.
type Progress struct {
	Epoch, Epochs int // the current one, from 1, and their number
	Done, Samples int // the samples trained on in this epoch, and their number

	// Loss is the mean of this epoch so far. On a GPU, which is not waited for, it lags by up to 64 batches.
	Loss float64
}

// OnBatch calls report after each batch.
func OnBatch(report func(Progress)) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(report != nil, "OnBatch needs a function")
		f.onBatch = append(f.onBatch, report)
	})
}

// ErrStop is what an [OnEpoch] function returns to end a run without an error.
var ErrStop = training.ErrStop

// OnEpoch calls report after each epoch. An error from it ends the run, and Fit returns it unless it is [ErrStop].
func OnEpoch(report func(Epoch) error) FitOption {
	return fitOption(func(f *fitSettings) {
		f.require(report != nil, "OnEpoch needs a function")
		f.onEpoch = append(f.onEpoch, report)
	})
}
