// Command port-keras is script.R, a Keras-like ggmlR model, ported line by
// line: it tells the points inside the unit circle from those outside, then
// saves the model and uses it again.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/ggml/ggml/nn"
)

func main() {
	dir, err := os.MkdirTemp("", "port-keras")
	if err != nil {
		log.Fatal(err)
	}
	ctx, path := context.Background(), filepath.Join(dir, "circle.gguf")
	var classes []int
	accuracy, err := train(ctx, path)
	if err == nil {
		classes, err = classify(ctx, path, [][]float64{{0.2, -0.3}, {1.1, 1.1}})
	}
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
	if _, err := fmt.Printf("accuracy %.3f\nclasses %v\n", accuracy, classes); err != nil {
		log.Fatal(err)
	}
}

// train saves a trained model to path and returns its accuracy.
func train(ctx context.Context, path string) (float64, error) {
	random := rand.New(rand.NewPCG(1, 0))
	points, inside := make([][]float64, 1280), make([]int, 1280)
	for i := range points {
		a, b := 2.5*random.Float64()-1.25, 2.5*random.Float64()-1.25
		if points[i] = []float64{a, b}; a*a+b*b < 1 {
			inside[i] = 1
		}
	}
	x, y := nn.Rows(points), nn.Labels(inside)

	model := nn.Sequential(nn.Shape{2},
		nn.Dense(32, nn.Relu),
		nn.Dense(32, nn.Relu),
		nn.Dense(2, nn.Softmax),
	)
	defer model.Free()
	if err := model.Compile(nn.Adam(0.001), nn.CrossEntropy, nn.Device("cpu"), nn.Seed(1)); err != nil {
		return 0, err
	}
	if _, err := model.Fit(ctx, x, y, nn.Epochs(40), nn.BatchSize(32), nn.ValidationSplit(0.2)); err != nil {
		return 0, err
	}
	metrics, err := model.Evaluate(ctx, x, y)
	if err != nil {
		return 0, err
	}
	return metrics.Accuracy, model.SaveModel(path)
}

// classify returns 1 for each point that the saved model puts inside, and 0 for the rest.
func classify(ctx context.Context, path string, points [][]float64) ([]int, error) {
	restored, err := nn.LoadModel(path, nn.Device("cpu"))
	if err != nil {
		return nil, err
	}
	defer restored.Free()
	return restored.PredictClasses(ctx, nn.Rows(points))
}
