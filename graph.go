package ggml

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/ggml/ggml/internal/base/atomicfile"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/program"
)

// Graph is the ops that some outputs depend on, in the order in which they run.
// It belongs to the context that built it.
type Graph struct {
	ctx      *Context
	gen      uint64
	outputs  map[*node]bool
	nodes    []*node // what Node indexes: the ops and the parameters
	owners   []owner
	contexts locks.Set

	// The rest is guarded by the lock of ctx.
	lowering
	views   map[[2]int]*Graph
	program *program.Program
	plain   bool // a backend that runs only ggml's ops has needed it, so no pass may fuse it
	cleanup runtime.Cleanup
	bound   graphBinding
}

// owner is a context whose tensors a graph uses.
type owner struct {
	ctx   *Context
	gen   uint64
	moves uint64 // when the graph was bound
}

var errStaticOnly = fault.New(ErrUnsupported, "a dynamic context has no graphs or pools; read a result to compute it")

// BuildForwardExpand returns a new graph that computes the outputs
// (ggml_build_forward_expand). If an op on the way to one of them failed, it
// returns that op's error. A graph holds up to 1,048,576 tensors.
func (c *Context) BuildForwardExpand(outputs ...*Tensor) (*Graph, error) {
	nodes := make([]*node, len(outputs))
	for i, t := range outputs {
		if err := t.check(); err != nil {
			return nil, newError(err, t)
		}
		if t.ctx.dyn != nil {
			return nil, newError(errStaticOnly, t)
		}
		nodes[i] = t.node
	}
	g, err := c.newGraph(nodes, func(*node) bool { return false })
	return g, newError(err)
}

func (c *Context) newGraph(outputs []*node, given func(*node) bool) (*Graph, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	if c.dyn != nil {
		return nil, errStaticOnly
	}
	g := &Graph{ctx: c, gen: c.gen.Load(), outputs: make(map[*node]bool, len(outputs))}
	for _, n := range outputs {
		g.outputs[n] = true
	}
	if err := g.collect(outputs, given); err != nil {
		return nil, err
	}
	g.addOwner(c, g.gen, true)
	for i, n := range g.tensors {
		g.addOwner(n.ctx, n.gen, !g.given[i] && !n.isView())
		for operand, in := range n.in {
			if !g.given[i] && n.effect.Writes&(1<<operand) != 0 {
				g.addOwner(in.root.ctx, in.root.gen, true)
			}
		}
	}
	err := g.locked(func() error {
		if err := c.charge(capi.GraphOverhead(len(g.tensors)), "graph"); err != nil {
			return err
		}
		for i, n := range g.tensors {
			if !g.given[i] || n.flags&capi.FlagParam != 0 {
				g.nodes = append(g.nodes, n)
			}
		}
		c.graphs = append(c.graphs, g)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return g, nil
}

func (g *Graph) addOwner(c *Context, gen uint64, write bool) {
	if o := (owner{ctx: c, gen: gen}); !slices.Contains(g.owners, o) {
		g.owners = append(g.owners, o)
	}
	g.contexts = g.contexts.With(&c.mu, write)
}

// Err returns ErrFreed or ErrStale if a context that the graph uses was freed or reset, and otherwise nil.
func (g *Graph) Err() error { return newError(g.check()) }

func (g *Graph) check() error {
	if g == nil || g.ctx == nil {
		return errNil("graph")
	}
	for i := range g.owners {
		if err := checkGen(g.owners[i].ctx, g.owners[i].gen); err != nil {
			return err
		}
	}
	return nil
}

// locked calls f with the contexts of the sound graph locked as a run needs them.
func (g *Graph) locked(f func() error) error { return g.lockedWithin(context.Background(), f) }

// lockedWithin is locked, but waits only until ctx is done.
func (g *Graph) lockedWithin(ctx context.Context, f func() error) error {
	if g == nil {
		return errNil("graph")
	}
	return g.lockedAs(ctx, g.contexts, f)
}

// lockedWhole is lockedWithin with every context held for writing.
func (g *Graph) lockedWhole(ctx context.Context, f func() error) error {
	var all locks.Set
	for i := range g.owners {
		all = all.With(&g.owners[i].ctx.mu, true)
	}
	return g.lockedAs(ctx, all, f)
}

func (g *Graph) lockedAs(ctx context.Context, contexts locks.Set, f func() error) error {
	if err := contexts.LockContext(ctx); err != nil {
		return err
	}
	defer contexts.Unlock()
	if err := g.check(); err != nil {
		return err
	}
	return f()
}

// NNodes returns the number of ops and parameters in the graph (ggml_graph_n_nodes).
func (g *Graph) NNodes() int {
	if g == nil {
		return 0
	}
	return len(g.nodes)
}

// Node returns node i, counting from the end if i is negative (ggml_graph_node).
// If there is none, the tensor carries ErrIndex.
func (g *Graph) Node(i int) *Tensor {
	if err := g.check(); err != nil {
		return &Tensor{err: newError(err)}
	}
	if i < -len(g.nodes) || i >= len(g.nodes) {
		return g.ctx.fail(fault.New(ErrIndex, "the graph has %d nodes, so there is no node %d", len(g.nodes), i))
	}
	return g.nodes[(i+len(g.nodes))%len(g.nodes)].handle
}

// GetTensor returns the first leaf or node with that name
// (ggml_graph_get_tensor). If there is none, the tensor carries ErrIndex.
func (g *Graph) GetTensor(name string) *Tensor {
	var found *Tensor
	err := g.locked(func() error {
		i := slices.IndexFunc(g.tensors, func(n *node) bool { return n.name == name })
		if i < 0 || name == "" {
			return fault.New(ErrIndex, "the graph has no tensor named %q", name)
		}
		found = g.tensors[i].handle
		return nil
	})
	if err != nil {
		return &Tensor{err: newError(err)}
	}
	return found
}

// View returns the graph of nodes i0 up to but not including i1
// (ggml_graph_view). What they need from earlier nodes must have been computed,
// and under an allocator marked with SetOutput.
func (g *Graph) View(i0, i1 int) (*Graph, error) {
	var view *Graph
	key := [2]int{i0, i1}
	err := g.locked(func() error {
		if i0 < 0 || i0 > i1 || i1 > len(g.nodes) {
			return fault.New(ErrIndex, "nodes %d to %d of a graph of %d", i0, i1, len(g.nodes))
		}
		view = g.views[key]
		return nil
	})
	if err != nil || view != nil {
		return view, newError(err)
	}
	inside := make(map[*node]bool, i1-i0)
	for _, n := range g.nodes[i0:i1] {
		inside[n] = true
	}
	if view, err = g.ctx.newGraph(g.nodes[i0:i1], func(n *node) bool { return !inside[n] }); err != nil {
		return nil, newError(err)
	}
	view.nodes = g.nodes[i0:i1]
	return view, newError(g.locked(func() error {
		if g.views == nil {
			g.views = make(map[[2]int]*Graph)
		}
		g.views[key] = view
		return nil
	}))
}

// Reset starts training afresh (ggml_graph_reset): it clears the moments of the
// graph's AdamW steps, and its results, gradients included, count as not computed.
func (g *Graph) Reset() error {
	var moments []*node
	err := g.locked(func() error {
		for _, n := range g.nodes {
			if !n.isLeaf() && !n.isView() {
				n.readyAt = 0
			}
			if n.fn == ops.FnOptStepAdamW {
				moments = append(moments, n.in[2], n.in[3])
			}
		}
		return nil
	})
	for _, m := range moments {
		if err == nil {
			err = m.handle.SetZero()
		}
	}
	return newError(err)
}

// markResults records whether the graph's nodes hold their values.
func (g *Graph) markResults(ready bool) {
	for i, n := range g.tensors {
		if g.given[i] || n.isView() {
			continue
		}
		if !ready {
			n.readyAt = 0
		} else if g.kept[g.rootOf(i)] {
			n.readyAt = n.root.placings
		}
		n.root.below = 0
		for operand := 0; n.effect.Writes>>operand != 0; operand++ {
			if n.effect.Writes&(1<<operand) != 0 {
				n.in[operand].root.overwritten()
			}
		}
	}
}

// Print writes a line for each tensor of the graph, in the order in which they run (ggml_graph_print).
func (g *Graph) Print(w io.Writer) error {
	return g.render(w, func(b *bytes.Buffer) {
		fmt.Fprintf(b, "graph of %d nodes and %d leaves\n", len(g.nodes), len(g.tensors)-len(g.nodes))
		for i, n := range g.tensors {
			fmt.Fprintf(b, "%4d  %-14s %v", i, g.kindOf(i), &n.desc)
			for _, operand := range g.operandsOf(i) {
				fmt.Fprintf(b, " #%d", operand)
			}
			if n.name != "" {
				fmt.Fprintf(b, " %q", n.name)
			}
			b.WriteByte('\n')
		}
	})
}

// WriteDot writes the graph in Graphviz's DOT language. Names are shown quoted
// as in Go, and cut after 100 characters.
func (g *Graph) WriteDot(w io.Writer) error { return g.writeDot(w, nil) }

// DumpDot replaces the file with the graph in the DOT language
// (ggml_graph_dump_dot). The tensors that are also in forward, which may be nil, are shaded.
func (g *Graph) DumpDot(forward *Graph, filename string) error {
	if err := g.check(); err != nil {
		return newError(err)
	}
	return atomicfile.Write(filename, func(w io.Writer) error { return g.writeDot(w, forward) })
}

// dotText keeps text literal inside a quoted label, where Graphviz reads backslashes and HTML entities.
var dotText = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

func (g *Graph) writeDot(w io.Writer, shaded *Graph) error {
	return g.render(w, func(b *bytes.Buffer) {
		b.WriteString("digraph ggml {\n  node [shape=box, fontname=\"monospace\"];\n")
		for i, n := range g.tensors {
			label := g.kindOf(i) + `\n` + n.desc.String()
			if n.name != "" {
				label += `\n` + dotText.Replace(fmt.Sprintf("%.100q", n.name))
			}
			fmt.Fprintf(b, "  t%d [label=\"%s\"", i, label)
			if shaded != nil {
				if _, ok := shaded.index[n]; ok {
					b.WriteString(", style=filled")
				}
			}
			b.WriteString("];\n")
			for position, operand := range g.operandsOf(i) {
				fmt.Fprintf(b, "  t%d -> t%d [label=%d];\n", operand, i, position)
			}
		}
		b.WriteString("}\n")
	})
}

// render writes what fill makes under the graph's locks, but outside them, since w may be slow.
func (g *Graph) render(w io.Writer, fill func(*bytes.Buffer)) error {
	if w == nil {
		return newError(errNil("writer"))
	}
	var b bytes.Buffer
	if err := g.locked(func() error { fill(&b); return nil }); err != nil {
		return newError(err)
	}
	_, err := b.WriteTo(w)
	return err
}

func (g *Graph) kindOf(i int) string {
	if g.given[i] {
		return "leaf"
	}
	return g.tensors[i].fn.String()
}

func (g *Graph) operandsOf(i int) (steps []int32) {
	for _, in := range g.tensors[i].in {
		if step, ok := g.index[in]; ok && !g.given[i] {
			steps = append(steps, step)
		}
	}
	return steps
}
