package main

import (
	"cmp"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/bench/internal/bare"
)

// The training step is of a 784-512-10 ReLU network on a batch of 256, with
// cross-entropy and AdamW. Its rate is tiny so that thousands of steps on one
// batch leave the gradients as they are, rather than shrink them to denormals.
const (
	stepInputs, stepHidden, stepClasses, stepBatch = 784, 512, 10, 256

	stepRate, stepDecay = 1e-6, 0.01
)

// A matrix is the shape and contents of a tensor.
type matrix struct {
	ne0, ne1 int
	values   []float32
}

// stepData returns the images, the labels, and each layer's weights and biases.
func stepData() []matrix {
	random := func(stream, ne0, ne1 int, scale float64) matrix {
		return matrix{ne0, ne1, noise(stream, ne0*ne1, scale)}
	}
	labels := make([]float32, stepClasses*stepBatch)
	for i := range stepBatch {
		labels[i*stepClasses+i%stepClasses] = 1
	}
	return []matrix{
		random(1, stepInputs, stepBatch, 1), {stepClasses, stepBatch, labels},
		random(2, stepInputs, stepHidden, 0.05), random(3, stepHidden, 1, 0.05),
		random(4, stepHidden, stepClasses, 0.05), random(5, stepClasses, 1, 0.05),
	}
}

// stepLoss takes the tensors of stepData.
func stepLoss(c *ggml.Context, t []*ggml.Tensor) *ggml.Tensor {
	hidden := c.Relu(c.Add(c.MulMat(t[2], t[0]), t[3]))
	return c.CrossEntropyLoss(c.Add(c.MulMat(t[4], hidden), t[5]), t[1])
}

func stepOptimizer(params []*ggml.Tensor) (*ggml.Optimizer, error) {
	for _, p := range params {
		if err := p.SetParam(); err != nil {
			return nil, err
		}
	}
	return ggml.NewAdam(params, ggml.LearningRate(stepRate), ggml.WeightDecay(stepDecay))
}

func staticStep(r rig) (workload, error) {
	var tensors []*ggml.Tensor
	gradients := ggml.Gradients{}
	w, err := r.graph(1, func(b *builder) ([]*ggml.Tensor, error) {
		for _, m := range stepData() {
			tensors = append(tensors, b.input(ggml.TypeF32, m.ne0, m.ne1, func() []float32 { return m.values }))
		}
		loss := stepLoss(b.Context, tensors)
		outputs, err := b.Grad(loss, tensors[2:]...)
		for i, g := range outputs {
			gradients[tensors[2+i]] = g
		}
		return append([]*ggml.Tensor{loss}, outputs...), err
	})
	if err != nil {
		return w, err
	}
	optimizer, err := stepOptimizer(tensors[2:])
	compute := w.run
	w.run = func() error { return cmp.Or(compute(), optimizer.StepWith(gradients)) }
	return w, err
}

func dynamicStep(r rig) (workload, error) {
	c, err := ggml.Init(0, ggml.Dynamic(r.backend))
	if err != nil {
		return workload{}, err
	}
	var tensors []*ggml.Tensor
	for i, m := range stepData() {
		tensors = append(tensors, c.NewTensor2D(ggml.TypeF32, m.ne0, m.ne1))
		if err := tensors[i].SetF32(m.values); err != nil {
			return workload{}, err
		}
	}
	optimizer, err := stepOptimizer(tensors[2:])
	var loss *ggml.Tensor
	return workload{
		run: func() error {
			optimizer.ZeroGrad()
			loss = stepLoss(c, tensors)
			_, err := loss.Backward()
			return cmp.Or(err, optimizer.Step())
		},
		check: func() (float64, error) {
			v, err := loss.AtFlat(0)
			return float64(v), err
		},
	}, err
}

func bareStep(r rig) (workload, error) {
	m := stepData()
	g := bare.Step{
		Inputs: stepInputs, Hidden: stepHidden, Classes: stepClasses, Batch: stepBatch,
		Images: m[0].values, Labels: m[1].values,
		Params: [4][]float32{m[2].values, m[3].values, m[4].values, m[5].values},
		AdamW:  [5]float32{stepRate, 0.9, 0.999, 1e-8, stepDecay},
	}.Prepare(r.threads)
	return workload{run: g.Run, check: g.Result}, nil
}
