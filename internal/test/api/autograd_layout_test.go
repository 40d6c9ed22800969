package api

import (
	"fmt"
	"math/rand/v2"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/ref64"
)

// randomLayoutGradCases gives two-operand ops permuted operands and a permuted
// gradient. Many dimensions are 1, where strides say least about a layout.
func randomLayoutGradCases(n int) []gradCase {
	type T = ggml.Tensor
	rng := rand.New(rand.NewPCG(9, 10))
	cases := make([]gradCase, n)
	for i := range cases {
		var small, big ref64.Index
		for d := range 4 {
			small[d] = 1 + rng.IntN(2)
			big[d] = small[d] * (1 + rng.IntN(2))
		}
		dim := rng.IntN(4)
		op := []struct {
			name   string
			shapes [2]ref64.Index
			ops    func(c *ggml.Context, a, b *T) *T
			model  func(a, b ref64.T) ref64.T
		}{
			{"MulMat", [2]ref64.Index{ref64.With(small, 0, big[0]), big}, (*ggml.Context).MulMat, ref64.T.MulMat},
			{
				"OutProd", [2]ref64.Index{ref64.With(small, 1, big[1]), big}, (*ggml.Context).OutProd,
				func(a, b ref64.T) ref64.T { return a.Transpose().MulMat(b.Transpose()) },
			},
			{"Mul", [2]ref64.Index{big, small}, func(c *ggml.Context, a, b *T) *T { return c.Mul(c.Cont(a), b) }, ref64.T.Mul},
			{"Sub", [2]ref64.Index{big, small}, func(c *ggml.Context, a, b *T) *T { return c.Sub(c.Cont(a), b) }, ref64.T.Sub},
			{
				"Concat", [2]ref64.Index{big, ref64.With(big, dim, 1)}, func(c *ggml.Context, a, b *T) *T { return c.Concat(a, b, dim) },
				func(a, b ref64.T) ref64.T { return a.Concat(b, dim) },
			},
		}[i%5]
		axes := [3]ref64.Index{ref64.Index(rng.Perm(4)), ref64.Index(rng.Perm(4)), ref64.Index(rng.Perm(4))}
		dims := gradDims{make([]int, 4), make([]int, 4)}
		for k := range dims {
			for d, to := range axes[k] {
				dims[k][d] = op.shapes[k][to]
			}
		}
		cases[i] = gradCase{
			name: fmt.Sprint(op.name, op.shapes, axes), dims: dims,
			ops: func(b *gradBuilder, x []*T) *T {
				permute := func(t *T, k int) *T { return b.Permute(t, axes[k][0], axes[k][1], axes[k][2], axes[k][3]) }
				return permute(op.ops(b.Context, permute(x[0], 0), permute(x[1], 1)), 2)
			},
			model: func(x []ref64.T) ref64.T {
				return op.model(x[0].Permute(axes[0]), x[1].Permute(axes[1])).Permute(axes[2])
			},
		}
	}
	return cases
}
