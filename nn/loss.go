package nn

import (
	"math"
	"slices"
	"strings"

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
	// MAE is the mean absolute error, for regression with outliers.
	MAE Loss = "mae"
	// Penalty takes the mean of the output itself as its loss, such as a VAE's KL term.
	// Leave that output out of the targets. It has no accuracy or metrics.
	Penalty Loss = "penalty"
)

func (l Loss) applyToCompile(s *settings) { s.Losses = append(s.Losses, l) }

// A Measure compares an output with its target, for [CustomLoss] and
// [CustomMetric]. The losses of package ag, such as (*ag.Context).MSELoss, are ones.
//
// The prediction is a batch, after the layer's activation, with the axes that a
// [Constructor] describes. The target has the same, with [Labels] as one-hot
// values; if it has another size than the output, it has a column for each sample.
//
// The result is averaged. It is one number, or has the same count of them for each
// sample in turn, which [SampleWeights] and [ClassWeights] need.
type Measure func(c *ag.Context, prediction, target *ggml.Tensor) *ggml.Tensor

func squaredError(c *ag.Context, prediction, target *ggml.Tensor) *ggml.Tensor {
	return c.GGML().Sqr(c.Sub(prediction, target))
}

func absoluteError(c *ag.Context, prediction, target *ggml.Tensor) *ggml.Tensor {
	return c.GGML().Abs(c.Sub(prediction, target))
}

func itself(_ *ag.Context, prediction, _ *ggml.Tensor) *ggml.Tensor { return prediction }

// customPrefix sets the names of users' losses apart from those of ours.
const customPrefix = "custom:"

// CustomLoss is a [Loss] of your own. Its output has an accuracy if it ends in
// Softmax or its targets are [Labels]. A checkpoint keeps only the name: the
// loaded model predicts, and to train it needs this option at [LoadModel].
func CustomLoss(name string, measure Measure) CompileOption {
	return compileOption(func(s *settings) {
		s.require(measure != nil && isName(name), "a custom loss needs a function, and a name of "+nameRule)
		loss := Loss(customPrefix + name)
		s.Losses, s.measures[loss] = append(s.Losses, loss), measure
	})
}

// LossWeights multiplies the loss of each output, in the model's order, before
// they are added up. With no weights, each counts once, which is the default.
func LossWeights(weights ...float32) CompileOption {
	return compileOption(func(s *settings) { s.LossWeights = slices.Clone(weights) })
}

// IgnoreLabel makes a value among [Labels] stand for no answer, as padding needs.
// Cross-entropy and accuracy are then means over the other labels.
func IgnoreLabel(label int) CompileOption {
	return compileOption(func(s *settings) { s.Ignore = new(float32(label)) })
}

// head is an output and its loss.
type head struct {
	*slot
	shape    Shape
	loss     Loss
	measurer Measure // nil for the cross-entropies, and for a custom loss whose function is not at hand
	weight   float32
	ignored  *float32 // the label that stands for no answer
}

func newHeads(g *graph, s settings) ([]head, error) {
	losses, weights := s.Losses, s.LossWeights
	if len(losses) == 1 {
		losses = slices.Repeat(losses, len(g.outputs))
	}
	if len(weights) == 0 {
		weights = slices.Repeat([]float32{1}, len(g.outputs))
	}
	switch {
	case len(losses) != len(g.outputs):
		return nil, fault.New(ggml.ErrShape, "the model has %d outputs, but %d losses", len(g.outputs), len(losses))
	case len(weights) != len(g.outputs):
		return nil, fault.New(ggml.ErrShape, "the model has %d outputs, but %d loss weights", len(g.outputs), len(weights))
	}
	heads := make([]head, len(losses))
	for i, loss := range losses {
		step := g.steps[g.outputs[i]]
		h := head{g.layers[step.layer], step.out, loss, s.measures[loss], weights[i], s.Ignore}
		switch {
		case !h.crossEntropy() && !h.regresses() && !h.custom():
			return nil, fault.New(ggml.ErrUnsupported, "there is no loss %q", loss)
		case !(h.weight >= 0 && h.weight <= math.MaxFloat32):
			return nil, fault.Invalid(ggml.ErrUnsupported, "a loss weight is %v, but must be finite and not negative", h.weight)
		}
		heads[i] = h
	}
	return heads, nil
}

func (l Loss) custom() bool { return strings.HasPrefix(string(l), customPrefix) }

func (h head) custom() bool       { return h.loss.custom() }
func (h head) regresses() bool    { return h.loss == MSE || h.loss == MAE || h.loss == Penalty }
func (h head) crossEntropy() bool { return h.loss == CrossEntropy || h.loss == BinaryCrossEntropy }

// binary reports whether each value of the output answers a yes-or-no question of its own.
func (h head) binary() bool {
	return h.loss == BinaryCrossEntropy || h.custom() && h.shape.last() == 1
}

// defaultLossHint ends the errors that a regression meets when it was compiled without a loss.
const defaultLossHint = "the loss defaults to cross-entropy, so compile a regression with MSE"

// check refuses an output on which the loss would train nothing, or the wrong thing.
func (h head) check() error {
	switch {
	case h.loss == CrossEntropy && h.shape.last() == 1:
		return fault.New(ggml.ErrShape, "the loss defaults to cross-entropy, which needs 2 or more classes: compile with BinaryCrossEntropy or MSE")
	case h.loss == CrossEntropy && h.Activation == ag.Sigmoid:
		return fault.New(ggml.ErrUnsupported, "it ends in Sigmoid: use Softmax, or compile with BinaryCrossEntropy")
	case h.loss == BinaryCrossEntropy && h.Activation == ag.Softmax:
		return fault.New(ggml.ErrUnsupported, "it ends in Softmax: use Sigmoid, or compile with CrossEntropy")
	case h.custom() && h.measurer == nil:
		return fault.New(ggml.ErrUnsupported, "its loss %q is your own: give CustomLoss to LoadModel", h.loss[len(customPrefix):])
	}
	return nil
}

// classes returns the number of answers to each question that the output asks, or 0 for regression.
func (h head) classes() int {
	switch {
	case h.regresses():
		return 0
	case h.binary():
		return 2
	}
	return h.shape.last()
}

// threshold returns the value above which a binary output says yes.
func (h head) threshold() float32 {
	if h.Activation == ag.Sigmoid {
		return 0.5
	}
	return 0
}

// logits returns the output with a column of logits for each question.
// A yes-or-no question with logit z is a choice between logits 0 and z.
func (h head) logits(c *ag.Context, out signal) *ggml.Tensor {
	logits := out.value
	if h.Activation == ag.Softmax || h.Activation == ag.Sigmoid {
		logits = out.raw
	}
	logits = h.shape.toColumns(c, logits)
	if h.binary() {
		return c.GGML().PadExt(c.Reshape(logits, 1, -1), 1, 0, 0, 0, 0, 0, 0, 0)
	}
	return logits
}

// guess returns the class that an output's values, in users' order, give question i: the first of a tie.
func guess[T float32 | float64](h head, values []T, i int) (class int) {
	if h.binary() {
		if values[i] > T(h.threshold()) {
			return 1
		}
		return 0
	}
	scores := values[i*h.shape.last():][:h.shape.last()]
	for j, score := range scores {
		if score > scores[class] {
			class = j
		}
	}
	return class
}

// guesses is guess for every question, on the device.
func (h head) guesses(c *ag.Context, out signal) *ggml.Tensor {
	g := c.GGML()
	scores := h.shape.toColumns(c, g.Detach(out.value))
	if h.binary() {
		return g.Step(g.ScaleBias(c.Reshape(scores, -1, 1), 1, -h.threshold()))
	}
	// Argmax takes the last of a tie, so it gets keys that fall along the row and drop far where a score is not the top one.
	n := h.shape.last()
	isLess := g.Step(g.Neg(g.Sub(scores, g.Pool1D(scores, ggml.OpPoolMax, n, n, 0))))
	return g.Cast(g.Argmax(g.Sub(g.Scale(isLess, -float32(n)), g.Arange(0, float32(n), 1))), ggml.TypeF32)
}
