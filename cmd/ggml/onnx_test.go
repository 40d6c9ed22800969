package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/test/onnxcase"
	"github.com/ggml/ggml/onnx"
)

// differenceModel gives a - b under two names that are alike as files.
func differenceModel(t *testing.T) string {
	matrix := onnx.Info{Name: "a", Type: onnx.Float32, Shape: []int{-1, 3}, Axes: []string{"batch", ""}}
	return onnxcase.Model{Opset: 20, Graph: onnxcase.Graph{
		Inputs:  []onnx.Info{matrix, {Name: "b", Type: onnx.Float32, Shape: []int{}}},
		Outputs: onnxcase.Names("../y:0 y/0"),
		Nodes:   []onnxcase.Node{{Op: "Sub", In: "a b", Out: "../y:0"}, {Op: "Shape", In: "a", Out: "y/0"}},
	}}.Write(t)
}

// numPyFile writes a file as numpy.save does.
func numPyFile(t *testing.T, dtype, fortran, shape string, data ...byte) string {
	header := fmt.Sprintf("%-117s\n", fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': %s, }", dtype, fortran, shape))
	path := filepath.Join(t.TempDir(), "value.npy")
	require.NoError(t, os.WriteFile(path, append([]byte("\x93NUMPY\x01\x00v\x00"+header), data...), 0o600))
	return path
}

func TestNumPyFilesAreReadAsNumPySavesThem(t *testing.T) {
	for _, c := range []struct {
		file, described string
		want            []float64
	}{
		{numPyFile(t, "|u1", "True", "(2, 3)", 1, 4, 2, 5, 3, 6), "uint8[2 3]", []float64{1, 2, 3, 4, 5, 6}},
		{numPyFile(t, ">i2", "False", "(1,)", 1, 2), "int16[1]", []float64{258}},
		{numPyFile(t, "<f2", "False", "()", 0, 0xbe), "float16[]", []float64{-1.5}},
		{numPyFile(t, "|b1", "False", "(2,)", 1, 0), "bool[2]", []float64{1, 0}},
		{numPyFile(t, "<f8", "False", "(2, 0, 3)"), "float64[2 0 3]", []float64{}},
	} {
		v, err := readValue(c.file)
		require.NoError(t, err)
		assert.Equal(t, c.described, v.String())
		require.NoError(t, writeNumPy(c.file, v))
		again, err := readValue(c.file)
		require.NoError(t, err)
		assert.Equal(t, v.Shape(), again.Shape())
		assert.Equal(t, c.want, onnxcase.Elements[float64](again))
	}
	for text, file := range map[string]string{
		"cut short":         numPyFile(t, "<f4", "False", "(2,)", 0, 0, 0, 0),
		"out of memory":     numPyFile(t, "<f4", "False", "(1000000, 1000000, 1000000)"),
		"header is damaged": numPyFile(t, "<f4", "False", ""),
		"it holds '<U3'":    numPyFile(t, "<U3", "False", "(0,)"),
	} {
		_, err := readValue(file)
		assert.ErrorContains(t, err, text)
	}
}

func TestONNXInfoDescribesAnUnsupportedModel(t *testing.T) {
	path := onnxcase.Model{Opset: 20, Graph: onnxcase.Graph{
		Inputs: onnxcase.Names("x"), Outputs: onnxcase.Names("y"), Nodes: []onnxcase.Node{{Op: "ai.onnx.ml.Scaler", In: "x", Out: "y"}},
	}}.Write(t)
	assert.Contains(t, succeed(t, "onnx", "info", path), "Unsupported  ai.onnx.ml.Scaler")
}

func TestONNXRunSavesEachOutputInItsFolder(t *testing.T) {
	model, dir := differenceModel(t), t.TempDir()
	a, b := filepath.Join(dir, "a.npy"), filepath.Join(dir, "y_0.pb")
	require.NoError(t, writeNumPy(a, onnxcase.Value([]float32{1, 2, 3}, 1, 3)))
	require.NoError(t, onnx.WriteValue(b, onnxcase.Scalar[float32](0.5)))
	for format := range valueWriters {
		folder := filepath.Join(dir, format)
		assert.Contains(t, succeed(t, "onnx", "run", model, "b="+b, a, "-o", folder, "--format", format), "../y:0 float32[1 3]: 0.5 1.5 2.5")
		for name, want := range map[string][]float64{"y_0.": {0.5, 1.5, 2.5}, "y_0_2.": {1, 3}} {
			v, err := readValue(filepath.Join(folder, name+format))
			require.NoError(t, err)
			assert.Equal(t, want, onnxcase.Elements[float64](v))
		}
	}
	for text, args := range map[string][]string{
		`input "b" is missing`:     {"run", model, a},
		`input "a" is float32[]`:   {"run", model, b, b},
		`no input "c"`:             {"run", model, "c=" + a},
		"given twice":              {"run", model, "a=" + a, "a=" + a},
		"no input left":            {"run", model, a, b, b},
		"would replace an input":   {"run", model, a, b, "-o", dir, "--format", "pb"},
		"--format is npy or pb":    {"run", model, "--format", "csv"},
		"--weights must be one of": {"run", model, "--weights", "tiny"},
		"it is a NumPy file":       {"info", a},
		"usage: ggml onnx bench":   {"bench"},
		"fits no axis":             {"bench", model, "--axis", "steps=3"},
		`"three" is not a length`:  {"bench", model, "--shape", "a=2,three"},
		"must be float32[batch 3]": {"bench", model, "--shape", "a=2x4"},
	} {
		output, status := onFiles(t.Context(), append([]string{"onnx"}, args...)...)
		assert.Equal(t, 1, status, text)
		assert.Contains(t, output, text)
	}
}

func TestONNXBenchMakesUpInputs(t *testing.T) {
	for _, flags := range [][]string{{"--axis", "batch=5"}, {"--shape", "a=5x3", "--threads", "1"}} {
		output := strings.Join(succeed(t, append([]string{"onnx", "bench", differenceModel(t), "--time", "1ms"}, flags...)...), "\n")
		assert.Regexp(t, `(?s)a float32\[5 3\].*Later runs +[\d.]+ ms.*%.* Sub`, output)
	}
}
