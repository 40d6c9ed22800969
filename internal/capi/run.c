// Running programs, with their index checks.
#include <ggml-cpu.h>
#include <stdlib.h>

#include "program.h"

typedef struct ggml_cplan (*graph_plan_fn)(const struct ggml_cgraph *, int, struct ggml_threadpool *);

static ggml_backend_set_n_threads_t      cpu_set_threads;
static ggml_backend_set_abort_callback_t cpu_set_abort_callback;
static graph_plan_fn                     cpu_graph_plan;

void gg_cpu_init(void * set_threads, void * set_abort_callback, void * graph_plan) {
    cpu_set_threads        = (ggml_backend_set_n_threads_t) set_threads;
    cpu_set_abort_callback = (ggml_backend_set_abort_callback_t) set_abort_callback;
    cpu_graph_plan         = (graph_plan_fn) graph_plan;
}

void gg_cpu_set_threads(ggml_backend_t backend, int threads) {
    cpu_set_threads(backend, threads);
}

static bool is_cancelled(void * flag) {
    return __atomic_load_n((int32_t *) flag, __ATOMIC_RELAXED) != 0;
}

int32_t * gg_cpu_watch(ggml_backend_t backend) {
    int32_t * flag = calloc(1, sizeof(*flag));
    cpu_set_abort_callback(backend, is_cancelled, flag);
    return flag;
}

// The CPU backend gets its work buffer from new[], whose failure ends the process.
static bool work_buffer_fits(struct gg_program * p, int threads) {
    if (threads <= p->probed_threads || cpu_graph_plan == NULL) {
        return true;
    }
    void * volatile probe = malloc(cpu_graph_plan(p->graph, threads, NULL).work_size + 1);
    if (probe == NULL) {
        return false;
    }
    free(probe);
    p->probed_threads = threads;
    return true;
}

struct run {
    struct gg_program *     program;
    ggml_backend_t          backend;
    ggml_backend_sched_t    sched;
    const struct gg_check * checks; // ordered by `after`
    int                     n_checks;
    int                     next_check;
};

static bool indices_in_range(const struct ggml_tensor * t, const char * data, int64_t limit, int64_t * bad) {
    for (int64_t row = 0; row < ggml_nrows(t); row++) {
        const int64_t plane = row / t->ne[1];
        const char *  entry = data + row % t->ne[1] * t->nb[1] + plane % t->ne[2] * t->nb[2] + plane / t->ne[2] * t->nb[3];
        for (int64_t i = 0; i < t->ne[0]; i++, entry += t->nb[0]) {
            *bad = t->type == GGML_TYPE_I64 ? *(const int64_t *) entry : *(const int32_t *) entry;
            if (*bad < 0 || *bad >= limit) {
                return false;
            }
        }
    }
    return true;
}

// Makes the checks that are due once step `after` has run, and reports whether they passed.
static bool check_indices(struct run * r, int after) {
    struct gg_outcome * outcome = &r->program->outcome;
    for (; r->next_check < r->n_checks && r->checks[r->next_check].after == after; r->next_check++) {
        const struct gg_check *    check = &r->checks[r->next_check];
        const struct ggml_tensor * t     = r->program->tensors[check->index];
        if (ggml_is_empty(t)) {
            continue;
        }
        char * copy = NULL;
        if (!ggml_backend_buffer_is_host(t->buffer)) {
            if ((copy = malloc(ggml_nbytes(t))) == NULL) {
                outcome->status = GGML_STATUS_ALLOC_FAILED;
                return false;
            }
            ggml_backend_tensor_get(t, copy, 0, ggml_nbytes(t));
        }
        const bool ok = indices_in_range(t, copy != NULL ? copy : t->data, check->limit, &outcome->bad_index);
        free(copy);
        if (!ok) {
            outcome->bad_check = r->next_check;
            return false;
        }
    }
    return true;
}

static enum ggml_status run_steps(struct run * r, int first, int last) {
    struct gg_program * p = r->program;
    if (first == 0 && last == p->n_tensors - 1) {
        return ggml_backend_graph_compute_async(r->backend, p->graph);
    }
    ggml_graph_clear(p->segment);
    for (int i = first; i <= last; i++) {
        if (p->tensors[i]->op != GGML_OP_NONE) {
            ggml_graph_add_node(p->segment, p->tensors[i]);
        }
    }
    return ggml_backend_graph_compute_async(r->backend, p->segment);
}

static void run_direct(void * arg) {
    struct run *        r = arg;
    struct gg_program * p = r->program;
    for (int done = -1; done < p->n_tensors - 1;) {
        if (r->next_check < r->n_checks) {
            ggml_backend_synchronize(r->backend);
        }
        if (!check_indices(r, done)) {
            return;
        }
        const int until = r->next_check < r->n_checks ? r->checks[r->next_check].after : p->n_tensors - 1;
        if ((p->outcome.status = run_steps(r, done + 1, until)) != GGML_STATUS_SUCCESS) {
            return;
        }
        done = until;
    }
}

bool gg_program_run(struct gg_program * p, ggml_backend_t backend, int threads, const struct gg_check * checks, int n_checks) {
    if (threads > 0) {
        if (!work_buffer_fits(p, threads)) {
            p->outcome = (struct gg_outcome) { .status = GGML_STATUS_ALLOC_FAILED, .bad_check = -1 };
            return false;
        }
        cpu_set_threads(backend, threads);
    }
    struct run r = { .program = p, .backend = backend, .checks = checks, .n_checks = n_checks };
    return gg_program_attempt(p, run_direct, &r);
}

static void enable_nodes(struct gg_program * p, bool enabled) {
    for (int i = 0; i < p->n_tensors; i++) {
        struct ggml_tensor * t = p->tensors[i];
        if (t->op != GGML_OP_NONE) {
            t->flags = enabled ? t->flags | GGML_TENSOR_FLAG_COMPUTE : t->flags & ~GGML_TENSOR_FLAG_COMPUTE;
        }
    }
}

static bool observe(struct ggml_tensor * t, bool ask, void * arg) {
    struct run * r = arg;
    if (r->next_check == r->n_checks || r->program->tensors[r->checks[r->next_check].after] != t) {
        return !ask;
    }
    if (ask || check_indices(r, r->checks[r->next_check].after)) {
        return true;
    }
    // The scheduler goes on to its next split regardless, so leave it nothing to do there.
    enable_nodes(r->program, false);
    r->next_check = r->n_checks;
    return false;
}

static void run_scheduled(void * arg) {
    struct run *        r = arg;
    struct gg_program * p = r->program;
    if (r->n_checks > 0) {
        ggml_backend_sched_synchronize(r->sched);
    }
    if (!check_indices(r, -1)) {
        return;
    }
    ggml_backend_sched_set_eval_callback(r->sched, r->next_check < r->n_checks ? observe : NULL, r);
    const enum ggml_status status = ggml_backend_sched_graph_compute_async(r->sched, p->graph);
    if (status != GGML_STATUS_SUCCESS) {
        p->outcome.status = status;
    }
}

bool gg_program_run_scheduled(struct gg_program * p, ggml_backend_sched_t sched, const struct gg_check * checks, int n_checks) {
    struct run r  = { .program = p, .sched = sched, .checks = checks, .n_checks = n_checks };
    const bool ok = gg_program_attempt(p, run_scheduled, &r);
    if (!ok) {
        enable_nodes(p, true);
    }
    return ok;
}
