package plan

import (
	"math"

	"github.com/ggml/ggml/cuda/internal/kernels"
	"github.com/ggml/ggml/internal/capi"
)

// Tensor is a layout at a device address. The zero Tensor is an absent operand.
type Tensor struct {
	capi.Desc
	Addr uintptr
}

// absent stands for an optional operand that is left out.
var absent Tensor

// packed describes a contiguous tensor, taking missing dimensions as 1.
func packed(t capi.Type, addr uintptr, dims ...int) Tensor {
	ne := [4]int{1, 1, 1, 1}
	copy(ne[:], dims)
	shape := capi.Desc{Type: t, Ne: ne}
	return Tensor{shape.Packed(), addr}
}

func (t Tensor) present() bool { return t != absent }

// dense reports whether t is contiguous F32.
func (t Tensor) dense() bool { return t.Type == capi.F32 && t.Contiguous() }

// denseRows reports whether each row of t is adjacent F32.
func (t Tensor) denseRows() bool { return t.Type == capi.F32 && (t.Nb[0] == 4 || t.Ne[0] == 1) }

func (t Tensor) floating() bool {
	return t.Type == capi.F32 || t.Type == capi.F16 || t.Type == capi.BF16
}

// decodable reports whether the kernels can read t as rows of weights.
func (t Tensor) decodable() bool {
	switch t.Type {
	case capi.F32, capi.F16, capi.BF16, kernels.Q4_0, kernels.Q8_0, kernels.Q4K, kernels.Q6K:
		return t.ContiguousRows()
	}
	return false
}

// inPacks reports whether every row of t is whole, aligned packs of four floats.
func (t Tensor) inPacks() bool {
	for dim := 1; dim < 4; dim++ {
		if t.Ne[dim] > 1 && t.Nb[dim]%16 != 0 {
			return false
		}
	}
	return t.denseRows() && t.Ne[0]%4 == 0 && t.Addr%16 == 0
}

// reshaped gives a contiguous tensor another shape.
func (t Tensor) reshaped(dims ...int) Tensor { return packed(t.Type, t.Addr, dims...) }

// slice keeps n positions of one dimension, starting at from.
func (t Tensor) slice(dim, from, n int) Tensor {
	t.Addr += uintptr(from * t.Nb[dim])
	t.Ne[dim] = n
	return t
}

// permuted takes its dimension i from t's dimension order[i].
func (t Tensor) permuted(order ...int) Tensor {
	was := t
	for i, from := range order {
		t.Ne[i], t.Nb[i] = was.Ne[from], was.Nb[from]
	}
	return t
}

func (t Tensor) transposed() Tensor { return t.permuted(1, 0) }

// merged folds dimension dim+1 into dim, if one stride can walk both.
func (t Tensor) merged(dim int) (Tensor, bool) {
	switch {
	case t.Ne[dim] == 1:
		t.Nb[dim] = t.Nb[dim+1]
	case t.Ne[dim+1] != 1 && t.Nb[dim+1] != t.Ne[dim]*t.Nb[dim]:
		return t, false
	}
	t.Ne[dim] *= t.Ne[dim+1]
	t.Ne[dim+1] = 1
	return t, true
}

// extent is a half-open range of addresses.
type extent struct{ from, to uintptr }

func (t Tensor) extent() extent {
	if t.Addr == 0 {
		return extent{}
	}
	return extent{t.Addr, t.Addr + uintptr(t.NBytes())}
}

func (e extent) overlaps(other extent) bool { return max(e.from, other.from) < min(e.to, other.to) }

// maxElements lets the kernels count in 32 bits.
const maxElements = math.MaxInt32

func (t Tensor) forKernel() kernels.Tensor {
	k := kernels.Tensor{Addr: t.Addr, Type: t.Type, Count: uint32(t.Len())}
	for i := range t.Ne {
		k.Ne[i], k.Nb[i] = uint32(t.Ne[i]), int64(t.Nb[i])
	}
	return k
}
