package api

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/ref64"
)

// optRig is the model tanh(w x + b) from 3 inputs to 2 outputs, with data for it.
type optRig struct {
	t               *testing.T
	backend         *ggml.Backend
	sched           *ggml.Sched
	c               *ggml.Context
	inputs, outputs *ggml.Tensor
	params          []*ggml.Tensor
	dataset         *ggml.OptDataset

	x, labels ref64.T
	weights   []ref64.T
}

func newOptRig(t *testing.T, device string, batch, n int) *optRig {
	t.Helper()
	rng := rand.New(rand.NewPCG(7, 8))
	r := &optRig{t: t, x: spreadValues(rng, ref64.Shape(3, n)), labels: spreadValues(rng, ref64.Shape(2, n)).SoftMax()}
	r.weights = []ref64.T{spreadValues(rng, ref64.Shape(3, 2)).Affine(0.25, 0), spreadValues(rng, ref64.Shape(2)).Affine(0.25, 0)}
	var err error
	if r.backend, err = ggml.BackendInitByName(device, ""); errors.Is(err, ggml.ErrNoDevice) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(r.backend.Free)
	r.sched, err = ggml.BackendSchedNew([]*ggml.Backend{r.backend})
	require.NoError(t, err)
	t.Cleanup(r.sched.Free)
	r.c, err = ggml.Init(1<<20, ggml.NoAlloc())
	require.NoError(t, err)
	t.Cleanup(r.c.Free)

	r.inputs = r.c.NewTensor2D(ggml.TypeF32, 3, batch)
	r.params = []*ggml.Tensor{r.c.NewTensor2D(ggml.TypeF32, 3, 2), r.c.NewTensor1D(ggml.TypeF32, 2)}
	buffer, err := r.c.BackendAllocCtxTensors(r.backend)
	require.NoError(t, err)
	t.Cleanup(buffer.Free)
	for i, p := range r.params {
		require.NoError(t, errors.Join(p.SetF32(r.weights[i].Float32()), p.SetParam()))
	}
	r.outputs = r.model(r.c, r.inputs)
	r.dataset = r.newDataset(3, 2, n)
	require.NoError(t, errors.Join(r.dataset.Data().SetF32(r.x.Float32()), r.dataset.Labels().SetF32(r.labels.Float32())))
	return r
}

func (r *optRig) model(c *ggml.Context, x *ggml.Tensor) *ggml.Tensor {
	return c.Tanh(c.Add(c.MulMat(r.params[0], x), r.params[1]))
}

func (r *optRig) newDataset(ne, neLabel, n int) *ggml.OptDataset {
	d, err := ggml.OptDatasetInit(ggml.TypeF32, ggml.TypeF32, ne, neLabel, n, 1)
	require.NoError(r.t, err)
	r.t.Cleanup(d.Free)
	return d
}

func (r *optRig) opt(loss ggml.OptLossType, optimizer ggml.OptOptimizerType, period int, opts ...ggml.OptOption) *ggml.Opt {
	o, err := ggml.OptInit(r.sched, loss, optimizer, period, r.c, r.inputs, r.outputs, opts...)
	require.NoError(r.t, err)
	r.t.Cleanup(o.Free)
	return o
}

// loss is the float64 loss over n datapoints from start.
func (r *optRig) loss(lossType ggml.OptLossType, start, n int) float64 {
	rows := func(t ref64.T) ref64.T {
		return t.View(ref64.Shape(t.Ne[0], n), ref64.Index{1, t.Ne[0]}, start*t.Ne[0])
	}
	y, labels := r.weights[0].MulMat(rows(r.x)).Add(r.weights[1]).Map(math.Tanh), rows(r.labels)
	return map[ggml.OptLossType]float64{
		ggml.OptLossTypeSum: y.Total(), ggml.OptLossTypeMean: y.Total() / float64(2*n),
		ggml.OptLossTypeMSE: y.Sub(labels).Mul(y.Sub(labels)).Total() / float64(2*n), ggml.OptLossTypeCrossEntropy: y.CrossEntropy(labels).Data[0],
	}[lossType]
}

// step moves the float64 weights by the rule, and returns the loss before that.
func (r *optRig) step(rule *refOptimizer, lossType ggml.OptLossType, start, n int) float64 {
	loss := func() float64 { return r.loss(lossType, start, n) }
	before := loss()
	r.weights = rule.step(r.weights, []ref64.T{ref64.Gradient(loss, r.weights[0], 1e-6), ref64.Gradient(loss, r.weights[1], 1e-6)})
	return before
}

func (r *optRig) assertWeights() {
	r.t.Helper()
	for i, p := range r.params {
		got, err := p.GetF32()
		require.NoError(r.t, err)
		assertCloseTo(r.t, r.weights[i], got, 2e-5)
	}
}

// refOptimizer is AdamW, or SGD with momentum, from their definitions.
type refOptimizer struct {
	adam                  bool
	rate, decay, momentum float64
	steps                 float64
	m, v                  []ref64.T
}

func (o *refOptimizer) step(weights, grads []ref64.T) []ref64.T {
	o.steps++
	moved := make([]ref64.T, len(weights))
	for i, g := range grads {
		if len(o.m) == i {
			o.m, o.v = append(o.m, g.Affine(0, 0)), append(o.v, g.Affine(0, 0))
		}
		direction := o.m[i].Affine(o.momentum, 0).Add(g)
		if o.adam {
			o.m[i], o.v[i] = o.m[i].Affine(0.9, 0).Add(g.Affine(0.1, 0)), o.v[i].Affine(0.999, 0).Add(g.Mul(g).Affine(0.001, 0))
			size := o.v[i].Affine(1/(1-math.Pow(0.999, o.steps)), 0).Map(math.Sqrt).Affine(1, 1e-8)
			direction = o.m[i].Affine(1/(1-math.Pow(0.9, o.steps)), 0).Div(size)
		} else {
			o.m[i] = direction
		}
		moved[i] = weights[i].Affine(1-o.rate*o.decay, 0).Sub(direction.Affine(o.rate, 0))
	}
	return moved
}

// Eleven datapoints in batches of 4 train as 4, 4 and 1, and leave 2 to evaluate.
func TestOptEpochAgainstFloat64(t *testing.T) {
	for _, device := range []string{"cpu", "BLAS", "cuda"} {
		for loss := ggml.OptLossTypeMean; loss <= ggml.OptLossTypeMSE; loss++ {
			for optimizer, momentum := range []float64{0, 0.5} {
				t.Run(fmt.Sprint(device, " ", loss, ggml.OptOptimizerType(optimizer)), func(t *testing.T) {
					r := newOptRig(t, device, 4, 11)
					if loss <= ggml.OptLossTypeSum {
						r.dataset = r.newDataset(3, 0, 11)
						require.NoError(t, r.dataset.Data().SetF32(r.x.Float32()))
					}
					o := r.opt(loss, ggml.OptOptimizerType(optimizer), 1, ggml.LearningRate(0.05), ggml.WeightDecay(0.1), ggml.Momentum(momentum))
					rule := &refOptimizer{adam: optimizer == 0, rate: 0.05, decay: 0.1, momentum: momentum}
					for range 2 {
						train, eval := ggml.OptResultInit(), ggml.OptResultInit()
						require.NoError(t, o.Epoch(r.dataset, train, eval, 9, nil, nil))
						losses := []float64{r.step(rule, loss, 0, 4), r.step(rule, loss, 4, 4), r.step(rule, loss, 8, 1)}
						want := (4*losses[0] + 4*losses[1] + losses[2]) / 9
						if loss == ggml.OptLossTypeSum {
							want = losses[0] + losses[1] + losses[2]
						}
						trainLoss, _ := train.Loss()
						evalLoss, _ := eval.Loss()
						assert.InDeltaSlice(t, []float64{want, r.loss(loss, 9, 2)}, []float64{trainLoss, evalLoss}, 1e-4)
						assert.Equal(t, []int{9, 2}, []int{train.Ndata(), eval.Ndata()})
					}
					r.assertWeights()
					if device == "cuda" {
						assert.Equal(t, 1, r.sched.GetNSplits(), "no part of the graph runs on the host")
					}
				})
			}
		}
	}
}

// A logical batch larger than the data makes each epoch one short update, whatever the order.
func TestOptFitAccumulatesOverAShortPeriod(t *testing.T) {
	for _, batch := range []int{1, 4} {
		r := newOptRig(t, "cpu", batch, 11)
		const loss = ggml.OptLossTypeCrossEntropy
		history, err := r.sched.OptFit(r.c, r.inputs, r.outputs, r.dataset, loss, ggml.OptOptimizerTypeSGD, 3, 16, 0, ggml.LearningRate(0.5))
		require.NoError(t, err)
		require.Len(t, history, 3)
		rule := &refOptimizer{rate: 0.5}
		for i, log := range history {
			y, right := r.weights[0].MulMat(r.x).Add(r.weights[1]).Data, 0.0
			for k := 0; k < len(y); k += 2 {
				if (y[k] > y[k+1]) == (r.labels.Data[k] > r.labels.Data[k+1]) {
					right++
				}
			}
			assert.Equal(t, i+1, log.Epoch)
			assert.InDelta(t, right/11, log.TrainAccuracy, 1e-9)
			assert.InDelta(t, r.step(rule, loss, 0, 11), log.TrainLoss, 1e-5)
			assert.True(t, math.IsNaN(log.ValLoss) && math.IsNaN(log.ValAccuracy))
		}
		r.assertWeights()
	}
}

func TestOptWithAModelBuiltForEachBatch(t *testing.T) {
	r := newOptRig(t, "cpu", 1, 9)
	o, err := ggml.OptInit(r.sched, ggml.OptLossTypeMSE, ggml.OptOptimizerTypeAdamW, 1, nil, nil, nil, ggml.LearningRate(0.05))
	require.NoError(t, err)
	defer o.Free()
	assert.Nil(t, o.Loss())
	require.Error(t, o.Alloc(true))

	rule, start := &refOptimizer{adam: true, rate: 0.05}, 0
	for _, n := range []int{2, 2, 5} {
		c, err := ggml.Init(1<<16, ggml.NoAlloc())
		require.NoError(t, err)
		x := c.NewTensor2D(ggml.TypeF32, 3, n)
		require.NoError(t, errors.Join(o.PrepareAlloc(c, nil, x, r.model(c, x)), o.Alloc(true),
			x.SetF32(r.x.Float32()[3*start:][:3*n]), o.Labels().SetF32(r.labels.Float32()[2*start:][:2*n]), o.Eval(nil)))
		loss, err := o.Loss().GetF32()
		require.NoError(t, err)
		assert.InDelta(t, r.step(rule, ggml.OptLossTypeMSE, start, n), loss[0], 1e-5)
		c.Free()
		start += n
	}
	r.assertWeights()
	assert.ErrorIs(t, o.Alloc(true), ggml.ErrFreed)
}

func TestOptResetAndGradAcc(t *testing.T) {
	r := newOptRig(t, "cpu", 4, 8)
	const loss = ggml.OptLossTypeMSE
	o := r.opt(loss, ggml.OptOptimizerTypeAdamW, 2, ggml.LearningRate(0.05))
	require.NoError(t, o.Epoch(r.dataset, nil, nil, 4, nil, nil))
	half, err := o.GradAcc(r.params[1]).GetF32()
	require.NoError(t, err)
	assertCloseTo(t, ref64.Gradient(func() float64 { return r.loss(loss, 0, 4) / 2 }, r.weights[1], 1e-6), half, 1e-6)
	assert.Nil(t, o.GradAcc(r.inputs))

	for range 2 {
		require.NoError(t, errors.Join(o.Reset(true), o.Epoch(r.dataset, nil, nil, -1, nil, nil)))
		r.step(&refOptimizer{adam: true, rate: 0.05}, loss, 0, 8)
		r.assertWeights()
	}
}

func TestOptShuffleKeepsShardsAndFollowsItsSeed(t *testing.T) {
	r := newOptRig(t, "cpu", 1, 1)
	order := func(seed uint32) []int32 {
		d, err := ggml.OptDatasetInit(ggml.TypeI32, ggml.TypeI32, 1, 0, 21, 2)
		require.NoError(t, err)
		defer d.Free()
		ids := make([]int32, 21)
		for i := range ids {
			ids[i] = int32(i)
		}
		batch, o := newGradBuilder(t, false).ints(ids, 21), r.opt(ggml.OptLossTypeSum, ggml.OptOptimizerTypeSGD, 1, ggml.OptSeed(seed))
		require.NoError(t, errors.Join(d.Data().SetI32(ids), o.DatasetShuffle(d, 16), d.GetBatch(batch, nil, 0)))
		require.ErrorIs(t, o.DatasetShuffle(d, 3), ggml.ErrShape)
		got, err := batch.GetI32()
		require.NoError(t, err)
		assert.ElementsMatch(t, ids, got)
		assert.Equal(t, ids[16:], got[16:])
		for i := 0; i < 16; i += 2 {
			assert.Equal(t, got[i]+1, got[i+1])
		}
		return got
	}
	first := order(1)
	assert.Equal(t, first, order(1))
	assert.NotEqual(t, first, order(2))
}

func TestOptSchedulesAndEarlyStopping(t *testing.T) {
	never := 100.0 // no epoch after the first improves by this much
	for name, tc := range map[string]struct {
		callback ggml.OptCallback
		rates    []float64
	}{
		"step":           {ggml.ScheduleStepDecay(2, 0.5), []float64{8, 8, 4, 4, 2, 2}},
		"cosine":         {ggml.ScheduleCosineDecay(0.002, -1), []float64{8, 5 + 1.5*math.Sqrt(3), 6.5, 5, 3.5, 5 - 1.5*math.Sqrt(3)}},
		"short cosine":   {ggml.ScheduleCosineDecay(0, 2), []float64{8, 4, 0, 4, 8, 4}},
		"plateau":        {ggml.ScheduleReduceOnPlateau(ggml.OptMonitorValLoss, 0.5, 2, 0.003, never, ggml.OptModeAuto), []float64{8, 8, 8, 4, 4, 3}},
		"stop":           {ggml.CallbackEarlyStopping(ggml.OptMonitorValLoss, 2, never, ggml.OptModeAuto), []float64{8, 8, 8}},
		"improving":      {ggml.CallbackEarlyStopping(ggml.OptMonitorTrainLoss, 1, 0, ggml.OptModeAuto), slices.Repeat([]float64{8}, 6)},
		"wrong way":      {ggml.CallbackEarlyStopping(ggml.OptMonitorTrainLoss, 1, 0, ggml.OptModeMax), []float64{8, 8}},
		"missing figure": {ggml.CallbackEarlyStopping(ggml.OptMonitorValAccuracy, 1, 0, ggml.OptModeAuto), slices.Repeat([]float64{8}, 6)},
	} {
		for range 2 { // a callback serves a second fit alike
			r := newOptRig(t, "cpu", 8, 16)
			var rates []float64
			record := ggml.OptCallback{OnEpochBegin: func(s *ggml.OptFitState) error {
				rates = append(rates, 1000*s.Opt.LR())
				return nil
			}}
			history, err := r.sched.FitOpt(r.c, r.inputs, r.outputs, r.dataset, ggml.OptLossTypeMSE, ggml.OptOptimizerTypeSGD,
				6, 8, 0.5, []ggml.OptCallback{tc.callback, record}, ggml.LearningRate(0.008))
			require.NoError(t, err)
			require.Len(t, history, len(tc.rates), name)
			assert.InDeltaSlice(t, tc.rates, rates, 1e-9, name)
		}
	}
}

func TestOptFitStopsWithItsContext(t *testing.T) {
	r := newOptRig(t, "cpu", 2, 6)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var bar strings.Builder
	batches := 0
	history, err := r.opt(ggml.OptLossTypeCrossEntropy, ggml.OptOptimizerTypeSGD, 1).Fit(ctx, r.dataset, 100, 0,
		ggml.OptCallback{OnBatch: ggml.OptProgressBar(&bar)},
		ggml.OptCallback{OnBatch: func(ggml.OptProgress) {
			if batches++; batches == 4 {
				cancel()
			}
		}})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 4, batches)
	require.Len(t, history, 1)
	assert.Contains(t, bar.String(), fmt.Sprintf("=] 3/3  loss %.4f  accuracy %.4f\n", history[0].TrainLoss, history[0].TrainAccuracy))
}

func TestOptReportsAFailedCompute(t *testing.T) {
	r := newOptRig(t, "cpu", 1, 1)
	ids := r.c.NewTensor1D(ggml.TypeI32, 2)
	d, err := ggml.OptDatasetInit(ggml.TypeI32, ggml.TypeF32, 1, 3, 2, 1)
	require.NoError(t, err)
	defer d.Free()
	require.NoError(t, d.Data().SetI32([]int32{0, 2}))
	_, err = r.sched.OptFit(r.c, ids, r.c.GetRows(r.params[0], ids), d, ggml.OptLossTypeMSE, ggml.OptOptimizerTypeSGD, 1, 2, 0)
	require.ErrorIs(t, err, ggml.ErrIndex)
	r.assertWeights()

	o := r.opt(ggml.OptLossTypeMSE, ggml.OptOptimizerTypeSGD, 1)
	require.NoError(t, o.Alloc(true))
	r.backend.Free()
	assert.ErrorIs(t, o.Eval(nil), ggml.ErrFreed)
}

func TestMisuseOfOpt(t *testing.T) {
	const mse, sgd = ggml.OptLossTypeMSE, ggml.OptOptimizerTypeSGD
	r := newOptRig(t, "cpu", 4, 8)
	o := r.opt(mse, sgd, 1)
	fit := func(outputs *ggml.Tensor, d *ggml.OptDataset, batch int, split float32, callbacks ...ggml.OptCallback) error {
		return errorOf(r.sched.FitOpt(r.c, r.inputs, outputs, d, mse, sgd, 1, batch, split, callbacks))
	}
	open := func(loss ggml.OptLossType, optimizer ggml.OptOptimizerType, period int, opts ...ggml.OptOption) error {
		return errorOf(ggml.OptInit(r.sched, loss, optimizer, period, r.c, r.inputs, r.outputs, opts...))
	}
	unplaced := r.c.NewTensor1D(ggml.TypeF32, 2)
	require.NoError(t, unplaced.SetParam())
	freed, freedData, freedResult := r.opt(mse, sgd, 1), r.newDataset(3, 2, 8), ggml.OptResultInit()
	freed.Free()
	freedData.Free()
	freedResult.Free()

	for name, tc := range map[string]struct{ got, want error }{
		"logical batch not a multiple": {fit(r.outputs, r.dataset, 6, 0), ggml.ErrShape},
		"wrong label size":             {fit(r.outputs, r.newDataset(3, 5, 8), 4, 0), ggml.ErrShape},
		"no labels":                    {fit(r.outputs, r.newDataset(3, 0, 8), 4, 0), ggml.ErrShape},
		"wrong datapoint size":         {fit(r.outputs, r.newDataset(5, 2, 8), 4, 0), ggml.ErrShape},
		"no parameters":                {fit(r.c.Sqr(r.inputs), r.dataset, 4, 0), ggml.ErrNoGradient},
		"parameter without memory":     {fit(r.c.Add(r.outputs, unplaced), r.dataset, 4, 0), ggml.ErrNoMemory},
		"failed model":                 {fit(r.c.Add(r.outputs, r.inputs), r.dataset, 4, 0), ggml.ErrShape},
		"integer outputs":              {fit(r.c.Argmax(r.outputs), r.dataset, 4, 0), ggml.ErrType},
		"all held out":                 {fit(r.outputs, r.dataset, 4, 0.99), ggml.ErrShape},
		"NaN split":                    {fit(r.outputs, r.dataset, 4, float32(math.NaN())), ggml.ErrShape},
		"step size 0":                  {fit(r.outputs, r.dataset, 4, 0, ggml.ScheduleStepDecay(0, 1)), ggml.ErrShape},
		"freed dataset":                {fit(r.outputs, freedData, 4, 0), ggml.ErrFreed},
		"nil dataset":                  {fit(r.outputs, nil, 4, 0), ggml.ErrFreed},
		"nil outputs":                  {fit(nil, r.dataset, 4, 0), ggml.ErrFreed},
		"unknown loss":                 {open(9, sgd, 1), ggml.ErrUnsupported},
		"unknown optimizer":            {open(mse, 9, 1), ggml.ErrUnsupported},
		"period 0":                     {open(mse, sgd, 0), ggml.ErrShape},
		"negative rate":                {open(mse, sgd, 1, ggml.LearningRate(-1)), ggml.ErrShape},
		"NaN rate":                     {o.SetLR(math.NaN()), ggml.ErrShape},
		"nil scheduler":                {errorOf(ggml.OptInit(nil, mse, sgd, 1, nil, nil, nil)), ggml.ErrFreed},
		"Eval without Alloc":           {o.Eval(nil), ggml.ErrNotComputed},
		"loss before Eval":             {errorOf(r.opt(mse, sgd, 1).Loss().GetF32()), ggml.ErrNoMemory},
		"PrepareAlloc when static":     {o.PrepareAlloc(r.c, nil, r.inputs, r.outputs), ggml.ErrUnsupported},
		"split past the end":           {o.Epoch(r.dataset, nil, nil, 9, nil, nil), ggml.ErrIndex},
		"freed result":                 {o.Epoch(r.dataset, freedResult, nil, 8, nil, nil), ggml.ErrFreed},
		"shuffle past the end":         {o.DatasetShuffle(r.dataset, 9), ggml.ErrIndex},
		"batch past the end":           {r.dataset.GetBatch(r.inputs, o.Labels(), 2), ggml.ErrIndex},
		"freed Opt":                    {freed.Alloc(true), ggml.ErrFreed},
		"nil Opt":                      {errorOf((*ggml.Opt)(nil).Fit(t.Context(), r.dataset, 1, 0)), ggml.ErrFreed},
		"zero Opt":                     {new(ggml.Opt).Loss().Err(), ggml.ErrFreed},
		"zero dataset":                 {new(ggml.OptDataset).Data().Err(), ggml.ErrFreed},
		"empty dataset":                {errorOf(ggml.OptDatasetInit(ggml.TypeF32, ggml.TypeF32, 1, 1, 0, 1)), ggml.ErrShape},
		"dataset too large":            {errorOf(ggml.OptDatasetInit(ggml.TypeF32, ggml.TypeF32, 1<<22, 1, 1<<21, 1)), ggml.ErrNoMemory},
	} {
		assert.ErrorIs(t, tc.got, tc.want, name)
	}
	r.assertWeights()
}
