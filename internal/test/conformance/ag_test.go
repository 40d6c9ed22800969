package conformance

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func code(formals, calls, value string) string {
	return "{formals:[" + formals + "],calls:[" + strings.TrimSuffix(calls, ",") + "],value:" + value + "}"
}

func getField(self, name, value string) string {
	return do("$get", "self:"+self+`,field:"`+name+`"`, value)
}

// Each expected value is worked out by hand from ggmlR's definitions. The last call of each trace ends in ?.
func TestAgObjectsAnswerAsInGgmlR(t *testing.T) {
	x := do("ag_param", `data:[1,2],device:"cpu",dtype:"f32"`, "#1") + do("ag_tensor", `data:[3,4],device:"gpu",dtype:"f32"`, "#2")
	taped := x + do("with_grad_tape", "expr:"+code("", do("ag_mul", "A:#1,B:#2", "#3")+do("ag_sum", "x:#3,dim:null", "#4"), "#4"), "{h:4,dim:[1,1],data:[11]}")
	stepped := taped + do("backward", "loss:#4", "{h:5,grads:[{h:1,dim:[2,1],data:[3,4]}]}") +
		do("optimizer_adam", "params:{x:#1},lr:0.5,beta1:0.9,beta2:0.99,eps:1e-8", "#6") + do("$step", "self:#6,grads:#5", "null")
	scheduler := stepped + do("lr_scheduler_step", "optimizer:#6,step_size:1,gamma:0.1", "#7") + do("$step", "self:#7", "0.05")
	loader := do("ag_dataloader", "x:{dim:[1,5],data:[1,2,3,4,5]},y:null,batch_size:2,shuffle:false,col_major:true", "#1")
	layers := do("ag_dropout", "rate:0.25", "#1") + do("ag_embedding", "vocab_size:5,dim:3", "#2") +
		do("ag_sequential", `"...":[#1,#2]`, "#3") + do("ag_eval", "model:#3", "#3")
	gradcheck := func(op string) string {
		return x + do("ag_gradcheck", "inputs:{x:#1},fn:"+code("#7", getField("#7", "x", "#8")+op+do("ag_sum", "x:#9,dim:null", "#10"), "#10"), "?")
	}
	// One weight of 1 and a bias of 0, on the samples 1 to 2 and 2 to 6: the losses are 1 and 16.
	train := func(replicas string) string {
		model := do("ag_linear", "in_features:1,out_features:1,activation:null", "#1") + getField("#1", "W", "#2") +
			do("$set", `self:#2,field:"data",value:1`, "null")
		return do("dp_train", "make_model:"+code("", model, "#1")+",data:[{x:1,y:2},{x:2,y:6}],"+
			"loss_fn:"+code("#1,#2", do("ag_mse_loss", "pred:#1,target:#2", "#3"), "#3")+
			",forward_fn:"+code("#1,#2", getField("#2", "x", "#3")+do("$forward", "self:#1,x:#3", "#4"), "#4")+
			",target_fn:"+code("#1", getField("#1", "y", "#2"), "#2")+
			",n_gpu:"+replicas+`,n_iter:2,lr:0.1,max_norm:"Inf"`, "{params:{W:#1,b:#2},loss_history:?,model:#3}")
	}
	for _, c := range []struct{ calls, right, wrong string }{
		{x + getField("#2", "grad", "?"), "null", "[0,0]"},
		{x + getField("#1", "grad", "?"), "null", "[1,1]"},
		{stepped + getField("#1", "grad", "?"), "[3,4]", "null"},
		{stepped + do("$zero_grad", "self:#6", "null") + getField("#1", "grad", "?"), "null", "[3,4]"},
		{x + do("ag_relu", "x:#2", "#3") + getField("#3", "device", "?"), `"gpu"`, `"cpu"`},
		{x + do("ag_device", `device:"gpu"`, `"cpu"`) + do("ag_relu", "x:#1", "#3") + getField("#3", "device", "?"), `"cpu"`, `"gpu"`},
		{x + do("ag_to_device", `tensor:#1,device:"gpu"`, "#3") + getField("#1", "device", `"cpu"`) + getField("#3", "device", "?"), `"gpu"`, `"cpu"`},
		{taped + getField("#3", "requires_grad", "?"), "true", "false"},
		{x + do("ag_sum", "x:#1,dim:null", "#3") + do("backward", "loss:#3", "{h:4,grads:?}"), "[]", "[{h:1,dim:[2,1],data:[1,1]}]"},
		{stepped + getField("#6", "m", "{x:{dim:[2,1],data:?}}"), "[0.3,0.4]", "[0.09,0.16]"},
		{stepped + getField("#6", "v", "{x:{dim:[2,1],data:?}}"), "[0.09,0.16]", "[0.3,0.4]"},
		{stepped + getField("#6", "beta2", "?"), "0.99", "0.999"},
		{stepped + do("$set", `self:#6,field:"lr",value:2`, "null") + getField("#6", "lr", "?"), "2", "0.5"},
		{scheduler + getField("#7", "optimizer", "#6") + getField("#7", "last_epoch", "1") + do("$get_lr", "self:#7", "?"), "0.05", "0.5"},
		{loader + do("$next_batch", "self:#1", "{x:#2}") + do("$epoch", "self:#1", "[{x:#3},{x:{h:4,dim:[1,2],data:?}}]"), "[3,4]", "[4,5]"},
		{loader + do("$epoch", "self:#1", "[{x:#3},{x:#4}]") + getField("#1", "pos", "5") + do("$reset", "self:#1", "1") + do("$has_next", "self:#1", "?"), "true", "false"},
		{loader + getField("#1", "y", "null") + getField("#1", "batch_size", "2") + getField("#1", "n", "?"), "5", "4"},
		{layers + getField("#3", "layers", "[#1,#2]") + getField("#2", "training", "?"), "false", "true"},
		{layers + getField("#1", "rate", "0.25") + getField("#2", "name", "?"), `"embedding(5, 3)"`, `"embedding(3, 5)"`},
		{gradcheck(do("ag_exp", "x:#8", "#9")), "true", "false"},
		{gradcheck(do("ag_clamp", "x:#8,lo:1,hi:5", "#9")), "false", "true"}, // at the kink
		{train("1"), "[1,13.69]", "[1,16]"},
		{train("2"), "[8.5,7.165]", "[8.5,8.5]"},
	} {
		for value, want := range map[string]Tally{c.right: pass, c.wrong: fail} {
			calls := strings.Replace(c.calls, "?", bareName.ReplaceAllString(value, `$1"$2":`), 1)
			got, report := runCalls(t, strings.TrimSuffix(calls, ","))
			assert.Equal(t, want, got, "%s in %s: %s", value, c.calls[max(0, len(c.calls)-120):], report)
		}
	}
}
