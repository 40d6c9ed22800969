package nn

import "slices"

// A Node is the output of a layer in a functional model.
type Node struct {
	layer  *Layer
	inputs []*Node
}

// Input is a place where data enters a model. It ports ggml_input; ids for an
// [Embedding] need no type of their own.
func Input(shape Shape, opts ...LayerOption) *Node {
	l := newLayer(spec{Kind: kindInput}, opts)
	// A shape that cannot be stored is left empty, which Compile reports.
	if len(shape) <= maxRank && shape.size() > 0 {
		copy(l.Input[:], shape)
	}
	return &Node{layer: l}
}

// Apply feeds n through the layers in order and returns the last one's output.
// It ports ggml_apply, and each ggml_layer_ function called on a node.
func (n *Node) Apply(layers ...*Layer) *Node {
	for _, l := range layers {
		n = &Node{layer: l, inputs: []*Node{n}}
	}
	return n
}

// Add sums two or more nodes of one shape. It takes an [Activation]. It ports ggml_layer_add.
func Add(nodes []*Node, opts ...LayerOption) *Node {
	return &Node{layer: newLayer(spec{Kind: kindAdd}, opts), inputs: slices.Clone(nodes)}
}

// Concatenate joins two or more nodes along a dimension of their [Shape],
// counted from 0; -1 is the last. It ports ggml_layer_concatenate.
func Concatenate(nodes []*Node, axis int, opts ...LayerOption) *Node {
	return &Node{layer: newLayer(spec{Kind: kindConcatenate, Axis: axis}, opts), inputs: slices.Clone(nodes)}
}

// Layer returns the layer whose output n is.
func (n *Node) Layer() *Layer {
	if n == nil {
		return nil
	}
	return n.layer
}

// TopoSort returns the outputs and every node they depend on, each after its
// inputs. It ports nn_topo_sort.
func TopoSort(outputs ...*Node) []*Node {
	var order []*Node
	seen := map[*Node]bool{nil: true}
	var visit func(nodes []*Node)
	visit = func(nodes []*Node) {
		for _, n := range nodes {
			if !seen[n] {
				seen[n] = true
				visit(n.inputs)
				order = append(order, n)
			}
		}
	}
	visit(outputs)
	return order
}
