package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/base/terminal"
	"github.com/ggml/ggml/onnx"
)

type onnxBench struct {
	loadFlags
	shapes   []string
	axes     map[string]int
	duration time.Duration
}

func onnxBenchCommand() *cobra.Command {
	var job onnxBench
	cmd := &cobra.Command{
		Use:   "bench MODEL [INPUT]...",
		Short: "Time a model, and show where the time goes",
		Long: "Time a model, and show where the time goes.\n\n" + inputsHelp + `
An input without a file is made up: floats are random, and the rest are 1. Its
dynamic axes are 1 unless --axis or --shape gives them.`,
		Example: "  ggml onnx bench bert.onnx --axis sequence=128\n  ggml onnx bench unet.onnx --shape image=1x3x256x256",
		Args:    takesModel,
		RunE: func(cmd *cobra.Command, args []string) error {
			return job.run(cmd.Context(), args[0], args[1:], cmd.OutOrStdout())
		},
	}
	job.addTo(cmd)
	cmd.Flags().StringArrayVar(&job.shapes, "shape", nil, "an input's shape, as `NAME=1x3x224x224`")
	cmd.Flags().StringToIntVar(&job.axes, "axis", nil, "the length of a named axis in every input, as `NAME=N`")
	cmd.Flags().DurationVar(&job.duration, "time", 2*time.Second, "how long to keep running the model")
	return cmd
}

func (j onnxBench) run(ctx context.Context, path string, args []string, out io.Writer) error {
	if j.duration <= 0 {
		return errors.New("--time must be positive")
	}
	start := time.Now()
	model, err := j.load(path)
	if err != nil {
		return err
	}
	defer model.Free()
	loading := time.Since(start)
	inputs, err := j.inputs(model.Inputs(), args)
	if err != nil {
		return err
	}
	var times []time.Duration
	for start := time.Now(); len(times) < 2 || time.Since(start) < j.duration; {
		before := time.Now()
		if _, err := model.Run(ctx, inputs); err != nil {
			return err
		}
		times = append(times, time.Since(before))
	}
	first, later := times[0], slices.Sorted(slices.Values(times[1:]))
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, input := range model.Inputs() {
		fmt.Fprintf(w, "Input\t%s %v\n", terminal.Printable(input.Name), inputs[input.Name])
	}
	fmt.Fprintf(w, "Load\t%s\nFirst run\t%s\n", milliseconds(loading), milliseconds(first))
	fmt.Fprintf(w, "Later runs\t%s at the median of %d, from %s to %s\n",
		milliseconds(later[len(later)/2]), len(later), milliseconds(later[0]), milliseconds(later[len(later)-1]))
	if err := w.Flush(); err != nil {
		return err
	}
	return printProfile(ctx, model, inputs, out)
}

func printProfile(ctx context.Context, model *onnx.Model, inputs map[string]*onnx.Value, out io.Writer) error {
	timings, err := model.Profile(ctx, inputs)
	if err != nil {
		return err
	}
	var total time.Duration
	for _, t := range timings {
		total += t.Time
	}
	fmt.Fprintf(out, "\nNode by node, and so without fusion: %s\n", milliseconds(total))
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, t := range timings {
		fmt.Fprintf(w, "%5.1f%%\t%12s\t%s\t%s\n", 100*float64(t.Time)/float64(max(total, 1)), milliseconds(t.Time), t.Where, t.Operator)
	}
	return w.Flush()
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.3f ms", d.Seconds()*1000) }

// inputs reads those that have a file, and makes up the others.
func (j onnxBench) inputs(declared []onnx.Info, args []string) (map[string]*onnx.Value, error) {
	files, err := inputFiles(declared, args)
	if err != nil {
		return nil, err
	}
	if err := j.setShapes(declared, files); err != nil {
		return nil, err
	}
	inputs, err := readInputs(files)
	for _, input := range declared {
		if err == nil && inputs[input.Name] == nil {
			inputs[input.Name], err = madeUp(input)
		}
	}
	return inputs, err
}

// setShapes applies --axis and --shape to the declarations.
func (j onnxBench) setShapes(inputs []onnx.Info, files map[string]string) error {
	for name, n := range j.axes {
		if n < 0 || name == "" || !slices.ContainsFunc(inputs, func(input onnx.Info) bool { return slices.Contains(input.Axes, name) }) {
			return fmt.Errorf("--axis %s=%d fits no axis of %q", name, n, inputs)
		}
	}
	for _, input := range inputs {
		for axis, name := range input.Axes {
			if n, ok := j.axes[name]; ok {
				input.Shape[axis] = n
			} else if input.Shape[axis] < 0 {
				input.Shape[axis] = 1
			}
		}
	}
	for _, arg := range j.shapes {
		split := strings.LastIndexByte(arg, '=')
		name := arg[:max(split, 0)]
		i := slices.IndexFunc(inputs, func(input onnx.Info) bool { return input.Name == name || split < 0 && len(inputs) == 1 })
		if i < 0 {
			return fmt.Errorf("--shape %s: %w", arg, noSuchInput(name, inputs))
		}
		if file, ok := files[inputs[i].Name]; ok {
			return fmt.Errorf("--shape %s: the input has the shape of %s", arg, file)
		}
		inputs[i].Shape = []int{}
		for word := range strings.FieldsFuncSeq(arg[split+1:], func(r rune) bool { return strings.ContainsRune("xX×, []()", r) }) {
			n, err := strconv.Atoi(word)
			if err != nil || n < 0 {
				return fmt.Errorf("--shape %s: %q is not a length", arg, word)
			}
			inputs[i].Shape = append(inputs[i].Shape, n)
		}
	}
	return nil
}

// madeUp returns an input of the declared type and shape. Ones are valid tokens, and an open mask.
func madeUp(input onnx.Info) (*onnx.Value, error) {
	if input.Shape == nil {
		return nil, fmt.Errorf("the model declares no shape for input %q; give a file or --shape", input.Name)
	}
	data, err := room.Make[float32](append([]int{1}, input.Shape...)...)
	if err != nil {
		return nil, fmt.Errorf("input %v: %w", input, err)
	}
	t, random := cmp.Or(input.Type, onnx.Float32), rand.New(rand.NewPCG(1, 1))
	floats := slices.Contains([]onnx.Type{onnx.Float32, onnx.Float64, onnx.Float16, onnx.BFloat16}, t)
	for i := range data {
		if data[i] = 1; floats {
			data[i] = random.Float32()
		}
	}
	v, err := onnx.NewValue(data, input.Shape...)
	if err != nil {
		return nil, err
	}
	return v.Convert(t)
}
