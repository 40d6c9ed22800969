// A program is a graph lowered to ggml: private tensors and a ggml_cgraph that
// nothing else refers to, so ggml's allocators and scheduler may rewrite them.
#pragma once

#include <ggml-alloc.h>

#include "../abi/chain.h"
#include "desc.h"
#include "mem.h"

// A fused step has more sources than any op. An odd number leaves a step without padding.
#define GG_STEP_SOURCES 9

// One tensor of a program, laid out as capi.Step is in Go. Numbers refer to earlier steps; -1 is none.
struct gg_step {
    struct gg_desc desc;
    int32_t        src[GG_STEP_SOURCES];
    int32_t        view_of;
    int64_t        view_offset;
    int64_t        flags;
};

// Asks that the entries of step `index` lie in [0, limit) once step `after` has run, or at the start if that is -1.
struct gg_check {
    int32_t after;
    int32_t index;
    int64_t limit;
};

// Why a call failed.
struct gg_outcome {
    enum ggml_status status;
    bool             aborted;
    int32_t          bad_check; // -1 if no index was bad
    int64_t          bad_index;
    struct gg_abort  abort;
};

struct gg_program {
    struct ggml_context * context;
    struct ggml_cgraph *  graph;
    struct ggml_cgraph *  segment; // scratch for running part of graph
    struct gg_link *      links;   // of all the fused nodes
    int                   n_tensors, n_links;
    int                   probed_threads; // the largest team whose work buffer is known to fit
    struct gg_outcome     outcome;
    struct ggml_tensor *  tensors[];
};

struct gg_program * gg_program_new(const struct gg_step * steps, int n, const struct gg_link * links, int n_links);
void                gg_program_free(struct gg_program * p);

// Replaces the op parameters with those of steps and links, which differ from the program's in nothing else.
void gg_program_set_params(struct gg_program * p, const struct gg_step * steps, const struct gg_link * links);

static inline struct ggml_tensor * gg_program_tensor(const struct gg_program * p, int step) {
    return p->tensors[step];
}

static inline struct gg_mem gg_program_mem(const struct gg_program * p, int step) {
    return gg_mem_of(p->tensors[step]);
}

// Points each step whose entry has a buffer, and the views of that step, at its memory.
void gg_program_bind(struct gg_program * p, const struct gg_mem * mems);

// Returns the first step that the device cannot run or whose memory it cannot reach, or -1.
int  gg_program_misfit(const struct gg_program * p, ggml_backend_dev_t device);
bool gg_program_supports(const struct gg_program * p, int step, ggml_backend_dev_t device);

// These return false and fill p->outcome on failure.
bool gg_program_allocate(struct gg_program * p, ggml_gallocr_t allocator, bool reserve_only);
bool gg_program_schedule(struct gg_program * p, ggml_backend_sched_t sched, const int32_t * pins, bool reserve_only);
bool gg_program_run(struct gg_program * p, ggml_backend_t backend, int threads, const struct gg_check * checks, int n_checks);
bool gg_program_run_scheduled(struct gg_program * p, ggml_backend_sched_t sched, const struct gg_check * checks, int n_checks);

// Calls fn(arg) under the abort guard, and reports whether p->outcome stayed clean.
bool gg_program_attempt(struct gg_program * p, void (*fn)(void *), void * arg);

// Records the CPU backend's functions, which cannot be linked when backends are loadable.
void      gg_cpu_init(void * set_threads, void * set_abort_callback, void * graph_plan);
void      gg_cpu_set_threads(ggml_backend_t backend, int threads);
int32_t * gg_cpu_watch(ggml_backend_t backend);
