// The integer layer for AVX2. simd_int_avx512.h says what each primitive does.
#pragma once

#include "simd_avx2.h"

#include "simd_int.h"

#define RANGE_MATTERS 1

enum { SIGNED_ZERO = 0 };

typedef __m256i ivec;
typedef int32_t dot_sums __attribute__((vector_size(sizeof(ivec))));

INLINE ivec splat_word(int32_t word) { return _mm256_set1_epi32(word); }

INLINE vec to_floats(ivec v) { return _mm256_cvtepi32_ps(v); }

INLINE vec8 fold(vec v) { return v; }

INLINE ivec same_run(const uint8_t * p) { return _mm256_loadu_si256((const __m256i *) p); }

INLINE ivec adjacent_runs(const uint8_t * p) { return same_run(p); }

INLINE ivec move_bits(ivec v, int from, int next_from, int width, int to) {
    if (from != to) {
        v = from > to ? _mm256_srli_epi32(v, from - to) : _mm256_slli_epi32(v, to - from);
    }
    return v & _mm256_set1_epi8((char) (((1 << width) - 1) << to));
}

INLINE ivec nibble_runs(const uint8_t * a, const uint8_t * b) {
    ivec v = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *) a));
    return _mm256_srlv_epi64(v, _mm256_setr_epi64x(0, 0, 4, 4)) & _mm256_set1_epi8(15);
}

INLINE ivec with_fifth_bits(ivec v, const uint8_t * a, const uint8_t * b) {
    const int64_t ones = 0x0101010101010101;
    int32_t word;
    memcpy(&word, a, 4);
    ivec bit = _mm256_set1_epi64x((int64_t) 0x8040201008040201);
    ivec bytes = _mm256_shuffle_epi8(_mm256_set1_epi32(word), _mm256_setr_epi64x(0, ones, 2 * ones, 3 * ones));
    return v | (_mm256_cmpeq_epi8(bytes & bit, bit) & _mm256_set1_epi8(16));
}

INLINE ivec signed_runs(const uint8_t * a, const uint8_t * b) { return same_run(a); }

// The products of a pair must fit 16 bits, so signed weights pass their signs to y. Sums of nibbles stay in 16 bits until widen.
INLINE dot_sums dot_bytes(enum gg_range range, dot_sums sums, ivec w, ivec y) {
    ivec pairs =
        range == GG_SIGNED ? _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(y, w)) : _mm256_maddubs_epi16(w, y);
    if (range == GG_NIBBLES) {
        return (dot_sums) _mm256_add_epi16((ivec) sums, pairs);
    }
    return sums + (dot_sums) _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

INLINE ivec widen(enum gg_range range, dot_sums sums) {
    return range == GG_NIBBLES ? _mm256_madd_epi16((ivec) sums, _mm256_set1_epi16(1)) : (ivec) sums;
}

INLINE vec spread(vec8 v, int lead, int lanes) {
    return _mm256_permutevar8x32_ps(v, (ivec) ((__v8si){ 0, 1, 2, 3, 4, 5, 6, 7 } / lanes + lead));
}
