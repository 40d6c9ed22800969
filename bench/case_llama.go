package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/demo/llama"
)

// A passage is so many batches of tokens that a model of random weights takes in, from an empty context.
type passage struct {
	write              func(path string) error
	batchSize, batches int
}

func llama125M(path string) error { return llama.WriteRandom(path, llama.Shape125M(), ggml.TypeQ4_K) }

// tinyLlama has TinyLlama's shape and the types of a Q4_K_M file, in which Q6_K goes to
// the output and, in half of the layers, to the values and the feed-forward's last matrix.
func tinyLlama(path string) error {
	s := llama.Shape{Layers: 22, Width: 2048, FeedForward: 5632, Heads: 32, KVHeads: 4, Vocabulary: 32000}
	finer := map[string]bool{"output": true}
	for layer, eighth := 0, s.Layers/8; layer < s.Layers; layer++ {
		if layer < eighth || layer >= 7*s.Layers/8 || (layer-eighth)%3 == 2 {
			finer[fmt.Sprintf("blk.%d.attn_v", layer)], finer[fmt.Sprintf("blk.%d.ffn_down", layer)] = true, true
		}
	}
	return llama.WriteRandomMix(path, s, func(matrix string) ggml.Type {
		if finer[matrix] {
			return ggml.TypeQ6_K
		}
		return ggml.TypeQ4_K
	})
}

func llamaCase(name, title string, r passage, peers ...string) benchCase {
	return benchCase{
		name: name, title: title, peers: append(peers, llamaCPP), tolerance: quantized,
		setup: r.setup, llamaCPP: r.setupLlamaCPP, work: work{float64(r.batchSize * r.batches), "tokens"},
	}
}

// file writes the model into a new folder, which remove deletes.
func (r passage) file() (path string, remove func() error, err error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return "", nil, err
	}
	path, remove = filepath.Join(dir, "random.gguf"), func() error { return os.RemoveAll(dir) }
	if err := r.write(path); err != nil {
		return "", nil, errors.Join(err, remove())
	}
	return path, remove, nil
}

// setup runs the model of examples/llama. The tokens are fixed, so that all contenders do the same work.
func (r passage) setup(on rig) (workload, error) {
	path, remove, err := r.file()
	if err != nil {
		return workload{}, err
	}
	model, err := llama.Load(path, on.backend, llama.Options{Context: 256})
	text := make([]int32, r.batchSize*r.batches)
	for i := range text {
		text[i] = int32(1000 * uniform(1, i))
	}
	var logits []float32
	return workload{
		run: func() (err error) {
			model.Reset()
			for i := 0; i < len(text) && err == nil; i += r.batchSize {
				logits, err = model.Eval(text[i : i+r.batchSize])
			}
			return err
		},
		check: func() (float64, error) { return norm(logits), nil },
	}, errors.Join(err, remove())
}

// llamaBenchVariable tells a worker where llama-bench is, since the ggml that the worker runs on is not the linked one.
const llamaBenchVariable = "GGML_BENCH_LLAMA_BENCH"

// llamaBench returns the llama-bench that came with the linked ggml or is on the path, or "".
func llamaBench() string {
	beside, _ := exec.LookPath(filepath.Join(filepath.Dir(capi.LibraryPath()), "..", "bin", "llama-bench"))
	onPath, _ := exec.LookPath("llama-bench")
	return cmp.Or(beside, onPath)
}

// setupLlamaCPP has llama-bench time itself. Its first run finds out whether flash attention is faster.
func (r passage) setupLlamaCPP(on rig) (workload, error) {
	path, remove, err := r.file()
	prompt, generated, flash := r.batchSize, 0, "0,1"
	if r.batchSize == 1 {
		prompt, generated = 0, r.batches
	}
	return workload{close: remove, measure: func(runs int) (float64, error) {
		cmd := exec.Command(os.Getenv(llamaBenchVariable), "-m", path, "-o", "json", "-ngl", "0", "-fa", flash, "-t", strconv.Itoa(on.threads),
			"-p", strconv.Itoa(prompt), "-n", strconv.Itoa(generated), "-r", strconv.Itoa(runs))
		out, err := cmd.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			return 0, fmt.Errorf("llama-bench: %w: %s", err, exit.Stderr)
		} else if err != nil {
			return 0, err
		}
		var tests []struct {
			Nanoseconds float64 `json:"avg_ns"`
		}
		if err := json.Unmarshal(out, &tests); err != nil || len(tests) == 0 {
			return 0, fmt.Errorf("llama-bench printed no result, but %q", out)
		}
		least := math.Inf(1)
		for i, test := range tests {
			if test.Nanoseconds < least && len(tests) > 1 {
				flash = strconv.Itoa(i)
			}
			least = min(least, test.Nanoseconds)
		}
		return least / 1e9, nil
	}}, err
}
