package nn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/atomicfile"
	"github.com/ggml/ggml/internal/base/fault"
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

// run is where training stands. All its randomness follows from the seed,
// Shuffles and the optimizer's step count.
type run struct {
	Shuffles uint64        `json:"shuffles"` // epochs finished, over all runs
	Partial  totals        `json:"partial"`  // of an unfinished epoch
	Elapsed  time.Duration `json:"elapsed"`  // likewise
	Samples  int           `json:"samples"`  // in the training data, or in an iterator's last epoch
	Streamed bool          `json:"streamed,omitzero"`

	// Best is the epoch whose weights RestoreBest has kept aside, or 0. Once it has
	// Restored them, what it keeps aside is the last epoch's, for Resume.
	Best     int  `json:"best,omitzero"`
	Restored bool `json:"restored,omitzero"`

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
// history so far with ctx's error. A batch that fails changes nothing, but see
// [ErrDiverged]. After either, [Resume] continues from there.
// It ports fit and ggml_fit.
func (m *Model) Fit(ctx context.Context, x, y Data, opts ...FitOption) (History, error) {
	return m.runFit(ctx, opts, func(t *trainer) (int, error) { return t.takeData(ctx, x, y) })
}

// takeData makes x and y what t trains on, and returns the number of training samples.
func (t *trainer) takeData(ctx context.Context, x, y Data) (int, error) {
	train, err := t.divide(ctx, x, y)
	if err != nil {
		return 0, err
	}
	size := t.size(trainingBatch)
	if err := t.checkBatchStatistics(min(size, len(train.rows))); err != nil {
		return 0, err
	}
	t.inputs = func() pass { return t.shareOf(train, 1).cut(max(size, inferenceBatch), false) }
	t.rest = func() pass {
		order := slices.Clone(train.rows)
		if !t.inOrder {
			random := rand.New(rand.NewPCG(t.settings.Seed, t.run.Shuffles))
			random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		}
		rest := train.pick(order[t.run.Partial.Samples:])
		if slices.ContainsFunc(t.units, unit.tracksBatches) {
			// The statistics of a few left-over samples would spoil the running ones, and one sample has none.
			return t.inShares(ctx, rest.cut(size, true), 2)
		}
		return t.inShares(ctx, rest.cut(size, false), 1)
	}
	return len(train.rows), nil
}

// FitBatches is [Model.Fit] for data that does not fit in memory. It calls batches
// at the start of each epoch, counted from 1, and takes a step for each batch.
//
// The order is the iterator's own, so shuffle there. If it depends only on the
// epoch, [Resume] is exact: it passes over the samples that have been trained on.
func (m *Model) FitBatches(ctx context.Context, batches func(epoch int) iter.Seq2[Batch, error], opts ...FitOption) (History, error) {
	return m.runFit(ctx, opts, func(t *trainer) (int, error) { return 0, t.takeBatches(ctx, batches) })
}

// takeBatches makes an iterator what t trains on.
func (t *trainer) takeBatches(ctx context.Context, batches func(epoch int) iter.Seq2[Batch, error]) error {
	t.require(batches != nil, "FitBatches needs a function")
	t.require(t.split == 0, "an iterator has no tail to hold out: use ValidationData or ValidationBatches")
	t.require(!t.inOrder, "an iterator is never shuffled, so it takes no NoShuffle")
	t.inputs = func() pass {
		return t.ownBatches(batches(len(t.run.history)+1), func(b Batch, first int) (samples, error) { return t.bindInputs(b.X, first) })
	}
	t.rest = func() pass {
		return t.streamed(ctx, batches(len(t.run.history)+1), t.fitSettings.weights.classes, t.run.Partial.Samples)
	}
	return cmp.Or(t.err, t.checkForIterator())
}

// divide returns the training samples, and holds out those of ValidationSplit.
func (t *trainer) divide(ctx context.Context, x, y Data) (samples, error) {
	all, err := t.bind(x, y, t.fitSettings.weights, 0)
	if err != nil || t.split == 0 {
		return all, err
	}
	kept := len(all.rows) - int(math.Round(t.split*float64(len(all.rows))))
	if kept == 0 || kept == len(all.rows) {
		return all, fault.New(ggml.ErrShape, "a validation split of %v leaves one side of %d samples empty", t.split, len(all.rows))
	}
	held := all.pick(all.rows[kept:])
	held.weights.classes = nil
	t.holdOut(ctx, held)
	return all.pick(all.rows[:kept]), nil
}

func (t *trainer) holdOut(ctx context.Context, s samples) {
	t.held, t.heldCount = t.inShares(ctx, s.cut(max(t.size(0), inferenceBatch*t.team.Size()), false), 1), len(s.rows)
}

// checkBatchStatistics refuses batches in which a BatchNorm would see one value of each feature.
func (t *trainer) checkBatchStatistics(size int) error {
	for _, l := range t.layers {
		if l.Kind == kindBatchNorm && !t.model.isFrozen(l.Layer) && size == 1 && l.in.size() == l.in.last() {
			return l.blame(fault.New(ggml.ErrShape, "a batch of 1 sample has no variance to normalise by: train in batches of 2 or more, or freeze it"))
		}
	}
	return nil
}

// runFit is Fit for the data that take gives a trainer. That returns the number of training samples, or 0 for an iterator.
func (m *Model) runFit(ctx context.Context, opts []FitOption, take func(*trainer) (int, error)) (History, error) {
	f := fitSettings{epochs: 1}
	for _, opt := range opts {
		if opt != nil {
			opt.applyToFit(&f)
		}
	}
	if f.team.Rank() != 0 {
		f.checkpoint, f.resume, f.onBatch = "", false, nil
	}
	t, err := m.newTrainer(ctx, f)
	var count int
	if err == nil {
		count, err = take(t)
	}
	if err == nil {
		err = t.begin(ctx, count)
	}
	if ctx != nil {
		err = f.team.Conclude(ctx, err)
	}
	if err != nil {
		return nil, err
	}

	err = t.fit(ctx)
	stopped := err != nil && errors.Is(err, ctx.Err())
	if t.team != nil { // another rank's context may have ended
		stopped = errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	}
	if stopped {
		err = cmp.Or(t.save(ctx), err)
	}
	return slices.Clone(t.run.history), err
}

func (m *Model) newTrainer(ctx context.Context, f fitSettings) (*trainer, error) {
	n, err := m.compiled()
	if err != nil {
		return nil, err
	}
	if len(n.trainable(m)) == 0 {
		return nil, errNothingToTrain
	}
	t := &trainer{network: n, fitSettings: f, model: m}
	validates := t.validation != nil || t.validationBatches != nil
	t.require(t.split == 0 || !validates, "give ValidationSplit or ValidationData, not both")
	for _, w := range t.watches {
		t.err = cmp.Or(t.err, w.resolve(n, validates || t.split > 0))
	}
	if err := errors.Join(t.err, t.check(ctx), t.checkForTargets()); err != nil {
		return nil, err
	}

	if t.checkpoint != "" {
		if err := atomicfile.Check(t.checkpoint); err != nil {
			return nil, err
		}
	}
	if t.validationBatches != nil {
		t.held = t.streamed(ctx, t.validationBatches, nil, 0)
	} else if t.validation != nil {
		held, err := n.bind(t.validation[0], t.validation[1], weighting{}, 0)
		if err != nil {
			return nil, fmt.Errorf("validation data: %w", err)
		}
		t.holdOut(ctx, held)
	}
	return t, nil
}

// begin starts or resumes a run over the given number of samples, which is 0 for an iterator.
func (t *trainer) begin(ctx context.Context, count int) error {
	if t.team != nil {
		if err := t.team.Compare(ctx, t.facts(count)); err != nil {
			return err
		}
	}
	streamed := count == 0
	switch r := t.run; {
	case !t.resume:
		t.forgetBest()
		t.run, t.unresumable = run{Shuffles: r.Shuffles}, nil
	case t.unresumable != nil:
		return t.unresumable
	case r.Partial.Samples > 0 && r.Streamed != streamed:
		return fault.New(ggml.ErrUnsupported, "an epoch cannot begin in one of Fit and FitBatches and end in the other")
	case !streamed && !r.Streamed && r.Samples != 0 && r.Samples != count:
		return fault.New(ggml.ErrShape, "the run to resume trained on %d samples, not %d", r.Samples, count)
	}
	if t.run.Streamed = streamed; !streamed {
		t.run.Samples = count
	}
	return t.takeStateOfFirst(ctx)
}
