package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ggml/ggml/onnx"
)

func onnxCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "onnx",
		Short: "Describe, run and time ONNX models",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(onnxInfoCommand(), onnxRunCommand(), onnxBenchCommand())
	return cmd
}

func onnxInfoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "info MODEL",
		Short: "List a model's inputs, outputs, opsets and operators, and what is unsupported",
		Args:  takesFiles(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			summary, err := onnx.Inspect(args[0])
			if err == nil {
				fmt.Fprint(cmd.OutOrStdout(), summary)
			}
			return err
		},
	}
}

// loadFlags are the flags that say how a model is loaded.
type loadFlags struct {
	device, weights string
	threads         int
}

func (f *loadFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.device, "device", "auto", deviceUsage)
	cmd.Flags().IntVar(&f.threads, "threads", 0, "CPU threads (default: all)")
	cmd.Flags().StringVar(&f.weights, "weights", "", "convert the large matrices to this `type`, such as f16 or q8_0")
}

func (f loadFlags) load(path string) (*onnx.Model, error) {
	opts := []onnx.Option{onnx.Device(f.device)}
	if f.threads != 0 {
		opts = append(opts, onnx.Threads(f.threads))
	}
	if f.weights != "" {
		t, err := parseType(f.weights)
		if err != nil {
			return nil, fmt.Errorf("--weights must be one of: %s", typeNames())
		}
		opts = append(opts, onnx.Weights(t))
	}
	return onnx.Load(path, opts...)
}

const inputsHelp = `An INPUT is a NumPy .npy file or a serialized TensorProto (.pb). Write NAME=FILE
to say which input it is; the other files go to the remaining inputs in order.`

// takesModel accepts a model and any number of inputs.
func takesModel(cmd *cobra.Command, args []string) error {
	return takesFiles(1)(cmd, args[:min(len(args), 1)])
}

// inputFiles returns the file for each input that the arguments give.
func inputFiles(inputs []onnx.Info, args []string) (map[string]string, error) {
	files := map[string]string{}
	var unnamed []string
	for _, arg := range args {
		i := slices.IndexFunc(inputs, func(input onnx.Info) bool { return strings.HasPrefix(arg, input.Name+"=") })
		if i >= 0 {
			name := inputs[i].Name
			if _, twice := files[name]; twice {
				return nil, fmt.Errorf("input %q is given twice", name)
			}
			files[name] = arg[len(name)+1:]
			continue
		}
		if name, _, named := strings.Cut(arg, "="); named {
			if _, err := os.Stat(arg); err != nil {
				return nil, noSuchInput(name, inputs)
			}
		}
		unnamed = append(unnamed, arg)
	}
	for _, input := range inputs {
		if _, given := files[input.Name]; !given && len(unnamed) > 0 {
			files[input.Name], unnamed = unnamed[0], unnamed[1:]
		}
	}
	if len(unnamed) > 0 {
		return nil, fmt.Errorf("the model has no input left for %s", unnamed[0])
	}
	return files, nil
}

func noSuchInput(name string, inputs []onnx.Info) error {
	return fmt.Errorf("the model has no input %q, only %q", name, inputs)
}

func readInputs(files map[string]string) (map[string]*onnx.Value, error) {
	inputs := map[string]*onnx.Value{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		v, err := readValue(files[name])
		if err != nil {
			return nil, err
		}
		inputs[name] = v
	}
	return inputs, nil
}
