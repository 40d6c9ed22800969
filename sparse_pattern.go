package ggml

import (
	"sync"

	"github.com/ggml/ggml/internal/base/csr"
)

// A pattern is the positions of a sparse matrix, with the tensors through
// which kernels read them. Kernels trust those tensors, so no user ever gets a
// handle on one, and each is made only when it is first needed.
type pattern struct {
	*csr.Pattern
	store *indexStore

	load           sync.Once
	rowPtr, colIdx *Tensor

	flip    sync.Once
	flipped *pattern
	reorder *permutation // from flipped's order to this one's; nil in the original
}

func (p *pattern) tensors() (rowPtr, colIdx *Tensor) {
	p.load.Do(func() {
		role := indexRole{pattern: p}
		p.rowPtr, p.colIdx = p.store.add(p.RowPtr, role), p.store.add(p.ColIdx, role)
	})
	return p.rowPtr, p.colIdx
}

// transposed returns the pattern of the transpose, whose own transpose is p again.
func (p *pattern) transposed() (*pattern, error) {
	if err := checkPatternRoom(p.Cols, p.Rows, 0); err != nil {
		return nil, err
	}
	p.flip.Do(func() {
		if p.flipped == nil {
			t, from := p.Transpose()
			p.flipped = &pattern{Pattern: t, store: p.store, flipped: p, reorder: &permutation{from: from, store: p.store}}
		}
	})
	return p.flipped, nil
}

// fromTransposed puts values that are in the order of the transposed pattern,
// which must have been built, into the order of p.
func (p *pattern) fromTransposed() *permutation {
	if p.reorder != nil {
		return p.reorder
	}
	return p.flipped.reorder.inverted()
}

// A permutation reorders values: the one at place k comes from place from[k].
type permutation struct {
	from  []int32
	store *indexStore

	load    sync.Once
	indices *Tensor

	invert  sync.Once
	inverse *permutation
}

// tensor returns from as a tensor, or nil for no permutation.
func (p *permutation) tensor() *Tensor {
	if p == nil {
		return nil
	}
	p.load.Do(func() { p.indices = p.store.add(p.from, indexRole{permutation: p}) })
	return p.indices
}

func (p *permutation) inverted() *permutation {
	p.invert.Do(func() {
		if p.inverse == nil {
			p.inverse = &permutation{from: csr.Invert(p.from), store: p.store, inverse: p}
		}
	})
	return p.inverse
}

// indexRole says whose indices a node holds, so that a gradient rule can find the transpose or the inverse.
type indexRole struct {
	pattern     *pattern
	permutation *permutation
}

// An indexStore holds the index tensors of a matrix and of its transpose.
type indexStore struct {
	ctx *Context

	mu      sync.Mutex // taken before the lock of ctx
	tensors []*Tensor
}

func (s *indexStore) add(indices []int32, role indexRole) *Tensor {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.ctx.newConstant(indices)
	if t.err == nil {
		t.indices = &role
		s.tensors = append(s.tensors, t)
	}
	return t
}

// check reports whether the store of a matrix that was made is still good.
func (s *indexStore) check() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tensors[0].check()
}

func (s *indexStore) free() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tensors {
		t.Free()
		if t.constant != nil {
			t.constant.free()
		}
	}
}
