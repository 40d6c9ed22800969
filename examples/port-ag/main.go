// Command port-ag is script.R, a ggmlR training loop, ported line by line: it
// fits a sine wave with mini-batches, clipping and a cosine schedule.
package main

import (
	"fmt"
	"log"
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

func main() {
	at := []float32{-2, 0.5, 1.5}
	fitted, err := fitSine(at)
	if err != nil {
		log.Fatal(err)
	}
	for i, x := range at {
		if _, err := fmt.Printf("sin(%g) is %.2f; the model says %.2f\n", x, math.Sin(float64(x)), fitted[i]); err != nil {
			log.Fatal(err)
		}
	}
}

// fitSine trains the model and returns its values at the given points.
func fitSine(at []float32) ([]float32, error) {
	const n, epochs = 128, 150
	c, err := ag.New(ag.Seed(1))
	if err != nil {
		return nil, err
	}
	defer c.Free()

	xs, ys := make([]float32, n), make([]float32, n)
	for i := range n {
		x := -3 + 6*float64(i)/(n-1)
		xs[i], ys[i] = float32(x), float32(math.Sin(x))
	}
	loader, err := c.DataLoader(c.Tensor(xs, 1, n), c.Tensor(ys, 1, n), 32)
	if err != nil {
		return nil, err
	}

	model := c.Sequential(c.Linear(1, 16, ag.Tanh), c.Linear(16, 1, ag.Identity))
	params := model.Parameters()
	optimizer, err := ag.OptimizerAdam(params, ggml.LearningRate(0.03))
	if err != nil {
		return nil, err
	}
	schedule, err := ag.LRSchedulerCosine(optimizer, epochs, 0.001, false)
	if err != nil {
		return nil, err
	}

	for range epochs {
		for x, y := range loader.Epoch() {
			grads, err := c.Backward(c.MSELoss(model.Forward(x), y))
			if err != nil {
				return nil, err
			}
			c.ClipGradNorm(params, grads, 1)
			if err := optimizer.StepWith(grads); err != nil {
				return nil, err
			}
			optimizer.ZeroGrad()
		}
		if _, err := schedule.Step(); err != nil {
			return nil, err
		}
	}

	ag.Eval(model)
	return model.Forward(c.Tensor(at, 1, len(at))).GetF32()
}
