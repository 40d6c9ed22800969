// Defines the table of loops.h for the level whose float layer was included before it.
#include "loops.h"

#include "loops_gemm.h"
#include "loops_map.h"
#include "loops_planes.h"
#include "loops_rope.h"
#include "loops_rows.h"
#include "loops_sparse.h"
#include "loops_thin.h"

#define MAP_ENTRY(name, ...) [GG_MAP_##name] = map_##name,

const struct gg_loops AT_LEVEL(gg_loops) = {
    .gemm_rows     = BLOCK_ROWS,
    .tile_rows     = TILE_ROWS,
    .tile_cols     = TILE_COLS,
    .gemm          = gemm,
    .dots          = dots,
    .mix_columns   = mix_columns,
    .maps          = { GG_MAPS(MAP_ENTRY) },
    .transpose     = transpose_plane,
    .sum_columns   = sum_columns,
    .magnitudes    = magnitudes,
    .sum           = sum,
    .sum_halves    = sum_halves,
    .argmax        = argmax,
    .soft_max      = soft_max,
    .soft_max_back = soft_max_back,
    .cross_entropy = cross_entropy,
    .norm          = norm,
    .rms_norm      = rms_norm,
    .rms_norm_back = rms_norm_back,
    .rotate_halves = rotate_halves,
    .rotate_pairs  = rotate_pairs,
    .adamw         = adamw,
    .sgd           = sgd,
    .dropout       = dropout,
    .spmm          = spmm,
    .sddmm         = sddmm,
};
