package nn_test

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/nn"
)

// sampling draws a code from a mean and a log-variance in training, and otherwise gives the mean.
type sampling struct {
	nn.MergeFunc
	training bool
}

func (s *sampling) SetTraining(on bool) { s.training = on }

func newSampling(c *ag.Context, _ nn.Shape) ag.Layer {
	s := &sampling{}
	s.MergeFunc = func(x []*ggml.Tensor) *ggml.Tensor {
		mean, logVariance := x[0], x[1]
		if !s.training {
			return mean
		}
		noise := c.Noise(mean.Shape()[0], mean.Shape()[1])
		return c.Add(mean, c.Mul(noise, c.Exp(c.Scale(logVariance, 0.5))))
	}
	return s
}

// newDivergence measures how far each number of a code is from the standard normal distribution.
func newDivergence(c *ag.Context, _ nn.Shape) ag.Layer {
	return nn.MergeFunc(func(x []*ggml.Tensor) *ggml.Tensor {
		mean, logVariance := x[0], x[1]
		return c.GGML().ScaleBias(c.Sub(c.Add(c.Pow(mean, 2), c.Exp(logVariance)), logVariance), 0.5, -0.5)
	})
}

// A variational autoencoder learns a code of one number for points on a line in space.
func ExampleMerge() {
	random, points := rand.New(rand.NewPCG(1, 0)), make([][]float64, 256)
	for i := range points {
		t := random.NormFloat64()
		points[i] = []float64{t, 2 * t, -t}
	}

	input := nn.Input(nn.Shape{3})
	mean, logVariance := input.Apply(nn.Dense(1)), input.Apply(nn.Dense(1))
	code := nn.Merge([]*nn.Node{mean, logVariance}, nn.Custom("sampling", newSampling, nil))
	kl := nn.Merge([]*nn.Node{mean, logVariance}, nn.Custom("divergence", newDivergence, nil, nn.Name("kl")))
	model := nn.NewModel([]*nn.Node{input}, []*nn.Node{code.Apply(nn.Dense(3)), kl})
	if err := model.Compile(nn.MSE, nn.Penalty, nn.LossWeights(1, 0.1), nn.Adam(0.02), nn.Seed(1)); err != nil {
		log.Panic(err)
	}
	defer model.Free()
	ctx, x := context.Background(), nn.Rows(points)
	if _, err := model.Fit(ctx, x, x, nn.Epochs(100)); err != nil {
		log.Panic(err)
	}
	score, err := model.Evaluate(ctx, x, x)
	fmt.Printf("the code carries about %.0f nats; %v\n", score.Figure("kl_loss"), err)
	// Output: the code carries about 2 nats; <nil>
}
