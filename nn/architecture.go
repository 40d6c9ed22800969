package nn

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/fault"
)

// savedGraph is an architecture as checkpoints store it. Its numbers index Layers and Nodes.
type savedGraph struct {
	Layers  []spec      `json:"layers"`
	Nodes   []savedNode `json:"nodes"`
	Inputs  []int       `json:"inputs"`
	Outputs []int       `json:"outputs"`
}

type savedNode struct {
	Layer  int   `json:"layer"`
	Inputs []int `json:"inputs,omitempty"`
}

// dilatedPrefix comes before the stored kind of a dilated convolution. A reader that knows
// no dilation then refuses the file, rather than pass over the key and predict something else.
const dilatedPrefix = "dilated_"

func (m *Model) describe(g *graph) savedGraph {
	saved := savedGraph{Inputs: g.inputs, Outputs: g.outputs}
	for _, l := range g.layers {
		s := l.spec
		s.Name, s.Frozen = l.name, m.isFrozen(l.Layer)
		if s.Dilation > 1 {
			s.Kind = dilatedPrefix + s.Kind
		}
		saved.Layers = append(saved.Layers, s)
	}
	for _, s := range g.steps {
		saved.Nodes = append(saved.Nodes, savedNode{s.layer, s.inputs})
	}
	return saved
}

// model rebuilds the description. An index out of range gives a nil node, which checking the model reports.
func (saved savedGraph) model(constructors map[string]Constructor) (*Model, error) {
	if len(saved.Nodes) > maxNodes {
		return nil, fmt.Errorf("%w: %w", gguf.ErrFormat, errTooManyNodes)
	}
	layers := make([]*Layer, len(saved.Layers))
	for i, s := range saved.Layers {
		s.Kind = kindName(strings.TrimPrefix(string(s.Kind), dilatedPrefix))
		if layers[i] = (&Layer{spec: s}); s.Kind == kindCustom {
			layers[i].construct = new(constructors[s.Custom])
		}
	}
	var nodes []*Node
	for _, n := range saved.Nodes {
		nodes = append(nodes, &Node{layer: lookUp(layers, n.Layer)[0], inputs: lookUp(nodes, n.Inputs...)})
	}
	return NewModel(lookUp(nodes, saved.Inputs...), lookUp(nodes, saved.Outputs...)), nil
}

func lookUp[T Layer | Node](list []*T, indices ...int) []*T {
	found := make([]*T, len(indices))
	for i, at := range indices {
		if at >= 0 && at < len(list) {
			found[i] = list[at]
		}
	}
	return found
}

// sameAs returns an error that names the first difference, unless the graphs compute alike from the same weights.
func (g *graph) sameAs(saved *graph) error {
	const other = "it holds another architecture: "
	essence := func(l *slot) string {
		s := l.spec
		s.Name, s.Frozen, s.Rate, s.AttentionRate = "", false, 0, 0
		text, _ := json.Marshal(s) // it can fail only on an epsilon that Compile refuses
		return string(text)
	}
	for i, l := range g.layers[:min(len(g.layers), len(saved.layers))] {
		if ours, theirs := essence(l), essence(saved.layers[i]); ours != theirs {
			return fault.New(ggml.ErrShape, other+"layer %q is %s here, but %s there", l.name, ours, theirs)
		}
	}
	if len(g.layers) != len(saved.layers) {
		return fault.New(ggml.ErrShape, other+"%d layers, not %d", len(saved.layers), len(g.layers))
	}
	sameStep := func(a, b step) bool { return a.layer == b.layer && slices.Equal(a.inputs, b.inputs) }
	if !slices.EqualFunc(g.steps, saved.steps, sameStep) || !slices.Equal(g.outputs, saved.outputs) {
		return fault.New(ggml.ErrShape, other+"the same layers, connected differently")
	}
	return nil
}
