package nn_test

import (
	"context"
	"fmt"
	"log"
	"math"
	"math/rand/v2"

	"github.com/ggml/ggml/nn"
)

// rings returns points of the plane, labelled by which of four rings they lie in, modulo classes.
func rings(seed uint64, n, classes int) (x, y nn.Data) {
	random := rand.New(rand.NewPCG(seed, 0))
	points, labels := make([][]float64, n), make([]int, n)
	for i := range points {
		radius, angle := float64(i%4)+random.Float64()/2, 2*math.Pi*random.Float64()
		points[i], labels[i] = []float64{radius * math.Cos(angle), radius * math.Sin(angle)}, i%4%classes
	}
	return nn.Rows(points), nn.Labels(labels)
}

// A model learns four rings from 2,000 points. A second one takes its layers, and
// from only 100 points learns to tell the odd rings from the even.
func Example_transferLearning() {
	ctx := context.Background()
	check := func(_ any, err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	input := nn.Input(nn.Shape{2})
	features := input.Apply(nn.Dense(32, nn.Relu), nn.Dense(32, nn.Relu))

	base := nn.NewModel([]*nn.Node{input}, []*nn.Node{features.Apply(nn.Dense(4))})
	check(nil, base.Compile(nn.Adam(0.01), nn.Seed(1)))
	defer base.Free()
	x, y := rings(1, 2000, 4)
	check(base.Fit(ctx, x, y, nn.Epochs(10)))

	model := nn.NewModel([]*nn.Node{input}, []*nn.Node{features.Apply(nn.Dense(2, nn.Name("parity")))})
	check(nil, model.Compile(nn.Adam(0.05), nn.Seed(1)))
	defer model.Free()
	copied, err := model.CopyWeights(base) // from a file, call LoadWeightsByName
	check(nil, err)
	check(nil, model.FreezeWeights(copied...))
	x, y = rings(2, 100, 2)
	check(model.Fit(ctx, x, y, nn.Epochs(400), nn.BatchSize(100)))

	x, y = rings(3, 400, 2)
	score, err := model.Evaluate(ctx, x, y)
	fmt.Println(copied, score.Accuracy > 0.9, err)
	// Output: [dense_1 dense_2] true <nil>
}

func ExampleModel_Adapt() {
	ctx := context.Background()
	model := nn.Sequential(nn.Shape{2}, nn.Normalization())
	if err := model.Compile(nn.MSE); err != nil {
		log.Panic(err)
	}
	defer model.Free()
	agesAndIncomes := nn.Values([]float32{20, 30_000, 60, 90_000})
	if err := model.Adapt(ctx, agesAndIncomes); err != nil {
		log.Panic(err)
	}
	scaled, err := model.Predict(ctx, nn.Values([]float32{60, 45_000}))
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%.2f\n", scaled.RawRowView(0))
	// Output: [1.00 -0.50]
}
