// SUM, SUM_ROWS, MEAN, REPEAT_BACK and CUMSUM.
#include "long_sum.h"
#include "planners.h"
#include "walk.h"

enum { COLUMN_CHUNK = 4096 }; // the running sums stay in the first-level cache

// Most sums are of a contiguous F32 tensor, over the dimensions in which the result has one element.
// These are its dimensions, merged into groups that are summed and kept in turn, fastest first. Some may be 1.
struct groups {
    int64_t run, inner_kept, inner_summed, outer_kept, outer_summed;
};

static struct groups groups_of(const struct ggml_tensor * node) {
    int64_t size[5] = { 1, 1, 1, 1, 1 };
    for (int d = 0, g = 0; d < GGML_MAX_DIMS; d++) {
        if (node->src[0]->ne[d] > 1) {
            const bool kept = node->ne[d] > 1;
            g += kept != g % 2;
            size[g] *= node->src[0]->ne[d];
        }
    }
    return (struct groups){ size[0], size[1], size[2], size[3], size[4] };
}

// Returns the first element of the given one of the inner_summed * outer_summed slices that add up to a row of the result.
static const float * slice(const struct ggml_tensor * node, struct groups g, int64_t row, int64_t inner, int64_t outer) {
    return (const float *) node->src[0]->data + ((outer * g.outer_kept + row) * g.inner_summed + inner) * g.inner_kept * g.run;
}

static void sum_runs(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct groups  g       = groups_of(node);
    const double         divisor = node->op == GGML_OP_MEAN ? g.run : 1;
    const struct gg_span share   = gg_share(team, g.inner_kept * g.outer_kept, 1);
    for (int64_t i = share.begin, row = i / g.inner_kept, col = i % g.inner_kept; i < share.end; i++) {
        double sum = 0;
        for (int64_t outer = 0; outer < g.outer_summed; outer++) {
            for (int64_t inner = 0; inner < g.inner_summed; inner++) {
                sum += team->loops->sum(slice(node, g, row, inner, outer) + col * g.run, g.run);
            }
        }
        ((float *) node->data)[i] = sum / divisor;
        if (++col == g.inner_kept) {
            col = 0;
            row++;
        }
    }
}

// Adds rows of x, which are x_step floats apart, to the one row of sums.
static void add_rows(const struct gg_team * team, struct gg_sums * sums, const float * x, int64_t x_step, int64_t rows) {
    for (int64_t count; rows > 0; rows -= count, x += count * x_step) {
        count = gg_min(rows, GG_SHORT_SUM / 2 * GG_COLUMN_BAND);
        team->loops->sum_columns(sums->y, x, x_step, sums->n, count, sums->terms > 0);
        gg_count_terms(sums, gg_ceil_div(count, GG_COLUMN_BAND));
    }
}

// With runs of one element, whole rows are added up instead.
static void sum_columns(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct groups  g     = groups_of(node);
    const struct gg_span share = gg_share(team, g.inner_kept * g.outer_kept, GG_LINE_FLOATS);
    for (int64_t i = share.begin, n; i < share.end; i += n) {
        const int64_t row = i / g.inner_kept, col = i % g.inner_kept;
        n                 = gg_min(COLUMN_CHUNK, gg_min(share.end - i, g.inner_kept - col));

        struct gg_sums sums = { (float *) node->data + i, n, 1, n, team->own };
        for (int64_t outer = 0; outer < g.outer_summed; outer++) {
            add_rows(team, &sums, slice(node, g, row, 0, outer) + col, g.inner_kept, g.inner_summed);
        }
        gg_settle(&sums);
    }
}

// Computes n elements of a row of REPEAT_BACK, from index at on.
static void sum_tiles_at(const struct gg_team * team, const struct ggml_tensor * node, const int64_t at[GGML_MAX_DIMS], int64_t n) {
    const struct ggml_tensor * x    = node->src[0];
    struct gg_sums             sums = { (float *) gg_row(node, at[1], at[2], at[3]) + at[0], n, 1, n, team->own };
    double                     only = 0;
    for (int64_t i3 = at[3]; i3 < x->ne[3]; i3 += node->ne[3]) {
        for (int64_t i2 = at[2]; i2 < x->ne[2]; i2 += node->ne[2]) {
            if (node->ne[0] == x->ne[0] && node->ne[0] > 1) { // whole rows are the terms
                const float * first = (const float *) gg_row(x, at[1], i2, i3) + at[0];
                add_rows(team, &sums, first, node->ne[1] * x->nb[1] / sizeof(float), x->ne[1] / node->ne[1]);
                continue;
            }
            for (int64_t i1 = at[1]; i1 < x->ne[1]; i1 += node->ne[1]) {
                const float * row = (const float *) gg_row(x, i1, i2, i3) + at[0];
                if (node->ne[0] == 1) {
                    *sums.y = only += team->loops->sum(row, x->ne[0]);
                } else {
                    add_rows(team, &sums, row, node->ne[0], x->ne[0] / node->ne[0]);
                }
            }
        }
    }
    gg_settle(&sums);
}

// Takes tiles of any shape, in an operand that may have gaps between its rows.
static void sum_tiles(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_span share = gg_share(team, gg_elements(node), GG_LINE_FLOATS);
    for (int64_t i = share.begin, n; i < share.end; i += n) {
        int64_t at[GGML_MAX_DIMS];
        for (int64_t d = 0, rest = i; d < GGML_MAX_DIMS; rest /= node->ne[d++]) {
            at[d] = rest % node->ne[d];
        }
        n = gg_min(COLUMN_CHUNK, gg_min(share.end - i, node->ne[0] - at[0]));
        sum_tiles_at(team, node, at, n);
    }
}

// Computes SUM of F16 or BF16.
static void sum_halves(const struct gg_team * team, const struct ggml_tensor * node) {
    if (team->ith > 0) {
        return;
    }
    const struct ggml_tensor * x    = node->src[0];
    const bool                 flat = ggml_is_contiguous(x);
    const int64_t              n    = flat ? gg_elements(x) : x->ne[0];

    double sum = 0;
    for (int64_t row = 0; row < gg_elements(x) / n; row++) {
        sum += team->loops->sum_halves(gg_row_number(x, row), x->type, n);
    }
    ggml_get_type_traits(x->type)->from_float_ref(&(float){ sum }, node->data, 1);
}

static void cumsum(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct gg_span rows = gg_share(team, ggml_nrows(node), 1);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float * x   = gg_row_number(node->src[0], row);
        float *       y   = gg_row_number(node, row);
        double        sum = 0;
        for (int64_t i = 0; i < node->ne[0]; i++) {
            y[i] = sum += x[i];
        }
    }
}

static gg_kernel kernel_of(const struct ggml_tensor * node) {
    const struct ggml_tensor * x = node->src[0];
    if (x->nb[0] != ggml_type_size(x->type) || x->type != node->type || !ggml_is_contiguous(node)) {
        return NULL;
    }
    if (x->type != GGML_TYPE_F32) {
        return node->op == GGML_OP_SUM && (x->type == GGML_TYPE_F16 || x->type == GGML_TYPE_BF16) ? sum_halves : NULL;
    }
    if (node->op == GGML_OP_CUMSUM) {
        return cumsum;
    }
    bool has_groups = ggml_is_contiguous(x);
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        has_groups &= node->ne[d] == 1 || node->ne[d] == x->ne[d];
    }
    if (has_groups) {
        return groups_of(node).run > 1 ? sum_runs : sum_columns;
    }
    return node->op == GGML_OP_MEAN ? NULL : sum_tiles; // ggml's mean is in double precision too
}

struct gg_plan gg_plan_sum(const struct ggml_tensor * node) {
    return (struct gg_plan){ .kernel = kernel_of(node), .own_bytes = COLUMN_CHUNK * sizeof(double) };
}
