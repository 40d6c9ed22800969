#include "node.h"

#include <ggml-alloc.h>

static void * procedure(ggml_backend_t backend, const char * name) {
    return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(ggml_backend_get_device(backend)), name);
}

void bare_set_threads(ggml_backend_t backend, int threads) {
    ((ggml_backend_set_n_threads_t) procedure(backend, "ggml_backend_set_n_threads"))(backend, threads);
}

ggml_backend_buffer_type_t bare_repacking(ggml_backend_t backend, int index) {
    const ggml_backend_dev_get_extra_bufts_t list = procedure(backend, "ggml_backend_dev_get_extra_bufts");

    ggml_backend_buffer_type_t * types = list != NULL ? list(ggml_backend_get_device(backend)) : NULL;
    for (; types != NULL && *types != NULL; types++) {
        if (index-- == 0) {
            return *types;
        }
    }
    return NULL;
}

void bare_node_init(struct bare_node * node) {
    const size_t size = BARE_MAX_TENSORS * ggml_tensor_overhead() + ggml_graph_overhead_custom(BARE_MAX_TENSORS, false);

    *node       = (struct bare_node){ .context = ggml_init((struct ggml_init_params){ .mem_size = size, .no_alloc = true }) };
    node->graph = ggml_new_graph_custom(node->context, BARE_MAX_TENSORS, false);
}

struct ggml_tensor * bare_add_tensor(struct bare_node * node, const struct ggml_tensor * desc, ggml_backend_buffer_type_t memory, int view_of) {
    const int            i = node->n_tensors++;
    struct ggml_tensor * t = node->tensors[i] = ggml_new_tensor_1d(node->context, GGML_TYPE_I8, 0);
    *t                     = *desc;
    if (view_of >= 0) {
        t->view_src = node->tensors[view_of];
        ggml_backend_view_init(t);
        return t;
    }
    node->buffers[i] = ggml_backend_buft_alloc_buffer(memory, ggml_backend_buft_get_alloc_size(memory, t));
    if (node->buffers[i] == NULL) {
        return NULL;
    }
    ggml_backend_tensor_alloc(node->buffers[i], t, ggml_backend_buffer_get_base(node->buffers[i]));
    return t;
}

void bare_node_free(struct bare_node * node) {
    for (int i = 0; i < node->n_tensors; i++) {
        ggml_backend_buffer_free(node->buffers[i]);
    }
    ggml_free(node->context);
}
