package onnx

import (
	"maps"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/engine"
)

// Option is a setting for [Load].
type Option func(*settings)

type settings struct {
	engine.Settings
	shapes map[string][]int
}

// Device chooses where the model runs: "auto", the default, for the best device
// there is; "cpu"; or a name that "ggml info" lists.
func Device(name string) Option { return func(s *settings) { s.Device = name } }

// Threads fixes how many threads each run uses on the CPU, from 1 to 512. The
// default is [ggml.GetNThreads]. A service with many runs at once does best with 1.
func Threads(n int) Option { return func(s *settings) { s.Threads = &n } }

// Weights converts the large matrices of products and embeddings to a smaller
// type as the model loads, such as [ggml.TypeF16] or [ggml.TypeQ8_0]. A matrix
// whose rows are not whole blocks of that type keeps its own. So does one of an
// int8 model, unless its zero point is 0 and its products are scaled.
func Weights(t ggml.Type) Option { return func(s *settings) { s.Weights = &t } }

// InputShapes fixes dynamic axes of the named inputs, as input_shapes does in
// ggmlR's onnx_load, so that Run refuses other shapes. An axis of -1 stays as it
// is declared. No model needs this: each shape is planned when it first comes.
func InputShapes(shapes map[string][]int) Option {
	return func(s *settings) { maps.Copy(s.shapes, shapes) }
}

func settingsOf(opts []Option) (settings, error) {
	s := settings{Settings: engine.Settings{Device: "auto"}, shapes: map[string][]int{}}
	for _, opt := range opts {
		if opt == nil {
			return s, fault.Invalid(fault.ErrFreed, "an option is nil")
		}
		opt(&s)
	}
	return s, nil
}

// fixShapes narrows the declarations of the inputs to the shapes of [InputShapes].
func (s settings) fixShapes(inputs []Info) error {
	for _, name := range slices.Sorted(maps.Keys(s.shapes)) {
		i := slices.IndexFunc(inputs, func(info Info) bool { return info.Name == name })
		if i < 0 {
			return fault.New(fault.ErrShape, "InputShapes names %q, which is no input of the model", name)
		}
		info, shape := &inputs[i], append([]int{}, s.shapes[name]...)
		for axis, n := range shape {
			if n == -1 && len(info.Shape) == len(shape) {
				shape[axis] = info.Shape[axis]
			}
		}
		if !info.fits(shape) || slices.ContainsFunc(shape, func(n int) bool { return n < -1 }) {
			return fault.New(fault.ErrShape, "InputShapes gives %q the shape %v, and it must be %s", name, s.shapes[name], info.declaration())
		}
		if info.Shape == nil {
			info.Axes = make([]string, len(shape))
		}
		info.Shape = shape
	}
	return nil
}
