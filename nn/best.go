package nn

import (
	"context"
	"math"

	"github.com/ggml/ggml/internal/training"
)

// RestoreBest ends a run, stopped early or not, with the weights of the epoch in
// which the monitored figure was best. A [Checkpoint] then holds them too. The
// last epoch's weights are kept aside, and [Resume] goes on from those.
func RestoreBest(monitor Monitor) FitOption {
	return fitOption(func(f *fitSettings) { f.bestBy = f.watch(monitor) })
}

func (t *trainer) isBest(e Epoch) bool {
	if t.bestBy == nil {
		return false
	}
	badness := t.bestBy.badness(e)
	if t.run.Best == 0 {
		return !math.IsNaN(badness)
	}
	best := t.bestBy.badness(t.run.history[t.run.Best-1])
	return badness < best || math.IsNaN(best) && !math.IsNaN(badness)
}

// bestWeights returns the place for the weights that are kept aside.
func (n *network) bestWeights() *training.Snapshot {
	if n.best == nil {
		n.best = training.NewSnapshot(n.c.GGML(), n.allWeights())
	}
	return n.best
}

func (n *network) forgetBest() {
	n.best.Free()
	n.best, n.run.Best, n.run.Restored = nil, 0, false
}

func (t *trainer) restoreBest(ctx context.Context) error {
	if r := t.run; t.bestBy == nil || r.Restored || r.Best == 0 || r.Best == len(r.history) && r.Partial.Samples == 0 {
		return nil
	}
	if err := t.best.Swap(); err != nil {
		return err
	}
	t.run.Restored = true
	return t.save(ctx)
}

// restoreLast undoes restoreBest.
func (t *trainer) restoreLast() error {
	if !t.run.Restored {
		return nil
	}
	err := t.best.Swap()
	t.run.Restored = err != nil
	return err
}
