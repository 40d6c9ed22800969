package quant

import (
	"math"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/accel"
)

// The searching quantizers sum fourth powers of the values, times the weights,
// in float32. These bounds keep those sums finite and away from zero.
const (
	// negligible is far below the finest step of a format with half-precision scales.
	negligible = 1e-10
	// outOfReach is above the largest value that any such format holds.
	outOfReach = 1e9
	// alwaysFits is a magnitude whose scale overflows in none of them.
	alwaysFits = 1e4

	// weightSpread bounds the largest weight on both sides of 1.
	weightSpread = 1 << 20
	// leastWeight is the share of the largest weight that every column gets.
	leastWeight = 1.0 / (1 << 24)
)

// safeValues returns src, or a copy whose negligible values are zero, and its
// largest magnitude. first is the index of src[0] for error messages.
func safeValues(t capi.Type, src []float32, first int) (safe []float32, peak float32, err error) {
	if !t.Quantized() {
		return src, 0, nil
	}
	low, high := float32(negligible), float32(outOfReach)
	if t == capi.MXFP4 || t == capi.Q8_K { // their scales have the range of a float32
		low, high = 1e-35, math.MaxFloat32
	}
	least, most := accel.Magnitudes(src)
	if !(most <= high) {
		i := slices.IndexFunc(src, func(v float32) bool { return magnitude(v) > magnitude(high) })
		return nil, 0, fault.New(fault.ErrUnsupported, "value %d is %g, which %s cannot hold", first+i, src[i], t)
	}
	if least < low {
		src = slices.Clone(src)
		for i, v := range src {
			if magnitude(v) < magnitude(low) {
				src[i] = 0
			}
		}
	}
	return src, most, nil
}

// Magnitudes order as their bit patterns do, with NaN on top.
func magnitude(v float32) uint32 { return math.Float32bits(v) &^ (1 << 31) }

// checkScales refuses blocks whose scale overflowed half precision.
func checkScales(t capi.Type, blocks []byte, n int, peak float32) error {
	if peak <= alwaysFits || !t.HasDecoder() {
		return nil
	}
	decoded := make([]float32, n)
	capi.Dequantize(t, decoded, blocks)
	if slices.ContainsFunc(decoded, func(v float32) bool { return magnitude(v) > magnitude(math.MaxFloat32) }) {
		return fault.New(fault.ErrUnsupported, "values as large as %g overflow the scales of %s", peak, t)
	}
	return nil
}

// safeWeights checks an importance matrix and returns one with the same
// meaning that the quantizers can work with: of moderate size, without zeros.
func safeWeights(t capi.Type, weights []float32, cols int) ([]float32, error) {
	if len(weights) == 0 {
		if t.NeedsWeights() {
			return nil, fault.New(fault.ErrUnsupported, "quantizing to %s needs an importance matrix", t)
		}
		return nil, nil
	}
	if len(weights) != cols {
		return nil, fault.New(fault.ErrShape, "the importance matrix has %d entries, need one for each of the %d columns", len(weights), cols)
	}
	if i := slices.IndexFunc(weights, func(w float32) bool { return !(w >= 0 && w <= math.MaxFloat32) }); i >= 0 {
		return nil, fault.New(fault.ErrUnsupported, "importance %d is %g, but must be finite and not negative", i, weights[i])
	}
	top := float64(slices.Max(weights))
	if top == 0 {
		return nil, fault.New(fault.ErrUnsupported, "the importance matrix is all zeros")
	}
	scale := 1.0
	if top > weightSpread || top < 1.0/weightSpread {
		scale = math.Ldexp(1, -math.Ilogb(top))
	}
	safe := make([]float32, cols)
	for i, w := range weights {
		safe[i] = float32(max(float64(w), top*leastWeight) * scale)
	}
	return safe, nil
}
