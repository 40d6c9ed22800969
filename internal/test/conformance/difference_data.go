package conformance

import (
	"slices"

	"github.com/ggml/ggml"
)

// readers are the calls that return a tensor's values.
var readers = []string{"ggml_get_f32*", "ggml_get_i32*", "ggml_backend_tensor_get_*"}

// The differences that leave other values in memory.
const (
	stridedData = "strided-data"
	clampInput  = "clamp-input"
	asyncFloats = "async-floats"
	poolData    = "pool-data"
)

func init() {
	declare(Difference{
		Name:      stridedData,
		Functions: readers,
		Condition: "The tensor is transposed or a strided view, or was written through one",
		Reason:    "Data is read and written in logical order. ggmlR ignores the strides.",
		expect:    readFromShadow(stridedData),
	}, Difference{
		Name:      clampInput,
		Functions: readers,
		Condition: "The tensor was the input of `ggml_clamp`",
		Reason:    "`Clamp` leaves its input as it is. `ClampInplace` overwrites it, as ggmlR does.",
		expect:    readFromShadow(clampInput),
	}, Difference{
		Name:      asyncFloats,
		Functions: readers,
		Condition: "An F32 tensor is read or was written by an `_async` call",
		Reason:    "The values arrive, and the call has finished with the slice when it returns. ggmlR copies R's doubles as if they were floats.",
		expect:    readFromShadow(asyncFloats),
	}, Difference{
		Name:      poolData,
		Functions: append([]string{"ggml_backend_tensor_set_data"}, readers...),
		Condition: "`_set_data` or `_get_data` is given a tensor in a context's own pool",
		Reason:    "Data access works wherever a tensor lives. ggmlR needs a backend buffer.",
		expect:    expectPoolAccess,
	}, Difference{
		Name:      "not-computed",
		Functions: readers,
		Condition: "The result was never computed",
		Reason:    "`ErrNotComputed`. ggmlR returns whatever bytes are there.",
		expect: refusedIf(ggml.ErrNotComputed, func(c *call) bool {
			root := c.layoutOf(subject(c)).root
			return len(c.maker(root).operands()) > 0 && !c.computed(root)
		}),
	}, Difference{
		Name:      "reused-memory",
		Functions: readers,
		Condition: "An allocator was free to reuse the memory of an intermediate result",
		Reason:    "`ErrStale`. ggmlR returns whatever bytes are there. `SetOutput` keeps the result.",
		expect:    refusedIf(ggml.ErrStale, readsAllocatedIntermediate),
	}, Difference{
		Name:      "conv-1d-batch",
		Functions: readers,
		Condition: "The tensor is the result of `ggml_conv_1d` on a batch of several signals",
		Reason:    "The values are in the order of the shape, (length, channels, batch). ggmlR swaps the last two in memory.",
		expect:    expectConvolvedBatch,
	})
}

// readFromShadow is the rule for a read of values that the named difference has set apart from ggmlR's.
func readFromShadow(difference string) func(*call) (any, bool) {
	return func(c *call) (any, bool) {
		if subject(c).Err() != nil || subject(c).Type().IsQuantized() {
			return nil, false
		}
		l := c.layoutOf(subject(c))
		s := c.shadowOf(l.root)
		ours, theirs, ok := l.touched(c)
		switch {
		case c.failedInR():
			ok, s.theirs, s.cause = ok && inOwnPool(c), nil, poolData
		case fits("*_async", c.fn) && l.root.Type() == ggml.TypeF32:
			s.theirs, s.cause = nil, asyncFloats
		case !slices.Equal(ours, theirs):
			s.cause = stridedData
		}
		if !ok || s.ours == nil || s.cause != difference || s.theirs != nil && !c.recordedAs(gather(s.theirs, theirs)) {
			return nil, false
		}
		return list(gather(s.ours, ours)), true
	}
}

// inOwnPool reports whether the call needs a backend buffer in ggmlR, and its tensor has none.
func inOwnPool(c *call) bool {
	made := c.maker(c.layoutOf(subject(c)).root)
	return fits("ggml_backend_tensor_?et_data", c.fn) && made.has("ctx") && !arg[*ggml.Context](made, "ctx").GetNoAlloc()
}

func expectPoolAccess(c *call) (any, bool) {
	if !c.has("data") {
		return readFromShadow(poolData)(c)
	}
	t := subject(c)
	if !c.failedInR() || t.Err() != nil || !inOwnPool(c) {
		return nil, false
	}
	l := c.layoutOf(t)
	written, _, ok := l.touched(c)
	return property(func(any) error {
		memory, err := valuesOf(l.root)
		if err != nil {
			return err
		}
		return c.match(gather(memory, written), arg[any](c, "data"))
	}), ok
}

func readsAllocatedIntermediate(c *call) bool {
	root := c.layoutOf(subject(c)).root
	made, results := c.maker(root), c.graphsRunOn(root)
	return len(made.operands()) > 0 && len(results) > 0 && !slices.Contains(results, root) &&
		(c.after("ggml_*_alloc_graph", nil) || c.after("ggml_backend_sched_graph_compute*", nil)) &&
		!c.after("ggml_set_output", func(e *call) bool { return subject(e) == root })
}

func expectConvolvedBatch(c *call) (any, bool) {
	t, theirs := subject(c), elements(c.recorded.Ret.value)
	length, channels, batch := t.Shape()[0], t.Shape()[1], t.Shape()[2]
	if c.maker(t).fn != "ggml_conv_1d" || batch < 2 || len(theirs) != t.Nelements() {
		return nil, false
	}
	var ours []any
	for signal := range batch {
		for channel := range channels {
			ours = append(ours, theirs[(channel*batch+signal)*length:][:length]...)
		}
	}
	return ours, true
}
