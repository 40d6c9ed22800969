package main

import (
	"slices"
	"strings"
)

// table is every primitive operation. Its types and layouts are what the CPU
// kernels of all supported ggml versions compute correctly.
var table = slices.Concat(
	arithmetic, activations, reductions, norms, products, copies, indexing, attention, convolutions, training, views, sparse, recurrent,
)

// opNames gives each Op its number, which is ggmlR's. A dash is a number that only ggmlR's fork uses.
var opNames = strings.Fields(`
	NONE DUP ADD ADD_ID ADD1 ACC SUB MUL DIV SQR SQRT LOG SIN COS SUM SUM_ROWS CUMSUM MEAN ARGMAX COUNT_EQUAL
	REPEAT REPEAT_BACK CONCAT SILU_BACK NORM RMS_NORM RMS_NORM_BACK GROUP_NORM L2_NORM MUL_MAT MUL_MAT_ID OUT_PROD
	SCALE SET CPY CONT RESHAPE VIEW PERMUTE TRANSPOSE GET_ROWS GET_ROWS_BACK SET_ROWS DIAG DIAG_MASK_INF
	DIAG_MASK_ZERO SOFT_MAX SOFT_MAX_BACK ROPE ROPE_BACK CLAMP CONV_TRANSPOSE_1D IM2COL IM2COL_BACK IM2COL_3D
	CONV_2D CONV_3D CONV_2D_DW CONV_TRANSPOSE_2D POOL_1D POOL_2D POOL_2D_BACK UPSCALE PAD PAD_REFLECT_1D ROLL ARANGE
	TIMESTEP_EMBEDDING ARGSORT TOP_K LEAKY_RELU TRI FILL FLASH_ATTN_EXT FLASH_ATTN_BACK SSM_CONV SSM_SCAN WIN_PART
	WIN_UNPART GET_REL_POS ADD_REL_POS RWKV_WKV6 GATED_LINEAR_ATTN RWKV_WKV7 SOLVE_TRI - - UNARY MAP_CUSTOM1
	MAP_CUSTOM2 MAP_CUSTOM3 CUSTOM CROSS_ENTROPY_LOSS CROSS_ENTROPY_LOSS_BACK OPT_STEP_ADAMW OPT_STEP_SGD GLU`)

// unaryOpNames gives each UnaryOp its number, which ggml and ggmlR share.
var unaryOpNames = strings.Fields(`
	ABS SGN NEG STEP TANH ELU RELU SIGMOID GELU GELU_QUICK SILU HARDSWISH HARDSIGMOID EXP EXPM1 SOFTPLUS GELU_ERF
	XIELU FLOOR CEIL ROUND TRUNC`)

const (
	unary  = "a floats rows"
	smooth = "a f32|f16 rows"
	binary = "a floats rows, b floats"
	tiled  = " b is repeated to a's shape, and is F32 or of a's type."
)

var arithmetic = []row{
	{name: "add", in: "a floats|encodable rows, b floats", check: "checkAdd", inplace: ggmlRForm,
		doc: "returns a + b." + tiled + " A quantized a takes an F32 b of its own shape."},
	{name: "sub", in: binary, check: "checkBinary", inplace: ggmlRForm, doc: "returns a - b." + tiled},
	{name: "mul", in: binary, check: "checkBinary", inplace: ggmlRForm, doc: "returns a * b, element by element." + tiled},
	{name: "div", in: binary, check: "checkBinary", inplace: ggmlRForm, doc: "returns a / b, element by element." + tiled},
	{name: "add1", in: "a floats ~packed, b floats", check: "checkAdd1", doc: "adds the one element of b to every element of a."},
	{name: "scale", in: "a f32 packed", args: "s float32", inplace: ggmlRForm, doc: "returns a * s."},
	{name: "scale_bias", op: "SCALE", in: "a f32 packed", args: "s, bias float32", extra: true, doc: "returns a * s + bias."},
	{name: "clamp", in: "a f32|f16 ~even", args: "low, high float32", check: "checkClamp", inplace: extraForm,
		call: "clamp(ctx, $in, $args, $inplace)",
		doc:  "limits each element of a to [low, high]. Unlike ggml's, it leaves a unchanged."},
	{name: "sqr", in: unary, inplace: ggmlRForm, doc: "returns the square of each element."},
	{name: "sqrt", in: unary, inplace: ggmlRForm, doc: "returns the square root of each element."},
	{name: "log", in: unary, inplace: ggmlRForm, doc: "returns the natural logarithm of each element."},
	{name: "sin", in: unary, doc: "returns the sine of each element, taken in radians."},
	{name: "cos", in: unary, doc: "returns the cosine of each element, taken in radians."},
	{name: "exp", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "returns e to the power of each element."},
	{name: "abs", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "returns the magnitude of each element."},
	{name: "neg", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "returns -a."},
	{name: "sgn", op: "UNARY", in: unary, doc: "returns -1, 0 or 1 by the sign of each element."},
	{name: "step", op: "UNARY", in: unary, doc: "returns 1 for each positive element and 0 for the others."},
	{name: "floor", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "rounds each element down."},
	{name: "ceil", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "rounds each element up."},
	{name: "round", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "rounds each element to the nearest integer, halves away from zero."},
}

const gatePair = "a f32|f16 even, b f32|f16 even"

var activations = []row{
	{name: "relu", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "returns max(a, 0)."},
	{name: "leaky_relu", in: "a f32|f16 ~even", args: "slope float32", method: handWritten, inplace: handWrittenForm,
		call: "ggml_leaky_relu(ctx, $in, $args, $inplace)"},
	{name: "elu", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "returns a where it is positive and exp(a) - 1 elsewhere."},
	{name: "tanh", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "returns the hyperbolic tangent of each element."},
	{name: "sigmoid", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "returns 1 / (1 + exp(-a))."},
	{name: "softplus", op: "UNARY", in: unary, inplace: ggmlRForm, doc: "returns log(1 + exp(a))."},
	{name: "hardsigmoid", op: "UNARY", in: unary, doc: "returns (a + 3) / 6, limited to [0, 1]."},
	{name: "hardswish", op: "UNARY", in: unary, doc: "returns a * Hardsigmoid(a)."},
	{name: "gelu", op: "UNARY", in: smooth, inplace: ggmlRForm,
		doc: "returns the tanh approximation of GELU. ggml's CPU kernel reads it from a half-precision table."},
	{name: "gelu_erf", op: "UNARY", in: smooth, doc: "returns the exact GELU, a * (1 + erf(a / √2)) / 2."},
	{name: "gelu_quick", op: "UNARY", in: smooth, doc: "returns a * Sigmoid(1.702 * a), which approximates GELU."},
	{name: "silu", op: "UNARY", in: smooth, inplace: ggmlRForm, doc: "returns a * Sigmoid(a)."},
	{name: "silu_back", in: "grad f32|f16 ~even, x f32|f16 ~even", check: "checkAlike",
		doc: "returns the gradient of Silu(x) with respect to x, given the gradient of its result."},
	{name: "glu", in: "a f32|f16 even", args: "op GluOp, swapped bool", check: "checkGlu",
		call: "with_default_gate(ggml_glu(ctx, $in, $args))",
		doc: "applies op's activation to the first half of each row and multiplies it by the second half. " +
			"With swapped, the halves change roles."},
	{name: "glu_split", op: "GLU", in: gatePair, args: "op GluOp", check: "checkGlu",
		call: "with_default_gate(ggml_glu_split(ctx, $in, $args))",
		doc:  "applies op's activation to a and multiplies it by b, of the same type and shape."},
	{name: "swiglu_oai", op: "GLU", in: "a f32 even, b f32 even", args: "alpha, limit float32", check: "checkSwigluOai", extra: true,
		doc: "returns x * Sigmoid(alpha * x) * (y + 1), where x is min(a, limit) and y is b limited to [-limit, limit]."},
}

var reductions = []row{
	{name: "sum", in: "a floats ~rows", empty: true, doc: "returns the sum of all elements, as one element of a's type."},
	{name: "sum_rows", in: "a f32 rows", empty: true, doc: "returns the sum of each row: (n,m) gives (1,m)."},
	{name: "mean", in: "a f32 ~rows", empty: true, doc: "returns the mean of each row: (n,m) gives (1,m)."},
	{name: "cumsum", in: "a f32 rows", extra: true, doc: "returns the running sum along each row."},
	{name: "argmax", in: "a f32 ~rows", check: "checkArgmax", finish: "boundByRow", method: handWritten},
	{name: "argsort", in: "a f32 ~even", args: "order SortOrder", check: "checkArgsort", finish: "boundByRow", method: handWritten},
	{name: "top_k", in: "a f32 ~even", args: "k int", check: "checkTopK", finish: "boundByRow", method: handWritten},
	{name: "count_equal", in: "a i32, b i32", check: "checkCountEqual", empty: true, method: handWritten},
}

var norms = []row{
	{name: "norm", in: "a f32 rows", args: "eps float32", check: "checkEpsilon", inplace: ggmlRForm,
		doc: "gives each row mean 0 and variance 1, with eps added to the variance. It is layer normalization without weights."},
	{name: "rms_norm", in: "a f32 rows", args: "eps float32", check: "checkEpsilon", inplace: ggmlRForm,
		doc: "divides each row by sqrt(mean(row²) + eps)."},
	{name: "rms_norm_back", in: "grad f32 rows, x f32 rows", args: "eps float32", check: "checkRMSNormBack", finish: "keepFirst",
		doc: "returns the gradient of RMSNorm(x, eps) with respect to x, given the gradient of its result."},
	{name: "l2_norm", in: "a f32 rows", args: "eps float32", check: "checkEpsilon", inplace: ggmlRForm,
		doc: "divides each row by its Euclidean length, or by eps if that is larger."},
	{name: "group_norm", in: "a f32 rows", args: "nGroups int, eps float32", check: "checkGroupNorm", inplace: ggmlRForm,
		doc: "splits the channels of a (width,height,channels,batch) into nGroups groups, and gives each mean 0 and variance 1."},
}

var products = []row{
	{name: "mul_mat", in: "a floats|decodable ~matrix, b floats|q8_0 ~matrix", check: "checkMulMat",
		doc: "returns the dot product of every row of a with every row of b: (k,m) and (k,n) give F32 (m,n). " +
			"a may be quantized, and is repeated over b's two outer dimensions. b is F32, or F16, BF16 or Q8_0 like a."},
	{name: "mul_mat_id", in: "experts floats|decodable ~matrix, b floats|q8_0 ~matrix, ids i32 ~packed",
		check: "checkMulMatID", finish: "indexExperts",
		doc: "multiplies each row of b (k,used,tokens) by the matrix of experts (k,m,count) that ids (used,tokens) names, " +
			"giving (m,used,tokens). b may have one row for all of a token's experts."},
	{name: "out_prod", in: "a f32|decodable ~matrix, b f32", check: "checkOutProd", empty: true,
		doc: "returns the sum of the outer products of a's rows with b's: (m,k) and (n,k) give (m,n). " +
			"An F32 a is repeated over b's two outer dimensions."},
}

const (
	newShape = "ne0, ne1, ne2, ne3 size"
	region   = "nb1, nb2, nb3, offset int"
)

var copies = []row{
	{name: "dup", in: "a all", check: "checkCont", inplace: ggmlRForm, doc: "returns a contiguous copy of a."},
	{name: "cont", in: "a all", check: "checkCont",
		doc: "returns a contiguous copy of a. It makes a transposed, permuted or strided view acceptable to every operation."},
	{name: "cont_4d", op: "CONT", in: "a all", args: newShape, check: "checkCont4D", extra: true,
		doc: "returns a contiguous copy of a with a new shape of as many elements."},
	{name: "cpy", in: "a all, b! all", check: "checkCpy",
		doc: "stores the elements of a in b, converted to b's type, and returns a view of b. The shapes may differ, but not the counts."},
	{name: "cast", op: "CPY", in: "a all", args: "to Type", check: "checkCast", extra: true,
		doc: "returns a converted to another type. The float types convert to each other and to the block formats " +
			"that need no search grid, every stored format to F32, and F32 to and from I32."},
	{name: "repeat", in: "a floats|i16|i32 rows, like all", check: "checkRepeat", doc: "tiles a to the shape of like."},
	{name: "repeat_4d", op: "REPEAT", in: "a floats|i16|i32 rows", args: newShape, check: "checkRepeat4D", extra: true,
		doc: "tiles a to the given shape."},
	{name: "repeat_back", in: "a f32 rows, like all", check: "checkRepeatBack", empty: true,
		doc: "sums the tiles of a that have the shape of like. It is the gradient of Repeat."},
	{name: "concat", in: "a plain, b plain", args: "dim int", check: "checkConcat", empty: true,
		doc: "joins a and b along dimension dim. They agree in type and in the other dimensions."},
	{name: "pad", in: "a f32", args: "p0, p1, p2, p3 int", check: "checkPad", empty: true,
		doc: "appends that many zeros along each dimension."},
	{name: "pad_ext", op: "PAD", in: "a f32", args: "before0, after0, before1, after1, before2, after2, before3, after3 int",
		check: "checkPad", empty: true, extra: true, doc: "puts zeros before and after a along each dimension."},
	{name: "set", in: "a f32|i32 packed, b f32|i32 rows", args: region, check: "checkRegion", empty: true,
		doc: "returns a copy of a with b written over the region that has b's shape and the given strides and offset, in bytes."},
	{name: "acc", in: "a f32 packed, b f32 rows", args: region, check: "checkRegion", empty: true, extra: true,
		doc: "returns a copy of a with b added to the region that has b's shape and the given strides and offset, in bytes."},
	{name: "diag", in: "a f32 rows", check: "checkDiag", doc: "returns the square matrix that has the single row of a on its diagonal."},
	{name: "fill", in: "like f32 ~packed", args: "value float32", extra: true,
		doc: "returns a tensor of like's shape in which every element is value."},
	{name: "arange", args: "start, stop, step float32", check: "checkArange", extra: true,
		doc: "returns start, start + step, and so on while below stop, as an F32 vector."},
}

var indexing = []row{
	{name: "get_rows", in: "a floats|decodable|i32 ~rows, rows i32 ~packed", check: "checkGetRows", finish: "indexSource",
		doc: "returns the rows of a that rows names, as F32 (or I32 if a is): (n,m) and (k) give (n,k). " +
			"An index outside a is ErrIndex when the graph runs."},
	{name: "get_rows_back", in: "grad f32|f16 rows, rows i32 ~packed, like all", check: "checkGetRowsBack", finish: "indexResult", empty: true,
		doc: "adds each row of grad to the row that rows names in a zero matrix of like's shape. It is the gradient of GetRows."},
	{name: "set_rows", in: "a! floats|encodable rows, b f32 rows, rows i32 ~packed", check: "checkSetRows", finish: "indexTarget",
		empty: true, extra: true,
		doc: "stores each row of b in the row of a that rows names, converted to a's type, and returns a view of a. " +
			"If an index repeats, that row's content is unspecified."},
}

const (
	ropeIn   = "a f32|f16 rows, positions i32 ~packed, factors? f32 ~packed"
	ropeArgs = "nDims, mode, nCtxOrig, s0, s1, s2, s3 int, freqBase, freqScale, extFactor, attnFactor, betaFast, betaSlow float32"
)

var attention = []row{
	{name: "soft_max", in: "a f32 packed", inplace: ggmlRForm, doc: "returns exp(a), with each row scaled to sum to 1."},
	{name: "soft_max_ext", op: "SOFT_MAX", in: "a f32 packed, mask? f32|f16 packed", args: "scale, maxBias float32",
		check: "checkSoftMax", inplace: ggmlRForm,
		doc: "returns SoftMax(a * scale + mask). mask may be nil. A positive maxBias weights the mask by each head's ALiBi slope."},
	{name: "soft_max_ext_back", op: "SOFT_MAX_BACK", in: "grad f32 packed, y f32 packed", args: "scale, maxBias float32",
		check: "checkAlike", finish: "keepSecond", inplace: ggmlRForm, call: "$builder(ctx, $in, f[0], 0)",
		doc: "returns the gradient of y = SoftMaxExt(a, mask, scale, maxBias) with respect to a, given y's. maxBias does not affect it."},
	{name: "diag_mask_inf", in: "a f32 packed", args: "nPast int", check: "checkDiagMask", inplace: ggmlRForm,
		doc: "replaces element i of row j with -Inf where i > nPast + j. It is the causal mask, applied before SoftMax."},
	{name: "diag_mask_zero", in: "a f32 packed", args: "nPast int", check: "checkDiagMask",
		doc: "replaces element i of row j with 0 where i > nPast + j."},
	{name: "rope", in: ropeIn, args: ropeArgs, check: "checkRope", method: handWritten, inplace: handWrittenForm,
		call: "rope($inplace ? ggml_rope_multi_inplace : ggml_rope_multi, ctx, t, i, f)"},
	{name: "rope_back", in: ropeIn, args: ropeArgs, check: "checkRope", method: handWritten,
		call: "rope(ggml_rope_multi_back, ctx, t, i, f)"},
	{name: "flash_attn_ext", in: "q f32 rows, k floats|decodable rows, v floats|decodable rows, mask? f16 packed",
		args: "scale, maxBias, logitSoftcap float32", check: "checkFlashAttn",
		doc: "returns the attention of q (d,n,heads,batch) over k (d,m,kvHeads,batch) and v (dv,m,kvHeads,batch), " +
			"as (dv,heads,n,batch), without storing the scores. mask is nil or F16 (m,n). scale and maxBias are as in SoftMaxExt; " +
			"a logitSoftcap other than 0 limits the scores to that size with a tanh."},
	{name: "timestep_embedding", in: "timesteps f32 ~packed", args: "dim, maxPeriod int", check: "checkTimesteps",
		doc: "returns a row of dim sinusoidal features, cosines first, for each element of the vector timesteps."},
}

const (
	window = "s0, s1, p0, p1, d0, d1 int"
	pool2D = "op PoolOp, k0, k1, s0, s1, p0, p1 int"
)

var convolutions = []row{
	{name: "im2col", in: "kernel f32|f16 ~rows, x f32|f16 ~packed", args: window + ", is2D bool, to Type",
		check: "checkIm2col", method: handWritten},
	{name: "im2col_back", in: "grad f32 ~packed, kernel f32", args: window + ", is2D bool, width, height int",
		check: "checkIm2colBack", method: private, call: "im2col_back(ctx, $in, i)",
		doc: "returns the gradient of Im2col with respect to its input, of the given width and, if is2D, height."},
	{name: "conv_2d_direct", op: "CONV_2D", in: "kernel f32|f16 ~packed, x f32 ~packed", args: window, check: "checkConv2D",
		doc: "is [Context.Conv2D] as one node, for an F32 x and filters of up to 16 MiB each."},
	{name: "conv_2d_dw_direct", op: "CONV_2D_DW", in: "kernel f32 ~packed, x f32 ~packed", args: window, check: "checkConv2DDepthwise",
		method: handWritten, call: "conv_2d_dw(ctx, $in, i)"},
	{name: "conv_2d_grouped", custom: true, in: "kernel f32 ~packed, x f32 ~packed", args: window + ", groups int",
		check: "checkConv2DGrouped", method: handWritten, call: "conv_grouped(ctx, t, i)"},
	{name: "conv_2d_back_input", custom: true, in: "kernel f32 ~packed, grad f32 ~packed", args: window + ", groups, width, height int",
		check: "checkConv2DBackInput", method: private, call: "conv(ctx, $kind, t, i, i[7], i[8], t[0]->ne[2] * i[6], t[1]->ne[3])",
		doc: "returns the gradient of Conv2DGrouped with respect to its input, of the given width and height."},
	{name: "conv_2d_back_kernel", custom: true, in: "x f32 ~packed, grad f32 ~packed", args: window + ", groups, width, height int",
		check: "checkConv2DBackKernel", method: private, call: "conv(ctx, $kind, t, i, i[7], i[8], t[0]->ne[2] / i[6], t[1]->ne[2])",
		doc: "returns the gradient of Conv2DGrouped with respect to its kernel, of the given width and height."},
	{name: "conv_transpose_1d", in: "kernel f32|f16 rows, x f32 rows", args: "s0, p0, d0 int", check: "checkConvTranspose1D",
		doc: "returns the transposed convolution of x (length,in) with kernel (k,out,in) at stride s0, " +
			"as ((length-1)*s0+k,out). ggml supports only padding p0 = 0 and dilation d0 = 1."},
	{name: "pool_1d", in: "a f32|f16 ~even", args: "op PoolOp, k0, s0, p0 int", check: "checkPool1D",
		doc: "pools each row over windows of k0 elements, at stride s0, with padding p0. An average leaves out the padding."},
	{name: "pool_2d", in: "a f32|f16 ~packed", args: pool2D, check: "checkPool2D",
		doc: "pools each plane over windows of k0 by k1, at strides s0 and s1, with padding p0 and p1. An average counts the padding as zeros."},
	{name: "pool_2d_back", in: "grad f32 ~packed, x f32 ~packed", args: pool2D, check: "checkPool2DBack", method: private,
		doc: "returns the gradient of Pool2D with respect to x."},
	{name: "upscale", in: "a f32", args: "factor int, mode ScaleMode", check: "checkUpscale",
		doc: "enlarges the first two dimensions of a by factor, which is at least 2."},
}

var training = []row{
	{name: "cross_entropy_loss", in: "logits f32 ~even, labels f32 ~even", check: "checkAlike", extra: true,
		doc: "returns the mean over rows of -Σ labels * log(SoftMax(logits)). Each row of labels is a probability distribution."},
	{name: "dropout", custom: true, in: "x f32 ~packed, seed i32 ~packed", args: "rate float32", check: "checkDropout", extra: true,
		call: "dropout(ctx, t, f[0])",
		doc: "zeroes each element of x with probability rate, in [0, 1), and divides the others by 1 - rate. " +
			"The one I32 in seed decides which, alike on every backend."},
	{name: "opt_step_adamw", in: "weights! f32 packed, grad f32 ~packed, m! f32 packed, v! f32 packed, settings f32 ~packed",
		check: "checkAdamW", method: private, call: "ggml_opt_step_adamw(ctx, as_param(t[0]), t[1], t[2], t[3], t[4])",
		doc: "updates weights and the moments m and v. settings holds the rate, the two betas, epsilon, " +
			"the weight decay and the two bias corrections 1 / (1 - beta^step)."},
	{name: "opt_step_sgd", in: "weights! f32 packed, grad f32 ~packed, settings f32 ~packed",
		check: "checkSGD", method: private, call: "ggml_opt_step_sgd(ctx, as_param(t[0]), t[1], t[2])",
		doc: "updates weights. settings holds the rate and the weight decay."},
}

var views = []row{
	{name: "reshape_4d", op: "RESHAPE", view: true, in: "a all", args: newShape, check: "checkReshape", finish: "reshape",
		doc: "returns a view of the contiguous tensor a with a new shape of as many elements."},
	{name: "view_4d", op: "VIEW", view: true, in: "a all", args: "ne0, ne1, ne2, ne3, nb1, nb2, nb3, offset size", check: "checkView", finish: "view",
		doc: "returns a view of a's memory with the given shape, strides and offset. Strides and offset are in bytes, " +
			"in whole elements or blocks, and the view lies within a."},
	{name: "view_tensor", op: "VIEW", view: true, in: "a all", finish: "viewAll", doc: "returns a view of all of a, with a's strides."},
	{name: "permute", view: true, in: "a all", args: "axis0, axis1, axis2, axis3 int", check: "checkPermute", finish: "permute",
		doc: "returns a view in which a's dimension 0 becomes dimension axis0, its dimension 1 becomes axis1, and so on."},
	{name: "transpose", view: true, in: "a plain", finish: "transpose", doc: "returns a view of a with its first two dimensions exchanged."},
}

const pattern = "rowPtr i32 ~packed, colIdx i32 ~packed"

// The operands of the sparse nodes are as in custom_op.h.
var sparse = []row{
	{name: "spmm", custom: true, in: "values f32 ~packed, " + pattern + ", x f32 ~packed, order? i32 ~packed",
		check: "checkSpMM", empty: true, method: handWritten, call: "custom(ctx, $kind, t, t[3]->ne[0], t[1]->ne[0] - 1, 1, 1)"},
	{name: "sddmm", custom: true, in: pattern + ", a f32 ~packed, b f32 ~packed",
		check: "checkSDDMM", empty: true, method: handWritten, call: "custom(ctx, $kind, t, t[1]->ne[0], 1, 1, 1)"},
	{name: "gather", custom: true, in: "values f32 ~packed, order i32 ~packed",
		method: handWritten, call: "custom(ctx, $kind, t, t[1]->ne[0], 1, 1, 1)"},
	{name: "csr_to_dense", custom: true, in: "values f32 ~packed, " + pattern, args: "cols int",
		check: "checkStoredValues", empty: true, method: handWritten, call: "custom(ctx, $kind, t, i[0], t[1]->ne[0] - 1, 1, 1)"},
	{name: "csr_sample", custom: true, in: "dense f32 ~packed, " + pattern,
		check: "checkCSRSample", method: handWritten, call: "custom(ctx, $kind, t, t[2]->ne[0], 1, 1, 1)"},
}

const (
	sequence   = "x f32 ~packed, w f32 ~packed, u f32 ~packed"
	recurrence = "cell, order, activations int, reverse, more bool"
)

// The operands of the recurrent nodes are as in recurrent.h.
var recurrent = []row{
	{name: "recurrent", custom: true, in: sequence + ", bias f32 ~packed, first? f32 ~packed", args: recurrence,
		check: "checkRecurrent", method: handWritten, call: "recurrent(ctx, t, i)"},
	{name: "recurrent_back", custom: true, in: sequence + ", tape f32 ~packed, grad f32 ~packed", args: recurrence,
		check: "checkRecurrent", method: handWritten, call: "recurrent_back(ctx, t, i)"},
}
