package api

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/gputest"
)

func onEveryBLASBackend(t *testing.T, test func(*testing.T, *ggml.Backend)) {
	t.Run("CPU", func(t *testing.T) {
		b, err := ggml.BackendCPUInit(ggml.Threads(3))
		require.NoError(t, err)
		defer b.Free()
		test(t, b)
	})
	t.Run("CUDA", func(t *testing.T) {
		b, err := ggml.BackendCUDAInit(0)
		gputest.Require(t, err)
		defer b.Free()
		test(t, b)
	})
}

// blasOperand is an operand within a larger tensor, and a float64 model of both.
type blasOperand struct {
	ggml.Operand
	*mat.Dense // the operand's value
	owner      *ggml.Tensor
	before     []float32
	place      func(row, col int) int // in before
}

// blasTrial makes the operands of one call.
type blasTrial struct {
	*rapid.T
	c        *ggml.Context
	random   *rand.Rand
	operands []*blasOperand
}

func (t *blasTrial) size() int {
	return rapid.OneOf(rapid.IntRange(1, 4), rapid.IntRange(1, 70)).Draw(t.T, "size")
}

func (t *blasTrial) margin() int { return rapid.IntRange(0, 2).Draw(t.T, "margin") }

func (t *blasTrial) chance(what string) bool { return rapid.Bool().Draw(t.T, what) }

func (t *blasTrial) factor() float32 {
	return rapid.SampledFrom([]float32{1, 0, -0.75, 2.5}).Draw(t.T, "factor")
}

func (t *blasTrial) add(o *blasOperand, rows, cols int) *blasOperand {
	o.before = make([]float32, o.owner.Nelements())
	for i := range o.before {
		o.before[i] = t.random.Float32()*2 - 1
	}
	o.Dense = mat.NewDense(rows, cols, nil)
	o.Apply(func(row, col int, _ float64) float64 { return float64(o.before[o.place(row, col)]) }, o.Dense)
	t.operands = append(t.operands, o)
	return o
}

// matrix makes a span of a tensor, which may be a view with gaps between its columns.
func (t *blasTrial) matrix(rows, cols int, trans, gaps bool) *blasOperand {
	height, width, gap := rows, cols, 0
	if trans {
		height, width = cols, rows
	}
	if gaps {
		gap = t.margin()
	}
	left, right := t.margin(), t.margin()
	o := &blasOperand{owner: t.c.NewTensor2D(ggml.TypeF32, gap+height, left+width+right)}
	tensor := o.owner
	if gap > 0 {
		tensor = t.c.View2D(tensor, height, left+width+right, 4*(gap+height), 4*gap)
	}
	o.Operand = tensor
	if left+right > 0 {
		o.Operand = tensor.Span(left, left+width)
	}
	if trans {
		o.Operand = ggml.Trans(o.Operand)
	}
	o.place = func(row, col int) int {
		if trans {
			row, col = col, row
		}
		return gap + row + (left+col)*(gap+height)
	}
	return t.add(o, rows, cols)
}

func (t *blasTrial) input(rows, cols int) *blasOperand {
	return t.matrix(rows, cols, t.chance("transposed"), true)
}

// vector makes a span of a one-dimensional tensor, or of one row of a matrix.
func (t *blasTrial) vector(n int) *blasOperand {
	left, right, step := t.margin(), t.margin(), 1+t.margin()
	o := &blasOperand{place: func(i, _ int) int { return (left + i) * step }}
	o.owner = t.c.NewTensor1D(ggml.TypeF32, step*(left+n+right))
	tensor := o.owner
	if step > 1 {
		tensor = t.c.View2D(tensor, 1, left+n+right, 4*step, 0)
	}
	o.Operand = tensor.Span(left, left+n)
	return t.add(o, n, 1)
}

// ignoredIf fills the operand with NaN if its factor says that the routine must not read it.
func (o *blasOperand) ignoredIf(factor float32) *blasOperand {
	if factor == 0 {
		o.Apply(func(row, col int, v float64) float64 {
			o.before[o.place(row, col)] = float32(math.NaN())
			return v
		}, o.Dense)
	}
	return o
}

func (o *blasOperand) check(t *rapid.T) {
	got, err := o.owner.GetF32()
	require.NoError(t, err)
	rest := slices.Clone(o.before)
	o.Apply(func(row, col int, want float64) float64 {
		i := o.place(row, col)
		if !(math.Abs(want-float64(got[i])) < 1e-4) {
			t.Fatalf("element (%d,%d) is %v, not %v", row, col, got[i], want)
		}
		rest[i], got[i] = 0, 0
		return want
	}, o.Dense)
	require.Equal(t, rest, got, "elements outside the span")
}

func combine(alpha float32, a mat.Matrix, beta float32, b mat.Matrix) *mat.Dense {
	var x, y mat.Dense
	x.Scale(float64(alpha), a)
	y.Scale(float64(beta), b)
	x.Add(&x, &y)
	return &x
}

func times(a, b mat.Matrix) *mat.Dense {
	var product mat.Dense
	product.Mul(a, b)
	return &product
}

func either[F any](async bool, waiting, queued F) F {
	if async {
		return queued
	}
	return waiting
}

// Each routine makes its operands, updates their models, and returns the call.
var blasRoutines = map[string]func(t *blasTrial, b *ggml.Backend, async bool) func() error{
	"Sgemm": func(t *blasTrial, b *ggml.Backend, async bool) func() error {
		m, n, k, alpha, beta := t.size(), t.size(), t.size(), t.factor(), t.factor()
		a, x, out := t.input(m, k), t.input(k, n), t.matrix(m, n, false, true).ignoredIf(beta)
		out.Dense = combine(alpha, times(a.Dense, x.Dense), beta, out.Dense)
		return func() error {
			return either(async, b.Sgemm, b.SgemmAsync)(alpha, a.Operand, x.Operand, beta, out.Operand)
		}
	},
	"Sgemv": func(t *blasTrial, b *ggml.Backend, async bool) func() error {
		m, n, alpha, beta := t.size(), t.size(), t.factor(), t.factor()
		a, x, y := t.input(m, n), t.vector(n), t.vector(m).ignoredIf(beta)
		y.Dense = combine(alpha, times(a.Dense, x.Dense), beta, y.Dense)
		return func() error {
			return either(async, b.Sgemv, b.SgemvAsync)(alpha, a.Operand, x.Operand, beta, y.Operand)
		}
	},
	"Sger": func(t *blasTrial, b *ggml.Backend, async bool) func() error {
		m, n, alpha := t.size(), t.size(), t.factor()
		x, y, a := t.vector(m), t.vector(n), t.matrix(m, n, false, true)
		a.Dense = combine(alpha, times(x.Dense, y.T()), 1, a.Dense)
		return func() error { return either(async, b.Sger, b.SgerAsync)(alpha, x.Operand, y.Operand, a.Operand) }
	},
	"Sswap": func(t *blasTrial, b *ggml.Backend, async bool) func() error {
		n := t.size()
		x, y := t.vector(n), t.vector(n)
		x.Dense, y.Dense = y.Dense, x.Dense
		return func() error { return either(async, b.Sswap, b.SswapAsync)(x.Operand, y.Operand) }
	},
	"Sscal": func(t *blasTrial, b *ggml.Backend, async bool) func() error {
		alpha, x := t.factor(), t.vector(t.size())
		if t.chance("matrix") {
			x = t.matrix(t.size(), 1+t.size(), false, false)
		}
		x.Scale(float64(alpha), x.Dense)
		return func() error { return either(async, b.Sscal, b.SscalAsync)(alpha, x.Operand) }
	},
	"Sgeam": func(t *blasTrial, b *ggml.Backend, async bool) func() error {
		m, n, alpha, beta := t.size(), t.size(), t.factor(), t.factor()
		a, x, out := t.input(m, n), t.input(m, n), t.matrix(m, n, false, true).ignoredIf(0)
		out.Dense = combine(alpha, a.Dense, beta, x.Dense)
		return func() error {
			return either(async, b.Sgeam, b.SgeamAsync)(alpha, a.Operand, beta, x.Operand, out.Operand)
		}
	},
	"Sdgmm": func(t *blasTrial, b *ggml.Backend, async bool) func() error {
		m, n, right := t.size(), t.size(), t.chance("right")
		a, x, out := t.matrix(m, n, false, true), t.vector(either(right, m, n)), t.matrix(m, n, false, true).ignoredIf(0)
		diagonal := mat.NewDiagDense(either(right, m, n), mat.Col(nil, 0, x.Dense))
		if right {
			out.Dense = times(a.Dense, diagonal)
		} else {
			out.Dense = times(diagonal, a.Dense)
		}
		side := either(right, ggml.SideLeft, ggml.SideRight)
		return func() error { return either(async, b.Sdgmm, b.SdgmmAsync)(side, a.Operand, x.Operand, out.Operand) }
	},
}

func TestBLASMatchesFloat64(t *testing.T) {
	onEveryBLASBackend(t, func(t *testing.T, b *ggml.Backend) {
		for name, routine := range blasRoutines {
			t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
				c, err := ggml.Init(1<<16, ggml.NoAlloc())
				require.NoError(t, err)
				defer c.Free()
				trial := &blasTrial{T: t, c: c, random: rand.New(rand.NewPCG(1, 2))}
				call := routine(trial, b, trial.chance("async"))

				buffer, err := c.BackendAllocCtxTensors(b)
				require.NoError(t, err)
				defer buffer.Free()
				for _, o := range trial.operands {
					require.NoError(t, o.owner.SetF32(o.before))
				}
				require.NoError(t, call())
				for _, o := range trial.operands {
					o.check(t)
				}
				require.NoError(t, b.Synchronize())
			}))
		}
	})
}

// numberedOn returns F32 matrices on b that each hold 1, 2, 3, ... and the context that they are in.
func numberedOn(t *testing.T, b *ggml.Backend, shapes ...[2]int) (*ggml.Context, []*ggml.Tensor) {
	t.Helper()
	c, err := ggml.Init(1<<16, ggml.NoAlloc())
	require.NoError(t, err)
	t.Cleanup(c.Free)
	tensors := make([]*ggml.Tensor, len(shapes))
	for i, shape := range shapes {
		tensors[i] = c.NewTensor2D(ggml.TypeF32, shape[0], shape[1])
	}
	buffer, err := c.BackendAllocCtxTensors(b)
	require.NoError(t, err)
	t.Cleanup(buffer.Free)
	for _, tensor := range tensors {
		require.NoError(t, tensor.SetF32(oneTo(tensor.Nelements())))
	}
	return c, tensors
}

func oneTo(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i + 1)
	}
	return values
}

func assertHolds(t *testing.T, want []float32, tensor *ggml.Tensor) {
	t.Helper()
	got, err := tensor.GetF32()
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestBLASRefusesBeforeWriting(t *testing.T) {
	onEveryBLASBackend(t, func(t *testing.T, b *ggml.Backend) {
		c, all := numberedOn(t, b, [2]int{2, 3}, [2]int{3, 4}, [2]int{2, 4}, [2]int{4, 4}, [2]int{3, 1})
		a, x, out, square, v := all[0], all[1], all[2], all[3], all[4]
		half, unplaced := c.NewTensor2D(ggml.TypeF16, 2, 3), c.NewTensor2D(ggml.TypeF32, 2, 3)
		require.ErrorIs(t, b.Sgemm(1, unplaced, x, 0, out), ggml.ErrNoMemory)
		result := c.Neg(a)
		buffer, err := c.BackendAllocCtxTensors(b)
		require.NoError(t, err)
		defer buffer.Free()

		for name, refusal := range map[string]struct{ got, want error }{
			"F16":                {b.Sgemm(1, half, x, 0, out), ggml.ErrType},
			"inner dimension":    {b.Sgemm(1, a, square, 0, out), ggml.ErrShape},
			"transposed input":   {b.Sgemm(1, ggml.Trans(a), x, 0, out), ggml.ErrShape},
			"output too narrow":  {b.Sgemm(1, a, x, 0, out.Span(0, 3)), ggml.ErrShape},
			"transposed output":  {b.Sgemm(1, ggml.Trans(x), ggml.Trans(a), 0, ggml.Trans(out)), ggml.ErrShape},
			"three dimensions":   {b.Sscal(2, c.Reshape3D(square, 2, 2, 4)), ggml.ErrShape},
			"span past the end":  {b.Sgemm(1, a, x.Span(1, 5), 0, out), ggml.ErrIndex},
			"negative span":      {b.Sscal(2, v.Span(-1, 2)), ggml.ErrIndex},
			"reversed span":      {b.Sscal(2, v.Span(2, 1)), ggml.ErrIndex},
			"matrix for vector":  {b.Sgemv(1, a, x, 0, out.Span(0, 1)), ggml.ErrShape},
			"vector lengths":     {b.Sger(1, v, v, a), ggml.ErrShape},
			"swap lengths":       {b.Sswap(v, a), ggml.ErrShape},
			"sum shapes":         {b.Sgeam(1, a, 1, x, out), ggml.ErrShape},
			"diagonal length":    {b.Sdgmm(ggml.SideLeft, a, v, out.Span(0, 3)), ggml.ErrShape},
			"unknown side":       {b.Sdgmm(7, a, v, out.Span(0, 3)), ggml.ErrUnsupported},
			"output is an input": {b.Sgemm(1, square, square, 0, square), ggml.ErrOverlap},
			"spans meet":         {b.Sswap(square.Span(0, 2), square.Span(1, 3)), ggml.ErrOverlap},
			"row meets column":   {b.Sswap(square.Span(1, 2), c.View2D(square, 1, 4, 16, 0)), ggml.ErrOverlap},
			"not computed":       {b.Sgemm(1, result, x, 0, out), ggml.ErrNotComputed},
			"nil operand":        {b.Sgemm(1, nil, x, 0, out), ggml.ErrFreed},
			"nil tensor":         {b.Sscal(1, ggml.Trans((*ggml.Tensor)(nil).Span(0, 1))), ggml.ErrFreed},
			"nil backend":        {(*ggml.Backend)(nil).Sscal(1, v), ggml.ErrFreed},
		} {
			assert.ErrorIs(t, refusal.got, refusal.want, name)
		}
		for _, tensor := range all {
			assertHolds(t, oneTo(tensor.Nelements()), tensor)
		}
	})
}

func TestBLASOnPartsOfOneMatrix(t *testing.T) {
	onEveryBLASBackend(t, func(t *testing.T, b *ggml.Backend) {
		c, all := numberedOn(t, b, [2]int{2, 3})
		m := all[0]
		require.NoError(t, b.Sswap(c.View2D(m, 1, 3, 8, 0), c.View2D(m, 1, 3, 8, 4)))
		assertHolds(t, []float32{2, 1, 4, 3, 6, 5}, m)
		require.NoError(t, b.Sgeam(1, m.Span(0, 1), -1, m.Span(2, 3), m.Span(1, 2)))
		assertHolds(t, []float32{2, 1, -4, -4, 6, 5}, m)
	})
}

func TestBLASWithEmptySpans(t *testing.T) {
	onEveryBLASBackend(t, func(t *testing.T, b *ggml.Backend) {
		_, all := numberedOn(t, b, [2]int{2, 3}, [2]int{2, 3}, [2]int{2, 2}, [2]int{2, 1})
		a, x, out, y := all[0], all[1], all[2], all[3]
		require.NoError(t, b.Sscal(0, out.Span(1, 1)))
		require.NoError(t, b.Sgemm(1, a.Span(3, 3), ggml.Trans(x.Span(0, 0)), 2, out))
		assertHolds(t, []float32{2, 4, 6, 8}, out)
		require.NoError(t, b.Sgemv(1, a.Span(1, 1), y.Span(0, 0), -1, y))
		assertHolds(t, []float32{-1, -2}, y)
	})
}

func TestBLASRefusesMixedDevices(t *testing.T) {
	gpu, err := ggml.BackendCUDAInit(0)
	gputest.Require(t, err)
	defer gpu.Free()
	cpu, err := ggml.BackendCPUInit()
	require.NoError(t, err)
	defer cpu.Free()
	_, here := numberedOn(t, cpu, [2]int{3, 1})
	_, there := numberedOn(t, gpu, [2]int{3, 1})
	for _, b := range []*ggml.Backend{cpu, gpu} {
		require.ErrorIs(t, b.Sswap(here[0], there[0]), ggml.ErrUnsupported)
	}
}
