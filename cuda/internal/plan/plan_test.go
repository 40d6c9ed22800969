package plan

import (
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/device/blascall"
)

// hostMemory stands in for the device's, so that planned BLAS calls can run on the CPU.
type hostMemory struct {
	floats []float32
	used   int
}

func (h *hostMemory) address(i int) uintptr { return uintptr(unsafe.Pointer(&h.floats[i])) }

func (h *hostMemory) at(t Tensor, index [4]int) *float32 {
	offset := int(t.Addr - h.address(0))
	for dim, i := range index {
		offset += i * t.Nb[dim]
	}
	return &h.floats[offset/4]
}

func (h *hostMemory) packed(dims ...int) Tensor {
	t := packed(capi.F32, h.address(h.used), dims...)
	h.used += t.Len()
	return t
}

// strided draws a tensor that is contiguous, transposed or permuted, perhaps with gaps.
func (h *hostMemory) strided(t *rapid.T, ne ...int) Tensor {
	order := rapid.SampledFrom([][]int{{0, 1, 2, 3}, {1, 0, 2, 3}, {0, 2, 1, 3}, {0, 1, 3, 2}}).Draw(t, "order")
	gap := rapid.IntRange(0, 1).Draw(t, "gap")
	stored := h.packed(ne[order[0]]+gap, ne[order[1]], ne[order[2]], ne[order[3]])
	return stored.slice(0, gap, ne[order[0]]).permuted(order...)
}

func each(ne [4]int, visit func(index [4]int)) {
	for i := range ne[0] * ne[1] * ne[2] * ne[3] {
		visit([4]int{i % ne[0], i / ne[0] % ne[1], i / ne[0] / ne[1] % ne[2], i / ne[0] / ne[1] / ne[2]})
	}
}

// run does the steps of a product: BLAS calls, and the zeroing before a rank-1 update.
func (h *hostMemory) run(t *rapid.T, steps []Step) {
	for _, s := range steps {
		if s.Kernel != "" {
			require.Contains(t, s.Kernel, "map")
			clear(h.floats[(s.writes[0].from-h.address(0))/4 : (s.writes[0].to-h.address(0))/4])
			continue
		}
		for call, i := s.Call, 0; i < s.Call.Batches; i++ {
			blascall.Host{Threads: 1}.Run(&call)
			for _, m := range []*blascall.Matrix{&call.A, &call.B, &call.C} {
				m.Addr += uintptr(4 * m.Batch)
			}
		}
	}
}

func TestProductsMapToBLAS(t *testing.T) {
	h := &hostMemory{floats: make([]float32, 1<<12)}
	rapid.Check(t, func(t *rapid.T) {
		h.used = 0
		random := rand.New(rand.NewPCG(1, 2))
		for i := range h.floats {
			h.floats[i] = float32(random.IntN(9) - 4)
		}
		size := func(most int) int { return rapid.IntRange(1, most).Draw(t, "size") }
		m, n, k, inner, outer, run2, run3 := size(4), size(4), size(3), size(3), size(2), size(2), size(2)
		dst := h.packed(m, n, inner*run2, outer*run3)
		a, b := h.strided(t, k, m, inner, outer), h.strided(t, k, n, dst.Ne[2], dst.Ne[3])

		var p planner
		if rapid.Bool().Draw(t, "as out_prod") {
			require.True(t, outProd(&p, &Node{Tensor: dst, Src: [5]Tensor{a.transposed(), b.transposed()}}))
		} else {
			require.True(t, mulMat(&p, &Node{Tensor: dst, Src: [5]Tensor{a, b}}))
		}
		require.Zero(t, p.ScratchBytes, "BLAS can follow these strides")
		h.run(t, p.Steps)

		each(dst.Ne, func(at [4]int) {
			var want float32
			for i := range k {
				want += *h.at(a, [4]int{i, at[0], at[2] / run2, at[3] / run3}) * *h.at(b, [4]int{i, at[1], at[2], at[3]})
			}
			require.InDelta(t, want, *h.at(dst, at), 0, "at %v", at)
		})
	})
}

// apart returns tensors that do not overlap.
func apart(slot int, t capi.Type, dims ...int) Tensor { return packed(t, uintptr(slot+1)<<32, dims...) }

func TestProductsTakeTheFittingRoutine(t *testing.T) {
	for name, c := range map[string]struct {
		stored     capi.Type
		k, n, deep int
		kernels    []string
		routine    blascall.Routine
	}{
		"matrix":                 {capi.F32, 256, 20, 1, []string{""}, blascall.Gemm},
		"one column":             {capi.F32, 256, 1, 1, []string{""}, blascall.Gemv},
		"rank one":               {capi.F32, 1, 20, 1, []string{"map4", ""}, blascall.Ger},
		"shared by a batch":      {capi.F32, 256, 20, 6, []string{""}, blascall.Gemm},
		"F16":                    {capi.F16, 256, 20, 1, []string{"copy", ""}, blascall.Gemm},
		"quantized":              {kernels.Q4K, 256, 20, 1, []string{"dequantize", ""}, blascall.Gemm},
		"quantized, few columns": {kernels.Q4K, 256, 2, 1, []string{"mat_vec"}, 0},
	} {
		var p planner
		a, b := apart(1, c.stored, c.k, 32), apart(2, capi.F32, c.k, c.n, c.deep)
		require.True(t, mulMat(&p, &Node{Tensor: apart(0, capi.F32, 32, c.n, c.deep), Src: [5]Tensor{a, b}}), name)
		var launched []string
		for _, s := range p.Steps {
			launched = append(launched, s.Kernel)
		}
		assert.Equal(t, c.kernels, launched, name)
		assert.Equal(t, c.routine, p.Steps[len(p.Steps)-1].Call.Routine, name)
	}
}

func TestFusion(t *testing.T) {
	x, bias, sum := apart(0, capi.F32, 8, 4), apart(1, capi.F32, 8), apart(2, capi.F32, 8, 4)
	for name, c := range map[string]struct {
		fusible bool
		result  Tensor
		steps   int
	}{
		"fused":                      {true, apart(3, capi.F32, 8, 4), 1},
		"in the place of an operand": {true, x, 1},
		"the sum is read later":      {false, apart(3, capi.F32, 8, 4), 2},
		"over the dead bias":         {true, packed(capi.F32, bias.Addr, 8, 4), 2},
	} {
		var p planner
		require.True(t, binary(kernels.Add)(&p, &Node{Tensor: sum, Src: [5]Tensor{x, bias}, Fusible: c.fusible}))
		require.True(t, unary(kernels.Relu)(&p, &Node{Tensor: c.result, Src: [5]Tensor{sum}}))
		assert.Len(t, p.Steps, c.steps, name)
	}
}

func TestDependenciesOrderEveryConflict(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p planner
		slot := rapid.IntRange(0, 40)
		for range rapid.IntRange(1, 150).Draw(t, "steps") {
			p.spread("k", 1, apart(slot.Draw(t, "dst"), capi.F32, 1), apart(slot.Draw(t, "src"), capi.F32, 1))
		}
		waits := make([][]bool, len(p.Steps))
		for i, after := range p.Dependencies() {
			waits[i] = make([]bool, i)
			for _, j := range after {
				waits[i][j] = true
				for k, through := range waits[j] {
					waits[i][k] = waits[i][k] || through
				}
			}
			dst, src := p.Steps[i].Args.Dst.Addr, p.Steps[i].Args.Src[0].Addr
			for j := range i {
				if earlier := &p.Steps[j].Args; !waits[i][j] && (earlier.Dst.Addr == dst || earlier.Dst.Addr == src || earlier.Src[0].Addr == dst) {
					t.Fatalf("step %d does not wait for step %d", i, j)
				}
			}
		}
	})
}

func TestIndependentStepsDoNotWait(t *testing.T) {
	var p planner
	x, left, right := apart(0, capi.F32, 1), apart(1, capi.F32, 1), apart(2, capi.F32, 1)
	p.spread("k", 1, x)
	p.spread("k", 1, left, x)
	p.spread("k", 1, right, x)
	p.spread("k", 1, x, left, right)
	assert.Equal(t, [][]int{nil, {0}, {0}, {2, 1}}, p.Dependencies())
}

func TestUnknownOpIsUnsupported(t *testing.T) {
	_, err := Build([]Node{{Tensor: apart(0, capi.F32, 1)}}, Target{})
	require.ErrorIs(t, err, fault.ErrUnsupported)
}

func TestWideSparseProductFitsTheGrid(t *testing.T) {
	for features, fits := range map[int]bool{9_000_000: true, 9_000_001: true, 60_000_000: true, 17_000_001: false} {
		ints := func(n int) Tensor { return packed(capi.I32, 0, n) }
		n := Node{Tensor: packed(capi.F32, 0, features, 2), Src: [5]Tensor{packed(capi.F32, 0, 3), ints(3), ints(3), packed(capi.F32, 0, features, 2)}}
		p := planner{Target: Target{L2Bytes: 50 << 20}}
		require.Equal(t, fits, spmm(&p, &n), features)
		if fits {
			assert.LessOrEqual(t, p.Steps[0].Blocks[1], 65535, features)
		}
	}
}
