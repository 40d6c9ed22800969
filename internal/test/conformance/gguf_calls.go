package conformance

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
)

func init() {
	register(map[string]handler{
		"gguf_load":         ggufLoad,
		"gguf_free":         direct((*gguf.File).Close),
		"gguf_tensor_names": getter((*gguf.File).TensorNames),
		"gguf_metadata": getter(func(f *gguf.File) object {
			list := object{}
			for key, v := range f.Metadata().All() {
				list = append(list, field{key, metadataAsInR(v)})
			}
			return list
		}),
		"gguf_tensor_info": getter(func(f *gguf.File, name string) (object, error) {
			t, err := f.TensorInfo(name)
			return object{{"name", t.Name}, {"shape", shapeAsInR(t)}, {"type", t.Type.String()}, {"size_bytes", t.Size}}, err
		}),
		"gguf_tensor_data": getter(func(f *gguf.File, name string) (object, error) {
			t, _ := f.TensorInfo(name) // TensorData fails for the same reason
			data, err := f.TensorData(name)
			return matrix(shapeAsInR(t), data), err
		}),
	})
	declare(Difference{
		Name:      "gguf-conversion",
		Functions: []string{"gguf_tensor_data"},
		Condition: "The tensor is BF16, F64 or of an integer type",
		Reason:    "It is converted to `float32`, where ggmlR fails.",
		expect:    expectConverted,
	}, Difference{
		Name:      "gguf-layout",
		Functions: []string{"gguf_load"},
		Condition: "The file has nested arrays, gaps between its tensors, or no padding after the last",
		Reason:    "It loads, since the format allows it and all its data is there.",
		expect:    expectLoaded,
	})
}

// expectConverted decodes the tensor from the bytes that the trace gave for its file.
func expectConverted(c *call) (any, bool) {
	f := arg[*gguf.File](c, "x")
	t, err := f.TensorInfo(arg[string](c, "name"))
	le := binary.LittleEndian
	decode := map[ggml.Type]func([]byte) float64{
		ggml.TypeBF16: func(b []byte) float64 { return float64(math.Float32frombits(uint32(le.Uint16(b)) << 16)) },
		ggml.TypeF64:  func(b []byte) float64 { return math.Float64frombits(le.Uint64(b)) },
		ggml.TypeI8:   func(b []byte) float64 { return float64(int8(b[0])) },
		ggml.TypeI16:  func(b []byte) float64 { return float64(int16(le.Uint16(b))) },
		ggml.TypeI32:  func(b []byte) float64 { return float64(int32(le.Uint32(b))) },
		ggml.TypeI64:  func(b []byte) float64 { return float64(int64(le.Uint64(b))) },
	}[t.Type]
	if !c.failedInR() || err != nil || f.Err() != nil || decode == nil {
		return nil, false
	}
	var values []any
	for element := range slices.Chunk(fileArgument(c.maker(f))[f.DataOffset()+t.Offset:][:t.Size], t.Type.Size()) {
		values = append(values, decode(element))
	}
	return object{{"dim", list(shapeAsInR(t))}, {"data", values}}, true
}

// expectLoaded expects the version and the counts that the file starts with.
func expectLoaded(c *call) (any, bool) {
	data := fileArgument(c)
	f, err := gguf.LoadBytes(data)
	if !c.failedInR() || err != nil || asGGMLWrites(f, len(data)) {
		return nil, false
	}
	le := binary.LittleEndian
	return property(func(got any) error {
		return c.matchFields(got.(object), object{
			{"version", float64(le.Uint32(data[4:]))}, {"n_tensors", float64(le.Uint64(data[8:]))}, {"n_kv", float64(le.Uint64(data[16:]))},
		})
	}), true
}

// asGGMLWrites reports whether f, of the given size, is laid out as ggml's reader demands.
func asGGMLWrites(f *gguf.File, size int) bool {
	for _, v := range f.Metadata().All() {
		if v.ElemType() == gguf.TypeArray {
			return false
		}
	}
	end := 0
	for _, t := range f.Tensors() {
		if t.Offset != end {
			return false
		}
		end += (t.Size + f.Alignment() - 1) / f.Alignment() * f.Alignment()
	}
	return end == 0 || f.DataOffset()+end <= size
}

// fileArgument returns the bytes of the file to load, or nil for one that does not exist.
func fileArgument(c *call) []byte {
	content, _ := member(arg[any](c, "path"), "file")
	if content == nil {
		return nil
	}
	data, err := hex.AppendDecode([]byte{}, []byte(as[string](c.replay, content)))
	mustWork(err)
	return data
}

func ggufLoad(c *call) (any, error) {
	dir, err := os.MkdirTemp("", "conformance")
	mustWork(err)
	c.atEnd(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "model.gguf")
	if data := fileArgument(c); data != nil {
		mustWork(os.WriteFile(path, data, 0o600))
	}
	f, err := gguf.Load(path)
	c.atEnd(func() { _ = f.Close() })
	return object{{"h", f}, {"version", f.Version()}, {"n_tensors", f.NTensors()}, {"n_kv", f.NKV()}}, err
}

// shapeAsInR drops the trailing ones of t's shape, and keeps at least one dimension.
func shapeAsInR(t gguf.TensorInfo) []int {
	shape := slices.Concat(t.Shape, []int{1})
	for len(shape) > 1 && shape[len(shape)-1] == 1 {
		shape = shape[:len(shape)-1]
	}
	return shape
}

// metadataAsInR describes, as ggmlR does, the arrays that it cannot return.
func metadataAsInR(v gguf.Value) any {
	switch elem := v.ElemType(); {
	case v.Type() != gguf.TypeArray, elem == gguf.TypeString, elem == gguf.TypeFloat32, elem == gguf.TypeInt32:
		return plainValue(v)
	default:
		return fmt.Sprintf("<array[%d] of %s>", v.Len(), strings.NewReplacer("uint", "u", "int", "i", "float", "f").Replace(elem.String()))
	}
}

// plainValue returns metadata as a string, bool, int, float64 or a list of those.
func plainValue(v gguf.Value) any {
	if text, err := gguf.As[string](v); err == nil {
		return text
	}
	if flag, err := gguf.As[bool](v); err == nil {
		return flag
	}
	if n, err := v.Int(); err == nil {
		return n
	}
	if x, err := v.Float(); err == nil {
		return x
	}
	list := make([]any, 0, v.Len())
	for elem := range v.Elems() {
		list = append(list, plainValue(elem))
	}
	return list
}
