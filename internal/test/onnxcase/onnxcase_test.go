package onnxcase

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ggml/ggml/onnx"
)

func TestCompareFindsEachKindOfDifference(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for _, tolerance := range []Tolerance{Each(1e-3), Largest(1e-3), RMS(1e-3)} {
		assert.NoError(t, Compare(Vector(1.0005, nan, inf), Vector(1, nan, inf), tolerance))
		for _, pair := range [][2]*onnx.Value{
			{Vector(1.01, inf), Vector(1, inf)},
			{Vector(nan), Vector(1.0)},
			{Vector(1.0), Vector(nan)},
			{Vector(-inf), Vector(inf)},
			{Vector[float32](1), Vector(1.0)},
			{Scalar(1.0), Vector(1.0)},
			{Vector(1 << 60), Vector(1<<60 + 1)},
		} {
			assert.Error(t, Compare(pair[0], pair[1], tolerance), "%v", pair)
		}
	}
}
