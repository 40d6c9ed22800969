// GET_ROWS_BACK: each row of the result is the sum of the gradient's rows whose index names it.
#include "long_sum.h"
#include "loops.h"
#include "planners.h"

enum { NONE = -1 };

// The gradient's rows, chained in order for each row of the result.
struct chains {
    int64_t *first, *next;
};

// Each thread chains its own rows, which is quicker than waiting for one to chain them all.
static struct chains chain_rows(const struct ggml_tensor * node, struct gg_span rows, int64_t * room) {
    const struct chains c       = { room, room + node->ne[1] };
    const int32_t *     indices = node->src[1]->data;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        c.first[row] = NONE;
    }
    for (int64_t i = node->src[1]->ne[0] - 1; i >= 0; i--) {
        if (indices[i] >= rows.begin && indices[i] < rows.end) {
            c.next[i]           = c.first[indices[i]];
            c.first[indices[i]] = i;
        }
    }
    return c;
}

static int64_t links_of(const struct ggml_tensor * node) { return gg_round_up(node->ne[1] + node->src[1]->ne[0], GG_LINE_FLOATS); }

// The own scratch has room for the chains, for a row in single precision, and then for one in double.
static void get_rows_back(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor * grad    = node->src[0];
    const struct gg_span       rows    = gg_share(team, node->ne[1], 1);
    const struct chains        c       = chain_rows(node, rows, team->own);
    const int64_t              n       = node->ne[0];
    float * const              decoded = (float *) (c.first + links_of(node));

    memset(gg_row(node, rows.begin, 0, 0), 0, gg_length(rows) * node->nb[1]);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        struct gg_sums sums = { gg_row(node, row, 0, 0), n, 1, n, (double *) (decoded + gg_round_up(n, 2)) };
        for (int64_t i = c.first[row]; i != NONE; i = c.next[i]) {
            const float * term = gg_row(grad, i, 0, 0);
            if (grad->type == GGML_TYPE_F16) {
                team->loops->maps[GG_MAP_FROM_F16](decoded, term, NULL, n);
                term = decoded;
            }
            gg_add_to(team, sums.y, term, n);
            gg_count_terms(&sums, 1);
        }
        gg_settle(&sums);
    }
}

struct gg_plan gg_plan_get_rows_back(const struct ggml_tensor * node) {
    const struct ggml_tensor *grad = node->src[0], *indices = node->src[1];
    if (!gg_is_packed_f32(node) || (grad->type != GGML_TYPE_F32 && grad->type != GGML_TYPE_F16) ||
        grad->nb[0] != ggml_type_size(grad->type) || indices->type != GGML_TYPE_I32 || !ggml_is_contiguous(indices)) {
        return (struct gg_plan){ 0 };
    }
    return (struct gg_plan){
        .kernel    = get_rows_back,
        .own_bytes = links_of(node) * sizeof(int64_t) + gg_round_up(node->ne[0], 2) * sizeof(float) + gg_carried_bytes(node->ne[0], indices->ne[0]),
    };
}
