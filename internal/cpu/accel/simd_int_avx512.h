// The integer layer for AVX-512, whose vectors hold two runs of 32 bytes. simd_int_avx2.h defines the same names.
#pragma once

#include "simd_avx512.h"

#include "simd_int.h"

// Whether dot_bytes looks at the range.
#define RANGE_MATTERS 0

enum { SIGNED_ZERO = 128 };

typedef __m512i ivec;
typedef uint8_t  byte_vec __attribute__((vector_size(sizeof(ivec))));
typedef uint16_t half_vec __attribute__((vector_size(sizeof(ivec))));
typedef int32_t dot_sums __attribute__((vector_size(sizeof(ivec)))); // as ivec, gcc copies them at every step

INLINE ivec splat_word(int32_t word) { return _mm512_set1_epi32(word); }

INLINE vec to_floats(ivec v) { return _mm512_cvtepi32_ps(v); }

// The LANES signed bytes at p.
INLINE vec bytes_to_floats(const uint8_t * p) { return to_floats(_mm512_cvtepi8_epi32((__m128i) read128(p))); }

// These add the two halves of v.
INLINE vec8  fold(vec v) { return _mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1); }
INLINE ints8 fold_ints(ivec v) { return (ints8) _mm512_castsi512_si256(v) + (ints8) _mm512_extracti32x8_epi32(v, 1); }

// A vector of the first run, or of both.
INLINE ivec join_runs(bytes32 a, bytes32 b) { return _mm512_inserti64x4(_mm512_castsi256_si512((__m256i) a), (__m256i) b, 1); }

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

// A split vector has half of each of several runs, which lie SPLIT_STEP runs apart.
enum { SPLIT_STEP = 2 };

// The 16 bytes at p, and at the same place in the other runs, for runs of `size` bytes.
INLINE ivec split_runs(const uint8_t * p, int size) { return join_runs(read_both(p, p + 2 * size), read_both(p + 4 * size, p + 6 * size)); }

// Is split_runs(p + 16 * half, 16).
INLINE ivec split_pairs(const uint8_t * p, int half) {
    const ivec a = adjacent_runs(p), b = adjacent_runs(p + 64);
    return half ? _mm512_shuffle_i64x2(a, b, 0xdd) : _mm512_shuffle_i64x2(a, b, 0x88);
}

// Transposes the four by four words that each 16 bytes of the vectors make.
INLINE void transpose_fours(ivec v[4]) {
    const ivec a = _mm512_unpacklo_epi32(v[0], v[1]), b = _mm512_unpackhi_epi32(v[0], v[1]);
    const ivec c = _mm512_unpacklo_epi32(v[2], v[3]), d = _mm512_unpackhi_epi32(v[2], v[3]);
    v[0] = _mm512_unpacklo_epi64(a, c), v[1] = _mm512_unpackhi_epi64(a, c), v[2] = _mm512_unpacklo_epi64(b, d), v[3] = _mm512_unpackhi_epi64(b, d);
}

// For a split vector that begins with the given run: each run's element of v in that run's lanes.
INLINE vec spread_split(vec8 v, int run) {
    return _mm512_permutexvar_ps((ivec) ((__v16si){ 0, 0, 0, 0, 2, 2, 2, 2, 4, 4, 4, 4, 6, 6, 6, 6 } + run), _mm512_castps256_ps512(v));
}

// Swaps the second and third eight bytes of each run.
INLINE ivec swap_middles(ivec v) { return _mm512_permutex_epi64(v, _MM_SHUFFLE(3, 1, 2, 0)); }

// Replaces each byte, which is below 16, with that entry of the table.
INLINE ivec look_up(bytes16 table, ivec v) { return _mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i) table), v); }

// As many entries of a table as fill a vector.
INLINE ivec long_entries(const uint64_t * table, const uint16_t * index) {
    return join_runs((bytes32) four_entries(table, index), (bytes32) four_entries(table, index + 4));
}

INLINE ivec word_entries(const uint32_t * table, const uint16_t * index) {
    return join_runs((bytes32) eight_entries(table, index), (bytes32) eight_entries(table, index + 8));
}

// Adds `amount`, a bit that none has, to each byte whose bit is set in the word at a, or for the second run at b.
INLINE ivec with_bits(ivec v, const uint8_t * a, const uint8_t * b, int amount) {
    return _mm512_mask_add_epi8(v, (uint64_t) read32(b) << 32 | read32(a), v, _mm512_set1_epi8((char) amount));
}

// Reflects about `zero` each byte whose bit is set in the words at p.
INLINE ivec with_signs(ivec v, const uint8_t * p, int zero) {
    uint64_t bits;
    memcpy(&bits, p, sizeof bits);
    return _mm512_mask_sub_epi8(v, bits, _mm512_set1_epi8((char) (2 * zero)), v);
}

// The high half of each product of v and 3.
INLINE half_vec thrice_high(half_vec v) { return (half_vec) _mm512_mulhi_epu16((ivec) v, _mm512_set1_epi16(3)); }

// The signed bytes at a and at b, plus SIGNED_ZERO.
INLINE ivec signed_runs(const uint8_t * a, const uint8_t * b) { return join_runs(read256(a), read256(b)) ^ _mm512_set1_epi8(-128); }

// Adds four products of bytes to each word of sums. After at most eight such additions, widen gives the words as
// integers. Sums may begin from a word that start_of has made of an integer.
INLINE dot_sums dot_bytes(enum gg_range range, dot_sums sums, ivec w, ivec y) {
    return (dot_sums) _mm512_dpbusd_epi32((ivec) sums, w, y);
}

// Is dot_bytes twice.
INLINE dot_sums dot_bytes_twice(enum gg_range range, dot_sums sums, ivec w0, ivec y0, ivec w1, ivec y1) {
    return dot_bytes(range, dot_bytes(range, sums, w0, y0), w1, y1);
}

INLINE ivec  widen(enum gg_range range, dot_sums sums) { return (ivec) sums; }
INLINE ints8 start_of(enum gg_range range, ints8 v) { return v; }

// Adds the products of w, which is not signed, and y to 32-bit sums. Those of the first half of a run are multiplied by its
// element in the first half of steps, and the others by that in the second. The vector begins with the given run.
INLINE dot_sums dot_steps(dot_sums sums, ivec w, ivec y, shorts16 steps, int run) {
    const __v16si from   = ((__v16si){ 0, 0, 0, 0, 8, 8, 8, 8, 1, 1, 1, 1, 9, 9, 9, 9 } + run) * 0x00010001;
    const ivec    spread = _mm512_permutexvar_epi16((ivec) from, _mm512_castsi256_si512((__m256i) steps));
    return (dot_sums) _mm512_dpwssd_epi32((ivec) sums, _mm512_maddubs_epi16(w, y), spread);
}

// The same for what dot_bytes_twice has made of a pair of split vectors of nibbles, with one step to a run.
INLINE dot_sums dot_split_steps(dot_sums sums, dot_sums dots, shorts16 steps, int run) {
    const __v16si from = (__v16si){ 0, 0, 0, 0, 2, 2, 2, 2, 4, 4, 4, 4, 6, 6, 6, 6 } + run;
    const ivec    low  = _mm512_maskz_permutexvar_epi16(0x55555555, (ivec) from, _mm512_castsi256_si512((__m256i) steps));
    return (dot_sums) _mm512_dpwssd_epi32((ivec) sums, (ivec) dots, low); // the words fit 16 bits
}

// For a vector that begins with the given run: a run's element of a in the lanes of its first half, and that of b in the others.
INLINE vec spread(vec8 a, vec8 b, int run) {
    const __v16si from = (__v16si){ 0, 0, 0, 0, 8, 8, 8, 8, 1, 1, 1, 1, 9, 9, 9, 9 } + run;
    return _mm512_permutexvar_ps((ivec) from, _mm512_insertf32x8(_mm512_castps256_ps512(a), b, 1));
}

// Only if gg_has_bf16_products: adds to each sum the products of the two pairs of BF16 in its lane.
#define HAS_BF16_PRODUCTS 1
INLINE vec dot_bf16_pairs(vec a, vec b, vec sums) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

// The first n <= 2 * LANES of the 16-bit elements at p, and zeros.
INLINE vec load_pairs(const uint16_t * p, int n) {
    return (vec) (n == 2 * LANES ? _mm512_loadu_si512(p) : _mm512_maskz_loadu_epi16((1u << n) - 1, p));
}
