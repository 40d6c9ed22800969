package main

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/demo/dataset"
)

// succeed runs a command line that must work, and returns the lines of its output.
func succeed(t *testing.T, args ...string) []string {
	t.Helper()
	var stdout, stderr strings.Builder
	require.Zero(t, run(t.Context(), args, &stdout, &stderr), stderr.String())
	return strings.Split(strings.TrimSpace(stdout.String()), "\n")
}

func finalAccuracy(t *testing.T, lines []string) (accuracy float64) {
	t.Helper()
	_, err := fmt.Sscanf(lines[len(lines)-1], "test accuracy %f", &accuracy)
	require.NoError(t, err)
	return accuracy
}

func TestInfo(t *testing.T) {
	text := strings.Join(succeed(t, "info"), "\n")
	for _, want := range []string{"ggml " + ggml.Version(), ggml.LibraryPath(), "CPU", "accelerator", "CBLAS"} {
		assert.Contains(t, text, want)
	}
}

func TestTrainThenPredict(t *testing.T) {
	dir := t.TempDir()
	model, curves := filepath.Join(dir, "m.gguf"), filepath.Join(dir, "curves.PNG")
	trained := succeed(t, "train", "--out", model, "--plot", curves)
	assert.Contains(t, trained[0], "Alpaydin")
	assert.GreaterOrEqual(t, finalAccuracy(t, trained), 0.95)

	drawing, err := os.ReadFile(curves)
	require.NoError(t, err)
	size, err := png.DecodeConfig(bytes.NewReader(drawing))
	require.NoError(t, err)
	assert.Equal(t, 960, size.Width)

	predicted := succeed(t, "predict", model)
	assert.Len(t, predicted, 359+1)
	assert.Equal(t, finalAccuracy(t, trained), finalAccuracy(t, predicted))

	// The first test digit, a 4, drawn ten times as large in black on a clear background.
	digits, err := dataset.Load("")
	require.NoError(t, err)
	picture := image.NewNRGBA(image.Rect(0, 0, 80, 80))
	for i := range 80 * 80 {
		picture.SetNRGBA(i%80, i/80, color.NRGBA{A: uint8(255 * digits.Test.Pixels[i/800*8+i%80/10])})
	}
	var encoded bytes.Buffer
	require.NoError(t, png.Encode(&encoded, picture))
	four := filepath.Join(dir, "four\x1b.png")
	require.NoError(t, os.WriteFile(four, encoded.Bytes(), 0o644))
	assert.Contains(t, succeed(t, "predict", model, "--invert", four)[0], `four\x1b.png"`+"\t4\t")
}

func TestConvolutionalModelLearns(t *testing.T) {
	assert.GreaterOrEqual(t, finalAccuracy(t, succeed(t, "train", "--model", "cnn", "--epochs", "4")), 0.93)
}

// cancelOn is an output that cancels a context when some text is written to it.
type cancelOn struct {
	text   string
	cancel func()
}

func (c cancelOn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(c.text)) {
		c.cancel()
	}
	return len(p), nil
}

func TestInterruptedRunResumesToTheSameResult(t *testing.T) {
	model := filepath.Join(t.TempDir(), "m.gguf")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var stderr strings.Builder
	status := run(ctx, []string{"train", "--epochs", "3", "--seed", "5", "--out", model}, cancelOn{"epoch 1/3", cancel}, &stderr)
	assert.Equal(t, statusInterrupted, status)
	assert.Contains(t, stderr.String(), "--resume")

	assert.Contains(t, succeed(t, "train", "--epochs", "3", "--resume", model), "resuming with 1 of 3 epochs done")
	whole := filepath.Join(t.TempDir(), "whole.gguf")
	succeed(t, "train", "--epochs", "3", "--seed", "5", "--out", whole)
	assert.Equal(t, succeed(t, "predict", whole), succeed(t, "predict", model))
}

func TestTrainAndPredictRefusals(t *testing.T) {
	dir := t.TempDir()
	model, text := filepath.Join(dir, "m.gguf"), filepath.Join(dir, "notes.txt")
	succeed(t, "train", "--epochs", "1", "--out", model)
	require.NoError(t, os.WriteFile(text, []byte("not a picture"), 0o644))

	for want, args := range map[string][]string{
		"train-images-idx3-ubyte is missing": {"train", "--data", dir},
		"choose mlp or cnn":                  {"train", "--model", "rnn"},
		"at least 1":                         {"train", "--epochs", "0"},
		"the devices are":                    {"train", "--device", "abacus"},
		"end its name in .png":               {"train", "--plot", "curves.doc"},
		"cannot write":                       {"train", "--out", filepath.Join(dir, "absent", "m.gguf")},
		"it is a folder":                     {"train", "--out", dir},
		"--plot would replace --out":         {"train", "--out", dir + "/x.png", "--plot", dir + "/./x.png"},
		"open stream":                        {"train", "--out", "/dev/stdout"},
		"another architecture":               {"train", "--model", "cnn", "--resume", model},
		"ggml train --help":                  {"train", "--speed"},
		"name a model":                       {"predict"},
		"notes.txt":                          {"predict", text},
		"expected PNG, JPEG or IDX":          {"predict", model, text},
	} {
		var stderr strings.Builder
		assert.Equal(t, 1, run(t.Context(), args, io.Discard, &stderr), args)
		assert.Contains(t, stderr.String(), want)
	}
}

func TestLostOutputIsAFailure(t *testing.T) {
	reader, closed := io.Pipe()
	require.NoError(t, reader.Close())
	weights := weightsFile(t, map[string][]int{"w": {32, 2}}, func() float32 { return 1 })
	for _, args := range [][]string{{"--help"}, {"info"}, {"gguf", weights}, {"quantize", weights, weights, "-t", "f16"}} {
		assert.Equal(t, 1, run(t.Context(), args, closed, io.Discard), args)
	}
}
