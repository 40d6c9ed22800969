// Command llama continues a prompt with a llama-architecture model from a GGUF
// file, always choosing the likeliest token.
//
//	llama --model stories260K.gguf --prompt "Once upon a time" -n 40
//
// The text goes to standard output and the speed to standard error. The graph,
// the KV cache and the tokenizers are in internal/demo/llama; start at step.go.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/terminal"
	"github.com/ggml/ggml/internal/demo/llama"
)

type settings struct {
	model, prompt, device string
	n, threads            int
	llama.Options
}

func main() {
	var s settings
	flag.StringVar(&s.model, "model", "", "the GGUF `file` to run (required)")
	flag.StringVar(&s.prompt, "prompt", "Once upon a time", "the `text` to continue")
	flag.IntVar(&s.n, "n", 40, "the most tokens to generate")
	flag.StringVar(&s.device, "device", "CPU", "the device's `name`, as \"ggml info\" lists it")
	flag.IntVar(&s.threads, "threads", 0, "CPU threads (default: GOMAXPROCS)")
	flag.IntVar(&s.Context, "context", 0, "tokens that the KV cache holds (default: the model's, up to 4096)")
	flag.BoolVar(&s.CacheF32, "cache-f32", false, "keep the KV cache in F32, not F16")
	flag.Parse()

	err := run(s, flag.Args(), os.Stdout, os.Stderr)
	if err != nil {
		fmt.Fprintln(os.Stderr, "llama:", terminal.Printable(err.Error()))
		os.Exit(1)
	}
}

func run(s settings, extra []string, stdout, stderr io.Writer) error {
	switch {
	case len(extra) > 0:
		return fmt.Errorf("unexpected argument %q; put the prompt in quotes after --prompt", extra[0])
	case s.model == "":
		return errors.New("name a GGUF file with --model; see --help")
	case s.n < 0 || s.threads < 0 || s.Context < 0:
		return errors.New("-n, --threads and --context cannot be negative")
	}
	backend, err := ggml.BackendInitByName(s.device, "")
	if err != nil {
		return err
	}
	defer backend.Free()
	if s.threads > 0 {
		if err := backend.CPUSetNThreads(s.threads); err != nil {
			return err
		}
	}
	model, err := llama.Load(s.model, backend, s.Options)
	if err != nil {
		return err
	}
	defer model.Free()
	return generate(model, s.prompt, s.n, stdout, stderr)
}

func generate(model *llama.Model, prompt string, n int, stdout, stderr io.Writer) error {
	tokens, err := model.Tokenizer.Encode(prompt)
	if err != nil {
		return err
	}
	start := time.Now()
	logits, err := model.Eval(tokens)
	if err != nil {
		return err
	}
	reading := time.Since(start)

	out := &textWriter{w: stdout}
	if err := out.write(prompt); err != nil {
		return err
	}
	evaluated, note := 0, ""
	for start = time.Now(); evaluated < n; evaluated++ {
		if slices.ContainsFunc(logits, func(x float32) bool { return math.IsNaN(float64(x)) }) {
			return errors.New("the model gives NaN: its weights are damaged")
		}
		next := llama.Greedy(logits)
		if model.Tokenizer.Ends(next) {
			break
		}
		if err := out.write(model.Tokenizer.Decode(next)); err != nil {
			return err
		}
		if model.Room() == 0 {
			note = "; the context is full, see --context"
			break
		}
		if logits, err = model.Eval([]int32{next}); err != nil {
			return err
		}
	}
	writing := time.Since(start)
	if err := out.write("\n"); err != nil {
		return err
	}
	fmt.Fprintf(stderr, "prompt: %d tokens, %.0f a second; generation: %d tokens, %.0f a second%s\n",
		len(tokens), float64(len(tokens))/reading.Seconds(), evaluated, float64(evaluated)/max(writing, 1).Seconds(), note)
	return nil
}

// A textWriter spells out the controls with which a model could command a
// terminal. A token may hold part of a character, which waits for the rest.
type textWriter struct {
	w       io.Writer
	waiting string
}

func (t *textWriter) write(text string) error {
	text = t.waiting + text
	whole := 0
	for utf8.FullRuneInString(text[whole:]) {
		_, size := utf8.DecodeRuneInString(text[whole:])
		whole += size
	}
	t.waiting = text[whole:]
	_, err := io.WriteString(t.w, terminal.Printable(text[:whole]))
	return err
}
