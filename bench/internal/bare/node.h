#pragma once

#include <ggml-backend.h>

enum { BARE_MAX_TENSORS = GGML_MAX_SRC + 1 };

// A graph of one node, with its memory.
struct bare_node {
    struct ggml_context * context;
    struct ggml_cgraph *  graph;
    struct ggml_tensor *  tensors[BARE_MAX_TENSORS]; // the operands, and then the result
    ggml_backend_buffer_t buffers[BARE_MAX_TENSORS];
    int                   n_tensors;
};

// Returns the given one of the buffer types in which the CPU backend repacks weights, or NULL past the last.
ggml_backend_buffer_type_t bare_repacking(ggml_backend_t backend, int index);

// Adds a tensor with the type, op, parameters and layout of desc: in a buffer of its own, or in the memory of tensor
// view_of if that is not negative. NULL means no memory.
struct ggml_tensor * bare_add_tensor(struct bare_node * node, const struct ggml_tensor * desc, ggml_backend_buffer_type_t memory, int view_of);

void bare_node_init(struct bare_node * node);
void bare_node_free(struct bare_node * node);
void bare_set_threads(ggml_backend_t backend, int threads);
