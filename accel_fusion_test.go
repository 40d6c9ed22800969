package ggml

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml/internal/layerops"
	"github.com/ggml/ggml/internal/test/testenv"
)

// A tangle is a random graph in which most ops are elementwise. Its leaves are in the trial's context.
type tangle struct {
	*trial
	ops     *Context
	values  []*Tensor // all with as many elements
	scalars []*Tensor // the results whose parameters can change
}

// recent returns one of the values, and most often the last.
func (g *tangle) recent() *Tensor {
	return g.values[max(0, len(g.values)-1-g.size(6)+1)]
}

// like returns a leaf, a view of one or a value that can be repeated to the shape of a.
func (g *tangle) like(a *Tensor) *Tensor {
	ne := a.Shape()
	switch g.pick(0, 2) {
	case 0:
		return g.ops.Reshape4D(g.ops.contiguous(g.recent()), ne[0], ne[1], ne[2], ne[3])
	case 1:
		ne = g.part(ne)
	}
	b, _ := g.operand(TypeF32, ne)
	return b
}

// product returns a new product or convolution of the shape ne, or of one with as many elements.
func (g *tangle) product(ne [4]int) *Tensor {
	c, k := g.ops, 32*g.pick(1, 2)
	leaf := func(typ Type, ne ...int) *Tensor {
		return g.leaf(typ, [4]int(append(ne, 1, 1)[:4]), g.value)
	}
	switch columns := ne[1] * ne[2] * ne[3]; g.pick(0, 4) {
	case 0:
		return c.MulMat(leaf(TypeF32, k, ne[0]), leaf(TypeF32, k, ne[1], ne[2], ne[3]))
	case 1:
		return c.MulMat(leaf(TypeF16, k, ne[0]), leaf(TypeF32, k, columns))
	case 2:
		return c.MulMat(c.Cast(g.leaf(TypeF32, [4]int{k, ne[0], 1, 1}, g.random.Float32), TypeQ8_0), g.leaf(TypeF32, [4]int{k, columns, 1, 1}, g.random.Float32))
	case 3:
		return c.OutProd(leaf(TypeF32, ne[0], 5), leaf(TypeF32, columns, 5))
	default:
		return c.Conv2DDirect(leaf(TypeF32, 3, 3, 2, ne[2]), leaf(TypeF32, ne[0], ne[1], 2, ne[3]), 1, 1, 1, 1, 1, 1)
	}
}

func (g *tangle) grow() *Tensor {
	c := g.ops
	a := c.contiguous(g.recent())
	ne := a.Shape()
	switch choice := g.pick(0, 23); {
	case choice < 7:
		unary := []func(*Tensor) *Tensor{c.Relu, c.Tanh, c.Sigmoid, c.Neg, c.Sqr, c.Gelu, c.Abs, c.Sin, c.Hardswish, c.Dup, c.SoftMax}
		return unary[g.pick(0, len(unary)-1)](a)
	case choice < 15:
		return []func(a, b *Tensor) *Tensor{c.Add, c.Add, c.Sub, c.Mul, c.Div}[g.pick(0, 4)](a, g.like(a))
	case choice < 17:
		g.scalars = append(g.scalars, []func(*Tensor, float32, float32) *Tensor{c.ScaleBias, c.Clamp}[g.pick(0, 1)](a, -0.5, float32(g.pick(0, 1))))
		return g.scalars[len(g.scalars)-1]
	case choice == 17:
		return c.GegluSplit(a, c.Repeat(c.Cont(g.like(a)), a))
	case choice == 18:
		return c.Reshape4D(a, ne[1], ne[3], ne[0], ne[2])
	case choice == 19:
		order := g.random.Perm(4)
		return c.Cont4D(c.Permute(a, order[0], order[1], order[2], order[3]), ne[0], ne[2], ne[1], ne[3])
	case choice == 20 && g.coin() && a.Nb()[0] == TypeF32.Size(): // not a transposed column, which it refuses
		return c.AddInplace(a, g.like(a))
	case choice == 20:
		rows := c.Argsort(c.View1D(c.Cont(c.Sqr(a)), ne[1]*ne[2]*ne[3], 0), SortOrderAsc)
		unbounded := c.Cast(c.Abs(c.Neg(c.Cast(rows, TypeF32))), TypeI32) // so that they are checked in the middle of the run
		return c.GetRows(c.Reshape2D(a, ne[0], ne[1]*ne[2]*ne[3]), unbounded)
	default:
		return g.product(ne)
	}
}

// computeTangle builds the graph of a seed, has an allocator give it memory or leaves
// that to the pool, and returns its results: as built, and with some parameters changed.
func computeTangle(t *rapid.T, seed uint64, b *Backend, allocate func(*Graph) error) (results []grid, steps int) {
	leaves, err := Init(64 << 20)
	require.NoError(t, err)
	defer leaves.Free()
	c, err := Init(64 << 20)
	require.NoError(t, err)
	defer c.Free()
	require.NoError(t, c.SetNoAlloc(allocate != nil))

	g := &tangle{trial: &trial{Context: leaves, t: t, random: rand.New(rand.NewPCG(seed, 0)), inputs: map[*Tensor][]byte{}, spread: 2}, ops: c}
	g.specials = g.pick(0, 3) == 0
	first, _ := g.operand(TypeF32, [4]int{g.size(300), g.size(8), g.size(3), g.size(2)})
	g.values = []*Tensor{first}
	var outputs []*Tensor
	for i := g.size(40); i > 0; i-- {
		g.values = append(g.values, g.grow())
		if i == 1 || g.pick(0, 7) == 0 {
			outputs = append(outputs, g.values[len(g.values)-1])
		}
	}
	graph, err := c.BuildForwardExpand(outputs...)
	require.NoError(t, err)
	if allocate != nil {
		require.NoError(t, allocate(graph))
	}
	for range 2 {
		require.NoError(t, graph.locked(func() error { return graph.bind(b.memory) }))
		graph.program.Heavy = true
		require.NoError(t, b.GraphCompute(graph))
		for _, out := range outputs {
			results = append(results, g.read(out))
		}
		for _, s := range g.scalars {
			require.NoError(t, s.SetOpParamsF32(1, float32(g.pick(0, 2))))
		}
	}
	return results, graph.program.Len()
}

// A pool keeps every result, so nothing in it is fused.
func TestFusedGraphsGiveTheBitsOfUnfusedOnes(t *testing.T) {
	backends := acceleratedBackends(t)
	plain, err := BackendCPUInit(Accelerator(AccelOff))
	require.NoError(t, err)
	defer plain.Free()
	backends["plain"] = plain
	allocator, err := GallocrNew()
	require.NoError(t, err)
	defer allocator.Free()

	removed := map[string]int{}
	testenv.FixSeed(t)
	rapid.Check(t, func(t *rapid.T) {
		seed, threads := rapid.Uint64().Draw(t, "seed"), rapid.IntRange(1, 3).Draw(t, "threads")
		for name, b := range backends {
			require.NoError(t, b.CPUSetNThreads(threads))
			want, all := computeTangle(t, seed, b, nil)
			got, fewer := computeTangle(t, seed, b, allocator.AllocGraph)
			for i := range want {
				(&trial{t: t}).compare(got[i], want[i], 0, 0, fmt.Sprintf("%s, result %d", name, i))
			}
			removed[name] += all - fewer
		}
	})
	for name, b := range backends {
		assert.Equal(t, b.target.Chains, removed[name] > 0, "%s has %d steps fewer", name, removed[name])
	}
}

// A bias, residuals and an activation have loops of their own, which take many rows of a product at once.
func TestTheEndsOfLayers(t *testing.T) {
	backends := acceleratedBackends(t)
	allocator, err := GallocrNew()
	require.NoError(t, err)
	defer allocator.Free()

	testenv.FixSeed(t)
	rapid.Check(t, func(t *rapid.T) {
		leaves, err := Init(16 << 20)
		require.NoError(t, err)
		defer leaves.Free()
		c, err := Init(1<<20, NoAlloc())
		require.NoError(t, err)
		defer c.Free()
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		g := &tangle{trial: &trial{Context: leaves, t: t, random: random, inputs: map[*Tensor][]byte{}, spread: 2}, ops: c}

		product := g.product([4]int{g.pick(40, 400), g.size(8), g.size(4), g.size(2)})
		y, addends := product, make([]grid, g.pick(0, 3))
		for i := range addends {
			ne := product.Shape()
			for d := range ne {
				ne[d] = []int{1, ne[d]}[g.pick(0, 1)]
			}
			var addend *Tensor
			addend, addends[i] = g.operand(TypeF32, ne)
			y = c.Add(y, addend)
		}
		activations := []struct {
			result *Tensor
			of     func(float64) float64
		}{
			{y, func(x float64) float64 { return x }},
			{c.Relu(y), func(x float64) float64 { return max(x, 0) }},
			{c.LeakyRelu(y, 0.25, false), func(x float64) float64 { return max(x, x/4) }},
			{c.Clamp(y, -1, 2), func(x float64) float64 { return min(max(x, -1), 2) }},
			{c.Hardswish(y), func(x float64) float64 { return x * min(max(x/6+0.5, 0), 1) }},
			{c.Silu(y), func(x float64) float64 { return x / (1 + math.Exp(-x)) }},
		}
		activation := activations[g.pick(0, len(activations)-1)]
		compute := func(b *Backend, result *Tensor) grid {
			graph, err := c.BuildForwardExpand(result)
			require.NoError(t, err)
			require.NoError(t, allocator.AllocGraph(graph))
			graph.program.Heavy = true
			require.NoError(t, errors.Join(b.CPUSetNThreads(g.pick(1, 3)), b.GraphCompute(graph)))
			return g.read(result)
		}
		for name, b := range backends {
			want := compute(b, product)
			for _, addend := range addends {
				want = want.zip(addend, func(x, y float64) float64 { return x + y })
			}
			g.compare(compute(b, activation.result), want.apply(activation.of), 1e-5, 1, name)
		}
	})
}

// So large a result is stored past the caches, wherever a row of it begins a line.
func TestALargeChain(t *testing.T) {
	const width, rows = 1003, 3200
	x, row := make([]float32, width*rows), make([]float32, width)
	for i := range x {
		x[i], row[i%width] = float32(i%4099), float32(i%width)
	}
	c, err := Init(1<<20, NoAlloc())
	require.NoError(t, err)
	defer c.Free()
	a, b := c.NewTensor2D(TypeF32, width, rows), c.NewTensor1D(TypeF32, width)
	y := c.Relu(c.Sub(a, b))
	g, err := c.BuildForwardExpand(y)
	require.NoError(t, err)
	allocator, err := GallocrNew()
	require.NoError(t, err)
	defer allocator.Free()
	require.NoError(t, errors.Join(allocator.AllocGraph(g), a.SetF32(x), b.SetF32(row)))
	for i := range x {
		x[i] = max(0, x[i]-row[i%width])
	}
	for name, backend := range acceleratedBackends(t) {
		if backend.target.Chains {
			require.NoError(t, errors.Join(y.SetZero(), backend.GraphCompute(g)))
			require.NoError(t, y.BorrowF32(func(got []float32) { assert.True(t, slices.Equal(x, got), name) }))
		}
	}
}

// fusingBackend returns the default CPU backend, or skips the test if it runs no fused steps.
func fusingBackend(t *testing.T) *Backend {
	b, err := BackendCPUInit()
	require.NoError(t, err)
	t.Cleanup(b.Free)
	if !b.target.Chains {
		t.Skip("nothing is fused on this processor")
	}
	return b
}

func TestWhatIsFused(t *testing.T) {
	b := fusingBackend(t)
	for name, tc := range map[string]struct {
		build func(c *Context, x, row *Tensor) *Tensor
		steps int // other than those of x and row
	}{
		"a chain":           {func(c *Context, x, row *Tensor) *Tensor { return c.Tanh(c.Scale(c.Sqr(c.Add(c.Mul(x, row), x)), 2)) }, 1},
		"a diamond":         {func(c *Context, x, row *Tensor) *Tensor { y := c.Add(x, row); return c.Mul(y, c.Sigmoid(y)) }, 1},
		"through a reshape": {func(c *Context, x, row *Tensor) *Tensor { return c.Relu(c.Reshape1D(c.Add(x, row), 64)) }, 1},
		"a residual layer":  {func(c *Context, x, row *Tensor) *Tensor { return c.Add(c.Relu(c.Add(c.MulMat(x, x), row)), x) }, 1},
		"a bias alone":      {func(c *Context, x, row *Tensor) *Tensor { return c.Add(c.MulMat(x, x), row) }, 1},
		"a value read twice": {func(c *Context, x, row *Tensor) *Tensor {
			y := c.Add(x, row)
			return c.Mul(c.SoftMax(y), c.Tanh(y))
		}, 3},
		"a marked value": {func(c *Context, x, row *Tensor) *Tensor {
			y := c.Add(c.MulMat(x, x), row)
			require.NoError(t, y.SetOutput())
			return c.Relu(y)
		}, 2},
		"across a write": {func(c *Context, x, row *Tensor) *Tensor {
			y := c.Sqr(x)
			return c.Add(y, c.AddInplace(x, row))
		}, 3},
	} {
		c, err := Init(1<<20, NoAlloc())
		require.NoError(t, err)
		g, err := c.BuildForwardExpand(tc.build(c, c.NewTensor2D(TypeF32, 8, 8), c.NewTensor1D(TypeF32, 8)))
		require.NoError(t, err)
		s, err := BackendSchedNew([]*Backend{b})
		require.NoError(t, err)
		require.NoError(t, s.GraphCompute(g))
		assert.Equal(t, tc.steps, g.program.Len()-2, name)
		s.Free()
		c.Free()
	}
}

func TestMarkingAFusedValueMakesItReadable(t *testing.T) {
	s, err := BackendSchedNew([]*Backend{fusingBackend(t)})
	require.NoError(t, err)
	defer s.Free()
	c, err := Init(1<<20, NoAlloc())
	require.NoError(t, err)
	defer c.Free()
	inner := c.Sqr(c.NewF32(3))
	g, err := c.BuildForwardExpand(c.Neg(inner))
	require.NoError(t, err)
	require.NoError(t, s.GraphCompute(g))
	_, err = inner.GetF32()
	require.ErrorIs(t, err, ErrStale)
	assert.NotNil(t, s.GetTensorBackend(inner))

	require.NoError(t, inner.SetOutput())
	require.NoError(t, s.GraphCompute(g))
	got, err := inner.GetF32()
	require.NoError(t, err)
	assert.Equal(t, []float32{9}, got)
}

func TestADynamicContextFusesOnlyHiddenValues(t *testing.T) {
	b := fusingBackend(t)
	steps := map[bool]int{}
	for _, hidden := range []bool{false, true} {
		c, err := Init(0, Dynamic(b))
		require.NoError(t, err)
		w := c.NewF32(3)
		require.NoError(t, w.SetParam())
		inner := c.Sqr(w)
		if hidden {
			layerops.Hide(inner)
		}
		loss := c.Scale(inner, 2)
		got, err := loss.GetF32()
		require.NoError(t, err)
		assert.Equal(t, []float32{18}, got)
		for _, p := range c.dyn.arenaOf(b.memory).plans {
			steps[hidden] = max(steps[hidden], p.Len())
		}

		_, err = loss.Backward()
		require.NoError(t, err)
		got, err = w.Grad().GetF32()
		require.NoError(t, err)
		assert.Equal(t, []float32{12}, got)
		c.Free()
	}
	assert.Equal(t, map[bool]int{false: 3, true: 2}, steps)
}
