package nn_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/nn"
)

func newDifference(c *ag.Context, _ nn.Shape) ag.Layer {
	return nn.MergeFunc(func(x []*ggml.Tensor) *ggml.Tensor { return c.Sub(x[0], x[1]) })
}

func TestAPenaltyOnAMergeByHand(t *testing.T) {
	a, b := nn.Input(nn.Shape{2}), nn.Input(nn.Shape{2}, nn.Name("b"))
	gap := nn.Merge(nodes(a, b), nn.Custom("difference", newDifference, nil, nn.Name("gap")))
	saved, err := compile(t, nn.NewModel(nodes(a, b), nodes(gap, b)), nn.Penalty, nn.MSE, nn.LossWeights(0.5, 1), nn.MetricMAE).MarshalBinary()
	require.NoError(t, err)
	m, err := nn.UnmarshalModel(saved, nn.Device("cpu"), nn.CustomKind("difference", newDifference))
	require.NoError(t, err)
	defer m.Free()

	x, y := nn.Join(nn.Values([]int{5, 7, 2, 2}), nn.Values([]int{1, 1, 3, 3})), nn.Values([]int{1, 1, 3, 1})
	score, err := m.Evaluate(t.Context(), x, y, nn.SampleWeights([]int{1, 3}))
	require.NoError(t, err)
	const penalty, squares = (4 + 6 - 3 - 3) / 4.0, 3 * 4 / 4.0
	ref.Near(t, []float64{penalty, penalty/2 + squares}, []float64{score.Figure("gap_loss"), score.Loss})
	assert.Equal(t, []string{"b_loss", "b_mae", "gap_loss"}, slices.Sorted(maps.Keys(maps.Collect(score.Figures()))))

	_, err = m.Evaluate(t.Context(), x, nn.Join(y, y))
	assert.ErrorContains(t, err, "has 1 outputs that take a target, but there is data for 2")
}

func TestAPenaltyAloneTrainsWithoutTargets(t *testing.T) {
	m := identity(t, nn.Identity, nn.Penalty, nn.SGD(1, 0))
	_, outputs, err := m.Shapes()
	require.NoError(t, err)
	x := nn.Values(make([]float32, outputs[0][0]))
	_, err = m.Fit(t.Context(), x, nn.Data{})
	require.NoError(t, err)
	// The slope of a mean is 1/n for each bias.
	n := outputs[0][0]
	ref.Near(t, slices.Repeat([]float64{-1 / float64(n)}, n), predictions(t, m, x))
}

func TestOnlyAMergerTakesSeveralInputs(t *testing.T) {
	in := nn.Input(nn.Shape{2})
	for want, out := range map[string]*nn.Node{
		"a nn_test.gate is not a Merger": nn.Merge(nodes(in, in), nn.Custom("gate", newGate, nil)),
		"cannot take 2 inputs":           nn.Merge(nodes(in, in), nn.Dense(2)),
		"cannot take 0 inputs":           nn.Merge(nil, nn.Custom("difference", newDifference, nil)),
		"nil node or layer":              nn.Merge(nodes(in, in), nil),
	} {
		assert.ErrorContains(t, nn.NewModel(nodes(in), nodes(out)).Compile(nn.Device("cpu")), want)
	}
}
