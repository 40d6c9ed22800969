// Package opcases holds a sound call of every operation. The test of types and
// layouts and the benchmark's sweep both vary these calls, and both fail if an
// operation has none.
package opcases

import (
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// The values of ggml's enumerations that the calls use.
const (
	gluOps, poolOps, scaleModes               = 6, 2, 3 // how many there are
	descending                                = 1
	ropeNorm, ropeNeox, ropeMrope, ropeVision = 0, 2, 8, 24
	q8_0                                      = capi.Type(8)
)

// Operand is an operand's shape, and its entries where they are integers that must stay as they are.
type Operand struct {
	Ne   [4]int
	Ints []int32
}

// Case is a call that is sound when its operands are F32, contiguous and not too small.
type Case struct {
	Fn   ops.Fn
	Args ops.Args
	In   []Operand
}

// Shaped is an operand of any type.
func Shaped(dims ...int) Operand {
	o := Operand{Ne: [4]int{1, 1, 1, 1}}
	copy(o.Ne[:], dims)
	return o
}

// Counting is an I32 operand whose entries count down, modulo limit.
func Counting(limit int, dims ...int) Operand {
	o := Shaped(dims...)
	o.Ints = make([]int32, o.Ne[0]*o.Ne[1]*o.Ne[2]*o.Ne[3])
	for i := range o.Ints {
		o.Ints[i] = int32((len(o.Ints) - i) % max(limit, 1))
	}
	return o
}

func intArgs(v ...int) (args ops.Args) {
	copy(args.Ints[:], v)
	return args
}

func floatArgs(v ...float32) (args ops.Args) {
	copy(args.Floats[:], v)
	return args
}

type cases []Case

// add adds the case for fn, and for its in-place form.
func (s *cases) add(fn ops.Fn, args ops.Args, in ...Operand) {
	for f := range ops.NumFns {
		if plain, _ := f.OutOfPlace(); f == fn || plain == fn {
			*s = append(*s, Case{f, args, in})
		}
	}
}

// OfShape returns calls of every operation, around the shape ne.
func OfShape(ne [4]int) []Case {
	var s cases
	s.addElementwise(ne)
	s.addMoves(ne)
	s.addProducts(ne)
	s.addWindows(ne)
	s.addSparse(ne[0], ne[1])
	return s
}

func (s *cases) addElementwise(ne [4]int) {
	x, none := Shaped(ne[:]...), ops.Args{}
	for fn := ops.FnNone + 1; fn < ops.NumFns; fn++ {
		if _, inplace := fn.OutOfPlace(); fn.Op() == ops.OpUnary && !inplace {
			s.add(fn, none, x)
		}
	}
	for _, fn := range []ops.Fn{ops.FnSqr, ops.FnSqrt, ops.FnLog, ops.FnSin, ops.FnCos, ops.FnSum, ops.FnSumRows,
		ops.FnMean, ops.FnCumsum, ops.FnSoftMax} {
		s.add(fn, none, x)
	}
	for _, fn := range []ops.Fn{ops.FnScale, ops.FnScaleBias, ops.FnClamp, ops.FnLeakyRelu, ops.FnNorm, ops.FnRMSNorm,
		ops.FnL2Norm, ops.FnFill, ops.FnSoftMaxExt} {
		s.add(fn, floatArgs(0.25), x)
		s.add(fn, floatArgs(0.25, 0.5), x)
	}
	for _, fn := range []ops.Fn{ops.FnAdd, ops.FnSub, ops.FnMul, ops.FnDiv} {
		s.add(fn, none, x, x)
		s.add(fn, none, x, Shaped(1, ne[1], 1, ne[3]))
	}
	for _, fn := range []ops.Fn{ops.FnSiluBack, ops.FnRMSNormBack, ops.FnSoftMaxExtBack, ops.FnSwigluOai, ops.FnCrossEntropyLoss} {
		s.add(fn, floatArgs(0.25, 0.5), x, x)
	}
	for op := range gluOps {
		s.add(ops.FnGlu, intArgs(op, op%2), x)
		s.add(ops.FnGluSplit, intArgs(op), x, x)
	}
	s.add(ops.FnAdd1, none, x, Shaped(1))
	s.add(ops.FnGroupNorm, ops.Args{Ints: ops.Ints{2}, Floats: ops.Floats{0.25}}, x)
	s.add(ops.FnSoftMaxExt, floatArgs(0.5, 2), x, Shaped(ne[0], ne[1]+1, 1, ne[3]))
	s.add(ops.FnArgmax, none, Shaped(ne[0], ne[1]))
	s.add(ops.FnArgsort, intArgs(descending), x)
	s.add(ops.FnTopK, intArgs(ne[0]/3+1), x)
	s.add(ops.FnCountEqual, none, Counting(3, ne[0], ne[1]), Counting(2, ne[0], ne[1]))
	s.add(ops.FnDropout, floatArgs(0.25), x, Counting(7, 1))
	s.add(ops.FnOptStepAdamW, none, x, x, x, x, Shaped(7))
	s.add(ops.FnOptStepSGD, none, x, x, Shaped(2))
}

func (s *cases) addMoves(ne [4]int) {
	w, m, p, q := ne[0], ne[1], ne[2], ne[3]
	x, none := Shaped(w, m, p, q), ops.Args{}
	for _, fn := range []ops.Fn{ops.FnDup, ops.FnCont, ops.FnTranspose, ops.FnViewTensor} {
		s.add(fn, none, x)
	}
	for _, to := range []capi.Type{capi.F32, capi.F16, capi.BF16, capi.I32, q8_0} {
		s.add(ops.FnCast, intArgs(int(to)), x)
	}
	for dim := range 4 {
		s.add(ops.FnConcat, intArgs(dim), x, x)
	}
	s.add(ops.FnCpy, none, x, x)
	s.add(ops.FnCpy, none, x, Shaped(w*p, q, 1, m))
	s.add(ops.FnCont4D, intArgs(w*m, q, p, 1), x)
	s.add(ops.FnReshape4D, intArgs(w*m, q, p, 1), x)
	s.add(ops.FnPermute, intArgs(0, 3, 1, 2), x)
	s.add(ops.FnRepeat, none, x, Shaped(2*w, m, 2*p, q))
	s.add(ops.FnRepeat4D, intArgs(w, 2*m, p, 2*q), x)
	s.add(ops.FnRepeatBack, none, x, Shaped(w, 1, p))
	s.add(ops.FnPad, intArgs(1, 0, 2, 1), x)
	s.add(ops.FnPadExt, intArgs(1, 2, 1, 0, 0, 1, 1, 0), x)
	s.add(ops.FnDiag, none, Shaped(w, 1, p, q))
	s.add(ops.FnDiagMaskInf, intArgs(1), x)
	s.add(ops.FnDiagMaskZero, intArgs(0), x)
	s.add(ops.FnArange, floatArgs(-1, float32(w), 0.5))
	row := capi.F32.RowSize(w + 1)
	for _, fn := range []ops.Fn{ops.FnSet, ops.FnAcc} {
		s.add(fn, intArgs(row, row*m, row*m*p, 4), Shaped(w+1, m, p, q), x)
	}
	s.add(ops.FnGetRows, none, x, Counting(m, 4, p, q))
	s.add(ops.FnGetRowsBack, none, Shaped(w, m), Counting(2, m), Shaped(w, 3))
	s.add(ops.FnSetRows, none, Shaped(w, m+2, p, q), x, Counting(m+2, m, 1, q))
}

func (s *cases) addProducts(ne [4]int) {
	w, m, p, q := ne[0], ne[1], ne[2], ne[3]
	x, none := Shaped(w, m, p, q), ops.Args{}
	s.add(ops.FnMulMat, none, x, Shaped(w, 5, 2*p, q))
	s.add(ops.FnMulMat, none, Shaped(w, 5), x)
	s.add(ops.FnMulMatID, none, Shaped(w, 5, 3), Shaped(w, m, p), Counting(3, m, p))
	s.add(ops.FnOutProd, none, x, Shaped(5, m, p, q))
	s.add(ops.FnOutProd, none, Shaped(w, m), x)
	kv := Shaped(w, 5, p, q)
	s.add(ops.FnFlashAttnExt, floatArgs(0.25), Shaped(w, m, 2*p, q), kv, kv)
	s.add(ops.FnFlashAttnExt, floatArgs(0.25, 2, 3), x, kv, kv, Shaped(5, m))
	s.add(ops.FnTimestepEmbedding, intArgs(7, 100), Shaped(w))

	yarn := ops.Floats{500, 0.5, 0.25, 1.25, 8, 0.5}
	for _, fn := range []ops.Fn{ops.FnRope, ops.FnRopeBack} {
		s.add(fn, ops.Args{Ints: ops.Ints{w - 2, ropeNorm, 64}, Floats: yarn}, x, Counting(9, p))
		s.add(fn, ops.Args{Ints: ops.Ints{w, ropeNeox, 64}, Floats: yarn}, x, Counting(9, p), Shaped(w/2))
		s.add(fn, ops.Args{Ints: ops.Ints{w, ropeMrope, 64, 2, 1, 1, 1}, Floats: yarn}, x, Counting(9, 4*p))
		s.add(fn, ops.Args{Ints: ops.Ints{w / 2, ropeVision, 64, 2, 1, 1, 1}, Floats: yarn}, x, Counting(9, 4*p))
	}
}

func (s *cases) addWindows(ne [4]int) {
	w, m, p, q := ne[0], ne[1], ne[2], ne[3]
	x, kernel := Shaped(w, m, p, q), Shaped(3, 3, p, 4)
	same := func(more ...int) ops.Args { return intArgs(append([]int{1, 1, 1, 1, 1, 1}, more...)...) }
	for _, to := range []capi.Type{capi.F32, capi.F16} {
		s.add(ops.FnIm2col, same(1, int(to)), kernel, x)
		s.add(ops.FnIm2col, intArgs(2, 0, 1, 0, 1, 0, 0, int(to)), Shaped(3, m, 2), Shaped(w, m, p))
	}
	s.add(ops.FnIm2colBack, same(1, w, m), Shaped(9*p, w, m, q), kernel)
	s.add(ops.FnConv2DDirect, same(), kernel, x)
	s.add(ops.FnConv2DDirect, intArgs(2, 1, 2, 1, 2, 1), kernel, x)
	s.add(ops.FnConv2DBackInput, same(1, w, m), kernel, Shaped(w, m, 4, q))
	s.add(ops.FnConv2DBackKernel, same(1, 3, 3), x, Shaped(w, m, 4, q))
	s.add(ops.FnConv2DDwDirect, same(), Shaped(3, 3, 1, p), x)
	s.add(ops.FnConv2DDwDirect, intArgs(2, 2, 2, 2, 1, 1), Shaped(5, 5, 1, p), x)
	s.add(ops.FnConv2DGrouped, same(p), Shaped(3, 3, 1, 2*p), x)
	s.add(ops.FnConvTranspose1D, intArgs(2, 0, 1), Shaped(3, p, m), Shaped(w, m))
	for op := range poolOps {
		s.add(ops.FnPool1D, intArgs(op, 3, 2, 1), x)
		s.add(ops.FnPool2D, intArgs(op, 3, 3, 2, 1, 1, 1), x)
		s.add(ops.FnPool2DBack, intArgs(op, 3, 3, 1, 1, 1, 1), x, x)
	}
	for mode := range scaleModes {
		s.add(ops.FnUpscale, intArgs(2, mode), x)
	}
}

// addSparse uses the pattern of the identity matrix of n rows.
func (s *cases) addSparse(w, n int) {
	rowPtr, colIdx := Counting(1, n+1), Counting(1, n)
	for i := range n {
		rowPtr.Ints[i+1], colIdx.Ints[i] = int32(i+1), int32(i)
	}
	values, x := Shaped(n), Shaped(w, n)
	s.add(ops.FnSpMM, ops.Args{}, values, rowPtr, colIdx, x)
	s.add(ops.FnSpMM, ops.Args{}, values, rowPtr, colIdx, x, Counting(n, n))
	s.add(ops.FnSDDMM, ops.Args{}, rowPtr, colIdx, x, x)
	s.add(ops.FnGather, ops.Args{}, values, Counting(n, n))
	s.add(ops.FnCSRToDense, intArgs(n), values, rowPtr, colIdx)
	s.add(ops.FnCSRSample, ops.Args{}, Shaped(n, n), rowPtr, colIdx)
}
