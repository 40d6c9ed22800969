// The inner loops for AVX2 with FMA.
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma")))
#define LOOPS  gg_loops_avx2

enum { LANES = 8 };
typedef __m256  vec;
typedef __m256i lanes;

TARGET static inline lanes first_lanes(int n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

TARGET static inline vec  load(const float * p) { return _mm256_loadu_ps(p); }
TARGET static inline void store(float * p, vec v) { _mm256_storeu_ps(p, v); }
TARGET static inline vec  load_lanes(const float * p, lanes l) { return _mm256_maskload_ps(p, l); }
TARGET static inline void store_lanes(float * p, vec v, lanes l) { _mm256_maskstore_ps(p, l, v); }
TARGET static inline vec  splat(float x) { return _mm256_set1_ps(x); }
TARGET static inline vec  mul_add(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }

TARGET static inline float sum(vec v) {
    __m128 s = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    s += _mm_movehl_ps(s, s);
    return s[0] + s[1];
}

#include "loops_sparse.h"
