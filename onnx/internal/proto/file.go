package proto

import (
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
)

// ReadModel reads the model at path, and its external data.
func ReadModel(path string) (*Model, error) { return readFile(path, (*decoder).model) }

// ParseModel reads a model that has no external data. It keeps no part of data.
func ParseModel(data []byte) (*Model, error) {
	return decode(bytes.NewReader(data), int64(len(data)), nil, (*decoder).model)
}

// ReadTensor reads the serialized TensorProto at path.
func ReadTensor(path string) (*array.Array, error) {
	return supported(readFile(path, (*decoder).tensor))
}

func supported(t Tensor, err error) (*array.Array, error) {
	if err == nil && t.Array.Type().Size() == 0 {
		return nil, fault.New(fault.ErrUnsupported, "tensors of %v", t.Array.Type())
	}
	return t.Array, err
}

func readFile[T any](path string, message func(*decoder, field) T) (none T, err error) {
	file, size, err := openRegular(path)
	if err != nil {
		return none, err
	}
	defer file.Close()
	return decode(file, size, newExternalFiles(path), message)
}

// openRegular opens a file, but not a pipe or a device, which could block or never end.
func openRegular(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fault.New(ErrFormat, "%q is not a regular file", path)
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}

// lookalikes are what people have in hand when they think that it is ONNX, by their first bytes.
var lookalikes = []struct{ start, name string }{
	{"version https://git", "a Git LFS pointer; fetch the file with git lfs pull"},
	{"PK\x03\x04", "a zip archive, as PyTorch's and Keras's own files are; unpack or export it"},
	{"\x1f\x8b", "compressed with gzip; unpack it"},
	{"\x89HDF", "an HDF5 file; export it"},
	{"\x93NUMPY", "a NumPy file"},
	{"GGUF", "a GGUF file"},
	{"<", "a web page or XML"},
	{"{", "JSON; only the binary form is read"},
	{"ir_version", "protobuf's text form; only the binary one is read"},
}

func decode[T any](source io.ReaderAt, size int64, external *externalFiles, message func(*decoder, field) T) (none T, err error) {
	if size == 0 {
		return none, fault.New(ErrFormat, "it is empty")
	}
	d := &decoder{source: source, size: size, external: external}
	result := message(d, d.whole())
	if d.err == nil {
		return result, nil
	}
	if errors.Is(d.err, ErrFormat) {
		start := bytes.TrimLeft(d.peek(d.whole().span), "\ufeff \t\r\n")
		for _, other := range lookalikes {
			if bytes.HasPrefix(start, []byte(other.start)) {
				return none, fault.New(ErrFormat, "it is %s", other.name)
			}
		}
	}
	return none, d.err
}
