package nn

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/layerops"
	"github.com/ggml/ggml/internal/training"
)

// A CompileOption configures [Model.Compile] and [LoadModel]. A [Loss] is one, and so is a [Metric].
type CompileOption interface{ applyToCompile(*settings) }

type compileOption func(*settings)

func (o compileOption) applyToCompile(s *settings) { o(s) }

// settings is what Compile was told. Checkpoints keep the exported fields.
type settings struct {
	Optimizer    string      `json:"optimizer"`
	LearningRate float64     `json:"learning_rate"`
	Momentum     float64     `json:"momentum"`
	Betas        *[2]float64 `json:"betas,omitzero"`
	WeightDecay  float64     `json:"weight_decay"`
	ClipGradNorm float32     `json:"clip_norm,omitzero"`
	Seed         uint64      `json:"seed,string"`
	objective

	where        ag.Option
	measures     map[Loss]Measure // of the losses other than cross-entropy
	constructors map[string]Constructor
	objection
}

// objective is the settings that say what a model's outputs mean.
type objective struct {
	Losses      []Loss       `json:"losses"`
	LossWeights []float32    `json:"loss_weights,omitzero"`
	Ignore      *float32     `json:"ignored_label,omitzero"`
	Metrics     []metricSpec `json:"metrics,omitzero"`
}

const optimizerAdam, optimizerSGD = "adam", "sgd"

func defaultSettings() settings {
	return settings{
		Optimizer: optimizerAdam, LearningRate: 1e-3, Seed: rand.Uint64(), where: ag.Device("auto"),
		objective: objective{Losses: []Loss{CrossEntropy}}, measures: map[Loss]Measure{MSE: squaredError, MAE: absoluteError, Penalty: itself},
	}
}

// with returns s changed by opts. Losses in opts replace those of s, and so do metrics.
func (s settings) with(opts []CompileOption) settings {
	before := s
	s.Losses, s.Metrics, s.measures, s.constructors = nil, nil, maps.Clone(s.measures), map[string]Constructor{}
	for _, opt := range opts {
		if opt != nil {
			opt.applyToCompile(&s)
		}
	}
	if s.Losses == nil {
		s.Losses = before.Losses
	}
	if s.Metrics == nil {
		s.Metrics = before.Metrics
	}
	if s.Optimizer != optimizerAdam {
		s.require(s.Betas == before.Betas, "Betas is for Adam; SGD has a momentum")
		s.Betas = nil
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

// Betas sets how slowly Adam's first and second moments decay: 0.9 and 0.999 by default.
func Betas(beta1, beta2 float64) CompileOption {
	return compileOption(func(s *settings) { s.Betas = &[2]float64{beta1, beta2} })
}

// ClipGradNorm scales the gradients of each batch down, so that together they have a
// Euclidean norm of at most maxNorm. The default, 0, does not clip.
func ClipGradNorm(maxNorm float32) CompileOption {
	return compileOption(func(s *settings) { s.ClipGradNorm = maxNorm })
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
	s = s.with(opts)
	s.require(len(s.constructors) == 0, "CustomKind is for LoadModel; a Custom layer has its constructor")
	net, err := newNetwork(g, s)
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
	figures   []figure
	domains   []domain // one for each of graph.inputs
	optimizer *ggml.Optimizer
	turn      locks.Lock // of a batch that is not trained on; unlike those of c, a wait for it can end

	run           run
	unresumable   error              // why Resume cannot go on with run
	best          *training.Snapshot // the weights that RestoreBest keeps aside, if any
	tally         *tally             // of the Fit under way, if any
	defersReading bool               // whether training does not wait for each batch's loss
}

func newNetwork(g *graph, s settings) (*network, error) {
	s.require(s.ClipGradNorm >= 0 && s.ClipGradNorm <= math.MaxFloat32, "ClipGradNorm needs a finite norm of 0 or more, not %v", s.ClipGradNorm)
	if s.err != nil {
		return nil, s.err
	}
	heads, err := newHeads(g, s)
	if err != nil {
		return nil, err
	}
	figures, err := newFigures(heads, s.Metrics)
	if err != nil {
		return nil, err
	}
	c, err := ag.New(s.where, ag.Seed(s.Seed))
	if err != nil {
		return nil, err
	}
	n := &network{graph: g, settings: s, c: c, heads: heads, figures: figures, domains: g.inputDomains()}
	n.defersReading = c.Device().Type() != ggml.DeviceTypeCPU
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
		if err := slices.Concat(u.params, u.statistics).Err(); err != nil {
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
		if s.Betas != nil {
			opts = append(opts, ggml.Betas(s.Betas[0], s.Betas[1]))
		}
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
	i, ok := n.index[layer]
	if !ok {
		return nil
	}
	return slices.Concat(n.units[i].params, n.units[i].statistics)
}

// allWeights returns the parameters and the running statistics of every layer.
func (n *network) allWeights() (all []*ggml.Tensor) {
	for _, l := range n.layers {
		all = append(all, n.stored(l.Layer).Tensors()...)
	}
	return all
}

// signal is a step's output, and what it was before the layer's activation.
type signal struct {
	raw, value *ggml.Tensor
	mask       *ggml.Tensor // of a sequence with padding: (steps, batch), with 0 at the padding and 1 elsewhere
}

// unturned copies the transposed view that a unit which turns has given.
func (s signal) unturned(c *ag.Context) signal {
	if s.raw == s.value && s.value.IsTransposed() {
		s.raw = c.GGML().Cont(s.raw)
		s.value = s.raw
	}
	return s
}

// forward builds the outputs for a batch whose values are in users' order.
func (n *network) forward(batch []*ggml.Tensor) ([]signal, error) {
	return n.forwardThrough(n.graph, batch, false)
}

// forwardThrough is forward for the network's graph or a part of it. If the batch may overflow, that shows in the outputs.
func (n *network) forwardThrough(g *graph, batch []*ggml.Tensor, mayOverflow bool) ([]signal, error) {
	signals := make([]signal, len(g.steps))
	for i, s := range g.steps {
		l, u := n.layers[s.layer], n.units[s.layer]
		var raw, mask *ggml.Tensor
		switch {
		case l.Kind == kindInput:
			raw = s.out.fromColumns(n.c, batch[slices.Index(n.inputs, i)])
		case s.pool != nil:
			raw = u.pooled(signals[s.inputs[0]].value, s.pool)
		case g.steps[s.inputs[0]].pool != nil:
			raw = signals[s.inputs[0]].value
		default:
			in := make([]signal, len(s.inputs))
			for j, from := range s.inputs {
				if in[j] = signals[from]; !u.turns {
					in[j] = in[j].unturned(n.c)
				}
			}
			raw, mask = u.run(n.c, &l.spec, g.steps[s.inputs[0]].out, s.out, in)
		}

		signals[i] = signal{raw, raw, mask}
		switch {
		case u.activated:
		case l.Activation == ag.Softmax:
			signals[i].value = s.out.fromColumns(n.c, n.c.Softmax(s.out.toColumns(n.c, raw)))
		case l.Kind != kindCustom && (l.Activation == ag.Relu || l.Activation == ag.Tanh): // neither a loss nor a gradient reads raw
			signals[i].value = n.c.Activate(layerops.Hide(raw), l.Activation)
		default:
			signals[i].value = n.c.Activate(raw, l.Activation)
		}
		if err := signals[i].value.Err(); err != nil {
			return nil, l.blame(err)
		}
	}
	outputs := make([]signal, len(g.outputs))
	for i, s := range g.outputs {
		outputs[i] = signals[s].unturned(n.c)
	}
	if mayOverflow {
		n.showOverflow(g, signals, outputs)
	}
	return outputs, nil
}
