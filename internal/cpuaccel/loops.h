// The single-threaded inner loops, which exist once per instruction level. They
// are written once, in loops_*.h, over the vector primitives of simd_*.h.
#pragma once

#include "kernel.h"

// Element (i,p) is at data + i*step + p*k_step, in bytes.
struct gg_factor {
    const char * data;
    int64_t      step, k_step;
};

// c[i + j*ldc] = sum over p < k of a(i,p) * b(j,p), for i < m and j < n.
struct gg_gemm {
    int64_t          m, n, k;
    struct gg_factor a, b;
    float *          c;
    int64_t          ldc;

    // If set, the rows of a are made of blocks of block_size elements, a.k_step bytes apart.
    gg_decoder decode;
    int64_t    block_size;
};

struct gg_loops {
    // The rows that gemm computes in one pass over b, and the shape of its register tile.
    int gemm_rows, tile_rows, tile_cols;

    // Needs GG_PRODUCT_OWN_BYTES of scratch.
    void (*gemm)(const struct gg_gemm * g, float * scratch);

    // The same product without packing, for few rows or columns. Both factors are F32 and contiguous along k.
    void (*dots)(const struct gg_gemm * g);
};

extern const struct gg_loops gg_cpuaccel_avx2, gg_cpuaccel_avx512;
