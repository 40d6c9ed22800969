package plain

import (
	"math"
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
)

// MatMul multiplies matrices of [M, K] by matrices of [K, N].
type MatMul struct {
	M, K, N        int
	Batch          []int // the leading axes of the result
	BatchA, BatchB []int // those of the operands, of the same rank; they broadcast
	Shape          []int // without M or N where an operand is a vector
}

func resolveMatMul(a, b []int) MatMul {
	need(len(a) > 0 && len(b) > 0, "it cannot multiply a scalar")
	m := MatMul{M: 1, K: a[len(a)-1], N: 1}
	var tail []int
	if len(a) > 1 {
		m.M, m.BatchA = a[len(a)-2], a[:len(a)-2]
		tail = append(tail, m.M)
	}
	if len(b) > 1 {
		m.N, m.BatchB = b[len(b)-1], b[:len(b)-2]
		tail = append(tail, m.N)
	}
	need(b[len(m.BatchB)] == m.K, "the inner axes differ")
	m.Batch = must(array.Broadcast(m.BatchA, m.BatchB))
	m.BatchA, m.BatchB = array.Align(m.BatchA, len(m.Batch)), array.Align(m.BatchB, len(m.Batch))
	m.Shape = valid(slices.Concat(m.Batch, tail))
	return m
}

func parseMatMul(*attributes) resolver {
	return func(in operands) Meaning {
		sameType(in[0], in[1])
		return resolveMatMul(in[0].Shape(), in[1].Shape())
	}
}

func (m MatMul) run(c *call) results { return one(m.of(c, c.in[0], c.in[1])) }

func (m MatMul) of(c *call, a, b *array.Array) *array.Array {
	x := wide(a)
	out := newArray(x.Type(), m.Shape...)
	if out.Len() > 0 {
		arithmeticOf(x).matMul(c, m, out, x, wide(b))
	}
	return cast(out, a.Type())
}

func (c *call) matMul(a, b *array.Array) *array.Array {
	sameType(a, b)
	return resolveMatMul(a.Shape(), b.Shape()).of(c, a, b)
}

func (loops[T]) matMul(c *call, m MatMul, out, a, b *array.Array) {
	y, left, right := array.Data[T](out), array.Data[T](a), array.Data[T](b)
	walk := array.NewWalk(m.Batch, array.BroadcastStrides(m.BatchA, len(m.Batch)), array.BroadcastStrides(m.BatchB, len(m.Batch)))
	for start, at := range walk.Rows() {
		for i := range walk.Len {
			factors := matrix[T]{left[(at[0]+i*walk.Step[0])*m.M*m.K:], m.M, m.K, m.K, 1}
			addProduct(c, y[(start+i)*m.M*m.N:], factors, right[(at[1]+i*walk.Step[1])*m.K*m.N:], m.N)
		}
	}
}

// matrix is a strided view of a slice.
type matrix[T any] struct {
	data                []T
	rows, columns       int
	rowStep, columnStep int
}

// addProduct adds a b to y, where y and b are dense and have n columns.
func addProduct[T array.Number](c *call, y []T, a matrix[T], b []T, n int) {
	const panel, depth = 512, 64 // so that a block of b stays in the cache for all rows of a
	for j := 0; j < n; j += panel {
		width := min(panel, n-j)
		for first := 0; first < a.columns; first += depth {
			end := min(first+depth, a.columns)
			for i := range a.rows {
				row, k, factors, step := y[i*n+j:][:width], first, a.data[i*a.rowStep:], a.columnStep
				for ; k+4 <= end; k += 4 {
					addFour(row, b[k*n+j:], n, factors[k*step], factors[(k+1)*step], factors[(k+2)*step], factors[(k+3)*step])
				}
				for ; k < end; k++ {
					addScaled(row, b[k*n+j:], factors[k*step])
				}
				c.tick(width * (end - first))
			}
		}
	}
}

// addFour adds to y four rows of b, which are n apart, each times its factor.
func addFour[T array.Number](y, b []T, n int, f0, f1, f2, f3 T) {
	b0, b1, b2, b3 := b[:len(y)], b[n:][:len(y)], b[2*n:][:len(y)], b[3*n:][:len(y)]
	for i := range y {
		y[i] += f0*b0[i] + f1*b1[i] + f2*b2[i] + f3*b3[i]
	}
}

func addScaled[T array.Number](y, x []T, factor T) {
	for i, v := range x[:len(y)] {
		y[i] += factor * v
	}
}

// Gemm is Alpha A B + Beta C, of shape [M, N]. C is optional, and broadcasts.
type Gemm struct {
	M, K, N        int
	TransA, TransB bool
	Alpha, Beta    float64
}

func parseGemm(a *attributes) resolver {
	a.ignore("broadcast")
	settings := Gemm{TransA: a.flag("transA", false), TransB: a.flag("transB", false), Alpha: a.float("alpha", 1), Beta: a.float("beta", 1)}
	return func(in operands) Meaning {
		sameType(in[0], in[1:]...)
		need(in[0].Rank() == 2 && in[1].Rank() == 2, "it takes matrices")
		m, left, right := settings, in[0].Shape(), in[1].Shape()
		m.M, m.K, m.N = left[bit(m.TransA)], left[1-bit(m.TransA)], right[1-bit(m.TransB)]
		need(right[bit(m.TransB)] == m.K, "the inner axes differ")
		if valid([]int{m.M, m.N}); in.at(2) != nil {
			needStretch("C", in[2].Shape(), []int{m.M, m.N})
		}
		return m
	}
}

func (m Gemm) run(c *call) results {
	a, b := wide(c.in[0]), wide(c.in[1])
	if m.TransA {
		a = c.transpose(a, 1, 0)
	}
	var y *array.Array
	if m.TransB { // which is a weight, and so larger than the other two
		y = c.transpose(c.matMul(b, c.transpose(a, 1, 0)), 1, 0)
	} else {
		y = c.matMul(a, b)
	}
	y = c.scaled(y, m.Alpha)
	if bias := c.in.at(2); bias != nil && m.Beta != 0 {
		y = c.binary("Add", y, c.scaled(wide(bias), m.Beta))
	}
	return one(cast(y, c.in[0].Type()))
}

func (c *call) scaled(x *array.Array, factor float64) *array.Array {
	if factor == 1 {
		return x
	}
	return c.apply(func(v float64) float64 { return v * factor }, x)
}

func determinant(c *call) results {
	x, rank := c.in[0], c.in[0].Rank()
	need(rank >= 2 && x.Shape()[rank-1] == x.Shape()[rank-2], "it takes square matrices")
	n := x.Shape()[rank-1]
	out, y := zeros[float64](x.Shape()[:rank-2]...)
	work := alloc[float64](x.Len())
	copy(work, as[float64](x))
	for i := range y {
		y[i] = c.eliminate(work[i*n*n:], n)
	}
	return one(cast(out, x.Type()))
}

// eliminate makes a matrix triangular, and returns its determinant.
func (c *call) eliminate(a []float64, n int) float64 {
	det := 1.0
	for k := range n {
		pivot := k
		for i := k; i < n; i++ {
			if math.Abs(a[i*n+k]) > math.Abs(a[pivot*n+k]) {
				pivot = i
			}
		}
		if pivot != k {
			for j := range n {
				a[k*n+j], a[pivot*n+j] = a[pivot*n+j], a[k*n+j]
			}
			det = -det
		}
		if det *= a[k*n+k]; det == 0 {
			return 0
		}
		for i := k + 1; i < n; i++ {
			addScaled(a[i*n+k:(i+1)*n], a[k*n+k:], -a[i*n+k]/a[k*n+k])
			c.tick(n)
		}
	}
	return det
}
