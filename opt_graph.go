package ggml

import (
	"cmp"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
)

// optModel is the user's model with what an Opt adds to it.
type optModel struct {
	inputs, outputs            *Tensor
	loss, pred, want, nCorrect *Tensor
	results                    []*Tensor // what every graph computes and keeps
	graphs                     map[OptBuildType]*Graph
}

// batchSize returns the length of the outputs' last axis in use, a single row being one datapoint.
func (m *optModel) batchSize() int { return m.outputs.Shape()[max(m.outputs.NDims()-1, 1)] }

// setModel replaces the model, and builds its forward graph.
func (o *Opt) setModel(c *Context, extra *Graph, inputs, outputs *Tensor) error {
	o.model, o.ready = nil, 0
	if err := cmp.Or(c.check(), inputs.check(), outputs.check(), o.nodes.Reset()); err != nil {
		return err
	}
	switch {
	case c.dyn != nil || inputs.ctx.dyn != nil || outputs.ctx.dyn != nil:
		return fault.New(ErrUnsupported, "an Opt trains static graphs; in a dynamic context use Backward and an Optimizer")
	case !isFloat(outputs.node):
		return fault.New(ErrType, "the outputs are %v, and must be floats", outputs.Type())
	case outputs.Nelements() == 0:
		return fault.New(ErrShape, "the outputs are empty")
	}
	if err := o.fitFeed(outputs.Shape()); err != nil {
		return err
	}
	m := &optModel{inputs: inputs, outputs: outputs}
	o.addLoss(m)
	if extra != nil {
		if err := extra.check(); err != nil {
			return err
		}
		for _, n := range extra.nodes {
			if extra.outputs[n] {
				m.results = append(m.results, n.handle)
			}
		}
	}
	forward, err := o.nodes.BuildForwardExpand(m.results...)
	if err != nil {
		return err
	}
	m.graphs = map[OptBuildType]*Graph{OptBuildTypeForward: forward}
	o.model = m
	return nil
}

func (o *Opt) addLoss(m *optModel) {
	c, labels, weights := o.nodes, o.feed.labels, o.feed.weights
	y, perElement := c.dense(m.outputs), 1/float32(m.outputs.Nelements())
	switch o.lossType {
	case OptLossTypeMean:
		m.loss = c.Scale(c.Sum(c.Mul(y, weights)), perElement)
	case OptLossTypeSum:
		m.loss = c.Sum(c.Mul(y, weights))
	case OptLossTypeWeightedMSE:
		weights = c.Mul(weights, o.feed.lossWeights)
		fallthrough
	case OptLossTypeMSE:
		m.loss = c.Scale(c.Sum(c.Mul(c.Sqr(c.Sub(y, labels)), weights)), perElement)
	case OptLossTypeCrossEntropy:
		m.loss = c.CrossEntropyLoss(y, c.Mul(labels, weights))
		rows := [4]int{m.outputs.desc.Ne[0], m.outputs.desc.Rows(), 1, 1}
		m.pred, m.want = c.Argmax(c.reshape(y, rows)), c.Argmax(c.reshape(labels, rows))
		m.nCorrect = c.CountEqual(m.pred, m.want)
		m.results = []*Tensor{m.pred, m.want, m.nCorrect}
	}
	m.results = append(m.results, m.outputs, m.loss)
}

// addBackward builds the model's training graphs, unless it has them.
func (o *Opt) addBackward() error {
	c, m := o.nodes, o.model
	if m.graphs[OptBuildTypeOpt] != nil {
		return nil
	}
	forward := m.graphs[OptBuildTypeForward]
	if err := forward.check(); err != nil {
		return err
	}
	grads, err := c.gradients(m.loss.node, func(n *node) bool { return n.isLeaf() && isParam(n) })
	if err != nil {
		return err
	}
	if len(grads) == 0 {
		return fault.New(ErrNoGradient, "the loss depends on no parameter; mark the weights with SetParam")
	}
	var sums, updates []*Tensor
	for _, param := range forward.tensors {
		grad := grads[param]
		if grad == nil {
			continue
		}
		state, err := o.stateOf(param)
		if err != nil {
			return err
		}
		if state.sum != nil {
			grad = c.AddInplace(state.sum, grad)
			sums = append(sums, grad)
		}
		update, err := o.update(param, grad, state)
		if err != nil {
			return err
		}
		updates = append(updates, update)
	}
	if m.graphs[OptBuildTypeGrad], err = c.BuildForwardExpand(slices.Concat(m.results, sums)...); err != nil {
		return err
	}
	m.graphs[OptBuildTypeOpt], err = c.BuildForwardExpand(slices.Concat(m.results, updates)...)
	return err
}

func (o *Opt) update(param *node, grad *Tensor, state optParamState) (*Tensor, error) {
	if err := grad.check(); err != nil {
		return nil, err
	}
	var step *node
	err := o.nodes.locked(func() (err error) {
		step, err = o.rule.build(o.nodes, param, grad.node, state.moments, o.feed.settings.node)
		return err
	})
	return o.nodes.wrap(step), err
}

// optFeed is the tensors that an Opt sets before a batch. They live on the scheduler's first backend.
type optFeed struct {
	ctx    *Context
	buffer *Buffer
	shape  [4]int // of the outputs

	labels, settings *Tensor
	lossWeights      *Tensor // the user's, in the shape of weights; nil unless the loss takes them

	// weights scales each row of the loss. It spreads a mean over a period and
	// silences the filling of a short batch. The first counted rows hold weight.
	weights *Tensor
	weight  float32
	counted int
}

// fitFeed makes the feed suit outputs of the given shape.
func (o *Opt) fitFeed(shape [4]int) error {
	if o.feed != nil && o.feed.shape == shape {
		return nil
	}
	o.feed.free()
	o.feed = nil
	c := newUnbounded()
	f := &optFeed{ctx: c, shape: shape, settings: c.NewTensor1D(TypeF32, len(o.rule.settings()))}
	if o.lossType.hasLabels() {
		f.labels = c.newLeaf(TypeF32, shape)
	}
	if shape[1]*shape[2]*shape[3] > 1 { // or the datapoints may lie along the only row
		shape[0] = 1
	}
	f.weights = c.newLeaf(TypeF32, shape)
	if o.lossType == OptLossTypeWeightedMSE {
		f.lossWeights = c.newLeaf(TypeF32, shape)
	}
	var err error
	if f.buffer, err = c.BackendAllocCtxTensors(o.sched.backends[0]); err == nil && f.lossWeights != nil {
		err = f.lossWeights.Fill(1)
	}
	if err != nil {
		f.free()
		return err
	}
	o.feed = f
	return nil
}

// weigh gives the first n of size datapoints a weight, and the rest none.
func (f *optFeed) weigh(weight float64, n, size int) error {
	rows := f.weights.Nelements()
	if n < size && rows%size != 0 {
		return fault.New(ErrShape, "a short batch needs outputs with their own rows for each of the %d datapoints", size)
	}
	counted := rows * n / size
	if float32(weight) == f.weight && counted == f.counted {
		return nil
	}
	weights, err := room.Make[float32](rows)
	if err != nil {
		return err
	}
	for i := range counted {
		weights[i] = float32(weight)
	}
	err = f.weights.SetF32(weights)
	if err == nil {
		f.weight, f.counted = float32(weight), counted
	}
	return err
}

func (f *optFeed) free() {
	if f != nil {
		f.ctx.Free()
		f.buffer.Free()
	}
}

// optParamState is what an Opt remembers about a parameter.
type optParamState struct {
	sum     *Tensor // of this period's gradients; nil with a period of 1
	moments []*Tensor
}

// stateOf returns a parameter's state. New state goes on the parameter's
// device, since a scheduler would update only its own copy of an operand from elsewhere.
func (o *Opt) stateOf(param *node) (optParamState, error) {
	state, ok := o.state[param]
	if ok {
		return state, nil
	}
	home, err := o.store.backendFor(param.handle)
	beside := func() *Tensor {
		t := o.store.ctx.DupTensor(param.handle)
		if err == nil {
			err = t.Place(home)
		}
		return t
	}
	if o.period > 1 {
		state.sum = beside()
	}
	for range o.rule.nStates() {
		state.moments = append(state.moments, beside())
	}
	if err == nil {
		o.state[param] = state
	}
	return state, newError(err, param.handle)
}

// clearState zeroes the sums of gradients and, if asked, the moments.
func (o *Opt) clearState(moments bool) (err error) {
	for _, state := range o.state {
		if state.sum != nil {
			err = cmp.Or(err, state.sum.SetZero())
		}
		for i := 0; moments && i < len(state.moments); i++ {
			err = cmp.Or(err, state.moments[i].SetZero())
		}
	}
	return err
}
