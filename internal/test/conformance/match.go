package conformance

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
)

// matrix is a result that R would give as a matrix or an array.
func matrix(dim []int, data any) object { return object{{"dim", dim}, {"data", data}} }

// lazy is a result that is worked out only if the trace recorded it.
type lazy func() (any, error)

// A matcher is a result with its own way to compare.
type matcher func(want any) error

// match compares a handler's result with the recorded one, and binds the
// handles that it is the first to mention. A result is nil, a number, bool or
// string of any Go type, a slice or array of results, a []byte, an object, a
// lazy, a matcher or a handle. A handle that has more to show is an object
// that holds it under "h".
func (r *replay) match(got, want any) error {
	switch g := got.(type) {
	case lazy:
		v, err := g()
		if err != nil {
			return err
		}
		return r.match(v, want)
	case matcher:
		return g(want)
	}
	if _, isHandle := member(want, "h"); isHandle {
		return r.matchHandle(got, want.(object))
	}
	if wantBytes, ok := rawBytes(want); ok {
		return matchBytes(got, wantBytes)
	}
	if g, ok := got.(object); ok {
		return r.matchObject(g, want)
	}
	g := reflect.ValueOf(got)
	if g.Kind() == reflect.Slice || g.Kind() == reflect.Array {
		return r.matchElements(g, elements(want))
	}
	if list, ok := want.([]any); ok && len(list) == 1 {
		return r.match(got, list[0])
	}
	if !matchScalar(got, want, r.tolerance) {
		return mismatch(got, want)
	}
	return nil
}

func mismatch(got, want any) error {
	return fmt.Errorf("got %.200s, want %.200s", show(got), show(want))
}

func show(v any) string {
	switch {
	case isNil(v):
		return "nothing"
	case reflect.TypeOf(v).Kind() == reflect.Pointer:
		return fmt.Sprintf("a %T", v)
	}
	return fmt.Sprintf("%#v", v)
}

func isNil(v any) bool {
	rv := reflect.ValueOf(v)
	return v == nil || rv.Kind() == reflect.Pointer && rv.IsNil()
}

func matchScalar(got, want any, tolerance float64) bool {
	if isNil(got) {
		return want == nil || want == "NA"
	}
	w, isNumber := number(want)
	switch g := reflect.ValueOf(got); {
	case g.Kind() == reflect.String:
		return want == g.String()
	case g.Kind() == reflect.Bool:
		return want == g.Bool()
	case g.CanInt():
		return isNumber && float64(g.Int()) == w
	case g.CanUint():
		return isNumber && float64(g.Uint()) == w
	case g.CanFloat():
		return isNumber && near(g.Float(), w, tolerance)
	}
	return false
}

// near reports whether got is within tolerance*(1+|want|) of want. NaN and the
// infinities are near only themselves.
func near(got, want, tolerance float64) bool {
	if math.IsNaN(want) || math.IsInf(want, 0) {
		return got == want || math.IsNaN(got) && math.IsNaN(want)
	}
	return math.Abs(got-want) <= tolerance*(1+math.Abs(want))
}

func matchBytes(got any, want []byte) error {
	g, ok := got.([]byte)
	if !ok || !bytes.Equal(g, want) {
		return fmt.Errorf("got %d bytes %.32x, want %d bytes %.32x", len(g), g, len(want), want)
	}
	return nil
}

func (r *replay) matchElements(got reflect.Value, want []any) error {
	if got.Len() != len(want) {
		return fmt.Errorf("got %d elements, want %d", got.Len(), len(want))
	}
	for i, w := range want {
		if err := r.match(got.Index(i).Interface(), w); err != nil {
			return fmt.Errorf("element %d: %w", i, err)
		}
	}
	return nil
}

func (r *replay) matchObject(got object, want any) error {
	w, ok := want.(object)
	if data, isMatrix := got.get("data"); isMatrix && !ok {
		return r.match(data, want) // R drops the shape of a vector
	}
	if !slices.Equal(got.keys(), w.keys()) || !ok && len(elements(want)) > 0 {
		return fmt.Errorf("got the names %q, want %.200s", got.keys(), show(want))
	}
	return r.matchFields(got, w)
}

// matchFields compares the fields that want has, but for the handle.
func (r *replay) matchFields(got, want object) error {
	for _, f := range want {
		if f.key == "h" {
			continue
		}
		g, _ := got.get(f.key)
		if err := r.match(g, f.value); err != nil {
			return fmt.Errorf("%s: %w", f.key, err)
		}
	}
	return nil
}

func (r *replay) matchHandle(got any, want object) error {
	id, handle := handleOf(got, want)
	if isNil(handle) {
		return fmt.Errorf("got nothing, want handle %d", id)
	}
	if bound, seen := r.handles[id]; !seen {
		r.bind(id, handle)
	} else if !sameHandle(bound, handle) {
		return fmt.Errorf("got another object than handle %d", id)
	}
	fields, _ := got.(object)
	return r.matchFields(fields, want)
}

func sameHandle(a, b any) bool {
	if x, y := reflect.ValueOf(a), reflect.ValueOf(b); x.Kind() == reflect.Map && y.Kind() == reflect.Map {
		return x.Pointer() == y.Pointer()
	}
	return reflect.ValueOf(a).Comparable() && a == b
}

// handleOf returns the number that want gives a handle, and the handle in got.
func handleOf(got any, want object) (id int, handle any) {
	h, _ := want.get("h")
	n, _ := number(h)
	if inner, ok := member(got, "h"); ok {
		got = inner
	}
	return int(n), got
}

// bindNew binds the new handles in a result that is not to be compared.
func (r *replay) bindNew(got, want any) {
	switch w := want.(type) {
	case []any:
		if g := reflect.ValueOf(got); g.Kind() == reflect.Slice {
			for i := range min(g.Len(), len(w)) {
				r.bindNew(g.Index(i).Interface(), w[i])
			}
		}
	case object:
		if _, isHandle := w.get("h"); isHandle {
			if id, handle := handleOf(got, w); r.handles[id] == nil {
				r.bind(id, handle)
			}
		}
		for _, f := range w {
			if g, ok := member(got, f.key); ok {
				r.bindNew(g, f.value)
			}
		}
	}
}
