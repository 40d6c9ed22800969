package ggml

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/ops"
)

// A new op needs a rule, or a place in this list and in docs/autograd.md.
func TestOpsWithoutAGradientRule(t *testing.T) {
	var missing []ops.Fn
	for fn := ops.FnNone + 1; fn < ops.NumFns; fn++ {
		probe := &node{fn: fn, desc: capi.Desc{Ne: [4]int{1, 1, 1, 1}}}
		probe.in[0] = probe
		if ruleFor(fn) == nil && variesWith(probe, 0) {
			missing = append(missing, fn)
		}
	}
	assert.Subset(t, []ops.Fn{
		ops.FnArgmax, ops.FnArgsort, ops.FnTopK, ops.FnCountEqual, // they give integers
		ops.FnArange, // it has no operand
		ops.FnOptStepAdamW, ops.FnOptStepSGD,
		ops.FnRecurrentBack, // it serves the training of package nn alone
	}, missing)
}
