package nn

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/training"
)

// Epoch is the record of one pass through the data.
type Epoch struct {
	Number       int     // from 1
	Train        Metrics // averaged while the weights were changing
	Validation   Metrics // NaN without validation data
	LearningRate float64
	Duration     time.Duration // without validation
}

// History is the finished epochs of a run.
type History []Epoch

// ErrDiverged reports that the loss stopped being finite.
var ErrDiverged = errors.New("the loss is no longer finite: lower the learning rate or scale the data")

// run is where training stands. All its randomness follows from the seed,
// Shuffles and the optimizer's step count.
type run struct {
	Shuffles uint64        `json:"shuffles"` // epochs finished, over all runs
	Partial  totals        `json:"partial"`  // of an unfinished epoch
	Elapsed  time.Duration `json:"elapsed"`  // likewise
	Samples  int           `json:"samples"`  // in the training data

	history History
}

// History returns the finished epochs of the last run, which a checkpoint keeps.
func (m *Model) History() History {
	if m == nil || m.net == nil {
		return nil
	}
	return slices.Clone(m.net.run.history)
}

// Fit trains the model on inputs x with targets y, and returns the run's
// history. A second call starts a new run, from the weights and optimizer as
// they are. If ctx ends, Fit stops after the current batch and returns the
// history so far with ctx's error; [Resume] continues from there.
// It ports fit and ggml_fit.
func (m *Model) Fit(ctx context.Context, x, y Data, opts ...FitOption) (History, error) {
	t, err := m.newTrainer(ctx, x, y, opts)
	if err != nil {
		return nil, err
	}
	err = t.fit(ctx)
	switch {
	case errors.Is(err, ErrStop):
		err = nil
	case err != nil && errors.Is(err, ctx.Err()):
		if failed := t.save(); failed != nil {
			err = failed
		}
	}
	return slices.Clone(t.run.history), err
}

// trainer is one call of Fit.
type trainer struct {
	*network
	fitSettings
	model       *Model
	train, held samples
}

func (m *Model) newTrainer(ctx context.Context, x, y Data, opts []FitOption) (*trainer, error) {
	n, err := m.compiled()
	if err != nil {
		return nil, err
	}
	if len(n.trainable(m)) == 0 {
		return nil, errNothingToTrain
	}
	f := fitSettings{dataSettings: dataSettings{batchSize: trainingBatch}, epochs: 1}
	for _, opt := range opts {
		if opt != nil {
			opt.applyToFit(&f)
		}
	}
	f.require(f.split == 0 || f.validation == nil, "give ValidationSplit or ValidationData, not both")
	validates, classifies := f.split > 0 || f.validation != nil, slices.ContainsFunc(n.heads, func(h head) bool { return h.loss != MSE })
	for _, monitor := range f.monitors {
		f.require(monitor >= ValidationLoss && monitor <= TrainAccuracy, "there is no monitor %d", monitor)
		f.require(validates || monitor >= TrainLoss, "watching a validation figure needs ValidationSplit or ValidationData")
		f.require(classifies || monitor == ValidationLoss || monitor == TrainLoss, "a regression has no accuracy to watch")
	}
	if err := errors.Join(f.err, f.check(ctx)); err != nil {
		return nil, err
	}

	t := &trainer{network: n, fitSettings: f, model: m}
	if err := t.divide(x, y); err != nil {
		return nil, err
	}
	switch {
	case !f.resume:
		n.run = run{Shuffles: n.run.Shuffles}
	case n.run.Samples != 0 && n.run.Samples != len(t.train.rows):
		return nil, fault.New(ggml.ErrShape, "the run to resume trained on %d samples, not %d", n.run.Samples, len(t.train.rows))
	}
	n.run.Samples = len(t.train.rows)
	return t, nil
}

// divide sets the training and validation samples.
func (t *trainer) divide(x, y Data) (err error) {
	if t.train, err = t.bind(x, y, t.fitSettings.weights); err != nil {
		return err
	}
	if t.validation != nil {
		if t.held, err = t.bind(t.validation[0], t.validation[1], weighting{}); err != nil {
			return fmt.Errorf("validation data: %w", err)
		}
	}
	if t.split > 0 {
		all := t.train.rows
		kept := len(all) - int(math.Round(t.split*float64(len(all))))
		if kept == 0 || kept == len(all) {
			return fault.New(ggml.ErrShape, "a validation split of %v leaves one side of %d samples empty", t.split, len(all))
		}
		t.held = t.train
		t.train.rows, t.held.rows, t.held.weights.classes = all[:kept], all[kept:], nil
	}
	return nil
}

func (t *trainer) fit(ctx context.Context) error {
	stops := func(stop func(History) bool) bool { return stop(t.run.history) }
	for len(t.run.history) < t.epochs && !slices.ContainsFunc(t.stoppers, stops) {
		epoch, err := t.epoch(ctx)
		if err != nil {
			return err
		}
		t.run = run{Shuffles: t.run.Shuffles + 1, Samples: t.run.Samples, history: append(t.run.history, epoch)}
		if err := t.save(); err != nil {
			return err
		}
		for _, report := range t.onEpoch {
			if err := report(epoch); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *trainer) save() error {
	if t.checkpoint == "" {
		return nil
	}
	return t.model.SaveModel(t.checkpoint)
}

// epoch trains on what is left of the current epoch, then validates.
func (t *trainer) epoch(ctx context.Context) (Epoch, error) {
	e := Epoch{Number: len(t.run.history) + 1, LearningRate: t.settings.LearningRate, Validation: Metrics{math.NaN(), math.NaN()}}
	for _, schedule := range t.schedules {
		e.LearningRate = schedule(e.LearningRate, slices.Clone(t.run.history))
	}
	if err := t.optimizer.SetLR(e.LearningRate); err != nil {
		return e, err
	}

	start := time.Now()
	err := t.trainRest(ctx, e.Number)
	t.run.Elapsed += time.Since(start)
	e.Train, e.Duration = t.run.Partial.metrics(), t.run.Elapsed
	if err == nil && t.held.rows != nil {
		e.Validation, err = t.evaluate(ctx, t.held, max(t.batchSize, inferenceBatch))
	}
	return e, err
}

func (t *trainer) trainRest(ctx context.Context, epoch int) error {
	order := slices.Clone(t.train.rows)
	if !t.inOrder {
		random := rand.New(rand.NewPCG(t.settings.Seed, t.run.Shuffles))
		random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	}
	sums := newTally(t.c, &t.run.Partial)
	t.unread = sums
	defer func() {
		t.unread = nil
		sums.sums.Free()
	}()

	for batch := range slices.Chunk(order[t.run.Partial.Samples:], t.batchSize) {
		if ctx.Err() != nil {
			break
		}
		if err := t.step(batch, sums); err != nil {
			return err
		}
		if sums.batches == readEvery {
			if err := t.settle(); err != nil {
				return err
			}
		}
		for _, report := range t.onBatch {
			report(Progress{Epoch: epoch, Epochs: t.epochs, Done: t.run.Partial.Samples, Samples: len(order)})
		}
	}
	if err := t.settle(); err != nil {
		return err
	}
	return ctx.Err()
}

// settle brings the run's totals up to date.
func (n *network) settle() error {
	if n.unread != nil {
		if err := n.unread.read(); err != nil {
			return err
		}
	}
	if loss := n.run.Partial.Loss; math.IsNaN(loss) || math.IsInf(loss, 0) {
		return fmt.Errorf("epoch %d: %w", len(n.run.history)+1, ErrDiverged)
	}
	return nil
}

// step updates the weights from one batch.
func (t *trainer) step(batch []int, sums *tally) error {
	step := training.Step{Context: t.c.GGML(), Optimizer: t.optimizer, Params: t.trainable(t.model)}
	if len(step.Params) == 0 {
		return errNothingToTrain
	}
	return step.Run(func() (*ggml.Tensor, error) {
		t.c.SetSeed(t.settings.Seed + 1 + uint64(t.optimizer.Steps()))
		t.setTraining(true)
		defer t.setTraining(false)
		return t.measure(t.train, batch, sums)
	})
}

var errNothingToTrain = fault.New(ggml.ErrNoGradient, "the model has no weights to train, or all are frozen")

// trainable returns the parameters of the layers that m has not frozen.
func (n *network) trainable(m *Model) (params []*ggml.Tensor) {
	for i, l := range n.layers {
		if !m.isFrozen(l.Layer) {
			params = append(params, n.units[i].params.Tensors()...)
		}
	}
	return params
}

// setTraining switches the layers' mode. A frozen layer keeps its running statistics too.
func (t *trainer) setTraining(on bool) {
	for i, u := range t.units {
		if u.modal != nil {
			u.modal.SetTraining(on && (u.statistics == nil || !t.model.isFrozen(t.layers[i].Layer)))
		}
	}
}
