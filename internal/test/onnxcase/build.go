package onnxcase

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/onnx"
)

// Model is a model for a test to write. It need not be a valid one.
type Model struct {
	Opset int
	Graph
	Functions []Function
}

// Graph is a model's graph, or the value of an attribute.
type Graph struct {
	Inputs, Outputs []onnx.Info
	Weights         map[string]*onnx.Value
	Nodes           []Node
	Extra           Message // further fields
}

// Node is a node. An Op with a dot has a domain before it. In and Out are names between spaces, with "-" for an absent one.
type Node struct {
	Op, In, Out string
	Attributes  Attributes
}

// Attributes hold an int, float64, string, []int, []float32, []string, *onnx.Value, Graph or Ref.
type Attributes map[string]any

// Ref is an attribute that stands for the named one of a function's call.
type Ref string

// Function is a function, whose Op, inputs, outputs and default attributes are given as a node's.
type Function struct {
	Node
	Body []Node
}

// Names returns inputs or outputs of which only the names, between spaces, are declared.
func Names(names string) (infos []onnx.Info) {
	for name := range strings.FieldsSeq(names) {
		infos = append(infos, onnx.Info{Name: name})
	}
	return infos
}

// Message is an encoded protobuf message.
type Message []byte

// Int adds a varint field.
func (m Message) Int(field protowire.Number, v int) Message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(v))
}

// Bytes adds a field of bytes, or a message.
func (m Message) Bytes(field protowire.Number, v []byte) Message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), v)
}

// Text adds a string field.
func (m Message) Text(field protowire.Number, v string) Message { return m.Bytes(field, []byte(v)) }

func (m Message) float(field protowire.Number, v float32) Message {
	return protowire.AppendFixed32(protowire.AppendTag(m, field, protowire.Fixed32Type), math.Float32bits(v))
}

func (m Message) names(field protowire.Number, names string) Message {
	for name := range strings.FieldsSeq(names) {
		m = m.Text(field, strings.TrimPrefix(name, "-"))
	}
	return m
}

// Encode returns the bytes of the model's file.
func (m Model) Encode() []byte {
	b := Message{}.Int(1, 10).Text(2, "onnxcase").Bytes(7, m.encode())
	for _, fn := range m.Functions {
		domain, name := fn.split()
		f := Message{}.Text(1, name).Text(10, domain).names(4, fn.In).names(5, fn.Out)
		for _, n := range fn.Body {
			f = f.Bytes(7, n.encode())
		}
		b = b.Bytes(25, fn.Attributes.appendTo(f, 11))
	}
	return b.Bytes(8, Message{}.Int(2, m.Opset))
}

func (g Graph) encode() (b Message) {
	for _, n := range g.Nodes {
		b = b.Bytes(1, n.encode())
	}
	for _, name := range slices.Sorted(maps.Keys(g.Weights)) {
		b = b.Bytes(5, Tensor(g.Weights[name]).Text(8, name))
	}
	for _, info := range g.Inputs {
		b = b.Bytes(11, encodeInfo(info))
	}
	for _, info := range g.Outputs {
		b = b.Bytes(12, encodeInfo(info))
	}
	return append(b, g.Extra...)
}

func encodeInfo(info onnx.Info) Message {
	var shape Message
	for i, n := range info.Shape {
		var dim Message
		if n >= 0 {
			dim = dim.Int(1, n)
		} else if info.Axes != nil {
			dim = dim.Text(2, info.Axes[i])
		}
		shape = shape.Bytes(1, dim)
	}
	tensor := Message{}.Int(1, int(info.Type))
	if info.Shape != nil {
		tensor = tensor.Bytes(2, shape)
	}
	return Message{}.Text(1, info.Name).Bytes(2, Message{}.Bytes(1, tensor))
}

func (n Node) split() (domain, op string) {
	dot := strings.LastIndexByte(n.Op, '.')
	return n.Op[:max(dot, 0)], n.Op[dot+1:]
}

func (n Node) encode() Message {
	domain, op := n.split()
	return n.Attributes.appendTo(Message{}.names(1, n.In).names(2, n.Out).Text(4, op).Text(7, domain), 5)
}

func (attributes Attributes) appendTo(b Message, field protowire.Number) Message {
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		a := Message{}.Text(1, name)
		switch v := attributes[name].(type) {
		case float64:
			a = a.Int(20, 1).float(2, float32(v))
		case int:
			a = a.Int(20, 2).Int(3, v)
		case string:
			a = a.Int(20, 3).Text(4, v)
		case *onnx.Value:
			a = a.Int(20, 4).Bytes(5, Tensor(v))
		case Graph:
			a = a.Int(20, 5).Bytes(6, v.encode())
		case []float32:
			a = repeated(a.Int(20, 6), 7, v, Message.float)
		case []int:
			a = repeated(a.Int(20, 7), 8, v, Message.Int)
		case []string:
			a = repeated(a.Int(20, 8), 9, v, Message.Text)
		case Ref:
			a = a.Text(21, string(v))
		default:
			panic(fmt.Sprintf("attribute %s is a %T", name, v))
		}
		b = b.Bytes(field, a)
	}
	return b
}

func repeated[T any](m Message, field protowire.Number, list []T, add func(Message, protowire.Number, T) Message) Message {
	for _, v := range list {
		m = add(m, field, v)
	}
	return m
}

// Header returns a TensorProto without its elements.
func Header(t onnx.Type, shape ...int) Message {
	return repeated(nil, 1, shape, Message.Int).Int(2, int(t))
}

// Tensor returns v as a TensorProto that lists its elements, rather than holding their raw bytes.
func Tensor(v *onnx.Value) Message {
	b := Header(v.Type(), v.Shape()...)
	switch v.Type() {
	case onnx.Float32:
		return repeated(b, 4, Elements[float32](v), Message.float)
	case onnx.Float64:
		return b.Bytes(10, must(binary.Append(nil, binary.LittleEndian, Elements[float64](v))))
	case onnx.Float16:
		return repeated(b, 5, halves(capi.F16, v), Message.Int)
	case onnx.BFloat16:
		return repeated(b, 5, halves(capi.BF16, v), Message.Int)
	case onnx.Int64:
		return repeated(b, 7, Elements[int](v), Message.Int)
	case onnx.Uint32, onnx.Uint64:
		return repeated(b, 11, Elements[int](v), Message.Int)
	}
	return repeated(b, 5, Elements[int](v), Message.Int)
}

// halves returns the bits of v's elements as 16-bit floats.
func halves(t capi.Type, v *onnx.Value) []int {
	wide := Elements[float32](v)
	bits := make([]uint16, len(wide))
	capi.ToHalf(t, bits, wide)
	return Elements[int](Vector(bits...))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Value is [onnx.NewValue], for arguments that are known to be right.
func Value[T onnx.Element](data []T, shape ...int) *onnx.Value {
	return must(onnx.NewValue(data, shape...))
}

// Vector returns a value of rank 1.
func Vector[T onnx.Element](data ...T) *onnx.Value { return Value(data, len(data)) }

// Scalar returns a value of rank 0.
func Scalar[T onnx.Element](x T) *onnx.Value { return Value([]T{x}) }

// Elements is [onnx.Data], for a value that is known to be there.
func Elements[T onnx.Element](v *onnx.Value) []T { return must(onnx.Data[T](v)) }

// Write saves the model in a folder of the test's, and returns its path.
func (m Model) Write(tb testing.TB) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "model.onnx")
	if err := os.WriteFile(path, m.Encode(), 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}
