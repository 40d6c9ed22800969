package gguf

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
)

// header is everything in a file before the tensor data.
type header struct {
	version    int
	metadata   Metadata
	alignment  int
	dataOffset int
	tensors    []TensorInfo
	byName     map[string]int
}

// parser reads a header. Its first error sticks, and later reads give zeros.
// It allocates only for bytes that the file has, never for a length that it merely claims.
type parser struct {
	*source
	data []byte // the start of the file, as far as it has been read
	at   int
	err  error
}

func (p *parser) failf(format string, args ...any) {
	if p.err == nil {
		p.err = formatError(format, args...)
	}
}

// take returns the next n bytes, or nil after an error.
func (p *parser) take(n int) []byte {
	switch {
	case n > p.size-p.at:
		p.failf("the file is truncated: it ends at byte %d, inside the header", p.size)
	case n > MaxHeaderBytes-p.at:
		p.failf("the header is past the limit of %d bytes", MaxHeaderBytes)
	case p.err == nil && p.at+n > len(p.data):
		p.err = p.readUpTo(p.at + n)
	}
	if p.err != nil {
		return nil
	}
	p.at += n
	return p.data[p.at-n : p.at]
}

// readUpTo makes data at least so long.
func (p *parser) readUpTo(end int) error {
	const atLeast = 1 << 16
	longer, err := room.Make[byte](min(max(end, 2*len(p.data), atLeast), p.size, MaxHeaderBytes))
	if err != nil {
		return err
	}
	had := copy(longer, p.data)
	p.data = longer
	return p.read(longer[had:], had)
}

func (p *parser) uint(size int) uint64 { return unsigned(string(p.take(size))) }

// count reads how many items follow, each of at least itemSize bytes.
func (p *parser) count(items string, limit, itemSize int) int {
	n := p.uint(8)
	if n > uint64(limit) {
		p.failf("a count of %d %s is past the limit of %d", n, items, limit)
	} else if left := p.size - p.at; int(n)*itemSize > left {
		p.failf("the file is truncated: %d %s do not fit in the %d bytes that remain", n, items, left)
	}
	if p.err != nil {
		return 0
	}
	return int(n)
}

func (p *parser) valueType() Type {
	t := Type(p.uint(4))
	if !t.valid() {
		p.failf("%d is not a type of value", uint32(t))
		return 0
	}
	return t
}

// skipValue checks a value of type t, which lies inside depth arrays.
func (p *parser) skipValue(t Type, depth int) {
	switch t {
	case TypeString:
		p.take(p.count("bytes in a string", MaxHeaderBytes, 1))
	case TypeArray:
		if depth == MaxNesting {
			p.failf("arrays are nested past the limit of %d levels", MaxNesting)
		}
		elem := p.valueType()
		n := p.count("array elements", MaxArrayLen, types[elem].size)
		if elem != TypeString && elem != TypeArray {
			p.take(n * types[elem].size)
			return
		}
		for ; n > 0 && p.err == nil; n-- {
			p.skipValue(elem, depth+1)
		}
	default:
		p.take(types[t].size)
	}
}

func (p *parser) version() int {
	if start := p.take(min(p.size, len(magic))); string(start) != magic[:len(start)] {
		p.failf("the file starts with %q, not %q", start, magic)
	}
	switch v := uint32(p.uint(4)); {
	case v == 2 || v == 3:
		return int(v)
	case v != 0 && bits.ReverseBytes32(v) <= 3:
		p.failf("the file is big-endian; only little-endian files can be read")
	default:
		p.failf("version %d is not supported, only versions 2 and 3", v)
	}
	return 0
}

func (p *parser) keyValue(m *Metadata) error {
	key := string(p.take(p.count("bytes in a key", MaxKeyLen, 1)))
	if key == "" {
		p.failf("a key is empty")
		return p.err
	}
	if _, ok := m.Lookup(key); ok {
		p.failf("it occurs twice")
	}
	t := p.valueType()
	start := p.at
	if p.skipValue(t, 0); p.err == nil {
		p.err = room.Check(p.at - start)
	}
	if p.err != nil {
		return fmt.Errorf("key %.100q: %w", key, p.err)
	}
	m.Set(key, Value{t, string(p.data[start:p.at])})
	return nil
}

func (p *parser) tensor(h *header) error {
	name := string(p.take(p.count("bytes in a tensor's name", MaxNameLen, 1)))
	if p.err != nil {
		return p.err
	}
	dims := p.uint(4)
	if dims > maxDims {
		p.failf("%d dimensions are past the limit of %d", dims, maxDims)
		dims = 0
	}
	shape := make([]int, dims)
	for i := range shape {
		shape[i] = int(p.uint(8))
	}
	typ, offset := ggml.Type(p.uint(4)), p.uint(8)
	size, err := storedSize(typ, shape)
	switch _, twice := h.byName[name]; {
	case twice:
		p.failf("it occurs twice")
	case err != nil:
		p.failf("%v", err)
	case offset > capi.MaxBytes || int(offset)%h.alignment != 0:
		p.failf("offset %d is out of range or not a multiple of the alignment, %d", offset, h.alignment)
	}
	if p.err != nil {
		return tensorError(name, p.err)
	}
	h.byName[name] = len(h.tensors)
	h.tensors = append(h.tensors, TensorInfo{Name: name, Type: typ, Shape: shape, Offset: int(offset), Size: size})
	return nil
}

// parseHeader reads the header at the start of s.
func parseHeader(s *source) (*header, error) {
	const leastKeyValue, leastTensor = 13, 24
	p := &parser{source: s}
	h := &header{version: p.version(), byName: map[string]int{}}
	nTensors := p.count("tensors", MaxTensors, leastTensor)
	nKeys := p.count("keys", MaxKeys, leastKeyValue)
	err := p.err
	for ; nKeys > 0 && err == nil; nKeys-- {
		err = p.keyValue(&h.metadata)
	}
	if err == nil {
		h.alignment, err = h.metadata.alignment()
	}
	for ; nTensors > 0 && err == nil; nTensors-- {
		err = p.tensor(h)
	}
	if err != nil {
		return nil, err
	}
	h.dataOffset = alignUp(p.at, h.alignment)
	return h, nil
}

// checkExtents checks that the tensors lie apart and inside a file of the given
// size, so that loading them all takes no more memory than the file's size.
func (h *header) checkExtents(fileSize int) error {
	stored := slices.DeleteFunc(slices.Clone(h.tensors), func(t TensorInfo) bool { return t.Size == 0 })
	slices.SortFunc(stored, func(a, b TensorInfo) int { return cmp.Compare(a.Offset, b.Offset) })
	for i, t := range stored {
		if end := h.dataOffset + t.Offset + t.Size; end > fileSize {
			return formatError("the file is truncated: it has %d bytes, and tensor %q ends at byte %d", fileSize, t.Name, end)
		}
		if i > 0 && t.Offset < stored[i-1].Offset+stored[i-1].Size {
			return formatError("tensors %q and %q overlap", stored[i-1].Name, t.Name)
		}
	}
	return nil
}
