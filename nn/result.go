package nn

import (
	"fmt"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
)

// result is how one output did on one batch.
type result struct {
	head
	headCounts
	c    *ag.Context
	out  signal
	y    column
	rows []int

	loss   *ggml.Tensor // the weighted mean
	wanted []float32    // the class of each question, or noAnswer; nil if the output asks none
	target *ggml.Tensor // once a Measure has needed it
}

type headCounts struct {
	terms               int // that the loss is a mean of: samples, or labels that are not ignored
	answers, unanswered int // the questions that have an answer, and those whose label is ignored
}

const noAnswer = -1

// ask returns the part of a result that the targets alone decide.
func (h head) ask(y column, rows []int) *result {
	r := &result{head: h, headCounts: headCounts{terms: len(rows)}, y: y, rows: rows}
	if h.classifies(y) {
		r.findAnswers()
	}
	if h.crossEntropy() {
		r.terms = r.answers
	}
	return r
}

func (h head) measure(c *ag.Context, out signal, y column, rows []int, w weighting) (*result, error) {
	r := h.ask(y, rows)
	r.c, r.out = c, out
	var err error
	if h.crossEntropy() {
		r.loss, err = r.crossEntropyLoss(w)
	} else {
		r.loss, err = r.measuredLoss(w)
	}
	return r, err
}

// classifies reports whether the targets y say which class is right.
func (h head) classifies(y column) bool {
	return h.crossEntropy() || h.custom() && (y.labels || h.Activation == ag.Softmax && y.width == h.shape.size())
}

// findAnswers sets the likeliest class of each question, the first of a tie.
func (r *result) findAnswers() {
	r.wanted = r.y.gather(nil, r.rows)
	switch {
	case r.y.labels:
		for i, label := range r.wanted {
			if r.ignored != nil && label == *r.ignored {
				r.wanted[i] = noAnswer
				r.unanswered++
			}
		}
	case r.binary():
		for i, yes := range r.wanted {
			if r.wanted[i] = 0; yes > 0.5 {
				r.wanted[i] = 1
			}
		}
	default:
		probabilities := r.wanted
		r.wanted = nil
		for row := range slices.Chunk(probabilities, r.classes()) {
			r.wanted = append(r.wanted, float32(slices.Index(row, slices.Max(row))))
		}
	}
	r.answers = len(r.wanted) - r.unanswered
}

// probabilities returns those of each question's classes. They are all 0 where there is no answer.
func (r *result) probabilities() ([]float32, error) {
	if !r.y.labels && !r.binary() {
		return r.y.gather(nil, r.rows), nil
	}
	classes := r.classes()
	all, err := room.Make[float32](len(r.wanted), classes)
	switch {
	case err != nil:
		return nil, err
	case r.y.labels:
		for i, class := range r.wanted {
			if class != noAnswer {
				all[i*classes+int(class)] = 1
			}
		}
	default:
		for i, yes := range r.y.gather(nil, r.rows) {
			all[2*i], all[2*i+1] = 1-yes, yes
		}
	}
	return all, nil
}

// weightOf returns how much question i counts.
func (r *result) weightOf(i int, w weighting) float32 {
	if r.wanted[i] == noAnswer {
		return 0
	}
	return w.of(r.rows[i/(len(r.wanted)/len(r.rows))], int(r.wanted[i]))
}

func (r *result) crossEntropyLoss(w weighting) (*ggml.Tensor, error) {
	target, err := r.probabilities()
	if err != nil {
		return nil, err
	}
	classes, perAnswer := r.classes(), float32(len(r.wanted))/float32(max(r.answers, 1))
	for i := range r.wanted {
		if weight := r.weightOf(i, w) * perAnswer; weight != 1 {
			for j := range classes {
				target[i*classes+j] *= weight
			}
		}
	}
	loss := r.c.SoftmaxCrossEntropyLoss(r.logits(r.c, r.out), r.c.Tensor(target, classes, len(r.wanted)))
	return loss, loss.Err()
}

func (r *result) measuredLoss(w weighting) (*ggml.Tensor, error) {
	c := r.c
	terms, err := r.apply(r.measurer, r.out.value)
	if err != nil {
		return nil, fmt.Errorf("its loss: %w", err)
	}
	var weights []float32
	switch {
	case w.classes != nil && r.head.loss != Penalty:
		for i := range r.wanted {
			weights = append(weights, r.weightOf(i, w))
		}
	case w.samples != nil:
		weights = column{values: w.samples, width: 1}.gather(nil, r.rows)
	default:
		return c.Mean(terms, ag.All), nil
	}
	if terms.Nelements()%len(weights) != 0 {
		return nil, fault.New(ggml.ErrShape, "its loss gives %d numbers for %d samples or labels; to be weighted, it must give some for each",
			terms.Nelements(), len(weights))
	}
	return c.Mean(c.Mul(c.Reshape(terms, -1, len(weights)), c.Tensor(weights, 1, len(weights))), ag.All), nil
}

// apply compares a prediction with the target.
func (r *result) apply(measure Measure, prediction *ggml.Tensor) (*ggml.Tensor, error) {
	switch {
	case r.target != nil || r.head.loss == Penalty:
	case r.y.labels && r.wanted != nil && !r.binary():
		oneHot, err := r.probabilities()
		if err != nil {
			return nil, err
		}
		r.target = r.shape.fromColumns(r.c, r.c.Tensor(oneHot))
	case r.y.width == r.shape.size():
		r.target = r.shape.fromColumns(r.c, r.y.tensor(r.c, r.rows))
	default:
		r.target = r.y.tensor(r.c, r.rows)
	}
	terms := measure(r.c, prediction, r.target)
	return terms, terms.Err()
}

// probe returns the source of the figure's number for this batch: a mean, or for an accuracy the
// count of guesses that are not the answer. The host counts those faster, unless it must not wait for the device.
func (r *result) probe(f figure, onDevice bool) (probe, error) {
	c, g := r.c, r.c.GGML()
	switch {
	case f.kind == figureLoss:
		return probe{tensor: r.loss}, nil
	case f.kind == figureAccuracy && r.wanted == nil:
		return probe{tensor: c.Tensor([]float32{0})}, nil
	case f.kind == figureAccuracy && onDevice:
		return probe{tensor: g.Sum(g.Step(g.Abs(g.Sub(r.guesses(c, r.out), c.Tensor(r.wanted)))))}, nil
	case f.kind == figureAccuracy:
		return probe{r.shape.toColumns(c, r.out.value), r.countWrong}, nil
	}
	terms, err := r.apply(f.measure, g.Detach(r.out.value))
	if err != nil {
		return probe{}, fmt.Errorf("metric %q: %w", f.name, err)
	}
	return probe{tensor: c.Mean(terms, ag.All)}, nil
}

func (r *result) countWrong(scores []float32) float32 {
	wrong := 0
	for i, answer := range r.wanted {
		if guess(r.head, scores, i) != int(answer) {
			wrong++
		}
	}
	return float32(wrong)
}

// weighting says how much each sample counts in the loss. A nil slice means 1 throughout.
type weighting struct{ samples, classes []float32 }

func (w weighting) of(sample, class int) float32 {
	weight := float32(1)
	if w.samples != nil {
		weight = w.samples[sample]
	}
	if w.classes != nil {
		weight *= w.classes[class]
	}
	return weight
}
