package nn

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/training"
)

// Normalization gives each feature or channel mean 0 and variance 1, so that a
// model takes raw numbers. It learns their mean and deviation once: from the
// training samples of the first Fit, in a pass before the first epoch, or from
// [Model.Adapt]. Until then it changes nothing. Checkpoints keep what it learnt.
func Normalization(opts ...LayerOption) *Layer { return newLayer(spec{Kind: kindNormalization}, opts) }

// The statistics of a Normalization, in their order.
const normMean, normDeviation, normCount = 0, 1, 2

func planNormalization(_ *spec, in []Shape) (Shape, int, error) { return in[0], 0, nil }

func buildNormalization(c *ag.Context, _ *spec, in Shape) unit {
	g := c.GGML()
	mean, deviation := g.NewTensor1D(ggml.TypeF32, in.last()), g.NewTensor1D(ggml.TypeF32, in.last())
	if err := deviation.Assign(g.Fill(mean, 1)); err != nil {
		deviation = g.Fail(err)
	}
	along := [4]int{1, 1, 1, 1}
	along[in.axis(len(in)-1)] = in.last()
	spread := func(v *ggml.Tensor) *ggml.Tensor { return g.Reshape4D(v, along[0], along[1], along[2], along[3]) }
	return unit{
		forward: func(_ Shape, x []*ggml.Tensor) *ggml.Tensor {
			return g.Div(c.Sub(x[0], spread(mean)), spread(deviation))
		},
		statistics: ag.Params{
			normMean:      {Name: "mean", Tensor: mean},
			normDeviation: {Name: "deviation", Tensor: deviation},
			normCount:     {Name: "count", Tensor: c.Tensor([]float32{0})},
		},
	}
}

// Adapt makes each [Normalization] layer learn from the inputs x, in place of what it knew.
func (m *Model) Adapt(ctx context.Context, x Data) error {
	n, _, err := m.prepare(ctx, nil)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(n.layers, func(l *slot) bool { return l.Kind == kindNormalization }) {
		return fault.New(ggml.ErrUnsupported, "the model has no Normalization layer to adapt")
	}
	s, err := n.bindInputs(x, 0)
	if err != nil {
		return err
	}
	return n.adapt(ctx, nil, func() pass { return s.cut(inferenceBatch, false) }, true)
}

// adapt makes a pass over data for each Normalization that has not learnt yet, or with again for all.
func (n *network) adapt(ctx context.Context, team *training.Team, data func() pass, again bool) error {
	for i, l := range n.layers {
		if l.Kind != kindNormalization {
			continue
		}
		count, err := n.c.Item(n.units[i].statistics[normCount].Tensor)
		if err == nil && (count == 0 || again) {
			err = n.adaptLayer(ctx, team, i, data())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// moments is the running mean of a feature, and its sum of squared deviations, by Welford's method.
type moments struct{ mean, squares float64 }

func (n *network) adaptLayer(ctx context.Context, team *training.Team, layer int, data pass) error {
	features, err := room.Make[moments](n.layers[layer].in.last())
	if err != nil {
		return err
	}
	part, count := n.upTo(n.steps[n.firstUse(layer)].inputs[0]), 0.0
	err = each(ctx, data, func(batch samples) error {
		values, err := n.compute(ctx, part, batch)
		if err != nil {
			return err
		}
		for row := range slices.Chunk(values[0], len(features)) {
			count++
			for j, v := range row {
				f, off := &features[j], float64(v)-features[j].mean
				f.mean += off / count
				f.squares += off * (float64(v) - f.mean)
			}
		}
		return nil
	})
	if err == nil {
		count, err = poolMoments(ctx, team, features, count)
	}
	if err != nil || count == 0 {
		return cmp.Or(err, errNoBatches)
	}

	means, deviations := make([]float32, len(features)), make([]float32, len(features))
	for j, f := range features {
		// A constant feature is only shifted.
		means[j], deviations[j] = float32(f.mean), cmp.Or(float32(math.Sqrt(f.squares/count)), 1)
	}
	learnt := n.units[layer].statistics
	return errors.Join(learnt[normMean].Tensor.SetF32(means), learnt[normDeviation].Tensor.SetF32(deviations),
		learnt[normCount].Tensor.SetF32([]float32{float32(count)}))
}
