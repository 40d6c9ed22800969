package nn

import (
	"context"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
)

// Metrics is how well a model does on some data.
type Metrics struct {
	// Loss is the mean over samples of their weighted loss, summed over outputs.
	Loss float64
	// Accuracy is the unweighted share of right answers, over all outputs that classify. It is NaN if none does.
	Accuracy float64
}

// totals are the sums behind Metrics.
type totals struct {
	Loss    float64 `json:"loss"`
	Samples int     `json:"samples"`
	Wrong   int     `json:"wrong"`
	Answers int     `json:"answers"`
}

func (t totals) metrics() Metrics {
	return Metrics{Loss: t.Loss / float64(t.Samples), Accuracy: float64(t.Answers-t.Wrong) / float64(t.Answers)}
}

// tally adds up batches on the device, so that a GPU need not be waited for after each.
type tally struct {
	c       *ag.Context
	totals  *totals
	sums    *ggml.Tensor // the loss and the wrong answers of the unread batches
	batches int
}

// readEvery is how many batches a tally leaves unread. It bounds the rounding of its float32 sums.
const readEvery = 64

func newTally(c *ag.Context, t *totals) *tally {
	return &tally{c: c, totals: t, sums: c.Tensor([]float32{0, 0})}
}

// read brings the totals up to date.
func (t *tally) read() error {
	sums, err := t.sums.GetF32()
	if err != nil {
		return err
	}
	t.totals.Loss += float64(sums[0])
	t.totals.Wrong += int(sums[1])
	t.batches = 0
	return t.sums.SetF32([]float32{0, 0})
}

// measure builds the loss of a batch, and adds the batch to a tally.
func (n *network) measure(s samples, batch []int, t *tally) (*ggml.Tensor, error) {
	c, g := n.c, n.c.GGML()
	outputs, err := n.forward(s.inputs(c, batch))
	if err != nil {
		return nil, err
	}
	var losses, mistakes []*ggml.Tensor
	for i, h := range n.heads {
		loss, wrong := h.measure(c, outputs[i], s.y[i], batch, s.weights)
		losses = append(losses, loss)
		if wrong != nil {
			mistakes = append(mistakes, g.Sum(wrong))
			t.totals.Answers += wrong.Nelements()
		}
	}
	if mistakes == nil {
		mistakes = append(mistakes, c.Tensor([]float32{0}))
	}
	loss := combine(losses, c.Add)
	t.totals.Samples += len(batch)
	t.batches++
	sums := g.Concat(c.Scale(g.Detach(loss), float32(len(batch))), combine(mistakes, c.Add), 0)
	return loss, t.sums.Assign(c.Add(t.sums, sums))
}

// Evaluate measures the model on inputs x with targets y. It ports evaluate and ggml_evaluate.
func (m *Model) Evaluate(ctx context.Context, x, y Data, opts ...DataOption) (Metrics, error) {
	n, d, err := m.prepare(ctx, opts)
	if err != nil {
		return Metrics{}, err
	}
	s, err := n.bind(x, y, d.weights)
	if err != nil {
		return Metrics{}, err
	}
	return n.evaluate(ctx, s, d.batchSize)
}

func (m *Model) prepare(ctx context.Context, opts []DataOption) (*network, dataSettings, error) {
	d := dataSettings{batchSize: inferenceBatch}
	for _, opt := range opts {
		if opt != nil {
			opt(&d)
		}
	}
	if err := d.check(ctx); err != nil {
		return nil, d, err
	}
	n, err := m.compiled()
	return n, d, err
}

func (n *network) evaluate(ctx context.Context, s samples, batchSize int) (Metrics, error) {
	var sum totals
	t := newTally(n.c, &sum)
	defer t.sums.Free()
	for batch := range slices.Chunk(s.rows, batchSize) {
		if err := ctx.Err(); err != nil {
			return Metrics{}, err
		}
		if _, err := n.measure(s, batch, t); err != nil {
			return Metrics{}, err
		}
		if err := t.read(); err != nil {
			return Metrics{}, err
		}
	}
	return sum.metrics(), nil
}

// PredictAll returns each of the model's outputs for inputs x, with a row for each sample.
func (m *Model) PredictAll(ctx context.Context, x Data, opts ...DataOption) ([]*mat.Dense, error) {
	n, d, err := m.prepare(ctx, opts)
	if err != nil {
		return nil, err
	}
	if d.weights.samples != nil || d.weights.classes != nil {
		return nil, fault.New(ggml.ErrUnsupported, "a prediction takes no sample or class weights")
	}
	s, err := n.bindInputs(x)
	if err != nil {
		return nil, err
	}
	results := make([]*mat.Dense, len(n.heads))
	for i, h := range n.heads {
		results[i] = mat.NewDense(len(s.rows), h.shape.size(), nil)
	}
	for batch := range slices.Chunk(s.rows, d.batchSize) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := n.predict(s, batch, results); err != nil {
			return nil, err
		}
	}
	return results, nil
}

// predict fills in the rows of results for a batch of consecutive samples.
func (n *network) predict(s samples, batch []int, results []*mat.Dense) error {
	outputs, err := n.forward(s.inputs(n.c, batch))
	if err != nil {
		return err
	}
	tensors := make([]*ggml.Tensor, len(outputs))
	for i, h := range n.heads {
		tensors[i] = h.shape.toColumns(n.c, outputs[i].value)
	}
	if err := n.c.GGML().Eval(tensors...); err != nil {
		return err
	}
	for i, t := range tensors {
		values, err := t.GetF32()
		if err != nil {
			return err
		}
		raw := results[i].RawMatrix()
		for j, v := range values {
			raw.Data[batch[0]*raw.Stride+j] = float64(v)
		}
	}
	return nil
}

// Predict returns the output of a model that has one, with a row for each
// sample of x. It ports predict and ggml_predict.
func (m *Model) Predict(ctx context.Context, x Data, opts ...DataOption) (*mat.Dense, error) {
	if m != nil && len(m.outputs) > 1 {
		return nil, fault.New(ggml.ErrShape, "the model has %d outputs: call PredictAll", len(m.outputs))
	}
	results, err := m.PredictAll(ctx, x, opts...)
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// PredictClasses returns the likeliest class for each sample of x, in the form
// that [Labels] takes. It ports ggml_predict_classes, but counts classes from 0.
func (m *Model) PredictClasses(ctx context.Context, x Data, opts ...DataOption) ([]int, error) {
	scores, err := m.Predict(ctx, x, opts...)
	if err != nil {
		return nil, err
	}
	h, values := m.net.heads[0], scores.RawMatrix().Data
	if slices.ContainsFunc(values, math.IsNaN) {
		return nil, fault.New(ggml.ErrUnsupported, "the model's output holds NaN, which has no class")
	}
	var classes []int
	if h.loss != BinaryCrossEntropy {
		for row := range slices.Chunk(values, h.shape.last()) {
			classes = append(classes, floats.MaxIdx(row))
		}
		return classes, nil
	}
	threshold := 0.0
	if h.Activation == ag.Sigmoid {
		threshold = 0.5
	}
	classes = make([]int, len(values))
	for i, v := range values {
		if v > threshold {
			classes[i] = 1
		}
	}
	return classes, nil
}
