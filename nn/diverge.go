package nn

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/training"
)

// ErrDiverged reports that the loss stopped being finite. The model is left fit
// to predict and to train again. If one sample is the cause, the error names it,
// and on the CPU nothing has changed since the batch before. Otherwise the model
// goes back to the weights that it had when its loss was lowest, which are noted
// every 64 batches and as Fit starts, and the optimizer and the epoch start afresh.
var ErrDiverged = training.ErrDiverged

// fallback is what a run goes back to if it diverges. The last finite weights
// would not do: they are as a rule so large that no rate can train them.
type fallback struct {
	weights *training.Snapshot
	steps   int     // the optimizer's, when they were taken
	loss    float64 // that the next batches must beat; +Inf until the first has been read
	batches int     // since the loss was last looked at
}

func (t *trainer) takeFallback() error {
	t.fallback.steps = t.optimizer.Steps()
	return t.fallback.weights.Take()
}

// advanceFallback counts a batch, and now and then moves the fallback up to the present weights.
func (t *trainer) advanceFallback() error {
	f := &t.fallback
	first := math.IsInf(f.loss, 1)
	if f.batches++; !first && f.batches < readEvery {
		return nil
	}
	if err := t.readTally(); err != nil {
		return err
	}
	loss := t.tally.recent.mean()
	if first { // a loss far above that of the first batch has exploded, though it is finite
		f.loss = loss + 10*(math.Abs(loss)+1)
		return nil
	}
	f.batches, t.tally.recent = 0, ratio{}
	if loss >= f.loss {
		return nil
	}
	if err := t.checkSound(); err != nil {
		return err
	}
	f.loss = loss
	return t.takeFallback()
}

// allFinite reports whether the parameters, the running statistics and some more tensors are finite.
// The state of a user's layer is left out, since it may hold an infinity by design.
func (n *network) allFinite(more []*ggml.Tensor) (bool, error) {
	for i, u := range n.units {
		if more = append(more, u.params.Tensors()...); n.layers[i].Kind != kindCustom {
			more = append(more, u.statistics.Tensors()...)
		}
	}
	return training.AllFinite(n.c.GGML(), more)
}

// checkSound finds the damage of a step whose loss was still finite, and falls back from it.
func (t *trainer) checkSound() error {
	if t.optimizer.Steps() == t.fallback.steps {
		return nil
	}
	if finite, err := t.allFinite(t.optimizer.State()); err != nil || finite {
		return err
	}
	return t.fallBack()
}

// readTally brings the epoch's totals up to date, and falls back if they show divergence.
func (t *trainer) readTally() error {
	if err := t.tally.read(); !errors.Is(err, ErrDiverged) {
		return err
	}
	return t.fallBack()
}

// recoverFrom deals with a batch that has no finite loss, and returns the error that says what it did.
// The data is at fault if the fallback's weights fail on it too.
func (t *trainer) recoverFrom(ctx context.Context, batch samples) error {
	if err := t.readTally(); err != nil {
		return err
	}
	if err := t.checkSound(); err != nil {
		return err
	}
	if err := t.fallback.weights.Swap(); err != nil {
		return err
	}
	sample, found := t.culprit(context.WithoutCancel(ctx), batch) // what becomes of the weights depends on it
	if err := t.fallback.weights.Swap(); err != nil {
		return err
	}
	epoch := len(t.run.history) + 1
	var blame error
	if found {
		blame = fmt.Errorf("epoch %d, sample %d: %w", epoch, sample, ErrDiverged)
	}
	blame = t.team.Agree(ctx, blame)
	switch finite, err := t.allFinite(nil); {
	case err != nil:
		return err
	case !finite:
		return fmt.Errorf("the model's weights were not finite when Fit began: %w", ErrDiverged)
	case blame != nil:
		return blame
	case t.optimizer.Steps() == t.fallback.steps:
		return fmt.Errorf("epoch %d: %w", epoch, ErrDiverged)
	}
	return t.fallBack()
}

// fallBack gives the model the fallback's weights, and returns the error that says so.
func (t *trainer) fallBack() error {
	back := t.optimizer.Steps() - t.fallback.steps
	err := errors.Join(t.fallback.weights.Restore(), t.optimizer.SetSteps(0))
	for _, state := range t.optimizer.State() {
		err = errors.Join(err, state.SetZero())
	}
	t.run.Partial, t.run.Elapsed = totals{}, 0
	t.fallback.steps, t.tally.diverged = 0, false
	if err != nil {
		return fmt.Errorf("epoch %d: %w; the earlier weights are lost: %w", len(t.run.history)+1, ErrDiverged, err)
	}
	return fmt.Errorf("epoch %d: %w; the model has its weights of %d batches before", len(t.run.history)+1, ErrDiverged, back)
}

// showOverflow makes the outputs NaN for each sample with which a step of g has overflowed,
// since an activation or a pooling would hide that.
func (n *network) showOverflow(g *graph, steps, outputs []signal) {
	c := n.c.GGML()
	samples := outputs[0].raw.Nelements() / g.steps[g.outputs[0]].out.size()
	bySample := func(t *ggml.Tensor) *ggml.Tensor { return c.Reshape2D(c.Cont(t), t.Nelements()/samples, samples) }
	marks := c.NewTensor2D(ggml.TypeF32, 1, samples) // 0 or NaN
	for i, s := range g.steps {
		if kind := n.layers[s.layer].Kind; kind != kindInput && kind != kindCustom { // which may mean its infinities
			raw := bySample(c.Detach(steps[i].raw))
			marks = c.Add(marks, c.SumRows(c.Sub(raw, raw)))
		}
	}
	for i, out := range outputs {
		shape := g.steps[g.outputs[i]].out
		outputs[i].raw = shape.reshape(n.c, c.Add(bySample(out.raw), marks))
		outputs[i].value = shape.reshape(n.c, c.Add(bySample(out.value), marks))
	}
}
