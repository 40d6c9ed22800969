package api

import (
	"fmt"
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/ref64"
)

// Short names keep each case of the tables below to a line or two.
type (
	gradOps   = func(b *gradBuilder, x []*ggml.Tensor) *ggml.Tensor
	gradModel = func(x []ref64.T) ref64.T
	gradDims  = [][]int
)

func unaryGradCase(name string, op func(*ggml.Context, *ggml.Tensor) *ggml.Tensor, f func(float64) float64) gradCase {
	return gradCase{
		name: name, dims: gradDims{{7, 3}},
		ops:   func(b *gradBuilder, x []*ggml.Tensor) *ggml.Tensor { return op(b.Context, b.Scale(x[0], 2)) },
		model: func(x []ref64.T) ref64.T { return x[0].Affine(2, 0).Map(f) },
	}
}

func elementwiseGradCases() []gradCase {
	type C = ggml.Context
	hardsigmoid := func(x float64) float64 { return min(max((x+3)/6, 0), 1) }
	sign := func(x float64) float64 { return min(max(x*math.MaxFloat64, -1), 1) }
	elu := func(x float64) float64 { return max(x, 0) + math.Expm1(min(x, 0)) }
	leaky := func(slope float32, inplace bool) gradCase {
		return unaryGradCase(fmt.Sprint("LeakyRelu ", slope, inplace),
			func(c *C, x *ggml.Tensor) *ggml.Tensor { return c.LeakyRelu(x, slope, inplace) },
			func(x float64) float64 { return max(x, 0) + float64(slope)*min(x, 0) })
	}
	cases := []gradCase{
		unaryGradCase("Neg", (*C).Neg, func(x float64) float64 { return -x }),
		unaryGradCase("Abs", (*C).Abs, math.Abs),
		unaryGradCase("Sqr", (*C).Sqr, func(x float64) float64 { return x * x }),
		unaryGradCase("Sqrt", (*C).Sqrt, math.Sqrt).onPositives(),
		unaryGradCase("Log", (*C).Log, math.Log).onPositives(),
		unaryGradCase("Exp", (*C).Exp, math.Exp),
		unaryGradCase("Sin", (*C).Sin, math.Sin),
		unaryGradCase("Cos", (*C).Cos, math.Cos),
		unaryGradCase("Tanh", (*C).Tanh, math.Tanh),
		unaryGradCase("Sigmoid", (*C).Sigmoid, ref64.Sigmoid),
		unaryGradCase("Relu", (*C).Relu, ref64.Relu),
		unaryGradCase("Elu", (*C).Elu, elu),
		unaryGradCase("Silu", (*C).Silu, ref64.Silu),
		unaryGradCase("Gelu", (*C).Gelu, ref64.Gelu).rough(),
		unaryGradCase("GeluQuick", (*C).GeluQuick, ref64.GeluQuick).rough(),
		unaryGradCase("GeluErf", (*C).GeluErf, ref64.GeluErf),
		unaryGradCase("Softplus", (*C).Softplus, func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }),
		unaryGradCase("Hardsigmoid", (*C).Hardsigmoid, hardsigmoid),
		unaryGradCase("Hardswish", (*C).Hardswish, func(x float64) float64 { return x * hardsigmoid(x) }),
		unaryGradCase("Floor", (*C).Floor, math.Floor).inSteps(),
		unaryGradCase("Ceil", (*C).Ceil, math.Ceil).inSteps(),
		unaryGradCase("Round", (*C).Round, math.Round).inSteps(),
		unaryGradCase("Sgn", (*C).Sgn, sign),
		unaryGradCase("Step", (*C).Step, func(x float64) float64 { return max(sign(x), 0) }),
		unaryGradCase("ReluInplace", (*C).ReluInplace, ref64.Relu),
		unaryGradCase("TanhInplace", (*C).TanhInplace, math.Tanh),
		unaryGradCase("SigmoidInplace", (*C).SigmoidInplace, ref64.Sigmoid),
		unaryGradCase("EluInplace", (*C).EluInplace, elu),
		unaryGradCase("ExpInplace", (*C).ExpInplace, math.Exp),
		leaky(0.1, false), leaky(0.1, true), leaky(-0.5, false),
		unaryGradCase("Clamp", func(c *C, x *ggml.Tensor) *ggml.Tensor { return c.Clamp(x, -1, 2) },
			func(x float64) float64 { return min(max(x, -1), 2) }),
		unaryGradCase("ScaleBias", func(c *C, x *ggml.Tensor) *ggml.Tensor { return c.ScaleBias(x, -3, 2) },
			func(x float64) float64 { return 2 - 3*x }),
		unaryGradCase("used twice", func(c *C, x *ggml.Tensor) *ggml.Tensor { return c.Add(c.Mul(x, x), x) },
			func(x float64) float64 { return x*x + x }),
		unaryGradCase("Cast", func(c *C, x *ggml.Tensor) *ggml.Tensor { return c.Cast(c.Sqr(c.Cast(x, ggml.TypeF16)), ggml.TypeF32) },
			func(x float64) float64 { return x * x }).rough(),
		binaryGradCase("Add1", gradDims{{4, 3}, {1}}, (*C).Add1, ref64.T.Add),
	}
	for _, small := range (gradDims{{4, 6, 2, 2}, {4}, {1}, {1, 6}, {2, 3, 1, 2}, {1, 1, 2}, {1, 2, 1, 2}}) {
		dims := gradDims{{4, 6, 2, 2}, small}
		cases = append(cases,
			binaryGradCase("Add", dims, (*C).Add, ref64.T.Add), binaryGradCase("Sub", dims, (*C).Sub, ref64.T.Sub),
			binaryGradCase("Mul", dims, (*C).Mul, ref64.T.Mul), binaryGradCase("Div", dims, (*C).Div, ref64.T.Div).onPositives(),
			binaryGradCase("Repeat", dims, func(c *C, a, b *ggml.Tensor) *ggml.Tensor { return c.Repeat(b, a) },
				func(a, b ref64.T) ref64.T { return ref64.New(a.Ne, b.At) }))
	}
	return cases
}

func binaryGradCase(name string, dims gradDims, op func(c *ggml.Context, a, b *ggml.Tensor) *ggml.Tensor, f func(a, b ref64.T) ref64.T) gradCase {
	return gradCase{
		name: fmt.Sprint(name, dims), dims: dims,
		ops:   func(b *gradBuilder, x []*ggml.Tensor) *ggml.Tensor { return op(b.Context, x[0], x[1]) },
		model: func(x []ref64.T) ref64.T { return f(x[0], x[1]) },
	}
}

func wholeGradCase(name string, dims []int, op func(*ggml.Context, *ggml.Tensor) *ggml.Tensor, f func(ref64.T) ref64.T) gradCase {
	return gradCase{
		name: fmt.Sprint(name, dims), dims: gradDims{dims},
		ops:   func(b *gradBuilder, x []*ggml.Tensor) *ggml.Tensor { return op(b.Context, x[0]) },
		model: func(x []ref64.T) ref64.T { return f(x[0]) },
	}
}

func gluGradCases() []gradCase {
	type C = ggml.Context
	type T = ggml.Tensor
	cases := []gradCase{
		binaryGradCase("SwigluOai", gradDims{{6, 3}, {6, 3}}, func(c *C, a, b *T) *T { return c.SwigluOai(a, b, 1.5, 1) },
			func(a, b ref64.T) ref64.T {
				return a.Zip(b, func(x, y float64) float64 { return ref64.Silu(1.5*min(x, 1)) / 1.5 * (min(max(y, -1), 1) + 1) })
			}),
		wholeGradCase("Glu SwigluOai", []int{4}, func(c *C, x *T) *T { return c.Glu(x, ggml.GluOpSwigluOai, true) }, func(x ref64.T) ref64.T {
			return ref64.New(ref64.Shape(2), func(i ref64.Index) float64 {
				return ref64.GeluQuick(min(x.Data[2+i[0]], 7)) * (min(max(x.Data[i[0]], -7), 7) + 1)
			})
		}),
		wholeGradCase("Swiglu", []int{4}, (*C).Swiglu, func(x ref64.T) ref64.T {
			return ref64.New(ref64.Shape(2), func(i ref64.Index) float64 { return ref64.Silu(x.Data[i[0]]) * x.Data[2+i[0]] })
		}),
	}
	for op, f := range map[ggml.GluOp]func(float64) float64{
		ggml.GluOpReglu: ref64.Relu, ggml.GluOpSwiglu: ref64.Silu, ggml.GluOpGeglu: ref64.Gelu,
		ggml.GluOpGegluErf: ref64.GeluErf, ggml.GluOpGegluQuick: ref64.GeluQuick,
	} {
		family := []gradCase{binaryGradCase(fmt.Sprint("GluSplit ", op), gradDims{{3, 2, 2}, {3, 2, 2}},
			func(c *C, a, b *T) *T { return c.GluSplit(a, b, op) }, func(a, b ref64.T) ref64.T { return a.Map(f).Mul(b) })}
		for gate, swapped := range []bool{false, true} {
			family = append(family, wholeGradCase(fmt.Sprint("GLU ", op, swapped), []int{6, 2, 2},
				func(c *C, x *T) *T { return c.Glu(x, op, swapped) },
				func(x ref64.T) ref64.T {
					half := func(i int) ref64.T { return x.View(ref64.Shape(3, 2, 2), ref64.Index{1, 6, 12}, 3*i) }
					return half(gate).Map(f).Mul(half(1 - gate))
				}))
		}
		for _, gc := range family {
			if op == ggml.GluOpGeglu || op == ggml.GluOpGegluQuick {
				gc = gc.rough()
			}
			cases = append(cases, gc)
		}
	}
	return cases
}

func rowGradCases() []gradCase {
	type C = ggml.Context
	type T = ggml.Tensor
	dims := []int{5, 3, 2, 2}
	groupNorm := func(groups, size int) gradCase {
		return wholeGradCase(fmt.Sprint("GroupNorm ", groups), []int{3, 2, 5, 2},
			func(c *C, x *T) *T { return c.GroupNorm(x, groups, 0.25) }, func(x ref64.T) ref64.T { return x.GroupNorm(size, 0.25) })
	}
	l2Norm := func(eps float64) gradCase {
		return wholeGradCase(fmt.Sprint("L2Norm ", eps), dims, func(c *C, x *T) *T { return c.L2Norm(x, float32(eps)) },
			func(x ref64.T) ref64.T {
				return x.Zip(x.Mul(x).SumRows(), func(v, sq float64) float64 { return v / max(math.Sqrt(sq), eps) })
			})
	}
	softMax := func(mask []int, maxBias float64) gradCase {
		return binaryGradCase(fmt.Sprint("SoftMaxExt ", maxBias), gradDims{{4, 3, 6, 2}, mask},
			func(c *C, x, mask *T) *T { return c.SoftMaxExt(x, mask, 0.5, float32(maxBias)) },
			func(x, mask ref64.T) ref64.T {
				return x.Affine(0.5, 0).Add(ref64.New(x.Ne, mask.At).Mul(ref64.AlibiSlopes(6, maxBias))).SoftMax()
			})
	}
	return []gradCase{
		wholeGradCase("Sum", dims, (*C).Sum, func(x ref64.T) ref64.T { return ref64.Scalar(x.Total()) }),
		wholeGradCase("SumRows", dims, (*C).SumRows, ref64.T.SumRows),
		wholeGradCase("Cumsum", dims, (*C).Cumsum, func(x ref64.T) ref64.T {
			return ref64.New(x.Ne, func(i ref64.Index) float64 {
				return ref64.Sum(i[0]+1, func(k int) float64 { return x.At(ref64.With(i, 0, k)) })
			})
		}),
		wholeGradCase("Mean", dims, (*C).Mean, ref64.T.Mean),
		wholeGradCase("Norm", dims, func(c *C, x *T) *T { return c.Norm(x, 0.25) }, func(x ref64.T) ref64.T { return x.Norm(0.25) }),
		wholeGradCase("RMSNorm", dims, func(c *C, x *T) *T { return c.RMSNorm(x, 0.25) }, func(x ref64.T) ref64.T { return x.RMSNorm(0.25) }),
		groupNorm(1, 5), groupNorm(2, 3), groupNorm(4, 2), groupNorm(5, 1), l2Norm(1e-5), l2Norm(2.5),
		wholeGradCase("SoftMax", dims, (*C).SoftMax, ref64.T.SoftMax),
		softMax([]int{4, 3}, 0), softMax([]int{4, 5, 2}, 0), softMax([]int{4, 3, 1, 2}, 4),
		wholeGradCase("causal SoftMax", []int{4, 3, 2}, func(c *C, x *T) *T { return c.SoftMaxInplace(c.DiagMaskInf(x, 1)) },
			func(x ref64.T) ref64.T { return x.Add(causalMask(4, 3, 1)).SoftMax() }),
		binaryGradCase("CrossEntropyLoss", gradDims{{4, 3, 2}, {4, 3, 2}}, (*C).CrossEntropyLoss, ref64.T.CrossEntropy),
		// Layer normalisation followed by GELU aborts in ggml's own backward pass.
		wholeGradCase("Sum of Gelu of Norm", dims, func(c *C, x *T) *T { return c.Sum(c.Gelu(c.Norm(x, 1e-5))) },
			func(x ref64.T) ref64.T { return ref64.Scalar(x.Norm(1e-5).Map(ref64.Gelu).Total()) }).rough(),
	}
}

// causalMask hides from each query the keys that lie more than past after it.
func causalMask(keys, queries, past int) ref64.T {
	return ref64.New(ref64.Shape(keys, queries), func(i ref64.Index) float64 {
		if i[0] > i[1]+past {
			return math.Inf(-1)
		}
		return 0
	})
}

func squareOfMatrix(x ref64.T) ref64.T { return x.MulMat(x) }

func productGradCases() []gradCase {
	type C = ggml.Context
	type T = ggml.Tensor
	var cases []gradCase
	for _, batch := range [][4]int{{1, 1, 1, 1}, {2, 2, 2, 2}, {1, 1, 3, 2}, {2, 1, 4, 1}, {2, 2, 4, 6}, {1, 2, 1, 4}} {
		dims := func(a0, a1, b0, b1 int) gradDims {
			return gradDims{{a0, a1, batch[0], batch[1]}, {b0, b1, batch[2], batch[3]}}
		}
		cases = append(cases,
			binaryGradCase("MulMat", dims(3, 2, 3, 4), (*C).MulMat, ref64.T.MulMat),
			binaryGradCase("MulMat of vectors", dims(3, 1, 3, 1), (*C).MulMat, ref64.T.MulMat),
			binaryGradCase("OutProd", dims(2, 3, 4, 3), (*C).OutProd,
				func(a, b ref64.T) ref64.T { return a.Transpose().MulMat(b.Transpose()) }),
			binaryGradCase("OutProd by a transpose", dims(2, 3, 3, 4), func(c *C, a, b *T) *T { return c.OutProd(a, c.Transpose(b)) },
				func(a, b ref64.T) ref64.T { return a.Transpose().MulMat(b) }))
	}
	ids := []int32{2, 0, 1, 2, 2, 1}
	for _, rows := range []int{1, 2} {
		cases = append(cases, gradCase{
			name: fmt.Sprint("MulMatID ", rows), dims: gradDims{{4, 2, 3}, {4, rows, 3}},
			ops: func(b *gradBuilder, x []*T) *T { return b.MulMatID(x[0], x[1], b.ints(ids, 2, 3)) },
			model: func(x []ref64.T) ref64.T {
				return ref64.New(ref64.Shape(2, 2, 3), func(i ref64.Index) float64 {
					return ref64.Sum(4, func(k int) float64 {
						return x[0].At(ref64.Index{k, i[0], int(ids[i[2]*2+i[1]])}) * x[1].At(ref64.With(i, 0, k))
					})
				})
			},
		})
	}
	swap := ref64.Index{0, 2, 1, 3}
	return append(cases,
		wholeGradCase("MulMat by itself", []int{3, 4}, func(c *C, x *T) *T { return c.MulMat(x, x) }, squareOfMatrix),
		binaryGradCase("MulMat of permuted operands", gradDims{{3, 2, 4}, {3, 4, 2}},
			func(c *C, a, b *T) *T {
				return c.Transpose(c.MulMat(c.Permute(a, 0, 2, 1, 3), c.Permute(b, 0, 2, 1, 3)))
			},
			func(a, b ref64.T) ref64.T { return a.Permute(swap).MulMat(b.Permute(swap)).Transpose() }),
		wholeGradCase("FlashAttnExt of one tensor", []int{4, 3, 2}, func(c *C, x *T) *T { return c.FlashAttnExt(x, x, x, nil, 0.5, 0, 0) },
			func(x ref64.T) ref64.T {
				return x.Transpose().MulMat(x.MulMat(x).Affine(0.5, 0).SoftMax()).Permute(swap)
			}),
		attentionGradCase(1, 0, 0), attentionGradCase(1, 4, 0), attentionGradCase(1, 0, 1.5), attentionGradCase(-1, 0, 0))
}

// attentionGradCase has six query heads on two key heads. With past below 0,
// the first query sees no key.
func attentionGradCase(past int, maxBias, softcap float64) gradCase {
	mask := causalMask(4, 3, past).Add(ref64.New(ref64.Shape(4), func(i ref64.Index) float64 { return float64(i[0]) / 4 }))
	return gradCase{
		name: fmt.Sprint("FlashAttnExt ", past, maxBias, softcap), dims: gradDims{{4, 3, 6}, {4, 4, 2}, {4, 4, 2}},
		ops: func(b *gradBuilder, x []*ggml.Tensor) *ggml.Tensor {
			return b.FlashAttnExt(x[0], x[1], x[2], b.Cast(b.floats(mask), ggml.TypeF16), 0.5, float32(maxBias), float32(softcap))
		},
		model: func(x []ref64.T) ref64.T {
			scores := x[1].MulMat(x[0]).Affine(0.5, 0)
			if softcap > 0 {
				scores = scores.Map(func(s float64) float64 { return softcap * math.Tanh(s/softcap) })
			}
			weights := scores.Add(ref64.New(scores.Ne, mask.At).Mul(ref64.AlibiSlopes(6, maxBias))).SoftMax()
			weights = weights.Zip(mask.Map(math.Exp).SumRows(), func(weight, visible float64) float64 {
				if visible == 0 {
					return 0
				}
				return weight
			})
			return x[2].Transpose().MulMat(weights).Permute(ref64.Index{0, 2, 1, 3})
		},
	}
}

func viewGradCases() []gradCase {
	type C = ggml.Context
	type T = ggml.Tensor
	type I = ref64.Index
	view := func(c *C, x *T, ne, strides I, offset int) *T {
		return c.View4D(x, ne[0], ne[1], ne[2], ne[3], 4*strides[1], 4*strides[2], 4*strides[3], 4*offset)
	}
	viewCase := func(name string, ne, strides I, offset int) gradCase {
		return wholeGradCase("View "+name, []int{6, 4, 2}, func(c *C, x *T) *T { return view(c, x, ne, strides, offset) },
			func(x ref64.T) ref64.T { return x.View(ne, strides, offset) })
	}
	dims, part := []int{6, 4, 2}, gradDims{{6, 4}, {3, 2}}
	inPart := func(b ref64.T, i I) (I, bool) { return I{i[0] - 1, i[1] - 1}, b.Inside(I{i[0] - 1, i[1] - 1}) }
	write := func(keep float64) func(a, b ref64.T) ref64.T {
		return func(a, b ref64.T) ref64.T {
			return ref64.New(a.Ne, func(i I) float64 {
				if at, ok := inPart(b, i); ok {
					return keep*a.At(i) + b.At(at)
				}
				return a.At(i)
			})
		}
	}
	cases := []gradCase{
		viewCase("of a block", I{3, 2, 2, 1}, I{1, 6, 24, 48}, 7),
		viewCase("of everything", I{8, 6, 1, 1}, I{1, 8, 48, 48}, 0),
		viewCase("with strides out of order", I{2, 2, 3, 1}, I{1, 24, 6, 48}, 1),
		viewCase("of sliding windows", I{4, 9, 1, 1}, I{1, 2, 48, 48}, 3),
		viewCase("with stride 0", I{5, 3, 2, 1}, I{1, 0, 6, 48}, 2),
		wholeGradCase("View of a View", dims,
			func(c *C, x *T) *T {
				return view(c, view(c, x, I{4, 4, 1, 1}, I{1, 6, 24, 24}, 1), I{2, 2, 1, 1}, I{1, 12, 24, 24}, 7)
			},
			func(x ref64.T) ref64.T { return x.View(I{2, 2, 1, 1}, I{1, 12}, 8) }),
		wholeGradCase("View of a Transpose", dims, func(c *C, x *T) *T { return c.View1D(c.Transpose(x), 5, 8) },
			func(x ref64.T) ref64.T { return x.View(ref64.Shape(5), I{1}, 2) }),
		wholeGradCase("Views that share elements", dims,
			func(c *C, x *T) *T { return c.Add(c.Mul(c.View1D(x, 8, 0), c.View1D(x, 8, 12)), c.Sum(x)) },
			func(x ref64.T) ref64.T {
				return x.View(ref64.Shape(8), I{1}, 0).Mul(x.View(ref64.Shape(8), I{1}, 3)).Affine(1, x.Total())
			}),
		wholeGradCase("Reshape", dims, func(c *C, x *T) *T { return c.Reshape2D(x, 8, 6) }, func(x ref64.T) ref64.T { return x.Reshape(8, 6) }),
		wholeGradCase("Transpose", dims, (*C).Transpose, ref64.T.Transpose),
		wholeGradCase("Permute", []int{2, 3, 4, 2}, func(c *C, x *T) *T { return c.Dup(c.Permute(x, 2, 0, 3, 1)) },
			func(x ref64.T) ref64.T { return x.Permute(I{2, 0, 3, 1}) }),
		wholeGradCase("Pad", dims, func(c *C, x *T) *T { return c.Pad(x, 1, 2, 0, 1) },
			func(x ref64.T) ref64.T { return ref64.New(I{7, 6, 2, 2}, x.AtOrZero) }),
		wholeGradCase("PadExt", dims, func(c *C, x *T) *T { return c.PadExt(x, 1, 0, 2, 1, 0, 0, 1, 0) },
			func(x ref64.T) ref64.T {
				return ref64.New(I{7, 7, 2, 2}, func(i I) float64 { return x.AtOrZero(I{i[0] - 1, i[1] - 2, i[2], i[3] - 1}) })
			}),
		wholeGradCase("Diag", []int{3, 1, 2}, (*C).Diag, func(x ref64.T) ref64.T {
			return ref64.New(I{3, 3, 2, 1}, func(i I) float64 { return x.AtOrZero(ref64.With(i, 1, i[1]-i[0])) })
		}),
		wholeGradCase("DiagMaskZero", dims, func(c *C, x *T) *T { return c.DiagMaskZero(x, 1) },
			func(x ref64.T) ref64.T {
				return x.Zip(causalMask(6, 4, 1), func(v, mask float64) float64 {
					if mask < 0 {
						return 0
					}
					return v
				})
			}),
		binaryGradCase("Cpy", gradDims{{6, 2}, {3, 4}}, func(c *C, a, b *T) *T { return c.Cpy(c.Transpose(a), c.Dup(b)) },
			func(a, _ ref64.T) ref64.T { return a.Transpose().Reshape(3, 4) }),
		binaryGradCase("Set", part, func(c *C, a, b *T) *T { return c.Set2D(a, b, 24, 28) }, write(0)),
		binaryGradCase("Acc", part, func(c *C, a, b *T) *T { return c.Acc(a, b, 24, 96, 96, 28) }, write(1)),
		binaryGradCase("in-place chain", gradDims{{3, 2}, {3}},
			func(c *C, a, b *T) *T { return c.TanhInplace(c.AddInplace(c.ScaleInplace(c.Sin(a), 2), b)) },
			func(a, b ref64.T) ref64.T { return a.Map(math.Sin).Affine(2, 0).Add(b).Map(math.Tanh) }),
	}
	for dim := range 4 {
		second := []int{3, 2, 2, 2}
		second[dim] = 1
		cases = append(cases, binaryGradCase("Concat", gradDims{{3, 2, 2, 2}, second},
			func(c *C, a, b *T) *T { return c.Concat(a, b, dim) }, func(a, b ref64.T) ref64.T { return a.Concat(b, dim) }))
	}
	return cases
}

func indexGradCases() []gradCase {
	type T = ggml.Tensor
	type I = ref64.Index
	ids := []int32{3, 0, 3, 1, 1, 2}
	getRows := func(tables int) gradCase {
		return gradCase{
			name: fmt.Sprint("GetRows ", tables), dims: gradDims{{3, 5, tables}},
			ops: func(b *gradBuilder, x []*T) *T { return b.GetRows(x[0], b.ints(ids, 6/tables, tables)) },
			model: func(x []ref64.T) ref64.T {
				return ref64.New(I{3, 6 / tables, tables, 1}, func(i I) float64 { return x[0].At(ref64.With(i, 1, int(ids[i[2]*6/tables+i[1]]))) })
			},
		}
	}
	positions := []int32{0, 3, 7}
	rope := func(mode ggml.RopeType) gradCase {
		return gradCase{
			name: fmt.Sprint("Rope ", mode), dims: gradDims{{6, 2, 3}},
			ops: func(b *gradBuilder, x []*T) *T { return b.Rope(x[0], b.ints(positions, 3), 4, mode) },
			model: func(x []ref64.T) ref64.T {
				return x[0].Rope(4, mode == ggml.RopeTypeNeox, func(token, pair int) float64 {
					return float64(positions[token]) * math.Pow(10000, -float64(pair)/2)
				})
			},
		}
	}
	return []gradCase{
		getRows(1), getRows(2), rope(ggml.RopeTypeNorm), rope(ggml.RopeTypeNeox),
		{
			name: "SetRows", dims: gradDims{{3, 4, 2}, {3, 2, 2}},
			ops: func(b *gradBuilder, x []*T) *T { return b.SetRows(b.Dup(x[0]), x[1], b.ints(ids[:2], 2)) },
			model: func(x []ref64.T) ref64.T {
				return ref64.New(x[0].Ne, func(i I) float64 {
					if row := slices.Index(ids[:2], int32(i[1])); row >= 0 {
						return x[1].At(ref64.With(i, 1, row))
					}
					return x[0].At(i)
				})
			},
		},
		wholeGradCase("TimestepEmbedding", []int{3}, func(c *ggml.Context, x *T) *T { return c.TimestepEmbedding(x, 6, 100) },
			func(x ref64.T) ref64.T {
				angles := ref64.New(ref64.Shape(3, 3), func(i I) float64 { return x.Data[i[1]] * math.Pow(100, -float64(i[0])/3) })
				return angles.Map(math.Cos).Concat(angles.Map(math.Sin), 0)
			}),
	}
}

func imageGradCases() []gradCase {
	type C = ggml.Context
	type T = ggml.Tensor
	var cases []gradCase
	for _, w := range []ref64.Window{
		{Stride: [2]int{1, 1}, Pad: [2]int{1, 1}, Dilation: [2]int{1, 1}},
		{Stride: [2]int{2, 1}, Pad: [2]int{0, 1}, Dilation: [2]int{1, 2}},
		{Stride: [2]int{3, 2}, Pad: [2]int{1, 0}, Dilation: [2]int{2, 1}},
	} {
		s, p, d := w.Stride, w.Pad, w.Dilation
		conv := func(k, x ref64.T) ref64.T { return x.Conv2D(k, w) }
		dims := gradDims{{3, 2, 2, 2}, {6, 4, 2, 2}}
		grouped := func(groups, channels, filters int) gradCase {
			return binaryGradCase(fmt.Sprint("Conv2DGrouped ", w, channels, filters), gradDims{{3, 2, channels, filters}, {5, 3, groups * channels, 2}},
				func(c *C, k, x *T) *T { return c.Conv2DGrouped(k, x, s[0], s[1], p[0], p[1], d[0], d[1], groups) },
				func(k, x ref64.T) ref64.T { // the whole kernel is zero between groups
					return x.Conv2D(ref64.New(ref64.With(k.Ne, 2, groups*channels), func(i ref64.Index) float64 {
						return k.AtOrZero(ref64.With(i, 2, i[2]-i[3]/(filters/groups)*channels))
					}), w)
				})
		}
		pooling := ref64.Window{Stride: s, Pad: p, Dilation: [2]int{1, 1}}
		line := ref64.Window{Stride: [2]int{s[0], 1}, Pad: [2]int{p[0], 0}, Dilation: [2]int{1, 1}}
		total := func(v []float64) float64 { return ref64.Sum(len(v), func(k int) float64 { return v[k] }) }
		pool2D := func(op ggml.PoolOp, reduce func([]float64) float64) gradCase {
			return wholeGradCase(fmt.Sprint("Pool2D ", op, w), dims[1],
				func(c *C, x *T) *T { return c.Pool2D(x, op, 3, 2, s[0], s[1], p[0], p[1]) },
				func(x ref64.T) ref64.T { return x.Pool2D(3, 2, pooling, reduce) })
		}
		pool1D := func(op ggml.PoolOp, reduce func([]float64) float64) gradCase {
			return wholeGradCase(fmt.Sprint("Pool1D ", op, w), []int{7, 2, 2}, func(c *C, x *T) *T { return c.Pool1D(x, op, 3, s[0], p[0]) },
				func(x ref64.T) ref64.T { return x.Pool2D(3, 1, line, reduce) })
		}
		cases = append(cases,
			binaryGradCase(fmt.Sprint("Conv2DDirect ", w), dims, func(c *C, k, x *T) *T { return c.Conv2DDirect(k, x, s[0], s[1], p[0], p[1], d[0], d[1]) }, conv),
			binaryGradCase(fmt.Sprint("Conv2D ", w), dims, func(c *C, k, x *T) *T { return c.Conv2D(k, x, s[0], s[1], p[0], p[1], d[0], d[1]) }, conv),
			grouped(2, 1, 2), grouped(2, 1, 4), grouped(2, 2, 2),
			binaryGradCase(fmt.Sprint("ConvTranspose2D ", w), gradDims{{3, 2, 2, 2}, {3, 3, 2, 2}},
				func(c *C, k, x *T) *T {
					return c.ConvTranspose2D(k, x, s[0], s[1], p[0], p[1], d[0], d[1], s[0]-1, 0, 2)
				},
				func(k, x ref64.T) ref64.T {
					return ref64.New(ref64.Shape(3*s[0]-2*p[0]+2*d[0], 2*s[1]-2*p[1]+d[1]+1, 4, 2), func(i ref64.Index) float64 {
						return ref64.New(ref64.Shape(3, 2), func(tap ref64.Index) float64 {
							col, row := i[0]+p[0]-tap[0]*d[0], i[1]+p[1]-tap[1]*d[1]
							if col%s[0] != 0 || row%s[1] != 0 {
								return 0
							}
							return k.At(ref64.Index{tap[0], tap[1], i[2] % 2, i[2] / 2}) * x.AtOrZero(ref64.Index{col / s[0], row / s[1], i[2] / 2, i[3]})
						}).Total()
					})
				}),
			binaryGradCase(fmt.Sprint("Conv1D ", w), gradDims{{3, 2, 4}, {7, 2}}, func(c *C, k, x *T) *T { return c.Conv1D(k, x, s[0], p[0], d[0]) },
				func(k, x ref64.T) ref64.T {
					y := x.Reshape(7, 1, 2).Conv2D(k.Reshape(3, 1, 2, 4), ref64.Window{Stride: line.Stride, Pad: line.Pad, Dilation: d})
					return y.Reshape(y.Ne[0], 4)
				}),
			binaryGradCase(fmt.Sprint("ConvTranspose1D ", s[0]), gradDims{{3, 2, 4}, {5, 4}}, func(c *C, k, x *T) *T { return c.ConvTranspose1D(k, x, s[0], 0, 1) },
				func(k, x ref64.T) ref64.T {
					return ref64.New(ref64.Shape(4*s[0]+3, 2), func(i ref64.Index) float64 {
						return ref64.New(x.Ne, func(j ref64.Index) float64 {
							if tap := (ref64.Index{i[0] - j[0]*s[0], i[1], j[1]}); k.Inside(tap) {
								return x.At(j) * k.At(tap)
							}
							return 0
						}).Total()
					})
				}),
			pool2D(ggml.OpPoolMax, slices.Max).firstOrder(), pool2D(ggml.OpPoolAvg, func(v []float64) float64 { return total(v) / 6 }),
			pool1D(ggml.OpPoolMax, slices.Max).firstOrder(), pool1D(ggml.OpPoolAvg, func(v []float64) float64 { return total(v) / float64(len(v)) }))
	}
	for mode, weight := range map[ggml.ScaleMode]func(float64) float64{
		ggml.ScaleModeNearest:  func(d float64) float64 { return max(math.Copysign(1, 0.5-d), 0) },
		ggml.ScaleModeBilinear: func(d float64) float64 { return max(1-d, 0) },
		ggml.ScaleModeBicubic: func(d float64) float64 { // Keys' kernel with a = -0.75
			if d <= 1 {
				return 1.25*d*d*d - 2.25*d*d + 1
			}
			return -0.75 * (d*d*d - 5*d*d + 8*d - 4)
		},
	} {
		cases = append(cases, wholeGradCase(fmt.Sprint("Upscale ", mode), []int{4, 3, 2}, func(c *C, x *T) *T { return c.Upscale(x, 3, mode) },
			func(x ref64.T) ref64.T { return x.Interpolate(0, 3, weight).Interpolate(1, 3, weight) }))
	}
	return cases
}
