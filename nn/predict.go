package nn

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/fit"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/layerops"
)

// Predict returns the output of a model that has one, with a row for each
// sample of x. A value that is not finite is an error that names the sample.
// It ports predict and ggml_predict.
func (m *Model) Predict(ctx context.Context, x Data, opts ...DataOption) (*mat.Dense, error) {
	p, err := m.newPredictor(ctx, opts)
	if err != nil {
		return nil, err
	}
	return p.predictOne(ctx, x)
}

// PredictAll is [Model.Predict] for each of the model's outputs.
func (m *Model) PredictAll(ctx context.Context, x Data, opts ...DataOption) ([]*mat.Dense, error) {
	p, err := m.newPredictor(ctx, opts)
	if err != nil {
		return nil, err
	}
	return p.predictAll(ctx, x)
}

// PredictBatches yields what [Model.PredictAll] would return for each batch from
// an iterator, as that is asked for. An error is the last thing that it yields.
func (m *Model) PredictBatches(ctx context.Context, batches iter.Seq2[Batch, error], opts ...DataOption) iter.Seq2[[]*mat.Dense, error] {
	return func(yield func([]*mat.Dense, error) bool) {
		p, err := m.newPredictor(ctx, opts)
		if err == nil {
			err = p.checkForIterator()
		}
		if err != nil {
			yield(nil, err)
			return
		}
		wanted := true
		err = each(ctx, p.streamInputs(batches), func(batch samples) error {
			results, err := p.predict(ctx, batch, len(batch.rows))
			if err != nil {
				return err
			}
			if wanted = yield(results, nil); !wanted {
				return ErrStop
			}
			return nil
		})
		if err != nil && wanted {
			yield(nil, err)
		}
	}
}

// PredictClasses returns the likeliest class for each sample of x, the first of a
// tie, in the form that [Labels] takes. A regression has none, which is an error.
// It ports ggml_predict_classes, but counts classes from 0.
func (m *Model) PredictClasses(ctx context.Context, x Data, opts ...DataOption) ([]int, error) {
	p, err := m.newPredictor(ctx, opts)
	if err != nil {
		return nil, err
	}
	h := p.heads[0]
	// A file of weights may not say that its loss was binary, but the output's form does.
	if h.loss == CrossEntropy && h.shape.last() == 1 && h.Activation == ag.Sigmoid {
		h.loss = BinaryCrossEntropy
	}
	givesProbabilities := h.Activation == ag.Softmax || h.Activation == ag.Sigmoid
	switch {
	case p.layer != "":
		return nil, errNoLayerHere
	case len(p.heads) == 1 && !h.binary() && (h.shape.last() == 1 || h.regresses() && !givesProbabilities):
		return nil, h.blame(fault.New(ggml.ErrUnsupported, "it is the output of a regression, which has no classes: call Predict"))
	}
	scores, err := p.predictOne(ctx, x)
	if err != nil {
		return nil, err
	}

	values, width := scores.RawMatrix().Data, h.shape.last()
	if h.binary() {
		width = 1
	}
	classes, err := room.Make[int](len(values) / width)
	for i := range classes {
		classes[i] = guess(h, values, i)
	}
	return classes, err
}

// predictor is one call that predicts.
type predictor struct {
	*network
	dataSettings
	part *graph // that leads to the wanted outputs
}

func (m *Model) newPredictor(ctx context.Context, opts []DataOption) (*predictor, error) {
	n, d, err := m.prepare(ctx, opts)
	switch {
	case err != nil:
		return nil, err
	case d.weights.samples != nil || d.weights.classes != nil:
		return nil, fault.New(ggml.ErrUnsupported, "a prediction takes no sample or class weights")
	case d.layer == "":
		return &predictor{n, d, n.graph}, nil
	}
	layer, err := n.find(d.layer)
	if err != nil {
		return nil, err
	}
	return &predictor{n, d, n.upTo(n.firstUse(layer))}, nil
}

func (p *predictor) predictOne(ctx context.Context, x Data) (*mat.Dense, error) {
	if len(p.part.outputs) > 1 {
		return nil, fault.New(ggml.ErrShape, "the model has %d outputs: call PredictAll", len(p.part.outputs))
	}
	results, err := p.predictAll(ctx, x)
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

func (p *predictor) predictAll(ctx context.Context, x Data) ([]*mat.Dense, error) {
	s, err := p.bindInputs(x, 0)
	if err != nil {
		return nil, err
	}
	return p.predict(ctx, s, p.size(inferenceBatch))
}

// predict returns each output for all the samples of s, computed in batches of size.
func (p *predictor) predict(ctx context.Context, s samples, size int) ([]*mat.Dense, error) {
	shapes, width := p.part.shapes(p.part.outputs), 0
	for _, shape := range shapes {
		width += shape.size()
	}
	all, err := room.Make[float64](len(s.rows), width)
	if err != nil {
		return nil, fmt.Errorf("%d values for each of %d samples, which PredictBatches would give in parts: %w", width, len(s.rows), err)
	}
	results := make([]*mat.Dense, len(shapes))
	for i, shape := range shapes {
		n := len(s.rows) * shape.size()
		results[i], all = mat.NewDense(len(s.rows), shape.size(), all[:n:n]), all[n:]
	}
	for batch := range s.cut(size, false) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		outputs, err := p.compute(ctx, p.part, batch)
		if err != nil {
			return nil, err
		}
		for i, values := range outputs {
			raw := results[i].RawMatrix()
			for j, v := range values {
				raw.Data[batch.rows[0]*raw.Stride+j] = float64(v)
			}
		}
	}
	return results, nil
}

// compute returns the values of each output of part for a batch, in users' order.
func (n *network) compute(ctx context.Context, part *graph, batch samples) ([][]float32, error) {
	if err := n.turn.LockContext(ctx); err != nil {
		return nil, err
	}
	defer n.turn.Unlock()
	outputs, err := n.forwardThrough(part, batch.inputs(n.c), batch.mayOverflow())
	if err != nil {
		return nil, err
	}
	tensors, values := make([]*ggml.Tensor, len(outputs)), make([][]float32, len(outputs))
	for i, at := range part.outputs {
		// No gradient can pass from this copy, so the values on the way to it are not kept, and can be fused.
		tensors[i] = layerops.UntrackedCopy(part.steps[at].out.toColumns(n.c, outputs[i].value))
	}
	if err := layerops.Eval(ctx, n.c.GGML(), tensors...); err != nil {
		return nil, err
	}
	for i, at := range part.outputs {
		if values[i], err = tensors[i].GetF32(); err != nil {
			return nil, err
		}
		if bad := slices.IndexFunc(values[i], func(v float32) bool { return !fit.Finite(float64(v)) }); bad >= 0 {
			s := part.steps[at]
			sample := batch.first + batch.rows[bad/s.out.size()]
			return nil, n.layers[s.layer].blame(n.notFinite(fmt.Sprintf("its output for sample %d", sample)))
		}
	}
	return values, nil
}
