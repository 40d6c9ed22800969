// Package onnxcase runs a folder in the layout of ONNX's backend tests: a
// model.onnx, and input_I.pb and output_I.pb in each test_data_set_N.
package onnxcase

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/ggml/ggml/onnx"
)

// Tolerance returns an error unless the floats of an output are close enough.
// Where want is not finite, got has been found equal, and both have been zeroed.
type Tolerance func(got, want []float64, t onnx.Type) error

// Each is ONNX's own tolerance, which holds each element to a relative error.
func Each(relative float64) Tolerance {
	return func(got, want []float64, t onnx.Type) error {
		allowed := relative
		if t == onnx.BFloat16 {
			allowed = 1.0 / 64
		}
		for i, w := range want {
			if !(math.Abs(got[i]-w) <= 1e-7+allowed*math.Abs(w)) {
				return fmt.Errorf("element %d is %.5g, want %.5g", i, got[i], w)
			}
		}
		return nil
	}
}

// Largest holds the largest error to a share of the output's scale.
func Largest(share float64) Tolerance {
	return func(got, want []float64, _ onnx.Type) error {
		return within("largest error", floats.Distance(got, want, math.Inf(1)), share, want)
	}
}

// RMS holds the root of the mean squared error to a share of the output's scale.
func RMS(share float64) Tolerance {
	return func(got, want []float64, _ onnx.Type) error {
		return within("RMS error", floats.Distance(got, want, 2)/math.Sqrt(float64(max(len(want), 1))), share, want)
	}
}

func within(what string, distance, share float64, want []float64) error {
	if scale := floats.Norm(want, math.Inf(1)) + 0.01; !(distance <= share*scale) {
		return fmt.Errorf("the %s is %.2g of the scale, and may be %g", what, distance/scale, share)
	}
	return nil
}

// ForModel returns the tolerance for a whole network, by the precision in which it computes.
func ForModel(s onnx.Summary) Tolerance {
	switch {
	case s.Operators["QuantizeLinear"]+s.Operators["DynamicQuantizeLinear"] > 0:
		return RMS(5e-2)
	case slices.ContainsFunc(s.Outputs, func(output onnx.Info) bool { return output.Type == onnx.Float16 }):
		return Largest(1e-2)
	}
	return Largest(2e-4)
}

// Check loads the model in dir and runs each data set. A nil tolerance is that of [ForModel].
func Check(dir string, tolerance Tolerance, opts ...onnx.Option) error {
	model, err := onnx.Load(filepath.Join(dir, "model.onnx"), opts...)
	if err != nil {
		return err
	}
	defer model.Free()
	if tolerance == nil {
		tolerance = ForModel(model.Summary())
	}
	sets, err := fs.Glob(os.DirFS(dir), "test_data_set_*")
	if len(sets) == 0 {
		return errors.Join(err, fmt.Errorf("%s has no data set", dir))
	}
	for _, set := range sets {
		if err := checkSet(model, filepath.Join(dir, set), tolerance); err != nil {
			return fmt.Errorf("%s: %w", set, err)
		}
	}
	return nil
}

// Read returns a data set's values of one kind, "input" or "output", by name.
func Read(set, kind string, infos []onnx.Info) (map[string]*onnx.Value, error) {
	values := map[string]*onnx.Value{}
	for i, info := range infos {
		v, err := onnx.ReadValue(filepath.Join(set, fmt.Sprintf("%s_%d.pb", kind, i)))
		if err != nil {
			return nil, err
		}
		values[info.Name] = v
	}
	return values, nil
}

func checkSet(model *onnx.Model, set string, tolerance Tolerance) error {
	inputs, err := Read(set, "input", model.Inputs())
	if err != nil {
		return err
	}
	want, err := Read(set, "output", model.Outputs())
	if err != nil {
		return err
	}
	got, err := model.Run(context.Background(), inputs)
	if err != nil {
		return err
	}
	for _, output := range model.Outputs() {
		if err := Compare(got[output.Name], want[output.Name], tolerance); err != nil {
			return fmt.Errorf("output %q: %w", output.Name, err)
		}
	}
	return nil
}

// Compare returns an error unless two values have one type and shape, and equal integers or close floats.
func Compare(got, want *onnx.Value, tolerance Tolerance) error {
	switch t := want.Type(); {
	case got.Type() != t || !slices.Equal(got.Shape(), want.Shape()):
		return fmt.Errorf("it is %v, want %v", got, want)
	case t != onnx.Float32 && t != onnx.Float64 && t != onnx.Float16 && t != onnx.BFloat16:
		g, w, err := both[int64](got, want)
		for i := range w {
			if g[i] != w[i] {
				return fmt.Errorf("element %d is %d, want %d", i, g[i], w[i])
			}
		}
		return err
	}
	g, w, err := both[float64](got, want)
	if err != nil {
		return err
	}
	for i := range w {
		if math.IsNaN(w[i]) && math.IsNaN(g[i]) || math.IsInf(w[i], 0) && g[i] == w[i] {
			g[i], w[i] = 0, 0
		} else if difference := g[i] - w[i]; math.IsNaN(difference) || math.IsInf(difference, 0) {
			return fmt.Errorf("element %d is %g, want %g", i, g[i], w[i])
		}
	}
	return tolerance(g, w, want.Type())
}

func both[T onnx.Element](got, want *onnx.Value) (g, w []T, err error) {
	if g, err = onnx.Data[T](got); err == nil {
		w, err = onnx.Data[T](want)
	}
	return g, w, err
}
