package conformance

import (
	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

// agState stands in for ggmlR's global device and tape.
type agState struct {
	context *ag.Context
	device  string // "cpu" or "gpu"; when the traces were recorded, both meant the CPU backend
	tape    int    // counts the tapes begun or cleared
	taping  bool
	notes   map[*ggml.Tensor]agNote
	// evaluating has the mode of the layers that ggmlR gives one though they have no use for it.
	evaluating map[ag.Layer]bool
}

// agNote is what ggmlR keeps on a tensor and this library does not.
type agNote struct {
	device, dtype string
	requiresGrad  bool
	isResult      bool // of an op on something that requires a gradient
	tape          int  // the one that it was recorded on, or 0
}

var agDtypes = map[string]ggml.Type{"f32": ggml.TypeF32, "f16": ggml.TypeF16, "bf16": ggml.TypeBF16}

func agOf(c *call) *agState {
	s := state[agState](c.replay)
	if s.context == nil {
		s.open(c.newAgContext())
	}
	return s
}

func (s *agState) open(a *ag.Context) {
	*s = agState{context: a, device: "cpu", notes: map[*ggml.Tensor]agNote{}, evaluating: map[ag.Layer]bool{}}
}

func (r *replay) newAgContext() *ag.Context {
	backend, err := r.newCPU()
	mustWork(err)
	r.atEnd(backend.Free)
	a, err := ag.New(ag.Backend(backend))
	mustWork(err)
	r.atEnd(a.Free)
	return a
}

// note returns the note on t, which is made now if t has none.
func (s *agState) note(t *ggml.Tensor) agNote {
	if _, ok := s.notes[t]; !ok {
		s.notes[t] = agNote{device: s.device, dtype: s.context.Dtype().String(), requiresGrad: t.IsParam()}
	}
	return s.notes[t]
}

// derive notes what a new result takes over from its operands.
func (s *agState) derive(c *call, result *ggml.Tensor) {
	if _, known := s.notes[result]; known {
		return
	}
	from := c.operands()
	if fits("*_loss", c.fn) {
		from = nil
		if pred, ok := as[any](c.replay, c.args[0].value).(*ggml.Tensor); ok {
			from = append(from, pred)
		}
	}
	if c.has("self") {
		from = append(from, arg[ag.Layer](c, "self").Parameters().Tensors()...)
	}
	note := s.note(result)
	if c.fn != "ag_matmul" && !c.has("self") { // a product goes to the default device
		note.device = "cpu"
	}
	for _, t := range from {
		if s.note(t).device == "gpu" {
			note.device = "gpu"
		}
		note.requiresGrad = note.requiresGrad || s.note(t).requiresGrad
	}
	if note.isResult = note.requiresGrad; s.taping {
		note.tape = s.tape
	}
	s.notes[result] = note
}

// onTape returns t, as a constant if it is a result that the present tape has not recorded.
func (s *agState) onTape(t *ggml.Tensor) *ggml.Tensor {
	if note := s.notes[t]; note.isResult && (note.tape == 0 || note.tape != s.tape) {
		return s.context.GGML().Detach(t)
	}
	return t
}

// agOperand returns an argument that is a tensor, a plain matrix, or a plain vector, which is one column.
func agOperand(c *call, name string) *ggml.Tensor {
	v := arg[any](c, name)
	if t, ok := v.(*ggml.Tensor); ok || v == nil {
		return agOf(c).onTape(t)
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
	agOf(c).note(t)
	return append(object{{"h", t}}, agMatrix(t)...), t.Err()
}

// agOp is the handler for a function that gives a tensor.
func agOp(op func(c *call, a *ag.Context) *ggml.Tensor) handler {
	return func(c *call) (any, error) {
		result := op(c, agOf(c).context)
		agOf(c).derive(c, result)
		return agResult(c, result)
	}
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
		agOf(c).notes[t] = agNote{device: arg[string](c, "device"), dtype: arg[string](c, "dtype"), requiresGrad: t.IsParam()}
		return t
	})
}

// agToDevice gives the tensor itself, or a copy if ggmlR has it on its other device.
func agToDevice(c *call) (any, error) {
	s, t, device := agOf(c), subject(c), arg[string](c, "device")
	if device != "cpu" && device != "gpu" {
		return nil, ggml.ErrNoDevice
	}
	note := s.note(t)
	if t = s.context.ToDevice(t); note.device != device {
		if t = copyOf(s.context.GGML(), t); note.requiresGrad {
			mustWork(t.SetParam())
		}
		s.notes[t] = agNote{device: device, dtype: s.context.Dtype().String(), requiresGrad: note.requiresGrad}
	}
	return agResult(c, t)
}

// agTape is the handler that starts a new tape, or stops recording.
func agTape(on bool) handler {
	return func(c *call) (any, error) {
		agOf(c).record(on)
		return nil, nil
	}
}

func (s *agState) record(on bool) {
	if s.taping = on; on {
		s.tape++
	}
}

func agBackward(c *call) (any, error) {
	s := agOf(c)
	loss, ok := arg[any](c, "loss").(*ggml.Tensor)
	if !ok {
		return nil, ggml.ErrType
	}
	grads, err := ggml.Gradients{}, loss.Err()
	if s.notes[loss].isResult && s.onTape(loss) == loss {
		_, grads, err = s.context.WithGradTape(func() *ggml.Tensor { return loss })
	}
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

		"with_grad_tape:begin": agTape(true), "with_grad_tape:end": agTape(false),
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
		"ag_to_device":     agToDevice,
		"ag_default_dtype": func(c *call) (any, error) { return agOf(c).context.Dtype().String(), nil },
		"ag_dtype": func(c *call) (any, error) {
			a := agOf(c).context
			previous := a.Dtype().String()
			return previous, a.SetDtype(agDtypes[arg[string](c, "dtype")])
		},
	})
}
