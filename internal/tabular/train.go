package tabular

import (
	"context"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml/nn"
)

func (d *Data) newNetwork(opts []nn.CompileOption) (*nn.Model, error) {
	const hidden, dropout, rate, decay = 128, 0.1, 3e-3, 0.1
	loss := nn.MSE
	if d.Classifies() {
		loss = nn.CrossEntropy
	}
	network := nn.Sequential(nn.Shape{d.features},
		nn.Dense(hidden, nn.Relu), nn.Dropout(dropout), nn.Dense(hidden, nn.Relu), nn.Dense(d.Target.width()))
	return network, network.Compile(append([]nn.CompileOption{nn.Adam(rate), nn.WeightDecay(decay), loss, nn.Seed(d.seed)}, opts...)...)
}

// New chooses a recipe for the data, keeping the epochs and the batch size of
// given unless they are 0. It returns a model whose network awaits [Model.Fit].
// It calls progress with the share of its work that is done.
func New(ctx context.Context, d *Data, given Recipe, progress func(done float64), opts ...nn.CompileOption) (*Model, error) {
	t, err := newTuner(d, opts)
	if err != nil {
		return nil, err
	}
	m := &Model{Schema: d.Schema, Seed: d.seed, Checksum: d.checksum}
	if m.Recipe, m.Linear, err = t.tune(ctx, given, progress); err != nil {
		return nil, err
	}
	if m.Network, err = d.newNetwork(opts); err != nil {
		return nil, err
	}
	return m, nil
}

// Fit trains the network on the training rows, from where it stopped. The test
// rows are scored after each epoch, and never steer it. From now on, whatever
// saves the network saves the whole model.
func (m *Model) Fit(ctx context.Context, d *Data, opts ...nn.FitOption) (nn.History, error) {
	if d.checksum != m.Checksum || d.seed != m.Seed {
		return nil, errors.New("the model was trained on another table, or with another seed or other flags for its columns")
	}
	if err := m.store(); err != nil {
		return nil, err
	}
	if test := slices.DeleteFunc(slices.Clone(d.Test), d.hasUnseenClass); len(test) > 0 {
		opts = append(opts, nn.ValidationBatches(d.batches(test, predictionBatch)))
	}
	return m.fit(ctx, d, d.Train, append(opts, nn.Resume())...)
}

func (d *Data) hasUnseenClass(row int) bool { return d.Classifies() && d.targets[row] == unseen }

func (m *Model) fit(ctx context.Context, d *Data, rows []int, opts ...nn.FitOption) (nn.History, error) {
	order := make([]int, len(rows))
	shuffled := func(epoch int) iter.Seq2[nn.Batch, error] {
		copy(order, rows)
		rand.New(rand.NewPCG(d.seed, uint64(epoch))).Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		return d.batches(order, m.BatchSize)
	}
	return m.Network.FitBatches(ctx, shuffled, append(opts, nn.Epochs(m.Epochs), nn.CosineDecay(m.Epochs, 0))...)
}

// batches yields the rows in batches of up to size, and all of about one size:
// a few left-over rows would count as much as a whole batch.
func (d *Data) batches(rows []int, size int) iter.Seq2[nn.Batch, error] {
	return func(yield func(nn.Batch, error) bool) {
		var x, y []float32
		for i, n := 0, (len(rows)-1)/size+1; i < n; i++ {
			batch := rows[i*len(rows)/n : (i+1)*len(rows)/n]
			var err error
			x, err = d.dense(x, d.gather(batch))
			y = y[:0]
			for _, row := range batch {
				y = append(y, d.targets[row])
			}
			targets := nn.Values(y)
			if d.Classifies() {
				targets = nn.Labels(y)
			}
			if !yield(nn.Batch{X: nn.Values(x), Y: targets}, err) || err != nil {
				return
			}
		}
	}
}

// gather returns some encoded rows.
func (d *Data) gather(rows []int) [][]float32 {
	encoded := make([][]float32, len(rows))
	for i, row := range rows {
		encoded[i] = d.row(row)
	}
	return encoded
}

// Score returns the accuracy on the test rows, or the root mean squared error
// in the target's own unit. The baseline is that of always answering with the
// commonest class of the training rows, or with their mean.
func (m *Model) Score(ctx context.Context, d *Data) (score, baseline float64, err error) {
	for batch := range slices.Chunk(d.Test, predictionBatch) {
		scores, err := m.scores(ctx, d.gather(batch))
		if err != nil {
			return 0, 0, err
		}
		for i, row := range batch {
			score += m.merit(scores[i], d.targets[row])
			baseline += m.merit(make([]float64, len(scores[i])), d.targets[row]) // the first class, or the mean
		}
	}
	n := float64(len(d.Test))
	if m.Classifies() {
		return score / n, baseline / n, nil
	}
	return m.RMSE(score / n), m.RMSE(baseline / n), nil
}

// merit returns whether the class is right, or the squared error.
func (s *Schema) merit(scores []float64, target float32) float64 {
	switch {
	case !s.Classifies():
		return (scores[0] - float64(target)) * (scores[0] - float64(target))
	case floats.MaxIdx(scores) == int(target):
		return 1
	}
	return 0
}

// RMSE turns a mean squared error of the scaled target into its own unit.
func (s *Schema) RMSE(scaled float64) float64 { return math.Sqrt(scaled) * s.Target.Scale }
