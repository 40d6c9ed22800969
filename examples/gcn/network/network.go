// Package network is the two-layer graph convolutional network of Kipf and
// Welling, "Semi-Supervised Classification with Graph Convolutional Networks" (2017):
//
//	scores = Â relu(Â X W1) W2
//
// Both Â, the normalised adjacency matrix, and X, the features, are sparse.
package network

import (
	"math"
	"math/rand/v2"

	"github.com/ggml/ggml"
)

// The paper's settings.
const (
	Epochs       = 200
	hiddenUnits  = 16
	dropoutRate  = 0.5
	learningRate = 0.01
	weightDecay  = 5e-4 // of the first layer
)

// A Network is a model of one graph, with its optimizer.
type Network struct {
	c    *ggml.Context
	data *Data
	rng  *rand.Rand

	adjacency, features *ggml.Sparse
	trainNodes, targets *ggml.Tensor

	w1, w2    *ggml.Tensor
	gates     *ggml.Tensor // one for each entry of adjacency, or nil
	optimizer *ggml.Optimizer
}

// New returns an untrained network on b. With learnEdges it also learns to weigh each edge.
func New(b *ggml.Backend, data *Data, seed uint64, learnEdges bool) (*Network, error) {
	c, err := ggml.Init(0, ggml.Dynamic(b))
	if err != nil {
		return nil, err
	}
	n := &Network{c: c, data: data, rng: rand.New(rand.NewPCG(seed, 0))}
	if err = n.loadData(); err == nil {
		err = n.makeParameters(learnEdges)
	}
	if err != nil {
		c.Free()
		return nil, err
	}
	return n, nil
}

// Free releases the network's memory.
func (n *Network) Free() { n.c.Free() }

func (n *Network) loadData() (err error) {
	sparse := func(e Entries) (*ggml.Sparse, error) { return n.c.NewCOO(e.Rows, e.Cols, e.Row, e.Col, e.Values) }
	if n.adjacency, err = sparse(n.data.propagation()); err != nil {
		return err
	}
	if n.features, err = sparse(n.data.normalisedFeatures()); err != nil {
		return err
	}
	train, classes := n.data.Labelled(n.data.Train), n.data.Classes()
	nodes, oneHot := make([]int32, len(train)), make([]float32, len(train)*classes)
	for i, node := range train {
		nodes[i], oneHot[i*classes+n.data.Labels[node]] = int32(node), 1
	}
	n.trainNodes, n.targets = n.c.NewTensor1D(ggml.TypeI32, len(train)), n.c.NewTensor2D(ggml.TypeF32, classes, len(train))
	if err := n.trainNodes.SetI32(nodes); err != nil {
		return err
	}
	return n.targets.SetF32(oneHot)
}

func (n *Network) makeParameters(learnEdges bool) (err error) {
	n.w1 = n.c.NewTensor2D(ggml.TypeF32, hiddenUnits, n.features.Cols())
	n.w2 = n.c.NewTensor2D(ggml.TypeF32, hiddenUnits, n.data.Classes())
	params := []*ggml.Tensor{n.w1, n.w2}
	for _, w := range params {
		if err := n.glorot(w); err != nil {
			return err
		}
	}
	if learnEdges {
		n.gates = n.c.DupTensor(n.adjacency.Values())
		params = append(params, n.gates)
	}
	for _, p := range params {
		if err := p.SetParam(); err != nil {
			return err
		}
	}
	n.optimizer, err = ggml.NewAdam(params, ggml.LearningRate(learningRate))
	return err
}

func (n *Network) glorot(w *ggml.Tensor) error {
	rows, cols := w.Dims()
	limit := float32(math.Sqrt(6 / float64(rows+cols)))
	values := make([]float32, rows*cols)
	for i := range values {
		values[i] = limit * (2*n.rng.Float32() - 1)
	}
	return w.SetF32(values)
}

// scores returns a (classes,nodes) tensor. It passes each layer's input through drop.
func (n *Network) scores(drop func(*ggml.Tensor) *ggml.Tensor) *ggml.Tensor {
	c, a := n.c, n.adjacency
	if n.gates != nil { // each edge's weight is multiplied by between 0 and 2, starting at 1
		a = a.WithValues(c.Mul(a.Values(), c.Scale(c.Sigmoid(n.gates), 2)))
	}
	x := n.features.WithValues(drop(n.features.Values()))
	hidden := c.Relu(c.SpMM(a, c.SpMM(x, n.w1)))
	return c.SpMM(a, c.MulMat(n.w2, drop(hidden)))
}

// Step trains for one epoch, which is one update, and returns the cross-entropy before it.
func (n *Network) Step() (loss float32, err error) {
	c := n.c
	scores := n.scores(func(x *ggml.Tensor) *ggml.Tensor { return c.Dropout(x, c.NewI32(n.rng.Int32()), dropoutRate) })
	crossEntropy := c.CrossEntropyLoss(c.GetRows(scores, n.trainNodes), n.targets)
	objective := c.Add(crossEntropy, n.penalty(n.w1))
	if n.gates != nil {
		objective = c.Add(objective, n.penalty(n.gates))
	}
	gradients, err := objective.Backward()
	if err != nil {
		return 0, err
	}
	if err := n.optimizer.StepWith(gradients); err != nil {
		return 0, err
	}
	n.optimizer.ZeroGrad()
	return crossEntropy.AtFlat(0)
}

// penalty has the gradient weightDecay * w.
func (n *Network) penalty(w *ggml.Tensor) *ggml.Tensor {
	return n.c.Scale(n.c.Sum(n.c.Sqr(w)), weightDecay/2)
}

// Accuracy returns the share of the labelled ones among the nodes that the network classifies rightly.
func (n *Network) Accuracy(nodes []int) (float64, error) {
	predicted, err := n.c.Argmax(n.scores(func(x *ggml.Tensor) *ggml.Tensor { return x })).GetI32()
	if err != nil {
		return 0, err
	}
	nodes = n.data.Labelled(nodes)
	right := 0
	for _, node := range nodes {
		if int(predicted[node]) == n.data.Labels[node] {
			right++
		}
	}
	return float64(right) / float64(len(nodes)), nil
}
