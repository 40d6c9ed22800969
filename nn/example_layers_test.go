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

// A transformer reads sentences of 2 to 6 words, padded with zeros, and says whether word 1 comes before word 2.
func ExampleTransformerBlock() {
	const length, words = 6, 8
	random := rand.New(rand.NewPCG(1, 2))
	sentences, labels := make([][]float64, 512), make([]int, 512)
	for i := range sentences {
		sentences[i] = make([]float64, length)
		places := random.Perm(2 + random.IntN(length-1))
		for _, at := range places {
			sentences[i][at] = float64(3 + random.IntN(words-3))
		}
		sentences[i][places[0]], sentences[i][places[1]] = 1, 2
		if places[0] < places[1] {
			labels[i] = 1
		}
	}

	model := nn.Sequential(nn.Shape{length},
		nn.Embedding(words, 16, nn.PaddingID(0)),
		nn.PositionEmbedding(),
		nn.TransformerBlock(2, 32),
		nn.GlobalAveragePooling1D(),
		nn.Dense(2, nn.Softmax))
	if err := model.Compile(nn.Adam(0.005), nn.Seed(1)); err != nil {
		log.Panic(err)
	}
	defer model.Free()
	ctx := context.Background()
	if _, err := model.Fit(ctx, nn.Rows(sentences), nn.Labels(labels), nn.Epochs(20)); err != nil {
		log.Panic(err)
	}
	fmt.Println(model.PredictClasses(ctx, nn.Rows([][]float64{{1, 5, 2, 0, 0, 0}, {2, 7, 7, 1, 0, 0}})))
	// Output: [1 0] <nil>
}

// A convolutional autoencoder squeezes 8 x 8 pictures of a cross through 8 numbers, with a loss of its own.
func ExampleConvTranspose2D() {
	const side = 8
	pictures := make([][]float64, side*side)
	for i := range pictures {
		pictures[i] = make([]float64, side*side)
		for k := range side {
			pictures[i][i/side*side+k], pictures[i][k*side+i%side] = 1, 1
		}
	}

	// The lit pixels are few, so a mistake in one counts three times.
	loss := nn.CustomLoss("lit", func(c *ag.Context, pred, target *ggml.Tensor) *ggml.Tensor {
		squares := c.Pow(c.Sub(pred, target), 2)
		return c.Mean(c.Add(squares, c.Scale(c.Mul(squares, target), 2)), ag.All)
	})
	model := nn.Sequential(nn.Shape{side, side, 1},
		nn.Conv2D(8, 3, 3, nn.Stride(2), nn.SamePadding(), nn.Relu),
		nn.Flatten(),
		nn.Dense(8),
		nn.Dense(4*4*8, nn.Relu),
		nn.Reshape(nn.Shape{4, 4, 8}),
		nn.ConvTranspose2D(1, 4, 4, nn.Stride(2), nn.SamePadding(), nn.Sigmoid))
	if err := model.Compile(loss, nn.Adam(0.01), nn.Seed(1)); err != nil {
		log.Panic(err)
	}
	defer model.Free()
	ctx, x := context.Background(), nn.Rows(pictures)
	history, err := model.Fit(ctx, x, x, nn.Epochs(150))
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("the loss fell tenfold:", history[len(history)-1].Train.Loss < history[0].Train.Loss/10)
	// Output: the loss fell tenfold: true
}
