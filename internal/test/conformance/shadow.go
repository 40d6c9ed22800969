package conformance

import (
	"slices"
	"strings"

	"github.com/ggml/ggml"
)

// A layout says where the elements of a tensor lie among those of its root,
// the tensor that owns their memory.
type layout struct {
	root *ggml.Tensor
	// logical follows the strides, and flat ignores them, as most of ggmlR's accessors do.
	logical, flat []int
}

func isView(function string) bool {
	return slices.ContainsFunc([]string{"ggml_view_*", "ggml_reshape*", "ggml_permute", "ggml_transpose"},
		func(pattern string) bool { return fits(pattern, function) })
}

func (r *replay) layoutOf(t *ggml.Tensor) layout {
	l, offset := layout{root: t}, 0
	for view := r.maker(t); isView(view.fn); view = r.maker(l.root) {
		if l.root = view.operands()[0]; view.has("offset") {
			offset += arg[int](view, "offset")
		}
	}
	ne, nb, size := t.Shape(), t.Nb(), t.ElementSize()
	for i := range t.Nelements() {
		at, rest := offset, i
		for dim := range ne {
			at, rest = at+rest%ne[dim]*nb[dim], rest/ne[dim]
		}
		l.logical, l.flat = append(l.logical, at/size), append(l.flat, offset/size+i)
	}
	return l
}

// touched returns the positions that an accessor reads or writes, here and in ggmlR.
func (l layout) touched(c *call) (ours, theirs []int, ok bool) {
	t, first, n := subject(c), 0, len(l.logical)
	switch {
	case strings.HasSuffix(c.fn, "_nd"):
		ne := t.Shape()
		first = arg[int](c, "i0") + ne[0]*(arg[int](c, "i1")+ne[1]*(arg[int](c, "i2")+ne[2]*arg[int](c, "i3")))
		n, l.flat = 1, l.logical
	case strings.HasSuffix(c.fn, "_first"):
		n = 1
	case c.has("data"):
		n = len(elements(arg[any](c, "data")))
	case c.has("n_elements"):
		n = arg[int](c, "n_elements")
	case c.has("size"):
		n = arg[int](c, "size") / t.ElementSize()
	}
	if c.has("offset") {
		first = arg[int](c, "offset") / t.ElementSize()
	}
	if first < 0 || n < 0 || first+n > len(l.logical) {
		return nil, nil, false
	}
	return l.logical[first : first+n], l.flat[first : first+n], true
}

// A shadow is the memory of a root as the trace's own numbers determine it, once
// under this library's rules and once under ggmlR's.
type shadow struct {
	root         *ggml.Tensor
	ours, theirs []float64 // either is nil if it cannot be known
	cause        string    // the latest difference to set the two apart
}

// shadowOf follows what the earlier calls wrote to root.
func (r *replay) shadowOf(root *ggml.Tensor) *shadow {
	s := &shadow{root: root}
	if made := r.maker(root); fits("ggml_new_tensor*", made.fn) || fits("ggml_opt_dataset_*", made.fn) {
		s.ours, s.theirs = make([]float64, root.Nelements()), make([]float64, root.Nelements())
	} else if values, err := valuesOf(root); err == nil {
		// Other traces check the reading of a whole, contiguous result.
		s.ours, s.theirs = values, slices.Clone(values)
		return s
	}
	for _, e := range r.earlier {
		if e.ok() && s.ours != nil {
			s.follow(e)
		}
	}
	return s
}

func (s *shadow) follow(e *call) {
	if trained, ok := e.trained[s.root]; ok {
		s.ours, s.theirs, s.cause = slices.Clone(trained), nil, e.difference
		return
	}
	operands := e.operands()
	if len(operands) == 0 || e.layoutOf(operands[0]).root != s.root {
		return
	}
	switch l := e.layoutOf(operands[0]); {
	case e.has("data"), fits("ggml_set_?32_nd", e.fn):
		s.write(e, l)
	case e.fn == "ggml_clamp" && s.theirs != nil && e.computed(e.result.(*ggml.Tensor)):
		for _, i := range l.logical {
			s.theirs[i] = min(max(s.theirs[i], arg[float64](e, "min_val")), arg[float64](e, "max_val"))
		}
		s.cause = clampInput
	case fits("*_inplace", e.fn), e.fn == "ggml_set_zero", e.fn == "ggml_tensor_copy", e.fn == "ggml_tensor_set_f32_scalar":
		s.ours, s.theirs = nil, nil
	}
}

func (s *shadow) write(e *call, l layout) {
	ours, theirs, ok := l.touched(e)
	name := "value"
	if e.has("data") {
		name = "data"
	}
	if _, isRaw := rawBytes(arg[any](e, name)); isRaw || !ok {
		s.ours, s.theirs = nil, nil
		return
	}
	values := arg[[]float64](e, name)
	scatter(s.ours, ours, values)
	switch {
	case e.failedInR():
		s.cause = e.difference
	case fits("*_async", e.fn):
		s.theirs, s.cause = nil, asyncFloats
	case s.theirs != nil:
		if scatter(s.theirs, theirs, values); !slices.Equal(ours, theirs) {
			s.cause = stridedData
		}
	}
}

func scatter(memory []float64, at []int, values []float64) {
	for i, v := range values {
		memory[at[i]] = v
	}
}

func gather(memory []float64, at []int) []float64 {
	values := make([]float64, len(at))
	for i := range at {
		values[i] = memory[at[i]]
	}
	return values
}

// graphsRunOn returns the results of the graphs that have been computed with t in them.
func (r *replay) graphsRunOn(t *ggml.Tensor) (results []*ggml.Tensor) {
	for _, e := range r.earlier {
		if !e.ok() || !fits("ggml_*compute*", e.fn) || !e.has("graph") {
			continue
		}
		if built := r.maker(arg[*ggml.Graph](e, "graph")); built.fn == "ggml_build_forward_expand" &&
			slices.Contains(r.ancestry(subject(built)), r.maker(t)) {
			results = append(results, subject(built))
		}
	}
	return results
}

func (r *replay) computed(t *ggml.Tensor) bool { return len(r.graphsRunOn(t)) > 0 }
