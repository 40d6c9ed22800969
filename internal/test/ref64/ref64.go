// Package ref64 is a slow float64 model of ggml's ops, written from their
// definitions and sharing no code with the binding. Tests differentiate it
// numerically to check the gradient rules.
package ref64

import (
	"math"
	"slices"
)

// Index is a position, or a shape, fastest dimension first.
type Index = [4]int

// T is a contiguous tensor.
type T struct {
	Ne   Index
	Data []float64
}

// Shape pads dimensions with ones.
func Shape(dims ...int) Index {
	ne := Index{1, 1, 1, 1}
	copy(ne[:], dims)
	return ne
}

// New returns the tensor of shape ne whose elements f gives, in memory order.
func New(ne Index, f func(Index) float64) T {
	t := T{ne, make([]float64, ne[0]*ne[1]*ne[2]*ne[3])}
	var i Index
	for k := range t.Data {
		t.Data[k] = f(i)
		for d := range ne {
			if i[d]++; i[d] < ne[d] {
				break
			}
			i[d] = 0
		}
	}
	return t
}

// At returns an element, tiling t past its ends.
func (t T) At(i Index) float64 {
	k := 0
	for d := 3; d >= 0; d-- {
		if i[d] >= t.Ne[d] {
			i[d] %= t.Ne[d]
		}
		k = k*t.Ne[d] + i[d]
	}
	return t.Data[k]
}

// Inside reports whether t has an element at i.
func (t T) Inside(i Index) bool {
	for d, n := range t.Ne {
		if i[d] < 0 || i[d] >= n {
			return false
		}
	}
	return true
}

// AtOrZero returns an element, or zero past t's ends.
func (t T) AtOrZero(i Index) float64 {
	if !t.Inside(i) {
		return 0
	}
	return t.At(i)
}

// Float32 returns the elements, rounded.
func (t T) Float32() []float32 {
	out := make([]float32, len(t.Data))
	for k, v := range t.Data {
		out[k] = float32(v)
	}
	return out
}

// Clone returns a copy that shares nothing with t.
func (t T) Clone() T { return T{t.Ne, slices.Clone(t.Data)} }

// Reshape gives the same elements another shape.
func (t T) Reshape(dims ...int) T { return T{Shape(dims...), t.Data} }

// Map applies f to each element.
func (t T) Map(f func(float64) float64) T {
	return t.Zip(t, func(v, _ float64) float64 { return f(v) })
}

// Zip applies f to the elements of t and of u tiled to t's shape.
func (t T) Zip(u T, f func(a, b float64) float64) T {
	if u.Ne != t.Ne {
		u = New(t.Ne, u.At)
	}
	out := t.Clone()
	for k, v := range t.Data {
		out.Data[k] = f(v, u.Data[k])
	}
	return out
}

// Add returns t + u.
func (t T) Add(u T) T { return t.Zip(u, func(a, b float64) float64 { return a + b }) }

// Sub returns t - u.
func (t T) Sub(u T) T { return t.Zip(u, func(a, b float64) float64 { return a - b }) }

// Mul returns t * u.
func (t T) Mul(u T) T { return t.Zip(u, func(a, b float64) float64 { return a * b }) }

// Div returns t / u.
func (t T) Div(u T) T { return t.Zip(u, func(a, b float64) float64 { return a / b }) }

// Affine returns s*t + b.
func (t T) Affine(s, b float64) T { return t.Map(func(v float64) float64 { return s*v + b }) }

// Sum returns f(0) + ... + f(n-1).
func Sum(n int, f func(int) float64) (sum float64) {
	for k := range n {
		sum += f(k)
	}
	return sum
}

// Total returns the sum of the elements.
func (t T) Total() float64 { return Sum(len(t.Data), func(k int) float64 { return t.Data[k] }) }

// Scalar returns a tensor of one element.
func Scalar(v float64) T { return T{Shape(), []float64{v}} }

// With returns i with one coordinate replaced.
func With(i Index, dim, v int) Index {
	i[dim] = v
	return i
}

// SumRows sums along dimension 0.
func (t T) SumRows() T {
	return New(With(t.Ne, 0, 1), func(i Index) float64 {
		return Sum(t.Ne[0], func(k int) float64 { return t.At(With(i, 0, k)) })
	})
}

// Mean averages along dimension 0.
func (t T) Mean() T { return t.SumRows().Affine(1/float64(t.Ne[0]), 0) }

// Permute moves dimension d to axes[d].
func (t T) Permute(axes Index) T {
	var ne Index
	for d, to := range axes {
		ne[to] = t.Ne[d]
	}
	return New(ne, func(i Index) float64 { return t.At(Index{i[axes[0]], i[axes[1]], i[axes[2]], i[axes[3]]}) })
}

// Transpose swaps dimensions 0 and 1.
func (t T) Transpose() T { return t.Permute(Index{1, 0, 2, 3}) }

// View reads t's memory with strides and an offset counted in elements.
func (t T) View(ne, strides Index, offset int) T {
	return New(ne, func(i Index) float64 {
		return t.Data[offset+i[0]*strides[0]+i[1]*strides[1]+i[2]*strides[2]+i[3]*strides[3]]
	})
}

// Concat joins t and u along dim.
func (t T) Concat(u T, dim int) T {
	return New(With(t.Ne, dim, t.Ne[dim]+u.Ne[dim]), func(i Index) float64 {
		if t.Inside(i) {
			return t.At(i)
		}
		return u.At(With(i, dim, i[dim]-t.Ne[dim]))
	})
}

// MulMat returns the dot products of the rows of t with the rows of u.
func (t T) MulMat(u T) T {
	return New(With(u.Ne, 0, t.Ne[1]), func(i Index) float64 {
		return Sum(t.Ne[0], func(k int) float64 {
			return t.At(Index{k, i[0], i[2] * t.Ne[2] / u.Ne[2], i[3] * t.Ne[3] / u.Ne[3]}) * u.At(With(i, 0, k))
		})
	})
}

// SoftMax normalises the exponentials of each row.
func (t T) SoftMax() T { return t.logSoftMax().Map(math.Exp) }

func (t T) logSoftMax() T {
	shifted := t.Clone()
	for row := range slices.Chunk(shifted.Data, t.Ne[0]) {
		top := slices.Max(row)
		for k := range row {
			row[k] -= top
		}
	}
	return shifted.Sub(shifted.Map(math.Exp).SumRows().Map(math.Log))
}

// RMSNorm divides each row by its root mean square.
func (t T) RMSNorm(eps float64) T { return t.Div(t.Mul(t).Mean().Affine(1, eps).Map(math.Sqrt)) }

// Norm gives each row mean 0 and variance 1.
func (t T) Norm(eps float64) T { return t.Sub(t.Mean()).RMSNorm(eps) }

// CrossEntropy returns the mean over rows of -sum(labels * log(softmax(t))).
// A class whose label is 0 adds nothing, even if it is impossible.
func (t T) CrossEntropy(labels T) T {
	terms := t.logSoftMax().Zip(labels, func(log, label float64) float64 {
		if label == 0 && math.IsInf(log, -1) {
			return 0
		}
		return log * label
	})
	return Scalar(-terms.Total() * float64(t.Ne[0]) / float64(len(t.Data)))
}

// Gradient differentiates f by each element of x, by central differences.
// It moves x's elements while f runs and then puts them back.
func Gradient(f func() float64, x T, step float64) T {
	grad := x.Clone()
	for k, v := range x.Data {
		x.Data[k] = v + step
		above := f()
		x.Data[k] = v - step
		grad.Data[k] = (above - f()) / (2 * step)
		x.Data[k] = v
	}
	return grad
}
