package conformance

import (
	"errors"
	"math"
	"regexp"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/capi"
)

// ggmlR's fork of ggml has this version, and sizes its graphs and tensors so.
const (
	forkVersion        = "0.11.0"
	forkGraphOverhead  = 330192
	forkTensorOverhead = 448
)

// forkEstimate returns the room that ggmlR demands for a tensor with so many bytes of data.
func forkEstimate(bytes int) int { return bytes + forkTensorOverhead + 256 }

// forkOps are the numbers that the fork gives to ops which this library lacks.
var forkOps = []int{85, 86, 97, 98}

var (
	absentFunctions = []string{"ggml_flash_attn_back", "ggml_backend_meta_device", "ggml_log_is_r_enabled", "ggml_abort_is_r_enabled"}
	errNoHandler    = errors.New("no handler for this function")

	madeUpName = regexp.MustCompile(`^(node|leaf)_\d+| \([a-z ]+.*\)$`)
)

// Answers about the library itself.
func init() {
	declare(Difference{
		Name:      "fork-op",
		Functions: []string{"ggml_op_name", "ggml_op_symbol", "ggml_op_can_inplace"},
		Condition: "The op's number is 85, 86, 97 or 98",
		Reason:    "There is no such op here, so it has no name. The other numbers are ggmlR's, whichever ggml is linked.",
		expect: func(c *call) (any, bool) {
			var none any = ""
			if c.fn == "ggml_op_can_inplace" {
				none = false
			}
			return none, !c.failedInR() && slices.Contains(forkOps, arg[int](c, "op"))
		},
	}, Difference{
		Name:      "made-up-name",
		Functions: []string{"ggml_get_name", "ggml_graph_get_tensor"},
		Condition: "The name was not given with `ggml_set_name`",
		Reason:    "The tensor has none. ggmlR makes up names such as `node_0` and `x (view)`.",
		expect: func(c *call) (any, bool) {
			name, _ := c.recorded.Ret.value.(string)
			if c.has("name") {
				name = arg[string](c, "name")
			}
			given := c.after("ggml_set_name", func(e *call) bool {
				return arg[string](e, "name") == name || c.has("tensor") && subject(e) == subject(c)
			})
			return nil, !c.failedInR() && madeUpName.MatchString(name) && !given
		},
	}, Difference{
		Name:      "fractional-size",
		Functions: []string{"ggml_type_sizef"},
		Condition: "The type is quantized",
		Reason:    "The size is a fraction of a byte. ggmlR rounds it down.",
		expect: func(c *call) (any, bool) {
			t := arg[ggml.Type](c, "type")
			size := float64(t.Size()) / float64(t.BlckSize())
			return size, t.IsQuantized() && c.recordedAs(math.Floor(size))
		},
	}, Difference{
		Name:      "linked-ggml",
		Functions: []string{"ggml_*_overhead", "ggml_estimate_memory", "ggml_used_mem", "ggml_print_mem_status", "ggml_version"},
		Condition: "The figure is compared",
		Reason:    "It describes the linked ggml, whose tensors and graphs are smaller than those of ggmlR's fork.",
		expect:    expectLinkedFigure,
	}, Difference{
		Name:      "no-such-call",
		Functions: absentFunctions,
		Condition: "Always",
		Reason:    "There is no such call. The table of exports says why.",
		expect:    func(*call) (any, bool) { return refusal{errNoHandler}, true },
	})
}

// expectLinkedFigure asks ggml itself, or takes the fork's larger tensors out of the recorded figure.
func expectLinkedFigure(c *call) (any, bool) {
	overhead := capi.TensorOverhead()
	switch c.fn {
	case "ggml_version":
		return capi.Version(), c.recordedAs(forkVersion)
	case "ggml_tensor_overhead":
		return float64(overhead), c.recordedAs(forkTensorOverhead)
	case "ggml_graph_overhead":
		return float64(capi.GraphOverhead(2048)), c.recordedAs(forkGraphOverhead)
	case "ggml_estimate_memory":
		t, n := arg[ggml.Type](c, "type"), arg[int](c, "ne0")*arg[int](c, "ne1")*arg[int](c, "ne2")*arg[int](c, "ne3")
		const alignment = 16
		bytes := (n/t.BlckSize()*t.Size() + alignment - 1) / alignment * alignment
		return float64(overhead + bytes), t.IsQuantized() || c.recordedAs(forkEstimate(4*n))
	}
	ctx, used := arg[*ggml.Context](c, "ctx"), c.recorded.Ret.value
	if inList, ok := member(used, "used"); ok {
		used = inList
	}
	ours := as[float64](c.replay, used) - float64(ctx.TensorNum()*(forkTensorOverhead-overhead))
	// A graph's size here follows from its nodes, which a trace does not count.
	known := !c.failedInR() && !c.after("ggml_build_forward_expand", nil)
	if total := float64(ctx.GetMemSize()); c.fn == "ggml_print_mem_status" {
		return object{{"total", total}, {"used", ours}, {"free", total - ours}}, known
	}
	return ours, known
}
