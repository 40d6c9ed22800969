package capi

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/base/fault"
)

func TestVersionMismatchNamesBoth(t *testing.T) {
	require.NoError(t, checkVersions("0.12.0", "0.12.0", 96))
	require.NoError(t, checkVersions("0.19.0", "", 101))

	err := checkVersions("0.13.1", "0.12.0", 96)
	require.ErrorIs(t, err, fault.ErrUnsupported)
	require.ErrorContains(t, err, "compiled against ggml 0.12.0 but runs against 0.13.1")
	require.ErrorContains(t, checkVersions("0.21.0", "", 96), "compiled against ggml 0.12 to 0.14 but runs against 0.21.0")
	for _, version := range []string{"0.9.11", "0.22.0", "1.12.0", "unknown"} {
		require.ErrorContains(t, checkVersions(version, version, 96), "needs 0.12 to 0.21")
	}
}
