package ag

import (
	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
)

// MSELoss returns the mean of the squared differences, over all elements. It ports ag_mse_loss.
func (c *Context) MSELoss(pred, target *ggml.Tensor) *ggml.Tensor {
	if bad := c.checkTarget(pred, target); bad != nil {
		return bad
	}
	return c.Mean(c.GGML().Sqr(c.Sub(pred, target)), All)
}

// CrossEntropyLoss returns the mean over columns of -sum(target * log(pred)),
// where pred holds probabilities, which are kept 1e-7 away from 0 and 1.
// [Context.SoftmaxCrossEntropyLoss] is faster and more exact. It ports ag_cross_entropy_loss.
func (c *Context) CrossEntropyLoss(pred, target *ggml.Tensor) *ggml.Tensor {
	const margin = 1e-7
	if bad := c.checkTarget(pred, target); bad != nil {
		return bad
	}
	// The gradient passes the clamp, so that a confident mistake can still be unlearnt.
	fixed := c.GGML().Detach(pred)
	clamped := c.Add(c.Sub(pred, fixed), c.Clamp(fixed, margin, 1-margin))
	return c.Scale(c.Mean(c.Sum(c.Mul(c.Log(clamped), target), PerColumn), All), -1)
}

// SoftmaxCrossEntropyLoss returns the cross-entropy of the softmax of logits,
// averaged over columns. The target is either shaped like logits, or holds one
// class label for each column, as from [Context.Indices]. Scaling a column of
// the target weights its sample. It ports ag_softmax_cross_entropy_loss.
func (c *Context) SoftmaxCrossEntropyLoss(logits, target *ggml.Tensor) *ggml.Tensor {
	if bad := c.firstBad(logits, target); bad != nil {
		return bad
	}
	shape := logits.Shape()
	if target.Nelements()*shape[0] == logits.Nelements() && (shape[0] > 1 || target.Type() == ggml.TypeI32) {
		hot, err := oneHot(target, shape[0])
		target = c.unless(err, c.Tensor(hot, shape[:]...))
	}
	if bad := c.checkTarget(logits, target); bad != nil {
		return bad
	}
	return c.GGML().CrossEntropyLoss(c.contiguous(logits), c.contiguous(target))
}

func (c *Context) checkTarget(pred, target *ggml.Tensor) *ggml.Tensor {
	if bad := c.firstBad(pred, target); bad != nil {
		return bad
	}
	if pred.Shape() != target.Shape() {
		return c.fail(ggml.ErrShape, "the prediction is %s, but the target is %s", size(pred), size(target))
	}
	return nil
}

func oneHot(labels *ggml.Tensor, classes int) ([]float32, error) {
	ids, err := readIndices(labels, classes)
	if err != nil {
		return nil, err
	}
	hot, err := room.Make[float32](len(ids), classes)
	if err != nil {
		return nil, err
	}
	for i, id := range ids {
		hot[i*classes+id] = 1
	}
	return hot, nil
}

// readIndices reads an I32 or F32 tensor whose entries must be whole numbers below limit.
func readIndices(t *ggml.Tensor, limit int) ([]int, error) {
	if t.Type() == ggml.TypeI32 {
		return checkIndices(t.GetI32, limit)
	}
	return checkIndices(t.GetF32, limit)
}

func checkIndices[T int32 | float32](read func() ([]T, error), limit int) ([]int, error) {
	values, err := read()
	if err != nil {
		return nil, err
	}
	ids, err := room.Make[int](len(values))
	if err != nil {
		return nil, err
	}
	for i, v := range values {
		if ids[i] = int(v); T(ids[i]) != v || ids[i] < 0 || ids[i] >= limit {
			return nil, fault.New(ggml.ErrIndex, "entry %d is %v, not a whole number from 0 to %d", i, v, limit-1)
		}
	}
	return ids, nil
}
