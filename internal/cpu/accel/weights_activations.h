// Quantizes a column of activations into strips.

INLINE float to_half(float x) { return _cvtsh_ss(_cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT)); }

// largest returns the largest magnitude of n values, or a NaN among them:
// compared as integers, NaNs come last.
INLINE float largest(const float * x, int n) {
    __m256i v = _mm256_setzero_si256();
    for (int i = 0; i < n; i += 8) {
        v = _mm256_max_epi32(v, _mm256_loadu_si256((const __m256i *) (x + i)) & _mm256_set1_epi32(INT32_MAX));
    }
    __m128i m = _mm_max_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    m = _mm_max_epi32(m, upper(m));
    return _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(m, _mm_srli_epi64(m, 32))));
}

// round_run stores 32 values times `factor` as bytes, and returns the sum of
// each 16 of them in words 0 and 2.
INLINE __v4si round_run(const float * x, float factor, uint8_t * bytes) {
    __m256i v[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        v[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + 8 * i) * factor);
    }
    __m256i q = _mm256_packs_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3]));
    q = _mm256_permutevar8x32_epi32(q, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_store_si256((__m256i *) bytes, q);
    __m256i eights = _mm256_sad_epu8(q ^ _mm256_set1_epi8(-128), _mm256_setzero_si256());
    eights = _mm256_permute4x64_epi64(eights, _MM_SHUFFLE(3, 1, 2, 0));
    return (__v4si) (_mm256_castsi256_si128(eights) + _mm256_extracti128_si256(eights, 1)) - 16 * 128;
}

LOOP __attribute__((noinline)) void quantize_column(enum activations kind, int group, const float * x, int64_t k,
                                                    struct gg_strip * y, int64_t y_stride) {
    for (; k > 0; k -= GG_STRIP, x += GG_STRIP, y += y_stride) {
        int runs = gg_min(k, GG_STRIP) / 32;
        if (runs < 8) {
            memset(y, 0, sizeof *y);
        }
        float top = kind == LIKE_Q8_K ? largest(x, GG_STRIP) : 0;
        for (int r = 0; r < runs; r++) {
            if (kind != LIKE_Q8_K) {
                top = largest(x + 32 * r, 32);
            }
            // Below this size 127 / top would overflow.
            __v4si sums = round_run(x + 32 * r, top > 1e-36f ? 127 / top : 0, y->bytes + 32 * r);
            float exact = top / 127, d = kind == LIKE_Q8_K ? exact : to_half(exact);
            if (group == 16) {
                y->scale[2 * r] = y->scale[2 * r + 1] = d;
                y->offset[2 * r] = d * (float) sums[0];
                y->offset[2 * r + 1] = d * (float) sums[2];
            } else {
                float sum = (float) (sums[0] + sums[2]);
                y->scale[r] = d;
                y->offset[r] = kind == LIKE_Q8_1 ? to_half(exact * sum) : d * sum;
            }
        }
    }
}
