#include "bare.h"

#include <ggml-alloc.h>

#include "node.h"

static ggml_backend_t cpu_backend(int threads) {
    ggml_backend_t backend = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
    bare_set_threads(backend, threads);
    return backend;
}

static struct ggml_context * new_context(void) {
    return ggml_init((struct ggml_init_params){.mem_size = 4 << 20, .no_alloc = true});
}

struct bare_graph bare_add(void) {
    struct ggml_context * c = new_context();
    struct bare_graph     g = {cpu_backend(1), ggml_new_graph(c)};

    g.output = ggml_add(c, ggml_new_tensor_1d(c, GGML_TYPE_F32, 5), ggml_new_tensor_1d(c, GGML_TYPE_F32, 5));
    ggml_build_forward_expand(g.graph, g.output);
    ggml_backend_buffer_clear(ggml_backend_alloc_ctx_tensors(c, g.backend), 0);
    return g;
}

struct bare_graph bare_step(int threads, int inputs, int hidden, int classes, int batch) {
    // As in ggml's own training code, what lasts has a buffer, and the graph allocator places the rest.
    struct ggml_context *lasting = new_context(), *c = new_context();
    struct bare_graph    g = {cpu_backend(threads), ggml_new_graph_custom(c, GGML_DEFAULT_GRAPH_SIZE, true)};

    const int shapes[7][2] = {{inputs, batch}, {classes, batch}, {inputs, hidden}, {hidden, 1}, {hidden, classes}, {classes, 1}, {7, 1}};
    for (int i = 0; i < 7; i++) {
        g.inputs[i] = ggml_new_tensor_2d(lasting, GGML_TYPE_F32, shapes[i][0], shapes[i][1]);
    }
    struct ggml_tensor *images = g.inputs[0], *labels = g.inputs[1], **params = g.inputs + 2, *settings = g.inputs[6];
    for (int i = 0; i < 4; i++) {
        ggml_set_param(params[i]);
    }

    struct ggml_tensor * h = ggml_relu(c, ggml_add(c, ggml_mul_mat(c, params[0], images), params[1]));
    g.output = ggml_cross_entropy_loss(c, ggml_add(c, ggml_mul_mat(c, params[2], h), params[3]), labels);
    ggml_set_loss(g.output);
    ggml_set_output(g.output);
    ggml_build_forward_expand(g.graph, g.output);

    struct ggml_tensor * seed = ggml_new_tensor_1d(lasting, GGML_TYPE_F32, 1);
    struct ggml_tensor * accumulators[GGML_DEFAULT_GRAPH_SIZE] = {0};
    accumulators[ggml_graph_n_nodes(g.graph) - 1] = seed;
    ggml_build_backward_expand(c, g.graph, accumulators);

    for (int i = 0; i < 4; i++) {
        struct ggml_tensor *m = ggml_dup_tensor(lasting, params[i]), *v = ggml_dup_tensor(lasting, params[i]);
        ggml_build_forward_expand(g.graph, ggml_opt_step_adamw(c, params[i], ggml_graph_get_grad(g.graph, params[i]), m, v, settings));
    }

    ggml_backend_buffer_clear(ggml_backend_alloc_ctx_tensors(lasting, g.backend), 0);
    ggml_backend_tensor_set(seed, &(float){1}, 0, sizeof(float));
    ggml_gallocr_alloc_graph(ggml_gallocr_new(ggml_backend_get_default_buffer_type(g.backend)), g.graph);
    return g;
}
