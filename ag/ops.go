package ag

import (
	"math"

	"github.com/ggml/ggml"
)

// MatMul returns the textbook product of an m x k and a k x n matrix. If b is a
// batch of matrices, a multiplies each. It ports ag_matmul.
func (c *Context) MatMul(a, b *ggml.Tensor) *ggml.Tensor {
	if bad := c.firstBad(a, b); bad != nil {
		return bad
	}
	left, right := a.Shape(), b.Shape()
	if a.NDims() > 2 || left[1] != right[0] {
		return c.fail(ggml.ErrShape, "cannot multiply %s by %s: the first must be a matrix with a column for each row of the second",
			size(a), size(b))
	}
	if b.NDims() > 2 {
		columns := c.reshape(b, right[0], right[1]*right[2]*right[3], 1, 1)
		return c.reshape(c.MatMul(a, columns), left[0], right[1], right[2], right[3])
	}
	g := c.GGML()
	if c.Dtype() != ggml.TypeF32 {
		return g.MulMat(g.Cast(c.Transpose(a), c.dtype), c.contiguous(b))
	}
	return g.OutProd(c.contiguous(a), g.Transpose(c.contiguous(b)))
}

// Add returns a + b. A b of one row or one column is repeated. It ports ag_add.
func (c *Context) Add(a, b *ggml.Tensor) *ggml.Tensor { return c.broadcast(c.GGML().Add, a, b) }

// Sub returns a - b. A b of one row or one column is repeated. It ports ag_sub.
func (c *Context) Sub(a, b *ggml.Tensor) *ggml.Tensor { return c.broadcast(c.GGML().Sub, a, b) }

// Mul multiplies element by element. Either operand is repeated if it has one
// row or one column. It ports ag_mul.
func (c *Context) Mul(a, b *ggml.Tensor) *ggml.Tensor {
	if bad := c.firstBad(a, b); bad != nil {
		return bad
	}
	full := a.Shape()
	for i, n := range b.Shape() {
		if full[i] == 1 {
			full[i] = n
		}
	}
	if full != a.Shape() && stretches(b.Shape(), full) {
		a = c.GGML().Repeat4D(c.contiguous(a), full[0], full[1], full[2], full[3])
	}
	return c.broadcast(c.GGML().Mul, a, b)
}

// broadcast applies a binary op, without ggml's tiling of any b whose sizes divide a's.
func (c *Context) broadcast(op func(a, b *ggml.Tensor) *ggml.Tensor, a, b *ggml.Tensor) *ggml.Tensor {
	if bad := c.firstBad(a, b); bad != nil {
		return bad
	}
	if !stretches(b.Shape(), a.Shape()) {
		return c.fail(ggml.ErrShape, "cannot combine %s with %s: each size of the second must equal the first's or be 1", size(a), size(b))
	}
	return op(c.contiguous(a), c.contiguous(b))
}

func stretches(from, to [4]int) bool {
	for i, n := range from {
		if n != 1 && n != to[i] {
			return false
		}
	}
	return true
}

// Scale returns x times a number. It ports ag_scale.
func (c *Context) Scale(x *ggml.Tensor, factor float32) *ggml.Tensor {
	return c.GGML().Scale(c.contiguous(x), factor)
}

// Relu returns max(x, 0). It ports ag_relu.
func (c *Context) Relu(x *ggml.Tensor) *ggml.Tensor { return c.GGML().Relu(c.contiguous(x)) }

// Sigmoid returns 1 / (1 + exp(-x)). It ports ag_sigmoid.
func (c *Context) Sigmoid(x *ggml.Tensor) *ggml.Tensor { return c.GGML().Sigmoid(c.contiguous(x)) }

// Tanh returns the hyperbolic tangent of each element. It ports ag_tanh.
func (c *Context) Tanh(x *ggml.Tensor) *ggml.Tensor { return c.GGML().Tanh(c.contiguous(x)) }

// Softmax turns each column into probabilities. It ports ag_softmax.
func (c *Context) Softmax(x *ggml.Tensor) *ggml.Tensor { return c.GGML().SoftMax(c.contiguous(x)) }

// Log returns the natural logarithm of each element. It ports ag_log.
func (c *Context) Log(x *ggml.Tensor) *ggml.Tensor { return c.GGML().Log(c.contiguous(x)) }

// Exp returns e to the power of each element. It ports ag_exp.
func (c *Context) Exp(x *ggml.Tensor) *ggml.Tensor { return c.GGML().Exp(c.contiguous(x)) }

// Clamp limits each element to the range from lo to hi; either may be infinite. It ports ag_clamp.
func (c *Context) Clamp(x *ggml.Tensor, lo, hi float32) *ggml.Tensor {
	return c.GGML().Clamp(c.contiguous(x), max(lo, -math.MaxFloat32), min(hi, math.MaxFloat32))
}

// Pow raises each element to the power p. A negative element needs a whole p,
// and gives NaN otherwise. It ports ag_pow.
func (c *Context) Pow(x *ggml.Tensor, p float32) *ggml.Tensor {
	g, x := c.GGML(), c.contiguous(x)
	whole := p == float32(int32(p))
	switch {
	case p == 0:
		return g.ScaleBias(x, 0, 1)
	case p == 1:
		return x
	case p == 0.5:
		return g.Sqrt(x)
	case whole && p < 0:
		return c.Pow(g.Div(g.Fill(g.Detach(x), 1), x), -p)
	case whole && int32(p)%2 == 0:
		return g.Sqr(c.Pow(x, p/2))
	case whole:
		return g.Mul(c.Pow(x, p-1), x)
	case p > 1:
		// The nudge is lost in rounding, except at 0, where the gradient would be 0/0.
		x = g.ScaleBias(x, 1, 0x1p-120)
	}
	return g.Exp(g.Scale(g.Log(x), p))
}

// A Reduction says which elements [Context.Sum] and [Context.Mean] combine. It is ggmlR's dim.
type Reduction int

// The reductions.
const (
	All       Reduction = iota // one value
	PerRow                     // a column with one value for each row; dim = 1
	PerColumn                  // a row with one value for each column; dim = 2
)

// Sum adds up elements. It ports ag_sum.
func (c *Context) Sum(x *ggml.Tensor, r Reduction) *ggml.Tensor {
	g, ne := c.GGML(), x.Shape()
	switch r {
	case All:
		return g.Sum(c.contiguous(x))
	case PerRow:
		return c.reshape(g.SumRows(c.Transpose(x)), ne[0], 1, ne[2], ne[3])
	case PerColumn:
		return g.SumRows(c.contiguous(x))
	}
	return c.fail(ggml.ErrUnsupported, "reduction %d is none of All, PerRow and PerColumn", r)
}

// Mean averages elements. It ports ag_mean.
func (c *Context) Mean(x *ggml.Tensor, r Reduction) *ggml.Tensor {
	sum := c.Sum(x, r)
	if sum.Err() != nil {
		return sum
	}
	return c.Scale(sum, float32(sum.Nelements())/float32(x.Nelements()))
}

// Reshape lays the elements of x out, column by column, as a matrix of another
// size. Either size may be -1, to be worked out. It ports ag_reshape.
func (c *Context) Reshape(x *ggml.Tensor, rows, cols int) *ggml.Tensor {
	if rows == -1 && cols > 0 {
		rows = x.Nelements() / cols
	} else if cols == -1 && rows > 0 {
		cols = x.Nelements() / rows
	}
	return c.reshape(x, rows, cols, 1, 1)
}

// Transpose swaps rows and columns. It ports ag_transpose.
func (c *Context) Transpose(x *ggml.Tensor) *ggml.Tensor {
	return c.GGML().Cont(c.GGML().Transpose(x))
}

func (c *Context) reshape(x *ggml.Tensor, ne0, ne1, ne2, ne3 int) *ggml.Tensor {
	return c.GGML().Reshape4D(c.contiguous(x), ne0, ne1, ne2, ne3)
}

// contiguous lets every op take a view that was made with the context beneath.
func (c *Context) contiguous(x *ggml.Tensor) *ggml.Tensor {
	if x.IsContiguous() {
		return x
	}
	return c.GGML().Cont(x)
}
