package ag_test

import (
	"fmt"
	"log"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

// This learns exclusive or.
func Example() {
	c, err := ag.New(ag.Seed(1))
	if err != nil {
		log.Panic(err)
	}
	defer c.Free()

	x := c.Tensor([]float32{0, 0, 0, 1, 1, 0, 1, 1}, 2, 4) // a column for each sample
	y := c.Tensor([]float32{0, 1, 1, 0}, 1, 4)
	model := c.Sequential(c.Linear(2, 8, ag.Tanh), c.Linear(8, 1, ag.Sigmoid))
	optimizer, err := ag.OptimizerAdam(model.Parameters(), ggml.LearningRate(0.05))
	if err != nil {
		log.Panic(err)
	}
	for range 200 {
		grads, err := c.Backward(c.MSELoss(model.Forward(x), y))
		if err != nil {
			log.Panic(err)
		}
		if err := optimizer.StepWith(grads); err != nil {
			log.Panic(err)
		}
		optimizer.ZeroGrad()
	}

	answers, err := model.Forward(x).GetF32()
	fmt.Printf("%.1f %v\n", answers, err)
	// Output: [0.0 1.0 1.0 0.0] <nil>
}

func ExampleContext_WithGradTape() {
	c, err := ag.New()
	if err != nil {
		log.Panic(err)
	}
	defer c.Free()

	x := c.Param([]float32{3})
	loss, grads, err := c.WithGradTape(func() *ggml.Tensor { return c.Add(c.Mul(x, x), x) })
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(c.Item(loss))
	fmt.Println(c.Item(grads[x]))
	// Output:
	// 12 <nil>
	// 7 <nil>
}

func ExampleDataLoader() {
	c, err := ag.New()
	if err != nil {
		log.Panic(err)
	}
	defer c.Free()

	samples := c.Tensor([]float32{1, 2, 3, 4, 5}, 1, 5)
	loader, err := c.DataLoader(samples, nil, 2, ag.NoShuffle(), ag.KeepLast())
	if err != nil {
		log.Panic(err)
	}
	for x := range loader.Epoch() {
		fmt.Println(x.GetF32())
	}
	// Output:
	// [1 2] <nil>
	// [3 4] <nil>
	// [5] <nil>
}

func ExampleMultiheadAttention() {
	c, err := ag.New()
	if err != nil {
		log.Panic(err)
	}
	defer c.Free()

	const width, positions, batch = 16, 10, 3
	attention := c.MultiheadAttention(width, 4, ag.Causal())
	x := c.Tensor(make([]float32, width*positions*batch), width, positions, batch)
	fmt.Println(attention.Forward(x).Shape())
	// Output: [16 10 3 1]
}

// Two sentences, the second padded with zeros, each become one column.
func ExampleTransformerBlock() {
	c, err := ag.New()
	if err != nil {
		log.Panic(err)
	}
	defer c.Free()
	words, positions, block := c.SequenceEmbedding(100, 16), c.PositionEmbedding(4, 16), c.TransformerBlock(16, 2, 32)

	ids := c.Indices([]int{7, 3, 9, 4, 5, 8, 0, 0}, 4, 2)
	mask := c.PaddingMask(ids, 0)
	encoded := block.ForwardMasked(positions.Forward(words.Forward(ids)), mask)
	fmt.Println(encoded, c.GlobalAveragePooling1D(encoded, mask))
	// Output: f32(16,4,2) f32(16,2)
}

func ExampleConv() {
	c, err := ag.New()
	if err != nil {
		log.Panic(err)
	}
	defer c.Free()
	encoder := c.Sequential(c.Conv2D(1, 8, 3, 3, ag.SamePadding(), ag.Relu), c.MaxPooling2D(2, 2), c.ReshapeLayer(14*14*8), c.Linear(14*14*8, 49, ag.Relu))
	decoder := c.Sequential(c.ReshapeLayer(7, 7, 1), c.UpSampling2D(2), c.ConvTranspose2D(1, 1, 4, 4, ag.Stride(2), ag.Padding(1)))

	codes := encoder.Forward(c.Noise(28, 28, 1, 5))
	fmt.Println(codes, decoder.Forward(codes))
	// Output: f32(49,5) f32(28,28,1,5)
}
