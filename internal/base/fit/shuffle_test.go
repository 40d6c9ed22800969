package fit

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The expected values are the first entries after two calls of std::shuffle
// with a default std::mt19937, under GCC 12.
func TestShuffleMatchesGCC(t *testing.T) {
	for n, want := range map[int][]int{
		1:     {0},
		2:     {1, 0},
		7:     {6, 2, 1, 3, 4, 0, 5},
		10:    {6, 4, 3, 1, 7, 2, 9},
		65535: {22319, 52628, 4544, 14731, 54872, 59692, 14587},
		65536: {3178, 15621, 46913, 33504, 24701, 36957, 6578},
		70001: {35241, 66761, 48070, 31519, 45657, 24660, 40631},
	} {
		order := make([]int, n)
		for i := range order {
			order[i] = i
		}
		s := NewShuffler(DefaultSeed)
		s.Shuffle(order)
		s.Shuffle(order)
		assert.Equal(t, want, order[:len(want)], "%d entries", n)
	}
}
