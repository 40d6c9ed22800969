// Package llama runs language models of the llama architecture from GGUF files.
// It computes through the public API, and serves examples/llama, the conformance run
// and the benchmarks.
package llama

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/gguf"
)

const (
	// maxBatch is the most tokens that one graph takes.
	maxBatch = 512
	// A graph looks at the cache in multiples of windowStep positions, so that
	// it serves that many tokens before another is built.
	windowStep = 64
	// tensorRoom is more than a context needs to describe one tensor.
	tensorRoom = 1024

	defaultContext = 4096
)

// Options says how to load a model.
type Options struct {
	// Context is how many tokens the cache holds. 0 means the model's own
	// length, up to 4096.
	Context int
	// CacheF32 keeps keys and values in F32, not F16.
	CacheF32 bool
}

// A Model is a set of weights on a backend, and the cache of one sequence. It
// is for one goroutine at a time.
type Model struct {
	Config
	Tokenizer *Tokenizer

	backend *ggml.Backend
	weights map[string]*ggml.Tensor
	keys    []*ggml.Tensor // for each layer, (element, position, head)
	values  []*ggml.Tensor
	release []func()

	alloc *ggml.Gallocr
	sched *ggml.Sched // made only for a backend that lacks some op
	step  *step       // the last graph, kept while it fits
	seen  int         // tokens in the cache
}

// Load reads the model at path onto b, which must outlive it.
func Load(path string, b *ggml.Backend, opts Options) (*Model, error) {
	f, err := gguf.Load(path)
	if err != nil {
		return nil, err
	}
	m := &Model{backend: b}
	if err := errors.Join(m.load(f, opts), f.Close()); err != nil {
		m.Free()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

func (m *Model) load(f *gguf.File, opts Options) (err error) {
	meta := f.Metadata()
	if m.Config, err = readConfig(meta); err != nil {
		return err
	}
	if m.Layers > f.NTensors() {
		return fmt.Errorf("%d tensors are too few for %d layers", f.NTensors(), m.Layers)
	}
	m.Context = cmp.Or(opts.Context, min(m.Context, defaultContext))
	if m.Tokenizer, err = NewTokenizer(meta); err != nil {
		return err
	}

	c, err := ggml.Init((f.NTensors()+2*m.Layers)*tensorRoom, ggml.NoAlloc())
	if err != nil {
		return err
	}
	m.release = append(m.release, c.Free)
	cacheType := ggml.TypeF16
	if opts.CacheF32 {
		cacheType = ggml.TypeF32
	}
	for range m.Layers {
		m.keys = append(m.keys, c.NewTensor3D(cacheType, m.HeadLen, m.Context, m.KVHeads))
		m.values = append(m.values, c.NewTensor3D(cacheType, m.HeadLen, m.Context, m.KVHeads))
	}
	var buf *ggml.Buffer
	if m.weights, buf, err = f.LoadBackend(c, m.backend); err != nil { // allocates the cache too
		return err
	}
	m.release = append(m.release, buf.Free)
	if m.alloc, err = ggml.GallocrNew(ggml.GallocrOn(m.backend)); err != nil {
		return err
	}
	if err := m.prepare(1, 1); err != nil { // a missing or misshapen weight shows now
		return err
	}
	for _, name := range f.TensorNames() {
		if !m.step.used[name] {
			return fmt.Errorf("the tensor %q is not supported: the model would run without it", name)
		}
	}
	if logits, tokens := len(m.step.result), len(m.Tokenizer.pieces); logits == 0 || logits != tokens {
		return fmt.Errorf("the model gives %d logits for a vocabulary of %d", logits, tokens)
	}
	return nil
}

// Free releases the weights and the cache.
func (m *Model) Free() {
	m.step.free()
	m.alloc.Free()
	m.sched.Free()
	for _, free := range slices.Backward(m.release) {
		free()
	}
}

// Reset forgets the sequence so far.
func (m *Model) Reset() { m.seen = 0 }

// Room returns how many more tokens the cache can take.
func (m *Model) Room() int { return m.Context - m.seen }

// Eval adds tokens to the sequence and returns the logits of the one to follow.
// The next call may overwrite them.
func (m *Model) Eval(tokens []int32) ([]float32, error) {
	if len(tokens) == 0 {
		return nil, errors.New("there are no tokens to evaluate")
	}
	if len(tokens) > m.Room() {
		return nil, fmt.Errorf("%d tokens do not fit in a context of %d", m.seen+len(tokens), m.Context)
	}
	for batch := range slices.Chunk(tokens, maxBatch) {
		if err := m.prepare(len(batch), m.seen+len(batch)); err != nil {
			return nil, err
		}
		if err := m.step.run(batch, m.seen); err != nil {
			return nil, err
		}
		m.seen += len(batch)
	}
	return m.step.result, nil
}

// prepare makes m.step a graph for n tokens that end a sequence of the given length.
func (m *Model) prepare(n, length int) error {
	window := min(m.Context, (length+windowStep-1)/windowStep*windowStep)
	if m.step != nil && m.step.n == n && m.step.window == window {
		return nil
	}
	m.step.free()
	m.step = nil
	s, err := newStep(m, n, window)
	if err == nil {
		s.compute, err = m.allocate(s.graph)
	}
	if err != nil {
		s.free()
		return err
	}
	m.step = s
	return nil
}

// allocate gives g its memory and returns what computes it: the backend alone
// if it can, and otherwise a scheduler that leaves the rest to the CPU.
func (m *Model) allocate(g *ggml.Graph) (compute func(*ggml.Graph) error, err error) {
	device, alone := m.backend.GetDevice(), true
	for i := 0; i < g.NNodes() && alone && device.Type() != ggml.DeviceTypeCPU; i++ {
		alone = device.SupportsOp(g.Node(i))
	}
	if alone {
		return m.backend.GraphCompute, m.alloc.AllocGraph(g)
	}
	if m.sched == nil {
		if m.sched, err = ggml.BackendSchedNew([]*ggml.Backend{m.backend}); err != nil {
			return nil, err
		}
	}
	return m.sched.GraphCompute, m.sched.AllocGraph(g)
}

// Greedy returns the token with the largest logit.
func Greedy(logits []float32) int32 {
	best, top := 0, logits[0]
	for i, x := range logits {
		if x > top {
			best, top = i, x
		}
	}
	return int32(best)
}
