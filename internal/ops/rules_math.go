package ops

import (
	"math"

	"github.com/ggml/ggml/internal/capi"
)

// The rules of element-wise operations, reductions, norms and products.

const (
	gluOps       = 6
	gluSwigluOai = 3
	sortOrders   = 2
)

func checkAlike(c *Call) error { return c.alike(0, 1) }

// secondType checks that the second operand is F32 or of the first one's type.
func (c *Call) secondType() error {
	if a, b := c.In[0].Type, c.In[1].Type; b != capi.F32 && b != a {
		return typeError("%s is %s, but must be f32 or of the type of %s, %s; Cast it first", c.name(1), b, c.name(0), a)
	}
	return nil
}

// tiles checks that copies of operand i fill operand j.
func (c *Call) tiles(i, j int) error {
	if !c.In[i].CanRepeat(c.In[j]) {
		return shapeError("each dimension of %s must divide that of %s", c.name(i), c.name(j))
	}
	return nil
}

func checkBinary(c *Call) error { return first(c.secondType(), c.tiles(1, 0)) }

func checkAdd(c *Call) error {
	a, b := c.In[0], c.In[1]
	switch {
	case !a.Type.Quantized():
		return checkBinary(c)
	case !rows.holds(b):
		return needsCont("b", b, rows)
	case c.Fn == FnAddInplace && a.Permuted():
		return needsCont("a", a, packed)
	default:
		return first(c.secondType(), c.hasShape(1, a.Ne))
	}
}

func checkAdd1(c *Call) error { return first(c.secondType(), c.hasLen(1, 1)) }

func checkClamp(c *Call) error {
	if low, high := c.Floats[0], c.Floats[1]; !(low <= high) {
		return argumentError("the range from %g to %g is empty", low, high)
	}
	return nil
}

func checkGlu(c *Call) error {
	a := c.In[0]
	switch {
	case c.Ints[0] == gluSwigluOai && a.Type != capi.F32:
		return typeError("a is %s, but this gate takes only f32", a.Type)
	case c.In[1] != nil:
		return first(c.oneOf(0, gluOps), c.alike(0, 1))
	case a.Ne[0]%2 != 0:
		return shapeError("a row of %d does not split in halves", a.Ne[0])
	default:
		return c.oneOf(0, gluOps)
	}
}

func notNegative(name string, v float32) error {
	if !(v >= 0) {
		return argumentError("%s is %g, but must be 0 or more", name, v)
	}
	return nil
}

func checkSwigluOai(c *Call) error { return first(c.alike(0, 1), notNegative("limit", c.Floats[1])) }

func checkArgmax(c *Call) error { return c.hasDims(0, 2) }

func checkArgsort(c *Call) error { return c.oneOf(0, sortOrders) }

func checkTopK(c *Call) error { return c.between(0, 1, c.In[0].Ne[0]) }

func boundByRow(c *Call, r *capi.Node) { r.Bound = c.In[0].Ne[0] }

// ggml's kernel miscounts the rows of anything but a matrix.
func checkCountEqual(c *Call) error { return first(c.alike(0, 1), c.hasDims(0, 2)) }

func checkEpsilon(c *Call) error { return notNegative("eps", c.Floats[0]) }

func checkRMSNormBack(c *Call) error { return first(c.alike(0, 1), checkEpsilon(c)) }

func checkGroupNorm(c *Call) error { return first(c.between(0, 1, maxExtent), checkEpsilon(c)) }

// rowProducts checks that the rows of the first two operands can be multiplied.
func (c *Call) rowProducts() error {
	if c.In[0].Ne[0] == 0 {
		return shapeError("the rows of %s are empty", c.name(0))
	}
	return first(c.secondType(), c.agree(0, 0, 1, 0))
}

func checkMulMat(c *Call) error {
	return first(c.rowProducts(), c.divides(0, 2, 1, 2), c.divides(0, 3, 1, 3))
}

func checkMulMatID(c *Call) error {
	return first(c.rowProducts(), c.hasDims(0, 3), c.hasDims(1, 3), c.hasDims(2, 2), c.agree(2, 1, 1, 2), c.divides(1, 1, 2, 0))
}

func indexExperts(c *Call, r *capi.Node) { r.IndexOf, r.IndexLimit = 2, c.In[0].Ne[2] }

func checkOutProd(c *Call) error {
	a, b := c.In[0], c.In[1]
	if a.Ne[0] == 0 {
		return shapeError("the rows of a are empty")
	}
	if a.Type.Quantized() {
		if err := first(c.agree(0, 2, 1, 2), c.agree(0, 3, 1, 3)); err != nil {
			return err
		}
	}
	size := min(float64(a.Ne[0])*float64(b.Ne[0])*float64(b.Ne[2]*b.Ne[3]), math.MaxInt64/2)
	return first(c.agree(0, 1, 1, 1), c.divides(0, 2, 1, 2), c.divides(0, 3, 1, 3), checkLen(int(size)))
}
