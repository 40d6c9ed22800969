package ag

import (
	"fmt"
	"slices"

	"gonum.org/v1/gonum/blas/blas32"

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

// MAELoss returns the mean of the absolute differences, over all elements.
func (c *Context) MAELoss(pred, target *ggml.Tensor) *ggml.Tensor {
	if bad := c.checkTarget(pred, target); bad != nil {
		return bad
	}
	return c.Mean(c.GGML().Abs(c.Sub(pred, target)), All)
}

// SigmoidCrossEntropyLoss returns the binary cross-entropy of the sigmoid of logits, averaged over all
// elements, as PyTorch's BCEWithLogitsLoss does. The target has their shape, and values from 0 to 1.
func (c *Context) SigmoidCrossEntropyLoss(logits, target *ggml.Tensor) *ggml.Tensor {
	if bad := c.checkTarget(logits, target); bad != nil {
		return bad
	}
	// A yes-or-no question with logit z is a choice between logits 0 and z.
	g := c.GGML()
	if target.Type() == ggml.TypeI32 {
		target = g.Cast(target, ggml.TypeF32)
	}
	yes := c.Reshape(target, 1, -1)
	return g.CrossEntropyLoss(g.PadExt(c.Reshape(logits, 1, -1), 1, 0, 0, 0, 0, 0, 0, 0), g.Concat(g.ScaleBias(yes, -1, 1), yes, 0))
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
		hot, _, err := oneHot(target, shape[0])
		target = c.unless(err, c.Tensor(hot, shape[:]...))
	}
	if bad := c.checkTarget(logits, target); bad != nil {
		return bad
	}
	return c.GGML().CrossEntropyLoss(c.contiguous(logits), c.contiguous(target))
}

// SoftmaxCrossEntropyLossIgnoring is [Context.SoftmaxCrossEntropyLoss] for class labels, without the columns whose
// label is ignore, such as padding. It averages over the others, and is 0 if there are none. The labels
// come from [Context.Indices], or as whole F32 numbers, which can also be negative.
func (c *Context) SoftmaxCrossEntropyLossIgnoring(logits, labels *ggml.Tensor, ignore int) *ggml.Tensor {
	if bad := c.firstBad(logits, labels); bad != nil {
		return bad
	}
	shape := logits.Shape()
	if labels.Nelements() != logits.Nrows() {
		return c.fail(ggml.ErrShape, "the logits are %s, so they need %d labels, not %d", size(logits), logits.Nrows(), labels.Nelements())
	}
	hot, counted, err := oneHot(labels, shape[0], ignore)
	if err != nil {
		return c.GGML().Fail(err)
	}
	// The weight goes into the data and not into an op, so that every batch has the same program.
	blas32.Scal(float32(logits.Nrows())/float32(max(counted, 1)), blas32.Vector{N: len(hot), Inc: 1, Data: hot})
	return c.GGML().CrossEntropyLoss(c.contiguous(logits), c.Tensor(hot, shape[:]...))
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

// oneHot returns a column for each label, and how many of them are not zeros for a label to ignore.
func oneHot(labels *ggml.Tensor, classes int, ignore ...int) (hot []float32, counted int, err error) {
	ids, err := readIndices(labels, classes, ignore...)
	if err != nil {
		return nil, 0, err
	}
	if hot, err = room.Make[float32](len(ids), classes); err != nil {
		return nil, 0, err
	}
	for i, id := range ids {
		if !slices.Contains(ignore, id) {
			hot[i*classes+id] = 1
			counted++
		}
	}
	return hot, counted, nil
}

// readIndices reads an I32 or F32 tensor whose entries must be whole numbers below limit, or among the others.
func readIndices(t *ggml.Tensor, limit int, others ...int) ([]int, error) {
	if t.Type() == ggml.TypeI32 {
		return checkIndices(t, t.GetI32, limit, others)
	}
	return checkIndices(t, t.GetF32, limit, others)
}

func checkIndices[T int32 | float32](t *ggml.Tensor, read func() ([]T, error), limit int, others []int) ([]int, error) {
	values, err := read()
	if err != nil {
		return nil, err
	}
	ids, err := room.Make[int](len(values))
	if err != nil {
		return nil, err
	}
	for i, v := range values {
		if ids[i] = int(v); T(ids[i]) != v || (ids[i] < 0 || ids[i] >= limit) && !slices.Contains(others, ids[i]) {
			return nil, fault.New(ggml.ErrIndex, "%s is %v, not a whole number from 0 to %d", entryName(t, i), v, limit-1)
		}
	}
	return ids, nil
}

// entryName names element i of t, with its sample if t has several entries for each of several.
func entryName(t *ggml.Tensor, i int) string {
	if rows := t.Shape()[0]; rows > 1 && t.NDims() == 2 {
		return fmt.Sprintf("entry %d of sample %d", i%rows, i/rows)
	}
	return fmt.Sprintf("entry %d", i)
}
