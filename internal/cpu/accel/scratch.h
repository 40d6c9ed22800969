// Cutting scratch into parts. A planner cuts one without a base, to learn its size, with the code that its kernel cuts the real one with.
#pragma once

#include "kernel.h"

struct gg_scratch {
    char * base;
    size_t used;
};

// Returns the next part, which begins on a cache line.
static inline void * gg_take(struct gg_scratch * s, size_t bytes) {
    void * part = s->base != NULL ? s->base + s->used : NULL;
    s->used += gg_round_up(bytes, GG_CACHE_LINE);
    return part;
}

static inline float * gg_take_floats(struct gg_scratch * s, int64_t n) { return gg_take(s, n * sizeof(float)); }

// Returns a step for rows of n floats. Rows an odd number of lines apart spread over all sets of the cache.
static inline int64_t gg_spread_step(int64_t n) { return (gg_ceil_div(n, GG_LINE_FLOATS) | 1) * GG_LINE_FLOATS; }
