package opcases

import (
	"math/rand/v2"
	"slices"

	"github.com/ggml/ggml/internal/capi"
)

// RandomBlocks returns n elements of a block format: random bits, in blocks whose largest
// value is moderate. Unlike a quantizer it takes no time to set up, and uses every code.
func RandomBlocks(t capi.Type, n int, random *rand.Rand) []byte {
	data, values := make([]byte, t.RowSize(n)), make([]float32, t.BlockLen())
	for block := range slices.Chunk(data, t.Size()) {
		for moderate := false; !moderate; {
			for i := range block {
				block[i] = byte(random.Uint32())
			}
			if !t.HasDecoder() {
				break
			}
			capi.Dequantize(t, values, block)
			peak := max(slices.Max(values), -slices.Min(values))
			moderate = peak > 0.1 && peak < 4
		}
	}
	return data
}
