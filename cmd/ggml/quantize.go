package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/base/terminal"
	"github.com/ggml/ggml/internal/training"
)

// sliceLen is about how many elements are converted at a time.
const sliceLen = 1 << 20

// shardName matches the names that llama-gguf-split gives.
var shardName = regexp.MustCompile(`-\d{5}-of-\d{5}\.gguf$`)

func quantizeCommand() *cobra.Command {
	var q quantizer
	var typeName, keep, imatrix string
	cmd := &cobra.Command{
		Use:   "quantize IN OUT --type TYPE",
		Short: "Convert the weights of a GGUF file to another type",
		Long: `Convert the matrices of a GGUF file to another type. In a model for llama.cpp
those are the ones that "llama-quantize --pure" converts. Where rows are not a
whole number of the type's blocks, the nearest type that fits is taken. A split
model becomes one file, and a checkpoint of "ggml train" loses its optimizer's
state. OUT is replaced only when complete.

Types: ` + typeNames(),
		Example: "  ggml quantize model-f16.gguf model-q4_0.gguf --type q4_0",
		Args:    takesFiles(2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if q.target, err = parseType(typeName); err != nil {
				return err
			}
			if err := checkQuantizedPath(args[1], imatrix); err != nil {
				return err
			}
			if imatrix != "" {
				if q.imatrix, err = gguf.Load(imatrix); err != nil {
					return fmt.Errorf("--imatrix: %w", err)
				}
				defer q.imatrix.Close()
			} else if ggml.QuantizeRequiresImatrix(q.target) {
				return fmt.Errorf("%s needs an importance matrix; give one with --imatrix", q.target)
			}
			if q.in, err = gguf.Load(args[0]); err != nil {
				return err
			}
			defer q.in.Close()
			q.forLlamaCpp, q.keepGiven = isForLlamaCpp(q.in.Metadata()), cmd.Flags().Changed("keep")
			if !q.keepGiven && !q.forLlamaCpp {
				keep = otherKeeps
			}
			if q.keep, err = regexp.Compile(cmp.Or(keep, "^$")); err != nil {
				return fmt.Errorf("--keep: %w", err)
			}
			return q.run(cmd.Context(), args[1], cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	cmd.Flags().StringVarP(&typeName, "type", "t", "", "the type to convert to, such as q4_0 (required)")
	cmd.Flags().StringVar(&keep, "keep", "", "copy the tensors whose names match this regular `expression` (default: norms, biases and the like)")
	cmd.Flags().StringVar(&imatrix, "imatrix", "", "a GGUF `file` from llama-imatrix, which says which columns matter most")
	return cmd
}

func checkQuantizedPath(path, imatrix string) error {
	if path == "" || shardName.MatchString(path) {
		return fmt.Errorf("cannot write %q: OUT is one whole model, so give it a name that is not a shard's", path)
	}
	return checkOutputs([]fileArg{{"OUT", path}}, fileArg{"--imatrix", imatrix})
}

type quantizer struct {
	in, imatrix  *gguf.File
	target       ggml.Type
	forLlamaCpp  bool
	keep         *regexp.Regexp
	keepGiven    bool
	isCheckpoint bool

	progress *progress
	done     int // elements written
}

// metadata returns that of the output.
func (q *quantizer) metadata() (*gguf.Metadata, error) {
	meta := q.in.Metadata()
	if kind, _ := gguf.Get[string](meta, "general.type"); kind == "imatrix" {
		return nil, errors.New("the file is an importance matrix (general.type), not a model; give it as --imatrix")
	}
	architecture, _ := gguf.Get[string](meta, "general.architecture") // a file may have none
	q.isCheckpoint = architecture == "nn" || architecture == "ag"
	if q.target.IsQuantized() {
		meta.Set("general.quantization_version", gguf.ValueOf[uint32](2))
	}
	meta.Set("general.file_type", gguf.ValueOf(fileTypes[q.target].number))
	return meta, nil
}

// drops reports whether t is the state of an optimizer, which would mislead it once the weights are rounded.
func (q *quantizer) drops(t gguf.TensorInfo) bool {
	return q.isCheckpoint && q.target != ggml.TypeF32 && training.IsOptimizerState(t.Name)
}

func (q *quantizer) run(ctx context.Context, path string, stdout, stderr io.Writer) error {
	meta, err := q.metadata()
	if err != nil {
		return err
	}
	w := gguf.Writer{Metadata: *meta}
	var total, before, after, requantized int
	outcomes := map[string]int{}
	for _, t := range q.in.Tensors() {
		if before += t.Size; q.drops(t) {
			outcomes["left out (the optimizer's state; training cannot resume from this file)"]++
			continue
		}
		to, reason := q.choose(t)
		if err := w.AddFunc(t.Name, to, t.Shape, func(dst io.Writer) error { return q.write(ctx, dst, t, to) }); err != nil {
			return err
		}
		outcomes[fmt.Sprintf("%s (%s)", to, reason)]++
		total, after = total+t.Nelements(), after+t.Nelements()/to.BlckSize()*to.Size()
		if t.Type.IsQuantized() && to.IsQuantized() && to != t.Type {
			requantized++
		}
	}
	if total == 0 {
		return errors.New("the file has no weights to convert")
	}
	if q.imatrix != nil && !slices.ContainsFunc(q.in.Tensors(), q.hasImportance) {
		return errors.New("--imatrix: the file has no entry for any tensor of this model")
	}
	if requantized > 0 {
		fmt.Fprintf(stderr, "warning: %d tensors are already quantized; converting from f16 or f32 loses less\n", requantized)
	}
	q.progress = newProgress(stderr, "quantizing", total)
	err = w.WriteFile(path)
	q.progress.finish()
	if err != nil {
		return err
	}
	fmt.Fprintf(stdout, "wrote %s: %s of tensors, from %s\n", terminal.Printable(path), byteCount(after), byteCount(before))
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		fmt.Fprintf(stdout, "%6d %s\n", outcomes[outcome], outcome)
	}
	return nil
}

// write writes t as type to.
func (q *quantizer) write(ctx context.Context, dst io.Writer, t gguf.TensorInfo, to ggml.Type) error {
	if to == t.Type {
		return q.copy(ctx, dst, t)
	}
	return q.eachSlice(ctx, t, to, func(values []float32, matrix int) error {
		opts, err := q.importance(t, matrix)
		if err != nil {
			return err
		}
		data, err := ggml.QuantizeChunk(to, values, len(values)/t.Shape[0], t.Shape[0], opts...)
		if cause, ok := errors.AsType[*ggml.Error](err); ok {
			return cause.Err // without this file's name and line
		}
		_, err = dst.Write(data)
		return err
	})
}

// copy checks t too, unless the user asked for it as it is.
func (q *quantizer) copy(ctx context.Context, dst io.Writer, t gguf.TensorInfo) error {
	if !holdsWeights(t) || q.keepGiven && q.keep.MatchString(t.Name) {
		q.done += t.Nelements()
	} else if err := q.eachSlice(ctx, t, t.Type, func([]float32, int) error { return nil }); err != nil {
		return err
	}
	data, err := q.in.TensorBytes(t.Name)
	if err = cmp.Or(err, ctx.Err()); err == nil {
		_, err = dst.Write(data)
	}
	return err
}

// eachSlice passes t to use, some rows of one of its matrices at a time, unless it has a value that type to cannot hold.
func (q *quantizer) eachSlice(ctx context.Context, t gguf.TensorInfo, to ggml.Type, use func(values []float32, matrix int) error) error {
	if t.Nelements() == 0 {
		return nil
	}
	shape := append(slices.Clone(t.Shape), 1, 1)
	cols, size := shape[0], shape[0]*shape[1]
	buffer, err := room.Make[float32](min(shape[1], max(1, sliceLen/cols)), cols)
	if err != nil {
		return err
	}
	for at := 0; at < t.Nelements(); {
		values := buffer[:min(len(buffer), size-at%size)]
		if err := cmp.Or(ctx.Err(), q.in.ReadF32(t.Name, values, at)); err != nil {
			return err
		}
		limit := overflowsAt(to)
		if i := slices.IndexFunc(values, func(v float32) bool { return !(math.Abs(float64(v)) < limit) }); i >= 0 {
			return fmt.Errorf("element %d is %g, which cannot be stored as a weight of type %s", at+i, values[i], to)
		}
		if err := use(values, at/size); err != nil {
			return err
		}
		at, q.done = at+len(values), q.done+len(values)
		q.progress.set(q.done)
	}
	return nil
}

// overflowsAt returns the least magnitude that rounds to infinity. Block formats check their own scales.
func overflowsAt(t ggml.Type) float64 {
	switch t {
	case ggml.TypeF16:
		return 0x1.ffep15
	case ggml.TypeBF16:
		return 0x1.ffp127
	}
	return math.Inf(1)
}

// llama-imatrix stores two tensors for each weight: the squared inputs of each
// column, summed over the tokens, and the number of those tokens.
const importanceSuffix, countSuffix = ".in_sum2", ".counts"

func (q *quantizer) hasImportance(t gguf.TensorInfo) bool {
	_, err := q.imatrix.TensorInfo(t.Name + importanceSuffix)
	return err == nil
}

// importance returns the option that weighs the columns of one of t's matrices, if there is one.
func (q *quantizer) importance(t gguf.TensorInfo, matrix int) ([]ggml.QuantizeOption, error) {
	weights, count := make([]float32, t.Shape[0]), make([]float32, 1)
	info, err := q.imatrix.TensorInfo(t.Name + importanceSuffix)
	if errors.Is(err, gguf.ErrNotFound) {
		return nil, nil
	}
	if info.Nelements() != t.Nelements()/t.Shape[1] {
		return nil, fmt.Errorf("its importance matrix has shape %v, which belongs to another model", info.Shape)
	}
	err = cmp.Or(q.imatrix.ReadF32(info.Name, weights, matrix*len(weights)), q.imatrix.ReadF32(t.Name+countSuffix, count, matrix))
	for i := range weights {
		if weights[i] /= count[0]; count[0] == 0 {
			weights[i] = 1 // an expert that no token reached
		}
	}
	return []ggml.QuantizeOption{ggml.ImportanceMatrix(weights)}, err
}
