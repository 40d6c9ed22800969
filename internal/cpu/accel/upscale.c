// UPSCALE of the first two dimensions. Each line of the input is resampled once, and a line of the result blends a few of those.
#include <math.h>

#include "planners.h"
#include "scratch.h"
#include "window_loops.h"

enum { MAX_TAPS = 4 };

// The inputs that give one output along an axis.
struct sample {
    int32_t at[MAX_TAPS];
    float   weight[MAX_TAPS];
};

static int taps_of(enum ggml_scale_mode mode) { return mode == GGML_SCALE_MODE_NEAREST ? 1 : mode == GGML_SCALE_MODE_BILINEAR ? 2 : 4; }

// Keys's cubic with a = -3/4, at a distance below 2.
static float cubic(float d) { return d <= 1 ? (1.25f * d - 2.25f) * d * d + 1 : ((3.75f - 0.75f * d) * d - 6) * d + 3; }

// Positions are worked out in single precision, as ggml does.
static struct sample sample_of(int taps, int64_t output, int64_t outputs, int64_t inputs) {
    const float scale = (float) outputs / inputs;
    if (taps == 1) {
        return (struct sample){ { gg_min(inputs - 1, output / scale) }, { 1 } };
    }
    const float position = (output + 0.5f) / scale - 0.5f, below = floorf(position);
    const float past     = taps == 2 && below < 0 ? 0 : position - below;

    struct sample s = { 0 };
    for (int t = 0; t < taps; t++) {
        const int offset = t + 1 - taps / 2;
        s.at[t]          = gg_max(0, gg_min(inputs - 1, (int64_t) below + offset));
        s.weight[t]      = taps == 2 ? (t == 0 ? 1 - past : past) : cubic(fabsf(offset - past));
    }
    return s;
}

static inline __attribute__((always_inline)) void resample_with(const int taps, float * y, const char * x, int64_t step,
                                                                const struct sample * samples, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        float sum = samples[i].weight[0] * *(const float *) (x + samples[i].at[0] * step);
        for (int t = 1; t < taps; t++) {
            sum += samples[i].weight[t] * *(const float *) (x + samples[i].at[t] * step);
        }
        y[i] = sum;
    }
}

static void resample(int taps, float * y, const char * x, int64_t step, const struct sample * samples, int64_t n) {
    switch (taps) {
    case 1:  resample_with(1, y, x, step, samples, n);        break;
    case 2:  resample_with(2, y, x, step, samples, n);        break;
    default: resample_with(MAX_TAPS, y, x, step, samples, n); break;
    }
}

struct tables {
    struct sample * columns;
    float *         lines; // resampled: line i of the input is in place i % MAX_TAPS
    int64_t         line_step;
};

static struct tables take_tables(const struct ggml_tensor * node, struct gg_scratch * own) {
    struct tables t = { gg_take(own, node->ne[0] * sizeof(struct sample)), .line_step = gg_spread_step(node->ne[0]) };
    t.lines         = gg_take_floats(own, MAX_TAPS * t.line_step);
    return t;
}

static void upscale(const struct gg_team * team, const struct ggml_tensor * node) {
    const struct ggml_tensor * x     = node->src[0];
    const int                  taps  = taps_of(node->op_params[0]);
    const struct tables        t     = take_tables(node, &(struct gg_scratch){ team->own });
    const struct gg_span       share = gg_share(team, ggml_nrows(node), 1);
    for (int64_t i = 0; i < node->ne[0]; i++) {
        t.columns[i] = sample_of(taps, i, node->ne[0], x->ne[0]);
    }
    int64_t held[MAX_TAPS] = { -1, -1, -1, -1 }; // the number of the input's row in each place
    for (int64_t row = share.begin; row < share.end; row++) {
        const struct sample s = sample_of(taps, row % node->ne[1], node->ne[1], x->ne[1]);
        int32_t             offsets[MAX_TAPS];
        for (int k = 0; k < taps; k++) {
            const int64_t from = row / node->ne[1] * x->ne[1] + s.at[k], place = s.at[k] % MAX_TAPS;
            offsets[k]         = place * t.line_step;
            if (held[place] != from) {
                resample(taps, t.lines + offsets[k], gg_row_number(x, from), x->nb[0], t.columns, node->ne[0]);
                held[place] = from;
            }
        }
        float * y = (float *) node->data + row * node->ne[0];
        if (taps == 1) {
            memcpy(y, t.lines + offsets[0], node->nb[1]);
        } else {
            gg_window_loops(team)->blend(GG_WEIGHTED_SUM, y, &(struct gg_taps){ t.lines, offsets, taps, node->ne[0] }, s.weight);
        }
    }
}

// Aligned corners and antialiasing, which are flags in the mode, are left to ggml.
struct gg_plan gg_plan_upscale(const struct ggml_tensor * node) {
    const struct ggml_tensor * x = node->src[0];
    if (node->op_params[0] > GGML_SCALE_MODE_BICUBIC || !gg_is_packed_f32(node) || x->type != GGML_TYPE_F32 || x->ne[2] != node->ne[2] ||
        x->ne[3] != node->ne[3]) {
        return (struct gg_plan){ 0 };
    }
    struct gg_scratch own = { 0 };
    take_tables(node, &own);
    return (struct gg_plan){ upscale, .own_bytes = own.used };
}
