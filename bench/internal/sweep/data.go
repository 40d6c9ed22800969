package sweep

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/storage/quant"
	"github.com/ggml/ggml/internal/test/opcases"
)

// poolLen is how many elements a pool has: enough that no branch predictor learns them, and no multiple of a power of 2.
const poolLen = 256 * 251

// A pool is random elements of a type, which repeat to fill an operand.
type pool struct {
	capi.Type
	positive bool
}

var pools sync.Map // from pool to []byte

// fill returns size bytes of the pool. Each operand starts at another place.
func (p pool) fill(size, operand int) []byte {
	stored, ok := pools.Load(p)
	if !ok {
		stored = p.draw()
		pools.Store(p, stored)
	}
	elements := stored.([]byte)
	data := slices.Grow([]byte(nil), size+len(elements))
	for piece := elements[p.RowSize(256*37*operand):]; len(data) < size; piece = elements {
		data = append(data, piece...)
	}
	return data[:size]
}

func (p pool) draw() []byte {
	random := rand.New(rand.NewPCG(uint64(p.Type), 1))
	if p.Quantized() {
		return opcases.RandomBlocks(p.Type, poolLen, random)
	}
	values := make([]float32, poolLen)
	for i := range values {
		if values[i] = 4*random.Float32() - 2; p.positive {
			values[i] = 0.5 + values[i]/5
		}
	}
	if data, err := quant.Encode(p.Type, values, 1, poolLen, nil); err == nil {
		return data
	}
	// The remaining types are only copied or converted, so small integers serve.
	data := make([]byte, p.RowSize(poolLen))
	for i := range poolLen {
		data[i*p.Size()] = byte(random.IntN(100))
	}
	return data
}

func encodeInts(values []int32) []byte {
	data, _ := binary.Append(nil, binary.NativeEndian, values)
	return data
}

// norm sums up the start of a result. It leaves out infinities, which masks are made of.
func norm(t capi.Type, data []byte) float64 {
	const most = 1 << 14
	values := make([]float32, min(most, len(data)/t.Size()*t.BlockLen()))
	if quant.Decode(t, values, data) != nil {
		for i := range values {
			values[i] = float32(data[i*t.Size()/t.BlockLen()])
		}
	}
	sum := 0.0
	for _, v := range values {
		if v := float64(v); !math.IsInf(v, 0) {
			sum += v * v
		}
	}
	return math.Sqrt(sum)
}
