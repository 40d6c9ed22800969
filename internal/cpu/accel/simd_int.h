// The part of the integer layer that is the same at AVX2 and AVX-512: short vectors of a fixed size, for the scales
// of quantized blocks. simd_int_avx2.h and simd_int_avx512.h add the vectors of bytes. There is no portable level.
#pragma once

// What the bytes of a vector can be, which decides how AVX2 must multiply them.
enum gg_range {
    GG_NIBBLES, // 0 to 15
    GG_SMALL,   // 0 to 127
    GG_SIGNED,  // -128 to 127
};

// C's operators work on these, and a cast between those of one size keeps the bits.
typedef float    vec8 __attribute__((vector_size(32)));
typedef uint8_t  bytes16 __attribute__((vector_size(16)));
typedef uint16_t halves8 __attribute__((vector_size(16)));
typedef uint32_t words4 __attribute__((vector_size(16)));
typedef int32_t  ints4 __attribute__((vector_size(16)));
typedef uint64_t longs2 __attribute__((vector_size(16)));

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

// The upper eight bytes of v, twice.
INLINE bytes16 upper(bytes16 v) { return (bytes16) _mm_unpackhi_epi64((__m128i) v, (__m128i) v); }

INLINE vec8 load8(const float * p) { return _mm256_loadu_ps(p); }
INLINE void store8(float * p, vec8 v) { _mm256_storeu_ps(p, v); }
INLINE vec8 mul_add8(vec8 a, vec8 b, vec8 c) { return _mm256_fmadd_ps(a, b, c); }

INLINE float sum8(vec8 v) {
    __m128 s = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    s += _mm_movehl_ps(s, s);
    return s[0] + s[1];
}

INLINE vec8 from_halves(halves8 v) { return _mm256_cvtph_ps((__m128i) v); }
INLINE vec8 half_everywhere(const uint8_t * p) { return _mm256_cvtph_ps(_mm_set1_epi16((short) read16(p))); }

// Returns d times each of the low eight bytes of v, taken as signed.
INLINE vec8 scaled(vec8 d, bytes16 v) { return d * _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32((__m128i) v)); }

INLINE float to_half(float x) { return _cvtsh_ss(_cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT)); }

// largest returns the largest magnitude of n values, or a NaN among them:
// compared as integers, NaNs come last.
INLINE float largest(const float * x, int n) {
    __m256i v = _mm256_setzero_si256();
    for (int i = 0; i < n; i += 8) {
        v = _mm256_max_epi32(v, _mm256_loadu_si256((const __m256i *) (x + i)) & _mm256_set1_epi32(INT32_MAX));
    }
    __m128i m = _mm_max_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    m = _mm_max_epi32(m, _mm_unpackhi_epi64(m, m));
    return _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(m, _mm_srli_epi64(m, 32))));
}

// round_run stores 32 values times `factor` as bytes, and returns the sum of
// each 16 of them in words 0 and 2.
INLINE ints4 round_run(const float * x, float factor, uint8_t * bytes) {
    __m256i v[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        v[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + 8 * i) * factor);
    }
    __m256i q = _mm256_packs_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3]));
    q = _mm256_permutevar8x32_epi32(q, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_store_si256((__m256i *) bytes, q);
    __m256i eights = _mm256_sad_epu8(q ^ _mm256_set1_epi8(-128), _mm256_setzero_si256());
    eights = _mm256_permute4x64_epi64(eights, _MM_SHUFFLE(3, 1, 2, 0));
    return (ints4) (_mm256_castsi256_si128(eights) + _mm256_extracti128_si256(eights, 1)) - 16 * 128;
}
