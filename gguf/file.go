package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// A File is an open GGUF file. It is safe for concurrent use. Its header stays
// readable after Close; reading tensor data then gives ggml.ErrFreed.
type File struct {
	header  header
	shards  []shard        // one, unless the model is split
	shardOf map[string]int // for each tensor outside the first
}

type shard struct {
	*source
	dataOffset int
}

// TensorInfo describes a tensor in a file.
type TensorInfo struct {
	Name   string
	Type   ggml.Type
	Shape  []int // up to 4 dimensions, fastest first, as many as the file lists
	Offset int   // where its bytes start, counted from File.DataOffset, or from that of its own shard
	Size   int   // how many bytes it takes
}

// Nelements returns the product of the dimensions.
func (t TensorInfo) Nelements() int {
	n := 1
	for _, dim := range t.Shape {
		n *= dim
	}
	return n
}

// padShape extends a shape of up to four dimensions with ones.
func padShape(shape []int) [maxDims]int {
	ne := [maxDims]int{1, 1, 1, 1}
	copy(ne[:], shape)
	return ne
}

// storedSize returns the bytes that a tensor takes, or why there can be no such tensor.
func storedSize(t ggml.Type, shape []int) (int, error) {
	if len(shape) > maxDims {
		return 0, fault.New(fault.ErrShape, "%d dimensions are past the limit of %d", len(shape), maxDims)
	}
	desc, err := capi.NewDesc(capi.Type(t), padShape(shape))
	if err != nil {
		return 0, err
	}
	return desc.PackedSize(), nil
}

func tensorError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("tensor %q: %w", name, err)
}

// Load opens the file at path and reads its header (ggmlR: gguf_load). A file
// that is truncated, big-endian, malformed or past a limit gives [ErrFormat].
//
// Any shard of a split model, such as m-00001-of-00003.gguf, opens the whole
// model, with the metadata of the first shard but for the keys of the split.
func Load(path string) (*File, error) {
	f, err := loadWhole(path)
	return f, named(path, err)
}

// named puts the path before an error that has none.
func named(path string, err error) error {
	if _, ok := errors.AsType[*fs.PathError](err); err == nil || ok {
		return err
	}
	return fmt.Errorf("%s: %w", path, err)
}

func loadOne(path string) (*File, error) {
	s, err := openSource(path)
	if err != nil {
		return nil, err
	}
	return newFile(s)
}

// LoadBytes is [Load] for a file that is already in memory. The File keeps
// data, which must not change until Close. A shard gives just its own tensors,
// and has the key split.count.
func LoadBytes(data []byte) (*File, error) { return newFile(sliceSource(data)) }

func newFile(s *source) (*File, error) {
	h, err := parseHeader(s)
	if err == nil {
		err = h.checkExtents(s.size)
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return &File{header: *h, shards: []shard{{s, h.dataOffset}}}, nil
}

// Close waits for reads in progress and releases the file (ggmlR: gguf_free).
// It is safe to call twice, and on nil.
func (f *File) Close() (err error) {
	if f == nil {
		return nil
	}
	for _, s := range f.shards {
		err = errors.Join(err, s.close())
	}
	return err
}

// Err returns ggml.ErrFreed after Close, [ErrFormat] if the file has been
// written to since it was opened, and otherwise nil.
func (f *File) Err() error {
	if f == nil || len(f.shards) == 0 {
		return errClosed
	}
	for _, s := range f.shards {
		if err := s.read(nil, 0); err != nil {
			return err
		}
	}
	return nil
}

// head returns the header, which is empty for a nil File.
func (f *File) head() *header {
	if f == nil {
		return &header{}
	}
	return &f.header
}

// Version returns the version of the format, 2 or 3.
func (f *File) Version() int { return f.head().version }

// NKV returns the number of metadata keys.
func (f *File) NKV() int { return f.head().metadata.Len() }

// NTensors returns the number of tensors.
func (f *File) NTensors() int { return len(f.head().tensors) }

// Alignment returns the boundary, in bytes, that each tensor's data starts on.
func (f *File) Alignment() int { return f.head().alignment }

// DataOffset returns the position in the file where tensor data starts.
func (f *File) DataOffset() int { return f.head().dataOffset }

// Metadata returns a copy of the key-value pairs (ggmlR: gguf_metadata).
func (f *File) Metadata() *Metadata { return f.head().metadata.Clone() }

// TensorNames returns the tensors' names in file order (ggmlR: gguf_tensor_names).
func (f *File) TensorNames() []string {
	names := make([]string, f.NTensors())
	for i, t := range f.head().tensors {
		names[i] = t.Name
	}
	return names
}

// Tensors describes every tensor, in file order.
func (f *File) Tensors() []TensorInfo {
	infos := slices.Clone(f.head().tensors)
	for i := range infos {
		infos[i].Shape = slices.Clone(infos[i].Shape)
	}
	return infos
}

// TensorInfo describes the named tensor (ggmlR: gguf_tensor_info).
func (f *File) TensorInfo(name string) (TensorInfo, error) {
	i, ok := f.head().byName[name]
	if !ok {
		return TensorInfo{}, tensorError(name, ErrNotFound)
	}
	info := f.header.tensors[i]
	info.Shape = slices.Clone(info.Shape)
	return info, nil
}
