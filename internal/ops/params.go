package ops

import (
	"math"
	"slices"
)

// fixedParams lists the ops without integer arguments whose parameter words
// nevertheless choose a kernel or a shape, or hold a pointer.
var fixedParams = []Op{OpUnary, OpGlu, OpMulMat, OpMulMatID, OpFlashAttnExt, OpSoftMaxBack, OpArange, OpCustom}

// spelledOut gives the operations whose nodes have parameters that are not
// among their arguments the form in which they are.
var spelledOut = map[Fn]Fn{FnSoftMax: FnSoftMaxExt, FnSoftMaxInplace: FnSoftMaxExtInplace, FnScale: FnScaleBias}

// Retune sets c's arguments to those that the parameter words stand for, and
// checks them. It serves leaves, and operations whose only arguments are floats
// that do not decide the result's shape.
func Retune(c *Call, params [16]int32) error {
	s := &specs[c.Fn]
	if len(s.ints) > 0 || s.view || slices.Contains(fixedParams, s.op) {
		return unsupported("the parameters of a %s node cannot be changed; build it again", s.op)
	}
	for i := range c.Floats {
		c.Floats[i] = math.Float32frombits(uint32(params[i])) //nolint:gosec // the bits of a float
	}
	if fn, ok := spelledOut[c.Fn]; ok {
		c.Fn = fn
	}
	return checkRules(c)
}
