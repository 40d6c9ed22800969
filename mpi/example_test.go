package mpi_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/mpi"
	"github.com/ggml/ggml/nn"
)

// Start this with "mpiexec -n 4". It learns exclusive or.
func Example() {
	ctx := context.Background()
	x, y := nn.Values([]float32{0, 0, 0, 1, 1, 0, 1, 1}), nn.Labels([]int{0, 1, 1, 0})
	model := nn.Sequential(nn.Shape{2}, nn.Dense(8, nn.Tanh), nn.Dense(2, nn.Softmax))
	if err := model.Compile(nn.Adam(0.05)); err != nil {
		log.Panic(err)
	}
	defer model.Free()

	world, err := mpi.Init()
	if err != nil {
		log.Panic(err)
	}
	defer world.Close()
	history, err := model.Fit(ctx, x, y, nn.Distributed(world), nn.Epochs(200))
	if err != nil {
		log.Panic(err)
	}
	if world.Rank() == 0 {
		fmt.Println(history[len(history)-1].Train.Accuracy)
	}
}

// This is a training loop of your own, on all ranks.
func Example_loop() {
	ctx := context.Background()
	world, err := mpi.Init()
	if err != nil {
		log.Panic(err)
	}
	defer world.Close()
	c, err := ag.New()
	if err != nil {
		log.Panic(err)
	}
	defer c.Free()
	model := c.Sequential(c.Linear(2, 8, ag.Tanh), c.Linear(8, 1, ag.Sigmoid))
	optimizer, err := ag.OptimizerAdam(model.Parameters(), ggml.LearningRate(0.05))
	if err != nil {
		log.Panic(err)
	}
	loader, err := c.DataLoader(c.Tensor([]float32{0, 0, 0, 1, 1, 0, 1, 1}, 2, 4), c.Tensor([]float32{0, 1, 1, 0}, 1, 4), 4)
	if err != nil {
		log.Panic(err)
	}

	replica, err := c.Distribute(ctx, world, model, ag.Resumable(optimizer))
	if err != nil {
		log.Panic(err)
	}
	if err := replica.Share(ctx, loader); err != nil {
		log.Panic(err)
	}
	for range 200 {
		for x, y := range loader.Epoch() {
			loss, grads, err := replica.WithGradTape(ctx, float64(x.Shape()[1]), func() *ggml.Tensor {
				return c.MSELoss(model.Forward(x), y)
			})
			if err != nil {
				log.Panic(err)
			}
			if err := optimizer.StepWith(grads); err != nil {
				log.Panic(err)
			}
			if world.Rank() == 0 {
				fmt.Println(loss)
			}
		}
	}
}
