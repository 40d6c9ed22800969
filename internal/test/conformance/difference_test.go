package conformance

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
)

// do writes a call. In args and outcome, #n is the handle n, and names need no quotes.
func do(fn, args, outcome string) string {
	if outcome == "error" {
		outcome = `"error":true`
	} else {
		outcome = `"ret":` + outcome
	}
	text := handleSign.ReplaceAllString(fmt.Sprintf(`{"fn":%q,"args":{%s},%s}`, fn, args, outcome), `{"h":$1}`)
	return bareName.ReplaceAllString(text, `$1"$2":`) + ","
}

var (
	handleSign = regexp.MustCompile(`#(\d+)`)
	bareName   = regexp.MustCompile(`([{,])([A-Za-z_]\w*):`)
)

func run(tensor string) string {
	return do("ggml_build_forward_expand", "ctx:#1,tensor:"+tensor, "#90") + do("ggml_graph_compute", "ctx:#1,graph:#90", "null")
}

func filled(handle, shape, data string) string {
	return do("ggml_new_tensor", fmt.Sprintf("ctx:#1,type:0,n_dims:%d,ne:[%s]", strings.Count(shape, ",")+1, shape), handle) +
		do("ggml_set_f32", "tensor:"+handle+",data:["+data+"]", "null")
}

// A sample is a trace that meets a difference in its last call.
type sample struct {
	difference string
	before     string
	fn, args   string
	recorded   string
	// notFromR is a result that ggmlR cannot have given, where the difference says what it gives.
	notFromR string
	// spoil makes the outcome wrong, where changing the result would not.
	spoil func(c *call, h handler) (any, error)
}

// unjustified has calls under which the condition of a refusal does not hold.
var unjustified = map[string]sample{
	"not-computed":    {before: absolute, fn: "ggml_get_f32", args: "tensor:#3", recorded: "[1,2,3,4]"},
	"reused-memory":   {before: allocated(do("ggml_set_output", "tensor:#12", "#12")), fn: "ggml_backend_tensor_get_data", args: "tensor:#12,offset:0", recorded: "[1,1]"},
	"partial-block":   {fn: "dequantize_row_q8_0", args: `raw_data:{raw:"` + strings.Repeat("00", 34) + `"},n_elements:32`, recorded: repeated("0", 32)},
	"unquantizable":   {fn: "quantize_row_q8_0_ref", args: "src_data:" + repeated("0", 32) + ",n_elements:32", recorded: `{raw:"` + strings.Repeat("00", 34) + `"}`},
	"odd-glu":         {fn: "ggml_swiglu", args: "ctx:#1,a:#2", recorded: "#3"},
	"other-type":      {fn: "ggml_get_f32_nd", args: "tensor:#2,i0:0,i1:0,i2:0,i3:0", recorded: "-1"},
	"five-dimensions": {fn: "ggml_new_tensor", args: "ctx:#1,type:0,n_dims:4,ne:[1,1,1,1]", recorded: "#3"},
}

func repeated(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }

// allocated computes the tensors 12 to 14 in an allocator's memory.
func allocated(beforeBuilding string) string {
	return do("ggml_init", "mem_size:1048576,no_alloc:true", "#10") + do("ggml_new_tensor_1d", "ctx:#10,type:0,ne0:2", "#11") +
		do("ggml_exp", "ctx:#10,a:#11", "#12") + do("ggml_sqr", "ctx:#10,a:#12", "#13") + do("ggml_neg", "ctx:#10,a:#13", "#14") + beforeBuilding +
		do("ggml_build_forward_expand", "ctx:#10,tensor:#14", "#15") + do("ggml_gallocr_new", "", "#16") +
		do("ggml_gallocr_alloc_graph", "galloc:#16,graph:#15", "true") + do("ggml_backend_tensor_set_data", "tensor:#11,data:[0,0],offset:0", "null") +
		do("ggml_backend_cpu_init", "", "#17") + do("ggml_backend_graph_compute", "backend:#17,graph:#15", "0")
}

// regression is the model 23 of the inputs 21, two datapoints at a time, and the dataset 27 of n datapoints.
func regression(n int) string {
	count := func(n int) string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprint(i*7%5 - 2)
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	return do("ggml_init", "mem_size:1048576,no_alloc:true", "#20") + do("ggml_new_tensor_2d", "ctx:#1,type:0,ne0:2,ne1:2", "#21") +
		do("ggml_set_param", "tensor:#2", "#2") + do("ggml_mul_mat", "ctx:#20,a:#2,b:#21", "#23") +
		do("ggml_backend_cpu_init", "", "#25") + do("ggml_backend_sched_new", "backends:[#25],parallel:false,graph_size:2048", "#26") +
		do("ggml_opt_dataset_init", fmt.Sprintf("type_data:0,type_label:0,ne_datapoint:2,ne_label:2,ndata:%d,ndata_shard:1", n), "#27") +
		do("ggml_opt_dataset_data", "dataset:#27", "#28") + do("ggml_backend_tensor_set_data", "tensor:#28,offset:0,data:"+count(2*n), "null") +
		do("ggml_opt_dataset_labels", "dataset:#27", "#29") +
		do("ggml_backend_tensor_set_data", "tensor:#29,offset:0,data:"+repeated("1,0", n), "null")
}

func fitArgs(lossType, optimizer int) string {
	return fmt.Sprintf("sched:#26,ctx_compute:#20,inputs:#21,outputs:#23,dataset:#27,loss_type:%d,optimizer:%d,"+
		"nepoch:2,nbatch_logical:4,val_split:0.25", lossType, optimizer)
}

func ggufArgument(t *testing.T, cut int) string {
	var w gguf.Writer
	require.NoError(t, w.AddBytes("t", ggml.TypeI8, []int{3}, []byte{1, 254, 3}))
	var file bytes.Buffer
	_, err := w.WriteTo(&file)
	require.NoError(t, err)
	return `path:{file:"` + hex.EncodeToString(file.Bytes()[:file.Len()-cut]) + `"}`
}

func skipping(*call, handler) (any, error) { return nil, nil }

// negating gives a tensor of the right shape and the wrong values.
func negating(c *call, h handler) (any, error) {
	got, err := h(c)
	return arg[*ggml.Context](c, "ctx").Neg(got.(*ggml.Tensor)), err
}

func samples(t *testing.T) []sample {
	transposed := do("ggml_transpose", "ctx:#1,a:#2", "#3")
	param := do("ag_param", `data:3,device:"cpu",dtype:"f32"`, "#3") + do("with_grad_tape:begin", "", "null") +
		do("ag_mul", "A:#3,B:#3", "#4") + do("ag_add", "A:#4,B:#3", "#5") + do("with_grad_tape:end", "", "null") +
		do("backward", "loss:#5", "{h:6,grads:[{h:3,dim:[1,1],data:[7]}]}")
	return []sample{
		{difference: stridedData, before: transposed, fn: "ggml_get_f32", args: "tensor:#3", recorded: "[-1,2,-3,4]", notFromR: "[9]"},
		{
			difference: stridedData, before: do("ggml_view_2d", "ctx:#1,a:#2,ne0:1,ne1:2,nb1:8,offset:4", "#3") + do("ggml_set_f32", "tensor:#3,data:[7,8]", "null"),
			fn: "ggml_get_f32", args: "tensor:#2", recorded: "[-1,7,8,4]", notFromR: "[-1,7,8,5]",
		},
		{
			difference: clampInput, before: do("ggml_clamp", "ctx:#1,a:#2,min_val:0,max_val:3", "#3") + run("#3"),
			fn: "ggml_get_f32", args: "tensor:#2", recorded: "[0,2,0,3]", notFromR: "[0,2,0,4]",
		},
		{
			difference: asyncFloats, before: do("ggml_backend_cpu_init", "", "#3") + do("ggml_backend_tensor_set_async", "backend:#3,tensor:#2,data:[5,6],offset:4", "null"),
			fn: "ggml_get_f32", args: "tensor:#2", recorded: "[-1,0,2.3125,4]",
		},
		{difference: poolData, fn: "ggml_backend_tensor_get_data", args: "tensor:#2,offset:4,n_elements:2", recorded: "error"},
		{difference: poolData, fn: "ggml_backend_tensor_set_data", args: "tensor:#2,data:[5],offset:4", recorded: "error", spoil: skipping},
		{difference: "not-computed", before: do("ggml_abs", "ctx:#1,a:#2", "#3"), fn: "ggml_get_f32", args: "tensor:#3", recorded: "[0,0,0,0]"},
		{difference: "reused-memory", before: allocated(""), fn: "ggml_backend_tensor_get_data", args: "tensor:#12,offset:0", recorded: "[-1,-1]"},
		{
			difference: "conv-1d-batch",
			before: do("ggml_new_tensor_3d", "ctx:#1,type:1,ne0:1,ne1:1,ne2:2", "#3") + do("ggml_set_f32_nd", "tensor:#3,i0:0,i1:0,i2:0,i3:0,value:1", "null") +
				do("ggml_set_f32_nd", "tensor:#3,i0:0,i1:0,i2:1,i3:0,value:10", "null") + filled("#4", "1,1,2", "2,3") +
				do("ggml_conv_1d", "ctx:#1,a:#3,b:#4,s0:1,p0:0,d0:1", "#5") + run("#5"),
			fn: "ggml_get_f32", args: "tensor:#5", recorded: "[2,3,20,30]", notFromR: "[2,3,20,31]",
		},
		{difference: "pool-1d", before: filled("#3", "5", "1,5,2,8,3"), fn: "ggml_pool_1d", args: "ctx:#1,a:#3,op:1,k0:3,s0:2,p0:1", recorded: "error", spoil: negating},
		{difference: "strided-operand", before: transposed, fn: "ggml_mul_mat", args: "ctx:#1,a:#3,b:#2", recorded: "error", spoil: negating},
		{
			difference: "graph-room", before: do("ggml_init", "mem_size:65536,no_alloc:false", "#3") + do("ggml_abs", "ctx:#3,a:#2", "#4"),
			fn: "ggml_build_forward_expand", args: "ctx:#3,tensor:#4", recorded: "error",
			spoil: func(c *call, _ handler) (any, error) {
				ctx := arg[*ggml.Context](c, "ctx")
				return ctx.BuildForwardExpand(ctx.Neg(subject(c)))
			},
		},
		{
			difference: "tensor-room", before: do("ggml_init", "mem_size:4096,no_alloc:true", "#3"),
			fn: "ggml_new_tensor_1d", args: "ctx:#3,type:0,ne0:4096", recorded: "error",
			spoil: func(c *call, _ handler) (any, error) {
				return arg[*ggml.Context](c, "ctx").NewTensor1D(ggml.TypeF32, 8), nil
			},
		},
		{difference: "graph-reset", before: absolute, fn: "ggml_graph_reset", args: "graph:#4", recorded: "error"},
		{difference: "partial-block", fn: "quantize_q8_0", args: "src_data:" + repeated("1", 33) + ",n_rows:1,n_per_row:33,imatrix:null", recorded: `{raw:"00"}`},
		{difference: "unquantizable", fn: "ggml_quantize_chunk", args: "type:8,src:" + repeated(`"NaN"`, 32) + ",nrows:1,n_per_row:32", recorded: `{raw:"00"}`},
		{difference: "odd-glu", before: filled("#3", "3", "1,2,3"), fn: "ggml_swiglu", args: "ctx:#1,a:#3", recorded: "#4"},
		{difference: "other-type", fn: "ggml_get_i32_nd", args: "tensor:#2,i0:0,i1:0,i2:0,i3:0", recorded: "-1082130432"},
		{difference: "five-dimensions", fn: "ggml_new_tensor", args: "ctx:#1,type:0,n_dims:5,ne:[1,1,1,1,2]", recorded: "#3"},
		{difference: "fork-op", fn: "ggml_op_name", args: "op:98", recorded: `"GATED_DELTA_NET"`},
		{difference: "made-up-name", before: transposed, fn: "ggml_get_name", args: "tensor:#3", recorded: `" (transposed)"`, notFromR: `"x"`},
		{difference: "fractional-size", fn: "ggml_type_sizef", args: "type:8", recorded: "1", notFromR: "2"},
		{difference: "linked-ggml", fn: "ggml_tensor_overhead", recorded: "448", notFromR: "449"},
		{difference: "linked-ggml", fn: "ggml_graph_overhead", recorded: "330192", notFromR: "1"},
		{difference: "linked-ggml", fn: "ggml_version", recorded: `"0.11.0"`, notFromR: `"9"`},
		{difference: "linked-ggml", fn: "ggml_estimate_memory", args: "type:0,ne0:1000,ne1:1,ne2:1,ne3:1", recorded: "4704", notFromR: "4705"},
		{difference: "linked-ggml", fn: "ggml_used_mem", args: "ctx:#1", recorded: "464", notFromR: "480"},
		{difference: "no-such-call", fn: "ggml_log_is_r_enabled", recorded: "false", spoil: func(*call, handler) (any, error) { return true, nil }},
		{difference: "gguf-conversion", before: do("gguf_load", ggufArgument(t, 0), "#3"), fn: "gguf_tensor_data", args: `x:#3,name:"t"`, recorded: "error"},
		{difference: "gguf-layout", fn: "gguf_load", args: ggufArgument(t, 29), recorded: "error"},
		{difference: "short-batch", before: regression(9), fn: "ggml_opt_fit", args: fitArgs(3, 0), recorded: "error"},
		{
			difference: "short-batch",
			before: regression(5) + do("ggml_opt_init", "sched:#26,loss_type:3,optimizer:0,opt_period:1,ctx_compute:#20,inputs:#21,outputs:#23", "#30") +
				do("ggml_opt_result_init", "", "#31") + do("ggml_opt_result_init", "", "#32"),
			fn: "ggml_opt_epoch", recorded: "error", spoil: skipping,
			args: "opt_ctx:#30,dataset:#27,result_train:#31,result_eval:#32,idata_split:3,callback_train:false,callback_eval:false",
		},
		{difference: "physical-batch", before: regression(16), fn: "ggml_fit_opt", args: fitArgs(2, 1), recorded: "{epoch:[1,2]}"},
		{
			difference: "ag-dtype", before: do("ag_tensor", `data:1,device:"cpu",dtype:"f16"`, "#3"),
			fn: "$get", args: `self:#3,field:"dtype"`, recorded: `"f16"`, notFromR: `"bf16"`,
		},
		{difference: "ag-repeated-grad", before: param, fn: "$get", args: `self:#3,field:"grad"`, recorded: "{dim:[1,1],data:[21]}", notFromR: "{dim:[1,1],data:[20]}"},
		{difference: "ag-inner-grad", before: param, fn: "$get", args: `self:#4,field:"grad"`, recorded: "{dim:[1,1],data:[1]}", notFromR: "[1,1]"},
	}
}

// nudged returns a result with its last number or text changed.
func nudged(result any) any {
	switch v := result.(type) {
	case nil:
		return 1.0
	case lazy:
		value, _ := v()
		return nudged(value)
	case object:
		v = slices.Clone(v)
		at := len(v) - 1
		if _, isHistory := v.get("val_loss"); isHistory {
			at-- // the last column may be all NaN
		}
		v[at].value = nudged(v[at].value)
		return v
	case string:
		return v + "?"
	}
	v := reflect.ValueOf(result)
	if v.Kind() != reflect.Slice {
		return v.Convert(reflect.TypeFor[float64]()).Float()*1.01 + 1
	}
	items := make([]any, v.Len())
	for i := range items {
		items[i] = v.Index(i).Interface()
	}
	items[len(items)-1] = nudged(items[len(items)-1])
	return items
}

// wrong is the spoil of most samples: another value, or another kind of error.
func wrong(c *call, h handler) (any, error) {
	got, err := h.run(c)
	if err != nil {
		return nil, ggml.ErrOverlap
	}
	return nudged(got), nil
}

// replayed runs the sample with the given recorded result and further calls.
// If spoil is not nil, it stands between the runner and the library in the sample's own call.
func (s sample) replayed(t *testing.T, recorded, further string, spoil func(*call, handler) (any, error)) (Tally, string) {
	before := opening + s.before
	if spoil != nil {
		registered, h, position := handlers[s.fn], handlerFor(s.fn), strings.Count(before, `"fn"`)
		defer func() { handlers[s.fn] = registered }()
		handlers[s.fn] = func(c *call) (any, error) {
			if len(c.earlier) == position {
				return spoil(c, h)
			}
			return h(c)
		}
	}
	return runCalls(t, strings.TrimSuffix(before+do(s.fn, s.args, recorded)+further, ","))
}

func TestNoDifferenceExcusesAWrongValue(t *testing.T) {
	tried := map[string]bool{}
	for _, s := range samples(t) {
		tried[s.difference] = true
		t.Run(s.difference+" "+s.fn, func(t *testing.T) {
			check := func(what string, want Tally, recorded, further string, spoil func(*call, handler) (any, error)) {
				got, report := s.replayed(t, recorded, further, spoil)
				assert.Equal(t, want, got, "%s: %s", what, report)
			}
			pin(t, "t/2 "+s.difference+"\nt/1 another")
			check("not pinned", fail, s.recorded, "", nil)
			pin(t, "t/1 "+s.difference)
			check("pinned", skip, s.recorded, "", nil)
			check("a wrong call after it", fail, s.recorded, do("ggml_nelements", "tensor:#2", "5"), nil)
			if s.spoil == nil {
				s.spoil = wrong
			}
			check("a wrong value here", fail, s.recorded, "", s.spoil)
			if s.notFromR != "" {
				check("a wrong value in the trace", fail, s.notFromR, "", nil)
			}
		})
	}
	for _, d := range Differences() {
		assert.True(t, tried[d.Name], "no sample meets the difference %s", d.Name)
	}
}

func TestARefusalNeedsItsCondition(t *testing.T) {
	for _, justified := range samples(t) {
		s, ok := unjustified[justified.difference]
		if !ok {
			continue
		}
		var refused error
		justified.replayed(t, justified.recorded, "", func(c *call, h handler) (any, error) {
			_, refused = h.run(c)
			return nil, refused
		})
		require.Error(t, refused, justified.difference)

		pin(t, "t/1 "+justified.difference)
		got, report := s.replayed(t, s.recorded, "", nil)
		assert.Equal(t, pass, got, report)
		got, _ = s.replayed(t, s.recorded, "", func(*call, handler) (any, error) { return nil, refused })
		assert.Equal(t, fail, got, justified.difference)
	}
}
