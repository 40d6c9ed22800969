package llama

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ggml/ggml/gguf"
)

// Config is the size and shape of a model.
type Config struct {
	Layers  int
	Width   int // of the residual stream
	Heads   int
	KVHeads int // heads of keys and values, each shared by Heads/KVHeads queries
	HeadLen int
	Context int // tokens that the model was trained to see at once

	ropeLen            int
	ropeBase, ropeStep float32
	ropeGain           float32
	epsilon            float32
}

// params reads metadata, and keeps the first error.
type params struct {
	meta *gguf.Metadata
	err  error
}

func optional[T any](p *params, key string, fallback T, as func(gguf.Value) (T, error)) T {
	v, ok := p.meta.Lookup(key)
	if !ok {
		return fallback
	}
	x, err := as(v)
	if err != nil {
		p.err = cmp.Or(p.err, fmt.Errorf("key %q: %w", key, err))
		return fallback
	}
	return x
}

// size reads a positive integer. With a fallback of 0, the key is required.
func (p *params) size(key string, fallback int) int {
	const limit = 1 << 30
	n := optional(p, key, fallback, gguf.Value.Int)
	if n < 1 || n > limit {
		p.err = cmp.Or(p.err, fmt.Errorf("key %q is missing or not between 1 and %d", key, limit))
		return 1
	}
	return n
}

func readConfig(meta *gguf.Metadata) (Config, error) {
	p := &params{meta: meta}
	if arch := optional(p, "general.architecture", "", gguf.As[string]); arch != "llama" {
		return Config{}, fmt.Errorf("the architecture is %q; only \"llama\" is supported", arch)
	}
	c := Config{
		Layers:   p.size("llama.block_count", 0),
		Width:    p.size("llama.embedding_length", 0),
		Heads:    p.size("llama.attention.head_count", 0),
		Context:  p.size("llama.context_length", 0),
		epsilon:  float32(optional(p, "llama.attention.layer_norm_rms_epsilon", 1e-5, gguf.Value.Float)),
		ropeBase: float32(optional(p, "llama.rope.freq_base", 10000, gguf.Value.Float)),
		ropeStep: 1,
		ropeGain: float32(optional(p, "llama.rope.scaling.attn_factor", 1, gguf.Value.Float)),
	}
	c.KVHeads = p.size("llama.attention.head_count_kv", c.Heads)
	c.HeadLen = p.size("llama.attention.key_length", c.Width/c.Heads)
	c.ropeLen = p.size("llama.rope.dimension_count", c.HeadLen)

	if err := p.unsupported(c); err != nil {
		return Config{}, err
	}

	factor := optional(p, "llama.rope.scale_linear", 0, gguf.Value.Float)
	factor = optional(p, "llama.rope.scaling.factor", factor, gguf.Value.Float)
	switch scaling := optional(p, "llama.rope.scaling.type", "linear", gguf.As[string]); {
	case scaling != "linear" && scaling != "none":
		return Config{}, fmt.Errorf("RoPE scaling of type %q is not supported", scaling)
	case scaling == "linear" && factor > 0:
		c.ropeStep = float32(1 / factor)
	}
	return c, p.err
}

// unsupported names a key with which llama.cpp would compute something that this package does not.
func (p *params) unsupported(c Config) error {
	if n := optional(p, "llama.expert_count", 0, gguf.Value.Int); n > 0 {
		return fmt.Errorf("the model has %d experts (llama.expert_count), which are not supported", n)
	}
	if !optional(p, "llama.attention.causal", true, gguf.As[bool]) {
		return errors.New("llama.attention.causal is false; only causal attention is supported")
	}
	if n := p.size("llama.attention.value_length", c.HeadLen); n != c.HeadLen && p.err == nil {
		return fmt.Errorf("llama.attention.value_length is %d; only values as long as the keys, %d, are supported", n, c.HeadLen)
	}
	return nil
}
