package conformance

import (
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"

	"github.com/ggml/ggml/gguf"
)

func init() {
	register(map[string]handler{
		"gguf_load":         ggufLoad,
		"gguf_free":         direct((*gguf.File).Close),
		"gguf_tensor_names": direct((*gguf.File).TensorNames),
		"gguf_metadata": func(c *call) (any, error) {
			list := object{}
			for key, v := range arg[*gguf.File](c, "x").Metadata().All() {
				list = append(list, field{key, plainValue(v)})
			}
			return list, nil
		},
		"gguf_tensor_info": func(c *call) (any, error) {
			t, err := arg[*gguf.File](c, "x").TensorInfo(arg[string](c, "name"))
			return object{{"name", t.Name}, {"shape", shapeAsInR(t)}, {"type", t.Type.String()}, {"size_bytes", t.Size}}, err
		},
		"gguf_tensor_data": func(c *call) (any, error) {
			f, name := arg[*gguf.File](c, "x"), arg[string](c, "name")
			t, _ := f.TensorInfo(name) // TensorData fails for the same reason
			data, err := f.TensorData(name)
			return matrix(shapeAsInR(t), data), err
		},
	})
}

func ggufLoad(c *call) (any, error) {
	dir, err := os.MkdirTemp("", "conformance")
	if err != nil {
		panic(badArgument(err.Error()))
	}
	c.atEnd(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "model.gguf")
	if content, _ := member(arg[any](c, "path"), "file"); content != nil {
		data, err := hex.DecodeString(as[string](c.replay, content))
		if err = errors.Join(err, os.WriteFile(path, data, 0o600)); err != nil {
			panic(badArgument(err.Error()))
		}
	}
	f, err := gguf.Load(path)
	c.atEnd(func() { _ = f.Close() })
	return object{{"h", f}, {"version", f.Version()}, {"n_tensors", f.NTensors()}, {"n_kv", f.NKV()}}, err
}

// shapeAsInR drops the trailing ones of t's shape, and keeps at least one dimension.
func shapeAsInR(t gguf.TensorInfo) []int {
	shape := append(t.Shape, 1)
	for len(shape) > 1 && shape[len(shape)-1] == 1 {
		shape = shape[:len(shape)-1]
	}
	return shape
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
