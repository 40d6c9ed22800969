package main

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/bench/internal/bare"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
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
		data, err := encode(t, values(), ne0, ne1)
		return cmp.Or(err, leaf.SetData(data, 0))
	})
	return leaf
}

// encode converts a matrix. Quantizing is slow and a product's speed does not depend on the values, so the first rows repeat.
func encode(t ggml.Type, values []float32, ne0, ne1 int) ([]byte, error) {
	const distinct = 64
	if t == ggml.TypeF32 {
		return ggml.QuantizeChunk(t, values, ne1, ne0)
	}
	rows, err := ggml.QuantizeChunk(t, values, distinct, ne0)
	return slices.Repeat(rows, ne1/distinct), err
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

// bareMulMat is mulMat on ggml alone, with the weights repacked if that is faster.
func bareMulMat(t ggml.Type, side, columns int) setup {
	return func(r rig) (workload, error) {
		runtime.LockOSThread() // OpenMP keeps a team for each thread that has led one
		operand := func(t ggml.Type, stream, ne1 int) (o bare.Operand, err error) {
			o.Desc = (&capi.Desc{Type: capi.Type(t), Ne: [4]int{side, ne1, 1, 1}}).Packed()
			o.Data, err = encode(t, noise(stream, side*ne1, 1), side, ne1)
			return o, err
		}
		a, aErr := operand(t, 1, side)
		b, bErr := operand(ggml.TypeF32, 2, columns)
		product, buildErr := ops.Build(&ops.Call{Fn: ops.FnMulMat, In: [ops.MaxOperands]*capi.Desc{&a.Desc, &b.Desc}})
		backend, err := bare.NewBackend(false)
		if err := cmp.Or(aErr, bErr, buildErr, err); err != nil {
			return workload{}, err
		}
		backend.SetThreads(r.threads)
		ways, err := backend.Nodes(product, []bare.Operand{a, b})
		if err != nil {
			return workload{}, err
		}
		node, err := fastest(ways)
		return workload{run: node.Run, check: func() (float64, error) {
			values, err := ggml.TypeF32.DequantizeRow(node.Result(), side*columns)
			return norm(values), err
		}}, err
	}
}

func fastest(ways []*bare.Node) (*bare.Node, error) {
	const tries = 10
	best, least := ways[0], math.Inf(1)
	for i := 0; i < tries*len(ways) && len(ways) > 1; i++ {
		way := ways[i/tries]
		seconds, err := workload{run: way.Run}.time(1)
		if err != nil {
			return nil, err
		}
		if seconds < least {
			best, least = way, seconds
		}
	}
	return best, nil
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

// A chainForm is what becomes of the intermediate results of a chain.
type chainForm int

const (
	fused   chainForm = iota
	inPlace           // as an allocator would store them unfused
	kept              // each in memory of its own, as in a context's pool
)

// chain computes relu(x*gain + bias)² / 2.
func chain(form chainForm) setup {
	const side = 2000
	return func(r rig) (workload, error) {
		return r.graph(1, func(b *builder) ([]*ggml.Tensor, error) {
			x, gain, bias := b.random(ggml.TypeF32, 1, side, side, 1), b.random(ggml.TypeF32, 2, side, 1, 1), b.random(ggml.TypeF32, 3, side, 1, 1)
			product := b.Mul(x, gain)
			if form == inPlace {
				return []*ggml.Tensor{b.ScaleInplace(b.SqrInplace(b.ReluInplace(b.AddInplace(product, bias))), 0.5)}, nil
			}
			sum := b.Add(product, bias)
			positive := b.Relu(sum)
			square := b.Sqr(positive)
			outputs := []*ggml.Tensor{b.Scale(square, 0.5)}
			if form == kept {
				outputs = append(outputs, product, sum, positive, square)
			}
			return outputs, nil
		})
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
