package conformance

import (
	"slices"

	"github.com/ggml/ggml"
)

// ok reports whether the call succeeded here.
func (c *call) ok() bool { return c.err == nil }

// failedInR reports whether the trace recorded an error.
func (c *call) failedInR() bool { return c.recorded.Error }

// recordedAs reports whether the trace recorded this result.
func (c *call) recordedAs(v any) bool {
	return !c.failedInR() && c.match(v, c.recorded.Ret.value) == nil
}

// after reports whether an earlier call that fits the pattern and the test, which may be nil, succeeded.
func (r *replay) after(pattern string, test func(*call) bool) bool {
	return slices.ContainsFunc(r.earlier, func(e *call) bool { return e.ok() && fits(pattern, e.fn) && (test == nil || test(e)) })
}

// maker returns the call that first gave the object, or else a call of no function.
func (r *replay) maker(object any) *call {
	for _, e := range r.earlier {
		if _, isHandle := member(e.recorded.Ret.value, "h"); isHandle && e.ok() {
			if _, made := handleOf(e.result, nil); sameHandle(made, object) {
				return e
			}
		}
	}
	return &call{replay: r}
}

// subject returns the tensor whose data the call reads or writes.
func subject(c *call) *ggml.Tensor { return arg[*ggml.Tensor](c, "tensor") }

// operands returns the tensors among the call's arguments.
func (c *call) operands() (tensors []*ggml.Tensor) {
	for _, v := range c.args.values() {
		if t, ok := as[any](c.replay, v).(*ggml.Tensor); ok {
			tensors = append(tensors, t)
		}
	}
	return tensors
}

// ancestry returns the calls that t was built by, in their order.
func (r *replay) ancestry(t *ggml.Tensor) []*call {
	needed := map[*call]bool{r.maker(t): true}
	var calls []*call
	for _, e := range slices.Backward(r.earlier) {
		if needed[e] {
			calls = append(calls, e)
			for _, operand := range e.operands() {
				needed[r.maker(operand)] = true
			}
		}
	}
	slices.Reverse(calls)
	return calls
}

// again makes a builder's call in another context, on stand-ins for its operands.
func (c *call) again(ctx *ggml.Context, standIn func(*ggml.Tensor) *ggml.Tensor) *ggml.Tensor {
	args := slices.Clone(c.args)
	for i, a := range args {
		switch v := as[any](c.replay, a.value).(type) {
		case *ggml.Context:
			args[i].value = ctx
		case *ggml.Tensor:
			args[i].value = standIn(v)
		}
	}
	got, err := builderFor(c.fn).run(&call{replay: c.replay, fn: c.fn, args: args})
	if err != nil {
		return ctx.Fail(err)
	}
	return got.(*ggml.Tensor)
}

// scratch returns a dynamic context that lasts as long as the trace.
func (r *replay) scratch() *ggml.Context {
	backend, err := r.newCPU()
	mustWork(err)
	r.atEnd(backend.Free)
	ctx, err := ggml.Init(0, ggml.Dynamic(backend))
	mustWork(err)
	r.atEnd(ctx.Free)
	return ctx
}

// mustWork fails the trace if the runner's own preparations do.
func mustWork(err error) {
	if err != nil {
		panic(argumentError(err.Error()))
	}
}

// copyOf returns a contiguous tensor of ctx with the type, shape and values of t.
func copyOf(ctx *ggml.Context, t *ggml.Tensor) *ggml.Tensor {
	ne := t.Shape()
	dst := ctx.NewTensor4D(t.Type(), ne[0], ne[1], ne[2], ne[3])
	data := make([]byte, dst.Nbytes())
	mustWork(t.GetData(data, 0))
	mustWork(dst.SetData(data, 0))
	return dst
}

// valuesOf returns the elements of a tensor of floats or I32.
func valuesOf(t *ggml.Tensor) ([]float64, error) {
	values, err := read(t, t.Nelements(), func(data any) error { return t.GetData(data, 0) })
	if ints, ok := values.([]int32); ok {
		return widen(ints), err
	}
	floats, _ := values.([]float32)
	return widen(floats), err
}

func widen[T int32 | float32](values []T) []float64 {
	wide := make([]float64, len(values))
	for i, v := range values {
		wide[i] = float64(v)
	}
	return wide
}

// list writes numbers as a trace does.
func list[T int | float32 | float64](values []T) []any {
	items := make([]any, len(values))
	for i, v := range values {
		items[i] = float64(v)
	}
	return items
}
