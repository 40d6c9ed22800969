package main

import (
	"os"
	"path/filepath"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/demo/llama"
)

// tokens evaluates so many batches of tokens, from an empty context, with the
// model of examples/llama. The tokens are fixed, so that all contenders do the same work.
func tokens(batchSize, batches int) setup {
	return func(r rig) (workload, error) {
		dir, err := os.MkdirTemp("", "bench")
		if err != nil {
			return workload{}, err
		}
		defer os.RemoveAll(dir)
		path := filepath.Join(dir, "random.gguf")
		if err := llama.WriteRandom(path, llama.Shape125M(), ggml.TypeQ4_K); err != nil {
			return workload{}, err
		}
		model, err := llama.Load(path, r.backend, llama.Options{Context: 256})
		text := make([]int32, batchSize*batches)
		for i := range text {
			text[i] = int32(1000 * uniform(1, i))
		}
		var logits []float32
		return workload{
			run: func() (err error) {
				model.Reset()
				for i := 0; i < len(text) && err == nil; i += batchSize {
					logits, err = model.Eval(text[i : i+batchSize])
				}
				return err
			},
			check: func() (float64, error) { return norm(logits), nil },
		}, err
	}
}
