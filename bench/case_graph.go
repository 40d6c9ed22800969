package main

import (
	"cmp"
	"fmt"
	"testing"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/bench/internal/bare"
)

// A builder makes a static graph, with its inputs in a buffer of the backend and the rest under a Gallocr.
type builder struct {
	*ggml.Context // for the ops
	rig
	leaves *ggml.Context
	fills  []func() error
}

// graph returns a workload that computes the outputs. It checks the first nChecked of them.
func (r rig) graph(nChecked int, build func(*builder) ([]*ggml.Tensor, error)) (workload, error) {
	leaves, leavesErr := ggml.Init(1<<20, ggml.NoAlloc())
	c, err := ggml.Init(1<<20, ggml.NoAlloc())
	if err := cmp.Or(leavesErr, err); err != nil {
		return workload{}, err
	}
	b := &builder{Context: c, rig: r, leaves: leaves}
	outputs, err := build(b)
	if err != nil {
		return workload{}, err
	}
	g, err := b.prepare(outputs)
	return workload{
		run:   func() error { return r.backend.GraphCompute(g) },
		check: func() (float64, error) { return sumOfNorms(outputs[:nChecked]...) },
	}, err
}

// single is graph for one output.
func (r rig) single(build func(*builder) *ggml.Tensor) (workload, error) {
	return r.graph(1, func(b *builder) ([]*ggml.Tensor, error) { return []*ggml.Tensor{build(b)}, nil })
}

func (b *builder) prepare(outputs []*ggml.Tensor) (*ggml.Graph, error) {
	if _, err := b.leaves.BackendAllocCtxTensors(b.backend); err != nil {
		return nil, err
	}
	for _, fill := range b.fills {
		if err := fill(); err != nil {
			return nil, err
		}
	}
	g, graphErr := b.BuildForwardExpand(outputs...)
	allocator, err := ggml.GallocrNew()
	if err := cmp.Or(graphErr, err); err != nil {
		return nil, err
	}
	return g, allocator.AllocGraph(g)
}

// input returns a matrix of type t that will hold the given values.
func (b *builder) input(t ggml.Type, ne0, ne1 int, values func() []float32) *ggml.Tensor {
	leaf := b.leaves.NewTensor2D(t, ne0, ne1)
	b.fills = append(b.fills, func() error {
		if t == ggml.TypeF32 {
			return leaf.SetF32(values())
		}
		// Quantizing is slow and a product's speed does not depend on the values, so the first rows repeat.
		const distinct = 64
		block, err := ggml.QuantizeChunk(t, values()[:ne0*distinct], distinct, ne0)
		for offset := 0; err == nil && offset < leaf.Nbytes(); offset += len(block) {
			err = leaf.SetData(block, offset)
		}
		return err
	})
	return leaf
}

// random returns an input of noise.
func (b *builder) random(t ggml.Type, stream, ne0, ne1 int, scale float64) *ggml.Tensor {
	return b.input(t, ne0, ne1, func() []float32 { return noise(stream, ne0*ne1, scale) })
}

func sumOfNorms(tensors ...*ggml.Tensor) (sum float64, err error) {
	for _, t := range tensors {
		if err := t.BorrowF32(func(values []float32) { sum += norm(values) }); err != nil {
			return 0, err
		}
	}
	return sum, nil
}

// mulMat multiplies a square matrix by some columns.
func mulMat(t ggml.Type, side, columns int) setup {
	return func(r rig) (workload, error) {
		return r.single(func(b *builder) *ggml.Tensor {
			return b.MulMat(b.random(t, 1, side, side, 1), b.random(ggml.TypeF32, 2, side, columns, 1))
		})
	}
}

func outProd(r rig) (workload, error) {
	return r.single(func(b *builder) *ggml.Tensor {
		return b.OutProd(b.random(ggml.TypeF32, 1, 784, 256, 1), b.random(ggml.TypeF32, 2, 512, 256, 1))
	})
}

func unary(op func(*ggml.Context, *ggml.Tensor) *ggml.Tensor) setup {
	return func(r rig) (workload, error) {
		return r.single(func(b *builder) *ggml.Tensor { return op(b.Context, b.random(ggml.TypeF32, 1, 1024, 1024, 4)) })
	}
}

func tinyAdd(r rig) (workload, error) {
	w, err := r.single(func(b *builder) *ggml.Tensor {
		return b.Add(b.random(ggml.TypeF32, 1, 5, 1, 1), b.random(ggml.TypeF32, 2, 5, 1, 1))
	})
	w.check = nil
	w.note = func() string {
		return fmt.Sprintf("%g Go allocations", testing.AllocsPerRun(1000, func() { _ = w.run() }))
	}
	return w, err
}

func bareAdd(rig) (workload, error) { return workload{run: bare.Add().Run}, nil }

func gonumMulMat(rig) (workload, error) {
	return gonumProduct(blas.NoTrans, blas.Trans, gonumNoise(2, 1024, 1024), gonumNoise(1, 1024, 1024), 1024, 1024), nil
}

func gonumOutProd(rig) (workload, error) {
	return gonumProduct(blas.Trans, blas.NoTrans, gonumNoise(2, 256, 512), gonumNoise(1, 256, 784), 512, 784), nil
}

func gonumNoise(stream, rows, cols int) blas32.General {
	return blas32.General{Rows: rows, Cols: cols, Stride: cols, Data: noise(stream, rows*cols, 1)}
}

func gonumProduct(tA, tB blas.Transpose, a, b blas32.General, rows, cols int) workload {
	out := gonumNoise(0, rows, cols)
	return workload{
		run:   func() error { blas32.Gemm(tA, tB, 1, a, b, 0, out); return nil },
		check: func() (float64, error) { return norm(out.Data), nil },
	}
}
