package ag

import (
	"fmt"
	"slices"
	"strings"
	"weak"
)

// Stateful is a [Layer] that keeps more than its parameters from batch to batch,
// such as running statistics. Checkpoints save that state, and a training step
// that fails puts it back. A layer that holds others passes theirs on.
type Stateful interface {
	// State returns the same tensors at each call. Change them with [ggml.Tensor.Assign].
	State() Params
}

func declaredState(layer Layer) Params {
	if s, ok := layer.(Stateful); ok {
		return s.State()
	}
	return nil
}

// State returns that of every layer, named as in [Sequential.Parameters].
func (s *Sequential) State() Params {
	var all Params
	for i, layer := range orZero(s).layers {
		all = append(all, declaredState(layer).Prefixed(fmt.Sprintf("layer%d_", i+1))...)
	}
	return all
}

// StateOf returns the state of a layer that was made in c: what it lists if it
// is [Stateful], and the running statistics of any other [BatchNorm] within it,
// which its parameters give away.
func (c *Context) StateOf(layer Layer) Params {
	if c == nil || layer == nil {
		return nil
	}
	state, params := slices.Clip(declaredState(layer)), layer.Parameters()
	for _, ref := range c.norms {
		norm := ref.Value()
		if norm == nil || slices.ContainsFunc(state, func(p Param) bool { return p.Tensor == norm.RunningMean }) {
			continue
		}
		if i := slices.IndexFunc(params, func(p Param) bool { return p.Tensor == norm.Gamma }); i >= 0 {
			state = append(state, norm.State().Prefixed(strings.TrimSuffix(params[i].Name, "gamma"))...)
		}
	}
	return state
}

// remember lets StateOf find a layer for as long as the program uses it.
func (c *Context) remember(norm *BatchNorm) {
	if len(c.norms) == cap(c.norms) {
		c.norms = slices.DeleteFunc(c.norms, func(ref weak.Pointer[BatchNorm]) bool { return ref.Value() == nil })
	}
	c.norms = append(c.norms, weak.Make(norm))
}
