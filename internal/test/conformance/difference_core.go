package conformance

import (
	"errors"
	"slices"

	"github.com/ggml/ggml"
)

// readers are the calls that return a tensor's values.
var readers = []string{"ggml_get_f32*", "ggml_get_i32*", "ggml_backend_tensor_get_*"}

// ggmlR's fork numbers its ops as upstream does up to this one, and sizes its graphs and tensors so.
const (
	lastCommonOp       = 84
	forkGraphOverhead  = 330192
	forkTensorOverhead = 448
)

func init() {
	declare(
		// Values.
		Difference{
			Functions: readers,
			Condition: "The tensor is transposed or a strided view",
			Reason:    "Data is read and written in logical order. ggmlR ignores the strides.",
			applies:   func(c *call, o outcome) bool { return o.bothSucceed() && !subject(c).IsContiguous() },
		},
		Difference{
			Functions: readers,
			Condition: "The result was never computed, or an allocator has reused its memory",
			Reason:    "`ErrNotComputed` or `ErrStale`. ggmlR returns whatever bytes are there. `SetOutput` keeps an intermediate result.",
			applies:   func(_ *call, o outcome) bool { return o.refused(ggml.ErrNotComputed) || o.refused(ggml.ErrStale) },
		},
		Difference{
			Functions: readers,
			Condition: "The tensor was the input of `ggml_clamp`",
			Reason:    "`Clamp` leaves its input as it is. `ClampInplace` overwrites it, as ggmlR does.",
			applies: func(c *call, o outcome) bool {
				return o.bothSucceed() && c.after("ggml_clamp", func(e *call) bool { return arg[*ggml.Tensor](e, "a") == subject(c) })
			},
		},
		Difference{
			Functions: readers,
			Condition: "The tensor is the result of `ggml_conv_1d` on a batch of several signals",
			Reason:    "The values are in the order of the shape, (length, channels, batch). ggmlR swaps the last two in memory.",
			applies: func(c *call, o outcome) bool {
				return o.bothSucceed() && subject(c).Shape()[2] > 1 && c.after("ggml_conv_1d", func(e *call) bool { return e.result == subject(c) })
			},
		},
		Difference{
			Functions: []string{"ggml_backend_tensor_?et_async"},
			Condition: "The tensor is F32",
			Reason:    "The values arrive, and the call has finished with the slice when it returns. ggmlR copies R's doubles as if they were floats.",
			applies:   func(c *call, _ outcome) bool { return subject(c).Type() == ggml.TypeF32 },
		},

		// What only ggmlR refuses.
		Difference{
			Functions: []string{"ggml_*"},
			Condition: "An op is given a transposed or strided operand that its kernel cannot take",
			Reason:    "Most ops copy it first and give the right answer. ggmlR fails, or reads the wrong elements.",
			applies: func(c *call, o outcome) bool {
				_, isOp := o.got.(*ggml.Tensor)
				return isOp && o.accepted() && slices.ContainsFunc(operands(c), func(t *ggml.Tensor) bool { return !t.IsContiguous() })
			},
		},
		Difference{
			Functions: []string{"ggml_pool_1d"},
			Condition: "There is padding, or the stride is not the kernel size",
			Reason:    "It works. ggmlR fails.",
			applies: func(c *call, o outcome) bool {
				return o.accepted() && (arg[int](c, "p0") != 0 || arg[int](c, "s0") != arg[int](c, "k0"))
			},
		},
		Difference{
			Functions: []string{"ggml_backend_tensor_?et_data"},
			Condition: "The tensor is in a context's own pool",
			Reason:    "Data access works wherever a tensor lives. ggmlR needs a backend buffer.",
			applies: func(c *call, o outcome) bool {
				return o.accepted() && !c.after("ggml_backend_alloc_ctx_tensors", nil) && !c.after("ggml_*_alloc_graph", nil)
			},
		},
		Difference{
			Functions: []string{"ggml_build_forward_expand"},
			Condition: "The context has less than 330 kB left",
			Reason:    "A graph takes only the room that it needs. ggmlR's always has room for 8,192 nodes.",
			applies: func(c *call, o outcome) bool {
				ctx := arg[*ggml.Context](c, "ctx")
				return o.accepted() && ctx.GetMemSize()-ctx.UsedMem() < forkGraphOverhead+ctx.TensorNum()*(forkTensorOverhead-ggml.TensorOverhead())
			},
		},
		Difference{
			Functions: []string{"ggml_new_tensor_[12]d"},
			Condition: "The context is `NoAlloc`, or the type is quantized",
			Reason:    "A tensor takes only the room that it needs. ggmlR asks for room for its data regardless, and overestimates blocks.",
			applies: func(c *call, o outcome) bool {
				return o.accepted() && (arg[*ggml.Context](c, "ctx").GetNoAlloc() || arg[ggml.Type](c, "type").IsQuantized())
			},
		},
		Difference{
			Functions: []string{"ggml_graph_reset"},
			Condition: "The graph has no gradients",
			Reason:    "It works. ggmlR fails.",
			applies:   func(_ *call, o outcome) bool { return o.accepted() },
		},

		// What only this library refuses.
		Difference{
			Functions: []string{"quantize_*", "dequantize_row_*", "ggml_quantize_chunk"},
			Condition: "The input is short, or a row is not a whole number of blocks",
			Reason:    "`ErrShape`. ggmlR reads past the end, or drops the partial block.",
			applies:   func(_ *call, o outcome) bool { return o.refused(ggml.ErrShape) },
		},
		Difference{
			Functions: []string{"quantize_*", "ggml_quantize_chunk"},
			Condition: "A value is NaN, infinite or too large for the format, or the importance matrix is negative or all zeros",
			Reason:    "`ErrUnsupported`. ggmlR returns blocks that decode to wrong values.",
			applies:   func(_ *call, o outcome) bool { return o.refused(ggml.ErrUnsupported) },
		},
		Difference{
			Functions: []string{"ggml_glu", "ggml_reglu", "ggml_geglu", "ggml_geglu_quick", "ggml_swiglu"},
			Condition: "The rows have an odd length",
			Reason:    "`ErrShape`. ggmlR drops the last element.",
			applies: func(c *call, o outcome) bool {
				return o.refused(ggml.ErrShape) && arg[*ggml.Tensor](c, "a").Shape()[0]%2 == 1
			},
		},
		Difference{
			Functions: []string{"ggml_tensor_copy", "ggml_tensor_set_f32_scalar", "ggml_?et_?32_nd"},
			Condition: "The types do not match",
			Reason:    "`ErrType`. ggmlR reinterprets the bytes.",
			applies:   func(_ *call, o outcome) bool { return o.refused(ggml.ErrType) },
		},
		Difference{
			Functions: []string{"ggml_new_tensor"},
			Condition: "There are five dimensions",
			Reason:    "`ErrShape`. Only ggmlR's fork of ggml has a fifth.",
			applies:   func(c *call, o outcome) bool { return o.refused(ggml.ErrShape) && arg[int](c, "n_dims") == 5 },
		},

		// Answers about the library itself.
		Difference{
			Functions: []string{"ggml_op_name", "ggml_op_symbol", "ggml_op_can_inplace"},
			Condition: "The op's number is above 84",
			Reason:    "These numbers differ between ggmlR's fork and each version of ggml. Use the `Op` constants.",
			applies:   func(c *call, _ outcome) bool { return arg[int](c, "op") > lastCommonOp },
		},
		Difference{
			Functions: []string{"ggml_get_name", "ggml_graph_get_tensor"},
			Condition: "The name was not given with `ggml_set_name`",
			Reason:    "The tensor has none. ggmlR makes up names such as `node_0` and `x (view)`.",
			applies: func(c *call, o outcome) bool {
				return o.bothSucceed() && isNil(o.got) && !c.after("ggml_set_name", func(e *call) bool {
					return arg[string](e, "name") == o.want || c.has("name") && arg[string](e, "name") == arg[string](c, "name")
				})
			},
		},
		Difference{
			Functions: []string{"ggml_type_sizef"},
			Condition: "The type is quantized",
			Reason:    "The size is a fraction of a byte. ggmlR rounds it down.",
			applies:   func(c *call, _ outcome) bool { return arg[ggml.Type](c, "type").IsQuantized() },
		},
		Difference{
			Functions: []string{"ggml_*_overhead", "ggml_estimate_memory", "ggml_used_mem", "ggml_print_mem_status", "ggml_version"},
			Condition: "The figure is compared",
			Reason:    "It describes the linked ggml, whose tensors and graphs are smaller than those of ggmlR's fork.",
			applies:   func(_ *call, o outcome) bool { return o.bothSucceed() },
		},
		Difference{
			Functions: []string{"ggml_vulkan_device_caps"},
			Condition: "There is such a device",
			Reason:    "It gives the `DeviceCaps` that any device has. Only ggmlR's fork publishes subgroup and matrix details.",
			applies:   func(_ *call, o outcome) bool { return o.bothSucceed() },
		},
		Difference{
			Functions: []string{"ggml_flash_attn_back", "ggml_backend_meta_device", "ggml_log_is_r_enabled", "ggml_abort_is_r_enabled"},
			Condition: "Always",
			Reason:    "There is no such call. The table of exports says why.",
		},
	)
}

func (o outcome) bothSucceed() bool { return o.err == nil && !o.wantError }

// accepted reports whether the call failed in ggmlR only.
func (o outcome) accepted() bool { return o.err == nil && o.wantError }

// refused reports whether the call failed here only, with that kind of error.
func (o outcome) refused(kind error) bool { return errors.Is(o.err, kind) && !o.wantError }

// after reports whether the trace has made a call that fits the pattern and the test, which may be nil.
func (c *call) after(pattern string, test func(*call) bool) bool {
	return slices.ContainsFunc(c.earlier, func(e *call) bool { return fits(pattern, e.fn) && (test == nil || test(e)) })
}

// subject returns the tensor whose data the call reads or writes.
func subject(c *call) *ggml.Tensor { return arg[*ggml.Tensor](c, "tensor") }

// operands returns the tensors among the call's arguments.
func operands(c *call) (tensors []*ggml.Tensor) {
	for _, v := range c.args.values() {
		if t, ok := as[any](c.replay, v).(*ggml.Tensor); ok {
			tensors = append(tensors, t)
		}
	}
	return tensors
}
