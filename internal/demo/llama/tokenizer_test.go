package llama_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/demo/llama"
	"github.com/ggml/ggml/internal/test/llamatest"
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

// Each vocabulary has the given pieces, all called ordinary, in place of its last filler.
func TestSpecialTokensMatchLlamaCpp(t *testing.T) {
	const prompt = "a</s>\n\nb<|end|> <|im_end|>\tc <s> d<PRE><PAD>[MASK] <|start|> <x<|endoftext|> y"
	for _, c := range []struct {
		pieces string
		keys   map[string]gguf.Value
	}{
		{"<|im_end|> <|end|> <|eot_id|> <end_of_turn> <|endoftext|> <|eom_id|> <EOT> _<EOT> [EOT] [EOS] <eos> <turn|> <|end_of_text|>", nil},
		{"<end_of_utterance> <｜end▁of▁sentence｜> <PRE> <PAD> <REPO> <|file_sep|> <|start|> <|flush|>", nil},
		{"<|end|> <|return|> <|call|> <|tool_response>", nil},
		{"<|end|> <|im_end|> <|endoftext|>", map[string]gguf.Value{"general.name": gguf.ValueOf("PHI-3 mini")}},
		{"<PAD> <x", map[string]gguf.Value{
			"tokenizer.ggml.fim_pad_token_id": gguf.ValueOf[uint32](270), "tokenizer.ggml.eos_token_id": gguf.ValueOf[uint32](299),
			"tokenizer.ggml.add_eos_token": gguf.ValueOf(true),
		}},
	} {
		var meta *gguf.Metadata
		path := llamatest.Altered(t, randomModel(t, tiny, ggml.TypeF16), func(w *gguf.Writer) {
			meta = &w.Metadata
			pieces, err := gguf.GetArray[string](meta, "tokenizer.ggml.tokens")
			require.NoError(t, err)
			added := strings.Fields(c.pieces)
			meta.Set("tokenizer.ggml.tokens", gguf.ArrayOf(append(pieces[:len(pieces)-len(added)], added...)))
			for key, v := range c.keys {
				meta.Set(key, v)
			}
		})
		wantIDs, log := llamatest.Run(t, "llama-tokenize", "-m", path, "--ids", "--no-escape", "-p", prompt)
		tokenizer, err := llama.NewTokenizer(meta)
		require.NoError(t, err)
		ids, err := tokenizer.Encode(prompt)
		require.NoError(t, err)
		assert.Equal(t, wantIDs, strings.ReplaceAll(fmt.Sprintln(ids), " ", ", "), c.pieces)

		for id := range int32(tiny.Vocabulary) {
			ends := regexp.MustCompile(fmt.Sprintf(`EOG token += %d `, id)).MatchString(log)
			assert.Equal(t, ends, tokenizer.Ends(id), "token %d with %s", id, c.pieces)
		}
	}
}

func TestSpecialTokensKnownByTheirText(t *testing.T) {
	var meta gguf.Metadata
	meta.Set("general.name", gguf.ValueOf("Phi3"))
	meta.Set("tokenizer.ggml.model", gguf.ValueOf("llama"))
	meta.Set("tokenizer.ggml.tokens", gguf.ArrayOf([]string{"<unk>", "<s>", "</s>", "▁", "a", "<|im_end|>"}))
	tokenizer, err := llama.NewTokenizer(&meta)
	require.NoError(t, err)
	ids, err := tokenizer.Encode("<|im_end|>\n\na")
	require.NoError(t, err)
	assert.Equal(t, []int32{1, 5, 3, 4}, ids)
	assert.True(t, tokenizer.Ends(5) && tokenizer.Ends(2) && !tokenizer.Ends(4))
}
