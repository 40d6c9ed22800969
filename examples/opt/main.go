// Command opt trains a classifier with one hidden layer through ggml.Opt and a
// scheduler: a static graph, as a ggmlR script would train it.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/signal"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/demo/dataset"
)

const hidden = 512

type settings struct {
	data, device string
	epochs       int
	seed         uint64
}

func main() {
	var s settings
	flag.StringVar(&s.data, "data", "", "`folder` of MNIST-style IDX files (default: the embedded digits)")
	flag.StringVar(&s.device, "device", "cpu", "`name` from \"ggml info\", or auto for a GPU if there is one")
	flag.IntVar(&s.epochs, "epochs", 30, "passes over the training data")
	flag.Uint64Var(&s.seed, "seed", 1, "seed of the first weights and of the order of the data")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "opt: unexpected argument %q\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, s, os.Stdout)
	stop()
	switch {
	case errors.Is(err, context.Canceled):
		fmt.Fprintln(os.Stderr, "opt: interrupted")
		os.Exit(130)
	case err != nil:
		fmt.Fprintln(os.Stderr, "opt:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, out io.Writer) error {
	if s.epochs < 1 {
		return errors.New("--epochs must be at least 1")
	}
	data, err := dataset.Load(s.data)
	if err != nil {
		return err
	}
	train, err := load(data.Train, data.Classes())
	if err != nil {
		return err
	}
	defer train.Free()
	test, err := load(data.Test, data.Classes())
	if err != nil {
		return err
	}
	defer test.Free()

	backend, err := ggml.BackendInitByName(s.device, "")
	if err != nil {
		return err
	}
	defer backend.Free()
	sched, err := ggml.BackendSchedNew([]*ggml.Backend{backend})
	if err != nil {
		return err
	}
	defer sched.Free()
	c, err := ggml.Init(1<<20, ggml.NoAlloc())
	if err != nil {
		return err
	}
	defer c.Free()

	// The inputs and weights get memory of their own; the scheduler finds room for the rest.
	batch := 128
	if data.Train.Len() < 10_000 {
		batch = 32
	}
	pixels := data.Train.Width * data.Train.Height
	inputs := c.NewTensor2D(ggml.TypeF32, pixels, batch)
	first, second := newLayer(c, pixels, hidden), newLayer(c, hidden, data.Classes())
	buffer, err := c.BackendAllocCtxTensors(backend)
	if err != nil {
		return err
	}
	defer buffer.Free()
	rng := rand.New(rand.NewPCG(s.seed, 0))
	if err := cmp.Or(first.randomize(rng), second.randomize(rng)); err != nil {
		return err
	}
	logits := second.apply(c, c.Relu(first.apply(c, inputs)))

	const batchesPerUpdate = 1
	opt, err := ggml.OptInit(sched, ggml.OptLossTypeCrossEntropy, ggml.OptOptimizerTypeAdamW, batchesPerUpdate, c, inputs, logits,
		ggml.LearningRate(2e-3), ggml.OptSeed(rng.Uint32()))
	if err != nil {
		return err
	}
	defer opt.Free()
	return fit(ctx, opt, train, test, s.epochs, out)
}

func fit(ctx context.Context, opt *ggml.Opt, train, test *ggml.OptDataset, epochs int, out io.Writer) error {
	report := ggml.OptCallback{OnEpochEnd: func(s *ggml.OptFitState) error {
		_, err := fmt.Fprintf(out, "epoch %d/%d  loss %.4f  accuracy %.3f\n", s.Epoch, s.NEpoch, s.Log.TrainLoss, s.Log.TrainAccuracy)
		return err
	}}
	const validationSplit, lastRate = 0, 0
	if _, err := opt.Fit(ctx, train, epochs, validationSplit, ggml.ScheduleCosineDecay(lastRate, epochs), report); err != nil {
		return err
	}
	result := ggml.OptResultInit()
	if err := opt.EpochContext(ctx, test, nil, result, 0, nil, nil); err != nil {
		return err
	}
	accuracy, _ := result.Accuracy()
	_, err := fmt.Fprintf(out, "test accuracy %.3f\n", accuracy)
	return err
}

func load(images dataset.Images, classes int) (*ggml.OptDataset, error) {
	d, err := ggml.OptDatasetInit(ggml.TypeF32, ggml.TypeF32, images.Width*images.Height, classes, images.Len(), 1)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(d.Data().SetF32(images.Pixels), d.Labels().SetF32(images.OneHot(classes))); err != nil {
		d.Free()
		return nil, err
	}
	return d, nil
}

// layer is a dense layer.
type layer struct{ weights, bias *ggml.Tensor }

func newLayer(c *ggml.Context, in, out int) layer {
	return layer{c.NewTensor2D(ggml.TypeF32, in, out), c.NewTensor1D(ggml.TypeF32, out)}
}

// randomize gives the layer He's initial weights and marks it as trainable.
func (l layer) randomize(rng *rand.Rand) error {
	values, deviation := make([]float32, l.weights.Nelements()), math.Sqrt(2/float64(l.weights.Shape()[0]))
	for i := range values {
		values[i] = float32(rng.NormFloat64() * deviation)
	}
	return cmp.Or(l.weights.SetF32(values), l.weights.SetParam(), l.bias.SetParam())
}

func (l layer) apply(c *ggml.Context, x *ggml.Tensor) *ggml.Tensor {
	return c.Add(c.MulMat(l.weights, x), l.bias)
}
