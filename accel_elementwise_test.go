package ggml

import (
	"cmp"
	"math"
	"math/cmplx"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
)

func (g grid) apply(f func(x float64) float64) grid {
	return newGrid(g.ne, func(i [4]int) float64 { return f(g.at(i)) })
}

func (g grid) zip(h grid, f func(x, y float64) float64) grid {
	return newGrid(g.ne, func(i [4]int) float64 { return f(g.at(i), h.at(i)) })
}

func exactSigmoid(x float64) float64   { return 1 / (1 + math.Exp(-x)) }
func exactRelu(x float64) float64      { return max(x, 0) }
func exactSilu(x float64) float64      { return x * exactSigmoid(x) }
func exactGeluQuick(x float64) float64 { return x * exactSigmoid(1.702*x) }
func exactGeluErf(x float64) float64   { return x * math.Erfc(-x/math.Sqrt2) / 2 }

func exactHardsigmoid(x float64) float64 { return max(0, min((x+3)/6, 1)) }

func exactGelu(x float64) float64 {
	return x * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) / 2
}

// tabulated is the tolerance for what ggml looks up in a table of F16 values.
const tabulated = 3e-3

func TestAcceleratedActivations(t *testing.T) {
	const relative = 1e-36 // a floor that asks for every digit, however small the result
	cases := []struct {
		name         string
		op           func(*Context, *Tensor) *Tensor
		want         func(float64) float64
		floor, plain float64
	}{
		{"neg", (*Context).Neg, func(x float64) float64 { return -x }, 0, 0},
		{"sqr", (*Context).Sqr, func(x float64) float64 { return x * x }, 0, 0},
		{"sqrt", (*Context).Sqrt, math.Sqrt, 0, 0},
		{"step", (*Context).Step, func(x float64) float64 { return max(0, min(1, math.Ceil(x))) }, 0, 0},
		{"abs", (*Context).Abs, math.Abs, 0, 0},
		{"sgn", (*Context).Sgn, func(x float64) float64 { return float64(cmp.Compare(x, 0)) }, 0, 0},
		{"floor", (*Context).Floor, math.Floor, 0, 0},
		{"ceil", (*Context).Ceil, math.Ceil, 0, 0},
		{"round", (*Context).Round, math.Round, 0, 0},
		{"log", (*Context).Log, math.Log, 0, 1e-6},
		{"sin", (*Context).Sin, math.Sin, 1e-6, 1e-6},
		{"cos", (*Context).Cos, math.Cos, 1e-6, 1e-6},
		{"softplus", (*Context).Softplus, func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }, 1, 1e-6},
		{"hardsigmoid", (*Context).Hardsigmoid, exactHardsigmoid, 1, 1e-6},
		{"hardswish", (*Context).Hardswish, func(x float64) float64 { return x * exactHardsigmoid(x) }, 1, 1e-6},
		{"relu", (*Context).Relu, exactRelu, 0, 0},
		{"leaky relu", func(c *Context, a *Tensor) *Tensor { return c.LeakyRelu(a, 0.25, false) }, func(x float64) float64 { return max(x, x/4) }, 0, 0},
		{"scale", func(c *Context, a *Tensor) *Tensor { return c.Scale(a, -3) }, func(x float64) float64 { return -3 * x }, 0, 0},
		{"scale and bias", func(c *Context, a *Tensor) *Tensor { return c.ScaleBias(a, 3, 1) }, func(x float64) float64 { return 3*x + 1 }, 1, 1e-6},
		{"clamp", func(c *Context, a *Tensor) *Tensor { return c.Clamp(a, -0.5, 3) }, func(x float64) float64 { return max(-0.5, min(x, 3)) }, 0, 0},
		{"elu", (*Context).Elu, func(x float64) float64 { return max(x, 0) + math.Expm1(min(x, 0)) }, relative, 1e-6},
		{"exp", (*Context).Exp, func(x float64) float64 { return float64(float32(math.Exp(x))) }, relative, 1e-6},
		{"tanh", (*Context).Tanh, math.Tanh, relative, 1e-6},
		{"sigmoid", (*Context).Sigmoid, exactSigmoid, 1e-30, 1e-6},
		{"silu", (*Context).Silu, exactSilu, 1e-28, 1e-6},
		{"gelu", (*Context).Gelu, exactGelu, 0.3, tabulated},
		{"gelu erf", (*Context).GeluErf, exactGeluErf, 1, 2e-6},
		{"gelu quick", (*Context).GeluQuick, exactGeluQuick, 0.3, tabulated},
	}
	checkKernels(t, func(r *trial) {
		r.spread = []float64{1e-4, 1, 12, 120}[r.pick(0, 3)]
		a, x := r.operand(TypeF32, r.shape())
		for _, tc := range cases {
			r.floor, r.plainTolerance = tc.floor, tc.plain
			y := r.of(func(a *Tensor) *Tensor { return tc.op(r.Context, a) }, a)
			r.expect(y, x.apply(tc.want))
			require.NoError(r.t, y.SetName(tc.name))
		}
	})
}

// Ties, the ends of the range of floats, and angles too large for the usual reduction.
func TestAcceleratedFunctionsAtTheirEdges(t *testing.T) {
	edges := []float32{0.5, 1.5, 2.5, 0.49999997, 0x1p23 - 0.5, 0x1p23 + 1, 0x1p24 + 2, 1e-40, 0x1p-126, math.MaxFloat32, 1, 1.0000001, 0.99999994, 0x1p17, 1e6, 3e30}
	checkKernels(t, func(r *trial) {
		r.specials, r.floor, r.plainTolerance = false, 1e-30, 2e-6
		a := r.leaf(TypeF32, [4]int{r.size(70), 1, 1, 1}, func() float32 { return edges[r.pick(0, len(edges)-1)] * float32(2*r.pick(0, 1)-1) })
		x := r.read(a)
		r.expect(r.Log(a), x.apply(math.Log))
		r.expect(r.Sin(a), x.apply(math.Sin))
		r.expect(r.Cos(a), x.apply(math.Cos))
		r.limits = limits{}
		r.expect(r.Floor(a), x.apply(math.Floor))
		r.expect(r.Ceil(a), x.apply(math.Ceil))
		r.expect(r.Round(a), x.apply(math.Round))
	})
}

// precisionOf returns the relative distance between neighbouring numbers of a float type, at most.
func precisionOf(t Type) float64 {
	return map[Type]float64{TypeF32: 0x1p-23, TypeF16: 0x1p-10, TypeBF16: 0x1p-7}[t]
}

func TestAcceleratedHalfPrecision(t *testing.T) {
	checkKernels(t, func(r *trial) {
		typ := []Type{TypeF16, TypeBF16}[r.pick(0, 1)]
		r.limits = limits{floor: 0x1p-14, tolerance: precisionOf(typ)}
		a, x := r.operand(typ, r.shape())
		b, y := r.operand([]Type{typ, TypeF32}[r.pick(0, 1)], r.part(x.ne))
		scalar, s := r.packed(b.Type(), [4]int{1, 1, 1, 1})
		r.expect(r.of2(r.Sub, a, b), x.zip(y, func(x, y float64) float64 { return x - y }))
		r.expect(r.of2(r.Mul, a, b), x.zip(y, func(x, y float64) float64 { return x * y }))
		r.expect(r.Add1(a, scalar), x.zip(s, func(x, s float64) float64 { return x + s }))
		r.expect(r.of(r.Relu, a), x.apply(exactRelu))
		if target, z := r.operand(typ, x.ne); target.Nb()[0] == typ.Size() {
			r.expect(r.AddInplace(target, b), z.zip(y, func(x, y float64) float64 { return x + y }))
		}

		r.plainTolerance = precisionOf(typ)
		r.expect(r.of(r.Sigmoid, a), x.apply(exactSigmoid))
		if typ == TypeF16 {
			gate, g := r.operand(typ, x.ne)
			r.expect(r.of2(r.SwigluSplit, a, gate), x.zip(g, func(x, g float64) float64 { return exactSilu(x) * g }))
		}
	})
}

func TestAcceleratedGatedUnits(t *testing.T) {
	ops := []GluOp{GluOpReglu, GluOpSwiglu, GluOpGeglu, GluOpGegluErf, GluOpGegluQuick}
	activations := []func(float64) float64{exactRelu, exactSilu, exactGelu, exactGeluErf, exactGeluQuick}
	checkKernels(t, func(r *trial) {
		which := r.pick(0, len(ops)-1)
		gated := func(x, gate float64) float64 { return activations[which](x) * gate }
		r.plainTolerance = tabulated

		ne := r.shape()
		a, x := r.operand(TypeF32, ne)
		b, y := r.operand(TypeF32, ne)
		r.expect(r.of2(func(a, b *Tensor) *Tensor { return r.GluSplit(a, b, ops[which]) }, a, b), x.zip(y, gated))
		r.expect(r.of2(func(a, b *Tensor) *Tensor { return r.SwigluOai(a, b, 1.5, 1.25) }, a, b), x.zip(y, func(x, y float64) float64 {
			return exactSilu(1.5*min(x, 1.25)) / 1.5 * (max(-1.25, min(y, 1.25)) + 1)
		}))
		r.expect(r.of2(r.SiluBack, b, a), x.zip(y, func(x, dy float64) float64 { return dy * exactSigmoid(x) * (1 + x*exactSigmoid(-x)) }))

		both, z := r.operand(TypeF32, [4]int{2 * ne[0], ne[1], ne[2], ne[3]})
		swapped := r.coin()
		r.expect(r.of(func(a *Tensor) *Tensor { return r.Glu(a, ops[which], swapped) }, both), newGrid(ne, func(i [4]int) float64 {
			if swapped {
				return gated(z.row(i)[i[0]+ne[0]], z.row(i)[i[0]])
			}
			return gated(z.row(i)[i[0]], z.row(i)[i[0]+ne[0]])
		}))
	})
}

// part returns a shape that repeats to ne: each dimension is whole, 1, or now and then half.
func (r *trial) part(ne [4]int) [4]int {
	for d, n := range ne {
		switch choice := r.pick(0, 8); {
		case choice < 4:
			ne[d] = 1
		case choice == 4 && n%2 == 0:
			ne[d] = n / 2
		}
	}
	return ne
}

func TestAcceleratedArithmetic(t *testing.T) {
	checkKernels(t, func(r *trial) {
		r.floor, r.plainTolerance = 0, 0
		a, x := r.operand(TypeF32, r.shape())
		b, y := r.operand(TypeF32, r.part(x.ne))
		r.expect(r.of2(r.Add, a, b), x.zip(y, func(x, y float64) float64 { return x + y }))
		r.expect(r.of2(r.Sub, a, b), x.zip(y, func(x, y float64) float64 { return x - y }))
		r.expect(r.of2(r.Mul, a, b), x.zip(y, func(x, y float64) float64 { return x * y }))
		r.expect(r.of2(r.Div, a, b), x.zip(y, func(x, y float64) float64 { return x / y }))
		r.expect(r.Fill(a, 1.5), x.apply(func(float64) float64 { return 1.5 }))
		r.expect(r.of2(r.Repeat, b, a), x.zip(y, func(_, y float64) float64 { return y }))

		target, z := r.packed(TypeF32, x.ne)
		r.expect(r.of2(r.AddInplace, target, b), z.zip(y, func(x, y float64) float64 { return x + y }))
	})
}

func TestAcceleratedSums(t *testing.T) {
	checkKernels(t, func(r *trial) {
		r.ours = true
		ne := r.shape()
		ne[2], ne[3] = r.size(11), r.size(4)
		a, x := r.operand(TypeF32, ne)
		r.floor = 2 * math.Sqrt(float64(len(x.values)))
		sumTo := func(ne [4]int) grid {
			sums := zeroGrid(ne)
			x.each(func(i [4]int, v float64) { *sums.ref(i) += v })
			return sums
		}
		like, _ := r.packed(TypeF32, r.part(ne))
		rows := sumTo([4]int{1, ne[1], ne[2], ne[3]})
		r.expect(r.of2(r.RepeatBack, a, like), sumTo(like.Shape()))
		r.expect(r.of(r.Sum, a), sumTo([4]int{1, 1, 1, 1}))
		r.expect(r.of(r.SumRows, a), rows)
		r.expect(r.of(r.Mean, a), rows.apply(func(sum float64) float64 { return sum / float64(ne[0]) }))
		r.expect(r.of(r.Cumsum, a), x.mapRows(func(_ [4]int, row []float64) []float64 { return floats.CumSum(row, row) }))

		// ggml adds halves in single precision, and both round the sum to their type.
		halves, h := r.operand(TypeF16, ne)
		r.tolerance, r.plainTolerance = 0x1p-11, 0x1p-10
		r.expect(r.of(r.Sum, halves), grid{[4]int{1, 1, 1, 1}, []float64{floats.Sum(h.values)}})
	})
}

func TestAcceleratedArgmax(t *testing.T) {
	checkKernels(t, func(r *trial) {
		r.limits = limits{}
		a, x := r.operand(TypeF32, [4]int{r.size(2000), r.size(24), 1, 1})
		ceiling := []float32{2, 1.99, 0, float32(math.Inf(-1))}[r.pick(0, 3)] // the lower, the more ties
		capped := r.Clamp(a, float32(math.Inf(-1)), ceiling)
		r.expect(r.Cast(r.Argmax(capped), TypeF32), newGrid([4]int{x.ne[1], 1, 1, 1}, func(i [4]int) float64 {
			row, last := x.row([4]int{0, i[0]}), 0
			for j, v := range row {
				if min(v, float64(ceiling)) >= min(row[last], float64(ceiling)) {
					last = j
				}
			}
			return float64(last)
		}))
	})
}

func TestAcceleratedGetRowsBack(t *testing.T) {
	checkKernels(t, func(r *trial) {
		n, terms, rows := r.size(40), r.size(1500), r.size(9)
		r.ours, r.floor = true, 4*math.Sqrt(float64(terms))
		grad, g := r.operand([]Type{TypeF32, TypeF32, TypeF16}[r.pick(0, 2)], [4]int{n, terms, 1, 1})
		want, chosen := zeroGrid([4]int{n, rows, 1, 1}), make([]int32, terms)
		for i := range chosen {
			chosen[i] = r.random.Int32N(int32(rows))
			floats.Add(want.row([4]int{0, int(chosen[i])}), g.row([4]int{0, i}))
		}
		indices, like := r.NewTensor1D(TypeI32, terms), r.NewTensor2D(TypeF32, n, rows)
		require.NoError(r.t, indices.SetI32(chosen))
		r.expect(r.of(func(grad *Tensor) *Tensor { return r.GetRowsBack(grad, indices, like) }, grad), want)
	})
}

func TestAcceleratedCopies(t *testing.T) {
	checkKernels(t, func(r *trial) {
		types := []Type{TypeF32, TypeF32, TypeF16, TypeBF16}
		from, to := types[r.pick(0, 3)], types[r.pick(0, 3)]
		r.plainTolerance, r.tolerance, r.floor = 0, 0, 0x1p-14
		if to != TypeF32 {
			r.tolerance = precisionOf(to) / 2
		}
		ne := [4]int{r.size(140), r.size(80), r.size(3), r.size(2)}
		a, x := r.operand(from, ne)
		r.expect(r.Cont(a), x)
		r.expect(r.Cast(a, to), x)

		if from == TypeF32 && !r.specials {
			r.expect(r.Cast(r.Transpose(r.Cast(r.Transpose(a), TypeI32)), TypeF32), x.apply(math.Trunc))
		}

		target, _ := r.operand(to, ne)
		r.expect(r.Cpy(a, target), x)
		reshaped, _ := r.operand(to, [4]int{ne[1], ne[3], ne[0], ne[2]})
		r.expect(r.Cpy(a, reshaped), grid{reshaped.Shape(), x.values})
	})
}

func TestAcceleratedConcat(t *testing.T) {
	checkKernels(t, func(r *trial) {
		r.limits = limits{}
		ne, dim := r.shape(), r.pick(0, 3)
		a, x := r.operand([]Type{TypeF32, TypeF16}[r.pick(0, 1)], ne)
		ne[dim] = r.size(20)
		b, y := r.operand(a.Type(), ne)
		ne[dim] += x.ne[dim]
		r.expect(r.Concat(a, b, dim), newGrid(ne, func(i [4]int) float64 {
			if i[dim] < x.ne[dim] {
				return x.at(i)
			}
			i[dim] -= x.ne[dim]
			return y.at(i)
		}))
	})
}

func TestAcceleratedAssembly(t *testing.T) {
	checkKernels(t, func(r *trial) {
		r.limits = limits{}
		a, x := r.operand(TypeF32, r.shape())
		var before, after, padded, tiled [4]int
		for d, n := range x.ne {
			before[d], after[d] = r.pick(0, 2), r.pick(0, 1)
			padded[d], tiled[d] = before[d]+n+after[d], n*r.pick(1, 3-d/2)
		}
		over := func(g grid, f func(under, x float64) float64) grid {
			g.values = slices.Clone(g.values)
			x.each(func(i [4]int, v float64) {
				at := g.ref([4]int{before[0] + i[0], before[1] + i[1], before[2] + i[2], before[3] + i[3]})
				*at = f(*at, v)
			})
			return g
		}
		replace := func(_, x float64) float64 { return x }
		r.expect(r.PadExt(a, before[0], after[0], before[1], after[1], before[2], after[2], before[3], after[3]), over(zeroGrid(padded), replace))

		under, u := r.packed(TypeF32, padded)
		nb := under.Nb()
		offset := before[0]*nb[0] + before[1]*nb[1] + before[2]*nb[2] + before[3]*nb[3]
		r.expect(r.of(func(a *Tensor) *Tensor { return r.Set(under, a, nb[1], nb[2], nb[3], offset) }, a), over(u, replace))
		r.expect(r.of(func(a *Tensor) *Tensor { return r.Acc(under, a, nb[1], nb[2], nb[3], offset) }, a),
			over(u, func(under, x float64) float64 { return float64(float32(under + x)) }))

		block, b := r.operand([]Type{TypeF32, TypeF16}[r.pick(0, 1)], x.ne)
		r.expect(r.of(func(t *Tensor) *Tensor { return r.Repeat4D(t, tiled[0], tiled[1], tiled[2], tiled[3]) }, block), newGrid(tiled, b.at))

		n := r.size(70)
		row, d := r.operand(TypeF32, [4]int{n, 1, x.ne[2], x.ne[3]})
		diagonals := zeroGrid([4]int{n, n, x.ne[2], x.ne[3]})
		d.each(func(i [4]int, v float64) { *diagonals.ref([4]int{i[0], i[0], i[2], i[3]}) = v })
		r.expect(r.of(r.Diag, row), diagonals)
	})
}

func exactSoftMax(_ [4]int, row []float64) []float64 {
	logSum := floats.LogSumExp(row)
	for i, x := range row {
		row[i] = math.Exp(x - logSum)
	}
	return row
}

func TestAcceleratedSoftMax(t *testing.T) {
	checkKernels(t, func(r *trial) {
		r.spread, r.floor, r.tolerance = []float64{1, 20, 1e9}[r.pick(0, 2)], 1e-3, 5e-6
		ne := r.shape()
		a, x := r.operand(TypeF32, ne)
		r.expect(r.of(r.SoftMax, a), x.mapRows(exactSoftMax))
		r.expect(r.SoftMaxExt(r.Cont(a), nil, -0.25, 0), x.apply(func(x float64) float64 { return -x / 4 }).mapRows(exactSoftMax))
		if r.spread > 20 {
			return
		}

		column := -1
		mask := r.leaf([]Type{TypeF32, TypeF16}[r.pick(0, 1)], [4]int{ne[0], ne[1] + r.pick(0, 1), []int{1, ne[2]}[r.pick(0, 1)], 1}, func() float32 {
			if column++; column%ne[0] > 0 && r.coin() {
				return float32(math.Inf(-1))
			}
			return r.value()
		})
		r.expect(r.SoftMaxExt(r.Cont(a), mask, 0.5, 0), x.zip(r.read(mask), func(x, m float64) float64 { return x/2 + m }).mapRows(exactSoftMax))

		slopes, m := [][]float64{{0x1p-8}, {0x1p-4, 0x1p-8}, {0x1p-4, 0x1p-8, 0x1p-2}}[ne[2]-1], r.read(mask) // as in the ALiBi paper
		biased := newGrid(ne, func(i [4]int) float64 { return x.at(i)/2 + slopes[i[2]]*m.at(i) })
		r.expect(r.SoftMaxExt(r.Cont(a), mask, 0.5, 8), biased.mapRows(exactSoftMax))
	})
}

func TestAcceleratedRope(t *testing.T) {
	checkKernels(t, func(r *trial) {
		ne := [4]int{2 * r.size(70), r.size(5), r.size(4), r.size(2)}
		a, x := r.operand([]Type{TypeF32, TypeF16}[r.pick(0, 1)], ne)
		if a.Nb()[0] != a.ElementSize() {
			a = r.Cont(a)
		}
		r.limits = limits{floor: 2, tolerance: max(2e-5, precisionOf(a.Type())), plainTolerance: max(2e-6, precisionOf(a.Type()))}
		positions, coordinates := r.NewTensor1D(TypeI32, 4*ne[2]), make([]int32, 4*ne[2])
		for i := range coordinates {
			coordinates[i] = int32(r.pick(-3, 30))
		}
		require.NoError(r.t, positions.SetI32(coordinates))
		factors := r.leaf(TypeF32, [4]int{ne[0] / 2, 1, 1, 1}, func() float32 { return 1 + r.random.Float32() })
		divisors, pairs, mode := r.read(factors).values, r.pick(1, ne[0]/2), []RopeType{RopeTypeNorm, RopeTypeNeox}[r.pick(0, 1)]
		p := DefaultRopeParams()
		p.FreqScale, p.AttnFactor = 0.5, 1.25

		turned := func(direction float64) grid {
			return x.mapRows(func(at [4]int, row []float64) []float64 {
				for k := range pairs {
					i, j := 2*k, 2*k+1
					if mode == RopeTypeNeox {
						i, j = k, k+pairs
					}
					angle := direction * float64(coordinates[at[2]]) / 2 * math.Pow(10000, -float64(k)/float64(pairs)) / divisors[k]
					z := complex(row[i], row[j]) * cmplx.Rect(1.25, angle)
					row[i], row[j] = real(z), imag(z)
				}
				return row
			})
		}
		r.expect(r.RopeExt(a, r.View1D(positions, ne[2], 0), factors, 2*pairs, mode, p), turned(1))
		r.expect(r.RopeExtBack(a, r.View1D(positions, ne[2], 0), factors, 2*pairs, mode, p), turned(-1))
		if r.coin() || ne[0]%4 != 0 {
			return
		}

		// ggml is the only definition of its sections, and of its form of YaRN.
		const interleaved = RopeType(40)
		r.specials, p.ExtFactor, p.NCtxOrig = true, 0.75, 256
		sections := [4]int{r.pick(0, ne[0]/4), r.pick(0, ne[0]/4), r.pick(1, ne[0]/4), r.pick(0, ne[0]/4)}
		r.plainTolerance = r.tolerance // a ggml with fused multiply-adds rounds the angles in another way
		for _, mode := range []RopeType{RopeTypeMrope, RopeTypeVision, interleaved} {
			r.expect(r.RopeMulti(a, positions, nil, ne[0]/2, sections, mode, p), x)
		}
	})
}

func TestAcceleratedCrossEntropy(t *testing.T) {
	checkKernels(t, func(r *trial) {
		r.ours = true
		r.spread = 8
		logits, x := r.operand(TypeF32, r.shape())
		at := -1
		labels := r.leaf(TypeF32, x.ne, func() float32 {
			if at++; math.IsInf(x.values[at], -1) { // with a label of 0, only plain ggml gives NaN
				return 1
			}
			return float32(r.pick(0, 2)) / float32(x.ne[0])
		})
		y, rows := r.read(labels), float64(len(x.values)/x.ne[0])
		p := x.mapRows(exactSoftMax)
		loss := -floats.Dot(p.apply(math.Log).values, y.values) / rows
		r.expect(r.of2(r.CrossEntropyLoss, logits, labels), grid{[4]int{1, 1, 1, 1}, []float64{loss}})
	})
}

func TestAcceleratedNormsAndRowGradients(t *testing.T) {
	const eps = 0x1p-6
	checkKernels(t, func(r *trial) {
		a, x := r.operand(TypeF32, r.shape())
		grad, dy := r.operand(TypeF32, x.ne)
		n := float64(x.ne[0])
		r.floor = 2 * math.Sqrt(n+20)
		rms := func(row []float64) float64 { return math.Sqrt(floats.Dot(row, row)/n + eps) }
		normalize := func(_ [4]int, row []float64) []float64 { return floats.ScaleTo(row, 1/rms(row), row) }

		r.expect(r.of(func(a *Tensor) *Tensor { return r.RMSNorm(a, eps) }, a), x.mapRows(normalize))
		r.expect(r.of(func(a *Tensor) *Tensor { return r.Norm(a, eps) }, a), x.mapRows(func(i [4]int, row []float64) []float64 {
			floats.AddConst(-floats.Sum(row)/n, row)
			return normalize(i, row)
		}))
		r.expect(r.of2(func(grad, a *Tensor) *Tensor { return r.RMSNormBack(grad, a, eps) }, grad, a), dy.mapRows(func(i [4]int, dx []float64) []float64 {
			y := normalize(i, slices.Clone(x.row(i)))
			floats.AddScaled(dx, -floats.Dot(dx, y)/n, y)
			return floats.ScaleTo(dx, 1/rms(x.row(i)), dx)
		}))
		r.expect(r.SoftMaxExtBack(r.Cont(grad), r.Cont(a), 0.5, 0), dy.mapRows(func(i [4]int, dx []float64) []float64 {
			floats.AddConst(-floats.Dot(dx, x.row(i)), dx)
			return floats.ScaleTo(dx, 0.5, floats.MulTo(dx, dx, x.row(i)))
		}))
	})
}

func TestAcceleratedOptimizerSteps(t *testing.T) {
	const rate, beta1, beta2, eps, decay, unbias1, unbias2 = 0.125, 0.875, 0.96875, 0x1p-10, 0.5, 3, 5
	checkKernels(t, func(r *trial) {
		settings := func(values ...float32) *Tensor {
			i := -1
			return r.leaf(TypeF32, [4]int{len(values), 1, 1, 1}, func() float32 { i++; return values[i] })
		}
		weights, w := r.packed(TypeF32, r.shape())
		grad, g := r.packed(TypeF32, w.ne)
		r.expect(r.optStepSGD(weights, grad, settings(rate, decay)), w.zip(g, func(w, g float64) float64 { return w - rate*(decay*w+g) }))

		weights, w = r.packed(TypeF32, w.ne)
		means, m := r.packed(TypeF32, w.ne)
		squares := r.leaf(TypeF32, w.ne, r.random.Float32)
		m = m.zip(g, func(m, g float64) float64 { return beta1*m + (1-beta1)*g })
		v := r.read(squares).zip(g, func(v, g float64) float64 { return beta2*v + (1-beta2)*g*g })
		step := m.zip(v, func(m, v float64) float64 { return unbias1 * m / (math.Sqrt(unbias2*v) + eps) })
		r.expect(r.optStepAdamW(weights, grad, means, squares, settings(rate, beta1, beta2, eps, decay, unbias1, unbias2)),
			w.zip(step, func(w, step float64) float64 { return w - rate*(decay*w+step) }))
		r.expect(means, m)
		r.expect(squares, v)
	})
}
