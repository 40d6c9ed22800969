package onnx

import (
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// Option is a setting for [Load].
type Option func(*settings) error

type settings struct{}

// engine runs a model's graph.
type engine interface {
	plain.Runner
	Free()
}

// interpreted is the engine that runs every node in Go.
type interpreted struct{ plain.Runner }

func (interpreted) Free() {}

func (m *Model) newEngine(graph *ir.Graph, opts []Option) (engine, error) {
	var s settings
	for _, opt := range opts {
		if opt == nil {
			return nil, fault.New(fault.ErrFreed, "an option is nil")
		}
		if err := opt(&s); err != nil {
			return nil, err
		}
	}
	runner, err := plain.Interpret(graph)
	return interpreted{runner}, err
}
