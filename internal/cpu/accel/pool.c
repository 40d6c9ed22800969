// POOL_1D, POOL_2D and POOL_2D_BACK. ggml's own use one thread.
//
// A vector holds one tap of many small windows, or many taps of a large one.
#include <float.h>
#include <math.h>

#include "long_sum.h"
#include "loops.h"
#include "planners.h"
#include "slide.h"
#include "widen.h"

struct pool {
    struct gg_axis x, y;
    int64_t        planes;
    bool           is_max;
    bool           skips_padding; // in an average
};

static struct pool pool_of(const struct ggml_tensor * node) {
    const bool      back = node->op == GGML_OP_POOL_2D_BACK;
    const int64_t * in = back ? node->ne : node->src[0]->ne, *out = back ? node->src[0]->ne : node->ne;
    const int32_t * p      = node->op_params;
    const bool      is_max = p[0] == GGML_OP_POOL_MAX;
    if (node->op == GGML_OP_POOL_1D) {
        return (struct pool){ { in[0], p[1], out[0], p[2], p[3], 1 }, gg_flat_axis(), in[1] * in[2] * in[3], is_max, !is_max };
    }
    return (struct pool){ { in[0], p[1], out[0], p[3], p[5], 1 }, { in[1], p[2], out[1], p[4], p[6], 1 }, in[2] * in[3], is_max };
}

static bool halves_axis(struct gg_axis a) { return a.taps == 2 && a.stride == 2 && a.pad == 0 && a.out == a.in / 2; }

static bool is_halving_max(const struct pool * p) { return p->is_max && halves_axis(p->x) && halves_axis(p->y); }

static bool has_large_windows(const struct pool * p) {
    return p->x.taps * p->y.taps > GG_SHORT_SUM || gg_min(p->x.taps, p->x.stride) >= GG_LINE_FLOATS || p->x.out * p->y.out == 1;
}

// The inputs under a window, without the padding: so many runs of one length, a line of the plane apart.
struct window {
    int64_t first, length, runs;
};

static struct gg_span covered(const struct gg_axis * a, int64_t output) {
    const int64_t begin = output * a->stride - a->pad;
    return (struct gg_span){ gg_max(0, begin), gg_max(gg_max(0, begin), gg_min(a->in, begin + a->taps)) };
}

static struct window window_at(const struct pool * p, int64_t pixel) {
    const struct gg_span cols = covered(&p->x, pixel % p->x.out), rows = covered(&p->y, pixel / p->x.out);
    const struct window  w    = { rows.begin * p->x.in + cols.begin, gg_length(cols), gg_length(rows) };
    return w.length == p->x.in ? (struct window){ w.first, w.length * w.runs, 1 } : w;
}

static float average_of(const struct gg_team * team, const struct pool * p, const float * x, struct window w) {
    double sum = 0;
    for (int64_t run = 0; run < w.runs; run++) {
        sum += team->loops->sum(x + w.first + run * p->x.in, w.length);
    }
    return sum / (p->skips_padding ? gg_max(1, w.length) : p->x.taps * p->y.taps);
}

// As in ggml, a NaN makes the maximum forget all before it, and lasts only until the next element.
static float maximum_of(const struct gg_team * team, const struct pool * p, const float * x, struct window w) {
    float best = -FLT_MAX;
    for (int64_t run = 0; run < w.runs && w.length > 0; run++) {
        const float * values  = x + w.first + run * p->x.in;
        const float   largest = gg_window_loops(team)->largest(values, w.length);
        if (!isnan(largest) && best >= -FLT_MAX) {
            best = best > largest ? best : largest;
            continue;
        }
        for (int64_t i = 0; i < w.length; i++) {
            best = best > values[i] ? best : values[i];
        }
    }
    return best;
}

static void pool_each_window(const struct gg_team * team, const struct pool * p, const float * x, float * y) {
    const int64_t        pixels = p->x.out * p->y.out;
    const struct gg_span share  = gg_share(team, p->planes * pixels, 1);
    for (int64_t i = share.begin; i < share.end; i++) {
        y[i] = (p->is_max ? maximum_of : average_of)(team, p, x + i / pixels * p->x.in * p->y.in, window_at(p, i % pixels));
    }
}

// Takes the padding out of the averages of POOL_1D, which have counted it.
static void mend_edges(const struct gg_team * team, const struct pool * p, float * y) {
    gg_barrier(team);
    const struct gg_span rows = gg_share(team, p->planes, 1);
    for (int64_t col = 0; col < p->x.out; col++) {
        const int64_t inside = gg_length(covered(&p->x, col));
        for (int64_t row = rows.begin; inside > 0 && inside < p->x.taps && row < rows.end; row++) {
            y[row * p->x.out + col] *= (float) p->x.taps / inside;
        }
    }
}

// A planner passes no team.
static void pool_in(const struct gg_team * team, const struct ggml_tensor * node, struct gg_scratch * shared, struct gg_scratch * own) {
    const struct pool p = pool_of(node);
    const float *     x = gg_widen(team, node->src[0], false, shared);
    float *           y = node->data;
    if (!is_halving_max(&p) && !has_large_windows(&p)) {
        gg_slide(team, &(struct gg_slide){ p.x, p.y, p.planes, p.is_max ? GG_MAXIMUM : GG_AVERAGE, x, y }, own);
        if (team != NULL && p.skips_padding && p.x.pad > 0) {
            mend_edges(team, &p, y);
        }
    } else if (team != NULL && is_halving_max(&p)) {
        const struct gg_span planes = gg_share(team, p.planes, 1);
        for (int64_t i = planes.begin; i < planes.end; i++) {
            gg_window_loops(team)->max_pool(y + i * p.x.out * p.y.out, x + i * p.x.in * p.y.in, p.x.in, p.x.out, p.y.out);
        }
    } else if (team != NULL) {
        pool_each_window(team, &p, x, y);
    }
}

static void forward(const struct gg_team * team, const struct ggml_tensor * node) {
    pool_in(team, node, &(struct gg_scratch){ team->shared }, &(struct gg_scratch){ team->own });
}

static void spread_window(const struct gg_team * team, const struct pool * p, float * dx, float dy, const float * x, struct window w) {
    const float mean   = dy / (p->x.taps * p->y.taps);
    float       best   = -FLT_MAX;
    int64_t     winner = -1;
    for (int64_t run = 0, first = w.first; run < w.runs; run++, first += p->x.in) {
        if (!p->is_max) {
            team->loops->maps[GG_MAP_ADD_SCALAR](dx + first, dx + first, &mean, w.length);
            continue;
        }
        for (int64_t i = first; i < first + w.length; i++) {
            if (!(x[i] <= best)) {
                best   = x[i];
                winner = i;
            }
        }
    }
    if (winner >= 0) {
        dx[winner] += dy;
    }
}

// Returns the most windows that hold one input.
static int64_t overlap(const struct pool * p) {
    return gg_min(p->x.out, gg_ceil_div(p->x.taps, p->x.stride)) * gg_min(p->y.out, gg_ceil_div(p->y.taps, p->y.stride));
}

static void backward_by_planes(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct pool    p      = pool_of(node);
    const bool           halves = is_halving_max(&p), is_long = overlap(&p) > GG_SHORT_SUM;
    const int64_t        area = p.x.in * p.y.in, pixels = p.x.out * p.y.out;
    const struct gg_span planes = gg_share(team, p.planes, 1);
    for (int64_t plane = planes.begin; plane < planes.end; plane++) {
        const float *  dy = (const float *) node->src[0]->data + plane * pixels;
        const float *  x  = (const float *) node->src[1]->data + plane * area;
        struct gg_sums dx = { (float *) node->data + plane * area, area, 1, area, team->own };
        if (!halves || p.x.in % 2 != 0 || p.y.in % 2 != 0) {
            memset(dx.y, 0, area * sizeof(float));
        }
        if (halves) {
            gg_window_loops(team)->max_pool_back(dx.y, dy, x, p.x.in, p.x.out, p.y.out);
            continue;
        }
        for (int64_t i = 0; i < pixels; i++) {
            spread_window(team, &p, dx.y, dy[i], x, window_at(&p, i));
            gg_count_terms(&dx, is_long);
        }
        gg_settle(&dx);
    }
}

// Gives each tap of the patches its gradient, and adds them to the input.
static void backward_by_patches(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct pool pool  = pool_of(node);
    struct gg_patches p     = gg_plane_patches(pool.x, pool.y, pool.planes, false);
    const float       taps  = p.taps;
    float * const     block = team->own;

    p.padding = -FLT_MAX;
    if (!pool.is_max) {
        p.strip_step = 0; // all taps get the same
    }
    for (int64_t job; gg_claim(team, p.channel_blocks, &job);) {
        for (int64_t pixel_block = 0; pixel_block < p.pixel_blocks; pixel_block++) {
            const struct gg_block b = gg_block_at(&p, job, pixel_block);
            if (pool.is_max) {
                gg_gather_patches(team, &p, b, node->src[1]->data, block);
            }
            for (int64_t i = 0; i < gg_length(b.channels); i++) {
                const float * dy = (const float *) node->src[0]->data + (b.channels.begin + i) * p.pixels + b.pixels.begin;
                if (pool.is_max) {
                    gg_window_loops(team)->route(block + i * p.channel_step, p.strip_step, p.taps, dy, gg_length(b.pixels));
                } else {
                    team->loops->maps[GG_MAP_DIV_SCALAR](block + i * p.channel_step, dy, &taps, gg_length(b.pixels));
                }
            }
            gg_scatter_patches(team, &p, b, node->data, block);
        }
    }
}

static struct gg_plan plan_backward(const struct ggml_tensor * node) {
    if (!gg_is_packed_f32(node->src[0]) || !gg_is_packed_f32(node->src[1])) {
        return (struct gg_plan){ 0 };
    }
    const struct pool p = pool_of(node);
    if (is_halving_max(&p) || has_large_windows(&p)) {
        return (struct gg_plan){ backward_by_planes, .own_bytes = gg_carried_bytes(p.x.in * p.y.in, overlap(&p)) };
    }
    return (struct gg_plan){ backward_by_patches, .own_bytes = gg_plane_patches(p.x, p.y, p.planes, false).block_elements * sizeof(float) };
}

struct gg_plan gg_plan_pool(const struct ggml_tensor * node) {
    if (!gg_is_packed_f32(node) || !gg_can_widen(node->src[0])) {
        return (struct gg_plan){ 0 };
    }
    if (node->op == GGML_OP_POOL_2D_BACK) {
        return plan_backward(node);
    }
    struct gg_scratch shared = { 0 }, own = { 0 };
    pool_in(NULL, node, &shared, &own);
    return (struct gg_plan){ forward, shared.used, own.used };
}
