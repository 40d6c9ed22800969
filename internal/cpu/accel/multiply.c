// One thread's F32 matrix product: on the loops or a CBLAS, and in segments if its sums are long.
#include <limits.h>

#include "cblas_loader.h"
#include "long_sum.h"
#include "loops.h"

enum {
    // Within a segment, tiles add blocks of at least 256 terms, and thin products add in at least four lanes or bands.
    TILE_SEGMENT = 256 * GG_SHORT_SUM * 2,
    THIN_SEGMENT = 4 * GG_SHORT_SUM * 4,

    MIN_CBLAS_SIDE = 8, // for thinner products, a CBLAS may add all the terms one after another

    CARRIED_ROWS = 256,
    CARRIED_COLS = (GG_PRODUCT_OWN_BYTES - GG_GEMM_BYTES) / sizeof(double) / CARRIED_ROWS,
};

typedef void (*multiplier)(const struct gg_team * team, const struct gg_gemm * g);

// A factor as a column-major BLAS matrix of rows by k, or its transpose. lead is 0 if it is neither.
struct blas_matrix {
    bool transposed;
    int  lead;
};

static struct blas_matrix blas_matrix_of(struct gg_factor f, int64_t rows, int64_t k) {
    const bool    transposed = f.k_step == sizeof(float) && f.step >= k * f.k_step;
    const int64_t inner = transposed ? f.k_step : f.step, lead = (transposed ? f.step : f.k_step) / (int64_t) sizeof(float);
    const bool    fits = inner == sizeof(float) && lead >= (transposed ? k : rows) && lead <= INT_MAX;
    return (struct blas_matrix){ transposed, fits ? lead : 0 };
}

bool gg_cblas_takes(const struct gg_gemm * g) {
    return gg_cblas_is_open() && !g->decode && !g->a_offsets && !g->b_offsets && gg_min(g->m, g->n) >= MIN_CBLAS_SIDE &&
           gg_max(gg_max(g->m, g->n), gg_max(g->k, g->ldc)) <= INT_MAX &&
           blas_matrix_of(g->a, g->m, g->k).lead != 0 && blas_matrix_of(g->b, g->n, g->k).lead != 0;
}

static void by_tiles(const struct gg_team * team, const struct gg_gemm * g) {
    if (team->level != GG_PORTABLE || !gg_cblas_takes(g)) {
        team->loops->gemm(g, team->own);
        return;
    }
    const struct blas_matrix a = blas_matrix_of(g->a, g->m, g->k), b = blas_matrix_of(g->b, g->n, g->k);
    gg_sgemm(a.transposed, !b.transposed, g->m, g->n, g->k, 1, (const float *) g->a.data, a.lead, (const float *) g->b.data, b.lead,
             g->accumulate, g->c, g->ldc);
}

static void unpacked(const struct gg_team * team, const struct gg_gemm * g) {
    const bool along_k = g->a.k_step == sizeof(float) && g->b.k_step == sizeof(float);
    (along_k ? team->loops->dots : team->loops->mix_columns)(g);
}

// Computes a part of g that has room to carry its sums.
static void sum_segments(const struct gg_team * team, struct gg_gemm g, multiplier multiply, int64_t segment) {
    struct gg_sums sums = { g.c, g.m, g.n, g.ldc, (double *) ((char *) team->own + GG_GEMM_BYTES) };
    const int64_t  k    = g.k;
    for (int64_t p = 0; p < k; p += segment) {
        struct gg_gemm part = gg_terms_of(g, (struct gg_span){ p, gg_min(k, p + segment) });
        part.accumulate |= p > 0;
        multiply(team, &part);
        gg_carry(&sums);
    }
    gg_settle(&sums);
}

static void in_segments(const struct gg_team * team, const struct gg_gemm * g, multiplier multiply, int64_t segment) {
    if (g->k <= segment) {
        multiply(team, g);
        return;
    }
    for (int64_t i = 0; i < g->m; i += CARRIED_ROWS) {
        for (int64_t j = 0; j < g->n; j += CARRIED_COLS) {
            const struct gg_span rows = { i, gg_min(g->m, i + CARRIED_ROWS) }, cols = { j, gg_min(g->n, j + CARRIED_COLS) };
            sum_segments(team, gg_block_of(*g, rows, cols), multiply, segment);
        }
    }
}

void gg_multiply(const struct gg_team * team, const struct gg_gemm * g) { in_segments(team, g, by_tiles, TILE_SEGMENT); }

void gg_multiply_thin(const struct gg_team * team, const struct gg_gemm * g) { in_segments(team, g, unpacked, THIN_SEGMENT); }
