// Ops that work on whole F32 rows: argmax, softmax, cross-entropy, the norms, and their gradients.
#include <math.h>

#include "planners.h"
#include "walk.h"

// Computes row (i1,i2,i3) of a node.
typedef void (*row_kernel)(const struct gg_team * team, const struct ggml_tensor * node, int64_t i1, int64_t i2, int64_t i3);

static inline void each_row(const struct gg_team * team, const struct ggml_tensor * node, const struct ggml_tensor * shape, row_kernel kernel) {
    const struct gg_span share = gg_share(team, ggml_nrows(shape), gg_ceil_div(GG_ELEMENT_GRAIN / 4, shape->ne[0]));

    int64_t i1 = share.begin % shape->ne[1], i2 = share.begin / shape->ne[1] % shape->ne[2], i3 = share.begin / shape->ne[1] / shape->ne[2];
    for (int64_t row = share.begin; row < share.end; row++) {
        kernel(team, node, i1, i2, i3);
        if (++i1 == shape->ne[1]) {
            i1 = 0;
            i2 = (i2 + 1) % shape->ne[2];
            i3 += i2 == 0;
        }
    }
}

float gg_mask_slope(const struct ggml_tensor * node, int64_t head) {
    const float max_bias = gg_float_param(node, 1);
    if (max_bias <= 0) {
        return 1;
    }
    const int64_t power = (int64_t) 1 << ilogb(node->src[0]->ne[2]);
    return exp2f(-max_bias / power * (head < power ? head + 1 : head - power + 0.5f));
}

// Returns the row of a SOFT_MAX node's mask. One that has a slope is scaled into the thread's scratch.
static struct gg_softmax_mask mask_row(const struct gg_team * team, const struct ggml_tensor * node, int64_t i1, int64_t i2, int64_t i3) {
    const struct ggml_tensor * all = node->src[1];
    if (all == NULL) {
        return (struct gg_softmax_mask){ 0 };
    }
    const struct gg_softmax_mask mask  = { gg_row(all, i1, i2 % all->ne[2], i3 % all->ne[3]), all->type == GGML_TYPE_F16 };
    const float                  slope = gg_mask_slope(node, i2);
    if (slope == 1) {
        return mask;
    }
    if (mask.f16) {
        team->loops->maps[GG_MAP_FROM_F16](team->own, mask.data, NULL, node->ne[0]);
    }
    team->loops->maps[GG_MAP_MUL_SCALAR](team->own, mask.f16 ? team->own : mask.data, &slope, node->ne[0]);
    return (struct gg_softmax_mask){ team->own };
}

static void result_row(const struct gg_team * team, const struct ggml_tensor * node, int64_t i1, int64_t i2, int64_t i3) {
    const struct gg_loops *    loops  = team->loops;
    const struct ggml_tensor * second = node->src[1];

    float *       y     = gg_row(node, i1, i2, i3);
    const float * x     = gg_row(node->src[0], i1, i2, i3);
    const float   param = gg_float_param(node, 0);
    const int64_t n     = node->ne[0];
    switch (node->op) {
    case GGML_OP_SOFT_MAX:
        loops->soft_max(y, x, mask_row(team, node, i1, i2, i3), param, n);
        break;
    case GGML_OP_SOFT_MAX_BACK:
        loops->soft_max_back(y, x, gg_row(second, i1, i2, i3), param, n);
        break;
    case GGML_OP_NORM:
        loops->norm(y, x, param, n);
        break;
    case GGML_OP_RMS_NORM:
        loops->rms_norm(y, x, param, n);
        break;
    default:
        loops->rms_norm_back(y, x, gg_row(second, i1, i2, i3), param, n);
    }
}

static void result_rows(const struct gg_team * team, const struct ggml_tensor * node) {
    each_row(team, node, node, result_row);
}

static void argmax_of_row(const struct gg_team * team, const struct ggml_tensor * node, int64_t i1, int64_t i2, int64_t i3) {
    ((int32_t *) node->data)[i1] = team->loops->argmax(gg_row(node->src[0], i1, i2, i3), node->src[0]->ne[0]);
}

static void argmax(const struct gg_team * team, const struct ggml_tensor * node) { each_row(team, node, node->src[0], argmax_of_row); }

static void loss_of_row(const struct gg_team * team, const struct ggml_tensor * node, int64_t i1, int64_t i2, int64_t i3) {
    const struct ggml_tensor *logits = node->src[0], *labels = node->src[1];

    ((float *) team->shared)[i1 + logits->ne[1] * (i2 + logits->ne[2] * i3)] =
        team->loops->cross_entropy(gg_row(logits, i1, i2, i3), gg_row(labels, i1, i2, i3), logits->ne[0]);
}

static void cross_entropy(const struct gg_team * team, const struct ggml_tensor * node) {
    each_row(team, node, node->src[0], loss_of_row);
    gg_barrier(team);
    if (team->ith == 0) {
        const int64_t rows    = ggml_nrows(node->src[0]);
        *(float *) node->data = team->loops->sum(team->shared, rows) / rows;
    }
}

static bool has_f32_rows(const struct ggml_tensor * t) {
    return t == NULL || (t->type == GGML_TYPE_F32 && t->nb[0] == sizeof(float));
}

// Attention sinks are left to ggml.
static bool is_plain_soft_max(const struct ggml_tensor * node) {
    const struct ggml_tensor * mask = node->src[1];
    return node->src[2] == NULL && (has_f32_rows(mask) || (mask->type == GGML_TYPE_F16 && mask->nb[0] == sizeof(ggml_fp16_t)));
}

struct gg_plan gg_plan_rows(const struct ggml_tensor * node) {
    if (node->op == GGML_OP_ARGMAX) {
        return (struct gg_plan){ .kernel = has_f32_rows(node->src[0]) ? argmax : NULL };
    }
    const bool others_fit = node->op == GGML_OP_SOFT_MAX ? is_plain_soft_max(node) : has_f32_rows(node->src[1]) && has_f32_rows(node->src[2]);
    if (!has_f32_rows(node) || !has_f32_rows(node->src[0]) || !others_fit) {
        return (struct gg_plan){ 0 };
    }
    switch (node->op) {
    case GGML_OP_CROSS_ENTROPY_LOSS:
        return (struct gg_plan){ .kernel = cross_entropy, .shared_bytes = ggml_nrows(node->src[0]) * sizeof(float) };
    case GGML_OP_SOFT_MAX:
        return (struct gg_plan){ .kernel = result_rows, .own_bytes = gg_float_param(node, 1) <= 0 ? 0 : node->ne[0] * sizeof(float) };
    default:
        return (struct gg_plan){ .kernel = result_rows };
    }
}
