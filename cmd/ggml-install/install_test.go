package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fakeInstaller puts a micromamba on PATH that counts its calls in the returned
// file, lays out a ggml version file, and exits with $FAKE_STATUS.
func fakeInstaller(t *testing.T) (calls string) {
	t.Helper()
	dir := t.TempDir()
	script := `#!/bin/sh
echo "$1" >> "$0.calls"
mkdir -p "$5/lib/cmake/ggml"
echo 'set(PACKAGE_VERSION "0.12.0")' > "$5/lib/cmake/ggml/ggml-version.cmake"
exit "${FAKE_STATUS:-0}"
`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "micromamba"), []byte(script), 0o755))
	t.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	return filepath.Join(dir, "micromamba.calls")
}

func TestPrintedLineLetsPkgConfigFindAPrefixWithASpace(t *testing.T) {
	fakeInstaller(t)
	prefix := filepath.Join(t.TempDir(), "my ggml")
	var line strings.Builder
	require.NoError(t, run(t.Context(), []string{"--prefix", prefix}, &line, io.Discard))

	script := line.String() + `pkg-config --modversion ggml; eval "set -- $(pkg-config --libs ggml)"; printf '%s\n' "$@"`
	out, err := exec.CommandContext(t.Context(), "sh", "-c", script).Output()
	require.NoError(t, err)
	assert.Equal(t, []string{"0.12.0", "-L" + prefix + "/lib", "-Wl,-rpath," + prefix + "/lib", "-lggml", "-lggml-base"},
		strings.Split(strings.TrimSpace(string(out)), "\n"))
}

func TestInterruptedInstallContinuesAndFinishedOneIsLeftAlone(t *testing.T) {
	calls := fakeInstaller(t)
	prefix := t.TempDir()

	t.Setenv("FAKE_STATUS", "1")
	require.ErrorContains(t, install(t.Context(), prefix, io.Discard), "run the same command again")
	assert.NoFileExists(t, pkgConfigPath(prefix))

	t.Setenv("FAKE_STATUS", "0")
	require.NoError(t, install(t.Context(), prefix, io.Discard))
	require.NoError(t, install(t.Context(), prefix, io.Discard))
	got, err := os.ReadFile(calls)
	require.NoError(t, err)
	assert.Equal(t, "install\ninstall\n", string(got))
}

func TestRefusals(t *testing.T) {
	fakeInstaller(t)
	occupied := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(occupied, "notes.txt"), nil, 0o644))
	require.ErrorContains(t, install(t.Context(), occupied, io.Discard), "has other files in it")
	require.ErrorContains(t, install(t.Context(), filepath.Join(t.TempDir(), "a,b"), io.Discard), `contains ','`)
	require.ErrorContains(t, run(t.Context(), nil, io.Discard, io.Discard), "--prefix")

	t.Setenv("PATH", t.TempDir())
	require.ErrorContains(t, install(t.Context(), t.TempDir(), io.Discard), "none of micromamba, mamba and conda")
}
