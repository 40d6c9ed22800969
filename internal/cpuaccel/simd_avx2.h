// Vector primitives for AVX2. simd_avx512.h says what each one does.
#pragma once

#include <immintrin.h>

#include "kernel.h"

#define LOOP   GG_TARGET_AVX2 static
#define INLINE GG_TARGET_AVX2 static inline __attribute__((always_inline))

enum { LANES = 8, REGISTERS = 16 };

typedef float   vec __attribute__((vector_size(32)));
typedef __m256i mask;

INLINE vec  splat(float x) { return _mm256_set1_ps(x); }
INLINE vec  load(const float * p) { return _mm256_loadu_ps(p); }
INLINE void store(float * p, vec v) { _mm256_storeu_ps(p, v); }

INLINE mask first(int64_t n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(gg_min(n, LANES)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec load_if(mask m, const float * p) { return _mm256_maskload_ps(p, m); }

// A masked store is many times slower than a plain one on AMD processors.
INLINE void store_if(mask m, float * p, vec v) {
    if (_mm256_movemask_ps((vec) m) == 0xff) {
        store(p, v);
    } else {
        _mm256_maskstore_ps(p, m, v);
    }
}

INLINE vec mul_add(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }

INLINE float sum_lanes(vec v) {
    __m128 x = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    x += _mm_movehl_ps(x, x);
    return x[0] + x[1];
}

INLINE void transpose(vec v[LANES]) {
    vec quads[LANES];
#pragma GCC unroll 2
    for (int i = 0; i < LANES; i += 4) {
        const vec ab_low = _mm256_unpacklo_ps(v[i], v[i + 1]), cd_low = _mm256_unpacklo_ps(v[i + 2], v[i + 3]);
        const vec ab_high = _mm256_unpackhi_ps(v[i], v[i + 1]), cd_high = _mm256_unpackhi_ps(v[i + 2], v[i + 3]);

        quads[i]     = _mm256_shuffle_ps(ab_low, cd_low, 0x44);
        quads[i + 1] = _mm256_shuffle_ps(ab_low, cd_low, 0xee);
        quads[i + 2] = _mm256_shuffle_ps(ab_high, cd_high, 0x44);
        quads[i + 3] = _mm256_shuffle_ps(ab_high, cd_high, 0xee);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        v[i]     = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        v[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}
