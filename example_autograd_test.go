package ggml_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ggml/ggml"
)

// The first and second derivatives of x³ at 2.
func ExampleContext_Grad() {
	c, err := ggml.Init(1 << 16)
	check(err)
	defer c.Free()

	x := c.NewF32(2)
	y := c.Mul(c.Sqr(x), x)
	slope, err := c.Grad(y, x)
	check(err)
	curvature, err := c.Grad(slope[0], x)
	check(err)
	all := c.Concat(y, c.Concat(slope[0], curvature[0], 0), 0)
	g, err := c.BuildForwardExpand(all)
	check(err)
	check(c.GraphCompute(g))
	fmt.Println(all.GetF32())
	// Output: [8 12 12] <nil>
}

// Fit the line y = 2x + 1 to five points, in batches of two.
func ExampleOpt() {
	cpu, err := ggml.BackendCPUInit()
	check(err)
	defer cpu.Free()
	sched, err := ggml.BackendSchedNew([]*ggml.Backend{cpu})
	check(err)
	defer sched.Free()
	c, err := ggml.Init(1 << 16)
	check(err)
	defer c.Free()
	const inputsEach, labelsEach, count, shardSize = 1, 1, 5, 1
	points, err := ggml.OptDatasetInit(ggml.TypeF32, ggml.TypeF32, inputsEach, labelsEach, count, shardSize)
	check(err)
	defer points.Free()

	inputs, weight, bias := c.NewTensor2D(ggml.TypeF32, 1, 2), c.NewF32(0), c.NewF32(0)
	outputs := c.Add(c.MulMat(weight, inputs), bias)
	check(errors.Join(weight.SetParam(), bias.SetParam(),
		points.Data().SetF32([]float32{-2, -1, 0, 1, 2}),
		points.Labels().SetF32([]float32{-3, -1, 1, 3, 5})))

	const batchesPerUpdate = 1
	opt, err := ggml.OptInit(sched, ggml.OptLossTypeMSE, ggml.OptOptimizerTypeSGD, batchesPerUpdate,
		c, inputs, outputs, ggml.LearningRate(0.1))
	check(err)
	defer opt.Free()

	const epochs, validationSplit = 100, 0
	const patience, minDelta = 3, 1e-6
	history, err := opt.Fit(context.Background(), points, epochs, validationSplit,
		ggml.CallbackEarlyStopping(ggml.OptMonitorTrainLoss, patience, minDelta, ggml.OptModeAuto))
	check(err)

	w, _ := weight.GetF32()
	b, _ := bias.GetF32()
	fmt.Printf("y = %.2f x + %.2f, stopped early: %v\n", w[0], b[0], len(history) < 100)
	// Output: y = 2.00 x + 1.00, stopped early: true
}
