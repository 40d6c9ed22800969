// The single-threaded inner loops, which exist once per instruction level. They
// are written once, in loops_*.h, over the float layer (simd.h).
#pragma once

#include "kernel.h"
#include "maps.h"
#include "sparse.h"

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
    bool             accumulate; // adds to c
    bool             a_is_packed; // a is in the cache, contiguous along m, and readable to the end of each cache line

    // If set, the rows of a are made of blocks of block_size elements, a.k_step bytes apart.
    gg_decoder decode;
    int64_t    block_size;

    // If set, a packed a has its terms at these offsets, in floats, and a.k_step is 0. b has its rows at these, and b.step is 0.
    // Only gemm takes these.
    const int32_t *a_offsets, *b_offsets;
};

// Returns the product that gives some rows and columns of g's result.
static inline struct gg_gemm gg_block_of(struct gg_gemm g, struct gg_span rows, struct gg_span cols) {
    g.m = gg_length(rows);
    g.n = gg_length(cols);
    g.a.data += rows.begin * g.a.step;
    g.b.data += cols.begin * g.b.step;
    g.b_offsets = g.b_offsets != NULL ? g.b_offsets + cols.begin : NULL;
    g.c += rows.begin + cols.begin * g.ldc;
    return g;
}

// Returns the product that has only some terms of g's sums. They begin with a block of a.
static inline struct gg_gemm gg_terms_of(struct gg_gemm g, struct gg_span terms) {
    g.k = gg_length(terms);
    g.a.data += (g.decode ? terms.begin / g.block_size : terms.begin) * g.a.k_step;
    g.b.data += terms.begin * g.b.k_step;
    g.a_offsets = g.a_offsets != NULL ? g.a_offsets + terms.begin : NULL;
    return g;
}

// Turns each pair of elements of x by its own angle. y may be x.
typedef void (*gg_rotation)(float * y, const float * x, const float * cosines, const float * sines, int64_t pairs);

// What is added to a row before its softmax.
struct gg_softmax_mask {
    const void * data; // or NULL
    bool         f16;
};

enum { GG_GEMM_BYTES = 576 << 10, GG_COLUMN_BAND = 8 };

// Returns a head's factor on the mask of a SOFT_MAX or FLASH_ATTN_EXT node, which gives position biases: a geometric
// series over the heads up to the last power of two, and for the others the odd terms of one that falls half as fast.
float gg_mask_slope(const struct ggml_tensor * node, int64_t head);

// The least magnitude that is not zero, or infinity, and the greatest, or NaN if there is one.
struct gg_magnitudes {
    float least, most;
};

struct gg_loops {
    // The rows that gemm computes in one pass over b, and the shape of its register tile.
    int gemm_rows, tile_rows, tile_cols;

    // Needs GG_GEMM_BYTES of scratch. Like dots, it suits only a k that is not very long: gg_multiply takes any.
    void (*gemm)(const struct gg_gemm * g, float * scratch);

    // The same product without packing, for few rows or columns. Both factors are F32 and contiguous along k.
    void (*dots)(const struct gg_gemm * g);

    // The same for few columns, where a is F32 and contiguous along m.
    void (*mix_columns)(const struct gg_gemm * g);

    gg_map_loop maps[GG_MAP_COUNT];

    // y[j*y_step + i] = x[i*x_step + j] for i < m and j < n.
    void (*transpose)(float * y, int64_t y_step, const float * x, int64_t x_step, int64_t m, int64_t n);

    // y[i] = (accumulate ? y[i] : 0) + sum over r < rows of x[r*x_step + i], for i < n.
    // y gains one term for each GG_COLUMN_BAND rows.
    void (*sum_columns)(float * y, const float * x, int64_t x_step, int64_t n, int64_t rows, bool accumulate);

    struct gg_magnitudes (*magnitudes)(const float * x, int64_t n);

    // These compute one row of n elements of the ggml op of the same name. The result may replace an operand.
    double (*sum)(const float * x, int64_t n);
    double (*sum_halves)(const uint16_t * x, enum ggml_type type, int64_t n); // F16 or BF16
    int32_t (*argmax)(const float * x, int64_t n);
    void (*soft_max)(float * y, const float * x, struct gg_softmax_mask mask, float scale, int64_t n);
    void (*soft_max_back)(float * dx, const float * dy, const float * y, float scale, int64_t n);
    float (*cross_entropy)(const float * logits, const float * labels, int64_t n);
    void (*norm)(float * y, const float * x, float eps, int64_t n);
    void (*rms_norm)(float * y, const float * x, float eps, int64_t n);
    void (*rms_norm_back)(float * dx, const float * dy, const float * x, float eps, int64_t n);
    void (*adamw)(float * w, const float * grad, float * m, float * v, const float * params, int64_t n);
    void (*sgd)(float * w, const float * grad, const float * params, int64_t n);

    // The two elements that turn together are half the row apart, or neighbours.
    gg_rotation rotate_halves, rotate_pairs;

    // These compute a part of the node of custom_op.h that has the same name.
    void (*dropout)(float * y, const float * x, uint32_t seed, float rate, struct gg_span elements);
    void (*spmm)(const struct gg_spmm * job, struct gg_span rows, struct gg_span features);
    void (*sddmm)(const struct gg_sddmm * job, int64_t first_row, struct gg_span entries);
};

// Computes g on this thread, with the start of its own scratch. At GG_PORTABLE a CBLAS does it, if it can.
void gg_multiply(const struct gg_team * team, const struct gg_gemm * g);

// Reports whether a CBLAS is open and can compute g.
bool gg_cblas_takes(const struct gg_gemm * g);

// Computes g with dots or mix_columns, as its layout demands. Like gg_multiply, it needs GG_PRODUCT_OWN_BYTES of own scratch.
void gg_multiply_thin(const struct gg_team * team, const struct gg_gemm * g);

// y += x.
static inline void gg_add_to(const struct gg_team * team, float * y, const float * x, int64_t n) {
    team->loops->maps[GG_MAP_ADD](y, y, x, n);
}

GG_DECLARE_LEVELS(struct gg_loops, gg_loops);
