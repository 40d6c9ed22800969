// Package fit holds the parts of a training loop that need no tensor: the
// order of the data, its division into batches, and running statistics.
package fit

import (
	"math"

	"gonum.org/v1/gonum/mathext/prng"
)

// DefaultSeed is the seed of a C++ std::mt19937 that is given none.
const DefaultSeed = 5489

// A Shuffler draws the permutations that ggml's optimizer draws when it is
// built with GCC, so that a ported script sees its batches in the same order.
type Shuffler struct {
	source *prng.MT19937
}

// NewShuffler returns a Shuffler whose permutations depend only on seed.
func NewShuffler(seed uint32) *Shuffler {
	source := prng.NewMT19937()
	source.Seed(uint64(seed))
	return &Shuffler{source}
}

// Shuffle permutes order, which has fewer than 2^32 entries, uniformly. It is
// a forward Fisher-Yates shuffle. While a pair of positions fits one 32-bit
// draw, each draw places two entries.
func (s *Shuffler) Shuffle(order []int) {
	n := len(order)
	swap := func(i, j int) { order[i], order[j] = order[j], order[i] }
	paired := n <= math.MaxUint16
	for i := 1; i < n; {
		if paired && (n-i)%2 == 0 {
			both := s.below((i + 1) * (i + 2))
			swap(i, both/(i+2))
			swap(i+1, both%(i+2))
			i += 2
		} else {
			swap(i, s.below(i+1))
			i++
		}
	}
}

// below draws from [0, n) by Lemire's multiply-and-reject method.
func (s *Shuffler) below(n int) int {
	bound := uint32(n)
	for {
		product := uint64(s.source.Uint32()) * uint64(bound)
		if uint32(product) >= -bound%bound {
			return int(product >> 32)
		}
	}
}
