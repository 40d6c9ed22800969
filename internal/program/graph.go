// Package program turns a graph into the ggml program that computes it.
//
// A [Graph] is lowered to one step for each node, which is cheap enough to do for
// every run and serves as its identity. A [Plan] is made once for a graph and a
// device: passes rewrite the steps, and then the index checks and the cost are
// worked out. A [Program] is a plan in ggml's own tensors. Callers speak only of
// nodes; the plan knows which step each has become.
package program

import (
	"slices"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// Node is one tensor of a Graph. Its numbers refer to earlier nodes; -1 is none.
type Node struct {
	Fn     ops.Fn
	Desc   *capi.Desc
	Effect *capi.Effect
	In     [ops.MaxOperands]int32 // the operands that Effect.Src names

	Root   int32 // the node that owns the memory, which may be this one
	Offset int   // in bytes from the start of Root

	Given bool // the value is taken as it is, and not computed
	Kept  bool // of a root: its memory may be read after the run, so no pass may remove it
	Input bool // it is set before each run
}

// String names the node in a message.
func (n *Node) String() string {
	if n.Given {
		return "the tensor " + n.Desc.String()
	}
	return n.Fn.String() + " " + n.Desc.String()
}

// computes reports whether running the node does any work.
func (n *Node) computes() bool { return !n.Given && (n.Effect.ViewOf < 0 || n.Effect.Writes != 0) }

// Graph is the tensors of a computation, in an order in which they can run.
type Graph struct {
	Nodes []Node

	steps   []capi.Step
	readers []int32
}

// Reset empties the graph and keeps its capacity.
func (g *Graph) Reset() {
	clear(g.Nodes)
	g.Nodes = g.Nodes[:0]
}

// Lower makes a step of each node. It must follow any change to Nodes.
func (g *Graph) Lower() {
	size := len(g.Nodes)
	g.steps = slices.Grow(g.steps[:0], size)[:size]
	g.readers = slices.Grow(g.readers[:0], size)[:size]
	clear(g.readers)
	for i := range int32(size) {
		g.lower(i)
	}
	for i := range g.steps {
		switch n := &g.Nodes[i]; {
		case g.Nodes[n.Root].Kept:
			g.steps[i].Flags |= capi.FlagOutput
		case int(n.Root) == i && g.readers[i] == 1:
			g.steps[i].Flags |= capi.FlagTransient
		}
	}
}

func (g *Graph) lower(i int32) {
	n, step := &g.Nodes[i], &g.steps[i]
	*step = capi.NewStep(n.Desc)
	if n.Input {
		step.Flags = capi.FlagInput
	}
	if n.Root != i {
		step.ViewOf, step.ViewOffset = n.Root, n.Offset
	}
	switch {
	case !n.Given:
		g.link(i)
	case n.Root == i:
		step.Op, step.Params = capi.OpNone, [16]int32{}
	default:
		step.Op, step.Src[0] = capi.OpView, n.Root
	}
}

// link points step i at its operands.
func (g *Graph) link(i int32) {
	n, step := &g.Nodes[i], &g.steps[i]
	for slot, operand := range n.Effect.Src {
		if operand == capi.Self {
			step.Src[slot] = i
		}
		if operand < 0 {
			continue
		}
		step.Src[slot] = n.In[operand]
		g.readers[n.In[operand]]++
		if operand == n.Effect.ViewOf {
			g.readers[n.In[operand]]++ // sharing its memory rules out leaving it unwritten
		}
	}
}

// Key returns bytes that are equal for lowered graphs that can share a plan. They last until the next Lower.
func (g *Graph) Key() []byte { return capi.StepBytes(g.steps) }

// Unread reports whether no node of the lowered graph has node i as an operand.
func (g *Graph) Unread(i int) bool { return g.readers[i] == 0 }

// retuned reports whether the parameters of some op have changed since Lower.
func (g *Graph) retuned() bool {
	for i := range g.Nodes {
		if n := &g.Nodes[i]; !n.Given && n.Desc.Params != g.steps[i].Params {
			return true
		}
	}
	return false
}
