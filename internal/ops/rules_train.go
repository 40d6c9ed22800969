package ops

import "github.com/ggml/ggml/internal/capi"

// The rules of losses, optimizer steps and sparse products. A sparse pattern
// has been validated by its owner, so only its fit with the dense operands is left.

func checkDropout(c *Call) error {
	if rate := c.Floats[0]; !(rate >= 0 && rate < 1) {
		return argumentError("rate is %g, but must be at least 0 and below 1", rate)
	}
	return c.hasLen(1, 1)
}

func checkAdamW(c *Call) error {
	return first(c.alike(0, 1), c.alike(0, 2), c.alike(0, 3), c.hasLen(4, 7))
}

func checkSGD(c *Call) error { return first(c.alike(0, 1), c.hasLen(2, 2)) }

func checkStoredValues(c *Call) error { return c.hasLen(0, c.In[2].Len()) }

func checkSpMM(c *Call) error { return first(checkStoredValues(c), c.hasDims(3, 2)) }

// rowsOfPattern checks that operand i is a matrix with a row for each of the pattern's.
func (c *Call) rowsOfPattern(i, rowPtr int) error {
	return c.hasShape(i, [4]int{c.In[i].Ne[0], c.In[rowPtr].Len() - 1, 1, 1})
}

func checkSDDMM(c *Call) error {
	return first(c.rowsOfPattern(2, 0), c.hasDims(3, 2), c.agree(2, 0, 3, 0))
}

func checkCSRSample(c *Call) error { return c.rowsOfPattern(0, 1) }

// ggml's allocator lets two backward nodes take over the memory of an operand
// that their kernels overwrite before reading. It never reuses an operand with
// two consumers, so that operand is listed again in a spare source slot.

func keepFirst(_ *Call, r *capi.Node) { r.Src[2] = 0 }

func keepSecond(_ *Call, r *capi.Node) { r.Src[2] = 1 }
