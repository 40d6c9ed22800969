package gguf

import (
	"math"
	"sync"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/storage/quant"
)

// chunkBytes is about how much is moved at a time, so that a large tensor is never held twice.
const chunkBytes = 1 << 18

// chunks holds buffers of chunkBytes, lest the garbage of many tensors add up.
var chunks = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

// moveChunks passes size bytes from get to put, piece by piece. Even with no
// bytes it calls both once, so that they can report an error.
func moveChunks(t ggml.Type, size int, get, put func(chunk []byte, offset int) error) error {
	pooled := chunks.Get().(*[chunkBytes]byte)
	defer chunks.Put(pooled)
	buf := pooled[:chunkBytes/t.Size()*t.Size()]
	for at := 0; ; at += len(buf) {
		chunk := buf[:min(len(buf), size-at)]
		err := get(chunk, at)
		if err == nil {
			err = put(chunk, at)
		}
		if err != nil || at+len(chunk) == size {
			return err
		}
	}
}

// readAt fills dst from the given offset into t's bytes.
func (f *File) readAt(t TensorInfo, dst []byte, offset int) error {
	s := f.shards[f.shardOf[t.Name]]
	return s.read(dst, s.dataOffset+t.Offset+offset)
}

// eachChunk passes t's bytes to use, piece by piece, in a buffer that it reuses.
func (f *File) eachChunk(t TensorInfo, use func(chunk []byte, offset int) error) error {
	get := func(chunk []byte, offset int) error { return f.readAt(t, chunk, offset) }
	return tensorError(t.Name, moveChunks(t.Type, t.Size, get, use))
}

// TensorBytes returns a copy of the named tensor's bytes as they are stored.
func (f *File) TensorBytes(name string) ([]byte, error) {
	info, err := f.TensorInfo(name)
	if err != nil {
		return nil, err
	}
	if err := room.Check(info.Size); err != nil {
		return nil, tensorError(name, err)
	}
	data := make([]byte, info.Size)
	if err := f.readAt(info, data, 0); err != nil {
		return nil, tensorError(name, err)
	}
	return data, nil
}

// TensorData returns the named tensor's elements as float32, first dimension
// fastest, dequantizing or converting them (ggmlR: gguf_tensor_data).
func (f *File) TensorData(name string) ([]float32, error) {
	info, err := f.TensorInfo(name)
	if err != nil {
		return nil, err
	}
	if err := room.Check(4, info.Nelements()); err != nil {
		return nil, tensorError(name, err)
	}
	values := make([]float32, info.Nelements())
	if err := f.ReadF32(name, values, 0); err != nil {
		return nil, err
	}
	return values, nil
}

// ReadF32 is [File.TensorData] for a part of a tensor: it fills dst with the
// elements from index start on. Both must be in whole blocks, as rows are.
func (f *File) ReadF32(name string, dst []float32, start int) error {
	part, err := f.TensorInfo(name)
	if err != nil {
		return err
	}
	t := capi.Type(part.Type)
	if start < 0 || start > part.Nelements()-len(dst) || start%t.BlockLen() != 0 || len(dst)%t.BlockLen() != 0 {
		return tensorError(name, fault.New(fault.ErrIndex, "cannot read %d of its %d elements from index %d, in blocks of %d",
			len(dst), part.Nelements(), start, t.BlockLen()))
	}
	part.Offset, part.Size = part.Offset+t.RowSize(start), t.RowSize(len(dst))
	return f.eachChunk(part, func(chunk []byte, offset int) error {
		return decode(t, dst[offset/t.Size()*t.BlockLen():][:len(chunk)/t.Size()*t.BlockLen()], chunk)
	})
}

func decode(t capi.Type, dst []float32, src []byte) error {
	switch size := t.Size(); t {
	case capi.F64:
		for i := range dst {
			dst[i] = float32(math.Float64frombits(le.Uint64(src[i*size:])))
		}
	case capi.I8, capi.I16, capi.I32, capi.I64:
		for i := range dst {
			dst[i] = float32(signed(string(src[i*size:][:size])))
		}
	default:
		return quant.Decode(t, dst, src)
	}
	return nil
}

// ReadInto copies the named tensor into dst, wherever dst lives. The two must
// have the same type and shape, and dst must be contiguous.
func (f *File) ReadInto(name string, dst *ggml.Tensor) error {
	info, err := f.TensorInfo(name)
	if err != nil {
		return err
	}
	switch ne := padShape(info.Shape); {
	case dst.Err() != nil:
		err = dst.Err()
	case dst.Type() != info.Type:
		err = fault.New(fault.ErrType, "it is %s in the file, and the destination is %s", info.Type, dst.Type())
	case dst.Shape() != ne:
		err = fault.New(fault.ErrShape, "it is %s in the file, and the destination is %s", capi.Dims(ne), capi.Dims(dst.Shape()))
	case !dst.IsContiguous():
		err = fault.New(fault.ErrShape, "the destination is not contiguous")
	default:
		return f.eachChunk(info, func(chunk []byte, offset int) error { return dst.SetData(chunk, offset) })
	}
	return tensorError(name, err)
}

// declare makes a tensor in c with t's name, type and shape.
func declare(c *ggml.Context, t TensorInfo) (*ggml.Tensor, error) {
	ne := padShape(t.Shape)
	dst := c.NewTensor4D(t.Type, ne[0], ne[1], ne[2], ne[3])
	return dst, tensorError(t.Name, dst.SetName(t.Name))
}

// LoadTensor copies the named tensor, in its stored type, into a new tensor of
// c. The context must hold its own data; for one made with ggml.NoAlloc, use
// [File.LoadBackend].
func (f *File) LoadTensor(c *ggml.Context, name string) (*ggml.Tensor, error) {
	info, err := f.TensorInfo(name)
	if err != nil {
		return nil, err
	}
	t, err := declare(c, info)
	if err == nil {
		err = f.ReadInto(name, t)
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// LoadBackend copies every tensor, in its stored type, into one new buffer of
// b, and returns the tensors by name. They belong to c, which must have been
// made with ggml.NoAlloc; tensors that c already has and that lack memory share
// the buffer. The caller frees the buffer.
func (f *File) LoadBackend(c *ggml.Context, b *ggml.Backend) (map[string]*ggml.Tensor, *ggml.Buffer, error) {
	if err := f.Err(); err != nil {
		return nil, nil, err
	}
	tensors := make(map[string]*ggml.Tensor, f.NTensors())
	for _, info := range f.header.tensors {
		t, err := declare(c, info)
		if err != nil {
			return nil, nil, err
		}
		tensors[info.Name] = t
	}
	buf, err := c.BackendAllocCtxTensors(b)
	if err != nil {
		return nil, nil, err
	}
	for _, info := range f.header.tensors {
		if err := f.ReadInto(info.Name, tensors[info.Name]); err != nil {
			buf.Free()
			return nil, nil, err
		}
	}
	return tensors, buf, nil
}
