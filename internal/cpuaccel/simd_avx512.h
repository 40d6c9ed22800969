// Vector primitives for AVX-512. simd_avx2.h defines the same names.
#pragma once

#include <immintrin.h>

#include "kernel.h"

#define LOOP   GG_TARGET_AVX512 static
#define INLINE GG_TARGET_AVX512 static inline __attribute__((always_inline))

enum { LANES = 16, REGISTERS = 32 };

typedef float     vec __attribute__((vector_size(64)));
typedef __mmask16 mask;

INLINE vec  splat(float x) { return _mm512_set1_ps(x); }
INLINE vec  load(const float * p) { return _mm512_loadu_ps(p); }
INLINE void store(float * p, vec v) { _mm512_storeu_ps(p, v); }

// Selects the first n lanes, for n >= 0.
INLINE mask first(int64_t n) { return n >= LANES ? 0xffff : (1u << n) - 1; }

// Memory of unselected lanes is not touched, and they load as zero.
INLINE vec  load_if(mask m, const float * p) { return _mm512_maskz_loadu_ps(m, p); }
INLINE void store_if(mask m, float * p, vec v) { _mm512_mask_storeu_ps(p, m, v); }

INLINE vec   mul_add(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE float sum_lanes(vec v) { return _mm512_reduce_add_ps(v); }

// Puts the elements of a and b in turn: the first half of them in *low, the rest in *high.
INLINE void interleave(vec a, vec b, vec * low, vec * high) {
    const __m512i order = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);

    *low  = _mm512_permutex2var_ps(a, order, b);
    *high = _mm512_permutex2var_ps(a, _mm512_add_epi32(order, _mm512_set1_epi32(LANES / 2)), b);
}

// Four perfect shuffles transpose a 16 by 16 matrix.
INLINE void transpose(vec v[LANES]) {
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        vec next[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; i++) {
            interleave(v[i], v[i + LANES / 2], &next[2 * i], &next[2 * i + 1]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) {
            v[i] = next[i];
        }
    }
}
