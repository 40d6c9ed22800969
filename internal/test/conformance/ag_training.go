package conformance

import (
	"errors"
	"fmt"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

// agLayer is the handler for a function that makes a layer.
func agLayer(build func(c *call, a *ag.Context) ag.Layer) handler {
	return func(c *call) (any, error) {
		layer := build(c, agOf(c).context)
		return layer, layer.Parameters().Err()
	}
}

func agMode(set func(ag.Layer)) handler {
	return func(c *call) (any, error) {
		model := arg[ag.Layer](c, "model")
		set(model)
		return model, nil
	}
}

func agParams(c *call) (params ag.Params) {
	for _, f := range arg[object](c, "params") {
		params = append(params, ag.Param{Name: f.key, Tensor: as[*ggml.Tensor](c.replay, f.value)})
	}
	return params
}

func agParameters(c *call) (any, error) {
	named := object{}
	for _, p := range arg[ag.Layer](c, "self").Parameters() {
		named = append(named, field{p.Name, p.Tensor})
	}
	return named, nil
}

func agForward(c *call, _ *ag.Context) *ggml.Tensor {
	if attention, ok := arg[any](c, "self").(*ag.MultiheadAttention); ok {
		return attention.Attend(agOperand(c, "q"), agOperand(c, "k"), agOperand(c, "v"), arg[bool](c, "causal_mask"))
	}
	return arg[ag.Layer](c, "self").Forward(agOperand(c, c.args[1].key))
}

// agGet reads a field of one of ggmlR's objects.
func agGet(c *call) (any, error) {
	name, self := arg[string](c, "field"), arg[any](c, "self")
	fields := map[string]any{}
	switch x := self.(type) {
	case *ggml.Tensor:
		fields = map[string]any{
			"data": agMatrix(x), "grad": agMatrix(x.Grad()), "requires_grad": x.IsParam(),
			"device": agOf(c).madeOn[x], "dtype": x.Type().String(),
		}
	case *ggml.Optimizer:
		fields = map[string]any{"lr": x.LR(), "t": x.Steps()}
	case *ag.BatchNorm:
		fields = map[string]any{"running_mean": agMatrix(x.RunningMean), "running_var": agMatrix(x.RunningVar)}
	case *ag.MultiheadAttention:
		dModel := x.WQ.Shape()[0]
		fields = map[string]any{"d_model": dModel, "n_heads": x.Heads(), "d_k": dModel / x.Heads(), "b_o": nil}
	}
	if layer, ok := self.(interface{ Training() bool }); ok {
		fields["training"] = layer.Training()
	}
	if layer, ok := self.(ag.Layer); ok {
		for _, p := range layer.Parameters() {
			if p.Name == name {
				return agResult(c, p.Tensor)
			}
		}
	}
	value, ok := fields[name]
	if !ok {
		panic(argumentError(fmt.Sprintf("a %T has no field %s", self, name)))
	}
	return value, nil
}

// agCursor gives a loader ggmlR's interface, which hands out one batch at a time.
type agCursor struct {
	*ag.DataLoader
	left [][2]*ggml.Tensor
}

func (cursor *agCursor) reset() {
	cursor.left = nil
	for x, y := range cursor.Epoch() {
		cursor.left = append(cursor.left, [2]*ggml.Tensor{x, y})
	}
}

func (cursor *agCursor) next(c *call) (any, error) {
	if len(cursor.left) == 0 {
		return nil, errors.New("no more batches")
	}
	var batch object
	for i, t := range cursor.left[0] {
		if t != nil {
			batch = append(batch, field{[]string{"x", "y"}[i], lazy(func() (any, error) { return agResult(c, t) })})
		}
	}
	cursor.left = cursor.left[1:]
	return batch, nil
}

func agDataLoader(c *call) (any, error) {
	a, x, y := agOf(c).context, agOperand(c, "x"), agOperand(c, "y")
	if !arg[bool](c, "col_major") {
		if x = a.Transpose(x); y != nil {
			y = a.Transpose(y)
		}
	}
	var order ag.LoaderOption
	if !arg[bool](c, "shuffle") {
		order = ag.NoShuffle()
	}
	loader, err := a.DataLoader(x, y, arg[int](c, "batch_size"), order)
	cursor := &agCursor{DataLoader: loader}
	cursor.reset()
	return cursor, err
}

func init() {
	register(map[string]handler{
		"ag_linear": agLayer(func(c *call, a *ag.Context) ag.Layer {
			return a.Linear(arg[int](c, "in_features"), arg[int](c, "out_features"), ag.Activation(arg[string](c, "activation")))
		}),
		"ag_batch_norm": agLayer(func(c *call, a *ag.Context) ag.Layer {
			return a.BatchNorm(arg[int](c, "num_features"), ag.NormEpsilon(arg[float32](c, "eps")), ag.NormMomentum(arg[float32](c, "momentum")))
		}),
		"ag_dropout": agLayer(func(c *call, a *ag.Context) ag.Layer { return a.Dropout(arg[float32](c, "rate")) }),
		"ag_embedding": agLayer(func(c *call, a *ag.Context) ag.Layer {
			return a.Embedding(arg[int](c, "vocab_size"), arg[int](c, "dim"))
		}),
		"ag_multihead_attention": agLayer(func(c *call, a *ag.Context) ag.Layer {
			opts := []ag.AttentionOption{ag.AttentionDropout(arg[float32](c, "dropout"))}
			if !arg[bool](c, "bias") {
				opts = append(opts, ag.NoBias())
			}
			return a.MultiheadAttention(arg[int](c, "d_model"), arg[int](c, "n_heads"), opts...)
		}),
		"ag_sequential": agLayer(func(c *call, a *ag.Context) ag.Layer { return a.Sequential(arg[[]ag.Layer](c, "...")...) }),
		"ag_train":      agMode(ag.Train), "ag_eval": agMode(ag.Eval),
		"$forward": agOp(agForward), "$parameters": agParameters, "$params": agParameters, "$get": agGet,
		"$set": func(c *call) (any, error) {
			data, _ := agValues(c, arg[any](c, "value"))
			return nil, arg[*ggml.Tensor](c, "self").SetF32(data)
		},

		"optimizer_adam": func(c *call) (any, error) {
			return ag.OptimizerAdam(agParams(c), ggml.LearningRate(arg[float64](c, "lr")),
				ggml.Betas(arg[float64](c, "beta1"), arg[float64](c, "beta2")), ggml.Epsilon(arg[float64](c, "eps")))
		},
		"optimizer_sgd": func(c *call) (any, error) {
			return ag.OptimizerSGD(agParams(c), ggml.LearningRate(arg[float64](c, "lr")), ggml.Momentum(arg[float64](c, "momentum")))
		},
		"lr_scheduler_step": direct(ag.LRSchedulerStep), "lr_scheduler_cosine": direct(ag.LRSchedulerCosine),
		"$step": func(c *call) (any, error) {
			if c.has("grads") {
				return direct((*ggml.Optimizer).StepWith)(c)
			}
			return direct((*ag.LRScheduler).Step)(c)
		},
		"$zero_grad": direct((*ggml.Optimizer).ZeroGrad),
		"clip_grad_norm": func(c *call) (any, error) {
			a := agOf(c).context
			return a.Item(a.ClipGradNorm(agParams(c), arg[ggml.Gradients](c, "grads"), arg[float32](c, "max_norm")))
		},

		"ag_dataloader": agDataLoader,
		"$n_batches":    direct((*agCursor).NBatches),
		"$has_next":     func(c *call) (any, error) { return len(arg[*agCursor](c, "self").left) > 0, nil },
		"$next_batch":   func(c *call) (any, error) { return arg[*agCursor](c, "self").next(c) },
	})
}
