// The binding's own graph nodes. Each is a GGML_OP_CUSTOM node whose function
// is the CPU kernel; other backends recognise it by the words of op_params
// that follow ggml's function pointer, task count and user data.
//
// Operands and results are contiguous. Data is F32 and indices are I32. A CSR
// pattern (row_ptr of rows+1 entries, col_idx of nnz) has been validated and
// has no duplicates, and its columns ascend within a row.
#pragma once

#include <ggml.h>

enum {
    GG_CUSTOM_MAGIC_WORD = 8,
    GG_CUSTOM_KIND_WORD  = 9,
    GG_CUSTOM_ARG_WORD   = 10, // the first of six
    GG_CUSTOM_MAGIC      = 0x67676f31,
};

enum gg_custom_kind {
    GG_CUSTOM_NONE,

    // src: values (nnz), row_ptr, col_idx, x (n,cols), and optionally order (nnz). Result (n,rows):
    //   dst[:,r] = sum over k in row r of values[order ? order[k] : k] * x[:,col_idx[k]]
    GG_CUSTOM_SPMM,

    // src: row_ptr, col_idx, a (n,rows), b (n,cols). Result (nnz):
    //   dst[k] = dot(a[:,r], b[:,col_idx[k]]) for k in row r
    GG_CUSTOM_SDDMM,

    // src: values (n), order (m), each entry in [0,n). Result (m): dst[k] = values[order[k]]
    GG_CUSTOM_GATHER,

    // src: values (nnz), row_ptr, col_idx. Result (cols,rows), zero outside the pattern.
    GG_CUSTOM_CSR_TO_DENSE,

    // src: dense (cols,rows), row_ptr, col_idx. Result (nnz): the entries of dense on the pattern.
    GG_CUSTOM_CSR_SAMPLE,

    // src: x, seed (one I32). Argument 0 is the rate, as the bits of a float in [0,1). Result like x:
    //   dst[i] = (GG_DROPOUT_HASH of i) >> 8 >= (uint32_t)(rate * 2^24) ? x[i] * (1 / (1 - rate)) : 0
    GG_CUSTOM_DROPOUT,

    // GGML_OP_CONV_2D, with its arguments s0, s1, p0, p1, d0, d1, in as many groups as the shapes imply: each
    // run of oc/groups filters reads its own run of ic/groups channels.
    // src: kernel (kw,kh,ic/groups,oc), input (w,h,ic,n). Result (ow,oh,oc,n).
    GG_CUSTOM_CONV_2D_GROUPED,

    // Its two gradients, which with one group are those of GGML_OP_CONV_2D.
    // src: kernel (kw,kh,ic/groups,oc), grad (ow,oh,oc,n). Result (w,h,ic,n).
    GG_CUSTOM_CONV_2D_BACK_INPUT,
    // src: input (w,h,ic,n), grad (ow,oh,oc,n). Result (kw,kh,ic/groups,oc).
    GG_CUSTOM_CONV_2D_BACK_KERNEL,

    // See recurrent.h.
    GG_CUSTOM_RECURRENT,
    GG_CUSTOM_RECURRENT_BACK,
};

static inline enum gg_custom_kind gg_custom_kind_of(const struct ggml_tensor * node) {
    if (node->op != GGML_OP_CUSTOM || node->op_params[GG_CUSTOM_MAGIC_WORD] != GG_CUSTOM_MAGIC) {
        return GG_CUSTOM_NONE;
    }
    return (enum gg_custom_kind) node->op_params[GG_CUSTOM_KIND_WORD];
}

static inline int32_t gg_custom_arg(const struct ggml_tensor * node, int i) {
    return node->op_params[GG_CUSTOM_ARG_WORD + i];
}

// These change a uint32_t, or a vector of them, in place.
#define GG_MIX32(h) ((h) = ((h) ^ (h) >> 16) * 0x85ebca6bu, (h) = ((h) ^ (h) >> 13) * 0xc2b2ae35u, (h) ^= (h) >> 16)

// Turns an element's index into its hash. The generator counts, so that every backend and thread count draws the same mask.
#define GG_DROPOUT_HASH(index, seed)            \
    do {                                        \
        uint32_t key = (seed);                  \
        GG_MIX32(key);                          \
        (index) = (index) * 0x9e3779b1u + key;  \
        GG_MIX32(index);                        \
    } while (0)
