// The float layer for any processor, in the compiler's generic vectors. simd_avx512.h says what each primitive does.
#pragma once

#include <math.h>

#include "kernel.h"

#define TARGET
#define AT_LEVEL(name) name##_portable

enum { LANES = 4, REGISTERS = 16 };

typedef float   vec __attribute__((vector_size(16)));
typedef int32_t mask __attribute__((vector_size(16)));

INLINE vec splat(float x) { return (vec){ x, x, x, x }; }

INLINE vec load(const float * p) {
    vec v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE void store(float * p, vec v) { memcpy(p, &v, sizeof v); }

INLINE void store_past_caches(float * p, vec v) { store(p, v); }
INLINE void await_stores_past_caches(void) {}

INLINE mask first(int64_t n) { return (mask){ 0, 1, 2, 3 } < (int32_t) gg_min(n, LANES); }

INLINE bool selects_all(mask m) { return m[0] & m[1] & m[2] & m[3]; }

INLINE vec load_if(mask m, const float * p) {
    return selects_all(m) ? load(p) : (vec){ m[0] ? p[0] : 0, m[1] ? p[1] : 0, m[2] ? p[2] : 0, m[3] ? p[3] : 0 };
}

INLINE void store_if(mask m, float * p, vec v) {
    if (selects_all(m)) {
        store(p, v);
        return;
    }
    for (int i = 0; i < LANES; i++) {
        if (m[i]) {
            p[i] = v[i];
        }
    }
}

INLINE vec   mul_add(vec a, vec b, vec c) { return a * b + c; }
INLINE float sum_lanes(vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }

INLINE mask above(vec a, vec b) { return a > b; }
INLINE mask at_most(vec a, vec b) { return a <= b; }
INLINE mask equal(vec a, vec b) { return a == b; }
INLINE vec  choose(mask m, vec yes, vec no) { return (vec) ((m & (mask) yes) | (~m & (mask) no)); }

INLINE vec max(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec min(vec a, vec b) { return choose(a < b, a, b); }

INLINE float max_lanes(vec v) {
    v = max(v, (vec){ v[2], v[3], v[0], v[1] });
    return v[0] > v[1] ? v[0] : v[1];
}

INLINE vec square_root(vec v) { return (vec){ sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3]) }; }

// 2^n itself may not be a float, but its two halves are.
INLINE vec times_power_of_2(vec v, vec n) {
    const mask whole = __builtin_convertvector(choose(n == n, n, splat(0)), mask), half = whole >> 1;
    return v * (vec) ((half + 127) << 23) * (vec) ((whole - half + 127) << 23);
}

INLINE vec load_f16(const ggml_fp16_t * p, int n) {
    float x[LANES] = { 0 };
    ggml_fp16_to_fp32_row(p, x, n);
    return load(x);
}

INLINE void store_f16(ggml_fp16_t * p, vec v, int n) {
    float x[LANES];
    store(x, v);
    ggml_fp32_to_fp16_row(x, p, n);
}

INLINE void store_high_halves(uint16_t * p, vec a, vec b) {
    uint32_t bits[2 * LANES];
    memcpy(bits, &a, sizeof a);
    memcpy(bits + LANES, &b, sizeof b);
    for (int i = 0; i < 2 * LANES; i++) {
        p[i] = bits[i] >> 16;
    }
}

INLINE bool any_nan(vec a, vec b) {
    bool found = false;
    for (int i = 0; i < LANES; i++) {
        found |= a[i] != a[i] || b[i] != b[i];
    }
    return found;
}

INLINE vec load_bf16(const uint16_t * p, int n) {
    uint16_t x[LANES] = { 0 };
    memcpy(x, p, n * sizeof *p);
    return (vec) ((mask){ x[0], x[1], x[2], x[3] } << 16);
}

INLINE vec nearest_f16(vec v) {
    ggml_fp16_t halves[LANES];
    store_f16(halves, v, LANES);
    return load_f16(halves, LANES);
}

typedef double double_pair __attribute__((vector_size(16)));

struct total {
    double_pair low, high;
};

INLINE void add_to(struct total * t, vec v) {
    t->low += (double_pair){ v[0], v[1] };
    t->high += (double_pair){ v[2], v[3] };
}

INLINE double value_of(struct total t) { return (t.low[0] + t.high[0]) + (t.low[1] + t.high[1]); }
INLINE vec    lanes_of(struct total t) { return (vec){ t.low[0], t.low[1], t.high[0], t.high[1] }; }

INLINE void deinterleave(vec low, vec high, vec * a, vec * b) {
    *a = (vec){ low[0], low[2], high[0], high[2] };
    *b = (vec){ low[1], low[3], high[1], high[3] };
}

INLINE void interleave(vec a, vec b, vec * low, vec * high) {
    *low  = (vec){ a[0], b[0], a[1], b[1] };
    *high = (vec){ a[2], b[2], a[3], b[3] };
}

INLINE void transpose(vec v[LANES]) {
    vec mixed[LANES];
    interleave(v[0], v[2], &mixed[0], &mixed[1]);
    interleave(v[1], v[3], &mixed[2], &mixed[3]);
    interleave(mixed[0], mixed[2], &v[0], &v[1]);
    interleave(mixed[1], mixed[3], &v[2], &v[3]);
}

#include "simd.h"
