package main

import (
	"context"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/test/llamatest"
	"github.com/ggml/ggml/internal/test/testenv"
)

// onFiles runs a command line and returns all that it printed.
func onFiles(ctx context.Context, args ...string) (output string, status int) {
	var out strings.Builder
	status = run(ctx, args, &out, &out)
	return out.String(), status
}

// weightsFile writes F32 tensors of the given shapes, with values from value.
func weightsFile(t *testing.T, shapes map[string][]int, value func() float32) string {
	var w gguf.Writer
	for name, shape := range shapes {
		values := make([]float32, gguf.TensorInfo{Shape: shape}.Nelements())
		for i := range values {
			values[i] = value()
		}
		require.NoError(t, w.AddF32(name, shape, values))
	}
	path := filepath.Join(t.TempDir(), "in.gguf")
	require.NoError(t, w.WriteFile(path))
	return path
}

func openGGUF(t *testing.T, path string) *gguf.File {
	f, err := gguf.Load(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return f
}

func quantized(t *testing.T, in string, flags ...string) string {
	out := filepath.Join(t.TempDir(), "out.gguf")
	output, status := onFiles(t.Context(), append([]string{"quantize", in, out}, flags...)...)
	require.Zero(t, status, output)
	return out
}

func TestQuantizeMatchesLlamaQuantize(t *testing.T) {
	for _, typ := range []string{"Q4_0", "Q8_0"} {
		got := openGGUF(t, quantized(t, testenv.Shared(t, "data", "gguf", "stories260K.gguf"), "--type", typ))
		want := openGGUF(t, testenv.Shared(t, "data", "gguf", "stories260K-"+typ+".gguf"))
		for key, v := range want.Metadata().All() {
			ours, _ := got.Metadata().Lookup(key)
			assert.Equal(t, v, ours, key)
		}
		for _, name := range want.TensorNames() {
			theirs, _ := want.TensorBytes(name)
			ours, err := got.TensorBytes(name)
			require.NoError(t, err)
			if name != "output.weight" { // llama-quantize gives it more bits than asked for
				assert.Equal(t, theirs, ours, name)
			}
		}
	}
}

func TestQuantizedFileRunsInLlamaCpp(t *testing.T) {
	model := quantized(t, testenv.Shared(t, "data", "gguf", "stories260K.gguf"), "--type", "q4_0")
	text, _ := llamatest.Run(t, "llama-simple", "-m", model, "-n", "6", "Once upon a time")
	assert.Contains(t, text, "Once upon a time, there was a little")
}

func TestQuantizeTakesTheNearestTypeThatFits(t *testing.T) {
	in := weightsFile(t, map[string][]int{"w": {96, 8}}, rand.New(rand.NewPCG(1, 1)).Float32)
	// As llama-quantize does when it mixes types.
	for asked, want := range map[string]string{"q2_K": "q4_0", "q4_K": "q5_0", "q5_K": "q5_1", "q6_K": "q8_0", "iq4_xs": "iq4_nl", "q1_0": "q4_0"} {
		assert.Equal(t, want, openGGUF(t, quantized(t, in, "-t", asked)).Tensors()[0].Type.String(), asked)
	}
}

func TestQuantizeRefusesWhatATypeCannotHold(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(-1))
	for _, c := range []struct {
		shape  []int
		value  float32
		typ    string
		stored bool
	}{
		{[]int{32, 2}, nan, "f16", false}, {[]int{32, 2}, nan, "f32", false}, {[]int{32, 2}, inf, "bf16", false}, {[]int{32}, nan, "q8_0", false},
		{[]int{32, 2}, 65520, "f16", false}, {[]int{32, 2}, 65519, "f16", true}, {[]int{33, 2}, 1e5, "q8_0", false},
		{[]int{32, 2}, math.MaxFloat32, "bf16", false}, {[]int{32, 2}, 1e5, "bf16", true}, {[]int{32}, 1e5, "f16", true},
	} {
		in := weightsFile(t, map[string][]int{"w": c.shape}, func() float32 { return c.value })
		output, status := onFiles(t.Context(), "quantize", in, in, "-t", c.typ)
		assert.Equal(t, c.stored, status == 0, "%v: %s", c, output)
		assert.Equal(t, !c.stored, strings.Contains(output, `tensor "w": element 0`), "%v: %s", c, output)
	}
	quantized(t, weightsFile(t, map[string][]int{"mask": {32, 2}}, func() float32 { return inf }), "-t", "f16", "--keep", "mask")
}

func TestQuantizedCheckpointPredictsAndDoesNotResume(t *testing.T) {
	model := filepath.Join(t.TempDir(), "m.gguf")
	accuracy := finalAccuracy(t, succeed(t, "train", "--epochs", "2", "--out", model))
	small := quantized(t, model, "-t", "q8_0")
	assert.Len(t, openGGUF(t, small).TensorNames(), 4)
	assert.InDelta(t, accuracy, finalAccuracy(t, succeed(t, "predict", small)), 0.01)
	output, status := onFiles(t.Context(), "train", "--epochs", "3", "--resume", small)
	assert.Equal(t, 1, status)
	assert.Contains(t, output, "optimizer")
}

func TestQuantizeChoosesTypes(t *testing.T) {
	shapes := map[string][]int{"large": {64, 20000}, "stack": {32, 2, 3}, "odd": {33, 2}, "vector": {64}, "a_norm": {32, 2}, "empty": {32, 0}}
	path := weightsFile(t, shapes, rand.New(rand.NewPCG(1, 1)).Float32)
	in := openGGUF(t, path)
	output, status := onFiles(t.Context(), "quantize", path, path, "-t", "q8_0") // in place
	require.Zero(t, status, output)
	assert.Contains(t, output, "1 f16 (rows do not fit blocks of 32)")

	out := openGGUF(t, path)
	for name, typ := range map[string]string{"large": "q8_0", "stack": "q8_0", "odd": "f16", "vector": "f32", "a_norm": "f32", "empty": "f32"} {
		info, err := out.TensorInfo(name)
		require.NoError(t, err)
		assert.Equal(t, typ, info.Type.String(), name)
		want, _ := in.TensorData(name)
		got, _ := out.TensorData(name)
		worst := 0.0
		for i := range want {
			worst = max(worst, math.Abs(float64(got[i]-want[i])))
		}
		assert.Less(t, worst, 0.005, name)
	}
}

func TestQuantizeWithImportanceMatrix(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	in := weightsFile(t, map[string][]int{"w": {256, 16}}, rng.Float32)
	column := 0 // every eighth one matters
	imatrix := weightsFile(t, map[string][]int{"w.in_sum2": {256}, "w.counts": {1}}, func() float32 {
		column++
		return []float32{1000, 1, 1, 1, 1, 1, 1, 1}[column/2%8]
	})
	importance, _ := openGGUF(t, imatrix).TensorData("w.in_sum2")
	want, _ := openGGUF(t, in).TensorData("w")
	weightedError := func(flags ...string) (sum float32) {
		got, err := openGGUF(t, quantized(t, in, flags...)).TensorData("w")
		require.NoError(t, err)
		for i := range got {
			sum += importance[i%256] * (got[i] - want[i]) * (got[i] - want[i])
		}
		return sum
	}
	assert.Less(t, weightedError("-t", "q4_K", "--imatrix", imatrix), weightedError("-t", "q4_K")/1.5)
}

func TestQuantizeFailuresWriteNothing(t *testing.T) {
	good := weightsFile(t, map[string][]int{"w": {256, 2}}, func() float32 { return 1 })
	bad := weightsFile(t, map[string][]int{"w": {256, 2}}, func() float32 { return float32(math.NaN()) })
	other := weightsFile(t, map[string][]int{"w.in_sum2": {512}, "w.counts": {1}}, func() float32 { return 1 })
	dir := t.TempDir()
	out := filepath.Join(dir, "out.gguf")
	for cause, args := range map[string][]string{
		"usage: ggml quantize IN OUT": {good},
		"must be one of":              {good, out, "-t", "q9"},
		"--imatrix":                   {good, out, "-t", "iq2_xxs"},
		"another model":               {good, out, "-t", "q4_0", "--imatrix", other},
		"has no entry for":            {good, out, "-t", "q4_0", "--imatrix", good},
		"--keep":                      {good, out, "-t", "q4_0", "--keep", "("},
		`tensor "w"`:                  {bad, out, "-t", "q4_0"},
		"would replace --imatrix":     {good, other, "-t", "q4_0", "--imatrix", other},
		"not a shard's":               {good, filepath.Join(dir, "m-00002-of-00003.gguf"), "-t", "q4_0"},
		"open stream":                 {good, "/dev/stdout", "-t", "q4_0"},
		"no weights":                  {weightsFile(t, nil, nil), out, "-t", "q4_0"},
	} {
		output, status := onFiles(t.Context(), append([]string{"quantize"}, args...)...)
		assert.Equal(t, 1, status, cause)
		assert.Contains(t, output, cause)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, status := onFiles(cancelled, "quantize", good, out, "-t", "q4_0")
	assert.Equal(t, statusInterrupted, status)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestListGGUF(t *testing.T) {
	var w gguf.Writer
	w.Metadata.Set("a\tkey", gguf.ArrayOf([]string{"\x1b[2J"}))
	require.NoError(t, w.AddF32("new\nline", []int{256, 2}, make([]float32, 512)))
	path := filepath.Join(t.TempDir(), "in.gguf")
	require.NoError(t, w.WriteFile(path))
	output, status := onFiles(t.Context(), "gguf", path)
	assert.Zero(t, status)
	assert.Equal(t, `GGUF version 3, alignment 32
keys: 1, tensors: 1, elements: 512, data: 2.0 KiB

KEY     TYPE       VALUE
a\tkey  [1]string  ["\x1b[2J"]

TENSOR     TYPE  SHAPE    BYTES
new\nline  f32   [256 2]  2048
`, output)
}
