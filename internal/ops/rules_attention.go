package ops

import "math"

// The values of ggml's rope mode.
const (
	ropeNormal      = 0
	ropeNeox        = 2
	ropeMulti       = 8
	ropeVision      = 24
	ropeInterleaved = 40
)

// maskFor checks operand i as the mask of scores that have the given row length and operand 0's other dimensions.
func (c *Call) maskFor(i, rowLen int, maxBias float32) error {
	mask, nRows := c.In[i], c.In[0].Ne[1]
	switch {
	case mask == nil && maxBias > 0:
		return argumentError("a positive maxBias needs a mask")
	case mask == nil:
		return nil
	case mask.Ne[0] != rowLen || mask.Ne[1] < nRows:
		return shapeError("mask must have at least %d rows of %d", nRows, rowLen)
	default:
		return first(c.divides(i, 2, 0, 2), c.divides(i, 3, 0, 3))
	}
}

func checkSoftMax(c *Call) error { return c.maskFor(1, c.In[0].Ne[0], c.Floats[1]) }

func checkDiagMask(c *Call) error { return c.notNegativeInts(0) }

func checkFlashAttn(c *Call) error {
	const q, k, v, mask = 0, 1, 2, 3
	return first(c.agree(q, 0, k, 0), c.agree(k, 1, v, 1), c.divides(k, 2, q, 2), c.divides(v, 2, q, 2),
		c.divides(k, 3, q, 3), c.agree(q, 3, k, 3), c.agree(q, 3, v, 3), c.maskFor(mask, c.In[k].Ne[1], c.Floats[1]))
}

func checkRope(c *Call) error {
	width, tokens := c.In[0].Ne[0], c.In[0].Ne[2]
	nDims, factors := c.Ints[0], c.In[2]
	if err := first(c.between(0, 2, width), c.notNegativeInts(2), c.hasDims(1, 1)); err != nil {
		return err
	}
	switch {
	case nDims%2 != 0 || width%2 != 0:
		return shapeError("elements rotate in pairs, so nDims (%d) and the row length (%d) must be even", nDims, width)
	case factors != nil && factors.Ne[0] < width/2:
		// The kernel reads a factor for every pair of the row, also past nDims.
		return shapeError("factors has %d elements, but needs %d", factors.Ne[0], nDims/2)
	case !(c.Floats[0] > 0 && c.Floats[1] > 0):
		return argumentError("FreqBase and FreqScale must be positive; start from DefaultRopeParams")
	}
	switch mode := c.Ints[1]; mode {
	case ropeNormal, ropeNeox:
		return c.hasLen(1, tokens)
	case ropeMulti, ropeVision, ropeInterleaved:
		return first(checkRopeSections(c), c.hasLen(1, 4*tokens))
	default:
		return unsupported("mode %d is not a RopeType", mode)
	}
}

func checkRopeSections(c *Call) error {
	width, sections := c.In[0].Ne[0], [4]int(c.Ints[3:7])
	switch leading := sections[0] + sections[1] + sections[2]; {
	case leading == 0 || leading+sections[3] > width:
		return shapeError("this mode needs sections, given to RopeMulti, that sum to at most %d and do not begin with three zeros; these are %v", width, sections)
	case c.Ints[1] == ropeVision && c.Ints[0] != width/2:
		return shapeError("nDims is %d, but in the vision mode must be half the row, %d", c.Ints[0], width/2)
	default:
		return nil
	}
}

func checkTimesteps(c *Call) error {
	return first(c.hasDims(0, 1), c.between(0, 1, math.MaxInt32), c.between(1, 1, math.MaxInt32))
}
