package conformance

import (
	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
)

// agLayer is the handler for a function that makes a layer.
func agLayer(build func(c *call, a *ag.Context) ag.Layer) handler {
	return func(c *call) (any, error) {
		layer := build(c, agOf(c).context)
		for _, p := range layer.Parameters() {
			agOf(c).note(p.Tensor)
		}
		return layer, layer.Parameters().Err()
	}
}

func agMode(set func(ag.Layer), evaluating bool) handler {
	return func(c *call) (any, error) {
		model := arg[ag.Layer](c, "model")
		set(model)
		for _, layer := range append(agLayers(c.maker(model)), model) {
			agOf(c).evaluating[layer] = evaluating
		}
		return model, nil
	}
}

// agLayers returns the layers that a call gave to ag_sequential, one by one or in a list.
func agLayers(made *call) []ag.Layer {
	if !made.has("...") {
		return nil
	}
	layers := arg[[]any](made, "...")
	if len(layers) == 1 {
		if inner, ok := layers[0].([]any); ok {
			return as[[]ag.Layer](made.replay, inner)
		}
	}
	return arg[[]ag.Layer](made, "...")
}

func agParams(c *call) ag.Params { return agNamed(c, "params") }

// agNamed returns an argument that is a named list of tensors.
func agNamed(c *call, name string) (params ag.Params) {
	for _, f := range arg[object](c, name) {
		params = append(params, ag.Param{Name: f.key, Tensor: as[*ggml.Tensor](c.replay, f.value)})
	}
	return params
}

func agParameters(c *call) (any, error) { return namedList(arg[ag.Layer](c, "self").Parameters()), nil }

func namedList(params ag.Params) object {
	named := object{}
	for _, p := range params {
		named = append(named, field{p.Name, p.Tensor})
	}
	return named
}

func agForward(c *call, _ *ag.Context) *ggml.Tensor {
	if attention, ok := arg[any](c, "self").(*ag.MultiheadAttention); ok {
		return attention.Attend(agOperand(c, "q"), agOperand(c, "k"), agOperand(c, "v"), arg[bool](c, "causal_mask"))
	}
	return arg[ag.Layer](c, "self").Forward(agOperand(c, c.args[1].key))
}

// agScheduler is a scheduler with what ggmlR's publishes besides.
type agScheduler struct {
	*ag.LRScheduler
	optimizer *ggml.Optimizer
	firstRate float64
	steps     int
}

// scheduled wraps a handler that makes a scheduler.
func scheduled(h handler) handler {
	return func(c *call) (any, error) {
		made, err := h(c)
		if err != nil {
			return nil, err
		}
		optimizer := arg[*ggml.Optimizer](c, "optimizer")
		return &agScheduler{made.(*ag.LRScheduler), optimizer, optimizer.LR(), 0}, nil
	}
}

func (s *agScheduler) step() (float64, error) {
	s.steps++
	return s.Step()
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
		"ag_sequential": agLayer(func(c *call, a *ag.Context) ag.Layer { return a.Sequential(agLayers(c)...) }),
		"ag_train":      agMode(ag.Train, false), "ag_eval": agMode(ag.Eval, true),
		"$forward": agOp(agForward), "$parameters": agParameters, "$params": agParameters,

		"optimizer_adam": func(c *call) (any, error) {
			return ag.OptimizerAdam(agParams(c), ggml.LearningRate(arg[float64](c, "lr")),
				ggml.Betas(arg[float64](c, "beta1"), arg[float64](c, "beta2")), ggml.Epsilon(arg[float64](c, "eps")))
		},
		"optimizer_sgd": func(c *call) (any, error) {
			return ag.OptimizerSGD(agParams(c), ggml.LearningRate(arg[float64](c, "lr")), ggml.Momentum(arg[float64](c, "momentum")))
		},
		"lr_scheduler_step": scheduled(direct(ag.LRSchedulerStep)), "lr_scheduler_cosine": scheduled(direct(ag.LRSchedulerCosine)),
		"$step": func(c *call) (any, error) {
			if c.has("grads") {
				return direct((*ggml.Optimizer).StepWith)(c)
			}
			return direct((*agScheduler).step)(c)
		},
		"$get_lr": direct(func(s *agScheduler) float64 { return s.optimizer.LR() }),
		"$zero_grad": func(c *call) (any, error) {
			agOf(c).tape++
			return direct((*ggml.Optimizer).ZeroGrad)(c)
		},
		"clip_grad_norm": func(c *call) (any, error) {
			a := agOf(c).context
			return a.Item(a.ClipGradNorm(agParams(c), arg[ggml.Gradients](c, "grads"), arg[float32](c, "max_norm")))
		},
	})
}
