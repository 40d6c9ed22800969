package nn

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/fault"
)

// Model is a network of layers and, once compiled, its weights, its optimizer
// and the state of its training.
type Model struct {
	inputs, outputs []*Node
	frozen          map[*Layer]bool // overrides a layer's own setting
	metadata        gguf.Metadata

	net     *network // the latest compiled form
	changed bool     // whether layers were added or removed since
}

var errNoModel = fault.Invalid(ggml.ErrFreed, "the model is nil")

// Sequential returns a model that feeds samples of the given shape through the
// layers in order. It ports ggml_model_sequential.
func Sequential(input Shape, layers ...*Layer) *Model {
	in := Input(input)
	return NewModel([]*Node{in}, []*Node{in.Apply(layers...)})
}

// NewModel returns the model that computes the outputs from the inputs. It ports ggml_model.
//
// Nodes hold no weights, so a model made from those of a trained one starts with
// random weights of its own. [Model.CopyWeights] takes the trained ones, and
// [AtLayer] reads an inner layer with no second model.
func NewModel(inputs, outputs []*Node) *Model {
	return &Model{inputs: slices.Clone(inputs), outputs: slices.Clone(outputs), frozen: map[*Layer]bool{}}
}

// DefaultMLP returns a model for tabular data: hidden layers with Relu, each
// followed by dropout at a rate of 0.2, then an output layer with the given
// activation: Softmax to classify, or Identity to regress. The hidden layers
// have 128 and 64 units unless sizes are given. It ports ggml_default_mlp.
func DefaultMLP(features, outputs int, last Activation, hidden ...int) *Model {
	if len(hidden) == 0 {
		hidden = []int{128, 64}
	}
	var layers []*Layer
	for _, units := range hidden {
		layers = append(layers, Dense(units, Relu), Dropout(0.2))
	}
	return Sequential(Shape{features}, append(layers, Dense(outputs, last))...)
}

// Add appends layers to a model that has one output. Compile it afterwards; the
// other layers keep their weights. It ports each ggml_layer_ function called on a model.
func (m *Model) Add(layers ...*Layer) error {
	if m == nil || len(m.outputs) != 1 {
		return fault.New(ggml.ErrUnsupported, "nn.Model.Add needs a model with one output")
	}
	m.outputs[0], m.changed = m.outputs[0].Apply(layers...), true
	return nil
}

// PopLayer removes the last layer of a model that has one output. Compile it
// afterwards; the other layers keep their weights. It ports ggml_pop_layer.
func (m *Model) PopLayer() error {
	if m == nil || len(m.outputs) != 1 || m.outputs[0] == nil || len(m.outputs[0].inputs) != 1 {
		return fault.New(ggml.ErrUnsupported, "nn.Model.PopLayer needs a model that ends in one layer with one input")
	}
	m.outputs[0], m.changed = m.outputs[0].inputs[0], true
	return nil
}

// Metadata returns your own facts about the model, such as its class names, to
// read or to change. Every way of saving the model keeps them.
func (m *Model) Metadata() *gguf.Metadata {
	if m == nil {
		return nil
	}
	return &m.metadata
}

// Free releases the weights and the optimizer. It is safe twice and on nil.
func (m *Model) Free() {
	if m != nil {
		m.net.free()
		m.net = nil
	}
}

func (m *Model) graph() (*graph, error) {
	if m == nil {
		return nil, errNoModel
	}
	return newGraph(m.inputs, m.outputs)
}

func (m *Model) compiled() (*network, error) {
	switch {
	case m == nil:
		return nil, errNoModel
	case m.net == nil || m.changed:
		return nil, fault.New(ggml.ErrNotComputed, "the model is new, changed or freed: call Compile first")
	}
	return m.net, nil
}

func (m *Model) isFrozen(l *Layer) bool {
	if frozen, ok := m.frozen[l]; ok {
		return frozen
	}
	return l.Frozen
}

// FreezeWeights keeps the named layers out of training from the next step on;
// with no names, every layer. It ports ggml_freeze_weights.
func (m *Model) FreezeWeights(names ...string) error { return m.setFrozen(names, true) }

// UnfreezeWeights undoes [Model.FreezeWeights] and [Frozen]. It ports ggml_unfreeze_weights.
func (m *Model) UnfreezeWeights(names ...string) error { return m.setFrozen(names, false) }

func (m *Model) setFrozen(names []string, frozen bool) error {
	g, err := m.graph()
	if err != nil {
		return err
	}
	chosen := map[*Layer]bool{}
	for _, name := range names {
		i, err := g.find(name)
		if err != nil {
			return err
		}
		chosen[g.layers[i].Layer] = frozen
	}
	if len(names) == 0 {
		for _, l := range g.layers {
			chosen[l.Layer] = frozen
		}
	}
	maps.Copy(m.frozen, chosen)
	return nil
}

func (g *graph) find(name string) (int, error) {
	i := slices.IndexFunc(g.layers, func(l *slot) bool { return l.name == name })
	if i < 0 {
		return 0, fault.Invalid(ggml.ErrIndex, "the model has no layer named %q; Summary lists them", name)
	}
	return i, nil
}

// LayerInfo describes a layer within a model.
type LayerInfo struct {
	Name        string
	Kind        string // as in default names: "input", "dense", "conv_2d" and so on
	OutputShape Shape  // of its first use
	NWeights    int    // without running statistics; 0 for a Custom layer until it is compiled
	Frozen      bool
	// Weights holds the tensors themselves, running statistics last, to read or
	// to set. It is empty until the model is compiled.
	Weights ag.Params
}

// Layers describes the layers in the order they run, inputs first. It ports ggml_get_layer by index.
func (m *Model) Layers() ([]LayerInfo, error) {
	g, err := m.graph()
	if err != nil {
		return nil, err
	}
	infos := make([]LayerInfo, len(g.layers))
	for i, l := range g.layers {
		infos[i] = LayerInfo{l.name, l.label(), l.out, l.weights, m.isFrozen(l.Layer), m.net.stored(l.Layer)}
		if l.Kind == kindCustom && infos[i].Weights != nil {
			for _, p := range m.net.units[m.net.index[l.Layer]].params.Tensors() {
				infos[i].NWeights += p.Nelements()
			}
		}
	}
	return infos, nil
}

// GetLayer describes the layer of the given name. It ports ggml_get_layer.
func (m *Model) GetLayer(name string) (LayerInfo, error) {
	g, err := m.graph()
	if err != nil {
		return LayerInfo{}, err
	}
	i, err := g.find(name)
	if err != nil {
		return LayerInfo{}, err
	}
	infos, err := m.Layers()
	return infos[i], err
}

// Shapes returns the shapes of the model's inputs and outputs.
func (m *Model) Shapes() (inputs, outputs []Shape, err error) {
	g, err := m.graph()
	if err != nil {
		return nil, nil, err
	}
	return g.shapes(g.inputs), g.shapes(g.outputs), nil
}

// Summary returns a table of the layers, with their shapes and weight counts. It ports summary.
func (m *Model) Summary() (string, error) {
	layers, err := m.Layers()
	if err != nil {
		return "", err
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Layer\tKind\tOutput\tWeights")
	total, trainable := 0, 0
	for _, l := range layers {
		note := " (frozen)"
		if total += l.NWeights; !l.Frozen || l.NWeights == 0 {
			trainable, note = trainable+l.NWeights, ""
		}
		fmt.Fprintf(table, "%s\t%s\t%v\t%d%s\n", l.Name, l.Kind, l.OutputShape, l.NWeights, note)
	}
	if err := table.Flush(); err != nil {
		return "", err
	}
	fmt.Fprintf(&text, "%d weights, %d trainable\n", total, trainable)
	return text.String(), nil
}

// String returns the [Model.Summary], or why there is none.
func (m *Model) String() string {
	summary, err := m.Summary()
	if err != nil {
		return "invalid model: " + err.Error()
	}
	return strings.TrimSuffix(summary, "\n")
}
