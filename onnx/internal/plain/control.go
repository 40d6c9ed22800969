package plain

import (
	"cmp"
	"math"
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/ir"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// If runs one of two bodies on the node's captured operands.
type If struct{ Then, Else Runner }

func needPorts(g *ir.Graph, inputs, outputs int) {
	if len(g.Inputs) != inputs || len(g.Outputs) != outputs {
		failf(proto.ErrFormat, "its body has %d inputs and %d outputs, and must have %d and %d", len(g.Inputs), len(g.Outputs), inputs, outputs)
	}
}

// own returns the node's operands without those that its bodies capture.
func (a *attributes) own() []ir.ID { return a.node.Inputs[:len(a.node.Inputs)-a.node.Captured] }

func (c *call) own() operands { return c.in[:len(c.in)-c.node.Captured] }

// runBody runs a body on its inputs and what the node captured.
func (c *call) runBody(body Runner, inputs ...*array.Array) results {
	c.poll()
	return must(body.Run(c.ctx, slices.Concat(inputs, c.in[len(c.own()):])))
}

func truth(a *array.Array) bool { return single[uint8](a) != 0 }

func parseIf(a *attributes) resolver {
	branch := func(name string) Runner {
		g, body := a.body(name)
		needPorts(g, 0, len(a.node.Outputs))
		return body
	}
	m := If{branch("then_branch"), branch("else_branch")}
	return func(operands) Meaning { return m }
}

func (m If) run(c *call) results {
	if truth(c.in[0]) {
		return c.runBody(m.Then)
	}
	return c.runBody(m.Else)
}

func parseLoop(a *attributes) resolver {
	g, body := a.body("body")
	carried := max(len(a.own())-2, 0)
	needPresent(a.own()[len(a.own())-carried:])
	needPorts(g, 2+carried, 1+max(len(a.node.Outputs), carried))
	counterShape, conditionShape := ones(len(g.Inputs[0].Shape)), ones(len(g.Inputs[1].Shape))
	return direct(func(c *call) results {
		in := c.own()
		trips := in.int(0, math.MaxInt)
		counted := in.at(0) != nil && in.at(1) == nil // then the body's condition is ignored
		going := in.at(1) == nil || truth(in[1])
		state := in[len(in)-carried:]
		stacks := make([]stack, len(g.Outputs)-1-carried)
		yes := array.Of([]uint8{1}, conditionShape...).Reinterpret(array.Bool)
		for i := 0; i < trips && going; i++ {
			out := c.runBody(body, append(results{array.Of([]int64{int64(i)}, counterShape...), yes}, state...)...)
			going, state = counted || truth(out[0]), out[1:1+carried]
			for k := range stacks {
				stacks[k].push(out[1+carried+k])
			}
		}
		out := slices.Clone(state)
		for k, s := range stacks {
			out = append(out, s.array(g.Outputs[1+carried+k]))
		}
		return out
	})
}

// stack gathers what a body gives in each of its runs.
type stack struct {
	first *array.Array
	rows  int
	data  []byte
}

func (s *stack) push(a *array.Array) {
	if s.first == nil {
		s.first = tensor(a)
	}
	sameType(s.first, a)
	needShape(a, "a later result of its body", s.first.Shape()...)
	s.rows++
	s.data = push(s.data, a.Bytes()...)
}

// array returns the rows along a new first axis. If there are none, the rest of the shape is as declared.
func (s *stack) array(declared ir.Port) *array.Array {
	if s.first == nil {
		shape := []int{0}
		for _, dim := range declared.Shape {
			shape = append(shape, max(dim.Len, 0))
		}
		return newArray(cmp.Or(declared.Type, array.Float32), shape...)
	}
	out := newArray(s.first.Type(), append([]int{s.rows}, s.first.Shape()...)...)
	copy(out.Bytes(), s.data)
	return out
}

// scan runs a body along some operands. Its lists have an entry for each scanned operand or stacked result.
type scan struct {
	graph                *ir.Graph
	body                 Runner
	carried              int
	inAxes, inReversed   []int
	outAxes, outReversed []int
}

func parseScan(a *attributes) resolver {
	a.require("num_scan_inputs")
	inputs, scanned := a.own(), a.size("num_scan_inputs", 1, 0)
	batched, directions := a.opset() < 9, "scan_input_directions"
	if batched {
		inputs, directions = inputs[min(1, len(inputs)):], "directions"
	}
	s := scan{carried: len(inputs) - scanned}
	stacked := len(a.node.Outputs) - s.carried
	if s.carried < 0 || stacked < 0 {
		failf(proto.ErrFormat, "it has too few inputs or outputs")
	}
	needPresent(inputs)
	s.graph, s.body = a.body("body")
	needPorts(s.graph, len(inputs), len(a.node.Outputs))
	each := func(name string, n int) []int {
		list := a.ints(name)
		if list == nil {
			return make([]int, n)
		}
		if len(list) != n {
			failf(proto.ErrFormat, "attribute %s must have %d entries", name, n)
		}
		return list
	}
	s.inAxes, s.inReversed = each("scan_input_axes", scanned), each(directions, scanned)
	s.outAxes, s.outReversed = each("scan_output_axes", stacked), each("scan_output_directions", stacked)
	if batched {
		return direct(s.runBatches)
	}
	return direct(func(c *call) results { return s.over(c, c.own()) })
}

func (s scan) over(c *call, in operands) results {
	state, rows := in[:s.carried], slices.Clone(in[s.carried:])
	for i, x := range rows {
		rows[i] = c.moveAxis(x, axisOf(s.inAxes[i], x.Rank()), 0)
		need(rows[i].Shape()[0] == rows[0].Shape()[0], "the scanned axes differ in length")
		if s.inReversed[i] != 0 {
			rows[i] = c.flip(rows[i])
		}
	}
	stacks := make([]stack, len(s.outAxes))
	for t := range rows[0].Shape()[0] {
		inputs := slices.Clone(state)
		for _, x := range rows {
			inputs = append(inputs, x.Row(t))
		}
		out := c.runBody(s.body, inputs...)
		state = out[:s.carried]
		for k := range stacks {
			stacks[k].push(out[s.carried+k])
		}
	}
	out := slices.Clone(state)
	for k := range stacks {
		y := stacks[k].array(s.graph.Outputs[s.carried+k])
		if s.outReversed[k] != 0 {
			y = c.flip(y)
		}
		out = append(out, c.moveAxis(y, 0, axisOf(s.outAxes[k], y.Rank())))
	}
	return out
}

// runBatches is Scan at opset 8, where every operand has a batch axis, and each item its own length.
func (s scan) runBatches(c *call) results {
	lengths, in := c.in.ints(0), c.own()[1:]
	need(in[s.carried].Rank() >= 2, "a scanned operand needs a batch and a sequence axis")
	batch, steps := in[s.carried].Shape()[0], in[s.carried].Shape()[1]
	need(lengths == nil || len(lengths) == batch, "sequence_lens must have one entry for each item")
	for i, x := range in {
		need(x.Rank() > 0 && x.Shape()[0] == batch, "the batch axes differ in length")
		need(i < s.carried || x.Rank() > 1 && x.Shape()[1] == steps, "the scanned axes differ in length")
	}
	stacks := make([]stack, len(s.graph.Outputs))
	for b := range batch {
		item := make(operands, len(in))
		for i, x := range in {
			if item[i] = x.Row(b); i >= s.carried && lengths != nil {
				item[i] = c.part(item[i], 0, 0, indexOf(lengths[b], steps+1))
			}
		}
		for k, y := range s.over(c, item) {
			if k >= s.carried {
				need(y.Shape()[0] <= steps, "a stacked result is longer than the sequence")
				y = c.padAxis(y, 0, 0, steps-y.Shape()[0], "constant", nil)
			}
			stacks[k].push(y)
		}
	}
	out := make(results, len(stacks))
	for k := range stacks {
		out[k] = stacks[k].array(s.graph.Outputs[k])
	}
	return out
}
