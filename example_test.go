package ggml_test

import (
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/ggml/ggml"
)

// check stands for the error handling of a real program.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	c, err := ggml.Init(1 << 20)
	check(err)
	defer c.Free()

	a := c.NewTensor1D(ggml.TypeF32, 5)
	b := c.NewTensor1D(ggml.TypeF32, 5)
	check(a.SetF32([]float32{1, 2, 3, 4, 5}))
	check(b.SetF32([]float32{10, 20, 30, 40, 50}))
	sum := c.Add(a, b)

	g, err := c.BuildForwardExpand(sum)
	check(err)
	check(c.GraphCompute(g))
	fmt.Println(sum.GetF32())
	// Output: [11 22 33 44 55] <nil>
}

// MulMat takes the dot product of each row of a with each row of b, so both have the inner dimension first.
func ExampleContext_MulMat() {
	c, err := ggml.Init(1 << 20)
	check(err)
	defer c.Free()

	a := c.NewTensor2D(ggml.TypeF32, 3, 2) // two rows of three
	b := c.NewTensor2D(ggml.TypeF32, 3, 1)
	check(a.SetF32([]float32{1, 2, 3, 4, 5, 6}))
	check(b.SetF32([]float32{1, 0, 2}))
	product := c.MulMat(a, b)

	g, err := c.BuildForwardExpand(product)
	check(err)
	check(c.GraphCompute(g))
	fmt.Println(product.Shape())
	fmt.Println(product.GetF32())
	// Output:
	// [2 1 1 1]
	// [7 16] <nil>
}

func ExampleError() {
	c, err := ggml.Init(1 << 20)
	check(err)
	defer c.Free()

	y := c.Relu(c.Add(c.NewTensor1D(ggml.TypeF32, 5), c.NewTensor1D(ggml.TypeF32, 3)))
	_, err = c.BuildForwardExpand(y)
	if e, ok := errors.AsType[*ggml.Error](err); ok {
		fmt.Println(e.Op, e.Shapes, errors.Is(err, ggml.ErrShape))
	}
	// Output: Add [[5 1 1 1] [3 1 1 1]] true
}

// A tensor is read and written in logical order, whatever its strides.
func ExampleTensor() {
	c, err := ggml.Init(1 << 20)
	check(err)
	defer c.Free()

	x := c.NewTensor2D(ggml.TypeF32, 3, 2)
	check(x.SetF32([]float32{1, 2, 3, 4, 5, 6}))
	fmt.Println(c.Transpose(x).GetF32())
	// Output: [1 4 2 5 3 6] <nil>
}

func ExampleGraph() {
	c, err := ggml.Init(1 << 20)
	check(err)
	defer c.Free()

	x := c.NewTensor1D(ggml.TypeF32, 4)
	check(x.SetName("x"))
	g, err := c.BuildForwardExpand(c.Sum(c.Sqr(x)))
	check(err)
	check(g.Print(os.Stdout))
	// Output:
	// graph of 2 nodes and 1 leaves
	//    0  leaf           f32(4) "x"
	//    1  Sqr            f32(4) #0
	//    2  Sum            f32(1) #1
}

func ExampleBackend() {
	b, err := ggml.BackendCPUInit(ggml.Threads(2))
	check(err)
	defer b.Free()
	c, err := ggml.Init(1<<20, ggml.NoAlloc())
	check(err)
	defer c.Free()

	x := c.NewTensor1D(ggml.TypeF32, 3)
	y := c.Sqr(x)
	buffer, err := c.BackendAllocCtxTensors(b)
	check(err)
	defer buffer.Free()

	g, err := c.BuildForwardExpand(y)
	check(err)
	check(x.SetF32([]float32{1, 2, 3}))
	check(b.GraphCompute(g))
	fmt.Println(y.GetF32())
	// Output: [1 4 9] <nil>
}

func ExampleGallocr() {
	c, err := ggml.Init(1<<20, ggml.NoAlloc())
	check(err)
	defer c.Free()
	x := c.NewTensor1D(ggml.TypeF32, 3)
	y := c.Sum(c.Sqr(x))
	g, err := c.BuildForwardExpand(y)
	check(err)

	allocator, err := ggml.GallocrNew()
	check(err)
	defer allocator.Free()
	check(allocator.AllocGraph(g))

	out := make([]float32, 1)
	for _, input := range [][]float32{{1, 2, 3}, {0, 3, 4}} {
		check(x.SetF32(input))
		check(c.GraphCompute(g))
		check(y.ReadF32(out))
		fmt.Println(out)
	}
	// Output:
	// [14]
	// [25]
}

func ExampleSched() {
	best, err := ggml.BackendInitBest()
	check(err)
	defer best.Free()
	sched, err := ggml.BackendSchedNew([]*ggml.Backend{best})
	check(err)
	defer sched.Free()

	c, err := ggml.Init(1<<20, ggml.NoAlloc())
	check(err)
	defer c.Free()
	x := c.NewTensor1D(ggml.TypeF32, 3)
	y := c.Relu(x)
	g, err := c.BuildForwardExpand(y)
	check(err)

	check(sched.AllocGraph(g))
	check(x.SetF32([]float32{-1, 2, 3}))
	check(sched.GraphCompute(g))
	fmt.Println(y.GetF32())
	// Output: [0 2 3] <nil>
}

// Fitting the slope of a line in a dynamic context.
func ExampleOptimizer() {
	b, err := ggml.BackendCPUInit()
	check(err)
	defer b.Free()
	c, err := ggml.Init(0, ggml.Dynamic(b))
	check(err)
	defer c.Free()

	x, y := c.NewTensor1D(ggml.TypeF32, 3), c.NewTensor1D(ggml.TypeF32, 3)
	check(x.SetF32([]float32{1, 2, 3}))
	check(y.SetF32([]float32{2, 4, 6}))
	slope := c.NewF32(0)
	check(slope.SetParam())
	sgd, err := ggml.NewSGD([]*ggml.Tensor{slope}, ggml.LearningRate(0.1))
	check(err)

	for range 20 {
		loss := c.Mean(c.Sqr(c.Sub(c.Mul(x, slope), y)))
		_, err := loss.Backward()
		check(err)
		check(sgd.Step())
		sgd.ZeroGrad()
	}
	fitted, err := slope.GetF32()
	check(err)
	fmt.Printf("%.3f\n", fitted)
	// Output: [2.000]
}

func ExampleBackend_Sgemm() {
	b, err := ggml.BackendCUDAInit(0)
	if err != nil { // ErrNoDevice, naming what is missing
		b, _ = ggml.BackendCPUInit()
	}
	defer b.Free()

	c, _ := ggml.Init(1<<16, ggml.NoAlloc())
	defer c.Free()
	a := c.NewTensor2D(ggml.TypeF32, 2, 3)
	out := c.NewTensor2D(ggml.TypeF32, 2, 2)
	buffer, _ := c.BackendAllocCtxTensors(b)
	defer buffer.Free()
	_ = a.SetF32([]float32{1, 2, 3, 4, 5, 6}) // column by column

	// The last two columns of a, times the transpose of the first two.
	err = b.Sgemm(1, a.Span(1, 3), ggml.Trans(a.Span(0, 2)), 0, out)
	values, _ := out.GetF32()
	fmt.Println(values, err)
	// Output: [18 22 26 32] <nil>
}

func ExampleContext_PrintObjects() {
	err := ggml.WithTempCtx(1<<20, func(c *ggml.Context) error {
		x := c.NewTensor2D(ggml.TypeF32, 3, 2)
		if err := x.SetName("x"); err != nil {
			return err
		}
		if _, err := c.BuildForwardExpand(c.SumRows(x)); err != nil {
			return err
		}
		return c.PrintObjects(os.Stdout)
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// tensor f32(3,2), 24 bytes, named "x"
	// tensor f32(1,2), 8 bytes, from SumRows
	// graph, 1 nodes
}

func ExampleQuantizeChunk() {
	weights := make([]float32, 2*32)
	for i := range weights {
		weights[i] = float32(i) / 10
	}
	data, err := ggml.QuantizeChunk(ggml.TypeQ4_0, weights, 2, 32)
	if err != nil {
		log.Fatal(err)
	}
	decoded, err := ggml.TypeQ4_0.DequantizeRow(data, 32)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d bytes; %.1f became %.2f\n", len(data), weights[20], decoded[20])
	// Output: 36 bytes; 2.0 became 1.94
}

func ExampleReg() {
	reg, err := ggml.BackendRegByName("CPU")
	if err != nil {
		log.Fatal(err)
	}
	device, err := reg.DevGet(0)
	if err != nil {
		log.Fatal(err)
	}
	props, err := device.GetProps()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reg.DevCount(), props.Name, props.Caps.Events)
	// Output: 1 CPU false
}
