// GET_ROWS_BACK: each row of the result is the sum of the gradient's rows whose index names it.
#include "long_sum.h"
#include "loops.h"
#include "planners.h"

enum { NONE = -1 };

// The gradient's rows, chained in order for each row of the result.
struct chains {
    int64_t *first, *next;
};

static struct chains chain_rows(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct chains c       = { team->shared, (int64_t *) team->shared + node->ne[1] };
    const int32_t *     indices = node->src[1]->data;
    if (team->ith == 0) {
        for (int64_t row = 0; row < node->ne[1]; row++) {
            c.first[row] = NONE;
        }
        for (int64_t i = node->src[1]->ne[0] - 1; i >= 0; i--) {
            if (indices[i] >= 0 && indices[i] < node->ne[1]) {
                c.next[i]           = c.first[indices[i]];
                c.first[indices[i]] = i;
            }
        }
    }
    gg_barrier(team);
    return c;
}

// The own scratch has room for a row in single precision, and then for one in double.
static void get_rows_back(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor * grad    = node->src[0];
    const struct chains        c       = chain_rows(team, node);
    const struct gg_span       rows    = gg_share(team, node->ne[1], 1);
    const int64_t              n       = node->ne[0];
    float * const              decoded = team->own;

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
        .kernel       = get_rows_back,
        .shared_bytes = (node->ne[1] + indices->ne[0]) * sizeof(int64_t),
        .own_bytes    = gg_round_up(node->ne[0], 2) * sizeof(float) + gg_carried_bytes(node->ne[0], indices->ne[0]),
    };
}
