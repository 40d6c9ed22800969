package ggml

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/test/opcases"
)

// inChildProcess runs body in a copy of the test binary, so that an abort fails one test and names its case.
func inChildProcess(t *testing.T, body func()) {
	const variable = "GGML_TEST_CHILD"
	if os.Getenv(variable) == t.Name() {
		body()
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+t.Name())
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out[max(0, len(out)-6000):])
	require.Contains(t, string(out), "--- PASS: "+t.Name())
}

// sweep compares what calls give on any layout and backend with what ggml alone gives on contiguous copies.
type sweep struct {
	t        *testing.T
	c        *Context
	plain    *Backend
	threaded map[string]*Backend
	computed map[ops.Fn]int
	samples  map[sampleKey][]byte
	failures []string
}

func newSweep(t *testing.T) *sweep {
	backend := func(opts ...CPUOption) *Backend {
		b, err := BackendCPUInit(opts...)
		require.NoError(t, err)
		t.Cleanup(b.Free)
		return b
	}
	c, err := Init(256 << 20)
	require.NoError(t, err)
	t.Cleanup(c.Free)
	s := &sweep{t: t, c: c, computed: map[ops.Fn]int{}, samples: map[sampleKey][]byte{}}
	s.plain = backend(Accelerator(AccelOff), Threads(1))
	s.threaded = map[string]*Backend{
		"accelerator off": backend(Accelerator(AccelOff), Threads(3)),
		"accelerator on":  backend(Threads(3)),
	}
	t.Cleanup(func() { assert.Empty(t, s.failures[:min(len(s.failures), 20)], "%d results differ", len(s.failures)) })
	return s
}

// variant is a case with a type, data and a layout for each operand.
type variant struct {
	opcases.Case
	types   []Type
	data    [][]byte
	layouts [ops.MaxOperands]int
}

func (v variant) String() string {
	s := fmt.Sprint(v.Fn, v.Args)
	for i, o := range v.In {
		s += fmt.Sprintf(" %v%v %s;", v.types[i], o.Ne, sweepLayouts[v.layouts[i]].name)
	}
	return s
}

// typed gives typ to the operands that have a bit in mask, and F32 to the others that are not integers.
func (s *sweep) typed(call opcases.Case, typ Type, mask int) (v variant, ok bool) {
	v.Case = call
	for i, o := range call.In {
		t := TypeF32
		switch {
		case o.Ints != nil:
			t = TypeI32
		case mask>>i&1 != 0:
			t = typ
		}
		if o.Ne[0]%t.BlckSize() != 0 {
			return v, false
		}
		data := bytesOf(o.Ints)
		if o.Ints == nil {
			key := sampleKey{t, o.Ne[0] * o.Ne[1] * o.Ne[2] * o.Ne[3], uint64(i)}
			if s.samples[key] == nil {
				s.samples[key] = key.data()
			}
			data = s.samples[key]
		}
		v.types, v.data = append(v.types, t), append(v.data, data)
	}
	return v, true
}

// built is a variant in a context.
type built struct {
	variant
	operands []laidOut
	result   *Tensor
}

// build returns false if the variant is refused, which must be with a typed error.
func (s *sweep) build(c *Context, v variant) (built, bool) {
	b, in := built{variant: v}, make([]*Tensor, len(v.In))
	for i, o := range v.In {
		b.operands = append(b.operands, sweepLayouts[v.layouts[i]].lay(s.t, c, v.types[i], o.Ne, v.data[i]))
		in[i] = b.operands[i].view
	}
	b.result = c.apply(v.Fn, v.Args, in...)
	err := b.result.Err()
	kinds := []error{nil, ErrShape, ErrType, ErrUnsupported, ErrOverlap, ErrNoMemory}
	require.True(s.t, slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }), "%v: %v", v, err)
	return b, err == nil
}

// compute runs the results in one graph, on all of the backend's threads however small they are.
func (s *sweep) compute(b *Backend, calls ...built) error {
	var results []*Tensor
	for _, call := range calls {
		results = append(results, call.result)
	}
	g, err := s.c.BuildForwardExpand(results...)
	require.NoError(s.t, err)
	require.NoError(s.t, g.locked(func() error { return g.bind(b.memory) }))
	g.program.Heavy = true
	return b.GraphCompute(g)
}

// reference returns what ggml alone gives for v on contiguous operands, if v is accepted at all.
func (s *sweep) reference(v variant) (want []float32, ok bool) {
	require.NoError(s.t, s.c.Reset())
	fmt.Println(v) // the last line before a crash
	call, ok := s.build(s.c, v)
	if !ok {
		return nil, false
	}
	err := s.compute(s.plain, call)
	if errors.Is(err, ErrIndex) {
		return nil, false
	}
	require.NoError(s.t, err, v)
	want = numbersOf(s.t, call.result)
	s.computed[v.Fn] += min(len(want), 1)
	return want, true
}

// check tries v on each of the layouts and threaded backends.
func (s *sweep) check(v variant, layouts [][ops.MaxOperands]int) {
	want, ok := s.reference(v)
	if !ok {
		return
	}
	for name, backend := range s.threaded {
		var calls []built
		for _, v.layouts = range layouts {
			if call, ok := s.build(s.c, v); ok {
				calls = append(calls, call)
			}
		}
		require.NoError(s.t, s.compute(backend, calls...), v)
		for _, call := range calls {
			s.expect(call, name, want)
		}
	}
}

func (s *sweep) expect(call built, where string, want []float32) {
	if problem := s.compare(call, want); problem != "" {
		s.failures = append(s.failures, fmt.Sprintf("%v %s: %s", call.variant, where, problem))
	}
}

func (s *sweep) compare(call built, want []float32) string {
	got, tolerance := numbersOf(s.t, call.result), call.tolerance()
	if len(got) != len(want) {
		return "the shape differs"
	}
	for i, w := range want {
		g, w := float64(got[i]), float64(w)
		if g != w && !(math.IsNaN(g) && math.IsNaN(w)) && !(math.Abs(g-w) <= tolerance*(1+math.Abs(w))) {
			return fmt.Sprintf("element %d is %g, not %g", i, g, w)
		}
	}
	for _, o := range call.operands {
		if !o.gapsIntact(s.t) {
			return "it wrote outside an operand"
		}
	}
	return ""
}

// tolerance allows for kernels that round their intermediate values differently.
func (v variant) tolerance() float64 {
	switch {
	case slices.ContainsFunc(v.types, Type.IsQuantized):
		return 0.1
	case slices.Contains(v.types, TypeBF16):
		return 0.03
	case v.Fn == ops.FnCast && Type(v.Args.Ints[0]) == TypeQ8_0:
		return 0.02 // one step: ggml built for AVX rounds a tie to even, and its reference away from zero
	case slices.Contains(v.types, TypeF16) || v.Fn.Op() == ops.OpUnary || v.Fn.Op() == ops.OpGlu:
		return 5e-3
	default:
		return 1e-4
	}
}

// layoutsOf returns each layout given to one of n operands, and to all of them.
func layoutsOf(n int) [][ops.MaxOperands]int {
	layouts := [][ops.MaxOperands]int{{}}
	for l := 1; l < len(sweepLayouts); l++ {
		for i := range n {
			var one [ops.MaxOperands]int
			one[i] = l
			layouts = append(layouts, one)
		}
		if n > 1 {
			layouts = append(layouts, [...]int{l, l, l, l, l})
		}
	}
	return layouts
}

// checkTypes gives each type to the first operand, to the second, and to all; and F16 to masks.
func (s *sweep) checkTypes(call opcases.Case, types []Type, layouts [][ops.MaxOperands]int) {
	seen := map[string]bool{}
	for _, typ := range types {
		for _, mask := range []int{0b1, 0b10, 0b110, 0b1000, 0b1110, 0b11111} {
			if v, ok := s.typed(call, typ, mask); ok && !seen[fmt.Sprint(v.types)] {
				seen[fmt.Sprint(v.types)] = true
				s.check(v, layouts)
			}
		}
	}
}
