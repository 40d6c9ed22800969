package tabular

import (
	"cmp"
	"context"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/optimize"
)

// A linear model has a row of weights for each feature, and then a row of biases. A row has a weight for each score.
type linear []float64

// score sets the scores for a row's features.
func (l linear) score(scores []float64, features []feature) {
	n := len(scores)
	copy(scores, l[len(l)-n:])
	for _, f := range features {
		for k, w := range l[int(f.at)*n:][:n] {
			scores[k] += w * float64(f.value)
		}
	}
}

// loss returns the cross-entropy of several scores, or half the squared error of one.
// It replaces the scores by its gradient.
func loss(scores []float64, target float32) float64 {
	if len(scores) == 1 {
		scores[0] -= float64(target)
		return scores[0] * scores[0] / 2
	}
	right := scores[int(target)]
	total := softmax(scores)
	scores[int(target)]--
	return total - right
}

// softmax turns scores into probabilities, and returns the logarithm of the sum of their exponentials.
func softmax(scores []float64) float64 {
	top, sum := slices.Max(scores), 0.0
	for k := range scores {
		scores[k] = math.Exp(scores[k] - top)
		sum += scores[k]
	}
	floats.Scale(1/sum, scores)
	return top + math.Log(sum)
}

// An example is a row as a linear model takes it.
type example struct {
	features []feature
	target   float32
}

// fitLinear returns the ridge or logistic regression that minimises the sum of
// the losses plus penalty times half the squared weights. It starts from start.
func fitLinear(ctx context.Context, start linear, examples []example, nScores int, penalty float64) (linear, error) {
	gradient, scores, at := make([]float64, len(start)), make([]float64, nScores), []float64(nil)
	share, biases := 1/float64(len(examples)), len(start)-nScores
	evaluate := func(weights []float64) float64 {
		clear(gradient)
		floats.ScaleTo(gradient[:biases], penalty, weights[:biases])
		total := floats.Dot(gradient, weights) / 2
		for _, e := range examples {
			linear(weights).score(scores, e.features)
			total += loss(scores, e.target)
			floats.Add(gradient[biases:], scores)
			for _, f := range e.features {
				row := gradient[int(f.at)*nScores:][:nScores]
				for k, slope := range scores {
					row[k] += slope * float64(f.value)
				}
			}
		}
		at = append(at[:0], weights...)
		return total * share
	}
	result, err := optimize.Minimize(optimize.Problem{
		Func: evaluate,
		Grad: func(dst, weights []float64) {
			if !slices.Equal(weights, at) {
				evaluate(weights)
			}
			floats.ScaleTo(dst, share, gradient)
		},
		Status: func() (optimize.Status, error) { return optimize.NotTerminated, ctx.Err() },
	}, start, &optimize.Settings{
		MajorIterations: 300,
		Converger:       &optimize.FunctionConverge{Relative: 1e-4, Iterations: 5},
	}, &optimize.LBFGS{})
	if result == nil || ctx.Err() != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return result.X, nil // a line search that fails has come as near as rounding allows
}
