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
	"github.com/ggml/ggml/internal/training"
	"github.com/ggml/ggml/mpi"
	"github.com/ggml/ggml/nn"
)

const (
	dataUsage   = "a CSV `file`, or a folder of MNIST-style IDX files, gzipped or not (default: the built-in digits)"
	deviceUsage = "`name` from \"ggml info\", or auto for a GPU if there is one"
)

// trainJob is a "ggml train" command line.
type trainJob struct {
	data, device, model string
	out, resume, plot   string
	epochs, batchSize   int
	seed                uint64
	table               tableFlags
	mpi                 bool

	world *mpi.World     // nil without --mpi
	team  *training.Team // of world

	given          func(flag string) bool
	stdout, stderr io.Writer
}

func newTrainCommand() *cobra.Command {
	var job trainJob
	cmd := &cobra.Command{
		Use:   "train",
		Short: "Train a model on a table or on images, and report its test score",
		Long: `Train a model on a table or on images, and report its test score.

A CSV file needs --target. A shuffled fifth of its rows is held out for the
test, and what to do with each column is learnt from the rest, and printed.

With no flags it learns 8 x 8 handwritten digits, which are built in. Ctrl-C
stops after the current batch; with --out, --resume carries on from there.`,
		Example: `  ggml train
  ggml train --data penguins.csv --target species --out model.gguf
  ggml train --data fashion-mnist --model cnn --out cnn.gguf --plot curves.png
  ggml train --data fashion-mnist --resume cnn.gguf --epochs 10
  mpiexec -n 4 ggml train --mpi --data fashion-mnist --model cnn --out cnn.gguf`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			job.given, job.stdout, job.stderr = cmd.Flags().Changed, cmd.OutOrStdout(), cmd.ErrOrStderr()
			if job.mpi {
				return job.runOnRanks(cmd.Context())
			}
			return job.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&job.data, "data", "", dataUsage)
	flags.StringVar(&job.model, "model", classifier.MLP, "`kind` of model for images: mlp has one hidden layer, cnn has two convolutions")
	flags.IntVar(&job.epochs, "epochs", 0, "passes through the data, counting resumed ones (default 20, 5 for a folder, or as suits a table)")
	flags.IntVar(&job.batchSize, "batch-size", 0, "samples in each step (default 32, 128 for a folder, or as suits a table)")
	flags.StringVar(&job.device, "device", "auto", deviceUsage)
	flags.Uint64Var(&job.seed, "seed", 1, "seed of the initial weights, the shuffling and a table's test rows")
	flags.StringVar(&job.out, "out", "", "save the model to this GGUF `file` after each epoch, and on Ctrl-C")
	flags.StringVar(&job.resume, "resume", "", "continue from this `file`, and save to it unless --out names another")
	flags.StringVar(&job.plot, "plot", "", "draw the loss and accuracy curves in this .png, .svg or .pdf `file`")
	flags.BoolVar(&job.mpi, "mpi", false, "train as one of the ranks that mpiexec or srun started, which share each batch")
	job.table.register(flags)
	return cmd
}

func (j *trainJob) run(ctx context.Context) error {
	if err := j.complete(); err != nil {
		return err
	}
	if info, err := os.Stat(j.data); j.given("target") || err == nil && !info.IsDir() {
		return j.trainOnTable(ctx)
	}
	if flag := cmp.Or(j.anyGiven(columnFlags...), j.anyGiven("decimal")); flag != "" {
		return fmt.Errorf("--%s is for a table; name one with --data and --target", flag)
	}
	return j.trainOnImages(ctx)
}

// anyGiven returns the first of the flags that is on the command line, or "".
func (j *trainJob) anyGiven(flags ...string) string {
	if i := slices.IndexFunc(flags, j.given); i >= 0 {
		return flags[i]
	}
	return ""
}

// complete fills in the defaults, and refuses now what would otherwise fail after an epoch.
func (j *trainJob) complete() error {
	if (j.given("epochs") && j.epochs < 1) || (j.given("batch-size") && j.batchSize < 1) {
		return errors.New("--epochs and --batch-size must be at least 1")
	}
	j.out = cmp.Or(j.out, j.resume)
	if j.team.Rank() != 0 { // the first alone writes files
		j.out, j.plot = "", ""
	}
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

// A figure is what is shown beside the loss.
type figure struct {
	name   string
	of     func(nn.Metrics) float64
	format func(float64) string
}

var accuracy = figure{"accuracy", func(m nn.Metrics) float64 { return m.Accuracy }, func(v float64) string { return fmt.Sprintf("%.3f", v) }}

// fit calls train with the options that save the model and report on it, with a line for every so many epochs, and plots the history.
func (j *trainJob) fit(ctx context.Context, model *nn.Model, shown figure, samples, every int, train func(...nn.FitOption) (nn.History, error)) error {
	if err := j.team.Agree(ctx, nil); err != nil { // another rank may have failed to get this far
		return err
	}
	if j.resume != "" {
		fmt.Fprintf(j.stdout, "resuming with %d of %d epochs done\n", len(model.History()), j.epochs)
	}
	var bar *progress
	closeBar := func() {
		if bar != nil {
			bar.finish()
			bar = nil
		}
	}
	history, err := train(nn.Checkpoint(j.out), j.distributed(),
		nn.OnBatch(func(p nn.Progress) {
			if bar == nil {
				bar = newProgress(j.stderr, fmt.Sprintf("epoch %d/%d", p.Epoch, p.Epochs), samples)
			}
			bar.set(p.Done)
		}),
		nn.OnEpoch(func(e nn.Epoch) error {
			if closeBar(); e.Number%every != 0 && e.Number != j.epochs {
				return nil
			}
			_, err := fmt.Fprintf(j.stdout, "epoch %*d/%d  loss %.4f  %s %s  test loss %.4f  test %s %s  %v\n",
				len(fmt.Sprint(j.epochs)), e.Number, j.epochs, e.Train.Loss, shown.name, shown.format(shown.of(e.Train)),
				e.Validation.Loss, shown.name, shown.format(shown.of(e.Validation)), e.Duration.Round(time.Millisecond))
			return err
		}))
	closeBar()
	if errors.Is(err, context.Canceled) && j.out != "" {
		fmt.Fprintf(j.stderr, "saved; to continue, add --resume %q to the same command\n", j.out)
	}
	if j.plot != "" && len(history) > 0 {
		err = errors.Join(err, plotHistory(j.plot, history, shown))
	}
	return err
}
