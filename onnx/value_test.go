package onnx_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/onnxcase"
	"github.com/ggml/ggml/onnx"
)

func TestAValueSharesNothingWithItsCaller(t *testing.T) {
	data, shape := []int32{1, 2}, []int{2, 1}
	v, err := onnx.NewValue(data, shape...)
	require.NoError(t, err)
	data[0], shape[0], v.Shape()[1], onnxcase.Elements[int32](v)[1] = 9, 9, 9, 9
	assert.Equal(t, "int32[2 1]", v.String())
	assert.Equal(t, []int32{1, 2}, onnxcase.Elements[int32](v))
}

func TestNewValueRefusesAShapeThatDoesNotFit(t *testing.T) {
	for _, shape := range [][]int{nil, {3}, {-1, -2}, {1<<63 - 1, 1<<63 - 1, 2}, append(slices.Repeat([]int{1}, 32), 2)} {
		_, err := onnx.NewValue([]float32{1, 2}, shape...)
		assert.ErrorIs(t, err, ggml.ErrShape, "%v", shape)
	}
}

func TestDataConverts(t *testing.T) {
	assert.Equal(t, []float64{1, 0}, onnxcase.Elements[float64](onnxcase.Vector(true, false)))
	assert.Equal(t, []bool{true, false, true}, onnxcase.Elements[bool](onnxcase.Vector(0.25, 0, math.NaN())))
	assert.Equal(t, []int{-1, 2}, onnxcase.Elements[int](onnxcase.Vector(-1.9, 2.9)))
	assert.Equal(t, []uint8{255, 1}, onnxcase.Elements[uint8](onnxcase.Vector(-1, 257)))
}

func TestHalvesRoundOnceToEven(t *testing.T) {
	for typ, step := range map[onnx.Type]float64{onnx.Float16: 1.0 / 1024, onnx.BFloat16: 1.0 / 128} {
		v, err := onnxcase.Vector(1+step/2, 1+step/2+1e-12, 1+3*step/2, -1e300, 1e-300).Convert(typ)
		require.NoError(t, err)
		assert.Equal(t, []float64{1, 1 + step, 1 + 2*step, math.Inf(-1), 0}, onnxcase.Elements[float64](v), typ)
	}
}

func TestEveryTypeIsReadAsAListAndWrittenRaw(t *testing.T) {
	path := filepath.Join(t.TempDir(), "value.pb")
	for _, typ := range []onnx.Type{
		onnx.Float32, onnx.Float64, onnx.Float16, onnx.BFloat16, onnx.Int8, onnx.Int16, onnx.Int32, onnx.Int64,
		onnx.Uint8, onnx.Uint16, onnx.Uint32, onnx.Uint64, onnx.Bool,
	} {
		for _, source := range []*onnx.Value{onnxcase.Value([]int{0, -3, 100}, 3, 1), onnxcase.Scalar(5), onnxcase.Value([]int{}, 2, 0)} {
			want, err := source.Convert(typ)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(path, onnxcase.Tensor(want), 0o600))
			for range 2 {
				got, err := onnx.ReadValue(path)
				require.NoError(t, err)
				assertValue(t, want, got)
				require.NoError(t, onnx.WriteValue(path, got))
			}
		}
	}
}
