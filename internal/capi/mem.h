// Access to the bytes of backend buffers.
#pragma once

#include <ggml-backend.h>

#include "guard.h"

// An address in a buffer, laid out as capi.Mem is in Go.
struct gg_mem {
    ggml_backend_buffer_t buffer;
    uintptr_t             address;
    bool                  host;
};

enum gg_transfer { GG_READ, GG_WRITE, GG_ZERO };

// Describes size bytes at mem as a tensor, which is how ggml's transfers address memory.
struct ggml_tensor gg_bytes_at(struct gg_mem mem, size_t size);

struct gg_mem gg_mem_of(const struct ggml_tensor * t);

bool gg_transfer(enum gg_transfer kind, struct gg_mem mem, void * data, size_t size, struct gg_abort * abort);
bool gg_copy(struct gg_mem dst, struct gg_mem src, size_t size, struct gg_abort * abort);

// Returns the start of a new buffer, which is NULL if there is no room.
struct gg_mem gg_alloc(ggml_backend_buffer_type_t type, size_t size);
