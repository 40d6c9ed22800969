package llama

import (
	"cmp"
	"container/heap"
	"unicode/utf8"
)

// A candidate is a pair of neighbouring symbols that may be joined. Symbols are
// known by the byte at which they start.
type candidate struct {
	rank             float64
	left, right, end int
}

// candidates is a heap: lowest rank first, then leftmost.
type candidates []candidate

func (c candidates) Len() int { return len(c) }
func (c candidates) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(c[i].rank, c[j].rank), c[i].left-c[j].left) < 0
}
func (c candidates) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *candidates) Push(x any)   { *c = append(*c, x.(candidate)) }
func (c *candidates) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}

// merge starts from the characters of text and joins neighbours, best rank
// first, until rank refuses every pair that is left.
func merge(text string, rank func(left, right string) (float64, bool)) []string {
	const joined = -1
	next, prev := make([]int, len(text)+1), make([]int, len(text)+1)
	var queue candidates
	offer := func(right int) {
		if right == 0 || right == len(text) {
			return
		}
		if r, ok := rank(text[prev[right]:right], text[right:next[right]]); ok {
			heap.Push(&queue, candidate{r, prev[right], right, next[right]})
		}
	}
	for at := 0; at < len(text); at = next[at] {
		_, size := utf8.DecodeRuneInString(text[at:])
		next[at], prev[at+size] = at+size, at
		offer(at)
	}
	for len(queue) > 0 {
		c := heap.Pop(&queue).(candidate)
		if next[c.left] != c.right || next[c.right] != c.end {
			continue // one of the two has since joined another
		}
		next[c.left], next[c.right], prev[c.end] = c.end, joined, c.left
		offer(c.left)
		offer(c.end)
	}
	var symbols []string
	for at := 0; at < len(text); at = next[at] {
		symbols = append(symbols, text[at:next[at]])
	}
	return symbols
}
