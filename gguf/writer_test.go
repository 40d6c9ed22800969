package gguf_test

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
)

func written(t *testing.T, w *gguf.Writer) []byte {
	var out bytes.Buffer
	_, err := w.WriteTo(&out)
	require.NoError(t, err)
	return out.Bytes()
}

func checkValues[T gguf.Scalar](t *testing.T, typ gguf.Type, a, b T) {
	var w gguf.Writer
	w.Metadata.Set("one", gguf.ValueOf(a))
	w.Metadata.Set("two", gguf.ArrayOf([]T{a, b}))
	w.Metadata.Set("none", gguf.ArrayOf([]T{}))
	want := file(0, 3, []any{"one", typ, a, "two", gguf.TypeArray, typ, 2, a, b, "none", gguf.TypeArray, typ, 0})
	assert.Equal(t, want, written(t, &w), typ)

	m := must(gguf.LoadBytes(want)).Metadata()
	assert.Equal(t, a, must(gguf.Get[T](m, "one")))
	assert.Equal(t, []T{a, b}, must(gguf.GetArray[T](m, "two")))
	assert.Empty(t, must(gguf.GetArray[T](m, "none")))
	_, err := gguf.Get[T](m, "two")
	assert.ErrorIs(t, err, ggml.ErrType)
	_, err = gguf.GetArray[T](m, "one")
	assert.ErrorIs(t, err, ggml.ErrType)
	_, err = gguf.Get[T](m, "absent")
	assert.ErrorIs(t, err, gguf.ErrNotFound)
}

// The type numbers are those of the format's specification.
func TestEveryValueType(t *testing.T) {
	checkValues[uint8](t, 0, 200, 1)
	checkValues[int8](t, 1, -5, 1)
	checkValues[uint16](t, 2, 40000, 1)
	checkValues[int16](t, 3, -300, 1)
	checkValues[uint32](t, 4, math.MaxUint32, 1)
	checkValues[int32](t, 5, -70000, 1)
	checkValues[float32](t, 6, 0.1, -2)
	checkValues(t, 7, true, false)
	checkValues(t, 8, "grün", "")
	checkValues[uint64](t, 10, math.MaxUint64, 1)
	checkValues[int64](t, 11, math.MinInt64, 1)
	checkValues(t, 12, 0.1, -2)
}

func TestMetadataKeepsOrder(t *testing.T) {
	var m gguf.Metadata
	for i, key := range []string{"c", "a", "b", "c"} {
		m.Set(key, gguf.ValueOf(int32(i)))
	}
	var seen []string
	for key, v := range m.All() {
		seen = append(seen, key+v.String())
		m.Delete(key)
	}
	assert.Equal(t, []string{"c3", "a1", "b2"}, seen)
	assert.Zero(t, m.Len())
}

func TestNumbersOfAnyWidth(t *testing.T) {
	assert.Equal(t, -5, must(gguf.ValueOf[int8](-5).Int()))
	assert.Equal(t, 251, must(gguf.ValueOf[uint8](251).Int()))
	assert.Equal(t, -70000.0, must(gguf.ValueOf[int32](-70000).Float()))
	assert.Equal(t, 0x1p63, must(gguf.ValueOf[uint64](1<<63).Float()))
	for _, v := range []gguf.Value{{}, gguf.ValueOf[uint64](1 << 63), gguf.ValueOf(1.0), gguf.ValueOf("1"), gguf.ValueOf(true)} {
		_, err := v.Int()
		assert.ErrorIs(t, err, ggml.ErrType, v)
	}
	_, err := gguf.As[uint8](gguf.Value{})
	assert.ErrorIs(t, err, ggml.ErrType)
}

func TestValueString(t *testing.T) {
	nested := must(gguf.NestedArrayOf(gguf.ArrayOf([]string{"a", "b"}), gguf.ArrayOf([]int8{1, 2, 3, 4, 5, 6, 7})))
	assert.Equal(t, `[["a", "b"], [1, 2, 3, 4, 5, 6, ...]]`, nested.String())
	assert.Equal(t, "[2]array", nested.TypeName())
	assert.Equal(t, "0.1", gguf.ValueOf[float32](0.1).String())
	assert.Equal(t, `"\x1b[2J\n"`, gguf.ValueOf("\x1b[2J\n").String())
	assert.Equal(t, `"`+strings.Repeat("é", 80)+`"...`, gguf.ValueOf(strings.Repeat("é", 81)).String())
}

func TestWriteTensors(t *testing.T) {
	c := newContext(t)
	large := make([]float32, 200_001) // several chunks
	for i := range large {
		large[i] = float32(i)
	}
	x := c.NewTensor1D(ggml.TypeF32, len(large))
	require.NoError(t, x.SetF32(large))

	var w gguf.Writer
	w.Metadata.Set("general.alignment", gguf.ValueOf[uint32](256))
	require.NoError(t, w.AddTensor("x", x))
	require.NoError(t, w.AddF32("y", []int{len(large)}, large))
	require.NoError(t, w.AddTensor("turned", c.Transpose(c.View2D(x, 3, 2, 12, 0))))
	f := must(gguf.LoadBytes(written(t, &w)))
	assert.Equal(t, large, must(f.TensorData("x")))
	assert.Equal(t, large, must(must(f.LoadTensor(c, "y")).GetF32()))
	assert.Equal(t, []float32{0, 3, 1, 4, 2, 5}, must(f.TensorData("turned")))
	assert.Equal(t, 800_256, must(f.TensorInfo("y")).Offset)
}

func TestWriterRefusals(t *testing.T) {
	var w gguf.Writer
	require.NoError(t, w.AddF32("x", []int{1}, []float32{1}))
	assert.ErrorContains(t, w.AddF32("x", []int{1}, []float32{1}), "twice")
	assert.ErrorIs(t, w.AddF32(strings.Repeat("n", 64), []int{1}, []float32{1}), gguf.ErrFormat)
	assert.ErrorIs(t, w.AddF32("y", []int{2}, []float32{1}), ggml.ErrShape)
	assert.ErrorIs(t, w.AddF32("y", []int{-1, -1}, []float32{1}), ggml.ErrShape)
	assert.ErrorIs(t, w.AddBytes("y", ggml.TypeQ4_0, []int{32}, make([]byte, 17)), ggml.ErrShape)
	assert.ErrorIs(t, w.AddBytes("y", 99, []int{1}, nil), ggml.ErrType)
	assert.Error(t, w.AddTensor("y", nil))
	assert.Error(t, (*gguf.Writer)(nil).AddF32("y", nil, []float32{1}))
}

func TestFailedWriteKeepsTheOldFile(t *testing.T) {
	unallocated := newContext(t, ggml.NoAlloc()).NewTensor1D(ggml.TypeF32, 4)
	for name, spoil := range map[string]func(*gguf.Writer){
		"empty key":   func(w *gguf.Writer) { w.Metadata.Set("", gguf.ValueOf(true)) },
		"zero value":  func(w *gguf.Writer) { w.Metadata.Set("k", gguf.Value{}) },
		"alignment":   func(w *gguf.Writer) { w.Metadata.Set("general.alignment", gguf.ValueOf[uint32](0)) },
		"unallocated": func(w *gguf.Writer) { require.NoError(t, w.AddTensor("x", unallocated)) },
		"short data": func(w *gguf.Writer) {
			require.NoError(t, w.AddFunc("x", ggml.TypeF32, []int{4}, func(io.Writer) error { return nil }))
		},
	} {
		path := saved(t, sample)
		var w gguf.Writer
		spoil(&w)
		assert.Error(t, w.WriteFile(path), name)
		assert.Equal(t, sample, must(os.ReadFile(path)), name)
		assert.Len(t, must(os.ReadDir(filepath.Dir(path))), 1, name)
	}
}

func TestReplaceAnOpenFile(t *testing.T) {
	path := saved(t, sample)
	old := load(t, path)
	var w gguf.Writer
	require.NoError(t, w.AddF32("w", []int{1}, []float32{9}))
	require.NoError(t, w.WriteFile(path))
	assert.Equal(t, []float32{1, 2, 3, 4, 5, 6}, must(old.TensorData("w")))
	assert.Equal(t, []float32{9}, must(load(t, path).TensorData("w")))
}
