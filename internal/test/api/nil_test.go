package api

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ggml/ggml"
)

// Every method takes nil, zero and freed handles, and zero arguments, without a panic.
func TestDeadHandlesNeverPanic(t *testing.T) {
	w := noAllocWorkbench(t)
	x := w.NewTensor1D(ggml.TypeF32, 4)
	freed := []any{w.Context, x, w.graph(w.Sqr(x)), w.buffer(), w.gallocr(), w.sched(), w.cpu}
	for _, h := range freed {
		if f, ok := h.(interface{ Free() }); ok {
			f.Free()
		}
	}
	live := pooledWorkbench(t)
	handles := []any{
		live.Context, dynamicWorkbench(t).Context, live.vector(1, 2), live.graph(live.vector(1)), live.gallocr(), live.sched(), live.cpu,
		live.cpu.GetDevice(), &ggml.Optimizer{}, &ggml.Reg{}, &ggml.Event{}, &ggml.GraphPlan{}, live.Fail(ggml.ErrShape),
	}
	for _, h := range append(handles, freed...) {
		kind := reflect.TypeOf(h)
		for _, receiver := range []reflect.Value{reflect.ValueOf(h), reflect.Zero(kind), reflect.New(kind.Elem())} {
			callEveryMethod(t, receiver, reflect.Zero)
			callEveryMethod(t, receiver, func(arg reflect.Type) reflect.Value {
				if arg.Kind() == reflect.Pointer {
					return reflect.New(arg.Elem())
				}
				return reflect.Zero(arg)
			})
		}
	}
}

func callEveryMethod(t *testing.T, receiver reflect.Value, argument func(reflect.Type) reflect.Value) {
	t.Helper()
	for method, f := range receiver.Methods() {
		if method.Name == "Free" && !receiver.IsNil() && !receiver.Elem().IsZero() {
			continue
		}
		args := make([]reflect.Value, f.Type().NumIn())
		if f.Type().IsVariadic() {
			args = args[:len(args)-1]
		}
		for i := range args {
			args[i] = argument(f.Type().In(i))
		}
		assert.NotPanics(t, func() { f.Call(args) }, "%v.%s", receiver.Type(), method.Name)
	}
}
