package conformance

import (
	"math"

	"github.com/ggml/ggml"
)

func init() {
	register(map[string]handler{
		"ggml_opt_loss_type_mean":          constant(ggml.OptLossTypeMean),
		"ggml_opt_loss_type_sum":           constant(ggml.OptLossTypeSum),
		"ggml_opt_loss_type_cross_entropy": constant(ggml.OptLossTypeCrossEntropy),
		"ggml_opt_loss_type_mse":           constant(ggml.OptLossTypeMSE),
		"ggml_opt_optimizer_type_adamw":    constant(ggml.OptOptimizerTypeAdamW),
		"ggml_opt_optimizer_type_sgd":      constant(ggml.OptOptimizerTypeSGD),
		"ggml_opt_optimizer_name":          direct(ggml.OptOptimizerType.String),

		"ggml_opt_dataset_init":      direct(ggml.OptDatasetInit),
		"ggml_opt_dataset_free":      direct((*ggml.OptDataset).Free),
		"ggml_opt_dataset_ndata":     direct(func(d *ggml.OptDataset) (int, error) { return d.Ndata(), d.Err() }),
		"ggml_opt_dataset_data":      direct((*ggml.OptDataset).Data),
		"ggml_opt_dataset_labels":    direct((*ggml.OptDataset).Labels),
		"ggml_opt_dataset_shuffle":   direct((*ggml.Opt).DatasetShuffle),
		"ggml_opt_dataset_get_batch": direct((*ggml.OptDataset).GetBatch),

		"ggml_opt_default_params":         direct(optDefaultParams),
		"ggml_opt_init":                   direct(ggml.OptInit),
		"ggml_opt_init_for_fit":           optInitForFit,
		"ggml_opt_get_lr":                 direct((*learningRates).get),
		"ggml_opt_set_lr":                 direct((*learningRates).set),
		"ggml_opt_free":                   direct((*ggml.Opt).Free),
		"ggml_opt_reset":                  direct((*ggml.Opt).Reset),
		"ggml_opt_static_graphs":          direct(func(o *ggml.Opt) (bool, error) { return o.StaticGraphs(), o.Err() }),
		"ggml_opt_context_optimizer_type": direct(func(o *ggml.Opt) (ggml.OptOptimizerType, error) { return o.OptimizerType(), o.Err() }),
		"ggml_opt_inputs":                 direct((*ggml.Opt).Inputs),
		"ggml_opt_outputs":                direct((*ggml.Opt).Outputs),
		"ggml_opt_labels":                 direct((*ggml.Opt).Labels),
		"ggml_opt_loss":                   direct((*ggml.Opt).Loss),
		"ggml_opt_pred":                   direct((*ggml.Opt).Pred),
		"ggml_opt_ncorrect":               direct((*ggml.Opt).Ncorrect),
		"ggml_opt_grad_acc":               direct((*ggml.Opt).GradAcc),
		"ggml_opt_prepare_alloc":          direct((*ggml.Opt).PrepareAlloc),
		"ggml_opt_alloc":                  direct((*ggml.Opt).Alloc),
		"ggml_opt_eval":                   direct((*ggml.Opt).Eval),
		"ggml_opt_epoch": direct(func(o *ggml.Opt, d *ggml.OptDataset, train, eval *ggml.OptResult, split int, _, _ any) error {
			return o.Epoch(d, train, eval, split, nil, nil)
		}),

		"ggml_opt_result_init":     direct(ggml.OptResultInit),
		"ggml_opt_result_free":     direct((*ggml.OptResult).Free),
		"ggml_opt_result_reset":    onLiveResult(direct((*ggml.OptResult).Reset)),
		"ggml_opt_result_ndata":    onLiveResult(direct((*ggml.OptResult).Ndata)),
		"ggml_opt_result_pred":     onLiveResult(direct((*ggml.OptResult).Pred)),
		"ggml_opt_result_loss":     onLiveResult(direct((*ggml.OptResult).Loss).named("loss", "uncertainty")),
		"ggml_opt_result_accuracy": onLiveResult(direct((*ggml.OptResult).Accuracy).named("accuracy", "uncertainty")),

		"ggml_opt_fit": optFit,
		"ggml_fit_opt": optFit,
		"ggml_callback_early_stopping": direct(func(monitor string, patience int, minDelta float64, mode string) *ggml.OptCallback {
			return new(ggml.CallbackEarlyStopping(optMonitors[monitor], patience, minDelta, optModes[mode]))
		}),
		"ggml_schedule_reduce_on_plateau": direct(func(monitor string, factor float64, patience int, minLR, minDelta float64, mode string) *ggml.OptCallback {
			return new(ggml.ScheduleReduceOnPlateau(optMonitors[monitor], factor, patience, minLR, minDelta, optModes[mode]))
		}),
		"ggml_schedule_step_decay": direct(func(stepSize int, gamma float64) *ggml.OptCallback {
			return new(ggml.ScheduleStepDecay(stepSize, gamma))
		}),
		"ggml_schedule_cosine_decay": func(c *call) (any, error) {
			tMax := -1
			if c.has("T_max") {
				tMax = arg[int](c, "T_max")
			}
			return new(ggml.ScheduleCosineDecay(arg[float64](c, "eta_min"), tMax)), nil
		},
	})
}

var (
	optMonitors = map[string]ggml.OptMonitor{
		"val_loss": ggml.OptMonitorValLoss, "val_accuracy": ggml.OptMonitorValAccuracy,
		"train_loss": ggml.OptMonitorTrainLoss, "train_accuracy": ggml.OptMonitorTrainAccuracy,
	}
	optModes = map[string]ggml.OptMode{"auto": ggml.OptModeAuto, "min": ggml.OptModeMin, "max": ggml.OptModeMax}
)

// onLiveResult makes a getter fail, as ggmlR's do, once its result is freed.
func onLiveResult(h handler) handler {
	return func(c *call) (any, error) {
		if err := arg[*ggml.OptResult](c, "result").Err(); err != nil {
			return nil, err
		}
		return h(c)
	}
}

func optDefaultParams(s *ggml.Sched, lossType ggml.OptLossType) (object, error) {
	p := ggml.OptDefaultParams(lossType)
	return object{{"loss_type", p.LossType}, {"build_type", p.BuildType}, {"opt_period", p.OptPeriod}, {"optimizer", p.Optimizer}}, s.Err()
}

// learningRates is ggmlR's lr_ud, which has a rate for each update rule. An
// Opt has only the rate of its own rule, so the idle one is kept here.
type learningRates struct {
	opt  *ggml.Opt
	idle float64
}

func optInitForFit(c *call) (any, error) {
	made, err := direct(ggml.OptInit)(c)
	if err != nil {
		return nil, err
	}
	o := made.(*ggml.Opt)
	return object{{"opt_ctx", o}, {"lr_ud", &learningRates{o, o.LR()}}}, nil
}

func (r *learningRates) get() object {
	rates := [...]float64{r.idle, r.idle}
	rates[r.opt.OptimizerType()] = r.opt.LR()
	return object{{"adamw", rates[ggml.OptOptimizerTypeAdamW]}, {"sgd", rates[ggml.OptOptimizerTypeSGD]}}
}

// set leaves a rate that is NA as it is.
func (r *learningRates) set(adamW, sgd float64) error {
	own, idle := adamW, sgd
	if r.opt.OptimizerType() == ggml.OptOptimizerTypeSGD {
		own, idle = sgd, adamW
	}
	if !math.IsNaN(idle) {
		r.idle = idle
	}
	if math.IsNaN(own) {
		return nil
	}
	return r.opt.SetLR(own)
}

func optFit(c *call) (any, error) {
	var callbacks []ggml.OptCallback
	if c.has("callbacks") {
		for _, callback := range arg[[]*ggml.OptCallback](c, "callbacks") {
			callbacks = append(callbacks, *callback)
		}
	}
	history, err := arg[*ggml.Sched](c, "sched").FitOpt(
		arg[*ggml.Context](c, "ctx_compute"), arg[*ggml.Tensor](c, "inputs"), arg[*ggml.Tensor](c, "outputs"),
		arg[*ggml.OptDataset](c, "dataset"), arg[ggml.OptLossType](c, "loss_type"), arg[ggml.OptOptimizerType](c, "optimizer"),
		arg[int](c, "nepoch"), arg[int](c, "nbatch_logical"), arg[float32](c, "val_split"), callbacks)
	return historyTable(c.fn, history), err
}

// historyTable lays a history out as the named function of ggmlR returns it.
func historyTable(function string, history []ggml.OptEpochLog) object {
	var columns [5][]any
	for _, log := range history {
		for i, v := range [...]float64{float64(log.Epoch), log.TrainLoss, log.TrainAccuracy, log.ValLoss, log.ValAccuracy} {
			columns[i] = append(columns[i], v)
		}
	}
	table := object{
		{"epoch", columns[0]}, {"train_loss", columns[1]}, {"train_accuracy", columns[2]}, {"val_loss", columns[3]}, {"val_accuracy", columns[4]},
	}
	if function == "ggml_opt_fit" {
		return table[1:]
	}
	return table
}
