package ag_test

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/gguf"
	ref "github.com/ggml/ggml/internal/test/refcheck"
)

// session is a program that trains a model with running statistics and dropout.
type session struct {
	*ag.Context
	model      ag.Layer
	optimizer  *ggml.Optimizer
	schedulers []*ag.LRScheduler
	loader     *ag.DataLoader
}

func newSession(t *testing.T, seed uint64) *session {
	t.Helper()
	c := newContext(t)
	c.SetSeed(seed)
	s := &session{Context: c, model: c.Sequential(c.Linear(3, 6, ag.Relu), c.Sequential(c.BatchNorm(6), c.Dropout(0.3)), c.Linear(6, 1, ag.Identity))}
	var err error
	s.optimizer, err = ag.OptimizerAdam(s.model.Parameters(), ggml.LearningRate(0.05))
	require.NoError(t, err)
	cosine, err := ag.LRSchedulerCosine(s.optimizer, 6, 0, false)
	require.NoError(t, err)
	stepwise, err := ag.LRSchedulerStep(s.optimizer, 2, 0.5)
	require.NoError(t, err)
	s.schedulers = []*ag.LRScheduler{cosine, stepwise}
	s.loader, err = c.DataLoader(c.Tensor(ref.Random(1, 3*24), 3, 24), c.Tensor(ref.Random(2, 24), 1, 24), 8)
	require.NoError(t, err)
	return s
}

func (s *session) resumable() ag.CheckpointOption { return ag.Resumable(s.optimizer, s.schedulers...) }

func (s *session) train(t *testing.T, epochs int) *session {
	t.Helper()
	for range epochs {
		for x, y := range s.loader.Epoch() {
			grads, err := s.Backward(s.MSELoss(s.model.Forward(x), y))
			require.NoError(t, err)
			require.NoError(t, s.optimizer.StepWith(grads))
			s.optimizer.ZeroGrad()
		}
		for _, scheduler := range s.schedulers {
			_, err := scheduler.Step()
			require.NoError(t, err)
		}
	}
	return s
}

func valuesOf(t *testing.T, c *ag.Context, model ag.Layer) (all [][]float64) {
	t.Helper()
	for _, p := range slices.Concat(model.Parameters(), c.StateOf(model)) {
		all = append(all, ref.Read(t, p.Tensor))
	}
	return all
}

func TestAModelResumesInAnotherProcess(t *testing.T) {
	const childResumes = "AG_TEST_RESUME"
	if path := os.Getenv(childResumes); path != "" {
		s := newSession(t, 2)
		require.NoError(t, s.LoadModel(path, s.model, s.resumable()))
		require.NoError(t, s.train(t, 3).SaveModel(path, s.model))
		return
	}
	path, first := filepath.Join(t.TempDir(), "m.gguf"), newSession(t, 1).train(t, 3)
	require.NoError(t, first.SaveModel(path, first.model, first.resumable()))
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childResumes+"="+path)
	out, err := child.CombinedOutput()
	require.NoError(t, err, string(out))

	whole, resumed := newSession(t, 1).train(t, 6), newSession(t, 3)
	require.NoError(t, resumed.LoadModel(path, resumed.model))
	assert.Equal(t, valuesOf(t, whole.Context, whole.model), valuesOf(t, resumed.Context, resumed.model))
	ag.Eval(whole.model)
	x := ref.Random(5, 6)
	assert.Equal(t, ref.Read(t, whole.model.Forward(whole.Tensor(x, 3, 2))), ref.Read(t, resumed.model.Forward(resumed.Tensor(x, 3, 2))))
}

// careless holds two layers, but passes on no state, and gives their parameters the same names, which are too long to store.
type careless struct{ a, b ag.Layer }

func (m careless) Forward(x *ggml.Tensor) *ggml.Tensor { return m.b.Forward(m.a.Forward(x)) }
func (careless) SetTraining(bool)                      {}

func (m careless) Parameters() ag.Params {
	return slices.Concat(m.a.Parameters(), m.b.Parameters()).Prefixed(strings.Repeat("é", 40))
}

func TestAUsersContainerKeepsItsStatistics(t *testing.T) {
	c, path := newContext(t), filepath.Join(t.TempDir(), "m.gguf")
	saved, loaded := careless{c.BatchNorm(1), c.BatchNorm(1)}, careless{c.BatchNorm(1), c.BatchNorm(1)}
	require.NoError(t, saved.Forward(c.Tensor([]float32{1, 5}, 1, 2)).Err())
	var written, read gguf.Metadata
	written.Set("epoch", gguf.ValueOf[int32](7))
	require.NoError(t, c.SaveModel(path, saved, ag.Metadata(&written)))

	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, c.UnmarshalModel(data, loaded, ag.Metadata(&read)))
	ref.Near(t, []float64{1, 0, 1, 0, 0.3, 1.3, 0, 1}, slices.Concat(valuesOf(t, c, loaded)...))
	assert.Equal(t, written, read)
}

func TestAFileThatDoesNotFitChangesNothing(t *testing.T) {
	s := newSession(t, 1)
	full, bare := filepath.Join(t.TempDir(), "full.gguf"), filepath.Join(t.TempDir(), "bare.gguf")
	require.NoError(t, s.SaveModel(full, s.model, s.resumable()))
	require.NoError(t, s.SaveModel(bare, s.model))
	before := valuesOf(t, s.train(t, 1).Context, s.model)
	sgd, err := ag.OptimizerSGD(s.model.Parameters())
	require.NoError(t, err)

	first := s.Linear(3, 6, ag.Relu)
	for want, err := range map[string]error{
		"saved without the option Resumable":       s.LoadModel(bare, s.model, s.resumable()),
		"another kind of optimizer":                s.LoadModel(full, s.model, ag.Resumable(sgd, s.schedulers...)),
		"with 0 schedulers: it was saved with 2":   s.LoadModel(full, s.model, ag.Resumable(s.optimizer)),
		`"layer2_layer1_gamma", which this model`:  s.LoadModel(full, s.Sequential(first)),
		`"layer3_W" has the shape [1 6 1 1], not`:  s.LoadModel(full, s.Sequential(first, s.Sequential(s.BatchNorm(6)), s.Linear(1, 6, ag.Relu))),
		`not a checkpoint of package ag: its arch`: s.LoadModel("../nn/testdata/version1.gguf", s.model),
		"the optimizer is nil":                     s.SaveModel(full, s.model, ag.Resumable(nil)),
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, before, valuesOf(t, s.Context, s.model))
	assert.Equal(t, make([]float64, 6), ref.Read(t, first.B))
}

func TestOneSampleLeavesBatchNormsStatisticsAlone(t *testing.T) {
	c := newContext(t)
	norm := c.BatchNorm(2)
	ref.Near(t, []float64{3, -4}, ref.Read(t, norm.Forward(c.Tensor([]float32{3, -4}))))
	assert.Equal(t, [][]float64{{1, 1}, {0, 0}, {0, 0}, {1, 1}}, valuesOf(t, c, norm))
}

func TestDPTrainKeepsTheIterationBeforeItDiverged(t *testing.T) {
	train := func(iterations int) ([][]float64, error) {
		contexts := []*ag.Context{newContext(t), newContext(t)}
		model, losses, err := ag.DPTrain(t.Context(), contexts,
			func(c *ag.Context) ag.Layer { return c.Sequential(c.Linear(1, 2, ag.Identity), c.BatchNorm(2)) },
			[]float32{1, 2, 3, float32(math.NaN())},
			func(c *ag.Context, model ag.Layer, x float32) *ggml.Tensor {
				return c.MSELoss(model.Forward(c.Tensor([]float32{x, -1}, 1, 2)), c.Tensor([]float32{1, 2, 3, 4}, 2, 2))
			}, ag.DPIterations(iterations))
		assert.Len(t, losses, 1)
		return valuesOf(t, contexts[0], model), err
	}
	want, err := train(1)
	require.NoError(t, err)
	got, err := train(2)
	require.ErrorIs(t, err, ag.ErrDiverged)
	assert.Equal(t, want, got)
}

// testdata/version1.gguf is a session after 2 epochs. Never write it again: it stands for users' files.
// The figures are the last layer's bias in the session that wrote it, then and after 2 more epochs.
func TestVersion1CheckpointStillLoadsAndResumes(t *testing.T) {
	bias := func(s *session) []float64 { return ref.Read(t, s.model.Parameters()[5].Tensor) }
	s := newSession(t, 2)
	var facts gguf.Metadata
	require.NoError(t, s.LoadModel("testdata/version1.gguf", s.model, s.resumable(), ag.Metadata(&facts)))
	epoch, err := facts.Int("epoch")
	require.NoError(t, err)
	assert.Equal(t, 2, epoch)
	ref.Near(t, []float64{-0.109145}, bias(s))
	ref.Near(t, []float64{-0.017403}, bias(s.train(t, 2)))
}
