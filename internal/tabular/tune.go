package tabular

import (
	"cmp"
	"context"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/nn"
)

// On a small table a network is often worse than a linear model, and the two
// together better than either. So a prediction blends them, and cross-validation
// within the training rows chooses the blend, the linear model's penalty and
// the network's epochs.

// A Recipe is what cross-validation chose.
type Recipe struct {
	Epochs    int     `json:"epochs"`
	BatchSize int     `json:"batch_size"`
	Penalty   float64 `json:"penalty"`
	Blend     float64 `json:"blend"` // the network's share of the scores
}

// A tuner cross-validates on a sample of the training rows, so that its time is bounded.
type tuner struct {
	*Data
	rows     []int
	examples []example // for each of rows
	folds    [][2]int  // ranges of rows to hold out in turn, which together start at 0
	opts     []nn.CompileOption
}

func newTuner(d *Data, opts []nn.CompileOption) (*tuner, error) {
	const (
		mostRows, leastRows = 50_000, 2000
		mostProducts        = 1 << 25 // in one pass of the linear model
		nFolds, enoughHeld  = 5, 1000
		// L-BFGS keeps so many vectors, and each fold its own weights.
		vectors = 48
	)
	n := min(len(d.Train), mostRows, max(leastRows, mostProducts/(len(d.inputs)*d.Target.width())))
	t := &tuner{Data: d, rows: d.Train[:n], opts: opts}
	if err := room.Check(8, n*len(d.inputs)+vectors*(d.features+1)*d.Target.width()); err != nil {
		return nil, err
	}
	for _, row := range t.rows {
		t.examples = append(t.examples, example{d.spread(make([]feature, 0, len(d.inputs)), d.row(row)), d.targets[row]})
	}
	for k, parts := 0, min(nFolds, n); k < parts && k*n/parts < enoughHeld; k++ {
		t.folds = append(t.folds, [2]int{k * n / parts, (k + 1) * n / parts})
	}
	return t, nil
}

func without[T any](all []T, fold [2]int) []T { return slices.Concat(all[:fold[0]], all[fold[1]:]) }

// meanLoss returns the loss of scores for the rows that the folds hold out.
func (t *tuner) meanLoss(scores []float64) (mean float64) {
	n := t.Target.width()
	for i, row := range slices.Collect(slices.Chunk(slices.Clone(scores), n)) {
		mean += loss(row, t.examples[i].target) / float64(len(scores)/n)
	}
	return mean
}

// tuneLinear lowers the penalty for as long as that helps. It returns the best
// with the scores that it gave to held-out rows, and its model of all the rows.
func (t *tuner) tuneLinear(ctx context.Context) (penalty float64, heldOut []float64, model linear, err error) {
	const greatest, least, factor = 1024.0, 1.0 / 1024, 4
	n := t.Target.width()
	models := slices.Repeat([]linear{make(linear, (t.features+1)*n)}, len(t.folds))
	best := math.Inf(1)
	for p := greatest; p >= least; p /= factor {
		var scores []float64
		for k, fold := range t.folds {
			if models[k], err = fitLinear(ctx, models[k], without(t.examples, fold), n, p); err != nil {
				return 0, nil, nil, err
			}
			for _, e := range t.examples[fold[0]:fold[1]] {
				scores = append(scores, make([]float64, n)...)
				models[k].score(scores[len(scores)-n:], e.features)
			}
		}
		mean := t.meanLoss(scores)
		if mean >= best {
			break
		}
		best, penalty, heldOut, model = mean, p, scores, models[0]
	}
	model, err = fitLinear(ctx, model, t.examples, n, penalty)
	return penalty, heldOut, model, err
}

// networkScores returns the scores that networks trained by the recipe give to held-out rows.
func (t *tuner) networkScores(ctx context.Context, r Recipe) (heldOut []float64, err error) {
	for _, fold := range t.folds {
		m := &Model{Schema: t.Schema, Recipe: r}
		if m.Network, err = t.newNetwork(t.opts); err != nil {
			return nil, err
		}
		_, err = m.fit(ctx, t.Data, without(t.rows, fold))
		for batch := range slices.Chunk(t.rows[fold[0]:fold[1]], predictionBatch) {
			var scores []float64
			if err == nil {
				scores, err = m.networkScores(ctx, t.gather(batch))
			}
			heldOut = append(heldOut, scores...)
		}
		if m.Free(); err != nil {
			return nil, err
		}
	}
	return heldOut, nil
}

// batchSizeFor grows with the rows, so that a large table takes few and efficient steps.
func batchSizeFor(rows int) int { return min(max(rows/32/32*32, 32), 512) }

// epochChoices returns the lengths of training to try.
func epochChoices(rows int) []int {
	const steps, least, most = 3000, 18, 180
	longest := min(max(steps*batchSizeFor(rows)/rows, least), most)
	return []int{longest / 9, longest / 3, longest}
}

// tune completes a recipe, of which the user may have given the epochs and the batch size.
// It calls progress with the share of its work that is done.
func (t *tuner) tune(ctx context.Context, given Recipe, progress func(done float64)) (best Recipe, model linear, err error) {
	given.BatchSize = cmp.Or(given.BatchSize, batchSizeFor(len(t.Train)))
	var ofLinear []float64
	if given.Penalty, ofLinear, model, err = t.tuneLinear(ctx); err != nil {
		return best, nil, err
	}
	choices := epochChoices(len(t.Train))
	if given.Epochs > 0 {
		choices = []int{given.Epochs}
	}
	lowest := math.Inf(1)
	for _, given.Epochs = range choices {
		ofNetwork, err := t.networkScores(ctx, given)
		if err != nil {
			return best, nil, err
		}
		for tenths := range 11 {
			given.Blend = float64(tenths) / 10
			if mean := t.meanLoss(blend(ofLinear, ofNetwork, given.Blend)); mean < lowest {
				best, lowest = given, mean
			}
		}
		progress(float64(given.Epochs) / float64(choices[len(choices)-1]))
	}
	return best, model, nil
}

func blend(ofLinear, ofNetwork []float64, share float64) []float64 {
	scores := floats.ScaleTo(make([]float64, len(ofLinear)), 1-share, ofLinear)
	floats.AddScaled(scores, share, ofNetwork)
	return scores
}
