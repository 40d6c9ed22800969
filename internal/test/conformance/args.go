package conformance

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/ggml/ggml"
)

// call is one recorded call, as its handler sees it.
type call struct {
	*replay
	recorded *record
	fn       string
	args     object

	// What came of it, once it has run.
	result     any
	err        error
	difference string                     // the name of the one that it met, if any
	trained    map[*ggml.Tensor][]float64 // the weights that it must leave under that difference
}

// A handler makes a recorded call through the public API. See [replay.match]
// for what it may return; a result with a failing Err method is an error.
type handler func(c *call) (any, error)

var handlers = map[string]handler{}

// register adds handlers under the names of their ggmlR functions.
func register(table map[string]handler) {
	for name, h := range table {
		if handlers[name] != nil {
			panic("conformance: two handlers for " + name)
		}
		handlers[name] = h
	}
}

// argumentError is the panic of a call whose recorded arguments do not fit its
// handler. It fails the trace even where ggmlR recorded an error.
type argumentError string

func (b argumentError) Error() string { return string(b) }

// has reports whether the named argument was given and is not NULL.
func (c *call) has(name string) bool {
	v, _ := c.args.get(name)
	return v != nil
}

// arg returns the named argument as a T: a number, bool or string of any Go
// type, a handle, a slice or array of those, or a []byte. NULL is T's zero
// value. With T any, a handle gives its object and all else stays as recorded.
func arg[T any](c *call, name string) T {
	v, ok := c.args.get(name)
	if !ok {
		panic(argumentError("no argument " + name))
	}
	return as[T](c.replay, v)
}

// as is arg for a value inside an argument.
func as[T any](r *replay, v any) T {
	var result T
	reflect.ValueOf(&result).Elem().Set(r.convert(v, reflect.TypeFor[T]()))
	return result
}

func (r *replay) convert(v any, to reflect.Type) reflect.Value {
	if v == nil {
		return reflect.Zero(to)
	}
	if data, ok := rawBytes(v); ok && to == reflect.TypeOf(data) {
		return reflect.ValueOf(data)
	}
	if reflect.TypeOf(v) == to {
		return reflect.ValueOf(v)
	}
	if to.Kind() == reflect.Slice || to.Kind() == reflect.Array {
		return r.convertElements(elements(v), to)
	}
	if _, isHandle := member(v, "h"); isHandle {
		id, _ := handleOf(nil, v.(object))
		if v = r.handles[id]; v == nil {
			panic(argumentError(fmt.Sprintf("handle %d was never returned", id)))
		}
	} else if list := elements(v); len(list) == 1 && to.Kind() != reflect.Interface {
		v = list[0]
		if _, isHandle := member(v, "h"); isHandle {
			return r.convert(v, to)
		}
	}
	x, isNumber := number(v)
	switch zero := reflect.Zero(to); {
	case reflect.TypeOf(v).AssignableTo(to):
		return reflect.ValueOf(v)
	case isNumber && to.Kind() == reflect.Bool:
		return reflect.ValueOf(x != 0)
	case isNumber && (zero.CanInt() || zero.CanUint() || zero.CanFloat()):
		return reflect.ValueOf(x).Convert(to)
	}
	panic(argumentError(fmt.Sprintf("cannot pass %.80s as %s", show(v), to)))
}

func (r *replay) convertElements(items []any, to reflect.Type) reflect.Value {
	out := reflect.New(to).Elem()
	if to.Kind() == reflect.Slice {
		out.Set(reflect.MakeSlice(to, len(items), len(items)))
	} else if len(items) != to.Len() {
		panic(argumentError(fmt.Sprintf("cannot pass %d values as %s", len(items), to)))
	}
	for i, item := range items {
		out.Index(i).Set(r.convert(item, to.Elem()))
	}
	return out
}

// direct returns the handler for a function or method expression that takes
// the recorded arguments in their order. A variadic parameter may go without.
func direct(fn any) handler {
	return func(c *call) (any, error) { return c.invoke(reflect.ValueOf(fn), c.args.values()) }
}

// invoke calls fn and returns its error and its other result, or a slice of
// them if there are several.
func (c *call) invoke(fn reflect.Value, args []any) (any, error) {
	signature := fn.Type()
	if signature.IsVariadic() && len(args) == signature.NumIn()-1 {
		args = append(args, nil)
	}
	if len(args) != signature.NumIn() {
		panic(argumentError(fmt.Sprintf("cannot pass %d arguments to %s", len(args), signature)))
	}
	in := make([]reflect.Value, len(args))
	for i, v := range args {
		in[i] = c.convert(v, signature.In(i))
	}
	run := fn.Call
	if signature.IsVariadic() {
		run = fn.CallSlice
	}
	var results []any
	for _, out := range run(in) {
		if out.Type() != reflect.TypeFor[error]() {
			results = append(results, out.Interface())
		} else if !out.IsNil() {
			return nil, out.Interface().(error)
		}
	}
	switch len(results) {
	case 0:
		return nil, nil
	case 1:
		return results[0], nil
	}
	return results, nil
}

// constant returns the handler for a function that always gives v.
func constant(v any) handler { return func(*call) (any, error) { return v, nil } }

// returning gives v where h succeeds: ggmlR's status 0, or its TRUE.
func (h handler) returning(v any) handler {
	return func(c *call) (any, error) {
		_, err := h(c)
		return v, err
	}
}

// named gives h's several results as a list with the given names.
func (h handler) named(names ...string) handler {
	return func(c *call) (any, error) {
		results, err := h(c)
		if err != nil {
			return nil, err
		}
		list := make(object, len(names))
		for i, name := range names {
			list[i] = field{name, results.([]any)[i]}
		}
		return list, nil
	}
}

// returningArg gives the named argument where h succeeds.
func (h handler) returningArg(name string) handler {
	return func(c *call) (any, error) { return h.returning(arg[any](c, name))(c) }
}

// orNull gives NULL where h fails with that kind of error, as ggmlR's lookups do.
func (h handler) orNull(kind error) handler {
	return func(c *call) (any, error) {
		got, err := h.run(c)
		if errors.Is(err, kind) {
			return nil, nil
		}
		return got, err
	}
}

// getter is direct for a method that returns no error. Its receiver's Err says
// whether the answer holds, so that is asked first.
func getter(method any) handler {
	return func(c *call) (any, error) {
		if receiver := as[interface{ Err() error }](c.replay, c.args[0].value); receiver == nil {
			return nil, ggml.ErrFreed
		} else if err := receiver.Err(); err != nil {
			return nil, err
		}
		return direct(method)(c)
	}
}

// run calls h, and also returns the error that its result may carry.
func (h handler) run(c *call) (any, error) {
	got, err := h(c)
	if carrier, ok := got.(interface{ Err() error }); ok && err == nil && !isNil(got) {
		err = carrier.Err()
	}
	return got, err
}
