// Defines the table named LOOPS. Include it after one of simd_*.h.
#include <float.h>
#include <math.h>

#include "loops.h"

// Unrolls a loop of constant length, so that the arrays it indexes can live in registers.
#define UNROLLED _Pragma("GCC unroll 32")

// The count <= LANES elements of a row that begin at index at.
struct lanes {
    int64_t at;
    int     count;
};

// Runs the statements for each vector of a row of n elements, which they know as here.
#define EACH_VECTOR(n, ...)                              \
    do {                                                 \
        int64_t at = 0;                                  \
        for (; at + LANES <= (n); at += LANES) {         \
            const struct lanes here = { at, LANES };     \
            __VA_ARGS__;                                 \
        }                                                \
        if (at < (n)) {                                  \
            const struct lanes here = { at, (n) - at };  \
            __VA_ARGS__;                                 \
        }                                                \
    } while (0)

INLINE bool is_whole(struct lanes l) { return __builtin_constant_p(l.count) && l.count == LANES; }

// Lanes past the end of the row read as zero and are not written.
INLINE vec get(struct lanes l, const float * row) { return is_whole(l) ? load(row + l.at) : load_if(first(l.count), row + l.at); }

INLINE void put(struct lanes l, float * row, vec v) {
    if (is_whole(l)) {
        store(row + l.at, v);
    } else {
        store_if(first(l.count), row + l.at, v);
    }
}

// Replaces the lanes past the end of the row.
INLINE vec padded(struct lanes l, vec v, float padding) { return is_whole(l) ? v : choose(first(l.count), v, splat(padding)); }

#include "loops_gemm.h"
#include "loops_map.h"
#include "loops_planes.h"
#include "loops_rows.h"

#define MAP_ENTRY(name) [GG_MAP_##name] = map_##name,

const struct gg_loops LOOPS = {
    .gemm_rows     = BLOCK_ROWS,
    .tile_rows     = TILE_ROWS,
    .tile_cols     = TILE_COLS,
    .gemm          = gemm,
    .dots          = dots,
    .maps          = { GG_MAPS(MAP_ENTRY) },
    .transpose     = transpose_plane,
    .sum_columns   = sum_columns,
    .sum           = sum,
    .soft_max      = soft_max,
    .soft_max_back = soft_max_back,
    .cross_entropy = cross_entropy,
    .norm          = norm,
    .rms_norm      = rms_norm,
    .rms_norm_back = rms_norm_back,
    .adamw         = adamw,
    .sgd           = sgd,
    .max_pool      = max_pool,
    .max_pool_back = max_pool_back,
};
