package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/lower"
	"github.com/ggml/ggml/onnx/internal/plain"
)

// foldingTime bounds what loading spends on constants. The rest are folded by the first run, which has a context.
const foldingTime = 10 * time.Second

// program is a graph, or a body within one, after its constants are folded.
type program struct {
	graph *ir.Graph
	nodes []*node
	start boundary
}

// node is one of a program, and where it was last planned to run.
type node struct {
	*ir.Node
	op    *plain.Op
	use   lower.Use
	place atomic.Int32
}

// boundary is a point between stages.
type boundary struct {
	nodes  []int   // those that have not run, in order
	given  []ir.ID // what they and the outputs need from earlier stages; and likewise
	folded []ir.ID // what those stages knew from shapes alone
}

func (e *Engine) prepare(ctx context.Context, g *ir.Graph) (*program, error) {
	p := &program{graph: g}
	e.programs = append(e.programs, p)
	readers := readersOf(g)
	for id := range g.Values {
		if readers[id] == 0 {
			g.Values[id].Constant = nil
		}
	}
	body := func(g *ir.Graph) (plain.Runner, error) { return e.prepare(ctx, g) }
	for i, n := range g.Nodes {
		op, err := plain.New(n, body)
		if err != nil {
			return nil, err
		}
		p.nodes = append(p.nodes, &node{Node: n, op: op})
		if fold(ctx, g, op, readers) {
			p.nodes[i].setPlace(Folded)
		} else {
			p.start.nodes = append(p.start.nodes, i)
		}
	}
	for _, input := range g.Inputs {
		p.start.given = append(p.start.given, input.ID)
	}
	p.start.given = append(p.start.given, g.Captures...)
	p.findUses(readers)
	return p, p.moveWeights(e.weights, readers)
}

// readersOf counts the uses of each value, as an operand or an output.
func readersOf(g *ir.Graph) []int {
	readers := make([]int, len(g.Values))
	for _, n := range g.Nodes {
		for _, id := range n.Inputs {
			if id != ir.Absent {
				readers[id]++
			}
		}
	}
	for _, output := range g.Outputs {
		readers[output.ID]++
	}
	return readers
}

// fold computes a node whose operands are all constants, and drops those that nothing else reads.
// A node that fails is left for the run that reaches it, if any does.
func fold(ctx context.Context, g *ir.Graph, op *plain.Op, readers []int) bool {
	n := op.Node
	operands := make([]*array.Array, len(n.Inputs))
	for i, id := range n.Inputs {
		if id == ir.Absent {
			continue
		}
		if operands[i] = g.Values[id].Constant; operands[i] == nil {
			return false
		}
	}
	if len(n.Bodies()) > 0 || ctx.Err() != nil {
		return false
	}
	results, err := op.Run(ctx, operands)
	if err != nil {
		return false
	}
	for i, id := range n.Outputs {
		if id != ir.Absent {
			g.Values[id].Constant = results[i]
		}
	}
	for _, id := range n.Inputs {
		if id == ir.Absent {
			continue
		}
		if readers[id]--; readers[id] == 0 {
			g.Values[id].Constant = nil
		}
	}
	return true
}

func (p *program) findUses(readers []int) {
	floatCasts := make([]int, len(readers))
	for _, n := range p.nodes {
		if n.Op == "Cast" && n.Attributes["to"] == int64(array.Float32) {
			floatCasts[n.Inputs[0]]++
		}
	}
	for _, n := range p.nodes {
		n.use.AsFloat = n.Gives(0) && floatCasts[n.Outputs[0]] == readers[n.Outputs[0]]
	}
}

// moveWeights replaces each large constant that a node reads as its weights by a placeholder for its copy in s.
func (p *program) moveWeights(s *store, readers []int) error {
	for _, i := range p.start.nodes {
		n := p.nodes[i]
		for operand, id := range n.Inputs {
			if id == ir.Absent {
				continue
			}
			v := &p.graph.Values[id]
			if v.Constant == nil || !v.Constant.Known() || v.Constant.Len() < smallestWeight {
				continue
			}
			if layout, ok := lower.LayoutFor(n.Node, operand, v.Constant); ok {
				layout.AnyType = layout.AnyType || v.Constant.Rank() == 2 && readers[id] == 1 && p.scalesIntegers(n, operand)
				if err := s.adopt(v, layout); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// scalesIntegers reports whether an operand of n is 8-bit weights with a zero point of 0, whose
// products are then scaled. Like floats, they may be rounded to the type that the user asks for.
func (p *program) scalesIntegers(n *node, operand int) bool {
	if scaled := n.Op == "QLinearMatMul" || n.Op == "MatMulInteger" && n.use.AsFloat && operand == 1; !scaled {
		return false
	}
	zero := operand + 2
	return zero >= len(n.Inputs) || n.Inputs[zero] == ir.Absent || lower.IsZero(p.graph.Values[n.Inputs[zero]].Constant)
}

// needed reports which values the given nodes and the outputs read.
func (p *program) needed(nodes []int) []bool {
	needed := make([]bool, len(p.graph.Values))
	for _, i := range nodes {
		for _, id := range p.nodes[i].Inputs {
			if id != ir.Absent {
				needed[id] = true
			}
		}
	}
	for _, output := range p.graph.Outputs {
		needed[output.ID] = true
	}
	return needed
}

func (b *boundary) equal(other *boundary) bool {
	return slices.Equal(b.nodes, other.nodes) && slices.Equal(b.given, other.given) && slices.Equal(b.folded, other.folded)
}

// workerKey finds, in the context of a node with bodies, the worker that runs it.
type workerKey struct{}

// Run implements [plain.Runner] for a body.
func (p *program) Run(ctx context.Context, operands []*array.Array) ([]*array.Array, error) {
	return ctx.Value(workerKey{}).(*worker).runProgram(ctx, p, operands)
}
