package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/test/onnxcase"
	"github.com/ggml/ggml/onnx"
)

func TestService(t *testing.T) {
	model, err := onnx.LoadBytes(onnxcase.Model{Opset: 20, Graph: onnxcase.Graph{
		Inputs:  []onnx.Info{{Name: "i", Type: onnx.Int64, Shape: []int{-1}}, {Name: "table", Type: onnx.Uint8, Shape: []int{3}}},
		Outputs: onnxcase.Names("y"),
		Nodes:   []onnxcase.Node{{Op: "Gather", In: "table i", Out: "y"}},
	}}.Encode())
	require.NoError(t, err)
	defer model.Free()
	ask := func(method, path, body string) (int, string) {
		reply := httptest.NewRecorder()
		newService(model).ServeHTTP(reply, httptest.NewRequest(method, path, strings.NewReader(body)))
		return reply.Code, reply.Body.String()
	}

	_, summary := ask(http.MethodGet, "/model", "")
	assert.Contains(t, summary, "table uint8[3]")
	for _, c := range []struct {
		index  string
		status int
		reply  string
	}{
		{`{"shape": [2], "data": [2, 0]}`, http.StatusOK, `{"y":{"shape":[2],"data":[255,7]}}`},
		{`{"shape": [1], "data": [3]}`, http.StatusBadRequest, "index out of range"},
		{`{"shape": [1, 1], "data": [0]}`, http.StatusBadRequest, `input "i" is int64[1 1], and must be int64[?]`},
		{`{"shape": [1], "data": [0.5]}`, http.StatusBadRequest, `input "i": its data`},
		{`{"shape": [9], "data": [0]}`, http.StatusBadRequest, "cannot have the shape [9]"},
		{`[`, http.StatusBadRequest, "invalid character"},
	} {
		status, reply := ask(http.MethodPost, "/run", `{"table": {"shape": [3], "data": [7, 8, 255]}, "i": `+c.index+`}`)
		assert.Equal(t, c.status, status, c.index)
		assert.Contains(t, reply, c.reply)
	}
}
