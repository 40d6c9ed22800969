package onnx_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/onnxcase"
	"github.com/ggml/ggml/onnx"
)

func TestOneErrorListsAllThatIsUnsupported(t *testing.T) {
	branch := graph("", "r", node("RandomUniformLike", "c", "r", nil))
	m := model("x", "y", node("com.microsoft.FusedConv", "x", "a", nil), node("Cast", "a", "b", attributes{"to": 17}),
		node("Pad", "b x", "c", attributes{"mode": "spiral"}), node("Relu", "c", "d", attributes{"leak": 1}),
		node("If", "d", "y", attributes{"then_branch": branch, "else_branch": branch}))
	m.Inputs[0].Type = 8
	want := []string{
		"Cast for float8e4m3fn", `Pad with mode "spiral"`, "RandomUniformLike", "Relu with attribute leak", "com.microsoft.FusedConv", "tensors of string",
	}
	path := m.Write(t)
	_, err := onnx.Load(path)
	assert.ErrorIs(t, err, ggml.ErrUnsupported)
	assert.ErrorContains(t, err, strings.Join(want, ", "))
	summary, err := onnx.Inspect(path)
	require.NoError(t, err)
	assert.Equal(t, want, summary.Unsupported)

	for opset, text := range map[int]string{19: "Gelu before opset 20", 27: "opset 27"} {
		m := single("Gelu", "x", nil)
		m.Opset = opset
		_, err := onnx.LoadBytes(m.Encode())
		assert.ErrorIs(t, err, ggml.ErrUnsupported)
		assert.ErrorContains(t, err, text)
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	whole := linear().Encode()
	for n := range whole {
		_, err := onnx.LoadBytes(whole[:n])
		assert.ErrorIs(t, err, onnx.ErrFormat, "%d bytes", n)
	}
}

// holding is a model whose output is one initializer.
func holding(tensor onnxcase.Message) onnxcase.Model {
	m := model("", "w")
	m.Extra = m.Extra.Bytes(5, tensor.Text(8, "w"))
	return m
}

func TestMalformedModelsAreRefused(t *testing.T) {
	nested := graph("", "x")
	for range 70 {
		nested = graph("", "y", node("If", "x", "y", attributes{"then_branch": nested}))
	}
	recursive, doubling := single("my.F", "x", nil), single("my.F0", "x", nil)
	recursive.Functions = []onnxcase.Function{{Node: recursive.Nodes[0], Body: recursive.Nodes}}
	for i := range 40 {
		next, many := fmt.Sprint("my.F", i+1), strings.Repeat(" x", 200)
		doubling.Functions = append(doubling.Functions, onnxcase.Function{
			Node: node(fmt.Sprint("my.F", i), "x"+many, "y", nil), Body: nodes{node(next, "x"+many, "t", nil), node(next, "t"+many, "y", nil)},
		})
	}
	back := graph("", "y")
	for text, file := range map[string][]byte{
		"cycle through":              model("", "a", node("Neg", "b", "a", nil), node("Neg", "a", "b", nil)).Encode(),
		`cycle through "y"`:          single("If", "x", attributes{"then_branch": back, "else_branch": back}).Encode(),
		`nothing defines "q"`:        model("", "y", node("Neg", "q", "y", nil)).Encode(),
		`"x" is defined twice`:       model("x", "x", node("Neg", "x", "x", nil)).Encode(),
		"cannot have 1 inputs":       single("Add", "x", nil).Encode(),
		"axis is of the wrong kind":  single("Softmax", "x", attributes{"axis": "last"}).Encode(),
		"strides holds 0":            single("Conv", "x w", attributes{"strides": []int{0}}).Encode(),
		"nest deeper than the limit": onnxcase.Model{Opset: 21, Graph: nested}.Encode(),
		"functions call themselves":  recursive.Encode(),
		"with its functions inlined": doubling.Encode(),
		"and has only":               holding(onnxcase.Header(onnx.Float32, 1<<36)).Encode(),
		"takes 16 bytes, and has 3":  holding(onnxcase.Header(onnx.Float32, 4).Text(9, "abc")).Encode(),
		"and has 1 elements":         holding(onnxcase.Header(onnx.Int64, 2).Int(7, 1)).Encode(),
		"limit of 2^40":              holding(onnxcase.Header(onnx.Float32, 1<<32, 1<<32)).Encode(),
		"negative axis":              holding(onnxcase.Header(onnx.Float32, -1)).Encode(),
		"Git LFS pointer":            []byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
		"zip archive":                []byte("PK\x03\x04 and so on"),
		"web page":                   []byte("\n<!DOCTYPE html>"),
	} {
		_, err := onnx.LoadBytes(file)
		assert.ErrorIs(t, err, onnx.ErrFormat, text)
		assert.ErrorContains(t, err, text)
	}
	_, err := onnx.Load(t.TempDir())
	assert.ErrorContains(t, err, "not a regular file")
}

// external is a model whose output is two bytes of another file.
func external(location, offset string) onnxcase.Model {
	entry := func(key, value string) []byte { return onnxcase.Message{}.Text(1, key).Text(2, value) }
	return holding(onnxcase.Header(onnx.Uint8, 2).Int(14, 1).Bytes(13, entry("location", location)).Bytes(13, entry("offset", offset)))
}

func TestExternalDataStaysInTheModelsFolder(t *testing.T) {
	root := t.TempDir()
	at := func(name string) string { return filepath.Join(root, name) }
	require.NoError(t, errors.Join(
		os.MkdirAll(at("model/deep"), 0o700), os.Mkdir(at("snapshot"), 0o700),
		os.WriteFile(at("model/deep/data"), []byte{1, 2, 3}, 0o600), os.WriteFile(at("other"), []byte{4, 5, 6}, 0o600),
		os.Symlink("deep/data", at("model/near")), os.Symlink("../other", at("model/far")), os.Symlink("..", at("model/up")),
		os.Symlink("../model/m.onnx", at("snapshot/m.onnx")), os.Symlink("../model/deep/data", at("snapshot/near")),
	))
	t.Chdir(at("model"))
	for _, c := range []struct{ path, location, offset, refusal string }{
		{"m.onnx", "deep/data", "1", ""},
		{at("model/m.onnx"), "./near", "1", ""},
		{"../snapshot/m.onnx", "near", "1", ""},
		{"m.onnx", "../other", "0", "outside the model's folder"},
		{"m.onnx", at("other"), "0", "outside the model's folder"},
		{"m.onnx", "far", "0", "outside the model's folder"},
		{"m.onnx", "up/other", "0", "outside the model's folder"},
		{"m.onnx", "deep", "0", "not a regular file"},
		{"m.onnx", "lost", "0", "lost: no such file"},
		{"m.onnx", "near", "2", "cut short"},
		{"m.onnx", "near", "-1", "offset"},
	} {
		require.NoError(t, os.WriteFile("m.onnx", external(c.location, c.offset).Encode(), 0o600))
		m, err := onnx.Load(c.path)
		if c.refusal != "" {
			assert.ErrorContains(t, err, c.refusal, c.location)
			continue
		}
		require.NoError(t, err)
		out, err := m.Run(t.Context(), nil)
		require.NoError(t, err)
		assertValue(t, onnxcase.Vector[uint8](2, 3), out["w"])
		m.Free()
	}
	_, err := onnx.LoadBytes(external("near", "0").Encode())
	assert.ErrorContains(t, err, "must be loaded from a path")
}
