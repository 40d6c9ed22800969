package nn

import (
	"math/rand/v2"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
)

// A CompileOption configures [Model.Compile] and [LoadModel]. A [Loss] is one.
type CompileOption interface{ applyToCompile(*settings) }

type compileOption func(*settings)

func (o compileOption) applyToCompile(s *settings) { o(s) }

// settings is what Compile was told. Checkpoints keep the exported fields.
type settings struct {
	Optimizer    string  `json:"optimizer"`
	LearningRate float64 `json:"learning_rate"`
	Momentum     float64 `json:"momentum"`
	WeightDecay  float64 `json:"weight_decay"`
	Losses       []Loss  `json:"losses"`
	Seed         uint64  `json:"seed,string"`

	where ag.Option
}

const optimizerAdam, optimizerSGD = "adam", "sgd"

func defaultSettings() settings {
	return settings{
		Optimizer: optimizerAdam, LearningRate: 1e-3, Losses: []Loss{CrossEntropy}, Seed: rand.Uint64(), where: ag.Device("auto"),
	}
}

// with returns s changed by opts. Losses in opts replace those of s.
func (s settings) with(opts []CompileOption) settings {
	before := s.Losses
	s.Losses = nil
	for _, opt := range opts {
		if opt != nil {
			opt.applyToCompile(&s)
		}
	}
	if s.Losses == nil {
		s.Losses = before
	}
	return s
}

// Adam trains with Adam at the given learning rate. It is the default, at 0.001.
func Adam(rate float64) CompileOption {
	return compileOption(func(s *settings) { s.Optimizer, s.LearningRate, s.Momentum = optimizerAdam, rate, 0 })
}

// SGD trains by gradient descent, with a momentum of 0 for none.
func SGD(rate, momentum float64) CompileOption {
	return compileOption(func(s *settings) { s.Optimizer, s.LearningRate, s.Momentum = optimizerSGD, rate, momentum })
}

// WeightDecay shrinks every trained weight at each step, by decay times the
// learning rate. With Adam, that is AdamW.
func WeightDecay(decay float64) CompileOption {
	return compileOption(func(s *settings) { s.WeightDecay = decay })
}

// Seed fixes the initial weights, the shuffling and dropout, so that a run can
// be repeated on the same device.
func Seed(seed uint64) CompileOption { return compileOption(func(s *settings) { s.Seed = seed }) }

// Device chooses where the model runs: "auto", the default, for the best device
// there is; "cpu"; or a name that "ggml info" lists.
func Device(name string) CompileOption {
	return compileOption(func(s *settings) { s.where = ag.Device(name) })
}

// Backend runs the model on a backend that the caller has configured and will free.
func Backend(b *ggml.Backend) CompileOption {
	return compileOption(func(s *settings) { s.where = ag.Backend(b) })
}

// Compile checks the model and makes its weights and optimizer. The loss is
// [CrossEntropy] unless one is given, or one for each output; they are added up.
//
// Compiling again keeps the weights and any setting that is not given, and
// starts a new optimizer. It ports compile and ggml_compile.
func (m *Model) Compile(opts ...CompileOption) error {
	g, err := m.graph()
	if err != nil {
		return err
	}
	s := defaultSettings()
	if m.net != nil {
		s = m.net.settings
	}
	net, err := newNetwork(g, s.with(opts))
	if err != nil {
		return err
	}
	for _, l := range g.layers {
		if err := copyWeights(net.stored(l.Layer), m.net.stored(l.Layer)); err != nil {
			net.free()
			return l.blame(err)
		}
	}
	m.net.free()
	m.net, m.changed = net, false
	return nil
}

func copyWeights(to, from ag.Params) error {
	for i, p := range from {
		if p.Tensor.Shape() != to[i].Tensor.Shape() {
			return fault.New(ggml.ErrShape, "its weights were made for an input of another shape")
		}
		values, err := p.Tensor.GetF32()
		if err != nil {
			return err
		}
		if err := to[i].Tensor.SetF32(values); err != nil {
			return err
		}
	}
	return nil
}

// Device returns the device that the model runs on, or nil if it is not compiled.
func (m *Model) Device() *ggml.Device {
	if m == nil || m.net == nil {
		return nil
	}
	return m.net.c.Device()
}

// network is a compiled model. Its layers are in evaluation mode, except within a training step.
type network struct {
	*graph
	settings  settings
	c         *ag.Context
	units     []unit // one for each of graph.layers
	heads     []head // one for each of graph.outputs
	optimizer *ggml.Optimizer
	run       run
	unread    *tally // of the epoch under way, if any
}

func newNetwork(g *graph, s settings) (*network, error) {
	heads, err := newHeads(g, s.Losses)
	if err != nil {
		return nil, err
	}
	c, err := ag.New(s.where, ag.Seed(s.Seed))
	if err != nil {
		return nil, err
	}
	n := &network{graph: g, settings: s, c: c, heads: heads}
	if err := n.build(); err != nil {
		n.free()
		return nil, err
	}
	return n, nil
}

func (n *network) build() error {
	var params ag.Params
	for _, l := range n.layers {
		u := kinds[l.Kind].build(n.c, &l.spec, l.in)
		if err := u.params.Err(); err != nil {
			return l.blame(err)
		}
		ag.Eval(u.modal)
		n.units = append(n.units, u)
		params = append(params, u.params...)
	}
	// Building one forward pass finds what only the ops check, such as an unknown activation.
	var blank []*ggml.Tensor
	for _, shape := range n.shapes(n.inputs) {
		blank = append(blank, n.c.GGML().NewTensor1D(ggml.TypeF32, shape.size()))
	}
	if _, err := n.forward(blank); err != nil || len(params) == 0 {
		return err
	}

	s := n.settings
	opts := []ggml.OptimizerOption{ggml.LearningRate(s.LearningRate), ggml.WeightDecay(s.WeightDecay)}
	var err error
	switch s.Optimizer {
	case optimizerAdam:
		n.optimizer, err = ag.OptimizerAdam(params, opts...)
	case optimizerSGD:
		n.optimizer, err = ag.OptimizerSGD(params, append(opts, ggml.Momentum(s.Momentum))...)
	default:
		err = fault.New(ggml.ErrUnsupported, "there is no optimizer %q", s.Optimizer)
	}
	return err
}

func (n *network) free() {
	if n != nil {
		n.optimizer.Free()
		n.c.Free()
	}
}

// stored returns a layer's parameters and running statistics, or nil if n lacks the layer.
func (n *network) stored(layer *Layer) ag.Params {
	if n == nil {
		return nil
	}
	i := slices.IndexFunc(n.layers, func(l *slot) bool { return l.Layer == layer })
	if i < 0 {
		return nil
	}
	return slices.Concat(n.units[i].params, n.units[i].statistics)
}

// signal is a step's output, and what it was before the layer's activation.
type signal struct{ raw, value *ggml.Tensor }

// forward builds the outputs for a batch whose values are in users' order.
func (n *network) forward(batch []*ggml.Tensor) ([]signal, error) {
	signals := make([]signal, len(n.steps))
	for i, s := range n.steps {
		l, u := n.layers[s.layer], n.units[s.layer]
		var raw *ggml.Tensor
		switch {
		case l.Kind == kindInput:
			raw = s.out.fromColumns(n.c, batch[slices.Index(n.inputs, i)])
		case s.pool != nil:
			raw = u.pooled(signals[s.inputs[0]].value, s.pool)
		case n.steps[s.inputs[0]].pool != nil:
			raw = signals[s.inputs[0]].value
		default:
			x := make([]*ggml.Tensor, len(s.inputs))
			for j, from := range s.inputs {
				x[j] = signals[from].value
			}
			raw = u.forward(n.steps[s.inputs[0]].out, x)
		}

		signals[i] = signal{raw, raw}
		switch {
		case u.activated:
		case l.Activation == ag.Softmax:
			signals[i].value = s.out.fromColumns(n.c, n.c.Softmax(s.out.toColumns(n.c, raw)))
		default:
			signals[i].value = n.c.Activate(raw, l.Activation)
		}
		if err := signals[i].value.Err(); err != nil {
			return nil, l.blame(err)
		}
	}
	outputs := make([]signal, len(n.outputs))
	for i, s := range n.outputs {
		outputs[i] = signals[s]
	}
	return outputs, nil
}
