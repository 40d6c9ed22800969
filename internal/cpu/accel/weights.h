// Products with F16, BF16 and quantized weights: what the node's driver
// (weights.c) needs of each instruction level.
//
// A quantized row is taken in strips of 256 elements. Whatever its format, a
// strip decodes to a byte for each element, and a scale and an offset for each
// group of 16 or 32 elements:
//
//     weight = scale * byte - offset
//
// Activations are quantized to the same form, exactly as coarsely as ggml does
// it, so one integer loop serves every format.
#pragma once

#include "kernel.h"

enum {
    GG_STRIP = 256,
    GG_MAX_COLUMNS = 144, // in one call of matmul
    GG_COLUMN_GRAIN = 12, // whole tiles at every level
    GG_COLUMN_SLACK = 6,  // strips that matmul may read past the last column
};

struct gg_strip {
    _Alignas(64) uint8_t bytes[GG_STRIP];
    float scale[16];
    float offset[16]; // for activations: the sum of the group's values
};

// A product of `rows` rows of k weights with `columns` columns of activations.
struct gg_weight_job {
    const char * weights;
    size_t row_bytes;
    int64_t k, rows, columns;
    // For quantized weights, strip s of column c is ((struct gg_strip *) y)[s * y_stride + c].
    // For 16-bit weights, column c starts at ((float *) y)[c * y_stride].
    const void * y;
    int64_t y_stride;
    float * out; // element (row, column) is out[column * out_stride + row]
    int64_t out_stride;
};

struct gg_weight_loops {
    // prepare converts one column of k values to the form that gg_weight_job describes.
    void (*prepare)(const float * x, int64_t k, void * y, int64_t y_stride);
    // matvec reads the weights where they lie, and suits few columns.
    void (*matvec)(const struct gg_weight_job * p);
    // matmul pays to rearrange the weights, and is faster from a few columns on.
    // 16-bit weights have none: they take the F32 path, through to_float.
    void (*matmul)(const struct gg_weight_job * p);

    // These two exist for F32, F16 and BF16 only.
    gg_decoder to_float;
    // Sets the k elements of out to the sum of the rows, row r times ((float *) y)[r]. A row times zero is not read.
    void (*mix)(const struct gg_weight_job * p);
};

// Returns the loops for a type of weights, or NULL if it or the level has none.
const struct gg_weight_loops * gg_weight_loops(enum ggml_type type, enum gg_level level);

extern const struct gg_weight_loops gg_weights_avx2[GGML_TYPE_COUNT], gg_weights_avx512[GGML_TYPE_COUNT];
