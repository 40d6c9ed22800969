// The inner loops for AVX-512.
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx2,fma")))
#define LOOPS  gg_loops_avx512

enum { LANES = 16 };
typedef __m512    vec;
typedef __mmask16 lanes;

TARGET static inline lanes first_lanes(int n) { return (lanes) ((1u << n) - 1); }
TARGET static inline vec   load(const float * p) { return _mm512_loadu_ps(p); }
TARGET static inline void  store(float * p, vec v) { _mm512_storeu_ps(p, v); }
TARGET static inline vec   load_lanes(const float * p, lanes l) { return _mm512_maskz_loadu_ps(l, p); }
TARGET static inline void  store_lanes(float * p, vec v, lanes l) { _mm512_mask_storeu_ps(p, l, v); }
TARGET static inline vec   splat(float x) { return _mm512_set1_ps(x); }
TARGET static inline vec   mul_add(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
TARGET static inline float sum(vec v) { return _mm512_reduce_add_ps(v); }

#include "loops_sparse.h"
