package atomicfile_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/base/atomicfile"
)

func writing(text string, result error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return errors.Join(err, result)
	}
}

func TestFailureKeepsTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "model")
	require.NoError(t, atomicfile.Write(path, writing("old", nil)))
	require.ErrorIs(t, atomicfile.Write(path, writing("new", io.ErrShortWrite)), io.ErrShortWrite)

	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "old", string(content))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func TestLinksAndPermissionsSurvive(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "model"), filepath.Join(dir, "latest")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	require.NoError(t, os.Symlink(path, link))
	require.NoError(t, atomicfile.Write(link, writing("new", nil)))

	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "new", string(content))
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode().Perm())
}

func contentOf(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func TestLinksToAFileThatDoesNotExistYet(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("runs/7", 0o700))
	for link, to := range map[string]string{"last": "runs/7", "latest": "last/best", "runs/7/best": "../model"} {
		require.NoError(t, os.Symlink(to, link))
	}
	require.True(t, atomicfile.Same("latest", "last/../model"))
	require.False(t, atomicfile.Same("latest", "model"))
	require.NoError(t, atomicfile.Check("latest"))
	require.NoFileExists(t, "runs/model")

	require.NoError(t, atomicfile.Write("latest", writing("new", nil)))
	require.Equal(t, "new", contentOf(t, "runs/model"))
	_, err := os.Readlink("latest")
	require.NoError(t, err)
}

func TestWhatMustNotBeReplaced(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("protected", []byte("old"), 0o444))
	require.NoError(t, os.WriteFile("log", []byte("old"), 0o600))
	log, err := os.OpenFile("log", os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	defer log.Close()
	stream := fmt.Sprint("/dev/fd/", log.Fd())
	require.NoError(t, errors.Join(os.Symlink(stream, "stdout"), os.Symlink("loop", "loop"), syscall.Mkfifo("pipe", 0o600)))

	for path, cause := range map[string]string{
		"protected": "write-protected", stream: "open stream", "stdout": "open stream", "loop": "too many levels",
		"pipe": "not a regular file", ".": "folder", "": "folder", "absent/": "no such file", "log/x": "not a directory",
	} {
		require.ErrorContains(t, atomicfile.Check(path), cause, path)
		require.ErrorContains(t, atomicfile.Write(path, writing("new", nil)), cause, path)
	}
	require.Equal(t, "oldold", contentOf(t, "protected")+contentOf(t, "log"))
}

func TestTheOwnerStays(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	if err := os.Chown(path, 1234, 5678); err != nil {
		t.Skip("needs the right to give a file to another user")
	}
	require.NoError(t, atomicfile.Write(path, writing("new", nil)))
	info, err := os.Stat(path)
	require.NoError(t, err)
	owner := info.Sys().(*syscall.Stat_t)
	require.Equal(t, [2]uint32{1234, 5678}, [2]uint32{owner.Uid, owner.Gid})
}
