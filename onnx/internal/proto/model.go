// Package proto reads the messages of onnx.proto, as far as running a model
// needs them, and writes tensors. The numbers of the fields are that file's.
package proto

import (
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ggml/ggml/onnx/internal/array"
)

// Model is a ModelProto.
type Model struct {
	IRVersion                 int
	Producer, ProducerVersion string
	Opsets                    map[string]int // by domain; the default one is ""
	Metadata                  map[string]string
	Graph                     *Graph
	Functions                 []*Function
}

// Graph is a GraphProto. Its sparse initializers have been made dense.
type Graph struct {
	Name            string
	Inputs, Outputs []ValueInfo
	Initializers    []Tensor
	Nodes           []*Node
}

// Function is a FunctionProto.
type Function struct {
	Domain, Name, Overload string
	Inputs, Outputs        []string
	Defaults               []Attribute
	Opsets                 map[string]int
	Nodes                  []*Node
}

// Node is a NodeProto.
type Node struct {
	Name                 string
	Domain, Op, Overload string
	Inputs, Outputs      []string
	Attributes           []Attribute
}

// Attribute is an AttributeProto.
type Attribute struct {
	Name string
	Ref  string // in a function, the attribute of the call that it stands for
	// Value is an int64, float32 or string, a slice of one of these, an
	// *array.Array or a *Graph. It is nil for the kinds that nothing here takes.
	Value any
}

// ValueInfo is a ValueInfoProto: what a graph declares of an input or output.
type ValueInfo struct {
	Name      string
	Container string // "sequence", "map", "optional" or "sparse tensor"; empty for a tensor
	Type      array.Type
	Shape     []Dim // nil if not even the rank is declared
}

// Dim is a declared axis.
type Dim struct {
	Len  int // -1 if it is dynamic
	Name string
}

func (d *decoder) model(message field) *Model {
	m := &Model{Opsets: map[string]int{}, Metadata: map[string]string{}}
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			m.IRVersion = int(d.int(f))
		case 2:
			m.Producer = d.text(f)
		case 3:
			m.ProducerVersion = d.text(f)
		case 7:
			m.Graph = d.graph(f)
		case 8:
			d.opset(m.Opsets, f)
		case 14:
			d.entry(m.Metadata, f)
		case 25:
			m.Functions = append(m.Functions, d.function(f))
		}
	}
	switch {
	case m.Graph == nil:
		d.failf("it has no graph")
	case len(m.Opsets) == 0:
		d.failf("it names no opset, and may be cut short")
	}
	return m
}

func (d *decoder) domain(f field) string {
	if name := d.text(f); name != "ai.onnx" {
		return name
	}
	return ""
}

func (d *decoder) opset(opsets map[string]int, message field) {
	domain, version := "", 0
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			domain = d.domain(f)
		case 2:
			version = int(d.int(f))
		}
	}
	opsets[domain] = max(opsets[domain], version)
}

func (d *decoder) graph(message field) *Graph {
	if d.depth++; d.depth > MaxDepth {
		d.failf("its graphs nest deeper than the limit of %d", MaxDepth)
	}
	g := &Graph{}
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			g.Nodes = append(g.Nodes, d.node(f))
		case 2:
			g.Name = d.text(f)
		case 5:
			g.Initializers = append(g.Initializers, d.tensor(f))
		case 11:
			g.Inputs = append(g.Inputs, d.valueInfo(f))
		case 12:
			g.Outputs = append(g.Outputs, d.valueInfo(f))
		case 15:
			g.Initializers = append(g.Initializers, d.sparseTensor(f))
		}
	}
	d.depth--
	return g
}

func (d *decoder) function(message field) *Function {
	fn := &Function{Opsets: map[string]int{}}
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			fn.Name = d.text(f)
		case 4:
			fn.Inputs = append(fn.Inputs, d.text(f))
		case 5:
			fn.Outputs = append(fn.Outputs, d.text(f))
		case 7:
			fn.Nodes = append(fn.Nodes, d.node(f))
		case 9:
			d.opset(fn.Opsets, f)
		case 10:
			fn.Domain = d.domain(f)
		case 11:
			fn.Defaults = append(fn.Defaults, d.attribute(f))
		case 13:
			fn.Overload = d.text(f)
		}
	}
	if fn.Name == "" {
		d.failf("a function has no name")
	}
	return fn
}

func (d *decoder) node(message field) *Node {
	if d.nodes++; d.nodes > MaxNodes {
		d.failf("it is over the limit of %d nodes", MaxNodes)
	}
	n := &Node{}
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			n.Inputs = append(n.Inputs, d.text(f))
		case 2:
			n.Outputs = append(n.Outputs, d.text(f))
		case 3:
			n.Name = d.text(f)
		case 4:
			n.Op = d.text(f)
		case 5:
			n.Attributes = append(n.Attributes, d.attribute(f))
		case 7:
			n.Domain = d.domain(f)
		case 8:
			n.Overload = d.text(f)
		}
	}
	if n.Op == "" {
		d.failf("a node has no operator")
	}
	return n
}

// zeroOfKind is the value of an attribute that states only its kind, as writers of proto3 leave a zero.
var zeroOfKind = map[int64]any{1: float32(0), 2: int64(0), 3: "", 6: []float32{}, 7: []int64{}, 8: []string{}}

func (d *decoder) attribute(message field) (a Attribute) {
	var (
		kind   int64
		floats []float32
		ints   []int64
		texts  []string
	)
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			a.Name = d.text(f)
		case 2:
			a.Value = d.float(f)
		case 3:
			a.Value = d.int(f)
		case 4:
			a.Value = d.text(f)
		case 5:
			a.Value = d.tensor(f).Array
		case 6:
			a.Value = d.graph(f)
		case 7:
			for bits := range d.numbers(f, protowire.Fixed32Type) {
				d.count()
				floats = append(floats, math.Float32frombits(uint32(bits)))
			}
		case 8:
			ints = d.appendInts(ints, f)
		case 9:
			texts = append(texts, d.text(f))
		case 20:
			kind = d.int(f)
		case 21:
			a.Ref = d.text(f)
		case 22:
			a.Value = d.sparseTensor(f).Array
		}
	}
	switch {
	case a.Name == "":
		d.failf("an attribute has no name")
	case floats != nil:
		a.Value = floats
	case ints != nil:
		a.Value = ints
	case texts != nil:
		a.Value = texts
	case a.Value == nil:
		a.Value = zeroOfKind[kind]
	}
	return a
}

var containers = map[protowire.Number]string{4: "sequence", 5: "map", 8: "sparse tensor", 9: "optional"}

func (d *decoder) valueInfo(message field) (v ValueInfo) {
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			v.Name = d.text(f)
		case 2:
			for kind := range d.fields(f) {
				if kind.number == 1 {
					d.tensorType(&v, kind)
				} else if name, ok := containers[kind.number]; ok {
					v.Container = name
				}
			}
		}
	}
	if v.Name == "" {
		d.failf("an input or output has no name")
	}
	return v
}

func (d *decoder) tensorType(v *ValueInfo, message field) {
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			v.Type = array.Type(d.int(f))
		case 2:
			v.Shape = []Dim{}
			for dim := range d.fields(f) {
				if dim.number == 1 {
					v.Shape = append(v.Shape, d.dim(dim))
				}
				if len(v.Shape) > array.MaxRank {
					d.failf("%q is over the limit of %d axes", v.Name, array.MaxRank)
				}
			}
		}
	}
}

func (d *decoder) dim(message field) Dim {
	d.count()
	dim := Dim{Len: -1}
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			dim.Len = int(max(d.int(f), -1))
		case 2:
			dim.Name = d.text(f)
		}
	}
	return dim
}
