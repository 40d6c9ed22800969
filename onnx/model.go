package onnx

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/terminal"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/engine"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// ErrFormat means that a file is damaged, is not ONNX, or is past one of the limits.
var ErrFormat = proto.ErrFormat

// Model is a loaded model. Its methods are safe for concurrent use.
type Model struct {
	summary Summary

	mu      sync.Mutex
	engine  *engine.Engine // nil once the model is freed
	running sync.WaitGroup
}

// Load reads the model at path, with any external data in its folder, and makes
// it ready to run. If the model needs operators or types that are not
// supported, the error lists them all.
func Load(path string, opts ...Option) (*Model, error) {
	m, err := load(func() (*proto.Model, error) { return proto.ReadModel(path) }, opts)
	if err != nil {
		return nil, failed("Load "+path, err)
	}
	return m, nil
}

// LoadBytes is [Load] for a model in memory, such as an embedded one. The model
// cannot have external data, and keeps no reference to data.
func LoadBytes(data []byte, opts ...Option) (*Model, error) {
	m, err := load(func() (*proto.Model, error) { return proto.ParseModel(data) }, opts)
	if err != nil {
		return nil, failed("LoadBytes", err)
	}
	return m, nil
}

func load(read func() (*proto.Model, error), opts []Option) (*Model, error) {
	s, err := settingsOf(opts)
	if err != nil {
		return nil, err
	}
	graph, summary, err := inspect(read)
	if err != nil {
		return nil, err
	}
	if len(summary.Unsupported) > 0 {
		return nil, fault.New(fault.ErrUnsupported, "the model needs %s", terminal.Name(strings.Join(summary.Unsupported, ", ")))
	}
	if err := s.fixShapes(summary.Inputs); err != nil {
		return nil, err
	}
	m := &Model{summary: summary}
	if m.engine, err = engine.New(graph, s.Settings); err != nil {
		return nil, err
	}
	return m, nil
}

// Inputs describes what [Model.Run] takes, in the graph's order. Inputs that have an initializer are weights, and not among them.
func (m *Model) Inputs() []Info {
	if m == nil {
		return nil
	}
	return cloneInfos(m.summary.Inputs)
}

// Outputs describes what [Model.Run] returns, in the graph's order.
func (m *Model) Outputs() []Info {
	if m == nil {
		return nil
	}
	return cloneInfos(m.summary.Outputs)
}

// Run computes every output from a value for each input. Each must have the
// declared type and shape, except that float32 also serves for a 16-bit float,
// which Go lacks. If ctx ends first, Run stops and returns its error.
func (m *Model) Run(ctx context.Context, inputs map[string]*Value) (map[string]*Value, error) {
	results, err := runWith(ctx, m, inputs, (*engine.Engine).Run)
	if err != nil {
		return nil, failed("Run", err)
	}
	outputs := make(map[string]*Value, len(results))
	for i, a := range results {
		name := m.summary.Outputs[i].Name
		if a.Type() == array.Sequence {
			return nil, failed("Run", fault.New(fault.ErrUnsupported, "output %q is a sequence", name))
		}
		outputs[name] = &Value{a}
	}
	return outputs, nil
}

// runWith checks the arguments of a run, and hands them to a method of the engine.
func runWith[R any](ctx context.Context, m *Model, inputs map[string]*Value,
	method func(*engine.Engine, context.Context, []*array.Array) (R, error),
) (none R, err error) {
	e, err := m.acquire()
	if err != nil {
		return none, err
	}
	defer m.running.Done()
	if ctx == nil {
		return none, fault.Invalid(fault.ErrFreed, "the context is nil")
	}
	if err := ctx.Err(); err != nil {
		return none, err
	}
	operands, err := m.operands(inputs)
	if err != nil {
		return none, err
	}
	return method(e, ctx, operands)
}

// acquire returns the engine, which stays until the caller has called m.running.Done.
func (m *Model) acquire() (*engine.Engine, error) {
	if m == nil {
		return nil, fault.Invalid(fault.ErrFreed, "the model is nil")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.engine == nil {
		return nil, fault.New(fault.ErrFreed, "the model")
	}
	m.running.Add(1)
	return m.engine, nil
}

// operands checks the inputs, and puts them in the graph's order.
func (m *Model) operands(inputs map[string]*Value) ([]*array.Array, error) {
	declared := m.summary.Inputs
	operands := make([]*array.Array, len(declared))
	var problems []error
	found := 0
	for i, info := range declared {
		v, ok := inputs[info.Name]
		if ok {
			found++
		}
		var err error
		if operands[i], err = info.accept(v); err != nil {
			problems = append(problems, err)
		}
	}
	if found < len(inputs) {
		names := each(declared, func(info Info) string { return info.Name })
		for _, name := range slices.Sorted(maps.Keys(inputs)) {
			if !slices.Contains(names, name) {
				problems = append(problems, fault.New(fault.ErrShape, "the model has no input %q, only %q", name, names))
			}
		}
	}
	return operands, errors.Join(problems...)
}

// Free waits for the runs in progress, and releases the model's memory. Later
// runs return an error, and the values that earlier ones returned stay valid.
func (m *Model) Free() {
	if m == nil {
		return
	}
	m.mu.Lock()
	e := m.engine
	m.engine = nil
	m.mu.Unlock()
	if m.running.Wait(); e != nil {
		e.Free()
	}
}
