package ir

import "slices"

// sort puts every node after those whose results it reads, and otherwise keeps their order.
func (b *builder) sort() error {
	const (
		waiting = iota
		open
		placed
	)
	producer := make([]int, len(b.Values)) // its index plus 1
	for i, n := range b.Nodes {
		for _, id := range n.Outputs {
			if id != Absent {
				producer[id] = i + 1
			}
		}
	}
	type visit struct{ node, input int }
	var stack []visit
	state := make([]uint8, len(b.Nodes))
	sorted := make([]*Node, 0, len(b.Nodes))
	for root := range b.Nodes {
		if state[root] == waiting {
			state[root], stack = open, append(stack, visit{node: root})
		}
		for len(stack) > 0 {
			top := &stack[len(stack)-1]
			n := b.Nodes[top.node]
			if top.input == len(n.Inputs) {
				state[top.node], sorted, stack = placed, append(sorted, n), stack[:len(stack)-1]
				continue
			}
			id := n.Inputs[top.input]
			top.input++
			if id == Absent || producer[id] == 0 {
				continue
			}
			switch next := producer[id] - 1; state[next] {
			case open:
				return malformed("the graph has a cycle through %q", b.Values[id].Name)
			case waiting:
				state[next], stack = open, append(stack, visit{node: next})
			}
		}
	}
	b.Nodes = sorted
	return nil
}

// prune drops the nodes, results, constants and captures that no output needs.
func (b *builder) prune() {
	needed := make([]bool, len(b.Values))
	for _, output := range b.Outputs {
		needed[output.ID] = true
	}
	for i, n := range slices.Backward(b.Nodes) {
		b.Nodes[i] = nil
		for k, id := range n.Outputs {
			if id != Absent && needed[id] {
				b.Nodes[i] = n
			} else {
				n.Outputs[k] = Absent
			}
		}
		for _, id := range n.Inputs {
			if id != Absent && b.Nodes[i] != nil {
				needed[id] = true
			}
		}
	}
	b.Nodes = slices.DeleteFunc(b.Nodes, func(n *Node) bool { return n == nil })
	for outer, id := range b.borrowed {
		if !needed[id] || b.Values[id].Constant != nil {
			delete(b.borrowed, outer)
		}
	}
	for id := range b.Values {
		if !needed[id] {
			b.Values[id].Constant = nil
		}
	}
}
