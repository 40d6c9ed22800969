package sweep

import (
	"math"
	"slices"
	"time"
	"unsafe"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/bench/internal/bare"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/cpu/accel"
)

// A Trial is a case that is ready to be timed.
type Trial struct {
	Check float64 // sums up the result, for contenders to agree on
	Own   bool    // it runs on the library's own kernels

	ways  []func() error
	nodes []*bare.Node
}

// Prepare runs c once. If accelerated, which b must match, the trial is the library's; otherwise it is ggml's.
func (c *Case) Prepare(b bare.Backend, accelerated bool) (*Trial, error) {
	if c.Kind == Quantizers {
		return c.prepareQuantizer(accelerated)
	}
	t, err := c.prepareNode(b, false)
	if err == nil && math.IsNaN(t.Check) { // such as a logarithm's
		t.Free()
		return c.prepareNode(b, true)
	}
	return t, err
}

func (c *Case) prepareNode(b bare.Backend, positive bool) (*Trial, error) {
	operands := make([]bare.Operand, len(c.operands))
	for i, d := range c.operands {
		operands[i].Desc = d
		if ints := c.call.In[i].Ints; ints != nil {
			operands[i].Data = encodeInts(ints)
		} else {
			operands[i].Data = pool{d.Type, positive}.fill(d.NBytes(), i)
		}
	}
	nodes, err := b.Nodes(c.node, operands)
	if err != nil {
		return nil, err
	}
	t := &Trial{Own: nodes[0].OnOwnKernel(), nodes: nodes}
	for _, n := range nodes {
		t.ways = append(t.ways, n.Run)
	}
	if c.node.ViewOf < 0 {
		clear(nodes[0].Result()) // a kernel may leave padding as it finds it
	}
	err = nodes[0].Run()
	t.Check = norm(c.node.Desc.Type, nodes[0].Result())
	return t, err
}

// prepareQuantizer sets the library's entry point against the bare call. Both get new memory for their result.
func (c *Case) prepareQuantizer(accelerated bool) (*Trial, error) {
	from := &c.operands[0]
	values := unsafe.Slice((*float32)(unsafe.Pointer(&pool{Type: capi.F32}.fill(from.NBytes(), 0)[0])), from.Len())
	var importance []float32
	if c.Type.NeedsWeights() {
		importance = slices.Repeat([]float32{1}, from.Ne[0])
	}
	var blocks []byte
	run := func() (err error) {
		if accelerated {
			blocks, err = ggml.Type(c.Type).Quantize(values, from.Ne[1], from.Ne[0], importance)
			return err
		}
		blocks = make([]byte, c.node.Desc.NBytes())
		return capi.Quantize(c.Type, c.Type == capi.Q8_1 || c.Type == capi.Q8_K, blocks, values, from.Ne[0], importance)
	}
	if err := run(); err != nil {
		return nil, err
	}
	return &Trial{Check: norm(c.Type, blocks), Own: accelerated && accel.EncoderOf(int32(c.Type)) != nil, ways: []func() error{run}}, nil
}

// Time returns the least time that a run takes, in seconds, in the fastest of the trial's ways. Each is run for
// at least the given length. The goroutine must be locked to its thread.
func (t *Trial) Time(length time.Duration) (float64, error) {
	const shortestBatch = 50 * time.Microsecond // far longer than reading the clock
	least := math.Inf(1)
	for _, run := range t.ways {
		for runs, spent := 1, time.Duration(0); spent < length; {
			start := time.Now()
			for range runs {
				if err := run(); err != nil {
					return 0, err
				}
			}
			batch := time.Since(start)
			least, spent = min(least, batch.Seconds()/float64(runs)), spent+batch
			if batch < shortestBatch {
				runs *= 2
			}
		}
	}
	return least, nil
}

// Free releases the trial's memory.
func (t *Trial) Free() {
	for _, n := range t.nodes {
		n.Free()
	}
}
