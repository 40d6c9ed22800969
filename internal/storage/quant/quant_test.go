package quant

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

const cols = 256

// awkwardRow draws values of a random size from 1e-45 to 1e38, in runs that
// are noisy, constant, nearly constant, zero or of mixed sizes.
func awkwardRow(r *rand.Rand) []float32 {
	row := make([]float32, cols)
	size := math.Pow(10, []float64{-45 + 82*r.Float64(), -12 + 21*r.Float64()}[r.IntN(2)])
	for run := range slices.Chunk(row, 8<<r.IntN(6)) {
		kind, level := r.IntN(6), r.NormFloat64()
		for i := range run {
			run[i] = float32(size * []float64{
				r.NormFloat64(), level, level * (1 + 1e-7*r.NormFloat64()), 0,
				r.NormFloat64() * math.Pow(10, -30*r.Float64()), level * float64(r.IntN(8)/7),
			}[kind])
		}
	}
	return row
}

func TestAwkwardValuesEncodeOrAreRefused(t *testing.T) {
	for typ := range capi.Type(64) {
		if !typ.Quantized() || !typ.HasDecoder() {
			continue
		}
		t.Run(typ.String(), func(t *testing.T) {
			if name := typ.String(); testing.Short() && (strings.HasPrefix(name, "iq1") || strings.HasPrefix(name, "iq2")) {
				t.Skip("ggml takes seconds to build its search table")
			}
			t.Parallel()
			r := rand.New(rand.NewPCG(1, uint64(typ)))
			for range 100 {
				src := awkwardRow(r)
				peak := float64(max(slices.Max(src), -slices.Min(src)))
				var weights []float32
				if typ.NeedsWeights() || r.IntN(2) == 0 {
					weights = awkwardRow(r)
					for i, w := range weights {
						weights[i] = max(w, -w)
					}
					weights[0] = max(weights[0], math.SmallestNonzeroFloat32)
				}
				blocks, err := Encode(typ, src, 1, cols, weights)
				if err != nil {
					require.ErrorIs(t, err, fault.ErrUnsupported)
					require.Greater(t, peak, alwaysFits, "refused: %v", err)
					continue
				}
				got := make([]float32, cols)
				require.NoError(t, Decode(typ, got, blocks))
				require.False(t, slices.ContainsFunc(got, func(v float32) bool { return !(math.Abs(float64(v)) <= 100*peak+0.01) }),
					"peak %g decodes to %v", peak, got)
			}
		})
	}
}
