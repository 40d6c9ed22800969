// What the kernels of the sparse nodes (sparse.c) hand to their loops.
#pragma once

#include "kernel.h"

struct gg_csr {
    const int32_t * row_ptr;
    const int32_t * col_idx;
    int64_t         rows, nnz;
};

struct gg_spmm {
    struct gg_csr   pattern;
    const float *   values;
    const int32_t * order; // or NULL
    const float *   x;
    float *         dst;
    int64_t         n;        // features in a row of x and dst
    bool            prefetch; // x is too large for the nearer caches
};

struct gg_sddmm {
    struct gg_csr pattern;
    const float * a;
    const float * b;
    float *       dst;
    int64_t       n;
    bool          prefetch;
};
