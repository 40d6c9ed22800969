package capi

/*
#include <sys/mman.h>
#include "mem.h"

static void gg_write_queued(ggml_backend_t backend, struct gg_mem mem, const void * data, size_t size) {
    struct ggml_tensor bytes = gg_bytes_at(mem, size);
    ggml_backend_tensor_set_async(backend, &bytes, data, 0, size);
}

static void gg_prefer_huge_pages(uintptr_t address, size_t size) {
#ifdef MADV_HUGEPAGE
    const uintptr_t start = GGML_PAD(address, 1 << 16);
    madvise((void *) start, (address + size - start) & ~(uintptr_t) 0xffff, MADV_HUGEPAGE);
#endif
}

static size_t gg_alloc_size(ggml_backend_buffer_type_t type, enum ggml_type element, int64_t ne0, size_t size) {
    struct ggml_tensor t = gg_bytes_at((struct gg_mem) { 0 }, size);
    t.type  = element;
    t.ne[0] = ne0;
    t.nb[0] = ggml_type_size(element);
    t.nb[1] = ggml_row_size(element, ne0);
    t.ne[1] = t.nb[1] == 0 ? 0 : (int64_t) (size / t.nb[1]);
    return ggml_backend_buft_get_alloc_size(type, &t);
}
*/
import "C"

import (
	"unsafe"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/base/room"
)

// BufferType is a kind of memory that a device can allocate.
type BufferType struct{ p C.ggml_backend_buffer_type_t }

// HostBufferType is ordinary memory.
func HostBufferType() BufferType { return BufferType{C.ggml_backend_cpu_buffer_type()} }

// Name returns ggml's name for the memory.
func (t BufferType) Name() string { return C.GoString(C.ggml_backend_buft_name(t.p)) }

// AllocSize returns the bytes to allocate for the contiguous tensor d, with any padding that the device reads.
func (t BufferType) AllocSize(d *Desc) int {
	if !d.Type.Quantized() {
		return d.NBytes()
	}
	return int(C.gg_alloc_size(t.p, C.enum_ggml_type(d.Type), C.int64_t(d.Ne[0]), C.size_t(d.NBytes())))
}

// Alloc returns the start of a new, uninitialised buffer, all of which the process has room to write.
func (t BufferType) Alloc(size int) (Mem, error) {
	if err := t.checkRoom(size); err != nil {
		return Mem{}, err
	}
	return t.Reserve(size)
}

// checkRoom refuses host memory that malloc would promise, and that the kernel would kill the process for using.
func (t BufferType) checkRoom(size int) error {
	if !C.ggml_backend_buft_is_host(t.p) {
		return nil
	}
	return room.CheckMapped(size)
}

// Reserve is Alloc for a buffer of which only a part may ever be written.
func (t BufferType) Reserve(size int) (Mem, error) {
	var m Mem
	if err := watch(func() { m = memFromC(C.gg_alloc(t.p, C.size_t(max(size, 1)))) }); err != nil {
		return Mem{}, err
	}
	if m.Buffer.Nil() {
		return Mem{}, fault.New(fault.ErrNoMemory, "cannot allocate %d bytes of %s memory", size, t.Name())
	}
	return m, nil
}

// Buffer is one allocation of a device.
type Buffer struct{ p C.ggml_backend_buffer_t }

// Nil reports whether b is the zero Buffer.
func (b Buffer) Nil() bool { return b.p == nil }

// Free releases the buffer.
func (b Buffer) Free() { C.ggml_backend_buffer_free(b.p) }

// Size returns the buffer's length in bytes.
func (b Buffer) Size() int { return int(C.ggml_backend_buffer_get_size(b.p)) }

// Type returns the kind of memory.
func (b Buffer) Type() BufferType { return BufferType{C.ggml_backend_buffer_get_type(b.p)} }

// Clear sets every byte to value.
func (b Buffer) Clear(value byte) error {
	return watch(func() { C.ggml_backend_buffer_clear(b.p, C.uint8_t(value)) })
}

// Usage returns the hint that the scheduler reads.
func (b Buffer) Usage() int { return int(C.ggml_backend_buffer_get_usage(b.p)) }

// SetUsage sets the hint that the scheduler reads.
func (b Buffer) SetUsage(usage int) {
	C.ggml_backend_buffer_set_usage(b.p, C.enum_ggml_backend_buffer_usage(usage))
}

// Mem is an address in a buffer.
type Mem struct {
	Buffer Buffer
	Addr   uintptr
	Host   bool // Addr can be read and written directly
}

var _ [unsafe.Sizeof(Mem{})]byte = [C.sizeof_struct_gg_mem]byte{}

func memFromC(m C.struct_gg_mem) Mem { return Mem{Buffer{m.buffer}, uintptr(m.address), bool(m.host)} }

func (m Mem) c() C.struct_gg_mem {
	return C.struct_gg_mem{buffer: m.Buffer.p, address: C.uintptr_t(m.Addr), host: C.bool(m.Host)}
}

// Add returns the address offset bytes further on.
func (m Mem) Add(offset int) Mem {
	m.Addr += uintptr(offset)
	return m
}

// Bytes returns the n bytes at m, which must be host memory, without copying them.
func (m Mem) Bytes(n int) []byte {
	if n == 0 {
		return nil
	}
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&m.Addr)), n)
}

// Read fills dst from m.
func (m Mem) Read(dst []byte) error {
	if m.Host {
		copy(dst, m.Bytes(len(dst)))
		return nil
	}
	return m.transfer(C.GG_READ, unsafe.SliceData(dst), len(dst))
}

// Write copies src to m.
func (m Mem) Write(src []byte) error {
	if m.Host {
		copy(m.Bytes(len(src)), src)
		return nil
	}
	return m.transfer(C.GG_WRITE, unsafe.SliceData(src), len(src))
}

// WriteQueued copies src to m after the work queued on b, which must have consumed src when the call returns.
func (m Mem) WriteQueued(b Backend, src []byte) error {
	if len(src) == 0 {
		return nil
	}
	return watch(func() { C.gg_write_queued(b.p, m.c(), unsafe.Pointer(&src[0]), C.size_t(len(src))) })
}

// PreferHugePages asks the kernel for huge pages if m is a large stretch of
// host memory, which spares scattered reads most of their TLB misses.
func (m Mem) PreferHugePages(n int) {
	if m.Host && n >= 4<<20 {
		C.gg_prefer_huge_pages(C.uintptr_t(m.Addr), C.size_t(n))
	}
}

// Zero clears the n bytes at m.
func (m Mem) Zero(n int) error {
	if m.Host {
		clear(m.Bytes(n))
		return nil
	}
	return m.transfer(C.GG_ZERO, nil, n)
}

func (m Mem) transfer(kind C.enum_gg_transfer, data *byte, n int) error {
	return move(n, func(abort *C.struct_gg_abort) C.bool {
		return C.gg_transfer(kind, m.c(), unsafe.Pointer(data), C.size_t(n), abort)
	})
}

// move makes a call that moves n bytes, and returns why ggml or the device refused.
func move(n int, call func(*C.struct_gg_abort) C.bool) error {
	if n == 0 {
		return nil
	}
	var abort C.struct_gg_abort
	var ok C.bool
	if err := watch(func() { ok = call(&abort) }); err != nil || ok {
		return err
	}
	return aborted(fault.ErrUnsupported, &abort)
}

// CopyFrom copies n bytes from src, which may be on another device, to m.
func (m Mem) CopyFrom(src Mem, n int) error {
	switch {
	case src.Host:
		return m.Write(src.Bytes(n))
	case m.Host:
		return src.Read(m.Bytes(n))
	}
	return move(n, func(abort *C.struct_gg_abort) C.bool { return C.gg_copy(m.c(), src.c(), C.size_t(n), abort) })
}
