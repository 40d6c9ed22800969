package conformance

import (
	"github.com/ggml/ggml"
)

// statusSuccess is what ggmlR's compute calls return.
const statusSuccess = 0

// newCPU returns a CPU backend with the accelerator on or off, as configured.
func (cfg Config) newCPU() (*ggml.Backend, error) {
	if cfg.NoAccelerator {
		return ggml.BackendCPUInit(ggml.Accelerator(ggml.AccelOff))
	}
	return ggml.BackendCPUInit()
}

// opener wraps a handler that opens a backend, so that a CPU follows the configuration.
func opener(h handler) handler {
	return func(c *call) (any, error) {
		got, err := h(c)
		if b, ok := got.(*ggml.Backend); ok && c.NoAccelerator && b.GetDevice().Type() == ggml.DeviceTypeCPU {
			b.Free()
			return c.newCPU()
		}
		return got, err
	}
}

func init() {
	register(map[string]handler{
		"ggml_backend_cpu_init":          opener(direct(ggml.BackendCPUInit)),
		"ggml_backend_init_best":         opener(direct(ggml.BackendInitBest)),
		"ggml_backend_init_by_name":      opener(direct(ggml.BackendInitByName).orNull(ggml.ErrNoDevice)),
		"ggml_backend_init_by_type":      opener(direct(ggml.BackendInitByType).orNull(ggml.ErrNoDevice)),
		"ggml_backend_dev_init":          opener(direct((*ggml.Device).Init)),
		"ggml_backend_free":              direct((*ggml.Backend).Free),
		"ggml_backend_name":              getter((*ggml.Backend).Name),
		"ggml_backend_get_device":        getter((*ggml.Backend).GetDevice),
		"ggml_backend_cpu_set_n_threads": direct((*ggml.Backend).CPUSetNThreads),
		"ggml_backend_synchronize":       direct((*ggml.Backend).Synchronize),

		"ggml_backend_graph_compute":       direct((*ggml.Backend).GraphCompute).returning(statusSuccess),
		"ggml_backend_graph_compute_async": direct((*ggml.Backend).GraphComputeAsync).returning(statusSuccess),
		"ggml_backend_graph_plan_create":   direct((*ggml.Backend).GraphPlanCreate),
		"ggml_backend_graph_plan_compute":  direct((*ggml.Backend).GraphPlanCompute).returning(statusSuccess),
		"ggml_backend_graph_plan_free":     direct(func(_ *ggml.Backend, p *ggml.GraphPlan) { p.Free() }),

		"ggml_backend_event_new":         direct((*ggml.Device).EventNew).orNull(ggml.ErrUnsupported),
		"ggml_backend_event_free":        direct((*ggml.Event).Free),
		"ggml_backend_event_record":      direct((*ggml.Event).Record),
		"ggml_backend_event_synchronize": direct((*ggml.Event).Synchronize),
		"ggml_backend_event_wait":        direct((*ggml.Backend).EventWait),

		"ggml_backend_alloc_ctx_tensors":         direct((*ggml.Context).BackendAllocCtxTensors),
		"ggml_backend_buffer_free":               direct((*ggml.Buffer).Free),
		"ggml_backend_buffer_clear":              direct((*ggml.Buffer).Clear),
		"ggml_backend_buffer_reset":              direct((*ggml.Buffer).Reset),
		"ggml_backend_buffer_set_usage":          direct((*ggml.Buffer).SetUsage),
		"ggml_backend_buffer_get_usage":          getter((*ggml.Buffer).GetUsage),
		"ggml_backend_buffer_get_size":           getter((*ggml.Buffer).GetSize),
		"ggml_backend_buffer_name":               getter((*ggml.Buffer).Name),
		"ggml_backend_buffer_is_host":            getter((*ggml.Buffer).IsHost),
		"ggml_backend_buffer_is_multi_buffer":    getter((*ggml.Buffer).IsMultiBuffer),
		"ggml_backend_multi_buffer_alloc_buffer": direct(ggml.BackendMultiBufferAllocBuffer),
		"ggml_backend_multi_buffer_set_usage":    direct((*ggml.Buffer).SetUsage),
		"ggml_backend_buffer_usage_any":          constant(ggml.BufferUsageAny),
		"ggml_backend_buffer_usage_weights":      constant(ggml.BufferUsageWeights),
		"ggml_backend_buffer_usage_compute":      constant(ggml.BufferUsageCompute),

		"ggml_backend_sched_new": direct(func(backends []*ggml.Backend, parallel bool, _ int) (*ggml.Sched, error) {
			if parallel {
				return ggml.BackendSchedNew(backends, ggml.SchedParallel())
			}
			return ggml.BackendSchedNew(backends)
		}),
		"ggml_backend_sched_free":                direct((*ggml.Sched).Free),
		"ggml_backend_sched_reset":               direct((*ggml.Sched).Reset),
		"ggml_backend_sched_reserve":             direct((*ggml.Sched).Reserve).returning(true),
		"ggml_backend_sched_alloc_graph":         direct((*ggml.Sched).AllocGraph).returning(true),
		"ggml_backend_sched_graph_compute":       direct((*ggml.Sched).GraphCompute).returning(statusSuccess),
		"ggml_backend_sched_graph_compute_async": direct((*ggml.Sched).GraphComputeAsync).returning(statusSuccess),
		"ggml_backend_sched_synchronize":         direct((*ggml.Sched).Synchronize),
		"ggml_backend_sched_get_backend":         direct((*ggml.Sched).GetBackend),
		"ggml_backend_sched_set_tensor_backend":  direct((*ggml.Sched).SetTensorBackend),
		"ggml_backend_sched_get_tensor_backend":  getter((*ggml.Sched).GetTensorBackend),
		"ggml_backend_sched_get_n_backends":      getter((*ggml.Sched).GetNBackends),
		"ggml_backend_sched_get_n_copies":        getter((*ggml.Sched).GetNCopies),
		"ggml_backend_sched_get_n_splits":        getter((*ggml.Sched).GetNSplits),
	})
}
