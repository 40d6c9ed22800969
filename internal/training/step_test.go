package training_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/internal/training"
)

func newContext(t *testing.T) *ag.Context {
	t.Helper()
	c, err := ag.New(ag.Seed(1))
	require.NoError(t, err)
	t.Cleanup(c.Free)
	return c
}

// A sabotage spoils a step, and returns its loss in place of the sound one.
type sabotage func(c *ag.Context, step *training.Step, loss *ggml.Tensor) (*ggml.Tensor, error)

// trainThrough takes four steps, each after a failed one if there is a sabotage, and returns all that they changed.
func trainThrough(t *testing.T, spoil sabotage) (values [][]float64) {
	t.Helper()
	c := newContext(t)
	model := c.Sequential(c.Linear(3, 5, ag.Tanh), c.BatchNorm(5), c.Linear(5, 2, ag.Identity))
	params, state := model.Parameters().Tensors(), model.State().Tensors()
	optimizer, err := ggml.NewAdam(params, ggml.LearningRate(0.1))
	require.NoError(t, err)
	sound := training.Step{Context: c.GGML(), Optimizer: optimizer, Params: params, State: training.NewSnapshot(c.GGML(), state), MaxNorm: 0.5}
	loss := func(seed uint64) *ggml.Tensor {
		return c.MSELoss(model.Forward(c.Tensor(ref.Random(seed, 24), 3, 8)), c.Tensor(ref.Random(9, 16), 2, 8))
	}
	attempt := func() (err error) {
		defer func() {
			if recover() != nil {
				err = errors.New("panic")
			}
		}()
		step := sound
		return step.Run(func() (*ggml.Tensor, error) { return spoil(c, &step, loss(99)) })
	}
	for seed := range uint64(4) {
		if spoil != nil {
			err := attempt()
			require.Error(t, err)
			assert.Equal(t, strings.HasSuffix(t.Name(), "memory"), errors.Is(err, ggml.ErrNoMemory), err)
		}
		require.NoError(t, sound.Run(func() (*ggml.Tensor, error) { return loss(seed), nil }))
	}
	for _, tensor := range slices.Concat(params, state, optimizer.State()) {
		values = append(values, ref.Read(t, tensor))
	}
	return append(values, []float64{float64(optimizer.Steps())})
}

func TestAStepThatFailsAtAnyStageChangesNothing(t *testing.T) {
	failure := errors.New("injected")
	want := trainThrough(t, nil)
	for stage, spoil := range map[string]sabotage{
		"forward": func(*ag.Context, *training.Step, *ggml.Tensor) (*ggml.Tensor, error) { return nil, failure },
		"panic":   func(*ag.Context, *training.Step, *ggml.Tensor) (*ggml.Tensor, error) { panic(failure) },
		"differentiating": func(c *ag.Context, _ *training.Step, loss *ggml.Tensor) (*ggml.Tensor, error) {
			return c.GGML().Detach(loss), nil
		},
		"computing": func(c *ag.Context, _ *training.Step, loss *ggml.Tensor) (*ggml.Tensor, error) {
			g := c.GGML()
			return g.GetRows(loss, g.Cast(g.ScaleBias(g.Detach(loss), 0, 5), ggml.TypeI32)), nil
		},
		"memory": func(c *ag.Context, _ *training.Step, loss *ggml.Tensor) (*ggml.Tensor, error) {
			return c.Sum(c.GGML().Repeat4D(loss, 1<<15, 1<<15, 1<<13, 1), ag.All), nil
		},
		"exchange": func(_ *ag.Context, step *training.Step, loss *ggml.Tensor) (*ggml.Tensor, error) {
			step.Exchange = func(ggml.Gradients, error) (ggml.Gradients, error) { return nil, failure }
			return loss, nil
		},
		"clipping": func(_ *ag.Context, step *training.Step, loss *ggml.Tensor) (*ggml.Tensor, error) {
			step.MaxNorm = -1
			return loss, nil
		},
		"update of the last parameter": func(c *ag.Context, step *training.Step, loss *ggml.Tensor) (*ggml.Tensor, error) {
			step.Exchange = func(grads ggml.Gradients, err error) (ggml.Gradients, error) {
				grads[step.Params[len(step.Params)-1]] = c.Tensor([]float32{1, 2, 3})
				return grads, err
			}
			return loss, nil
		},
	} {
		t.Run(stage, func(t *testing.T) { assert.Equal(t, want, trainThrough(t, spoil)) })
	}
}

func TestClipAtAnyMagnitude(t *testing.T) {
	c := newContext(t)
	params := []*ggml.Tensor{c.Param([]float32{0}), c.Param([]float32{0})}
	for _, unit := range []float32{1e-10, 0.1, 1, 1e15, 1e20, 5e37} {
		grads := ggml.Gradients{params[0]: c.Tensor([]float32{3 * unit}), params[1]: c.Tensor([]float32{-4 * unit})}
		norm := training.Clip(c.GGML(), params, grads, 2)
		assert.InEpsilon(t, 5*float64(unit), ref.Read(t, norm)[0], 1e-5)
		assert.InEpsilon(t, -4*math.Min(float64(unit), 0.4), ref.Read(t, grads[params[1]])[0], 1e-5)
	}
}
