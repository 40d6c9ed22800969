package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// toyInstall builds a few lines of C into libraries that need each other as ggml's do, and a program that says which backends registered.
func toyInstall(t *testing.T) (prefix, program string) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux programs can be shipped")
	}
	root := t.TempDir()
	prefix, program = filepath.Join(root, "my ggml"), filepath.Join(root, "app")
	lib, cache := filepath.Join(prefix, "lib"), filepath.Join(root, "cache")
	write := func(path, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	write(filepath.Join(cache, "info", "licenses", "LICENSE"), "the terms")
	write(filepath.Join(prefix, "conda-meta", "toy.json"),
		fmt.Sprintf(`{"name": "toy", "version": "1.2", "license": "MIT", "files": ["lib/libggml.so", "lib/libggml-base.so"], "link": {"source": %q}}`, cache))
	require.NoError(t, keepLicences(prefix))
	require.NoError(t, os.RemoveAll(cache))
	require.NoError(t, os.Mkdir(lib, 0o755))

	compile := func(output, source string, args ...string) {
		cmd := exec.CommandContext(t.Context(), "cc", append([]string{"-o", output, "-x", "c", "-", "-L", lib, "-Wl,--no-as-needed"}, args...)...)
		cmd.Stdin = strings.NewReader(source)
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	library := func(name, source string, args ...string) {
		compile(filepath.Join(lib, name), source, append(args, "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN")...)
	}
	for _, name := range []string{"libggml-base.so", "libshaders.so", "libfortran.so"} {
		library(name, "int nothing;")
	}
	// As in ggml's own installs, the loadable backend has no search path.
	compile(filepath.Join(lib, "libggml-cpu-haswell.so"), "int nothing;", "-shared", "-fPIC", "-lggml-base")
	library("libopenblas.so.0", "int nothing;", "-lfortran")
	library("libggml-vulkan.so", `void * ggml_backend_vk_reg(void) { return "vulkan"; }`, "-lshaders")
	library("libggml.so", `void * ggml_backend_vk_reg(void); char * backend(void) { return ggml_backend_vk_reg() ?: "none"; }`, "-lggml-vulkan", "-lggml-base")
	compile(program, "int puts(const char *); char * backend(void); int main(void) { puts(backend()); }", "-lggml", "-Wl,-rpath,"+lib)
	return prefix, program
}

func TestAShippedProgramRunsWithoutItsInstall(t *testing.T) {
	prefix, program := toyInstall(t)
	small, full := filepath.Join(t.TempDir(), "dist", "small"), t.TempDir()
	var log strings.Builder
	require.NoError(t, run(t.Context(), []string{"--ship", program, "--out", small}, io.Discard, &log))
	require.NoError(t, run(t.Context(), []string{"--ship", program, "--out", full, "--vulkan"}, io.Discard, io.Discard))
	require.NoError(t, os.RemoveAll(prefix))

	for folder, want := range map[string]string{small: "none\n", full: "vulkan\n"} {
		out, err := exec.CommandContext(t.Context(), filepath.Join(folder, "app")).CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Equal(t, want, string(out))
	}
	assert.NoFileExists(t, filepath.Join(small, "lib", "libshaders.so"))
	for _, opened := range []string{"libopenblas.so.0", "libfortran.so", "libggml-cpu-haswell.so"} {
		assert.FileExists(t, filepath.Join(small, "lib", opened))
	}
	assert.FileExists(t, filepath.Join(small, "licences", "toy", "LICENSE"))
	notice, err := os.ReadFile(filepath.Join(small, "licences", "NOTICE"))
	require.NoError(t, err)
	assert.Regexp(t, `libggml.so +toy 1.2, MIT`, string(notice))
	assert.Regexp(t, `No licence text .*libfortran.so`, log.String())
}

func TestARefusedShipmentLeavesNothing(t *testing.T) {
	prefix, program := toyInstall(t)
	parent := t.TempDir()
	ship := func(program, folder string) error {
		return shipment{program: program, folder: folder}.ship(t.Context(), io.Discard)
	}
	out := filepath.Join(parent, "dist")
	assert.ErrorContains(t, ship("ship.go", out), "go build")
	assert.ErrorContains(t, ship("/bin/sh", out), "ggml")
	assert.ErrorContains(t, ship(program, prefix), "has files in it")

	t.Setenv("CC", "false")
	assert.ErrorContains(t, ship(program, out), "false")
	require.NoError(t, os.Remove(filepath.Join(prefix, "lib", "libggml-base.so")))
	assert.ErrorContains(t, ship(program, out), "does not find libggml-base.so")

	left, err := os.ReadDir(parent)
	require.NoError(t, err)
	assert.Empty(t, left)
}
