package llama_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/demo/llama"
	"github.com/ggml/ggml/internal/test/testenv"
)

func metadataOf(t *testing.T, name string) *gguf.Metadata {
	f, err := gguf.Load(testenv.Shared(t, "data", "gguf", name))
	require.NoError(t, err)
	require.NoError(t, f.Close())
	return f.Metadata()
}

// The ids are from llama-tokenize of llama.cpp b9222, on the named vocabulary
// with tokenizer.ggml.pre set as given.
func TestTokensMatchLlamaCpp(t *testing.T) {
	var cases []struct {
		File, Pre, Text string
		IDs             []int32
	}
	text, err := os.ReadFile("testdata/tokens.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &cases))

	var tokenizer *llama.Tokenizer
	for i, c := range cases {
		if i == 0 || c.Pre != cases[i-1].Pre {
			meta := metadataOf(t, c.File)
			meta.Set("tokenizer.ggml.pre", gguf.ValueOf(c.Pre))
			if _, ok := meta.Lookup("tokenizer.ggml.bos_token_id"); !ok {
				meta.Set("tokenizer.ggml.bos_token_id", gguf.ValueOf[uint32](11)) // as llama.cpp assumes
			}
			tokenizer, err = llama.NewTokenizer(meta)
			require.NoError(t, err)
		}
		ids, err := tokenizer.Encode(c.Text)
		require.NoError(t, err)
		assert.Equal(t, c.IDs, append([]int32{}, ids...), "%s %q", c.Pre, c.Text)
		if !strings.Contains(c.Text, "<") {
			assert.True(t, strings.HasSuffix(tokenizer.Decode(ids...), c.Text), "%s %q", c.Pre, c.Text)
		}
	}
}

func TestUnsupportedTokenizers(t *testing.T) {
	_, err := llama.NewTokenizer(metadataOf(t, "ggml-vocab-bert-bge.gguf"))
	assert.ErrorContains(t, err, `"bert"`)

	meta := metadataOf(t, "ggml-vocab-falcon-v2.gguf")
	meta.Set("tokenizer.ggml.pre", gguf.ValueOf("tekken"))
	_, err = llama.NewTokenizer(meta)
	assert.ErrorContains(t, err, `"tekken"`)
}
