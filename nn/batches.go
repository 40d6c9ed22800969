package nn

import (
	"cmp"
	"context"
	"iter"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// A Batch is some samples that an iterator yields, for data that does not fit in
// memory. It is used before the next is asked for, so the iterator may reuse its
// slices. Batches may differ in size. An error from the iterator ends the call.
type Batch struct {
	X, Y    Data      // predicting leaves Y aside
	Weights []float32 // nil, or what [SampleWeights] would say
}

// A pass is one way through some data, batch by batch.
type pass = iter.Seq2[samples, error]

// cut yields the rows of s in batches of size. With merge, a last batch of one
// sample, or of less than half that size, joins the batch before it.
func (s samples) cut(size int, merge bool) pass {
	return func(yield func(samples, error) bool) {
		for rest := s.rows; len(rest) > 0; {
			n := min(size, len(rest))
			if left := len(rest) - n; merge && left < size && (left == 1 || 2*left < size) {
				n += left
			}
			if !yield(s.pick(rest[:n]), nil) {
				return
			}
			rest = rest[n:]
		}
	}
}

// stream yields the user's batches as bind makes them, given the number of the first sample of each.
func stream(batches iter.Seq2[Batch, error], bind func(b Batch, first int) (samples, error)) pass {
	return func(yield func(samples, error) bool) {
		if batches == nil {
			yield(samples{}, fault.Invalid(ggml.ErrFreed, "the iterator of batches is nil"))
			return
		}
		done := 0
		for b, err := range batches {
			var s samples
			if err == nil {
				s, err = bind(b, done)
			}
			if !yield(s, err) || err != nil {
				return
			}
			done += len(s.rows)
		}
	}
}

func (n *network) streamInputs(batches iter.Seq2[Batch, error]) pass {
	return stream(batches, func(b Batch, first int) (samples, error) { return n.bindInputs(b.X, first) })
}

func (n *network) streamWithTargets(batches iter.Seq2[Batch, error], classWeights []float32) pass {
	return stream(batches, func(b Batch, first int) (samples, error) {
		return n.bind(b.X, b.Y, weighting{b.Weights, classWeights}, first)
	})
}

// skip leaves out the first count samples of a pass.
func skip(p pass, count int) pass {
	return func(yield func(samples, error) bool) {
		left := count
		for batch, err := range p {
			dropped := min(left, len(batch.rows))
			left -= dropped
			if !yield(batch.pick(batch.rows[dropped:]), err) || err != nil {
				return
			}
		}
		if left > 0 {
			yield(samples{}, fault.New(ggml.ErrShape, "the run to resume had trained on %d samples of this epoch, but there are only %d", count, count-left))
		}
	}
}

// each calls f with the batches of a pass that have samples, until there is an error or ctx ends.
func each(ctx context.Context, p pass, f func(batch samples) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for batch, err := range p {
		if err = cmp.Or(ctx.Err(), err); err == nil && batch.size() > 0 {
			err = f(batch)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err() // an iterator that watches ctx may have ended early
}

var errNoBatches = fault.New(ggml.ErrShape, "the iterator yielded no batches; it must start again each time that it is ranged over")
