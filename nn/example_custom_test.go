package nn_test

import (
	"context"
	"fmt"
	"iter"
	"log"
	"math/rand/v2"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/nn"
)

// gate multiplies each feature by a learnt function of them all.
type gate struct {
	*ag.Linear // has the parameters
	c          *ag.Context
}

func newGate(c *ag.Context, in nn.Shape) ag.Layer {
	features := in[len(in)-1]
	return gate{c.Linear(features, features, ag.Sigmoid), c}
}

func (g gate) Forward(x *ggml.Tensor) *ggml.Tensor { return g.c.Mul(x, g.Linear.Forward(x)) }

func ExampleCustom() {
	model := nn.Sequential(nn.Shape{3}, nn.Custom("gate", newGate, nil), nn.Dense(2))
	if err := model.Compile(); err != nil {
		log.Panic(err)
	}
	defer model.Free()
	model.Metadata().Set("classes", gguf.ArrayOf([]string{"cat", "dog"}))
	saved, err := model.MarshalBinary()
	if err != nil {
		log.Panic(err)
	}

	loaded, err := nn.UnmarshalModel(saved, nn.CustomKind("gate", newGate))
	if err != nil {
		log.Panic(err)
	}
	defer loaded.Free()
	fmt.Println(loaded)
	fmt.Println(gguf.GetArray[string](loaded.Metadata(), "classes"))
	// Output:
	// Layer    Kind   Output  Weights
	// input_1  input  (3)     0
	// gate_1   gate   (3)     12
	// dense_1  dense  (2)     8
	// 20 weights, 20 trainable
	// [cat dog] <nil>
}

// The pinball loss makes a model predict a quantile: here, the value that nine targets in ten stay below.
func ExampleCustomLoss() {
	x, y := make([]float32, 100), make([]int, 100)
	for i := range y {
		y[i] = i
	}

	pinball := func(c *ag.Context, prediction, target *ggml.Tensor) *ggml.Tensor {
		over := c.Sub(prediction, target)
		return c.Sub(c.Relu(over), c.Scale(over, 0.9))
	}
	model := nn.Sequential(nn.Shape{1}, nn.Dense(1))
	if err := model.Compile(nn.CustomLoss("pinball", pinball), nn.MetricMAE, nn.SGD(20, 0)); err != nil {
		log.Panic(err)
	}
	defer model.Free()
	history, err := model.Fit(context.Background(), nn.Values(x), nn.Values(y), nn.Epochs(50), nn.BatchSize(100))
	if err != nil {
		log.Panic(err)
	}
	quantile, err := model.Predict(context.Background(), nn.Values(x[:1]))
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("quantile %.0f, mean absolute error %.0f\n", quantile.At(0, 0), history[49].Train.Figure("mae"))
	// Output: quantile 89, mean absolute error 41
}

// A model learns a sum from batches that exist only while it trains on them.
func ExampleModel_FitBatches() {
	ctx := context.Background()
	model := nn.Sequential(nn.Shape{2}, nn.Normalization(), nn.Dense(1))
	if err := model.Compile(nn.MSE, nn.MetricRMSE, nn.SGD(0.1, 0), nn.Seed(1)); err != nil {
		log.Panic(err)
	}
	defer model.Free()

	batches := func(epoch int) iter.Seq2[nn.Batch, error] {
		return func(yield func(nn.Batch, error) bool) {
			random := rand.New(rand.NewPCG(1, uint64(epoch)))
			for range 20 {
				x, y := make([]int, 2*32), make([]int, 32)
				for i := range x {
					x[i] = random.IntN(1000)
					y[i/2] += x[i]
				}
				if !yield(nn.Batch{X: nn.Values(x), Y: nn.Values(y)}, nil) {
					return
				}
			}
		}
	}
	held := nn.Watch("val_rmse")
	_, err := model.FitBatches(ctx, batches, nn.Epochs(20), nn.ValidationBatches(batches(0)),
		nn.EarlyStopping(held, 2, 0.01), nn.RestoreBest(held))
	if err != nil {
		log.Panic(err)
	}
	sum, err := model.Predict(ctx, nn.Values([]int{200, 300}))
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%.0f\n", sum.At(0, 0))
	// Output: 500
}

// An inner layer is read by its name, and a stream of batches is predicted as it comes.
func ExampleModel_PredictBatches() {
	model := nn.Sequential(nn.Shape{2}, nn.Dense(8, nn.Relu, nn.Name("features")), nn.Dense(1))
	if err := model.Compile(nn.MSE); err != nil {
		log.Panic(err)
	}
	defer model.Free()

	batches := func(yield func(nn.Batch, error) bool) {
		for _, rows := range [][][]float64{{{0, 1}, {2, 3}, {4, 5}}, {{6, 7}}} {
			if !yield(nn.Batch{X: nn.Rows(rows)}, nil) {
				return
			}
		}
	}
	for outputs, err := range model.PredictBatches(context.Background(), batches, nn.AtLayer("features")) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(outputs[0].Dims())
	}
	// Output:
	// 3 8
	// 1 8
}
