package plain

import (
	"cmp"
	"slices"

	"github.com/ggml/ggml/onnx/internal/array"
	"github.com/ggml/ggml/onnx/internal/proto"
)

// grams is a trie of the n-grams that TfIdfVectorizer counts. Node 0 is the root.
type grams struct {
	next   map[gramEdge]int
	column map[int]int // of the result, for a node at which an n-gram ends
}

type gramEdge struct{ from, item int }

// newGrams reads a pool in which the n-grams of each length start at starts[n-1].
func newGrams(pool, starts, columns []int) grams {
	g := grams{map[gramEdge]int{}, map[int]int{}}
	ends := append(slices.Clone(starts), len(pool))[1:]
	for i, start := range starts {
		if start > ends[i] || ends[i] > len(pool) || (ends[i]-start)%(i+1) != 0 || (ends[i]-start)/(i+1) > len(columns) {
			failf(proto.ErrFormat, "ngram_counts and ngram_indexes do not match the pool")
		}
		for gram := range slices.Chunk(pool[start:ends[i]], i+1) {
			node := 0
			for _, item := range gram {
				edge := gramEdge{node, item}
				g.next[edge] = cmp.Or(g.next[edge], len(g.next)+1)
				node = g.next[edge]
			}
			g.column[node], columns = columns[0], columns[1:]
		}
	}
	return g
}

// count adds to counts the n-grams of the given lengths whose items are step apart in row.
func (g grams) count(c *call, counts []float32, row []int, step, shortest, longest int) {
	for start := range row {
		for n, node := 1, 0; n <= longest && start+(n-1)*step < len(row); n++ {
			c.tick(8)
			if node = g.next[gramEdge{node, row[start+(n-1)*step]}]; node == 0 {
				break
			}
			if column, ok := g.column[node]; ok && n >= shortest {
				counts[column]++
			}
		}
	}
}

func parseTfIdf(a *attributes) resolver {
	if a.has("pool_strings") {
		checkHeld(array.String)
	}
	a.require("mode", "min_gram_length", "max_gram_length", "max_skip_count")
	mode, columns, weights := a.choice("mode", "TF", "IDF", "TFIDF"), a.sizes("ngram_indexes", 0), a.floats("weights")
	shortest, longest, skips := a.size("min_gram_length", 1, 0), a.size("max_gram_length", 1, 0), a.size("max_skip_count", 0, 0)
	g := newGrams(a.ints("pool_int64s"), a.sizes("ngram_counts", 0), columns)
	if len(columns) == 0 || len(weights) > 0 && len(weights) <= slices.Max(columns) {
		failf(proto.ErrFormat, "ngram_indexes is empty, or does not match the weights")
	}
	width := slices.Max(columns) + 1
	return direct(func(c *call) results {
		shape := c.in[0].Shape()
		need(len(shape) == 1 || len(shape) == 2, "it takes 1 or 2 axes")
		items, n := c.in.ints(0), shape[len(shape)-1]
		out, y := zeros[float32](array.With(shape, len(shape)-1, width)...)
		for row := 0; row*n < len(items); row++ {
			for step := 1; step <= min(skips+1, n); step++ {
				g.count(c, y[row*width:], items[row*n:][:n], step, max(shortest, min(step, 2)), longest) // single items count once
			}
		}
		if mode == "IDF" {
			out = c.binary("Min", out, array.Scalar[float32](1))
		}
		if mode != "TF" && len(weights) > 0 {
			out = c.binary("Mul", out, array.Of(weights[:width], width))
		}
		return one(out)
	})
}
