package ggml

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/ggml/ggml/internal/base/atomicfile"
)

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
