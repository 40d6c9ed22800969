package nn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/layerops"
	"github.com/ggml/ggml/internal/training"
)

// trainer is one call of Fit or FitBatches.
type trainer struct {
	*network
	fitSettings
	model *Model

	rest   func() pass // what is left of the current epoch
	inputs func() pass // the training data, for layers to adapt to
	held   pass        // nil without validation

	heldCount int               // the samples of held, unless it is an iterator
	exchange  training.Exchange // of a team

	state    *training.Snapshot // of what a forward pass changes
	fallback fallback
}

func (t *trainer) finished() bool {
	return len(t.run.history) >= t.epochs || slices.ContainsFunc(t.stoppers, func(stop func(History) bool) bool { return stop(t.run.history) })
}

func (t *trainer) fit(ctx context.Context) error {
	var err error
	if !t.finished() {
		err = t.train(ctx)
	}
	if err := t.team.Conclude(ctx, err); err != nil && !errors.Is(err, ErrStop) {
		return err
	}
	return t.team.Conclude(ctx, t.restoreBest(ctx))
}

// train runs epochs until the run is finished. However it ends, it leaves finite weights.
func (t *trainer) train(ctx context.Context) error {
	if err := layerops.AwaitTurn(ctx, t.c.GGML()); err != nil {
		return err
	}
	if err := t.restoreLast(); err != nil {
		return err
	}
	if err := t.adapt(ctx, t.team, t.inputs, false); err != nil {
		return err
	}
	g := t.c.GGML()
	t.tally = t.newTally(&t.run.Partial, t.defersReading && t.team == nil)
	t.exchange = training.Exchange{Team: t.team, Context: g, State: t.batchStatistics()}
	t.state = training.NewSnapshot(g, t.batchStatistics())
	t.fallback = fallback{weights: training.NewSnapshot(g, t.allWeights()), loss: math.Inf(1)}
	defer func(sums *tally) {
		t.tally = nil
		sums.free()
		t.state.Free()
		t.fallback.weights.Free()
	}(t.tally)
	if err := t.takeFallback(); err != nil {
		return err
	}

	var err error
	for err == nil && !t.finished() {
		err = t.epoch(ctx)
	}
	if unsound := t.checkSound(); errors.Is(unsound, ErrDiverged) || err == nil {
		return unsound
	}
	return err
}

// epoch trains on what is left of the current epoch, validates, and records and reports it.
func (t *trainer) epoch(ctx context.Context) error {
	e := Epoch{Number: len(t.run.history) + 1, LearningRate: t.settings.LearningRate, Validation: Metrics{Loss: math.NaN(), Accuracy: math.NaN()}}
	for _, schedule := range t.schedules {
		e.LearningRate = schedule(e.LearningRate, t.run.history)
	}
	if err := t.optimizer.SetLR(e.LearningRate); err != nil {
		return err
	}

	start := time.Now()
	err := t.trainRest(ctx, e.Number)
	t.run.Elapsed += time.Since(start)
	if err != nil {
		return err
	}
	e.Train, e.Duration = t.metrics(t.run.Partial), t.run.Elapsed
	if t.held != nil {
		if e.Validation, err = t.evaluate(ctx, t.held, t.recoverFrom); err != nil {
			return cmp.Or(ctx.Err(), fmt.Errorf("validation data: %w", err))
		}
	}
	if err := t.team.Agree(ctx, nil); err != nil {
		return err
	}
	if err := t.record(ctx, e); err != nil {
		return err
	}
	if err := t.team.OnFirst(ctx, func() error { return t.report(e) }); err != nil {
		return err
	}
	return t.followFirst(ctx)
}

func (t *trainer) report(e Epoch) error {
	for _, report := range t.onEpoch {
		if err := report(e); err != nil {
			return err
		}
	}
	return nil
}

// record ends an epoch. The weights that it keeps or saves are finite.
func (t *trainer) record(ctx context.Context, e Epoch) error {
	isBest := t.isBest(e)
	if isBest || t.checkpoint != "" || t.team != nil {
		if err := t.checkSound(); err != nil {
			return err
		}
	}
	r := &t.run
	if isBest {
		if err := t.bestWeights().Take(); err != nil {
			return err
		}
		r.Best = e.Number
	}
	r.Shuffles, r.Samples, r.history = r.Shuffles+1, r.Partial.Samples, append(r.history, e)
	r.Partial, r.Elapsed = totals{}, 0
	return t.save(ctx)
}

func (t *trainer) save(ctx context.Context) error {
	return t.team.OnFirst(ctx, func() error {
		if t.checkpoint == "" {
			return nil
		}
		return t.model.SaveModel(t.checkpoint)
	})
}

func (t *trainer) trainRest(ctx context.Context, epoch int) error {
	err := each(ctx, t.rest(), func(batch samples) error {
		first := t.run.Partial.Samples == 0
		err := t.step(ctx, batch)
		if err == nil && first && len(t.onBatch) > 0 { // so that Progress has a loss
			err = t.tally.read()
		}
		if errors.Is(err, ErrDiverged) {
			return t.recoverFrom(ctx, batch)
		}
		if err == nil {
			err = t.advanceFallback()
		}
		if err != nil {
			return err
		}
		for _, report := range t.onBatch {
			report(Progress{Epoch: epoch, Epochs: t.epochs, Done: t.run.Partial.Samples, Samples: t.run.Samples, Loss: t.tally.meanLoss()})
		}
		return nil
	})
	if err == nil && t.run.Partial.Samples == 0 {
		return fmt.Errorf("epoch %d: %w", epoch, errNoBatches)
	}
	return cmp.Or(t.readTally(), err)
}

// step updates the weights from one batch and counts it, or changes nothing.
func (t *trainer) step(ctx context.Context, batch samples) error {
	step := training.Step{Context: t.c.GGML(), Optimizer: t.optimizer, Params: t.trainable(t.model), State: t.state, MaxNorm: t.settings.ClipGradNorm}
	step.Exchange = func(grads ggml.Gradients, failure error) (ggml.Gradients, error) {
		if failure != nil {
			return nil, failure
		}
		if batch.part != nil { // the gradients travel with the batch's numbers
			batch.part.sum = func(numbers []float32) (err error) {
				grads, err = t.exchange.Sum(ctx, step.Params, grads, numbers, nil)
				return err
			}
		}
		err := t.tally.verify()
		return grads, err
	}
	if len(step.Params) == 0 {
		return errNothingToTrain
	}
	err := step.Run(func() (*ggml.Tensor, error) {
		t.c.SetSeed(t.team.Seed(t.settings.Seed + 1 + uint64(t.optimizer.Steps())))
		t.setTraining(true)
		defer t.setTraining(false)
		return t.tally.stage(batch)
	})
	if err != nil {
		return err
	}
	return t.tally.commit()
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

// tracksBatches reports whether training changes the unit's statistics.
func (u unit) tracksBatches() bool { return u.modal != nil && len(u.statistics) > 0 }

// batchStatistics returns the tensors that a forward pass may change in training.
func (n *network) batchStatistics() (tensors []*ggml.Tensor) {
	for _, u := range n.units {
		if u.tracksBatches() {
			tensors = append(tensors, u.statistics.Tensors()...)
		}
	}
	return tensors
}

// setTraining switches the layers' mode. A frozen layer keeps its running statistics too.
func (t *trainer) setTraining(on bool) {
	for i, u := range t.units {
		if u.modal != nil {
			u.modal.SetTraining(on && (!u.tracksBatches() || !t.model.isFrozen(t.layers[i].Layer)))
		}
	}
}
