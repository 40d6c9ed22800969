package llama_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/demo/llama"
	"github.com/ggml/ggml/internal/test/llamatest"
)

// The conformance run compares real models with llama.cpp.

var tiny = llama.Shape{Layers: 2, Width: 32, FeedForward: 64, Heads: 4, KVHeads: 2, Vocabulary: 300}

func randomModel(tb testing.TB, shape llama.Shape, typ ggml.Type) string {
	path := filepath.Join(tb.TempDir(), "random.gguf")
	require.NoError(tb, llama.WriteRandom(path, shape, typ))
	return path
}

func loadOn(tb testing.TB, path string, accel ggml.Accel, opts llama.Options) (*llama.Model, error) {
	backend, err := ggml.BackendCPUInit(ggml.Accelerator(accel))
	require.NoError(tb, err)
	tb.Cleanup(backend.Free)
	model, err := llama.Load(path, backend, opts)
	if err == nil {
		tb.Cleanup(model.Free)
	}
	return model, err
}

func countingTokens(n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(i * 7 % 300)
	}
	return tokens
}

// The sequence is longer than a batch and crosses several windows.
func TestLogitsDoNotDependOnBatching(t *testing.T) {
	path, tokens := randomModel(t, tiny, ggml.TypeF32), countingTokens(530)
	var want []float32
	for _, accel := range []ggml.Accel{ggml.AccelOff, ggml.AccelAuto} {
		model, err := loadOn(t, path, accel, llama.Options{Context: len(tokens), CacheF32: true})
		require.NoError(t, err)
		for _, size := range []int{len(tokens), 23, 1} {
			model.Reset()
			var logits []float32
			for batch := range slices.Chunk(tokens, size) {
				logits, err = model.Eval(batch)
				require.NoError(t, err)
			}
			if want == nil {
				want = slices.Clone(logits)
			}
			assert.InDeltaSlice(t, want, logits, 1e-4, "batches of %d", size)
		}
	}
}

func TestEvalRefusals(t *testing.T) {
	model, err := loadOn(t, randomModel(t, tiny, ggml.TypeQ8_0), ggml.AccelAuto, llama.Options{Context: 4})
	require.NoError(t, err)
	_, err = model.Eval(nil)
	assert.Error(t, err)
	_, err = model.Eval(countingTokens(5))
	assert.ErrorContains(t, err, "context of 4")
	_, err = model.Eval([]int32{300})
	assert.ErrorIs(t, err, ggml.ErrIndex)
	_, err = model.Eval(countingTokens(4))
	assert.NoError(t, err, "the failures left the cache empty")
}

func TestLoadRefusals(t *testing.T) {
	f, err := gguf.Load(randomModel(t, tiny, ggml.TypeF16))
	require.NoError(t, err)
	defer f.Close()
	for _, c := range []struct {
		key   string
		value gguf.Value
		cause string
	}{
		{"general.architecture", gguf.ValueOf("bert"), `architecture is "bert"`},
		{"llama.block_count", gguf.ValueOf[uint32](3), "no tensor blk.2.attn_norm.weight"},
		{"llama.block_count", gguf.ValueOf[uint32](1 << 29), "too few"},
		{"llama.attention.head_count", gguf.ValueOf[uint32](0), "head_count"},
		{"llama.attention.head_count_kv", gguf.ValueOf[uint32](4), "wrong shape"},
		{"llama.block_count", gguf.ValueOf[uint32](1), `tensor "blk.1.attn_norm.weight" is not supported`},
		{"llama.expert_count", gguf.ValueOf[uint32](4), "4 experts"},
		{"llama.attention.causal", gguf.ValueOf(false), "causal"},
		{"llama.attention.value_length", gguf.ValueOf[uint32](4), "value_length"},
		{"llama.rope.freq_base", gguf.ValueOf("high"), "freq_base"},
		{"llama.rope.scaling.type", gguf.ValueOf("yarn"), "yarn"},
		{"tokenizer.ggml.bos_token_id", gguf.ValueOf[uint32](300), "outside the vocabulary"},
		{"tokenizer.ggml.scores", gguf.ArrayOf([]float32{1}), "1 elements for 300"},
	} {
		w := gguf.Writer{Metadata: *f.Metadata()}
		w.Metadata.Set(c.key, c.value)
		for _, info := range f.Tensors() {
			require.NoError(t, w.AddBytes(info.Name, info.Type, info.Shape, make([]byte, info.Size)))
		}
		path := filepath.Join(t.TempDir(), "changed.gguf")
		require.NoError(t, w.WriteFile(path))
		_, err := loadOn(t, path, ggml.AccelAuto, llama.Options{})
		assert.ErrorContains(t, err, c.cause)
	}
}

func TestEveryTensorIsUsedOrRefused(t *testing.T) {
	for name, cause := range map[string]string{
		"blk.0.attn_v.scale": "not supported", "blk.1.attn_q_norm.weight": "not supported", "output_norm.bias": "not supported",
		"blk.0.attn_q.bias": "not a vector of 32", "rope_freqs.weight": "not a vector of 4",
	} {
		path := llamatest.Altered(t, randomModel(t, tiny, ggml.TypeF32), func(w *gguf.Writer) {
			require.NoError(t, w.AddF32(name, []int{1}, []float32{2}))
		})
		_, err := loadOn(t, path, ggml.AccelAuto, llama.Options{})
		assert.ErrorContains(t, err, name)
		assert.ErrorContains(t, err, cause)
	}
}

func TestTextMatchesLlamaSimple(t *testing.T) {
	texts := map[string]bool{}
	for _, gain := range []float32{1, 3} {
		path := llamatest.Altered(t, randomModel(t, tiny, ggml.TypeF32), func(w *gguf.Writer) {
			w.Metadata.Set("llama.rope.scaling.attn_factor", gguf.ValueOf(gain))
		})
		want, _ := llamatest.Run(t, "llama-simple", "-m", path, "-n", "1", "abc")
		model, err := loadOn(t, path, ggml.AccelAuto, llama.Options{})
		require.NoError(t, err)
		prompt, err := model.Tokenizer.Encode("abc")
		require.NoError(t, err)
		logits, err := model.Eval(prompt)
		require.NoError(t, err)
		assert.Equal(t, want, "<s>▁abc"+model.Tokenizer.Decode(llama.Greedy(logits))+"\n")
		texts[want] = true
	}
	assert.Len(t, texts, 2, "the key must matter")
}

// Benchmark125M is for profiling; bench/ compares with the peers.
func Benchmark125M(b *testing.B) {
	const promptLen = 128
	path, prompt := randomModel(b, llama.Shape125M(), ggml.TypeQ4_K), countingTokens(promptLen)
	for name, accel := range map[string]ggml.Accel{"accelerated": ggml.AccelAuto, "plain": ggml.AccelOff} {
		model, err := loadOn(b, path, accel, llama.Options{Context: promptLen + 64})
		require.NoError(b, err)
		eval := func(tokens []int32) {
			_, err := model.Eval(tokens)
			require.NoError(b, err)
		}
		b.Run(name+"/prompt", func(b *testing.B) {
			for b.Loop() {
				model.Reset()
				eval(prompt)
			}
		})
		b.Run(name+"/token", func(b *testing.B) {
			for b.Loop() {
				if model.Room() == 0 || model.Room() == model.Context {
					b.StopTimer()
					model.Reset()
					eval(prompt)
					b.StartTimer()
				}
				eval(prompt[:1])
			}
		})
	}
}
