package conformance

import (
	"cmp"
	"strings"

	"github.com/ggml/ggml"
)

// types lists every tensor type.
func types() (all []ggml.Type) {
	for t := range ggml.Type(256) {
		if t.BlckSize() > 0 {
			all = append(all, t)
		}
	}
	return all
}

func init() {
	for _, t := range types() {
		register(map[string]handler{"GGML_TYPE_" + strings.ToUpper(t.String()): constant(t)})
	}
	register(map[string]handler{
		"ggml_type_name":          direct(ggml.Type.String),
		"ggml_type_size":          direct(ggml.Type.Size),
		"ggml_type_sizef":         direct(ggml.Type.Sizef),
		"ggml_blck_size":          direct(ggml.Type.BlckSize),
		"ggml_is_quantized":       direct(ggml.Type.IsQuantized),
		"ggml_ftype_to_ggml_type": direct(ggml.FtypeToType),

		"ggml_tensor_shape":              direct((*ggml.Tensor).Shape),
		"ggml_tensor_nb":                 direct((*ggml.Tensor).Nb),
		"ggml_tensor_type":               direct((*ggml.Tensor).Type),
		"ggml_nelements":                 direct((*ggml.Tensor).Nelements),
		"ggml_nbytes":                    direct((*ggml.Tensor).Nbytes),
		"ggml_nrows":                     direct((*ggml.Tensor).Nrows),
		"ggml_n_dims":                    direct((*ggml.Tensor).NDims),
		"ggml_element_size":              direct((*ggml.Tensor).ElementSize),
		"ggml_are_same_layout":           direct((*ggml.Tensor).AreSameLayout),
		"ggml_are_same_shape":            direct((*ggml.Tensor).AreSameShape),
		"ggml_are_same_stride":           direct((*ggml.Tensor).AreSameStride),
		"ggml_can_repeat":                direct((*ggml.Tensor).CanRepeat),
		"ggml_is_contiguous":             direct((*ggml.Tensor).IsContiguous),
		"ggml_is_contiguous_0":           direct((*ggml.Tensor).IsContiguous),
		"ggml_is_contiguous_1":           direct((*ggml.Tensor).IsContiguous1),
		"ggml_is_contiguous_2":           direct((*ggml.Tensor).IsContiguous2),
		"ggml_is_contiguous_channels":    direct((*ggml.Tensor).IsContiguousChannels),
		"ggml_is_contiguous_rows":        direct((*ggml.Tensor).IsContiguousRows),
		"ggml_is_contiguously_allocated": direct((*ggml.Tensor).IsContiguouslyAllocated),
		"ggml_is_permuted":               direct((*ggml.Tensor).IsPermuted),
		"ggml_is_transposed":             direct((*ggml.Tensor).IsTransposed),

		"ggml_set_name":   direct((*ggml.Tensor).SetName).returningArg("tensor"),
		"ggml_set_input":  direct((*ggml.Tensor).SetInput).returningArg("tensor"),
		"ggml_set_output": direct((*ggml.Tensor).SetOutput).returningArg("tensor"),
		"ggml_set_param":  direct((*ggml.Tensor).SetParam).returningArg("tensor"),
		"ggml_get_name": direct(func(t *ggml.Tensor) any {
			if name := t.GetName(); name != "" {
				return name
			}
			return nil
		}),

		"ggml_set_f32":                      direct((*ggml.Tensor).SetF32),
		"ggml_set_i32":                      direct((*ggml.Tensor).SetI32),
		"ggml_get_f32":                      direct((*ggml.Tensor).GetF32),
		"ggml_get_i32":                      direct((*ggml.Tensor).GetI32),
		"ggml_set_f32_nd":                   direct((*ggml.Tensor).SetF32Nd),
		"ggml_set_i32_nd":                   direct((*ggml.Tensor).SetI32Nd),
		"ggml_get_f32_nd":                   direct((*ggml.Tensor).GetF32Nd),
		"ggml_get_i32_nd":                   direct((*ggml.Tensor).GetI32Nd),
		"ggml_set_zero":                     direct((*ggml.Tensor).SetZero),
		"ggml_tensor_set_f32_scalar":        direct((*ggml.Tensor).SetF32Scalar),
		"ggml_tensor_copy":                  direct((*ggml.Tensor).Copy),
		"ggml_cpu_add":                      direct((*ggml.Tensor).CPUAdd),
		"ggml_cpu_mul":                      direct((*ggml.Tensor).CPUMul),
		"ggml_backend_tensor_get_and_sync":  direct((*ggml.Backend).TensorGetAndSync),
		"ggml_backend_tensor_copy_async":    direct((*ggml.Backend).TensorCopyAsync),
		"ggml_backend_tensor_get_f32_first": direct(func(t *ggml.Tensor) (float32, error) { return t.GetF32Nd(0, 0, 0, 0) }),

		"ggml_backend_tensor_set_data": func(c *call) (any, error) {
			return nil, arg[*ggml.Tensor](c, "tensor").SetData(recordedData(c), arg[int](c, "offset"))
		},
		"ggml_backend_tensor_set_async": func(c *call) (any, error) {
			b, t := arg[*ggml.Backend](c, "backend"), arg[*ggml.Tensor](c, "tensor")
			return nil, b.TensorSetAsync(t, recordedData(c), arg[int](c, "offset"))
		},
		"ggml_backend_tensor_get_data": func(c *call) (any, error) {
			t := arg[*ggml.Tensor](c, "tensor")
			n := t.Nelements()
			if c.has("n_elements") {
				n = arg[int](c, "n_elements")
			}
			return read(t, n, func(data any) error { return t.GetData(data, arg[int](c, "offset")) })
		},
		"ggml_backend_tensor_get_async": direct(func(b *ggml.Backend, t *ggml.Tensor, offset, size int) (any, error) {
			return read(t, size/t.ElementSize(), func(data any) error { return b.TensorGetAsync(t, data, offset) })
		}),
	})
}

// recordedData returns a call's data as the slice that suits its tensor.
func recordedData(c *call) any {
	if data, ok := rawBytes(arg[any](c, "data")); ok {
		return data
	}
	if arg[*ggml.Tensor](c, "tensor").Type() == ggml.TypeI32 {
		return arg[[]int32](c, "data")
	}
	return arg[[]float32](c, "data")
}

// read has fill set a slice of n elements that suits t.
func read(t *ggml.Tensor, n int, fill func(data any) error) (any, error) {
	if n < 0 || n > t.Nelements() {
		return nil, cmp.Or(t.Err(), ggml.ErrIndex)
	}
	var data any = make([]float32, n)
	if t.Type() == ggml.TypeI32 {
		data = make([]int32, n)
	}
	return data, fill(data)
}
