package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ggml/ggml/internal/demo/classifier"
	"github.com/ggml/ggml/internal/demo/dataset"
	"github.com/ggml/ggml/nn"
)

const (
	dataUsage   = "`folder` of MNIST-style IDX files, gzipped or not (default: the built-in digits)"
	deviceUsage = "`name` from \"ggml info\", or auto for a GPU if there is one"
)

// trainJob is a "ggml train" command line.
type trainJob struct {
	data, device, model string
	out, resume, plot   string
	epochs, batchSize   int
	seed                uint64

	given          func(flag string) bool
	stdout, stderr io.Writer
}

func newTrainCommand() *cobra.Command {
	var job trainJob
	cmd := &cobra.Command{
		Use:   "train",
		Short: "Train an image classifier and report its test accuracy",
		Long: `Train an image classifier and report its test accuracy.

With no flags it learns 8 x 8 handwritten digits, which are built in. Ctrl-C
stops after the current batch; with --out, --resume carries on from there.`,
		Example: `  ggml train
  ggml train --data fashion-mnist --model cnn --out cnn.gguf --plot curves.png
  ggml train --data fashion-mnist --resume cnn.gguf --epochs 10`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			job.given, job.stdout, job.stderr = cmd.Flags().Changed, cmd.OutOrStdout(), cmd.ErrOrStderr()
			return job.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&job.data, "data", "", dataUsage)
	flags.StringVar(&job.model, "model", classifier.MLP, "`kind` of model: mlp has one hidden layer, cnn has two convolutions")
	flags.IntVar(&job.epochs, "epochs", 0, "passes through the data, counting resumed ones (default 20, or 5 with --data)")
	flags.IntVar(&job.batchSize, "batch-size", 0, "images in each step (default 32, or 128 with --data)")
	flags.StringVar(&job.device, "device", "auto", deviceUsage)
	flags.Uint64Var(&job.seed, "seed", 1, "seed of the initial weights and the shuffling")
	flags.StringVar(&job.out, "out", "", "save the model to this GGUF `file` after each epoch, and on Ctrl-C")
	flags.StringVar(&job.resume, "resume", "", "continue from this `file`, and save to it unless --out names another")
	flags.StringVar(&job.plot, "plot", "", "draw the loss and accuracy curves in this .png, .svg or .pdf `file`")
	return cmd
}

func (j *trainJob) run(ctx context.Context) error {
	if err := j.complete(); err != nil {
		return err
	}
	data, err := dataset.Load(j.data)
	if err != nil {
		return err
	}
	model, err := j.openModel(data)
	if err != nil {
		return err
	}
	defer model.Free()

	if data.Credit != "" {
		fmt.Fprintln(j.stdout, "data:", data.Credit)
	}
	fmt.Fprintf(j.stdout, "training on %s: %d images of %d x %d in %d classes, and %d more to test\n",
		model.Device().Name(), data.Train.Len(), data.Train.Width, data.Train.Height, data.Classes(), data.Test.Len())
	if j.resume != "" {
		fmt.Fprintf(j.stdout, "resuming with %d of %d epochs done\n", len(model.History()), j.epochs)
	}

	history, err := j.fit(ctx, model, data)
	if errors.Is(err, context.Canceled) && j.out != "" {
		fmt.Fprintf(j.stderr, "saved; to continue, add --resume %q to the same command\n", j.out)
	}
	if j.plot != "" && len(history) > 0 {
		err = errors.Join(err, plotHistory(j.plot, history))
	}
	if err != nil {
		return err
	}
	return reportAccuracy(ctx, j.stdout, model, data.Test)
}

// complete fills in the defaults, and refuses now what would otherwise fail after an epoch.
func (j *trainJob) complete() error {
	if (j.given("epochs") && j.epochs < 1) || (j.given("batch-size") && j.batchSize < 1) {
		return errors.New("--epochs and --batch-size must be at least 1")
	}
	epochs, batchSize := 20, 32
	if j.data != "" {
		epochs, batchSize = 5, 128
	}
	j.epochs, j.batchSize, j.out = cmp.Or(j.epochs, epochs), cmp.Or(j.batchSize, batchSize), cmp.Or(j.out, j.resume)

	if j.plot != "" {
		if _, err := newCanvas(j.plot); err != nil {
			return err
		}
	}
	if err := checkOutputs([]fileArg{{"--plot", j.plot}}, fileArg{"--resume", j.resume}); err != nil {
		return err
	}
	return checkOutputs([]fileArg{{"--out", j.out}, {"--plot", j.plot}}, j.dataFiles()...)
}

// dataFiles returns the files that --data may read.
func (j *trainJob) dataFiles() []fileArg {
	files := []fileArg{{"--data", j.data}}
	entries, _ := os.ReadDir(j.data) // loading says what is wrong with it
	for _, entry := range entries {
		if strings.Contains(strings.ToLower(entry.Name()), "-ubyte") {
			files = append(files, fileArg{"a file of --data", filepath.Join(j.data, entry.Name())})
		}
	}
	return files
}

func (j *trainJob) openModel(data *dataset.Dataset) (*nn.Model, error) {
	fresh, err := classifier.New(j.model, data.Train.Width, data.Train.Height, data.Classes())
	if err != nil {
		return nil, err
	}
	opts := []nn.CompileOption{nn.Device(j.device)}
	if j.resume == "" || j.given("seed") {
		opts = append(opts, nn.Seed(j.seed))
	}
	if j.resume == "" {
		return fresh, fresh.Compile(opts...)
	}

	saved, err := nn.LoadModel(j.resume, opts...)
	if err != nil {
		return nil, err
	}
	err = checkFits(saved, j.resume, data)
	if err == nil && j.given("model") && !slices.Equal(layerKinds(saved), layerKinds(fresh)) {
		err = fmt.Errorf("%s holds another architecture than --model %s; leave --model out to resume it", j.resume, j.model)
	}
	if err != nil {
		saved.Free()
		return nil, err
	}
	return saved, nil
}

func layerKinds(m *nn.Model) (kinds []string) {
	layers, _ := m.Layers() // a model that has none matches no other
	for _, l := range layers {
		kinds = append(kinds, l.Kind)
	}
	return kinds
}

func (j *trainJob) fit(ctx context.Context, model *nn.Model, data *dataset.Dataset) (nn.History, error) {
	var bar *progress
	closeBar := func() {
		if bar != nil {
			bar.finish()
			bar = nil
		}
	}
	defer closeBar()

	return model.Fit(ctx, nn.Values(data.Train.Pixels), nn.Labels(data.Train.Labels),
		nn.Epochs(j.epochs), nn.BatchSize(j.batchSize), nn.Resume(), nn.Checkpoint(j.out),
		nn.ValidationData(nn.Values(data.Test.Pixels), nn.Labels(data.Test.Labels)),
		nn.OnBatch(func(p nn.Progress) {
			if bar == nil {
				bar = newProgress(j.stderr, fmt.Sprintf("epoch %d/%d", p.Epoch, p.Epochs), p.Samples)
			}
			bar.set(p.Done)
		}),
		nn.OnEpoch(func(e nn.Epoch) error {
			closeBar()
			_, err := fmt.Fprintf(j.stdout, "epoch %*d/%d  loss %.4f  accuracy %.3f  test loss %.4f  test accuracy %.3f  %v\n",
				len(fmt.Sprint(j.epochs)), e.Number, j.epochs, e.Train.Loss, e.Train.Accuracy,
				e.Validation.Loss, e.Validation.Accuracy, e.Duration.Round(time.Millisecond))
			return err
		}))
}
