package api

import (
	"math"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/ag"
	"github.com/ggml/ggml/internal/test/testenv"
)

// blank is a square gonum matrix of any size that stores nothing.
type blank int

func (b blank) Dims() (rows, cols int)            { return int(b), int(b) }
func (blank) At(int, int) float64                 { return 0 }
func (b blank) T() mat.Matrix                     { return b }
func (blank) DoNonZero(func(_, _ int, _ float64)) {}

// sizedCalls returns, for each kind of public call that takes a size, one that needs memory for n elements or more.
func sizedCalls(t *testing.T, n int) map[string]func() error {
	static, unplaced, dynamic := pooledWorkbench(t), noAllocWorkbench(t), dynamicWorkbench(t)
	c, err := ag.New(ag.Backend(static.cpu))
	require.NoError(t, err)
	t.Cleanup(c.Free)
	leaf := func(w workbench) *ggml.Tensor { return w.NewTensor1D(ggml.TypeF32, n) }
	read := dynamic.readError
	everywhere := func(w workbench) *ggml.Tensor { return w.View2D(w.NewF32(1), 1, n, 0, 0) }
	allocate := func(with func(*ggml.Graph) error) error {
		w := noAllocWorkbench(t)
		defer w.Free()
		g, err := w.BuildForwardExpand(w.Repeat4D(w.NewF32(1), n, 1, 1, 1))
		if err != nil {
			return err
		}
		return with(g)
	}
	calls := map[string]func() error{
		"Init":        func() error { return errorOf(ggml.Init(max(n, 4*n))) },
		"InitAuto":    func() error { return errorOf(ggml.InitAuto([][]int{{n}}, 0, ggml.TypeF32)) },
		"extra MiB":   func() error { return errorOf(ggml.InitAuto(nil, n, ggml.TypeF32)) },
		"WithTempCtx": func() error { return ggml.WithTempCtx(max(n, 4*n), func(*ggml.Context) error { return nil }) },
		"pool":        func() error { return leaf(static).Err() },
		"dynamic":     func() error { return leaf(dynamic).Err() },
		"Place":       func() error { return leaf(unplaced).Place(unplaced.cpu) },
		"buffer": func() error {
			if err := leaf(unplaced).Err(); err != nil {
				return err
			}
			return errorOf(unplaced.BackendAllocCtxTensors(unplaced.cpu))
		},
		"Gallocr": func() error { return allocate(static.gallocr().AllocGraph) },
		"Sched":   func() error { return allocate(static.sched().AllocGraph) },

		"GetF32":           func() error { return read(everywhere(static)) },
		"Fill":             func() error { return everywhere(static).Fill(1) },
		"SetZero":          func() error { return everywhere(static).SetZero() },
		"CPUAdd":           func() error { return errorOf(everywhere(static).CPUAdd(everywhere(static))) },
		"Copy":             func() error { return leaf(unplaced).Copy(everywhere(static)) },
		"ToMatrix":         func() error { return errorOf(everywhere(static).ToMatrix(ggml.ColMajor)) },
		"TensorGetAndSync": func() error { return errorOf(static.cpu.TensorGetAndSync(everywhere(static), 0, max(n, 4*n))) },
		"FromMatrix":       func() error { return static.NewTensorFromMatrix(blank(n), ggml.RowMajor).Err() },

		"NewCOO":              func() error { return errorOf(static.NewCOO(n, n, nil, nil, nil)) },
		"NewCSR":              func() error { return errorOf(static.NewCSR(n, n, []int{0}, nil, nil)) },
		"NewSparseIdentity":   func() error { return errorOf(static.NewSparseIdentity(n)) },
		"NewSparseFromMatrix": func() error { return errorOf(static.NewSparseFromMatrix(blank(n))) },
		"NewSparseFromDense":  func() error { return errorOf(static.NewSparseFromDense(everywhere(static), 0)) },
		"Sparse.Transpose": func() error {
			s, err := dynamic.NewCOO(1, n, nil, nil, nil)
			if err != nil {
				return err
			}
			return s.Transpose().Err()
		},
		"OptDatasetInit": func() error { return errorOf(ggml.OptDatasetInit(ggml.TypeF32, ggml.TypeF32, 1, 1, n, 1)) },
		"QuantizeChunk":  func() error { return errorOf(ggml.QuantizeChunk(ggml.TypeF16, nil, n, 32)) },
		"DequantizeRow":  func() error { return errorOf(ggml.TypeF16.DequantizeRow(nil, n)) },

		"ag.UniformParam":       func() error { return c.UniformParam(1, n).Err() },
		"ag.Linear":             func() error { return c.Linear(n, n, ag.Relu).Parameters().Err() },
		"ag.Embedding":          func() error { return c.Embedding(n, 2).Parameters().Err() },
		"ag.BatchNorm":          func() error { return c.BatchNorm(n).Parameters().Err() },
		"ag.MultiheadAttention": func() error { return c.MultiheadAttention(n, 1).Parameters().Err() },
		"ag.LayerNorm":          func() error { return c.LayerNorm(n).Parameters().Err() },
		"ag.PositionEmbedding":  func() error { return c.PositionEmbedding(n, 2).Parameters().Err() },
		"ag.TransformerBlock":   func() error { return c.TransformerBlock(2, 1, n).Parameters().Err() },
		"ag.Conv2D":             func() error { return c.Conv2D(1, n, n, 1).Parameters().Err() },
		"ag.UpSampling1D":       func() error { return read(c.UpSampling1D(n).Forward(c.Noise(2))) },
		"ag.Noise":              func() error { return c.Noise(n).Err() },
		"Matmul":                func() error { return errorOf(ggml.Matmul(blank(n), blank(n))) },
		"ag.one-hot labels": func() error {
			return c.SoftmaxCrossEntropyLoss(c.GGML().Repeat4D(c.Tensor([]float32{1}), n, 1, 1, 1), c.Indices([]int{0})).Err()
		},
	}
	x := dynamic.NewF32(1)
	for name, op := range map[string]func() *ggml.Tensor{
		"Repeat4D":          func() *ggml.Tensor { return dynamic.Repeat4D(x, n, 1, 1, 1) },
		"Pad":               func() *ggml.Tensor { return dynamic.Pad(x, 0, n, 0, 0) },
		"Upscale":           func() *ggml.Tensor { return dynamic.Upscale(x, n, ggml.ScaleModeNearest) },
		"Arange":            func() *ggml.Tensor { return dynamic.Arange(0, float32(n), 1) },
		"TimestepEmbedding": func() *ggml.Tensor { return dynamic.TimestepEmbedding(x, n, 10) },
		"WinPart":           func() *ggml.Tensor { return dynamic.WinPart(x, n) },
		"ConvTranspose2DP0": func() *ggml.Tensor { return dynamic.ConvTranspose2DP0(x, dynamic.Concat(x, x, 0), n) },
		"Conv2D":            func() *ggml.Tensor { return dynamic.Conv2D(x, x, 1, 1, n, 0, 1, 1) },
	} {
		calls[name] = func() error { return read(op()) }
		calls[name+", unread"] = func() error { return read(dynamic.Sum(dynamic.Sqr(op()))) }
	}
	return calls
}

func TestHugeSizesAreRefusedAtOnce(t *testing.T) {
	if !testenv.Capped(t, 700<<20) {
		return
	}
	for _, n := range []int{220 << 20, 1<<31 - 2, 1 << 40, 1 << 62, math.MaxInt} {
		t.Run("", func(t *testing.T) {
			for name, call := range sizedCalls(t, n) {
				before := cpuTime(t)
				assert.Error(t, call(), "%s of %d", name, n)
				assert.Less(t, cpuTime(t)-before, time.Second, "%s of %d", name, n)
			}
		})
	}
}

// cpuTime is a clock that a busy machine does not move on.
func cpuTime(t *testing.T) time.Duration {
	t.Helper()
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func TestCopiesThatDoNotFitBesideTheirTensor(t *testing.T) {
	const n = 80 << 20
	if !testenv.Capped(t, 600<<20) {
		return
	}
	c, err := ggml.Init(4*n + 1<<20)
	require.NoError(t, err)
	defer c.Free()
	x := c.NewTensor1D(ggml.TypeF32, n)
	require.NoError(t, x.Err())
	require.ErrorIs(t, errorOf(x.GetF32()), ggml.ErrNoMemory)
	require.ErrorIs(t, errorOf(x.ToMatrix(ggml.RowMajor)), ggml.ErrNoMemory)
	require.ErrorIs(t, x.Fill(1), ggml.ErrNoMemory)
	c.Free()

	layers, err := ag.New()
	require.NoError(t, err)
	defer layers.Free()
	require.ErrorIs(t, layers.Linear(9000, 9000, ag.Relu).Parameters().Err(), ggml.ErrNoMemory)
	require.NoError(t, layers.Linear(900, 900, ag.Relu).Parameters().Err())
}

func TestSchedOfManyTensorsRunsOutOfMemory(t *testing.T) {
	if !testenv.Capped(t, 1<<30) {
		return
	}
	w := noAllocWorkbench(t)
	s, x := w.sched(), w.NewF32(1)
	short := w.Neg(x)
	for range 50_000 {
		x = w.SoftMax(x)
	}
	require.ErrorIs(t, s.AllocGraph(w.graph(x)), ggml.ErrNoMemory)
	require.NoError(t, s.GraphCompute(w.graph(short)))
	assert.Equal(t, []float32{-1}, w.get(short))
}

func TestAGraphThatGrowsWithoutEndRunsOutOfMemory(t *testing.T) {
	if !testenv.Capped(t, 256<<20) {
		return
	}
	w := dynamicWorkbench(t)
	x := w.param(1)
	for x.Err() == nil {
		x = w.Neg(x)
	}
	require.ErrorIs(t, x.Err(), ggml.ErrNoMemory)
}
