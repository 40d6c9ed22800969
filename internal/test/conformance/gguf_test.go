package conformance_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/test/conformance"
	"github.com/ggml/ggml/internal/test/testenv"
)

// Each case alters one fact in the reference data, which the checker must notice.
func TestGGUFCheckerNoticesDifferences(t *testing.T) {
	source := testenv.Shared(t, "data", "gguf")
	const model = "stories260K.gguf"
	for _, c := range []struct{ list, old, altered, report string }{
		{"expected.json", "", "", ""},
		{"expected.json", `"data_offset": 14176`, `"data_offset": 14208`, "data at 14208"},
		{"expected.json", `"total_bytes": 2305`, `"total_bytes": 2306`, "key tokenizer.ggml.tokens"},
		{"expected.json", `"value": 2048`, `"value": 2049`, "key llama.context_length"},
		{"expected.json", "-752.3677", "-752.4677", "tensor token_embd.weight"},
		{"expected.json", `"version": 3,`, `"error": "broken",`, "should be refused"},
		{"greedy.json", "", "", ""},
		{"greedy.json", "[1, 403,", "[1, 404,", "prompt ids"},
		{"greedy.json", "[432, 383,", "[432, 384,", "token 1 is 383"},
		{"greedy.json", "-5.329463", "-5.339463", "logit 1"},
	} {
		text, err := os.ReadFile(filepath.Join(source, c.list))
		require.NoError(t, err)
		require.Contains(t, string(text), c.old)
		dir := filepath.Join(t.TempDir(), "gguf")
		require.NoError(t, os.Mkdir(dir, 0o700))
		require.NoError(t, os.Symlink(filepath.Join(source, model), filepath.Join(dir, model)))
		require.NoError(t, os.WriteFile(filepath.Join(dir, c.list), []byte(strings.Replace(string(text), c.old, c.altered, 1)), 0o600))

		var report strings.Builder
		tally, err := conformance.Run(filepath.Dir(dir), conformance.Config{Only: model}, &report)
		require.NoError(t, err)
		if c.report == "" {
			assert.Equal(t, conformance.Tally{Passed: 1}, tally, report.String())
		} else {
			assert.Equal(t, conformance.Tally{Failed: 1}, tally, c.altered)
			assert.Contains(t, report.String(), c.report)
		}
	}
}
