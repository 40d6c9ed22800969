// Making programs and giving them memory.
#include "program.h"

#include <stdlib.h>

struct lowering {
    struct gg_program *    program;
    const struct gg_step * steps;
    size_t                 graph_size;
};

static void lower(void * arg) {
    const struct lowering * l = arg;
    struct gg_program *     p = l->program;

    p->graph   = ggml_new_graph_custom(p->context, l->graph_size, false);
    p->segment = ggml_new_graph_custom(p->context, l->graph_size, false);
    for (int i = 0; i < p->n_tensors; i++) {
        const struct gg_step * step = &l->steps[i];
        struct ggml_tensor *   t    = p->tensors[i] = ggml_new_tensor_1d(p->context, GGML_TYPE_I8, 0);

        gg_desc_to_tensor(&step->desc, t);
        t->flags   = (int32_t) step->flags;
        t->name[0] = '.'; // spares ggml from formatting one
        for (int s = 0; s < GG_STEP_SOURCES; s++) {
            t->src[s] = step->src[s] < 0 ? NULL : p->tensors[step->src[s]];
        }
        if (step->view_of >= 0) {
            t->view_src  = p->tensors[step->view_of];
            t->view_offs = (size_t) step->view_offset;
        }
        // Steps come in order, so ggml's recursive walk stays one level deep.
        ggml_build_forward_expand(p->graph, t);
    }
}

struct gg_program * gg_program_new(const struct gg_step * steps, int n, const struct gg_link * links, int n_links) {
    const size_t graph_size = (size_t) n + 1;
    const size_t size       = 2 * ggml_graph_overhead_custom(graph_size, false) + (size_t) n * ggml_tensor_overhead();
    const size_t links_at   = sizeof(struct gg_program) + (size_t) n * sizeof(struct ggml_tensor *);
    const size_t header     = GGML_PAD(links_at + (size_t) n_links * sizeof(struct gg_link), GGML_MEM_ALIGN);

    struct gg_program * p = malloc(header + size);
    if (p == NULL) {
        return NULL;
    }
    *p         = (struct gg_program) { .links = (struct gg_link *) ((char *) p + links_at), .n_tensors = n, .n_links = n_links };
    p->context = ggml_init((struct ggml_init_params) { size, (char *) p + header, true });

    struct lowering l = { p, steps, graph_size };
    if (!gg_program_attempt(p, lower, &l)) {
        gg_program_free(p);
        return NULL;
    }
    gg_program_set_params(p, steps, links);
    return p;
}

void gg_program_set_params(struct gg_program * p, const struct gg_step * steps, const struct gg_link * links) {
    for (int i = 0; i < p->n_links; i++) {
        p->links[i] = links[i];
    }
    for (int i = 0; i < p->n_tensors; i++) {
        struct ggml_tensor * t = p->tensors[i];
        memcpy(t->op_params, steps[i].desc.params, sizeof(t->op_params));
        if (gg_has_links(t)) {
            const struct gg_link * first = &p->links[t->op_params[GG_FIRST_LINK_WORD]];
            memcpy(&t->op_params[GG_FIRST_LINK_WORD], &first, sizeof(first));
        }
    }
}

void gg_program_free(struct gg_program * p) {
    ggml_free(p->context);
    free(p);
}

bool gg_program_attempt(struct gg_program * p, void (*fn)(void *), void * arg) {
    struct gg_outcome * o = &p->outcome;
    o->status    = GGML_STATUS_SUCCESS;
    o->bad_check = -1;
    o->aborted   = !gg_guarded(fn, arg, &o->abort);
    return !o->aborted && o->status == GGML_STATUS_SUCCESS && o->bad_check < 0;
}

void gg_program_bind(struct gg_program * p, const struct gg_mem * mems) {
    for (int i = 0; i < p->n_tensors; i++) {
        struct ggml_tensor * t = p->tensors[i];
        if (mems[i].buffer != NULL) {
            t->buffer = mems[i].buffer;
            t->data   = (void *) mems[i].address;
        } else if (t->view_src != NULL && t->view_src->buffer != NULL) {
            t->buffer = t->view_src->buffer;
            t->data   = (char *) t->view_src->data + t->view_offs;
        }
    }
}

static bool reaches(ggml_backend_dev_t device, const struct ggml_tensor * t) {
    return t == NULL || t->buffer == NULL || ggml_backend_dev_supports_buft(device, ggml_backend_buffer_get_type(t->buffer));
}

static bool does_work(const struct ggml_tensor * t) {
    switch (t->op) {
        case GGML_OP_NONE:
        case GGML_OP_VIEW:
        case GGML_OP_RESHAPE:
        case GGML_OP_PERMUTE:
        case GGML_OP_TRANSPOSE:
            return false;
        default:
            return true;
    }
}

bool gg_program_supports(const struct gg_program * p, int step, ggml_backend_dev_t device) {
    const struct ggml_tensor * t = p->tensors[step];
    // The binding has vetted each op for the CPU, whose own answer knows nothing of the accelerator.
    return !does_work(t) || ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU || ggml_backend_dev_supports_op(device, t);
}

int gg_program_misfit(const struct gg_program * p, ggml_backend_dev_t device) {
    for (int i = 0; i < p->n_tensors; i++) {
        if (!reaches(device, p->tensors[i]) || !gg_program_supports(p, i, device)) {
            return i;
        }
    }
    return -1;
}

struct allocation {
    struct gg_program *  program;
    ggml_gallocr_t       allocator;
    ggml_backend_sched_t sched;
    const int32_t *      pins;
    bool                 reserve_only;
};

static void allocate(void * arg) {
    const struct allocation * a     = arg;
    struct ggml_cgraph *      graph = a->program->graph;
    // Without a fresh reservation ggml reuses the last layout whenever the sizes fit, whatever the lifetimes.
    if (!ggml_gallocr_reserve(a->allocator, graph) || (!a->reserve_only && !ggml_gallocr_alloc_graph(a->allocator, graph))) {
        a->program->outcome.status = GGML_STATUS_ALLOC_FAILED;
    }
}

// Returns a tensor that needs memory if all those that do are empty, and otherwise NULL.
static struct ggml_tensor * only_empty_ones(const struct gg_program * p) {
    struct ggml_tensor * empty = NULL;
    for (int i = 0; i < p->n_tensors; i++) {
        struct ggml_tensor * t = p->tensors[i];
        if (t->buffer == NULL && t->view_src == NULL) {
            if (!ggml_is_empty(t)) {
                return NULL;
            }
            empty = t;
        }
    }
    return empty;
}

// ggml makes no buffer for nothing and then aborts for want of one, so an empty tensor may have to pose as one element.
static bool attempt_allocation(void (*step)(void *), struct allocation * a) {
    struct ggml_tensor * empty = only_empty_ones(a->program);
    if (empty == NULL) {
        return gg_program_attempt(a->program, step, a);
    }
    int64_t ne[GGML_MAX_DIMS];
    memcpy(ne, empty->ne, sizeof(ne));
    memcpy(empty->ne, (int64_t[]){ ggml_blck_size(empty->type), 1, 1, 1 }, sizeof(ne));
    const bool ok = gg_program_attempt(a->program, step, a);
    memcpy(empty->ne, ne, sizeof(ne));
    return ok;
}

bool gg_program_allocate(struct gg_program * p, ggml_gallocr_t allocator, bool reserve_only) {
    struct allocation a = { .program = p, .allocator = allocator, .reserve_only = reserve_only };
    return attempt_allocation(allocate, &a);
}

// ggml schedules an in-place node without regard to where its operand is, so
// the operand goes to the first backend that can run the node.
static void pin_in_place_operands(const struct allocation * a) {
    const struct gg_program * p    = a->program;
    const int                 last = ggml_backend_sched_get_n_backends(a->sched) - 1;
    for (int i = 0; i < p->n_tensors; i++) {
        struct ggml_tensor * t = p->tensors[i];
        if (t->view_src == NULL || !does_work(t) || t->view_src->buffer != NULL) {
            continue;
        }
        int b = 0;
        while (b < last && !gg_program_supports(p, i, ggml_backend_get_device(ggml_backend_sched_get_backend(a->sched, b)))) {
            b++;
        }
        if (b > 0 || ggml_backend_sched_get_tensor_backend(a->sched, t->view_src) == NULL) {
            ggml_backend_sched_set_tensor_backend(a->sched, t->view_src, ggml_backend_sched_get_backend(a->sched, b));
        }
    }
    for (int i = 0; i < p->n_tensors; i++) {
        struct ggml_tensor * t = p->tensors[i];
        if (t->view_src != NULL && t->view_src->buffer == NULL) {
            ggml_backend_t home = ggml_backend_sched_get_tensor_backend(a->sched, t->view_src);
            if (home != NULL && gg_program_supports(p, i, ggml_backend_get_device(home))) {
                ggml_backend_sched_set_tensor_backend(a->sched, t, home);
            }
        }
    }
}

// Reports whether every node was given a backend that can run it and reach its memory.
static bool schedule_is_sound(const struct gg_program * p, ggml_backend_sched_t sched) {
    for (int i = 0; i < p->n_tensors; i++) {
        struct ggml_tensor * t = p->tensors[i];
        if (!does_work(t)) {
            continue;
        }
        ggml_backend_dev_t device = ggml_backend_get_device(ggml_backend_sched_get_tensor_backend(sched, t));
        bool               sound  = reaches(device, t) && gg_program_supports(p, i, device);
        for (int s = 0; s < GG_STEP_SOURCES; s++) {
            sound = sound && reaches(device, t->src[s]);
        }
        if (!sound) {
            return false;
        }
    }
    return true;
}

// ggml assigns no backend to a leaf that is read only through views, and then aborts.
static void pin_viewed_leaves(const struct allocation * a) {
    for (int i = 0; i < a->program->n_tensors; i++) {
        struct ggml_tensor * leaf = a->program->tensors[i]->view_src;
        if (leaf != NULL && leaf->op == GGML_OP_NONE && leaf->buffer == NULL && !(leaf->flags & GGML_TENSOR_FLAG_INPUT) &&
            ggml_backend_sched_get_tensor_backend(a->sched, leaf) == NULL) {
            ggml_backend_sched_set_tensor_backend(a->sched, leaf, ggml_backend_sched_get_backend(a->sched, 0));
        }
    }
}

static void schedule(void * arg) {
    const struct allocation * a = arg;
    struct gg_program *       p = a->program;

    ggml_backend_sched_synchronize(a->sched);
    ggml_backend_sched_reset(a->sched);
    for (int i = 0; a->pins != NULL && i < p->n_tensors; i++) {
        if (a->pins[i] >= 0) {
            ggml_backend_sched_set_tensor_backend(a->sched, p->tensors[i], ggml_backend_sched_get_backend(a->sched, a->pins[i]));
        }
    }
    pin_in_place_operands(a);
    pin_viewed_leaves(a);

    if (!(a->reserve_only ? ggml_backend_sched_reserve(a->sched, p->graph) : ggml_backend_sched_alloc_graph(a->sched, p->graph))) {
        p->outcome.status = GGML_STATUS_ALLOC_FAILED;
    } else if (!a->reserve_only && !schedule_is_sound(p, a->sched)) {
        p->outcome.status = GGML_STATUS_FAILED;
    }
}

bool gg_program_schedule(struct gg_program * p, ggml_backend_sched_t sched, const int32_t * pins, bool reserve_only) {
    struct allocation a = { .program = p, .sched = sched, .pins = pins, .reserve_only = reserve_only };
    return attempt_allocation(schedule, &a);
}
