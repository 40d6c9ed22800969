// The integer layer for AVX2. simd_int_avx512.h says what each primitive does.
#pragma once

#include "simd_avx2.h"

#include "simd_int.h"

#define RANGE_MATTERS     1
#define HAS_BF16_PRODUCTS 0

enum { SIGNED_ZERO = 0 };

typedef __m256i ivec;
typedef uint8_t  byte_vec __attribute__((vector_size(sizeof(ivec))));
typedef uint16_t half_vec __attribute__((vector_size(sizeof(ivec))));
typedef int32_t dot_sums __attribute__((vector_size(sizeof(ivec))));

INLINE ivec splat_word(int32_t word) { return _mm256_set1_epi32(word); }

INLINE vec to_floats(ivec v) { return _mm256_cvtepi32_ps(v); }

INLINE vec bytes_to_floats(const uint8_t * p) { return to_floats(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *) p))); }

INLINE vec8  fold(vec v) { return v; }
INLINE ints8 fold_ints(ivec v) { return (ints8) v; }

INLINE ivec join_runs(bytes32 a, bytes32 b) { return (ivec) a; }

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

enum { SPLIT_STEP = 4 };

INLINE ivec split_runs(const uint8_t * p, int size) { return (ivec) read_both(p, p + 4 * size); }
INLINE ivec split_pairs(const uint8_t * p, int half) { return split_runs(p + 16 * half, 16); }
INLINE vec  spread_split(vec8 v, int run) { return _mm256_permutevar_ps(v, splat_word(run)); }

INLINE void transpose_fours(ivec v[4]) {
    const ivec a = _mm256_unpacklo_epi32(v[0], v[1]), b = _mm256_unpackhi_epi32(v[0], v[1]);
    const ivec c = _mm256_unpacklo_epi32(v[2], v[3]), d = _mm256_unpackhi_epi32(v[2], v[3]);
    v[0] = _mm256_unpacklo_epi64(a, c), v[1] = _mm256_unpackhi_epi64(a, c), v[2] = _mm256_unpacklo_epi64(b, d), v[3] = _mm256_unpackhi_epi64(b, d);
}

INLINE ivec swap_middles(ivec v) { return _mm256_permute4x64_epi64(v, _MM_SHUFFLE(3, 1, 2, 0)); }

INLINE ivec look_up(bytes16 table, ivec v) { return (ivec) pick_bytes(table, (halves16) v); }

INLINE ivec long_entries(const uint64_t * table, const uint16_t * index) { return four_entries(table, index); }
INLINE ivec word_entries(const uint32_t * table, const uint16_t * index) { return eight_entries(table, index); }

// Each byte is its own bit of the word at p, in that bit's place in a byte.
INLINE ivec bit_of_each(const uint8_t * p) {
    const int64_t ones  = 0x0101010101010101;
    const ivec    bytes = _mm256_shuffle_epi8(splat_word((int32_t) read32(p)), _mm256_setr_epi64x(0, ones, 2 * ones, 3 * ones));
    return bytes & _mm256_set1_epi64x((int64_t) 0x8040201008040201);
}

INLINE ivec with_bits(ivec v, const uint8_t * a, const uint8_t * b, int amount) {
    return v | _mm256_andnot_si256(_mm256_cmpeq_epi8(bit_of_each(a), _mm256_setzero_si256()), _mm256_set1_epi8((char) amount));
}

INLINE ivec with_signs(ivec v, const uint8_t * p, int zero) {
    const ivec unset = _mm256_cmpeq_epi8(bit_of_each(p), _mm256_setzero_si256());
    return _mm256_blendv_epi8(_mm256_sub_epi8(_mm256_set1_epi8((char) (2 * zero)), v), v, unset);
}

INLINE half_vec thrice_high(half_vec v) { return (half_vec) _mm256_mulhi_epu16((ivec) v, _mm256_set1_epi16(3)); }

INLINE ivec signed_runs(const uint8_t * a, const uint8_t * b) { return same_run(a); }

// The products of a pair must fit 16 bits, so signed weights pass their signs to y. Sums of nibbles stay in 16 bits until widen.
INLINE dot_sums dot_bytes(enum gg_range range, dot_sums sums, ivec w, ivec y) {
    ivec pairs =
        range == GG_SIGNED ? _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(y, w)) : _mm256_maddubs_epi16(w, y);
    if (range == GG_NIBBLES) {
        __asm__("vpaddw %1, %0, %0" : "+x"(sums) : "x"(pairs)); // given the intrinsic, gcc copies the sums at every step
        return sums;
    }
    return sums + (dot_sums) _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

INLINE ivec widen(enum gg_range range, dot_sums sums) {
    return range == GG_NIBBLES ? _mm256_madd_epi16((ivec) sums, _mm256_set1_epi16(1)) : (ivec) sums;
}

INLINE dot_sums dot_bytes_twice(enum gg_range range, dot_sums sums, ivec w0, ivec y0, ivec w1, ivec y1) {
    if (range != GG_SIXES) {
        return dot_bytes(range, dot_bytes(range, sums, w0, y0), w1, y1);
    }
    const ivec fours = _mm256_add_epi16(_mm256_maddubs_epi16(w0, y0), _mm256_maddubs_epi16(w1, y1));
    return sums + (dot_sums) _mm256_madd_epi16(fours, _mm256_set1_epi16(1));
}

INLINE ints8 start_of(enum gg_range range, ints8 v) { return range == GG_NIBBLES ? v & 0xffff : v; }

INLINE dot_sums dot_steps(dot_sums sums, ivec w, ivec y, shorts16 steps, int run) {
    const ivec spread = _mm256_shuffle_epi8((ivec) steps, splat_word(0x01000100 + 0x02020202 * run));
    return sums + (dot_sums) _mm256_madd_epi16(_mm256_maddubs_epi16(w, y), spread);
}

INLINE dot_sums dot_split_steps(dot_sums sums, dot_sums dots, shorts16 steps, int run) {
    const dot_sums from = ((dot_sums){ 0, 0, 0, 0, 4, 4, 4, 4 } + run) * 0x02020202 + 0x01000100;
    return sums + (dot_sums) _mm256_madd_epi16((ivec) dots, _mm256_shuffle_epi8((ivec) steps, (ivec) from));
}

INLINE vec spread(vec8 a, vec8 b, int run) {
    const vec fours = run < 4 ? _mm256_permute2f128_ps(a, b, 0x20) : _mm256_permute2f128_ps(a, b, 0x31);
    return _mm256_permutevar_ps(fours, splat_word(run % 4));
}
