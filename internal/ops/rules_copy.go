package ops

import (
	"math"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// The rules of operations that move elements, by position or by index.

func checkCont(c *Call) error { return checkLen(c.In[0].Len() / c.In[0].Type.BlockLen()) }

func checkCont4D(c *Call) error {
	to, err := capi.NewDesc(c.In[0].Type, c.shape())
	if err != nil {
		return err
	}
	return checkCopy(c.In[0], &to)
}

func checkCpy(c *Call) error { return checkCopy(c.In[0], c.In[1]) }

func checkCast(c *Call) error {
	to, err := capi.NewDesc(capi.Type(c.Ints[0]), c.In[0].Ne)
	if err != nil {
		return err
	}
	return checkCopy(c.In[0], &to)
}

// conversions returns the other types that a copy can turn t into.
func conversions(t capi.Type) typeSet {
	switch {
	case t == capi.F32:
		return floats | encodable | i32
	case floats.has(t):
		return floats | encodable
	case (decodable | i32).has(t):
		return f32
	default:
		return 0
	}
}

func checkCopy(from, to *capi.Desc) error {
	switch {
	case from.Len() != to.Len():
		return shapeError("%d elements cannot fill %d", from.Len(), to.Len())
	case from.Type == to.Type:
		if from.Type.Quantized() && from.Ne != to.Ne && !from.Contiguous() {
			return needsCont("a", from, packed)
		}
		return checkLen(from.Len() / from.Type.BlockLen())
	case !conversions(from.Type).has(to.Type):
		if conversions(from.Type).has(capi.F32) && conversions(capi.F32).has(to.Type) {
			return typeError("ggml cannot convert %s to %s in one step; Cast to f32 first", from.Type, to.Type)
		}
		return typeError("a graph cannot convert %s to %s", from.Type, to.Type)
	case to.Type.Quantized():
		return checkQuantize(from, to)
	case from.Type.Quantized() && (!rows.holds(to) || to.Ne[0]%from.Type.BlockLen() != 0 && !to.Contiguous()):
		return shapeError("blocks of %s do not fit the destination's strides %v; Cast a to f32 first", from.Type, to.Nb)
	default:
		return checkLen(from.Len())
	}
}

func checkQuantize(from, to *capi.Desc) error {
	switch {
	case from.Ne[0] != to.Ne[0]:
		return shapeError("rows of %d cannot be quantized into rows of %d; reshape a first", from.Ne[0], to.Ne[0])
	case !rows.holds(from):
		return needsCont("a", from, rows)
	case !to.Contiguous():
		return shapeError("a copy quantizes only into a contiguous tensor; Cast a to %s first", to.Type)
	default:
		return nil
	}
}

func checkRepeat(c *Call) error { return c.tiles(0, 1) }

func checkRepeat4D(c *Call) error {
	to, err := capi.NewDesc(c.In[0].Type, c.shape())
	if err == nil && !c.In[0].CanRepeat(&to) {
		return shapeError("each dimension of a must divide that of %s", capi.Dims(to.Ne))
	}
	return err
}

func checkRepeatBack(c *Call) error { return first(c.tiles(1, 0), checkLen(c.In[1].Len())) }

func checkConcat(c *Call) error {
	err := first(c.between(0, 0, 3), c.sameType(0, 1))
	for dim := 0; dim < 4 && err == nil; dim++ {
		if dim != c.Ints[0] {
			err = c.agree(0, dim, 1, dim)
		}
	}
	return err
}

// notNegativeInts checks every integer argument from the first given.
func (c *Call) notNegativeInts(from int) error {
	for i := from; i < len(specs[c.Fn].ints); i++ {
		if err := c.between(i, 0, capi.MaxBytes); err != nil {
			return err
		}
	}
	return nil
}

// wholeElements checks that the integer arguments from the first given count whole elements or blocks of t.
func (c *Call) wholeElements(from int, t capi.Type) error {
	names := specs[c.Fn].ints
	for i := from; i < len(names); i++ {
		if c.Ints[i]%t.Size() != 0 {
			return shapeError("%s is %d, but counts bytes and must be a multiple of %d for %s", names[i], c.Ints[i], t.Size(), t)
		}
	}
	return c.notNegativeInts(from)
}

func checkPad(c *Call) error { return c.notNegativeInts(0) }

// checkRegion is for Set and Acc, which write b to a strided region of a's copy.
func checkRegion(c *Call) error {
	a, b := c.In[0], c.In[1]
	if err := first(c.sameType(0, 1), c.wholeElements(0, a.Type)); err != nil {
		return err
	}
	region := capi.Desc{Type: a.Type, Ne: b.Ne, Nb: [4]int{a.Type.Size(), c.Ints[0], c.Ints[1], c.Ints[2]}}
	switch {
	case a.Len() == 0 && b.Len() == 0:
		return nil
	case !within(&region, c.Ints[3], a.PackedSize()):
		return shapeError("b, with strides %v at offset %d, reaches past the %d bytes of a", region.Nb, c.Ints[3], a.PackedSize())
	case overlapsItself(&region):
		return fault.New(fault.ErrOverlap, "the strides %v put elements of b on top of each other", region.Nb)
	default:
		return nil
	}
}

func checkDiag(c *Call) error {
	if n := c.In[0].Ne[1]; n != 1 {
		return shapeError("a has %d rows to a matrix, but must have one", n)
	}
	return nil
}

func checkArange(c *Call) error {
	start, stop, step := c.Floats[0], c.Floats[1], c.Floats[2]
	if n := (stop - start) / step; !(step > 0 && n > 0 && n < math.MaxInt32) {
		return argumentError("steps of %g must rise from %g to %g, and number fewer than %d", step, start, stop, math.MaxInt32)
	}
	return nil
}

func checkGetRows(c *Call) error {
	return first(c.hasDims(1, 3), c.agree(0, 2, 1, 1), c.agree(0, 3, 1, 2))
}

func indexSource(c *Call, r *capi.Node) { r.IndexOf, r.IndexLimit = 1, c.In[0].Ne[1] }

func checkGetRowsBack(c *Call) error {
	return first(c.hasDims(0, 2), c.hasDims(1, 1), c.hasDims(2, 2), c.agree(0, 0, 2, 0), c.agree(0, 1, 1, 0))
}

func indexResult(_ *Call, r *capi.Node) { r.IndexOf, r.IndexLimit = 1, r.Desc.Ne[1] }

func checkSetRows(c *Call) error {
	return first(c.agree(0, 0, 1, 0), c.agree(0, 2, 1, 2), c.agree(0, 3, 1, 3),
		c.hasDims(2, 3), c.agree(1, 1, 2, 0), c.divides(2, 1, 1, 2), c.divides(2, 2, 1, 3))
}

func indexTarget(c *Call, r *capi.Node) { r.IndexOf, r.IndexLimit = 2, c.In[0].Ne[1] }
