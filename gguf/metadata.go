package gguf

import (
	"fmt"
	"iter"
	"maps"
	"slices"
)

// Metadata is a file's key-value pairs, in order. The zero Metadata is empty
// and ready to use. Use Clone, not assignment, for a copy that will be changed.
type Metadata struct {
	keys   []string
	values map[string]Value
}

// Len returns the number of keys.
func (m *Metadata) Len() int {
	if m == nil {
		return 0
	}
	return len(m.keys)
}

// All iterates over the keys and their values, in order.
func (m *Metadata) All() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		if m == nil {
			return
		}
		for _, key := range slices.Clone(m.keys) { // so that the loop's body may delete
			if v, ok := m.values[key]; ok && !yield(key, v) {
				return
			}
		}
	}
}

// Lookup returns the value of key, and whether there is one.
func (m *Metadata) Lookup(key string) (Value, bool) {
	if m == nil {
		return Value{}, false
	}
	v, ok := m.values[key]
	return v, ok
}

// Set replaces the value of key, or adds the key at the end. On a nil Metadata
// it does nothing.
func (m *Metadata) Set(key string, v Value) {
	if m == nil {
		return
	}
	if m.values == nil {
		m.values = map[string]Value{}
	}
	if _, ok := m.values[key]; !ok {
		m.keys = append(m.keys, key)
	}
	m.values[key] = v
}

// Delete removes key, if it is there.
func (m *Metadata) Delete(key string) {
	if _, ok := m.Lookup(key); ok {
		delete(m.values, key)
		m.keys = slices.DeleteFunc(m.keys, func(k string) bool { return k == key })
	}
}

// Clone returns a copy that can be changed without changing m.
func (m *Metadata) Clone() *Metadata {
	if m == nil {
		return &Metadata{}
	}
	return &Metadata{slices.Clone(m.keys), maps.Clone(m.values)}
}

// Get returns the value of key as a T, which must be exactly its type. The
// error is [ErrNotFound] or ggml.ErrType.
func Get[T Scalar](m *Metadata, key string) (T, error) { return convert(m, key, As[T]) }

// GetArray is [Get] for an array whose elements have type T.
func GetArray[T Scalar](m *Metadata, key string) ([]T, error) { return convert(m, key, AsArray[T]) }

// Int is [Get] for an integer of any width and sign. Writers differ in which
// they use for the same key.
func (m *Metadata) Int(key string) (int, error) { return convert(m, key, Value.Int) }

// Float is [Get] for a number of any type.
func (m *Metadata) Float(key string) (float64, error) { return convert(m, key, Value.Float) }

func convert[T any](m *Metadata, key string, as func(Value) (T, error)) (x T, err error) {
	err = ErrNotFound
	if v, ok := m.Lookup(key); ok {
		x, err = as(v)
	}
	if err != nil {
		err = fmt.Errorf("key %q: %w", key, err)
	}
	return x, err
}

// alignment returns the boundary that each tensor's data starts on.
func (m *Metadata) alignment() (int, error) {
	v, ok := m.Lookup(alignmentKey)
	if !ok {
		return defaultAlignment, nil
	}
	n, err := As[uint32](v)
	if err != nil || n == 0 || n&(n-1) != 0 || n > MaxAlignment {
		return 0, formatError("%s is %s (%s); it must be a uint32 and a power of two up to %d",
			alignmentKey, v, v.TypeName(), MaxAlignment)
	}
	return int(n), nil
}
