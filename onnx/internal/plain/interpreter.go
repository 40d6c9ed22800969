package plain

import (
	"context"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
)

// Runner runs a graph, from any number of goroutines. It takes an operand for
// each of the graph's Inputs and then each of its Captures, and returns one
// result for each of its Outputs.
type Runner interface {
	Run(ctx context.Context, operands []*array.Array) ([]*array.Array, error)
}

// Preparer makes a graph ready to run.
type Preparer func(*ir.Graph) (Runner, error)

// interpreter runs a graph node by node.
type interpreter struct {
	graph    *ir.Graph
	ops      []*Op
	lastRead []int // the node after which each value can go
}

// Interpret is the [Preparer] that runs every node in Go.
func Interpret(g *ir.Graph) (Runner, error) {
	p := &interpreter{graph: g, lastRead: make([]int, len(g.Values))}
	for i, n := range g.Nodes {
		op, err := New(n, Interpret)
		if err != nil {
			return nil, err
		}
		p.ops = append(p.ops, op)
		for _, id := range n.Inputs {
			if id != ir.Absent {
				p.lastRead[id] = i
			}
		}
	}
	for _, output := range g.Outputs {
		p.lastRead[output.ID] = len(g.Nodes)
	}
	return p, nil
}

func (p *interpreter) Run(ctx context.Context, operands []*array.Array) ([]*array.Array, error) {
	g := p.graph
	values := make([]*array.Array, len(g.Values))
	for id, v := range g.Values {
		values[id] = v.Constant
	}
	for i, input := range g.Inputs {
		values[input.ID] = operands[i]
	}
	for i, id := range g.Captures {
		values[id] = operands[len(g.Inputs)+i]
	}
	for i := range p.ops {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := p.step(ctx, i, values); err != nil {
			return nil, err
		}
	}
	out := make([]*array.Array, len(g.Outputs))
	for i, output := range g.Outputs {
		out[i] = values[output.ID]
	}
	return out, nil
}

func (p *interpreter) step(ctx context.Context, i int, values []*array.Array) error {
	n := p.ops[i].Node
	in := make([]*array.Array, len(n.Inputs))
	for k, id := range n.Inputs {
		if id != ir.Absent {
			in[k] = values[id]
		}
	}
	out, err := p.ops[i].Run(ctx, in)
	if err != nil {
		return err
	}
	for _, id := range n.Inputs {
		if id != ir.Absent && p.lastRead[id] == i {
			values[id] = nil
		}
	}
	for k, id := range n.Outputs {
		if id != ir.Absent {
			values[id] = out[k]
		}
	}
	return nil
}
