package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml/internal/base/terminal"
	"github.com/ggml/ggml/internal/demo/dataset"
	"github.com/ggml/ggml/internal/demo/picture"
	"github.com/ggml/ggml/internal/tabular"
	"github.com/ggml/ggml/nn"
)

// predictJob is a "ggml predict" command line.
type predictJob struct {
	data, device, decimal string
	invert                bool
	stdout                io.Writer
}

func newPredictCommand() *cobra.Command {
	var job predictJob
	cmd := &cobra.Command{
		Use:   "predict MODEL [FILE...]",
		Short: "Predict for a table or for images, with a model from \"ggml train --out\"",
		Long: `Predict for a table or for images, with a model from "ggml train --out".

For a model of a table, each FILE is a CSV file whose columns are matched by
name. The output is CSV too: a header, then for each row its class and that
class's probability, or its number.

For a model of images, each FILE is a PNG or JPEG picture, which is made grey
and scaled to the model's size, or an IDX file of images. With no FILE, it
classifies the test images of --data and ends with their accuracy. Each line has
an image's name, its class and that class's probability, separated by tabs.`,
		Example: `  ggml predict model.gguf new.csv > answers.csv
  ggml predict digits.gguf --invert seven.png
  ggml predict cnn.gguf --data fashion-mnist`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New(`name a model, which "ggml train --out FILE" makes`)
			}
			job.stdout = cmd.OutOrStdout()
			return job.run(cmd.Context(), args[0], args[1:])
		},
	}
	cmd.Flags().StringVar(&job.data, "data", "", dataUsage)
	cmd.Flags().StringVar(&job.device, "device", "auto", deviceUsage)
	cmd.Flags().BoolVar(&job.invert, "invert", false, "the pictures are dark on light; the data sets are light on dark")
	cmd.Flags().StringVar(&job.decimal, "decimal", "", decimalUsage)
	return cmd
}

func (j *predictJob) run(ctx context.Context, path string, files []string) error {
	if j.data != "" && len(files) > 0 {
		return errors.New("give files or --data, not both")
	}
	model, err := nn.LoadModel(path, nn.Device(j.device))
	if err != nil {
		return err
	}
	defer model.Free()
	if tabular.Holds(model) {
		table, err := tabular.Open(model)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return j.predictTable(ctx, table, files)
	}
	if j.decimal != "" {
		return errors.New("--decimal is for a table, and this model is of images")
	}
	if len(files) == 0 {
		return j.test(ctx, model, path)
	}

	width, height, _, err := imageShape(model, path)
	if err != nil {
		return err
	}
	for _, file := range files {
		images, err := picture.Read(file, width, height, j.invert)
		if err != nil {
			return err
		}
		if err := j.classify(ctx, model, file, images); err != nil {
			return err
		}
	}
	return nil
}

func (j *predictJob) test(ctx context.Context, model *nn.Model, path string) error {
	data, err := dataset.Load(j.data)
	if err != nil {
		return err
	}
	if err := checkFits(model, path, data); err != nil {
		return err
	}
	if err := j.classify(ctx, model, "test", data.Test); err != nil {
		return err
	}
	return reportAccuracy(ctx, j.stdout, model, data.Test)
}

func (j *predictJob) classify(ctx context.Context, model *nn.Model, name string, images dataset.Images) error {
	probabilities, err := model.Predict(ctx, nn.Values(images.Pixels))
	if err != nil {
		return err
	}
	name = terminal.Name(name)
	for i := range images.Len() {
		label, row := name, probabilities.RawRowView(i)
		if images.Len() > 1 {
			label = fmt.Sprintf("%s:%d", name, i)
		}
		class := floats.MaxIdx(row)
		if _, err := fmt.Fprintf(j.stdout, "%s\t%d\t%.3f\n", label, class, row[class]); err != nil {
			return err
		}
	}
	return nil
}

func reportAccuracy(ctx context.Context, w io.Writer, model *nn.Model, test dataset.Images) error {
	metrics, err := model.Evaluate(ctx, nn.Values(test.Pixels), nn.Labels(test.Labels))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "test accuracy %.3f\n", metrics.Accuracy)
	return err
}

// imageShape returns what a classifier of grey images takes and gives.
func imageShape(model *nn.Model, path string) (width, height, classes int, err error) {
	in, out, err := model.Shapes()
	if err != nil {
		return 0, 0, 0, err
	}
	if len(in) != 1 || len(in[0]) != 3 || in[0][2] != 1 || len(out) != 1 || len(out[0]) != 1 {
		return 0, 0, 0, fmt.Errorf("%s is not a classifier of grey images: it maps %v to %v", path, in, out)
	}
	return in[0][1], in[0][0], out[0][0], nil
}

func checkFits(model *nn.Model, path string, data *dataset.Dataset) error {
	width, height, classes, err := imageShape(model, path)
	if err == nil && (width != data.Test.Width || height != data.Test.Height || classes < data.Classes()) {
		err = fmt.Errorf("%s takes images of %d x %d in %d classes, but the data has %d x %d in %d; give the --data it was trained on",
			path, width, height, classes, data.Test.Width, data.Test.Height, data.Classes())
	}
	return err
}
