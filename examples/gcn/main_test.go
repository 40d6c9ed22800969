package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/examples/gcn/network"
	"github.com/ggml/ggml/internal/test/testenv"
)

// accuracy runs the program and returns the figure on its last line.
func accuracy(t *testing.T, o options) (got float64) {
	t.Helper()
	o.device = "CPU"
	var out strings.Builder
	require.NoError(t, run(o, &out))
	require.NotContains(t, out.String(), "NaN")
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	_, err := fmt.Sscanf(lines[len(lines)-1], "test accuracy %g", &got)
	require.NoError(t, err)
	return got
}

func TestCoraMatchesThePaper(t *testing.T) {
	dir, sum := testenv.Shared(t, "data", "cora"), 0.0
	for seed := range uint64(5) {
		sum += accuracy(t, options{data: dir, seed: 1 + seed})
	}
	require.GreaterOrEqual(t, sum/5, 0.805)
}

func TestLearnsThePlantedPartition(t *testing.T) {
	for _, learnEdges := range []bool{false, true} {
		require.Greater(t, accuracy(t, options{seed: 1, learnEdges: learnEdges}), 0.75) // chance is 0.25
	}
}

// oddGraph writes a folder in which node 2 has no features, node 5 no edges, and node 6 neither those nor a label.
func oddGraph(t *testing.T, changes map[string]string) string {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"adjacency.mtx": "%%MatrixMarket matrix coordinate pattern general\n7 7 3\n1 2\n2 3\n4 5\n",
		"features.mtx":  "%%MatrixMarket matrix coordinate real general\n7 2 6\n1 1 3\n2 1 1\n3 1 0\n4 2 1\n5 2 2\n6 2 1\n",
		"labels.txt":    "0\r\n0\r\n0\r\n\r\n1\r\n1\r\n1.0e+00\r\n-1\r\n",
		"train.txt":     "0 3 6",
		"test.txt":      "1\n2\n4\n5\n6\n",
	} {
		if changed, ok := changes[name]; ok {
			text = changed
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestIsolatedFeaturelessAndUnlabelledNodes(t *testing.T) {
	require.InDelta(t, 1, accuracy(t, options{data: oddGraph(t, nil), seed: 1, learnEdges: true}), 0)
}

func TestFilesReadTheSameHoweverTheyWereSaved(t *testing.T) {
	clean, changed := oddGraph(t, nil), map[string]string{}
	entries, err := os.ReadDir(clean)
	require.NoError(t, err)
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(clean, entry.Name()))
		require.NoError(t, err)
		changed[entry.Name()] = "\ufeff" + strings.ToUpper(strings.ReplaceAll(string(text), "\n", "\r\n\r\n"))
	}
	want, err := network.Load(clean)
	require.NoError(t, err)
	got, err := network.Load(oddGraph(t, changed))
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestLostOutputIsAFailure(t *testing.T) {
	reader, closed := io.Pipe()
	require.NoError(t, reader.Close())
	require.ErrorIs(t, run(options{data: oddGraph(t, nil), device: "CPU"}, closed), io.ErrClosedPipe)
}

func TestBadDataIsNamed(t *testing.T) {
	const banner = "%%MatrixMarket matrix coordinate real general\n"
	for _, c := range []struct{ file, text, want string }{
		{"labels.txt", "0\ncat\n", `labels.txt: line 2: "cat"`},
		{"labels.txt", "0\n1_0\n", `labels.txt: line 2: "1_0"`},
		{"labels.txt", "0\n1\n", "has 7 rows, but labels.txt has 2 labels"},
		{"train.txt", "7", "not a whole number from 0 to 6"},
		{"train.txt", "6", "must each name a node that has a label"},
		{"adjacency.mtx", banner + "7 7 1\n1 2 -1\n", "no negative weight"},
		{"features.mtx", banner + "7 2 1\n1 2 nan\n", "row 1, column 2 holds NaN"},
		{"features.mtx", banner + "7 2000000000 0\n", "has 2000000000 columns"},
	} {
		dir := oddGraph(t, map[string]string{c.file: c.text})
		require.ErrorContains(t, run(options{data: dir, device: "CPU"}, new(strings.Builder)), c.want)
	}
	require.ErrorIs(t, run(options{device: "abacus"}, new(strings.Builder)), ggml.ErrNoDevice)
}
