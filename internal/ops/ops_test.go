package ops

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

func leaf(t capi.Type, dims ...int) *capi.Desc {
	ne := [4]int{1, 1, 1, 1}
	copy(ne[:], dims)
	d := (&capi.Desc{Type: t, Ne: ne}).Packed()
	return &d
}

func call(fn Fn, args Args, in ...*capi.Desc) *Call {
	c := &Call{Fn: fn, Args: args}
	copy(c.In[:], in)
	return c
}

func build(t testing.TB, c *Call) capi.Node {
	t.Helper()
	cont, err := Check(c)
	require.NoError(t, err)
	require.Zero(t, cont)
	r, err := Build(c)
	require.NoError(t, err)
	return r
}

func TestResultsSayWhatANodeReadsAndWrites(t *testing.T) {
	table, rows, ids := leaf(capi.F16, 8, 5), leaf(capi.F32, 8, 2), leaf(capi.I32, 2)

	r := build(t, call(FnSetRows, Args{}, table, rows, ids))
	assert.Equal(t, capi.Effect{Src: [5]int8{1, 2, 0, -1, -1}, ViewOf: 0, Writes: 1, IndexOf: 2, IndexLimit: 5}, r.Effect)
	assert.Equal(t, OpSetRows.Linked().Number, r.Desc.Op)

	r = build(t, call(FnCast, Args{Ints: Ints{int(capi.F32)}}, table))
	assert.Equal(t, capi.Effect{Src: [5]int8{0, capi.Self, -1, -1, -1}, ViewOf: -1, IndexOf: -1}, r.Effect)

	r = build(t, call(FnView4D, Args{Ints: Ints{2, 2, 1, 1, 32, 64, 64, 12}}, rows))
	assert.Equal(t, capi.Effect{Src: [5]int8{0, -1, -1, -1, -1}, Offset: 12, IndexOf: -1}, r.Effect)

	assert.Equal(t, 8, build(t, call(FnArgmax, Args{}, rows)).Bound)
}

func TestEveryOpIsKnownToTheLinkedLibrary(t *testing.T) {
	for op := range Op(len(opNames)) {
		assert.Equal(t, op.Name() == "", op.Linked().Symbol == "", "%s", op)
	}
}

func TestPermuteKeepsStridesPast32Bits(t *testing.T) {
	r := build(t, call(FnPermute, Args{Ints: Ints{2, 0, 1, 3}}, leaf(capi.F32, 1<<16, 1<<16, 2)))
	assert.Equal(t, [4]int{1 << 18, 1 << 34, 4, 1 << 35}, r.Desc.Nb)
}

func TestOverlappingOperands(t *testing.T) {
	v := leaf(capi.F32, 4)
	for offset, want := range map[int]uint8{0: 0b10, 12: 0b10, 16: 0} {
		c := call(FnAddInplace, Args{}, v, v)
		c.At = [MaxOperands]Place{{Block: 1}, {Block: 1, Offset: offset}}
		cont, err := Check(c)
		require.NoError(t, err)
		assert.Equal(t, want, cont, "offset %d", offset)
	}

	c := call(FnOptStepAdamW, Args{}, v, v, v, v, leaf(capi.F32, 7))
	c.At[2].Block, c.At[3].Block = 1, 1
	_, err := Check(c)
	assert.ErrorIs(t, err, fault.ErrOverlap)
}

// The two predicates on strides are compared with a walk over every element.
func TestStridePredicates(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := capi.Desc{Type: capi.F32, Nb: [4]int{4}}
		for i := range 4 {
			d.Ne[i] = rapid.IntRange(1, 3).Draw(t, "ne")
			if i > 0 {
				d.Nb[i] = 4 * rapid.IntRange(0, 30).Draw(t, "nb")
			}
		}
		offset, size := 4*rapid.IntRange(0, 5).Draw(t, "offset"), 4*rapid.IntRange(0, 100).Draw(t, "size")

		starts, end := map[int]bool{}, 0
		for n := range d.Len() {
			at := offset
			for i := range 4 {
				at, n = at+n%d.Ne[i]*d.Nb[i], n/d.Ne[i]
			}
			starts[at], end = true, max(end, at+4)
		}
		assert.Equal(t, end <= size, within(&d, offset, size))
		assert.True(t, len(starts) == d.Len() || overlapsItself(&d))
	})
}

func TestCheckAndBuildDoNotAllocate(t *testing.T) {
	a, b := leaf(capi.F32, 8, 4), leaf(capi.F32, 8, 2)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		c := Call{Fn: FnMulMat, In: [MaxOperands]*capi.Desc{a, b}}
		_, checkErr := Check(&c)
		if _, err := Build(&c); err != nil || checkErr != nil {
			t.Error(checkErr, err)
		}
	}))
}

func BenchmarkCheckAndBuild(b *testing.B) {
	c := call(FnMulMat, Args{}, leaf(capi.F32, 8, 4), leaf(capi.F32, 8, 2))
	for b.Loop() {
		_, _ = Check(c)
		_, _ = Build(c)
	}
}
