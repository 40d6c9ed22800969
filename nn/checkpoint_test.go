package nn_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	ref "github.com/ggml/ggml/internal/test/refcheck"
	"github.com/ggml/ggml/nn"
)

// stateful returns a model whose training depends on the optimizer, running statistics and random masks.
func stateful(t *testing.T, width int, opts ...nn.CompileOption) *nn.Model {
	t.Helper()
	return compile(t, nn.Sequential(nn.Shape{2}, nn.Dense(width, nn.Relu), nn.BatchNorm(), nn.Dropout(0.25), nn.Dense(4, nn.Softmax)), opts...)
}

func load(t *testing.T, path string) *nn.Model {
	t.Helper()
	m, err := nn.LoadModel(path, nn.Device("cpu"))
	require.NoError(t, err)
	t.Cleanup(m.Free)
	return m
}

func TestResumedRunEndsWithTheSameWeights(t *testing.T) {
	x, y := quadrants(100)
	options := func(more ...nn.FitOption) []nn.FitOption {
		return append(more, nn.Epochs(4), nn.BatchSize(24), nn.CosineDecay(4, 0), nn.ValidationSplit(0.1))
	}
	for _, optimizer := range []nn.CompileOption{nn.Adam(0.01), nn.SGD(0.1, 0.9)} {
		whole := stateful(t, 8, optimizer)
		want, err := whole.Fit(t.Context(), x, y, options()...)
		require.NoError(t, err)

		for _, stopAt := range []int{48, 90} { // within an epoch, and at its end but before validation
			path := filepath.Join(t.TempDir(), "m.gguf")
			ctx, cancel := context.WithCancel(t.Context())
			history, err := stateful(t, 8, optimizer).Fit(ctx, x, y, options(nn.Checkpoint(path), nn.OnBatch(func(p nn.Progress) {
				if p.Epoch == 2 && p.Done == stopAt {
					cancel()
				}
			}))...)
			cancel()
			require.ErrorIs(t, err, context.Canceled)
			require.Len(t, history, 1)

			resumed := load(t, path)
			history, err = resumed.Fit(t.Context(), x, y, options(nn.Resume())...)
			require.NoError(t, err)
			assert.Equal(t, weights(t, whole), weights(t, resumed))
			for i, e := range want {
				assert.Equal(t, e.Validation, history[i].Validation)
				assert.InDelta(t, e.Train.Loss, history[i].Train.Loss, 1e-6)
			}
		}
	}
}

const childCheckpoint = "NN_TEST_CHECKPOINT"

func TestKillDuringASaveLeavesTheLastCheckpoint(t *testing.T) {
	const width = 1 << 16 // megabytes to write, and few samples, so that most of the time goes on saving
	x, y := quadrants(4)
	if path := os.Getenv(childCheckpoint); path != "" {
		_, err := stateful(t, width).Fit(t.Context(), x, y, nn.Epochs(2000), nn.Checkpoint(path), nn.OnEpoch(func(nn.Epoch) error {
			_, err := fmt.Println("saved")
			return err
		}))
		require.NoError(t, err)
		return
	}

	// A second file in the folder means that a save is under way. If it is still there afterwards, the kill cut it short.
	var path string
	saving := func() bool {
		entries, err := os.ReadDir(filepath.Dir(path))
		require.NoError(t, err)
		return len(entries) > 1
	}
	for attempt := 0; attempt == 0 || !saving(); attempt++ {
		require.Less(t, attempt, 20, "no kill fell within a save")
		path = filepath.Join(t.TempDir(), "m.gguf")
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), childCheckpoint+"="+path)
		out, err := child.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, child.Start())
		line, _ := bufio.NewReader(out).ReadString('\n')
		require.Equal(t, "saved\n", line)
		for polls := 0; polls < 1e6 && !saving(); {
			polls++
		}
		require.NoError(t, child.Process.Kill())
		require.Error(t, child.Wait())
	}

	resumed, whole := load(t, path), stateful(t, width)
	epochs := nn.Epochs(len(resumed.History()) + 1)
	for _, m := range []*nn.Model{resumed, whole} {
		_, err := m.Fit(t.Context(), x, y, epochs, nn.Resume())
		require.NoError(t, err)
	}
	assert.True(t, assert.ObjectsAreEqual(weights(t, whole), weights(t, resumed)))
}

// everyLayer returns a model with each kind of layer, a shared one, and two inputs and outputs, and data for it.
func everyLayer(t *testing.T) (m *nn.Model, x, y nn.Data) {
	t.Helper()
	image, ids, shared := nn.Input(nn.Shape{4, 6, 2}, nn.Name("image")), nn.Input(nn.Shape{5}), nn.Dense(2, nn.Tanh, nn.Frozen())
	maps := image.Apply(nn.Conv2D(2, 3, 2, nn.SamePadding(), nn.Strides(1, 2), nn.Silu), nn.BatchNorm(), nn.MaxPooling2D(2, 1))
	pooled := nn.Add(nodes(maps.Apply(nn.GlobalMaxPooling2D(), shared), maps.Apply(nn.GlobalAveragePooling2D(), shared)))
	read := ids.Apply(nn.Embedding(3, 2), nn.Conv1D(2, 2), nn.LSTM(2, nn.ReturnSequences()), nn.GRU(2))
	all := nn.Concatenate(nodes(pooled, read, maps.Apply(nn.Flatten())), -1).Apply(nn.Dropout(0.1))
	m = nn.NewModel(nodes(image, ids), nodes(all.Apply(nn.Dense(2, nn.Softmax)), all.Apply(nn.Dense(1))))
	x = nn.Join(nn.Values(ref.Random(1, 2*48)), nn.Values([]int{0, 1, 2, 1, 0, 2, 2, 0, 1, 1}))
	return compile(t, m, nn.Adam(0.01), nn.CrossEntropy, nn.MSE), x, nn.Join(nn.Labels([]int{1, 0}), nn.Values([]float64{0.5, -1}))
}

func predictions(t *testing.T, m *nn.Model, x nn.Data) (all []float64) {
	t.Helper()
	outputs, err := m.PredictAll(t.Context(), x)
	require.NoError(t, err)
	for _, out := range outputs {
		all = append(all, out.RawMatrix().Data...)
	}
	return all
}

// testdata/version1.gguf is everyLayer after 2 epochs. Never write it again: it stands for users' files.
// The figures are what the model that wrote it predicted then, and after 2 more epochs.
func TestVersion1CheckpointStillLoadsAndResumes(t *testing.T) {
	_, x, y := everyLayer(t)
	m := load(t, "testdata/version1.gguf")
	assert.Len(t, m.History(), 2)
	ref.Near(t, []float64{0.219084, 0.780916, 0.821551, 0.178449, -0.681973, -0.415555}, predictions(t, m, x))

	_, err := m.Fit(t.Context(), x, y, nn.Epochs(4), nn.Resume())
	require.NoError(t, err)
	ref.Near(t, []float64{0.184052, 0.815948, 0.863721, 0.136279, -0.456310, -0.313988}, predictions(t, m, x))
}

func TestEveryWayOfSavingKeepsPredictions(t *testing.T) {
	m, x, y := everyLayer(t)
	_, err := m.Fit(t.Context(), x, y, nn.Epochs(2))
	require.NoError(t, err)
	want, path := predictions(t, m, x), filepath.Join(t.TempDir(), "weights.gguf")

	require.NoError(t, m.SaveWeights(path))
	assert.Equal(t, want, predictions(t, load(t, path), x))
	fresh, _, _ := everyLayer(t)
	require.NoError(t, fresh.LoadWeights(path))
	assert.Equal(t, want, predictions(t, fresh, x))

	data, err := m.MarshalBinary()
	require.NoError(t, err)
	copied, err := nn.UnmarshalModel(data, nn.Device("cpu"), nn.SGD(0.1, 0.5))
	require.NoError(t, err)
	defer copied.Free()
	assert.Equal(t, want, predictions(t, copied, x))
	wantSummary, err := m.Summary()
	require.NoError(t, err)
	summary, err := copied.Summary()
	require.NoError(t, err)
	assert.Equal(t, wantSummary, summary)
}

func TestUnfitCheckpointsAreRefused(t *testing.T) {
	m := stateful(t, 1000)
	data, err := m.MarshalBinary()
	require.NoError(t, err)
	patched := func(old, replacement string) []byte {
		require.True(t, bytes.Contains(data, []byte(old)), old)
		return bytes.Replace(data, []byte(old), []byte(replacement), 1)
	}
	const versionKey = "nn.format_version\x04\x00\x00\x00"
	for want, file := range map[string][]byte{
		"format 2, which is newer":         patched(versionKey+"\x01", versionKey+"\x02"),
		`its architecture is "lm"`:         patched("\x00nn", "\x00lm"),
		`no layer of kind "sense"`:         patched(`"kind":"dense"`, `"kind":"sense"`),
		"nil node or layer":                patched(`"inputs":[0]`, `"inputs":[9]`),
		"its layers need 89995 weights":    patched(`"units":1000`, `"units":9999`),
		`"dense_1.W" has 2000 values, not`: patched(`"units":1000`, `"units":1001`),
	} {
		_, err := nn.UnmarshalModel(file)
		assert.ErrorContains(t, err, want)
	}
	_, err = nn.UnmarshalModel(data[:len(data)/2])
	assert.ErrorIs(t, err, gguf.ErrFormat)

	before := weights(t, m)
	err = m.LoadWeights("testdata/version1.gguf")
	assert.ErrorIs(t, err, ggml.ErrShape)
	assert.ErrorContains(t, err, "version1.gguf: wrong shape: it holds another architecture")
	assert.Equal(t, before, weights(t, m))
}

func FuzzUnmarshalModel(f *testing.F) {
	data, err := os.ReadFile("testdata/version1.gguf")
	require.NoError(f, err)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := nn.UnmarshalModel(data, nn.Device("cpu"))
		if err == nil {
			defer m.Free()
			_, err = m.Summary()
			require.NoError(t, err)
		}
	})
}

// testdata/version1-unfinished.gguf was written by the first release, cancelled halfway through the third epoch
// of this run. Never write it again. The figures are those with which that release finished the run.
func TestVersion1CheckpointResumesWithinAnEpoch(t *testing.T) {
	x, y := make([]float32, 40*3), make([]int, 40)
	for i := range x {
		x[i], y[i/3] = float32(i*7%11)/5-1, i/3%3
	}
	m := load(t, "testdata/version1-unfinished.gguf")
	history, err := m.Fit(t.Context(), nn.Values(x), nn.Labels(y),
		nn.Epochs(4), nn.BatchSize(8), nn.ValidationSplit(0.2), nn.CosineDecay(4, 0), nn.Resume())
	require.NoError(t, err)
	ref.Near(t, []float64{1.304449, 1.207347, 0.34375, 1.180118},
		[]float64{history[1].Train.Loss, history[2].Train.Loss, history[2].Train.Accuracy, history[3].Validation.Loss})
	ref.Near(t, []float64{0.468970, 0.157087, 0.373943}, predictions(t, m, nn.Values([]float32{1, 0, -1})))
}
