package nn_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ggml/ggml/nn"
)

// This learns exclusive or.
func Example() {
	ctx := context.Background()
	x := nn.Rows([][]float64{{0, 0}, {0, 1}, {1, 0}, {1, 1}})
	y := nn.Labels([]int{0, 1, 1, 0})

	model := nn.Sequential(nn.Shape{2}, nn.Dense(16, nn.Relu), nn.Dense(2, nn.Softmax))
	if err := model.Compile(nn.Adam(0.05), nn.CrossEntropy, nn.Seed(1)); err != nil {
		log.Panic(err)
	}
	defer model.Free()
	if _, err := model.Fit(ctx, x, y, nn.Epochs(100)); err != nil {
		log.Panic(err)
	}
	fmt.Println(model.PredictClasses(ctx, x))
	// Output: [0 1 1 0] <nil>
}

// Two sentences go through one encoder, and the model says whether they match.
func ExampleNewModel() {
	left, right := nn.Input(nn.Shape{20}), nn.Input(nn.Shape{20})
	encoder := []*nn.Layer{nn.Embedding(1000, 16), nn.LSTM(32)}
	both := nn.Concatenate([]*nn.Node{left.Apply(encoder...), right.Apply(encoder...)}, -1)
	match := both.Apply(nn.Dense(1, nn.Sigmoid, nn.Name("match")))
	model := nn.NewModel([]*nn.Node{left, right}, []*nn.Node{match})

	summary, err := model.Summary()
	if err != nil {
		log.Panic(err)
	}
	fmt.Print(summary)
	// Output:
	// Layer          Kind         Output    Weights
	// input_1        input        (20)      0
	// input_2        input        (20)      0
	// embedding_1    embedding    (20, 16)  16000
	// lstm_1         lstm         (32)      6272
	// concatenate_1  concatenate  (64)      0
	// match          dense        (1)       65
	// 22337 weights, 22337 trainable
}

func ExampleModel_Compile() {
	model := nn.Sequential(nn.Shape{28, 28, 1}, nn.Conv2D(8, 3, 3), nn.Dense(10))
	fmt.Println(model.Compile())
	// Output: layer "dense_1": wrong shape: it takes a vector (Flatten makes one), but its input is (26, 26, 8)
}
