// Package matwalk visits the entries of any gonum matrix, in time that grows
// with what the matrix stores.
package matwalk

import (
	"reflect"

	"gonum.org/v1/gonum/mat"
)

// IsNil reports whether m is nil or holds a nil pointer.
func IsNil(m mat.Matrix) bool {
	v := reflect.ValueOf(m)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// IsSparse reports whether m, or the matrix of which it is the transpose, lists its own entries.
func IsSparse(m mat.Matrix) bool {
	if t, ok := m.(mat.Untransposer); ok {
		return IsSparse(t.Untranspose())
	}
	_, ok := m.(mat.NonZeroDoer)
	return ok
}

// Entries calls fn for each entry that a sparse matrix lists, or each nonzero
// element of any other, in no particular order.
func Entries(m mat.Matrix, fn func(i, j int, v float64)) {
	switch m := m.(type) {
	case mat.NonZeroDoer:
		m.DoNonZero(fn)
	case mat.Untransposer:
		Entries(m.Untranspose(), func(i, j int, v float64) { fn(j, i, v) })
	default:
		rows, cols := m.Dims()
		for i := range rows {
			for j := range cols {
				if v := m.At(i, j); v != 0 {
					fn(i, j, v)
				}
			}
		}
	}
}
