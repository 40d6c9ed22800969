// What the files of this package share.
#pragma once

#include "../../abi/custom_op.h"

// One thread's part in a node: it is number ith of nth.
struct gg_share {
    int ith, nth;
};

// The half-open range [begin, end).
struct gg_range {
    int64_t begin, end;
};

// Returns the thread's even share of [0, n).
static inline struct gg_range gg_share_of(struct gg_share share, int64_t n) {
    return (struct gg_range){n * share.ith / share.nth, n * (share.ith + 1) / share.nth};
}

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

struct gg_dropout {
    const float * x;
    float *       dst;
    uint32_t      seed, threshold;
    float         scale;
};

// The inner loops, built from loops_sparse.h once for each instruction set.
struct gg_vector_loops {
    void (*spmm)(const struct gg_spmm * job, struct gg_range rows, struct gg_range features);
    void (*sddmm)(const struct gg_sddmm * job, int64_t first_row, struct gg_range entries);
    void (*dropout)(const struct gg_dropout * job, struct gg_range elements);
};

enum gg_custom_isa { GG_CUSTOM_PORTABLE, GG_CUSTOM_AVX2, GG_CUSTOM_AVX512 };

extern const struct gg_vector_loops gg_loops_portable, gg_loops_avx2, gg_loops_avx512;

// Returns the widest instruction set that this processor runs.
enum gg_custom_isa gg_custom_best_isa(void);

// The ggml_custom_op_t of every kind of node.
void gg_custom_compute(struct ggml_tensor * dst, int ith, int nth, void * userdata);

// As gg_custom_compute, with an instruction set no wider than the best.
void gg_custom_compute_with(enum gg_custom_isa isa, struct ggml_tensor * dst, struct gg_share share);

void gg_custom_spmm(const struct gg_vector_loops * loops, struct ggml_tensor * dst, struct gg_share share);
void gg_custom_sddmm(const struct gg_vector_loops * loops, struct ggml_tensor * dst, struct gg_share share);
void gg_custom_gather(struct ggml_tensor * dst, struct gg_share share);
void gg_custom_csr_to_dense(struct ggml_tensor * dst, struct gg_share share);
void gg_custom_csr_sample(struct ggml_tensor * dst, struct gg_share share);
void gg_custom_conv_back_input(struct ggml_tensor * dst, struct gg_share share);
void gg_custom_conv_back_kernel(struct ggml_tensor * dst, struct gg_share share);
