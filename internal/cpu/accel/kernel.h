// What a kernel sees of the accelerator.
//
// Before each run, a planner looks at every node and may name a kernel for it.
// Every thread of ggml's team then calls that kernel in place of ggml's own.
// A kernel's result must not depend on which thread claimed which job.
#pragma once

#include <ggml.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// The values match Level in accel.go.
enum gg_level { GG_PORTABLE = 1, GG_AVX2, GG_AVX512 };

// Vector code is written once, and compiled for each level into a table that AT_LEVEL names (simd.h).
#define GG_DECLARE_LEVELS(type, name) extern const type name##_portable, name##_avx2, name##_avx512
#if defined(__x86_64__)
#define GG_FOR_LEVEL(name, level) ((level) == GG_AVX512 ? &name##_avx512 : (level) == GG_AVX2 ? &name##_avx2 : &name##_portable)
#else
#define GG_FOR_LEVEL(name, level) (&name##_portable)
#endif

// The functions of such code: one that is called, and one that is inlined. The level's float layer defines TARGET.
#define LOOP   TARGET static
#define INLINE TARGET static inline __attribute__((always_inline))

enum { GG_CACHE_LINE = 64, GG_LINE_FLOATS = GG_CACHE_LINE / sizeof(float) };

struct gg_loops;
struct gg_rendezvous;

// One thread's view of the team that computes a node.
struct gg_team {
    int                     ith, nth;
    enum gg_level           level;
    const struct gg_loops * loops;  // of that level
    void *                  shared; // scratch of the whole team; like own, aligned to a cache line and not cleared
    void *                  own;    // scratch of this thread
    struct gg_rendezvous *  rendezvous;
};

typedef void (*gg_kernel)(const struct gg_team * team, const struct ggml_tensor * node);

// A planner's answer. The zero value leaves the node to ggml.
struct gg_plan {
    gg_kernel kernel;
    size_t    shared_bytes, own_bytes;
    bool      finishes; // the kernel calls gg_finish for all of its result
};

// Plans any node. Planners see only nodes that are not empty and whose operands are not empty.
struct gg_plan gg_plan_node(const struct ggml_tensor * node, enum gg_level level);

// Report whether the linked ggml's own kernels were compiled for these instructions.
bool gg_ggml_has_avx2(void);
bool gg_ggml_has_avx512(void);

// Waits until the whole team has arrived. ggml already does so between nodes.
void gg_barrier(const struct gg_team * team);

// Takes one of the jobs from 0 to before count that the team has not yet taken in this node, or since its last gg_barrier.
// A thread begins with the same ones in every run, so that its caches may still have their data, and then helps the others.
bool gg_claim(const struct gg_team * team, int64_t count, int64_t * job);

// Applies the node's epilogue, if it has one, to rows runs of length elements of its result: the first begins at element
// first, and each next one step elements on. A product calls it for a block that it has just completed, or else leaves
// the whole epilogue to a second pass. Setting up costs as much as a few thousand elements.
void gg_finish(const struct gg_team * team, const struct ggml_tensor * node, int64_t first, int64_t length, int64_t rows, int64_t step);

struct gg_span {
    int64_t begin, end;
};

static inline int64_t gg_length(struct gg_span s) { return s.end - s.begin; }
static inline int64_t gg_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t gg_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t gg_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t gg_round_up(int64_t a, int64_t b) { return gg_ceil_div(a, b) * b; }

// Returns the given one of nearly equal parts of [0,n), which are cut at multiples of grain.
static inline struct gg_span gg_part(int64_t n, int64_t grain, int64_t part, int64_t parts) {
    if (parts == 1) { // small nodes cannot afford the divisions
        return (struct gg_span){ 0, n };
    }
    const int64_t grains = gg_ceil_div(n, grain);
    return (struct gg_span){ gg_min(n, gg_ceil_div(grains * part, parts) * grain),
                             gg_min(n, gg_ceil_div(grains * (part + 1), parts) * grain) };
}

// Returns this thread's part of [0,n).
static inline struct gg_span gg_share(const struct gg_team * team, int64_t n, int64_t grain) {
    return gg_part(n, grain, team->ith, team->nth);
}

// Is ggml_nelements without the call.
static inline int64_t gg_elements(const struct ggml_tensor * t) { return t->ne[0] * t->ne[1] * t->ne[2] * t->ne[3]; }

// Returns the address of row (i1,i2,i3).
static inline void * gg_row(const struct ggml_tensor * t, int64_t i1, int64_t i2, int64_t i3) {
    return (char *) t->data + i1 * t->nb[1] + i2 * t->nb[2] + i3 * t->nb[3];
}

// Returns the address of a row, counting through all three outer dimensions.
static inline void * gg_row_number(const struct ggml_tensor * t, int64_t row) {
    return gg_row(t, row % t->ne[1], row / t->ne[1] % t->ne[2], row / t->ne[1] / t->ne[2]);
}

static inline float gg_float_param(const struct ggml_tensor * node, int i) {
    float x;
    memcpy(&x, &node->op_params[i], sizeof x);
    return x;
}

static inline bool gg_is_packed_f32(const struct ggml_tensor * t) {
    return t->type == GGML_TYPE_F32 && ggml_is_contiguous(t);
}

// Has the form of ggml_type_traits.to_float. n is a multiple of the type's block size.
typedef void (*gg_decoder)(const void * from, float * to, int64_t n);

// Computes a MUL_MAT or OUT_PROD node whose second operand is F32. Given a decoder, the first
// operand of a MUL_MAT may have any type: it is decoded panel by panel. Needs GG_PRODUCT_OWN_BYTES of own scratch,
// and a plan that finishes.
void gg_product(const struct gg_team * team, const struct ggml_tensor * node, gg_decoder decode);

enum { GG_PRODUCT_OWN_BYTES = 768 << 10 };
