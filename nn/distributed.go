package nn

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/training"
)

// Distributed trains one model on all the ranks of a group, such as an mpi.World.
// Each calls Fit with the same architecture, data and options, and computes its share
// of every batch: [BatchSize] is that of all ranks together. The iterators of FitBatches
// and [ValidationBatches] yield only the rank's own share, which may be an empty Batch.
//
// All ranks start from the first's weights, seed, learning rate, optimizer state and
// place in the run, so only the first has to load a checkpoint. Only the first saves
// one, and calls [OnBatch] and [OnEpoch]. An error or the end of the context on any
// rank ends Fit on all, at the same step and with the same error.
//
// The result is that of one process, within rounding, with two exceptions. Dropout
// draws other masks. A [BatchNorm] normalises each share by itself, and keeps the first rank's running statistics.
func Distributed(group ag.Group) FitOption {
	return fitOption(func(f *fitSettings) {
		team, err := training.NewTeam(group)
		f.team, f.err = team, cmp.Or(f.err, err)
	})
}

// part says that some samples are one rank's share of a batch.
type part struct {
	whole counts
	sum   func(numbers []float32) error // over the ranks
}

// fraction returns how much of a mean over the whole comes from a mean over a part.
func fraction(part, whole int) float32 { return float32(part) / float32(max(whole, 1)) }

func (n *network) count(batch samples) counts {
	c := counts{len(batch.rows), make([]headCounts, len(n.heads))}
	for i := 0; i < len(n.heads) && c.samples > 0; i++ {
		c.heads[i] = n.heads[i].ask(batch.y[i], batch.rows).headCounts
	}
	return c
}

func (t *trainer) partOf(ctx context.Context, whole counts) *part {
	return &part{whole, func(numbers []float32) error { return t.team.Sum(ctx, numbers, nil) }}
}

// shareOf returns the rank's samples of a batch that every rank has, at least so many or none.
func (t *trainer) shareOf(batch samples, least int) samples {
	from, to := t.team.Share(len(batch.rows), least)
	return batch.pick(batch.rows[from:to])
}

// inShares yields the rank's share of each batch of a pass over data in memory.
func (t *trainer) inShares(ctx context.Context, p pass, least int) pass {
	if t.team == nil {
		return p
	}
	return func(yield func(samples, error) bool) {
		for batch := range p {
			share := t.shareOf(batch, least)
			if share.part = t.partOf(ctx, t.count(batch)); !yield(share, nil) {
				return
			}
		}
	}
}

// ownBatches is stream for an iterator that yields the rank's shares, which may be empty.
func (t *trainer) ownBatches(batches iter.Seq2[Batch, error], bind func(b Batch, first int) (samples, error)) pass {
	return stream(batches, func(b Batch, first int) (samples, error) {
		if t.team != nil && b.X.err == nil && !slices.ContainsFunc(b.X.columns, func(c column) bool { return len(c.values) > 0 }) {
			return samples{}, nil
		}
		return bind(b, first)
	})
}

// streamed returns the pass over an iterator's batches with their targets, without the first so many samples.
func (t *trainer) streamed(ctx context.Context, batches iter.Seq2[Batch, error], classWeights []float32, done int) pass {
	if t.team == nil {
		return skip(t.streamWithTargets(batches, classWeights), done)
	}
	own := t.ownBatches(batches, func(b Batch, first int) (samples, error) {
		return t.bind(b.X, b.Y, weighting{b.Weights, classWeights}, first)
	})
	return func(yield func(samples, error) bool) {
		left := done
		for share, err := range t.inStep(ctx, own) {
			if err == nil && left > 0 {
				if left -= share.size(); left < 0 {
					break
				}
			} else if !yield(share, err) || err != nil {
				return
			}
		}
		if left != 0 {
			yield(samples{}, fault.New(ggml.ErrShape,
				"the run to resume had trained on %d samples of this epoch, but no batch ends there; the ranks' shares must add up to the same batches", done))
		}
	}
}

// inStep yields the rank's own shares with the counts of the whole batch, and empty ones while another rank has more.
func (t *trainer) inStep(ctx context.Context, own pass) pass {
	return func(yield func(samples, error) bool) {
		next := func(share samples, more int) bool {
			whole := t.count(share)
			fields := []*int{&more, &whole.samples}
			for i := range whole.heads {
				h := &whole.heads[i]
				fields = append(fields, &h.terms, &h.answers, &h.unanswered)
			}
			if err := t.sumCounts(ctx, fields); err != nil {
				yield(samples{}, err)
				return false
			}
			share.part = t.partOf(ctx, whole)
			return more > 0 && yield(share, nil)
		}
		for share, err := range own {
			if err != nil {
				yield(share, err)
			}
			if err != nil || !next(share, 1) {
				return
			}
		}
		for goOn := true; goOn; {
			goOn = next(samples{}, 0)
		}
	}
}

func (t *trainer) sumCounts(ctx context.Context, counts []*int) error {
	sums := make([]float32, len(counts))
	for i, count := range counts {
		sums[i] = float32(*count)
	}
	err := t.team.Sum(ctx, sums, nil)
	for i, count := range counts {
		*count = int(sums[i])
	}
	return err
}

// sumShares replaces the numbers of the staged share by those of the whole batch.
func (t *tally) sumShares() error {
	mine, whole := t.staged, t.part.whole
	if mine.samples == 0 {
		t.numbers = make([]float32, 1+len(t.n.figures))
	}
	for i, f := range t.n.figures { // the loss has been weighted already
		switch f.kind {
		case figureLoss:
			t.numbers[1+i] *= fraction(mine.heads[f.head].terms, whole.heads[f.head].terms)
		case figureMean, figureRootMean:
			t.numbers[1+i] *= fraction(mine.samples, whole.samples)
		}
	}
	t.staged = whole
	return t.part.sum(t.numbers)
}

// poolMoments replaces the moments of the rank's samples by those of all ranks' samples, and returns their count.
func poolMoments(ctx context.Context, team *training.Team, features []moments, count float64) (float64, error) {
	if team == nil {
		return count, nil
	}
	sums := make([]float32, len(features), len(features)+1)
	for j, f := range features {
		sums[j] = float32(count * f.mean)
	}
	sums = append(sums, float32(count))
	if err := team.Sum(ctx, sums, nil); err != nil {
		return 0, err
	}
	// The sums are only floats, so the rough mean is refined by the ranks' distances from it.
	total, rough := float64(sums[len(features)]), make([]float64, len(features))
	about := make([]float32, 2*len(features))
	for j, f := range features {
		rough[j] = float64(sums[j]) / total
		off := f.mean - rough[j]
		about[2*j], about[2*j+1] = float32(count*off), float32(f.squares+count*off*off)
	}
	err := team.Sum(ctx, about, nil)
	for j := range features {
		off := float64(about[2*j]) / total
		if features[j] = (moments{rough[j] + off, float64(about[2*j+1]) - total*off*off}); features[j].squares <= 1e-5*float64(about[2*j+1]) {
			features[j].squares = 0 // only rounding is left
		}
	}
	return total, err
}

// facts lists what the ranks must have in common, given the number of training samples.
func (t *trainer) facts(count int) []training.Fact {
	facts := []training.Fact{{What: "number of layers", Is: fmt.Sprint(len(t.layers))}}
	add := func(what string, value any) {
		text, _ := json.Marshal(value) // what cannot be saved fails when the first rank's state is sent
		facts = append(facts, training.Fact{What: what, Is: string(text)})
	}
	graph := t.model.describe(t.graph)
	for i, layer := range graph.Layers {
		layer.Frozen = false
		add(fmt.Sprint("layer ", i), layer)
	}
	graph.Layers = nil
	add("connections", graph)
	facts = append(facts, training.FactsOf("weight", t.weightsNamedAs(t.graph))...)
	compiled := t.settings
	compiled.Seed, compiled.LearningRate = 0, 0
	add("options of Compile", compiled)
	add("number of training samples", count)
	add("number of validation samples", t.heldCount)
	add("use of validation", t.held != nil)
	add("batch size", t.size(trainingBatch))
	add("number of epochs", t.epochs)
	add("use of NoShuffle", t.inOrder)
	add("class weights", t.fitSettings.weights.classes)
	add("use of RestoreBest", t.bestBy != nil)
	add("number of schedules", len(t.schedules))
	add("number of rules for stopping", len(t.stoppers))
	return facts
}

// takeStateOfFirst gives every rank what a checkpoint of the first would hold.
func (t *trainer) takeStateOfFirst(ctx context.Context) error {
	err := t.team.Broadcast(ctx, t.model.MarshalBinary, func(data []byte) error {
		f, err := gguf.LoadBytes(data)
		if err != nil {
			return err
		}
		saved := savedTraining{settings: defaultSettings()}
		if err := saved.read(f); err != nil {
			return err
		}
		t.settings.Seed, t.settings.LearningRate = saved.Seed, saved.LearningRate
		t.forgetBest()
		return t.readState(f, saved, true)
	})
	if err != nil {
		return err
	}
	return t.freezeAsFirst(ctx)
}

// followFirst gives every rank what a callback on the first may have changed.
func (t *trainer) followFirst(ctx context.Context) error {
	if t.team == nil {
		return nil
	}
	if err := t.team.Copy(ctx, t.allWeights()); err != nil {
		return err
	}
	return t.freezeAsFirst(ctx)
}

func (t *trainer) freezeAsFirst(ctx context.Context) error {
	frozen := make([]bool, len(t.layers))
	return t.team.Broadcast(ctx, func() ([]byte, error) {
		for i, l := range t.layers {
			frozen[i] = t.model.isFrozen(l.Layer)
		}
		return json.Marshal(frozen)
	}, func(data []byte) error {
		if err := json.Unmarshal(data, &frozen); err != nil {
			return err
		}
		for i, l := range t.layers {
			t.model.frozen[l.Layer] = frozen[i]
		}
		return nil
	})
}
