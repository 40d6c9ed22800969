// The part of the integer layer that is the same at AVX2 and AVX-512: short vectors of a fixed size, for the scales
// of quantized blocks. simd_int_avx2.h and simd_int_avx512.h add the vectors of bytes. There is no portable level.
#pragma once

// What the bytes of a vector can be, which decides how AVX2 must multiply them.
enum gg_range {
    GG_NIBBLES, // 0 to 15
    GG_SIXES,   // 0 to 63
    GG_SMALL,   // 0 to 127
    GG_SIGNED,  // -128 to 127
};

// C's operators work on these, and a cast between those of one size keeps the bits.
typedef float    vec8 __attribute__((vector_size(32)));
typedef uint8_t  bytes16 __attribute__((vector_size(16)));
typedef uint16_t halves8 __attribute__((vector_size(16)));
typedef uint32_t words4 __attribute__((vector_size(16)));
typedef uint64_t longs2 __attribute__((vector_size(16)));
typedef float    vec4 __attribute__((vector_size(16)));
typedef uint8_t  bytes32 __attribute__((vector_size(32)));
typedef uint16_t halves16 __attribute__((vector_size(32)));
typedef int16_t  shorts16 __attribute__((vector_size(32)));
typedef uint32_t words8 __attribute__((vector_size(32)));
typedef int32_t  ints8 __attribute__((vector_size(32)));

INLINE uint16_t read16(const uint8_t * p) {
    uint16_t v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE uint32_t read32(const uint8_t * p) {
    uint32_t v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE bytes16 read128(const uint8_t * p) { return (bytes16) _mm_loadu_si128((const __m128i *) p); }

// The eight bytes at p, twice.
INLINE longs2 read64_twice(const uint8_t * p) { return (longs2) _mm_broadcastq_epi64(_mm_loadl_epi64((const __m128i *) p)); }

INLINE bytes32 read256(const void * p) { return (bytes32) _mm256_loadu_si256(p); }
INLINE void    write256(void * p, bytes32 v) { _mm256_storeu_si256(p, (__m256i) v); }

INLINE vec8 load8(const float * p) { return _mm256_loadu_ps(p); }
INLINE void store8(float * p, vec8 v) { _mm256_storeu_ps(p, v); }
INLINE vec8 splat8(float x) { return _mm256_set1_ps(x); }
INLINE vec8 mul_add8(vec8 a, vec8 b, vec8 c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec8 floats8(ints8 v) { return _mm256_cvtepi32_ps((__m256i) v); }

INLINE vec8    from_halves(halves8 v) { return _mm256_cvtph_ps((__m128i) v); }
INLINE halves8 to_halves(vec8 v) { return (halves8) _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
INLINE vec8    half_everywhere(uint16_t bits) { return _mm256_cvtph_ps(_mm_set1_epi16((short) bits)); }

// The 16 bits, or the word, at the start of each of eight blocks of at least 16 bytes. Each is loaded into its place.
INLINE halves8 leading_halves(const uint8_t * p, int size) {
#define AT(i)  (__m128i) read128(p + (size - 2) * (i))
#define TWO(i) _mm_blend_epi16(AT(i), AT(i + 1), 0xaa)
    return (halves8) _mm_blend_epi32(_mm_blend_epi32(TWO(0), TWO(2), 0xa), _mm_blend_epi32(TWO(4), TWO(6), 0xa), 0xc);
#undef TWO
#undef AT
}

INLINE words8 leading_words(const uint8_t * p, int size) {
#define AT(i)  (__m256i) read256(p + (size - 4) * (i))
#define TWO(i) _mm256_blend_epi32(AT(i), AT(i + 1), 0xaa)
    return (words8) _mm256_blend_epi32(_mm256_blend_epi32(TWO(0), TWO(2), 0xcc), _mm256_blend_epi32(TWO(4), TWO(6), 0xcc), 0xf0);
#undef TWO
#undef AT
}

// The 16 bytes at a, and then those at b.
INLINE bytes32 read_both(const uint8_t * a, const uint8_t * b) { return (bytes32) _mm256_set_m128i((__m128i) read128(b), (__m128i) read128(a)); }

// Widening and narrowing keep the order of the elements.
INLINE halves16 widen_bytes(bytes16 v) { return (halves16) _mm256_cvtepu8_epi16((__m128i) v); }

INLINE bytes32 narrow_halves(halves16 a, halves16 b) {
    return (bytes32) _mm256_permute4x64_epi64(_mm256_packus_epi16((__m256i) a, (__m256i) b), _MM_SHUFFLE(3, 1, 2, 0));
}

// The eight small numbers of v, twice.
INLINE shorts16 narrow_twice(words8 v) {
    return (shorts16) _mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i) v, (__m256i) v), _MM_SHUFFLE(2, 0, 2, 0));
}

// The first or second half of v.
INLINE bytes16 half_of(bytes32 v, int half) { return (bytes16) (half ? _mm256_extracti128_si256((__m256i) v, 1) : _mm256_castsi256_si128((__m256i) v)); }
INLINE ints8   ints_of_half(shorts16 v, int half) { return (ints8) _mm256_cvtepi16_epi32((__m128i) half_of((bytes32) v, half)); }

// The even or the odd words of the sixteen at p.
INLINE words8 every_other_word(const uint8_t * p, bool odd) {
    const __m256 a = (__m256) read256(p), b = (__m256) read256(p + 32);
    return (words8) _mm256_permute4x64_epi64((__m256i) (odd ? _mm256_shuffle_ps(a, b, 0xdd) : _mm256_shuffle_ps(a, b, 0x88)), _MM_SHUFFLE(3, 1, 2, 0));
}

// Each byte of the result is the one of v that the same byte of `which` numbers, or zero if that is above 127.
INLINE halves16 pick_bytes(bytes16 v, halves16 which) {
    return (halves16) _mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i) v), (__m256i) which);
}

// Shifts each element by its own constant amount. AVX2 can do that only by multiplying, and gcc must not see through it.
INLINE halves16 shift_left(halves16 v, halves16 amounts) {
    halves16 factors = ((halves16){ 0 } + 1) << amounts;
    __asm__("" : "+x"(factors));
    return v * factors;
}

// The products of a and b, added in pairs.
INLINE ints8 dot_shorts(shorts16 a, shorts16 b) { return (ints8) _mm256_madd_epi16((__m256i) a, (__m256i) b); }

// Loads four entries of a table, or eight. Gathering instructions are slower on many processors.
INLINE __m256i four_entries(const uint64_t * table, const uint16_t * index) {
#define ENTRY(i) _mm256_set1_epi64x((int64_t) table[index[i]])
    return _mm256_blend_epi32(_mm256_blend_epi32(ENTRY(0), ENTRY(1), 0x0c), _mm256_blend_epi32(ENTRY(2), ENTRY(3), 0xc0), 0xf0);
#undef ENTRY
}

INLINE __m256i eight_entries(const uint32_t * table, const uint16_t * index) {
#define TWO(i) _mm256_blend_epi32(_mm256_set1_epi32((int32_t) table[index[i]]), _mm256_set1_epi32((int32_t) table[index[i + 1]]), 0xaa)
    return _mm256_blend_epi32(_mm256_blend_epi32(TWO(0), TWO(2), 0xcc), _mm256_blend_epi32(TWO(4), TWO(6), 0xcc), 0xf0);
#undef TWO
}

typedef vec8 combiner(vec8 a, vec8 b);

INLINE vec8 add8(vec8 a, vec8 b) { return a + b; }
INLINE vec8 min8(vec8 a, vec8 b) { return _mm256_min_ps(a, b); }
INLINE vec8 max8(vec8 a, vec8 b) { return _mm256_max_ps(a, b); }

// The larger of two magnitudes. Compared as integers, NaNs come last.
INLINE vec8 larger8(vec8 a, vec8 b) { return (vec8) _mm256_max_epi32((__m256i) a, (__m256i) b); }

// Element i of each half of the result combines the four elements in that half of the i-th argument.
INLINE vec8 combine_fours(combiner * f, vec8 a, vec8 b, vec8 c, vec8 d) {
    const vec8 ab = f(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b)), cd = f(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
    return f(_mm256_shuffle_ps(ab, cd, 0x44), _mm256_shuffle_ps(ab, cd, 0xee));
}

// Element i of the result combines all the elements of v[i].
INLINE vec8 combine_each(combiner * f, const vec8 v[8]) {
    const vec8 a = combine_fours(f, v[0], v[1], v[2], v[3]), b = combine_fours(f, v[4], v[5], v[6], v[7]);
    return f(_mm256_permute2f128_ps(a, b, 0x20), _mm256_permute2f128_ps(a, b, 0x31));
}

INLINE vec4 sum_each_of_four(vec8 a, vec8 b, vec8 c, vec8 d) {
    const vec8 v = combine_fours(add8, a, b, c, d);
    return _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
}

// Rounds 32 values, of at most 127, to the nearest signed bytes; a tie goes to the even one.
INLINE bytes32 round_run(const vec8 v[4]) {
    const __m256i low  = _mm256_packs_epi32(_mm256_cvtps_epi32(v[0]), _mm256_cvtps_epi32(v[1]));
    const __m256i high = _mm256_packs_epi32(_mm256_cvtps_epi32(v[2]), _mm256_cvtps_epi32(v[3]));
    return (bytes32) _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE vec8 truncate8(vec8 v) { return _mm256_round_ps(v, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC); }

INLINE uint32_t top_bits(bytes32 v) { return (uint32_t) _mm256_movemask_epi8((__m256i) v); }

// The sums of the first 16 signed bytes of each of eight runs, and then those of their last 16.
INLINE shorts16 sum_half_runs(const uint8_t * runs) {
    __m256i v[8];
    UNROLLED for (int i = 0; i < 8; i++) {
        v[i] = _mm256_maddubs_epi16(_mm256_set1_epi8(1), (__m256i) read256(runs + 32 * i));
    }
    UNROLLED for (int n = 4; n > 0; n /= 2) {
        UNROLLED for (int i = 0; i < n; i++) {
            v[i] = _mm256_hadd_epi16(v[2 * i], v[2 * i + 1]);
        }
    }
    return (shorts16) v[0];
}
