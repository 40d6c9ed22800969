package proto

import (
	"encoding/binary"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ggml/ggml/onnx/internal/array"
)

// MaxExpanded is the limit on the bytes of a model's sparse tensors, once they are dense.
const MaxExpanded = 1 << 32

// Tensor is a TensorProto. If no array can hold its type, Array is a placeholder.
type Tensor struct {
	Name  string
	Array *array.Array
}

// The fields of a TensorProto.
const (
	tensorDims     = 1
	tensorType     = 2
	tensorFloats   = 4
	tensorInt32s   = 5
	tensorInt64s   = 7
	tensorName     = 8
	tensorRaw      = 9
	tensorDoubles  = 10
	tensorUint64s  = 11
	tensorExternal = 13
	tensorLocation = 14
)

func (d *decoder) tensor(message field) (t Tensor) {
	var (
		dims     []int64
		typ      array.Type
		raw      span
		external bool
		place    = map[string]string{}
	)
	for f := range d.fields(message) {
		switch f.number {
		case tensorDims:
			dims = d.appendInts(dims, f)
		case tensorType:
			typ = array.Type(d.int(f))
		case tensorName:
			t.Name = d.text(f)
		case tensorRaw:
			raw = f.span
		case tensorExternal:
			d.entry(place, f)
		case tensorLocation:
			external = d.int(f) == 1
		}
	}
	declared := d.declare(t.Name, typ, dims)
	if d.err != nil {
		return t
	}
	switch size := int64(declared.Len() * typ.Size()); {
	case typ.Size() == 0:
		t.Array = declared
	case external:
		var err error
		if t.Array, err = d.external.read(declared, place); err != nil {
			d.fail(fmt.Errorf("tensor %q: %w", t.Name, err))
		}
	case raw.len() > 0 && raw.len() != size:
		d.failf("tensor %q is %v, which takes %d bytes, and has %d", t.Name, declared, size, raw.len())
	case int64(declared.Len()) > message.len():
		d.failf("tensor %q is %v, and has only %d bytes", t.Name, declared, message.len())
	default:
		t.Array = d.elements(t.Name, declared, message, raw)
	}
	return t
}

// declare checks a tensor's type and shape, and returns them as a placeholder.
func (d *decoder) declare(name string, typ array.Type, dims []int64) *array.Array {
	d.count()
	if typ <= array.Undefined {
		d.failf("tensor %q has no type", name)
	}
	shape := make([]int, len(dims))
	for i, n := range dims {
		shape[i] = int(n)
	}
	declared, err := array.Placeholder(typ, shape...)
	if err != nil {
		d.fail(fmt.Errorf("%w: tensor %q: %w", ErrFormat, name, err))
	}
	return declared
}

// elements reads a tensor's raw bytes, or else the list of numbers that its type uses.
func (d *decoder) elements(name string, declared *array.Array, message field, raw span) *array.Array {
	a, err := array.New(declared.Type(), declared.Shape()...)
	if err != nil {
		d.fail(fmt.Errorf("tensor %q: %w", name, err))
		return nil
	}
	if raw.len() > 0 {
		d.read(a.Bytes(), raw.at)
		return normalize(a)
	}
	number, kind := listOf(a.Type())
	size, n := a.Type().Size(), 0
	for f := range d.fields(message) {
		if f.number != number {
			continue
		}
		for v := range d.numbers(f, kind) {
			if n < a.Len() {
				var word [8]byte
				binary.LittleEndian.PutUint64(word[:], v)
				copy(a.Bytes()[n*size:], word[:size])
			}
			n++
		}
	}
	if n != a.Len() {
		d.failf("tensor %q is %v, and has %d elements", name, a, n)
	}
	return normalize(a)
}

// listOf returns the field that lists elements of type t, and the wire type of one.
func listOf(t array.Type) (protowire.Number, protowire.Type) {
	switch t {
	case array.Float32:
		return tensorFloats, protowire.Fixed32Type
	case array.Float64:
		return tensorDoubles, protowire.Fixed64Type
	case array.Int64:
		return tensorInt64s, protowire.VarintType
	case array.Uint32, array.Uint64:
		return tensorUint64s, protowire.VarintType
	}
	return tensorInt32s, protowire.VarintType
}

// normalize makes each bool of a new array 0 or 1.
func normalize(a *array.Array) *array.Array {
	if a.Type() == array.Bool {
		for i, b := range a.Bytes() {
			a.Bytes()[i] = min(b, 1)
		}
	}
	return a
}

// sparseTensor reads a SparseTensorProto and makes it dense.
func (d *decoder) sparseTensor(message field) (t Tensor) {
	var values, indices *array.Array
	var dims []int64
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			t = d.tensor(f)
			values = t.Array
		case 2:
			indices = d.tensor(f).Array
		case 3:
			dims = d.appendInts(dims, f)
		}
	}
	if values == nil || indices == nil || indices.Type() != array.Int64 {
		d.failf("sparse tensor %q lacks its values or its int64 indices", t.Name)
		return t
	}
	if t.Array = d.declare(t.Name, values.Type(), dims); d.err != nil || values.Type().Size() == 0 {
		return t
	}
	if d.expanded += t.Array.Len() * values.Type().Size(); d.expanded > MaxExpanded {
		d.failf("its sparse tensors are over the limit of %d bytes when dense", MaxExpanded)
		return t
	}
	var err error
	if t.Array, err = densify(t.Array.Shape(), values, array.Data[int64](indices)); err != nil {
		d.fail(fmt.Errorf("sparse tensor %q: %w", t.Name, err))
	}
	return t
}

// densify puts each value at its flat index, or at its coordinates.
func densify(shape []int, values *array.Array, indices []int64) (*array.Array, error) {
	dense, err := array.New(values.Type(), shape...)
	if err != nil {
		return nil, err
	}
	if len(indices) == values.Len() {
		shape = []int{dense.Len()}
	}
	if len(indices) != values.Len()*len(shape) {
		return nil, fmt.Errorf("%w: %d indices for %d values", ErrFormat, len(indices), values.Len())
	}
	size := values.Type().Size()
	for i := range values.Len() {
		at := 0
		for axis, index := range indices[i*len(shape):][:len(shape)] {
			if index < 0 || index >= int64(shape[axis]) {
				return nil, fmt.Errorf("%w: index %d on an axis of %d", ErrFormat, index, shape[axis])
			}
			at = at*shape[axis] + int(index)
		}
		copy(dense.Bytes()[at*size:], values.Bytes()[i*size:][:size])
	}
	return dense, nil
}

// WriteTensor writes a as a TensorProto.
func WriteTensor(w io.Writer, a *array.Array) error {
	var head []byte
	for _, n := range a.Shape() {
		head = protowire.AppendVarint(protowire.AppendTag(head, tensorDims, protowire.VarintType), uint64(n))
	}
	head = protowire.AppendVarint(protowire.AppendTag(head, tensorType, protowire.VarintType), uint64(a.Type()))
	head = protowire.AppendVarint(protowire.AppendTag(head, tensorRaw, protowire.BytesType), uint64(len(a.Bytes())))
	if _, err := w.Write(head); err != nil {
		return err
	}
	_, err := w.Write(a.Bytes())
	return err
}
