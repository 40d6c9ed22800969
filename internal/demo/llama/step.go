package llama

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/room"
)

// A step is the graph that takes n tokens, stores their keys and values, and
// attends to the first window positions of the cache. Positions are an input,
// so one step can be run again and again.
type step struct {
	*Model
	n, window int
	c         *ggml.Context
	graph     *ggml.Graph
	compute   func(*ggml.Graph) error
	missing   error           // the first weight that the file lacks, or has in another shape
	used      map[string]bool // the tensors of the file that the graph reads

	tokens, positions, mask, logits *ggml.Tensor

	positionData []int32
	maskData     []uint16
	result       []float32
}

func newStep(m *Model, n, window int) (*step, error) {
	const tensorsPerLayer = 64
	c, err := ggml.Init((m.Layers+1)*tensorsPerLayer*tensorRoom+1<<20, ggml.NoAlloc())
	if err != nil {
		return nil, err
	}
	mask, err := room.Make[uint16](window, n)
	if err != nil {
		c.Free()
		return nil, err
	}
	s := &step{
		Model: m, n: n, window: window, c: c, used: map[string]bool{},
		tokens:       c.NewTensor1D(ggml.TypeI32, n),
		positions:    c.NewTensor1D(ggml.TypeI32, n),
		mask:         c.NewTensor2D(ggml.TypeF16, window, n),
		positionData: make([]int32, n),
		maskData:     mask,
	}
	s.logits = s.forward()
	s.graph, err = c.BuildForwardExpand(s.logits)
	s.result = make([]float32, s.logits.Nelements())
	return s, cmp.Or(s.missing, err)
}

func (s *step) free() {
	if s != nil {
		s.c.Free()
	}
}

func (s *step) forward() *ggml.Tensor {
	c := s.c
	x := c.GetRows(s.weight("token_embd"), s.tokens)
	for layer := range s.Layers {
		block := fmt.Sprintf("blk.%d.", layer)
		x = c.Add(x, s.attention(layer, block, s.norm(block+"attn_norm", x)))
		if layer == s.Layers-1 { // from here on only the last token matters
			x = c.View1D(x, s.Width, (s.n-1)*x.Nb()[1])
		}
		h := s.norm(block+"ffn_norm", x)
		h = c.SwigluSplit(s.linear(block+"ffn_gate", h), s.linear(block+"ffn_up", h))
		x = c.Add(x, s.linear(block+"ffn_down", h))
	}
	output := "output"
	if s.weights["output.weight"] == nil {
		output = "token_embd" // the model ties the two
	}
	return s.linear(output, s.norm("output_norm", x))
}

func (s *step) attention(layer int, block string, x *ggml.Tensor) *ggml.Tensor {
	c := s.c
	heads := func(name string, count int) *ggml.Tensor {
		return c.Reshape3D(s.linear(block+name, x), s.HeadLen, count, s.n)
	}
	q := c.Permute(s.rotate(heads("attn_q", s.Heads)), 0, 2, 1, 3)
	keys := s.remember(s.keys[layer], s.rotate(heads("attn_k", s.KVHeads)))
	values := s.remember(s.values[layer], heads("attn_v", s.KVHeads))

	mixed := c.FlashAttnExt(q, keys, values, s.mask, float32(1/math.Sqrt(float64(s.HeadLen))), 0, 0)
	return s.linear(block+"attn_output", c.Reshape2D(mixed, s.Heads*s.HeadLen, s.n))
}

// remember writes x into a cache at the tokens' positions, and returns the
// cache's window. As a view of the write, that is read after it.
func (s *step) remember(cache, x *ggml.Tensor) *ggml.Tensor {
	written := s.c.SetRows(cache, s.c.Permute(x, 0, 2, 1, 3), s.positions)
	return s.c.View3D(written, s.HeadLen, s.window, s.KVHeads, cache.Nb()[1], cache.Nb()[2], 0)
}

// rotate encodes the tokens' positions in x, which is (element, head, token).
func (s *step) rotate(x *ggml.Tensor) *ggml.Tensor {
	rope := ggml.DefaultRopeParams()
	rope.FreqBase, rope.FreqScale, rope.AttnFactor = s.ropeBase, s.ropeStep, s.ropeGain
	factors := s.vector("rope_freqs.weight", s.ropeLen/2) // nil before Llama 3.1
	return s.c.RopeExt(x, s.positions, factors, s.ropeLen, ggml.RopeTypeNorm, rope)
}

func (s *step) norm(name string, x *ggml.Tensor) *ggml.Tensor {
	return s.c.Mul(s.c.RMSNorm(x, s.epsilon), cmp.Or(s.vector(name+".weight", s.Width), s.weight(name)))
}

func (s *step) linear(name string, x *ggml.Tensor) *ggml.Tensor {
	y := s.c.MulMat(s.weight(name), x)
	if bias := s.vector(name+".bias", y.Shape()[0]); bias != nil {
		y = s.c.Add(y, bias)
	}
	return y
}

func (s *step) weight(name string) *ggml.Tensor {
	w := s.weights[name+".weight"]
	s.used[name+".weight"] = true
	if w == nil && s.missing == nil {
		s.missing = fmt.Errorf("the file has no tensor %s.weight", name)
	}
	return w
}

// vector returns the named tensor of n elements, or nil. A shorter one would be repeated in silence.
func (s *step) vector(name string, n int) *ggml.Tensor {
	v := s.weights[name]
	s.used[name] = true
	if v != nil && n > 0 && v.Shape() != [4]int{n, 1, 1, 1} && s.missing == nil {
		s.missing = fmt.Errorf("the tensor %s has the wrong shape: %v, not a vector of %d", name, v.Shape(), n)
	}
	return v
}

// run computes the logits that follow tokens, the first of which is at position start.
func (s *step) run(tokens []int32, start int) error {
	const hidden = 0xfc00 // minus infinity in F16
	for i := range tokens {
		s.positionData[i] = int32(start + i)
		row := s.maskData[i*s.window:][:s.window]
		clear(row)
		for later := start + i + 1; later < s.window; later++ {
			row[later] = hidden
		}
	}
	if err := cmp.Or(s.tokens.SetI32(tokens), s.positions.SetI32(s.positionData), s.mask.SetData(s.maskData, 0)); err != nil {
		return err
	}
	if err := s.compute(s.graph); err != nil {
		return err
	}
	return s.logits.ReadF32(s.result)
}
