package ggml

import (
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// sweepOperand is an operand's shape, and its entries where they are integers that must stay as they are.
type sweepOperand struct {
	ne   [4]int
	ints []int32
}

// sweepCase is a call that is sound when its operands are F32, contiguous and not too small.
type sweepCase struct {
	fn   ops.Fn
	args ops.Args
	in   []sweepOperand
}

func shaped(dims ...int) sweepOperand {
	o := sweepOperand{ne: [4]int{1, 1, 1, 1}}
	copy(o.ne[:], dims)
	return o
}

// counting is an I32 operand whose entries count down, modulo limit.
func counting(limit int, dims ...int) sweepOperand {
	o := shaped(dims...)
	o.ints = make([]int32, o.ne[0]*o.ne[1]*o.ne[2]*o.ne[3])
	for i := range o.ints {
		o.ints[i] = int32((len(o.ints) - i) % max(limit, 1))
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

type sweepCases []sweepCase

// add adds the case for fn, and for its in-place form.
func (s *sweepCases) add(fn ops.Fn, args ops.Args, in ...sweepOperand) {
	for f := range ops.NumFns {
		if plain, _ := f.OutOfPlace(); f == fn || plain == fn {
			*s = append(*s, sweepCase{f, args, in})
		}
	}
}

// casesOfShape returns calls of every operation, around the shape ne.
func casesOfShape(ne [4]int) (s sweepCases) {
	s.addElementwise(ne)
	s.addMoves(ne)
	s.addProducts(ne)
	s.addWindows(ne)
	s.addSparse(ne[0], ne[1])
	return s
}

func (s *sweepCases) addElementwise(ne [4]int) {
	x, none := shaped(ne[:]...), ops.Args{}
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
		s.add(fn, none, x, shaped(1, ne[1], 1, ne[3]))
	}
	for _, fn := range []ops.Fn{ops.FnSiluBack, ops.FnRMSNormBack, ops.FnSoftMaxExtBack, ops.FnSwigluOai, ops.FnCrossEntropyLoss} {
		s.add(fn, floatArgs(0.25, 0.5), x, x)
	}
	for op := range int(GluOpGegluQuick) + 1 {
		s.add(ops.FnGlu, intArgs(op, op%2), x)
		s.add(ops.FnGluSplit, intArgs(op), x, x)
	}
	s.add(ops.FnAdd1, none, x, shaped(1))
	s.add(ops.FnGroupNorm, ops.Args{Ints: ops.Ints{2}, Floats: ops.Floats{0.25}}, x)
	s.add(ops.FnSoftMaxExt, floatArgs(0.5, 2), x, shaped(ne[0], ne[1]+1, 1, ne[3]))
	s.add(ops.FnArgmax, none, shaped(ne[0], ne[1]))
	s.add(ops.FnArgsort, intArgs(int(SortOrderDesc)), x)
	s.add(ops.FnTopK, intArgs(ne[0]/3+1), x)
	s.add(ops.FnCountEqual, none, counting(3, ne[0], ne[1]), counting(2, ne[0], ne[1]))
	s.add(ops.FnDropout, floatArgs(0.25), x, counting(7, 1))
	s.add(ops.FnOptStepAdamW, none, x, x, x, x, shaped(7))
	s.add(ops.FnOptStepSGD, none, x, x, shaped(2))
}

func (s *sweepCases) addMoves(ne [4]int) {
	w, m, p, q := ne[0], ne[1], ne[2], ne[3]
	x, none := shaped(w, m, p, q), ops.Args{}
	for _, fn := range []ops.Fn{ops.FnDup, ops.FnCont, ops.FnTranspose, ops.FnViewTensor} {
		s.add(fn, none, x)
	}
	for _, to := range []Type{TypeF32, TypeF16, TypeBF16, TypeI32, TypeQ8_0} {
		s.add(ops.FnCast, intArgs(int(to)), x)
	}
	for dim := range 4 {
		s.add(ops.FnConcat, intArgs(dim), x, x)
	}
	s.add(ops.FnCpy, none, x, x)
	s.add(ops.FnCpy, none, x, shaped(w*p, q, 1, m))
	s.add(ops.FnCont4D, intArgs(w*m, q, p, 1), x)
	s.add(ops.FnReshape4D, intArgs(w*m, q, p, 1), x)
	s.add(ops.FnPermute, intArgs(0, 3, 1, 2), x)
	s.add(ops.FnRepeat, none, x, shaped(2*w, m, 2*p, q))
	s.add(ops.FnRepeat4D, intArgs(w, 2*m, p, 2*q), x)
	s.add(ops.FnRepeatBack, none, x, shaped(w, 1, p))
	s.add(ops.FnPad, intArgs(1, 0, 2, 1), x)
	s.add(ops.FnPadExt, intArgs(1, 2, 1, 0, 0, 1, 1, 0), x)
	s.add(ops.FnDiag, none, shaped(w, 1, p, q))
	s.add(ops.FnDiagMaskInf, intArgs(1), x)
	s.add(ops.FnDiagMaskZero, intArgs(0), x)
	s.add(ops.FnArange, floatArgs(-1, float32(w), 0.5))
	row := capi.F32.RowSize(w + 1)
	for _, fn := range []ops.Fn{ops.FnSet, ops.FnAcc} {
		s.add(fn, intArgs(row, row*m, row*m*p, 4), shaped(w+1, m, p, q), x)
	}
	s.add(ops.FnGetRows, none, x, counting(m, 4, p, q))
	s.add(ops.FnGetRowsBack, none, shaped(w, m), counting(2, m), shaped(w, 3))
	s.add(ops.FnSetRows, none, shaped(w, m+2, p, q), x, counting(m+2, m, 1, q))
}

func (s *sweepCases) addProducts(ne [4]int) {
	w, m, p, q := ne[0], ne[1], ne[2], ne[3]
	x, none := shaped(w, m, p, q), ops.Args{}
	s.add(ops.FnMulMat, none, x, shaped(w, 5, 2*p, q))
	s.add(ops.FnMulMat, none, shaped(w, 5), x)
	s.add(ops.FnMulMatID, none, shaped(w, 5, 3), shaped(w, m, p), counting(3, m, p))
	s.add(ops.FnOutProd, none, x, shaped(5, m, p, q))
	s.add(ops.FnOutProd, none, shaped(w, m), x)
	kv := shaped(w, 5, p, q)
	s.add(ops.FnFlashAttnExt, floatArgs(0.25), shaped(w, m, 2*p, q), kv, kv)
	s.add(ops.FnFlashAttnExt, floatArgs(0.25, 2, 3), x, kv, kv, shaped(5, m))
	s.add(ops.FnTimestepEmbedding, intArgs(7, 100), shaped(w))

	yarn := ops.Floats{500, 0.5, 0.25, 1.25, 8, 0.5}
	for _, fn := range []ops.Fn{ops.FnRope, ops.FnRopeBack} {
		s.add(fn, ops.Args{Ints: ops.Ints{w - 2, int(RopeTypeNorm), 64}, Floats: yarn}, x, counting(9, p))
		s.add(fn, ops.Args{Ints: ops.Ints{w, int(RopeTypeNeox), 64}, Floats: yarn}, x, counting(9, p), shaped(w/2))
		s.add(fn, ops.Args{Ints: ops.Ints{w, int(RopeTypeMrope), 64, 2, 1, 1, 1}, Floats: yarn}, x, counting(9, 4*p))
		s.add(fn, ops.Args{Ints: ops.Ints{w / 2, int(RopeTypeVision), 64, 2, 1, 1, 1}, Floats: yarn}, x, counting(9, 4*p))
	}
}

func (s *sweepCases) addWindows(ne [4]int) {
	w, m, p, q := ne[0], ne[1], ne[2], ne[3]
	x, kernel := shaped(w, m, p, q), shaped(3, 3, p, 4)
	same := func(more ...int) ops.Args { return intArgs(append([]int{1, 1, 1, 1, 1, 1}, more...)...) }
	for _, to := range []Type{TypeF32, TypeF16} {
		s.add(ops.FnIm2col, same(1, int(to)), kernel, x)
		s.add(ops.FnIm2col, intArgs(2, 0, 1, 0, 1, 0, 0, int(to)), shaped(3, m, 2), shaped(w, m, p))
	}
	s.add(ops.FnIm2colBack, same(1, w, m), shaped(9*p, w, m, q), kernel)
	s.add(ops.FnConv2DDirect, same(), kernel, x)
	s.add(ops.FnConv2DDirect, intArgs(2, 1, 2, 1, 2, 1), kernel, x)
	s.add(ops.FnConv2DBackInput, same(w, m), kernel, shaped(w, m, 4, q))
	s.add(ops.FnConv2DBackKernel, same(3, 3), x, shaped(w, m, 4, q))
	s.add(ops.FnConvTranspose1D, intArgs(2, 0, 1), shaped(3, p, m), shaped(w, m))
	for _, op := range []PoolOp{OpPoolMax, OpPoolAvg} {
		s.add(ops.FnPool1D, intArgs(int(op), 3, 2, 1), x)
		s.add(ops.FnPool2D, intArgs(int(op), 3, 3, 2, 1, 1, 1), x)
		s.add(ops.FnPool2DBack, intArgs(int(op), 3, 3, 1, 1, 1, 1), x, x)
	}
	for mode := range int(ScaleModeBicubic) + 1 {
		s.add(ops.FnUpscale, intArgs(2, mode), x)
	}
}

// addSparse uses the pattern of the identity matrix of n rows.
func (s *sweepCases) addSparse(w, n int) {
	rowPtr, colIdx := counting(1, n+1), counting(1, n)
	for i := range n {
		rowPtr.ints[i+1], colIdx.ints[i] = int32(i+1), int32(i)
	}
	values, x := shaped(n), shaped(w, n)
	s.add(ops.FnSpMM, ops.Args{}, values, rowPtr, colIdx, x)
	s.add(ops.FnSpMM, ops.Args{}, values, rowPtr, colIdx, x, counting(n, n))
	s.add(ops.FnSDDMM, ops.Args{}, rowPtr, colIdx, x, x)
	s.add(ops.FnGather, ops.Args{}, values, counting(n, n))
	s.add(ops.FnCSRToDense, intArgs(n), values, rowPtr, colIdx)
	s.add(ops.FnCSRSample, ops.Args{}, shaped(n, n), rowPtr, colIdx)
}
