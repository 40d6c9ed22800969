package ggml

import (
	"fmt"
	"io"
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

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
		return nil, newError(fault.New(ErrShape, "%d extra MiB; there must be 0 to %d", extraMB, capi.MaxBytes>>20))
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
