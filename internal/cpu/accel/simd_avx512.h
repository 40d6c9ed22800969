// The float layer for AVX-512. simd_avx2.h and simd_portable.h define the same names.
#pragma once

#include <immintrin.h>

#include "kernel.h"

#define TARGET         __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))
#define AT_LEVEL(name) name##_avx512

enum { LANES = 16, REGISTERS = 32 };

typedef float     vec __attribute__((vector_size(64)));
typedef __mmask16 mask;

INLINE vec  splat(float x) { return _mm512_set1_ps(x); }
INLINE vec  load(const float * p) { return _mm512_loadu_ps(p); }
INLINE void store(float * p, vec v) { _mm512_storeu_ps(p, v); }

// Stores at an address that is aligned to a vec, without first fetching it. Other threads see that only after the wait.
INLINE void store_past_caches(float * p, vec v) { _mm512_stream_ps(p, v); }
INLINE void await_stores_past_caches(void) { _mm_sfence(); }

// Selects the first n lanes, for n >= 0.
INLINE mask first(int64_t n) { return n >= LANES ? 0xffff : (1u << n) - 1; }

// Memory of unselected lanes is not touched, and they load as zero.
INLINE vec  load_if(mask m, const float * p) { return _mm512_maskz_loadu_ps(m, p); }
INLINE void store_if(mask m, float * p, vec v) { _mm512_mask_storeu_ps(p, m, v); }

INLINE vec   mul_add(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE float sum_lanes(vec v) { return _mm512_reduce_add_ps(v); }

// Like a > b ? a : b and a < b ? a : b, so that a NaN in either gives b.
INLINE vec max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec min(vec a, vec b) { return _mm512_min_ps(a, b); }

INLINE float max_lanes(vec v) { return _mm512_reduce_max_ps(v); }
INLINE vec   square_root(vec v) { return _mm512_sqrt_ps(v); }

// Comparisons are false for NaN.
INLINE mask above(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }
INLINE mask at_most(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
INLINE mask equal(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
INLINE vec  choose(mask m, vec yes, vec no) { return _mm512_mask_blend_ps(m, no, yes); }

// Returns v * 2^n for whole numbers n from -250 to 250.
INLINE vec times_power_of_2(vec v, vec n) { return _mm512_scalef_ps(v, n); }

// Convert the first n <= LANES elements.
INLINE vec load_f16(const ggml_fp16_t * p, int n) { return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(first(n), p)); }
INLINE void store_f16(ggml_fp16_t * p, vec v, int n) {
    _mm256_mask_storeu_epi16(p, first(n), _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vec load_bf16(const uint16_t * p, int n) {
    return (vec) _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first(n), p)), 16);
}

// Stores the high 16 bits of each lane of a, and then of b.
INLINE void store_high_halves(uint16_t * p, vec a, vec b) {
    const __v16si odd = (__v16si){ 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 } * 0x00040004 + 0x00030001;
    _mm512_storeu_si512(p, _mm512_permutex2var_epi16((__m512i) a, (__m512i) odd, (__m512i) b));
}

INLINE bool any_nan(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q) != 0; }

INLINE vec nearest_f16(vec v) { return _mm512_cvtph_ps(_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }

// A running sum of each lane, in double precision.
struct total {
    __m512d low, high;
};

INLINE void add_to(struct total * t, vec v) {
    t->low += _mm512_cvtps_pd(_mm512_castps512_ps256(v));
    t->high += _mm512_cvtps_pd(_mm512_extractf32x8_ps(v, 1));
}

// Returns the sum of all lanes.
INLINE double value_of(struct total t) { return _mm512_reduce_add_pd(t.low + t.high); }

// Returns the sum of each lane.
INLINE vec lanes_of(struct total t) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(t.low)), _mm512_cvtpd_ps(t.high), 1);
}

// Undoes interleave.
INLINE void deinterleave(vec low, vec high, vec * a, vec * b) {
    const __m512i order = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);

    *a = _mm512_permutex2var_ps(low, order, high);
    *b = _mm512_permutex2var_ps(low, _mm512_add_epi32(order, _mm512_set1_epi32(1)), high);
}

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

#include "simd.h"
