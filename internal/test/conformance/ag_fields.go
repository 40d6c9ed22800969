package conformance

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

func init() {
	register(map[string]handler{"$get": agGet, "$set": agSet})
	declare(Difference{
		Name:      "ag-dtype",
		Functions: []string{"$get"},
		Condition: "The `dtype` of an `ag` tensor under `f16` or `bf16`",
		Reason:    "`SetDtype` sets the precision of matrix products. Tensors stay F32, so that small updates are not rounded away.",
		expect: func(c *call) (any, bool) {
			t, ok := fieldOfTensor(c, "dtype")
			return "f32", ok && c.recordedAs(agOf(c).note(t).dtype)
		},
	}, Difference{
		Name:      "ag-repeated-grad",
		Functions: []string{"$get"},
		Condition: "The `grad` of a parameter that is used several times",
		Reason:    "It is the gradient. ggmlR adds that once for each use.",
		expect:    expectGradientOnce,
	}, Difference{
		Name:      "ag-inner-grad",
		Functions: []string{"$get"},
		Condition: "The `grad` of an op's result",
		Reason:    "`ErrNoGradient`: only parameters keep one. `Context.Grad` gives that of any value.",
		expect: func(c *call) (any, bool) {
			t, ok := fieldOfTensor(c, "grad")
			return nil, ok && !c.failedInR() && agOf(c).note(t).isResult && len(elements(c.recorded.Ret.value)) == t.Nelements()
		},
	})
}

// fieldOfTensor returns the tensor that a call reads the named field of.
func fieldOfTensor(c *call, name string) (*ggml.Tensor, bool) {
	t, ok := arg[any](c, "self").(*ggml.Tensor)
	return t, ok && arg[string](c, "field") == name
}

// expectGradientOnce adds up what backward was recorded to return since the gradient was cleared.
func expectGradientOnce(c *call) (any, bool) {
	t, ok := fieldOfTensor(c, "grad")
	if !ok || !t.IsParam() {
		return nil, false
	}
	sum, uses := make([]float64, t.Nelements()), 0
	for _, e := range c.earlier {
		if e.fn == "$zero_grad" {
			clear(sum)
		}
		if e.fn == "with_grad_tape:begin" {
			uses = 0
		}
		for _, operand := range e.operands() {
			if operand == t && fits("ag_*", e.fn) {
				uses++
			}
		}
		grads, _ := member(e.recorded.Ret.value, "grads")
		for _, entry := range elements(grads) {
			if data, _ := member(entry, "data"); as[*ggml.Tensor](c.replay, entry) == t {
				floats.Add(sum, as[[]float64](c.replay, data))
			}
		}
	}
	shape, repeated := t.Shape(), floats.ScaleTo(slices.Clone(sum), float64(uses), sum)
	return object{{"dim", list(shape[:2])}, {"data", list(sum)}}, uses > 1 && c.recordedAs(matrix(shape[:2], repeated))
}

// agGet reads a field of one of ggmlR's objects. A setting that Go's object
// does not publish is the argument that it was made with.
func agGet(c *call) (any, error) {
	name, self := arg[string](c, "field"), arg[any](c, "self")
	if layer, ok := self.(ag.Layer); ok {
		for _, p := range layer.Parameters() {
			if p.Name == name {
				return agResult(c, p.Tensor)
			}
		}
	}
	made := c.maker(self)
	if value, ok := agFields(c, self, made)[name]; ok {
		return value, nil
	}
	if _, ok := made.args.get(name); ok {
		return arg[any](made, name), nil
	}
	if value, ok := member(self, name); ok { // a plain list, such as a sample of dp_train
		return value, nil
	}
	panic(argumentError(fmt.Sprintf("a %T has no field %s", self, name)))
}

func agFields(c *call, self any, made *call) map[string]any {
	switch x := self.(type) {
	case *ggml.Tensor:
		note := agOf(c).note(x)
		return map[string]any{
			"data": agMatrix(x), "grad": agGrad(c, x), "requires_grad": x.IsParam() || note.isResult,
			"device": note.device, "dtype": x.Type().String(),
		}
	case *ggml.Optimizer:
		return optimizerFields(x, made)
	case *agScheduler:
		return map[string]any{"last_epoch": x.steps, "lr_max": x.firstRate}
	case *agCursor:
		return x.fields(made)
	case *ag.Sequential:
		return map[string]any{"training": x.Training(), "layers": agLayers(made)}
	case *ag.Dropout:
		return map[string]any{"training": x.Training(), "name": fmt.Sprintf("dropout(%v)", arg[float64](made, "rate"))}
	case *ag.Embedding:
		dim, size := x.Weight.Shape()[0], x.Weight.Shape()[1]
		return map[string]any{
			"training": !agOf(c).evaluating[x], "dim": dim, "vocab_size": size, "name": fmt.Sprintf("embedding(%d, %d)", size, dim),
		}
	case *ag.BatchNorm:
		return map[string]any{
			"training": x.Training(), "running_mean": agMatrix(x.RunningMean), "running_var": agMatrix(x.RunningVar),
			"num_features": x.Gamma.Nelements(), "name": fmt.Sprintf("batch_norm(%d)", x.Gamma.Nelements()),
		}
	case *ag.MultiheadAttention:
		dModel := x.WQ.Shape()[0]
		width := dModel / x.Heads()
		return map[string]any{
			"training": x.Training(), "d_model": dModel, "n_heads": x.Heads(), "d_k": width, "d_v": width, "b_o": nil,
			"scale": 1 / math.Sqrt(float64(width)), "name": fmt.Sprintf("multihead_attention(d=%d, h=%d)", dModel, x.Heads()),
		}
	}
	return nil
}

// agGrad is NULL for a tensor that is no parameter. A parameter without a gradient has zeros here, and NULL in ggmlR.
func agGrad(c *call, t *ggml.Tensor) any {
	grad := t.Grad()
	if errors.Is(grad.Err(), ggml.ErrNoGradient) {
		return nil
	}
	if c.recorded.Ret.value == nil {
		return matcher(func(any) error { return c.match(agMatrix(grad), list(make([]float64, t.Nelements()))) })
	}
	return agMatrix(grad)
}

func optimizerFields(o *ggml.Optimizer, made *call) map[string]any {
	params, state := agParams(made), o.State()
	// Each parameter has this many tensors of state: Adam's moments, or a velocity, or none.
	each := len(state) / len(params)
	nth := func(k int) (named object) {
		for i, p := range params {
			shape := p.Tensor.Shape()
			value := matrix(shape[:2], make([]float32, p.Tensor.Nelements()))
			if k < each {
				value = agMatrix(state[i*each+k])
			}
			named = append(named, field{p.Name, value})
		}
		return named
	}
	if made.fn == "optimizer_sgd" {
		return map[string]any{"params": namedList(params), "lr": o.LR(), "velocity": nth(0)}
	}
	return map[string]any{"params": namedList(params), "lr": o.LR(), "t": o.Steps(), "m": nth(0), "v": nth(1)}
}

// agSet assigns to a field of one of ggmlR's objects.
func agSet(c *call) (any, error) {
	name := arg[string](c, "field")
	assign := func(t *ggml.Tensor) (any, error) {
		data, _ := agValues(c, arg[any](c, "value"))
		return nil, t.SetF32(data)
	}
	self := arg[any](c, "self")
	t, isTensor := self.(*ggml.Tensor)
	norm, isNorm := self.(*ag.BatchNorm)
	switch {
	case isTensor && name == "data":
		return assign(t)
	case isTensor && name == "grad" && !c.has("value"):
		t.ZeroGrad()
		return nil, nil
	case isTensor && name == "requires_grad" && arg[bool](c, "value"):
		note := agOf(c).note(t)
		note.requiresGrad = true
		agOf(c).notes[t] = note
		return nil, t.SetParam()
	case isNorm && name == "running_mean":
		return assign(norm.RunningMean)
	case isNorm && name == "running_var":
		return assign(norm.RunningVar)
	case name == "training":
		layer := arg[ag.Layer](c, "self")
		layer.SetTraining(arg[bool](c, "value"))
		agOf(c).evaluating[layer] = !arg[bool](c, "value")
		return nil, nil
	case name == "lr":
		return nil, arg[*ggml.Optimizer](c, "self").SetLR(arg[float64](c, "value"))
	case name == "t":
		return nil, arg[*ggml.Optimizer](c, "self").SetSteps(arg[int](c, "value"))
	}
	panic(argumentError(fmt.Sprintf("cannot set the field %s of a %T", name, self)))
}
