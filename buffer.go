package ggml

import (
	"cmp"
	"slices"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// Buffer is device memory that holds the tensors of a context. It does not depend on the backend that made it.
type Buffer struct {
	region *region
	buffer capi.Buffer
	name   string
	size   int
	parts  []*Buffer // of a multi-buffer
}

// BackendAllocCtxTensors gives every tensor of a [NoAlloc] context that has no
// memory a place, filled with zeros, in one new buffer on b's device
// (ggml_backend_alloc_ctx_tensors). It is an error if there is no such tensor.
func (c *Context) BackendAllocCtxTensors(b *Backend) (*Buffer, error) {
	if err := b.check(); err != nil {
		return nil, newError(err)
	}
	return c.allocTensors(b.memory)
}

// BackendAllocCtxTensorsPinned is [Context.BackendAllocCtxTensors] in page-locked
// host memory, which the CPU computes on as usual and b's device can reach by itself.
// On a CUDA backend, [Backend.TensorCopyAsync] to and from it is only queued.
// If the device has no such memory, ordinary memory is used. ggmlR has no such call.
func (c *Context) BackendAllocCtxTensorsPinned(b *Backend) (*Buffer, error) {
	if err := b.check(); err != nil {
		return nil, newError(err)
	}
	return c.allocTensors(b.device.PinnedBufferType())
}

func (c *Context) allocTensors(memory capi.BufferType) (*Buffer, error) {
	var buffer *Buffer
	err := c.locked(func() (err error) {
		if c.dyn != nil {
			return errStaticOnly
		}
		var homeless []*node
		for _, n := range c.tensors {
			if n.root == n && !n.live() {
				homeless = append(homeless, n)
			}
		}
		if len(homeless) == 0 {
			return fault.New(ErrUnsupported, "every tensor of the context has memory already; only a NoAlloc context leaves them without")
		}
		c.moves++
		buffer, err = newBuffer(memory, homeless)
		return err
	})
	return buffer, newError(err)
}

func newBuffer(memory capi.BufferType, tensors []*node) (*Buffer, error) {
	steps := make([]capi.Step, len(tensors))
	for i, n := range tensors {
		desc := n.desc
		if desc.Len() == 0 { // ggml makes no buffer for nothing
			desc = capi.Desc{Type: capi.I8, Ne: [4]int{1, 1, 1, 1}}
		}
		desc = desc.Packed()
		steps[i] = capi.NewStep(&desc)
	}
	p, err := capi.NewProgram(steps, nil)
	if err != nil {
		return nil, err
	}
	defer p.Free()
	buffer, err := p.AllocAll(memory)
	if err != nil {
		return nil, err
	}
	r := newRegion("buffer", buffer.Free)
	for i, n := range tensors {
		n.settleAt(r, p.Mem(i))
	}
	err = buffer.Clear(0)
	for _, n := range tensors {
		if err == nil && n.host != nil {
			err = n.initialize()
		}
	}
	if err != nil {
		r.free()
		return nil, err
	}
	return &Buffer{region: r, buffer: buffer, name: memory.Name(), size: buffer.Size()}, nil
}

// Err returns ErrFreed if the buffer can no longer be used, and otherwise nil.
func (b *Buffer) Err() error { return newError(b.check()) }

func (b *Buffer) check() error {
	if b == nil || b.region == nil {
		return errNil("buffer")
	}
	return b.region.check()
}

// Free waits for running work, then releases the memory
// (ggml_backend_buffer_free). The tensors in it return ErrFreed from then on.
func (b *Buffer) Free() {
	if b != nil {
		b.region.free()
	}
}

// Name returns the kind of memory, such as "CPU", or "" once it is freed (ggml_backend_buffer_name).
func (b *Buffer) Name() string {
	if b.check() != nil {
		return ""
	}
	return b.name
}

// GetSize returns the length in bytes, or 0 once it is freed (ggml_backend_buffer_get_size).
func (b *Buffer) GetSize() int {
	if b.check() != nil {
		return 0
	}
	return b.size
}

// BufferUsage tells a [Sched] what a buffer holds.
type BufferUsage int

// The uses of a buffer.
const (
	BufferUsageAny     BufferUsage = iota // ggml_backend_buffer_usage_any
	BufferUsageWeights                    // ops run where their weights are: ggml_backend_buffer_usage_weights
	BufferUsageCompute                    // ggml_backend_buffer_usage_compute
)

// BackendMultiBufferAllocBuffer returns one handle for several buffers
// (ggml_backend_multi_buffer_alloc_buffer). Freeing it, clearing it or setting
// its usage does so to each of them.
func BackendMultiBufferAllocBuffer(buffers []*Buffer) (*Buffer, error) {
	if len(buffers) == 0 {
		return nil, newError(fault.Invalid(ErrShape, "a multi-buffer needs at least one buffer"))
	}
	multi := &Buffer{}
	for _, b := range buffers {
		if err := b.check(); err != nil {
			return nil, newError(err)
		}
		if !slices.Contains(multi.parts, b) {
			multi.parts, multi.size = append(multi.parts, b), multi.size+b.size
		}
	}
	multi.name = buffers[0].name
	multi.region = newRegion("buffer", func() {
		for _, b := range multi.parts {
			b.Free()
		}
	})
	multi.region.cleanup.Stop() // the parts outlive a forgotten multi-buffer
	return multi, nil
}

// IsMultiBuffer reports whether b came from [BackendMultiBufferAllocBuffer]
// (ggml_backend_buffer_is_multi_buffer).
func (b *Buffer) IsMultiBuffer() bool { return b.check() == nil && b.parts != nil }

// each calls f on each allocation of b, idle and locked.
func (b *Buffer) each(f func(*region, capi.Buffer)) error {
	if err := b.check(); err != nil {
		return err
	}
	if b.parts == nil {
		return b.region.locked(func() error {
			err := b.region.settle()
			f(b.region, b.buffer)
			return err
		})
	}
	for _, part := range b.parts {
		if err := part.each(f); err != nil {
			return err
		}
	}
	return nil
}

// all reports whether b is live and the memory of all its allocations passes the test.
func (b *Buffer) all(test func(capi.BufferType) bool) bool {
	ok := true
	return b.each(func(_ *region, buffer capi.Buffer) { ok = ok && test(buffer.Type()) }) == nil && ok
}

// Clear sets every byte of the buffer, and so of its tensors, to value (ggml_backend_buffer_clear).
func (b *Buffer) Clear(value byte) error {
	var failure error
	err := b.each(func(r *region, buffer capi.Buffer) {
		r.fills++
		failure = cmp.Or(failure, buffer.Clear(value))
	})
	return newError(cmp.Or(err, failure))
}

// Reset drops what the device has noted about the buffer's tensors, and leaves
// their data (ggml_backend_buffer_reset). Most devices note nothing.
func (b *Buffer) Reset() error {
	return newError(b.each(func(_ *region, buffer capi.Buffer) { buffer.Reset() }))
}

// IsHost reports whether the buffer is in the host's memory (ggml_backend_buffer_is_host).
func (b *Buffer) IsHost() bool { return b.all(capi.BufferType.IsHost) }

// SetUsage says what the buffer holds, for the graphs that a [Sched] allocates
// from now on (ggml_backend_buffer_set_usage, ggml_backend_multi_buffer_set_usage).
func (b *Buffer) SetUsage(usage BufferUsage) error {
	if usage < BufferUsageAny || usage > BufferUsageCompute {
		return newError(fault.New(ErrUnsupported, "there is no buffer usage %d", usage))
	}
	return newError(b.each(func(_ *region, buffer capi.Buffer) { buffer.SetUsage(int(usage)) }))
}

// GetUsage returns what [Buffer.SetUsage] set (ggml_backend_buffer_get_usage).
// It is BufferUsageAny at first, and for a multi-buffer whose parts differ.
func (b *Buffer) GetUsage() BufferUsage {
	var usages []int
	err := b.each(func(_ *region, buffer capi.Buffer) { usages = append(usages, buffer.Usage()) })
	if err != nil || len(slices.Compact(usages)) > 1 {
		return BufferUsageAny
	}
	return BufferUsage(usages[0])
}
