package ops

import (
	"math"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/accel"
)

// Check refuses a call that ggml would abort on, crash on or get wrong. If
// cont has bit i set, operand i must be replaced by a contiguous copy before
// Build; a call in which they all have been passes with cont 0.
func Check(c *Call) (cont uint8, err error) {
	s := &specs[c.Fn]
	for i := range s.operands {
		o, d := &s.operands[i], c.In[i]
		switch {
		case d == nil && !o.optional:
			return 0, fault.Invalid(fault.ErrFreed, "the tensor %s is nil", o.name)
		case d != nil && !o.types.has(d.Type):
			return 0, typeError("%s is %s, but must be %s", o.name, d.Type, o.types)
		}
	}
	for i := s.sizes; i < len(s.ints); i++ {
		if v := c.Ints[i]; v != int(int32(v)) {
			return 0, shapeError("%s is %d, which does not fit the 32 bits that ggml has for it", s.ints[i], v)
		}
	}
	if err := checkRules(c); err != nil {
		return 0, err
	}
	return checkLayouts(c, s)
}

func checkLayouts(c *Call, s *spec) (cont uint8, err error) {
	for i := range s.operands {
		o, d := &s.operands[i], c.In[i]
		if d == nil {
			continue
		}
		if !o.layout.holds(d) {
			// Where only the strides of dimensions of size 1 are odd, the user has no reason to expect a refusal.
			if o.written || !o.copied && !d.Contiguous() && d.Len() > 0 {
				return 0, needsCont(o.name, d, o.layout)
			}
			cont |= 1 << i
		}
		if o.written {
			shared, err := checkWritten(c, s, i)
			if err != nil {
				return 0, err
			}
			cont |= shared
		}
	}
	return cont, nil
}

// checkWritten returns the operands that must be copied before operand w is written over them.
func checkWritten(c *Call, s *spec, w int) (cont uint8, err error) {
	if overlapsItself(c.In[w]) {
		return 0, fault.New(fault.ErrOverlap, "%s is written to, but its strides %v make its elements share memory", s.operands[w].name, c.In[w].Nb)
	}
	for i := range s.operands {
		if i == w || c.In[i] == nil || !c.overlap(i, w) {
			continue
		}
		if s.operands[i].written {
			return 0, fault.New(fault.ErrOverlap, "%s and %s are both written to, and share memory", s.operands[w].name, s.operands[i].name)
		}
		cont |= 1 << i
	}
	return cont, nil
}

// Build returns the node for a call that has passed Check.
func Build(c *Call) (capi.Node, error) {
	s := &specs[c.Fn]
	if s.view {
		r := capi.Node{Effect: capi.LeafEffect()}
		r.Src[0], r.ViewOf = 0, 0
		finish(c, &r)
		r.Desc.Op = s.op.Linked().Number
		return r, nil
	}
	r, err := capi.BuildNode(int(c.Fn), &c.In, &c.Ints, &c.Floats, accel.CustomFunc())
	if err != nil {
		return capi.Node{}, err
	}
	if _, err := capi.NewDesc(r.Desc.Type, r.Desc.Ne); err != nil {
		return capi.Node{}, err
	}
	if err := checkCounts(&r.Desc); err != nil {
		return capi.Node{}, err
	}
	for i := range s.operands {
		o, d := &s.operands[i], c.In[i]
		if d == nil {
			continue
		}
		if d.Len() == 0 && r.Desc.Len() > 0 && !s.empty {
			return capi.Node{}, shapeError("%s is empty, but the result %s is not", o.name, capi.Dims(r.Desc.Ne))
		}
		if err := checkCounts(d); err != nil {
			return capi.Node{}, err
		}
		if o.written {
			r.Writes |= 1 << i
		}
	}
	finish(c, &r)
	return r, nil
}

// checkCounts refuses what the kernels cannot count: they keep rows and their length in C ints.
func checkCounts(d *capi.Desc) error {
	if d.Ne[0] > math.MaxInt32 || d.Rows() > math.MaxInt32 {
		return shapeError("%s is past the limit of %d rows, or elements in a row, that ggml computes on", capi.Dims(d.Ne), math.MaxInt32)
	}
	return nil
}

// checkLen is for the kernels that keep the number of elements in a C int.
func checkLen(n int) error {
	if n > math.MaxInt32 {
		return shapeError("%d elements are past this operation's limit of %d", n, math.MaxInt32)
	}
	return nil
}

// argumentError is for a number, such as a rate, that says nothing of a shape.
func argumentError(format string, args ...any) error {
	return fault.Invalid(fault.ErrShape, format, args...)
}

func shapeError(format string, args ...any) error { return fault.New(fault.ErrShape, format, args...) }

func typeError(format string, args ...any) error { return fault.New(fault.ErrType, format, args...) }

func unsupported(format string, args ...any) error {
	return fault.New(fault.ErrUnsupported, format, args...)
}

func needsCont(name string, d *capi.Desc, l layout) error {
	return shapeError("%s needs %s, but is a view with strides %v; call Cont first", name, l, d.Nb)
}

func (c *Call) name(i int) string { return specs[c.Fn].operands[i].name }

// shape returns the four integer arguments that give a result's dimensions.
func (c *Call) shape() [4]int { return [4]int(c.Ints[:4]) }

// alike checks that operands i and j have one type and shape.
func (c *Call) alike(i, j int) error {
	if err := c.sameType(i, j); err != nil {
		return err
	}
	if c.In[i].Ne != c.In[j].Ne {
		return shapeError("%s and %s must have the same shape", c.name(i), c.name(j))
	}
	return nil
}

func (c *Call) sameType(i, j int) error {
	if c.In[i].Type != c.In[j].Type {
		return typeError("%s and %s must have the same type; Cast one", c.name(i), c.name(j))
	}
	return nil
}

// hasShape checks that operand i has exactly the shape ne.
func (c *Call) hasShape(i int, ne [4]int) error {
	if c.In[i].Ne != ne {
		return shapeError("%s must have the shape %s", c.name(i), capi.Dims(ne))
	}
	return nil
}

// hasLen checks that operand i has n elements.
func (c *Call) hasLen(i, n int) error {
	if got := c.In[i].Len(); got != n {
		return shapeError("%s has %d elements, but must have %d", c.name(i), got, n)
	}
	return nil
}

// hasDims checks that operand i has at most n dimensions.
func (c *Call) hasDims(i, n int) error {
	for _, size := range c.In[i].Ne[n:] {
		if size != 1 {
			return shapeError("%s must be %s", c.name(i), [...]string{1: "a vector", 2: "a matrix", 3: "3-dimensional"}[n])
		}
	}
	return nil
}

// agree checks that dimension di of operand i equals dimension dj of operand j.
func (c *Call) agree(i, di, j, dj int) error {
	if a, b := c.In[i].Ne[di], c.In[j].Ne[dj]; a != b {
		return shapeError("ne%d of %s is %d, but ne%d of %s is %d; they must be equal", di, c.name(i), a, dj, c.name(j), b)
	}
	return nil
}

// divides checks that dimension di of operand i goes evenly into dimension dj of operand j.
func (c *Call) divides(i, di, j, dj int) error {
	if a, b := c.In[i].Ne[di], c.In[j].Ne[dj]; a == 0 || b%a != 0 {
		return shapeError("ne%d of %s is %d, which does not divide ne%d of %s, %d", di, c.name(i), a, dj, c.name(j), b)
	}
	return nil
}

// between checks that integer argument i lies in [low, high].
func (c *Call) between(i, low, high int) error {
	name, v := specs[c.Fn].ints[i], c.Ints[i]
	switch {
	case v < low:
		return shapeError("%s is %d, but must be at least %d", name, v, low)
	case v > high:
		return shapeError("%s is %d, but must be at most %d", name, v, high)
	default:
		return nil
	}
}

// oneOf checks that integer argument i is a member of an enumeration of n values.
func (c *Call) oneOf(i, n int) error {
	if v := c.Ints[i]; v < 0 || v >= n {
		return unsupported("%s is %d, which is not one of its constants", specs[c.Fn].ints[i], v)
	}
	return nil
}

// first returns the first error that is not nil.
func first(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
