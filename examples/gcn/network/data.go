package network

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ggml/ggml/mtx"
)

// Limits on a data set, far above those of the usual citation graphs.
const (
	MaxFeatures = 1 << 22
	MaxClasses  = 1 << 12
)

// Unlabelled is the label of a node whose class is unknown.
const Unlabelled = -1

// Data is a graph whose nodes are to be classified.
type Data struct {
	Edges    Entries // nodes x nodes; an edge may be listed in one direction or both
	Features Entries // nodes x features
	Labels   []int
	// The nodes to learn from, and those to score on. Unlabelled ones are passed over.
	Train, Validation, Test []int
}

// Entries is a sparse matrix as a list of positions and values.
type Entries struct {
	Rows, Cols int
	Row, Col   []int
	Values     []float32
}

func (e *Entries) add(row, col int, value float64) {
	e.Row, e.Col, e.Values = append(e.Row, row), append(e.Col, col), append(e.Values, float32(value))
}

// Classes returns one more than the largest label.
func (d *Data) Classes() int { return slices.Max(d.Labels) + 1 }

// Labelled returns those of the nodes that have a label.
func (d *Data) Labelled(nodes []int) []int {
	return slices.DeleteFunc(slices.Clone(nodes), func(node int) bool { return d.Labels[node] == Unlabelled })
}

// Load reads a folder that holds adjacency.mtx, features.mtx, labels.txt (a
// class for each node, from 0, or -1), and train.txt, test.txt and optionally
// val.txt (node numbers, from 0).
func Load(dir string) (*Data, error) {
	var d Data
	var err error
	if d.Labels, err = readInts(filepath.Join(dir, "labels.txt"), Unlabelled, MaxClasses-1); err != nil {
		return nil, err
	}
	nodes := len(d.Labels)
	if d.Edges, err = readEntries(filepath.Join(dir, "adjacency.mtx"), nodes); err != nil {
		return nil, err
	}
	if d.Edges.Cols != nodes || slices.ContainsFunc(d.Edges.Values, func(v float32) bool { return v < 0 }) {
		return nil, errors.New("adjacency.mtx must be square, with no negative weight")
	}
	if d.Features, err = readEntries(filepath.Join(dir, "features.mtx"), nodes); err != nil {
		return nil, err
	}
	if d.Features.Cols < 1 || d.Features.Cols > MaxFeatures {
		return nil, fmt.Errorf("features.mtx has %d columns, not from 1 to %d", d.Features.Cols, MaxFeatures)
	}
	if d.Train, err = readInts(filepath.Join(dir, "train.txt"), 0, nodes-1); err != nil {
		return nil, err
	}
	if d.Test, err = readInts(filepath.Join(dir, "test.txt"), 0, nodes-1); err != nil {
		return nil, err
	}
	if d.Validation, err = readInts(filepath.Join(dir, "val.txt"), 0, nodes-1); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if len(d.Labelled(d.Train)) == 0 || len(d.Labelled(d.Test)) == 0 {
		return nil, errors.New("train.txt and test.txt must each name a node that has a label")
	}
	return &d, nil
}

func readEntries(path string, nodes int) (Entries, error) {
	m, err := mtx.ReadFile(path)
	if err != nil {
		return Entries{}, err
	}
	var e Entries
	if e.Rows, e.Cols = m.Dims(); e.Rows != nodes {
		return e, fmt.Errorf("%s has %d rows, but labels.txt has %d labels", path, e.Rows, nodes)
	}
	m.DoNonZero(func(i, j int, v float64) {
		if !(math.Abs(v) <= math.MaxFloat32) {
			err = fmt.Errorf("%s: row %d, column %d holds %g", path, i+1, j+1, v)
		}
		if float32(v) != 0 {
			e.add(i, j, v)
		}
	})
	return e, err
}

// readInts reads whole numbers from low to high, separated by white space.
// NumPy's way of saving them, as 3.000e+00, is fine.
func readInts(path string, low, high int) ([]int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var numbers []int
	for i, line := range strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n") {
		for field := range strings.FieldsSeq(line) {
			v, err := strconv.ParseFloat(field, 64)
			if err != nil || strings.ContainsAny(field, "_xX") || v != math.Trunc(v) || v < float64(low) || v > float64(high) {
				return nil, fmt.Errorf("%s: line %d: %.40q is not a whole number from %d to %d", path, i+1, field, low, high)
			}
			numbers = append(numbers, int(v))
		}
	}
	return numbers, nil
}

// PlantedPartition makes a small graph whose nodes mostly link within their
// class, and whose features alone say little about it.
func PlantedPartition(seed uint64) *Data {
	const nodes, classes, features = 1200, 4, 200
	rng := rand.New(rand.NewPCG(seed, 1))
	// pick returns a number below n that, with the given chance, is made to equal class modulo classes.
	pick := func(n, class int, chance float64) int {
		i := rng.IntN(n)
		if rng.Float64() < chance {
			i += class - i%classes
		}
		return i
	}
	d := &Data{Edges: Entries{Rows: nodes, Cols: nodes}, Features: Entries{Rows: nodes, Cols: features}}
	for node := range nodes {
		class := node % classes
		d.Labels = append(d.Labels, class)
		for range 3 {
			d.Edges.add(node, pick(nodes, class, 0.75), 1)
		}
		for range 8 {
			d.Features.add(node, pick(features, class, 0.25), 1)
		}
	}
	order := rng.Perm(nodes)
	d.Train, d.Validation, d.Test = order[:80], order[80:400], order[400:]
	return d
}

// propagation returns D^-1/2 (A+I) D^-1/2, where A holds each edge in both
// directions and D holds the row sums of A+I.
func (d *Data) propagation() Entries {
	type link struct{ from, to int }
	weights := make(map[link]float64, 2*len(d.Edges.Values))
	var links []link // in a fixed order, which a map has not
	for k, w := range d.Edges.Values {
		for _, l := range []link{{d.Edges.Row[k], d.Edges.Col[k]}, {d.Edges.Col[k], d.Edges.Row[k]}} {
			old, seen := weights[l]
			if !seen {
				links = append(links, l)
			}
			weights[l] = max(old, float64(w))
		}
	}
	degree := slices.Repeat([]float64{1}, len(d.Labels))
	for _, l := range links {
		degree[l.from] += weights[l]
	}
	out := Entries{Rows: len(degree), Cols: len(degree)}
	for _, l := range links {
		out.add(l.from, l.to, weights[l]/math.Sqrt(degree[l.from]*degree[l.to]))
	}
	for node := range degree {
		out.add(node, node, 1/degree[node])
	}
	return out
}

// normalisedFeatures returns the features scaled so that each node's magnitudes sum to 1.
func (d *Data) normalisedFeatures() Entries {
	out := d.Features
	sums := make([]float64, out.Rows)
	for k, v := range out.Values {
		sums[out.Row[k]] += math.Abs(float64(v))
	}
	out.Values = slices.Clone(out.Values)
	for k, v := range out.Values {
		if v != 0 {
			out.Values[k] = float32(float64(v) / sums[out.Row[k]])
		}
	}
	return out
}
