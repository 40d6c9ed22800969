package conformance

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/ggml/ggml"
)

func init() {
	register(map[string]handler{
		"ggml_init": func(c *call) (any, error) { return ggml.Init(arg[int](c, "mem_size"), initOptions(c)...) },
		"ggml_init_auto": func(c *call) (any, error) {
			return ggml.InitAuto(arg[[][]int](c, "..."), arg[int](c, "extra_mb"), arg[ggml.Type](c, "type"), initOptions(c)...)
		},
		"ggml_estimate_memory": direct(func(t ggml.Type, ne0, ne1, ne2, ne3 int) (int, error) {
			return ggml.EstimateMemory(t, ne0, ne1, ne2, ne3)
		}),
		"ggml_with_temp_ctx:begin": direct(ggml.Init),
		"ggml_with_temp_ctx:end":   direct((*ggml.Context).Free),
		"ggml_free":                direct((*ggml.Context).Free),
		"ggml_reset":               direct((*ggml.Context).Reset),
		"ggml_set_no_alloc":        direct((*ggml.Context).SetNoAlloc),
		"ggml_get_no_alloc":        getter((*ggml.Context).GetNoAlloc),
		"ggml_get_mem_size":        getter((*ggml.Context).GetMemSize),
		"ggml_used_mem":            getter((*ggml.Context).UsedMem),
		"ggml_get_max_tensor_size": getter((*ggml.Context).GetMaxTensorSize),
		"ggml_tensor_num":          getter((*ggml.Context).TensorNum),
		"ggml_get_first_tensor":    getter((*ggml.Context).GetFirstTensor),
		"ggml_get_next_tensor":     getter((*ggml.Context).GetNextTensor),
		"ggml_print_objects":       direct(func(c *ggml.Context) error { return c.PrintObjects(io.Discard) }),
		"ggml_print_mem_status": direct(func(c *ggml.Context) (total, used, free int, err error) {
			return c.GetMemSize(), c.UsedMem(), c.GetMemSize() - c.UsedMem(), c.PrintMemStatus(io.Discard)
		}).named("total", "used", "free"),

		"ggml_tensor_overhead": direct(ggml.TensorOverhead),
		"ggml_graph_overhead":  direct(ggml.GraphOverhead),
		"ggml_version":         direct(ggml.Version),
		"ggml_is_available":    direct(ggml.IsAvailable),
		"ggml_test":            direct(ggml.IsAvailable),
		"ggml_time_init":       direct(ggml.TimeUs).returning(nil),
		"ggml_time_us":         direct(ggml.TimeUs),
		"ggml_time_ms":         direct(ggml.TimeMs),
		"ggml_cycles":          direct(ggml.Cycles),
		"ggml_cycles_per_ms":   direct(ggml.CyclesPerMs),

		"ggml_log_set_r":       setLogger,
		"ggml_log_set_default": direct(func() { ggml.SetLogger(nil) }),
		// Failures are always errors here, so a port drops these two calls.
		"ggml_set_abort_callback_r":       constant(nil),
		"ggml_set_abort_callback_default": constant(nil),

		"ggml_build_forward_expand":   direct((*ggml.Context).BuildForwardExpand),
		"ggml_graph_compute":          graphCompute,
		"ggml_graph_compute_with_ctx": graphCompute,
		"ggml_graph_n_nodes":          getter((*ggml.Graph).NNodes),
		"ggml_graph_node":             direct((*ggml.Graph).Node),
		"ggml_graph_get_tensor":       direct((*ggml.Graph).GetTensor).orNull(ggml.ErrIndex),
		"ggml_graph_view":             direct((*ggml.Graph).View),
		"ggml_graph_reset":            direct((*ggml.Graph).Reset),
		"ggml_graph_print":            direct(func(g *ggml.Graph) error { return g.Print(io.Discard) }),
		"ggml_graph_dump_dot":         dumpDot,

		"ggml_gallocr_new":             direct(ggml.GallocrNew),
		"ggml_gallocr_free":            direct((*ggml.Gallocr).Free),
		"ggml_gallocr_reserve":         direct((*ggml.Gallocr).Reserve).returning(true),
		"ggml_gallocr_alloc_graph":     direct((*ggml.Gallocr).AllocGraph).returning(true),
		"ggml_gallocr_get_buffer_size": direct((*ggml.Gallocr).GetBufferSize),
	})
}

func initOptions(c *call) []ggml.InitOption {
	if arg[bool](c, "no_alloc") {
		return []ggml.InitOption{ggml.NoAlloc()}
	}
	return nil
}

func setLogger(c *call) (any, error) {
	ggml.SetLogger(slog.Default())
	c.atEnd(func() { ggml.SetLogger(nil) })
	return nil, nil
}

func graphCompute(c *call) (any, error) {
	ctx, g := arg[*ggml.Context](c, "ctx"), arg[*ggml.Graph](c, "graph")
	switch {
	case c.NoAccelerator && ctx.Err() == nil: // a context's own backend always has it on
		b, err := c.newCPU()
		if err != nil {
			return nil, err
		}
		defer b.Free()
		return nil, b.GraphCompute(g)
	case c.has("n_threads"):
		return nil, ctx.GraphComputeWithCtx(g, arg[int](c, "n_threads"))
	}
	return nil, ctx.GraphCompute(g)
}

// dumpDot writes to a folder of its own, whatever file the trace names.
func dumpDot(c *call) (any, error) {
	dir, err := os.MkdirTemp("", "conformance")
	if err != nil {
		return nil, err
	}
	err = arg[*ggml.Graph](c, "graph").DumpDot(arg[*ggml.Graph](c, "leafs"), filepath.Join(dir, "graph.dot"))
	return nil, errors.Join(err, os.RemoveAll(dir))
}
