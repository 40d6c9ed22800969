package conformance

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/stat"

	"github.com/ggml/ggml"
)

// What only ggmlR refuses.
func init() {
	declare(Difference{
		Name:      "pool-1d",
		Functions: []string{"ggml_pool_1d"},
		Condition: "There is padding, or the stride is not the kernel size",
		Reason:    "It works. ggmlR fails.",
		expect:    expectPooled,
	}, Difference{
		Name:      "strided-operand",
		Functions: []string{"ggml_*"},
		Condition: "An op is given a transposed or strided operand that its kernel cannot take",
		Reason:    "Most ops copy it first, and give what they give for the copy. ggmlR fails.",
		expect:    expectAsForCopies,
	}, Difference{
		Name:      "graph-room",
		Functions: []string{"ggml_build_forward_expand"},
		Condition: "The context has less than 330 kB left",
		Reason:    "A graph takes only the room that it needs. ggmlR's always has room for 8,192 nodes.",
		expect: func(c *call) (any, bool) {
			return property(func(got any) error {
				g := got.(*ggml.Graph)
				if last := g.Node(g.NNodes() - 1); last != subject(c) {
					return mismatch(last, "the tensor as the last node")
				}
				return nil
			}), c.failedInR() && roomInFork(c) < forkGraphOverhead
		},
	}, Difference{
		Name:      "tensor-room",
		Functions: []string{"ggml_new_tensor_[12]d"},
		Condition: "The context is `NoAlloc`, or the type is quantized",
		Reason:    "A tensor takes only the room that it needs. ggmlR asks for room for its data regardless, and overestimates blocks.",
		expect:    expectNewTensor,
	}, Difference{
		Name:      "graph-reset",
		Functions: []string{"ggml_graph_reset"},
		Condition: "The graph has no gradients",
		Reason:    "It works. ggmlR fails.",
		expect: func(c *call) (any, bool) {
			return nil, c.failedInR() && arg[*ggml.Graph](c, "graph").Err() == nil
		},
	})
}

// What only this library refuses.
func init() {
	declare(Difference{
		Name:      "partial-block",
		Functions: []string{"quantize_*", "dequantize_row_*", "ggml_quantize_chunk"},
		Condition: "The input is short, or a row is not a whole number of blocks",
		Reason:    "`ErrShape`. ggmlR reads past the end, or drops the partial block.",
		expect:    refusedIf(ggml.ErrShape, lacksWholeBlocks),
	}, Difference{
		Name:      "unquantizable",
		Functions: []string{"quantize_*", "ggml_quantize_chunk"},
		Condition: "A value is NaN, infinite or too large for the format, or the importance matrix is negative or all zeros",
		Reason:    "`ErrUnsupported`. ggmlR returns blocks that decode to wrong values.",
		expect:    refusedIf(ggml.ErrUnsupported, isUnquantizable),
	}, Difference{
		Name:      "odd-glu",
		Functions: []string{"ggml_glu", "ggml_reglu", "ggml_geglu", "ggml_geglu_quick", "ggml_swiglu"},
		Condition: "The rows have an odd length",
		Reason:    "`ErrShape`. ggmlR drops the last element.",
		expect:    refusedIf(ggml.ErrShape, func(c *call) bool { return arg[*ggml.Tensor](c, "a").Shape()[0]%2 == 1 }),
	}, Difference{
		Name:      "other-type",
		Functions: []string{"ggml_tensor_copy", "ggml_tensor_set_f32_scalar", "ggml_?et_?32_nd"},
		Condition: "The types do not match",
		Reason:    "`ErrType`. ggmlR reinterprets the bytes.",
		expect:    refusedIf(ggml.ErrType, mixesTypes),
	}, Difference{
		Name:      "five-dimensions",
		Functions: []string{"ggml_new_tensor"},
		Condition: "There are five dimensions",
		Reason:    "`ErrShape`. Only ggmlR's fork of ggml has a fifth.",
		expect:    refusedIf(ggml.ErrShape, func(c *call) bool { return arg[int](c, "n_dims") == 5 }),
	})
}

// resultOf is the expectation of a tensor that, once computed, has the shape and values that reference then gives.
func (c *call) resultOf(reference func() (shape [4]int, values []float64, err error)) property {
	return func(got any) error {
		t := got.(*ggml.Tensor)
		ctx := arg[*ggml.Context](c, "ctx")
		g, err := ctx.BuildForwardExpand(t)
		if err != nil {
			return err
		}
		if err := ctx.GraphCompute(g); err != nil {
			return err
		}
		values, err := valuesOf(t)
		wantShape, want, referenceErr := reference()
		return cmp.Or(err, referenceErr, labelled("the shape", c.match(t.Shape(), list(wantShape[:]))), c.match(values, list(want)))
	}
}

func expectAsForCopies(c *call) (any, bool) {
	strided := slices.ContainsFunc(c.operands(), func(t *ggml.Tensor) bool { return t.Err() == nil && !t.IsContiguous() })
	return c.resultOf(func() ([4]int, []float64, error) {
		ctx := c.scratch()
		want := c.again(ctx, func(t *ggml.Tensor) *ggml.Tensor { return copyOf(ctx, t) })
		values, err := valuesOf(want)
		return want.Shape(), values, err
	}), c.failedInR() && strided && builderFor(c.fn) != nil
}

func expectPooled(c *call) (any, bool) {
	a, size, stride, padding := arg[*ggml.Tensor](c, "a"), arg[int](c, "k0"), arg[int](c, "s0"), arg[int](c, "p0")
	return c.resultOf(func() (shape [4]int, pooled []float64, err error) {
		values, err := valuesOf(a)
		shape = a.Shape()
		width := shape[0]
		shape[0] = (width+2*padding-size)/stride + 1
		for row := range slices.Chunk(values, width) {
			for i := range shape[0] {
				window := row[max(i*stride-padding, 0):min(i*stride-padding+size, width)]
				if arg[ggml.PoolOp](c, "op") == ggml.OpPoolMax {
					pooled = append(pooled, slices.Max(window))
				} else {
					pooled = append(pooled, stat.Mean(window, nil))
				}
			}
		}
		return shape, pooled, err
	}), c.failedInR() && (padding != 0 || stride != size)
}

// roomInFork returns the bytes that the call's context would have left with the fork's larger tensors.
func roomInFork(c *call) int {
	ctx := arg[*ggml.Context](c, "ctx")
	return ctx.GetMemSize() - ctx.UsedMem() - ctx.TensorNum()*(forkTensorOverhead-ggml.TensorOverhead())
}

func expectNewTensor(c *call) (any, bool) {
	t, shape := arg[ggml.Type](c, "type"), []int{arg[int](c, "ne0"), 1, 1, 1}
	if c.has("ne1") {
		shape[1] = arg[int](c, "ne1")
	}
	overestimated := arg[*ggml.Context](c, "ctx").GetNoAlloc() || t.IsQuantized()
	return property(func(got any) error {
		made := got.(*ggml.Tensor)
		return cmp.Or(c.match(made.Type(), float64(t)), c.match(made.Shape(), list(shape)))
	}), c.failedInR() && overestimated && roomInFork(c) < forkEstimate(shape[0]*shape[1]*t.Size())
}

// quantized returns the type that a quantizer or dequantizer works in, and its other arguments.
func quantized(c *call) (ggml.Type, []any) {
	if c.has("type") {
		return arg[ggml.Type](c, "type"), c.args.values()[1:]
	}
	all := types()
	name := strings.TrimSuffix(c.fn, "_ref")
	return all[slices.IndexFunc(all, func(t ggml.Type) bool { return strings.HasSuffix(name, "_"+t.String()) })], c.args.values()
}

func lacksWholeBlocks(c *call) bool {
	t, args := quantized(c)
	rows, width := 1, as[int](c.replay, args[1])
	if len(args) > 2 {
		rows, width = width, as[int](c.replay, args[2])
	}
	given := len(elements(args[0]))
	if data, ok := rawBytes(args[0]); ok {
		given = len(data) / t.Size() * t.BlckSize()
	}
	return given < rows*width || width%t.BlckSize() != 0
}

func isUnquantizable(c *call) bool {
	t, args := quantized(c)
	if c.has("imatrix") {
		if weights := arg[[]float64](c, "imatrix"); len(weights) > 0 && !(slices.Min(weights) >= 0 && slices.Max(weights) > 0) {
			return true
		}
	}
	blocks, _ := rawBytes(c.recorded.Ret.value)
	decoded, _ := t.DequantizeRow(blocks, len(blocks)/t.Size()*t.BlckSize()) // without a decoder, the input alone decides
	return slices.ContainsFunc(slices.Concat(as[[]float32](c.replay, args[0]), decoded), func(v float32) bool {
		return !(math.Abs(float64(v)) <= math.MaxFloat32)
	})
}

func mixesTypes(c *call) bool {
	switch t := c.operands()[0].Type(); {
	case c.fn == "ggml_tensor_copy":
		return t != arg[*ggml.Tensor](c, "src").Type()
	case strings.Contains(c.fn, "_i32"):
		return t != ggml.TypeI32
	default:
		return t != ggml.TypeF32 && t != ggml.TypeF16 && t != ggml.TypeBF16
	}
}
