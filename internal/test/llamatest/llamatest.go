// Package llamatest helps tests to compare with the tools of llama.cpp, which come with the default install of ggml.
package llamatest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
)

// File returns the path of a file that is installed beside the ggml library. Without it, the test is skipped.
func File(tb testing.TB, relative string) string {
	path := filepath.Join(filepath.Dir(ggml.LibraryPath()), relative)
	if _, err := os.Stat(path); err != nil {
		tb.Skipf("needs %s of llama.cpp beside the ggml library", filepath.Base(path))
	}
	return path
}

// Run runs one of the tools, which must succeed, and returns its output and its log.
func Run(tb testing.TB, tool string, args ...string) (output, log string) {
	tb.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(tb.Context(), File(tb, "../bin/"+tool), args...)
	// The models are tiny, and threads that spin would take most of the time.
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "OMP_THREAD_LIMIT=1"), &stdout, &stderr
	err := cmd.Run()
	log = stderr.String()
	require.NoError(tb, err, "%s ended with:\n%s", tool, log[max(0, len(log)-1000):])
	return stdout.String(), log
}

// Altered writes a copy of a GGUF file, to which change may add tensors and keys, and returns its path.
func Altered(tb testing.TB, path string, change func(w *gguf.Writer)) string {
	f, err := gguf.Load(path)
	require.NoError(tb, err)
	defer f.Close()
	w := gguf.Writer{Metadata: *f.Metadata()}
	for _, t := range f.Tensors() {
		data, err := f.TensorBytes(t.Name)
		require.NoError(tb, err)
		require.NoError(tb, w.AddBytes(t.Name, t.Type, t.Shape, data))
	}
	change(&w)
	altered := filepath.Join(tb.TempDir(), "altered.gguf")
	require.NoError(tb, w.WriteFile(altered))
	return altered
}
