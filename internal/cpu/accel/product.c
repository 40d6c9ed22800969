// MUL_MAT and OUT_PROD in F32: cuts the product into blocks of the result and hands them to the team.
#include "long_sum.h"
#include "loops.h"
#include "planners.h"

enum {
    JOBS_PER_THREAD = 4,       // lets a thread that started late catch up
    MIN_JOB_WORK    = 1 << 16, // multiply-adds
    MIN_JOB_COLS    = 96,      // repays packing the same rows once more
    MIN_BUSY_COLS   = 24,      // the same for a thread that would have nothing else to do
    MAX_DOT_SIDE    = 12,
    MAX_MIX_COLS    = 4,
    CBLAS_BLOCK     = 256,
};

// The first matrix of each operand, with any batch that can be treated as further columns.
struct batch {
    struct gg_gemm first;
    int64_t        count;
};

static struct batch batch_of(const struct ggml_tensor * node) {
    const struct ggml_tensor *a = node->src[0], *b = node->src[1];

    const int      k_dim = node->op == GGML_OP_MUL_MAT ? 0 : 1;
    struct gg_gemm g     = {
        .m   = node->ne[0],
        .n   = node->ne[1],
        .k   = a->ne[k_dim],
        .a   = { a->data, a->nb[1 - k_dim], a->nb[k_dim] },
        .b   = { b->data, b->nb[1 - k_dim], b->nb[k_dim] },
        .c   = node->data,
        .ldc = node->ne[0],
    };
    const int64_t count = node->ne[2] * node->ne[3];
    if (k_dim == 0 && a->ne[2] * a->ne[3] == 1 && ggml_is_contiguous(b) && count > 1) {
        g.n *= count;
        g.b.step = g.k * sizeof(float);
        return (struct batch){ g, 1 };
    }
    return (struct batch){ g, count };
}

// How each matrix of the result is cut into jobs.
struct grid {
    int64_t row_grain, row_parts;
    int64_t col_grain, col_parts;
};

static struct gg_gemm job_of(const struct ggml_tensor * node, struct gg_gemm g, struct grid grid, int64_t job) {
    const struct ggml_tensor *a = node->src[0], *b = node->src[1];

    const struct gg_span rows   = gg_part(g.m, grid.row_grain, job % grid.row_parts, grid.row_parts);
    const struct gg_span cols   = gg_part(g.n, grid.col_grain, job / grid.row_parts % grid.col_parts, grid.col_parts);
    const int64_t        matrix = job / grid.row_parts / grid.col_parts;
    const int64_t        i2 = matrix % node->ne[2], i3 = matrix / node->ne[2];

    g.a.data = gg_row(a, 0, i2 / (node->ne[2] / a->ne[2]), i3 / (node->ne[3] / a->ne[3]));
    g.b.data = gg_row(b, 0, i2, i3);
    g.c      = gg_row(node, 0, i2, i3);
    return gg_block_of(g, rows, cols);
}

static int64_t jobs_per_matrix(const struct gg_team * team, const struct batch * batch) {
    const struct gg_gemm * g = &batch->first;

    const int64_t wanted = team->nth == 1 ? 1 : gg_ceil_div(team->nth * JOBS_PER_THREAD, batch->count);
    return gg_min(wanted, gg_ceil_div(g->m * g->n, gg_ceil_div(MIN_JOB_WORK, g->k)));
}

static struct grid gemm_grid(const struct gg_team * team, const struct batch * batch, int64_t jobs) {
    const struct gg_loops * loops = team->loops;
    const struct gg_gemm *  g     = &batch->first;

    struct grid grid = { .row_grain = loops->tile_rows, .col_grain = loops->tile_cols };
    grid.row_parts   = gg_ceil_div(g->m, loops->gemm_rows);
    // Cutting rows is free until a job has too few to repay its pass over b.
    grid.row_parts = gg_max(grid.row_parts, gg_min(jobs, g->m / (2 * grid.row_grain)));
    grid.col_parts = gg_max(1, gg_min(gg_ceil_div(jobs, grid.row_parts), g->n / MIN_JOB_COLS));
    if (jobs == 1) {
        return grid;
    }
    // A last round of jobs that leaves threads idle costs more than finer cuts.
    const int64_t round = gg_ceil_div(gg_min(jobs, team->nth), batch->count), grains = gg_ceil_div(g->m, grid.row_grain);
    grid.row_parts      = gg_min(grains, gg_ceil_div(gg_round_up(grid.row_parts * grid.col_parts, round), grid.col_parts));
    if (grid.row_parts * grid.col_parts < round) {
        grid.col_parts = gg_max(grid.col_parts, gg_min(round / grid.row_parts, g->n / MIN_BUSY_COLS));
    }
    return grid;
}

static struct grid thin_grid(const struct gg_gemm * g, int64_t jobs) {
    const int64_t grain = GG_LINE_FLOATS;
    const int64_t parts = gg_min(jobs, gg_ceil_div(gg_max(g->m, g->n), grain));
    return g->m >= g->n ? (struct grid){ grain, parts, 1, 1 } : (struct grid){ 1, 1, grain, parts };
}

static bool suits_dots(const struct gg_gemm * g) {
    const int64_t side = gg_min(g->m, g->n);
    return !g->decode && g->a.k_step == sizeof(float) && g->b.k_step == sizeof(float) && side <= MAX_DOT_SIDE && g->k >= 32 * side;
}

static bool suits_mixing(const struct gg_gemm * g) {
    return !g->decode && g->a.step == sizeof(float) && g->n <= MAX_MIX_COLS && g->m >= 4 * GG_LINE_FLOATS;
}

void gg_product(const struct gg_team * team, const struct ggml_tensor * node, gg_decoder decode) {
    struct batch batch     = batch_of(node);
    batch.first.decode     = decode;
    batch.first.block_size = ggml_blck_size(node->src[0]->type);

    const bool        is_thin = suits_dots(&batch.first) || suits_mixing(&batch.first);
    const int64_t     jobs    = jobs_per_matrix(team, &batch);
    const struct grid grid    = is_thin ? thin_grid(&batch.first, jobs) : gemm_grid(team, &batch, jobs);
    for (int64_t job; gg_claim(team, batch.count * grid.row_parts * grid.col_parts, &job);) {
        const struct gg_gemm g = job_of(node, batch.first, grid, job);
        if (is_thin) {
            gg_multiply_thin(team, &g);
        } else {
            gg_multiply(team, &g);
        }
        gg_finish(team, node, g.c - (float *) node->data, g.m, g.n, g.ldc);
    }
}

static void product_f32(const struct gg_team * team, const struct ggml_tensor * node) {
    gg_product(team, node, NULL);
}

// The blocks do not depend on the team, so neither does the rounding.
static void product_cblas(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct batch batch = batch_of(node);
    const struct grid  grid  = { 16, gg_ceil_div(batch.first.m, CBLAS_BLOCK), 8, gg_ceil_div(batch.first.n, CBLAS_BLOCK) };

    for (int64_t job; gg_claim(team, batch.count * grid.row_parts * grid.col_parts, &job);) {
        const struct gg_gemm g = job_of(node, batch.first, grid, job);
        gg_multiply(team, &g);
    }
}

struct gg_plan gg_plan_product(const struct ggml_tensor * node, enum gg_level level) {
    if (node->src[0]->type != GGML_TYPE_F32 || node->src[1]->type != GGML_TYPE_F32 || !ggml_is_contiguous(node)) {
        return (struct gg_plan){ 0 };
    }
    const struct gg_gemm g = batch_of(node).first;
    if (level == GG_PORTABLE && gg_cblas_takes(&g)) {
        return (struct gg_plan){ .kernel = product_cblas, .own_bytes = GG_PRODUCT_OWN_BYTES };
    }
    if (level == GG_PORTABLE && g.k <= 4 * GG_SHORT_SUM) { // ggml's kernel is as fast, and precise enough
        return (struct gg_plan){ 0 };
    }
    return (struct gg_plan){ .kernel = product_f32, .own_bytes = GG_PRODUCT_OWN_BYTES, .finishes = true };
}
