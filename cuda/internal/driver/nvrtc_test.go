package driver

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/test/gputest"
)

func compiler(t *testing.T) *Compiler {
	t.Helper()
	c, err := LoadCompiler()
	if err != nil && os.Getenv("GGML_REQUIRE_NVRTC") == "" && os.Getenv("GGML_REQUIRE_CUDA") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	return c
}

func TestEveryKernelCompiles(t *testing.T) {
	if gputest.OnStandIn() {
		t.Skip("needs the real NVRTC")
	}
	c := compiler(t)
	for name, arch := range map[string]int{"oldest GPU": c.Archs[0], "Hopper": 90, "future GPU, as PTX": 990} {
		t.Run(name, func(t *testing.T) {
			image, err := c.Compile(kernels.Source(), arch)
			require.NoError(t, err)
			for _, kernel := range kernels.Names() {
				assert.True(t, bytes.Contains(image, []byte(kernel)), kernel)
			}
		})
	}
}

func TestCompileErrors(t *testing.T) {
	c := compiler(t)
	_, err := c.Compile("__global__ void f() { undeclared(); }", 90)
	require.ErrorContains(t, err, "undeclared")
	_, err = c.Compile("", 20)
	require.ErrorIs(t, err, fault.ErrNoDevice)
}

func TestCacheIsReusedAndMended(t *testing.T) {
	c := compiler(t)
	cache := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	const source = `extern "C" __global__ void f(int * x) { *x = 1; }`
	compile := func() ([]byte, string, os.FileInfo) {
		image, err := c.CompileCached(source, 90)
		require.NoError(t, err)
		entries, err := filepath.Glob(filepath.Join(cache, "*", "*"))
		require.NoError(t, err)
		require.Len(t, entries, 1)
		info, err := os.Stat(entries[0])
		require.NoError(t, err)
		return image, entries[0], info
	}
	image, path, written := compile()

	again, _, reused := compile()
	assert.Equal(t, image, again)
	assert.True(t, os.SameFile(written, reused))

	require.NoError(t, os.Truncate(path, written.Size()/2))
	again, _, mended := compile()
	assert.Equal(t, image, again)
	assert.Equal(t, written.Size(), mended.Size())
}

func TestMissingLibraryIsNamed(t *testing.T) {
	t.Setenv("CUDA_PATH", "/nowhere")
	_, err := library{what: "a library"}.open(toolkitPaths("libabsent", majorsFor(12080, nil)))
	require.ErrorIs(t, err, fault.ErrNoDevice)
	assert.ErrorContains(t, err, "/nowhere/lib/libabsent.so.12")
	assert.NotContains(t, err.Error(), ".so.13", "a CUDA 12 driver cannot run CUDA 13 libraries")
}
