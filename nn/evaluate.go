package nn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/layerops"
)

// Evaluate measures the model on inputs x with targets y. A loss that is not
// finite is an error that names the sample. It ports evaluate and ggml_evaluate.
func (m *Model) Evaluate(ctx context.Context, x, y Data, opts ...DataOption) (Metrics, error) {
	n, d, err := m.prepare(ctx, opts)
	if err = cmp.Or(err, d.checkForTargets()); err != nil {
		return Metrics{}, err
	}
	s, err := n.bind(x, y, d.weights, 0)
	if err != nil {
		return Metrics{}, err
	}
	return n.evaluate(ctx, s.cut(d.size(inferenceBatch), false), n.explainLoss)
}

// EvaluateBatches is [Model.Evaluate] for batches from an iterator.
func (m *Model) EvaluateBatches(ctx context.Context, batches iter.Seq2[Batch, error], opts ...DataOption) (Metrics, error) {
	n, d, err := m.prepare(ctx, opts)
	if err = cmp.Or(err, d.checkForTargets(), d.checkForIterator()); err != nil {
		return Metrics{}, err
	}
	return n.evaluate(ctx, n.streamWithTargets(batches, d.weights.classes), n.explainLoss)
}

func (m *Model) prepare(ctx context.Context, opts []DataOption) (*network, dataSettings, error) {
	var d dataSettings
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

// evaluate measures a pass. For a batch without a finite loss, it returns what explain does.
func (n *network) evaluate(ctx context.Context, p pass, explain func(context.Context, samples) error) (Metrics, error) {
	var sums totals
	t := n.newTally(&sums, false)
	defer t.free()
	err := each(ctx, p, func(batch samples) error {
		err := t.measure(ctx, batch)
		if errors.Is(err, ErrDiverged) {
			return explain(ctx, batch)
		}
		return err
	})
	if err == nil && sums.Samples == 0 {
		err = errNoBatches
	}
	if err != nil {
		return Metrics{}, err
	}
	return n.metrics(sums), nil
}

// measure counts a batch that is not trained on.
func (t *tally) measure(ctx context.Context, batch samples) error {
	if err := t.n.turn.LockContext(ctx); err != nil {
		return err
	}
	defer t.n.turn.Unlock()
	if _, err := t.stage(batch); err != nil {
		return err
	}
	if err := layerops.Eval(ctx, t.n.c.GGML(), t.probed()...); err != nil {
		return err
	}
	if err := t.verify(); err != nil {
		return err
	}
	return t.commit()
}

// culprit returns the number of the first sample in a batch that alone has no finite loss, if there is one.
func (n *network) culprit(ctx context.Context, batch samples) (sample int, found bool) {
	t := n.newTally(&totals{}, false)
	defer t.free()
	for row := range slices.Chunk(batch.rows, 1) {
		if errors.Is(t.measure(ctx, batch.pick(row)), ErrDiverged) {
			return batch.first + row[0], true
		}
	}
	return 0, false
}

func (n *network) explainLoss(ctx context.Context, batch samples) error {
	if sample, found := n.culprit(ctx, batch); found {
		return n.notFinite(fmt.Sprintf("the loss of sample %d", sample))
	}
	return n.notFinite(fmt.Sprintf("the loss of the batch that starts with sample %d", batch.first+batch.rows[0]))
}

// notFinite returns the error for a result that is NaN or infinite, though the data is not.
func (n *network) notFinite(what string) error {
	if finite, err := n.allFinite(nil); err == nil && !finite {
		return fault.New(ggml.ErrUnsupported, "%s is not finite, because the model's weights are not", what)
	}
	return fault.Invalid(ggml.ErrUnsupported, "%s is not finite: a value on the way was undefined or too large for float32; scale the data", what)
}
