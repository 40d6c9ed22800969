package nn

import (
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/base/fault"
)

// A Loss measures how far an output is from its target. Give it to [Model.Compile].
type Loss string

// The losses.
const (
	// CrossEntropy classifies over the last dimension. The output ends in Softmax,
	// or is taken to be logits. Targets are [Labels] or probabilities.
	CrossEntropy Loss = "categorical_crossentropy"
	// BinaryCrossEntropy makes each value a yes-or-no answer. The output ends in
	// Sigmoid, or is taken to be logits. Targets run from 0 to 1.
	BinaryCrossEntropy Loss = "binary_crossentropy"
	// MSE is the mean squared error, for regression.
	MSE Loss = "mse"
)

func (l Loss) applyToCompile(s *settings) { s.Losses = append(s.Losses, l) }

// head is an output and its loss.
type head struct {
	*slot
	shape Shape
	loss  Loss
}

func newHeads(g *graph, losses []Loss) ([]head, error) {
	if len(losses) == 1 {
		losses = slices.Repeat(losses, len(g.outputs))
	}
	if len(losses) != len(g.outputs) {
		return nil, fault.New(ggml.ErrShape, "the model has %d outputs, but %d losses", len(g.outputs), len(losses))
	}
	heads := make([]head, len(losses))
	for i, loss := range losses {
		if loss != CrossEntropy && loss != BinaryCrossEntropy && loss != MSE {
			return nil, fault.New(ggml.ErrUnsupported, "there is no loss %q", loss)
		}
		s := g.steps[g.outputs[i]]
		heads[i] = head{g.layers[s.layer], s.out, loss}
	}
	return heads, nil
}

// check refuses an output on which the loss would train nothing, or the wrong thing.
func (h head) check() error {
	switch {
	case h.loss == CrossEntropy && h.shape.last() == 1:
		return fault.New(ggml.ErrShape, "CrossEntropy needs 2 or more classes: compile with BinaryCrossEntropy or MSE")
	case h.loss == CrossEntropy && h.Activation == ag.Sigmoid:
		return fault.New(ggml.ErrUnsupported, "it ends in Sigmoid: use Softmax, or compile with BinaryCrossEntropy")
	case h.loss == BinaryCrossEntropy && h.Activation == ag.Softmax:
		return fault.New(ggml.ErrUnsupported, "it ends in Softmax: use Sigmoid, or compile with CrossEntropy")
	}
	return nil
}

// classes returns the number of answers to each question that the output asks, or 0 for regression.
func (h head) classes() int {
	switch h.loss {
	case CrossEntropy:
		return h.shape.last()
	case BinaryCrossEntropy:
		return 2
	default:
		return 0
	}
}

// scores returns the output with a column of logits for each question.
// A yes-or-no question with logit z is a choice between logits 0 and z.
func (h head) scores(c *ag.Context, out signal) *ggml.Tensor {
	logits := out.value
	if h.Activation == ag.Softmax || h.Activation == ag.Sigmoid {
		logits = out.raw
	}
	logits = h.shape.toColumns(c, logits)
	if h.loss == BinaryCrossEntropy {
		return c.Mul(c.Reshape(logits, 1, -1), c.Tensor([]float32{0, 1}))
	}
	return logits
}

// measure returns the mean weighted loss of some samples and, for a
// classifier, a vector that is 1 for each wrong answer and 0 for each right one.
func (h head) measure(c *ag.Context, out signal, y column, batch []int, w weighting) (loss, wrong *ggml.Tensor) {
	g := c.GGML()
	if h.loss == MSE {
		pred := c.Reshape(h.shape.toColumns(c, out.value), h.shape.size(), -1)
		target := y.tensor(c, batch)
		if w.samples == nil {
			return c.MSELoss(pred, target), nil
		}
		weights := c.Tensor(column{values: w.samples, width: 1}.gather(nil, batch), 1, len(batch))
		return c.Mean(c.Mul(g.Sqr(c.Sub(pred, target)), weights), ag.All), nil
	}

	scores := h.scores(c, out)
	target, answers := h.targets(y, batch, w)
	loss = c.SoftmaxCrossEntropyLoss(scores, c.Tensor(target, h.classes(), len(answers)))
	guesses := g.Cast(g.Argmax(g.Detach(scores)), ggml.TypeF32)
	return loss, g.Step(g.Sqr(g.Sub(guesses, c.Tensor(answers))))
}

// targets returns, for each question of a batch, its weighted class probabilities and its likeliest class.
func (h head) targets(y column, batch []int, w weighting) (probabilities, answers []float32) {
	classes, values := h.classes(), y.gather(nil, batch)
	switch {
	case h.loss == BinaryCrossEntropy:
		for _, yes := range values {
			probabilities = append(probabilities, 1-yes, yes)
		}
	case y.labels:
		probabilities = make([]float32, len(values)*classes)
		for i, label := range values {
			probabilities[i*classes+int(label)] = 1
		}
	default:
		probabilities = values
	}

	answers = make([]float32, len(probabilities)/classes)
	perSample := len(answers) / len(batch)
	for i := range answers {
		row := probabilities[i*classes : (i+1)*classes]
		answer := slices.Index(row, slices.Max(row))
		answers[i] = float32(answer)
		weight := w.of(batch[i/perSample], answer)
		for j := range row {
			row[j] *= weight
		}
	}
	return probabilities, answers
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
