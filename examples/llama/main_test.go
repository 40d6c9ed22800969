package main

import (
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/demo/llama"
	"github.com/ggml/ggml/internal/test/llamatest"
	"github.com/ggml/ggml/internal/test/testenv"
)

func TestRun(t *testing.T) {
	s := settings{model: testenv.Shared(t, "data", "gguf", "stories260K.gguf"), prompt: "Once upon a time", device: "cpu", n: 40}
	var stdout, stderr strings.Builder
	require.NoError(t, run(s, nil, &stdout, &stderr))
	// What llama.cpp prints.
	assert.Equal(t, "Once upon a time, there was a little girl named Lily. She loved to play outside in the park. One day, she saw a big, red ball.\n", stdout.String())

	s.Context = 7
	stdout.Reset()
	require.NoError(t, run(s, nil, &stdout, &stderr))
	assert.Equal(t, "Once upon a time, there was\n", stdout.String())
	assert.Contains(t, stderr.String(), "the context is full")

	if _, err := ggml.BackendDevByName("BLAS"); err == nil { // it has products only, so a scheduler joins in
		s.device = "BLAS"
		stdout.Reset()
		require.NoError(t, run(s, nil, &stdout, &stderr))
		assert.Equal(t, "Once upon a time, there was\n", stdout.String())
	}

	s.device = "abacus"
	assert.ErrorIs(t, run(s, nil, &stdout, &stderr), ggml.ErrNoDevice)
}

func TestControlsAreSpelledOutAcrossTokens(t *testing.T) {
	var out strings.Builder
	w := textWriter{w: &out}
	for _, token := range []string{"a\x1b[2J\n\xc3", "\x9b", "\u009b", "\xc2", "\x9b", "\xe2", "\n"} {
		require.NoError(t, w.write(token))
	}
	assert.Equal(t, "a\\x1b[2J\nÛ\\u009b\\u009b\xe2\n", out.String())
}

func TestFailuresAreReported(t *testing.T) {
	s := settings{model: filepath.Join(t.TempDir(), "m.gguf"), device: "cpu", n: 2}
	require.NoError(t, llama.WriteRandom(s.model, llama.Shape{Layers: 1, Width: 32, FeedForward: 32, Heads: 1, KVHeads: 1, Vocabulary: 300}, ggml.TypeF32))
	reader, closed := io.Pipe()
	require.NoError(t, reader.Close())
	assert.ErrorIs(t, run(s, nil, closed, io.Discard), io.ErrClosedPipe)

	s.model = llamatest.Altered(t, s.model, func(w *gguf.Writer) {
		require.NoError(t, w.AddF32("blk.0.ffn_down.bias", []int{32}, slices.Repeat([]float32{float32(math.NaN())}, 32)))
	})
	assert.ErrorContains(t, run(s, nil, io.Discard, io.Discard), "NaN")
}
