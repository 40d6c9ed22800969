package nn

import (
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fit"
)

// totals are the sums behind Metrics.
type totals struct {
	Loss    float64          `json:"loss"`
	Samples int              `json:"samples"`
	Wrong   int              `json:"wrong"`
	Answers int              `json:"answers"`
	Figures map[string]ratio `json:"figures,omitempty"`
}

type ratio struct {
	Sum   fit.Figure `json:"sum"`
	Count int        `json:"count"`
}

func (r ratio) plus(sum float64, count int) ratio {
	return ratio{r.Sum + fit.Figure(sum), r.Count + count}
}

func (r ratio) mean() float64 { return float64(r.Sum) / float64(r.Count) }

func (n *network) metrics(t totals) Metrics {
	loss, byOutput, more := t.Loss/float64(t.Samples), 0.0, map[string]fit.Figure{}
	for _, f := range n.figures {
		r := t.Figures[f.name]
		value := r.mean()
		if f.kind == figureRootMean {
			value = math.Sqrt(value)
		} else if f.kind == figureLoss && r.Count > 0 {
			byOutput += float64(n.heads[f.head].weight) * value
		}
		if asked := f.kind != figureAccuracy || r.Count > 0; asked && f.name != nameLoss && f.name != nameAccuracy {
			more[f.name] = fit.Figure(value)
		}
	}
	if n.settings.Ignore != nil { // a batch then counts by its labels, not by its samples
		loss = byOutput
	}
	return newMetrics(loss, float64(t.Answers-t.Wrong)/float64(t.Answers), more)
}

// counts is what the host knows of a batch, and needs to make sense of the numbers that the device has for it.
type counts struct {
	samples int
	heads   []headCounts
}

// tally adds batches to totals. The numbers of a batch are its loss, and then one for each of the network's figures.
type tally struct {
	n      *network
	totals *totals

	// The batch under way.
	staged  counts
	part    *part // if that batch is a rank's share
	probes  []probe
	numbers []float32 // once verify has read them

	// If reading is deferred, so that a GPU need not be waited for after each batch, the numbers gather on the device.
	latest  *ggml.Tensor // those of the batch under way
	backlog *ggml.Tensor // those of the last readEvery batches, oldest first
	unread  []counts

	recent   ratio // the loss of the batches read since it was last cleared
	diverged bool  // a batch in the backlog had no finite loss
}

// A probe is a tensor that holds a number or, if there is a reduce, the values that the host makes it from.
type probe struct {
	tensor *ggml.Tensor
	reduce func(values []float32) float32
}

// readEvery is how many batches a tally may leave unread.
const readEvery = 64

func (n *network) newTally(sums *totals, deferred bool) *tally {
	t := &tally{n: n, totals: sums}
	if g, width := n.c.GGML(), 1+len(n.figures); deferred {
		t.latest, t.backlog = g.NewTensor1D(ggml.TypeF32, width), g.NewTensor1D(ggml.TypeF32, readEvery*width)
	}
	return t
}

func (t *tally) free() {
	t.latest.Free()
	t.backlog.Free()
}

// stage builds the loss of a batch and its numbers, which count only after verify and commit.
// The losses of the ranks' shares add up to that of the whole, and an empty share has none.
func (t *tally) stage(batch samples) (*ggml.Tensor, error) {
	n, c := t.n, t.n.c
	if t.part = batch.part; len(batch.rows) == 0 {
		t.staged, t.probes = n.count(batch), nil
		return nil, nil
	}
	outputs, err := n.forwardThrough(n.graph, batch.inputs(c), batch.mayOverflow())
	if err != nil {
		return nil, err
	}
	results, losses := make([]*result, len(n.heads)), make([]*ggml.Tensor, len(n.heads))
	t.staged = counts{len(batch.rows), make([]headCounts, len(n.heads))}
	for i, h := range n.heads {
		if results[i], err = h.measure(c, outputs[i], batch.y[i], batch.rows, batch.weights); err != nil {
			return nil, h.blame(err)
		}
		weight := h.weight
		if t.part != nil {
			weight *= fraction(results[i].terms, t.part.whole.heads[i].terms)
		}
		if t.staged.heads[i], losses[i] = results[i].headCounts, results[i].loss; weight != 1 {
			losses[i] = c.Scale(losses[i], weight)
		}
	}
	loss := combine(losses, c.Add)
	t.probes = append(t.probes[:0], probe{tensor: loss})
	for _, f := range n.figures {
		p, err := results[f.head].probe(f, n.defersReading)
		if err != nil {
			return nil, n.heads[f.head].blame(err)
		}
		t.probes = append(t.probes, p)
	}
	if t.backlog == nil {
		return loss, nil
	}
	return loss, t.latest.Assign(concat(c, t.probed(), 0))
}

func (t *tally) probed() []*ggml.Tensor {
	tensors := make([]*ggml.Tensor, len(t.probes))
	for i, p := range t.probes {
		tensors[i] = p.tensor
	}
	return tensors
}

// verify returns ErrDiverged if the staged batch has no finite loss, unless reading is deferred.
func (t *tally) verify() error {
	if t.backlog != nil {
		return nil
	}
	t.numbers = t.numbers[:0]
	for _, p := range t.probes {
		values, err := p.tensor.GetF32()
		if err != nil {
			return err
		}
		if p.reduce != nil {
			values[0] = p.reduce(values)
		}
		t.numbers = append(t.numbers, values[0])
	}
	if t.part != nil {
		if err := t.sumShares(); err != nil {
			return err
		}
	}
	if !fit.Finite(float64(t.numbers[0])) {
		return ErrDiverged
	}
	return nil
}

// commit counts the staged batch.
func (t *tally) commit() error {
	t.totals.Samples += t.staged.samples
	if t.backlog == nil {
		t.add(t.numbers, t.staged)
		return nil
	}
	g, width := t.n.c.GGML(), t.latest.Nelements()
	t.unread = append(t.unread, t.staged)
	if err := t.backlog.Assign(g.Concat(g.View1D(t.backlog, (readEvery-1)*width, width*floatSize), t.latest, 0)); err != nil {
		return err
	}
	if len(t.unread) == readEvery {
		return t.read()
	}
	return nil
}

// read brings the totals up to date. It returns ErrDiverged once a committed batch has had no finite loss.
func (t *tally) read() error {
	if len(t.unread) > 0 {
		numbers, err := t.backlog.GetF32()
		if err != nil {
			return err
		}
		width := t.latest.Nelements()
		for i, batch := range t.unread {
			its := numbers[(readEvery-len(t.unread)+i)*width:]
			if t.diverged = t.diverged || !fit.Finite(float64(its[0])); t.diverged {
				t.totals.Samples -= batch.samples
			} else {
				t.add(its, batch)
			}
		}
		t.unread = t.unread[:0]
	}
	if t.diverged {
		return ErrDiverged
	}
	return nil
}

func (t *tally) add(numbers []float32, batch counts) {
	loss := float64(numbers[0]) * float64(batch.samples)
	t.totals.Loss, t.recent = t.totals.Loss+loss, t.recent.plus(loss, batch.samples)
	if t.totals.Figures == nil {
		t.totals.Figures = map[string]ratio{}
	}
	for i, f := range t.n.figures {
		number, h, sum := float64(numbers[1+i]), batch.heads[f.head], t.totals.Figures[f.name]
		switch f.kind {
		case figureLoss:
			sum = sum.plus(number*float64(h.terms), h.terms)
		case figureAccuracy:
			wrong := int(number) - h.unanswered
			sum = sum.plus(float64(h.answers-wrong), h.answers)
			t.totals.Wrong, t.totals.Answers = t.totals.Wrong+wrong, t.totals.Answers+h.answers
		case figureMean, figureRootMean:
			sum = sum.plus(number*float64(batch.samples), batch.samples)
		}
		t.totals.Figures[f.name] = sum
	}
}

// meanLoss returns the loss of the batches that have been read.
func (t *tally) meanLoss() float64 {
	read := t.totals.Samples
	for _, batch := range t.unread {
		read -= batch.samples
	}
	return t.totals.Loss / float64(read)
}
