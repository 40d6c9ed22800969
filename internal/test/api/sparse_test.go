package api

import (
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
)

// A sparseRig is one way to give a context's tensors memory and compute them.
type sparseRig struct {
	*ggml.Context
	t       require.TestingT
	way     string
	backend *ggml.Backend
}

var sparseWays = []string{"pool", "buffer", "gallocr", "sched", "dynamic"}

type cleanupT interface {
	require.TestingT
	Cleanup(func())
}

func newSparseRig(t cleanupT, way string, opts ...ggml.CPUOption) *sparseRig {
	backend, err := ggml.BackendCPUInit(opts...)
	require.NoError(t, err)
	t.Cleanup(backend.Free)
	kind := ggml.NoAlloc()
	switch way {
	case "pool":
		kind = nil
	case "dynamic":
		kind = ggml.Dynamic(backend)
	}
	c, err := ggml.Init(1<<20, kind)
	require.NoError(t, err)
	t.Cleanup(c.Free)
	return &sparseRig{c, t, way, backend}
}

func (r *sparseRig) input(m mat.Matrix) *ggml.Tensor {
	return r.NewTensorFromMatrix(m, ggml.RowMajor)
}

// compute returns the elements of each output.
func (r *sparseRig) compute(outputs ...*ggml.Tensor) (values [][]float32) {
	if r.way != "dynamic" {
		g, err := r.BuildForwardExpand(outputs...)
		require.NoError(r.t, err)
		run, free := r.allocate(g)
		defer free()
		require.NoError(r.t, run(g))
		require.NoError(r.t, run(g))
	}
	for _, out := range outputs {
		v, err := out.GetF32()
		require.NoError(r.t, err)
		values = append(values, v)
	}
	return values
}

func (r *sparseRig) allocate(g *ggml.Graph) (run func(*ggml.Graph) error, free func()) {
	switch r.way {
	case "buffer":
		buffer, err := r.BackendAllocCtxTensors(r.backend)
		require.NoError(r.t, err)
		return r.backend.GraphCompute, buffer.Free
	case "gallocr":
		allocator, err := ggml.GallocrNew()
		require.NoError(r.t, err)
		require.NoError(r.t, allocator.AllocGraph(g))
		return r.backend.GraphCompute, allocator.Free
	case "sched":
		sched, err := ggml.BackendSchedNew([]*ggml.Backend{r.backend})
		require.NoError(r.t, err)
		require.NoError(r.t, sched.AllocGraph(g))
		return sched.GraphCompute, sched.Free
	}
	return r.GraphCompute, func() {}
}

func (r *sparseRig) grad(loss *ggml.Tensor, wrt ...*ggml.Tensor) []*ggml.Tensor {
	gradients, err := r.Grad(loss, wrt...)
	require.NoError(r.t, err)
	return gradients
}

// example returns this matrix, with the columns of its first row out of order:
//
//	1 0 0 2
//	0 0 0 0
//	0 3 0 0
func (r *sparseRig) example() *ggml.Sparse {
	s, err := r.NewCSR(3, 4, []int{0, 2, 2, 3}, []int{3, 0, 1}, []float32{2, 1, 3})
	require.NoError(r.t, err)
	return s
}

var sparseExample = mat.NewDense(3, 4, []float64{1, 0, 0, 2, 0, 0, 0, 0, 0, 3, 0, 0})

func requireSparseEquals(t require.TestingT, want mat.Matrix, s *ggml.Sparse) {
	view, err := s.ToMatrix()
	require.NoError(t, err)
	require.True(t, mat.Equal(want, view), "got\n%v", mat.Formatted(view))
}

// A sparseDraw is a random matrix, with its columns in any order, and the same as a gonum matrix.
// Its values are small integers, so that every sum is exact.
type sparseDraw struct {
	rowPtr, rowIdx, colIdx []int
	values                 []float32
	dense                  *mat.Dense
}

func drawSparse(t *rapid.T) sparseDraw {
	rows, cols := rapid.IntRange(1, 6).Draw(t, "rows"), rapid.IntRange(1, 6).Draw(t, "cols")
	d := sparseDraw{rowPtr: []int{0}, dense: mat.NewDense(rows, cols, nil)}
	for r := range rows {
		for _, c := range rapid.SliceOfNDistinct(rapid.IntRange(0, cols-1), 0, cols, rapid.ID).Draw(t, "columns") {
			v := rapid.IntRange(-3, 3).Draw(t, "value")
			d.rowIdx, d.colIdx, d.values = append(d.rowIdx, r), append(d.colIdx, c), append(d.values, float32(v))
			d.dense.Set(r, c, float64(v))
		}
		d.rowPtr = append(d.rowPtr, len(d.colIdx))
	}
	return d
}

func (d sparseDraw) in(r *sparseRig) *ggml.Sparse {
	rows, cols := d.dense.Dims()
	s, err := r.NewCSR(rows, cols, d.rowPtr, d.colIdx, d.values)
	require.NoError(r.t, err)
	return s
}

// sample returns the elements of m at the stored positions.
func (d sparseDraw) sample(m mat.Matrix) []float32 {
	out := make([]float32, len(d.values))
	for k := range out {
		out[k] = float32(m.At(d.rowIdx[k], d.colIdx[k]))
	}
	return out
}

func drawIntegers(t *rapid.T, rows, cols int) *mat.Dense {
	integer := rapid.Map(rapid.IntRange(-3, 3), func(i int) float64 { return float64(i) })
	return mat.NewDense(rows, cols, rapid.SliceOfN(integer, rows*cols, rows*cols).Draw(t, "elements"))
}

func gonumProduct(a, b mat.Matrix) *mat.Dense {
	var out mat.Dense
	out.Mul(a, b)
	return &out
}

func gonumElements(m mat.Matrix) (out []float32) {
	for _, v := range mat.DenseCopyOf(m).RawMatrix().Data {
		out = append(out, float32(v))
	}
	return out
}

// forSparseDraws calls check with random matrices, in every way of computing.
func forSparseDraws(t *testing.T, check func(t *rapid.T, r *sparseRig, d sparseDraw)) {
	for _, way := range sparseWays {
		t.Run(way, rapid.MakeCheck(func(t *rapid.T) {
			kernels := rapid.SampledFrom([]ggml.Accel{ggml.AccelAuto, ggml.AccelOff}).Draw(t, "kernels")
			check(t, newSparseRig(t, way, ggml.Accelerator(kernels)), drawSparse(t))
		}))
	}
}

func TestSpMMAndItsGradients(t *testing.T) {
	forSparseDraws(t, func(t *rapid.T, r *sparseRig, d sparseDraw) {
		rows, cols := d.dense.Dims()
		n := rapid.IntRange(1, 20).Draw(t, "features")
		x, g := drawIntegers(t, cols, n), drawIntegers(t, rows, n)
		s, xt := d.in(r), r.Transpose(r.input(x.T()))
		y := r.SpMM(s, xt)
		require.Equal(t, [][]float32{
			d.sample(gonumProduct(g, x.T())), gonumElements(gonumProduct(d.dense.T(), g)), gonumElements(gonumProduct(d.dense, x)),
		}, r.compute(append(r.grad(r.Sum(r.Mul(y, r.input(g))), s.Values(), xt), y)...))
	})
}

func TestSparseScaleTransposeAndToDensePassGradients(t *testing.T) {
	forSparseDraws(t, func(t *rapid.T, r *sparseRig, d sparseDraw) {
		rows, cols := d.dense.Dims()
		x, g, h := drawIntegers(t, rows, 3), drawIntegers(t, cols, 3), drawIntegers(t, rows, cols)
		s, xt := d.in(r), r.input(x)
		flipped := s.Scale(2).Transpose()
		y, back := r.SpMM(flipped, xt), flipped.Transpose().ToDense()
		loss := r.Add(r.Sum(r.Mul(y, r.input(g))), r.Sum(r.Mul(back, r.input(h))))

		var doubled, wantValues mat.Dense
		doubled.Scale(2, d.dense)
		wantValues.Add(gonumProduct(x, g.T()), h)
		wantValues.Scale(2, &wantValues)
		require.Equal(t, [][]float32{
			d.sample(&wantValues), gonumElements(gonumProduct(&doubled, g)), gonumElements(gonumProduct(doubled.T(), x)), gonumElements(&doubled),
		}, r.compute(append(r.grad(loss, s.Values(), xt), y, back)...))
	})
}

// With L = |SX|²/2 + |S|²/2, the gradients are SXXᵀ + S on the pattern, and SᵀSX. This
// differentiates their products with U, which has the pattern of S, and with W.
func TestSparseSecondDerivatives(t *testing.T) {
	forSparseDraws(t, func(t *rapid.T, r *sparseRig, d sparseDraw) {
		rows, cols := d.dense.Dims()
		x, w := drawIntegers(t, cols, 2), drawIntegers(t, cols, 2)
		direction, u := d, mat.NewDense(rows, cols, nil)
		direction.values = d.sample(drawIntegers(t, rows, cols))
		for k, v := range direction.values {
			u.Set(d.rowIdx[k], d.colIdx[k], float64(v))
		}
		s, xt := d.in(r), r.input(x)
		loss := r.Scale(r.Add(r.Sum(r.Sqr(r.SpMM(s, xt))), r.Sum(r.Sqr(s.ToDense()))), 0.5)
		first := r.grad(loss, s.Values(), xt)
		along := r.Add(r.Sum(r.Mul(first[0], direction.in(r).Values())), r.Sum(r.Mul(first[1], r.input(w))))

		var dy, wantValues, wantX mat.Dense
		y := gonumProduct(d.dense, x)
		dy.Add(gonumProduct(u, x), gonumProduct(d.dense, w))
		wantValues.Add(gonumProduct(&dy, x.T()), gonumProduct(y, w.T()))
		wantValues.Add(&wantValues, u)
		wantX.Add(gonumProduct(u.T(), y), gonumProduct(d.dense.T(), &dy))
		require.Equal(t, [][]float32{d.sample(&wantValues), gonumElements(&wantX)}, r.compute(r.grad(along, s.Values(), xt)...))
	})
}

func TestSparseWithValuesKeepsTheCallersOrder(t *testing.T) {
	for _, way := range sparseWays {
		r := newSparseRig(t, way)
		s := r.example()
		rowIdx, colIdx := s.COO()
		require.Equal(t, [][]int{{0, 0, 2}, {3, 0, 1}}, [][]int{rowIdx, colIdx})
		weights := r.input(mat.NewDense(3, 1, []float64{1, 2, 3}))
		y := r.SpMM(s.WithValues(r.Sqr(weights)), r.input(mat.NewDense(4, 1, []float64{1, 10, 100, 1000})))
		require.Equal(t, [][]float32{{2000, 4, 60}, {1004, 0, 90}}, r.compute(r.grad(r.Sum(y), weights)[0], y), way)
	}
}

func TestSparseConstructors(t *testing.T) {
	r := newSparseRig(t, "pool")
	must := func(s *ggml.Sparse, err error) *ggml.Sparse {
		require.NoError(t, err)
		return s
	}
	requireSparseEquals(t, sparseExample, r.example())
	requireSparseEquals(t, mat.NewDiagDense(3, []float64{1, 1, 1}), must(r.NewSparseIdentity(3)))

	summed := must(r.NewCOO(2, 2, []int{0, 0, 1}, []int{0, 0, 1}, []float32{2, 3, 1}))
	require.Equal(t, [][]float32{{5, 1}}, r.compute(summed.Values()))

	dense := r.NewTensorFromMatrix(mat.NewDense(2, 3, []float64{0.5, -2, 0, 1, 0, 3}), ggml.RowMajor)
	large := must(r.NewSparseFromDense(r.Transpose(dense), 1))
	require.Equal(t, "sparse 3 x 2, 2 stored", large.String())
	requireSparseEquals(t, mat.NewDense(3, 2, []float64{0, 0, -2, 0, 0, 3}), large)
}

func TestSparseSharesNoSliceWithTheCaller(t *testing.T) {
	for _, way := range sparseWays {
		r := newSparseRig(t, way)
		rowPtr, colIdx, values := []int{0, 1, 2}, []int{1, 0}, []float32{1, 2}
		s, err := r.NewCSR(2, 2, rowPtr, colIdx, values)
		require.NoError(t, err)
		gotPtr, gotIdx := s.CSR()
		rowPtr[1], colIdx[0], values[0], gotPtr[1], gotIdx[0] = 99, 99, 99, 99, 99
		require.Equal(t, [][]float32{{0, 1, 2, 0}}, r.compute(s.ToDense()), way)
	}
}

func TestSparseWithoutRowsColumnsOrFeatures(t *testing.T) {
	for _, way := range sparseWays {
		for _, size := range [][3]int{{0, 0, 2}, {0, 3, 2}, {3, 0, 2}, {2, 2, 0}} {
			r := newSparseRig(t, way)
			rows, cols, n := size[0], size[1], size[2]
			s, err := r.NewCOO(rows, cols, nil, nil, nil)
			require.NoError(t, err)
			x := r.NewTensor2D(ggml.TypeF32, n, cols)
			y := r.SpMM(s.Transpose().Transpose(), x)
			require.Equal(t, [][]float32{{}, make([]float32, n*cols), make([]float32, n*rows)},
				r.compute(append(r.grad(r.Sum(y), s.Values(), x), y)...), "%s %v", way, size)
		}
	}
}

func TestSparseMisuse(t *testing.T) {
	r := newSparseRig(t, "pool")
	s := r.example()
	second := func(_ *ggml.Sparse, err error) error { return err }
	x := func(ne ...int) *ggml.Tensor { return r.NewTensor(ggml.TypeF32, len(ne), ne) }
	for i, c := range []struct{ got, want error }{
		{second(r.NewCSR(1, 2, []int{0, 1}, []int{2}, []float32{1})), ggml.ErrIndex},
		{second(r.NewCSR(1, 2, []int{0, 1}, []int{0}, nil)), ggml.ErrShape},
		{second(r.NewCOO(1, 1, []int{1}, []int{0}, []float32{1})), ggml.ErrIndex},
		{second(r.NewCOO(1, 1, []int{0}, nil, []float32{1})), ggml.ErrShape},
		{second(r.NewCOO(math.MaxInt, 1, nil, nil, nil)), ggml.ErrShape},
		{second(r.NewSparseIdentity(-1)), ggml.ErrShape},
		{second(r.NewSparseIdentity(1 << 20)), ggml.ErrNoMemory},
		{second(r.NewSparseFromDense(x(2, 2, 2), 0)), ggml.ErrShape},
		{second(r.NewSparseFromDense(x(2), float32(math.NaN()))), ggml.ErrShape},
		{second(r.NewSparseFromDense(r.Sqr(x(2)), 0)), ggml.ErrNotComputed},
		{second(r.NewSparseFromDense(nil, 0)), ggml.ErrFreed},
		{second((*ggml.Context)(nil).NewSparseIdentity(1)), ggml.ErrFreed},
		{r.SpMM(s, x(4, 3)).Err(), ggml.ErrShape},
		{r.SpMM(s, x(1, 2, 2)).Err(), ggml.ErrShape},
		{r.SpMM(s, r.NewTensor2D(ggml.TypeF16, 1, 4)).Err(), ggml.ErrType},
		{r.SpMM(s, nil).Err(), ggml.ErrFreed},
		{r.SpMM(s.WithValues(x(4)).Scale(2).Transpose(), x(1, 3)).Err(), ggml.ErrShape},
		{s.WithValues(nil).Err(), ggml.ErrFreed},
		{newSparseRig(t, "dynamic").SpMM(s, x(1, 4)).Err(), ggml.ErrUnsupported},
	} {
		assert.ErrorIs(t, c.got, c.want, "case %d", i)
		assert.ErrorContains(t, c.got, "sparse_test.go", "case %d", i)
	}
}

func TestSparseHandlesThatAreNilOrFreed(t *testing.T) {
	for _, way := range []string{"pool", "dynamic"} {
		r := newSparseRig(t, way)
		s := r.example()
		scaled, sibling := s.Scale(2), s.WithValues(s.Values())
		scaled.Free()
		sibling.Free()
		requireSparseEquals(t, sparseExample, s)

		derived := s.Transpose()
		s.Free()
		for _, dead := range []*ggml.Sparse{nil, {}, s, scaled, derived} {
			_, atErr := dead.At(0, 0)
			_, viewErr := dead.ToMatrix()
			for _, err := range []error{
				dead.Err(), atErr, viewErr, dead.Set(0, 0, 1), dead.Fill(1), dead.Sync(), dead.Place(r.backend), dead.ToDense().Err(),
				dead.Transpose().Err(), dead.Scale(1).Err(), r.SpMM(dead, r.NewTensor2D(ggml.TypeF32, 1, 4)).Err(),
			} {
				require.ErrorIs(t, err, ggml.ErrFreed)
			}
			rowIdx, _ := dead.COO()
			require.Len(t, rowIdx, dead.NNZ())
			require.Nil(t, dead.Device())
			dead.ZeroGrad()
			dead.Free()
		}
	}
}

// A kernel trusts the pattern, so nothing that a user can write to may hold it.
func TestSparsePatternIsOutOfReach(t *testing.T) {
	r := newSparseRig(t, "buffer")
	s, x := r.example(), r.NewTensor2D(ggml.TypeF32, 1, 4)
	outputs := r.grad(r.Sum(r.SpMM(s, x)), s.Values(), x)
	g, err := r.BuildForwardExpand(outputs...)
	require.NoError(t, err)
	buffer, err := r.BackendAllocCtxTensors(r.backend)
	require.NoError(t, err)
	defer buffer.Free()
	require.NoError(t, r.backend.GraphCompute(g))

	for u := r.GetFirstTensor(); u != nil; u = r.GetNextTensor(u) {
		require.Equal(t, ggml.TypeF32, u.Type())
	}
	require.NoError(t, buffer.Clear(0x7f))
	require.NoError(t, s.Fill(1))
	require.NoError(t, x.SetF32([]float32{1, 2, 3, 4}))
	require.NoError(t, r.backend.GraphCompute(g))
	got, err := outputs[0].GetF32()
	require.NoError(t, err)
	require.Equal(t, []float32{4, 1, 2}, got)
}

func TestSparseSharedBetweenGoroutines(t *testing.T) {
	s := newSparseRig(t, "pool").example()
	var group sync.WaitGroup
	results := make([][][]float32, 8)
	for i := range results {
		r := newSparseRig(t, "gallocr")
		group.Go(func() {
			x := r.input(mat.NewDense(4, 1, []float64{1, 2, 3, 4}))
			results[i] = r.compute(r.grad(r.Sum(r.Sqr(r.SpMM(s, x))), s.Values(), x)...)
		})
	}
	group.Wait()
	require.Equal(t, slices.Repeat([][][]float32{{{72, 18, 24}, {18, 36, 0, 36}}}, len(results)), results)
}

func TestSparseColumnsPastTwoToThe24AreExact(t *testing.T) {
	const edge = 1 << 24 // beyond which a float32 skips odd numbers
	r := newSparseRig(t, "dynamic")
	s, err := r.NewCSR(2, edge+4, []int{0, 2, 3}, []int{edge, edge + 1, edge + 3}, []float32{1, 10, 100})
	require.NoError(t, err)
	x := r.NewTensor2D(ggml.TypeF32, 1, edge+4)
	require.NoError(t, x.SetData([]float32{1, 2, 3, 4}, 4*edge))
	require.NoError(t, x.SetParam())
	require.NoError(t, s.Values().SetParam())
	y := r.SpMM(s, x)
	got := r.compute(append(r.grad(r.Sum(y), s.Values(), x), y)...)
	require.Equal(t, [][]float32{{1, 2, 4}, {0, 1, 10, 0, 100}, {21, 400}}, [][]float32{got[0], got[1][edge-1:], got[2]})
}

func TestSparseBackwardNeedsNoDenseMatrix(t *testing.T) {
	const n, features = 100_000, 4 // dense, it would take 37 GiB
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c, err := ggml.Init(32 << 20)
	require.NoError(t, err)
	defer c.Free()
	r := &sparseRig{Context: c, t: t, way: "pool"}
	s, err := r.NewSparseIdentity(n)
	require.NoError(t, err)
	x := r.NewTensor2D(ggml.TypeF32, features, n)
	require.NoError(t, x.Fill(3))
	got := r.compute(r.grad(r.Sum(r.SpMM(s, x)), s.Values(), x)...)
	runtime.ReadMemStats(&after)
	require.True(t, slices.Equal(slices.Repeat([]float32{3 * features}, n), got[0]))
	require.True(t, slices.Equal(slices.Repeat([]float32{1}, n*features), got[1]))
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32<<20))
}

func TestSparseTrainsInADynamicContext(t *testing.T) {
	r := newSparseRig(t, "dynamic")
	s := r.example()
	require.NoError(t, s.Values().SetParam())
	require.NoError(t, s.Place(r.backend))
	require.Equal(t, r.backend.GetDevice(), s.Device())
	x := r.input(mat.NewDiagDense(4, []float64{1, 1, 1, 1}))
	optimizer, err := ggml.NewSGD([]*ggml.Tensor{s.Values()}, ggml.LearningRate(0.25))
	require.NoError(t, err)
	for range 3 { // the gradient is twice the values, so each step halves them
		s.ZeroGrad()
		_, err := r.Sum(r.Sqr(r.SpMM(s, x))).Backward()
		require.NoError(t, err)
		require.NoError(t, optimizer.Step())
	}
	require.NoError(t, s.Sync())
	require.Equal(t, [][]float32{{0.25, 0.125, 0.375}}, r.compute(s.Values()))
}

func TestArrayTreatsDenseAndSparseAlike(t *testing.T) {
	for _, way := range []string{"pool", "dynamic"} {
		r := newSparseRig(t, way)
		half := r.NewTensor2D(ggml.TypeF16, 4, 3)
		require.NoError(t, half.SetMatrix(sparseExample, ggml.RowMajor))
		for _, a := range []ggml.Array{r.example(), half, r.Transpose(r.input(sparseExample.T()))} {
			at := func(v float32, err error) float32 {
				require.NoError(t, err)
				return v
			}
			for i, want := range gonumElements(sparseExample) {
				require.Equal(t, [2]float32{want, want}, [2]float32{at(a.AtFlat(i)), at(a.At(i/4, i%4))})
			}
			require.NoError(t, a.Fill(7))
			require.NoError(t, a.Set(0, 3, 8))
			require.NoError(t, a.SetFlat(9, 9))
			require.Equal(t, []float32{7, 8, 9}, []float32{at(a.At(0, 0)), at(a.AtFlat(3)), at(a.At(2, 1))})
			for _, err := range []error{a.Set(0, 4, 1), a.Set(3, 0, 1), a.Set(1, -1, 1), a.SetFlat(12, 1), a.SetFlat(-1, 1)} {
				require.ErrorIs(t, err, ggml.ErrIndex)
				require.NotErrorIs(t, err, ggml.ErrNotStored)
			}
		}
		s := r.example()
		require.ErrorIs(t, s.Set(1, 1, 5), ggml.ErrNotStored)
		requireSparseEquals(t, sparseExample, s)
	}
}

func TestGonumOrders(t *testing.T) {
	r := newSparseRig(t, "pool")
	m := mat.NewDense(2, 3, []float64{1, 2, 3, 4, 5, 6})
	for order, want := range map[ggml.Order]struct {
		shape    [4]int
		elements []float32
	}{
		ggml.RowMajor: {[4]int{3, 2, 1, 1}, []float32{1, 2, 3, 4, 5, 6}},
		ggml.ColMajor: {[4]int{2, 3, 1, 1}, []float32{1, 4, 2, 5, 3, 6}},
	} {
		x := r.NewTensorFromMatrix(m, order)
		require.Equal(t, want.shape, x.Shape())
		require.Equal(t, want.elements, r.compute(x)[0])
		back, err := x.ToMatrix(order)
		require.NoError(t, err)
		require.True(t, mat.Equal(m, back))
		require.ErrorIs(t, x.SetMatrix(m.T(), order), ggml.ErrShape)
		_, err = x.ToMatrix(0)
		require.ErrorIs(t, err, ggml.ErrShape)
	}
	require.ErrorIs(t, r.NewTensorFromMatrix(m, 0).Err(), ggml.ErrShape)
	require.ErrorIs(t, r.NewTensorFromMatrix((*mat.Dense)(nil), ggml.RowMajor).Err(), ggml.ErrFreed)
	require.ErrorIs(t, r.NewTensorFromMatrix(mat.NewVecDense(1, []float64{1e39}), ggml.RowMajor).Err(), ggml.ErrType)
}

func TestSparseFromAnyGonumMatrix(t *testing.T) {
	r := newSparseRig(t, "dynamic")
	view, err := r.example().ToMatrix()
	require.NoError(t, err)
	for _, m := range []mat.Matrix{
		sparseExample, sparseExample.T(), sparseExample.Slice(0, 3, 1, 4), view, view.T(),
		mat.NewSymDense(2, []float64{1, 2, 2, 0}), mat.NewTriDense(2, mat.Upper, []float64{1, 2, 9, 3}).TTri(),
		mat.NewSymBandDense(3, 1, []float64{1, 2, 3, 4, 5, 0}), mat.NewVecDense(2, []float64{0, 4}).T(),
	} {
		s, err := r.NewSparseFromMatrix(m)
		require.NoError(t, err)
		requireSparseEquals(t, m, s)
	}

	huge, err := r.NewSparseIdentity(1 << 18) // visiting every element would take minutes
	require.NoError(t, err)
	view, err = huge.ToMatrix()
	require.NoError(t, err)
	again, err := r.NewSparseFromMatrix(view.T())
	require.NoError(t, err)
	require.Equal(t, 1<<18, again.NNZ())
}
