package ggml

import (
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
)

// productShape draws the sides of a product, at most two of them past the kernels' block sizes, and its batches.
func (r *trial) productShape() (m, n, k int, batch, broadcast [2]int) {
	limits := []int{600, 300, 14}
	r.random.Shuffle(3, func(i, j int) { limits[i], limits[j] = limits[j], limits[i] })
	m, n, k = r.size(limits[0]), r.size(limits[1]), r.size(limits[2])
	if r.coin() {
		m, n, k = r.pick(8, 80), r.pick(8, 40), r.size(600)
	}
	batch = [2]int{r.size(2), r.size(2)}
	broadcast = [2]int{batch[0] * r.size(2), batch[1] * r.size(2)}
	r.spread, r.floor = 1, math.Sqrt(float64(k))
	return m, n, k, batch, broadcast
}

func TestAcceleratedMulMat(t *testing.T) {
	checkKernels(t, func(r *trial) {
		m, n, k, batch, all := r.productShape()
		a, x := r.operand(TypeF32, [4]int{k, m, batch[0], batch[1]})
		b, y := r.operand(TypeF32, [4]int{k, n, all[0], all[1]})
		r.expect(r.MulMat(a, b), newGrid([4]int{m, n, all[0], all[1]}, func(i [4]int) float64 {
			return floats.Dot(x.row([4]int{0, i[0], i[2] * batch[0] / all[0], i[3] * batch[1] / all[1]}), y.row(i))
		}))
	})
}

func TestAcceleratedOutProd(t *testing.T) {
	checkKernels(t, func(r *trial) {
		m, n, k, batch, all := r.productShape()
		a, x := r.operand(TypeF32, [4]int{m, k, batch[0], batch[1]})
		b, y := r.operand(TypeF32, [4]int{n, k, all[0], all[1]})
		want := zeroGrid([4]int{m, n, all[0], all[1]})
		y.each(func(i [4]int, v float64) {
			floats.AddScaled(want.row([4]int{0, i[0], i[2], i[3]}), v, x.row([4]int{0, i[1], i[2] * batch[0] / all[0], i[3] * batch[1] / all[1]}))
		})
		r.expect(r.OutProd(a, b), want)
	})
}

// squareProduct returns the graph of a product of two random matrices of the given side, and its result.
func squareProduct(t testing.TB, side int) (*Graph, *Tensor) {
	c, err := Init(1<<20 + 3*4*side*side)
	require.NoError(t, err)
	t.Cleanup(c.Free)
	random := rand.New(rand.NewPCG(1, 2))
	var operands [2]*Tensor
	for i := range operands {
		values := make([]float32, side*side)
		for j := range values {
			values[j] = float32(random.IntN(7) - 3) // so that every sum is exact
		}
		operands[i] = c.NewTensor2D(TypeF32, side, side)
		require.NoError(t, operands[i].SetF32(values))
	}
	product := c.MulMat(operands[0], operands[1])
	g, err := c.BuildForwardExpand(product)
	require.NoError(t, err)
	return g, product
}

func TestAcceleratedBackendsRunAtOnce(t *testing.T) {
	const side = 150
	plain, err := BackendCPUInit(Accelerator(AccelOff))
	require.NoError(t, err)
	defer plain.Free()
	g, product := squareProduct(t, side)
	require.NoError(t, plain.GraphCompute(g))
	want, err := product.GetF32()
	require.NoError(t, err)

	var group sync.WaitGroup
	for range 4 {
		for name, b := range acceleratedBackends(t) {
			g, product := squareProduct(t, side)
			group.Go(func() {
				for range 10 {
					assert.NoError(t, b.GraphCompute(g), name)
					got, err := product.GetF32()
					assert.NoError(t, err, name)
					assert.Equal(t, want, got, name)
				}
			})
		}
	}
	group.Wait()
}

func BenchmarkMulMat1024(b *testing.B) {
	const side = 1024
	for _, level := range []struct {
		name  string
		accel Accel
	}{{"off", AccelOff}, {"auto", AccelAuto}, {"portable", AccelPortable}, {"AVX2", AccelAVX2}} {
		b.Run("accelerator="+level.name, func(b *testing.B) {
			backend, err := BackendCPUInit(Accelerator(level.accel))
			if err != nil {
				b.Skip(err)
			}
			defer backend.Free()
			g, _ := squareProduct(b, side)
			for b.Loop() {
				require.NoError(b, backend.GraphCompute(g))
			}
			b.ReportMetric(2*side*side*side*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
		})
	}
}
