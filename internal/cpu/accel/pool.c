// POOL_2D and POOL_2D_BACK in F32, a plane at a time. ggml's own use one thread.
#include <float.h>

#include "loops.h"
#include "planners.h"

struct pool {
    bool    is_max;
    int64_t window[2], stride[2], pad[2], in[2], out[2];
};

static struct pool pool_of(const struct ggml_tensor * node, const struct ggml_tensor * in, const struct ggml_tensor * out) {
    const int32_t * p = node->op_params;
    return (struct pool){
        p[0] == GGML_OP_POOL_MAX, { p[1], p[2] }, { p[3], p[4] }, { p[5], p[6] }, { in->ne[0], in->ne[1] }, { out->ne[0], out->ne[1] },
    };
}

static bool has_vector_loop(const struct pool * p) {
    bool halves = p->is_max;
    for (int d = 0; d < 2; d++) {
        halves &= p->window[d] == 2 && p->stride[d] == 2 && p->pad[d] == 0 && p->out[d] == p->in[d] / 2;
    }
    return halves;
}

// Returns the inputs under the given window along dimension d, without the padding.
static struct gg_span covered(const struct pool * p, int d, int64_t window) {
    const int64_t begin = window * p->stride[d] - p->pad[d];
    return (struct gg_span){ gg_max(0, begin), gg_min(p->in[d], begin + p->window[d]) };
}

static float pool_window(const struct pool * p, const float * x, struct gg_span cols, struct gg_span rows) {
    float best = -FLT_MAX, sum = 0;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t col = cols.begin; col < cols.end; col++) {
            const float value = x[row * p->in[0] + col];
            best              = best > value ? best : value;
            sum += value;
        }
    }
    return p->is_max ? best : sum / (p->window[0] * p->window[1]);
}

static void spread_window(const struct pool * p, float * dx, float dy, const float * x, struct gg_span cols, struct gg_span rows) {
    const float mean   = dy / (p->window[0] * p->window[1]);
    float       best   = -FLT_MAX;
    int64_t     winner = -1;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t i = row * p->in[0] + cols.begin; i < row * p->in[0] + cols.end; i++) {
            if (!p->is_max) {
                dx[i] += mean;
            } else if (!(x[i] <= best)) {
                best   = x[i];
                winner = i;
            }
        }
    }
    if (winner >= 0) {
        dx[winner] += dy;
    }
}

static void forward(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct pool    p      = pool_of(node, node->src[0], node);
    const struct gg_span planes = gg_share(team, node->ne[2] * node->ne[3], 1);
    for (int64_t plane = planes.begin; plane < planes.end; plane++) {
        const float * x = (const float *) node->src[0]->data + plane * p.in[0] * p.in[1];
        float *       y = (float *) node->data + plane * p.out[0] * p.out[1];
        if (has_vector_loop(&p)) {
            team->loops->max_pool(y, x, p.in[0], p.out[0], p.out[1]);
            continue;
        }
        for (int64_t row = 0; row < p.out[1]; row++) {
            for (int64_t col = 0; col < p.out[0]; col++) {
                *y++ = pool_window(&p, x, covered(&p, 0, col), covered(&p, 1, row));
            }
        }
    }
}

static void backward(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct pool    p       = pool_of(node, node, node->src[0]);
    const bool           vectors = has_vector_loop(&p);
    const int64_t        area    = p.in[0] * p.in[1];
    const struct gg_span planes  = gg_share(team, node->ne[2] * node->ne[3], 1);
    for (int64_t plane = planes.begin; plane < planes.end; plane++) {
        const float * dy = (const float *) node->src[0]->data + plane * p.out[0] * p.out[1];
        const float * x  = (const float *) node->src[1]->data + plane * area;
        float *       dx = (float *) node->data + plane * area;
        if (!vectors || p.in[0] % 2 != 0 || p.in[1] % 2 != 0) {
            memset(dx, 0, area * sizeof(float));
        }
        if (vectors) {
            team->loops->max_pool_back(dx, dy, x, p.in[0], p.out[0], p.out[1]);
            continue;
        }
        for (int64_t row = 0; row < p.out[1]; row++) {
            for (int64_t col = 0; col < p.out[0]; col++) {
                spread_window(&p, dx, *dy++, x, covered(&p, 0, col), covered(&p, 1, row));
            }
        }
    }
}

struct gg_plan gg_plan_pool(const struct ggml_tensor * node) {
    const bool back = node->op == GGML_OP_POOL_2D_BACK;
    const bool fits = gg_is_packed_f32(node) && gg_is_packed_f32(node->src[0]) && (!back || gg_is_packed_f32(node->src[1]));
    return (struct gg_plan){ .kernel = !fits ? NULL : back ? backward : forward };
}
