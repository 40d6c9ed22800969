package api

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/test/ref64"
)

// extremeOnlyCases are the ops, losses and layers that the table of gradient rules lacks.
func extremeOnlyCases(t *testing.T) []gradCase {
	return slices.Concat(rankCases(), sparseCases(), optimizerCases(), agCases(), []gradCase{dropoutCase(t)})
}

// rankCases compare the values that the positions pick, so that any order of a tie is right.
func rankCases() []gradCase {
	type T = ggml.Tensor
	const n = 7
	largest := func(name string, k int, positions func(b *gradBuilder, x *T) *T) gradCase {
		return gradCase{
			name: name, dims: gradDims{{n}}, stepwise: true,
			ops: func(b *gradBuilder, x []*T) *T { return b.GetRows(b.Reshape2D(x[0], 1, n), positions(b, x[0])) },
			model: func(x []ref64.T) ref64.T {
				sorted := slices.Clone(x[0].Data)
				slices.SortFunc(sorted, func(a, b float64) int { return cmp.Compare(-a, -b) }) // NaN comes first
				return ref64.T{Ne: ref64.Shape(1, k), Data: sorted[:k]}
			},
		}
	}
	return []gradCase{
		largest("Argmax", 1, func(b *gradBuilder, x *T) *T { return b.Argmax(x) }),
		largest("TopK", 1, func(b *gradBuilder, x *T) *T { return b.TopK(x, 1) }),
		largest("Argsort", n, func(b *gradBuilder, x *T) *T { return b.Argsort(x, ggml.SortOrderDesc) }),
	}
}

func sparseCases() []gradCase {
	type T = ggml.Tensor
	rowPtr, colIdx := []int{0, 2, 2, 5}, []int{0, 3, 0, 1, 2}
	matrix := func(b *gradBuilder, values *T) *ggml.Sparse {
		s, err := b.NewCSR(3, 4, rowPtr, colIdx, make([]float32, 5))
		require.NoError(b.t, err)
		return s.WithValues(values)
	}
	// overRow adds up f over the stored entries of a row.
	overRow := func(row int, f func(entry int) float64) float64 {
		return ref64.Sum(rowPtr[row+1]-rowPtr[row], func(k int) float64 { return f(rowPtr[row] + k) })
	}
	return []gradCase{{
		name: "SpMM", dims: gradDims{{5}, {2, 4}},
		ops: func(b *gradBuilder, x []*T) *T { return b.SpMM(matrix(b, x[0]), x[1]) },
		model: func(x []ref64.T) ref64.T {
			return ref64.New(ref64.Shape(2, 3), func(i ref64.Index) float64 {
				return overRow(i[1], func(k int) float64 { return x[0].Data[k] * x[1].At(ref64.Index{i[0], colIdx[k]}) })
			})
		},
	}, {
		name: "ToDense", dims: gradDims{{5}},
		ops: func(b *gradBuilder, x []*T) *T { return matrix(b, x[0]).ToDense() },
		model: func(x []ref64.T) ref64.T {
			return ref64.New(ref64.Shape(4, 3), func(i ref64.Index) float64 {
				return overRow(i[1], func(k int) float64 { return x[0].AtOrZero(ref64.Index{k, colIdx[k] - i[0]}) })
			})
		},
	}}
}

func dropoutCase(t *testing.T) gradCase {
	const n = 16
	drop := func(b *gradBuilder, x []*ggml.Tensor) *ggml.Tensor {
		return b.Dropout(x[0], b.ints([]int32{1}, 1), 0.25)
	}
	b := newDynamicGradBuilder(t)
	kept := b.values(drop(b, []*ggml.Tensor{b.vector(slices.Repeat([]float64{1}, n)...)}))[0]
	return gradCase{name: "Dropout", dims: gradDims{{n}}, ops: drop, model: func(x []ref64.T) ref64.T {
		return ref64.New(x[0].Ne, func(i ref64.Index) float64 {
			if kept[i[0]] == 0 {
				return 0
			}
			return x[0].At(i) / 0.75
		})
	}}
}

// optimizerCases take the first step of weights x[0] for gradients x[1].
func optimizerCases() []gradCase {
	type T = ggml.Tensor
	const rate = 0.5
	first := func(name string, open func([]*T, ...ggml.OptimizerOption) (*ggml.Optimizer, error), step func(g float64) float64) gradCase {
		return gradCase{
			name: name, dims: gradDims{{5}, {5}}, stepwise: true,
			ops: func(b *gradBuilder, x []*T) *T {
				optimizer, err := open(x[:1], ggml.LearningRate(rate))
				require.NoError(b.t, err)
				defer optimizer.Free()
				require.NoError(b.t, optimizer.StepWith(ggml.Gradients{x[0]: x[1]}))
				return x[0]
			},
			model: func(x []ref64.T) ref64.T { return x[0].Sub(x[1].Map(step).Affine(rate, 0)) },
		}
	}
	return []gradCase{
		first("NewSGD", ggml.NewSGD, func(g float64) float64 { return g }),
		first("NewAdam", ggml.NewAdam, func(g float64) float64 { return g / (math.Sqrt(g*g) + 1e-8) }),
	}
}

func agCases() []gradCase {
	type C = ag.Context
	type T = ggml.Tensor
	loss := func(name string, f func(c *C, pred, target *T) *T, model func(pred, target ref64.T) ref64.T) gradCase {
		return gradCase{
			name: "ag." + name, dims: gradDims{{4, 3}, {4, 3}},
			ops:   func(b *gradBuilder, x []*T) *T { return f(b.ag, x[0], x[1]) },
			model: func(x []ref64.T) ref64.T { return model(x[0], x[1]) },
		}
	}
	mean := func(x ref64.T) ref64.T { return ref64.Scalar(x.Total() / float64(len(x.Data))) }
	power := func(p float64) gradCase {
		return gradCase{
			name: "ag.Pow", dims: gradDims{{5}}, positive: true,
			ops:   func(b *gradBuilder, x []*T) *T { return b.ag.Pow(x[0], float32(p)) },
			model: func(x []ref64.T) ref64.T { return x[0].Map(func(v float64) float64 { return math.Pow(v, p) }) },
		}
	}
	probabilities := loss("CrossEntropyLoss", (*C).CrossEntropyLoss, func(pred, target ref64.T) ref64.T {
		return mean(pred.Map(func(p float64) float64 { return -4 * math.Log(min(max(p, 1e-7), 1-1e-7)) }).Mul(target))
	})
	return []gradCase{
		loss("MSELoss", (*C).MSELoss, func(pred, target ref64.T) ref64.T { return mean(pred.Sub(target).Mul(pred.Sub(target))) }),
		loss("SoftmaxCrossEntropyLoss", (*C).SoftmaxCrossEntropyLoss, ref64.T.CrossEntropy),
		loss("MAELoss", (*C).MAELoss, func(pred, target ref64.T) ref64.T { return mean(pred.Sub(target).Map(math.Abs)) }),
		{
			name: "ag.SigmoidCrossEntropyLoss", dims: gradDims{{3}},
			ops: func(b *gradBuilder, x []*T) *T {
				return b.ag.SigmoidCrossEntropyLoss(x[0], b.ag.Tensor([]float32{0, 1, 0}))
			},
			model: func(x []ref64.T) ref64.T {
				wrong := x[0].Mul(ref64.T{Ne: x[0].Ne, Data: []float64{1, -1, 1}})
				return mean(wrong.Map(func(z float64) float64 { return max(z, 0) + math.Log1p(math.Exp(-math.Abs(z))) }))
			},
		},
		{
			name: "ag.LayerNorm", dims: gradDims{{5, 3}},
			ops:   func(b *gradBuilder, x []*T) *T { return b.ag.LayerNorm(5, ag.NormEpsilon(0.25)).Forward(x[0]) },
			model: func(x []ref64.T) ref64.T { return x[0].Norm(0.25) },
		},
		probabilities.inSteps(), // by design its gradient passes the clamp
		power(0), power(3), power(-1), power(0.5), power(1.5),
		{
			name: "ag.SoftmaxCrossEntropyLoss of labels", dims: gradDims{{7, 1}},
			ops:   func(b *gradBuilder, x []*T) *T { return b.ag.SoftmaxCrossEntropyLoss(x[0], b.ag.Indices([]int{6})) },
			model: func(x []ref64.T) ref64.T { return x[0].CrossEntropy(ref64.T{Ne: x[0].Ne, Data: []float64{6: 1}}) },
		},
		{
			name: "ag.BatchNorm", dims: gradDims{{3, 5}},
			ops:   func(b *gradBuilder, x []*T) *T { return b.ag.BatchNorm(3, ag.NormEpsilon(0.25)).Forward(x[0]) },
			model: func(x []ref64.T) ref64.T { return x[0].Transpose().Norm(0.25).Transpose() },
		},
	}
}
