// Compares the layouts of abi.h with live objects of ggml's CPU backend. Data
// fields come first, so that no slot is called before its table's size is proven.
#include "abi.h"

#include <string.h>

static bool device_matches(ggml_backend_dev_t handle) {
    const struct gg_device *   device   = (const struct gg_device *) handle;
    const struct gg_registry * registry = (const struct gg_registry *) ggml_backend_dev_backend_reg(handle);
    return device->registry == (ggml_backend_reg_t) registry && registry->revision == GG_REGISTRY_REVISION &&
           registry->device(device->registry, 0) == handle && device->kind(handle) == GGML_BACKEND_DEVICE_TYPE_CPU &&
           device->buffer_type(handle) == ggml_backend_dev_buffer_type(handle);
}

static bool buffer_matches(ggml_backend_buffer_type_t handle) {
    enum { BYTES = 192 };
    ggml_backend_buffer_t         allocated = ggml_backend_buft_alloc_buffer(handle, BYTES);
    const struct gg_buffer_type * type      = (const struct gg_buffer_type *) handle;
    const struct gg_buffer *      buffer    = (const struct gg_buffer *) allocated;

    const bool ok = buffer && buffer->type == handle && buffer->bytes == BYTES &&
                    buffer->slots.base(allocated) == ggml_backend_buffer_get_base(allocated) &&
                    type->device == ggml_backend_buft_get_device(handle) &&
                    type->alignment(handle) == ggml_backend_buft_get_alignment(handle) && type->on_host(handle);
    ggml_backend_buffer_free(allocated);
    return ok;
}

static enum ggml_status probe_compute(ggml_backend_t backend, struct ggml_cgraph * graph) {
    return GGML_STATUS_ABORTED;
}

static bool backend_matches(ggml_backend_dev_t device, struct ggml_cgraph * empty) {
    ggml_backend_t      handle  = ggml_backend_dev_init(device, NULL);
    struct gg_backend * backend = (struct gg_backend *) handle;

    bool ok = backend && backend->device == device && backend->guid == ggml_backend_guid(handle);
    if (ok) {
        struct gg_backend copy = *backend;
        copy.compute           = probe_compute;
        ok                     = ggml_backend_graph_compute_async((ggml_backend_t) &copy, empty) == GGML_STATUS_ABORTED;
    }
    ggml_backend_free(handle);
    return ok;
}

static void probe_kernel(struct ggml_tensor * dst, int ith, int nth, void * userdata) {}

// Op numbers shift between versions, and the binding keeps its own words after ggml's in a custom node's parameters.
static bool custom_node_matches(struct ggml_context * ctx) {
    const struct ggml_tensor * node = ggml_custom_4d(ctx, GGML_TYPE_F32, 1, 1, 1, 1, NULL, 0, probe_kernel, 3, ctx);
    struct {
        ggml_custom_op_t kernel;
        int              tasks;
        void *           userdata;
    } params;
    memcpy(&params, node->op_params, sizeof params);
    return node->op == GGML_OP_CUSTOM && params.kernel == probe_kernel && params.tasks == 3 && params.userdata == ctx;
}

const char * gg_abi_mismatch(ggml_backend_dev_t cpu) {
    struct ggml_context * ctx = ggml_init((struct ggml_init_params){ .mem_size = 4096, .no_alloc = true });

    const char * mismatch = NULL;
    if (!custom_node_matches(ctx)) {
        mismatch = "custom nodes";
    } else if (!device_matches(cpu)) {
        mismatch = "devices";
    } else if (!buffer_matches(ggml_backend_dev_buffer_type(cpu))) {
        mismatch = "buffers";
    } else if (!backend_matches(cpu, ggml_new_graph_custom(ctx, 1, false))) {
        mismatch = "backends";
    }
    ggml_free(ctx);
    return mismatch;
}
