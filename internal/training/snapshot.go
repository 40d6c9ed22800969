package training

import (
	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fit"
)

// A Snapshot keeps the values of some tensors of a dynamic context, to go back to.
type Snapshot struct {
	c               *ggml.Context
	tensors, copies []*ggml.Tensor
}

// NewSnapshot returns a Snapshot that holds nothing until it is taken.
func NewSnapshot(c *ggml.Context, tensors []*ggml.Tensor) *Snapshot {
	s := &Snapshot{c: c, tensors: tensors}
	for _, t := range tensors {
		s.copies = append(s.copies, c.DupTensor(t))
	}
	return s
}

// Copies returns the kept value of each tensor, to save or to load.
func (s *Snapshot) Copies() []*ggml.Tensor { return s.copies }

// mark is Take, but leaves the copying to whatever the context runs next.
func (s *Snapshot) mark() error { return assign(s.copies, s.tensors) }

// Take keeps the values that the tensors have now.
func (s *Snapshot) Take() error {
	if err := s.mark(); err != nil {
		return err
	}
	return s.c.Eval(s.copies...)
}

// Restore gives the tensors the kept values.
func (s *Snapshot) Restore() error {
	if err := assign(s.tensors, s.copies); err != nil {
		return err
	}
	return s.c.Eval(s.tensors...)
}

// Swap restores the kept values, and keeps those that they replace.
func (s *Snapshot) Swap() error {
	present := NewSnapshot(s.c, s.tensors)
	defer present.Free()
	if err := present.Take(); err != nil {
		return err
	}
	if err := s.Restore(); err != nil {
		return err
	}
	s.copies, present.copies = present.copies, s.copies
	return nil
}

// Free releases the kept values. It is safe on nil.
func (s *Snapshot) Free() {
	if s != nil {
		for _, t := range s.copies {
			t.Free()
		}
	}
}

func assign(to, from []*ggml.Tensor) error {
	for i, t := range to {
		if err := t.Assign(from[i]); err != nil {
			return err
		}
	}
	return nil
}

// AllFinite reports whether the F32 tensors of a dynamic context have a finite
// sum, which they lack if any element is NaN or infinite.
func AllFinite(c *ggml.Context, tensors []*ggml.Tensor) (bool, error) {
	total := c.NewTensor1D(ggml.TypeF32, 1)
	for _, t := range tensors {
		total = c.Add(total, c.Sum(c.Detach(t)))
	}
	sum, err := total.GetF32()
	return err == nil && fit.Finite(float64(sum[0])), err
}
