package nn

import (
	"fmt"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/gguf"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/training"
)

// LoadWeights sets the weights of a compiled model from a file that
// [Model.SaveWeights] or [Model.SaveModel] wrote for the same architecture.
// Layer names, dropout rates and freezing may differ. It ports ggml_load_weights.
func (m *Model) LoadWeights(path string) error {
	return m.readWeights(path, func(n *network, saved *graph) (ag.Params, error) {
		if err := n.sameAs(saved); err != nil {
			return nil, err
		}
		return n.weightsNamedAs(saved), nil
	})
}

// LoadWeightsByName sets the weights of some layers of a compiled model from the
// layers of the same names in a file of any architecture, and returns those names.
// They are the given layers or, with none, all that have a namesake there. Weights
// that do not fit are an error, and so is finding none; then nothing changes.
func (m *Model) LoadWeightsByName(path string, layers ...string) (loaded []string, err error) {
	err = m.readWeights(path, func(n *network, saved *graph) (all ag.Params, err error) {
		pairs, err := n.match(saved, layers)
		for _, p := range pairs {
			loaded, all = append(loaded, p.to.name), append(all, n.stored(p.to.Layer).Prefixed(p.from.name+".")...)
		}
		return all, err
	})
	if err != nil {
		return nil, err
	}
	return loaded, nil
}

// readWeights sets the tensors that choose picks, and names, for a file's architecture.
func (m *Model) readWeights(path string, choose func(n *network, saved *graph) (ag.Params, error)) error {
	n, err := m.compiled()
	if err != nil {
		return err
	}
	f, err := gguf.Load(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var tensors ag.Params
	_, saved, err := readArchitecture(f, nil)
	if err == nil {
		tensors, err = choose(n, saved)
	}
	if err == nil {
		err = training.ReadTensors(f, tensors)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	n.forgetBest()
	return nil
}

// CopyWeights is [Model.LoadWeightsByName] from another compiled model, on any
// device. A [Layer] that both models were made with matches whatever its names.
func (m *Model) CopyWeights(from *Model, layers ...string) (copied []string, err error) {
	n, err := m.compiled()
	if err != nil {
		return nil, err
	}
	source, err := from.compiled()
	if err != nil {
		return nil, fmt.Errorf("the model to copy from: %w", err)
	}
	pairs, err := n.match(source.graph, layers)
	if err != nil {
		return nil, err
	}
	for _, p := range pairs {
		if err := checkAlike(n.stored(p.to.Layer), source.stored(p.from.Layer)); err != nil {
			return nil, p.to.blame(err)
		}
	}
	for _, p := range pairs {
		if err := copyWeights(n.stored(p.to.Layer), source.stored(p.from.Layer)); err != nil {
			return nil, p.to.blame(err)
		}
		copied = append(copied, p.to.name)
	}
	n.forgetBest()
	return copied, nil
}

type layerPair struct{ to, from *slot }

// match pairs the named layers, or all with weights that have a counterpart, with those of another graph.
func (n *network) match(other *graph, names []string) (pairs []layerPair, err error) {
	for _, name := range names {
		if _, err := n.find(name); err != nil {
			return nil, err
		}
	}
	for _, l := range n.layers {
		if len(names) > 0 && !slices.Contains(names, l.name) || len(n.stored(l.Layer)) == 0 {
			continue
		}
		from := n.counterpart(l, other)
		switch {
		case from == nil && len(names) > 0:
			return nil, l.blame(fault.Invalid(ggml.ErrIndex, "the other model has no layer of that name"))
		case from == nil:
		case from.label() != l.label() || from.weights != l.weights:
			return nil, l.blame(fault.New(ggml.ErrShape, "it is %s with %d weights, but its namesake is %s with %d; name the layers to take",
				l.label(), l.weights, from.label(), from.weights))
		default:
			pairs = append(pairs, layerPair{l, from})
		}
	}
	if len(pairs) == 0 {
		return nil, fault.Invalid(ggml.ErrIndex, "no layer with weights has a namesake in the other model")
	}
	return pairs, nil
}

// counterpart returns l's place in another graph, or else a namesake there that has no place in g, or nil.
func (g *graph) counterpart(l *slot, other *graph) *slot {
	if i, shared := other.index[l.Layer]; shared {
		return other.layers[i]
	}
	if i, err := other.find(l.name); err == nil {
		if _, shared := g.index[other.layers[i].Layer]; !shared {
			return other.layers[i]
		}
	}
	return nil
}

func checkAlike(a, b ag.Params) error {
	alike := func(p, q ag.Param) bool {
		return p.Tensor.Shape() == q.Tensor.Shape() && p.Tensor.Type() == q.Tensor.Type()
	}
	if !slices.EqualFunc(a, b, alike) {
		return fault.New(ggml.ErrShape, "its weights were made for an input of another shape")
	}
	return nil
}

// copyWeights sets tensors from those of another context, if there are any.
func copyWeights(to, from ag.Params) error {
	if len(from) == 0 {
		return nil
	}
	if err := checkAlike(to, from); err != nil {
		return err
	}
	for i, p := range from {
		data, err := room.Make[byte](p.Tensor.Nbytes())
		if err != nil {
			return err
		}
		if err := p.Tensor.GetData(data, 0); err != nil {
			return err
		}
		if err := to[i].Tensor.SetData(data, 0); err != nil {
			return err
		}
	}
	return nil
}
