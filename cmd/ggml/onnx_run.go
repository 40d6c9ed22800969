package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/ggml/ggml/internal/base/terminal"
	"github.com/ggml/ggml/onnx"
)

// shownElements is how many elements of an output are printed.
const shownElements = 8

var valueWriters = map[string]func(path string, v *onnx.Value) error{"npy": writeNumPy, "pb": onnx.WriteValue}

type onnxRun struct {
	loadFlags
	folder, format string
}

func onnxRunCommand() *cobra.Command {
	var job onnxRun
	cmd := &cobra.Command{
		Use:   "run MODEL [INPUT]...",
		Short: "Run a model on tensors from files",
		Long: "Run a model, print the start of each output, and save them all with --output.\n\n" + inputsHelp +
			"\nIn a .npy file, an output of 16-bit floats is saved as float32.",
		Example: "  ggml onnx run bert.onnx input_ids=ids.npy attention_mask=mask.npy --output results",
		Args:    takesModel,
		RunE: func(cmd *cobra.Command, args []string) error {
			return job.run(cmd.Context(), args[0], args[1:], cmd.OutOrStdout())
		},
	}
	job.addTo(cmd)
	cmd.Flags().StringVarP(&job.folder, "output", "o", "", "the `folder` in which each output is saved under its name")
	cmd.Flags().StringVar(&job.format, "format", "npy", "npy or pb, for the saved outputs")
	return cmd
}

func (j onnxRun) run(ctx context.Context, path string, args []string, out io.Writer) error {
	if valueWriters[j.format] == nil {
		return fmt.Errorf("--format is npy or pb, not %q", j.format)
	}
	model, err := j.load(path)
	if err != nil {
		return err
	}
	defer model.Free()
	files, err := inputFiles(model.Inputs(), args)
	if err != nil {
		return err
	}
	inputs, err := readInputs(files)
	if err != nil {
		return err
	}
	saved, err := j.outputFiles(model.Outputs(), path, files)
	if err != nil {
		return err
	}
	outputs, err := model.Run(ctx, inputs)
	if err != nil {
		return err
	}
	for i, output := range model.Outputs() {
		v := outputs[output.Name]
		start, err := firstElements(v)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s %v: %s\n", terminal.Printable(output.Name), v, start)
		if saved != nil {
			if err := valueWriters[j.format](saved[i].path, v); err != nil {
				return err
			}
			fmt.Fprintf(out, "  saved as %s\n", saved[i].path)
		}
	}
	return nil
}

// outputFiles names a file for each output, and checks that it can be written. There are none without --output.
func (j onnxRun) outputFiles(outputs []onnx.Info, model string, inputs map[string]string) ([]fileArg, error) {
	if j.folder == "" {
		return nil, nil
	}
	if err := os.MkdirAll(j.folder, 0o777); err != nil {
		return nil, err
	}
	var files []fileArg
	taken := map[string]bool{}
	for _, output := range outputs {
		stem := plainFileName(output.Name)
		name := stem
		for n := 2; taken[strings.ToLower(name)]; n++ {
			name = fmt.Sprint(stem, "_", n)
		}
		taken[strings.ToLower(name)] = true
		files = append(files, fileArg{"an output", filepath.Join(j.folder, name+"."+j.format)})
	}
	read := []fileArg{{"the model", model}}
	for _, path := range inputs {
		read = append(read, fileArg{"an input", path})
	}
	return files, checkOutputs(files, read...)
}

// plainFileName makes a file's name of an output's, which exporters fill with slashes and colons.
func plainFileName(name string) string {
	const longest = 200
	plain := strings.Trim(strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, name), "._-")
	return cmp.Or(strings.ToValidUTF8(plain[:min(len(plain), longest)], ""), "output")
}

func firstElements(v *onnx.Value) (string, error) {
	switch v.Type() {
	case onnx.Float32, onnx.Float16, onnx.BFloat16:
		return firstAs[float32](v)
	case onnx.Float64:
		return firstAs[float64](v)
	case onnx.Bool:
		return firstAs[bool](v)
	case onnx.Uint64:
		return firstAs[uint64](v)
	}
	return firstAs[int64](v)
}

func firstAs[T onnx.Element](v *onnx.Value) (string, error) {
	data, err := onnx.Data[T](v)
	text := strings.Trim(fmt.Sprint(data[:min(len(data), shownElements)]), "[]")
	if len(data) > shownElements {
		text += " ..."
	}
	return text, err
}
