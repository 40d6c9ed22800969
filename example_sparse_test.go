package ggml_test

import (
	"fmt"
	"strings"

	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/mtx"
)

// sparseExampleContext returns a dynamic context, in which results are computed when they are read.
func sparseExampleContext() *ggml.Context {
	cpu, err := ggml.BackendCPUInit()
	if err != nil {
		panic(err)
	}
	c, err := ggml.Init(0, ggml.Dynamic(cpu))
	if err != nil {
		panic(err)
	}
	return c
}

func ExampleSparse() {
	c := sparseExampleContext()
	defer c.Free()

	// 1 0 2
	// 0 3 0
	s, err := c.NewCSR(2, 3, []int{0, 2, 3}, []int{0, 2, 1}, []float32{1, 2, 3})
	if err != nil {
		panic(err)
	}
	if err := s.Values().SetParam(); err != nil {
		panic(err)
	}
	x := c.NewTensorFromMatrix(mat.NewDense(3, 2, []float64{1, 10, 2, 20, 3, 30}), ggml.RowMajor)

	y := c.SpMM(s, x)
	if _, err := c.Sum(y).Backward(); err != nil {
		panic(err)
	}
	fmt.Println(y.GetF32())
	fmt.Println(s.Values().Grad().GetF32())
	// Output:
	// [7 70 6 60] <nil>
	// [11 33 22] <nil>
}

func ExampleSparseView() {
	c := sparseExampleContext()
	defer c.Free()

	m, err := mtx.Read(strings.NewReader("%%MatrixMarket matrix coordinate real general\n2 3 2\n1 3 4\n2 1 5\n"))
	if err != nil {
		panic(err)
	}
	s, err := c.NewSparseFromMatrix(m)
	if err != nil {
		panic(err)
	}
	view, err := s.Transpose().Scale(2).ToMatrix()
	if err != nil {
		panic(err)
	}
	fmt.Println(mat.Formatted(view))
	// Output:
	// ⎡ 0  10⎤
	// ⎢ 0   0⎥
	// ⎣ 8   0⎦
}

func ExampleArray() {
	c := sparseExampleContext()
	defer c.Free()

	trace := func(a ggml.Array) (sum float32, err error) {
		rows, cols := a.Dims()
		for i := range min(rows, cols) {
			v, err := a.At(i, i)
			if err != nil {
				return 0, err
			}
			sum += v
		}
		return sum, nil
	}
	identity, err := c.NewSparseIdentity(3)
	if err != nil {
		panic(err)
	}
	fmt.Println(trace(identity))
	fmt.Println(trace(identity.Scale(2).ToDense()))
	// Output:
	// 3 <nil>
	// 6 <nil>
}

func ExampleMatmul() {
	a := mat.NewDense(2, 3, []float64{1, 2, 3, 4, 5, 6})
	product, err := ggml.Matmul(a, mat.NewVecDense(3, []float64{1, 0, -1}))
	check(err)
	gram, err := ggml.Tcrossprod(a, nil)
	check(err)
	fmt.Println(product.RawMatrix().Data, gram.RawMatrix().Data)
	// Output: [-2 -2] [14 32 32 77]
}

func ExampleCrossprod() {
	x := mat.NewDense(3, 2, []float64{1, 1, 1, 2, 1, 3}) // an intercept and one variable
	xtx, err := ggml.Crossprod(x, nil)
	check(err)
	xty, err := ggml.Crossprod(x, mat.NewVecDense(3, []float64{2, 4, 6}))
	check(err)
	fmt.Println(xtx.RawMatrix().Data, xty.RawMatrix().Data)
	// Output: [3 6 6 14] [12 28]
}

func ExampleMatmulF64() {
	product, err := ggml.MatmulF64(mat.NewDense(1, 2, []float64{1e9, 1}), mat.NewVecDense(2, []float64{1, 1}))
	check(err)
	fmt.Printf("%.0f\n", product.At(0, 0)) // float32 would lose the 1
	// Output: 1000000001
}
