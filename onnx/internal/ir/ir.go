// Package ir is a model as it is run: functions are inlined, values are
// numbered, nodes are in an order in which they can run, and what no output
// needs is gone.
package ir

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// ID numbers the values of one graph, from 0.
type ID int

// Absent stands for an optional operand that is left out, and for a result that nothing reads.
const Absent ID = -1

// Graph is the model's graph, or a body of If, Loop or Scan. It runs on one
// operand for each of Inputs, followed by one for each of Captures.
type Graph struct {
	Inputs   []Port // without those that have an initializer
	Captures []ID   // the values that a body takes from the graphs around it
	Outputs  []Port // one may be an input or a constant, or repeat another
	Nodes    []*Node
	Values   []Value // by ID
}

// Value is what is known of a value before anything runs.
type Value struct {
	Name string
	// Constant is an initializer or the result of a Constant node, and else nil.
	// A body has the constants that it uses from outside as its own, with the same pointer.
	Constant *array.Array
}

// Port is an input or output, with what the model declares of it.
type Port struct {
	proto.ValueInfo
	ID ID
}

// Node is one use of an operator.
type Node struct {
	Name       string
	Domain, Op string // the default domain is ""
	Opset      int    // of that domain
	// Inputs are all the values that the node reads. The last Captured of them
	// are not the operator's own operands: they go to each body's Captures.
	Inputs   []ID
	Captured int
	Outputs  []ID
	// Attributes hold an int64, float32 or string, a slice of one of these, an
	// *array.Array or a *Graph; or nil, for a kind that no operator here takes.
	Attributes map[string]any
}

// Operator returns the name of the operator, after its domain unless that is the default one.
func (n *Node) Operator() string {
	if n.Domain == "" {
		return n.Op
	}
	return n.Domain + "." + n.Op
}

// String names the node for a message.
func (n *Node) String() string {
	if n.Name == "" {
		return n.Operator()
	}
	return fmt.Sprintf("%s %q", n.Operator(), n.Name)
}

// Gives reports whether anything reads the node's i-th result.
func (n *Node) Gives(i int) bool { return i < len(n.Outputs) && n.Outputs[i] != Absent }

// Bodies returns the node's subgraphs, in the order of their attributes' names.
func (n *Node) Bodies() (bodies []*Graph) {
	for _, name := range slices.Sorted(maps.Keys(n.Attributes)) {
		if body, ok := n.Attributes[name].(*Graph); ok {
			bodies = append(bodies, body)
		}
	}
	return bodies
}

// All yields g and every graph within it.
func (g *Graph) All() iter.Seq[*Graph] {
	return func(yield func(*Graph) bool) {
		for queue := []*Graph{g}; len(queue) > 0 && yield(queue[0]); queue = queue[1:] {
			for _, n := range queue[0].Nodes {
				queue = append(queue, n.Bodies()...)
			}
		}
	}
}
