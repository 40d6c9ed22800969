package api

import (
	"math"
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// largeLen is a length at which a dynamic context does not keep a result merely because it is small.
const largeLen = 1 << 13

func (w workbench) backward(loss *ggml.Tensor) ggml.Gradients {
	w.tb.Helper()
	grads, err := loss.Backward()
	require.NoError(w.tb, err)
	return grads
}

func TestDynamicOpsSeeTheValuesOfTheirTime(t *testing.T) {
	w := dynamicWorkbench(t)
	for _, x := range []*ggml.Tensor{w.vector(1, 2), w.param(1, 2)} {
		before, view := w.Sqr(x), w.View1D(x, 1, 4)
		w.set(x, 3, 4)
		between := w.Sqr(x)
		w.ScaleInplace(x, 2)
		after := w.Sqr(x)
		w.Cpy(w.vector(-1), view)

		assert.Equal(t, []float32{6, -1}, w.get(x))
		assert.Equal(t, []float32{-1}, w.get(view))
		assert.Equal(t, []float32{36, 64}, w.get(after))
		assert.Equal(t, []float32{9, 16}, w.get(between))
		assert.Equal(t, []float32{1, 4}, w.get(before))
	}
}

func TestDynamicResultsOutliveTheirMemory(t *testing.T) {
	w := dynamicWorkbench(t)
	var results []*ggml.Tensor
	for i := range 200 { // more shapes than there are plans
		results = append(results, w.Neg(w.Sqr(w.vector(counting(i+1, float32(i), 0)...))))
		require.NoError(t, w.Eval(results[i]))
	}
	for i, r := range results {
		assert.Equal(t, counting(i+1, float32(-i*i), 0), w.get(r))
	}
}

func TestDynamicChainOfAnyLength(t *testing.T) {
	w := dynamicWorkbench(t)
	sum, one := w.vector(0), w.vector(1)
	for range 20_000 {
		sum = w.Add(sum, one)
	}
	assert.Equal(t, []float32{20_000}, w.get(sum))
}

func TestBackwardReturnsAndAccumulates(t *testing.T) {
	w := dynamicWorkbench(t)
	x, unused := w.param(counting(largeLen, 3, 0)...), w.param(1)
	first := w.backward(w.Sum(w.Add(w.Mul(x, x), x)))
	second := w.backward(w.Sum(w.Scale(x, 2)))
	w.backward(w.Sum(x))

	assert.Len(t, first, 1)
	assert.Equal(t, counting(largeLen, 7, 0), w.get(first[x]))
	assert.Equal(t, counting(largeLen, 2, 0), w.get(second[x]))
	assert.Equal(t, counting(largeLen, 10, 0), w.get(x.Grad()))
	assert.Equal(t, []float32{0}, w.get(unused.Grad()))
	x.ZeroGrad()
	assert.Equal(t, make([]float32, largeLen), w.get(x.Grad()))
}

func TestBackwardStopsWhereItIsTold(t *testing.T) {
	w := dynamicWorkbench(t)
	a, b := w.param(2), w.param(5)
	assert.Equal(t, []float32{2}, w.get(w.backward(w.Mul(a, w.Detach(a)))[a]))

	grads, err := w.Mul(a, b).Backward(b)
	require.NoError(t, err)
	assert.Len(t, grads, 1)
	assert.Equal(t, []float32{2}, w.get(grads[b]))

	_, err = w.Sqr(w.vector(1)).Backward()
	require.ErrorIs(t, err, ggml.ErrNoGradient)
	_, err = w.Concat(a, b, 0).Backward()
	require.ErrorIs(t, err, ggml.ErrShape)
}

func TestStepUsesAChangedGrad(t *testing.T) {
	w := dynamicWorkbench(t)
	scaled, set, shown := w.param(3), w.param(3), w.param(3)
	sgd, err := ggml.NewSGD([]*ggml.Tensor{scaled, set, shown}, ggml.LearningRate(1), ggml.WeightDecay(0.5))
	require.NoError(t, err)
	grads := w.backward(w.Sqr(scaled))
	w.ScaleInplace(scaled.Grad(), 0.25)
	w.set(set.Grad(), 1)
	assert.Equal(t, []float32{0}, w.get(shown.Grad()))
	require.NoError(t, sgd.Step())

	assert.Equal(t, []float32{6}, w.get(grads[scaled]))
	assert.Equal(t, []float32{0, 0.5, 3}, w.get(w.Concat(w.Concat(scaled, set, 0), shown, 0)))
}

func TestResultsAcrossAnUpdate(t *testing.T) {
	w := dynamicWorkbench(t)
	x := w.param(counting(largeLen, 2, 0)...)
	sgd, err := ggml.NewSGD([]*ggml.Tensor{x}, ggml.LearningRate(0.25))
	require.NoError(t, err)
	defer sgd.Free()

	inPass := w.Sqr(x)
	neverRead := w.Scale(inPass, 1)
	loss := w.Sum(neverRead)
	w.backward(loss)
	late := w.Neg(x)
	require.NoError(t, sgd.Step())

	assert.Equal(t, counting(largeLen, 1, 0), w.get(x))
	assert.Equal(t, counting(largeLen, 4, 0), w.get(inPass))
	assert.Equal(t, counting(largeLen, -2, 0), w.get(late))
	_, err = loss.Backward()
	require.ErrorIs(t, err, ggml.ErrStale)

	w.backward(w.Sum(x))
	assert.Equal(t, []float32{4 * largeLen}, w.get(loss))
	assert.Equal(t, counting(largeLen, 4, 0), w.get(inPass))
	require.ErrorIs(t, w.readError(neverRead), ggml.ErrStale)
}

func TestWhatIsReadEvaluatedOrAssignedOutlivesUpdates(t *testing.T) {
	for _, n := range []int{1, 4096, 4097} {
		w := dynamicWorkbench(t)
		x, assigned := w.param(counting(n, 3, 0)...), w.NewTensor1D(ggml.TypeF32, n)
		sgd, err := ggml.NewSGD([]*ggml.Tensor{x}, ggml.LearningRate(1))
		require.NoError(t, err)
		read, evaluated, detached := w.Sqr(x), w.Neg(x), w.Scale(w.Detach(x), 2)
		gradient := w.backward(w.Sum(w.Sqr(x)))[x]
		w.backward(w.Sum(x))
		accumulated := x.Grad()
		w.get(read)
		require.NoError(t, w.Eval(evaluated, detached, gradient, accumulated))
		require.NoError(t, assigned.Assign(w.Scale(x, 5)))
		for range 3 {
			sgd.ZeroGrad()
			require.NoError(t, sgd.StepWith(w.backward(w.Sum(x))))
		}
		for result, want := range map[*ggml.Tensor]float32{read: 9, evaluated: -3, detached: 6, gradient: 6, accumulated: 7, assigned: 15} {
			assert.Equal(t, counting(n, want, 0), w.get(result))
		}
	}
}

func TestResultsOfAPassLastAlthoughNoGradientNeedsThem(t *testing.T) {
	w := dynamicWorkbench(t)
	x := w.param(counting(largeLen, 3, 0)...)
	sgd, err := ggml.NewSGD([]*ggml.Tensor{x}, ggml.LearningRate(1))
	require.NoError(t, err)
	inner := w.Neg(x)
	outer := w.Scale(inner, 2)
	loss := w.Sum(outer)
	w.get(outer)
	w.get(loss)
	w.churn()
	require.NoError(t, sgd.StepWith(w.backward(loss)))
	w.churn()
	assert.Equal(t, counting(largeLen, -3, 0), w.get(inner))
}

func TestAssignKeepsARunningValue(t *testing.T) {
	w := dynamicWorkbench(t)
	x, total := w.param(counting(largeLen, 0, 0)...), w.NewTensor1D(ggml.TypeF32, largeLen)
	sgd, err := ggml.NewSGD([]*ggml.Tensor{x}, ggml.LearningRate(1))
	require.NoError(t, err)
	for range 10 { // x is 0, -1, ... -9
		require.NoError(t, total.Assign(w.Add(total, x)))
		require.NoError(t, sgd.StepWith(w.backward(w.Sum(x))))
	}
	for range 300 {
		require.NoError(t, sgd.StepWith(w.backward(w.Sum(x))))
	}
	assert.Equal(t, counting(largeLen, -45, 0), w.get(total))
}

func TestAnUnreadMistakeDoesNotFailTheStep(t *testing.T) {
	w := dynamicWorkbench(t)
	x := w.param(3)
	sgd, err := ggml.NewSGD([]*ggml.Tensor{x}, ggml.LearningRate(1))
	require.NoError(t, err)
	mistake := w.GetRows(x, w.NewI32(7))
	grads := w.backward(w.Sqr(x))
	require.ErrorIs(t, w.readError(mistake), ggml.ErrIndex)
	w.GetRows(x, w.NewI32(7))
	require.NoError(t, sgd.StepWith(grads))
	assert.Equal(t, []float32{-3}, w.get(x))
}

func TestDynamicAndStaticTensorsDoNotMix(t *testing.T) {
	dynamic, static := dynamicWorkbench(t), pooledWorkbench(t)
	require.ErrorIs(t, dynamic.Sqr(static.vector(1)).Err(), ggml.ErrUnsupported)
	require.ErrorIs(t, static.Sqr(dynamic.vector(1)).Err(), ggml.ErrUnsupported)
	_, err := dynamic.BuildForwardExpand(dynamic.vector(1))
	require.ErrorIs(t, err, ggml.ErrUnsupported)
}

// Five steps on the loss x⁴/4, beside the published update rules in float64.
func TestOptimizersFollowTheirRules(t *testing.T) {
	const rate, decay = 0.1, 0.05
	var m, v float64
	cases := map[string]struct {
		make      func([]*ggml.Tensor, ...ggml.OptimizerOption) (*ggml.Optimizer, error)
		option    ggml.OptimizerOption
		direction func(g, step float64) float64
	}{
		"sgd":      {ggml.NewSGD, nil, func(g, _ float64) float64 { return g }},
		"momentum": {ggml.NewSGD, ggml.Momentum(0.9), func(g, _ float64) float64 { m = 0.9*m + g; return m }},
		"adam": {ggml.NewAdam, ggml.Betas(0.8, 0.99), func(g, step float64) float64 {
			m, v = 0.8*m+0.2*g, 0.99*v+0.01*g*g
			return m / (1 - math.Pow(0.8, step)) / (math.Sqrt(v/(1-math.Pow(0.99, step))) + 1e-8)
		}},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			inStaticAndDynamic(t, func(t *testing.T, w workbench) {
				x, want := w.param(1.5), 1.5
				m, v = 0, 0
				o, err := c.make([]*ggml.Tensor{x, x}, c.option, ggml.LearningRate(rate), ggml.WeightDecay(decay))
				require.NoError(t, err)
				defer o.Free()
				for step := 1; step <= 5; step++ {
					g := w.Mul(x, w.Sqr(x))
					if graph, err := w.BuildForwardExpand(g); err == nil {
						require.NoError(t, w.GraphCompute(graph))
					}
					require.NoError(t, o.StepWith(ggml.Gradients{x: g}))
					want = want*(1-rate*decay) - rate*c.direction(want*want*want, float64(step))
					assert.InDelta(t, want, w.get(x)[0], 1e-6)
				}
				assert.Equal(t, 5, o.Steps())
				require.ErrorIs(t, o.SetLR(math.NaN()), ggml.ErrShape)
			})
		})
	}
}

// churn reads unrelated results until the unused values have given back their memory.
func (w workbench) churn() {
	w.tb.Helper()
	for range 5 {
		w.get(w.Neg(w.vector(1, 2, 3)))
	}
}

func TestDynamicSetOutputDoesNotDisturbOtherValues(t *testing.T) {
	w := dynamicWorkbench(t)
	step := func(v float32) (inner, outer *ggml.Tensor) {
		inner = w.Sqr(w.vector(counting(largeLen, v, 0)...))
		require.NoError(t, inner.SetOutput())
		return inner, w.Add(inner, inner)
	}
	inner, outer := step(2)
	require.NoError(t, w.Eval(inner, outer))
	_, next := step(3)
	require.NoError(t, w.Eval(next))
	assert.Equal(t, float32(4), w.get(inner)[0])
	assert.Equal(t, float32(18), w.get(next)[0])
}

func TestDynamicLongChainOverPlacedWeights(t *testing.T) {
	w := dynamicWorkbench(t)
	one, sum := w.vector(counting(largeLen, 1, 0)...), w.vector(counting(largeLen, 0, 0)...)
	require.NoError(t, one.Place(w.cpu))
	for range 1500 {
		sum = w.Add(sum, one)
	}
	w.churn()
	assert.Equal(t, float32(1500), w.get(sum)[0])
}

func TestDetachedStateDoesNotKeepItsHistory(t *testing.T) {
	w := dynamicWorkbench(t)
	one := w.param(1)
	first := w.Add(w.vector(0), one)
	state, history := first, weak.Make(first)
	for range 2000 {
		state = w.Add(w.Detach(state), one)
	}
	w.churn()
	runtime.GC()
	assert.Nil(t, history.Value())
	assert.Equal(t, []float32{2001}, w.get(state))
	assert.Equal(t, []float32{1}, w.get(w.backward(state)[one]))
}

func TestBorrowingToReadKeepsTheGradient(t *testing.T) {
	w := dynamicWorkbench(t)
	x := w.param(3)
	square := w.Sqr(x)
	for _, lender := range []*ggml.Tensor{x, square} {
		require.NoError(t, lender.BorrowF32(func([]float32) {}))
	}
	grads, err := w.Grad(w.Add(square, x), x)
	require.NoError(t, err)
	assert.Equal(t, []float32{7}, w.get(grads[0]))
}

func TestGradOfATensorThatWasReplacedSinceTheLoss(t *testing.T) {
	w := dynamicWorkbench(t)
	late, reset, unused := w.vector(3), w.param(3), w.param(3)
	loss := w.Mul(late, reset)
	require.NoError(t, late.SetParam())
	w.set(reset, 4)
	for _, x := range []*ggml.Tensor{late, reset} {
		_, err := w.Grad(loss, x)
		require.ErrorIs(t, err, ggml.ErrStale)
	}
	grads, err := w.Grad(loss, unused)
	require.NoError(t, err)
	assert.Equal(t, []float32{0}, w.get(grads[0]))
}

func TestScalarsOutliveUpdates(t *testing.T) {
	w := dynamicWorkbench(t)
	x := w.param(counting(largeLen, 1, 0)...)
	sgd, err := ggml.NewSGD([]*ggml.Tensor{x}, ggml.LearningRate(1))
	require.NoError(t, err)
	var totals []*ggml.Tensor
	for range 4 {
		total := w.Sum(w.Detach(x))
		w.Scale(total, 2)
		totals = append(totals, total)
		require.NoError(t, sgd.StepWith(w.backward(w.Sum(x))))
	}
	for i, total := range totals {
		assert.Equal(t, []float32{float32((1 - i) * largeLen)}, w.get(total))
	}
}

func TestClippedGradientWaitsForItsStep(t *testing.T) {
	w := dynamicWorkbench(t)
	a, b := w.param(counting(largeLen, 2, 0)...), w.param(1)
	stepA, err := ggml.NewSGD([]*ggml.Tensor{a}, ggml.LearningRate(1))
	require.NoError(t, err)
	stepB, err := ggml.NewSGD([]*ggml.Tensor{b})
	require.NoError(t, err)
	w.backward(w.Sum(w.Sqr(a)))
	w.backward(w.Sum(w.Sqr(a)))
	w.ScaleInplace(a.Grad(), 0.5)
	for range 3 {
		require.NoError(t, stepB.StepWith(w.backward(w.Sqr(b))))
	}
	require.NoError(t, stepA.Step())
	assert.Equal(t, counting(largeLen, -2, 0), w.get(a))
}

func TestStepReadsEveryGradientBeforeItWrites(t *testing.T) {
	for _, w := range []workbench{dynamicWorkbench(t), pooledWorkbench(t)} {
		a, b := w.param(2), w.param(3)
		sgd, err := ggml.NewSGD([]*ggml.Tensor{a, b}, ggml.LearningRate(1))
		require.NoError(t, err)
		require.NoError(t, sgd.StepWith(ggml.Gradients{a: b, b: a})) // of the product a × b
		assert.Equal(t, []float32{-1}, w.get(a))
		assert.Equal(t, []float32{1}, w.get(b))
	}
}
