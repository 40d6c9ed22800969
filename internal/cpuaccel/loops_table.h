// Defines the table named LOOPS. Include it after one of simd_*.h.
#include "loops.h"

// Unrolls a loop of constant length, so that the arrays it indexes can live in registers.
#define UNROLLED _Pragma("GCC unroll 32")

#include "loops_gemm.h"

const struct gg_loops LOOPS = {
    .gemm_rows = BLOCK_ROWS,
    .tile_rows = TILE_ROWS,
    .tile_cols = TILE_COLS,
    .gemm      = gemm,
    .dots      = dots,
};
