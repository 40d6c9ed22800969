package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/ggml/ggml/internal/demo/llama"
)

// greedyList is what llama.cpp generated with one model and its quantized copies.
type greedyList struct {
	Model string
	Cases []generation
}

type generation struct {
	Prompt    string
	PromptIDs []int32   `json:"prompt_ids"`
	IDs       []int32   `json:"greedy_ids"`
	Text      string    `json:"greedy_text"`
	Logits    []float64 `json:"first_step_logits"`
	// Rounding is how far llama.cpp's own logits are from exact arithmetic.
	Rounding  float64               `json:"max_logit_diff_from_float64"`
	Quantized map[string]generation // by file
}

func (g greedyList) byModel() map[string][]generation {
	models := map[string][]generation{}
	for _, c := range g.Cases {
		models[g.Model] = append(models[g.Model], c)
		for name, q := range c.Quantized {
			q.Prompt, q.PromptIDs = c.Prompt, c.PromptIDs
			models[name] = append(models[name], q)
		}
	}
	return models
}

func (run *runner) checkGenerations(path string, cases []generation) error {
	if len(cases) == 0 {
		return nil
	}
	backend, err := run.newCPU()
	if err != nil {
		return err
	}
	defer backend.Free()
	model, err := llama.Load(path, backend, llama.Options{CacheF32: true})
	if err != nil {
		return err
	}
	defer model.Free()
	for _, c := range cases {
		model.Reset()
		if err := c.check(model); err != nil {
			return fmt.Errorf("prompt %q: %w", c.Prompt, err)
		}
	}
	return nil
}

func (want generation) check(model *llama.Model) error {
	prompt, err := model.Tokenizer.Encode(want.Prompt)
	if err != nil {
		return err
	}
	if !slices.Equal(prompt, want.PromptIDs) {
		return fmt.Errorf("got the prompt ids %v, want %v", prompt, want.PromptIDs)
	}
	logits, err := model.Eval(prompt)
	if err != nil {
		return err
	}
	if len(logits) < len(want.Logits) {
		return fmt.Errorf("got %d logits, want %d", len(logits), len(want.Logits))
	}
	// Either side may be that far from the exact value.
	tolerance := max(2*want.Rounding, 1e-4)
	for i, w := range want.Logits {
		if !(math.Abs(float64(logits[i])-w) <= tolerance) {
			return fmt.Errorf("logit %d is %v, want %v within %v", i, logits[i], w, tolerance)
		}
	}
	for i, id := range want.IDs {
		if got := llama.Greedy(logits); got != id {
			return fmt.Errorf("token %d is %d, want %d", i, got, id)
		}
		if logits, err = model.Eval([]int32{id}); err != nil {
			return err
		}
	}
	return sameText(model.Tokenizer.Decode(want.IDs...), want.Text)
}
