package accel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const untouched = float32(12345)

func randomFloats(rng *rand.Rand, n int) []float32 {
	v := make([]float32, n)
	for i := range v {
		v[i] = 2*rng.Float32() - 1
	}
	return v
}

// check computes node at every level and several thread counts. Each
// result must be near want, the same for any thread count, and within its bounds.
func check(t *testing.T, node standalone, want []float64, ne ...int) {
	t.Helper()
	for level := Portable; level <= Best(); level++ {
		var first []float32
		for _, threads := range []int{1, 2, 3, 16} {
			memory := slices.Repeat([]float32{untouched}, len(want)+32)
			got := memory[16 : 16+len(want)]
			for ith := range threads {
				node.compute(level, operandOf(got, ne...), ith, threads)
			}
			require.Equal(t, slices.Repeat([]float32{untouched}, 32), slices.Concat(memory[:16], memory[16+len(want):]))
			if threads > 1 {
				require.True(t, slices.Equal(first, got), "%v differs on %d threads", level, threads)
				continue
			}
			first = got
			for i, w := range want {
				if !(math.Abs(w-float64(got[i])) < 1e-4) {
					t.Fatalf("%v, shape %v: element %d is %g, want %g", level, ne, i, got[i], w)
				}
			}
		}
	}
}

type pattern struct {
	rows, cols            int
	rowPtr, colIdx, rowOf []int32
}

// randomPattern has empty rows, short rows and now and then a full one.
func randomPattern(rng *rand.Rand, rows, cols int) pattern {
	p := pattern{rows: rows, cols: cols, rowPtr: []int32{0}}
	for r := range rows {
		density := []float64{0, 0, 0.01, 0.1, 0.1, 1}[rng.IntN(6)]
		for c := range cols {
			if rng.Float64() < density {
				p.colIdx, p.rowOf = append(p.colIdx, int32(c)), append(p.rowOf, int32(r))
			}
		}
		p.rowPtr = append(p.rowPtr, int32(len(p.colIdx)))
	}
	return p
}

func forPatterns(f func(rng *rand.Rand, p pattern)) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, size := range [][2]int{{0, 0}, {3, 0}, {0, 3}, {1, 1}, {1, 90}, {2, 40}, {17, 23}, {9, 1100}} {
		f(rng, randomPattern(rng, size[0], size[1]))
	}
}

func randomOrder(rng *rand.Rand, n int) []int32 {
	order := make([]int32, n)
	for i, j := range rng.Perm(n) {
		order[i] = int32(j)
	}
	return order
}

var featureCounts = []int{0, 1, 3, 7, 16, 17, 40, 64, 75, 90, 110, 128, 150}

func TestSpMM(t *testing.T) {
	forPatterns(func(rng *rand.Rand, p pattern) {
		for _, n := range featureCounts {
			values, x := randomFloats(rng, len(p.colIdx)), randomFloats(rng, n*p.cols)
			order := randomOrder(rng, len(values))
			plain, ordered := make([]float64, n*p.rows), make([]float64, n*p.rows)
			for k, c := range p.colIdx {
				for f := range n {
					plain[int(p.rowOf[k])*n+f] += float64(values[k]) * float64(x[int(c)*n+f])
					ordered[int(p.rowOf[k])*n+f] += float64(values[order[k]]) * float64(x[int(c)*n+f])
				}
			}
			src := []operand{operandOf(values), operandOf(p.rowPtr), operandOf(p.colIdx), operandOf(x, n, p.cols), operandOf(order)}
			check(t, standalone{kind: kindSpMM, src: src[:4]}, plain, n, p.rows)
			check(t, standalone{kind: kindSpMM, src: src}, ordered, n, p.rows)
		}
	})
}

func TestSpMMSharesAHugeRow(t *testing.T) {
	const n, cols, threads = 64, 1000, 4
	rng := rand.New(rand.NewPCG(3, 4))
	colIdx := randomOrder(rng, cols)
	slices.Sort(colIdx)
	node := standalone{kind: kindSpMM, src: []operand{
		operandOf(randomFloats(rng, cols)), operandOf([]int32{0, cols}), operandOf(colIdx), operandOf(randomFloats(rng, n*cols), n, cols),
	}}
	for ith := range threads {
		got := slices.Repeat([]float32{untouched}, n)
		node.compute(Best(), operandOf(got, n, 1), ith, threads)
		require.Len(t, slices.DeleteFunc(got, func(v float32) bool { return v == untouched }), n/threads)
	}
}

func TestSDDMM(t *testing.T) {
	forPatterns(func(rng *rand.Rand, p pattern) {
		for _, n := range featureCounts {
			a, b := randomFloats(rng, n*p.rows), randomFloats(rng, n*p.cols)
			want := make([]float64, len(p.colIdx))
			for k, c := range p.colIdx {
				for f := range n {
					want[k] += float64(a[int(p.rowOf[k])*n+f]) * float64(b[int(c)*n+f])
				}
			}
			src := []operand{operandOf(p.rowPtr), operandOf(p.colIdx), operandOf(a, n, p.rows), operandOf(b, n, p.cols)}
			check(t, standalone{kind: kindSDDMM, src: src}, want)
		}
	})
}

func TestMovingValues(t *testing.T) {
	forPatterns(func(rng *rand.Rand, p pattern) {
		nnz := len(p.colIdx)
		values, dense, order := randomFloats(rng, nnz), randomFloats(rng, p.rows*p.cols), randomOrder(rng, nnz)
		gathered, sampled, scattered := make([]float64, nnz), make([]float64, nnz), make([]float64, len(dense))
		for k, c := range p.colIdx {
			at := int(p.rowOf[k])*p.cols + int(c)
			gathered[k], sampled[k], scattered[at] = float64(values[order[k]]), float64(dense[at]), float64(values[k])
		}
		rowPtr, colIdx := operandOf(p.rowPtr), operandOf(p.colIdx)
		check(t, standalone{kind: kindGather, src: []operand{operandOf(values), operandOf(order)}}, gathered)
		check(t, standalone{kind: kindCSRSample, src: []operand{operandOf(dense, p.cols, p.rows), rowPtr, colIdx}}, sampled)
		check(t, standalone{kind: kindCSRToDense, src: []operand{operandOf(values), rowPtr, colIdx}}, scattered, p.cols, p.rows)
	})
}

// mix32 is MurmurHash3's finaliser.
func mix32(h uint32) uint32 {
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13) * 0xc2b2ae35
	return h ^ h>>16
}

func TestDropout(t *testing.T) {
	x := randomFloats(rand.New(rand.NewPCG(5, 6)), 20_003)
	for seed, rate := range []float32{0, 0.1, 0.5, 0.9} {
		want, dropped := make([]float64, len(x)), 0
		for i := range x {
			if mix32(uint32(i)*0x9e3779b1+mix32(uint32(seed)))>>8 < uint32(rate*(1<<24)) {
				dropped++
				continue
			}
			want[i] = float64(x[i]) / float64(1-rate)
		}
		require.InDelta(t, rate, float64(dropped)/float64(len(x)), 0.01)
		check(t, standalone{kindDropout, []int32{int32(math.Float32bits(rate))}, []operand{operandOf(x), operandOf([]int32{int32(seed)})}}, want)
	}
}

func TestConvolutionGradients(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 8))
	for range 60 {
		var in, taps, out, stride, pad, dilation [2]int
		for i := range 2 {
			taps[i], stride[i], pad[i], dilation[i] = 1+rng.IntN(3), 1+rng.IntN(3), rng.IntN(4), 1+rng.IntN(2)
			reach := dilation[i]*(taps[i]-1) + 1
			in[i] = max(1, reach-2*pad[i]) + rng.IntN(6)
			out[i] = (in[i]+2*pad[i]-reach)/stride[i] + 1
		}
		ic, oc, batch := 1+rng.IntN(3), 1+rng.IntN(3), 1+rng.IntN(2)
		input, kernel := randomFloats(rng, in[0]*in[1]*ic*batch), randomFloats(rng, taps[0]*taps[1]*ic*oc)
		grad := randomFloats(rng, out[0]*out[1]*oc*batch)

		dInput, dKernel := make([]float64, len(input)), make([]float64, len(kernel))
		window := taps[0] * taps[1] * ic
		for g := range grad {
			plane := g / (out[0] * out[1])
			for w := range window {
				x := g%out[0]*stride[0] + w%taps[0]*dilation[0] - pad[0]
				y := g/out[0]%out[1]*stride[1] + w/taps[0]%taps[1]*dilation[1] - pad[1]
				if x >= 0 && x < in[0] && y >= 0 && y < in[1] {
					i, k := ((plane/oc*ic+w/(taps[0]*taps[1]))*in[1]+y)*in[0]+x, plane%oc*window+w
					dInput[i] += float64(grad[g]) * float64(kernel[k])
					dKernel[k] += float64(grad[g]) * float64(input[i])
				}
			}
		}

		var args []int32
		for _, v := range slices.Concat(stride[:], pad[:], dilation[:]) {
			args = append(args, int32(v))
		}
		inputShape, kernelShape := []int{in[0], in[1], ic, batch}, []int{taps[0], taps[1], ic, oc}
		gradOperand := operandOf(grad, out[0], out[1], oc, batch)
		check(t, standalone{kindConvBackInput, args, []operand{operandOf(kernel, kernelShape...), gradOperand}}, dInput, inputShape...)
		check(t, standalone{kindConvBackKernel, args, []operand{operandOf(input, inputShape...), gradOperand}}, dKernel, kernelShape...)
	}
}

// BenchmarkProducts times one thread on a random square matrix with ten entries a row.
func BenchmarkProducts(b *testing.B) {
	for _, size := range []struct{ rows, n int }{{2708, 7}, {2708, 16}, {100_000, 16}, {100_000, 64}} {
		rng := rand.New(rand.NewPCG(9, 10))
		rowPtr, colIdx := make([]int32, size.rows+1), make([]int32, 10*size.rows)
		for k := range colIdx {
			colIdx[k], rowPtr[k/10+1] = rng.Int32N(int32(size.rows)), int32(k+1)
		}
		values := operandOf(randomFloats(rng, len(colIdx)))
		x := operandOf(randomFloats(rng, size.n*size.rows), size.n, size.rows)
		y := operandOf(randomFloats(rng, size.n*size.rows), size.n, size.rows)
		run := func(name string, node standalone, dst operand) {
			b.Run(fmt.Sprintf("%s/%dx%d", name, size.rows, size.n), func(b *testing.B) {
				for b.Loop() {
					node.compute(Best(), dst, 0, 1)
				}
			})
		}
		run("SpMM", standalone{kind: kindSpMM, src: []operand{values, operandOf(rowPtr), operandOf(colIdx), x}}, y)
		run("SDDMM", standalone{kind: kindSDDMM, src: []operand{operandOf(rowPtr), operandOf(colIdx), y, x}}, values)
	}
}
