package ir

import (
	"maps"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// Build returns the graph of a model. It shares the model's arrays and nothing else that is large.
func Build(m *proto.Model) (*Graph, error) {
	all := &model{functions: map[functionKey]*proto.Function{}}
	for _, fn := range m.Functions {
		all.functions[functionKey{fn.Domain, fn.Name, fn.Overload}] = fn
	}
	b, err := all.graph(m.Graph, nil, &scope{opsets: m.Opsets})
	if err != nil {
		return nil, err
	}
	return b.Graph, nil
}

func malformed(format string, args ...any) error { return fault.New(proto.ErrFormat, format, args...) }

// model is what the builders of all graphs share.
type model struct {
	functions           map[functionKey]*proto.Function
	depth, nodes, items int
}

type functionKey struct{ domain, name, overload string }

// enter goes one body or call deeper, at the cost of some items. The caller must leave.
func (m *model) enter(items int) error {
	if m.depth++; m.depth > proto.MaxDepth {
		return malformed("its functions call themselves, or nest with its graphs deeper than the limit of %d", proto.MaxDepth)
	}
	return m.spend(0, items)
}

func (m *model) leave() { m.depth-- }

// spend keeps inlining within the limits of a file.
func (m *model) spend(nodes, items int) error {
	m.nodes += nodes
	m.items += items
	if m.nodes > proto.MaxNodes || m.items > proto.MaxItems {
		return malformed("with its functions inlined, it is over the limit of %d nodes or %d names", proto.MaxNodes, proto.MaxItems)
	}
	return nil
}

// builder makes one graph.
type builder struct {
	*Graph
	model    *model
	outer    *builder
	borrowed map[ID]ID // this graph's number for a value of the outer one
}

// reference is a value of some graph. The zero reference is an absent one.
type reference struct {
	owner *builder
	id    ID
}

// scope says what names mean in one graph, or in one call of a function.
type scope struct {
	outer      *scope
	values     map[string]reference
	opsets     map[string]int
	attributes map[string]argument // of the call
}

// argument is an attribute's value, with the scope in which a graph would be read.
type argument struct {
	value any
	scope *scope
}

func (m *model) graph(g *proto.Graph, outer *builder, around *scope) (*builder, error) {
	defer m.leave()
	if err := m.enter(len(g.Inputs) + len(g.Outputs) + len(g.Initializers)); err != nil {
		return nil, err
	}
	b := &builder{Graph: &Graph{}, model: m, outer: outer, borrowed: map[ID]ID{}}
	s := &scope{around, map[string]reference{}, around.opsets, around.attributes}
	for _, t := range g.Initializers {
		s.values[t.Name] = reference{b, b.add(Value{t.Name, t.Array})}
	}
	for _, input := range g.Inputs {
		if r, ok := s.values[input.Name]; ok && b.Values[r.id].Constant != nil {
			continue
		}
		id, err := b.define(s, input.Name)
		if err != nil {
			return nil, err
		}
		b.Inputs = append(b.Inputs, Port{input, id})
	}
	if err := b.addNodes(g.Nodes, s, nil); err != nil {
		return nil, err
	}
	for _, output := range g.Outputs {
		id, err := b.lookUp(s, output.Name)
		if err != nil {
			return nil, err
		}
		if id == Absent {
			return nil, malformed("the output %q is an operand that was left out", output.Name)
		}
		b.Outputs = append(b.Outputs, Port{output, id})
	}
	if err := b.sort(); err != nil {
		return nil, err
	}
	b.prune()
	return b, nil
}

func (b *builder) add(v Value) ID {
	b.Values = append(b.Values, v)
	return ID(len(b.Values) - 1)
}

func (b *builder) define(s *scope, name string) (ID, error) {
	if _, ok := s.values[name]; ok {
		return Absent, malformed("%q is defined twice", name)
	}
	id := b.add(Value{Name: name})
	s.values[name] = reference{b, id}
	return id, nil
}

func (b *builder) lookUp(s *scope, name string) (ID, error) {
	if name == "" {
		return Absent, nil
	}
	for ; s != nil; s = s.outer {
		if r, ok := s.values[name]; ok {
			return b.borrow(r), nil
		}
	}
	return Absent, malformed("nothing defines %q", name)
}

// borrow returns this graph's number for r, which it captures through every graph in between.
func (b *builder) borrow(r reference) ID {
	switch r.owner {
	case nil:
		return Absent
	case b:
		return r.id
	}
	outer := b.outer.borrow(r)
	id, ok := b.borrowed[outer]
	if !ok {
		b.model.items++
		id = b.add(b.outer.Values[outer])
		b.borrowed[outer] = id
	}
	return id
}

// addNodes adds the nodes of a graph or a function. It names all their results
// first, since files do not always list a node before its readers. A result
// that is in bound takes the number given there, and is deleted from it.
func (b *builder) addNodes(nodes []*proto.Node, s *scope, bound map[string]ID) error {
	var made []*Node
	var sources []*proto.Node
	for _, source := range nodes {
		if err := b.model.spend(1, len(source.Inputs)+len(source.Outputs)+len(source.Attributes)); err != nil {
			return err
		}
		n := &Node{Name: source.Name, Domain: source.Domain, Op: source.Op, Opset: s.opsets[source.Domain]}
		for _, name := range source.Outputs {
			id, err := b.result(s, name, bound)
			if err != nil {
				return err
			}
			n.Outputs = append(n.Outputs, id)
		}
		if value := constant(source, s); value != nil {
			b.Values[n.Outputs[0]].Constant = value
			continue
		}
		made, sources = append(made, n), append(sources, source)
	}
	for i, n := range made {
		if err := b.connect(n, sources[i], s); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) result(s *scope, name string, bound map[string]ID) (ID, error) {
	if name == "" {
		return Absent, nil
	}
	if id, ok := bound[name]; ok {
		delete(bound, name)
		s.values[name] = reference{b, id}
		return id, nil
	}
	return b.define(s, name)
}

// arguments returns a node's attributes, with those that refer to the call's filled in.
func (s *scope) arguments(n *proto.Node) map[string]argument {
	arguments := make(map[string]argument, len(n.Attributes))
	for _, a := range n.Attributes {
		if a.Ref == "" {
			arguments[a.Name] = argument{a.Value, s}
		} else if given, ok := s.attributes[a.Ref]; ok {
			arguments[a.Name] = given
		}
	}
	return arguments
}

// constant returns the value of a well-formed Constant node, and nil for any other.
func constant(n *proto.Node, s *scope) *array.Array {
	if n.Op != "Constant" || n.Domain != "" || len(n.Outputs) != 1 || n.Outputs[0] == "" {
		return nil
	}
	arguments := slices.Collect(maps.Values(s.arguments(n)))
	if len(arguments) != 1 {
		return nil
	}
	switch v := arguments[0].value.(type) {
	case *array.Array:
		return v
	case int64:
		return array.Scalar(v)
	case float32:
		return array.Scalar(v)
	case []int64:
		return array.Of(v, len(v))
	case []float32:
		return array.Of(v, len(v))
	}
	return nil
}

// connect gives n its operands and attributes, and adds it, or the function that it calls.
func (b *builder) connect(n *Node, source *proto.Node, s *scope) error {
	for _, name := range source.Inputs {
		id, err := b.lookUp(s, name)
		if err != nil {
			return err
		}
		n.Inputs = append(n.Inputs, id)
	}
	arguments := s.arguments(source)
	if fn, ok := b.model.functions[functionKey{source.Domain, source.Op, source.Overload}]; ok {
		return b.inline(fn, n, arguments, s.opsets)
	}
	if n.Name == "" && n.Gives(0) {
		n.Name = b.Values[n.Outputs[0]].Name
	}
	n.Attributes = make(map[string]any, len(arguments))
	var bodies []*builder
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		a := arguments[name]
		if g, ok := a.value.(*proto.Graph); ok {
			body, err := b.model.graph(g, b, a.scope)
			if err != nil {
				return err
			}
			bodies, a.value = append(bodies, body), body.Graph
		}
		n.Attributes[name] = a.value
	}
	b.Nodes = append(b.Nodes, n)
	return b.capture(n, bodies)
}

// capture makes operands of the values that n's bodies borrow, and gives each body all of them.
func (b *builder) capture(n *Node, bodies []*builder) error {
	var captured []ID
	for _, body := range bodies {
		captured = slices.AppendSeq(captured, maps.Keys(body.borrowed))
	}
	slices.Sort(captured)
	captured = slices.Compact(captured)
	if err := b.model.spend(0, len(captured)*len(bodies)); err != nil {
		return err
	}
	for _, body := range bodies {
		for _, outer := range captured {
			body.Captures = append(body.Captures, body.borrow(reference{b, outer}))
		}
	}
	n.Inputs, n.Captured = append(n.Inputs, captured...), len(captured)
	return nil
}

// inline adds the nodes of fn in the place of a call.
func (b *builder) inline(fn *proto.Function, call *Node, arguments map[string]argument, opsets map[string]int) error {
	defer b.model.leave()
	if err := b.model.enter(len(fn.Inputs) + len(fn.Defaults) + len(fn.Opsets) + len(opsets)); err != nil {
		return err
	}
	if len(call.Inputs) > len(fn.Inputs) || len(call.Outputs) > len(fn.Outputs) {
		return malformed("%v has more inputs or outputs than its function", call)
	}
	s := &scope{values: map[string]reference{}, opsets: maps.Clone(opsets), attributes: arguments}
	maps.Copy(s.opsets, fn.Opsets)
	for _, a := range fn.Defaults {
		if _, ok := arguments[a.Name]; !ok {
			arguments[a.Name] = argument{a.Value, s}
		}
	}
	for i, name := range fn.Inputs {
		s.values[name] = reference{}
		if i < len(call.Inputs) && call.Inputs[i] != Absent {
			s.values[name] = reference{b, call.Inputs[i]}
		}
	}
	bound := map[string]ID{}
	for i, id := range call.Outputs {
		if _, isInput := s.values[fn.Outputs[i]]; id != Absent && !isInput {
			bound[fn.Outputs[i]] = id
		}
	}
	if err := b.addNodes(fn.Nodes, s, bound); err != nil {
		return err
	}
	for i, id := range call.Outputs {
		source, err := b.lookUp(s, fn.Outputs[i])
		if err != nil {
			return err
		}
		if id != Absent && id != source { // the function returns an input, or one value twice
			b.Nodes = append(b.Nodes, &Node{Name: call.Name, Op: "Identity", Opset: max(s.opsets[""], 1), Inputs: []ID{source}, Outputs: []ID{id}})
		}
	}
	return nil
}
