package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
)

func TestLearnsTheDigits(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), settings{device: "cpu", epochs: 30, seed: 1}, &out))
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	require.Len(t, lines, 31)
	var accuracy float64
	_, err := fmt.Sscanf(lines[30], "test accuracy %f", &accuracy)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, accuracy, 0.95)
}

func TestFailures(t *testing.T) {
	assert.ErrorIs(t, run(t.Context(), settings{device: "abacus", epochs: 1}, io.Discard), ggml.ErrNoDevice)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, run(ctx, settings{device: "cpu", epochs: 1}, io.Discard), context.Canceled)
}
