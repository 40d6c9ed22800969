// Weights of any type: what the kernels (weights.c, weights_rows.c, attention.c) need of each instruction level.
//
// A quantized row is taken in strips of 256 elements, which are eight runs of 32. Whatever its format, a strip
// decodes to a byte for each element, and a scale and an offset for each group, which is a run or half of one:
//
//     weight = scale * (byte - zero) - offset
//
// Activations are quantized to bytes too, exactly as coarsely as ggml does it, so one integer loop serves every format.
#pragma once

#include "kernel.h"

enum {
    GG_STRIP        = 256,
    GG_RUN          = 32,
    GG_STRIP_RUNS   = GG_STRIP / GG_RUN,
    GG_MAX_COLUMNS  = 144, // in one call of matmul
    GG_COLUMN_GRAIN = 12,  // whole tiles at every level
    GG_COLUMN_SLACK = 1,   // strips that matmul may read past the last column
};

// A strip of activations. What there is for each group is indexed by the half of the run, if groups are halves, and by the run.
struct gg_strip {
    _Alignas(GG_CACHE_LINE) uint8_t bytes[GG_STRIP];
    uint8_t split[GG_STRIP]; // for the formats that want them: the bytes again, as pairs of split vectors (simd_int_avx512.h)
    float   scale[GG_STRIP_RUNS];
    int16_t byte_sum[2][GG_STRIP_RUNS]; // always by halves
    float   sum[2][GG_STRIP_RUNS];      // of the values
    int32_t start[2][GG_STRIP_RUNS];    // from which a sum of products of bytes begins, to allow for the weights' zero
};

// A product of `rows` rows of k weights with `columns` columns of activations.
struct gg_weight_job {
    const char * weights;
    size_t       row_bytes;
    int64_t      k, rows, columns;
    // For quantized weights, strip s of column c is ((struct gg_strip *) y)[s * y_stride + c].
    // For others, column c starts at ((float *) y)[c * y_stride], and is padded to a cache line.
    const void * y;
    int64_t      y_stride;
    float *      out; // element (row, column) is out[column * out_stride + row]
    int64_t      out_stride;
};

struct gg_weight_loops {
    // prepare converts one column of k values to the form that gg_weight_job describes. They are F32, or of the weights'
    // own type if that is a float or Q8_0.
    void (*prepare)(const void * x, enum ggml_type x_type, int64_t k, void * y, int64_t y_stride);
    // matvec reads the weights where they lie, and suits few columns.
    void (*matvec)(const struct gg_weight_job * p);
    // matmul pays to rearrange the weights, and is faster from so many columns on. Only quantized weights have it.
    void (*matmul)(const struct gg_weight_job * p);
    int matmul_columns;
    // Gives the same values as ggml's.
    gg_decoder to_float;
    // Adds to the k elements of each column of out the rows, row r times element r of that column of y. A row times zero
    // is not read. Quantized weights lack it.
    void (*mix)(const struct gg_weight_job * p);
};

// Returns the loops for a type of weights, or NULL if it or the level has none.
const struct gg_weight_loops * gg_weight_loops(enum ggml_type type, enum gg_level level);

// Returns what converts a type to F32: the level's loop, or else ggml's, or NULL.
gg_decoder gg_decoder_of(enum ggml_type type, enum gg_level level);

// Has the form of ggml_type_traits.from_float_ref, and gives the same bytes. n is a multiple of the type's block size.
typedef void (*gg_encoder)(const float * from, void * to, int64_t n);

// Returns the level's encoder for a type, or NULL if it has none.
gg_encoder gg_encoder_of(enum ggml_type type, enum gg_level level);

extern const gg_encoder             gg_encoders_avx2[GGML_TYPE_COUNT], gg_encoders_avx512[GGML_TYPE_COUNT];
extern const struct gg_weight_loops gg_weights_avx2[GGML_TYPE_COUNT], gg_weights_avx512[GGML_TYPE_COUNT];

// Products of BF16 weights with activations that stay BF16, for GG_AVX512 on a processor with the instruction.
extern const struct gg_weight_loops gg_bf16_pair_loops;
extern bool                         gg_has_bf16_products;

// The codes of the IQ and FP4 formats, decoded to bytes: a code of a lattice stands for four or eight elements.
// The zeros are those of the formats. gg_weight_loops fills the tables before it returns loops that use them.
struct gg_code_tables {
    uint8_t  iq4[16], fp4[16];
    uint32_t iq3_xxs[256], iq3_s[512];
    uint64_t iq2_xxs[256], iq2_xs[512], iq2_s[1024], iq1_s[2048], iq1_m[4096];
};
extern struct gg_code_tables gg_codes;

enum { GG_FP4_ZERO = 12, GG_LATTICE_ZERO = 64, GG_IQ3_S_ZERO = 16, GG_IQ1_M_ZERO = 16 };
