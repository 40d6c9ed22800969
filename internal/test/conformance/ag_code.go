package conformance

import (
	"context"
	"errors"
	"maps"
	"math"
	"reflect"
	"slices"
	"sync"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

// Three of ggmlR's functions take R code. A trace gives that as the calls which
// it makes, the handles that stand for its arguments, and its result:
//
//	{"formals": [{"h":7}], "calls": [{"fn":..., "args":..., "ret":{"h":8}}], "value": {"h":8}}
//
// What those calls return is bound and not compared, since it changes from run to run.
func init() {
	register(map[string]handler{"with_grad_tape": agWithGradTape, "ag_gradcheck": agGradCheck, "dp_train": agDPTrain})
}

// evaluate runs R code on the arguments, and returns its result.
func (r *replay) evaluate(code object, args ...any) (any, error) {
	formals, _ := code.get("formals")
	for i, formal := range elements(formals)[:min(len(args), len(elements(formals)))] {
		id, _ := handleOf(nil, formal.(object))
		r.handles[id] = args[i]
	}
	body, _ := code.get("calls")
	var calls []record
	for _, item := range body.([]any) {
		fn, _ := member(item, "fn")
		args, _ := member(item, "args")
		ret, _ := member(item, "ret")
		calls = append(calls, record{Fn: as[string](r, fn), Args: ordered{args}, Ret: ordered{ret}, Loose: true})
	}
	if err := r.play(calls); err != nil {
		return nil, err
	}
	value, _ := code.get("value")
	return as[any](r, value), nil
}

// scope returns a replay that knows r's objects, and keeps those that it makes to itself.
func (r *replay) scope() *replay {
	inner := *r
	inner.handles, inner.earlier = maps.Clone(r.handles), slices.Clone(r.earlier)
	return &inner
}

// taped is evaluate on a new tape, for code that gives a tensor.
func (r *replay) taped(code object, args ...any) *ggml.Tensor {
	s := agOf(&call{replay: r})
	s.record(true)
	defer s.record(false)
	return r.tensorOf(code, args...)
}

func (r *replay) tensorOf(code object, args ...any) *ggml.Tensor {
	value, err := r.evaluate(code, args...)
	if t, ok := value.(*ggml.Tensor); ok {
		return t
	}
	return agOf(&call{replay: r}).context.GGML().Fail(errors.Join(err, ggml.ErrType))
}

func agWithGradTape(c *call) (any, error) {
	inner := c.scope()
	result := inner.taped(arg[object](c, "expr"))
	maps.Copy(c.handles, inner.handles) // R evaluates the expression where it was written
	return agResult(c, result)
}

func agGradCheck(c *call) (any, error) {
	inputs := agNamed(c, "inputs")
	params := slices.DeleteFunc(slices.Clone(inputs), func(p ag.Param) bool { return !p.Tensor.IsParam() })
	err := agOf(c).context.GradCheck(func() *ggml.Tensor { return c.scope().taped(arg[object](c, "fn"), namedList(inputs)) }, params)
	if _, off := errors.AsType[*ag.GradientMismatchError](err); off {
		return false, nil
	}
	return true, err
}

// agReplica is a model of dp_train, with the replay that runs code in its context.
type agReplica struct {
	ag.Layer
	replay *replay
}

func agDPTrain(c *call) (any, error) {
	contexts := []*ag.Context{agOf(c).context}
	for len(contexts) < arg[int](c, "n_gpu") {
		contexts = append(contexts, c.newAgContext())
	}
	opts := []ag.DPOption{ag.DPIterations(arg[int](c, "n_iter")), ag.DPAdam(ggml.LearningRate(arg[float64](c, "lr")))}
	if limit := arg[float64](c, "max_norm"); !math.IsInf(limit, 1) {
		opts = append(opts, ag.DPMaxNorm(float32(limit)))
	}
	makeModel := func(a *ag.Context) agReplica {
		r := c.scope()
		if a != contexts[0] {
			r.states = map[reflect.Type]any{}
			state[agState](r).open(a)
		}
		model, err := r.scope().evaluate(arg[object](c, "make_model"))
		mustWork(err)
		return agReplica{as[ag.Layer](r, model), r}
	}
	var oneAtATime sync.Mutex // the replicas share the trace's list of cleanups
	loss := func(_ *ag.Context, model agReplica, sample any) *ggml.Tensor {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		return model.loss(&call{replay: model.replay, fn: c.fn, args: append(object{{"sample", sample}}, c.args...)})
	}
	model, losses, err := ag.DPTrain(context.Background(), contexts, makeModel, arg[[]any](c, "data"), loss, opts...)
	if err != nil {
		return nil, err
	}
	return object{{"params", namedList(model.Parameters())}, {"loss_history", losses}, {"model", model.Layer}}, nil
}

// loss applies dp_train's three functions, any of which may be NULL, to the argument "sample".
func (model agReplica) loss(c *call) (result *ggml.Tensor) {
	s, target := agOf(c), arg[any](c, "sample")
	s.record(true)
	defer s.record(false)
	err := catching(func() (err error) {
		if c.has("forward_fn") {
			result = c.scope().tensorOf(arg[object](c, "forward_fn"), model.Layer, target)
		} else {
			result = model.Forward(agOperand(c, "sample"))
		}
		if c.has("target_fn") {
			target, err = c.scope().evaluate(arg[object](c, "target_fn"), target)
		}
		if err == nil && c.has("loss_fn") {
			result = c.scope().tensorOf(arg[object](c, "loss_fn"), result, target)
		}
		return err
	})
	if err != nil {
		return s.context.GGML().Fail(err)
	}
	return result
}
