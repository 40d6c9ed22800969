package ggml

import (
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/locks"
	"github.com/ggml/ggml/internal/base/room"
	"github.com/ggml/ggml/internal/capi"
)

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
		return nil, newError(fault.Invalid(ErrShape, "the size %d is negative", memSize))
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

// openPool takes only address space. Each tensor is checked for room as it is given some.
func (c *Context) openPool() error {
	mem, err := capi.HostBufferType().Reserve(c.size + poolSlack)
	if err == nil {
		c.pool, c.poolStart = newRegion("context", mem.Buffer.Free), mem
	}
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
	if size <= c.size-c.used { // or the pool's own message is the one to give
		if err := room.CheckMapped(size); err != nil {
			return err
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

// IsAvailable reports whether the linked ggml has a supported version and a CPU
// backend (ggml_is_available, ggml_test). If it does not, [Init] says why.
func IsAvailable() bool { return capi.Load() == nil }

// TensorOverhead returns the bytes that each tensor takes from a context beyond its data (ggml_tensor_overhead).
func TensorOverhead() int { return tensorOverhead }

// GraphOverhead returns the bytes that a graph of 2,048 tensors takes from a
// context (ggml_graph_overhead). A smaller graph takes less, and a larger one more.
func GraphOverhead() int { return capi.GraphOverhead(2048) }

// EstimateMemory returns the bytes that a tensor with the given one to four
// dimensions takes from a context (ggml_estimate_memory).
func EstimateMemory(t Type, ne ...int) (int, error) {
	shape := [4]int{1, 1, 1, 1}
	if len(ne) < 1 || copy(shape[:], ne) < len(ne) {
		return 0, newError(fault.New(ErrShape, "%d dimensions; there must be 1 to 4", len(ne)))
	}
	desc, err := capi.NewDesc(t.c(), shape)
	if err != nil {
		return 0, newError(err)
	}
	return tensorOverhead + align(desc.NBytes()), nil
}

// InitAuto is [Init] with room for tensors of type t and the given shapes, and
// extraMB mebibytes more for results and graphs (ggml_init_auto).
func InitAuto(shapes [][]int, extraMB int, t Type, opts ...InitOption) (*Context, error) {
	if extraMB < 0 || extraMB > capi.MaxBytes>>20 {
		return nil, newError(fault.Invalid(ErrShape, "%d extra MiB; there must be 0 to %d", extraMB, capi.MaxBytes>>20))
	}
	total := extraMB << 20
	for _, shape := range shapes {
		size, err := EstimateMemory(t, shape...)
		if err != nil {
			return nil, err
		}
		total = min(total+size, 2*capi.MaxBytes) // too much for Init, without overflowing
	}
	return Init(total, opts...)
}

// WithTempCtx calls f with a new context of memSize bytes, frees the context
// and returns f's error (ggml_with_temp_ctx).
func WithTempCtx(memSize int, f func(*Context) error) error {
	if f == nil {
		return newError(errNil("function"))
	}
	c, err := Init(memSize)
	if err != nil {
		return err
	}
	defer c.Free()
	return f(c)
}

// inspect returns what f reads from the locked context, or zero if it is freed.
func inspect[T any](c *Context, f func() T) (result T) {
	_ = c.locked(func() error {
		result = f()
		return nil
	})
	return result
}

// GetMemSize returns the bytes in the context's pool, or 0 once it is freed (ggml_get_mem_size).
func (c *Context) GetMemSize() int { return inspect(c, func() int { return c.size }) }

// UsedMem returns the bytes of the pool that tensors and graphs have taken (ggml_used_mem).
func (c *Context) UsedMem() int { return inspect(c, func() int { return c.used }) }

// GetNoAlloc reports whether new tensors are made without memory (ggml_get_no_alloc). See [NoAlloc].
func (c *Context) GetNoAlloc() bool { return inspect(c, func() bool { return c.noAlloc }) }

// TensorNum returns the number of tensors made in the context, views and
// results included (ggml_tensor_num). A dynamic context lists none.
func (c *Context) TensorNum() int { return inspect(c, func() int { return len(c.tensors) }) }

// GetMaxTensorSize returns the bytes of the context's largest tensor (ggml_get_max_tensor_size).
func (c *Context) GetMaxTensorSize() int {
	return inspect(c, func() (size int) {
		for _, n := range c.tensors {
			size = max(size, n.desc.NBytes())
		}
		return size
	})
}

// GetFirstTensor returns the tensor that was made first, or nil if there is none (ggml_get_first_tensor).
func (c *Context) GetFirstTensor() *Tensor {
	return inspect(c, func() *Tensor { return c.tensorAt(0) })
}

// GetNextTensor returns the tensor that was made after t, or nil if t is the
// last or is not one of the context's (ggml_get_next_tensor).
func (c *Context) GetNextTensor(t *Tensor) *Tensor {
	if t.check() != nil {
		return nil
	}
	return inspect(c, func() *Tensor {
		i, found := searchBySerial(c.tensors, t.node)
		if !found {
			return nil
		}
		return c.tensorAt(i + 1)
	})
}

func (c *Context) tensorAt(i int) *Tensor {
	if i >= len(c.tensors) {
		return nil
	}
	return c.tensors[i].handle
}

// PrintMemStatus writes how much of the pool is used and free (ggml_print_mem_status).
func (c *Context) PrintMemStatus(w io.Writer) error {
	return c.print(w, func(text *strings.Builder) {
		fmt.Fprintf(text, "%d of %d bytes used, %d free\n", c.used, c.size, c.size-c.used)
	})
}

// PrintObjects writes a line for each tensor and graph in the context (ggml_print_objects).
func (c *Context) PrintObjects(w io.Writer) error {
	return c.print(w, func(text *strings.Builder) {
		for _, n := range c.tensors {
			fmt.Fprintf(text, "tensor %v, %d bytes", &n.desc, n.desc.NBytes())
			if !n.isLeaf() {
				fmt.Fprintf(text, ", from %v", n.fn)
			}
			if n.name != "" {
				fmt.Fprintf(text, ", named %q", n.name)
			}
			text.WriteByte('\n')
		}
		for _, g := range c.graphs {
			fmt.Fprintf(text, "graph, %d nodes\n", len(g.nodes))
		}
	})
}

// print composes a text under the context's lock, and writes it without.
func (c *Context) print(w io.Writer, compose func(*strings.Builder)) error {
	var text strings.Builder
	err := c.locked(func() error {
		compose(&text)
		return nil
	})
	if err != nil {
		return newError(err)
	}
	return writeText(w, text.String())
}

func writeText(w io.Writer, text string) error {
	if w == nil {
		return newError(errNil("writer"))
	}
	_, err := io.WriteString(w, text)
	return newError(err)
}
