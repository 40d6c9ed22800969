package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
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

func TestPrintable(t *testing.T) {
	assert.Equal(t, "a\\x1b[2J\n\xc3", printable("a\x1b[2J\n\xc3"))
}
