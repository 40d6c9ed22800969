// The integer layer for AVX-512, whose vectors hold two runs of 32 bytes. simd_int_avx2.h defines the same names.
#pragma once

#include "simd_avx512.h"

#include "simd_int.h"

// Whether dot_bytes looks at the range.
#define RANGE_MATTERS 0

enum { SIGNED_ZERO = 128 };

typedef __m512i ivec;
typedef int32_t dot_sums __attribute__((vector_size(sizeof(ivec)))); // as ivec, gcc copies them at every step

INLINE ivec splat_word(int32_t word) { return _mm512_set1_epi32(word); }

INLINE vec to_floats(ivec v) { return _mm512_cvtepi32_ps(v); }

// Adds the two halves of v.
INLINE vec8 fold(vec v) { return _mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1); }

// The 32 bytes at p, in the place of every run.
INLINE ivec same_run(const uint8_t * p) { return _mm512_broadcast_i64x4(_mm256_loadu_si256((const __m256i *) p)); }

// One run after another from p.
INLINE ivec adjacent_runs(const uint8_t * p) { return _mm512_loadu_si512(p); }

// Keeps `width` bits of each byte, moved to bit `to` from bit `from` in the first run and `next_from` in the second.
INLINE ivec move_bits(ivec v, int from, int next_from, int width, int to) {
    int a = (to - from) & 31, b = (to - next_from) & 31;
    if (a || b) {
        v = _mm512_rolv_epi32(v, _mm512_setr_epi32(a, a, a, a, a, a, a, a, b, b, b, b, b, b, b, b));
    }
    return v & _mm512_set1_epi8((char) (((1 << width) - 1) << to));
}

// A run from the 16 bytes at a, low nibbles first, and a second from b.
INLINE ivec nibble_runs(const uint8_t * a, const uint8_t * b) {
    ivec v = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *) a));
    v = _mm512_mask_broadcast_i32x4(v, 0xff00, _mm_loadu_si128((const __m128i *) b));
    return _mm512_srlv_epi64(v, _mm512_setr_epi64(0, 0, 4, 4, 0, 0, 4, 4)) & _mm512_set1_epi8(15);
}

// Adds 16 to each byte whose bit is set in the word at a, or for the second run at b.
INLINE ivec with_fifth_bits(ivec v, const uint8_t * a, const uint8_t * b) {
    uint32_t low, high;
    memcpy(&low, a, 4);
    memcpy(&high, b, 4);
    return _mm512_mask_add_epi8(v, (uint64_t) high << 32 | low, v, _mm512_set1_epi8(16));
}

// The signed bytes at a and at b, plus SIGNED_ZERO.
INLINE ivec signed_runs(const uint8_t * a, const uint8_t * b) {
    ivec v = _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i *) a));
    return _mm512_inserti64x4(v, _mm256_loadu_si256((const __m256i *) b), 1) ^ _mm512_set1_epi8(-128);
}

// Adds four products of bytes to each word of sums. After at most eight calls, widen gives the words as integers.
INLINE dot_sums dot_bytes(enum gg_range range, dot_sums sums, ivec w, ivec y) {
    return (dot_sums) _mm512_dpbusd_epi32((ivec) sums, w, y);
}

INLINE ivec widen(enum gg_range range, dot_sums sums) { return (ivec) sums; }

// Element `lead` of v in the first so many lanes, the next element in the next, and so on.
INLINE vec spread(vec8 v, int lead, int lanes) {
    __v16si from = (__v16si){ 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 } / lanes + lead;
    return _mm512_permutexvar_ps((ivec) from, _mm512_castps256_ps512(v));
}
