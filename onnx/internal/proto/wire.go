package proto

import (
	"errors"
	"io"
	"iter"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ggml/ggml/internal/base/fault"
)

// ErrFormat means that a file is not what ONNX specifies, or is past a limit.
var ErrFormat = errors.New("malformed ONNX")

// The limits of a file.
const (
	MaxDepth = 64      // of subgraphs within subgraphs, and of calls of functions
	MaxNodes = 1 << 20 // in all graphs together, once functions are inlined
	MaxItems = 1 << 23 // names, attributes and the numbers in their lists
	MaxText  = 1 << 24 // bytes of one name or text
)

const windowSize = 1 << 16

// decoder reads protobuf through a small window on its source, so that a
// tensor's bytes go from the file to their array and are never held twice. It
// keeps its first error, after which every message reads as empty.
type decoder struct {
	source   io.ReaderAt
	size     int64
	window   []byte
	windowAt int64
	external *externalFiles // nil if the source has no folder
	err      error

	depth, nodes, items int
	expanded            int // bytes of the sparse tensors, made dense
}

// span is a stretch of the source.
type span struct{ at, end int64 }

func (s span) len() int64 { return s.end - s.at }

// field is one field of a message: a number, or the span of its bytes.
type field struct {
	span
	number protowire.Number
	kind   protowire.Type
	value  uint64
}

func (d *decoder) whole() field { return field{span: span{0, d.size}, kind: protowire.BytesType} }

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) failf(format string, args ...any) { d.fail(fault.New(ErrFormat, format, args...)) }

// count notes one more item that takes memory.
func (d *decoder) count() {
	if d.items++; d.items > MaxItems {
		d.failf("it is over the limit of %d names, attributes and list entries", MaxItems)
	}
}

// read fills p from the source.
func (d *decoder) read(p []byte, at int64) {
	if at >= d.windowAt && at+int64(len(p)) <= d.windowAt+int64(len(d.window)) {
		copy(p, d.window[at-d.windowAt:])
	} else if n, err := d.source.ReadAt(p, at); n < len(p) {
		d.fail(err)
	}
}

// peek returns the start of s: enough for a tag and a number, or all of it.
func (d *decoder) peek(s span) []byte {
	n := min(s.len(), 20)
	if s.at < d.windowAt || s.at+n > d.windowAt+int64(len(d.window)) {
		buffer := d.window
		if buffer == nil {
			buffer = make([]byte, min(windowSize, d.size))
		}
		buffer, d.window = buffer[:min(int64(cap(buffer)), d.size-s.at)], nil
		d.read(buffer, s.at)
		d.window, d.windowAt = buffer, s.at
	}
	return d.window[s.at-d.windowAt:][:n]
}

// consume reads a number of the given kind from the start of s.
func (d *decoder) consume(s *span, kind protowire.Type) (value uint64) {
	n := -1
	switch b := d.peek(*s); kind {
	case protowire.VarintType, protowire.BytesType:
		value, n = protowire.ConsumeVarint(b)
	case protowire.Fixed64Type:
		value, n = protowire.ConsumeFixed64(b)
	case protowire.Fixed32Type:
		var v uint32
		v, n = protowire.ConsumeFixed32(b)
		value = uint64(v)
	}
	if n < 0 {
		d.failf("it is cut short or damaged at byte %d", s.at)
		return 0
	}
	s.at += int64(n)
	return value
}

// is checks the wire type of f.
func (d *decoder) is(f field, kind protowire.Type) bool {
	if f.kind != kind {
		d.failf("field %d, near byte %d, has the wrong wire type", f.number, f.at)
	}
	return d.err == nil
}

// fields yields the fields of a message.
func (d *decoder) fields(message field) iter.Seq[field] {
	return func(yield func(field) bool) {
		if !d.is(message, protowire.BytesType) {
			return
		}
		for rest := message.span; rest.len() > 0 && d.err == nil; {
			var f field
			if f.number, f.kind = protowire.DecodeTag(d.consume(&rest, protowire.VarintType)); !f.number.IsValid() {
				d.failf("it is damaged before byte %d", rest.at)
			}
			f.value = d.consume(&rest, f.kind)
			f.span = span{rest.at, rest.at}
			if f.kind == protowire.BytesType {
				if f.value > uint64(rest.len()) {
					d.failf("it is cut short: %d bytes should follow byte %d, and %d do", f.value, rest.at, rest.len())
				}
				f.end += int64(f.value)
				rest.at = f.end
			}
			if d.err != nil || !yield(f) {
				return
			}
		}
	}
}

// numbers yields the entries of a repeated field, whether they are packed or not.
func (d *decoder) numbers(f field, kind protowire.Type) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if f.kind != protowire.BytesType {
			if d.is(f, kind) {
				yield(f.value)
			}
			return
		}
		for f.len() > 0 {
			if v := d.consume(&f.span, kind); d.err != nil || !yield(v) {
				return
			}
		}
	}
}

func (d *decoder) appendInts(list []int64, f field) []int64 {
	for v := range d.numbers(f, protowire.VarintType) {
		d.count()
		list = append(list, int64(v))
	}
	return list
}

func (d *decoder) int(f field) int64 {
	d.is(f, protowire.VarintType)
	return int64(f.value)
}

func (d *decoder) float(f field) float32 {
	d.is(f, protowire.Fixed32Type)
	return math.Float32frombits(uint32(f.value))
}

func (d *decoder) text(f field) string {
	if d.count(); f.len() > MaxText {
		d.failf("a text of %d bytes is over the limit of %d", f.len(), MaxText)
	}
	if !d.is(f, protowire.BytesType) || f.len() == 0 {
		return ""
	}
	b := make([]byte, f.len())
	d.read(b, f.at)
	return string(b)
}

// entry reads a StringStringEntryProto into m.
func (d *decoder) entry(m map[string]string, message field) {
	var key, value string
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			key = d.text(f)
		case 2:
			value = d.text(f)
		}
	}
	m[key] = value
}
