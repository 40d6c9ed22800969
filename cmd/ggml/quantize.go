package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
)

// fileTypes holds the types that a file can be converted to, each with the
// number that llama.cpp gives it in general.file_type.
var fileTypes = map[ggml.Type]uint32{
	ggml.TypeF32: 0, ggml.TypeF16: 1, ggml.TypeBF16: 32,
	ggml.TypeQ4_0: 2, ggml.TypeQ4_1: 3, ggml.TypeQ5_0: 8, ggml.TypeQ5_1: 9, ggml.TypeQ8_0: 7,
	ggml.TypeQ2_K: 10, ggml.TypeQ3_K: 11, ggml.TypeQ4_K: 14, ggml.TypeQ5_K: 16, ggml.TypeQ6_K: 18,
	ggml.TypeIQ1_S: 24, ggml.TypeIQ1_M: 31, ggml.TypeIQ2_XXS: 19, ggml.TypeIQ2_XS: 20, ggml.TypeIQ2_S: 28,
	ggml.TypeIQ3_XXS: 23, ggml.TypeIQ3_S: 26, ggml.TypeIQ4_NL: 25, ggml.TypeIQ4_XS: 30,
	ggml.TypeTQ1_0: 36, ggml.TypeTQ2_0: 37, ggml.TypeMXFP4: 38,
}

const (
	// defaultKeep matches the tensors that models add, or multiply element by
	// element, and the routers of expert models.
	defaultKeep = `norm|bias|ffn_gate_inp|position_embd|token_types|ssm_(a|d|conv1d)\b`
	// sliceLen is about how many elements are converted at a time.
	sliceLen = 1 << 20
)

func quantizeCommand() *cobra.Command {
	var typeName, keep, imatrix string
	cmd := &cobra.Command{
		Use:   "quantize IN OUT --type TYPE",
		Short: "Convert the weights of a GGUF file to another type",
		Long: `Convert the matrices of a GGUF file to another type. A matrix whose rows are not
a whole number of the type's blocks is stored as f16. Vectors, integer tensors
and tensors that match --keep are copied. OUT is replaced only when complete.

Types: ` + typeNames(),
		Example: "  ggml quantize model-f16.gguf model-q4_0.gguf --type q4_0",
		Args:    takesFiles(2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var q quantizer
			if q.target, err = parseType(typeName); err != nil {
				return err
			}
			if q.keep, err = regexp.Compile(cmp.Or(keep, "^$")); err != nil {
				return fmt.Errorf("--keep: %w", err)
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
			return q.run(cmd.Context(), args[1], cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	cmd.Flags().StringVarP(&typeName, "type", "t", "", "the type to convert to, such as q4_0 (required)")
	cmd.Flags().StringVar(&keep, "keep", defaultKeep, "copy the tensors whose names match this regular expression")
	cmd.Flags().StringVar(&imatrix, "imatrix", "", "a GGUF file from llama-imatrix, which says which columns matter most")
	return cmd
}

func typeNames() string {
	var names []string
	for t := range fileTypes {
		names = append(names, t.String())
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func parseType(name string) (ggml.Type, error) {
	for t := range fileTypes {
		if strings.EqualFold(t.String(), name) {
			return t, nil
		}
	}
	return 0, fmt.Errorf("--type must be one of: %s", typeNames())
}

type quantizer struct {
	in, imatrix *gguf.File
	target      ggml.Type
	keep        *regexp.Regexp

	progress *progress
	done     int // elements written
}

// choose returns the type that t is to have, and the reason if that is not the target.
func (q *quantizer) choose(t gguf.TensorInfo) (ggml.Type, string) {
	_, isFloat := fileTypes[t.Type]
	switch {
	case len(t.Shape) < 2 || t.Nelements() <= t.Shape[0] || !isFloat && !t.Type.IsQuantized() || q.keep.MatchString(t.Name):
		return t.Type, "copied"
	case t.Shape[0]%q.target.BlckSize() != 0:
		return ggml.TypeF16, fmt.Sprintf("rows do not fit blocks of %d", q.target.BlckSize())
	case ggml.QuantizeRequiresImatrix(q.target) && !q.hasImportance(t):
		return ggml.TypeQ2_K, "not in the importance matrix"
	}
	return q.target, "converted"
}

func (q *quantizer) run(ctx context.Context, path string, stdout, stderr io.Writer) error {
	w := gguf.Writer{Metadata: *q.in.Metadata()}
	if q.target.IsQuantized() {
		w.Metadata.Set("general.quantization_version", gguf.ValueOf[uint32](2))
	}
	w.Metadata.Set("general.file_type", gguf.ValueOf(fileTypes[q.target]))

	var total, before, after, requantized int
	outcomes := map[string]int{}
	for _, t := range q.in.Tensors() {
		to, reason := q.choose(t)
		if err := w.AddFunc(t.Name, to, t.Shape, func(dst io.Writer) error { return q.write(ctx, dst, t, to) }); err != nil {
			return err
		}
		outcomes[fmt.Sprintf("%s (%s)", to, reason)]++
		total, before, after = total+t.Nelements(), before+t.Size, after+t.Nelements()/to.BlckSize()*to.Size()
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
	err := w.WriteFile(path)
	q.progress.finish()
	if err != nil {
		return err
	}
	fmt.Fprintf(stdout, "wrote %s: %s of tensors, from %s\n", path, byteCount(after), byteCount(before))
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		fmt.Fprintf(stdout, "%6d %s\n", outcomes[outcome], outcome)
	}
	return nil
}

// write writes t as type to, some rows at a time.
func (q *quantizer) write(ctx context.Context, dst io.Writer, t gguf.TensorInfo, to ggml.Type) error {
	emit := func(data []byte, elements int, err error) error {
		if err = cmp.Or(err, ctx.Err()); err == nil {
			_, err = dst.Write(data)
			q.done += elements
			q.progress.set(q.done)
		}
		return err
	}
	if to == t.Type {
		data, err := q.in.TensorBytes(t.Name)
		return emit(data, t.Nelements(), err)
	}
	cols, rows := t.Shape[0], t.Shape[1]
	values := make([]float32, min(rows, max(1, sliceLen/cols))*cols)
	for matrix := range t.Nelements() / (cols * rows) {
		opts, err := q.importance(t, matrix)
		if err != nil {
			return err
		}
		for at, end := matrix*cols*rows, (matrix+1)*cols*rows; at < end; at += len(values) {
			slice := values[:min(len(values), end-at)]
			if err := q.in.ReadF32(t.Name, slice, at); err != nil {
				return err
			}
			data, err := ggml.QuantizeChunk(to, slice, len(slice)/cols, cols, opts...)
			if cause, ok := errors.AsType[*ggml.Error](err); ok {
				err = cause.Err // without this file's name and line
			}
			if err := emit(data, len(slice), err); err != nil {
				return err
			}
		}
	}
	return nil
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
