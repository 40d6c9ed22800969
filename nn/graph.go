package nn

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/terminal"
)

// maxNameBytes leaves room for a weight's own name within ggml's limit for tensor names.
const maxNameBytes = 40

const nameRule = "up to 40 bytes of printable text"

func isName(name string) bool {
	return name != "" && len(name) <= maxNameBytes && terminal.Name(name) == name
}

// maxNodes bounds a model, whether a program or a checkpoint describes it.
const maxNodes = 100_000

var errTooManyNodes = fault.New(ggml.ErrUnsupported, "a model may have up to %d nodes", maxNodes)

// graph is a model's description after checking: its layers named, and its nodes ordered, with shapes.
type graph struct {
	layers          []*slot
	index           map[*Layer]int // into layers
	steps           []step
	inputs, outputs []int // into steps
}

// slot is a layer's place in one model.
type slot struct {
	*Layer
	name    string
	in, out Shape // at its first use
	weights int
}

// step is one use of a layer.
type step struct {
	layer  int   // into graph.layers
	inputs []int // into graph.steps
	out    Shape
	pool   *spec // the next step's max pool, if this step does its work
}

func newGraph(inputs, outputs []*Node) (*graph, error) {
	if len(inputs) == 0 || len(outputs) == 0 {
		return nil, fault.New(ggml.ErrShape, "a model needs an input and an output")
	}
	nodes := TopoSort(slices.Concat(inputs, outputs)...)
	incomplete := func(n *Node) bool { return n.Layer() == nil || slices.Contains(n.inputs, nil) }
	if slices.ContainsFunc(slices.Concat(inputs, outputs, nodes), incomplete) {
		return nil, fault.Invalid(ggml.ErrFreed, "the model has a nil node or layer")
	}
	if len(nodes) > maxNodes {
		return nil, errTooManyNodes
	}

	g, stepIndex := &graph{index: map[*Layer]int{}}, map[*Node]int{}
	indices := func(nodes []*Node) (steps []int) {
		for _, n := range nodes {
			steps = append(steps, stepIndex[n])
		}
		return steps
	}
	for i, n := range nodes {
		if _, seen := g.index[n.layer]; !seen {
			g.index[n.layer] = len(g.layers)
			g.layers = append(g.layers, &slot{Layer: n.layer})
		}
		stepIndex[n] = i
		g.steps = append(g.steps, step{layer: g.index[n.layer], inputs: indices(n.inputs)})
	}
	g.inputs, g.outputs = indices(inputs), indices(outputs)

	if err := g.nameLayers(); err != nil {
		return nil, err
	}
	for i, s := range g.steps {
		if err := g.planStep(i); err != nil {
			return nil, g.layers[s.layer].blame(err)
		}
	}
	readers := make([][]int, len(g.steps))
	for i, s := range g.steps {
		for _, from := range s.inputs {
			readers[from] = append(readers[from], i)
		}
	}
	for i := range g.steps {
		g.steps[i].pool = g.poolAfter(i, readers[i])
	}
	if g.weights() > maxValues {
		return nil, fault.New(ggml.ErrNoMemory, "a model may have up to %d weights", maxValues)
	}
	return g, nil
}

func (g *graph) nameLayers() error {
	taken := map[string]bool{}
	for _, l := range g.layers {
		if l.Name != "" && taken[l.Name] {
			return fault.New(ggml.ErrUnsupported, "two layers are named %q", l.Name)
		}
		taken[l.Name] = true
	}
	taken[""] = true
	counts := map[string]int{}
	for _, l := range g.layers {
		for l.name = l.Name; l.Name == "" && taken[l.name]; {
			counts[l.label()]++
			l.name = fmt.Sprintf("%s_%d", l.label(), counts[l.label()])
		}
		if !isName(l.name) {
			return fault.New(ggml.ErrUnsupported, "the layer name %.60q is not "+nameRule, l.name)
		}
	}
	return nil
}

func (g *graph) planStep(i int) error {
	s := &g.steps[i]
	l := g.layers[s.layer]
	listed := slices.Index(g.inputs, i)
	switch {
	case l.Kind == kindInput && listed < 0:
		return fault.New(ggml.ErrShape, "an output depends on it, but it is not among the model's inputs")
	case listed >= 0 && (l.Kind != kindInput || slices.Contains(g.inputs[listed+1:], i)):
		return fault.New(ggml.ErrShape, "the model's inputs must come from Input, and be listed once")
	}

	var in []Shape
	for _, from := range s.inputs {
		in = append(in, g.steps[from].out)
	}
	out, weights, err := l.plan(in)
	switch {
	case err != nil:
		return err
	case l.out == nil:
		l.out, l.weights = out, weights
		if len(in) > 0 {
			l.in = in[0]
		}
	case weights != l.weights || !l.fitsBoth(l.in, in[0]) || ((l.Kind == kindBatchNorm || l.Kind == kindLayerNorm) && len(in[0]) != len(l.in)):
		return fault.New(ggml.ErrShape, "it is shared, but its weights cannot fit both %v and %v", l.in, in[0])
	}
	s.out = out
	return nil
}

// fitsBoth reports whether a layer whose weights plan does not count can take inputs of two shapes.
func (l *Layer) fitsBoth(a, b Shape) bool {
	return l.Kind != kindCustom && l.Kind != kindNormalization || slices.Equal(a, b)
}

// label returns the kind of a layer, as users know it.
func (s *spec) label() string { return cmp.Or(s.Custom, string(s.Kind)) }

// firstUse returns the first step that applies a layer.
func (g *graph) firstUse(layer int) int {
	return slices.IndexFunc(g.steps, func(s step) bool { return s.layer == layer })
}

// upTo returns the graph that ends with step last, as its only output.
func (g *graph) upTo(last int) *graph {
	part := *g
	part.steps, part.outputs = slices.Clone(g.steps[:last+1]), []int{last}
	part.steps[last].pool = nil
	return &part
}

// blame names the layer in an error.
func (l *slot) blame(err error) error { return fmt.Errorf("layer %q: %w", l.name, err) }

func (g *graph) weights() int {
	total := 0
	for _, l := range g.layers {
		total += l.weights
	}
	return total
}

// shapes returns the output shapes of some steps.
func (g *graph) shapes(steps []int) []Shape {
	shapes := make([]Shape, len(steps))
	for i, s := range steps {
		shapes[i] = slices.Clone(g.steps[s].out)
	}
	return shapes
}
