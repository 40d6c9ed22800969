package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	files, err := generate()
	require.NoError(t, err)
	for name, want := range files {
		got, err := os.ReadFile(filepath.Join("..", "..", "..", name))
		require.NoError(t, err)
		assert.Equal(t, string(want), string(got), "%s is out of date: run go generate ./...", name)
	}
}

func TestNamingRule(t *testing.T) {
	for name, want := range map[string]string{
		"soft_max": "SoftMax", "mul_mat_id": "MulMatID", "rms_norm_back": "RMSNormBack",
		"conv_2d_direct": "Conv2DDirect", "im2col": "Im2col", "L2_NORM": "L2Norm",
	} {
		assert.Equal(t, want, camel(name))
	}
}
