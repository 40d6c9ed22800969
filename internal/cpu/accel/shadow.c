// Wraps the CPU backend's compute slot. Each run hands ggml a shadow of the
// graph, in which a custom node stands in for every node that has a kernel
// here. The caller's graph is never changed, and nothing about it is kept:
// planning a node costs less than checking that a cached plan still fits.
#include "shadow.h"

#include <stdlib.h>
#include <string.h>

#include "../../abi/abi.h"
#include "chain.h"
#include "loops.h"
#include "seats.h"
#include "team.h"

// A planned node and the custom node that stands in for it.
struct step {
    struct ggml_tensor         stand_in;
    const struct ggml_tensor * node;
    gg_kernel                  kernel;
    struct gg_rendezvous       rendezvous;
};

struct accelerator {
    // The backend's guid points at this copy, which is how its slots find the accelerator.
    ggml_guid guid;

    enum gg_level           level;
    const struct gg_loops * loops;
    enum ggml_status (*plain_compute)(ggml_backend_t, struct ggml_cgraph *);
    void (*plain_release)(ggml_backend_t);

    int                  capacity; // of steps and shadow, in nodes
    struct step *        steps;
    struct ggml_cgraph * shadow;
    void *               shadow_memory;

    char * scratch; // shared_bytes, then own_bytes for each thread
    size_t scratch_bytes, shared_bytes, own_bytes;

    struct gg_seats seats;
};

static struct accelerator * accelerator_of(ggml_backend_t backend) {
    return (struct accelerator *) ((struct gg_backend *) backend)->guid;
}

// ggml has no getter for this. gg_attach checks that the CPU backend's state begins with it.
static int thread_count(ggml_backend_t backend) {
    return *(const int *) ((struct gg_backend *) backend)->state;
}

static void run_step(struct ggml_tensor * stand_in, int ith, int nth, void * userdata) {
    struct accelerator * acc  = userdata;
    struct step *        step = (struct step *) stand_in;
    gg_take_seat(&acc->seats, ith, nth);

    const struct gg_team team = {
        .ith        = ith,
        .nth        = nth,
        .level      = acc->level,
        .loops      = acc->loops,
        .shared     = acc->scratch,
        .own        = acc->scratch + acc->shared_bytes + ith * acc->own_bytes,
        .rendezvous = &step->rendezvous,
    };
    step->kernel(&team, step->node);
}

static void init_stand_in(struct ggml_tensor * t, struct accelerator * acc) {
    const struct {
        ggml_custom_op_t function;
        int              tasks;
        void *           userdata;
    } params = { run_step, GGML_N_TASKS_MAX, acc };

    *t = (struct ggml_tensor){ .op = GGML_OP_CUSTOM, .ne = { 1, 1, 1, 1 }, .flags = GGML_TENSOR_FLAG_COMPUTE };
    memcpy(t->op_params, &params, sizeof params);
}

static bool reserve_nodes(struct accelerator * acc, int n) {
    if (n <= acc->capacity) {
        return true;
    }
    const size_t graph_bytes = ggml_graph_overhead_custom(n, false);

    free(acc->steps);
    free(acc->shadow_memory);
    acc->capacity      = 0;
    acc->steps         = malloc(n * sizeof(struct step));
    acc->shadow_memory = malloc(graph_bytes);
    if (acc->steps == NULL || acc->shadow_memory == NULL) {
        return false;
    }
    struct ggml_context * ctx = ggml_init((struct ggml_init_params){ graph_bytes, acc->shadow_memory, true });
    acc->shadow               = ggml_new_graph_custom(ctx, n, false);
    ggml_free(ctx);
    for (int i = 0; i < n; i++) {
        init_stand_in(&acc->steps[i].stand_in, acc);
    }
    acc->capacity = n;
    return true;
}

static bool reserve_scratch(struct accelerator * acc, int threads) {
    const size_t bytes = acc->shared_bytes + threads * acc->own_bytes;
    if (bytes <= acc->scratch_bytes) {
        return true;
    }
    free(acc->scratch);
    acc->scratch       = aligned_alloc(GG_CACHE_LINE, bytes);
    acc->scratch_bytes = acc->scratch != NULL ? bytes : 0;
    return acc->scratch != NULL;
}

// ggml gives each such row to memcpy.
static inline bool copies_few_rows(const struct ggml_tensor * node) {
    enum { FEW_ROWS = 16 };
    const struct ggml_tensor * from = node->src[0];
    return from->type == node->type && from->ne[1] * from->ne[2] * from->ne[3] <= FEW_ROWS && from->nb[0] == node->nb[0] &&
           from->nb[0] == ggml_type_size(from->type) && (ggml_are_same_shape(from, node) || ggml_is_contiguous(node));
}

// Reports that ggml computes a node in less time than planning it would take. Only exact arithmetic
// qualifies, so that how an element is rounded never depends on the size of its tensor.
static inline bool is_trivial(const struct ggml_tensor * node) {
    enum { FEW_ELEMENTS = 64 };
    switch (node->op) {
    case GGML_OP_NONE: case GGML_OP_VIEW: case GGML_OP_RESHAPE: case GGML_OP_PERMUTE: case GGML_OP_TRANSPOSE:
        return true;
    case GGML_OP_ADD: case GGML_OP_SUB: case GGML_OP_MUL: case GGML_OP_DIV: case GGML_OP_SQR: case GGML_OP_SQRT:
    case GGML_OP_CLAMP: case GGML_OP_REPEAT: case GGML_OP_CONCAT: case GGML_OP_SET: case GGML_OP_ACC:
        return gg_elements(node) < FEW_ELEMENTS && !gg_has_links(node);
    case GGML_OP_CPY: case GGML_OP_CONT: case GGML_OP_DUP:
        return gg_elements(node) < FEW_ELEMENTS || copies_few_rows(node);
    default:
        return false;
    }
}

static void add_stand_in(struct accelerator * acc, struct step * step, const struct ggml_tensor * node, struct gg_plan plan) {
    step->node        = node;
    step->kernel      = plan.kernel;
    step->rendezvous  = (struct gg_rendezvous){ 0 };
    acc->shared_bytes = gg_max(acc->shared_bytes, gg_round_up(plan.shared_bytes, GG_CACHE_LINE));
    acc->own_bytes    = gg_max(acc->own_bytes, gg_round_up(plan.own_bytes, GG_CACHE_LINE));
    ggml_graph_add_node(acc->shadow, &step->stand_in);
}

// Fills the shadow graph, sizes the scratch, and returns the number of stand-ins.
static int plan_graph(struct accelerator * acc, struct ggml_tensor ** nodes, int n) {
    int planned       = 0;
    acc->shared_bytes = acc->own_bytes = 0;
    ggml_graph_clear(acc->shadow);
    for (int i = 0; i < n; i++) {
        struct ggml_tensor * node = nodes[i];
        if (!(node->flags & GGML_TENSOR_FLAG_COMPUTE)) {
            continue;
        }
        const struct gg_plan plan = is_trivial(node) ? (struct gg_plan){ 0 } : gg_plan_node(node, acc->level);
        if (plan.kernel == NULL) {
            ggml_graph_add_node(acc->shadow, node);
        } else {
            add_stand_in(acc, &acc->steps[planned++], node, plan);
        }
        if ((node->flags & GG_FLAG_EPILOGUE) && (plan.kernel == NULL || !plan.finishes)) {
            add_stand_in(acc, &acc->steps[planned++], node, (struct gg_plan){ .kernel = gg_run_links });
        }
    }
    return planned;
}

// Returns the most nodes that the shadow of a graph can have.
static int shadow_size(struct ggml_tensor ** nodes, int n) {
    int size = n;
    for (int i = 0; i < n; i++) {
        size += (nodes[i]->flags & GG_FLAG_EPILOGUE) != 0;
    }
    return size;
}

static enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph * graph) {
    struct accelerator *  acc   = accelerator_of(backend);
    struct ggml_tensor ** nodes = ggml_graph_nodes(graph);
    const int             n = ggml_graph_n_nodes(graph), threads = thread_count(backend);

    int trivial = 0;
    while (trivial < n && is_trivial(nodes[trivial])) {
        trivial++;
    }
    // Given no thread count, ggml picks one that the scratch cannot be sized for.
    if (trivial == n || threads <= 0) {
        return acc->plain_compute(backend, graph);
    }
    if (!reserve_nodes(acc, shadow_size(nodes, n))) {
        return GGML_STATUS_ALLOC_FAILED;
    }
    if (plan_graph(acc, nodes, n) == 0) {
        return acc->plain_compute(backend, graph);
    }
    gg_clear_seats(&acc->seats, threads);
    return reserve_scratch(acc, threads) ? acc->plain_compute(backend, acc->shadow) : GGML_STATUS_ALLOC_FAILED;
}

static void release(ggml_backend_t backend) {
    struct accelerator * acc = accelerator_of(backend);
    acc->plain_release(backend);
    free(acc->steps);
    free(acc->shadow_memory);
    free(acc->scratch);
    free(acc);
}

static bool is_plain_cpu(ggml_backend_t backend) {
    ggml_backend_dev_t device = ggml_backend_get_device(backend);
    if (ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_CPU || ((struct gg_backend *) backend)->compute == compute) {
        return false;
    }
    const ggml_backend_set_n_threads_t set_threads = (ggml_backend_set_n_threads_t) ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(device), "ggml_backend_set_n_threads");
    if (set_threads == NULL) {
        return false;
    }
    const int before = thread_count(backend);
    set_threads(backend, before ^ 1);
    if (thread_count(backend) == before) {
        set_threads(backend, GGML_DEFAULT_N_THREADS);
        return false;
    }
    set_threads(backend, before);
    return true;
}

enum gg_attach_result gg_attach(ggml_backend_t handle, enum gg_level level) {
    if (!is_plain_cpu(handle)) {
        return GG_NOT_PLAIN_CPU;
    }
    struct accelerator * acc = malloc(sizeof *acc);
    if (acc == NULL) {
        return GG_ATTACH_NO_MEMORY;
    }
    struct gg_backend * backend = (struct gg_backend *) handle;

    *acc = (struct accelerator){
        .level         = level,
        .loops         = GG_FOR_LEVEL(gg_loops, level),
        .plain_compute = backend->compute,
        .plain_release = backend->release,
    };
    memcpy(acc->guid, backend->guid, sizeof acc->guid);
    backend->guid    = &acc->guid;
    backend->compute = compute;
    backend->release = release;
    return GG_ATTACHED;
}
