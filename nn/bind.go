package nn

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
)

// samples is data that has been checked against a model.
type samples struct {
	x, y    []column
	weights weighting
	rows    []int // the samples in use
	first   int   // the number that the user knows row 0 by
	part    *part // nil unless the samples are one rank's share of a batch
}

// size returns the number of samples in the batch, on all ranks together.
func (s samples) size() int {
	if s.part != nil {
		return s.part.whole.samples
	}
	return len(s.rows)
}

// pick returns s with other rows in use.
func (s samples) pick(rows []int) samples {
	s.rows, s.part = rows, nil
	return s
}

func (s samples) inputs(c *ag.Context) []*ggml.Tensor {
	tensors := make([]*ggml.Tensor, len(s.x))
	for i, x := range s.x {
		tensors[i] = x.tensor(c, s.rows)
	}
	return tensors
}

func (s samples) mayOverflow() bool {
	return slices.ContainsFunc(s.x, func(x column) bool { return x.huge })
}

// domain is the values that a column may hold.
type domain struct {
	lo, hi  float32
	whole   bool
	ignored *float32 // is allowed too
	text    string   // ends "which is not"
}

var (
	anyFinite     = domain{lo: -math.MaxFloat32, hi: math.MaxFloat32, text: "a finite number"}
	probabilities = domain{hi: 1, text: "a number from 0 to 1"}
)

func counting(what string, n int) domain {
	return domain{hi: float32(n - 1), whole: true, text: fmt.Sprintf("%s from 0 to %d", what, n-1)}
}

// hugeValue is the most that an input can be for there to be no need to watch a model's inner layers for overflow.
const hugeValue = 1e18

// fit returns d cut into samples of the given width, each value within the domain.
func (d column) fit(width int, within domain, first int) (column, error) {
	switch {
	case len(d.values) == 0:
		return d, fault.New(ggml.ErrShape, "there are no samples")
	case d.width != 0 && d.width != width:
		return d, fault.New(ggml.ErrShape, "a sample has %d values, but the rows given have %d", width, d.width)
	case len(d.values)%width != 0:
		return d, fault.New(ggml.ErrShape, "a sample has %d values, which does not divide the %d given", width, len(d.values))
	}
	d.width, within.whole = width, within.whole || d.labels
	lo, hi, whole := max(within.lo, -hugeValue), min(within.hi, hugeValue), within.whole
	for i, v := range d.values {
		if v >= lo && v <= hi && (!whole || v == float32(int(v))) || within.ignored != nil && v == *within.ignored {
			continue
		}
		if d.huge = !whole && v >= within.lo && v <= within.hi; d.huge {
			continue
		}
		if d.labels && v > float32(math.Floor(float64(v))) {
			within.text = "a class number; for other numbers, use Values in place of Labels"
		}
		return d, fault.Invalid(ggml.ErrIndex, "column %d of sample %d holds %v, which is not %s", i%width, first+i/width, v, within.text)
	}
	return d, nil
}

func (d Data) count(what string, want int) error {
	if d.err == nil && len(d.columns) != want {
		return fault.New(ggml.ErrShape, "the model has %d %s, but there is data for %d; Join combines several", want, what, len(d.columns))
	}
	return d.err
}

// inputDomains returns the values that each input takes: ids, if an embedding reads it.
func (g *graph) inputDomains() []domain {
	domains := slices.Repeat([]domain{anyFinite}, len(g.inputs))
	for _, s := range g.steps {
		if l := g.layers[s.layer]; l.Vocabulary > 0 && len(s.inputs) > 0 {
			if i := slices.Index(g.inputs, s.inputs[0]); i >= 0 && float32(l.Vocabulary-1) < domains[i].hi {
				domains[i] = counting("an id", l.Vocabulary)
				domains[i].text += fmt.Sprintf(", as layer %q needs", l.name)
			}
		}
	}
	return domains
}

// bindInputs checks x, whose samples are numbered from first, against the model's inputs.
func (n *network) bindInputs(x Data, first int) (s samples, err error) {
	if err := x.count("inputs", len(n.inputs)); err != nil {
		return s, err
	}
	for i, at := range n.inputs {
		in, err := x.columns[i].fit(n.steps[at].out.size(), n.domains[i], first)
		if err == nil && i > 0 && in.samples() != s.x[0].samples() {
			err = fault.New(ggml.ErrShape, "it has %d samples, but the first input has %d", in.samples(), s.x[0].samples())
		}
		if err != nil {
			return s, fmt.Errorf("data for %w", n.layers[n.steps[at].layer].blame(err))
		}
		s.x = append(s.x, in)
	}
	s.first = first
	s.rows, err = room.Make[int](s.x[0].samples())
	for i := range s.rows {
		s.rows[i] = i
	}
	return s, err
}

// bind checks inputs, targets and weights against the model and each other.
func (n *network) bind(x, y Data, w weighting, first int) (samples, error) {
	s, err := n.bindInputs(x, first)
	if err != nil {
		return s, err
	}
	what, supervised := "outputs", slices.DeleteFunc(slices.Clone(n.heads), func(h head) bool { return h.loss == Penalty })
	if len(supervised) < len(n.heads) {
		what = "outputs that take a target"
	}
	if err := y.count(what, len(supervised)); err != nil {
		return s, err
	}
	s.y = make([]column, len(n.heads))
	for i, h := range n.heads {
		if h.loss == Penalty {
			continue
		}
		if err := h.check(); err != nil {
			return s, h.blame(err)
		}
		target, err := h.bind(y.columns[0], s)
		if err == nil {
			err = h.checkClassWeights(target, w)
		}
		if err != nil {
			return s, fmt.Errorf("targets for %w", h.blame(err))
		}
		s.y[i], y.columns = target, y.columns[1:]
	}
	if w.samples != nil && len(w.samples) != len(s.rows) {
		return s, fault.New(ggml.ErrShape, "there are %d sample weights for %d samples", len(w.samples), len(s.rows))
	}
	unfit := func(weight float32) bool { return !(weight >= 0 && weight <= math.MaxFloat32) }
	if i := slices.IndexFunc(w.samples, unfit); i >= 0 {
		return s, fault.Invalid(ggml.ErrUnsupported, "the weight of sample %d is %v, but must be finite and not negative", first+i, w.samples[i])
	}
	if i := slices.IndexFunc(w.classes, unfit); i >= 0 {
		return s, fault.Invalid(ggml.ErrUnsupported, "the weight of class %d is %v, but must be finite and not negative", i, w.classes[i])
	}
	s.weights = w
	return s, nil
}

func (h head) checkClassWeights(y column, w weighting) error {
	switch {
	case w.classes == nil:
	case len(w.classes) != h.classes():
		return fault.New(ggml.ErrShape, "there are %d class weights for %d classes", len(w.classes), h.classes())
	case !h.classifies(y):
		return fault.New(ggml.ErrUnsupported, "class weights need the targets as Labels")
	}
	return nil
}

// bind checks the output's targets for the inputs in s.
func (h head) bind(y column, s samples) (column, error) {
	width, within, count := h.shape.size(), anyFinite, len(s.rows)
	switch {
	case h.regresses():
	case y.labels:
		within = counting("a class", h.classes())
		if within.ignored = h.ignored; !h.binary() {
			width /= h.classes()
		}
	case h.custom():
		if len(y.values)%count == 0 {
			width = cmp.Or(y.width, len(y.values)/count, 1)
		}
	case h.loss == CrossEntropy && len(y.values) == count*width/h.classes():
		return y, fault.New(ggml.ErrShape, "a sample has %d values; if these are class numbers, pass them as Labels", width)
	default:
		if within = probabilities; h.loss == CrossEntropy {
			within.text += "; " + defaultLossHint
		}
	}
	y, err := y.fit(width, within, s.first)
	if err == nil && y.samples() != count {
		err = fault.New(ggml.ErrShape, "there are %d, but the inputs have %d samples", y.samples(), count)
	}
	return y, err
}
