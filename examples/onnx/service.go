package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/onnx"
)

const (
	maxRequestBytes = 64 << 20
	maxRunTime      = time.Minute
)

// tensor is a value in JSON. Its elements are a flat list, in row-major order.
type tensor struct {
	Shape []int           `json:"shape"`
	Data  json.RawMessage `json:"data"`
}

func newService(model *onnx.Model) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /model", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprint(w, model.Summary())
	})
	mux.HandleFunc("POST /run", func(w http.ResponseWriter, r *http.Request) {
		inputs, err := readInputs(r.Body, model.Inputs())
		if err != nil {
			http.Error(w, err.Error(), statusOf(err, http.StatusBadRequest))
			return
		}
		reply, err := run(r.Context(), model, inputs)
		if err != nil {
			http.Error(w, err.Error(), statusOf(err, http.StatusInternalServerError))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(reply) // if this fails, the client has gone
	})
	return http.MaxBytesHandler(mux, maxRequestBytes)
}

func statusOf(err error, otherwise int) int {
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, ggml.ErrShape), errors.Is(err, ggml.ErrType), errors.Is(err, ggml.ErrIndex):
		return http.StatusBadRequest
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, ggml.ErrNoMemory):
		return http.StatusServiceUnavailable
	}
	return otherwise
}

// readInputs gives each tensor of a request the type that the model declares for it.
func readInputs(body io.Reader, declared []onnx.Info) (map[string]*onnx.Value, error) {
	var request map[string]tensor
	if err := json.NewDecoder(body).Decode(&request); err != nil {
		return nil, err
	}
	types := map[string]onnx.Type{}
	for _, input := range declared {
		types[input.Name] = input.Type
	}
	inputs := map[string]*onnx.Value{}
	for name, t := range request {
		v, err := codecOf(types[name]).decode(t)
		if err != nil {
			return nil, fmt.Errorf("input %q: %w", name, err)
		}
		inputs[name] = v
	}
	return inputs, nil
}

func run(ctx context.Context, model *onnx.Model, inputs map[string]*onnx.Value) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, maxRunTime)
	defer cancel()
	outputs, err := model.Run(ctx, inputs)
	if err != nil {
		return nil, err
	}
	reply := map[string]tensor{}
	for name, v := range outputs {
		if reply[name], err = codecOf(v.Type()).encode(v); err != nil {
			return nil, fmt.Errorf("output %q: %w", name, err)
		}
	}
	return json.Marshal(reply)
}

// codec moves values of one type to and from JSON.
type codec interface {
	decode(tensor) (*onnx.Value, error)
	encode(*onnx.Value) (tensor, error)
}

// octet is a uint8 that encoding/json writes as a number, where it would write a []uint8 as base64.
type octet uint8

func (b octet) MarshalJSON() ([]byte, error) { return json.Marshal(uint8(b)) }

var codecs = map[onnx.Type]codec{
	onnx.Float64: list[float64]{}, onnx.Bool: list[bool]{},
	onnx.Int8: list[int8]{}, onnx.Int16: list[int16]{}, onnx.Int32: list[int32]{}, onnx.Int64: list[int64]{},
	onnx.Uint8: list[octet]{}, onnx.Uint16: list[uint16]{}, onnx.Uint32: list[uint32]{}, onnx.Uint64: list[uint64]{},
}

func codecOf(t onnx.Type) codec {
	if c, ok := codecs[t]; ok {
		return c
	}
	return list[float32]{} // which also serves for 16-bit floats
}

type list[T onnx.Element] struct{}

func (list[T]) decode(t tensor) (*onnx.Value, error) {
	var data []T
	if err := json.Unmarshal(t.Data, &data); err != nil {
		return nil, fmt.Errorf("its data: %w", err)
	}
	return onnx.NewValue(data, t.Shape...)
}

func (list[T]) encode(v *onnx.Value) (tensor, error) {
	data, err := onnx.Data[T](v)
	if err != nil {
		return tensor{}, err
	}
	text, err := json.Marshal(data)
	return tensor{v.Shape(), text}, err
}
