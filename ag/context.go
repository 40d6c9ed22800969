package ag

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"weak"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// Context makes tensors and layers on one device, and holds the random
// generator behind initial weights, dropout and shuffling. Make one with [New].
type Context struct {
	dynamic *ggml.Context
	backend *ggml.Backend
	owned   bool // whether Free frees the backend
	source  rand.PCG
	dtype   ggml.Type
	norms   []weak.Pointer[BatchNorm] // for StateOf
}

// An Option configures [New].
type Option func(*settings)

type settings struct {
	device  string
	backend *ggml.Backend
	seed    uint64
}

// Device chooses where to compute: "cpu", which is the default; "auto" or
// "gpu" for the best device there is, which may be the CPU; or a name that
// "ggml info" lists. It ports ag_device.
func Device(name string) Option { return func(s *settings) { s.device = name } }

// Backend computes on a backend that the caller has configured and will free.
// It takes precedence over [Device].
func Backend(b *ggml.Backend) Option { return func(s *settings) { s.backend = b } }

// Seed makes initial weights, dropout and shuffling repeatable, as R's set.seed does.
func Seed(seed uint64) Option { return func(s *settings) { s.seed = seed } }

// New returns a context. Free it when its parameters are no longer needed.
func New(opts ...Option) (*Context, error) {
	s := settings{device: "cpu", seed: rand.Uint64()}
	for _, opt := range opts {
		if opt != nil {
			opt(&s)
		}
	}
	c := &Context{backend: s.backend, owned: s.backend == nil, dtype: ggml.TypeF32}
	c.SetSeed(s.seed)

	var err error
	if c.owned {
		if c.backend, err = ggml.BackendInitByName(s.device, ""); err != nil {
			return nil, err
		}
	}
	if c.dynamic, err = ggml.Init(0, ggml.Dynamic(c.backend)); err != nil {
		c.Free()
		return nil, err
	}
	return c, nil
}

// Free releases the context and its parameters. It is safe twice and on nil.
func (c *Context) Free() {
	if c == nil {
		return
	}
	c.dynamic.Free()
	if c.owned {
		c.backend.Free()
	}
}

// GGML returns the dynamic context beneath, for the ops that this package does not wrap.
func (c *Context) GGML() *ggml.Context {
	if c == nil {
		return nil
	}
	return c.dynamic
}

// Device returns the device that the context computes on. It ports ag_default_device.
func (c *Context) Device() *ggml.Device {
	if c == nil {
		return nil
	}
	return c.backend.GetDevice()
}

// Dtype returns the precision of matrix products. It ports ag_default_dtype.
func (c *Context) Dtype() ggml.Type {
	if c == nil {
		return ggml.TypeF32
	}
	return c.dtype
}

// SetDtype sets the precision of later matrix products to F32, F16 or BF16.
// Parameters, results and gradients stay F32. It ports ag_dtype.
func (c *Context) SetDtype(t ggml.Type) error {
	if c == nil {
		return fault.Invalid(ggml.ErrFreed, "ag.SetDtype: the context is nil")
	}
	if t != ggml.TypeF32 && t != ggml.TypeF16 && t != ggml.TypeBF16 {
		return fault.New(ggml.ErrType, "ag.SetDtype takes F32, F16 or BF16, not %v", t)
	}
	c.dtype = t
	return nil
}

// SetSeed restarts the random generator, as R's set.seed does.
func (c *Context) SetSeed(seed uint64) {
	if c != nil {
		c.source.Seed(seed, seed^0x9e3779b97f4a7c15)
	}
}

// Noise returns a constant drawn from the standard normal distribution, with a
// shape as for [Context.Tensor]. It follows the context's seed, as dropout does.
func (c *Context) Noise(shape ...int) *ggml.Tensor {
	t, random := c.newTensor(ggml.TypeF32, 1, shape), c.random()
	values, err := t.GetF32()
	if err != nil {
		return c.GGML().Fail(err)
	}
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return c.unless(t.SetF32(values), t)
}

func (c *Context) random() *rand.Rand {
	if c == nil {
		return rand.New(&rand.PCG{}) // whatever is made from it carries an error
	}
	return rand.New(&c.source)
}

// fail returns a tensor that carries an error of the given kind.
func (c *Context) fail(kind error, format string, args ...any) *ggml.Tensor {
	if errors.Is(kind, ggml.ErrFreed) || errors.Is(kind, ggml.ErrUnsupported) { // the kinds of a nil and of a bad setting
		return c.GGML().Fail(fault.Invalid(kind, format, args...))
	}
	return c.GGML().Fail(fault.New(kind, format, args...))
}

// firstBad returns a tensor that carries the error of the first bad operand, or nil if all are sound.
func (c *Context) firstBad(operands ...*ggml.Tensor) *ggml.Tensor {
	for _, t := range operands {
		if err := t.Err(); err != nil {
			return c.GGML().Fail(err)
		}
	}
	return nil
}

// size writes a shape as "3 x 4", with further dimensions only if it has them.
func size(t *ggml.Tensor) string {
	ne := t.Shape()
	text := fmt.Sprintf("%d x %d", ne[0], ne[1])
	for _, n := range ne[2:max(2, t.NDims())] {
		text += fmt.Sprintf(" x %d", n)
	}
	return text
}
