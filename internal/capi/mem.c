#include "mem.h"

struct ggml_tensor gg_bytes_at(struct gg_mem mem, size_t size) {
    return (struct ggml_tensor) {
        .type   = GGML_TYPE_I8,
        .buffer = mem.buffer,
        .ne     = { (int64_t) size, 1, 1, 1 },
        .nb     = { 1, size, size, size },
        .data   = (void *) mem.address,
    };
}

struct gg_mem gg_mem_of(const struct ggml_tensor * t) {
    return (struct gg_mem) { t->buffer, (uintptr_t) t->data, t->buffer != NULL && ggml_backend_buffer_is_host(t->buffer) };
}

struct transfer {
    enum gg_transfer   kind;
    struct ggml_tensor bytes;
    void *             data;
};

static void transfer(void * arg) {
    struct transfer * t    = arg;
    const size_t      size = t->bytes.nb[1];
    switch (t->kind) {
        case GG_READ:  ggml_backend_tensor_get(&t->bytes, t->data, 0, size); break;
        case GG_WRITE: ggml_backend_tensor_set(&t->bytes, t->data, 0, size); break;
        case GG_ZERO:  ggml_backend_tensor_memset(&t->bytes, 0, 0, size);    break;
    }
}

bool gg_transfer(enum gg_transfer kind, struct gg_mem mem, void * data, size_t size, struct gg_abort * abort) {
    struct transfer t = { kind, gg_bytes_at(mem, size), data };
    return gg_guarded(transfer, &t, abort);
}

static void copy(void * arg) {
    struct ggml_tensor * pair = arg;
    ggml_backend_tensor_copy(&pair[1], &pair[0]);
}

bool gg_copy(struct gg_mem dst, struct gg_mem src, size_t size, struct gg_abort * abort) {
    struct ggml_tensor pair[2] = { gg_bytes_at(dst, size), gg_bytes_at(src, size) };
    return gg_guarded(copy, pair, abort);
}

struct gg_mem gg_alloc(ggml_backend_buffer_type_t type, size_t size) {
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(type, size);
    if (buffer == NULL) {
        return (struct gg_mem) { 0 };
    }
    return (struct gg_mem) { buffer, (uintptr_t) ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_is_host(buffer) };
}
