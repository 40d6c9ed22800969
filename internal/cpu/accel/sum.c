// SUM, SUM_ROWS, MEAN and REPEAT_BACK: sums of a contiguous F32 tensor over the dimensions in which the result has one element.
#include "planners.h"
#include "walk.h"

enum { COLUMN_CHUNK = 4096 }; // the running sums stay in the first-level cache

// The operand's dimensions, merged into groups that are summed and kept in turn, fastest first. Some may be 1.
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
    const float          divisor = node->op == GGML_OP_MEAN ? g.run : 1;
    const struct gg_span share   = gg_share(team, g.inner_kept * g.outer_kept, 1);
    for (int64_t i = share.begin, row = i / g.inner_kept, col = i % g.inner_kept; i < share.end; i++) {
        double sum = 0;
        for (int64_t outer = 0; outer < g.outer_summed; outer++) {
            for (int64_t inner = 0; inner < g.inner_summed; inner++) {
                sum += team->loops->sum(slice(node, g, row, inner, outer) + col * g.run, g.run);
            }
        }
        ((float *) node->data)[i] = (float) sum / divisor;
        if (++col == g.inner_kept) {
            col = 0;
            row++;
        }
    }
}

// With runs of one element, whole rows are added up instead.
static void sum_columns(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct groups  g     = groups_of(node);
    const struct gg_span share = gg_share(team, g.inner_kept * g.outer_kept, GG_LINE_FLOATS);
    for (int64_t i = share.begin, n; i < share.end; i += n) {
        const int64_t row = i / g.inner_kept, col = i % g.inner_kept;
        n                 = gg_min(COLUMN_CHUNK, gg_min(share.end - i, g.inner_kept - col));
        for (int64_t outer = 0; outer < g.outer_summed; outer++) {
            team->loops->sum_columns((float *) node->data + i, slice(node, g, row, 0, outer) + col, g.inner_kept, n, g.inner_summed, outer > 0);
        }
    }
}

struct gg_plan gg_plan_sum(const struct ggml_tensor * node) {
    const struct ggml_tensor * x = node->src[0];

    bool fits = gg_is_packed_f32(node) && gg_is_packed_f32(x);
    for (int d = 0; d < GGML_MAX_DIMS; d++) {
        fits &= node->ne[d] == 1 || node->ne[d] == x->ne[d];
    }
    return (struct gg_plan){ .kernel = !fits ? NULL : groups_of(node).run > 1 ? sum_runs : sum_columns };
}
