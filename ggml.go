package ggml

import (
	"log/slog"
	"runtime"
	"sync/atomic"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/capi"
)

// Version returns the version of the ggml library in use (ggml_version).
func Version() string { return capi.Version() }

// LibraryPath returns the file from which ggml was loaded.
func LibraryPath() string { return capi.LibraryPath() }

// SetLogger sends the messages of ggml, which has one log for the whole
// process, to l (ggml_log_set_r). With nil they are dropped, as they are at the
// start (ggml_log_set_default). The logger must not call this package.
func SetLogger(l *slog.Logger) { capi.SetLogger(l) }

// Context makes tensors and graphs, and owns them until it is freed or reset.
type Context struct {
	// mu guards the fields below, and the data and the changing fields of the
	// tensors made here. Contexts are locked before regions, and regions before backends.
	mu locks.Lock

	// gen is what live tensors hold. It is 0 in a freed context, and read without the lock.
	gen atomic.Uint64

	size, used int
	noAlloc    bool
	pool       *region // made when the first tensor needs it
	poolStart  capi.Mem
	placed     []*region // made by Place
	constants  []*constant
	tensors    []*node
	graphs     []*Graph

	// moves counts the changes of where tensors live or how they are kept, so that graphs notice them.
	moves uint64

	dyn *dynamic // nil unless the context is dynamic

	// owner is set in the stand-in through which a dynamic context builds
	// nodes that its user never sees.
	owner *Context
}

// InitOption configures [Init].
type InitOption func(*initConfig)

type initConfig struct {
	noAlloc bool
	dynamic bool
	backend *Backend
}

// NoAlloc makes tensors without memory, which [Context.BackendAllocCtxTensors],
// a [Gallocr] or a [Sched] gives them later.
func NoAlloc() InitOption { return func(c *initConfig) { c.noAlloc = true } }

// Dynamic makes a context that needs no graphs: it grows on demand, computes on
// b, and behaves as if each op ran when it was called. Init ignores memSize.
// The backend must outlive the context.
func Dynamic(b *Backend) InitOption {
	return func(c *initConfig) { c.dynamic, c.backend = true, b }
}

// Init returns a context with a pool of memSize bytes (ggml_init). Each tensor
// takes its data and a few hundred bytes from the pool, and each graph about 40
// bytes a tensor. Init also checks the version of the linked ggml.
func Init(memSize int, opts ...InitOption) (*Context, error) {
	config := configure(initConfig{}, opts)
	if err := capi.Load(); err != nil {
		return nil, newError(err)
	}
	if memSize < 0 {
		return nil, newError(fault.New(ErrShape, "the size %d is negative", memSize))
	}
	if memSize > capi.MaxBytes {
		return nil, newError(fault.New(ErrNoMemory, "%d bytes are past the limit of %d", memSize, capi.MaxBytes))
	}
	c := &Context{size: align(memSize), noAlloc: config.noAlloc}
	c.gen.Store(1)
	var err error
	switch {
	case config.dynamic:
		c.dyn, err = newDynamic(c, config)
	case !config.noAlloc:
		err = c.openPool()
	}
	if err != nil {
		return nil, newError(err)
	}
	return c, nil
}

// configure applies the options that are not nil to the defaults.
func configure[C any, O ~func(*C)](defaults C, opts []O) C {
	for _, opt := range opts {
		if opt != nil {
			opt(&defaults)
		}
	}
	return defaults
}

// Err returns ErrFreed if the context can no longer be used, and otherwise nil.
func (c *Context) Err() error { return newError(c.check()) }

func (c *Context) check() error {
	if c == nil {
		return errNil("context")
	}
	if c.self().gen.Load() == 0 {
		return fault.New(ErrFreed, "the context was freed")
	}
	return nil
}

// self returns the context that c stands in for, or c.
func (c *Context) self() *Context {
	if c.owner != nil {
		return c.owner
	}
	return c
}

// locked calls f with the live context locked for writing.
func (c *Context) locked(f func() error) error {
	if c == nil {
		return errNil("context")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.check(); err != nil {
		return err
	}
	return f()
}

// Free waits for running work, then releases the context's memory (ggml_free).
// Its tensors and graphs return ErrFreed from then on.
func (c *Context) Free() {
	_ = c.locked(func() error {
		c.gen.Store(0)
		c.forget()
		c.pool.free()
		return nil
	})
}

// Reset empties the context and keeps its pool (ggml_reset). The tensors and
// graphs made so far return ErrStale from then on.
func (c *Context) Reset() error {
	return newError(c.locked(func() error {
		c.gen.Add(1)
		c.forget()
		return c.pool.settle()
	}))
}

func (c *Context) forget() {
	for _, g := range c.graphs {
		g.discardProgram()
	}
	for _, r := range c.placed {
		r.free()
	}
	for _, k := range c.constants {
		k.free()
	}
	if c.dyn != nil {
		c.dyn.clear()
	}
	c.tensors, c.graphs, c.placed, c.constants, c.used = nil, nil, nil, nil, 0
}

// SetNoAlloc chooses whether the tensors made from now on get no memory from
// the pool (ggml_set_no_alloc). See [NoAlloc].
func (c *Context) SetNoAlloc(noAlloc bool) error {
	return newError(c.locked(func() error {
		if c.dyn != nil {
			return errStaticOnly
		}
		c.noAlloc = noAlloc
		return nil
	}))
}

// poolAlignment is ggml's, so that a pool sized for ggml is large enough.
const poolAlignment = 16

func align(n int) int { return (n + poolAlignment - 1) &^ (poolAlignment - 1) }

var tensorOverhead = capi.TensorOverhead()

func (c *Context) openPool() (err error) {
	c.pool, c.poolStart, err = allocRegion(capi.HostBufferType(), c.size+poolSlack)
	return err
}

// poolSlack is the room for moving a tensor's data down to the start of a cache line.
const poolSlack = 64

// charge takes n bytes from the pool.
func (c *Context) charge(n int, what string) error {
	if n > c.size-c.used {
		return fault.New(ErrNoMemory, "the %s needs %d bytes and the context has %d of %d available; give Init a larger size",
			what, n, c.size-c.used, c.size)
	}
	c.used += n
	return nil
}

// adopt makes n a tensor of this locked, static context, and gives it memory unless that is left for later.
func (c *Context) adopt(n *node) error {
	size := 0
	owns := n.root == n && !c.noAlloc
	if owns {
		size = align(n.desc.NBytes())
		if c.pool == nil {
			if err := c.openPool(); err != nil {
				return err
			}
		}
	}
	if err := c.charge(tensorOverhead+size, "tensor"); err != nil {
		return err
	}
	c.tensors = append(c.tensors, n)
	if !owns {
		return nil
	}
	mem := c.poolStart.Add((c.used - size) &^ (poolSlack - 1))
	n.settleAt(c.pool, mem)
	return n.initialize()
}

var defaultThreads atomic.Int64

// SetNThreads sets the number of threads of [Context.GraphCompute] and of CPU
// backends that have no count of their own (ggml_set_n_threads,
// ggml_set_omp_threads). Until it is called they follow GOMAXPROCS.
func SetNThreads(n int) error {
	if err := checkThreads(n); err != nil {
		return newError(err)
	}
	defaultThreads.Store(int64(n))
	return nil
}

// GetNThreads returns the number of threads in use by default (ggml_get_n_threads).
func GetNThreads() int {
	if n := defaultThreads.Load(); n > 0 {
		return int(n)
	}
	return min(runtime.GOMAXPROCS(0), maxThreads)
}

const maxThreads = 512

func checkThreads(n int) error {
	if n < 1 || n > maxThreads {
		return fault.New(ErrShape, "%d threads; the count must be from 1 to %d", n, maxThreads)
	}
	return nil
}
