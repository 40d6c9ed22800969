package ag

import (
	"errors"
	"fmt"
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// GradientMismatchError is how [Context.GradCheck] reports a parameter's worst element.
type GradientMismatchError struct {
	Param             string
	Element           int // its place in the parameter's data, from 0
	Analytic, Numeric float64
}

func (e *GradientMismatchError) Error() string {
	return fmt.Sprintf("the gradient of %q at element %d is %.6g, but finite differences give %.6g",
		e.Param, e.Element, e.Analytic, e.Numeric)
}

// A GradCheckOption configures [Context.GradCheck].
type GradCheckOption func(*gradCheck)

// CheckStep sets how far each element is moved, relative to the larger of 1 and
// its size. The default is 2e-3: in float32, rounding swamps a much smaller step.
func CheckStep(step float64) GradCheckOption { return func(k *gradCheck) { k.step = step } }

// CheckTolerance sets the largest error allowed, relative to 1 plus the size of
// the gradient. The default is 5e-3.
func CheckTolerance(tolerance float64) GradCheckOption {
	return func(k *gradCheck) { k.tolerance = tolerance }
}

type gradCheck struct {
	step, tolerance float64
	loss            func() (float64, error)
}

// GradCheck compares the gradients of loss with central differences, calling
// it twice for each element of params. It returns nil if they agree, and
// otherwise a [GradientMismatchError] for each parameter that is off. Every
// call sees the same dropout masks, and the parameters end as they began.
// An input within one step of a kink, such as Relu's at 0, gives a false alarm.
// It ports ag_gradcheck.
func (c *Context) GradCheck(loss func() *ggml.Tensor, params Params, opts ...GradCheckOption) error {
	if loss == nil || len(params) == 0 {
		return fault.New(ggml.ErrNoGradient, "ag.GradCheck needs a loss function and a parameter")
	}
	seed := c.random().Uint64()
	replay := func() *ggml.Tensor {
		c.SetSeed(seed)
		return loss()
	}
	k := gradCheck{step: 2e-3, tolerance: 5e-3, loss: func() (float64, error) { return c.Item(replay()) }}
	for _, opt := range opts {
		if opt != nil {
			opt(&k)
		}
	}

	var mismatches []error
	for _, p := range params {
		grads, err := c.GGML().Grad(replay(), p.Tensor)
		if err != nil {
			return fmt.Errorf("parameter %q: %w", p.Name, err)
		}
		analytic, err := grads[0].GetF32()
		if err != nil {
			return err
		}
		numeric, err := k.differences(p.Tensor)
		if err != nil {
			return err
		}
		if i, off := k.worst(analytic, numeric); off {
			mismatches = append(mismatches, &GradientMismatchError{p.Name, i, float64(analytic[i]), numeric[i]})
		}
	}
	return errors.Join(mismatches...)
}

func (k *gradCheck) differences(p *ggml.Tensor) (slopes []float64, err error) {
	values, err := p.GetF32()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, p.SetF32(values)) }()

	lossAt := func(i int, v float32) (float64, error) {
		values[i], v = v, values[i]
		err := p.SetF32(values)
		values[i] = v
		if err != nil {
			return 0, err
		}
		return k.loss()
	}
	for i, v := range values {
		step := float32(k.step) * max(1, v, -v)
		lo, hi := v-step, v+step
		below, errBelow := lossAt(i, lo)
		above, errAbove := lossAt(i, hi)
		if err := errors.Join(errBelow, errAbove); err != nil {
			return nil, err
		}
		slopes = append(slopes, (above-below)/float64(hi-lo))
	}
	return slopes, nil
}

// worst returns the element with the largest error, and whether that is too large.
func (k *gradCheck) worst(analytic []float32, numeric []float64) (element int, off bool) {
	largest := 0.0
	for i, want := range numeric {
		diff := math.Abs(float64(analytic[i])-want) / (1 + math.Abs(want))
		if math.IsNaN(diff) {
			return i, true
		}
		if diff > largest {
			element, largest = i, diff
		}
	}
	return element, largest > k.tolerance
}
