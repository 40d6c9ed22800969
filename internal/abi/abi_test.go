package abi

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/base/fault"
)

func TestLinkedGGMLHasTheDeclaredLayout(t *testing.T) {
	err := Check()
	if errors.Is(err, fault.ErrNoDevice) {
		t.Skip("this ggml has loadable backends, which the root package loads")
	}
	require.NoError(t, err)
}

func TestVersionGate(t *testing.T) {
	for _, version := range []string{"0.12.0", "0.17.3", "0.21.0-dev"} {
		assert.NoError(t, checkVersion(version), version)
	}
	for _, version := range []string{"0.9.11", "0.22.0", "1.12.0", "unknown", ""} {
		err := checkVersion(version)
		require.ErrorIs(t, err, fault.ErrUnsupported, version)
		assert.ErrorContains(t, err, version)
	}
}
