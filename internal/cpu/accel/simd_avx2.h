// The float layer for AVX2. simd_avx512.h says what each primitive does.
#pragma once

#include <immintrin.h>

#include "kernel.h"

#define TARGET         __attribute__((target("avx2,fma,f16c")))
#define AT_LEVEL(name) name##_avx2

enum { LANES = 8, REGISTERS = 16 };

typedef float   vec __attribute__((vector_size(32)));
typedef __m256i mask;

INLINE vec  splat(float x) { return _mm256_set1_ps(x); }
INLINE vec  load(const float * p) { return _mm256_loadu_ps(p); }
INLINE void store(float * p, vec v) { _mm256_storeu_ps(p, v); }

INLINE void store_past_caches(float * p, vec v) { _mm256_stream_ps(p, v); }
INLINE void await_stores_past_caches(void) { _mm_sfence(); }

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

INLINE vec max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec min(vec a, vec b) { return _mm256_min_ps(a, b); }

INLINE float max_lanes(vec v) {
    __m128 x = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    x        = _mm_max_ps(x, _mm_movehl_ps(x, x));
    return x[0] > x[1] ? x[0] : x[1];
}

INLINE vec square_root(vec v) { return _mm256_sqrt_ps(v); }

INLINE mask above(vec a, vec b) { return (mask) _mm256_cmp_ps(a, b, _CMP_GT_OQ); }
INLINE mask at_most(vec a, vec b) { return (mask) _mm256_cmp_ps(a, b, _CMP_LE_OQ); }
INLINE mask equal(vec a, vec b) { return (mask) _mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
INLINE vec  choose(mask m, vec yes, vec no) { return _mm256_blendv_ps(no, yes, (vec) m); }

INLINE vec power_of_2(__m256i n) { return (vec) _mm256_slli_epi32(_mm256_add_epi32(n, _mm256_set1_epi32(127)), 23); }

// 2^n itself may not be a float, but its two halves are.
INLINE vec times_power_of_2(vec v, vec n) {
    const __m256i whole = _mm256_cvtps_epi32(n), half = _mm256_srai_epi32(whole, 1);
    return v * power_of_2(half) * power_of_2(_mm256_sub_epi32(whole, half));
}

INLINE vec load_f16(const ggml_fp16_t * p, int n) {
    __m128i halves = _mm_setzero_si128();
    memcpy(&halves, p, n * sizeof *p);
    return _mm256_cvtph_ps(halves);
}

INLINE void store_f16(ggml_fp16_t * p, vec v, int n) {
    const __m128i halves = _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
    memcpy(p, &halves, n * sizeof *p);
}

INLINE vec load_bf16(const uint16_t * p, int n) {
    __m128i v = _mm_setzero_si128();
    memcpy(&v, p, n * sizeof *p);
    return (vec) _mm256_slli_epi32(_mm256_cvtepu16_epi32(v), 16);
}

INLINE void store_high_halves(uint16_t * p, vec a, vec b) {
    const __m256i both = _mm256_packus_epi32(_mm256_srli_epi32((__m256i) a, 16), _mm256_srli_epi32((__m256i) b, 16));
    _mm256_storeu_si256((__m256i *) p, _mm256_permute4x64_epi64(both, _MM_SHUFFLE(3, 1, 2, 0)));
}

INLINE bool any_nan(vec a, vec b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_UNORD_Q)) != 0; }

INLINE vec nearest_f16(vec v) { return _mm256_cvtph_ps(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }

struct total {
    __m256d low, high;
};

INLINE void add_to(struct total * t, vec v) {
    t->low += _mm256_cvtps_pd(_mm256_castps256_ps128(v));
    t->high += _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1));
}

INLINE double value_of(struct total t) {
    const __m256d x = t.low + t.high;
    return (x[0] + x[2]) + (x[1] + x[3]);
}

INLINE vec lanes_of(struct total t) { return _mm256_set_m128(_mm256_cvtpd_ps(t.high), _mm256_cvtpd_ps(t.low)); }

INLINE void deinterleave(vec low, vec high, vec * a, vec * b) {
    const vec front = _mm256_permute2f128_ps(low, high, 0x20), back = _mm256_permute2f128_ps(low, high, 0x31);

    *a = _mm256_shuffle_ps(front, back, 0x88);
    *b = _mm256_shuffle_ps(front, back, 0xdd);
}

INLINE void interleave(vec a, vec b, vec * low, vec * high) {
    const vec front = _mm256_unpacklo_ps(a, b), back = _mm256_unpackhi_ps(a, b);

    *low  = _mm256_permute2f128_ps(front, back, 0x20);
    *high = _mm256_permute2f128_ps(front, back, 0x31);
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

#include "simd.h"
