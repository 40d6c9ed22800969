package main

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"path/filepath"

	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/onnxcase"
	"github.com/ggml/ggml/onnx"
)

//go:embed peer_onnxruntime.py
var onnxRuntimeProgram string

// An onnxModel is a folder that onnx_models.py wrote, and a way to run it.
type onnxModel struct {
	folder, title string
	weights       ggml.Type
	tokens        int // how many runs follow each other, each on the cache that the last one gave
}

func onnxCases() (list []benchCase) {
	for _, m := range []onnxModel{
		{"minilm", "MiniLM-L6, 128 tokens", ggml.TypeF32, 1},
		{"minilm", "MiniLM-L6 in Q8_0, against F32", ggml.TypeQ8_0, 1},
		{"resnet18", "ResNet-18", ggml.TypeF32, 1},
		{"resnet50", "ResNet-50", ggml.TypeF32, 1},
		{"mobilenet_v3_large", "MobileNetV3-Large", ggml.TypeF32, 1},
		{"llama", "Llama 125M, 32 tokens on a growing cache", ggml.TypeF32, 32},
	} {
		c := benchCase{
			name: fmt.Sprintf("onnx/%s/%v", m.folder, m.weights), title: "ONNX " + m.title, peers: []string{onnxRuntime},
			setup: m.setup, data: func(in inputs) string { return in.onnx }, tolerance: exact, showPeak: true,
		}
		if m.weights.IsQuantized() {
			c.tolerance = quantized
		}
		single := c
		single.name, single.title, single.oneThread, single.showPeak = c.name+"/1", c.title+", one thread", true, false
		list = append(list, c, single)
	}
	return list
}

// load returns a function that runs the model, and returns its first output.
func (m onnxModel) load(on rig, weights ggml.Type) (run func() (*onnx.Value, error), free func(), err error) {
	folder := filepath.Join(on.onnx, m.folder)
	model, err := onnx.Load(filepath.Join(folder, "model.onnx"), onnx.Device("cpu"), onnx.Threads(on.threads), onnx.Weights(weights))
	if err != nil {
		return nil, nil, err
	}
	takes, gives := model.Inputs(), model.Outputs()
	first, err := onnxcase.Read(folder, "input", takes)
	return func() (*onnx.Value, error) {
		inputs := maps.Clone(first)
		for token := 1; ; token++ {
			outputs, err := model.Run(context.Background(), inputs)
			if err != nil || token == m.tokens {
				return outputs[gives[0].Name], err
			}
			for i := 1; i < len(gives); i++ {
				inputs[takes[i].Name] = outputs[gives[i].Name]
			}
		}
	}, model.Free, err
}

func (m onnxModel) setup(on rig) (w workload, err error) {
	var exact []float64
	if m.weights != ggml.TypeF32 {
		if exact, err = m.resultInF32(on); err != nil {
			return w, err
		}
	}
	run, _, err := m.load(on, m.weights)
	var output *onnx.Value
	var result []float64
	w.run = func() (err error) {
		output, err = run()
		return err
	}
	w.check = func() (_ float64, err error) {
		result, err = onnx.Data[float64](output)
		return floats.Norm(result, 2), err
	}
	if exact != nil {
		w.note = func() string {
			return fmt.Sprintf("cosine %.5f", floats.Dot(result, exact)/floats.Norm(result, 2)/floats.Norm(exact, 2))
		}
	}
	return w, err
}

func (m onnxModel) resultInF32(on rig) ([]float64, error) {
	run, free, err := m.load(on, ggml.TypeF32)
	if err != nil {
		return nil, err
	}
	defer free()
	output, err := run()
	if err != nil {
		return nil, err
	}
	return onnx.Data[float64](output)
}
