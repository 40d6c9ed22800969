package ggml_test

import (
	"fmt"
	"log"

	"github.com/ggml/ggml"
)

// evaluate computes y on the CPU and returns its values.
func evaluate(c *ggml.Context, y *ggml.Tensor) []float32 {
	g, err := c.BuildForwardExpand(y)
	if err == nil {
		err = c.GraphCompute(g)
	}
	if err != nil {
		log.Fatal(err)
	}
	values, err := y.GetF32()
	if err != nil {
		log.Fatal(err)
	}
	return values
}

// Strides and offsets count bytes, so they are best taken from Nb.
func ExampleContext_View2D() {
	c, err := ggml.Init(1 << 20)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Free()

	x := c.Reshape2D(c.Arange(1, 13, 1), 4, 3) // three rows of four
	nb := x.Nb()
	corner := c.View2D(x, 2, 2, nb[1], 1*nb[1]+2*nb[0]) // from row 1, column 2

	fmt.Println(evaluate(c, corner))
	fmt.Println(evaluate(c, c.Cont(c.Transpose(corner))))
	// Output:
	// [7 8 11 12]
	// [7 11 8 12]
}

func ExampleContext_Conv2D() {
	c, err := ggml.Init(1 << 20)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Free()

	image := c.Reshape4D(c.Arange(1, 13, 1), 4, 3, 1, 1) // width, height, channels, batch
	box := c.Fill(c.NewTensor4D(ggml.TypeF32, 2, 2, 1, 1), 0.25)
	blurred := c.Conv2D(box, image, 1, 1, 0, 0, 1, 1)

	fmt.Println(blurred.Shape(), evaluate(c, blurred))
	// Output: [3 2 1 1] [3.5 4.5 5.5 7.5 8.5 9.5]
}

func ExampleRopeParams() {
	c, err := ggml.Init(1 << 20)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Free()

	p := ggml.DefaultRopeParams()
	p.FreqScale = 0.5 // position 2 turns as far as position 1 did
	query := c.Arange(0, 2, 1)
	turned := c.RopeExt(query, c.NewI32(2), nil, 2, ggml.RopeTypeNorm, p)

	fmt.Printf("%.3f\n", evaluate(c, turned)) // (0, 1), turned by one radian
	// Output: [-0.841 0.540]
}

func ExampleOp() {
	c, err := ggml.Init(1 << 20)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Free()

	x := c.NewTensor1D(ggml.TypeF32, 4)
	g, err := c.BuildForwardExpand(c.Relu(c.Add(x, x)))
	if err != nil {
		fmt.Println(err)
		return
	}
	for i := range g.NNodes() {
		node := g.Node(i)
		fmt.Println(node.Op(), node.Op().Symbol(), node.OpDesc())
	}
	// Output:
	// ADD x+y ADD
	// UNARY unary(x) RELU
}

// With a group for each channel, each filter sees only its own.
func ExampleContext_Conv2DGrouped() {
	c, err := ggml.Init(1 << 20)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Free()

	x := c.Reshape4D(c.Arange(1, 7, 1), 3, 1, 2, 1)      // two channels: 1 2 3 and 4 5 6
	kernel := c.Reshape4D(c.Arange(0, 4, 1), 2, 1, 1, 2) // a filter for each: 0 1 and 2 3
	fmt.Println(evaluate(c, c.Conv2DGrouped(kernel, x, 1, 1, 0, 0, 1, 1, 2)))
	// Output: [2 3 23 28]
}

// At stride 2, each input puts its multiple of the kernel two places further on.
func ExampleContext_ConvTranspose2D() {
	c, err := ggml.Init(1 << 20)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Free()

	x, kernel := c.Arange(10, 21, 10), c.Arange(1, 4, 1)
	fmt.Println(evaluate(c, c.ConvTranspose2D(kernel, x, 2, 1, 0, 0, 1, 1, 0, 0, 1)))
	// Output: [10 20 50 40 60]
}
