package cuda_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/demo/llama"
)

// program returns a function that runs one of the built programs, and gives what it printed.
func program(t *testing.T, name string) func(args ...string) string {
	openGPU(t)
	bin := os.Getenv("GGML_TEST_BIN")
	if bin == "" {
		t.Skip("needs GGML_TEST_BIN to name the folder of the built programs")
	}
	return func(args ...string) string {
		var stdout, stderr strings.Builder
		command := exec.CommandContext(t.Context(), filepath.Join(bin, name), args...)
		command.Stdout, command.Stderr = &stdout, &stderr
		require.NoError(t, command.Run(), "%s", &stderr)
		require.NotContains(t, stderr.String(), "stand-in", "a rule of CUDA was broken")
		return stdout.String()
	}
}

var figure = regexp.MustCompile(`(loss|accuracy) (\d+\.\d+)`)

// requireSameFigures runs a training program on both devices, and compares its losses and accuracies.
func requireSameFigures(t *testing.T, name string, args ...string) {
	run := program(t, name)
	onCPU, onGPU := run(append(args, "--device", "cpu")...), run(append(args, "--device", "cuda")...)
	require.Contains(t, onGPU, "on CUBLAS0")
	want, got := figure.FindAllStringSubmatch(onCPU, -1), figure.FindAllStringSubmatch(onGPU, -1)
	require.NotEmpty(t, want)
	require.Len(t, got, len(want))
	for i := range want {
		x, _ := strconv.ParseFloat(want[i][2], 64)
		y, _ := strconv.ParseFloat(got[i][2], 64)
		tolerance := map[string]float64{"loss": 0.002, "accuracy": 0.004}[want[i][1]] // a sample on the border may change its class
		require.InDelta(t, x, y, tolerance, "on the CPU:\n%s\non the GPU:\n%s", onCPU, onGPU)
	}
}

func TestProgramsFollowTheCPU(t *testing.T) {
	t.Run("train", func(t *testing.T) {
		t.Parallel()
		requireSameFigures(t, "ggml", "train")
	})
	t.Run("train a CNN", func(t *testing.T) {
		t.Parallel()
		requireSameFigures(t, "ggml", "train", "--model", "cnn", "--epochs", "2")
	})
	t.Run("gcn", func(t *testing.T) {
		t.Parallel()
		requireSameFigures(t, "gcn", "--learn-edges")
	})
	t.Run("llama", func(t *testing.T) {
		t.Parallel()
		run, random := program(t, "llama"), filepath.Join(t.TempDir(), "random.gguf")
		require.NoError(t, llama.WriteRandom(random, llama.Shape{Layers: 2, Width: 64, FeedForward: 128, Heads: 4, KVHeads: 2, Vocabulary: 400}, ggml.TypeF32))
		trained, _ := filepath.Glob("../../shared/data/gguf/stories260K.gguf")
		for _, model := range append(trained, random) {
			args := []string{"--model", model, "--cache-f32", "--device"}
			assert.Equal(t, run(append(args, "cpu")...), run(append(args, "cuda")...))
		}
	})
}

func TestInfoShowsTheVerdict(t *testing.T) {
	assert.Regexp(t, "CUBLAS0.*self-check passed", program(t, "ggml")("info"))
}
