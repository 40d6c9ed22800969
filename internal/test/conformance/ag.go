package conformance

import (
	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

// agState stands in for ggmlR's global device.
type agState struct {
	context *ag.Context
	device  string
	// madeOn records which of ggmlR's two device names was in force for each
	// tensor. When the traces were recorded, both meant the CPU backend.
	madeOn map[*ggml.Tensor]string
}

var agDtypes = map[string]ggml.Type{"f32": ggml.TypeF32, "f16": ggml.TypeF16, "bf16": ggml.TypeBF16}

func agOf(c *call) *agState {
	s := state[agState](c.replay)
	if s.context == nil {
		backend, err := c.newCPU()
		if err == nil {
			c.atEnd(backend.Free)
			s.context, err = ag.New(ag.Backend(backend))
		}
		if err != nil {
			panic(argumentError(err.Error()))
		}
		c.atEnd(s.context.Free)
		s.device, s.madeOn = "cpu", map[*ggml.Tensor]string{}
	}
	return s
}

// agOperand returns an argument that is a tensor, a plain matrix, or a plain vector, which is one column.
func agOperand(c *call, name string) *ggml.Tensor {
	v := arg[any](c, name)
	if t, ok := v.(*ggml.Tensor); ok || v == nil {
		return t
	}
	data, shape := agValues(c, v)
	return agOf(c).context.Tensor(data, shape...)
}

func agValues(c *call, v any) (data []float32, shape []int) {
	if dim, ok := member(v, "dim"); ok {
		values, _ := member(v, "data")
		return as[[]float32](c.replay, values), as[[]int](c.replay, dim)
	}
	return as[[]float32](c.replay, v), nil
}

func agMatrix(t *ggml.Tensor) object {
	shape := t.Shape()
	return matrix(shape[:2], lazy(func() (any, error) { return t.GetF32() }))
}

// agResult shows a tensor as a handle with its value.
func agResult(c *call, t *ggml.Tensor) (any, error) {
	if s := agOf(c); s.madeOn[t] == "" {
		s.madeOn[t] = s.device
	}
	return append(object{{"h", t}}, agMatrix(t)...), t.Err()
}

// agOp is the handler for a function that gives a tensor.
func agOp(op func(c *call, a *ag.Context) *ggml.Tensor) handler {
	return func(c *call) (any, error) { return agResult(c, op(c, agOf(c).context)) }
}

func agUnary(op func(*ag.Context, *ggml.Tensor) *ggml.Tensor) handler {
	return agOp(func(c *call, a *ag.Context) *ggml.Tensor { return op(a, agOperand(c, "x")) })
}

func agBinary(op func(a *ag.Context, x, y *ggml.Tensor) *ggml.Tensor) handler {
	return agOp(func(c *call, a *ag.Context) *ggml.Tensor {
		return op(a, agOperand(c, c.args[0].key), agOperand(c, c.args[1].key))
	})
}

// agWith is the handler for an op whose second argument is a number.
func agWith[T float32 | ag.Reduction](op func(*ag.Context, *ggml.Tensor, T) *ggml.Tensor) handler {
	return agOp(func(c *call, a *ag.Context) *ggml.Tensor { return op(a, agOperand(c, "x"), arg[T](c, c.args[1].key)) })
}

func agLeaf(leaf func(*ag.Context, []float32, ...int) *ggml.Tensor) handler {
	return agOp(func(c *call, a *ag.Context) *ggml.Tensor {
		data, shape := agValues(c, arg[any](c, "data"))
		t := leaf(a, data, shape...)
		agOf(c).madeOn[t] = arg[string](c, "device")
		return t
	})
}

func agBackward(c *call) (any, error) {
	grads, err := agOf(c).context.Backward(agOperand(c, "loss"))
	return object{{"h", grads}, {"grads", matcher(func(want any) error {
		if len(elements(want)) != len(grads) {
			return mismatch(len(grads), len(elements(want)))
		}
		for _, entry := range elements(want) {
			param := as[*ggml.Tensor](c.replay, entry)
			if err := c.match(append(object{{"h", param}}, agMatrix(grads[param])...), entry); err != nil {
				return err
			}
		}
		return nil
	})}}, err
}

func init() {
	register(map[string]handler{
		"ag_tensor": agLeaf((*ag.Context).Tensor), "ag_param": agLeaf((*ag.Context).Param),

		"ag_matmul": agBinary((*ag.Context).MatMul), "ag_add": agBinary((*ag.Context).Add),
		"ag_sub": agBinary((*ag.Context).Sub), "ag_mul": agBinary((*ag.Context).Mul),

		"ag_relu": agUnary((*ag.Context).Relu), "ag_sigmoid": agUnary((*ag.Context).Sigmoid),
		"ag_tanh": agUnary((*ag.Context).Tanh), "ag_softmax": agUnary((*ag.Context).Softmax),
		"ag_log": agUnary((*ag.Context).Log), "ag_exp": agUnary((*ag.Context).Exp),
		"ag_transpose": agUnary((*ag.Context).Transpose),

		"ag_scale": agWith((*ag.Context).Scale), "ag_pow": agWith((*ag.Context).Pow),
		"ag_sum": agWith((*ag.Context).Sum), "ag_mean": agWith((*ag.Context).Mean),
		"ag_clamp": agOp(func(c *call, a *ag.Context) *ggml.Tensor {
			return a.Clamp(agOperand(c, "x"), arg[float32](c, "lo"), arg[float32](c, "hi"))
		}),
		"ag_reshape": agOp(func(c *call, a *ag.Context) *ggml.Tensor {
			return a.Reshape(agOperand(c, "x"), arg[int](c, "nrow"), arg[int](c, "ncol"))
		}),

		"ag_mse_loss":                   agBinary((*ag.Context).MSELoss),
		"ag_cross_entropy_loss":         agBinary((*ag.Context).CrossEntropyLoss),
		"ag_softmax_cross_entropy_loss": agBinary((*ag.Context).SoftmaxCrossEntropyLoss),

		// Tensors record their own history.
		"with_grad_tape:begin": constant(nil), "with_grad_tape:end": constant(nil),
		"backward": agBackward,

		"ag_default_device": func(c *call) (any, error) { return agOf(c).device, nil },
		"ag_device": func(c *call) (any, error) {
			s := agOf(c)
			previous := s.device
			s.device = arg[string](c, "device")
			opened, err := ag.New(ag.Device(s.device))
			opened.Free()
			return previous, err
		},
		"ag_to_device":     agOp(func(c *call, a *ag.Context) *ggml.Tensor { return a.ToDevice(agOperand(c, "tensor")) }),
		"ag_default_dtype": func(c *call) (any, error) { return agOf(c).context.Dtype().String(), nil },
		"ag_dtype": func(c *call) (any, error) {
			a := agOf(c).context
			previous := a.Dtype().String()
			return previous, a.SetDtype(agDtypes[arg[string](c, "dtype")])
		},
	})
	declare(Difference{
		Functions: []string{"$get"},
		Condition: "The `dtype` of an `ag` tensor under `f16` or `bf16`",
		Reason:    "`SetDtype` sets the precision of matrix products. Tensors stay F32, so that small updates are not rounded away.",
		applies:   func(c *call, o outcome) bool { return arg[string](c, "field") == "dtype" && o.got == "f32" },
	}, Difference{
		Functions: []string{"with_grad_tape", "ag_gradcheck", "dp_train"},
		Reason:    "They take Go functions where ggmlR takes R code. Every op is recorded, inside `WithGradTape` or not.",
	})
}
