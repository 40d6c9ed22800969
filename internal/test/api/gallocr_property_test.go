package api

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/test/testenv"
)

// term is a tensor of a static context with a model of it, in which all its elements are equal.
type term struct {
	tensor *ggml.Tensor
	a, b   *term     // the result is a - b; both are nil in a leaf
	value  float32   // of a leaf
	past   []float32 // what a result has been computed as
}

// run returns the value of t, and notes it in every result on the way.
func (t *term) run() float32 {
	if t.a == nil {
		return t.value
	}
	t.past = append(t.past, t.a.run()-t.b.run())
	return t.past[len(t.past)-1]
}

// Graphs that share tensors of two contexts are moved between allocators, buffers and
// places. Whatever the order, a read gives an error or a value that the tensor has had.
func TestSharedTensorsNeverHoldAWrongValue(t *testing.T) {
	const length = 24
	testenv.FixSeed(t)
	rapid.Check(t, func(r *rapid.T) {
		contexts := []workbench{noAllocWorkbench(t), noAllocWorkbench(t)}
		w := contexts[0]
		var terms []*term
		pick := func() *term { return terms[rapid.IntRange(0, len(terms)-1).Draw(r, "term")] }
		context := func() workbench { return contexts[rapid.IntRange(0, 1).Draw(r, "context")] }
		for range 3 {
			terms = append(terms, &term{tensor: context().NewTensor1D(ggml.TypeF32, length)})
		}
		leaves := slices.Clone(terms)
		for range 6 {
			a, b := pick(), pick()
			terms = append(terms, &term{tensor: context().Sub(w.Reshape1D(a.tensor, length), b.tensor), a: a, b: b})
		}
		outputs := []*term{pick(), pick(), terms[len(terms)-1]}
		var graphs []*ggml.Graph
		for _, out := range outputs {
			graphs = append(graphs, context().graph(out.tensor))
		}
		graph := rapid.IntRange(0, len(graphs)-1)
		sched := w.sched()
		allocators := []graphAllocator{w.gallocr(), w.gallocr(), sched}
		allocator := rapid.IntRange(0, len(allocators)-1)
		var buffer *ggml.Buffer

		r.Repeat(map[string]func(*rapid.T){
			"allocate": func(*rapid.T) {
				_ = allocators[allocator.Draw(r, "allocator")].AllocGraph(graphs[graph.Draw(r, "graph")])
			},
			"reserve": func(*rapid.T) { _ = allocators[allocator.Draw(r, "allocator")].Reserve(graphs[graph.Draw(r, "graph")]) },
			"replace": func(*rapid.T) {
				allocators[0].Free()
				allocators[0] = w.gallocr()
			},
			"buffer": func(*rapid.T) {
				buffer.Free()
				buffer, _ = context().BackendAllocCtxTensors(w.cpu)
			},
			"place": func(*rapid.T) { _ = pick().tensor.Place(w.cpu) },
			"mark":  func(*rapid.T) { require.NoError(r, pick().tensor.SetOutput()) },
			"set": func(*rapid.T) {
				for _, leaf := range leaves {
					if v := float32(rapid.IntRange(1, 999).Draw(r, "value")); leaf.tensor.SetF32Scalar(v) == nil {
						leaf.value = v
					}
				}
			},
			"compute": func(*rapid.T) {
				i, compute := graph.Draw(r, "graph"), w.cpu.GraphCompute
				if rapid.Bool().Draw(r, "scheduled") {
					compute = sched.GraphCompute
				}
				if err := compute(graphs[i]); err != nil {
					require.NotErrorIs(r, err, ggml.ErrUnsupported)
					return
				}
				values, err := outputs[i].tensor.GetF32()
				require.NoError(r, err)
				require.Equal(r, counting(length, outputs[i].run(), 0), values)
			},
			"": func(*rapid.T) {
				for _, term := range terms {
					values, err := term.tensor.GetF32()
					switch {
					case err != nil:
					case term.a == nil:
						require.Equal(r, counting(length, term.value, 0), values)
					default:
						require.Contains(r, term.past, values[0])
					}
				}
			},
		})
	})
}
