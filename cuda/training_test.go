package cuda_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

// The training step is a 784-512-10 ReLU network on a batch of 256, with cross-entropy and AdamW.
const inputs, hidden, classes, batch = 784, 512, 10, 256

func mlpParams(tb testing.TB, m *maker) (params tensors) {
	for _, ne := range [][]int{{inputs, hidden}, {hidden}, {hidden, classes}, {classes}} {
		values := m.noise(count(ne))
		for i := range values {
			values[i] /= 40
		}
		params = append(params, m.holding(ggml.TypeF32, values, ne...))
		require.NoError(tb, params[len(params)-1].SetParam())
	}
	return params
}

func mlp(c *ggml.Context, p tensors, x tensor) tensor {
	return c.Add(c.MulMat(p[2], c.Relu(c.Add(c.MulMat(p[0], x), p[1]))), p[3])
}

func oneHotLabels() []float32 {
	labels := make([]float32, classes*batch)
	for i := range batch {
		labels[i*classes+i%classes] = 1
	}
	return labels
}

// A trainer sets up the training step on a backend. loss reads that of the last step.
type trainer func(tb testing.TB, b *ggml.Backend) (step func() error, loss func() []float64)

func optTrainer(tb testing.TB, b *ggml.Backend) (step func() error, loss func() []float64) {
	m := newMaker(tb)
	params, x := mlpParams(tb, m), m.f32(inputs, batch)
	m.place(b)
	sched, err := ggml.BackendSchedNew([]*ggml.Backend{b})
	require.NoError(tb, err)
	tb.Cleanup(sched.Free)
	opt, err := ggml.OptInit(sched, ggml.OptLossTypeCrossEntropy, ggml.OptOptimizerTypeAdamW, 1,
		m.Context, x, mlp(m.Context, params, x), ggml.WeightDecay(0.01))
	require.NoError(tb, err)
	tb.Cleanup(opt.Free)
	require.NoError(tb, opt.Labels().SetF32(oneHotLabels()))
	return func() error { return cmp.Or(opt.Alloc(true), opt.Eval(nil)) }, func() []float64 { return valuesOf(tb, opt.Loss()) }
}

func dynamicTrainer(newOptimizer func(tensors, ...ggml.OptimizerOption) (*ggml.Optimizer, error), opts ...ggml.OptimizerOption) trainer {
	return func(tb testing.TB, b *ggml.Backend) (step func() error, loss func() []float64) {
		c, err := ggml.Init(0, ggml.Dynamic(b))
		require.NoError(tb, err)
		tb.Cleanup(c.Free)
		m := newMaker(tb)
		m.leaves = c
		params, x, labels := mlpParams(tb, m), m.f32(inputs, batch), m.holding(ggml.TypeF32, oneHotLabels(), classes, batch)
		m.refill()
		require.NoError(tb, cmp.Or(x.Place(b), labels.Place(b)))
		optimizer, err := newOptimizer(params, opts...)
		require.NoError(tb, err)
		var last tensor
		return func() error {
			optimizer.ZeroGrad()
			last = c.CrossEntropyLoss(mlp(c, params, x), labels)
			_, err := last.Backward()
			return cmp.Or(err, optimizer.Step())
		}, func() []float64 { return valuesOf(tb, last) }
	}
}

func BenchmarkStep(b *testing.B) {
	gpu := openGPU(b)
	step, _ := optTrainer(b, gpu)
	measure(b, "Opt", gpu, step)
	step, _ = dynamicTrainer(ggml.NewAdam, ggml.WeightDecay(0.01))(b, gpu)
	measure(b, "dynamic", gpu, step)
}

func TestFailureUnderOptIsReported(t *testing.T) {
	gpu, m := openGPU(t), newMaker(t)
	table, rows := m.f32(3, 4), m.ints([]int32{0, 4}, 2)
	require.NoError(t, table.SetParam())
	m.place(gpu)
	sched, err := ggml.BackendSchedNew([]*ggml.Backend{gpu})
	require.NoError(t, err)
	defer sched.Free()
	opt, err := ggml.OptInit(sched, ggml.OptLossTypeSum, ggml.OptOptimizerTypeSGD, 1, m.Context, rows, m.GetRows(table, rows))
	require.NoError(t, err)
	defer opt.Free()
	require.NoError(t, opt.Alloc(true))
	require.ErrorIs(t, opt.Eval(nil), ggml.ErrIndex)
}

func TestTrainingFollowsTheCPU(t *testing.T) {
	gpu := openGPU(t)
	for name, newTrainer := range map[string]trainer{
		"Opt":  optTrainer,
		"Adam": dynamicTrainer(ggml.NewAdam, ggml.WeightDecay(0.1)),
		"SGD":  dynamicTrainer(ggml.NewSGD, ggml.LearningRate(0.05), ggml.Momentum(0.9), ggml.WeightDecay(0.1)),
	} {
		t.Run(name, func(t *testing.T) {
			losses := func(b *ggml.Backend) (all []float64) {
				step, loss := newTrainer(t, b)
				for range 10 {
					require.NoError(t, step())
					all = append(all, loss()...)
				}
				return all
			}
			want := losses(openCPU(t))
			require.Less(t, want[9], 0.9*want[0])
			requireClose(t, want, losses(gpu), 1e-3, "losses")
		})
	}
}
