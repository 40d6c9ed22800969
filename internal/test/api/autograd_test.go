package api

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/test/ref64"
)

// A gradCase is a function of some tensors, once as ops and once in float64.
type gradCase struct {
	name  string
	dims  gradDims
	ops   gradOps
	model gradModel

	positive, once bool
	half           bool // half precision takes part
	stepwise       bool // at extremes, differences of its model are no guide to its gradient
}

func (gc gradCase) onPositives() gradCase { gc.positive = true; return gc }
func (gc gradCase) firstOrder() gradCase  { gc.once = true; return gc }
func (gc gradCase) inSteps() gradCase     { gc.stepwise = true; return gc }
func (gc gradCase) rough() gradCase       { gc.half = true; return gc }

// gradBuilder keeps its leaves in a context apart, so that results can be left to an allocator.
type gradBuilder struct {
	*ggml.Context
	t         *testing.T
	leaves    *ggml.Context
	allocator bool
	ag        *ag.Context // of the context, for the cases that need one
}

func newGradBuilder(t *testing.T, allocator bool) *gradBuilder {
	t.Helper()
	b := &gradBuilder{t: t, allocator: allocator}
	for _, c := range []**ggml.Context{&b.Context, &b.leaves} {
		var err error
		*c, err = ggml.Init(1 << 22)
		require.NoError(t, err)
		t.Cleanup((*c).Free)
	}
	require.NoError(t, b.SetNoAlloc(allocator))
	return b
}

func newDynamicGradBuilder(t *testing.T) *gradBuilder {
	t.Helper()
	backend, err := ggml.BackendCPUInit()
	require.NoError(t, err)
	t.Cleanup(backend.Free)
	c, err := ggml.Init(0, ggml.Dynamic(backend))
	require.NoError(t, err)
	t.Cleanup(c.Free)
	return &gradBuilder{Context: c, t: t, leaves: c}
}

func (b *gradBuilder) floats(x ref64.T) *ggml.Tensor {
	leaf := b.leaves.NewTensor(ggml.TypeF32, 4, x.Ne[:])
	require.NoError(b.t, leaf.SetF32(x.Float32()))
	return leaf
}

func (b *gradBuilder) vector(values ...float64) *ggml.Tensor {
	return b.floats(ref64.T{Ne: ref64.Shape(len(values)), Data: values})
}

func (b *gradBuilder) ints(values []int32, dims ...int) *ggml.Tensor {
	leaf := b.leaves.NewTensor(ggml.TypeI32, len(dims), dims)
	require.NoError(b.t, leaf.SetI32(values))
	return leaf
}

func (b *gradBuilder) grad(loss *ggml.Tensor, wrt ...*ggml.Tensor) []*ggml.Tensor {
	b.t.Helper()
	grads, err := b.Grad(loss, wrt...)
	require.NoError(b.t, err)
	return grads
}

// values computes the tensors in one graph.
func (b *gradBuilder) values(tensors ...*ggml.Tensor) [][]float32 {
	b.t.Helper()
	if dynamic := b.leaves == b.Context; !dynamic {
		b.compute(tensors)
	}
	values := make([][]float32, len(tensors))
	for i, x := range tensors {
		var err error
		values[i], err = x.GetF32()
		require.NoError(b.t, err)
	}
	return values
}

func (b *gradBuilder) compute(tensors []*ggml.Tensor) {
	b.t.Helper()
	g, err := b.BuildForwardExpand(tensors...)
	require.NoError(b.t, err)
	if b.allocator {
		a, err := ggml.GallocrNew()
		require.NoError(b.t, err)
		b.t.Cleanup(a.Free)
		require.NoError(b.t, a.AllocGraph(g))
	}
	require.NoError(b.t, b.GraphCompute(g))
}

// spreadValues fills a shape with shuffled values in (-2, 2) that keep clear of
// each other and of the multiples of 1/4, where ops have their kinks.
func spreadValues(rng *rand.Rand, ne ref64.Index) ref64.T {
	x := ref64.New(ne, func(ref64.Index) float64 { return 0 })
	const slots = 16 * 64
	for k, slot := range rng.Perm(slots)[:len(x.Data)] {
		x.Data[k] = float64(slot/64)/4 - 2 + float64(slot%64+32)/512
	}
	return x
}

func assertCloseTo(t *testing.T, want ref64.T, got []float32, tolerance float64, what ...any) {
	t.Helper()
	require.Len(t, got, len(want.Data), what...)
	size := 1.0
	for _, v := range want.Data {
		size = max(size, math.Abs(v))
	}
	assert.InDeltaSlice(t, want.Data, got, tolerance*size, what...)
}

// check compares the value, the gradient of sum(f * weights), and that
// gradient's derivative along a direction, with differences of the model.
func (gc gradCase) check(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var x, direction []ref64.T
	for _, dims := range gc.dims {
		values := spreadValues(rng, ref64.Shape(dims...))
		if gc.positive {
			values = values.Map(math.Abs).Affine(1, 0.25)
		}
		x, direction = append(x, values), append(direction, spreadValues(rng, values.Ne))
	}
	y := gc.model(x).Clone()
	weights := spreadValues(rng, y.Ne)
	// The square makes the gradient that reaches the op depend on x, so that
	// the second derivative passes through every operand of the op's rule.
	loss := func(x []ref64.T) float64 {
		y := gc.model(x)
		return y.Mul(y).Affine(0.125, 0).Add(y).Mul(weights).Total()
	}
	slope := func() float64 {
		const step = 1e-4
		moved := func(by float64) (to []ref64.T) {
			for i := range x {
				to = append(to, x[i].Add(direction[i].Affine(by, 0)))
			}
			return to
		}
		return (loss(moved(step)) - loss(moved(-step))) / (2 * step)
	}
	want := []ref64.T{y}
	for i := range x {
		want = append(want, ref64.Gradient(func() float64 { return loss(x) }, x[i], 1e-5))
	}
	for i := 0; i < len(x) && !gc.once; i++ {
		want = append(want, ref64.Gradient(slope, x[i], 1e-4))
	}

	tolerance := 3e-5
	if gc.half {
		tolerance = 3e-3
	}
	for mode, b := range map[string]*gradBuilder{
		"pool": newGradBuilder(t, false), "allocator": newGradBuilder(t, true), "dynamic": newDynamicGradBuilder(t),
	} {
		var in []*ggml.Tensor
		for i, values := range x {
			in = append(in, b.floats(values))
			require.NoError(t, in[i].SetParam())
		}
		out := gc.ops(b, in)
		if b.allocator { // so that the gradient arrives strided
			out = b.Permute(b.Cont(b.Permute(out, 1, 2, 3, 0)), 3, 0, 1, 2)
		}
		out = b.Cont(out)
		grads := b.grad(b.Sum(b.Mul(b.Add(b.Scale(b.Sqr(out), 0.125), out), b.floats(weights))), in...)
		results := append([]*ggml.Tensor{out}, grads...)
		if !gc.once {
			along := b.vector(0)
			for i, g := range grads {
				along = b.Add(along, b.Sum(b.Mul(g, b.floats(direction[i]))))
			}
			results = append(results, b.grad(along, in...)...)
		}
		for i, got := range b.values(results...) {
			require.Equal(t, want[i].Ne, results[i].Shape(), "result %d", i)
			assertCloseTo(t, want[i], got, tolerance, "result %d, %s", i, mode)
		}
	}
}

func ruleGradCases() []gradCase {
	return slices.Concat(elementwiseGradCases(), gluGradCases(), rowGradCases(), productGradCases(),
		viewGradCases(), indexGradCases(), imageGradCases(), depthwiseGradCases(), rearrangingGradCases())
}

func TestGradRulesAgainstFloat64(t *testing.T) {
	for _, gc := range slices.Concat(ruleGradCases(), randomLayoutGradCases(40)) {
		t.Run(gc.name, gc.check)
	}
}

// GELU's forward pass goes through half precision, but its gradient does not.
func TestGradOfGeluIsSinglePrecision(t *testing.T) {
	b := newGradBuilder(t, false)
	values := spreadValues(rand.New(rand.NewPCG(3, 4)), ref64.Shape(6, 4))
	x := b.floats(values)
	got := b.values(b.grad(b.Sum(b.Gelu(b.Norm(x, 1e-5))), x)...)
	want := ref64.Gradient(func() float64 { return values.Norm(1e-5).Map(ref64.Gelu).Total() }, values, 1e-5)
	assertCloseTo(t, want, got[0], 1e-5)
}

func TestGradAtZeroAndFarOut(t *testing.T) {
	b := newGradBuilder(t, false)
	x := b.vector(-1e4, 0, 1e4)
	for name, op := range map[string]func(*ggml.Tensor) *ggml.Tensor{
		"Gelu": b.Gelu, "GeluErf": b.GeluErf, "GeluQuick": b.GeluQuick, "Silu": b.Silu, "Softplus": b.Softplus,
	} {
		assert.InDeltaSlice(t, []float32{0, 0.5, 1}, b.values(b.grad(b.Sum(op(x)), x)...)[0], 1e-6, name)
	}
	labels := b.vector(0, 0, 1)
	got := b.values(b.grad(b.CrossEntropyLoss(x, labels), x, labels)...)
	assert.Equal(t, [][]float32{{0, 0, 0}, {2e4, 1e4, 0}}, got)
}

func TestGradOfResultsAndUnusedTensors(t *testing.T) {
	b := newGradBuilder(t, true)
	x, unused := b.vector(1, 2), b.vector(5, 6, 7)
	h := b.Scale(x, 3)
	loss := b.Sum(b.Sqr(h))
	assert.Equal(t, [][]float32{{6, 12}, {18, 36}, {0, 0, 0}, {1}}, b.values(b.grad(loss, h, x, unused, loss)...))
}

func TestGradOfEmptyTensors(t *testing.T) {
	b := newGradBuilder(t, true)
	w, none := b.floats(spreadValues(rand.New(rand.NewPCG(1, 1)), ref64.Shape(2, 2))), b.floats(ref64.T{Ne: ref64.Shape(2, 3, 0)})
	loss := b.Add(b.Sum(b.GroupNorm(b.MulMat(w, none), 1, 1e-5)), b.Sum(w))
	assert.Equal(t, [][]float32{{1, 1, 1, 1}, {}}, b.values(b.grad(loss, w, none)...))
}

func TestGradientsDoNotShareMemory(t *testing.T) {
	b := newGradBuilder(t, false)
	x, y := b.vector(1, 2), b.vector(3, 4)
	grads := b.grad(b.Sum(b.Add(x, y)), x, y)
	assert.Equal(t, [][]float32{{2, 2}, {3, 3}}, b.values(b.ScaleInplace(grads[0], 2), b.ScaleInplace(grads[1], 3)))
}

func TestGradThroughHalfAndQuantizedWeights(t *testing.T) {
	values := spreadValues(rand.New(rand.NewPCG(5, 6)), ref64.Shape(32, 3))
	for _, typ := range []ggml.Type{ggml.TypeF16, ggml.TypeBF16, ggml.TypeQ8_0} {
		b := newGradBuilder(t, true)
		w, x := b.Cast(b.floats(values), typ), b.floats(values.Affine(0, 1))
		got := b.values(b.grad(b.Sum(b.MulMat(w, x)), x, w)...)
		assertCloseTo(t, ref64.New(values.Ne, values.Transpose().SumRows().Transpose().At), got[0], 1e-2, typ)
		assertCloseTo(t, values.Affine(0, 3), got[1], 0, typ)
	}
}

func TestGradOfDropoutUsesTheSameMask(t *testing.T) {
	b := newGradBuilder(t, true)
	x := b.floats(ref64.New(ref64.Shape(8, 8), func(ref64.Index) float64 { return 1 }))
	y := b.Dropout(x, b.ints([]int32{7}, 1), 0.5)
	got := b.values(y, b.grad(b.Sum(y), x)[0])
	assert.Equal(t, got[0], got[1])
	assert.Subset(t, got[1], []float32{0, 2})
}

// A rotation is linear, so element k of its gradient is the loss at the kth unit vector.
func TestGradOfEveryRope(t *testing.T) {
	rng := rand.New(rand.NewPCG(11, 12))
	ne := ref64.Shape(8, 1, 2)
	yarn := ggml.DefaultRopeParams()
	yarn.NCtxOrig, yarn.FreqScale, yarn.ExtFactor, yarn.AttnFactor = 64, 0.25, 1, 1.5
	for _, mode := range []ggml.RopeType{ggml.RopeTypeNorm, ggml.RopeTypeNeox, ggml.RopeTypeMrope, ggml.RopeTypeVision} {
		b := newGradBuilder(t, true)
		weights, factors := b.floats(spreadValues(rng, ne)), b.vector(1, 2, 3, 4)
		loss := func(x *ggml.Tensor) *ggml.Tensor {
			var y *ggml.Tensor
			if mode < ggml.RopeTypeMrope {
				y = b.RopeExt(x, b.ints([]int32{3, 9}, 2), factors, 6, mode, yarn)
			} else {
				y = b.RopeMulti(x, b.ints([]int32{3, 9, 1, 4, 7, 2, 5, 6}, 8), factors, 4, [4]int{1, 1, 0, 0}, mode, yarn)
			}
			return b.Sum(b.Mul(y, weights))
		}
		x := b.floats(spreadValues(rng, ne))
		got := b.values(b.grad(loss(x), x)...)[0]
		for k := range got {
			unit := ref64.New(ne, ref64.Scalar(0).At)
			unit.Data[k] = 1
			assert.InDelta(t, b.values(loss(b.floats(unit)))[0][0], got[k], 1e-5, "mode %v, element %d", mode, k)
		}
	}
}

func TestGradOfADeepChain(t *testing.T) {
	b := newGradBuilder(t, true)
	c, err := ggml.Init(1<<28, ggml.NoAlloc())
	require.NoError(t, err)
	defer c.Free()
	b.Context = c
	x := b.vector(1)
	y := x
	for range 20_000 {
		y = c.Add(y, x)
	}
	assert.Equal(t, [][]float32{{20_001}}, b.values(b.grad(y, x)...))
}

func TestGradInAStepThatUpdatesInPlace(t *testing.T) {
	b := newGradBuilder(t, false)
	v, w := b.vector(2), b.vector(5)
	require.NoError(t, w.SetParam())
	grads := b.grad(b.Mul(v, w), v, w)
	assert.Equal(t, [][]float32{{-3}, {3}}, b.values(b.SubInplace(v, grads[0]), b.SubInplace(w, grads[1])))
	assert.Equal(t, [][]float32{{3}}, b.values(b.grad(b.Mul(v, w), v)...), "a later loss of the updated leaves")
}

func TestGradRefusals(t *testing.T) {
	type T = ggml.Tensor
	for says, loss := range map[string]func(b *gradBuilder, x *T) *T{
		"Argmax gives integers": func(b *gradBuilder, x *T) *T {
			return b.GetRows(b.floats(ref64.New(ref64.Shape(1, 4), ref64.Scalar(1).At)), b.Argmax(x))
		},
		"max pooling": func(b *gradBuilder, x *T) *T {
			return b.grad(b.Sum(b.Sqr(b.Pool1D(x, ggml.OpPoolMax, 2, 2, 0))), x)[0]
		},
		"frequency factors": func(b *gradBuilder, x *T) *T {
			return b.RopeExt(b.vector(1, 2, 3, 4, 5, 6, 7, 8), b.ints([]int32{1}, 1), x, 8, ggml.RopeTypeNorm, ggml.DefaultRopeParams())
		},
		"SqrInplace needs a value that SqrInplace overwrites; use Sqr": func(b *gradBuilder, x *T) *T { return b.SqrInplace(b.Dup(x)) },
		"Exp needs a value that NegInplace overwrites; use Neg":        func(b *gradBuilder, x *T) *T { return b.NegInplace(b.Exp(x)) },
		"Sin needs a value that Cpy overwrites": func(b *gradBuilder, x *T) *T {
			y := b.Sin(x)
			b.Cpy(b.vector(9), b.View1D(x, 1, 4)) // the loss does not depend on it
			return y
		},
		"Add reads a tensor after ScaleInplace": func(b *gradBuilder, x *T) *T {
			h := b.Dup(x)
			return b.Add(b.ScaleInplace(h, 2), h)
		},
		"Neg reads a tensor after Cpy": func(b *gradBuilder, x *T) *T {
			cache := b.vector(0, 0, 0, 0, 0)
			b.Cpy(x, b.View1D(cache, 4, 0))
			return b.Neg(cache)
		},
	} {
		b := newGradBuilder(t, false)
		x := b.vector(1, 2, 3, 4)
		_, err := b.Grad(b.Sum(loss(b, x)), x)
		require.ErrorIs(t, err, ggml.ErrNoGradient, says)
		assert.ErrorContains(t, err, says)
		assert.ErrorContains(t, err, "autograd_test.go")
	}
}

func TestGradOfBadArguments(t *testing.T) {
	b := newGradBuilder(t, false)
	x := b.vector(1, 2)
	small, err := ggml.Init(512)
	require.NoError(t, err)
	defer small.Free()
	kind := func(_ []*ggml.Tensor, err error) error { return err }
	assert.ErrorIs(t, kind(b.Grad(x, x)), ggml.ErrShape)
	assert.ErrorIs(t, kind(b.Grad(b.Sum(b.Add(x, b.vector(1, 2, 3))), x)), ggml.ErrShape)
	assert.ErrorIs(t, kind(b.Grad(b.Sum(x), b.ints([]int32{1}, 1))), ggml.ErrType)
	assert.ErrorIs(t, kind(b.Grad(nil, x)), ggml.ErrFreed)
	assert.ErrorIs(t, kind(b.Grad(b.Sum(x), nil)), ggml.ErrFreed)
	assert.ErrorIs(t, kind((*ggml.Context)(nil).Grad(x, x)), ggml.ErrFreed)
	assert.ErrorIs(t, kind(small.Grad(b.Sum(b.Gelu(x)), x)), ggml.ErrNoMemory)
}
