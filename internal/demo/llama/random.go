package llama

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
)

// Shape is the size of a model that [WriteRandom] makes.
type Shape struct{ Layers, Width, FeedForward, Heads, KVHeads, Vocabulary int }

// Shape125M returns the benchmark's model, which has 124.7 million parameters.
func Shape125M() Shape {
	return Shape{Layers: 12, Width: 768, FeedForward: 2048, Heads: 12, KVHeads: 4, Vocabulary: 32000}
}

// WriteRandom writes a model whose matrices all have type t and hold random
// weights, the same on every call. It talks nonsense, at the speed of a real
// model of its size. llama.cpp loads it too.
func WriteRandom(path string, s Shape, t ggml.Type) error {
	return WriteRandomMix(path, s, func(string) ggml.Type { return t })
}

// WriteRandomMix is [WriteRandom] with a type for each matrix, by its name, such as "blk.0.attn_q".
func WriteRandomMix(path string, s Shape, typeOf func(matrix string) ggml.Type) (err error) {
	// Quantizing takes far longer than writing, so matrices are drawn from a pool of pieces.
	const pieces, pieceLen = 4096, 32
	rng := rand.New(rand.NewPCG(1, 2))
	pools := map[ggml.Type][]byte{}

	w := gguf.Writer{Metadata: *s.metadata()}
	matrix := func(name string, in, out int) {
		t := typeOf(name)
		length := max(pieceLen, t.BlckSize())
		if pools[t] == nil && err == nil {
			values := make([]float32, pieces*length)
			for i := range values {
				values[i] = float32(rng.NormFloat64() / math.Sqrt(float64(s.Width)))
			}
			pools[t], err = ggml.QuantizeChunk(t, values, pieces, length)
		}
		pool, size := pools[t], len(pools[t])/pieces
		err = cmp.Or(err, w.AddFunc(name+".weight", t, []int{in, out}, func(dst io.Writer) (err error) {
			for left := in * out; left > 0 && err == nil; left -= length {
				_, err = dst.Write(pool[rng.IntN(pieces)*size:][:size])
			}
			return err
		}))
	}
	norm := func(name string) {
		err = cmp.Or(err, w.AddF32(name+".weight", []int{s.Width}, slices.Repeat([]float32{1}, s.Width)))
	}
	matrix("token_embd", s.Width, s.Vocabulary)
	for layer := range s.Layers {
		block := fmt.Sprintf("blk.%d.", layer)
		norm(block + "attn_norm")
		matrix(block+"attn_q", s.Width, s.Width)
		matrix(block+"attn_k", s.Width, s.Width/s.Heads*s.KVHeads)
		matrix(block+"attn_v", s.Width, s.Width/s.Heads*s.KVHeads)
		matrix(block+"attn_output", s.Width, s.Width)
		norm(block + "ffn_norm")
		matrix(block+"ffn_gate", s.Width, s.FeedForward)
		matrix(block+"ffn_up", s.Width, s.FeedForward)
		matrix(block+"ffn_down", s.FeedForward, s.Width)
	}
	norm("output_norm")
	matrix("output", s.Width, s.Vocabulary)
	if err != nil {
		return err
	}
	return w.WriteFile(path)
}

// metadata describes the model. Its vocabulary is three markers, the 256 bytes and numbered filler.
func (s Shape) metadata() *gguf.Metadata {
	pieces, kinds := []string{"<unk>", "<s>", "</s>"}, []int32{kindUnknown, kindControl, kindControl}
	for b := range 256 {
		pieces, kinds = append(pieces, fmt.Sprintf("<0x%02X>", b)), append(kinds, kindByte)
	}
	for len(pieces) < s.Vocabulary {
		pieces, kinds = append(pieces, fmt.Sprintf("%st%d", spaceMark, len(pieces))), append(kinds, kindNormal)
	}
	var m gguf.Metadata
	count := func(key string, n int) { m.Set(key, gguf.ValueOf(uint32(n))) }
	m.Set("general.architecture", gguf.ValueOf("llama"))
	count("llama.context_length", 2048)
	count("llama.block_count", s.Layers)
	count("llama.embedding_length", s.Width)
	count("llama.feed_forward_length", s.FeedForward)
	count("llama.attention.head_count", s.Heads)
	count("llama.attention.head_count_kv", s.KVHeads)
	m.Set("llama.attention.layer_norm_rms_epsilon", gguf.ValueOf[float32](1e-5))
	m.Set("tokenizer.ggml.model", gguf.ValueOf("llama"))
	m.Set("tokenizer.ggml.tokens", gguf.ArrayOf(pieces))
	m.Set("tokenizer.ggml.token_type", gguf.ArrayOf(kinds))
	count("tokenizer.ggml.bos_token_id", 1)
	count("tokenizer.ggml.eos_token_id", 2)
	return &m
}
