package gguf

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/atomicfile"
	"github.com/ggml/ggml/internal/base/fault"
)

// A Writer collects metadata and tensors, and writes them as a version 3 file.
// Tensor data is not copied when it is added: it is read, one tensor at a time,
// when the file is written. The zero Writer is ready to use.
type Writer struct {
	// Metadata is written in order. Its key general.alignment, a uint32, sets
	// the alignment of tensor data, which is otherwise 32.
	Metadata Metadata

	tensors []pendingTensor
	names   map[string]bool
}

type pendingTensor struct {
	TensorInfo
	write func(io.Writer) error
}

var errNilWriter = errors.New("the GGUF writer is nil")

// AddFunc adds a tensor whose bytes come from write, which must produce exactly
// as many as the type and shape take.
func (w *Writer) AddFunc(name string, t ggml.Type, shape []int, write func(io.Writer) error) error {
	size, err := storedSize(t, shape)
	switch {
	case w == nil:
		err = errNilWriter
	case write == nil:
		err = formatError("it has no data")
	case len(name) > MaxNameLen:
		err = formatError("its name is past the limit of %d bytes", MaxNameLen)
	case w.names[name]:
		err = formatError("it occurs twice")
	}
	if err != nil {
		return tensorError(name, err)
	}
	if w.names == nil {
		w.names = map[string]bool{}
	}
	w.names[name] = true
	w.tensors = append(w.tensors, pendingTensor{TensorInfo{Name: name, Type: t, Shape: slices.Clone(shape), Size: size}, write})
	return nil
}

// AddBytes adds a tensor that is already in its stored form, such as the result
// of ggml.QuantizeChunk.
func (w *Writer) AddBytes(name string, t ggml.Type, shape []int, data []byte) error {
	if size, err := storedSize(t, shape); err == nil && size != len(data) {
		return tensorError(name, fault.New(fault.ErrShape, "%s%v takes %d bytes, not %d", t, shape, size, len(data)))
	}
	return w.AddFunc(name, t, shape, func(dst io.Writer) error {
		_, err := dst.Write(data)
		return err
	})
}

// AddF32 adds an F32 tensor with the given values, first dimension fastest.
func (w *Writer) AddF32(name string, shape []int, values []float32) error {
	if n := (TensorInfo{Shape: shape}).Nelements(); n != len(values) {
		return tensorError(name, fault.New(fault.ErrShape, "shape %v has %d elements, not %d", shape, n, len(values)))
	}
	return w.AddFunc(name, ggml.TypeF32, shape, func(dst io.Writer) error {
		for part := range slices.Chunk(values, chunkBytes/4) {
			if err := binary.Write(dst, le, part); err != nil {
				return err
			}
		}
		return nil
	})
}

// AddTensor adds t, wherever it lives, in its own type. It must have data by
// the time the file is written.
func (w *Writer) AddTensor(name string, t *ggml.Tensor) error {
	if err := t.Err(); err != nil {
		return tensorError(name, err)
	}
	ne := t.Shape()
	dims := maxDims
	for dims > 1 && ne[dims-1] == 1 { // NDims would also drop a last dimension of 0
		dims--
	}
	return w.AddFunc(name, t.Type(), ne[:dims], func(dst io.Writer) error {
		size, _ := storedSize(t.Type(), ne[:]) // checked by AddFunc
		return moveChunks(t.Type(), size, func(chunk []byte, offset int) error { return t.GetData(chunk, offset) }, func(chunk []byte, _ int) error {
			_, err := dst.Write(chunk)
			return err
		})
	})
}

// encodeHeader returns the header, and what a reader makes of it. Parsing it
// back holds a written file to the very rules and limits of a read one.
func (w *Writer) encodeHeader() ([]byte, *header, error) {
	alignment, err := w.Metadata.alignment()
	if err != nil {
		return nil, nil, err
	}
	b := le.AppendUint32([]byte(magic), 3)
	b = le.AppendUint64(b, uint64(len(w.tensors)))
	b = le.AppendUint64(b, uint64(w.Metadata.Len()))
	for key, v := range w.Metadata.All() {
		if v == (Value{}) {
			return nil, nil, formatError("key %q has the zero Value", key)
		}
		b = append(le.AppendUint32(appendString(b, key), uint32(v.typ)), v.raw...)
	}
	offset := 0
	for _, t := range w.tensors {
		b = le.AppendUint32(appendString(b, t.Name), uint32(len(t.Shape)))
		for _, n := range t.Shape {
			b = le.AppendUint64(b, uint64(n))
		}
		b = le.AppendUint64(le.AppendUint32(b, uint32(t.Type)), uint64(offset))
		offset += alignUp(t.Size, alignment)
	}
	h, err := parseHeader(sliceSource(b))
	return b, h, err
}

// WriteTo writes the file to dst and returns the number of bytes written.
func (w *Writer) WriteTo(dst io.Writer) (int64, error) {
	if w == nil || dst == nil {
		return 0, errNilWriter
	}
	encoded, h, err := w.encodeHeader()
	if err != nil {
		return 0, err
	}
	out := &countingWriter{dst: dst}
	_, _ = out.Write(encoded) // pad reports the error
	err = out.pad(h.alignment)
	for _, t := range w.tensors {
		if err != nil {
			break
		}
		start := out.n
		if err = t.write(out); err == nil && out.err == nil && out.n-start != t.Size {
			err = fault.New(fault.ErrShape, "its data has %d bytes, not %d", out.n-start, t.Size)
		}
		if err = tensorError(t.Name, err); err == nil {
			err = out.pad(h.alignment)
		}
	}
	return int64(out.n), err
}

// WriteFile writes the file to path atomically: after an error or a crash, path
// holds what it held before. The path may be that of an open [File].
func (w *Writer) WriteFile(path string) error {
	return atomicfile.Write(path, func(dst io.Writer) error {
		_, err := w.WriteTo(dst)
		return err
	})
}

// countingWriter counts the bytes written, and keeps the first error.
type countingWriter struct {
	dst io.Writer
	n   int
	err error
}

func (c *countingWriter) Write(p []byte) (n int, err error) {
	if c.err == nil {
		n, c.err = c.dst.Write(p)
		c.n += n
	}
	return n, c.err
}

// pad writes zeros up to the next multiple of alignment.
func (c *countingWriter) pad(alignment int) error {
	_, err := c.Write(make([]byte, alignUp(c.n, alignment)-c.n))
	return err
}
