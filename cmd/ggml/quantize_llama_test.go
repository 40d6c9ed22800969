package main

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/demo/llama"
	"github.com/ggml/ggml/internal/test/llamatest"
)

// Tensors are written as name=shape. In a name, @ stands for the one block, and
// .weight is added unless the name has a suffix or ends in a dot.
const (
	ends      = "token_embd=32,288 output_norm=32 output=32,288 "
	attention = "@attn_norm=32 @attn_q=32,32 @attn_k=32,32 @attn_v=32,32 @attn_output=32,32 "
	gated     = "@ffn_norm=32 @ffn_gate=32,32 @ffn_up=32,32 @ffn_down=32,32 "
	experts   = "@ffn_norm=32 @ffn_gate_inp=32,4 @ffn_gate_exps=32,32,4 @ffn_up_exps=32,32,4 @ffn_down_exps=32,32,4 "
	rwkv      = ends + "token_embd_norm=32 token_embd_norm.bias=32 output_norm.bias=32 @attn_norm=32 @attn_norm.bias=32 @attn_norm_2=32 " +
		"@attn_norm_2.bias=32 @time_mix_key=32,32 @time_mix_value=32,32 @time_mix_receptance=32,32 @time_mix_output=32,32 @time_mix_ln=32 " +
		"@time_mix_ln.bias=32 @channel_mix_lerp_k=32 @channel_mix_key=32,32 @channel_mix_value=32,32 "
)

var architectures = []struct{ name, tool, keys, tensors string }{
	{"llama", "llama-simple", "", ends + attention + gated},
	{"llama", "llama-simple", "expert_count=4 expert_used_count=2", ends + attention + experts},
	{
		"qwen2moe", "llama-simple", "expert_count=4 expert_used_count=2 expert_feed_forward_length=32",
		ends + attention + experts + "@ffn_gate_inp_shexp=32 @ffn_gate_shexp=32,32 @ffn_up_shexp=32,32 @ffn_down_shexp=32,32",
	},
	{
		"gpt2", "llama-simple", "",
		ends + "output_norm.bias=32 position_embd=32,256 @attn_norm=32 @attn_norm.bias=32 @attn_qkv=32,96 @attn_qkv.bias=96 @attn_output=32,32 " +
			"@attn_output.bias=32 @ffn_norm=32 @ffn_norm.bias=32 @ffn_up=32,32 @ffn_up.bias=32 @ffn_down=32,32 @ffn_down.bias=32",
	},
	{
		"mamba", "llama-simple", "ssm.conv_kernel=4 ssm.inner_size=64 ssm.state_size=32 ssm.time_step_rank=32",
		ends + "@attn_norm=32 @ssm_in=32,128 @ssm_conv1d=4,64 @ssm_conv1d.bias=64 @ssm_x=64,96 @ssm_dt=32,64 @ssm_dt.bias=64 @ssm_a.=32,64 @ssm_d.=64 @ssm_out=64,32",
	},
	{
		"mamba2", "llama-simple", "ssm.conv_kernel=4 ssm.inner_size=64 ssm.state_size=32 ssm.time_step_rank=2 ssm.group_count=2",
		ends + "@attn_norm=32 @ssm_in=32,258 @ssm_conv1d=4,192 @ssm_conv1d.bias=192 @ssm_dt.bias=2 @ssm_a.=1,2 @ssm_d.=1,2 @ssm_norm=32,2 @ssm_out=64,32",
	},
	{
		"rwkv6", "llama-simple", "wkv.head_size=16 time_mix_extra_dim=32 time_decay_extra_dim=32",
		rwkv + "@time_mix_w1=32,160 @time_mix_w2=32,32,5 @time_mix_lerp_x=32 @time_mix_lerp_fused=32,1,1,5 @time_mix_first=16,2 @time_mix_decay=32 " +
			"@time_mix_decay_w1=32,32 @time_mix_decay_w2=32,32 @time_mix_gate=32,32 @channel_mix_lerp_r=32 @channel_mix_receptance=32,32",
	},
	{
		"rwkv7", "llama-simple", // ggml's kernel needs heads of 64
		"embedding_length=64 feed_forward_length=64 wkv.head_size=64 attention.decay_lora_rank=64 attention.iclr_lora_rank=64 " +
			"attention.value_residual_mix_lora_rank=64 attention.gate_lora_rank=64",
		strings.ReplaceAll(rwkv, "32", "64") + "@time_mix_w0=64 @time_mix_w1=64,64 @time_mix_w2=64,64 @time_mix_a0=64 @time_mix_a1=64,64 " +
			"@time_mix_a2=64,64 @time_mix_v0=64 @time_mix_v1=64,64 @time_mix_v2=64,64 @time_mix_g1=64,64 @time_mix_g2=64,64 " +
			"@time_mix_lerp_fused=64,1,1,6 @time_mix_k_k=64 @time_mix_k_a=64 @time_mix_r_k=64",
	},
	{
		"lfm2", "llama-simple", "block_count=2 shortconv.l_cache=3 attention.head_count_kv=0,2",
		"token_embd=32,288 token_embd_norm=32 @attn_norm=32 @shortconv.conv.weight=3,32 @shortconv.in_proj.weight=32,96 @shortconv.out_proj.weight=32,32 " +
			gated + strings.ReplaceAll(attention+gated+"@attn_q_norm=16 @attn_k_norm=16", "@", "blk.1."),
	},
	{
		"bert", "llama-embedding", "pooling_type=1",
		"token_embd=32,288 token_types=32,2 position_embd=32,256 token_embd_norm=32 token_embd_norm.bias=32 @attn_q=32,32 @attn_k=32,32 @attn_v=32,32 " +
			"@attn_output=32,32 @attn_output_norm=32 @attn_output_norm.bias=32 @ffn_up=32,32 @ffn_down=32,32 @layer_output_norm=32 @layer_output_norm.bias=32",
	},
	{
		"t5encoder", "llama-embedding", "pooling_type=1 attention.relative_buckets_count=32",
		"token_embd=32,288 enc.output_norm=32 enc.@attn_norm=32 enc.@attn_q=32,32 enc.@attn_k=32,32 enc.@attn_v=32,32 enc.@attn_o=32,32 " +
			"enc.@attn_rel_b=2,32 enc.@ffn_norm=32 enc.@ffn_up=32,32 enc.@ffn_down=32,32",
	},
}

// eachSetting calls use with the name and the numbers of each name=1,2 in text.
func eachSetting(t *testing.T, text string, use func(name string, numbers []int)) {
	for setting := range strings.FieldsSeq(text) {
		name, list, _ := strings.Cut(setting, "=")
		var numbers []int
		for digits := range strings.SplitSeq(list, ",") {
			n, err := strconv.Atoi(digits)
			require.NoError(t, err)
			numbers = append(numbers, n)
		}
		use(name, numbers)
	}
}

// tinyModel writes a model with random weights. It is 32 wide unless keys say otherwise.
func tinyModel(t *testing.T, architecture, keys, tensors string) string {
	path := filepath.Join(t.TempDir(), "tiny.gguf")
	require.NoError(t, llama.WriteRandom(path, llama.Shape{Width: 32, Vocabulary: 288}, ggml.TypeF32))
	var w gguf.Writer
	w.Metadata.Set("general.architecture", gguf.ValueOf(architecture))
	for key, v := range openGGUF(t, path).Metadata().All() {
		if strings.HasPrefix(key, "tokenizer.") {
			w.Metadata.Set(key, v)
		}
	}
	w.Metadata.Set("tokenizer.ggml.token_type_count", gguf.ValueOf[uint32](2))
	w.Metadata.Set(architecture+".attention.layer_norm_epsilon", gguf.ValueOf[float32](1e-5))
	w.Metadata.Set(architecture+".attention.layer_norm_rms_epsilon", gguf.ValueOf[float32](1e-5))
	eachSetting(t, "block_count=1 context_length=256 embedding_length=32 feed_forward_length=32 attention.head_count=2 "+keys, func(key string, n []int) {
		value := gguf.ValueOf(uint32(n[0]))
		if len(n) > 1 {
			value = gguf.ArrayOf([]int32{int32(n[0]), int32(n[1])})
		}
		w.Metadata.Set(architecture+"."+key, value)
	})
	rng := rand.New(rand.NewPCG(1, 1))
	eachSetting(t, tensors, func(name string, shape []int) {
		name, bare := strings.CutSuffix(strings.Replace(name, "@", "blk.0.", 1), ".")
		if !bare && !strings.HasSuffix(name, ".bias") && !strings.HasSuffix(name, ".weight") {
			name += ".weight"
		}
		values := make([]float32, gguf.TensorInfo{Shape: shape}.Nelements())
		for i := range values {
			values[i] = (rng.Float32() - 0.5) / 4
		}
		require.NoError(t, w.AddF32(name, shape, values))
	})
	require.NoError(t, w.WriteFile(path))
	return path
}

func typesIn(t *testing.T, path string) map[string]ggml.Type {
	types := map[string]ggml.Type{}
	for _, tensor := range openGGUF(t, path).Tensors() {
		types[tensor.Name] = tensor.Type
	}
	return types
}

// quantizedAsByLlamaCpp quantizes a model, and checks each tensor's type against llama-quantize's.
func quantizedAsByLlamaCpp(t *testing.T, model, typ string) string {
	theirs := filepath.Join(t.TempDir(), "theirs.gguf")
	llamatest.Run(t, "llama-quantize", "--pure", model, theirs, typ, "1")
	ours := quantized(t, model, "--type", typ)
	want, got := typesIn(t, theirs), typesIn(t, ours)
	assert.Len(t, got, len(want))
	for name := range want {
		assert.Equal(t, want[name].String(), got[name].String(), name)
	}
	return ours
}

func TestLlamaCppRunsEveryArchitectureOnceQuantized(t *testing.T) {
	for _, a := range architectures {
		t.Run(a.name, func(t *testing.T) {
			model := quantizedAsByLlamaCpp(t, tinyModel(t, a.name, a.keys, a.tensors), "q8_0")
			prompt := []string{"-n", "2", "hi"}
			if a.tool == "llama-embedding" {
				prompt = []string{"-p", "hi"}
			}
			output, _ := llamatest.Run(t, a.tool, append([]string{"-m", model}, prompt...)...)
			assert.NotContains(t, output, "nan") // llama-embedding may end before it has printed
		})
	}
}

// The names are the words of llama.cpp's library, which has a table of every architecture's tensors.
func TestEveryTensorThatLlamaCppKnowsGetsItsType(t *testing.T) {
	library, err := os.ReadFile(llamatest.File(t, "libllama.so"))
	require.NoError(t, err)
	isName := regexp.MustCompile(`^([a-z.]+\.%d\.[a-z0-9_.]+|[a-z_0-9]*(embd|proj|types|output)[a-z_]*)$`)
	names := strings.Fields("v.position_embd v.patch_embd v.sam.pos_embd v.sam.neck.0 v.sam.net_2 v.sam.blk.0.attn.rel_pos_h mm.patch_merger")
	for word := range strings.SplitSeq(string(library), "\x00") {
		if len(word) < 40 && isName.MatchString(word) {
			names = append(names, strings.Replace(word, "%d", "0", 1))
		}
	}
	slices.Sort(names)
	var tensors strings.Builder
	for _, name := range slices.Compact(names) {
		tensors.WriteString(name + ".weight=32,2 " + name + ".bias=32,2 " + name + ".=32,2 ")
	}
	require.Contains(t, names, "blk.0.time_mix_decay_w1")
	for _, typ := range []string{"q4_0", "f16"} {
		quantizedAsByLlamaCpp(t, tinyModel(t, "llama", "", tensors.String()), typ)
	}
}

func TestASplitModelIsQuantizedWhole(t *testing.T) {
	whole, prefix := tinyModel(t, "llama", "", ends+attention+gated), filepath.Join(t.TempDir(), "m")
	llamatest.Run(t, "llama-gguf-split", "--split-max-tensors", "5", whole, prefix)
	want, err := os.ReadFile(quantized(t, whole, "-t", "q8_0"))
	require.NoError(t, err)
	got, err := os.ReadFile(quantized(t, prefix+"-00001-of-00003.gguf", "-t", "q8_0"))
	require.NoError(t, err)
	assert.Equal(t, want, got)
}
