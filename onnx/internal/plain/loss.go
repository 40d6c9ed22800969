package plain

import (
	"cmp"

	"github.com/ggml/ggml/onnx/internal/array"
)

// parseLoss defines NegativeLogLikelihoodLoss, and SoftmaxCrossEntropyLoss, which takes the logarithms itself.
func parseLoss(a *attributes) resolver {
	reduction, fromScores := a.choice("reduction", "mean", "sum", "none"), a.node.Op == "SoftmaxCrossEntropyLoss"
	ignores, ignored := a.has("ignore_index"), a.int("ignore_index", 0)
	return direct(func(c *call) results {
		logs, t := double(c.in[0]), c.in[0].Type()
		need(logs.Rank() >= 2, "it needs a batch and a class axis")
		_, classes, inner := array.Around(logs.Shape(), 1)
		needShape(c.in[1], "the target", array.With(logs.Shape(), 1)...)
		needShape(c.in.at(2), "the weights", classes)
		if fromScores {
			logs = c.softmax("LogSoftmax", logs, 1)
		}
		x, weights := as[float64](logs), as[float64](c.expand(cmp.Or(c.in.at(2), array.Scalar(1.0)), []int{classes}))
		out, losses := zeros[float64](c.in[1].Shape()...)
		weight := 0.0
		for i, class := range c.in.ints(1) {
			if !ignores || class != ignored {
				class = indexOf(class, classes)
				losses[i] = -weights[class] * x[(i/inner*classes+class)*inner+i%inner]
				weight += weights[class]
			}
		}
		if reduction != "none" {
			out = array.Scalar(total[float64]("Sum", losses) / either(reduction == "mean", weight, 1))
		}
		return results{cast(out, t), cast(logs, t)}
	})
}
