package conformance

import (
	"reflect"
	"slices"
	"strings"

	"github.com/ggml/ggml"
)

// handlerFor returns the handler of a ggmlR function, or nil. Builders need no
// entry in the table: the naming rule finds them among the methods of Context.
func handlerFor(function string) handler {
	if h := handlers[function]; h != nil {
		return h
	}
	return builderFor(function)
}

// builderFor returns the handler of a function that makes a tensor in a context, or nil.
func builderFor(function string) handler {
	name, ok := strings.CutPrefix(function, "ggml_")
	if !ok {
		return nil
	}
	for method := range reflect.TypeFor[*ggml.Context]().Methods() {
		if sameName(name, method.Name) && method.Type.NumOut() == 1 && method.Type.Out(0) == reflect.TypeFor[*ggml.Tensor]() {
			return builder(method.Func)
		}
	}
	return nil
}

// sameName reports whether goName is rName without its underscores, in any letter case.
func sameName(rName, goName string) bool {
	return strings.EqualFold(strings.ReplaceAll(rName, "_", ""), goName)
}

// builder passes on the recorded arguments in their order. If the method ends
// in a RopeParams, that takes the remaining ones by name.
func builder(method reflect.Value) handler {
	last := method.Type().NumIn() - 1
	if method.Type().In(last) != reflect.TypeFor[ggml.RopeParams]() {
		return direct(method.Interface())
	}
	return func(c *call) (any, error) {
		params := ggml.DefaultRopeParams()
		for _, a := range c.args[last:] {
			f := reflect.ValueOf(&params).Elem().FieldByNameFunc(func(name string) bool { return sameName(a.key, name) })
			f.Set(c.convert(a.value, f.Type()))
		}
		return c.invoke(method, append(slices.Clip(c.args.values()[:last]), params))
	}
}

func init() {
	register(map[string]handler{
		"ggml_op_name":           direct(ggml.Op.Name),
		"ggml_op_symbol":         direct(ggml.Op.Symbol),
		"ggml_op_can_inplace":    direct(ggml.Op.CanInplace),
		"ggml_unary_op_name":     direct(ggml.UnaryOp.Name),
		"ggml_op_desc":           direct((*ggml.Tensor).OpDesc),
		"ggml_get_unary_op":      direct((*ggml.Tensor).GetUnaryOp),
		"ggml_get_op_params":     direct((*ggml.Tensor).GetOpParams),
		"ggml_get_op_params_f32": direct((*ggml.Tensor).GetOpParamsF32),
		"ggml_get_op_params_i32": direct((*ggml.Tensor).GetOpParamsI32),
		"ggml_set_op_params":     direct((*ggml.Tensor).SetOpParams),
		"ggml_set_op_params_f32": direct((*ggml.Tensor).SetOpParamsF32),
		"ggml_set_op_params_i32": direct((*ggml.Tensor).SetOpParamsI32),

		"GGML_GLU_OP_GEGLU":        constant(ggml.GluOpGeglu),
		"GGML_GLU_OP_GEGLU_ERF":    constant(ggml.GluOpGegluErf),
		"GGML_GLU_OP_GEGLU_QUICK":  constant(ggml.GluOpGegluQuick),
		"GGML_GLU_OP_REGLU":        constant(ggml.GluOpReglu),
		"GGML_GLU_OP_SWIGLU":       constant(ggml.GluOpSwiglu),
		"GGML_GLU_OP_SWIGLU_OAI":   constant(ggml.GluOpSwigluOai),
		"GGML_OP_POOL_AVG":         constant(ggml.OpPoolAvg),
		"GGML_OP_POOL_MAX":         constant(ggml.OpPoolMax),
		"GGML_ROPE_TYPE_MROPE":     constant(ggml.RopeTypeMrope),
		"GGML_ROPE_TYPE_NEOX":      constant(ggml.RopeTypeNeox),
		"GGML_ROPE_TYPE_NORM":      constant(ggml.RopeTypeNorm),
		"GGML_ROPE_TYPE_VISION":    constant(ggml.RopeTypeVision),
		"GGML_SCALE_MODE_BICUBIC":  constant(ggml.ScaleModeBicubic),
		"GGML_SCALE_MODE_BILINEAR": constant(ggml.ScaleModeBilinear),
		"GGML_SCALE_MODE_NEAREST":  constant(ggml.ScaleModeNearest),
		"GGML_SORT_ORDER_ASC":      constant(ggml.SortOrderAsc),
		"GGML_SORT_ORDER_DESC":     constant(ggml.SortOrderDesc),
	})
}
