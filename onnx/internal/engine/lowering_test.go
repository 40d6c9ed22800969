package engine

import (
	"cmp"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
)

// TestLoweringMatchesPlainGo draws graphs of each kind. All their nodes must be lowered, and give what the interpreter gives.
func TestLoweringMatchesPlainGo(t *testing.T) {
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("GGML_ONNX_ROUNDS"), "60"))
	require.NoError(t, err)
	settings := Settings{Device: cmp.Or(os.Getenv("GGML_ONNX_DEVICE"), "cpu"), LowerAll: true}
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		t.Run(kind, func(t *testing.T) {
			for seed := range uint64(rounds) {
				s := newSketch(seed)
				s.output(kinds[kind](s))
				e := s.check(t, settings, 2, 2e-5)
				require.Empty(t, inGo(e), "in\n%s", &s.script)
				e.Free()
			}
		})
	}
}

var kinds = map[string]func(s *sketch) ir.ID{
	"views":     func(s *sketch) ir.ID { return s.data(s.shape(0, 7)...) },
	"reshape":   drawReshape,
	"slice":     drawSlice,
	"concat":    drawConcat,
	"gather":    drawGather,
	"scatter":   drawScatter,
	"pad":       drawPad,
	"unary":     drawUnary,
	"binary":    drawBinary,
	"reduce":    drawReduce,
	"matmul":    drawMatMul,
	"gemm":      drawGemm,
	"einsum":    drawEinsum,
	"conv":      drawConv,
	"deconv":    drawConvTranspose,
	"pool":      drawPool,
	"resize":    drawResize,
	"norm":      drawNorm,
	"recurrent": drawRecurrent,
	"attention": drawAttention,
	"rotary":    drawRotary,
	"quantized": drawQuantized,
	"integer":   drawIntegerProduct,
	"gelu":      drawSpeltGelu,
	"layernorm": drawSpeltNorm,
	"sdpa":      drawSpeltAttention,
	"tile": func(s *sketch) ir.ID {
		shape := s.shape(1, 5)
		return s.op("Tile", s.data(shape...), s.ints(s.list(len(shape), 1, 2)...))
	},
	"split": func(s *sketch) ir.ID {
		shape, sizes := s.shape(1, 5), s.list(3, 1, 3)
		axis := s.IntN(len(shape))
		shape[axis] = sizes[0] + sizes[1] + sizes[2]
		pieces := s.nodes("Split", 3, attrs{"axis": int64(axis)}, s.data(shape...), s.ints(sizes...))
		s.output(pieces[0], pieces[2])
		return s.op("Relu", pieces[1])
	},
	"shuffle": func(s *sketch) ir.ID {
		n := s.list(4, 1, 3)
		y := s.with("DepthToSpace", attrs{"blocksize": int64(2), "mode": oneOf(s, "DCR", "CRD")}, s.data(n[0], 4*n[1], n[2], n[3]))
		s.output(y)
		return s.with("SpaceToDepth", attrs{"blocksize": int64(2)}, y)
	},
	"lines": func(s *sketch) ir.ID {
		shape := s.shape(1, 5)
		axis, op := s.IntN(len(shape)), oneOf(s, "Softmax", "LogSoftmax", "LpNormalization", "CumSum")
		if op == "CumSum" {
			return s.op(op, s.data(shape...), s.ints(axis))
		}
		return s.with(op, attrs{"axis": int64(axis)}, s.data(shape...))
	},
}

func drawReshape(s *sketch) ir.ID {
	shape := s.shape(1, 6)
	to := slices.Clone(shape)
	if s.coin() {
		s.Shuffle(len(to), func(i, j int) { to[i], to[j] = to[j], to[i] })
	}
	if i := s.IntN(len(to)); i > 0 {
		to = slices.Replace(to, i-1, i+1, to[i-1]*to[i])
	}
	if i := s.IntN(len(to)); to[i]%2 == 0 {
		to = slices.Replace(to, i, i+1, to[i]/2, 1, 2)
	}
	return s.op("Neg", s.op("Reshape", s.data(shape...), s.ints(to...)))
}

func drawSlice(s *sketch) ir.ID {
	shape := s.shape(1, 6)
	var starts, ends, steps []int
	for _, n := range shape {
		step := oneOf(s, 1, 1, 1, 2, 3, -1, -2)
		starts, ends, steps = append(starts, s.IntN(n)), append(ends, 100*step), append(steps, step)
	}
	return s.op("Slice", s.data(shape...), s.ints(starts...), s.ints(ends...), ir.Absent, s.ints(steps...))
}

func drawConcat(s *sketch) ir.ID {
	shape := s.shape(1, 6)
	axis := s.IntN(len(shape))
	parts := []ir.ID{s.data(shape...)}
	for range s.IntN(5) {
		other := slices.Clone(shape)
		if other[axis] = s.IntN(4); other[axis] == 0 {
			parts = append(parts, s.plainInput(other...))
		} else {
			parts = append(parts, s.weights(other...))
		}
	}
	return s.with("Concat", attrs{"axis": int64(axis)}, parts...)
}

func drawGather(s *sketch) ir.ID {
	shape, at := s.shape(1, 5), s.shape(0, 2)
	axis := s.IntN(len(shape))
	draw := func() *array.Array { return s.integers(array.Int64, -shape[axis], shape[axis]-1, at...) }
	if s.coin() {
		return s.with("Gather", attrs{"axis": int64(axis)}, s.data(shape...), s.value(draw()))
	}
	return s.with("Gather", attrs{"axis": int64(axis)}, s.weights(shape...), s.input(draw))
}

func drawScatter(s *sketch) ir.ID {
	shape := s.shape(2, 5)
	x, rows := s.data(shape...), s.Perm(shape[0])[:s.between(1, shape[0])]
	places := s.value(array.Of(longs(rows...), len(rows), 1))
	columns := s.value(s.integers(array.Int64, -shape[1], shape[1]-1, shape...))
	s.output(s.op("GatherND", x, places), s.with("GatherElements", attrs{"axis": int64(1)}, x, columns))
	s.output(s.with("ScatterElements", attrs{"axis": int64(1)}, x, columns, s.data(shape...)))
	s.output(s.op("ReverseSequence", x, s.ints(s.list(shape[1], 1, shape[0])...)))
	return s.op("ScatterND", x, places, s.weights(append([]int{len(rows)}, shape[1:]...)...))
}

func drawPad(s *sketch) ir.ID {
	shape := s.shape(1, 6)
	pads := make([]int, 2*len(shape))
	for i := range pads {
		if pads[i] = oneOf(s, 0, 0, 0, 1, 2, -1); pads[i] < 0 && shape[i%len(shape)] < 3 {
			pads[i] = 0
		}
	}
	filler := oneOf(s, ir.Absent, s.number(1.5), s.plainInput())
	return s.with("Pad", attrs{"mode": oneOf(s, "constant", "constant", "reflect", "edge", "wrap")}, s.data(shape...), s.ints(pads...), filler)
}

func drawUnary(s *sketch) ir.ID {
	shape := s.shape(0, 5)
	x := s.op("Mul", s.data(shape...), s.number(3))
	for _, op := range []string{"Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Gelu", "HardSwish", "IsNaN", "Mish", "Neg",
		"Relu", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Tanh", "Selu"} {
		s.output(s.op(op, x))
	}
	for _, op := range []string{"Elu", "HardSigmoid", "LeakyRelu"} {
		s.output(s.with(op, attrs{"alpha": s.Float32()}, x))
	}
	gate := s.op("Sigmoid", x)
	s.output(s.op("Mul", x, gate), s.op("Mul", gate, x), s.op("Mul", s.op("Neg", x), gate))
	positive := s.positive(shape...)
	s.output(s.op("Log", positive), s.op("Sqrt", positive), s.op("Reciprocal", positive), s.with("Gelu", attrs{"approximate": "tanh"}, x))
	s.output(s.op("Pow", positive, s.number(oneOf(s, 0.5, -0.5, 1.7, -2))), s.op("Pow", x, s.number(oneOf(s, 1.0, 2, 3, 4))))
	s.output(s.with("Cast", attrs{"to": int64(oneOf(s, array.Float16, array.BFloat16))}, x), s.op(oneOf(s, "Max", "Min"), s.number(0.5), x))
	return s.op("Clip", x, oneOf(s, ir.Absent, s.number(-1)), oneOf(s, ir.Absent, s.number(2)))
}

func drawBinary(s *sketch) ir.ID {
	shape := s.shape(0, 7)
	short := s.narrowed(shape)[s.IntN(len(shape)+1):]
	x, y := s.data(s.narrowed(shape)...), s.weights(short...)
	if s.coin() {
		x, y = y, x
	}
	for _, op := range []string{"Add", "Sub", "Mul", "Greater", "Less", "PRelu"} {
		s.output(s.op(op, x, y))
	}
	return s.op("Div", s.op(oneOf(s, "Sum", "Mean"), x, y, s.data(shape...)), s.positive(short...))
}

func drawReduce(s *sketch) ir.ID {
	shape := s.shape(1, 6)
	axes, x := s.ints(s.Perm(len(shape))[:oneOf(s, 1, s.between(1, len(shape)))]...), s.data(shape...)
	for _, op := range []string{"Sum", "Mean", "Max", "Min", "SumSquare", "L1", "L2", "LogSumExp"} {
		s.output(s.with("Reduce"+op, attrs{"keepdims": s.flag()}, x, axes))
	}
	return s.op("ReduceLogSum", s.positive(shape...), axes)
}

func drawMatMul(s *sketch) ir.ID {
	batch, n := s.list(s.IntN(5), 1, 3), s.list(3, 1, oneOf(s, 3, 40))
	left, right := append(s.narrowed(batch), n[0], n[1]), append(s.narrowed(batch), n[1], n[2])
	left, right = left[oneOf(s, 0, 0, len(batch)):], right[oneOf(s, 0, 0, len(batch)):]
	switch s.IntN(8) {
	case 0:
		left = []int{n[1]}
	case 1:
		right = []int{n[1]}
	case 2, 3:
		return s.op("MatMul", s.weights(left...), s.data(right...))
	}
	return s.op("MatMul", s.data(left...), s.weights(right...))
}

func drawGemm(s *sketch) ir.ID {
	n, transA, transB := s.list(3, 1, oneOf(s, 3, 40)), s.flag(), s.flag()
	a := attrs{"transA": transA, "transB": transB, "alpha": oneOf[float32](s, 1, 0.3), "beta": oneOf[float32](s, 1, -2)}
	return s.with("Gemm", a, s.data(n[transA], n[1-transA]), s.weights(n[1+transB], n[2-transB]), s.weights(s.narrowed([]int{n[0], n[2]})...))
}

func drawEinsum(s *sketch) ir.ID {
	sizes, equation, used := s.list(6, 1, 5), "", map[int]bool{}
	var operands []ir.ID
	for i := range s.between(1, 3) {
		if i > 0 {
			equation += ","
		}
		var shape []int
		for _, label := range s.list(s.between(1, 4), 0, len(sizes)-1) {
			equation, shape, used[label] = equation+string(rune('a'+label)), append(shape, sizes[label]), true
		}
		operands = append(operands, s.data(shape...))
	}
	equation += "->"
	for _, label := range s.Perm(len(sizes)) {
		if used[label] && s.IntN(3) > 0 {
			equation += string(rune('a' + label))
		}
	}
	return s.with("Einsum", attrs{"equation": equation}, operands...)
}

// window draws the attributes of a window, and spatial axes that it fits.
func (s *sketch) window(rank int, dilated bool) (a attrs, kernel, size []int) {
	kernel, size = s.list(rank, 1, 3), s.list(rank, 5, 9)
	a = attrs{"kernel_shape": longs(kernel...), "strides": longs(s.list(rank, 1, 3)...)}
	pads := make([]int, 2*rank)
	for i := range pads {
		pads[i] = s.IntN(kernel[i%rank])
	}
	if s.coin() {
		copy(pads[rank:], pads)
	}
	if a["pads"] = longs(pads...); dilated {
		a["dilations"] = longs(s.list(rank, 1, 2)...)
	}
	return a, kernel, size
}

func drawConv(s *sketch) ir.ID {
	a, kernel, size := s.window(s.between(1, 3), true)
	groups, in, out := s.between(1, 3), oneOf(s, 1, 2, 5), oneOf(s, 1, 3, 7)
	a["group"] = int64(groups)
	return s.with("Conv", a, s.data(append([]int{s.between(1, 2), groups * in}, size...)...),
		s.weights(append([]int{groups * out, in}, kernel...)...), oneOf(s, ir.Absent, s.weights(groups*out)))
}

func drawConvTranspose(s *sketch) ir.ID {
	a, kernel, size := s.window(s.between(1, 3), true)
	groups, in, out := s.between(1, 3), oneOf(s, 1, 2, 5), oneOf(s, 1, 3, 7)
	extra := slices.Clone(a["strides"].([]int64))
	for i, stride := range extra {
		extra[i] = s.Int64N(stride)
	}
	a["group"], a["output_padding"] = int64(groups), extra
	return s.with("ConvTranspose", a, s.data(append([]int{s.between(1, 2), groups * in}, size...)...),
		s.weights(append([]int{groups * in, out}, kernel...)...), oneOf(s, ir.Absent, s.weights(groups*out)))
}

func drawPool(s *sketch) ir.ID {
	a, _, size := s.window(s.between(1, 3), false)
	a["ceil_mode"] = s.flag()
	x := s.data(append(s.list(2, 1, 3), size...)...)
	s.output(s.with("MaxPool", maps.Clone(a), x), s.op("GlobalAveragePool", x), s.op("GlobalMaxPool", x))
	a["count_include_pad"] = s.flag()
	return s.with("AveragePool", a, x)
}

func drawResize(s *sketch) ir.ID {
	shape := append(s.list(2, 1, 3), s.list(s.between(1, 3), 2, 10)...)
	scales, all := slices.Repeat([]float32{1}, len(shape)), oneOf[float32](s, 2, 3, 0, 0)
	for i := 2; i < len(shape); i++ {
		scales[i] = cmp.Or(all, oneOf[float32](s, 0.6, 1, 1.5, 2))
	}
	a := attrs{"mode": oneOf(s, "nearest", "linear", "cubic"), "coordinate_transformation_mode": oneOf(s, "half_pixel", "asymmetric", "align_corners")}
	return s.with("Resize", a, s.data(shape...), ir.Absent, s.value(array.Of(scales, len(scales))))
}

func drawNorm(s *sketch) ir.ID {
	shape := s.shape(3, 5)
	shape[1] *= 2
	x, axis, epsilon := s.data(shape...), s.IntN(len(shape)), float32(0.1)
	channel := func() ir.ID { return s.weights(shape[1]) }
	s.output(
		s.with("LayerNormalization", attrs{"axis": int64(axis), "epsilon": epsilon}, x, s.weights(shape[axis:]...), s.weights(s.narrowed(shape[axis:])...)),
		s.with("RMSNormalization", attrs{"axis": int64(axis), "epsilon": epsilon}, x, s.weights(shape[axis:]...)),
		s.with("InstanceNormalization", attrs{"epsilon": epsilon}, x, channel(), channel()),
		s.with("GroupNormalization", attrs{"num_groups": int64(2), "epsilon": epsilon}, x, channel(), channel()),
		s.with("LRN", attrs{"size": int64(s.between(1, 5)), "alpha": float32(0.5)}, x),
	)
	return s.op("BatchNormalization", x, channel(), channel(), channel(), s.positive(shape[1]))
}

func drawRecurrent(s *sketch) ir.ID {
	op, direction, layout := oneOf(s, "LSTM", "LSTM", "GRU", "GRU", "RNN"), oneOf(s, "forward", "reverse", "bidirectional"), s.flag()
	steps, batch, input, hidden, directions := s.between(1, 5), s.between(1, 3), s.between(1, 9), s.between(1, 9), 1
	if direction == "bidirectional" {
		directions = 2
	}
	x, state := []int{steps, batch, input}, []int{directions, batch, hidden}
	if layout == 1 {
		x, state = []int{batch, steps, input}, []int{batch, directions, hidden}
	}
	a, gates, results := attrs{"direction": direction, "layout": layout, "hidden_size": int64(hidden)}, 4, 3
	switch op {
	case "GRU":
		a["linear_before_reset"], gates, results = s.flag(), 3, 2
	case "RNN":
		gates, results = 1, 2
	}
	lengths, unusual := oneOf(s, ir.Absent, s.value(s.integers(array.Int32, steps, steps, batch))), s.coin()
	if unusual {
		lengths = oneOf(s, ir.Absent, s.input(func() *array.Array { return s.integers(array.Int32, 0, steps, batch) }))
		a["clip"], a["activations"] = float32(2), slices.Repeat([]string{oneOf(s, "HardSigmoid", "Tanh", "Softsign")}, 6)
	}
	operands := []ir.ID{s.data(x...), s.weights(directions, gates*hidden, input), s.weights(directions, gates*hidden, hidden),
		oneOf(s, ir.Absent, s.weights(directions, 2*gates*hidden)), lengths}
	for range results - 1 {
		operands = append(operands, oneOf(s, ir.Absent, s.data(state...)))
	}
	if op == "LSTM" && unusual {
		a["input_forget"], operands = s.flag(), append(operands, oneOf(s, ir.Absent, s.weights(directions, 3*hidden)))
	}
	out := s.nodes(op, results, a, operands...)
	s.output(out[1:]...)
	return out[0]
}

func (s *sketch) bools(shape ...int) ir.ID {
	return s.input(func() *array.Array { return s.integers(array.Bool, 0, 2, shape...) })
}

func drawAttention(s *sketch) ir.ID {
	batch, keyHeads, queries, keys, size, past := s.between(1, 2), s.between(1, 2), s.between(1, 5), s.between(1, 5), s.between(1, 9), s.IntN(3)
	heads, packed := keyHeads*s.between(1, 3), s.coin()
	a := attrs{"is_causal": s.flag(), "softcap": oneOf[float32](s, 0, 0, 2)}
	operand := func(heads, steps int) ir.ID {
		if packed {
			return s.data(batch, steps, heads*size)
		}
		return s.data(batch, heads, steps, size)
	}
	if packed {
		a["q_num_heads"], a["kv_num_heads"] = int64(heads), int64(keyHeads)
	}
	mask := append(s.narrowed([]int{batch, heads, queries}), past+keys)
	out := s.nodes("Attention", 3, a, operand(heads, queries), operand(keyHeads, keys), operand(keyHeads, keys),
		oneOf(s, ir.Absent, s.bools(mask...), s.data(mask...)), s.plainInput(batch, keyHeads, past, size), s.plainInput(batch, keyHeads, past, size))
	s.output(out[1:]...)
	return out[0]
}

func drawRotary(s *sketch) ir.ID {
	n, half := s.list(3, 1, 3), s.between(1, 9)
	a := attrs{"interleaved": s.flag(), "rotary_embedding_dim": int64(2 * half)}
	x := s.data(n[0], n[1], n[2], 2*half+2*s.IntN(2))
	if s.coin() {
		return s.with("RotaryEmbedding", a, x, s.data(n[0], n[2], half), s.data(n[0], n[2], half))
	}
	positions := s.input(func() *array.Array { return s.integers(array.Int64, 0, 4, n[0], n[2]) })
	return s.with("RotaryEmbedding", a, x, s.weights(5, half), s.weights(5, half), positions)
}

func drawQuantized(s *sketch) ir.ID {
	shape, t := s.shape(1, 5), oneOf(s, array.Int8, array.Uint8)
	axis := s.IntN(len(shape))
	each := oneOf(s, nil, shape[axis:axis+1])
	scale, zero := s.op("Div", s.positive(each...), s.number(64)), s.value(s.integers(t, 0, 9, each...))
	x := s.data(shape...)
	q := s.with("QuantizeLinear", attrs{"axis": int64(axis)}, x, scale, zero)
	s.output(append(s.nodes("DynamicQuantizeLinear", 3, nil, x), q)...)
	return s.with("DequantizeLinear", attrs{"axis": int64(axis)}, q, scale, zero)
}

func drawIntegerProduct(s *sketch) ir.ID {
	n := s.list(3, 1, 24)
	bytes := func(shape ...int) ir.ID {
		return s.input(func() *array.Array { return s.integers(array.Uint8, 0, 255, shape...) })
	}
	weights := func(shape ...int) ir.ID { return s.value(s.integers(array.Int8, -128, 127, shape...)) }
	x, zero, w, wZero := bytes(2, n[0], n[1]), bytes(), weights(n[1], n[2]), weights(oneOf(s, nil, n[2:])...)
	s.output(s.op("MatMulInteger", x, w, zero, wZero))
	s.output(s.op("QLinearMatMul", x, s.number(0.5), zero, w, s.number(0.25), weights(), s.number(64), bytes()))
	a, kernel, size := s.window(2, true)
	return s.with("ConvInteger", a, bytes(append([]int{1, n[0]}, size...)...), weights(append([]int{n[1], n[0]}, kernel...)...), zero)
}

// drawSpeltGelu draws the orders in which exporters write GELU, and near misses.
func drawSpeltGelu(s *sketch) ir.ID {
	x, half := s.data(s.shape(1, 4)...), s.number(oneOf(s, 0.5, 0.5, 0.7))
	argument := oneOf(s, s.op("Div", x, s.number(math.Sqrt2)), s.op("Mul", s.number(1/math.Sqrt2), x), s.op("Mul", x, s.number(0.7)))
	gate := s.op("Add", s.op("Erf", argument), s.number(oneOf(s, 1.0, 1, 2)))
	s.output(s.op("Mul", s.op("Mul", x, gate), half), s.op("Mul", s.op("Mul", half, x), gate))
	return s.op("Mul", x, s.op("Mul", gate, half))
}

func drawSpeltNorm(s *sketch) ir.ID {
	shape := s.shape(2, 4)
	x := s.data(shape...)
	mean := func(x ir.ID) ir.ID { return s.op("ReduceMean", x, s.ints(oneOf(s, -1, -1, -1, 0))) }
	x = oneOf(s, x, s.op("Sub", x, mean(x)), s.op("Sub", x, mean(s.data(shape...))))
	deviation := s.op("Sqrt", s.op("Add", mean(s.op("Pow", x, s.number(2))), s.number(0.1)))
	s.output(s.op("Mul", x, s.op("Reciprocal", deviation)), s.op("Mul", s.op("Div", s.number(oneOf(s, 1.0, 2)), deviation), x))
	return s.op("Div", x, deviation)
}

// drawSpeltAttention repeats keys for groups of heads, scales the operands, and masks with Where.
func drawSpeltAttention(s *sketch) ir.ID {
	batch, keyHeads, group, queries, keys, size := s.between(1, 2), s.between(1, 3), s.between(1, 3), s.between(1, 4), s.between(1, 9), s.between(1, 9)
	heads := keyHeads * group
	repeated := func() ir.ID {
		x := s.op("Expand", s.data(batch, keyHeads, 1, keys, size), s.ints(batch, keyHeads, group, keys, size))
		return s.op("Reshape", x, s.ints(batch, heads, keys, size))
	}
	k := s.with("Transpose", attrs{"perm": longs(0, 1, 3, 2)}, repeated())
	scores := s.op("MatMul", s.op("Mul", s.data(batch, heads, queries, size), s.number(0.6)), s.op("Div", k, s.number(1.5)))
	mask, filler := s.bools(s.narrowed([]int{batch, heads, queries, keys})...), s.number(oneOf(s, math.Inf(-1), -math.MaxFloat32, -1e4))
	if s.coin() {
		scores = s.op("Where", mask, scores, filler)
	} else {
		scores = s.op("Where", mask, filler, scores)
	}
	shares := s.op("Softmax", scores)
	return s.op("MatMul", s.op("Where", s.op("IsNaN", shares), s.number(0), shares), repeated())
}
